"""Priors on a scale: the noise's standard deviation σ, or the spread τ of some coefficients."""

from dataclasses import dataclass, fields
from typing import Any, get_args

from bayesreg.common.limits import MAX_CONCENTRATION, MAX_SCALE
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
        if self.floor > MAX_CONCENTRATION * self.scale:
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
