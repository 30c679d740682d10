"""Likelihoods in which the response is η plus a noise of scale σᵢ."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesreg.common.arrays import Floats
from bayesreg.specification.likelihoods.base import Likelihood, Observations
from bayesreg.specification.likelihoods.links import log_chances
from bayesreg.specification.priors.distributions import log_bell
from bayesreg.specification.priors.scales import GammaDensity, ScalePrior


@dataclass(frozen=True, repr=False)
class Gaussian(Likelihood):
    """t ~ N(η, σ²). It is the likelihood of a model that states none.

    >>> Gaussian()
    Gaussian()
    """

    has_noise = True

    def variance(self, given: Observations) -> Floats:
        return given.scale**2

    def log_density(self, t: Floats, given: Observations) -> Floats:
        return log_bell(given.standardised(t)) - np.log(given.scale)

    def cdf(self, t: Floats, given: Observations) -> Floats:
        return np.asarray(special.ndtr(given.standardised(t)))

    def log_tails(self, t: Floats, given: Observations) -> tuple[Floats, Floats]:
        return log_chances("probit", given.standardised(t))

    def quantile(self, level: Floats | float, given: Observations) -> Floats:
        return np.asarray(given.eta + given.scale * special.ndtri(level))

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

    @property
    def parameters(self) -> dict[str, float | ScalePrior]:
        return {"df": self.df or GammaDensity(shape=2, rate=0.1)}

    def variance(self, given: Observations) -> Floats:
        df = given.parameters["df"]
        with np.errstate(divide="ignore"):
            return given.scale**2 * (df / np.maximum(df - 2, 0))

    def log_density(self, t: Floats, given: Observations) -> Floats:
        return log_bell(given.standardised(t), given.parameters["df"]) - np.log(given.scale)

    def cdf(self, t: Floats, given: Observations) -> Floats:
        return np.asarray(special.stdtr(given.parameters["df"], given.standardised(t)))

    def log_tails(self, t: Floats, given: Observations) -> tuple[Floats, Floats]:
        df, z = given.parameters["df"], given.standardised(t)
        return np.log(special.stdtr(df, z)), np.log(special.stdtr(df, -z))

    def quantile(self, level: Floats | float, given: Observations) -> Floats:
        return np.asarray(given.eta + given.scale * special.stdtrit(given.parameters["df"], level))

    def draw(self, given: Observations, rng: np.random.Generator) -> Floats:
        return given.eta + given.scale * rng.standard_t(given.parameters["df"], given.eta.shape)
