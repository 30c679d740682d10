"""Links, which take an expected response to the scale of η."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.common.arrays import Floats


class Link(NamedTuple):
    name: str
    of: Callable[[Floats], Floats]  # η, from the expected response.
    inverse: Callable[[Floats], Floats]  # It is increasing.
    ratio_of: str | None = None  # exp of a difference in η is a ratio of these.


IDENTITY = Link("identity", np.asarray, np.asarray)
LOG = Link("log", np.log, np.exp, ratio_of="means")
OF_PROBABILITIES = {
    "logit": Link("logit", special.logit, special.expit, ratio_of="odds"),
    "probit": Link("probit", special.ndtri, special.ndtr),
    "cloglog": Link(
        "cloglog",
        lambda p: np.log(-np.log1p(-p)),
        lambda eta: -np.expm1(-np.exp(np.minimum(eta, 700))),
    ),
}


def log_chances(link: str, eta: Floats) -> tuple[Floats, Floats]:
    """log p and log(1 − p) under one of those links, each with its own digits."""
    if link == "cloglog":
        eta = np.minimum(eta, 700)
        hazard = np.exp(eta)
        return eta + np.log(special.exprel(-hazard)), -hazard
    log_cdf = special.log_expit if link == "logit" else special.log_ndtr
    return log_cdf(eta), log_cdf(-eta)
