"""The rows' log densities, as this engine needs them: at very many values of η.

Arrays have the rows first, (N, S, n), for n values of η at each of S values of θ. They may be in
single precision, which is several times quicker.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bayesreg.common.arrays import Flags, Floats
from bayesreg.specification import likelihoods
from bayesreg.specification.rows import Response

type Parameters = Mapping[str, Floats]
"""The likelihood's own, and σᵢ as "sigma". Each is (N or 1, S, 1)."""


class RowDensity[L: likelihoods.Likelihood](ABC):
    """log p(t | η, θ), split into the part that depends on η and the rest."""

    def __init__(self, likelihood: L, response: Response, dtype: Any) -> None:
        self.likelihood, self.response = likelihood, response
        self.t = response.values[:, None, None].astype(dtype)

    @abstractmethod
    def kernel(self, eta: Floats, parameters: Parameters) -> Floats:
        """(N, S, n), in an array of its own."""

    @abstractmethod
    def constant(self, parameters: Parameters) -> Floats:
        """It broadcasts to (N, S, 1)."""

    def unit(self, parameters: Parameters) -> Floats:
        """A change in η over which a row's log density is still near a parabola."""
        return parameters["sigma"]

    def first_guess(self, variance: float) -> Mapping[str, float]:
        """Values of its parameters that would explain such a variance of the response's link."""
        return dict.fromkeys(self.likelihood.parameters, 1 / variance)


def of_rows(parameters: Parameters, chosen: Flags) -> Parameters:
    return {name: each[chosen] if len(each) > 1 else each for name, each in parameters.items()}


def log_between(log_tail: Callable[[Floats, bool], Floats], lower: Floats, upper: Floats) -> Floats:
    """log P(lower < t < upper), from the log of the tail below a bound, or above it."""
    below, above = log_tail(upper, False), log_tail(lower, True)
    # The smaller of the two has kept its digits.
    beyond = np.where(below < above, log_tail(lower, False), log_tail(upper, True))
    smaller = np.minimum(below, above)
    return np.asarray(smaller + np.log(-np.expm1(beyond - smaller)))


def log_extreme(standard: Floats, above: bool) -> Floats:
    """The log of a tail of the distribution whose cdf is 1 − exp(−exp(x))."""
    beyond = -bounded_exp(standard)
    return beyond if above else np.where(standard < -40, standard, np.log(-np.expm1(beyond)))


def bounded_exp(x: Floats) -> Floats:
    """It stops short of overflow, where a row has long had no density."""
    bounded = np.minimum(x, 0.85 * float(np.log(np.finfo(x.dtype).max)))
    return np.exp(bounded, out=bounded)


def softplus(x: Floats) -> Floats:
    """log(1 + exp(x)), to within the rounding of 1."""
    total = bounded_exp(x)
    total += 1
    return np.maximum(np.log(total, out=total), x, out=total)


def log1p(x: Floats) -> Floats:
    """NumPy's own is several times slower on most processors."""
    total = 1 + x
    lost = x - (total - 1)
    lost /= total
    lost += np.log(total, out=total)
    return lost
