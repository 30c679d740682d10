"""What a model asks of its data, wherever the rows are kept."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain
from typing import Any, Literal, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesreg.common.arrays import Floats

type Kind = Literal["number", "label", "any", "ordered", "limit"]
"""How a column is to be read: as numbers or dates, as labels, or as whichever it holds.

"ordered" is as "any", but only an ordered category declares an order. "limit" is as "number", but
takes cells like <0.5 and >200, whose signs are −1 and 1 in a further column, `marks_of(name)`.
"""

type Wanted = Mapping[str, Kind]

SEVERAL_ZONES = "several"
"""In place of a zone, for times written with different offsets from UTC."""

STATED = ("missing", "label_case", "zero", "units")
"""The conventions that users state, as the options of a `Table`."""


def marks_of(column: str) -> str:
    return f"{column} marks"


@dataclass(frozen=True)
class Conventions:
    """What the values in a table mean, which holds for next month's table too."""

    missing: tuple[str, ...] | None = None
    label_case: Literal["lower", "keep"] | None = None
    zones: Mapping[str, str] = field(default_factory=dict)
    """For each column of times, a zone like "Asia/Tokyo" or "+01:00", or "" if they are plain."""
    zero: tuple[str, ...] | None = None
    units: tuple[str, ...] | None = None

    @classmethod
    def shared(cls, parts: Sequence["Conventions"]) -> "Conventions":
        """The conventions of several tables, as far as every one of them states some."""
        unstated = (name for name in STATED if any(getattr(x, name) is None for x in parts))
        forgotten: dict[str, Any] = dict.fromkeys(unstated)
        return replace(reduce(cls.joined, parts), **forgotten)

    def joined(self, other: "Conventions") -> "Conventions":
        zones = {
            name: joint_zone(self.zones.get(name, ""), other.zones.get(name, ""))
            for name in (*self.zones, *other.zones)
        }
        return Conventions(
            _union(self.missing, other.missing),
            other.label_case or self.label_case,
            zones,
            _union(self.zero, other.zero),
            _union(self.units, other.units),
        )

    def times(self, column: str, days: Floats) -> pd.DatetimeIndex:
        """Days since 1970 as times of this column, in its zone if it has one."""
        microseconds = np.round(np.asarray(days) * 86_400e6)
        return on_clock(microseconds.astype("datetime64[us]"), self.zones.get(column, ""))


def _union(*spellings: tuple[str, ...] | None) -> tuple[str, ...] | None:
    stated = [each for each in spellings if each is not None]
    return tuple(dict.fromkeys(chain(*stated))) if stated else None


def joint_zone(*zones: str) -> str:
    """The zone of a column whose parts are in these. Plain times follow the others."""
    named = set(zones) - {""}
    return SEVERAL_ZONES if len(named) > 1 else next(iter(named), "")


def on_clock(utc: NDArray[np.datetime64], zone: str) -> pd.DatetimeIndex:
    """Times in UTC, as a column in this zone shows them."""
    times = pd.DatetimeIndex(utc)
    if not zone:
        return times
    return times.tz_localize("UTC").tz_convert("UTC" if zone == SEVERAL_ZONES else zone)


class Source(Protocol):
    """Rows that can be read in chunks, any number of times.

    A chunk holds the wanted columns alone. Each is float64, datetime64 with the column's zone if it
    has one, or a Categorical of strings, `ordered` where the user declared the order. Its index
    locates each row for the user, and the index's name says how: "line" in a text file, "row"
    elsewhere. There is always at least one chunk, even if it has no rows.
    """

    @property
    def names(self) -> Sequence[str]:
        """The names of all the columns."""

    @property
    def conventions(self) -> Conventions:
        """What the user stated for every one of its files, and the zones of the times read."""

    def chunks(self, wanted: Wanted) -> Iterator[pd.DataFrame]:
        """Yield the rows in order."""

    def reduce[T](
        self, wanted: Wanted, summarise: Callable[[pd.DataFrame], T], merge: Callable[[T, T], T]
    ) -> T:
        """Summarise each chunk where it is kept, and merge the results, earlier rows first."""
