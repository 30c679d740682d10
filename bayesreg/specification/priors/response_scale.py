"""Where the linear predictor lies, and s, how far it may vary. Every default prior starts here.

Least squares cannot fit a curve that varies more than the response. With groups it can, since the
levels' own intercepts may cancel most of it: a net weight follows the gross one with slope 1 in
each container, however much the containers differ. And a probability is bounded, but not its logit.
In both cases s grows until it allows the slopes that the rows show.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import orth, svd
from scipy.sparse import csr_array
from scipy.special import expit, log_expit, logit

from bayesreg.common.arrays import Floats, Integers
from bayesreg.specification.likelihoods import Binomial, Gaussian, Likelihood, Observations, Ordinal
from bayesreg.specification.likelihoods.links import LOG
from bayesreg.specification.moments import Moments, mean_and_sd
from bayesreg.specification.rows import GroupRows, Response, Rows

BREADTH = 2.5  # How many spreads of the response one prior sd covers.
_CHANCE = 4.0  # So many standard errors of a slope are put down to noise.
_ROUNDING = 1e-8  # A column that varies less than this within levels is constant in each.


class ResponseScale(NamedTuple):
    centre: float
    spread: float  # s


def response_scale(
    moments: Moments, places: Integers, intercept: bool, known_sigma: float
) -> ResponseScale:
    """The response's mean and sd, with every row alike. Slopes are sought at the fixed `places`.

    Row weights say how noisy a row is, so they may widen s but never narrow it. Without an
    intercept the coefficients must explain the response's level too, so it is measured from zero.
    """
    weighted, rows = (float(moments.mean[-1]), float(moments.sd[-1])), moments.rows
    unweighted = moments.unweighted or weighted
    if rows and rows.response.censored.any():
        weighted = unweighted = _uncensored(Gaussian(), rows)
    centre = unweighted[0] if intercept else 0.0
    spread = max(float(np.hypot(mean - centre, sd)) for mean, sd in (unweighted, weighted))
    if spread <= 8 * np.finfo(float).eps * abs(centre):
        spread = abs(centre)
    if rows and (groups := [g for g in rows.groups if g.term.effects[:1] == ("Intercept",)]):
        basis = span(moments.scaled(rows.fixed_phi[:, places]))
        target = moments.scaled(rows.less_offset[:, None])[:, 0]
        spread = max(spread, *(_within_levels(moments, group, basis, target) for group in groups))
    # However well a few rows happen to agree, they are no surer than a noise that is known.
    return ResponseScale(centre, max(spread, known_sigma / moments.root_weight) or 1.0)


def link_scale(
    likelihood: Likelihood, rows: Rows, places: Integers, intercept: bool
) -> ResponseScale:
    """The link of the mean response less the mean offset, and s = 1.

    A log has no natural range, so there s grows until the prior reaches the rows.
    """
    offset = rows.with_offset(np.zeros(len(rows)))
    if rows.response.censored.any():
        mean, sd = _uncensored(likelihood, rows)
        level = mean
    else:
        level = likelihood.typical_eta(rows.response) - mean_and_sd(offset, rows.weights)[0]
        mean, sd = mean_and_sd(likelihood.rough_eta(rows.response) - offset, rows.weights)
    centre = level if intercept else 0.0
    spread = max(1.0, abs(level - centre) / BREADTH)
    if likelihood.link_function is LOG:
        spread = max(spread, float(np.hypot(mean - centre, sd)) / BREADTH)
    elif isinstance(likelihood, Binomial | Ordinal):
        t, counts = rows.response.values, rows.response.n_rows
        if isinstance(likelihood, Ordinal):  # Split at the level that divides the rows most evenly.
            shares = np.cumsum(np.bincount(t.astype(int), counts)) / counts.sum()
            t = 1.0 * (t > np.argmin(np.abs(shares - 0.5)))
        trials = counts * rows.response.n_trials
        if 0 < (share := counts @ t / trials.sum()) < 1:
            columns = np.c_[rows.fixed_phi[:, places], np.full(len(rows), float(intercept))]
            start = offset + intercept * (logit(share) - np.average(offset, weights=trials))
            spread = max(spread, widening(counts * t, trials, columns, start))
    return ResponseScale(centre, spread)


def _uncensored(likelihood: Likelihood, rows: Rows) -> tuple[float, float]:
    """The mean and sd of a Gaussian fitted to censored rows, on the scale of η less the offset.

    What was recorded understates both the spread and the distance from a limit. A weak pull towards
    it keeps the fit finite, even if every row is censored.
    """
    offset, counts = 0.0 if rows.offset is None else rows.offset, rows.response.n_rows
    rough = likelihood.rough_eta(rows.response) - offset
    with np.errstate(divide="ignore"):
        bounds = likelihood.link_function.of(np.clip(rows.response.bounds, *likelihood.support))
    mean, sd = mean_and_sd(rough, counts)
    sd = sd or abs(mean) or 1.0
    values, lower, upper = ((x - mean) / sd for x in (rough, *(bounds - offset)))
    standard, ones = Response(values, lower=lower, upper=upper), np.ones(len(rows))

    def cost(x: Floats) -> float:
        given = Observations(Gaussian(), x[0] * np.exp(x[1]) * ones, np.exp(x[1]) * ones)
        return float((x @ x / 8 - counts @ given.log_probability(standard)) / counts.sum())

    limits = [(-10, 10), (0, 10)]  # The sd is never less than that of what was recorded.
    from scipy.optimize import minimize

    away, log_sd = minimize(cost, [0, 0], jac="3-point", bounds=limits, tol=1e-12).x
    return float(mean + sd * np.exp(log_sd) * away), float(sd * np.exp(log_sd))


def span(columns: Floats) -> Floats:
    """Orthonormal columns that span these."""
    return np.asarray(orth(columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300)))


def _within_levels(moments: Moments, group: GroupRows, basis: Floats, target: Floats) -> float:
    """The spread over all the rows of a curve whose slopes are those within the levels."""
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


def widening(
    events: Floats, trials: Floats, columns: Floats, start: Floats, mixed: bool = False
) -> float:
    """1, doubled for as long as so much more breadth in Zellner's prior quadruples the evidence.

    The evidence is that of a logistic regression about `start`, by Laplace's method. Separation
    among a few rows hardly raises it, so there the prior still settles what the rows leave open.
    With `mixed`, events have a second cause, whose chance is the same in every row.
    """
    roots = np.sqrt(trials / trials.sum())[:, None]
    basis = BREADTH * span(roots * columns) / np.where(roots > 0, roots, 1)

    def logits(x: Floats) -> tuple[Floats, Floats]:
        """Of the events (N,), and their derivatives. The last of x is that of the second cause."""
        if not mixed:
            return start + basis @ x, basis
        own, second = start + basis @ x[:-1], BREADTH * x[-1]
        both = np.logaddexp(own - log_expit(-second), second)
        rest = np.exp(second - both)[:, None]
        return both, np.hstack([(1 - rest) * basis, BREADTH * (rest + (1 - rest) * expit(second))])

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
