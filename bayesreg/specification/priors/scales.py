"""Priors on a scale: the noise's standard deviation σ, or the spread τ of some coefficients.

`in_logs` gives their densities, tails and draws. The sampler writes its own densities.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from math import inf, log, pi
from typing import Any, NamedTuple, get_args

import numpy as np
from scipy import special

from bayesreg.common.arrays import Floats
from bayesreg.common.limits import MAX_SCALE
from bayesreg.common.validation import positive
from bayesreg.errors import BayesregError


@dataclass(frozen=True, repr=False)
class Described:
    """A part of a model as users state it, which prints as the call that makes it."""

    def __post_init__(self) -> None:
        """An argument that may be a float, and is of no other allowed type, must be positive."""
        for field in fields(self):
            value, kinds = getattr(self, field.name), get_args(field.type) or (field.type,)
            if float in kinds and not any(isinstance(value, x) for x in kinds if x is not float):
                what = f"The {field.name} of {type(self).__name__}"
                if positive(value, what) > MAX_SCALE**2:
                    raise BayesregError(f"{what} is past the limit of {MAX_SCALE**2:g}.")
                self._keep(**{field.name: float(value)})

    def _keep(self, **checked: Any) -> None:
        """Hold some arguments in their checked form, though the record is frozen."""
        vars(self).update(checked)

    def __repr__(self) -> str:
        return as_call(self)


def as_call(record: Described, digits: int = 6) -> str:
    """The call that makes a record, with its numbers rounded."""
    given = {field.name: getattr(record, field.name) for field in fields(record)}
    shown = (f"{name}={_brief(x, digits)}" for name, x in given.items() if x is not None)
    return f"{type(record).__name__}({', '.join(shown)})"


def _brief(value: object, digits: int) -> str:
    if isinstance(value, tuple):
        first = ", ".join(_brief(each, digits) for each in value[:4])
        return f"[{first}{', …' if len(value) > 4 else ''}]"
    return f"{value:.{digits}g}" if isinstance(value, float) else repr(value)


class ScalePrior(Described):
    """A prior on a positive scale."""


@dataclass(frozen=True, repr=False, kw_only=True)
class Known(ScalePrior):
    """Noise of a known size: its standard deviation σ, or its precision β = 1/σ².

    Either may name a column that holds each row's own, such as the standard errors of the studies
    in a meta-analysis.

    >>> Known(precision=25).sigma, Known(sd="se").column
    (0.2, 'se')
    """

    sd: float | str | None = None
    precision: float | str | None = None

    def __post_init__(self) -> None:
        if (self.sd is None) == (self.precision is None) or self.column == "":
            raise BayesregError("Known takes exactly one of sd= and precision=.")
        super().__post_init__()

    @property
    def column(self) -> str | None:
        return next((x for x in (self.sd, self.precision) if isinstance(x, str)), None)

    @property
    def sigma(self) -> float:
        """The standard deviation. With a column it is 1, and the column gives the row weights."""
        return 1.0 if self.column else float(self.sd or float(self.precision or 0) ** -0.5)


@dataclass(frozen=True, repr=False)
class GammaPrecision(ScalePrior):
    """A Gamma prior on the precision: p(β) ∝ β^(shape − 1) exp(−rate β), with β = 1/σ².

    >>> GammaPrecision(2, 0.5)
    GammaPrecision(shape=2, rate=0.5)
    """

    shape: float
    rate: float


@dataclass(frozen=True, repr=False)
class HalfNormal(ScalePrior):
    """p(σ) ∝ exp(−σ² / 2 scale²).

    >>> HalfNormal(5)
    HalfNormal(scale=5)
    """

    scale: float


@dataclass(frozen=True, repr=False)
class HalfCauchy(ScalePrior):
    """p(σ) ∝ 1 / (1 + σ² / scale²).

    >>> HalfCauchy(2.5)
    HalfCauchy(scale=2.5)
    """

    scale: float


@dataclass(frozen=True, repr=False)
class HalfStudentT(ScalePrior):
    """p(σ) ∝ (1 + σ² / (df scale²))^(−(df + 1)/2).

    >>> HalfStudentT(3, 10)
    HalfStudentT(df=3, scale=10)
    """

    df: float
    scale: float


@dataclass(frozen=True, repr=False, kw_only=True)
class Exponential(ScalePrior):
    """p(σ) ∝ exp(−σ / scale). The scale is the mean, not the rate.

    >>> Exponential(scale=2)
    Exponential(scale=2)
    """

    scale: float


@dataclass(frozen=True, repr=False)
class Flat(ScalePrior):
    """The infinitely broad limit, p ∝ 1, on coefficients or on σ. It is improper: no evidence.

    >>> Flat()
    Flat()
    """


@dataclass(frozen=True, repr=False)
class Jeffreys(ScalePrior):
    """p(σ) ∝ 1/σ, which is flat in log σ. It is improper: no evidence.

    >>> Jeffreys()
    Jeffreys()
    """


@dataclass(frozen=True, repr=False)
class FlooredHalfNormal(ScalePrior):
    """The default noise prior: p(σ) = exp(−σ²/2s² − f²/2σ²) / (s √(π/2) exp(−f/s)).

    Well above the floor f it is a half-normal of scale s. Below it, it vanishes faster than any
    power of σ, which keeps a perfect fit proper.
    """

    scale: float
    floor: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.floor > 1e10 * self.scale:  # The terms of the log density would cancel to noise.
            raise BayesregError("The floor of the noise's prior is far above its scale. Fit anew.")


@dataclass(frozen=True, repr=False)
class GammaDensity(ScalePrior):
    """p(x) ∝ x^(shape − 1) exp(−rate x): the default prior on Student-t's degrees of freedom."""

    shape: float
    rate: float

    def __repr__(self) -> str:
        return f"Gamma(shape={self.shape:g}, rate={self.rate:g})"


DEFAULTS_ONLY = (FlooredHalfNormal, GammaDensity)
"""The priors that users cannot state."""


def is_proper(prior: object) -> bool:
    """Whether it is a prior on a scale that has a density."""
    return isinstance(prior, ScalePrior) and not isinstance(prior, Known | Flat | Jeffreys)


def log_bell(z: Floats) -> Floats:
    """The standard normal's log density."""
    return np.asarray(-(z**2 + np.log(2 * np.pi)) / 2)


def log_gamma_density(shape: Floats | float, y: Floats | float) -> Floats:
    """The log density of y = log(g / shape) for g ~ Gamma(shape), in terms that do not cancel."""
    stirling = np.log(shape / (2 * pi)) / 2 - 1 / (12 * shape)
    peak = np.where(shape > 1e4, stirling, shape * np.log(shape) - shape - special.gammaln(shape))
    return np.asarray(peak - shape * (np.expm1(np.minimum(y, 400)) - y))


class LogScalePrior(NamedTuple):
    log_density: Callable[[Floats], Floats]  # Of x = log s.
    lower_index: float  # The density of x falls as s^lower_index towards zero,
    upper_index: float  # and as s^−upper_index towards infinity.
    landmarks: tuple[float, ...] = ()  # The values of x near which it bends.
    draw: Any = None  # If it is proper: values of s, given a generator and their shape.


def in_logs(prior: ScalePrior) -> LogScalePrior:
    match prior:
        case Flat():
            return LogScalePrior(lambda x: x, 1, -1)
        case Jeffreys():
            return LogScalePrior(np.zeros_like, 0, 0)
        case GammaPrecision(shape, rate):
            bends = log(rate) / 2, (log(rate) - log(shape)) / 2
            return _gamma(shape, rate**0.5, power=-2)._replace(landmarks=bends)
        case GammaDensity(shape, rate):
            return _gamma(shape, 1 / rate)
        case Exponential(scale=scale):
            return _gamma(1, scale)
        case HalfNormal(scale):
            return _gamma(0.5, scale * 2**0.5, power=2)._replace(landmarks=(log(scale),))
        case HalfCauchy(scale):
            return _half_student(1, scale)
        case HalfStudentT(df, scale):
            return _half_student(df, scale)
        case FlooredHalfNormal(scale, floor):
            return _floored_half_normal(scale, floor)
    raise TypeError(f"{prior!r} has no density.")


def _gamma(shape: float, unit: float, power: int = 1) -> LogScalePrior:
    """(s / unit)^power ~ Gamma(shape)."""

    def log_density(x: Floats) -> Floats:
        return log(abs(power)) + log_gamma_density(shape, power * (x - log(unit)) - log(shape))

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
        squares = np.exp(np.minimum([2 * (x - high), 2 * (low - x)], 600)).sum(axis=0)  # Finite.
        return np.asarray(log(2 / pi) / 2 + x - high - squares / 2 + floor / scale)

    def draw(rng: np.random.Generator, size: tuple[int, ...]) -> Floats:
        # |σ/s − f/σ| is half-normal. Of its two roots, each is taken in proportion to itself.
        gap = np.abs(rng.standard_normal(size))
        upper = scale * (gap + np.sqrt(gap**2 + 4 * floor / scale)) / 2
        lower = scale * floor / upper
        return np.asarray(np.where(rng.random(size) < upper / (upper + lower), upper, lower))

    low, high = log(floor), log(scale)
    return LogScalePrior(log_density, inf, inf, (low, high), draw)
