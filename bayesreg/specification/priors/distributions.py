"""Densities, tails and draws of the priors on scales. The sampler writes its own densities."""

from collections.abc import Callable
from math import inf, lgamma, log, pi
from typing import NamedTuple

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
    landmarks: tuple[float, ...]  # The values of x near which it bends.


def in_logs(prior: scales.ScalePrior) -> LogScalePrior:
    match prior:
        case scales.Flat():
            return LogScalePrior(lambda x: x, 1, -1, ())
        case scales.Jeffreys():
            return LogScalePrior(np.zeros_like, 0, 0, ())
        case scales.GammaPrecision(shape=shape, rate=rate):
            middle, constant = log(rate) / 2, log(2) - lgamma(shape)
            return LogScalePrior(
                lambda x: constant - 2 * shape * (x - middle) - _exp(2 * (middle - x)),
                inf,
                2 * shape,
                (middle, middle - log(shape) / 2),
            )
        case scales.GammaDensity(shape=shape, rate=rate):
            unit = _shifted(lambda y: shape * y - _exp(y) - lgamma(shape), -log(rate), inf)
            return unit._replace(lower_index=shape)
        case scales.Exponential(scale=scale):
            return _shifted(lambda y: y - _exp(y), log(scale), inf)
        case scales.HalfNormal(scale=scale):
            return _shifted(_half_normal, log(scale), inf)
        case scales.HalfCauchy(scale=scale):
            return in_logs(scales.HalfStudentT(1, scale))
        case scales.HalfStudentT(df=df, scale=scale):
            constant = log(2) + lgamma((df + 1) / 2) - lgamma(df / 2) - log(df * pi) / 2
            return _shifted(
                lambda y: constant + y - (df + 1) / 2 * np.logaddexp(0, 2 * y - log(df)),
                log(scale),
                df,
            )
        case scales.FlooredHalfNormal(scale=scale, floor=floor):
            low, high = log(floor), log(scale)
            return LogScalePrior(
                lambda x: _half_normal(x - high) - _exp(2 * (low - x)) / 2 + floor / scale,
                inf,
                inf,
                (low, high),
            )
    raise TypeError(f"{prior!r} has no density.")


def _shifted(unit: Callable[[Floats], Floats], by: float, upper_index: float) -> LogScalePrior:
    return LogScalePrior(lambda x: unit(x - by), 1, upper_index, (by,))


def _half_normal(y: Floats) -> Floats:
    return log(2 / pi) / 2 + y - _exp(2 * y) / 2


def _exp(y: Floats) -> Floats:
    """Stops short of overflow, where the density has long been zero."""
    return np.exp(np.minimum(y, 600))


def log_scale_density(prior: scales.ScalePrior, s: Floats) -> Floats:
    return np.asarray(in_logs(prior).log_density(np.log(s)) - np.log(s))


def draw_scale(prior: scales.ScalePrior, size: tuple[int, ...], rng: np.random.Generator) -> Floats:
    match prior:
        case scales.GammaPrecision(shape, rate):
            # Under a vague prior the precision underflows, and the scale is rightly infinite.
            with np.errstate(divide="ignore"):
                return np.asarray(rng.gamma(shape, 1 / rate, size) ** -0.5)
        case scales.GammaDensity(shape, rate):
            return rng.gamma(shape, 1 / rate, size)
        case scales.HalfNormal(scale):
            return scale * np.abs(rng.standard_normal(size))
        case scales.FlooredHalfNormal(scale, floor):
            # |σ/s − f/σ| is half-normal. Of its two roots, each is taken in proportion to itself.
            gap = np.abs(rng.standard_normal(size))
            upper = scale * (gap + np.sqrt(gap**2 + 4 * floor / scale)) / 2
            lower = scale * floor / upper
            return np.asarray(np.where(rng.random(size) < upper / (upper + lower), upper, lower))
        case scales.HalfCauchy(scale):
            return draw_scale(scales.HalfStudentT(1, scale), size, rng)
        case scales.HalfStudentT(df, scale):
            return scale * np.abs(rng.standard_t(df, size))
        case scales.Exponential(scale=scale):
            return np.asarray(rng.exponential(scale, size))
    raise TypeError(f"{prior!r} cannot be drawn from.")
