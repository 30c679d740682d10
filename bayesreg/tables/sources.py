"""Opening whatever the user calls data as a source of chunks."""

import glob
import os
import pickle
import re
import shutil
import sys
import tempfile
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesreg.common.progress import bar
from bayesreg.errors import BayesregError, refusing, suggestion
from bayesreg.specification.source import Conventions
from bayesreg.tables.frames import MemoryTable, as_frame, comes_from, from_pandas
from bayesreg.tables.reader import Opener, Reader
from bayesreg.tables.table import NO_OPTIONS, Table


def open_source(data: Any) -> Reader:
    """Open data as a `Source`.

    Standard input and iterators can be consumed only once, so open them once and pass the source
    around: opening a source returns it.

    >>> source = open_source({"dose": [1, 2], "site": ["north", "south"]})
    >>> next(source.chunks({"dose": "label"}))["dose"].tolist()
    ['1', '2']
    """
    if isinstance(data, Reader):
        return data
    data, options = _unwrapped(data, NO_OPTIONS)
    if comes_from(data, "dask", "DataFrame") or comes_from(data, "dask_expr", "DataFrame"):
        from bayesreg.tables.cluster import SpreadReader

        names = from_pandas(pd.DataFrame(columns=data.columns))
        return SpreadReader([Opener(names, options)], frame=data)
    if comes_from(data, "polars", "LazyFrame"):
        return Reader(_collected(data, options))
    if frame := as_frame(data):
        return Reader([Opener(frame, options)])
    is_stream = isinstance(data, Iterator | pa.RecordBatchReader) and not hasattr(data, "tell")
    items = data if is_stream or isinstance(data, list | tuple) else [data]
    openers = list(_openers(items, options, Spool.new() if is_stream else None))
    if not openers:
        raise BayesregError("The data hold no tables. If this is an iterator, it may be used up.")
    openers[0].keep = len(openers) == 1
    return Reader(openers)


def open_following(conventions: Conventions, data: Any, sought: Collection[str] = ()) -> Reader:
    """Open data for a model that uses the columns `sought`, under the conventions of its fit.

    A file's own options come first.
    """
    source = open_source(data)
    openers, sought = [x.following(conventions) for x in source.openers], sought or source.sought
    return replace(source, openers=openers, sought=sought, followed=conventions, histories={})


def _unwrapped(data: Any, options: Table) -> tuple[Any, Table]:
    """Data and their options, which are those given here unless a `Table` states others."""
    return (data.path, replace(data, path="")) if isinstance(data, Table) else (data, options)


def _collected(lazy: Any, options: Table) -> list[Opener]:
    """Run a Polars query once, since another run may give its rows in another order."""

    def spooled(query: Any, advice: str = "") -> list[Opener]:
        batches = chain([query.clear().collect()], query.collect_batches())
        return list(_openers(batches, options, Spool.new(), advice))

    try:
        return spooled(lazy)
    except BayesregError:
        raise
    except Exception as error:  # A query can run the user's own functions.
        failure = f"Polars cannot compute the query: {error}"
    names, sound = lazy.collect_schema().names(), []
    for name in names:
        with suppress(Exception):
            deque(lazy.select(name).collect_batches(), maxlen=0)
            sound.append(name)
    if len(sound) in (0, len(names)):
        raise BayesregError(failure)
    return spooled(lazy.select(sound), f" {failure}")


def _openers(
    items: Iterable[object], options: Table, spool: "Spool | None", advice: str = ""
) -> Iterator[Opener]:
    """`advice` says why the tables lack some columns."""
    with bar("Reading") as advance:
        for item, table in (_unwrapped(each, options) for each in items):
            if isinstance(item, str | os.PathLike):
                yield from _files(replace(table, path=item))
            elif frame := as_frame(item):
                yield Opener(spool.add(frame, advice) if spool else frame, table)
                advance()
            else:
                raise BayesregError(
                    f"Cannot read data of type {type(item).__name__}. Give a pandas, Polars, Arrow "
                    "or Dask table, a dict of named columns, a file's path, or a list or iterator "
                    "of tables."
                )


class Spool(Path):
    """A private temporary file, for what can be read only once. It goes when its source goes."""

    @classmethod
    def new(cls) -> "Spool":
        handle, name = tempfile.mkstemp(prefix="bayesreg-")
        os.close(handle)
        weakref.finalize(spool := cls(name), Path(name).unlink, missing_ok=True)
        return spool

    @contextmanager
    def appending(self) -> Iterator[IO[bytes]]:
        failure = f"Cannot keep a copy of the data in {self.parent}"
        advice = "Set TMPDIR to a folder with room for it."
        with refusing(failure, OSError, advice), self.open("ab") as file:
            yield file

    def add(self, frame: MemoryTable, advice: str) -> Callable[[], MemoryTable]:
        # Pickle keeps every column's type as it is, and reads back only what was written here.
        columns = []
        for position in range(len(frame.names)):
            try:
                columns.append(pickle.dumps(frame.column(position), pickle.HIGHEST_PROTOCOL))
            except Exception:  # Whatever it holds, a column is refused only if it is used.
                columns.append(pickle.dumps(np.full(len(frame.rows), object())))
        with self.appending() as file:
            offset = file.tell()
            pickle.dump((columns, frame.names, frame.rows), file, pickle.HIGHEST_PROTOCOL)
        return partial(self._load, offset, advice)

    def _load(self, offset: int, advice: str) -> MemoryTable:
        with self.open("rb") as file:
            file.seek(offset)
            columns, names, rows = pickle.load(file)
        return MemoryTable(lambda i: pickle.loads(columns[i]), names, rows, advice=advice)


def _files(table: Table) -> list[Opener]:
    name = os.fspath(table.path)
    if name == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise BayesregError("Nothing is piped to standard input. Give a file's path instead.")
        return [_copied(sys.stdin.buffer, replace(table, path="standard input"))]
    if re.match(r"[A-Za-z][\w+.-]+://", name):
        raise BayesregError(f"{name} is an address. Download the file and give its path.")
    if not name or "\n" in name or "\0" in name:
        raise BayesregError(f"{name[:40]!r} is not a path. Save the table in a file and name that.")
    path = Path(os.path.expanduser(name))  # noqa: PTH111  Path's own raises on "~draft.csv".
    if os.path.isdir(path):  # noqa: PTH112  Path's own raises on a name that is too long.
        found = sorted(path.glob("*=*/**/*.parquet")) or sorted(path.glob("part*.parquet"))
        fault = f"{name} is a folder. Name a file, or a pattern like {path / '*.csv'}."
    elif not os.path.exists(path):  # noqa: PTH110
        matches = sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
        found, fault = list(filter(Path.is_file, map(Path, matches))), ""
    elif path.is_fifo():
        with path.open("rb") as pipe:
            return [_copied(pipe, table)]
    else:
        return [Opener(path.absolute(), table)]
    if not found:
        beside = glob.glob("*", root_dir=path.parent)  # noqa: PTH207
        raise BayesregError(fault or f"There is no file {name}.{suggestion(path.name, beside)}")
    return [Opener(each.absolute(), replace(table, path=each)) for each in found]


def _copied(stream: IO[bytes], table: Table) -> Opener:
    with (spool := Spool.new()).appending() as file:
        shutil.copyfileobj(stream, file)
    return Opener(spool, table)
