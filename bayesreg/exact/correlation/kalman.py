"""The Kalman filter and smoother, for K processes at once along N rows in order.

The series lie end to end: the transition into a series' first row forgets the state. The
recursions are those of Durbin and Koopman, Time Series Analysis by State Space Methods, chapter 4.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import isqrt

import numpy as np

from bayesreg.common.arrays import Flags, Floats, Integers

type Arrays = tuple[Floats, ...]

_SHORTEST_LANE = 128
_SETTLED = 1e-12


@dataclass(frozen=True, eq=False)
class StateSpace:
    """sᵢ = Aᵢ sᵢ₋₁ + N(0, Qᵢ), and row i is the first entry of sᵢ plus N(0, nugget)."""

    transition: Floats  # (K, G, r, r): A for each of G gaps, the last of which is infinite.
    added: Floats  # (K, G, r, r): Q.
    nugget: Floats  # (K, 1)
    gap: Integers  # (N,): which gap leads to each row.

    def whiten(self, columns: Floats) -> tuple[Floats, Floats]:
        """The standardised innovations (K, N, P), and log det of the covariance (K,)."""
        expected, variance, _ = self._filter(columns, np.ones(len(self.gap), dtype=bool))
        return (columns - expected) / np.sqrt(variance)[..., None], np.log(variance).sum(axis=1)

    def given_others(self, columns: Floats, observed: Flags) -> tuple[Floats, Floats]:
        """Each row's mean (K, N, P) and variance (K, N), given the observed rows but itself."""
        expected, variance, cross = self._filter(columns, observed)
        precision = np.where(observed, 1 / variance, 0)
        innovation, last = columns - expected, len(self.gap) - 1

        def step(state: Arrays, from_end: Integers) -> tuple[Arrays, Arrays]:
            # The later rows' pull on this row's state, and the variance of that pull.
            (pull, information), i = state, last - from_end
            link, weight = cross[:, i, None, :], precision[:, i, None, None]
            shift, along = link @ pull, link @ information
            explained = along @ link.mT
            pull, information = pull.copy(), information.copy()
            pull[..., :1, :] += weight * (innovation[:, i, None] - shift)
            information[..., :1, :] -= weight * along
            information[..., :, :1] -= weight * along.mT
            information[..., :1, :1] += weight * (1 + weight * explained)
            back = self.transition[:, self.gap[i]].mT
            state = back @ pull, back @ information @ back.mT
            return state, (shift[..., 0, :], explained[..., 0, 0])

        start = self._zero_mean(columns), np.zeros_like(self.added[:, 0])
        shift, explained = (each[:, ::-1] for each in _scan(step, start, len(self.gap)))
        # At an observed row the pull is net of the row's own innovation, which must be put back.
        excess = precision * explained
        mean = expected + (shift + excess[..., None] * innovation) / (1 + excess[..., None])
        return mean, np.where(observed, variance / (1 + excess), variance - explained)

    def _filter(self, columns: Floats, observed: Flags) -> Arrays:
        """Given the earlier rows: each row's mean, variance and covariance with the state."""

        def step(state: Arrays, i: Integers) -> tuple[Arrays, Arrays]:
            forward = self.transition[:, self.gap[i]]
            mean = forward @ state[0]
            covariance = forward @ state[1] @ forward.mT + self.added[:, self.gap[i]]
            expected, cross = mean[..., 0, :], covariance[..., 0, :]
            variance = cross[..., 0] + self.nugget
            gain = (np.where(observed[i], 1 / variance, 0)[..., None] * cross)[..., None]
            mean = mean + gain * (columns[:, i] - expected)[..., None, :]
            return (mean, covariance - gain * cross[..., None, :]), (expected, variance, cross)

        return _scan(step, (self._zero_mean(columns), self.added[:, -1]), len(self.gap))

    def _zero_mean(self, columns: Floats) -> Floats:
        return np.zeros((len(self.added), self.added.shape[-1], columns.shape[-1]))


def _scan(
    step: Callable[[Arrays, Integers], tuple[Arrays, Arrays]], start: Arrays, count: int
) -> Arrays:
    """Run a recursion along `count` rows, from states (K, r, any). The results are (K, count, …).

    A Python loop over many rows is slow, so they are cut into lanes that advance together. Each
    lane is run again from where the one before it ended, until that changes nothing. A filter soon
    forgets its start, so twice is usually enough; once for each lane always is.
    """
    points = len(start[0])
    lanes = max(count // max(isqrt(count * points), _SHORTEST_LANE), 1)
    length = -(-count // lanes)
    rows = np.minimum(np.arange(lanes * length), count - 1).reshape(lanes, length)
    starts = tuple(np.repeat(each[:, None], lanes, axis=1) for each in start)
    for _ in range(lanes):
        state, outputs = starts, []
        for i in rows.T:
            state, output = step(state, i)
            outputs.append(output)
        pairs = list(zip(starts, state, strict=True))
        if all(_settled(begun[:, 1:], ended[:, :-1]) for begun, ended in pairs):
            break
        starts = tuple(np.hstack([begun[:, :1], ended[:, :-1]]) for begun, ended in pairs)
    stacked = (np.stack(each, axis=2) for each in zip(*outputs, strict=True))
    return tuple(each.reshape(points, -1, *each.shape[3:])[:, :count] for each in stacked)


def _settled(before: Floats, after: Floats) -> bool:
    size = np.abs(after).max(axis=(1, 2), keepdims=True, initial=0)
    return not (np.abs(after - before) > _SETTLED * size).any()
