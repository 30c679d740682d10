"""log p(t | η, θ) for independent rows, as a function of x = (the likelihood's part of θ, z).

zᵢ = (targetᵢ − ηᵢ)/sdᵢ, where sdᵢ is 1 if there is no noise. The caller adds −Σ log sdᵢ. The loops
at the end serve every likelihood, and call each one's own small functions by their addresses.
"""

from abc import ABC, abstractmethod
from math import lgamma
from typing import Any, NamedTuple

import numpy as np
from numba.types import UniTuple, boolean, double

from bayesreg.common.arrays import Floats, Integers
from bayesreg.mcmc.compiled.arithmetic import LOG_ROOT_TAU, softplus
from bayesreg.mcmc.internals import caller, special, step

type Row = tuple[float, float, float]

ROW = UniTuple(double, 3)(double, double, double, double)
NORMALISER = UniTuple(double, 2)(double)
TAIL = double(double, boolean, double, double)
_row, _normaliser, _tail = caller(ROW), caller(NORMALISER), caller(TAIL)
_STEP = 1e-7  # Few tails have a slope by their parameter in closed form.

betaln, digamma, log_ndtr = special("betaln", 2), special("psi", 1), special("log_ndtr", 1)
betainc, stdtr = special("betainc", 3), special("stdtr", 2)
gammainc, gammaincc = special("gammainc", 2), special("gammaincc", 2)


class Distribution(ABC):
    """A likelihood with at most one positive parameter. Under a noise, the compiled σ is 1.

    A class has the name that its likelihood has in the specification.
    """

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


class Observed(NamedTuple):
    """The addresses of a `Distribution`'s functions, and the n rows."""

    row: int
    normaliser: int
    log_tail: int
    values: Floats
    trials: Floats
    counts: Floats
    target: Floats
    lower: Floats  # They are equal unless the row is censored. Under a noise, sdᵢ divides them.
    upper: Floats
    place: Integers  # In x, unless it is 0: of a censored row's log sd, or the logit of its zeros.


def log_density(x: Floats, gradient: Floats, inputs: Any) -> float:
    """x[0] is the log of the likelihood's parameter."""
    given, total, parameter = inputs[0], 0.0, np.exp(x[0])
    own = len(x) - len(given.values)
    shared, shared_slope = _normaliser(given.normaliser, (parameter,))
    for i in range(len(given.values)):
        t, eta, place = given.values[i], given.target[i] - x[own + i], given.place[i]
        if given.lower[i] < given.upper[i]:
            bounds = given.log_tail, given.lower[i], given.upper[i]
            log_sd = x[place] if place else 0.0
            value = _log_between(bounds, eta, x[0], log_sd)
            by_eta = (_log_between(bounds, eta + _STEP, x[0], log_sd) - value) / _STEP
            by_log = (_log_between(bounds, eta, x[0] + _STEP, log_sd) - value) / _STEP
            moved = _log_between(bounds, eta, x[0], log_sd + _STEP) if place else value
            by_place = (moved - value) / _STEP
        else:
            value, by_eta, by_log = _row(given.row, (t, given.trials[i], eta, parameter))
            value, by_log, by_place = value + shared, by_log + shared_slope, 0.0
            if place:  # The row is a count, or else an extra zero.
                gain, extra = softplus(x[place] - value) if t == 0 else (0.0, 0.0)
                loss, share = softplus(x[place])
                value, by_place = value + gain - loss, extra - share
                by_eta, by_log = (1 - extra) * by_eta, (1 - extra) * by_log
        total += given.counts[i] * value
        gradient[own + i] -= given.counts[i] * by_eta
        gradient[0] += given.counts[i] * by_log
        gradient[place] += given.counts[i] * by_place
    return total


@step
def _log_between(bounds: Any, eta: float, log_parameter: float, log_sd: float) -> float:
    """The log of the chance of a value within the bounds, from the smaller tails."""
    tail, lower, upper = bounds
    near, far, parameter = upper * np.exp(-log_sd), lower * np.exp(-log_sd), np.exp(log_parameter)
    whole = _tail(tail, (near, False, eta, parameter)) if upper < np.inf else 0.0
    above = whole > np.log(0.5) and lower > -np.inf
    if above:
        far, whole = near, _tail(tail, (far, above, eta, parameter))
    if np.isfinite(far):
        whole += np.log(-np.expm1(_tail(tail, (far, above, eta, parameter)) - whole))
    return float(whole)


class Ratings(NamedTuple):
    row: int  # The address of the link's binomial `row`.
    anchor: int
    ranks: Integers
    counts: Floats
    target: Floats


def of_ratings(x: Floats, gradient: Floats, inputs: Any) -> float:
    """x starts with the anchor among the cutpoints, and the logs of the gaps between them."""
    (row, anchor, ranks, counts, target), total = inputs[0], 0.0
    own = len(x) - len(ranks)
    edges, by_edges = np.zeros(own + 2), np.zeros(own + 2)  # Rank k is from edge k − 1 to edge k.
    for k in range(1, own):
        edges[k + 1] = edges[k] + np.exp(x[k])
    edges[0], edges[-1], shift = -np.inf, np.inf, x[0] - edges[anchor + 1]
    for i in range(len(ranks)):
        eta, near, far, sign = target[i] - x[own + i] - shift, ranks[i], ranks[i] - 1, 1.0
        if edges[near] + edges[far] > 2 * eta:  # The links are symmetric: use the smaller tails.
            near, far, sign = far, near, -1.0
        value, by_near, _ = _row(row, (1.0, 1.0, sign * (edges[near] - eta), 0.0))
        by_far = 0.0
        if np.isfinite(edges[far]):
            beyond, by_far, _ = _row(row, (1.0, 1.0, sign * (edges[far] - eta), 0.0))
            rest = -np.expm1(beyond - value)
            value, by_near, by_far = value + np.log(rest), by_near / rest, by_far * (1 - 1 / rest)
        total += counts[i] * value
        by_edges[near] += counts[i] * sign * by_near
        by_edges[far] += counts[i] * sign * by_far
        gradient[own + i] += counts[i] * sign * (by_near + by_far)
    for k in range(own - 1, -1, -1):  # Each becomes the slope by all the edges from it upwards.
        by_edges[k] += by_edges[k + 1]
    gradient[0] += by_edges[0]
    for k in range(1, own):
        gradient[k] += np.exp(x[k]) * (by_edges[k + 1] - (by_edges[0] if k <= anchor else 0.0))
    return total
