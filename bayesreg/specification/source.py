"""What a model asks of its data, wherever the rows are kept."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import pandas as pd

type Kind = Literal["number", "label", "any"]
"""How a column is to be read: as numbers or dates, as labels, or as whichever it holds."""

type Wanted = Mapping[str, Kind]


@dataclass(frozen=True)
class Conventions:
    """The options of `Table` that say what values mean, and so hold for next month's file too."""

    missing: tuple[str, ...] | None = None
    label_case: Literal["lower", "keep"] | None = None

    def joined(self, other: "Conventions") -> "Conventions":
        spellings = dict.fromkeys((*(self.missing or ()), *(other.missing or ())))
        return Conventions(tuple(spellings) or None, self.label_case or other.label_case)


class Source(Protocol):
    """Rows that can be read in chunks, any number of times.

    A chunk holds the wanted columns alone. Each is float64, naive datetime64, or a Categorical
    of strings, `ordered` where the user declared the order. Its index locates each row for the
    user, and the index's name says how: "line" in a text file, "row" elsewhere.
    There is always at least one chunk, even if it has no rows.
    """

    @property
    def names(self) -> Sequence[str]:
        """The names of all the columns."""

    @property
    def conventions(self) -> Conventions:
        """What the user stated for every one of its files."""

    def chunks(self, wanted: Wanted) -> Iterator[pd.DataFrame]:
        """Yield the rows in order."""

    def reduce[T](
        self, wanted: Wanted, summarise: Callable[[pd.DataFrame], T], merge: Callable[[T, T], T]
    ) -> T:
        """Summarise each chunk where it is kept, and merge the results, earlier rows first."""
