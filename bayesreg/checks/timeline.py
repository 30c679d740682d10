"""Which rows are neighbours in time: the column that is a time, and the one that names a series.

Numbers alone cannot tell a time from a dose or a row's number. So a column is a time if it holds
dates or calendar years, or if its name says so.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesreg.checks.covariates import Input, inputs_of, other_columns
from bayesreg.common.arrays import Floats, Integers
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.noise.time_grid import CODES, date_code
from bayesreg.specification.rows import Rows

_MOMENTS = ("date", "datetime", "timestamp", "time", "t")
_UNITS = ("year", "yr", "quarter", "qtr", "month", "week", "wk", "day", "hour", "minute", "second")
_TIME_WORDS = (*_UNITS, "period", "wave", "visit", "occasion", "session", "age", *_MOMENTS)

_LEAST_RUN = 2  # The fewest rows, on average, that make a series.
_LEAST_DISTINCT = 2 / 3  # The share of a series' rows that must have a time of their own.
_SLACK = 0.12  # In steps. Calendar months differ in length by this much.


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

    @property
    def one_series(self) -> bool:
        """Whether the rows are one evenly spaced series, which the user may want to forecast."""
        return self.is_time and self.regular and not self.by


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


def may_be_time(name: str) -> bool:
    """
    >>> [may_be_time(name) for name in ("Days", "visit_no", "calendarYear", "stage", "t")]
    [True, True, True, False, True]
    """
    return _time_word(name) is not None


def _time_word(name: str) -> int | None:
    """The place in `_TIME_WORDS` of a word of the name. Among units, the longer come first."""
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
        used, word, distinct = along in inputs, _time_word(along.name), codes[along].max() + 1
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
    one, other = _time_word(first), _time_word(second)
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
