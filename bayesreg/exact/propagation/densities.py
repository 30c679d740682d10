"""The rows' log densities, as this engine needs them: at very many values of η.

Arrays have the rows first, (N, S, n), for n values of η at each of S values of θ. They may be in
single precision, which is several times quicker.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from bayesreg.common.arrays import Flags, Floats
from bayesreg.specification import likelihoods
from bayesreg.specification.resolved import ResolvedModel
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
        kernel, logit = (
            self.counts.kernel(eta, parameters),
            of_rows(parameters, self.zero)["zeros"],
        )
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


_DENSITIES: dict[type[likelihoods.Likelihood], type[RowDensity[Any]]] = {
    likelihoods.Binomial: Binomial,
    likelihoods.Poisson: Poisson,
    likelihoods.NegativeBinomial: NegativeBinomial,
    likelihoods.Ordinal: Ordinal,
    likelihoods.Gaussian: Gaussian,
    likelihoods.StudentT: StudentT,
    likelihoods.Gamma: Gamma,
    likelihoods.Weibull: Weibull,
    likelihoods.Proportion: Proportion,
}


def row_density(resolved: ResolvedModel, response: Response, dtype: Any) -> RowDensity[Any]:
    kind = _DENSITIES[type(resolved.likelihood)]
    if response.censored.any():
        return Censored(kind, resolved.likelihood, response, dtype)
    density = kind(resolved.likelihood, response, dtype)
    return ExtraZeros(density) if resolved.zeros else density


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
