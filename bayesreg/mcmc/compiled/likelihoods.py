"""The density of one row under each likelihood. Every run checks it against PyMC's.

A class has the name that its likelihood has in the specification. Ratings use the binomial's.
"""

from abc import ABC, abstractmethod
from math import lgamma

import numpy as np

from bayesreg.mcmc.compiled.arithmetic import LOG_ROOT_TAU, softplus
from bayesreg.mcmc.internals import special, step
from bayesreg.specification.likelihoods import Likelihood

type Row = tuple[float, float, float]

betaln, digamma, log_ndtr = special("betaln", 2), special("psi", 1), special("log_ndtr", 1)
betainc, stdtr = special("betainc", 3), special("stdtr", 2)
gammainc, gammaincc = special("gammainc", 2), special("gammaincc", 2)


class Distribution(ABC):
    """A likelihood with at most one positive parameter. Under a noise, the compiled σ is 1."""

    @staticmethod
    @abstractmethod
    def row(t: float, trials: float, eta: float, parameter: float) -> Row:
        """log p(t) less the `normaliser`, and its slopes by η and by the log of the parameter."""

    @staticmethod
    def normaliser(parameter: float) -> tuple[float, float]:
        """The part of log p(t) that all rows share, and its slope by the log of the parameter."""
        return 0.0, 0.0

    @staticmethod
    def log_tail(t: float, above: bool, eta: float, parameter: float) -> float:
        """Under censoring: the log of the chance of a value above t, or of one below it."""
        return np.nan


class Gaussian(Distribution):
    @staticmethod
    def row(t: float, trials: float, eta: float, _: float) -> Row:
        return -(t - eta) * (t - eta) / 2 - LOG_ROOT_TAU, t - eta, 0.0

    @staticmethod
    def log_tail(t: float, above: bool, eta: float, _: float) -> float:
        return log_ndtr(eta - t if above else t - eta)


class StudentT(Distribution):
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


class Gamma(Distribution):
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


class Weibull(Distribution):
    @staticmethod
    def row(t: float, trials: float, eta: float, shape: float) -> Row:
        log_hazard = shape * (np.log(t) - eta)
        excess = np.expm1(log_hazard)
        return np.log(shape / t) + log_hazard - excess - 1, shape * excess, 1 - log_hazard * excess

    @staticmethod
    def log_tail(t: float, above: bool, eta: float, shape: float) -> float:
        hazard = np.exp(shape * (np.log(t) - eta))
        return float(-hazard if above else np.log(-np.expm1(-hazard)))


class Proportion(Distribution):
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


@step
def _log_ways(t: float, trials: float) -> float:
    return -betaln(t + 1, trials - t + 1) - np.log1p(trials) if 0 < t < trials else 0.0


class LogitBinomial(Distribution):
    @staticmethod
    def row(t: float, trials: float, eta: float, _: float) -> Row:
        rarer = t if eta < 0 else trials - t  # Counting the less likely outcome keeps the digits.
        total, chance = softplus(-abs(eta))
        value = _log_ways(t, trials) - rarer * abs(eta) - trials * total
        return value, (rarer - trials * chance) * (1 if eta < 0 else -1), 0.0


class ProbitBinomial(Distribution):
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
    def row(t: float, trials: float, eta: float, _: float) -> Row:
        hazard = np.exp(eta)
        value = slope = -(trials - t) * hazard if t < trials else 0.0
        if t:
            log_chance = np.log(-np.expm1(-hazard)) if eta > -40 else eta
            value, slope = value + t * log_chance, slope + t * np.exp(eta - hazard - log_chance)
        return value + _log_ways(t, trials), slope, 0.0


class Poisson(Distribution):
    @staticmethod
    def row(t: float, trials: float, eta: float, _: float) -> Row:
        mean = np.exp(eta)
        return t * eta - mean - lgamma(t + 1), t - mean, 0.0


class NegativeBinomial(Distribution):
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


DISTRIBUTIONS = {each.__name__: each for each in Distribution.__subclasses__()}


def distribution_of(likelihood: Likelihood) -> type[Distribution]:
    link = getattr(likelihood, "link", "")
    return DISTRIBUTIONS[f"{link.capitalize()}Binomial" if link else type(likelihood).__name__]
