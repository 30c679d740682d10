"""Departures from constant, independent Gaussian noise, as users state them."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import ClassVar

from bayesreg.common.limits import MAX_ARMA_ORDER
from bayesreg.common.validation import whole
from bayesreg.errors import BayesregError, listing, suggestion
from bayesreg.specification.priors.coefficients import Normal
from bayesreg.specification.priors.scales import Described, Flat, Jeffreys, Known, ScalePrior
from bayesreg.specification.source import Kind

DECAY_KINDS = ("exponential", "matern32", "gaussian", "spherical")
PROPORTION, RANGE, NUGGET = "noise[proportion]", "noise[range]", "noise[nugget]"


@dataclass(frozen=True, repr=False)
class Varying(Described):
    """Noise that depends on the inputs: log σ(x) = log σ + γᵀ(ψ(x) − ψ̄).

    `formula` is a right-hand side, and gives the columns ψ; ψ̄ is their mean over the rows.
    `baseline` is the prior on σ, the typical noise, and `prior` is the one on γ. By default σ has
    the usual noise prior, and the noise may change severalfold between levels, between a spline's
    knots, or over one standard deviation of a number.

    >>> Varying("spline(times, 6)")
    Varying(formula='spline(times, 6)')
    """

    formula: str
    _: KW_ONLY
    prior: Normal | None = None
    baseline: ScalePrior | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.formula, str):
            raise BayesregError('Varying takes a formula, such as Varying("spline(x, 6)").')
        if self.prior is not None and (not isinstance(self.prior, Normal) or self.prior.learned):
            raise BayesregError("The prior of Varying must be a Normal with a known spread.")
        _check_baseline(self)


@dataclass(frozen=True, repr=False)
class Beta(Described):
    """p(s) ∝ s^(a − 1) (1 − s)^(b − 1), for a share s between 0 and 1.

    For a partial autocorrelation r of `ARMA`, the share is (1 + r)/2.

    >>> Beta(2, 2)
    Beta(a=2, b=2)
    """

    a: float
    b: float


type NoisePriors = Mapping[str, ScalePrior | Beta]
"""Priors by the name of their row in a summary."""


@dataclass(frozen=True, repr=False)
class ConstantPlusProportional(Described):
    """An instrument's noise, a floor and a share of the amount: σᵢ² = σ² + (κxᵢ)².

    x is the `column`, and κ is reported as `noise[proportion]`. `baseline` is the prior on σ, the
    noise of a blank, and `prior={"noise[proportion]": …}` is the one on κ.

    >>> ConstantPlusProportional("amount")
    ConstantPlusProportional(column='amount')
    """

    column: str
    _: KW_ONLY
    prior: NoisePriors | None = field(default=None, hash=False)
    baseline: ScalePrior | None = None

    def __post_init__(self) -> None:
        _check_column(self.column, "The first argument of ConstantPlusProportional")
        _check_baseline(self)
        self._keep(prior=_checked_priors(self, {PROPORTION: ScalePrior}))

    @property
    def formula(self) -> str:
        """The noise formula whose one column is x."""
        return self.column if self.column.isidentifier() else f"`{self.column}`"


class SeriesNoise(Described):
    """Noise that is correlated within each series, by where its rows lie in some `columns`."""

    by: str | None
    columns: tuple[str, ...]
    places_are: ClassVar[Kind] = "number"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.by is not None:
            _check_column(self.by, f"The by of {type(self).__name__}")
        for column in self.columns:
            _check_column(column, f"A time or coordinate of {type(self).__name__}")
        if self.by in self.columns:
            raise BayesregError(
                f"{self.by!r} cannot both name the series and place the rows within them. "
                "by= names the subject or the series, if there are several."
            )

    @property
    def wanted(self) -> dict[str, Kind]:
        """The columns that tell where a row lies, and how to read each."""
        places = dict.fromkeys(self.columns, self.places_are)
        return places | {self.by: "label"} if self.by else places


@dataclass(frozen=True, repr=False)
class ARMA(SeriesNoise):
    """Noise that is a stationary ARMA(p, q) process in each series:

        εₜ = φ₁εₜ₋₁ + … + φₚεₜ₋ₚ + aₜ + θ₁aₜ₋₁ + … + θ_q aₜ₋q

    The summary calls φ `ar[1]`, … and θ `ma[1]`, …. σ is the sd of ε, not of the innovations a.

    Args:
        time: A column of whole steps, or of regularly spaced numbers or dates. Gaps and any row
            order are fine. Without one, the rows are in order, and a dropped row is a gap.
        by: A column of labels. Each level is a series, independent of the others.
        prior: A `Beta` for any of the rows, as a prior on the partial autocorrelation at its lag.
            The default is uniform.

    >>> ARMA(1, time="month")
    ARMA(p=1, q=0, time='month')
    """

    p: int
    q: int = 0
    _: KW_ONLY
    time: str | None = None
    by: str | None = None
    prior: NoisePriors | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        p, q = (whole(getattr(self, x), f"The {x} of ARMA", 0, MAX_ARMA_ORDER) for x in "pq")
        if not p + q:
            raise BayesregError("ARMA(0, 0) is independent noise. Leave correlation= out.")
        self._keep(p=p, q=q, columns=() if self.time is None else (self.time,))
        super().__post_init__()
        lags = [f"ar[{j + 1}]" for j in range(p)] + [f"ma[{j + 1}]" for j in range(q)]
        self._keep(prior=_checked_priors(self, dict.fromkeys(lags, Beta)))


@dataclass(frozen=True, repr=False, init=False)
class Decay(SeriesNoise):
    """Noise whose correlation falls with the distance between rows, in time or in space.

    Two rows have the correlation (1 − nugget) f(d), where d is their Euclidean distance in the
    named columns, over the range. The summary has `noise[range]` and `noise[nugget]`.

        exponential   f = exp(−d)
        matern32      f = (1 + √3 d) exp(−√3 d)
        gaussian      f = exp(−d²), which needs a nugget
        spherical     f = 1 − 1.5 d + 0.5 d³ up to d = 1, and 0 beyond; three columns at most

    Args:
        names: Columns of numbers in the same units, or one of dates, whose distance is in days.
        by: A column of labels. Each level is a series, independent of the others.
        nugget: Whether a share of the noise's variance is independent from row to row.
        prior: A scale prior for `noise[range]`, and a `Beta` for `noise[nugget]`.

    >>> Decay("east", "north", kind="spherical", nugget=True)
    Decay('east', 'north', kind='spherical', nugget=True)
    """

    columns: tuple[str, ...]
    by: str | None = None
    kind: str = "exponential"
    nugget: bool = False
    prior: NoisePriors | None = field(default=None, hash=False)

    def __init__(
        self,
        *names: str,
        by: str | None = None,
        kind: str = "exponential",
        nugget: bool = False,
        prior: NoisePriors | None = None,
        columns: Sequence[str] = (),  # As a model file gives them.
    ) -> None:
        columns = (*names, columns) if isinstance(columns, str) else (*names, *columns)
        self._keep(columns=columns, by=by, kind=kind, nugget=nugget, prior=prior)
        super().__post_init__()
        if not columns or len(set(columns)) < len(columns):
            raise BayesregError('Decay takes one or more different columns: Decay("time").')
        if self.kind not in DECAY_KINDS:
            raise BayesregError(
                f"The kind of Decay must be one of {listing(DECAY_KINDS)}, not {self.kind!r}."
            )
        if not isinstance(self.nugget, bool):
            raise BayesregError("The nugget of Decay is True or False: its size is learned.")
        if self.kind == "gaussian" and not self.nugget:
            raise BayesregError(
                "Gaussian decay makes near rows almost perfectly correlated, which cannot be "
                "computed with. Add nugget=True."
            )
        if self.kind == "spherical" and len(self.columns) > 3:
            raise BayesregError(
                "Spherical decay is no valid correlation in more than three columns. "
                'Use kind="exponential".'
            )
        rows = {RANGE: ScalePrior, NUGGET: Beta} if nugget else {RANGE: ScalePrior}
        self._keep(prior=_checked_priors(self, rows))

    def __repr__(self) -> str:
        changed = (x.name for x in fields(self)[1:] if getattr(self, x.name) != x.default)
        options = (f"{name}={getattr(self, name)!r}" for name in changed)
        return f"Decay({', '.join([*map(repr, self.columns), *options])})"


@dataclass(frozen=True, repr=False)
class Unstructured(SeriesNoise):
    """Noise with a free correlation between each two visits of a subject, as nlme's `corSymm`.

    The summary has a row `cor(a, b)` for each pair of visits. A subject may miss any of them. With
    `noise=Varying("C(visit)")` each visit has its own sd too, which is the usual model of a trial.

    Args:
        time: A column of numbers or labels, which name the visits. On a long table they may name
            several responses instead.
        by: A column of labels. Each level is a subject, independent of the others.
        eta: Of the LKJ prior. At 1 all correlation matrices are equally likely, and more favours
            weak correlations.

    >>> Unstructured("month", by="subject")
    Unstructured(time='month', by='subject', eta=2)
    """

    time: str
    _: KW_ONLY
    by: str
    eta: float = 2.0

    places_are = "label"

    def __post_init__(self) -> None:
        _check_column(self.by, "The by of Unstructured")
        self._keep(columns=(self.time,))
        super().__post_init__()


StatedCorrelation = ARMA | Decay | Unstructured


def _check_column(name: object, what: str) -> None:
    if not isinstance(name, str) or not name:
        raise BayesregError(f"{what} must be the name of one column, not {name!r}.")


def _check_baseline(noise: Varying | ConstantPlusProportional) -> None:
    if not isinstance(noise.baseline, ScalePrior | None):
        kind = type(noise).__name__
        raise BayesregError(f"The baseline of {kind} must be a prior such as HalfNormal(5).")


def _checked_priors(
    owner: ConstantPlusProportional | ARMA | Decay, kinds: Mapping[str, type]
) -> NoisePriors | None:
    """A copy of the owner's priors, which are of the kind that each row takes."""
    if owner.prior is None:
        return None
    what = f"The prior of {type(owner).__name__}"
    if not isinstance(owner.prior, Mapping):
        raise BayesregError(f"{what} is a dict by name. The names are {listing(kinds)}.")
    for name, prior in owner.prior.items():
        if name not in kinds:
            raise BayesregError(
                f"{what} names {name!r}, which the model does not have."
                f"{suggestion(str(name), kinds)} The names are {listing(kinds)}."
            )
        if not isinstance(prior, kinds[name]) or isinstance(prior, Known | Flat | Jeffreys):
            example = "Beta(2, 2)" if kinds[name] is Beta else "HalfNormal(5)"
            raise BayesregError(
                f"The prior on {name} must be a proper one such as {example}, not {prior!r}."
            )
    return dict(owner.prior) or None
