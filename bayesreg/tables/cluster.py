"""Dask DataFrames: partitions are summarised where they lie, and merged in a tree."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa

from bayesreg.errors import BayesregError, refusing
from bayesreg.specification.source import Kind, Wanted
from bayesreg.tables.columns import UnknownDateOrder
from bayesreg.tables.frames import MemoryTable, from_pandas
from bayesreg.tables.history import ColumnHistory
from bayesreg.tables.reader import Opener, Reader, in_tree
from bayesreg.tables.table import Table

type Outcome[T] = tuple[dict[tuple[str, Kind], ColumnHistory], T]
"""What each column was found to hold, and the summary."""


@dataclass
class SpreadReader(Reader):
    """Tables that workers open and summarise, each its own, so that only summaries travel."""

    frame: Any = None  # A Dask DataFrame, in which case the one opener has only the names.

    def openers_for(self, names: Collection[str]) -> Sequence[Opener]:
        if self.frame is None:
            return self.openers
        return [Opener(task.compute, self.openers[0].table) for task in self._partitions(names)]

    def reduce[T](
        self, wanted: Wanted, summarise: Callable[[pd.DataFrame], T], merge: Callable[[T, T], T]
    ) -> T:
        from dask import delayed

        tables = [(each.origin, each.table) for each in self.openers]
        if self.frame is not None:
            tables = [(each, self.openers[0].table) for each in self._partitions(wanted)]

        def compute() -> Any:
            known = {key: ColumnHistory(day_first=x.day_first) for key, x in self.histories.items()}
            blank = Reader([], self.sought, self.response, followed=self.followed, histories=known)
            # Inside `partial`, Dask leaves the arguments alone and does not search them for tasks.
            work = partial(_summarise, blank, dict(wanted), summarise, merge)
            leaves = (delayed(partial(work, table))(origin) for origin, table in tables)
            return in_tree(delayed(partial(_merge, merge)), leaves).compute()

        try:
            outcome: Outcome[T] = compute()
        except UnknownDateOrder:
            next(self.chunks(wanted))  # Read from here, any partition can show the order.
            outcome = compute()
        self.histories |= outcome[0]
        self.check_columns(wanted)
        return outcome[1]

    def _partitions(self, wanted: Collection[str]) -> list[Any]:
        """A delayed table for each of the frame's partitions."""
        from dask import delayed

        positions = self.openers[0](()).positions(wanted) or [0]
        keys = list(dict.fromkeys(self.frame.columns[positions]))
        categories = [key for key, dtype in self.frame.dtypes.items() if dtype == "category"]
        known = [key for key in categories if self.frame[key].cat.known]
        # After `categorize`, Dask fails to select columns. And after `sample` or `shift`, indexing
        # by partition would give other rows than the frame holds.
        partitions = (self.frame if known else self.frame[keys]).to_delayed()
        unknown = (key for key in keys if key in categories and key not in known)
        orders = {key: _declared_order(key, partitions) for key in unknown}
        return list(map(delayed(partial(_opened, orders)), partitions))


def _opened(orders: dict[str, pd.Index | None], partition: pd.DataFrame) -> MemoryTable:
    """`orders` has the whole frame's order for categories that Dask does not know, or None."""
    partition = partition.copy(deep=False)
    for key, order in orders.items():
        cells = partition[key].array
        if order is None:
            partition[key] = pd.arrays.ArrowExtensionArray(pa.array(cells.as_unordered()))
        else:
            partition[key] = cells.set_categories(order)
    return from_pandas(partition)


def _declared_order(key: str, partitions: list[Any]) -> pd.Index | None:
    """The user's order of a category, unless each partition just has the levels that it holds."""
    from dask import compute

    dtypes = [each for each in compute(*(p[key].dtype for p in partitions)) if len(each.categories)]
    longest = max((each.categories for each in dtypes), key=len, default=None)
    if not any(each.ordered for each in dtypes):
        return longest if all(each.categories.equals(longest) for each in dtypes) else None
    for each in dtypes:
        places = pd.Index(longest).get_indexer(each.categories)
        if places[0] < 0 or not pd.Index(places).is_monotonic_increasing:
            raise BayesregError(
                f"The partitions order the levels of {key!r} differently. State one order, with "
                f"frame[{key!r}] = frame[{key!r}].cat.set_categories([…])."
            )
    return longest


def _summarise[T](
    blank: Reader,
    wanted: Wanted,
    summarise: Callable[[pd.DataFrame], T],
    merge: Callable[[T, T], T],
    table: Table,
    origin: Any,
) -> Outcome[T]:
    reader = replace(deepcopy(blank), openers=[Opener(origin, table)])
    return reader.histories, in_tree(merge, map(summarise, reader.unchecked_chunks(wanted)))


def _merge[T](merge: Callable[[T, T], T], first: Outcome[T], second: Outcome[T]) -> Outcome[T]:
    histories = {key: found.joined(second[0][key], key[0]) for key, found in first[0].items()}
    return histories, merge(first[1], second[1])


@contextmanager
def on_cluster(address: str, files: Reader, *, timeout: float = 10) -> Iterator[Reader]:
    """Let the workers of the Dask scheduler at this address summarise some files.

    Files are shared out whole, and each worker must see them at the same path as this process.
    """
    with refusing("A cluster needs Dask", ImportError, "Install bayesreg[dask]."):
        from distributed import Client
    with refusing(f"Cannot reach a Dask scheduler at {address}", (OSError, ValueError)):
        client = Client(address, timeout=timeout)
    with client:
        yield SpreadReader(files.openers)
