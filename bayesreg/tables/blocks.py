"""What every kind of table offers the reader: its cells as they are kept, a block at a time."""

import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from bayesreg.common.arrays import Flags, slices
from bayesreg.errors import BayesregError, no_such
from bayesreg.specification.source import Kind
from bayesreg.tables.table import NO_OPTIONS, Table, option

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


class Part:
    """One table: a file, a sheet, or a frame in memory."""

    names: Sequence[str]
    table: Table = NO_OPTIONS
    """The user's options. The path is empty for a table in memory."""
    typed = True
    """Whether a program chose each column's type, so that text is meant as text."""
    decimal: str | None = None
    """The decimal mark that the table's first rows show, if they show one."""
    delimiter: str | None = None
    """What parts the cells: semicolons suggest decimal commas, and commas decimal points."""
    advice = ""
    """What to try when a column is not found."""

    def blocks(self, positions: Sequence[int]) -> Iterator[Block]:
        """Yield some columns as the user sees them, in one block or more."""
        raise NotImplementedError

    def for_use(
        self, cells: ColumnCells, rows: pd.Index, position: int, kind: Kind, is_response: bool
    ) -> ColumnCells:
        """A block's cells of one column, for the formats in which they depend on its use."""
        return cells

    def find(self, name: str, sought: Collection[str]) -> int | None:
        """The place of a column, or of the only one that differs from it in letter case alone.

        A column that is `sought` under its own name stands for no other.
        """
        if (name := tidy_name(name)) in self.names:
            return self.names.index(name)
        alike = {each for each in self.names if each.casefold() == name.casefold()}
        is_clear = len(alike) == 1 and alike.isdisjoint(sought)
        return self.names.index(alike.pop()) if is_clear else None

    def positions(self, names: Iterable[str], sought: Collection[str] = ()) -> list[int]:
        """Find each name's column."""
        found = []
        for name in names:
            if (position := self.find(name, sought)) is None:
                raise no_such("column", name, self.names, self.advice, where=self.table.where)
            copies, chosen = self.copies(position), self.table.doubled
            if len(copies) > 1 and (chosen > len(copies) if chosen else self.typed):
                raise self.doubled(self.names[position])
            found.append(copies[chosen - 1] if chosen and len(copies) > 1 else position)
        return found

    def copies(self, position: int) -> list[int]:
        """The places of all the columns that have this one's name."""
        return [place for place, name in enumerate(self.names) if name == self.names[position]]

    def doubled(self, name: str) -> BayesregError:
        return BayesregError(
            f"There are {self.names.count(name)} columns named {name!r}{self.table.where}. "
            f"Give each a name of its own; or, to take the first, use {option('doubled', 1)}."
        )


def tidy_name(name: object) -> str:
    """Write a name as it would be typed: no stray spaces, and accents joined to their letters."""
    return unicodedata.normalize("NFC", str(name)).strip().rstrip("\0")


def spans(length: int) -> Iterable[slice]:
    """Cut so many rows into chunks; no rows make one empty chunk."""
    return slices(length, CHUNK_ROWS) if length else [slice(0, 0)]
