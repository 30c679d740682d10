"""Which values of an input a report compares, and the words for them."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import comb

import numpy as np
from scipy.sparse import csr_array

from bayesreg.common.arrays import Floats
from bayesreg.plots.sections import Section, taken
from bayesreg.plots.surfaces import Surface
from bayesreg.posterior.inputs import Settings, columns_read, crossed, size_of, values_of
from bayesreg.questions.curve import zeros_factors
from bayesreg.reporting.context import Context
from bayesreg.reporting.effects import changes_with_time, setting_in_words, value_in_words

MOST_LISTED = 4  # With more levels, only the highest and the lowest are compared.

_ANSWERS = {"yes", "true", "false", "none", "low", "high", "medium", "other"}
_DAYS_A_YEAR = 365.25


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
    if isinstance(section, Surface):
        grid = taken(grid, section.near)
    elif size_of(told := section.estimable(grid)) > 1:
        grid = told
    heights, count = section.heights(grid), size_of(grid)
    low, high = int(heights.argmin()), int(heights.argmax())

    def at(place: int) -> str:
        if section.levels is not None and _levels_are_words(section):
            return value_in_words(context, x, grid[x][place])
        return setting_in_words(context, {k: grid[k][[place]] for k in section.inputs}, " and ")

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
    if step := step_of(context, section):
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


def step_of(context: Context, section: Section) -> Comparison | None:
    """A round change in the input, if it moves η equally all along: in x, or else in log x."""
    x, (low, high) = section.along, section.training.range(section.along)

    def is_straight(values: Floats) -> bool:
        lines = (section.matrix(crossed(line | {x: values})) for line in section.lines)
        columns = np.hstack([matrix.toarray() for matrix in lines])
        steps, rounding = np.diff(columns, axis=0), 1e-12 * (1 + np.abs(columns).max(axis=0))
        return bool(np.all(np.ptp(steps, axis=0) <= 1e-7 * np.abs(steps).max(axis=0) + rounding))

    if (
        section.period
        or isinstance(section, Surface)
        or x in columns_read(zeros_factors(context.design))
    ):
        return None
    if not is_straight(np.linspace(low, high, 24)):
        logged = low > 0 and is_straight(np.geomspace(low, high, 24))
        tenth = Comparison(
            section, {x: low * np.array([1, 1.1])}, f"for each increase of 10% in {x}"
        )
        return tenth if logged else None
    span = high - low
    size = 1.0 if 2 <= span <= 300 else 10 ** np.floor(np.log10(span / 3))
    words = f"increase of {size:,.10g} in {x}"
    if section.training.is_date(x):
        size, words = (1.0, "day") if span > 2 else (1 / 24, "hour")
        if span > 2 * _DAYS_A_YEAR:
            size, words = _DAYS_A_YEAR, "year"
    return Comparison(section, {x: low + np.array([0, size])}, f"for each {words}")
