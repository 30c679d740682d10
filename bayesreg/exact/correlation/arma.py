"""ARMA noise. Its state has r = max(p, q + 1) entries, the first of which is the noise itself."""

from functools import cached_property

import numpy as np

from bayesreg.common.arrays import Flags, Floats, Integers
from bayesreg.exact.correlation.base import Whitener, whiten_banded
from bayesreg.exact.correlation.kalman import StateSpace
from bayesreg.specification.priors.noise_model import ArmaCorrelation
from bayesreg.specification.series import Series

_DOUBLINGS = 62  # The process is stationary after 2⁶² steps, or else too near a unit root.


class ArmaWhitener(Whitener):
    def __init__(self, correlation: ArmaCorrelation, series: Series) -> None:
        super().__init__(series)
        self._ar, self._ma, self._steps = correlation.ar, correlation.ma, correlation.steps(series)
        self._p, self._q = (part.size if part else 0 for part in (self._ar, self._ma))
        gaps, self._gap = np.unique(series.gaps(self._steps), return_inverse=True)
        self._gaps = gaps[:-1].astype(int)  # The last is infinite.
        self._unbroken = bool((self._gaps == 1).all())

    @property
    def cost(self) -> float:
        return self.series.count * (self._p + self._q + 1) * (1e-8 if self._unbroken else 8e-8)

    def _whitened(self, x: Floats, columns: Floats) -> tuple[Floats, Floats]:
        if self._unbroken:
            return self._by_bands(x, columns)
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

    def _by_bands(self, x: Floats, columns: Floats) -> tuple[Floats, Floats]:
        """Ansley's method: without its AR part, past the first p rows, a series is banded."""
        transition, shock, stationary = self._process(x)
        filtered = np.array(np.broadcast_to(columns, (len(x), *columns.shape[1:])))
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
