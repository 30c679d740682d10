"""The regular grid on which the times of an ARMA process lie."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats, Integers
from bayesreg.errors import BayesregError
from bayesreg.specification.noise.date_codes import CODES, date_code
from bayesreg.specification.rows import locate_several
from bayesreg.specification.series import Series

# How far a time may lie from the grid, in steps. This allows for rounded decimal years, for
# mid-month dates and for daylight saving.
_TOLERANCE = 0.1
_MOST_STEPS = 20  # Between typical neighbours. Beyond it, the grid is too fine to be meant.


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
        return series.since_first(_in_unit(_decoded(series, self.code), self.unit)) / self.step

    def steps(self, series: Series) -> Integers:
        return np.rint(self.positions(series)).astype(int)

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
            return replace(cls.of(_decoded(series, code), dates=True), code=code)
        gaps = _positive_gaps(series, times)
        if not gaps.size:
            return cls(1.0, "day" if dates else "")
        if not dates and np.array_equal(gaps, np.rint(gaps)) and gaps.max() < 2**53:
            step = float(np.gcd.reduce(gaps.astype(int)))
            if np.median(gaps) <= _MOST_STEPS * step:
                return cls(step)
        grid = cls(_common_step(gaps), "day" if dates else "")
        if dates and grid.step > 27:
            months = np.rint(_positive_gaps(series, _in_unit(series, "month")))
            monthly = cls(float(max(np.gcd.reduce(months.astype(int)), 1)), "month")
            # Months are preferred unless a fixed number of days is exact and they are not.
            if grid.misfit(series).max() > 1e-9 or monthly.misfit(series).max() < 1e-9:
                return min(monthly, grid, key=lambda each: each.misfit(series).max() > _TOLERANCE)
        return grid

    def check(self, series: Series, index: pd.Index, column: str) -> None:
        """Refuse if any of the last rows, which `index` locates, lies off the grid."""
        settled = series.count - len(index)
        if (bad := np.flatnonzero(np.isnan(_decoded(series, self.code).places[settled:, 0]))).size:
            raise BayesregError(
                f"{column!r} holds dates written as {self.code}, but the value at "
                f"{locate_several(index, bad)} is no such date. Write it as the others are."
            )
        if (off := np.flatnonzero(self.misfit(series, settled)[settled:] > _TOLERANCE)).size:
            raise BayesregError(
                f"ARMA needs regularly spaced times. {column!r} goes in steps of {self}, but is "
                f"off that grid at {locate_several(index, off)}. Correct or round those times, "
                f"or use correlation=Decay({column!r}), with the same by=, which takes any times."
            )


def _decoded(series: Series, code: str) -> Series:
    """With any coded dates as days."""
    return (
        replace(series, places=CODES[code].days(series.places[:, 0])[:, None]) if code else series
    )


def _in_unit(series: Series, unit: str) -> Floats:
    days = series.places[:, 0]
    if unit != "month":
        return days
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
