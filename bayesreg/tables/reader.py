"""Reading one table or several as chunks of checked columns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import Any

import pandas as pd
import pyarrow as pa

from bayesreg.common.progress import bar
from bayesreg.specification.source import Conventions, Kind, Wanted
from bayesreg.tables.blocks import Block, Cells, Part
from bayesreg.tables.columns import Column, Findings
from bayesreg.tables.layout import Sums


class Reader:
    """A `Source` over tables that are opened one at a time, so that memory stays flat."""

    def __init__(self, openers: Sequence[Callable[[], Part]]) -> None:
        self.openers = openers
        self.findings: dict[tuple[str, Kind], Findings] = {}

    @property
    def names(self) -> Sequence[str]:
        """The names of all the columns, as the first table has them."""
        return self.openers[0]().names

    @property
    def conventions(self) -> Conventions:
        """What the user stated for every one of its files."""
        tables = [getattr(opener, "table", None) for opener in self.openers]
        stated = [
            Conventions(table.missing, table.label_case) if table else Conventions()
            for table in tables
        ]
        joined = reduce(Conventions.joined, stated)
        return Conventions(
            joined.missing if all(each.missing for each in stated) else None,
            joined.label_case if all(each.label_case for each in stated) else None,
        )

    def chunks(self, wanted: Wanted) -> Iterator[pd.DataFrame]:
        """Yield the wanted columns as numbers, dates and labels."""
        return _nonempty(self._convert(wanted))

    def verbatim(self, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        """Yield columns as the user wrote them, with the same rows as each of `chunks`."""
        return _nonempty(
            self._frame(part, block, dict(zip(names, map(_as_kept, block.columns), strict=True)))
            for part in (opener() for opener in self.openers)
            for block in part.written(part.positions(names))
        )

    def reduce[T](
        self, wanted: Wanted, summarise: Callable[[pd.DataFrame], T], merge: Callable[[T, T], T]
    ) -> T:
        """Summarise each chunk and merge the results, earlier rows first."""
        return reduce(merge, map(summarise, self.chunks(wanted)))

    def _convert(self, wanted: Wanted) -> Iterator[pd.DataFrame]:
        findings = {key: self.findings.get(key) or Findings() for key in wanted.items()}
        self.findings |= findings
        with bar("Reading", len(self.openers)) as advance:
            for opener in self.openers:
                part, done = opener(), 0.0
                columns = [Column(part, *key, found) for key, found in findings.items()]
                table = part.style.table
                sums = Sums() if table and not part.style.typed and table.totals != "keep" else None
                for block in part.blocks(part.positions(list(wanted))):
                    values = {
                        column.name: column.read(cells, block.rows)
                        for column, cells in zip(columns, block.columns, strict=True)
                    }
                    if sums:
                        sums.add(values, block.rows)
                    yield self._frame(part, block, values)
                    advance(block.done - done)
                    done = block.done
                if sums and table:
                    sums.check(table)

    def _frame(self, part: Part, block: Block, columns: dict[str, Any]) -> pd.DataFrame:
        rows = block.rows
        if len(self.openers) > 1 and part.where:
            numbers = pd.array(pa.array(rows.to_numpy()).cast(pa.string()), dtype="str")
            rows = pd.Index(numbers + part.where, name=rows.name)
        return pd.DataFrame(columns, index=rows, copy=False)


def _as_kept(cells: Cells) -> Any:
    """Hand cells to pandas with no change of type, such as integers to floats around a null."""
    if not isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells
    if pa.types.is_dictionary(cells.type):
        return cells.to_pandas().array
    if cells.type in (pa.string(), pa.large_string()):
        return pd.array(cells, dtype="str")
    return pd.arrays.ArrowExtensionArray(cells)


def _nonempty(chunks: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Pass on the chunks that have rows or, if none has, one that has not."""
    found = False
    for chunk in chunks:
        if len(chunk):
            found = True
            yield chunk
    if not found:
        yield chunk
