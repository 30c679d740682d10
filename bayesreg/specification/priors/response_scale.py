"""Where the linear predictor lies, and how far it may vary. Every default prior starts here."""

from typing import NamedTuple

import numpy as np

from bayesreg.specification.moments import Moments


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
