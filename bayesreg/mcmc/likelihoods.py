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

from bayesreg.common.arrays import Floats
from bayesreg.mcmc.compiled.arithmetic import (
    LOG_ROOT_TAU,
    betainc,
    betaln,
    digamma,
    gammainc,
    gammaincc,
    log_ndtr,
    softplus,
    stdtr,
)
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


class Continuous(Distribution):
    """A likelihood that can be censored. Each of its tails must keep its own digits."""

    @staticmethod
    @abstractmethod
    def log_tail(t: float, above: bool, eta: float, parameter: float) -> float:
        """The log of the chance of a value above t, or of one below it."""

    @classmethod
    def log_tail_in_pymc(cls, t: Floats, above: bool, eta: Any, given: Mapping[str, Any]) -> Any:
        kind, arguments = cls.in_pymc(eta, given)
        return (pm.logccdf if above else pm.logcdf)(kind.dist(**arguments), t)


def distribution_of(likelihood: Likelihood) -> type[Distribution]:
    link = getattr(likelihood, "link", "")
    return Distribution.by_name[f"{link.capitalize()}{type(likelihood).__name__}"]


class Gaussian(Continuous):
    @staticmethod
    def in_pymc(eta: Any, given: Mapping[str, Any]) -> Call:
        return pm.Normal, {"mu": eta, "sigma": given["sd"]}

    @staticmethod
    def row(t: float, trials: float, eta: float, _: float) -> Row:
        return -(t - eta) * (t - eta) / 2 - LOG_ROOT_TAU, t - eta, 0.0

    @staticmethod
    def log_tail(t: float, above: bool, eta: float, _: float) -> float:
        return log_ndtr(eta - t if above else t - eta)


class StudentT(Continuous):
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

    @staticmethod
    def log_tail(t: float, above: bool, eta: float, df: float) -> float:
        return float(np.log(stdtr(df, eta - t if above else t - eta)))

    @classmethod
    def log_tail_in_pymc(cls, t: Floats, above: bool, eta: Any, given: Mapping[str, Any]) -> Any:
        sign = -1 if above else 1
        return super().log_tail_in_pymc(sign * t, False, sign * eta, given)


class Gamma(Continuous):
    @staticmethod
    def in_pymc(eta: Any, given: Mapping[str, Any]) -> Call:
        return pm.Gamma, {"alpha": given["shape"], "beta": given["shape"] / pt.exp(eta)}

    @staticmethod
    def row(t: float, trials: float, eta: float, shape: float) -> Row:
        log_t = np.log(t)
        excess = np.expm1(log_t - eta)
        misfit = shape * (log_t - eta - excess)
        return misfit - log_t, shape * excess, misfit

    @staticmethod
    def normaliser(shape: float) -> tuple[float, float]:
        return shape * (np.log(shape) - 1) - lgamma(shape), shape * (np.log(shape) - digamma(shape))

    @staticmethod
    def log_tail(t: float, above: bool, eta: float, shape: float) -> float:
        scaled = shape * t * np.exp(-eta)
        return float(np.log(gammaincc(shape, scaled) if above else gammainc(shape, scaled)))

    @classmethod
    def log_tail_in_pymc(cls, t: Floats, above: bool, eta: Any, given: Mapping[str, Any]) -> Any:
        tail = pt.gammaincc if above else pt.gammainc
        return pt.log(tail(given["shape"], given["shape"] * t / pt.exp(eta)))


class Weibull(Continuous):
    @staticmethod
    def in_pymc(eta: Any, given: Mapping[str, Any]) -> Call:
        return pm.Weibull, {"alpha": given["shape"], "beta": pt.exp(eta)}

    @staticmethod
    def row(t: float, trials: float, eta: float, shape: float) -> Row:
        log_hazard = shape * (np.log(t) - eta)
        excess = np.expm1(log_hazard)
        return np.log(shape / t) + log_hazard - excess - 1, shape * excess, 1 - log_hazard * excess

    @staticmethod
    def log_tail(t: float, above: bool, eta: float, shape: float) -> float:
        hazard = np.exp(shape * (np.log(t) - eta))
        return float(-hazard if above else np.log(-np.expm1(-hazard)))


class Proportion(Continuous):
    @staticmethod
    def in_pymc(eta: Any, given: Mapping[str, Any]) -> Call:
        alpha, beta = (given["precision"] * pt.sigmoid(sign * eta) for sign in (1, -1))
        return pm.Beta, {"alpha": alpha, "beta": beta}

    @staticmethod
    def row(t: float, trials: float, eta: float, precision: float) -> Row:
        a, b = precision / (1 + np.exp(-eta)), precision / (1 + np.exp(eta))
        log_t, log_rest = np.log(t), np.log1p(-t)
        by_a, by_b = log_t - digamma(a), log_rest - digamma(b)
        value = (a - 1) * log_t + (b - 1) * log_rest - lgamma(a) - lgamma(b)
        return value, (by_a - by_b) * a * b / precision, a * by_a + b * by_b

    @staticmethod
    def normaliser(precision: float) -> tuple[float, float]:
        return lgamma(precision), precision * digamma(precision)

    @staticmethod
    def log_tail(t: float, above: bool, eta: float, precision: float) -> float:
        a, b = precision / (1 + np.exp(-eta)), precision / (1 + np.exp(eta))
        return float(np.log(betainc(b, a, 1 - t) if above else betainc(a, b, t)))

    @classmethod
    def log_tail_in_pymc(cls, t: Floats, above: bool, eta: Any, given: Mapping[str, Any]) -> Any:
        return super().log_tail_in_pymc(1 - t if above else t, False, -eta if above else eta, given)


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


class LogitOrdinal(LogitBinomial):
    """`compiled.rows.of_ratings` takes the cdf from the `row` of one success."""

    @staticmethod
    def in_pymc(eta: Any, given: Mapping[str, Any]) -> Call:
        return pm.Categorical, {"p": pm.OrderedLogistic.compute_p(eta, given["cutpoints"])}


class ProbitOrdinal(ProbitBinomial):
    @staticmethod
    def in_pymc(eta: Any, given: Mapping[str, Any]) -> Call:
        return pm.Categorical, {
            "p": pm.OrderedProbit.compute_p(eta, given["cutpoints"], given["sd"])
        }


class Poisson(Distribution):
    @staticmethod
    def in_pymc(eta: Any, given: Mapping[str, Any]) -> Call:
        if "zeros" in given:
            return pm.ZeroInflatedPoisson, {"psi": pt.sigmoid(-given["zeros"]), "mu": pt.exp(eta)}
        return pm.Poisson, {"mu": pt.exp(eta)}

    @staticmethod
    def row(t: float, trials: float, eta: float, _: float) -> Row:
        mean = np.exp(eta)
        return t * eta - mean - lgamma(t + 1), t - mean, 0.0


class NegativeBinomial(Distribution):
    @staticmethod
    def in_pymc(eta: Any, given: Mapping[str, Any]) -> Call:
        arguments = {"mu": pt.exp(eta), "alpha": given["shape"]}
        if "zeros" in given:
            return pm.ZeroInflatedNegativeBinomial, arguments | {"psi": pt.sigmoid(-given["zeros"])}
        return pm.NegativeBinomial, arguments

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
