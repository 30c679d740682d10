"""Noise that has no quicker form than a correlation matrix for each series."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesreg.common.arrays import Flags, Floats, Integers, slices
from bayesreg.exact.correlation.base import Whitener
from bayesreg.exact.solvers.stacks import cholesky, solve_lower
from bayesreg.specification.noise.model import PairwiseCorrelation
from bayesreg.specification.series import Series

_CELLS = 2**21  # The most correlations that are held at one time, beyond one matrix.


class _Alike(NamedTuple):
    """S series of n rows each, whose rows lie apart in U different patterns."""

    rows: Integers  # (S, n), in `series.order`.
    pattern: Integers  # (S,)
    separations: Floats  # The distinct ones.
    entries: Integers  # (U, n, n): the separation of each pair of rows.


class DenseWhitener(Whitener):
    def __init__(self, correlation: PairwiseCorrelation, series: Series) -> None:
        super().__init__(series)
        self._correlation, self._places = correlation, series.places[series.order]

    def cost(self, columns: int) -> float:
        return sum(
            entries.size * (6e-9 + 1.2e-11 * rows.shape[1])
            + rows.size * columns * (5e-9 + 4e-11 * rows.shape[1])
            for rows, _, _, entries in self._by_length
        )

    @cached_property
    def _by_length(self) -> list[_Alike]:
        return [self._alike(seen) for seen, _ in self._by_counts(np.ones(self.series.count, bool))]

    def _alike(self, rows: Integers) -> _Alike:
        apart = self._correlation.separations(self._places[rows], self._places[rows])
        separations, entries = np.unique(apart, return_inverse=True)
        numbers: dict[bytes, int] = {}
        pattern = np.array([numbers.setdefault(each.tobytes(), len(numbers)) for each in entries])
        return _Alike(rows, pattern, separations, entries[np.unique(pattern, True)[1]])

    def _factors(self, x: Floats, alike: _Alike) -> Iterator[tuple[slice, Floats]]:
        """Some points at a time, the lower factor of each pattern: (K, U, n, n)."""
        size = alike.rows.shape[1]
        for points in slices(len(x), _CELLS // (alike.rows.size * size)):
            matrices = self._correlation.at(x[points], alike.separations).take(alike.entries, 1)
            matrices[..., range(size), range(size)] = 1
            yield points, cholesky(matrices)

    def _whitened(self, x: Floats, columns: Floats) -> tuple[Floats, Floats]:
        columns = np.broadcast_to(columns, (len(x), *columns.shape[1:]))
        whitened, log_determinant = np.empty(columns.shape), np.zeros(len(x))
        for alike in self._by_length:
            rows, pattern = alike.rows, alike.pattern
            for k, lower in self._factors(x, alike):
                if len(alike.entries) < len(rows):  # Series of one pattern share its inverse.
                    inverse = solve_lower(lower, np.eye(rows.shape[1]))
                    whitened[k, rows] = inverse[:, pattern] @ columns[k, rows]
                else:
                    whitened[k, rows] = solve_lower(lower, columns[k, rows])
                logs = np.log(np.diagonal(lower, axis1=2, axis2=3)).sum(axis=2)
                log_determinant[k] += 2 * logs @ np.bincount(pattern)
        return whitened, log_determinant

    def _given_others(self, x: Floats, columns: Floats, observed: Flags) -> tuple[Floats, Floats]:
        columns = np.broadcast_to(columns, (len(x), *columns.shape[1:]))
        mean, variance = np.zeros(columns.shape), np.ones(columns.shape[:2])
        for seen, new in self._by_counts(observed):
            alike = self._alike(seen)
            apart = self._correlation.separations(self._places[seen], self._places[new])
            for k, lower in self._factors(x, alike):
                inverse = solve_lower(lower, np.eye(seen.shape[1]))[:, alike.pattern]
                whitened = inverse @ columns[k, seen]
                link = inverse @ self._correlation.at(x[k], apart)
                mean[k, new], variance[k, new] = link.mT @ whitened, 1 - np.sum(link**2, axis=2)
                variance[k, seen] = alone = 1 / np.sum(inverse**2, axis=2)
                mean[k, seen] = columns[k, seen] - alone[..., None] * (inverse.mT @ whitened)
        return mean, variance

    def _by_counts(self, observed: Flags) -> Iterator[tuple[Integers, Integers]]:
        """The observed rows (S, n) and the others (S, m), of series that have as many of each."""
        position = np.argsort(self.series.order)
        for rows in (position[members] for members in self.series.members_by_size):
            counts = observed[rows].sum(axis=1)
            for count in np.unique(counts[counts > 0]):
                these = rows[counts == count]
                seen = observed[these]
                yield these[seen].reshape(-1, count), these[~seen].reshape(len(these), -1)

    def _as_one_series(self, x: Floats, chosen: Integers) -> Floats:
        places = self.series.places
        return self._correlation.at(x, self._correlation.separations(places, places[chosen]))
