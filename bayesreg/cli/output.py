"""Writing a table a chunk at a time, as CSV or Parquet."""

import io
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesreg.cli.terminal import harmless
from bayesreg.common.atomic import replacing
from bayesreg.errors import BayesregError, refusing
from bayesreg.tables import notation
from bayesreg.tables.frames import to_arrow

_FORMULA = r"(?s)[\t\r].*|\s*[-=+@＝＋－＠].*"
# A sign before digits alone is a number in any notation, and a lone sign runs nothing.
_HARMLESS = r" *(?:[-+][\d.,]*(?:\d[eE][-+]?\d+)?|-inf) *"
_OTHER_FORMATS = re.compile(r"\.(xls[xmb]?|ods|json|feather|arrow|zip|html?|fit|toml)$")


def write_table(chunks: Iterable[pd.DataFrame], path: str | Path | None) -> None:
    """Write one chunk or more, without their indexes, to a file or else to standard output.

    The name chooses the format: .parquet, .tsv, or otherwise CSV, with .gz to compress text. The
    file is replaced only once it is whole. In text, a cell that a spreadsheet would run as a
    formula gets an apostrophe in front, which is how spreadsheets mark text.

    >>> write_table([pd.DataFrame({"note": ["=1+1", "-2"], "mean": [-0.5, None]})], None)
    note,mean
    '=1+1,-0.5
    -2,
    """
    if path is None or path == "-":
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="\n")  # Whatever the locale.
        for text in _as_text(chunks, ","):
            print(harmless(text) if sys.stdout.isatty() else text, end="", flush=True)
        return
    name = Path(path).name.lower()
    if _OTHER_FORMATS.search(name):
        raise BayesregError(f"Cannot write {path} in that format. End it with .csv or .parquet.")
    with replacing(path) as temporary:
        if name.endswith((".parquet", ".pq")):
            _write_parquet(chunks, temporary)
            return
        delimiter = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
        with pa.output_stream(temporary, "gzip" if name.endswith(".gz") else None) as file:
            file.writelines(map(str.encode, _as_text(chunks, delimiter)))


def _as_text(chunks: Iterable[pd.DataFrame], delimiter: str) -> Iterator[str]:
    for number, chunk in enumerate(chunks):
        if number == 0:
            names = _as_cells(pd.Series(chunk.columns.map(str), dtype="str")).to_pylist()
            yield f"{delimiter.join(names)}\n"
        columns = [_as_cells(column) for _, column in chunk.items()]
        lines = pc.binary_join_element_wise(*columns, delimiter).to_pylist()
        # A row of one empty cell must not be mistaken for a blank line.
        yield "".join((line or '""') + "\n" for line in lines)


def _as_cells(column: pd.Series) -> pa.Array:
    """Spell a column for CSV; numbers get the fewest digits that read back exactly."""
    if column.dtype.kind in "fiu":
        return _array(column).cast(pa.string()).fill_null("")
    text = _array(column.astype("str").where(column.notna())).cast(pa.string()).fill_null("")
    runs = notation.matches(text, _FORMULA) & ~notation.matches(text, _HARMLESS)
    text = pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    # Semicolons too, since a spreadsheet in another locale starts a new cell there.
    return pc.if_else(notation.matches(text, r'(?s).*[",;\t\r\n].*'), quoted, text)


def _array(column: pd.Series) -> pa.Array:
    try:
        return to_arrow(column.array, "number")  # Each chunk may have its own categories.
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # A mixture, as from files of several types.
        return to_arrow(column.astype("str").array)


def _write_parquet(chunks: Iterable[pd.DataFrame], path: Path) -> None:
    from pyarrow.parquet import ParquetWriter

    tables = (
        pa.table([_array(column) for _, column in chunk.items()], list(map(str, chunk.columns)))
        for chunk in chunks
    )
    first = next(tables)
    # A column with no values yet is given the one type that any later value can take.
    schema = pa.schema(f.with_type(pa.string()) if f.type == pa.null() else f for f in first.schema)
    failure = "A column changes its type midway, which Parquet cannot hold"
    with pa.OSFile(str(path), "wb") as file, ParquetWriter(file, schema) as writer:
        for table in chain([first], tables):
            with refusing(failure, (pa.ArrowInvalid, pa.ArrowNotImplementedError), "Write CSV."):
                writer.write_table(table.cast(schema))
