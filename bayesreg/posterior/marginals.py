"""Distributions of several quantities, and the four numbers that describe each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import ndtr

from bayesreg.common.arrays import Floats
from bayesreg.common.quantiles import mixture_quantiles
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


def central(prob: float) -> list[float]:
    """The levels that bound a central interval."""
    tail = (1 - probability(prob)) / 2
    return [tail, 1 - tail]


def described(marginals: Marginals, prob: float) -> Floats:
    """The `COLUMNS` of each quantity, (4, N)."""
    return np.vstack([marginals.mean, marginals.sd, marginals.quantiles(central(prob))])
