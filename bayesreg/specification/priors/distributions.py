"""Densities and draws of the priors, for simulating from a model. The engines write their own."""

import math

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


def log_gamma(x: Floats, shape: float, rate: float) -> Floats:
    return np.asarray(shape * np.log(rate * x) - np.log(x) - rate * x - special.gammaln(shape))


def log_scale_density(prior: scales.ScalePrior, x: Floats) -> Floats:
    match prior:
        case scales.GammaPrecision(shape, rate):
            return np.asarray(log_gamma(x**-2, shape, rate) + math.log(2) - 3 * np.log(x))
        case scales.GammaDensity(shape, rate):
            return log_gamma(x, shape, rate)
        case scales.HalfNormal(scale):
            return log_bell(x / scale) + math.log(2 / scale)
        case scales.FlooredHalfNormal(scale, floor):
            return (
                log_scale_density(scales.HalfNormal(scale), x)
                + floor / scale
                - (floor / x) ** 2 / 2
            )
        case scales.HalfCauchy(scale):
            return log_scale_density(scales.HalfStudentT(1, scale), x)
        case scales.HalfStudentT(df, scale):
            return log_bell(x / scale, df) + math.log(2 / scale)
        case scales.Exponential(scale=scale):
            return -x / scale - math.log(scale)
        case scales.Jeffreys():
            return -np.log(x)
    return np.zeros_like(x)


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
