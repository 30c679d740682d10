"""Each likelihood as a PyMC distribution, and again for the compiled density.

Every run of the sampler checks the one against the other. To add a likelihood, write a class here
with the name that it has in the specification, after its link if it has a choice of them.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from math import lgamma
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesreg.mcmc.compiled.arithmetic import LOG_ROOT_TAU, betaln, digamma, log_ndtr, softplus
from bayesreg.mcmc.internals import step
from bayesreg.specification.likelihoods import Likelihood

type Call = tuple[Any, dict[str, Any]]  # A distribution of PyMC's, and its arguments.
type Row = tuple[float, float, float]


class Distribution(ABC):
    """A likelihood with at most one positive parameter. Under a noise, the compiled σ is 1."""

    by_name: ClassVar[dict[str, type["Distribution"]]] = {}

    def __init_subclass__(cls) -> None:
        cls.by_name[cls.__name__] = cls

    @staticmethod
    @abstractmethod
    def in_pymc(eta: Any, given: Mapping[str, Any]) -> Call:
        """`given` has the likelihood's parameters, the trials and the noise's sd."""

    @staticmethod
    @abstractmethod
    def row(t: float, trials: float, eta: float, parameter: float) -> Row:
        """log p(t) less the `normaliser`, and its slopes by η and by the log of the parameter."""

    @staticmethod
    def normaliser(parameter: float) -> tuple[float, float]:
        """The part of log p(t) that all rows share, and its slope by the log of the parameter."""
        return 0.0, 0.0


def distribution_of(likelihood: Likelihood) -> type[Distribution]:
    link = getattr(likelihood, "link", "")
    return Distribution.by_name[f"{link.capitalize()}{type(likelihood).__name__}"]


class Gaussian(Distribution):
    @staticmethod
    def in_pymc(eta: Any, given: Mapping[str, Any]) -> Call:
        return pm.Normal, {"mu": eta, "sigma": given["sd"]}

    @staticmethod
    def row(t: float, trials: float, eta: float, _: float) -> Row:
        return -(t - eta) * (t - eta) / 2 - LOG_ROOT_TAU, t - eta, 0.0


class StudentT(Distribution):
    @staticmethod
    def in_pymc(eta: Any, given: Mapping[str, Any]) -> Call:
        return pm.StudentT, {"nu": given["df"], "mu": eta, "sigma": given["sd"]}

    @staticmethod
    def row(t: float, trials: float, eta: float, df: float) -> Row:
        z = t - eta
        spread, pull = np.log1p(z * z / df), z * (df + 1) / (df + z * z)
        return -(df + 1) * spread / 2, pull, (pull * z - df * spread) / 2

    @staticmethod
    def normaliser(df: float) -> tuple[float, float]:
        slope = df * (digamma(df / 2 + 0.5) - digamma(df / 2)) - 1
        return -betaln(df / 2, 0.5) - np.log(df) / 2, slope / 2


@step
def _log_ways(t: float, trials: float) -> float:
    return -betaln(t + 1, trials - t + 1) - np.log1p(trials) if 0 < t < trials else 0.0


class LogitBinomial(Distribution):
    @staticmethod
    def in_pymc(eta: Any, given: Mapping[str, Any]) -> Call:
        return pm.Binomial, {"n": given["trials"], "logit_p": eta}

    @staticmethod
    def row(t: float, trials: float, eta: float, _: float) -> Row:
        rarer = t if eta < 0 else trials - t  # Counting the less likely outcome keeps the digits.
        total, chance = softplus(-abs(eta))
        value = _log_ways(t, trials) - rarer * abs(eta) - trials * total
        return value, (rarer - trials * chance) * (1 if eta < 0 else -1), 0.0


class ProbitBinomial(Distribution):
    @staticmethod
    def in_pymc(eta: Any, given: Mapping[str, Any]) -> Call:
        return pm.Binomial, {"n": given["trials"], "p": pt.erfc(-eta / np.sqrt(2)) / 2}

    @staticmethod
    def row(t: float, trials: float, eta: float, _: float) -> Row:
        value, slope = _log_ways(t, trials), 0.0
        for count, sign in ((t, 1.0), (trials - t, -1.0)):
            if count:
                log_chance = log_ndtr(sign * eta)
                value += count * log_chance
                slope += count * sign * np.exp(-eta * eta / 2 - LOG_ROOT_TAU - log_chance)
        return value, slope, 0.0


class CloglogBinomial(Distribution):
    @staticmethod
    def in_pymc(eta: Any, given: Mapping[str, Any]) -> Call:
        return pm.Binomial, {"n": given["trials"], "p": -pt.expm1(-pt.exp(eta))}

    @staticmethod
    def row(t: float, trials: float, eta: float, _: float) -> Row:
        hazard = np.exp(eta)
        value = slope = -(trials - t) * hazard if t < trials else 0.0
        if t:
            log_chance = np.log(-np.expm1(-hazard)) if eta > -40 else eta
            value, slope = value + t * log_chance, slope + t * np.exp(eta - hazard - log_chance)
        return value + _log_ways(t, trials), slope, 0.0


class Poisson(Distribution):
    @staticmethod
    def in_pymc(eta: Any, given: Mapping[str, Any]) -> Call:
        return pm.Poisson, {"mu": pt.exp(eta)}

    @staticmethod
    def row(t: float, trials: float, eta: float, _: float) -> Row:
        mean = np.exp(eta)
        return t * eta - mean - lgamma(t + 1), t - mean, 0.0


class NegativeBinomial(Distribution):
    @staticmethod
    def in_pymc(eta: Any, given: Mapping[str, Any]) -> Call:
        return pm.NegativeBinomial, {"mu": pt.exp(eta), "alpha": given["shape"]}

    @staticmethod
    def row(t: float, trials: float, eta: float, shape: float) -> Row:
        if t < 12:  # The product is quicker, and loses no digits however large the shape is.
            ways, by_shape = 1.0, 0.0
            for j in range(int(t)):
                ways, by_shape = ways * (shape + j) / (j + 1), by_shape + shape / (shape + j)
            log_ways = np.log(ways)
        else:
            log_ways = -betaln(shape, t + 1) - np.log(t + shape)
            by_shape = shape * (digamma(t + shape) - digamma(shape))
        odds = eta - np.log(shape)
        total, share = softplus(odds)
        slope = t - (t + shape) * share
        return log_ways + t * odds - (t + shape) * total, slope, by_shape - shape * total - slope
