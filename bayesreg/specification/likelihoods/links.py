"""Links, which take an expected response to the scale of η, and the logs of their chances.

Those may be asked for in single precision, which is several times quicker.
"""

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
        "cloglog", lambda p: np.log(-np.log1p(-p)), lambda eta: -np.expm1(-bounded_exp(eta))
    ),
}


def log_chances(link: str, eta: Floats) -> tuple[Floats, Floats]:
    """log p and log(1 − p) under one of those links, each with its own digits."""
    return log_chance(link, eta), log_chance(link, eta, failure=True)


def log_chance(link: str, eta: Floats, failure: bool = False) -> Floats:
    if link == "cloglog":
        if failure:
            return -bounded_exp(eta)
        return np.log(-np.expm1(-bounded_exp(np.maximum(eta, -40)))) + np.minimum(eta + 40, 0)
    eta = -eta if failure else eta
    if link == "logit" and eta.dtype == np.float32:  # Quicker, and right to the rounding of 1.
        return np.minimum(-np.log(1 + bounded_exp(-eta)), eta)
    return np.asarray((special.log_expit if link == "logit" else special.log_ndtr)(eta))


def bounded_exp(x: Floats) -> Floats:
    """It stops short of overflow, where a row has long had no density."""
    return np.exp(np.minimum(x, 75 if np.result_type(x) == np.float32 else 700))
