"""Which columns of a design are combinations of the others, to within their own rounding."""

import numpy as np
from scipy import linalg

from bayesreg.common.arrays import Floats, Integers
from bayesreg.common.factor import lengths


def independent_columns(factor: Floats, rounding: Floats) -> Integers:
    """A largest set of independent columns, given the norm of the rounding error in each.

    Measured in units of its rounding, a column's size is of no account, and a singular value
    below one could be rounding alone.
    """
    scaled = factor / np.where(rounding > 0, rounding, 1)
    rank = np.count_nonzero(linalg.svdvals(scaled) > 1)
    if rank == factor.shape[1]:
        return np.arange(rank)
    pivots: Integers = linalg.qr(scaled, mode="r", pivoting=True)[1]
    return np.sort(pivots[:rank])


def combinations(factor: Floats, rounding: Floats, kept: Integers, rest: Integers) -> Floats:
    """B, (kept, rest), with factor[:, rest] = factor[:, kept] B, zero where it is only rounding."""
    q, r = np.linalg.qr(factor[:, kept])
    shares: Floats = linalg.solve_triangular(r, q.T @ factor[:, rest])
    doubt = rounding[rest] + rounding[kept] @ np.abs(shares)
    sensitivity = lengths(linalg.solve_triangular(r, np.eye(len(kept))).T)
    clear = np.abs(shares) > np.outer(sensitivity, doubt)
    for j in np.flatnonzero(~clear.all(axis=0)):
        columns, goal = factor[:, kept[clear[:, j]]], factor[:, rest[j]]
        q, r = np.linalg.qr(columns)
        fewer = linalg.solve_triangular(r, q.T @ goal)
        if linalg.norm(goal - columns @ fewer) <= 4 * doubt[j]:
            shares[:, j] = 0
            shares[clear[:, j], j] = fewer
    return shares


def least_norm(
    factor: Floats, solution: Floats, shares: Floats, order: Integers
) -> tuple[Floats, bool]:
    """Spread the kept columns' coefficients over all columns. `order` lists them first.

    Among high raw powers, the least norm can rest on vast terms that cancel, and spoil the fit.
    The norm is then taken with the columns at unit length, and the flag that is returned is set.
    """
    columns, rank = factor[:, order], len(solution)
    fitted, sizes = columns[:, :rank] @ solution, lengths(columns)
    sizes[sizes == 0] = 1
    plain = _shortest(solution, shares)
    scaled = _shortest(solution * sizes[:rank], shares * sizes[:rank, None] / sizes[rank:]) / sizes
    misses = [linalg.norm(columns @ coef - fitted) for coef in (plain, scaled)]
    spoiled = bool(misses[0] > max(1e-6 * linalg.norm(fitted), 2 * misses[1]))
    return (scaled if spoiled else plain)[np.argsort(order)], spoiled


def _shortest(solution: Floats, shares: Floats) -> Floats:
    """The w of least norm, the kept columns first, with [I B] w = solution.

    Each set of tied columns is solved alone, or a vast coefficient's rounding would spread.
    """
    from scipy.sparse.csgraph import connected_components

    rank, size = len(solution), sum(shares.shape)
    ties = np.zeros((size, size), dtype=bool)
    ties[:rank, rank:] = shares != 0
    sets = connected_components(ties, directed=False)[1]
    coef = np.append(solution, np.zeros(size - rank))
    for tied in np.intersect1d(sets[:rank], sets[rank:]):
        kept, rest = np.split(sets == tied, [rank])
        coef[sets == tied] = _shortest_tied(solution[kept], shares[np.ix_(kept, rest)])
    return coef


def _shortest_tied(solution: Floats, shares: Floats) -> Floats:
    system = np.vstack([np.eye(len(solution)), shares.T])
    # With the large rows first and the columns pivoted, the small rows keep their digits.
    order = np.argsort(-np.abs(system).max(axis=1, initial=0), kind="stable")
    q, r, pivots = linalg.qr(system[order], mode="economic", pivoting=True)
    coef = np.empty(len(system))
    coef[order] = q @ linalg.solve_triangular(r, solution[pivots], trans="T")
    return coef
