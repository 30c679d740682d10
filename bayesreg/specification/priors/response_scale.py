"""Where the linear predictor lies, and how far it may vary. Every default prior starts here."""

from typing import NamedTuple

import numpy as np

from bayesreg.specification.likelihoods import Likelihood
from bayesreg.specification.likelihoods.links import LOG
from bayesreg.specification.moments import Moments, mean_and_sd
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
    level = likelihood.typical_eta(rows.response) - mean_and_sd(offset, rows.weights)[0]
    centre = level if intercept else 0.0
    reach = abs(level - centre)
    if likelihood.link_function is LOG:
        mean, sd = mean_and_sd(likelihood.rough_eta(rows.response) - offset, rows.weights)
        reach = max(reach, float(np.hypot(mean - centre, sd)))
    return ResponseScale(centre, max(1.0, reach / breadth))
