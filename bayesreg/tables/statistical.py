"""The files of SPSS, Stata, SAS and R, which are read whole into memory."""

import bz2
import gzip
import lzma
import re
import warnings
import zlib
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.errors import BayesregError, listing, refusing
from bayesreg.specification.source import Kind
from bayesreg.tables.blocks import ColumnCells
from bayesreg.tables.frames import MemoryTable, from_pandas
from bayesreg.tables.labels import as_label
from bayesreg.tables.table import Table, option

# How each format starts: its program, and the library's function that reads it.
_FORMATS = {
    rb"\$FL[23]": ("SPSS", "read_sav"),
    rb".{40}ASCII SPSS PORT FILE": ("SPSS", "read_por"),
    rb"<stata_dta>|[h-s][\x01\x02]\x01": ("Stata", "read_dta"),
    rb"\x00{12}\xc2\xea\x81\x60": ("SAS", "read_sas7bdat"),
    rb"HEADER RECORD\*{7}LIB": ("SAS", "read_xport"),
    rb"X\n\x00\x00\x00[\x02\x03]|A\n[23]\n\d{6}\n\d{6}\n": ("R", "read_rds"),
    rb"RD[XA][23]\n": ("R", "read_rda"),
}
_COMPRESSIONS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma}

type ValueLabels = dict[str, dict[Any, str]]
"""For some columns, the label of each code."""


def statistical_format(file: Path, start: bytes) -> tuple[str, str] | None:
    """The entry of `_FORMATS` for a file that starts with these bytes. R compresses its files."""
    for magic, compression in _COMPRESSIONS.items():
        if start.startswith(magic):
            damaged = OSError, EOFError, lzma.LZMAError, zlib.error
            with suppress(*damaged), compression.open(file) as contents:
                start = contents.read(len(start))
    return next((_FORMATS[each] for each in _FORMATS if re.match(each, start, re.DOTALL)), None)


class StatisticalFile(MemoryTable):
    """A table whose declared missing values are gaps, and whose labelled codes are categories."""

    def __init__(self, file: Path, table: Table, program: str, function: str) -> None:
        failure = f"Cannot read {table.path}, which was saved by {program}"
        # A damaged file can fail anywhere in these libraries.
        with (
            refusing(failure, Exception, "Save it again from there, or as CSV."),
            refusing(failure, ImportError, "Install bayesreg[formats]."),
        ):
            read = _read_r if program == "R" else _read_with_readstat
            frame, self.value_labels = read(file, table, function)
        held = from_pandas(frame.reset_index(drop=True))
        super().__init__(held.column, held.keys, held.rows, table)

    def for_use(
        self, cells: ColumnCells, rows: pd.Index, position: int, kind: Kind, is_response: bool
    ) -> ColumnCells:
        """Codes stay numbers where a number is needed, or where only some of them have labels."""
        labels = self.value_labels.get(self.keys[position])
        if not labels or kind == "number":
            return cells
        gaps = {as_label(each) for each in self.table.missing or ()}
        codes = sorted(pd.Series(self.column(position)).dropna().unique())
        codes = [code for code in codes if as_label(code) not in gaps]
        if kind == "any" and not all(code in labels for code in codes):
            return cells
        named = {code: labels.get(code) or as_label(code) for code in codes}
        levels = list(dict.fromkeys(named.values()))
        return pd.Categorical(pd.Series(cells).map(named), levels, ordered=True)


def _read_with_readstat(
    file: Path, table: Table, function: str
) -> tuple[pd.DataFrame, ValueLabels]:
    import pyreadstat

    encoding = {"encoding": table.encoding} if table.encoding else {}
    frame, metadata = getattr(pyreadstat, function)(str(file), **encoding)
    return frame, metadata.variable_value_labels


def _read_r(file: Path, table: Table, function: str) -> tuple[pd.DataFrame, ValueLabels]:
    import rdata

    constructors = {
        **rdata.conversion.DEFAULT_CLASS_MAP,
        "Date": partial(_r_times, unit="D"),
        "POSIXct": partial(_r_times, unit="s"),
        "haven_labelled": _r_labelled,
        "integer64": lambda values, _: np.full(len(values), object()),  # Refused if it is used.
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of the file's name, and of classes such as a tibble's.
        contents = getattr(rdata, function)(
            file, constructor_dict=constructors, default_encoding=table.encoding or "utf-8"
        )
    objects = contents if isinstance(contents, dict) else {"": contents}
    frames = {str(name): each for name, each in objects.items() if isinstance(each, pd.DataFrame)}
    if not frames:
        raise BayesregError(f"There is no data frame in {table.path}. Save one with saveRDS.")
    if len(frames) > 1 and table.sheet not in frames:
        raise BayesregError(
            f"There are the data frames {listing(frames)} in {table.path}. "
            f"Choose one, as in {option('sheet', next(iter(frames)))}."
        )
    return frames.get(table.sheet or "", next(iter(frames.values()))), {}


def _r_times(values: Any, attributes: dict[str, Any], unit: str) -> Any:
    """R counts days or seconds from 1970. Times that name no zone are shown in UTC."""
    times = pd.to_datetime(np.ma.filled(values.astype(float), np.nan), unit=unit, utc=unit == "s")
    zone = next(iter(attributes.get("tzone", ())), "")
    return (times.tz_convert(str(zone)) if zone and unit == "s" else times).array


def _r_labelled(values: Any, attributes: dict[str, Any]) -> Any:
    """A column that haven brought to R from one of the other programs."""
    codes = pd.Series(np.ma.asarray(values).tolist())
    codes = codes.mask(codes.isin(np.asarray(attributes.get("na_values", ()))))
    if "na_range" in attributes:
        codes = codes.mask(codes.between(*attributes["na_range"]))
    labels = attributes.get("labels")
    named = {} if labels is None else {code: str(name) for name, code in labels.to_series().items()}
    if not codes.dropna().isin(named).all():
        return codes.array
    levels = dict.fromkeys(named[code] for code in sorted(named))
    return pd.Categorical(codes.map(named), list(levels), ordered=True)
