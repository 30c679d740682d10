"""What an integration gives: weighted points, and how far to trust them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.special import ndtr, ndtri

from bayesreg.common.arrays import Flags, Floats
from bayesreg.exact.integration.condense import condense
from bayesreg.exact.integration.integrand import Evaluation, Integrand

MEAN_TOLERANCE = 0.01  # For the probes' means, in posterior sds.
TOLERANCE = 0.02  # For every other moment.


@dataclass(frozen=True, eq=False)
class TabulatedMarginal:
    """One value's distribution: its moments, and its quantiles at the levels Φ(`scores`)."""

    mean: Floats
    sd: Floats
    scores: Floats
    table: Floats

    def cdf(self, values: Floats) -> Floats:
        return np.asarray(ndtr(np.interp(values, self.table, self.scores, -np.inf, np.inf)))

    def quantiles(self, levels: Sequence[float]) -> Floats:
        return np.asarray(np.interp(ndtri(levels), self.scores, self.table))[:, None]


@dataclass(frozen=True, eq=False)
class Rule(ABC):
    """K points x and their weights, such that Σ weightₖ f(xₖ) is the posterior mean of f."""

    integrand: Integrand
    points: Floats  # (K, d)
    weights: Floats  # (K,), positive and summing to 1.
    evaluation: Evaluation  # At the points.
    log_integral: float
    modes: Floats  # (m, d), highest first.
    edge: Flags  # (K,): the outermost points, whose weight is negligible.
    error: float  # The largest estimated error of any moment, in posterior sds.
    mean_error: float  # That of the probes' means.
    converged: bool  # Both errors are within tolerance, and can be believed.

    deterministic: ClassVar[bool]

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Independent draws of x, (count, d). They take no evaluations."""

    @abstractmethod
    def _quantile_table(self, j: int) -> tuple[Floats, Floats]:
        """Increasing normal scores, and the quantiles of value j there."""

    @cached_property
    def values(self) -> Floats:
        """The reported values at the points, (K, d)."""
        return self.integrand.values(self.points)

    def marginal(self, j: int) -> TabulatedMarginal:
        """The posterior of reported value j."""
        values, order = self.values[:, j], self.integrand.orders[j]
        mean = self.weights @ values if order >= 1 else np.inf
        sd = np.sqrt(self.weights @ (values - mean) ** 2) if order == 2 else np.inf
        return TabulatedMarginal(np.array([mean]), np.array([sd]), *self._quantile_table(j))

    def condensed(self) -> tuple[Floats, Floats]:
        """Far fewer points, and their weights, that give the coefficients the same marginals."""
        return self._condensed

    @cached_property
    def _condensed(self) -> tuple[Floats, Floats]:
        tolerance = 5e-5 if self.deterministic else 0.01
        rows, weights = condense(
            self.integrand, self.points, self.weights, self.evaluation, tolerance
        )
        return self.points[rows], weights
