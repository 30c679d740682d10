"""The row densities of successes, counts and ratings."""

from typing import Any

import numpy as np
from scipy import special

from bayesreg.common.arrays import Floats
from bayesreg.exact.propagation.densities import (
    Parameters,
    RowDensity,
    bounded_exp,
    log1p,
    log_between,
    log_extreme,
    of_rows,
    softplus,
)
from bayesreg.specification import likelihoods
from bayesreg.specification.rows import Response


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
            success, failure = log_extreme(eta, above=False), log_extreme(eta, above=True)
        return np.asarray(self.t * success + (self.n - self.t) * failure)

    def constant(self, parameters: Parameters) -> Floats:
        return np.asarray(-special.betaln(self.t + 1, self.n - self.t + 1) - np.log1p(self.n))


class Poisson(RowDensity[likelihoods.Poisson]):
    def kernel(self, eta: Floats, parameters: Parameters) -> Floats:
        return np.asarray(self.t * eta - bounded_exp(eta))

    def constant(self, parameters: Parameters) -> Floats:
        return np.asarray(-special.gammaln(self.t + 1))


class NegativeBinomial(RowDensity[likelihoods.NegativeBinomial]):
    def kernel(self, eta: Floats, parameters: Parameters) -> Floats:
        shape = parameters["shape"]
        return np.asarray(self.t * eta - (self.t + shape) * log1p(bounded_exp(eta - np.log(shape))))

    def constant(self, parameters: Parameters) -> Floats:
        distinct, which = np.unique(self.response.values, return_inverse=True)
        t, shape = distinct[:, None, None], parameters["shape"]
        ways = -special.betaln(shape, t + 1) - np.log(shape + t)
        return np.asarray(ways - t * np.log(shape))[which]


class ExtraZeros(RowDensity[Any]):
    """A count is a zero with some chance. Otherwise it follows another density."""

    def __init__(self, counts: RowDensity[Any]) -> None:
        super().__init__(counts.likelihood, counts.response, counts.t.dtype)
        self.counts, self.zero = counts, counts.response.values == 0

    def kernel(self, eta: Floats, parameters: Parameters) -> Floats:
        kernel, logit = self.counts.kernel(eta, parameters), of_rows(parameters, self.zero)["zeros"]
        # The kernel of a zero is its whole log density.
        kernel[self.zero] = logit + softplus(kernel[self.zero] - logit)
        return kernel

    def constant(self, parameters: Parameters) -> Floats:
        return self.counts.constant(parameters) - softplus(parameters["zeros"])


class Ordinal(RowDensity[likelihoods.Ordinal]):
    def _cutpoints(self, parameters: Parameters) -> tuple[Floats, Floats]:
        """Those below and above each row's level."""
        inner = [parameters[name][0] for name in self.likelihood.cutpoint_names]
        far = np.full_like(inner[0], np.inf)
        cutpoints, ranks = np.array([-far, *inner, far]), self.response.values.astype(int)
        return cutpoints[ranks - 1], cutpoints[ranks]

    def kernel(self, eta: Floats, parameters: Parameters) -> Floats:
        lower, upper = self._cutpoints(parameters)
        if self.likelihood.link == "logit":
            return -softplus(eta - upper) - softplus(lower - eta)
        return log_between(
            lambda z, above: special.log_ndtr(-z if above else z), lower - eta, upper - eta
        )

    def constant(self, parameters: Parameters) -> Floats:
        lower, upper = self._cutpoints(parameters)
        return np.log(-np.expm1(lower - upper)) if self.likelihood.link == "logit" else 0 * self.t
