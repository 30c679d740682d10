"""Dates that are written as numbers, such as 202401 for January 2024.

Their differences are not lengths of time: from 202312 to 202401 is one month, and not 89.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats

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
