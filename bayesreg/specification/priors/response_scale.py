"""Where the linear predictor lies, and how far it may vary. Every default prior starts here."""

from typing import NamedTuple

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.specification.likelihoods import Gaussian, Likelihood, Observations
from bayesreg.specification.likelihoods.links import LOG
from bayesreg.specification.moments import Moments, mean_and_sd
from bayesreg.specification.response import Response
from bayesreg.specification.rows import Rows


class ResponseScale(NamedTuple):
    centre: float
    spread: float  # s


def response_scale(moments: Moments, intercept: bool, least: float = 0.0) -> ResponseScale:
    """The response's mean and sd, with every row alike.

    Row weights say how noisy a row is, so they may widen s but never narrow it. Without an
    intercept the coefficients must explain the response's level too, so it is measured from zero.
    s is raised to `least`, if the rows show the need of that much in some other way.
    """
    weighted = float(moments.mean[-1]), float(moments.sd[-1])
    unweighted = moments.unweighted or weighted
    if moments.rows and moments.rows.response.censored.any():
        weighted = unweighted = _uncensored(Gaussian(), moments.rows)
    centre = unweighted[0] if intercept else 0.0
    spread = max(float(np.hypot(mean - centre, sd)) for mean, sd in (unweighted, weighted))
    if spread <= 8 * np.finfo(float).eps * abs(centre):
        spread = abs(centre)
    return ResponseScale(centre, max(spread, least) or 1.0)


def link_scale(
    likelihood: Likelihood, rows: Rows, intercept: bool, breadth: float
) -> ResponseScale:
    """The link of the mean response less the mean offset, and s = 1.

    A log has no natural range, so there s grows until `breadth` times it reaches the rows.
    """
    offset = np.zeros(len(rows)) if rows.offset is None else rows.offset
    if rows.response.censored.any():
        mean, sd = _uncensored(likelihood, rows)
        level = mean
    else:
        level = likelihood.typical_eta(rows.response) - mean_and_sd(offset, rows.weights)[0]
        mean, sd = mean_and_sd(likelihood.rough_eta(rows.response) - offset, rows.weights)
    centre = level if intercept else 0.0
    reach = abs(level - centre)
    if likelihood.link_function is LOG:
        reach = max(reach, float(np.hypot(mean - centre, sd)))
    return ResponseScale(centre, max(1.0, reach / breadth))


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
