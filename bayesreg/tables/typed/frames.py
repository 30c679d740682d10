"""Tables whose columns have types: frames in memory, and Parquet files."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesreg.errors import BayesregError
from bayesreg.tables import blocks
from bayesreg.tables.blocks import Block, ColumnCells, Part, spans, tidy_name
from bayesreg.tables.columns.cells import simplified
from bayesreg.tables.table import NO_OPTIONS, Table


@dataclass
class MemoryTable(Part):
    """A table in memory. `column` gives one by its place, so that the others are not touched."""

    column: Callable[[int], ColumnCells]
    keys: Sequence[Any]
    rows: pd.Index
    table: Table = NO_OPTIONS
    advice: str = ""

    def __post_init__(self) -> None:
        self.names = [tidy_name(key) for key in self.keys]

    def load(self, table: Table, _sought: Collection[str]) -> "MemoryTable":
        return replace(self, table=table)

    def blocks(self, positions: Sequence[int]) -> Iterator[Block]:
        columns = [self.column(position) for position in positions]
        for span in spans(length := len(self.rows)):
            done = span.stop / max(length, 1)
            yield Block(self.rows[span], [column[span] for column in columns], done)


def from_pandas(frame: pd.DataFrame) -> MemoryTable:
    rows = frame.index.to_flat_index().rename("row")
    return MemoryTable(lambda place: _cells(frame.iloc[:, place]), frame.columns.tolist(), rows)


def as_frame(data: Any) -> MemoryTable | None:
    """Wrap any table in memory; None if this is not one."""
    if isinstance(data, pd.DataFrame):
        return from_pandas(data)
    if isinstance(data, Mapping | pd.Series):
        return _from_columns(dict(data.items()))
    if isinstance(data, pa.Table | pa.RecordBatch):
        return MemoryTable(partial(_from_arrow, data), data.schema.names, _count(len(data)))
    if comes_from(data, "polars", "DataFrame"):
        return MemoryTable(lambda i: _cells(data.to_series(i)), data.columns, _count(len(data)))
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _from_columns({name: data[name] for name in data.dtype.names})
    if isinstance(data, list | tuple) and data and all(map(_is_row, data)):
        return from_pandas(pd.DataFrame([dict(row) for row in data]))
    return None


def comes_from(data: object, package: str, name: str) -> bool:
    """Recognise an optional package's class without importing the package."""
    kinds = type(data).__mro__
    return any(k.__name__ == name and k.__module__.partition(".")[0] == package for k in kinds)


def _count(length: int) -> pd.Index:
    return pd.RangeIndex(length, name="row")


def _is_row(row: object) -> bool:
    return isinstance(row, Mapping | pd.Series) and not any(
        pd.api.types.is_list_like(value) for _, value in row.items()
    )


def _from_columns(data: dict[Any, Any]) -> MemoryTable:
    """Read a dict of columns, in which a lone value stands for every row."""
    columns = {name: value for name, value in data.items() if pd.api.types.is_list_like(value)}
    if any(isinstance(column, pd.Series | Mapping) for column in columns.values()):
        try:
            return from_pandas(pd.DataFrame(data))  # pandas aligns them by their indexes.
        except (ValueError, TypeError) as error:
            raise BayesregError(f"These columns do not make a table: {error}.") from error
    columns = {name: _cells(column) for name, column in columns.items()}
    lengths = {len(column): name for name, column in columns.items()}
    if len(lengths) > 1:
        sizes = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise BayesregError(f"Every column needs the same number of values, but {sizes}.")
    length = next(iter(lengths), 1 if data else 0)
    cells = [columns[name] if name in columns else np.full(length, data[name]) for name in data]
    return MemoryTable(cells.__getitem__, list(data), _count(length))


def _cells(column: Any) -> ColumnCells:
    if isinstance(column, pd.Series | pd.Index):
        return column.values if isinstance(column.dtype, np.dtype) else column.array
    if isinstance(column, np.ma.MaskedArray):
        return np.array(column.tolist(), dtype=object)
    if isinstance(column, np.ndarray | pd.api.extensions.ExtensionArray):
        return column
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return simplified(column)
    if comes_from(column, "polars", "Series"):
        if any(name in str(column.dtype) for name in ("Object", "Int128")):  # Arrow has neither.
            return np.fromiter(column.to_list(), dtype=object)
        if comes_from(column.dtype, "polars", "Enum"):  # Polars 1 does not mark it as ordered.
            codes, levels = column.to_physical().to_arrow(), column.dtype.categories.to_arrow()
            return simplified(pa.DictionaryArray.from_arrays(codes, levels, ordered=True))
        return simplified(column.to_arrow())
    return _cells(pd.Series(list(column)))


def _from_arrow(table: pa.Table | pa.RecordBatch, column: int | str) -> ColumnCells:
    """Restore a pandas Categorical, whose order is the user's even when it is not `ordered`.

    Parquet keeps the order of text categories alone, and stores others as their plain values.
    """
    cells, schema = simplified(table.column(column)), table.schema
    if b"categorical" not in (schema.metadata or {}).get(b"pandas", b""):
        return cells
    kinds = {each["field_name"]: each["pandas_type"] for each in schema.pandas_metadata["columns"]}
    if kinds.get(schema.field(column).name) != "categorical":
        return cells
    return (
        cells.to_pandas().array if pa.types.is_dictionary(cells.type) else cells.dictionary_encode()
    )


class Parquet(Part):
    """A Parquet file, read a batch at a time however large its row groups are."""

    def __init__(self, file: Path, table: Table) -> None:
        if table.lines:
            raise BayesregError(
                f"{table.path} is a Parquet file, which has no lines. Leave out that option, or "
                "choose the rows in pandas."
            )
        self.file, self.table = file, table
        pa.array(pd.array([], "period[D]"))  # This makes pandas register its types with Arrow.
        with self._open() as parquet:
            self.schema = parquet.schema_arrow
        # A partitioned table keeps some columns in the names of its folders, like site=north.
        folders = (each.partition("=") for each in Path(table.path).parts[:-1] if "=" in each)
        self.partitions = {k: _partition(v) for k, _, v in folders if k not in self.schema.names}
        self.keys = [*self.schema.names, *self.partitions]
        self.names = [tidy_name(name) for name in self.keys]

    def _open(self) -> Any:
        from pyarrow.parquet import ParquetFile

        try:
            return ParquetFile(
                pa.OSFile(str(self.file)),
                pre_buffer=False,  # Without this and the next, whole row groups are held in memory.
                buffer_size=1 << 20,
                coerce_int96_timestamp_unit="us",  # In nanoseconds, Spark's far dates wrap around.
            )
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(error) from error

    def _damaged(self, error: Exception) -> BayesregError:
        return BayesregError(f"{self.table.path} is damaged or cut short: {error}")

    def blocks(self, positions: Sequence[int]) -> Iterator[Block]:
        keys = [self.keys[position] for position in positions if position < len(self.schema)]
        with self._open() as parquet:
            length, start = parquet.metadata.num_rows, 0
            batches = parquet.iter_batches(blocks.CHUNK_ROWS, columns=keys, use_threads=False)
            try:
                for batch in batches if length else [self.schema.empty_table()]:
                    rows = pd.RangeIndex(start, start := start + len(batch), name="row")
                    columns = [self._column(batch, position) for position in positions]
                    yield Block(rows, columns, start / max(length, 1))
            except (pa.ArrowException, OSError) as error:
                raise self._damaged(error) from error

    def _column(self, batch: pa.RecordBatch, position: int) -> ColumnCells:
        if (key := self.keys[position]) in self.partitions:
            return pa.repeat(self.partitions[key], len(batch))
        return _from_arrow(batch, key)


def _partition(text: str) -> pa.Scalar:
    """The value in a folder's name."""
    if text == "__HIVE_DEFAULT_PARTITION__":
        return pa.scalar(None, pa.float64())
    if re.fullmatch(r"-?(?:0|[1-9]\d{0,17})(\.\d+)?", text):
        return pa.scalar(float(text) if "." in text else int(text))
    return pa.scalar(unquote(text))
