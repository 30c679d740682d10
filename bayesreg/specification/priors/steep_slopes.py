"""The two ways in which rows can show slopes that are steeper than the response's spread allows.

Least squares cannot fit a curve that varies more than the response. With groups it can, since the
levels' own intercepts may cancel most of it: a net weight follows the gross one with slope 1 in
each container, however much the containers differ. And a probability is bounded, but not its logit.
"""

import numpy as np
from scipy.linalg import orth, svd
from scipy.sparse import csr_array
from scipy.special import expit, log_expit, logit

from bayesreg.common.arrays import Floats, Integers
from bayesreg.specification.likelihoods import Binomial, Likelihood, Ordinal
from bayesreg.specification.moments import Moments
from bayesreg.specification.rows import GroupRows

_CHANCE = 4.0  # So many standard errors of a slope are put down to noise.
_ROUNDING = 1e-8  # A column that varies less than this within levels is constant in each.


def spread_within_levels(moments: Moments, places: Integers) -> float:
    """The largest spread over all the rows of a curve whose slopes are those within levels.

    Slopes that the levels share are sought among the fixed columns at `places`.
    """
    rows = moments.rows
    groups = [g for g in rows.groups if g.term.effects[:1] == ("Intercept",)] if rows else []
    if not rows or not groups:
        return 0.0
    basis = _basis(moments.scaled(rows.fixed_phi[:, places]))
    target = moments.scaled(rows.less_offset[:, None])[:, 0]
    return max(_spread(moments, group, basis, target) for group in groups)


def _basis(columns: Floats) -> Floats:
    """Orthonormal columns that span these."""
    return np.asarray(orth(columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300)))


def _spread(moments: Moments, group: GroupRows, basis: Floats, target: Floats) -> float:
    if (freedom := moments.count - len(group.term.levels)) < 1:
        return 0.0
    ones, *effects = moments.scaled(group.values).T
    known = np.flatnonzero(group.codes >= 0)
    shape = len(group.term.levels), len(ones)
    intercepts = csr_array((ones[known], (group.codes[known], known)), shape)
    sizes = np.maximum(intercepts @ ones, 1e-300)

    def within(values: Floats) -> Floats:
        return np.asarray(values - intercepts.T @ ((intercepts @ values).T / sizes).T)

    target = within(target)
    size = float(np.linalg.norm(target))
    # Each column of the basis has the spread 1 over all the rows, and `shares` within levels.
    directions, shares, _ = svd(within(basis), full_matrices=False, lapack_driver="gesvd")
    explained = np.maximum(np.abs(target @ directions) - _CHANCE * size / np.sqrt(freedom), 0)
    spreads = [np.linalg.norm(explained[shares > _ROUNDING] / shares[shares > _ROUNDING])]
    for effect in effects:  # The levels' own slopes could explain all that varies within them.
        spread, left = np.linalg.norm([effect - ones * (ones @ effect), within(effect)], axis=1)
        if left > _ROUNDING * np.linalg.norm(effect):
            spreads.append(size * spread / left)
    return float(max(spreads))


def steepness(
    likelihood: Likelihood, moments: Moments, places: Integers, intercept: bool, breadth: float
) -> float:
    """s for a response that is a probability, from the fixed columns at `places`."""
    if not (moments.rows and isinstance(likelihood, Binomial | Ordinal)):
        return 1.0
    rows, (t, counts) = moments.rows, (moments.rows.response.values, moments.rows.response.n_rows)
    if isinstance(likelihood, Ordinal):  # Split at the level that divides the rows most evenly.
        shares = np.cumsum(np.bincount(t.astype(int), counts)) / counts.sum()
        t = 1.0 * (t > np.argmin(np.abs(shares - 0.5)))
    columns = np.column_stack([rows.fixed_phi[:, places], np.full(len(rows), float(intercept))])
    trials, offset = counts * rows.response.n_trials, rows.with_offset(np.zeros(len(rows)))
    if not 0 < (share := counts @ t / trials.sum()) < 1:
        return 1.0
    start = offset + intercept * (logit(share) - np.average(offset, weights=trials))
    return widening(counts * t, trials, columns, start, breadth)


def widening(
    events: Floats,
    trials: Floats,
    columns: Floats,
    start: Floats,
    breadth: float,
    mixed: bool = False,
) -> float:
    """1, doubled for as long as so much more `breadth` in Zellner's prior quadruples the evidence.

    The evidence is that of a logistic regression about `start`, by Laplace's method. Separation
    among a few rows hardly raises it, so there the prior still settles what the rows leave open.
    With `mixed`, events have a second cause, whose chance is the same in every row.
    """
    roots = np.sqrt(trials / trials.sum())[:, None]
    basis = breadth * _basis(roots * columns) / np.where(roots > 0, roots, 1)

    def logits(x: Floats) -> tuple[Floats, Floats]:
        """Of the events (N,), and their derivatives. The last of x is that of the second cause."""
        if not mixed:
            return start + basis @ x, basis
        own, second = start + basis @ x[:-1], breadth * x[-1]
        both = np.logaddexp(own - log_expit(-second), second)
        rest = np.exp(second - both)[:, None]
        return both, np.hstack([(1 - rest) * basis, breadth * (rest + (1 - rest) * expit(second))])

    def height(x: Floats) -> float:
        eta = logits(x)[0]
        return float(events @ eta + trials @ log_expit(-eta) - x @ x / 2)

    factor, best, x = 0.5, -np.inf, np.zeros(basis.shape[1] + mixed)
    while True:
        for _ in range(100):  # Fisher's scoring.
            (eta, slopes), here = logits(x), height(x)
            curvature = (slopes.T * trials * expit(eta) * expit(-eta)) @ slopes + np.eye(len(x))
            gradient = (events - trials * expit(eta)) @ slopes - x
            if (step := np.linalg.solve(curvature, gradient)) @ gradient < 1e-3:
                break
            while height(x + step) < here:
                step /= 2
            x = x + step
        if not (evidence := here - np.linalg.slogdet(curvature)[1] / 2) > best + np.log(4):
            return factor
        factor, best, basis = 2 * factor, evidence, 2 * basis
        x[: basis.shape[1]] /= 2
