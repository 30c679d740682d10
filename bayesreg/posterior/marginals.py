"""Distributions of several quantities, and the four numbers that describe each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import ndtr

from bayesreg.common.arrays import Floats, Matrix, slices, times
from bayesreg.common.quantiles import mixture_quantiles
from bayesreg.common.validation import probability

COLUMNS = ["mean", "sd", "lower", "upper"]
CELLS = 2**20  # The most draws × rows in one array.


class Marginals(Protocol):
    """The distributions of N quantities, each on its own."""

    @property
    def mean(self) -> Floats:
        """(N,); NaN or infinite where it does not exist."""

    @property
    def sd(self) -> Floats:
        """(N,); infinite where it does not exist."""

    def cdf(self, values: Floats) -> Floats:
        """P(quantityᵢ ≤ valuesᵢ), (N,)."""

    def quantiles(self, levels: Sequence[float]) -> Floats:
        """(len(levels), N)."""


@dataclass(frozen=True, eq=False)
class GaussianMixture:
    """N quantities, each a mixture of K Gaussians."""

    weights: Floats  # (K,)
    means: Floats  # (K, N)
    variances: Floats  # (K, N)
    tail_index: Floats | float = np.inf  # Moments of this order and above do not exist.

    @cached_property
    def mean(self) -> Floats:
        return np.where(np.greater(self.tail_index, 1), self.weights @ self.means, np.nan)

    @property
    def sd(self) -> Floats:
        variance = self.weights @ (self.variances + (self.means - self.mean) ** 2)
        return np.where(np.greater(self.tail_index, 2), np.sqrt(variance), np.inf)

    def cdf(self, values: Floats) -> Floats:
        scores = (values - self.means) / np.sqrt(self._positive_variances)
        return np.asarray(np.minimum(self.weights @ ndtr(scores), 1.0))

    def quantiles(self, levels: Sequence[float]) -> Floats:
        return mixture_quantiles(self.weights, self.means, self._positive_variances, levels)

    @property
    def _positive_variances(self) -> Floats:
        """At a fitted time correlated noise is known, and only rounding is left."""
        rounding: Floats = np.maximum(np.spacing(self.means) ** 2, 1e-300)
        return np.asarray(np.maximum(self.variances, rounding))


class Empirical:
    """N quantities in S draws. `values` gives the draws (S, k) of a few, so memory is bounded.

    `exponential` ones may lack a mean, as a count does in a new level of a group that has few, or
    a lifetime after few events. If one draw would decide it, the mean is NaN and the sd infinite.
    """

    def __init__(
        self, values: Callable[[slice], Floats], draws: int, count: int, exponential: bool = False
    ) -> None:
        self.values, self.draws, self.count, self.exponential = values, draws, count, exponential

    @property
    def pieces(self) -> Iterator[slice]:
        return slices(self.count or 1, CELLS // self.draws)

    @cached_property
    def _moments(self) -> Floats:
        found = []
        for values in map(self.values, self.pieces):
            away = np.abs(values - (mean := values.mean(axis=0)))
            found.append(np.array([mean, np.sqrt(np.mean(away**2, axis=0))]))
            if self.exponential:
                decided = away.max(axis=0) > (0.05 + 10 / self.draws) * away.sum(axis=0)
                found[-1][:, decided] = [[np.nan], [np.inf]]
        return np.hstack(found)

    @property
    def mean(self) -> Floats:
        return np.asarray(self._moments[0])

    @property
    def sd(self) -> Floats:
        return np.asarray(self._moments[1])

    def cdf(self, values: Floats) -> Floats:
        return np.hstack([np.mean(self.values(some) <= values[some], 0) for some in self.pieces])

    def quantiles(self, levels: Sequence[float]) -> Floats:
        each = (np.sort(self.values(some).T) for some in self.pieces)  # Quicker than partitioning.
        return np.hstack([np.quantile(x, levels, axis=1) for x in each])

    def held_together(self, centre: Floats, ends: Floats, prob: float) -> Floats:
        """Stretch the ends (2, N) of intervals from their centres until all hold with `prob`."""
        reach, farthest = ends - centre, np.zeros(self.draws)
        units = np.where(reach != 0, reach, np.inf)
        for some in self.pieces:
            away = self.values(some) - centre[some]
            stretch = np.maximum(away / units[0, some], away / units[1, some])
            farthest = np.maximum(farthest, stretch.max(axis=1))
        return np.asarray(centre + max(np.quantile(farthest, prob), 1) * reach)


class Linear(Empirical):
    """matrix @ unknowns + offset, for a matrix (N, K). Its moments need no array (S, N)."""

    def __init__(self, unknowns: Floats, matrix: Matrix, offset: Floats | None = None) -> None:
        self.unknowns, self.matrix = unknowns, matrix
        self.offset = np.zeros(matrix.shape[0]) if offset is None else offset
        super().__init__(
            lambda some: times(unknowns, matrix[some]) + self.offset[some],
            len(unknowns),
            matrix.shape[0],
        )

    @cached_property
    def mean(self) -> Floats:
        return np.asarray(self.matrix @ self.unknowns.mean(axis=0) + self.offset)

    @cached_property
    def sd(self) -> Floats:
        if min(self.count, self.draws) <= self.unknowns.shape[1]:
            return super().sd
        root = np.linalg.qr(self.unknowns - self.unknowns.mean(axis=0), "r") / np.sqrt(self.draws)
        chosen = slices(self.count, CELLS // len(root))
        return np.hstack([np.linalg.norm(self.matrix[some] @ root.T, axis=1) for some in chosen])


def of_draws(values: Floats, exponential: bool = False) -> Empirical:
    """Quantities from their draws (S, N), or one from its draws (S,)."""
    table = values.reshape(len(values), -1)
    return Empirical(lambda some: table[:, some], len(table), table.shape[1], exponential)


def of_weighted(values: Floats, weights: Floats) -> Empirical:
    """One quantity from weighted values (K,), through 4,000 of its quantiles."""
    order = np.argsort(values)
    middles = np.cumsum(weights[order]) - weights[order] / 2
    return of_draws(np.interp((np.arange(4_000) + 0.5) / 4_000, middles, values[order]))


def central(prob: float) -> list[float]:
    """The levels that bound a central interval."""
    tail = (1 - probability(prob)) / 2
    return [tail, 1 - tail]


def described(marginals: Marginals, prob: float) -> Floats:
    """The `COLUMNS` of each quantity, (4, N)."""
    return np.vstack([marginals.mean, marginals.sd, marginals.quantiles(central(prob))])
