"""Where rows lie in time or space, for correlated noise."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from math import isfinite

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Flags, Floats, Integers, Labels


@dataclass(frozen=True, eq=False)
class Series:
    """Where N rows lie. Rows of different series are independent."""

    labels: Labels  # (N,): each row's series.
    places: Floats  # (N, C): its coordinates or its time, with dates as days.
    # If places only count rows, from 0 in each series: how many each has, dropped ones included.
    # Such rows continue whatever rows they are joined to.
    lengths: Mapping[str, int] | None = None
    visits: tuple[str, ...] = ()  # If each place is the `visit_place` of a label, those labels.

    @property
    def count(self) -> int:
        """N."""
        return len(self.labels)

    def take(self, chosen: slice | Flags | Integers) -> "Series":
        """Some of the rows, which keep their places wherever they are joined."""
        return Series(self.labels[chosen], self.places[chosen], visits=self.visits)

    @cached_property
    def codes(self) -> Integers:
        """Each row's series, as a number."""
        return np.unique(self.labels, return_inverse=True)[1]

    @cached_property
    def order(self) -> Integers:
        """The rows, series by series, each by its first coordinate. Ties keep their order."""
        return np.lexsort((self.places[:, 0], self.codes))

    @cached_property
    def is_first(self) -> Flags:
        """In that order, which rows begin a series."""
        return np.diff(self.codes[self.order], prepend=-1).astype(bool)

    @cached_property
    def members_by_size(self) -> list[Integers]:
        """For each size n that S series have, their rows in order, (S, n)."""
        starts = np.flatnonzero(self.is_first)
        sizes = np.diff(starts, append=self.count)
        return [self.order[starts[sizes == n, None] + np.arange(n)] for n in np.unique(sizes)]

    def gaps(self, times: Floats | Integers) -> Floats:
        """In `order`, how long after the row before it each row comes; infinite for a first row."""
        return np.where(self.is_first, np.inf, np.diff(times[self.order], prepend=0))


def visit_place(label: str) -> float:
    """The label's number, or else a digest of it, so that every batch of rows agrees on it."""
    with suppress(ValueError):
        if isfinite(number := float(label)):
            return number
    return float(int.from_bytes(blake2b(label.encode(errors="replace"), digest_size=6).digest()))


def join_series(parts: Sequence[Series]) -> Series:
    """Join rows in order. Where places only count rows, each part continues those before it."""
    labels = np.concatenate([part.labels for part in parts])
    if all(part.lengths is None for part in parts):
        visits = tuple(sorted({visit for part in parts for visit in part.visits}))
        return Series(labels, np.concatenate([part.places for part in parts]), visits=visits)
    places, ends = [], pd.Series(dtype=float)
    for part in parts:
        if part.lengths is None:
            places.append(part.places)
            own_ends = pd.Series(part.places[:, 0] + 1).groupby(part.labels).max()
            ends = own_ends.combine(ends, max, fill_value=0)
        else:
            offsets = ends.reindex(part.labels, fill_value=0).to_numpy()
            places.append(part.places + offsets[:, None])
            ends = ends.add(pd.Series(part.lengths, dtype=float), fill_value=0)
    return Series(labels, np.concatenate(places), ends.astype(int).to_dict())
