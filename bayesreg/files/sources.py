"""Opening the user's data as a source of chunks."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.errors import BayesregError, listing, suggestion
from bayesreg.spec.source import Kind, Source, Wanted

CHUNK_ROWS = 65_536


class FrameSource:
    """A table in memory."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame.rename(columns=str)

    @property
    def names(self) -> Sequence[str]:
        return list(self.frame.columns)

    def verbatim(self, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        for name in names:
            if name not in self.names:
                raise BayesregError(
                    f"There is no column {name!r}.{suggestion(name, self.names)} "
                    f"The columns are {listing(self.names)}."
                )
        frame = self.frame[list(names)]
        for start in range(0, max(len(frame), 1), CHUNK_ROWS):
            yield frame.iloc[start : start + CHUNK_ROWS]

    def chunks(self, wanted: Wanted) -> Iterator[pd.DataFrame]:
        for raw in self.verbatim(list(wanted)):
            columns = {name: _convert(raw[name], kind) for name, kind in wanted.items()}
            yield pd.DataFrame(columns, index=raw.index.to_flat_index().rename("row"))

    def reduce[T](
        self, wanted: Wanted, summarise: Callable[[pd.DataFrame], T], merge: Callable[[T, T], T]
    ) -> T:
        return reduce(merge, map(summarise, self.chunks(wanted)))


def _convert(column: pd.Series, kind: Kind) -> Any:
    if isinstance(column.dtype, pd.CategoricalDtype) and kind != "number":
        return column.array.rename_categories(str).as_ordered()
    if column.dtype.kind == "M":
        return column.to_numpy()
    if column.dtype.kind in "fiub" and kind != "label":
        return column.to_numpy(dtype=float, na_value=np.nan)
    if kind == "number":
        raise BayesregError(f"Column {column.name!r} must hold numbers.")
    return pd.Categorical(column.map(lambda x: str(x).removesuffix(".0"), na_action="ignore"))


def open_source(data: Any) -> Source:
    """Open a table, a dict of columns or a CSV file's path."""
    if hasattr(data, "chunks") and hasattr(data, "reduce"):
        source: Source = data
        return source
    if isinstance(data, str | os.PathLike):
        data = pd.read_csv(data)
    elif isinstance(data, Mapping | pd.Series):
        data = dict(data)
        data = pd.DataFrame([data] if all(np.ndim(v) == 0 for v in data.values()) else data)
    elif hasattr(data, "to_pandas"):
        data = data.to_pandas()
    return FrameSource(pd.DataFrame(data))
