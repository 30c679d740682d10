"""Densities, tails and draws of the priors on scales. The sampler writes its own densities."""

from collections.abc import Callable
from math import inf, lgamma, log, pi
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesreg.common.arrays import Floats
from bayesreg.specification.priors import scales


def log_bell(z: Floats, df: Floats | float | None = None) -> Floats:
    """The standard normal's log density, or Student's."""
    if df is None:
        return np.asarray(-(z**2 + np.log(2 * np.pi)) / 2)
    height = -special.betaln(df / 2, 0.5) - np.log(df) / 2
    return np.asarray(height - (df + 1) / 2 * np.log1p(z**2 / df))


class LogScalePrior(NamedTuple):
    log_density: Callable[[Floats], Floats]  # Of x = log s.
    lower_index: float  # The density of x falls as s^lower_index towards zero,
    upper_index: float  # and as s^−upper_index towards infinity.
    landmarks: tuple[float, ...] = ()  # The values of x near which it bends.
    draw: Any = None  # If it is proper: values of s, given a generator and their shape.


def in_logs(prior: scales.ScalePrior) -> LogScalePrior:
    match prior:
        case scales.Flat():
            return LogScalePrior(lambda x: x, 1, -1)
        case scales.Jeffreys():
            return LogScalePrior(np.zeros_like, 0, 0)
        case scales.GammaPrecision(shape, rate):
            bends = log(rate) / 2, (log(rate) - log(shape)) / 2
            return _gamma(shape, rate**0.5, power=-2)._replace(landmarks=bends)
        case scales.GammaDensity(shape, rate):
            return _gamma(shape, 1 / rate)
        case scales.Exponential(scale=scale):
            return _gamma(1, scale)
        case scales.HalfNormal(scale):
            return _gamma(0.5, scale * 2**0.5, power=2)._replace(landmarks=(log(scale),))
        case scales.HalfCauchy(scale):
            return _half_student(1, scale)
        case scales.HalfStudentT(df, scale):
            return _half_student(df, scale)
        case scales.FlooredHalfNormal(scale, floor):
            return _floored_half_normal(scale, floor)
    raise TypeError(f"{prior!r} has no density.")


def _gamma(shape: float, unit: float, power: int = 1) -> LogScalePrior:
    """(s / unit)^power ~ Gamma(shape)."""

    def log_density(x: Floats) -> Floats:
        y = power * (x - log(unit))
        return log(abs(power)) - lgamma(shape) + shape * y - _exp(y)

    def draw(rng: np.random.Generator, size: tuple[int, ...]) -> Floats:
        # Under a vague prior a precision underflows, and the scale is rightly infinite.
        with np.errstate(divide="ignore"):
            return np.asarray(unit * rng.standard_gamma(shape, size) ** (1 / power))

    indices = (shape * power, inf) if power > 0 else (inf, -shape * power)
    return LogScalePrior(log_density, *indices, (log(unit),), draw)


def _half_student(df: float, scale: float) -> LogScalePrior:
    def log_density(x: Floats) -> Floats:
        y = x - log(scale) - log(df) / 2
        return np.asarray(height + y - (df + 1) / 2 * np.logaddexp(0, 2 * y))

    height = log(2) - special.betaln(df / 2, 0.5)
    return LogScalePrior(
        log_density, 1, df, (log(scale),), lambda rng, size: scale * abs(rng.standard_t(df, size))
    )


def _floored_half_normal(scale: float, floor: float) -> LogScalePrior:
    def log_density(x: Floats) -> Floats:
        squares = _exp(2 * (x - high)) + _exp(2 * (low - x))
        return np.asarray(log(2 / pi) / 2 + x - high - squares / 2 + floor / scale)

    def draw(rng: np.random.Generator, size: tuple[int, ...]) -> Floats:
        # |σ/s − f/σ| is half-normal. Of its two roots, each is taken in proportion to itself.
        gap = np.abs(rng.standard_normal(size))
        upper = scale * (gap + np.sqrt(gap**2 + 4 * floor / scale)) / 2
        lower = scale * floor / upper
        return np.asarray(np.where(rng.random(size) < upper / (upper + lower), upper, lower))

    low, high = log(floor), log(scale)
    return LogScalePrior(log_density, inf, inf, (low, high), draw)


def _exp(y: Floats) -> Floats:
    """Stops short of overflow, where the density has long been zero."""
    return np.exp(np.minimum(y, 600))
