"""Exact prediction of whole groups of rows that were left out.

It is `leave_one_out` with matrices: given θ, removing a group inflates its residuals and their
covariance by (I − H)⁻¹, where H is its block of the hat matrix.
"""

from collections.abc import Iterator, Sequence
from math import pi
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from bayesreg.common.arrays import Floats, Integers, slices
from bayesreg.common.progress import bar
from bayesreg.errors import BayesregError
from bayesreg.exact.leave_one_out import SECONDS, refits, reweighted
from bayesreg.exact.solution import Solution
from bayesreg.exact.solvers.base import Conditional
from bayesreg.exact.solvers.components import Components
from bayesreg.exact.solvers.noise import noise_sd
from bayesreg.specification.rows import Rows

MAX_REFITS = 300
_NUMBERS = 2_000_000  # The most in one array of work.


def leave_groups_out(solution: Solution, rows: Rows, groups: Sequence[Integers]) -> Floats:
    """log p(a group's responses | the other groups'), for each group of row positions."""
    log_density: Floats = np.empty(len(groups))
    doubtful = np.ones(len(groups), dtype=bool)
    if not solution.resolved.noise.correlation:
        parts = solution.components_for(20 * len(groups) + len(rows), SECONDS)
        each, least = _at_points(solution, parts, rows, groups)
        log_density, shares, doubtful = reweighted(solution, parts, each)
        doubtful |= (shares / np.maximum(least, 1e-16)).sum(axis=0) > 1e7
    flagged = np.flatnonzero(doubtful).tolist()
    if len(flagged) > MAX_REFITS:
        raise BayesregError(
            f"Leaving out these groups needs {len(flagged):,} refits, past the limit of "
            f"{MAX_REFITS}. Leave out larger groups, or single rows."
        )
    refitted = refits(solution, rows, [groups[number] for number in flagged])
    for number, without in zip(flagged, refitted, strict=True):
        log_density[number] = solution.log_integral - without.log_integral if without else -np.inf
    return log_density


class _EqualGroups(NamedTuple):
    """G groups of n rows each: reduced, or with varying noise the groups' own."""

    numbers: Integers  # (G,): which groups they are.
    matrix: csr_array  # (G n, M), for u. The row weights are in it, and in the target.
    target: Floats  # (G, n)
    noise_phi: Floats | None  # (G n, its columns)
    counts: Floats  # (G, n): how many observations each row stands for.


def _at_points(
    solution: Solution, parts: Components, rows: Rows, groups: Sequence[Integers]
) -> tuple[Floats, Floats]:
    """log p(a group | the other rows, θ), and the least eigenvalue of its I − H: both (K, G)."""
    solver = solution.solver
    blocks = list(_blocks(solution, rows, groups, min(solver.batch, len(parts.weights))))
    each, least = np.empty((2, len(parts.weights), len(groups)))
    with solver.threads(), bar("Leaving out groups", each.size) as advance:
        for some, given in parts.conditionals():
            for block in blocks:
                place = some, block.numbers
                found = _given_the_rest(solution, given, parts.points[some], block)
                each[place], least[place] = found
                advance(found[0].size)
    if rows.weights is not None:
        logs = np.log(rows.weights) * rows.response.n_rows
        each += [logs[group].sum() / 2 for group in groups]
    return each, least


def _blocks(
    solution: Solution, rows: Rows, groups: Sequence[Integers], points: int
) -> Iterator[_EqualGroups]:
    """The groups sorted by size, in sets small enough to work on at so many points at once."""
    whole = csr_array(solution.resolved.projected(rows.phi))
    counts = rows.response.n_rows
    roots = np.sqrt(counts if rows.weights is None else counts * rows.weights)
    lengths, width = np.array([len(group) for group in groups]), whole.shape[1]
    for length in np.unique(lengths):
        numbers = np.flatnonzero(lengths == length)
        positions = np.array([groups[number] for number in numbers.tolist()])
        columns, stacks = _narrowed(whole[positions.ravel()], length)
        stacks = roots[positions, None] * np.dstack([stacks, rows.less_offset[positions]])
        shares = counts[positions]
        if rows.noise_phi is None:
            stacks = np.linalg.qr(stacks, mode="r")
            shares = np.tile(shares.sum(axis=1, keepdims=True) / stacks.shape[1], stacks.shape[1])
        size, touched = stacks.shape[1], columns.shape[1]
        step = _NUMBERS // (points * size * (size + touched + solution.solver.dense_columns))
        for some in slices(len(numbers), step):
            values = stacks[some, :, :-1].reshape(len(numbers[some]) * size, touched)
            places = np.repeat(columns[some], size, axis=0)
            entries = values[values != 0], (np.nonzero(values)[0], places[values != 0])
            yield _EqualGroups(
                numbers[some],
                csr_array(entries, shape=(len(values), width)),
                stacks[some, :, -1],
                None if rows.noise_phi is None else rows.noise_phi[positions[some].ravel()],
                shares[some],
            )


def _narrowed(matrix: csr_array, length: int) -> tuple[Integers, Floats]:
    """For G runs of n rows: the columns (G, k) that each uses, and its values there (G, n, k)."""
    entries, (count, width) = matrix.tocoo(), matrix.shape
    runs, rows = np.divmod(entries.row.astype(int), length)
    pairs, which = np.unique(runs * width + entries.col, return_inverse=True)
    owners = pairs // width
    places = np.arange(len(pairs)) - owners.searchsorted(owners)
    columns = np.zeros((count // length, places.max(initial=0) + 1), dtype=int)
    values = np.zeros((len(columns), length, columns.shape[1]))
    columns[owners, places], values[runs, rows, places[which]] = pairs % width, entries.data
    return columns, values


def _given_the_rest(
    solution: Solution, given: Conditional, x: Floats, block: _EqualGroups
) -> tuple[Floats, Floats]:
    """`_at_points` for S points x and one set of groups, as if every row weight were 1."""
    means, covariances = given.block_moments(block.matrix, block.target.shape[1])
    sd = noise_sd(solution.resolved, block.noise_phi, x)
    sd = np.broadcast_to(sd, (len(x), block.target.size)).reshape(means.shape)
    hat = covariances / (sd[..., None] * sd[..., None, :])
    values, vectors = np.linalg.eigh(np.eye(hat.shape[-1]) - hat)
    turned = (((block.target - means) / sd)[..., None, :] @ vectors)[..., 0, :]
    kept = np.maximum(values, 1e-16)
    doubled = np.sum(block.counts * np.log(2 * pi * sd**2), axis=-1)
    return -(doubled + np.sum(turned**2 / kept - np.log(kept), axis=-1)) / 2, values[..., 0]
