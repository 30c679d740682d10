"""Bringing the cells of any library to a few plain Arrow types."""

from collections.abc import Callable
from contextlib import suppress
from datetime import date
from decimal import Decimal
from numbers import Real
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from bayesreg.tables.blocks import ColumnCells
from bayesreg.tables.labels import as_label

_NUMBER_TYPES = (Real, Decimal, np.bool_)
_TRUTH_TYPES = {bool, np.bool_}


def to_arrow(cells: ColumnCells, *, as_labels: bool = False) -> pa.Array:
    """One Arrow array. Raises TypeError, ValueError or Arrow's error if there can be none."""
    if isinstance(cells, pd.arrays.SparseArray):
        cells = np.asarray(cells)
    if isinstance(cells, np.ndarray) and cells.dtype.kind == "O":
        return _from_objects(cells, as_label if as_labels else _spell)
    if isinstance(cells, np.ndarray) and cells.dtype.kind == "M":
        cells = cells.astype("datetime64[us]")  # Arrow has no unit of months, or of hours.
    if not isinstance(cells, pa.Array | pa.ChunkedArray):
        cells = pa.array(cells, from_pandas=True)
    return simplified(cells)


def simplified(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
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
        values, ordered = simplified(cells.dictionary), cells.type.ordered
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
