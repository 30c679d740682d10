"""Reading one table or several as chunks of checked columns."""

from collections.abc import Callable, Collection, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesreg.common.progress import bar
from bayesreg.errors import BayesregError, warn
from bayesreg.specification.source import Conventions, Kind, Wanted, marks_of
from bayesreg.tables.blocks import Block, ColumnCells, Part, tidy_name
from bayesreg.tables.columns.converting import ColumnReader
from bayesreg.tables.columns.history import ColumnHistory
from bayesreg.tables.saved.body import SavedTable
from bayesreg.tables.saved.totals import Sums
from bayesreg.tables.table import Table


class Opener(Protocol):
    """One table, not yet opened, and the user's options for it."""

    table: Table

    def __call__(self, sought: Collection[str]) -> Part:
        """Open the table, given the names to look for in it."""

    def with_options(self, table: Table) -> Self:
        """The same table under other options."""


@dataclass
class Frame:
    """An opener of a table in memory."""

    load: Part | Callable[[], Part]
    table: Table

    def __call__(self, sought: Collection[str]) -> Part:
        part = copy(self.load) if isinstance(self.load, Part) else self.load()
        part.style = replace(part.style, table=self.table)
        return part

    def with_options(self, table: Table) -> Self:
        return replace(self, table=table)


class Reader:
    """A `Source` over tables that are opened one at a time, so that memory stays flat."""

    def __init__(self, openers: Sequence[Opener]) -> None:
        self.openers = openers
        self.sought: Collection[str] = ()  # The columns of the model that the rows are for.
        self.response: Collection[str] = ()  # Those of them that its response is made of.
        self.needs_rows = False  # Whether files without rows are a mistake.
        self.followed = Conventions()  # Those of the fit that the rows are for.
        self.findings: dict[tuple[str, Kind], ColumnHistory] = {}
        self.warned: set[str] = set()

    def openers_for(self, names: Collection[str]) -> Sequence[Opener]:
        """The tables, when only these columns are needed."""
        return self.openers

    def outline(self) -> Part:
        """The first table, for its names."""
        return self.openers[0](self.sought)

    @property
    def names(self) -> Sequence[str]:
        """The names of all the columns, spelled as the model does where only the case differs."""
        part = self.outline()
        spellings = {part.find(name, self.sought): tidy_name(name) for name in self.sought}
        return [spellings.get(place, name) for place, name in enumerate(part.names)]

    @property
    def conventions(self) -> Conventions:
        """What the user stated for every one of its files, and the zones of the times read."""
        stated = [opener.table.conventions for opener in self.openers]
        zones = {name: x.zone for (name, _), x in self.findings.items() if x.zone is not None}
        return replace(Conventions.shared(stated), zones=zones)

    def chunks(self, wanted: Wanted) -> Iterator[pd.DataFrame]:
        """Yield the wanted columns as numbers, dates and labels."""
        for chunk, is_last in _nonempty(self._convert(wanted)):
            if is_last:
                self.check_columns(wanted)
            if self.needs_rows and not len(chunk) and self.openers[0].table.path:
                raise BayesregError(f"{self.openers[0].table.path} has a header, but no rows.")
            yield chunk

    def unchecked_chunks(self, wanted: Wanted) -> Iterator[pd.DataFrame]:
        """The same chunks of a share of the rows, with `check_columns` left for later."""
        return (chunk for chunk, _ in _nonempty(self._convert(wanted)))

    def check_columns(self, wanted: Wanted) -> None:
        """Refuse, or warn of, what only whole columns show."""
        table = self.openers[0].table
        for name, kind in wanted.items():
            column = f"Column {name!r}{table.where if len(self.openers) == 1 else ''}"
            message = self.findings[name, kind].check(column, table)
            if message and message not in self.warned:
                self.warned.add(message)
                warn(message)

    def verbatim(self, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        """Yield columns as the user wrote them, with the same rows as `chunks`."""
        chunks = (
            self._frame(part, block, dict(zip(names, map(_as_kept, block.columns), strict=True)))
            for part in (opener(names) for opener in self.openers_for(names))
            for block in part.written(part.positions(names))
        )
        return (chunk for chunk, _ in _nonempty(chunks))

    def reduce[T](
        self, wanted: Wanted, summarise: Callable[[pd.DataFrame], T], merge: Callable[[T, T], T]
    ) -> T:
        """Summarise each chunk and merge the results, earlier rows first.

        Summaries of equally many chunks are merged, since those that list levels or rows grow.
        """
        waiting: list[T] = []
        for count, chunk in enumerate(self.chunks(wanted), 1):
            waiting.append(summarise(chunk))
            while count % 2 == 0:
                waiting[-2:], count = [merge(*waiting[-2:])], count // 2
        return reduce(merge, waiting)

    def _convert(self, wanted: Wanted) -> Iterator[pd.DataFrame]:
        sought, openers = {*self.sought, *wanted}, self.openers_for(wanted)
        for key in wanted.items():
            self.findings.setdefault(key, ColumnHistory()).extremes = np.empty(0)
        with bar("Reading", len(openers)) as advance:
            for opener in openers:
                part, done, sums = opener(sought), 0.0, Sums(list(wanted))
                columns = [self._column(part, name, kind) for name, kind in wanted.items()]
                positions = part.positions(wanted, sought)
                for block in part.blocks(positions):
                    values = {}
                    for column, position, cells in zip(
                        columns, positions, block.columns, strict=True
                    ):
                        cells = part.for_use(
                            cells, block.rows, position, column.kind, is_response=column.is_response
                        )
                        values[column.name] = column.read(cells, block.rows)
                    if isinstance(part, SavedTable):
                        sums.add(list(values.values()), block.rows)
                    values |= {marks_of(x.name): x.marks for x in columns if x.asked == "limit"}
                    yield self._frame(part, block, values)
                    advance(block.done - done)
                    done = block.done
                if isinstance(part, SavedTable) and part.table.totals != "keep":
                    sums.check(part.table, part.unit)

    def _column(self, part: Part, name: str, kind: Kind) -> ColumnReader:
        history, cells = self.findings[name, kind], partial(self._every_cell, part, name)
        return ColumnReader(part, name, kind, history, self.followed, cells, name in self.response)

    def _every_cell(self, part: Part, name: str) -> Iterator[ColumnCells]:
        """A whole column. Frames are pieces of one table, but each file has its own notation."""
        frames = (opener([name]) for opener in self.openers_for([name]))
        for each in frames if part.style.typed else [part]:
            if each.style.typed == part.style.typed:
                yield from (block.columns[0] for block in each.blocks(each.positions([name])))

    def _frame(self, part: Part, block: Block, columns: dict[str, Any]) -> pd.DataFrame:
        rows = block.rows
        if len(self.openers) > 1 and part.where:
            numbers = pd.array(pa.array(rows.to_numpy()).cast(pa.string()), dtype="str")
            rows = pd.Index(numbers + part.where, name=rows.name)
        return pd.DataFrame(columns, index=rows, copy=False)


def _as_kept(cells: ColumnCells) -> Any:
    """Hand cells to pandas with no change of type, such as integers to floats around a null."""
    if not isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells
    if pa.types.is_dictionary(cells.type):
        return _as_kept(pa.chunked_array(cells).combine_chunks().dictionary_decode())
    if cells.type in (pa.string(), pa.large_string()):
        return pd.array(cells, dtype="str")
    return pd.arrays.ArrowExtensionArray(cells)


def _nonempty(chunks: Iterator[pd.DataFrame]) -> Iterator[tuple[pd.DataFrame, bool]]:
    """Pass on the chunks that have rows or, if none has, one that has not. Mark the last."""
    held = next(chunks)
    for chunk in filter(len, chunks):
        if len(held):
            yield held, False
        held = chunk
    yield held, True
