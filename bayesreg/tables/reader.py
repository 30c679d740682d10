"""Reading one table or several as chunks of checked columns."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesreg.common.progress import bar
from bayesreg.errors import BayesregError
from bayesreg.specification.source import Conventions, Kind, Wanted, marks_of
from bayesreg.tables.blocks import Block, ColumnCells, Part, tidy_name
from bayesreg.tables.columns.converting import ColumnReader
from bayesreg.tables.columns.history import ColumnHistory
from bayesreg.tables.saved.totals import Sums
from bayesreg.tables.table import Table


@dataclass
class Opener:
    """One table, not yet opened. `load` takes its options, and the names to look for in it."""

    load: Callable[[Table, Collection[str]], Part]
    table: Table
    keep: bool = False  # Whether to open it once for all passes.
    sought: frozenset[str] = frozenset()
    kept: Part | None = field(default=None, init=False)

    def __call__(self, sought: Collection[str]) -> Part:
        """Open the table. All the names sought so far count, so that each pass finds one header."""
        part, new = self.kept, set(sought) - self.sought
        self.sought |= new
        if part is None or any(part.find(name, ()) is None for name in new):
            part = self.load(self.table, self.sought)
        self.kept = part if self.keep else None
        return part

    def following(self, conventions: Conventions) -> "Opener":
        table = self.table.following(conventions)
        return self if table == self.table else replace(self, table=table)


@dataclass
class Reader:
    """A `Source` over tables that are opened one at a time, so that memory stays flat."""

    openers: Sequence[Opener]
    sought: Collection[str] = ()  # The columns of the model that the rows are for.
    response: Collection[str] = ()  # Those of them that its response is made of.
    needs_rows: bool = False  # Whether files without rows are a mistake.
    followed: Conventions = field(default_factory=Conventions)  # Those of the fit.
    histories: dict[tuple[str, Kind], ColumnHistory] = field(default_factory=dict)

    def openers_for(self, names: Collection[str]) -> Sequence[Opener]:
        """The tables, when only these columns are needed."""
        return self.openers

    @property
    def names(self) -> Sequence[str]:
        """The names of all the columns, spelled as the model does where only the case differs."""
        part = self.openers[0](self.sought)
        spellings = {part.find(name, self.sought): tidy_name(name) for name in self.sought}
        return [spellings.get(place, name) for place, name in enumerate(part.names)]

    @property
    def conventions(self) -> Conventions:
        """What the user stated for every one of its files, and the zones of the times read."""
        stated = [opener.table.conventions for opener in self.openers]
        zones = {name: x.zone for (name, _), x in self.histories.items() if x.zone is not None}
        return replace(Conventions.shared(stated), zones=zones)

    def chunks(self, wanted: Wanted) -> Iterator[pd.DataFrame]:
        """Yield the wanted columns as numbers, dates and labels, and check them before the last."""
        chunks = self.unchecked_chunks(wanted)
        held = next(chunks)
        for chunk in filter(len, chunks):
            if len(held):
                yield held
            held = chunk
        self.check_columns(wanted)
        if self.needs_rows and not len(held) and self.openers[0].table.path:
            raise BayesregError(f"{self.openers[0].table.path} has a header, but no rows.")
        yield held

    def check_columns(self, wanted: Wanted) -> None:
        """Refuse, or warn of, what only whole columns show."""
        table = self.openers[0].table
        for name, kind in wanted.items():
            column = f"Column {name!r}{table.where if len(self.openers) == 1 else ''}"
            self.histories[name, kind].check(column, table)

    def verbatim(self, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        """Yield columns as the user wrote them, with the same rows as `chunks`."""
        for part in (opener(names) for opener in self.openers_for(names)):
            for block in part.written(part.positions(names)):
                columns = zip(names, map(_as_kept, block.columns), strict=True)
                yield self._frame(part, block, dict(columns))

    def reduce[T](
        self, wanted: Wanted, summarise: Callable[[pd.DataFrame], T], merge: Callable[[T, T], T]
    ) -> T:
        """Summarise each chunk and merge the results, earlier rows first."""
        return in_tree(merge, map(summarise, self.chunks(wanted)))

    def unchecked_chunks(self, wanted: Wanted) -> Iterator[pd.DataFrame]:
        """The chunks, some perhaps empty, with `check_columns` left for later."""
        openers = self.openers_for(wanted)
        for key in wanted.items():
            self.histories.setdefault(key, ColumnHistory()).extremes = np.empty(0)
        with bar("Reading", len(openers)) as advance:
            for opener in openers:
                yield from self._read(opener({*self.sought, *wanted}), wanted, advance)

    def _read(
        self, part: Part, wanted: Wanted, advance: Callable[[float], None]
    ) -> Iterator[pd.DataFrame]:
        positions = part.positions(wanted, {*self.sought, *wanted})
        columns = list(map(partial(self._column, part), wanted.items(), positions))
        done, sums = 0.0, None if part.typed or part.table.totals == "keep" else Sums(list(wanted))
        for block in part.blocks(positions):
            pairs = zip(columns, block.columns, strict=True)
            values = {column.name: column.read(cells, block.rows) for column, cells in pairs}
            if sums:
                sums.add(list(values.values()), block.rows)
            values |= {marks_of(x.name): x.marks for x in columns if x.asked == "limit"}
            yield self._frame(part, block, values)
            advance(block.done - done)
            done = block.done
        if sums:
            sums.check(part.table, str(block.rows.name))

    def _column(self, part: Part, key: tuple[str, Kind], position: int) -> ColumnReader:
        name, history = key[0], self.histories[key]
        every_cell, zone = partial(self._every_cell, part, name), self.followed.zones.get(name)
        return ColumnReader(part, position, *key, history, zone, every_cell, name in self.response)

    def _every_cell(self, part: Part, name: str) -> Iterator[ColumnCells]:
        """A whole column. Frames are pieces of one table, but each file has its own notation."""
        frames = (opener([name]) for opener in self.openers_for([name]))
        for each in frames if part.typed else [part]:
            if each.typed == part.typed:
                yield from (block.columns[0] for block in each.blocks(each.positions([name])))

    def _frame(self, part: Part, block: Block, columns: dict[str, Any]) -> pd.DataFrame:
        rows = block.rows
        if len(self.openers) > 1 and part.table.where:
            numbers = pd.array(pa.array(rows.to_numpy()).cast(pa.string()), dtype="str")
            rows = pd.Index(numbers + part.table.where, name=rows.name)
        return pd.DataFrame(columns, index=rows, copy=False)


def in_tree[T](merge: Callable[[T, T], T], summaries: Iterator[T]) -> T:
    """Merge summaries of equally many chunks, since those that list levels or rows grow."""
    waiting: list[T] = []
    for count, summary in enumerate(summaries, 1):
        waiting.append(summary)
        while count % 2 == 0:
            waiting[-2:], count = [merge(*waiting[-2:])], count // 2
    return reduce(merge, waiting)


def _as_kept(cells: ColumnCells) -> Any:
    """Hand cells to pandas with no change of type, such as integers to floats around a null."""
    if not isinstance(cells, pa.Array):
        return cells
    if pa.types.is_dictionary(cells.type):
        return _as_kept(cells.dictionary_decode())
    if cells.type in (pa.string(), pa.large_string()):
        return pd.array(cells, dtype="str")
    return pd.arrays.ArrowExtensionArray(cells)
