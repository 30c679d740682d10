"""What every kind of table offers the reader: its cells as they are kept, a block at a time."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from bayesreg.errors import BayesregError, listing, suggestion
from bayesreg.tables.table import Table

CHUNK_ROWS = 65_536

type Cells = Any
"""Part of one column: a NumPy, pandas or Arrow array."""


class Block(NamedTuple):
    """Consecutive rows, and the share of their table that has been read with them."""

    rows: pd.Index
    columns: list[Cells]
    done: float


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

    def positions(self, names: Sequence[str]) -> list[int]:
        """Find each name's one column."""
        found = []
        for name in map(tidy_name, names):
            if name not in self.names:
                raise BayesregError(
                    f"There is no column {name!r}{self.where}.{suggestion(name, self.names)} "
                    f"The columns are {listing(self.names) or 'none'}.{self.advice}"
                )
            if self.names.count(name) > 1:
                raise BayesregError(
                    f"There are {self.names.count(name)} columns named {name!r}{self.where}. "
                    "Give each a name of its own."
                )
            found.append(self.names.index(name))
        return found


def tidy_name(name: object) -> str:
    """Write a name as it would be typed: no stray spaces, and accents joined to their letters."""
    return unicodedata.normalize("NFC", str(name)).strip()


def spans(length: int) -> Iterator[slice]:
    """Cut so many rows into chunks; no rows make one empty chunk."""
    for start in range(0, max(length, 1), CHUNK_ROWS):
        yield slice(start, min(start + CHUNK_ROWS, length))
