"""Noise that depends on the past only through the row before: AR(1), and exponential decay.

A point x holds the parameter of that link, and then the logit of the nugget if there is one.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from bayesreg.common.arrays import Flags, Floats, Integers
from bayesreg.exact.correlation.base import Whitener, whiten_banded
from bayesreg.exact.correlation.kalman import StateSpace
from bayesreg.specification.series import Series

type Link = Callable[[Floats, Floats], tuple[Floats, Floats]]
"""From points (K, 1) and G gaps in time: the correlation ρ over each gap and 1 − ρ², (K, G)."""


def first_order_link(x: Floats, steps: Floats) -> tuple[Floats, Floats]:
    """ρ = φ^steps, with φ = tanh x, and no cancellation near ±1."""
    log_size = np.where(steps > 0, -np.log1p(2 / np.expm1(2 * np.abs(x))) * steps, 0)
    sign = np.where((x < 0) & (steps % 2 == 1), -1, 1)
    return sign * np.exp(log_size), -np.expm1(2 * log_size)


def exponential_link(x: Floats, distances: Floats) -> tuple[Floats, Floats]:
    """ρ = exp(−distance / range), where x is the log of the range."""
    scaled = np.exp(-x) * distances
    return np.exp(-scaled), -np.expm1(-2 * scaled)


class MarkovWhitener(Whitener):
    def __init__(self, series: Series, times: Floats | Integers, link: Link) -> None:
        super().__init__(series)
        self._times, self._link = times, link
        self._gaps, self._gap = np.unique(series.gaps(times), return_inverse=True)

    def cost(self, columns: int) -> float:
        return 5e-9 * self.series.count * columns

    def _whitened(self, x: Floats, columns: Floats) -> tuple[Floats, Floats]:
        by_gap, variance = self._link(x[:, :1], self._gaps)
        carried = by_gap.take(self._gap, axis=1)
        # In the columns' own memory order, since a short innermost axis is several times slower.
        whitened = np.empty_like(columns, shape=(len(x), *columns.shape[1:]))
        whitened[:, :1] = 0
        np.multiply(columns[:, :-1], carried[:, 1:, None], out=whitened[:, 1:])
        np.subtract(columns, whitened, out=whitened)
        if x.shape[1] > 1:  # What is left of a nugget ties each row to the next.
            nugget, added = expit(x[:, 1:]), expit(-x[:, 1:]) * variance[:, self._gap]
            bands = added + nugget * (1 + carried**2), -nugget * np.roll(carried, -1, axis=1)
            return whiten_banded(whitened, np.stack(bands, axis=1))
        whitened *= (variance**-0.5).take(self._gap, axis=1)[..., None]
        return whitened, np.log(variance) @ np.bincount(self._gap)

    def _given_others(self, x: Floats, columns: Floats, observed: Flags) -> tuple[Floats, Floats]:
        if x.shape[1] > 1:
            carried, added = (each[..., None, None] for each in self._link(x[:, :1], self._gaps))
            added = added * expit(-x[:, 1:, None, None])
            process = StateSpace(carried, added, expit(x[:, 1:]), self._gap)
            return process.given_others(columns, observed)
        # Without a nugget, only the nearest observed row on each side matters.
        seen, rows = np.flatnonzero(observed), np.arange(len(observed))
        padded = np.r_[-1, seen, -1]
        before, after = padded[np.searchsorted(seen, rows)], padded[np.cumsum(observed) + 1]
        (left, left_new), (right, right_new) = (self._links_to(x, to) for to in (before, after))
        total = left_new + right_new - left_new * right_new
        mean = (left * right_new / total)[..., None] * columns[:, before]
        mean += (right * left_new / total)[..., None] * columns[:, after]
        return mean, left_new * right_new / total

    def _links_to(self, x: Floats, others: Integers) -> tuple[Floats, Floats]:
        """The link of each row to another, or to none where that is −1: (K, N) twice."""
        times, codes = self._times[self.series.order], self.series.codes[self.series.order]
        together = (others >= 0) & (codes[others] == codes)
        apart = np.where(together, np.abs(times[others] - times), np.inf)
        gaps, which = np.unique(apart, return_inverse=True)
        carried, variance = self._link(x, gaps)
        return carried[:, which], variance[:, which]

    def _as_one_series(self, x: Floats, chosen: Integers) -> Floats:
        apart = np.abs(self._times[:, None] - self._times[chosen])
        with np.errstate(all="ignore"):
            links = self._link(x[:, :1], apart.ravel())[0] * expit(-x[:, 1:]).prod(1, keepdims=True)
        return np.reshape(links, (len(x), *apart.shape))
