"""Which values of an input a report compares, and the words for them."""

from dataclasses import dataclass, replace
from functools import partial
from math import comb
from typing import Any

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.plots.sections import Section
from bayesreg.questions.curve import zeros_factors
from bayesreg.questions.estimable import estimable
from bayesreg.questions.inputs import (
    Settings,
    columns_read,
    is_date,
    shown,
    training_range,
    values_of,
)
from bayesreg.reporting.context import Context
from bayesreg.reporting.effects import (
    changes_with_time,
    value_in_words,
)
from bayesreg.specification.likelihoods import Binomial, Ordinal
from bayesreg.specification.likelihoods.links import LOG

_MOST_LISTED = 4  # With more levels, only the highest and the lowest are compared.
_ANSWERS = {"yes", "true", "false", "none", "low", "high", "medium", "other"}
_DAYS_A_YEAR = 365.25


@dataclass(frozen=True, eq=False)
class Comparison:
    """Two values of an input, with the words for each. A step has words for the change alone."""

    values: Any  # The one compared with, and then the one described.
    described: str
    baseline: str = ""
    among: int = 1  # If it was chosen as the largest, of how many.
    has_odds: bool = True  # False if the next comparison gives the odds ratio.

    def words(self, than: str) -> str:
        return f"{self.described} {than} {self.baseline}" if self.baseline else self.described


def comparisons_of(context: Context, section: Section, line: Settings) -> list[Comparison]:
    x, grid = section.along, section.grid(line)
    if section.levels is not None:
        told = grid[estimable(section.training, section.matrix(line, grid))]
        grid = told if len(told) > 1 else grid
    heights, at = section.heights(line, grid), partial(value_in_words, context, x)
    ends = low, high = grid[[heights.argmin(), heights.argmax()]]

    def level(value: Any) -> str:
        return f"for {at(value)}" if _levels_are_words(section) else f"for {x} = {at(value)}"

    def between(values: Any) -> Comparison:
        return Comparison(values, f"at {x} = {at(values[1])}", f"at {at(values[0])}")

    if section.levels is not None:
        if len(grid) > _MOST_LISTED:
            words = (
                f"{level(high)}, the highest of {len(grid)} levels,",
                f"{level(low)}, the lowest",
            )
            return [Comparison(ends, *words, among=comb(len(grid), 2))]
        return [
            Comparison(grid[[0, j]], level(grid[j]), level(grid[0])) for j in range(1, len(grid))
        ]
    if step := step_of(context, section):
        if section.is_linear or context.likelihood.link_function is LOG:
            return [step]
        # A probability changes by no fixed amount, but its odds by a fixed ratio.
        usual = np.percentile(values_of(section.table[x]), [10, 90], method="nearest")
        found = between(usual if usual[0] < usual[1] else grid[[0, -1]])
        return [replace(found, has_odds=False), step] if has_odds(context) else [found]
    if section.period:
        trough, peak = (_within_cycle(section, each, grid[0]) for each in ends)
        cycle = "last cycle" if changes_with_time(section) else "cycle"
        return [Comparison(ends, f"at the {cycle}'s peak, {peak},", f"at its trough, {trough}")]
    if abs(heights[-1] - heights[0]) >= 0.98 * np.ptp(heights):
        return [between(grid[[0, -1]])]
    words = f"at its highest point, near {x} = {at(high)},", f"at its lowest, near {at(low)}"
    return [Comparison(ends, *words)]


def _levels_are_words(section: Section) -> bool:
    """Whether they can be understood without their column's name."""
    levels = [str(level).lower() for level in section.levels]
    return all(len(x) > 2 and x[0].isalpha() and x not in _ANSWERS for x in levels)


def _within_cycle(section: Section, x: float, start: float) -> str:
    if section.calendar:
        (moment,) = shown(section.design, section.along, np.array([x]))
        return f"near {moment.strftime(section.calendar)}"
    return f"near {x - start:.2g} in a period of {section.period:g}"


def step_of(context: Context, section: Section) -> Comparison | None:
    """A round change in the input, if it moves η equally all along: in x, or else in log x."""
    x, (low, high) = section.along, training_range(section.training, section.along)

    def is_straight(points: Floats) -> bool:
        columns = np.hstack([section.matrix(line, points).toarray() for line in section.lines])
        steps, rounding = np.diff(columns, axis=0), 1e-12 * (1 + np.abs(columns).max(axis=0))
        return bool(np.all(np.ptp(steps, axis=0) <= 1e-7 * np.abs(steps).max(axis=0) + rounding))

    if section.period or x in columns_read(zeros_factors(context.design)):
        return None
    if not is_straight(np.linspace(low, high, 24)):
        logged = low > 0 and is_straight(np.geomspace(low, high, 24))
        tenth = Comparison(np.array([low, 1.1 * low]), f"for each increase of 10% in {x}")
        return tenth if logged else None
    span = high - low
    size = 1.0 if 2 <= span <= 300 else 10 ** np.floor(np.log10(span / 3))
    words = f"increase of {size:,.10g} in {x}"
    if is_date(context.design, x):
        size, words = (1.0, "day later") if span > 2 else (1 / 24, "hour later")
        if span > 2 * _DAYS_A_YEAR:
            size, words = _DAYS_A_YEAR, "year later"
    return Comparison(low + np.array([0, size]), f"for each {words}")


def has_odds(context: Context) -> bool:
    likelihood = context.likelihood
    return isinstance(likelihood, Binomial | Ordinal) and likelihood.link == "logit"
