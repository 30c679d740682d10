"""Dask DataFrames: partitions are summarised where they lie, and merged in a tree."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa

from bayesreg.errors import BayesregError
from bayesreg.specification.source import Wanted
from bayesreg.tables.blocks import Part
from bayesreg.tables.columns import Form
from bayesreg.tables.frames import PandasFrame
from bayesreg.tables.reader import Reader
from bayesreg.tables.sources import open_source

type Outcome[T] = tuple[dict[str, Form], T]
"""What each column was found to hold, and the summary."""


class SpreadReader(Reader):
    """Tables that workers open and summarise, each its own, so that only summaries travel."""

    def tasks(self, wanted: Wanted) -> list[Any]:
        """A delayed table for each opener."""
        from dask import delayed

        return [delayed(opener)() for opener in self.openers]

    def reduce[T](
        self, wanted: Wanted, summarise: Callable[[pd.DataFrame], T], merge: Callable[[T, T], T]
    ) -> T:
        from dask import delayed

        # Inside `partial`, Dask leaves the arguments alone and does not search them for tasks.
        leaf = delayed(partial(_summarise, dict(wanted), summarise, merge))
        join = delayed(partial(_merge, merge))
        level = [leaf(task) for task in self.tasks(wanted)]
        while len(level) > 1:
            pairs = [join(*level[i : i + 2]) for i in range(0, len(level) - 1, 2)]
            level = pairs + level[2 * len(pairs) :]
        outcome: Outcome[T] = level[0].compute()
        return outcome[1]


class DaskReader(SpreadReader):
    """A Dask DataFrame. `chunks` and `verbatim` fetch one partition at a time."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame
        # Such categories are whatever each partition happens to hold, in no order of the user's.
        self.unknown = [
            name
            for name, dtype in frame.dtypes.items()
            if isinstance(dtype, pd.CategoricalDtype) and not frame[name].cat.known
        ]
        super().__init__([partial(self._fetch, number) for number in range(frame.npartitions)])

    @property
    def names(self) -> Sequence[str]:
        return self._outline.names

    @property
    def _outline(self) -> PandasFrame:
        return PandasFrame(pd.DataFrame(columns=self.frame.columns))

    def _fetch(self, number: int) -> PandasFrame:
        return Partition(self.frame.partitions[number].compute(), self.unknown)

    def tasks(self, wanted: Wanted) -> list[Any]:
        from dask import delayed

        positions = self._outline.positions(list(wanted)) or [0]
        needed = self.frame[[self.frame.columns[position] for position in positions]]
        wrap = delayed(partial(Partition, unknown=self.unknown))
        return [wrap(partition) for partition in needed.to_delayed()]


class Partition(PandasFrame):
    def __init__(self, frame: pd.DataFrame, unknown: Sequence[str]) -> None:
        super().__init__(frame)
        self.unknown = unknown

    def column(self, position: int) -> Any:
        cells = super().column(position)
        return pa.array(cells.as_unordered()) if self.keys[position] in self.unknown else cells


def _summarise[T](
    wanted: Wanted,
    summarise: Callable[[pd.DataFrame], T],
    merge: Callable[[T, T], T],
    part: Part,
) -> Outcome[T]:
    reader = Reader([lambda: part])
    summary = reader.reduce(wanted, summarise, merge)
    return {name: found.form for (name, _), found in reader.findings.items() if found.form}, summary


def _merge[T](merge: Callable[[T, T], T], first: Outcome[T], second: Outcome[T]) -> Outcome[T]:
    for name, form in first[0].items():
        if second[0].get(name, form) != form:
            raise BayesregError(
                f"Column {name!r} holds {form} in one partition and {second[0][name]} in another. "
                "Give it one type throughout."
            )
    return first[0] | second[0], merge(first[1], second[1])


@contextmanager
def on_cluster(address: str, data: object, *, timeout: float = 10) -> Iterator[Reader]:
    """Open data so that the workers of the Dask scheduler at this address summarise it.

    Files are shared out whole, and each worker must see them at the same path as this process.
    """
    try:
        from distributed import Client
    except ImportError as error:
        raise BayesregError("A cluster needs Dask. Install bayesreg[dask].") from error
    source = open_source(data)
    if not isinstance(source, SpreadReader):
        source = SpreadReader(source.openers)
    try:
        client = Client(address, timeout=timeout)
    except (OSError, ValueError) as error:
        raise BayesregError(f"Cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        yield source
