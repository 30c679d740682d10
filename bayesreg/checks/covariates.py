"""The columns along which residuals are examined, and which of them orders the rows in time.

Numbers alone cannot tell a time from a dose or a row's number. So a column is a time if it holds
dates or calendar years, or if its name says so.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats, Integers
from bayesreg.posterior.inputs import columns_read, with_formula
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.expressions import Column, spelled, term_label
from bayesreg.specification.formula.transform import days
from bayesreg.specification.noise.time_grid import CODES, date_code
from bayesreg.specification.rows import Rows

_MOMENTS = ("date", "datetime", "timestamp", "time", "t")
_UNITS = ("year", "yr", "quarter", "qtr", "month", "week", "wk", "day", "hour", "minute", "second")
_TIME_WORDS = (*_UNITS, "period", "wave", "visit", "occasion", "session", "age", *_MOMENTS)

_LEAST_RUN = 2  # The fewest rows, on average, that make a series.
_LEAST_DISTINCT = 2 / 3  # The share of a series' rows that must have a time of their own.
_SLACK = 0.12  # In steps. Calendar months differ in length by this much.


@dataclass(frozen=True, eq=False)
class Input:
    """One value for each row. If there are `levels`, the values are places among them."""

    name: str
    values: Floats
    code: str = ""  # How a formula spells it; empty if none can.
    levels: tuple[str, ...] = ()
    dated: bool = False  # Whether the values are days since 1970.
    pooled: bool = False  # Whether the levels are those of a group term.

    def between(self, low: float, high: float) -> str:
        """Some of its values in words: "dose is 1 to 4"."""
        if self.levels:
            return f"{self.name} is {self.levels[int(low)]}"
        first, last = (written(x, np.ptp(self.values), dated=self.dated) for x in (low, high))
        return f"{self.name} is {first}" + (f" to {last}" if last != first else "")


def written(value: float, span: Any, *, dated: bool) -> str:
    """A number or a date, as precisely as suits values that are about `span` apart."""
    if dated:
        pattern = "%Y-%m-%d" if span > 3 else "%Y-%m-%d %H:%M"
        return str(pd.to_datetime(value, unit="D").strftime(pattern))
    digits = 3 + int(np.log10(max(abs(value) / span if span else 1e3, 1)))
    return f"{float(f'{value:.{digits}g}'):.12g}"


def typed(name: str) -> str:
    """A column's name as a formula needs it."""
    return spelled(Column(name, ()))


def inputs_of(design: AnyDesign, rows: Rows) -> list[Input]:
    """The inputs that vary among the rows: the numeric ones, then the categorical ones."""
    found = [Input(*each) for each in zip(design.numeric_inputs, rows.inputs.T, strict=True)]
    if design.formula:
        dates = {name for name, kind in design.kinds.items() if kind == "dates"}
        found = [replace(x, code=typed(x.name), dated=x.name in dates) for x in found]
        found += {x.name: x for x in _categorical(design, rows)}.values()
    return [each for each in found if len(rows) and np.ptp(each.values) > 0]


def basis_columns(design: AnyDesign, more_than: int = 0) -> list[int]:
    """Those of each term that has a basis and so many columns. They mean nothing one by one."""
    if design.formula is None:
        return []
    terms = (x for x in design.formula.terms if any(design.shapes.get(f.label) for f in x))
    each = (design.layout.terms.get(term_label(term), ()) for term in terms)
    return [column for columns in each if len(columns) > more_than for column in columns]


def act_together(design: AnyDesign, along: Input, by: Input) -> bool:
    """Whether some term lets an input's effect differ between the levels of another."""
    both, formula = {along.name, *by.name.split(":")}, with_formula(design).formula
    of_bars = [(*effect, bar.grouping) for bar in formula.bars for effect in bar.effects]
    return any(both <= columns_read(term) for term in [*formula.terms, *of_bars])


def other_columns(design: AnyDesign, table: pd.DataFrame | None, known: list[Input]) -> list[Input]:
    """The table's full and varying columns, but for the response and those that are `known`."""
    if table is None or design.formula is None:
        return []
    taken = {*design.formula.wanted.keys() - design.formula.inputs, *(x.name for x in known)}
    full = table.drop(columns=list(taken), errors="ignore").dropna(axis="columns")
    return [_as_input(full[name]) for name in full if full[name].nunique() > 1]


def _as_input(column: pd.Series) -> Input:
    name = str(column.name)
    if column.dtype.kind == "M":
        return Input(name, days(column), dated=True)
    if column.dtype.kind == "f":
        return Input(name, column.to_numpy())
    codes, levels = pd.factorize(column.astype(str), sort=True)
    return Input(name, codes.astype(float), levels=tuple(levels))


def _categorical(design: Design, rows: Rows) -> Iterator[Input]:
    """Categories and groups. Rows keep no labels, but a factor has a pattern for each level."""
    for label, coding in design.codings.items():
        columns = design.layout.terms.get(label)
        if not columns or columns[0] not in rows.fixed_columns:
            continue
        own = rows.fixed_phi[:, np.searchsorted(rows.fixed_columns, columns)]
        patterns = coding.columns(np.arange(len(coding.seen)), len(columns) < len(coding.seen))
        nearness = own @ patterns.T - np.sum(patterns**2, axis=1) / 2
        factor = design.formula.factors[label]
        source = factor.arguments[0] if factor.arguments else factor
        yield Input(source.label, 1.0 * nearness.argmax(axis=1), spelled(source), coding.seen)
    for group in rows.groups:
        name, levels = group.term.factor, tuple(group.term.levels)
        code = ":".join(map(typed, name.split(":")))
        yield Input(name, group.codes.astype(float), code, levels, pooled=True)


@dataclass(frozen=True, eq=False)
class Timeline:
    """N rows in order, within each of some series. By default it is the order of the table."""

    order: Integers  # The rows, series by series.
    series: Integers  # (N,): each row's series.
    along: str = ""  # The column that orders a series.
    by: str = ""  # The column that names the series.
    is_time: bool = False  # Whether `along` is a time.
    regular: bool = False  # Whether its values are whole steps apart, with no repeats.
    times: int = 0  # How many values it has.
    sorted_by: str = ""  # If the order is the table's, a column that explains it.


def find_timeline(design: AnyDesign, rows: Rows, table: pd.DataFrame | None) -> Timeline:
    """The model's own series; or else the best that the columns make; or else the table's order."""
    inputs = inputs_of(design, rows)
    others = other_columns(design, table, inputs)
    ranked = list(_candidates(inputs, others, rows))
    found = max(ranked, key=lambda each: each[0])[1] if ranked else None
    if rows.series is not None:
        order, series = rows.series.order, rows.series.codes
        return replace(found, order=order, series=series) if found else Timeline(order, series)
    if found:
        return found
    cause = _sorting_column(inputs, others)
    return Timeline(np.arange(len(rows)), np.zeros(len(rows), dtype=int), sorted_by=cause)


def time_word(name: str) -> int | None:
    """The place in `_TIME_WORDS` of a word of the name. Among units, the longer come first.

    >>> [time_word(name) for name in ("calendarYear", "Days", "visit_no", "stage")]
    [0, 7, 13, None]
    """
    words = {word.lower().removesuffix("s") for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)}
    if name != "t":  # T is often a temperature, and t one letter of a longer name.
        words.discard("t")
    return next((place for place, word in enumerate(_TIME_WORDS) if word in words), None)


def _candidates(
    inputs: list[Input], others: list[Input], rows: Rows
) -> Iterator[tuple[tuple[float, ...], Timeline]]:
    """Each column that orders the rows within the levels of another, with how well it does."""
    columns = inputs + others
    codes = {each: np.unique(each.values, return_inverse=True)[1] for each in columns}
    groupings = [each for each in columns if _LEAST_RUN * (codes[each].max() + 1) <= len(rows)]
    # Rows at one time go in an order that owes nothing to the table's, or to the response's size.
    ties = pd.util.hash_array(rows.response.values)
    for along in columns:
        used, word, distinct = along in inputs, time_word(along.name), codes[along].max() + 1
        times, calendar = _times(along, used)
        timelike = calendar or word is not None
        moment = calendar or (word is not None and _TIME_WORDS[word] in _MOMENTS)
        if not (timelike or (used and not along.levels and along in groupings)):
            continue
        for by in [None, *groupings]:
            series = codes[by] if by else np.zeros(len(rows), dtype=int)
            pooled, count = bool(by and by.pooled), int(series.max()) + 1
            crossed = len(rows) <= count * distinct <= 2 * len(rows)  # A panel, half full or more.
            if by is along or not (pooled or (timelike and (by is None or crossed))):
                continue
            if not (timelike or crossed) or (by and _is_finer(by.name, along.name)):
                continue
            values = along.values if times is None else times
            order = np.lexsort((ties, values, series))
            steps = np.diff(values[order])[np.diff(series[order]) == 0]
            repeats = float(np.mean(steps == 0))
            if repeats > (1 - _LEAST_DISTINCT if moment and not by else 0):
                continue
            regular = not repeats and _is_regular(steps)
            # An age or a duration, in one row for each person, is no series. Nor is an outcome.
            if not (regular or (by and used) or (moment and (used or along.dated or pooled))):
                continue
            is_time = timelike and times is not None
            whole = regular and distinct == len(rows)  # One series, whatever groups cut across it.
            merit = is_time, timelike, not repeats, regular, pooled and not whole, used, -count
            names = along.name, by.name if by else ""
            yield merit, Timeline(order, series, *names, is_time, regular, int(distinct))


def _times(column: Input, used: bool) -> tuple[Floats | None, bool]:
    """A column as numbers, unless its labels are words; and whether they are of the calendar."""
    values = column.values
    if column.levels:
        with suppress(ValueError):
            return _times(Input("", np.array(column.levels, float)[values.astype(int)]), used)
        return None, False
    if not column.dated and (code := date_code(values)):
        return CODES[code].days(values), True
    years = used and values.min() >= 1700 and values.max() <= 2100 and np.ptp(values) > 1
    return values, column.dated or bool(years and _is_regular(np.diff(np.unique(values))))


def _is_finer(first: str, second: str) -> bool:
    """Months are a series within each year, and years are not one within each month."""
    one, other = time_word(first), time_word(second)
    return one is not None and (other is None or one > other)


def _is_regular(steps: Floats) -> bool:
    whole = steps / np.median(steps)
    return bool(np.abs(whole - np.maximum(np.round(whole), 1)).max() < _SLACK)


def _sorting_column(inputs: list[Input], others: list[Input]) -> str:
    """The column with the fewest values that the rows follow. A row's number explains nothing."""
    found = {}
    for each in inputs + others:
        steps, distinct = np.diff(each.values), len(np.unique(each.values))
        follows = (steps >= 0).all() or (steps <= 0).all()
        if each.levels:
            follows = np.count_nonzero(steps) == distinct - 1
        if follows and (each in inputs or distinct < len(each.values)):
            found[each.name] = distinct
    return min(found, key=found.__getitem__, default="")
