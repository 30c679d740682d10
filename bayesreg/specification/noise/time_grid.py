"""The regular grid on which the times of an ARMA process lie.

Dates may be written as numbers, such as 202401 for January 2024. Their differences are not lengths
of time: from 202312 to 202401 is one month, and not 89.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError
from bayesreg.specification.rows import locate
from bayesreg.specification.series import Series

# How far a time may lie from the grid, in steps. This allows for rounded decimal years, for
# mid-month dates and for daylight saving.
_TOLERANCE = 0.1
_MOST_STEPS = 20  # Between typical neighbours. Beyond it, the grid is too fine to be meant.
_FIRST_YEAR, _LAST_YEAR = 1700, 2200


class DateCode(NamedTuple):
    """A year, and then some more digits."""

    digits: int  # After those of the year.
    pattern: str  # For `strptime`.
    factor: int = 1  # It moves any of the digits from behind a decimal point.
    distinctive: bool = False  # Whether one year's values could not be a count.

    def years(self, values: Floats) -> Floats:
        return np.asarray(np.rint(values * self.factor) // 10**self.digits)

    def days(self, values: Floats) -> Floats:
        """Days since 1970, and NaN for a value that is no such date."""
        distinct, which = np.unique(values, return_inverse=True)
        numbers, years = np.rint(distinct * self.factor), self.years(distinct)
        valid = np.abs(distinct * self.factor - numbers) < 1e-6
        valid &= (years >= _FIRST_YEAR) & (years <= _LAST_YEAR)
        days = np.full(len(distinct), np.nan)
        days[valid] = self._parsed(pd.Series(numbers[valid].astype(np.int64)))
        return days[which]

    def _parsed(self, numbers: pd.Series) -> Floats:
        pattern, text = self.pattern, numbers.astype(str)
        if pattern == "%Y%q":  # strptime has no quarters, so each is read as its first month.
            quarter = numbers % 10
            months = (100 * (numbers // 10) + 3 * quarter - 2).where(quarter > 0, 0)
            pattern, text = "%Y%m", months.astype(str)
        elif pattern == "%G%V":  # It takes a week only with one of its days.
            pattern, text = "%G%V%u", text + "1"
        dates = pd.to_datetime(text, format=pattern, errors="coerce")
        # It also reads 202013 as far as it can, so the date must give the same digits back.
        dates = dates.where(dates.dt.strftime(pattern) == text)
        return np.asarray((dates - pd.Timestamp(0)) / pd.Timedelta(days=1), dtype=float)


CODES = {
    "YYYYMM": DateCode(2, "%Y%m", distinctive=True),
    "YYYYMMDD": DateCode(4, "%Y%m%d", distinctive=True),
    "YYYYMMDDhh": DateCode(6, "%Y%m%d%H", distinctive=True),
    "YYYYMMDDhhmm": DateCode(8, "%Y%m%d%H%M", distinctive=True),
    "YYYYMMDDhhmmss": DateCode(10, "%Y%m%d%H%M%S", distinctive=True),
    "YYYYQ": DateCode(1, "%Y%q"),
    "YYYYWW": DateCode(2, "%G%V"),
    "YYYYDDD": DateCode(3, "%Y%j"),
    "YYYY.Q": DateCode(1, "%Y%q", factor=10),
    "YYYY.MM": DateCode(2, "%Y%m", factor=100),
}


def date_code(values: Floats) -> str:
    """The name of the code that all the values are written in, or "" if there is none.

    >>> [date_code(np.array(each)) for each in ([202312, 202401], [202312, 202313], [2023, 2024])]
    ['YYYYMM', '', '']
    """
    distinct = np.unique(values)
    if len(distinct) < 2:
        return ""
    for name, code in CODES.items():
        # Plain counts also run through a year's end, where they pass a value that is no date.
        if code.distinctive or np.ptp(code.years(distinct)):
            tries = distinct[:100], distinct  # Most codes fail at once.
            if all(np.isfinite(code.days(some)).all() for some in tries):
                return name
    return ""


def is_uneven(values: Floats, name: str) -> bool:
    """Whether the differences of some coded dates are out of proportion to the time between."""
    distinct = np.unique(values)
    rates = np.diff(distinct) / np.diff(CODES[name].days(distinct))
    return bool(rates.max() > 1.2 * rates.min())  # Months differ in length by less than this.


@dataclass(frozen=True)
class TimeGrid:
    """Times that are whole numbers of `step` after the first of their series."""

    step: float = 1.0
    unit: str = ""  # "day" or "month" for dates.
    code: str = ""  # Such as "YYYYMM", for dates that are written as numbers.

    def __str__(self) -> str:
        plural = "s" if self.unit and self.step != 1 else ""
        return f"{self.step:.6g} {self.unit}{plural}".strip()

    def positions(self, series: Series) -> Floats:
        """How many steps each row lies after the first of its series, before rounding."""
        times = self._days(series)
        times = _in_months(times) if self.unit == "month" else times
        return np.asarray(times - times[series.order[series.is_first]][series.codes]) / self.step

    def _days(self, series: Series) -> Floats:
        """The rows' times, with any coded dates as days."""
        return CODES[self.code].days(series.places[:, 0]) if self.code else series.places[:, 0]

    def misfit(self, series: Series, settled: int = 0) -> Floats:
        """How far each row lies, in steps, from the grid that most of its series is on.

        The first `settled` rows outvote all the others.
        """
        turns, codes = np.exp(2j * np.pi * self.positions(series)), series.codes
        votes = np.where(np.arange(series.count) < settled, 1e12 * turns, turns)
        typical = np.bincount(codes, votes.real) - 1j * np.bincount(codes, votes.imag)
        return np.abs(np.angle(turns * typical[codes])) / (2 * np.pi)

    @classmethod
    def of(cls, series: Series, dates: bool) -> "TimeGrid":
        """The grid that the times lie on, or come nearest to lying on."""
        times = series.places[:, 0]
        if not dates and (code := date_code(times)):
            decoded = replace(series, places=CODES[code].days(times)[:, None])
            return replace(cls.of(decoded, dates=True), code=code)
        gaps = _positive_gaps(series, times)
        if not gaps.size:
            return cls(1.0, "day" if dates else "")
        if not dates and np.array_equal(gaps, np.rint(gaps)) and gaps.max() < 2**53:
            step = float(np.gcd.reduce(gaps.astype(int)))
            if np.median(gaps) <= _MOST_STEPS * step:
                return cls(step)
        grid = cls(_common_step(gaps), "day" if dates else "")
        if dates and grid.step > 27:
            months = np.rint(_positive_gaps(series, _in_months(times)))
            monthly = cls(float(max(np.gcd.reduce(months.astype(int)), 1)), "month")
            # Months are preferred unless a fixed number of days is exact and they are not.
            if grid.misfit(series).max() > 1e-9 or monthly.misfit(series).max() < 1e-9:
                return min(monthly, grid, key=lambda each: each.misfit(series).max() > _TOLERANCE)
        return grid

    def check(self, series: Series, index: pd.Index, column: str) -> None:
        """Refuse if any of the last rows, which `index` locates, lies off the grid."""
        settled = series.count - len(index)
        if (bad := np.flatnonzero(np.isnan(self._days(series)[settled:]))).size:
            raise BayesregError(
                f"{column!r} holds dates written as {self.code}, but the value at "
                f"{locate(index, bad)} is no such date. Write it as the others are."
            )
        if (off := np.flatnonzero(self.misfit(series, settled)[settled:] > _TOLERANCE)).size:
            raise BayesregError(
                f"ARMA needs regularly spaced times. {column!r} goes in steps of {self}, but is "
                f"off that grid at {locate(index, off)}. Correct or round those times, "
                f"or use correlation=Decay({column!r}), with the same by=, which takes any times."
            )


def _in_months(days: Floats) -> Floats:
    month = np.floor(days).astype(int).astype("datetime64[D]").astype("datetime64[M]")
    following = month + np.timedelta64(1, "M")
    start, end = (each.astype("datetime64[D]").astype(float) for each in (month, following))
    months: Floats = month.astype(float) + (days - start) / (end - start)
    return months


def _positive_gaps(series: Series, times: Floats) -> Floats:
    gaps = series.gaps(times)
    return gaps[np.isfinite(gaps) & (gaps > 0)]


def _common_step(gaps: Floats) -> float:
    """The shortest gap that is common, averaged so that rounding does not add up along a series."""
    ordered = np.sort(gaps)
    alike = np.searchsorted(ordered, ordered * (1 + 2 * _TOLERANCE)) - np.arange(len(gaps))
    shortest = int(np.argmax(alike >= min(float(alike.max()), max(2, len(gaps) / 10))))
    rough = ordered[shortest : shortest + alike[shortest]].mean()
    # The two gaps beside a stray time add up to whole steps, though neither is whole itself.
    counts = np.rint(gaps / rough)
    regular = (np.abs(gaps / rough - counts) <= 2 * _TOLERANCE) & (counts <= _MOST_STEPS)
    return float(gaps[regular].sum() / counts[regular].sum())
