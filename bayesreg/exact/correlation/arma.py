"""ARMA noise. Its state has r = max(p, q + 1) entries, the first of which is the noise itself."""

from functools import cached_property

import numpy as np

from bayesreg.common.arrays import Flags, Floats, Integers
from bayesreg.exact.correlation.base import Whitener, whiten_banded
from bayesreg.exact.correlation.kalman import StateSpace
from bayesreg.specification.noise.model import ArmaCorrelation
from bayesreg.specification.series import Series

_DOUBLINGS = 62  # The process is stationary after 2⁶² steps, or else too near a unit root.
_MOST_LOG_PRECISION = 150  # Nearer to a unit root, the whitened columns could overflow.


class ArmaWhitener(Whitener):
    def __init__(self, correlation: ArmaCorrelation, series: Series) -> None:
        super().__init__(series)
        self._ar, self._ma, self._steps = correlation.ar, correlation.ma, correlation.steps(series)
        self._p, self._q = (part.size if part else 0 for part in (self._ar, self._ma))
        gaps, self._gap = np.unique(series.gaps(self._steps), return_inverse=True)
        self._gaps = gaps[:-1].astype(int)  # The last is infinite.
        self._unbroken = bool((self._gaps == 1).all())

    def cost(self, columns: int) -> float:
        each = (self._p + self._q + 1) * (1e-8 if self._unbroken else 8e-8)
        return each * self.series.count * columns

    def _whitened(self, x: Floats, columns: Floats) -> tuple[Floats, Floats]:
        if self._unbroken:
            return self._by_bands(x, columns) if self._ma else self._by_regression(x, columns)
        return self._state_space(x).whiten(columns)

    def _given_others(self, x: Floats, columns: Floats, observed: Flags) -> tuple[Floats, Floats]:
        return self._state_space(x).given_others(columns, observed)

    def _as_one_series(self, x: Floats, chosen: Integers) -> Floats:
        apart = np.abs(self._steps[:, None] - self._steps[chosen])
        lags, which = np.unique(apart, return_inverse=True)
        transition, shock, stationary = self._process(x)
        powers = _over_gaps(transition, shock @ shock.mT, lags)[0]
        by_lag: Floats = (powers[:, :, :1] @ stationary[:, None, :, :1])[..., 0, 0]
        return by_lag[:, which]

    def _process(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """A and b in s′ = As + b·N(0, 1), and the covariance of s, whose first entry is 1."""
        p, q = self._p, self._q
        size = max(p, q + 1)
        transition = np.tile(np.eye(size, k=1), (len(x), 1, 1))
        shock = np.tile(np.eye(size, 1), (len(x), 1, 1))
        if self._ar:
            transition[:, :p, 0] = self._ar.values(x[:, :p])
        if self._ma:
            shock[:, 1 : q + 1, 0] = self._ma.values(x[:, p:])
        power, stationary = transition, shock @ shock.mT
        for _ in range(_DOUBLINGS):
            power, stationary = power @ power, stationary + power @ stationary @ power.mT
            if not (unsettled := np.abs(power).max(axis=(1, 2)) > 1e-10).any():
                break
        variance = np.where(unsettled, np.nan, stationary[:, 0, 0])[:, None, None]
        return transition, shock / np.sqrt(variance), stationary / variance

    def _state_space(self, x: Floats) -> StateSpace:
        transition, shock, stationary = self._process(x)
        powers, added = _over_gaps(transition, shock @ shock.mT, self._gaps)
        powers = np.concatenate([powers, 0 * transition[:, None]], axis=1)
        added = np.concatenate([added, stationary[:, None]], axis=1)
        return StateSpace(powers, added, np.zeros((len(x), 1)), self._gap)

    def _by_regression(self, x: Floats, columns: Floats) -> tuple[Floats, Floats]:
        """Without an MA part, a row is regressed on the p before it, or on as many as there are."""
        orders = np.minimum(self._steps[self.series.order], self._p)
        whitened = _copies(columns, len(x))
        for lag, shares in enumerate(_regressions(np.tanh(x)).transpose(2, 0, 1), start=1):
            whitened[:, lag:] -= columns[:, :-lag] * shares.take(orders[lag:], axis=1)[..., None]
        log_precisions = np.pad(_log_gains(x).cumsum(axis=1), ((0, 0), (1, 0)))
        log_precisions[log_precisions[:, -1] > _MOST_LOG_PRECISION] = np.nan
        whitened *= np.exp(log_precisions / 2).take(orders, axis=1)[..., None]
        return whitened, -log_precisions @ np.bincount(orders, minlength=self._p + 1)

    def _by_bands(self, x: Floats, columns: Floats) -> tuple[Floats, Floats]:
        """Ansley's method: without its AR part, past the first p rows, a series is banded."""
        transition, shock, stationary = self._process(x)
        filtered = _copies(columns, len(x))
        late = self._steps[self.series.order] >= self._p
        for lag in range(1, self._p + 1):
            share = transition[:, lag - 1, :1] * late[lag:]
            filtered[:, lag:] -= share[..., None] * columns[:, :-lag]

        size, ma = transition.shape[-1], shock[..., 0]
        carried = [np.concatenate([stationary[..., :1], shock], axis=-1)]
        for _ in range(size - 1):
            carried.append(transition @ carried[-1])
        raw, impulse = np.stack(carried, axis=-1)[:, 0].swapaxes(0, 1)
        table = np.zeros((len(x), size, 4))
        table[..., 0] = raw
        for lag in range(size):
            table[:, lag, 1] = np.vecdot(ma[:, lag:], impulse[:, : size - lag])
            table[:, lag, 2] = np.vecdot(ma[:, lag:], ma[:, : size - lag])
        return whiten_banded(filtered, table.reshape(len(x), -1)[:, self._band_entries])

    @cached_property
    def _band_entries(self) -> Integers:
        """For rows j and j + lag, 4 × lag + how many are filtered; or + 3 in different series."""
        step, codes = self._steps[self.series.order], self.series.codes[self.series.order]
        lag = np.arange(max(self._p, self._q + 1))[:, None]
        later = np.arange(len(step)) + lag
        together = np.append(codes, np.full(len(lag), -1))[later] == codes
        filtered = (step >= self._p).astype(int) + (step + lag >= self._p)
        entries: Integers = 4 * lag + np.where(together, filtered, 3)
        return entries


def _over_gaps(transition: Floats, added: Floats, gaps: Integers) -> tuple[Floats, Floats]:
    """The transition, and the covariance that it adds, over each number of steps: (K, G, r, r)."""
    shape = len(transition), len(gaps), *transition.shape[1:]
    powers, totals = np.zeros(shape) + np.eye(shape[-1]), np.zeros(shape)
    power, total = transition[:, None], added[:, None]
    for bit in range(int(gaps.max(initial=0)).bit_length()):
        has = (gaps >> bit) % 2 == 1
        powers[:, has] = power @ powers[:, has]
        totals[:, has] = power @ totals[:, has] @ power.mT + total
        power, total = power @ power, total + power @ total @ power.mT
    return powers, totals


def log_variance_ratio(correlation: ArmaCorrelation, x: Floats) -> Floats:
    """The log of the noise's variance over that of its innovations, (K,)."""
    p = correlation.ar.size if correlation.ar else 0
    of_ar: Floats = _log_gains(x[:, :p]).sum(axis=1)
    if not correlation.ma:
        return of_ar
    # The MA part is a filter on the AR process, whose correlations come from its regressions.
    ma = np.pad(correlation.ma.values(x[:, p:]), ((0, 0), (1, 0)), constant_values=1)
    lags = np.arange(ma.shape[1])
    regressions = _regressions(np.pad(np.tanh(x[:, :p]), ((0, 0), (0, len(lags)))))
    by_lag = np.ones(ma.shape)
    for lag in lags[1:]:
        by_lag[:, lag] = np.vecdot(regressions[:, lag, :lag], by_lag[:, lag - 1 :: -1])
    filtered = np.einsum("ki,kij,kj->k", ma, by_lag[:, np.abs(lags - lags[:, None])], ma)
    return np.asarray(of_ar + np.log(np.maximum(filtered, 1e-16)))


def _regressions(partials: Floats) -> Floats:
    """The coefficients (K, p + 1, p) of a row on the 0, 1, … p before it (Durbin and Levinson)."""
    count, p = partials.shape
    table = np.zeros((count, p + 1, p))
    for order in range(p):
        lower, r = table[:, order, :order], partials[:, order, None]
        table[:, order + 1, : order + 1] = np.hstack([lower - r * lower[:, ::-1], r])
    return table


def _log_gains(x: Floats) -> Floats:
    """−log(1 − r²) at r = tanh x: by so much each lag lowers the log variance that is left."""
    return np.asarray(2 * (np.logaddexp(x, -x) - np.log(2)))


def _copies(columns: Floats, count: int) -> Floats:
    """One for each point, (K, N, P), with each column's rows together in memory."""
    return np.broadcast_to(columns.mT, (count, *columns.mT.shape[1:])).copy().mT
