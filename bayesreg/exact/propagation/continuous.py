"""The row densities of measured values, any of which may be censored."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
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
)
from bayesreg.specification import likelihoods
from bayesreg.specification.rows import Response


class Continuous[L: likelihoods.Likelihood](RowDensity[L]):
    @abstractmethod
    def log_tail(self, eta: Floats, parameters: Parameters, bound: Floats, above: bool) -> Floats:
        """log P(t < bound), or log P(t > bound)."""


class Gaussian(Continuous[likelihoods.Gaussian]):
    def kernel(self, eta: Floats, parameters: Parameters) -> Floats:
        return np.asarray((self.t - eta) ** 2 * (-0.5 / parameters["sigma"] ** 2))

    def constant(self, parameters: Parameters) -> Floats:
        return np.asarray(-np.log(parameters["sigma"] * np.sqrt(2 * np.pi)))

    def log_tail(self, eta: Floats, parameters: Parameters, bound: Floats, above: bool) -> Floats:
        sigma = -parameters["sigma"] if above else parameters["sigma"]
        return np.asarray(special.log_ndtr((bound - eta) / sigma))


class StudentT(Continuous[likelihoods.StudentT]):
    def kernel(self, eta: Floats, parameters: Parameters) -> Floats:
        df = parameters["df"]
        return log1p(((self.t - eta) / parameters["sigma"]) ** 2 / df) * (-(df + 1) / 2)

    def constant(self, parameters: Parameters) -> Floats:
        df = parameters["df"]
        return np.asarray(-special.betaln(df / 2, 0.5) - np.log(parameters["sigma"] * np.sqrt(df)))

    def log_tail(self, eta: Floats, parameters: Parameters, bound: Floats, above: bool) -> Floats:
        sigma = -parameters["sigma"] if above else parameters["sigma"]
        return np.asarray(np.log(special.stdtr(parameters["df"], (bound - eta) / sigma)))

    def first_guess(self, variance: float) -> Mapping[str, float]:
        return {"df": 8.0}


class Gamma(Continuous[likelihoods.Gamma]):
    def kernel(self, eta: Floats, parameters: Parameters) -> Floats:
        log_ratio = np.log(self.t) - eta
        return parameters["shape"] * (log_ratio - (bounded_exp(log_ratio) - 1))

    def constant(self, parameters: Parameters) -> Floats:
        shape = parameters["shape"]
        return np.asarray(shape * (np.log(shape) - 1) - special.gammaln(shape) - np.log(self.t))

    def log_tail(self, eta: Floats, parameters: Parameters, bound: Floats, above: bool) -> Floats:
        tail, shape = special.gammaincc if above else special.gammainc, parameters["shape"]
        return np.asarray(np.log(tail(shape, shape * bound * bounded_exp(-eta))))


class Weibull(Continuous[likelihoods.Weibull]):
    def kernel(self, eta: Floats, parameters: Parameters) -> Floats:
        standard = parameters["shape"] * (np.log(self.t) - eta)
        return standard - bounded_exp(standard)

    def constant(self, parameters: Parameters) -> Floats:
        return np.log(parameters["shape"]) - np.log(self.t)

    def log_tail(self, eta: Floats, parameters: Parameters, bound: Floats, above: bool) -> Floats:
        return log_extreme(parameters["shape"] * (np.log(bound) - eta), above)

    def unit(self, parameters: Parameters) -> Floats:
        return 1 / parameters["shape"]

    def first_guess(self, variance: float) -> Mapping[str, float]:
        return {"shape": variance**-0.5}


class Proportion(Continuous[likelihoods.Proportion]):
    def _shapes(self, eta: Floats, parameters: Parameters) -> tuple[Floats, Floats]:
        precision = parameters["precision"]
        return precision / (1 + bounded_exp(-eta)), precision / (1 + bounded_exp(eta))

    def kernel(self, eta: Floats, parameters: Parameters) -> Floats:
        a, b = self._shapes(eta, parameters)
        log_beta = (
            special.gammaln(a) + special.gammaln(b) - special.gammaln(parameters["precision"])
        )
        return np.asarray(a * np.log(self.t) + b * np.log1p(-self.t) - log_beta)

    def constant(self, parameters: Parameters) -> Floats:
        return -np.log(self.t) - np.log1p(-self.t)

    def log_tail(self, eta: Floats, parameters: Parameters, bound: Floats, above: bool) -> Floats:
        a, b = self._shapes(eta, parameters)
        tail = special.betainc(b, a, 1 - bound) if above else special.betainc(a, b, bound)
        return np.asarray(np.log(tail))


class Censored(RowDensity[Any]):
    """A row that is only known to lie between two bounds counts with the chance of that."""

    def __init__(self, kind: Any, likelihood: Any, response: Response, dtype: Any) -> None:
        super().__init__(likelihood, response, dtype)
        self.observed = ~response.censored
        self.density: Continuous[Any] = kind(likelihood, response.take(self.observed), dtype)
        (lower, upper), (low, high) = response.bounds, likelihood.support
        self.lower, self.upper = (each[:, None, None].astype(dtype) for each in (lower, upper))
        self.left, self.right = (lower <= low) & (upper < high), (lower > low) & (upper >= high)
        self.between = response.censored & (lower > low) & (upper < high)

    def kernel(self, eta: Floats, parameters: Parameters) -> Floats:
        def tails(rows: Any) -> Any:
            return partial(self.density.log_tail, eta[rows], of_rows(parameters, rows))

        kernel, seen, between = np.zeros_like(eta), self.observed, self.between
        kernel[seen] = self.density.kernel(eta[seen], of_rows(parameters, seen))
        kernel[self.left] = tails(self.left)(self.upper[self.left], False)
        kernel[self.right] = tails(self.right)(self.lower[self.right], True)
        kernel[between] = log_between(tails(between), self.lower[between], self.upper[between])
        return kernel

    def constant(self, parameters: Parameters) -> Floats:
        constant = np.zeros((len(self.t), *parameters["sigma"].shape[1:]))
        constant[self.observed] = self.density.constant(of_rows(parameters, self.observed))
        return constant

    def unit(self, parameters: Parameters) -> Floats:
        return self.density.unit(parameters)

    def first_guess(self, variance: float) -> Mapping[str, float]:
        return self.density.first_guess(variance)
