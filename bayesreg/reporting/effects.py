"""Which sections of the fitted curve a report describes and draws, and which points it compares."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from math import comb, prod
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from bayesreg.checks.covariates import written
from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError
from bayesreg.plots.sections import Section, taken, terms_reading
from bayesreg.posterior.inputs import Settings, columns_read, crossed, size_of, values_of
from bayesreg.questions.curve import nests_of, zeros_factors
from bayesreg.reporting.context import Context
from bayesreg.specification.formula.expressions import Column, term_label

MOST_EFFECTS = 12
MOST_LINES = 6
MOST_LEVELS = 200

_FEW_LEVELS = 10
_PERCENTILES = (10, 50, 90)  # At which another number is held.
MOST_LISTED = 4  # With more levels, only the highest and the lowest are compared.

_ANSWERS = {"yes", "true", "false", "none", "low", "high", "medium", "other"}
_DAYS_A_YEAR = 365.25


def effects_of(context: Context) -> tuple[list[Section], list[str]]:
    """Those that the report shows, in the formula's order; and the inputs that it leaves out."""
    if context.formula is None:
        return [], []
    found, left_out, surfaces = list[Section](), [], [*filter(_can_be_drawn, _surfaces(context))]
    for name in _inputs(context):
        if any(name in each.box for each in surfaces):
            found += (each for each in surfaces if each.along == name)
        elif len(found) < MOST_EFFECTS and (own := [*filter(_can_be_drawn, _along(context, name))]):
            found += own
        else:
            left_out.append(name)
    return found, left_out


def charted(effects: list[Section]) -> list[Section]:
    """One for each interaction, since x by g shows all that g by x does."""
    kept = list[Section]()
    for each in sorted(effects, key=lambda each: (each.levels is not None, len(each.lines))):
        inputs = {each.along, *each.by}
        if not any(inputs <= {k.along, *k.by} and k.along != each.along for k in kept):
            kept.append(each)
    return [each for each in effects if each in kept]


def setting_in_words(section: Section, setting: Settings, joined_by: str = ", ") -> str:
    """As in "Type = Quebec, dose = 2". A number has as many digits as its range calls for."""
    inputs, said = section.training, []
    for name, x in setting.items():
        value = inputs.labels(name, x)[0]
        if section.levels_of(name) is None:
            value = written(x[0], np.ptp(inputs.range(name)), dated=inputs.is_date(name))
        said.append(f"{name} = {value}")
    return joined_by.join(said)


def partners_of(section: Section) -> list[str]:
    """The inputs that interact with a section's own."""
    partners = set().union(*map(columns_read, section.terms)) - {*section.inputs}
    for nest in nests_of(section.training):  # Regions are compared over all their farms.
        partners -= {inner for inner, outer in nest.outer.items() if section.along in outer}
    return [name for name in section.design.formula.inputs if name in partners]


def is_nuisance(context: Context, effect: Section) -> bool:
    """Without a focus, a category of many levels is one, unless the formula begins with it."""
    if context.focus:
        return set(context.focus).isdisjoint(effect.inputs)
    first = next(iter(context.design.formula.inputs))
    return effect.levels is not None and len(effect.levels) > _FEW_LEVELS and effect.along != first


def changes_with_time(section: Section) -> bool:
    """Whether a cycle's size or shape depends on its own input, as in x:fourier(x)."""
    counts = (sum(section.along in columns_read([f]) for f in term) for term in section.terms)
    return bool(section.period) and max(counts) > 1


def _surfaces(context: Context) -> Iterator[Section]:
    """The pairs of numeric inputs that act together, not as straight lines, and with no third."""
    design, training = context.design, context.posterior.inputs
    varying = compress(design.numeric_inputs, training.summary.low < training.summary.high)
    numbers = [name for name in varying if training.levels(name) is None]
    pairs = (tuple(x for x in numbers if x in columns_read(term)) for term in design.formula.terms)
    for pair in (pair for pair in dict.fromkeys(pairs) if len(pair) == 2):
        factors = [factor for term in terms_reading(design, *pair) for factor in term]
        curved = not all(isinstance(factor, Column) for factor in factors)
        if curved and len(columns_read(factors)) == 2:
            box = {name: training.range(name) for name in pair}
            yield replace(_section(context, pair[0]), box=box)


def _inputs(context: Context) -> list[str]:
    """The focus, then the formula's order; or, of too many, those that move the curve most."""
    design, w = context.design, context.posterior.coefficient_means
    terms = {name: terms_reading(design, name) for name in design.formula.inputs}
    names = [name for name in terms if terms[name] or name in columns_read(zeros_factors(design))]

    def size(name: str) -> float:
        columns = [j for term in terms[name] for j in design.layout.terms[term_label(term)]]
        return float(np.var(context.rows.phi[:, columns] @ w[columns]))

    names = sorted(names, key=size, reverse=True) if len(names) > MOST_EFFECTS else names
    return sorted(names, key=lambda name: name not in context.focus)


def _section(context: Context, name: str) -> Section:
    at = {context.exposure: np.ones(1)} if context.exposure else {}
    return Section.of(context.posterior, context.table, name, at=at)


def _along(context: Context, name: str) -> Iterator[Section]:
    whole = _section(context, name)
    cyclic = [bool(whole.period_of(term)) for term in whole.terms]
    for by in _batches(whole, partners_of(whole)):
        if not all(cyclic):
            yield replace(whole, by=by, part="trend" if any(cyclic) else "")
        if any(cyclic):
            yield replace(whole, by=by, part="cycle")


def _batches(section: Section, partners: Sequence[str]) -> list[Settings]:
    """All together if that makes few lines, or else one at a time. The rest are averaged over."""
    values = {name: _held_values(section, name) for name in partners}
    if prod(map(len, values.values())) <= MOST_LINES:
        return [values]
    return [{name: x} for name, x in values.items() if len(x) <= MOST_LINES][:2] or [{}]


def _held_values(section: Section, name: str) -> Any:
    if (levels := section.levels_of(name)) is not None:
        return levels
    values = values_of(section.table[name])
    if len(distinct := np.unique(values)) <= len(_PERCENTILES):
        return distinct
    return np.unique(np.percentile(values, _PERCENTILES, method="nearest"))


def _can_be_drawn(section: Section) -> bool:
    if section.levels is not None and not 1 < len(section.levels) <= MOST_LEVELS:
        return False
    try:
        return bool([section.matrix(section.grid(line)) for line in section.lines])
    except BayesregError:  # The input is constant, or the formula is undefined on the way.
        return False


@dataclass(frozen=True, eq=False)
class Comparison:
    """Two points of a section, with the words for each. A step has words for the change alone."""

    section: Section
    points: Settings  # The one compared with, and then the one described.
    described: str
    baseline: str = ""
    among: int = 1  # If it was chosen as the largest, of how many.
    has_odds: bool = True  # False if another sentence gives the odds ratio.

    def on(self, section: Section, line: Settings) -> "Comparison":
        return replace(self, section=section, points=crossed(line | self.points))

    @cached_property
    def row(self) -> csr_array:
        """(1, M + 1): the change in η is row @ [w, 1]."""
        matrix = self.section.matrix(self.points)
        return matrix[[1]] - matrix[[0]]

    def words(self, than: str) -> str:
        return f"{self.described} {than} {self.baseline}" if self.baseline else self.described


def comparisons_of(context: Context, section: Section, line: Settings) -> list[Comparison]:
    x, grid = section.along, section.grid(line)
    if (supported := section.supported(grid)).sum() > 1:
        grid = taken(grid, supported)
    heights, count = section.heights(grid), size_of(grid)
    low, high = int(heights.argmin()), int(heights.argmax())

    def at(place: int) -> str:
        if section.levels is not None and _levels_are_words(section):
            return section.training.labels(x, grid[x][[place]])[0]
        return setting_in_words(section, {k: grid[k][[place]] for k in section.inputs}, " and ")

    def pair(first: int, second: int, described: str, baseline: str, among: int = 1) -> Comparison:
        return Comparison(section, taken(grid, [first, second]), described, baseline, among)

    if section.levels is not None and count > MOST_LISTED:
        highest = f"for {at(high)}, the highest of {count} levels,"
        return [pair(low, high, highest, f"for {at(low)}, the lowest", comb(count, 2))]
    if section.levels is not None:
        return [pair(0, j, f"for {at(j)}", f"for {at(0)}") for j in range(1, count)]
    if section.period:
        trough, peak = (_within_cycle(section, grid[x][j], grid[x][0]) for j in (low, high))
        cycle = "last cycle" if changes_with_time(section) else "cycle"
        return [pair(low, high, f"at the {cycle}'s peak, {peak},", f"at its trough, {trough}")]
    if step := step_of(section):
        if section.is_linear or context.gives_ratios:
            return [step.on(section, line)]
        # A probability changes by no fixed amount, but its odds by a fixed ratio.
        usual = np.percentile(values_of(section.table[x]), [10, 90], method="nearest")
        grid = crossed(line | {x: usual}) if usual[0] < usual[1] else grid
        found = replace(pair(0, -1, f"at {at(-1)}", f"at {at(0)}"), has_odds=False)
        return [found, step.on(section, line)] if context.gives_odds else [found]
    if abs(heights[-1] - heights[0]) >= 0.98 * np.ptp(heights):
        return [pair(0, -1, f"at {at(-1)}", f"at {at(0)}")]
    words = f"at its highest point, near {at(high)},", f"at its lowest, near {at(low)}"
    return [pair(low, high, *words)]


def _levels_are_words(section: Section) -> bool:
    """Whether they can be understood without their column's name."""
    levels = [str(level).lower() for level in section.levels]
    return all(len(x) > 2 and x[0].isalpha() and x not in _ANSWERS for x in levels)


def _within_cycle(section: Section, x: float, start: float) -> str:
    if section.calendar:
        (moment,) = section.training.shown(section.along, np.array([x]))
        return f"near {moment.strftime(section.calendar)}"
    return f"near {x - start:.2g} in a period of {section.period:g}"


def step_of(section: Section) -> Comparison | None:
    """A round change in the input, if it moves η equally all along: in x, or else in log x."""
    x, (low, high) = section.along, section.training.range(section.along)

    def is_straight(values: Floats) -> bool:
        lines = (section.matrix(crossed(line | {x: values})) for line in section.lines)
        columns = np.hstack([matrix.toarray() for matrix in lines])
        steps, rounding = np.diff(columns, axis=0), 1e-12 * (1 + np.abs(columns).max(axis=0))
        return bool(np.all(np.ptp(steps, axis=0) <= 1e-7 * np.abs(steps).max(axis=0) + rounding))

    if section.period or section.box or x in columns_read(zeros_factors(section.design)):
        return None
    if not is_straight(np.linspace(low, high, 24)):
        if not (low > 0 and is_straight(np.geomspace(low, high, 24))):
            return None
        return Comparison(section, {x: np.r_[low, 1.1 * low]}, f"for each increase of 10% in {x}")
    span = high - low
    size = 1.0 if 2 <= span <= 300 else 10 ** np.floor(np.log10(span / 3))
    words = f"increase of {size:,.10g} in {x}"
    if section.training.is_date(x):
        size, words = (1.0, "day") if span > 2 else (1 / 24, "hour")
        if span > 2 * _DAYS_A_YEAR:
            size, words = _DAYS_A_YEAR, "year"
    return Comparison(section, {x: low + np.array([0, size])}, f"for each {words}")
