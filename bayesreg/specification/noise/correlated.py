"""Correlated noise as users state it, and the correlation in force that each kind gives."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.common.limits import MAX_ARMA_ORDER, MAX_DENSE_SERIES, MAX_VISITS
from bayesreg.common.validation import check_choice, check_kind, whole
from bayesreg.errors import BayesregError, listing, no_such
from bayesreg.specification.formula.categories import natural_order
from bayesreg.specification.formula.expressions import Smoothed, Transformed
from bayesreg.specification.noise.model import ArmaCorrelation, DecayCorrelation, VisitCorrelations
from bayesreg.specification.noise.time_grid import TimeGrid, date_code, is_uneven
from bayesreg.specification.priors.hyperparameters import LagCoefficients, Scale, Share
from bayesreg.specification.priors.scales import Described, Exponential, ScalePrior, is_proper
from bayesreg.specification.rows import Rows, locate
from bayesreg.specification.series import Series, visit_place
from bayesreg.specification.source import Kind

if TYPE_CHECKING:
    from bayesreg.specification.design.table import Design

DECAY_KINDS = ("exponential", "matern32", "gaussian", "spherical")
RANGE, NUGGET = "noise[range]", "noise[nugget]"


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


class NoisePart(Described):
    """A part of the noise that names columns, and may state `NoisePriors` for its unknowns."""

    prior: Any

    def _check_column(self, name: object, what: str) -> None:
        if not isinstance(name, str) or not name:
            raise BayesregError(
                f"{what} of {type(self).__name__} must be the name of one column, not {name!r}."
            )

    def _check_priors(self, kinds: Mapping[str, type]) -> None:
        """Check the priors against the kind that each row takes, and keep a copy of them."""
        what = f"The prior of {type(self).__name__}"
        check_kind(self.prior, Mapping | None, what, f"a dict by name, for {listing(kinds)}")
        for name, prior in (priors := dict(self.prior or {})).items():
            if name not in kinds:
                raise no_such("name", name, kinds, where=f" for a prior of {type(self).__name__}")
            if not (isinstance(prior, Beta) if kinds[name] is Beta else is_proper(prior)):
                example = "Beta(2, 2)" if kinds[name] is Beta else "HalfNormal(5)"
                raise BayesregError(
                    f"The prior on {name} must be a proper one such as {example}, not {prior!r}."
                )
        self._keep(prior=priors or None)

    def _scale(self, name: str, default: ScalePrior) -> Scale:
        stated = (self.prior or {}).get(name)
        return Scale(name, stated or default, default=not stated)

    def _shapes(self, name: str) -> tuple[float, float]:
        beta = (self.prior or {}).get(name, Beta(1, 1))
        return beta.a, beta.b


class SeriesNoise(NoisePart):
    """Noise that is correlated within each series, by where its rows lie in some `columns`."""

    by: str | None
    columns: tuple[str, ...]
    places_are: ClassVar[Kind] = "number"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.by is not None:
            self._check_column(self.by, "The by")
        for column in self.columns:
            self._check_column(column, "A time or coordinate")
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

    def _series(self, design: "Design", rows: Rows) -> Series:
        """Where the rows lie, once it is sure that they can be correlated so."""
        series = rows.series
        assert series is not None
        if self.by and len(rows) > 1 and series.is_first.all():
            raise BayesregError(
                f"Every row has a {self.by!r} of its own, so no two rows are correlated. "
                "by= names the series, such as the subject, and not the time."
            )
        if self.places_are == "number" and len(self.columns) == 1:
            self._refuse_coded_distances(design, self.columns[0], series.places[:, 0])
        return series

    def _refuse_coded_distances(self, design: "Design", time: str, values: Floats) -> None:
        """ARMA counts the steps between dates like 202312 and 202401. All else subtracts them."""
        users = [repr(self)] if isinstance(self, Decay) else []
        for label, factor in design.formula.factors.items():
            read = factor.arguments if isinstance(factor, Smoothed | Transformed) else (factor,)
            if label not in design.codings and any(each.label == time for each in read):
                users.append(f"the term {label}")
        are_numbers = users and design.kinds.get(time) != "dates"
        if are_numbers and (code := date_code(values)) and is_uneven(values, code):
            raise BayesregError(
                f"{time!r} holds dates written as {code}, which {users[0]} would take for plain "
                "numbers, with a long leap wherever their last digits start again. Write them as "
                "dates, like 2024-01-31, or as the count of steps since the first."
            )

    def _refuse_repeats(self, series: Series, places: Floats, index: pd.Index, remedy: str) -> None:
        keys = np.column_stack([series.codes, places])
        if (repeats := pd.DataFrame(keys).duplicated().to_numpy()).any():
            alike = np.flatnonzero((keys == keys[repeats.argmax()]).all(axis=1))
            where = " and ".join(map(repr, self.columns))
            within = f" within one {self.by!r}" if self.by else ""
            raise BayesregError(
                f"{where} is the same{within} at {locate(index, alike)}, so their noise "
                f"would be identical ({repeats.sum():,} of the rows repeat an earlier one). If "
                "they belong to different series, name the column that tells them apart with by=. "
                f"Otherwise average them, or {remedy}."
            )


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
        self._check_priors(dict.fromkeys([*self._lags("ar"), *self._lags("ma")], Beta))

    def _lags(self, part: str) -> list[str]:
        return [f"{part}[{lag + 1}]" for lag in range(self.p if part == "ar" else self.q)]

    def resolved(self, design: "Design", rows: Rows) -> ArmaCorrelation:
        series, grid = self._series(design, rows), TimeGrid()
        if self.time:
            grid = TimeGrid.of(series, dates=design.kinds.get(self.time) == "dates")
            grid.check(series, rows.index, self.time)
            remedy = f"use correlation=Decay({self.time!r}, nugget=True), which allows repeats"
            self._refuse_repeats(series, np.rint(grid.positions(series)), rows.index, remedy)
        ar, ma = (LagCoefficients(x, tuple(map(self._shapes, self._lags(x)))) for x in ("ar", "ma"))
        return ArmaCorrelation(ar if self.p else None, ma if self.q else None, grid)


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
        check_choice(kind, DECAY_KINDS, "The kind of Decay")
        check_kind(nugget, bool, "The nugget of Decay", "True or False, since its size is learned")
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
        self._check_priors({RANGE: ScalePrior, NUGGET: Beta} if nugget else {RANGE: ScalePrior})

    def resolved(self, design: "Design", rows: Rows) -> DecayCorrelation:
        series, nugget = self._series(design, rows), None
        if self.nugget:
            nugget = Share(NUGGET, self._shapes(NUGGET))
        else:
            remedy = "add nugget=True, which allows repeats"
            self._refuse_repeats(series, series.places, rows.index, remedy)
        # By default, the root mean square distance between two rows of one series.
        places, sizes = pd.DataFrame(series.places), np.bincount(series.codes).astype(float)
        away = (places - places.groupby(series.codes).transform("mean")).to_numpy()
        typical = np.sqrt(2 * np.sum(away**2) / max(len(rows) - len(sizes), 1)) or 1.0
        decay = DecayCorrelation(self.kind, self._scale(RANGE, Exponential(scale=typical)), nugget)
        if not decay.is_markov(series) and np.sum(sizes**3) > MAX_DENSE_SERIES**3:
            raise BayesregError(
                f"{self!r} needs a dense matrix for each series. The limit is one series of "
                f"{MAX_DENSE_SERIES:,} rows, or shorter ones whose cubed lengths add up to no "
                f"more; here the longest has {sizes.max():,.0f}. Split the rows into independent "
                "regions with by=, or model the pattern with a smooth. Exponential decay along one "
                "column has no limit."
            )
        return decay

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
        eta: For an LKJ prior, which even at 1 pulls high correlations down, and σ with them.
            The default leaves what the visits share to the rows.

    >>> Unstructured("month", by="subject")
    Unstructured(time='month', by='subject')
    """

    time: str
    _: KW_ONLY
    by: str
    eta: float | None = None

    places_are = "label"

    def __post_init__(self) -> None:
        self._check_column(self.by, "The by")
        self._keep(columns=(self.time,))
        super().__post_init__()

    def resolved(self, design: "Design", rows: Rows) -> VisitCorrelations:
        series = self._series(design, rows)
        places = set(series.places[:, 0].tolist())
        by_place = {visit_place(label): label for label in series.visits}
        visits = natural_order(label for place, label in by_place.items() if place in places)
        if not 2 <= len(visits) <= MAX_VISITS:
            remedy = "For times that differ between subjects, or many of them, use Decay or ARMA."
            if len(visits) < 2:
                remedy = "Give the table a row for each subject and visit."
            raise BayesregError(
                f"Unstructured takes 2 to {MAX_VISITS} visits that the subjects share, and the "
                f"complete rows have {len(visits):,} of {self.time!r}. {remedy}"
            )
        self._refuse_repeats(series, series.places, rows.index, "give each a visit of its own")
        return VisitCorrelations(tuple(visits), self.eta or 2.0, default=not self.eta)


StatedCorrelation = ARMA | Decay | Unstructured
