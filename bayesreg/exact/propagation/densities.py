"""The rows' log densities, as this engine needs them: at very many values of η.

Arrays have the rows first, (N, S, n), for n values of η at each of S values of θ. They may be in
single precision, which is several times quicker.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from bayesreg.common.arrays import Floats
from bayesreg.specification import likelihoods
from bayesreg.specification.response import Response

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

    def first_guess(self, variance: float) -> Mapping[str, Any]:
        """Values of its parameters that would explain such a variance of the response's link."""
        return dict.fromkeys(self.likelihood.parameters, 1 / variance)


class Binomial(RowDensity[likelihoods.Binomial]):
    def __init__(self, likelihood: likelihoods.Binomial, response: Response, dtype: Any) -> None:
        super().__init__(likelihood, response, dtype)
        self.n = np.reshape(response.n_trials, (-1, 1, 1)).astype(dtype)

    def kernel(self, eta: Floats, parameters: Parameters) -> Floats:
        if self.likelihood.link == "logit":
            kernel = softplus(eta)
            kernel *= -self.n
            kernel += self.t * eta
            return kernel
        if self.likelihood.link == "probit":
            rarer = special.log_ndtr(-np.abs(eta))
            commoner, above = log1p(-np.exp(rarer)), eta > 0
            success, failure = np.where(above, commoner, rarer), np.where(above, rarer, commoner)
        else:
            failure = -bounded_exp(eta)
            success = np.where(eta < -40, eta, np.log(-np.expm1(failure)))
        return np.asarray(self.t * success + (self.n - self.t) * failure)

    def constant(self, parameters: Parameters) -> Floats:
        return np.asarray(-special.betaln(self.t + 1, self.n - self.t + 1) - np.log1p(self.n))


class Poisson(RowDensity[likelihoods.Poisson]):
    def kernel(self, eta: Floats, parameters: Parameters) -> Floats:
        return self.t * eta - bounded_exp(eta)

    def constant(self, parameters: Parameters) -> Floats:
        return np.asarray(-special.gammaln(self.t + 1))


class NegativeBinomial(RowDensity[likelihoods.NegativeBinomial]):
    def kernel(self, eta: Floats, parameters: Parameters) -> Floats:
        shape = parameters["shape"]
        return self.t * eta - (self.t + shape) * log1p(bounded_exp(eta - np.log(shape)))

    def constant(self, parameters: Parameters) -> Floats:
        distinct, which = np.unique(self.response.values, return_inverse=True)
        t, shape = distinct[:, None, None], parameters["shape"]
        ways = -special.betaln(shape, t + 1) - np.log(shape + t)
        return np.asarray(ways - t * np.log(shape))[which]


_DENSITIES: dict[type[likelihoods.Likelihood], type[RowDensity[Any]]] = {
    likelihoods.Binomial: Binomial,
    likelihoods.Poisson: Poisson,
    likelihoods.NegativeBinomial: NegativeBinomial,
}


def row_density(
    likelihood: likelihoods.Likelihood, response: Response, dtype: Any
) -> RowDensity[Any]:
    return _DENSITIES[type(likelihood)](likelihood, response, dtype)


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
