"""The fitted curve taken apart: along each input, within the levels of those that it acts with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from bayesreg.checks.inputs import Input
from bayesreg.common.arrays import Flags, Floats
from bayesreg.errors import BayesregError
from bayesreg.questions.curve import Curve
from bayesreg.questions.inputs import Settings, columns_read, crossed, levels_of, size_of
from bayesreg.reporting.context import Context
from bayesreg.specification.formula.expressions import Column, Term, term_label

MOST_EFFECTS = 12
MOST_LINES = 6
MOST_LEVELS = 200

_POINTS = 121
_CELLS = 51  # Along each side of a surface.
_CALENDARS = {1: "%H:%M", 7: "%a", 365: "%d %b"}  # By the days in a cycle.
_PERCENTILES = (10, 50, 90)  # At which another number is held.


@dataclass(frozen=True, eq=False)
class Effect:
    """The curve for the average group at G values of one input, in L lines."""

    context: Context
    along: str
    by: tuple[str, ...] = ()  # Each line holds these inputs at one combination of values.
    part: str = ""  # "trend" or "cycle", if the input has both.
    period: float | None = None  # That of the cycle.

    @cached_property
    def curve(self) -> Curve:
        whole = Curve.of(self.context.result, [self.along, *self.by], {})
        if not self.part:
            return whole
        cyclic = {term_label(term) for term in self.terms if _period(term)}
        kept = cyclic if self.part == "cycle" else whole.terms.keys() - cyclic
        return replace(whole, terms={k: v for k, v in whole.terms.items() if k in kept})

    @property
    def terms(self) -> list[Term]:
        return [term for term in _terms(self.context) if self.along in columns_read(term)]

    @property
    def own_terms(self) -> list[Term]:
        """Those of `terms` that belong to this part."""
        return [term for term in self.terms if term_label(term) in self.curve.terms]

    @property
    def levels(self) -> Any:
        return levels_of(self.context.design, self.along)

    @property
    def straight(self) -> bool:
        """Whether the curve is a line in this input."""
        factors = (f for term in self.own_terms for f in term if self.along in columns_read([f]))
        return all(isinstance(factor, Column) for factor in factors)

    @cached_property
    def lines(self) -> list[Settings]:
        cells = crossed({name: _held_values(self.context, name) for name in self.by})
        return [{k: v[[j]] for k, v in cells.items()} for j in range(size_of(cells))]

    def rows_on(self, line: Settings) -> Any:
        """Which of the shown rows have a line's levels."""
        context, on = self.context, np.ones(len(self.context.shown), dtype=bool)
        for name, value in line.items():
            if levels_of(context.design, name) is not None:
                on &= context.inputs[name] == value
        return on

    def folded(self, x: Floats) -> Floats:
        """Values of the input, moved into the cycle that is drawn."""
        if not self.period:
            return x
        start = self.grid({})[0]
        return np.asarray(start + (x - start) % self.period)

    def grid(self, line: Settings) -> Any:
        """Where a line is drawn: at each level, over the last cycle, or over its rows' range."""
        if self.levels is not None:
            return self.levels
        low, high = self.context.range_of(self.along)
        if self.period:
            start = self.period * (np.floor(high / self.period) - 1)
            return np.linspace(start, start + self.period, _POINTS)
        if line and (own := self.context.inputs[self.along][self.rows_on(line)]).size:
            low, high = own.min(), own.max()
        return np.linspace(low, high, _POINTS)

    def matrix(self, line: Settings, x: Any) -> csr_array:
        """A (len(x), M), such that Aw is the line at x, less any offset."""
        held = {name: np.repeat(value, len(x)) for name, value in line.items()}
        return self.curve.matrix({self.along: x} | held)[:, :-1]

    @cached_property
    def matrices(self) -> list[csr_array]:
        return [self.matrix(line, self.grid(line)) for line in self.lines]

    @property
    def changing(self) -> bool:
        """Whether a cycle's size or shape depends on its own input, as in x:fourier(x)."""
        counts = (sum(self.along in columns_read([f]) for f in term) for term in self.own_terms)
        return bool(self.period) and max(counts) > 1

    @property
    def calendar(self) -> str:
        """How to write a moment of the cycle, if it is a day, a week or a year of dates."""
        dated = self.context.design.kinds.get(self.along) == "dates"
        return _CALENDARS.get(round(self.period or 0), "") if dated else ""

    def name_of(self, line: Settings) -> str:
        """As in "Type = Quebec, dose = 2"."""
        return ", ".join(f"{k} = {value_of(self.context, k, v[0])}" for k, v in line.items())


@dataclass(frozen=True, eq=False)
class Surface:
    """The curve for the average group over two numeric inputs, in G cells of a grid."""

    context: Context
    inputs: tuple[str, ...]

    @property
    def terms(self) -> list[Term]:
        return [t for t in _terms(self.context) if not columns_read(t).isdisjoint(self.inputs)]

    @property
    def rows(self) -> Floats:
        """The inputs at the shown rows, (n, 2)."""
        return np.column_stack([self.context.inputs[name] for name in self.inputs])

    @cached_property
    def grid(self) -> Floats:
        """Each input's value in each cell, (2, cells, cells)."""
        return np.array(np.meshgrid(*(np.linspace(x.min(), x.max(), _CELLS) for x in self.rows.T)))

    @cached_property
    def near(self) -> Flags:
        """Which cells lie near some row. The fewer settings were measured, the wider the gaps."""
        ranges = np.ptp(self.rows, axis=0)
        distances = KDTree(self.rows / ranges).query(np.moveaxis(self.grid, 0, 2) / ranges)[0]
        return np.asarray(distances < max(0.1, 1.3 / np.sqrt(len(np.unique(self.rows, axis=0)))))

    @property
    def centres(self) -> Floats:
        """Of the near cells, (G, 2)."""
        return self.grid[:, self.near].T

    @cached_property
    def matrix(self) -> csr_array:
        """A (G, M), such that Aw is the surface at the centres, less any offset."""
        curve = Curve.of(self.context.result, self.inputs, {})
        return curve.matrix(dict(zip(self.inputs, self.centres.T, strict=True)))[:, :-1]


def value_of(context: Context, name: str, value: Any) -> str:
    """A level, a date, or a number to as many digits as the input's range calls for."""
    if isinstance(value, str):
        return value
    if levels_of(context.design, name) is not None:
        return f"{value:.10g}"
    dated = context.design.kinds.get(name) == "dates"
    return Input(name, np.empty(0), dated=dated).written(value, np.ptp(context.range_of(name)))


def effects_of(context: Context) -> tuple[list[Effect | Surface], list[str]]:
    """Those that the report shows, in the formula's order; and the inputs that it leaves out."""
    if context.source is None:
        return [], []
    found, left_out, surfaces = list[Effect | Surface](), [], list(_surfaces(context))
    for name in _inputs(context):
        if any(name in each.inputs for each in surfaces):
            found += (each for each in surfaces if each.inputs[0] == name)
        elif len(found) < MOST_EFFECTS and (own := [*filter(_can_be_drawn, _along(context, name))]):
            found += own
        else:
            left_out.append(name)
    return found, left_out


def _surfaces(context: Context) -> Iterator[Surface]:
    """The pairs of numeric inputs that act together, not as straight lines, and with no third."""
    numeric = context.design.numeric_inputs
    pairs = (tuple(x for x in numeric if x in columns_read(term)) for term in _terms(context))
    for surface in (Surface(context, pair) for pair in dict.fromkeys(pairs) if len(pair) == 2):
        factors = [factor for term in surface.terms for factor in term]
        curved = not all(isinstance(factor, Column) for factor in factors)
        if curved and len(columns_read(factors)) == 2 and _can_be_drawn(surface):
            yield surface


def _terms(context: Context) -> list[Term]:
    """Those with plain columns: no group, and no offset."""
    layout, terms = context.design.layout, context.design.formula.terms
    return [t for t in terms if np.isin(layout.terms[term_label(t)][:1], layout.plain).any()]


def _inputs(context: Context) -> list[str]:
    """In the formula's order; or, if not all can be shown, those that move the curve most first."""
    terms, layout = _terms(context), context.design.layout
    read = set().union(*map(columns_read, terms))
    sizes = {name: 0.0 for name in context.design.formula.inputs if name in read}
    for term in terms if len(sizes) > MOST_EFFECTS else ():
        columns = list(layout.terms[term_label(term)])
        part = context.rows.phi[:, columns] @ context.residuals.coefficients[columns]
        for name in columns_read(term):
            sizes[name] += float(np.var(part))
    return sorted(sizes, key=lambda name: -sizes[name])


def _along(context: Context, name: str) -> Iterator[Effect]:
    terms = [term for term in _terms(context) if name in columns_read(term)]
    partners = set().union(*map(columns_read, terms)) - {name}
    periods = [period for term in terms if (period := _period(term))]
    for by in _batches(context, [x for x in context.design.formula.inputs if x in partners]):
        if 0 < len(periods) < len(terms):
            yield Effect(context, name, by, "trend")
            yield Effect(context, name, by, "cycle", max(periods))
        else:
            yield Effect(context, name, by, period=max(periods, default=None))


def _batches(context: Context, partners: Sequence[str]) -> list[tuple[str, ...]]:
    """All together if that makes few lines, or else one at a time. The rest are averaged over."""
    counts = {name: len(_held_values(context, name)) for name in partners}
    if prod(counts.values()) <= MOST_LINES:
        return [tuple(partners)]
    few: list[tuple[str, ...]] = [(name,) for name in partners if counts[name] <= MOST_LINES]
    return few[:2] or [()]


def _held_values(context: Context, name: str) -> Any:
    if (levels := levels_of(context.design, name)) is not None:
        return levels
    values = context.inputs[name]
    if len(distinct := np.unique(values)) <= len(_PERCENTILES):
        return distinct
    return np.unique(np.percentile(values, _PERCENTILES, method="nearest"))


def _period(term: Term) -> float | None:
    """Of a cyclic basis that is taken directly of a column."""
    for factor in term:
        period = getattr(getattr(factor, "transform", None), "period", None)
        if isinstance(period, float) and isinstance(factor.arguments[0], Column):
            return period
    return None


def _can_be_drawn(effect: Effect | Surface) -> bool:
    try:
        if isinstance(effect, Surface):  # An input with two values is better drawn as two lines.
            return all(len(np.unique(x)) > 2 for x in effect.rows.T) and effect.matrix.size > 0
        if effect.levels is not None:
            return 1 < len(effect.levels) <= MOST_LEVELS and bool(effect.matrices)
        numeric = effect.along in effect.context.design.numeric_inputs
        return numeric and bool(np.ptp(effect.context.range_of(effect.along)) and effect.matrices)
    except BayesregError:  # The formula is undefined somewhere on the way, as 1/x is.
        return False
