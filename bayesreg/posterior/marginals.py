"""Distributions of several quantities, and the four numbers that describe each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.common.validation import probability

COLUMNS = ["mean", "sd", "lower", "upper"]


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
class Shifted:
    """Quantities plus known constants (N,), such as an offset."""

    quantities: Marginals
    shift: Floats

    @property
    def mean(self) -> Floats:
        return self.quantities.mean + self.shift

    @property
    def sd(self) -> Floats:
        return self.quantities.sd

    def cdf(self, values: Floats) -> Floats:
        return self.quantities.cdf(values - self.shift)

    def quantiles(self, levels: Sequence[float]) -> Floats:
        return self.quantities.quantiles(levels) + self.shift


@dataclass(frozen=True, eq=False)
class MeansOnly:
    """Quantities whose spread is unknown, as observations' is without their row weights."""

    mean: Floats

    @property
    def sd(self) -> Floats:
        return np.full(len(self.mean), np.nan)

    def cdf(self, values: Floats) -> Floats:
        return self.sd

    def quantiles(self, levels: Sequence[float]) -> Floats:
        return np.tile(self.sd, (len(levels), 1))


def central(prob: float) -> list[float]:
    """The levels that bound a central interval."""
    tail = (1 - probability(prob)) / 2
    return [tail, 1 - tail]


def described(marginals: Marginals, prob: float) -> Floats:
    """The `COLUMNS` of each quantity, (4, N)."""
    return np.vstack([marginals.mean, marginals.sd, marginals.quantiles(central(prob))])
