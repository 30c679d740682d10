"""Likelihoods of measurements: η plus a noise of scale σᵢ, positive amounts, and shares."""

from abc import ABC
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.common.arrays import Floats
from bayesreg.specification.likelihoods.base import LONG_TAILED, Likelihood, Observations
from bayesreg.specification.likelihoods.links import LOG, OF_PROBABILITIES, bounded_exp, log_chance
from bayesreg.specification.priors.scales import GammaDensity, HalfCauchy, HalfStudentT, ScalePrior
from bayesreg.specification.rows import Response, refuse_rows


@dataclass(frozen=True, repr=False)
class Gaussian(Likelihood):
    """t ~ N(η, σ²). It is the likelihood of a model that states none.

    >>> Gaussian()
    Gaussian()
    """

    has_noise = True

    def variance(self, given: Observations) -> Floats:
        return given.scale**2

    def kernel(self, t: Floats, given: Observations) -> Floats:
        return given.standardised(t) ** 2 / -2

    def log_constant(self, t: Floats, given: Observations) -> Floats:
        return np.asarray(-np.log(given.scale * np.sqrt(2 * np.pi)))

    def cdf(self, t: Floats, given: Observations) -> Floats:
        return np.asarray(special.ndtr(given.standardised(t)))

    def log_tail(self, t: Floats, given: Observations, above: bool) -> Floats:
        return log_chance("probit", given.standardised(t), above)

    def draw(self, given: Observations, rng: np.random.Generator) -> Floats:
        return given.eta + given.scale * rng.standard_normal(given.eta.shape)


@dataclass(frozen=True, repr=False)
class StudentT(Likelihood):
    """Heavy-tailed noise, which outliers cannot drag: (t − η)/σ ~ Student-t(df).

    `df` is a known value or a prior. By default it is learned under Gamma(shape 2, rate 0.1).

    >>> StudentT(4)
    StudentT(df=4)
    """

    df: float | ScalePrior | None = None

    has_noise = True
    default_priors: ClassVar = {"df": GammaDensity(shape=2, rate=0.1)}

    def variance(self, given: Observations) -> Floats:
        df = given.parameters["df"]
        with np.errstate(divide="ignore"):
            return given.scale**2 * (df / np.maximum(df - 2, 0))

    def kernel(self, t: Floats, given: Observations) -> Floats:
        df = given.parameters["df"]
        return np.log1p(given.standardised(t) ** 2 / df) * (-(df + 1) / 2)

    def log_constant(self, t: Floats, given: Observations) -> Floats:
        df = given.parameters["df"]
        return np.asarray(-special.betaln(df / 2, 0.5) - np.log(given.scale * np.sqrt(df)))

    def log_tail(self, t: Floats, given: Observations, above: bool) -> Floats:
        z = given.standardised(t)
        return np.asarray(np.log(special.stdtr(given.parameters["df"], -z if above else z)))

    def draw(self, given: Observations, rng: np.random.Generator) -> Floats:
        return given.eta + given.scale * rng.standard_t(given.parameters["df"], given.eta.shape)


class Bounded(Likelihood, ABC):
    """A density on an open interval, its `support`."""

    support = (0.0, np.inf)
    expected: ClassVar[str] = "greater than 0"
    remedy: ClassVar[str]
    link_function = LOG

    def check(self, response: Response, index: pd.Index) -> None:
        (lower, upper), (low, high) = response.bounds, self.support
        outside = (upper <= low) | (lower >= high)
        refuse_rows(outside, response.values, index, self.expected, self.remedy)

    def rough_eta(self, response: Response) -> Floats:
        low, high = self.support
        lower, upper = np.clip(response.bounds, low, high)
        t = np.where(upper < np.inf, (lower + upper) / 2, lower)
        # A row that is only known to exceed 0 says nothing.
        return self.link_function.of(np.where(t > 0, t, t.max(initial=0) or 1.0))

    def draw(self, given: Observations, rng: np.random.Generator) -> Floats:
        # A draw that rounds to an end is given the nearest number that the likelihood accepts.
        drawn = self.quantile(rng.random(given.eta.shape), given)
        return np.clip(drawn, np.finfo(float).tiny, np.nextafter(self.support[1], 0))


@dataclass(frozen=True, repr=False, kw_only=True)
class Gamma(Bounded):
    """A positive number with the mean μ = exp(η) and the variance μ²/shape.

    `shape` is a known value or a prior. The default prior, HalfStudentT(df=0.5, scale=2), is flat
    in the coefficient of variation where that is small.

    >>> Gamma(shape=2)
    Gamma(shape=2)
    """

    shape: float | ScalePrior | None = None

    remedy = (
        "If such rows lie below a limit, write the limit in them and use "
        "censoring=Censored(left=limit). If they are true zeros, fit I(y > 0) with Binomial() and "
        "the other rows with Gamma()."
    )
    default_priors: ClassVar = {"shape": LONG_TAILED}

    def variance(self, given: Observations) -> Floats:
        return given.mean**2 / given.parameters["shape"]

    def kernel(self, t: Floats, given: Observations) -> Floats:
        log_ratio = np.log(t) - given.eta
        return given.parameters["shape"] * (log_ratio - (bounded_exp(log_ratio) - 1))

    def log_constant(self, t: Floats, given: Observations) -> Floats:
        shape = given.parameters["shape"]
        return np.asarray(shape * (np.log(shape) - 1) - special.gammaln(shape) - np.log(t))

    def log_tail(self, t: Floats, given: Observations, above: bool) -> Floats:
        tail, shape = special.gammaincc if above else special.gammainc, given.parameters["shape"]
        return np.asarray(np.log(tail(shape, shape * t * bounded_exp(-given.eta))))

    def quantile(self, level: Floats | float, given: Observations) -> Floats:
        shape = given.parameters["shape"]
        return np.asarray(given.mean * special.gammaincinv(shape, level) / shape)


@dataclass(frozen=True, repr=False, kw_only=True)
class Weibull(Bounded):
    """A positive time, which exceeds t with the probability exp(−(t / exp(η))^shape).

    As in R's `survreg`, exp of a coefficient is a ratio of times, and 1/shape is its "scale".
    `shape` is a known value or a prior, by default HalfCauchy(2.5). At 1 the hazard is constant.

    >>> Weibull(shape=1)
    Weibull(shape=1)
    """

    shape: float | ScalePrior | None = None

    is_lifetime = True
    remedy = (
        "If such rows ended before the first look, write the time of that look in them and mark "
        "them with censoring=Censored(left=…)."
    )
    default_priors: ClassVar = {"shape": HalfCauchy(2.5)}

    def link_subject(self, response: str) -> str:
        return f"the scale of {response}, so a positive one means longer times"

    def mean(self, given: Observations) -> Floats:
        return np.asarray(np.exp(given.eta + special.gammaln(1 + 1 / given.parameters["shape"])))

    def variance(self, given: Observations) -> Floats:
        first, second = (special.gammaln(1 + n / given.parameters["shape"]) for n in (1, 2))
        return np.asarray(given.mean**2 * np.expm1(second - 2 * first))

    def kernel(self, t: Floats, given: Observations) -> Floats:
        standard = given.parameters["shape"] * (np.log(t) - given.eta)
        return standard - bounded_exp(standard)

    def log_constant(self, t: Floats, given: Observations) -> Floats:
        return np.log(given.parameters["shape"] / t)

    def log_tail(self, t: Floats, given: Observations, above: bool) -> Floats:
        return log_chance("cloglog", given.parameters["shape"] * (np.log(t) - given.eta), above)

    def quantile(self, level: Floats | float, given: Observations) -> Floats:
        standard = OF_PROBABILITIES["cloglog"].of(np.asarray(level))
        return np.exp(given.eta + standard / given.parameters["shape"])


@dataclass(frozen=True, repr=False, kw_only=True)
class Proportion(Bounded):
    """Beta regression: a number between 0 and 1, with the mean μ = logit⁻¹(η).

    The variance is μ(1 − μ)/(1 + precision). `precision` is a known value or a prior, by default
    HalfStudentT(df=0.5, scale=10).

    >>> Proportion(precision=20)
    Proportion(precision=20)
    """

    precision: float | ScalePrior | None = None

    support = (0.0, 1.0)
    expected = "strictly between 0 and 1"
    remedy = (
        "Divide percentages by 100. If it is a share of a count, give the successes to "
        "Binomial(trials=…). For shares that reach 0 or 1, use "
        "likelihood=Gaussian() with censoring=Censored(left=0, right=1)."
    )
    link_function = OF_PROBABILITIES["logit"]
    default_priors: ClassVar = {"precision": HalfStudentT(df=0.5, scale=10)}

    def _shapes(self, given: Observations) -> tuple[Floats, Floats]:
        precision = given.parameters["precision"]
        return precision / (1 + bounded_exp(-given.eta)), precision / (1 + bounded_exp(given.eta))

    def variance(self, given: Observations) -> Floats:
        spread = special.expit(given.eta) * special.expit(-given.eta)
        return np.asarray(spread / (1 + given.parameters["precision"]))

    def kernel(self, t: Floats, given: Observations) -> Floats:
        a, b = self._shapes(given)
        log_beta = special.gammaln(a) + special.gammaln(b)
        log_beta -= special.gammaln(given.parameters["precision"])
        return np.asarray(a * np.log(t) + b * np.log1p(-t) - log_beta)

    def log_constant(self, t: Floats, given: Observations) -> Floats:
        return -np.log(t) - np.log1p(-t)

    def log_tail(self, t: Floats, given: Observations, above: bool) -> Floats:
        a, b = self._shapes(given)
        tail = special.betainc(b, a, 1 - t) if above else special.betainc(a, b, t)
        return np.asarray(np.log(tail))

    def quantile(self, level: Floats | float, given: Observations) -> Floats:
        return np.asarray(special.betaincinv(*self._shapes(given), level))
