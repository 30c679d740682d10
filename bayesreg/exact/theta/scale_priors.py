"""What the quadrature needs from a prior on a scale s: its density in log s, and its tails."""

from collections.abc import Callable
from math import inf, lgamma, log, pi
from typing import NamedTuple

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.specification.priors import scales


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
