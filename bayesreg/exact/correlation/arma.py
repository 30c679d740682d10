"""ARMA noise, as a moving average of a pure AR process.

All that is needed comes from a series' first few rows. They are worked out from the partial
autocorrelations, which near a unit root keep digits that the coefficients have lost.
"""

import numpy as np

from bayesreg.common.arrays import Flags, Floats, Integers
from bayesreg.exact.correlation.base import Whitener, whiten_banded
from bayesreg.exact.correlation.kalman import StateSpace
from bayesreg.exact.solvers.stacks import solve_lower
from bayesreg.specification.noise.model import ArmaCorrelation
from bayesreg.specification.series import Series

_LEAST_SHOCK = 1e-13  # Of the noise's sd. Nearer to a unit root, rounding hides the innovations.


class ArmaWhitener(Whitener):
    def __init__(self, correlation: ArmaCorrelation, series: Series) -> None:
        super().__init__(series)
        self._correlation, self._steps = correlation, correlation.steps(series)
        self._p, self._q = (part.size if part else 0 for part in (correlation.ar, correlation.ma))
        self._size = max(self._p, self._q + 1)
        gaps, self._gap = np.unique(series.gaps(self._steps), return_inverse=True)
        self._gaps = gaps[:-1].astype(int)  # The last is infinite.
        self._unbroken = bool((self._gaps == 1).all())

    def cost(self, columns: int) -> float:
        each = (self._p + self._q + 1) * (1e-8 if self._unbroken else 8e-8)
        return each * self.series.count * columns

    def _whitened(self, x: Floats, columns: Floats) -> tuple[Floats, Floats]:
        """Without gaps, a series less its AR part has a banded covariance (Ansley's method)."""
        if not self._unbroken:
            return self._state_space(x).whiten(columns)
        filters, sds = _autoregressions(x[:, : self._p], self._p + 1)
        steps = self._steps[self.series.order]
        orders = np.minimum(steps, self._p)
        # Each column's rows lie together in memory.
        filtered = np.broadcast_to(columns.mT, (len(x), *columns.mT.shape[1:])).copy().mT
        for lag in range(1, self._p + 1):
            shares = np.pad(np.diagonal(filters, -lag, 1, 2), ((0, 0), (lag, 0)))
            filtered[:, lag:] += columns[:, :-lag] * shares.take(orders[lag:], axis=1)[..., None]
        if not self._q:  # What is left is independent.
            sds[sds < _LEAST_SHOCK] = np.nan
            filtered *= (1 / sds).take(orders, axis=1)[..., None]
            return filtered, 2 * np.log(sds) @ np.bincount(orders, minlength=self._p + 1)
        roots, lags = np.matmul(*self._first_rows(x)), np.arange(self._size)[:, None]
        # A later row is of the same series if its step is later by as much.
        together = np.pad(steps, (0, self._size))[np.arange(len(steps)) + lags] == steps + lags
        bands = (roots @ roots.mT)[:, orders, orders + lags] * together
        return whiten_banded(filtered, bands)

    def _given_others(self, x: Floats, columns: Floats, observed: Flags) -> tuple[Floats, Floats]:
        return self._state_space(x).given_others(columns, observed)

    def _as_one_series(self, x: Floats, chosen: Integers) -> Floats:
        apart = np.abs(self._steps[:, None] - self._steps[chosen])
        lags, which = np.unique(apart, return_inverse=True)
        powers, added = self._over_gaps(x, lags)
        by_lag: Floats = (powers[:, :, :1] @ added[:, -1:, :, :1])[..., 0, 0]
        return by_lag[:, which]

    def _first_rows(self, x: Floats) -> tuple[Floats, Floats]:
        """For n rows: their autoregressions (K, n, n), and loadings that give them sd 1."""
        count = self._p + self._size + 1
        filters, loadings = _on_shocks(self._correlation, x, count)
        loadings /= np.linalg.norm(loadings[:, :1], axis=2, keepdims=True)
        loadings[loadings[:, -1, -1] < _LEAST_SHOCK] = np.nan
        return filters[:, :count, :count], loadings

    def _over_gaps(self, x: Floats, gaps: Integers) -> tuple[Floats, Floats]:
        """The state's transition, and the covariance that it adds, over each number of steps and
        then over infinitely many: (K, G + 1, r, r).

        The state is the noise and its next r − 1 forecasts, where r = max(p, q + 1).
        """
        (filters, loadings), size = self._first_rows(x), self._size
        state = loadings[:, None, self._p : -1, : self._p + self._q + 1]
        power = np.tile(np.eye(size, k=1), (len(x), 1, 1, 1))
        power[:, 0, -1] = -filters[:, -1, -size - 1 : -1]
        total = state[..., -1:] @ state[..., -1:].mT  # That of the last shock alone.
        powers, totals = np.zeros((2, len(x), len(gaps) + 1, size, size))
        powers[:, :-1], totals[:, -1:] = np.eye(size), state @ state.mT
        for bit in range(int(gaps.max(initial=0)).bit_length()):
            has = np.flatnonzero((gaps >> bit) % 2)
            powers[:, has] = power @ powers[:, has]
            totals[:, has] = power @ totals[:, has] @ power.mT + total
            power, total = power @ power, total + power @ total @ power.mT
        return powers, totals

    def _state_space(self, x: Floats) -> StateSpace:
        return StateSpace(*self._over_gaps(x, self._gaps), np.zeros((len(x), 1)), self._gap)


def _autoregressions(x: Floats, count: int) -> tuple[Floats, Floats]:
    """For n rows of a pure AR process with sd 1: the filter (K, n, n) that takes from each its
    regression on those before it, and the sds (K, n) of what is left (Durbin and Levinson)."""
    partials = np.pad(x, ((0, 0), (1, count)))[:, :count]
    filters = np.tile(np.eye(count), (len(x), 1, 1))
    for row in range(1, count):
        filters[:, row, 1 : row + 1] = earlier = filters[:, row - 1, :row]
        filters[:, row, :row] -= np.tanh(partials[:, row, None]) * earlier[:, ::-1]
    return filters, np.cumprod(1 / np.cosh(partials), axis=1)


def _on_shocks(correlation: ArmaCorrelation, x: Floats, count: int) -> tuple[Floats, Floats]:
    """The AR process's filter, and the loadings (K, n, n + q) of n rows of its moving average on
    independent shocks. Row i's own shock is number i + q."""
    p = correlation.ar.size if correlation.ar else 0
    q = x.shape[1] - p
    filters, sds = _autoregressions(x[:, :p], count + q)
    of_ar = solve_lower(filters, np.eye(count + q)) * sds[:, None]
    loadings = of_ar[:, q:].copy()
    for lag, share in enumerate(correlation.ma.values(x[:, p:]).T if correlation.ma else (), 1):
        loadings += share[:, None, None] * of_ar[:, q - lag : -lag]
    return filters, loadings


def log_innovations_sd(correlation: ArmaCorrelation, x: Floats) -> Floats:
    """The log of the innovations' sd over that of the noise, (K,)."""
    of_ar = -np.log(np.cosh(x[:, : correlation.ar.size if correlation.ar else 0])).sum(axis=1)
    first_row = _on_shocks(correlation, x, 1)[1][:, 0]
    return np.asarray(of_ar - np.log(np.linalg.norm(first_row, axis=1)))
