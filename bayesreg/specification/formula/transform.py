"""Formula functions that learn from the training rows: what all share, and center and scale."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.common.validation import finite, positive
from bayesreg.errors import BayesregError
from bayesreg.specification.moments import mean_and_sd

PLAIN_TIME = r"\d{4}-\d\d(-\d\d([T ][\d:.]{2,15})?)?"
ZONE = ContextVar("zone", default="UTC")
"""The time zone of a plain time in the formula that is being read."""


@dataclass(frozen=True, eq=False)
class Profile:
    """One input over some rows. The profiles of two chunks merge into that of both."""

    count: int
    mean: float
    sd: float
    low: float
    high: float
    values: tuple[Floats, ...]  # Kept only for a transform that cannot do without them.

    @classmethod
    def of(cls, x: Floats, keep_values: bool) -> "Profile":
        low, high = float(x.min(initial=np.inf)), float(x.max(initial=-np.inf))
        return cls(len(x), *mean_and_sd(x), low, high, (x.copy(),) if keep_values else ())

    def merged(self, other: "Profile") -> "Profile":
        if not (self.count and other.count):
            return self if self.count else other
        count = self.count + other.count
        share, gap = other.count / count, other.mean - self.mean
        variance = (1 - share) * (self.sd**2 + share * gap**2) + share * other.sd**2
        low, high = min(self.low, other.low), max(self.high, other.high)
        values = self.values + other.values
        return Profile(count, self.mean + share * gap, variance**0.5, low, high, values)

    def span(self) -> tuple[float, float]:
        """The range of an input that must vary."""
        if self.low == self.high:
            raise BayesregError(f"its input is {self.low:g} in every row.")
        return self.low, self.high


class Reach(NamedTuple):
    """The interval that a basis is laid over, and how far outside it rows do no harm."""

    low: float
    high: float
    below: float
    above: float

    @classmethod
    def of(cls, span: tuple[float, float], pieces: float) -> "Reach":
        """For a curve of even pieces: two more pieces, and at most a tenth of the span."""
        beyond = (span[1] - span[0]) * min(2 / pieces, 0.1)
        return cls(*span, beyond, beyond)


@dataclass
class Transform:
    """A formula function. Its fields are the call's options, and what the rows decided."""

    inputs: ClassVar[int] = 1  # The most inputs that it takes.
    left_to_rows: ClassVar[tuple[str, ...]] = ()  # Fields that they set, while None or True.
    needs_values: ClassVar[bool] = False
    remedy: ClassVar[str] = "Fix it beforehand with span=(low, high)."

    @property
    def placed(self) -> bool:
        """Whether nothing is left for the rows to decide."""
        values = (getattr(self, name) for name in self.left_to_rows)
        return not any(value is None or value is True for value in values)

    def place(self, profiles: Sequence[Profile]) -> Self:
        """A copy with the open choices made, from a profile of each input."""
        return self

    @property
    def reach(self) -> Sequence[Reach | None]:
        """Once it is placed: for each input, how far it can follow rows. None is everywhere."""
        return ()

    def __call__(self, *inputs: Floats) -> Floats:
        """The columns (N, n), or the single column (N,), at inputs of shape (N,)."""
        raise NotImplementedError


@dataclass
class Center(Transform):
    """x − center. True stands for the training rows' mean."""

    left_to_rows: ClassVar[tuple[str, ...]] = ("center",)
    remedy = "Fix it beforehand with center=, a number."
    center: Any = True

    def __post_init__(self) -> None:
        if self.center is not True:
            self.center = position(self.center or 0, "center")

    def place(self, profiles: Sequence[Profile]) -> Self:
        return replace(self, center=profiles[0].mean if self.center is True else self.center)

    def __call__(self, *inputs: Floats) -> Floats:
        return inputs[0] - float(self.center)


@dataclass
class Scale(Center):
    """(x − center)/scale. True stands for the training rows' mean, or their spread about it."""

    left_to_rows = ("center", "scale")
    remedy = "Fix it beforehand with center= and scale=, both numbers."
    scale: Any = True
    ddof: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self.ddof = finite(self.ddof, "ddof")
        if self.scale is not True:
            self.scale = positive(1 if self.scale is False else self.scale, "scale")

    def place(self, profiles: Sequence[Profile]) -> Self:
        centred, x = super().place(profiles), profiles[0]
        if self.scale is not True:
            return centred
        x.span()  # It refuses a constant.
        correction = math.sqrt(x.count / positive(x.count - self.ddof, "N − ddof"))
        return replace(centred, scale=correction * math.hypot(x.sd, x.mean - centred.center))

    def __call__(self, *inputs: Floats) -> Floats:
        return super().__call__(*inputs) / float(self.scale)


def position(value: Any, what: str) -> float:
    """A place on an input's axis: a number, or an ISO date, which counts days since 1970."""
    if not isinstance(value, str):
        return finite(value, what)
    time = None
    # pandas alone would take '2012' for a year, and 'today' for a date that moves.
    if re.fullmatch(rf"{PLAIN_TIME}(Z|[-+]\d\d:\d\d)?", value):
        with suppress(ValueError):
            time = pd.Timestamp(value)
    if time is None:
        raise BayesregError(
            f"{what} must be a number, without quotes, or a date like '2024-01-31'."
        )
    if time.tz is None:
        time = time.tz_localize(ZONE.get(), ambiguous="NaT", nonexistent="NaT")
    if time is pd.NaT:
        raise BayesregError(
            f"the clocks in {ZONE.get()} skip or repeat {value!r}. "
            "Write it with its offset from UTC, like '2024-01-31 00:00+01:00'."
        )
    return float(days(time.to_datetime64()))


def days(dates: Any) -> Any:
    """Days since 1970 began in UTC, for NumPy's dates or a pandas column of them."""
    if getattr(dates.dtype, "tz", None):
        dates = pd.DatetimeIndex(dates).tz_convert(None)
    return (np.asarray(dates) - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")


def interval(span: Any) -> tuple[float, float] | None:
    if span is None:
        return None
    if not isinstance(span, tuple | list) or len(span) != 2:
        raise BayesregError("span must be a pair, (low, high).")
    low, high = (position(end, "span") for end in span)
    if low >= high:
        raise BayesregError(f"span must be (low, high) with low < high, not {span}.")
    return low, high
