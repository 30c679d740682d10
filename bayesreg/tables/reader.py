"""Reading one table or several as chunks of checked columns."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesreg.common.progress import bar
from bayesreg.errors import BayesregError, refusing
from bayesreg.specification.source import STATED, Conventions, Kind, Wanted, marks_of
from bayesreg.tables.blocks import Block, ColumnCells, Part, tidy_name
from bayesreg.tables.columns import ColumnReader
from bayesreg.tables.frames import MemoryTable, Parquet, to_arrow
from bayesreg.tables.history import ColumnHistory
from bayesreg.tables.saved.body import Sums
from bayesreg.tables.saved.text import TextFile
from bayesreg.tables.saved.workbooks import Sheet
from bayesreg.tables.statistical import StatisticalFile, statistical_format
from bayesreg.tables.table import Table


@dataclass
class Opener:
    """One table, not yet opened: a file, a frame, or a function that gives a frame."""

    origin: Path | MemoryTable | Callable[[], MemoryTable]
    table: Table
    keep: bool = False  # Whether to open it once for all passes.
    sought: frozenset[str] = frozenset()
    kept: Part | None = field(default=None, init=False)

    def __call__(self, sought: Collection[str]) -> Part:
        """Open the table. All the names sought so far count, so that each pass finds one header."""
        part, new = self.kept, set(sought) - self.sought
        self.sought |= new
        if part is None or any(part.find(name, ()) is None for name in new):
            part = self._open()
        table = self.table
        chosen = table.lines or table.skip or table.header is not None or table.totals == "drop"
        if part.typed and chosen:
            raise BayesregError(
                f"{table.path or 'A frame'} has no lines, so header, lines, skip and totals "
                "do not apply. Leave them out, and choose its rows in pandas."
            )
        self.kept = part if self.keep else None
        return part

    def following(self, conventions: Conventions) -> "Opener":
        """With a fit's conventions for the options that are left alone."""
        unstated = (name for name in STATED if getattr(self.table, name) is None)
        table = replace(self.table, **{name: getattr(conventions, name) for name in unstated})
        return self if table == self.table else replace(self, table=table)

    def _open(self) -> Part:
        """A file's first bytes tell its format, whatever its name."""
        origin, table = self.origin, self.table
        if not isinstance(origin, Path):
            return replace(origin() if callable(origin) else origin, table=table)
        with refusing(f"Cannot read {table.path}", OSError), origin.open("rb") as file:
            start = file.read(64)
        if start.startswith(b"PAR1") and not start[4:5].decode("latin-1").isprintable():
            return Parquet(origin, table)
        if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return Sheet(origin, table, self.sought)
        if found := statistical_format(origin, start):
            return StatisticalFile(origin, table, *found)
        return TextFile(origin, table, self.sought)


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
    def files(self) -> dict[Path, str]:
        """The files among the tables, each with the name that the user gave."""
        return {x.origin: str(x.table.path) for x in self.openers if isinstance(x.origin, Path)}

    @property
    def allows_repeats(self) -> bool:
        return any(each.table.allow_repeats for each in self.openers)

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
            for block in part.blocks(part.positions(names)):
                # In Arrow's types, integers stay integers around a null.
                kept = (pd.arrays.ArrowExtensionArray(to_arrow(x, "number")) for x in block.columns)
                yield self._frame(part, block, dict(zip(names, kept, strict=True)))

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
        columns = [self._column(part, name, kind) for name, kind in wanted.items()]
        done, sums = 0.0, None if part.typed or part.table.totals == "keep" else Sums(list(wanted))
        for block in part.blocks(positions):
            values = {}
            for column, position, cells in zip(columns, positions, block.columns, strict=True):
                cells = part.for_use(cells, block.rows, position, column.kind, column.is_response)
                values[column.name] = column.read(cells, block.rows)
            if sums:
                sums.add(values.values(), block.rows)
            values |= {marks_of(x.name): x.marks for x in columns if x.asked == "limit"}
            yield self._frame(part, block, values)
            advance(block.done - done)
            done = block.done
        if sums:
            sums.check(part.table, str(block.rows.name))

    def _column(self, part: Part, name: str, kind: Kind) -> ColumnReader:
        def every_cell() -> Iterator[ColumnCells]:
            """Frames are pieces of one table, but each saved file has its own notation."""
            others = (opener([name]) for opener in self.openers_for([name]))
            for each in (x for x in others if x.typed) if part.typed else [part]:
                [position] = each.positions([name])
                for rows, [cells], _ in each.blocks([position]):
                    yield each.for_use(cells, rows, position, "number", is_response=False)

        history, zone = self.histories[name, kind], self.followed.zones.get(name)
        return ColumnReader(part, name, kind, history, zone, every_cell, name in self.response)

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
