"""Tables whose columns have types, in memory or in Parquet, and their cells as plain Arrow."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.api.extensions import ExtensionArray

from bayesreg.errors import BayesregError, refusing
from bayesreg.specification.source import Kind
from bayesreg.tables import blocks
from bayesreg.tables.blocks import Block, ColumnCells, Part, spans, tidy_name
from bayesreg.tables.labels import as_label
from bayesreg.tables.table import NO_OPTIONS, Table

_NUMBER_TYPES = (Real, Decimal, np.bool_)
_TRUTH_TYPES = {bool, np.bool_}


@dataclass
class MemoryTable(Part):
    """A table in memory. `column` gives one by its place, so that the others are not touched."""

    column: Callable[[int], ColumnCells]
    keys: Sequence[Any]
    rows: pd.Index
    table: Table = NO_OPTIONS
    advice: str = ""

    def __post_init__(self) -> None:
        self.names, self.rows = list(map(tidy_name, self.keys)), self.rows.rename("row")

    def blocks(self, positions: Sequence[int]) -> Iterator[Block]:
        columns = [self.column(position) for position in positions]
        for span in spans(length := len(self.rows)):
            done = span.stop / max(length, 1)
            yield Block(self.rows[span], [column[span] for column in columns], done)


def from_pandas(frame: pd.DataFrame) -> MemoryTable:
    keys, rows = frame.columns.tolist(), frame.index.to_flat_index()
    return MemoryTable(lambda place: _cells(frame.iloc[:, place]), keys, rows)


def as_frame(data: Any) -> MemoryTable | None:
    """Wrap any table in memory; None if this is not one."""
    if isinstance(data, pd.DataFrame):
        return from_pandas(data)
    if isinstance(data, Mapping | pd.Series):
        return _from_columns(dict(data.items()))
    if isinstance(data, pa.Table | pa.RecordBatch):
        return MemoryTable(partial(_from_arrow, data), data.schema.names, pd.RangeIndex(len(data)))
    if comes_from(data, "polars", "DataFrame"):
        return MemoryTable(lambda i: _cells(data[:, i]), data.columns, pd.RangeIndex(len(data)))
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _from_columns({name: data[name] for name in data.dtype.names})
    if isinstance(data, list | tuple) and data and all(map(_is_row, data)):
        return from_pandas(pd.DataFrame([dict(row) for row in data]))
    return None


def comes_from(data: object, package: str, name: str) -> bool:
    """Recognise an optional package's class without importing the package."""
    kinds = type(data).__mro__
    return any(k.__name__ == name and k.__module__.partition(".")[0] == package for k in kinds)


def _is_row(row: object) -> bool:
    return isinstance(row, Mapping | pd.Series) and not any(
        pd.api.types.is_list_like(value) for _, value in row.items()
    )


def _from_columns(data: dict[Any, Any]) -> MemoryTable:
    """Read a dict of columns, in which a lone value stands for every row."""
    columns = {name: value for name, value in data.items() if pd.api.types.is_list_like(value)}
    if any(isinstance(column, pd.Series | Mapping) for column in columns.values()):
        with refusing("These columns do not make a table", (ValueError, TypeError)):
            return from_pandas(pd.DataFrame(data))  # pandas aligns them by their indexes.
    columns = {name: _cells(column) for name, column in columns.items()}
    lengths = {len(column): name for name, column in columns.items()}
    if len(lengths) > 1:
        sizes = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise BayesregError(f"Every column needs the same number of values, but {sizes}.")
    length = next(iter(lengths), 1 if data else 0)
    cells = [columns[name] if name in columns else np.full(length, data[name]) for name in data]
    return MemoryTable(cells.__getitem__, list(data), pd.RangeIndex(length))


def _cells(column: Any) -> ColumnCells:
    if isinstance(column, pd.Series | pd.Index):
        return column.values if isinstance(column.dtype, np.dtype) else column.array
    if isinstance(column, np.ma.MaskedArray):
        return np.array(column.tolist(), dtype=object)
    if isinstance(column, np.ndarray | ExtensionArray | pa.Array | pa.ChunkedArray):
        return column
    if comes_from(column, "polars", "Series"):
        if any(name in str(column.dtype) for name in ("Object", "Int128")):  # Arrow has neither.
            return np.fromiter(column.to_list(), dtype=object)
        if comes_from(column.dtype, "polars", "Enum"):  # Polars 1 does not mark it as ordered.
            codes, levels = column.to_physical().to_arrow(), column.dtype.categories.to_arrow()
            return pa.DictionaryArray.from_arrays(codes, levels, ordered=True)
        return column.to_arrow()
    return _cells(pd.Series(list(column)))


def _from_arrow(table: pa.Table | pa.RecordBatch, column: int | str) -> ColumnCells:
    """Restore a pandas Categorical, whose order is the user's even when it is not `ordered`.

    Parquet keeps the order of text categories alone, and stores others as their plain values.
    """
    cells, schema = _simplified(table.column(column)), table.schema
    if b"categorical" not in (schema.metadata or {}).get(b"pandas", b""):
        return cells
    kinds = {each["field_name"]: each["pandas_type"] for each in schema.pandas_metadata["columns"]}
    if kinds.get(schema.field(column).name) != "categorical":
        return cells
    is_coded = pa.types.is_dictionary(cells.type)
    return cells.to_pandas().array if is_coded else cells.dictionary_encode()


def to_arrow(cells: ColumnCells, kind: Kind = "any") -> pa.Array:
    """One Arrow array. Raises TypeError, ValueError or Arrow's error if there can be none.

    Categories become a dictionary, which is `ordered` if their order counts as declared.
    """
    if isinstance(cells, pd.Categorical) and kind != "number":
        levels, codes = cells.categories, pa.array(cells.codes, mask=cells.codes < 0)
        if levels.dtype.kind not in "iuM" and levels.dtype != "str":
            levels = levels.map(as_label)
        declared = cells.ordered or kind != "ordered"
        cells = pa.DictionaryArray.from_arrays(codes, pa.array(levels), ordered=declared)
    if isinstance(cells, pd.Categorical | pd.arrays.SparseArray):
        cells = np.asarray(cells)
    if isinstance(cells, np.ndarray) and cells.dtype.kind == "O":
        return _from_objects(cells, as_label if kind == "label" else _spell)
    if isinstance(cells, np.ndarray) and cells.dtype.kind == "M":
        cells = cells.astype("datetime64[us]")  # Arrow has no unit of months, or of hours.
    if not isinstance(cells, pa.Array | pa.ChunkedArray):
        cells = pa.array(cells, from_pandas=True)
    cells = _simplified(cells)
    is_coded = pa.types.is_dictionary(cells.type)
    return cells.dictionary_decode() if is_coded and kind == "number" else cells


def _simplified(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The same values in one array, without the types that few of Arrow's functions take."""
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    if cells.type == pa.uuid():
        return pa.array([each and str(each) for each in cells.to_pylist()], pa.string())
    if getattr(cells.type, "extension_name", "") in ("pandas.period", "pandas.interval"):
        values = cells.type.to_pandas_dtype().__from_arrow__(cells)
        return pa.array(
            values.to_timestamp() if "period" in str(cells.type) else values.astype("str")
        )
    if pa.types.is_decimal(cells.type) and cells.type.bit_width < 128:
        return cells.cast(pa.decimal128(cells.type.precision, cells.type.scale))
    if pa.types.is_dictionary(cells.type):
        values, ordered = _simplified(cells.dictionary), cells.type.ordered
        return pa.DictionaryArray.from_arrays(cells.indices, values, ordered=ordered, safe=False)
    return cells.cast(pa.string()) if cells.type == pa.string_view() else cells


def _from_objects(cells: NDArray[np.object_], spell: Callable[[Any], str]) -> pa.Array:
    """Give Python objects the one type that suits them all, which is text for a mixture."""
    missing = pd.isna(cells)
    kinds = set(map(type, cells[~missing]))
    cells = np.where(missing, None, cells)  # type: ignore[call-overload]
    if kinds <= {str} or kinds == {bool} or kinds == {int}:
        with suppress(OverflowError):
            return pa.array(cells)
    if all(issubclass(kind, date | np.datetime64) for kind in kinds):
        with suppress(ValueError):  # Times in several zones are read from their text.
            return pa.array(pd.to_datetime(cells), from_pandas=True)
    if spell is not as_label:
        # A TRUE among numbers is a stray word, as it is in a text file.
        mixes_truths = bool(kinds & _TRUTH_TYPES and kinds - _TRUTH_TYPES)
        if all(issubclass(kind, _NUMBER_TYPES) for kind in kinds) and not mixes_truths:
            return pa.array(cells.astype(np.float64), from_pandas=True)
    if not all(issubclass(kind, (str, date, UUID, *_NUMBER_TYPES)) for kind in kinds):
        raise TypeError(kinds)
    return pa.array([None if cell is None else spell(cell) for cell in cells], pa.string())


def _spell(cell: object) -> str:
    """Write a number as 15e-1, which is the same whatever the decimal mark of the text around."""
    if isinstance(cell, str | date):
        return str(cell)
    whole, point, fraction = as_label(cell).partition(".")
    return f"{whole}{fraction}e-{len(fraction)}" if point else whole


class Parquet(Part):
    """A Parquet file, read a batch at a time however large its row groups are."""

    def __init__(self, file: Path, table: Table) -> None:
        self.file, self.table = file, table
        pa.array(pd.array([], "period[D]"))  # This makes pandas register its types with Arrow.
        with self._open() as parquet:
            self.schema = parquet.schema_arrow
        # A partitioned table keeps some columns in the names of its folders, like site=north.
        folders = (each.partition("=") for each in Path(table.path).parts[:-1] if "=" in each)
        self.partitions = {k: _partition(v) for k, _, v in folders if k not in self.schema.names}
        self.keys = [*self.schema.names, *self.partitions]
        self.names = [tidy_name(name) for name in self.keys]

    @contextmanager
    def _open(self) -> Iterator[Any]:
        from pyarrow.parquet import ParquetFile

        try:
            with ParquetFile(
                pa.OSFile(str(self.file)),
                pre_buffer=False,  # Without this and the next, whole row groups are held in memory.
                buffer_size=1 << 20,
                coerce_int96_timestamp_unit="us",  # In nanoseconds, Spark's far dates wrap around.
            ) as parquet:
                yield parquet
        except (pa.ArrowException, OSError) as error:
            raise BayesregError(f"{self.table.path} is damaged or cut short: {error}") from error

    def blocks(self, positions: Sequence[int]) -> Iterator[Block]:
        keys = [self.keys[position] for position in positions if position < len(self.schema)]
        with self._open() as parquet:
            length, start = parquet.metadata.num_rows, 0
            batches = parquet.iter_batches(blocks.CHUNK_ROWS, columns=keys, use_threads=False)
            for batch in batches if length else [self.schema.empty_table()]:
                rows = pd.RangeIndex(start, start := start + len(batch), name="row")
                columns = [self._column(batch, position) for position in positions]
                yield Block(rows, columns, start / max(length, 1))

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
