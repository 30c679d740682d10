"""What every kind of table offers the reader: its cells as they are kept, a block at a time."""

import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from bayesreg.common.arrays import Flags
from bayesreg.errors import BayesregError, listing, suggestion
from bayesreg.tables.table import Table

CHUNK_ROWS = 65_536

type ColumnCells = Any
"""Part of one column: a NumPy, pandas or Arrow array."""


class Block(NamedTuple):
    """Consecutive rows, and the share of their table that has been read with them."""

    rows: pd.Index
    columns: list[ColumnCells]
    done: float

    def filter(self, keep: Flags) -> "Block":
        """Some rows of a block of Arrow arrays."""
        if keep.all():
            return self
        return Block(self.rows[keep], [column.filter(keep) for column in self.columns], self.done)


@dataclass(frozen=True)
class Style:
    """How a table's cells are written."""

    table: Table | None = None
    """The user's options, if the table is a file."""
    typed: bool = True
    """Whether a program chose each column's type, so that text is meant as text."""
    decimal: str | None = None
    """The decimal mark that the table's first rows show, if they show one."""
    delimiter: str | None = None
    """What parts the cells: semicolons suggest decimal commas, and commas decimal points."""

    def chosen(self, name: str) -> Any:
        """The value that the user gave an option, or None."""
        return getattr(self.table, name, None)


class Part:
    """One table: a file, a sheet, or a frame in memory."""

    names: Sequence[str]
    style = Style()
    advice = ""
    """What to try when a column is not found."""

    def blocks(self, positions: Sequence[int]) -> Iterator[Block]:
        """Yield some columns in one block or more, cut at the same rows whichever they are."""
        raise NotImplementedError

    def written(self, positions: Sequence[int]) -> Iterator[Block]:
        """Yield the same blocks with their cells as the user sees them."""
        return self.blocks(positions)

    @property
    def where(self) -> str:
        """The words that place a message in this table."""
        return f" in {self.style.table.path}" if self.style.table else ""

    def find(self, name: str, sought: Collection[str]) -> int | None:
        """The place of a column, or of the only one that differs from it in letter case alone.

        A column that is `sought` under its own name stands for no other.
        """
        if (name := tidy_name(name)) in self.names:
            return self.names.index(name)
        alike = {each for each in self.names if each.casefold() == name.casefold()}
        return (
            self.names.index(min(alike)) if len(alike) == 1 and alike.isdisjoint(sought) else None
        )

    def positions(self, names: Iterable[str], sought: Collection[str] = ()) -> list[int]:
        """Find each name's column."""
        found = []
        for name in names:
            if (position := self.find(name, sought)) is None:
                raise BayesregError(
                    f"There is no column {name!r}{self.where}.{suggestion(name, self.names)} "
                    f"The columns are {listing(self.names) or 'none'}.{self.advice}"
                )
            if self.style.typed and self.names.count(self.names[position]) > 1:
                raise self.doubled(self.names[position])
            found.append(position)
        return found

    def doubled(self, name: str) -> BayesregError:
        return BayesregError(
            f"There are {self.names.count(name)} columns named {name!r}{self.where}. "
            "Give each a name of its own."
        )


def tidy_name(name: object) -> str:
    """Write a name as it would be typed: no stray spaces, and accents joined to their letters."""
    return unicodedata.normalize("NFC", str(name)).strip()


def spans(length: int) -> Iterator[slice]:
    """Cut so many rows into chunks; no rows make one empty chunk."""
    for start in range(0, max(length, 1), CHUNK_ROWS):
        yield slice(start, min(start + CHUNK_ROWS, length))
