"""What an integration gives: weighted points, and how far to trust them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Protocol

import numpy as np
from scipy.special import ndtr, ndtri

from bayesreg.common.arrays import Flags, Floats
from bayesreg.exact.integration.condense import condense
from bayesreg.exact.integration.integrand import Evaluation, Integrand

MEAN_TOLERANCE = 0.01  # For the probes' means, in posterior sds.


@dataclass(frozen=True, eq=False)
class TabulatedMarginal:
    """One value's distribution: its moments, and its quantiles at the levels Φ(`scores`)."""

    mean: Floats
    sd: Floats
    scores: Floats
    table: Floats
    tail_index: float

    def cdf(self, values: Floats) -> Floats:
        return np.asarray(ndtr(np.interp(values, self.table, self.scores, -np.inf, np.inf)))

    def quantiles(self, levels: Sequence[float]) -> Floats:
        return np.asarray(np.interp(ndtri(levels), self.scores, self.table))[:, None]


class HyperparameterMarginal(Protocol):
    """One value's distribution. Its moments are (1,)."""

    @property
    def mean(self) -> Floats: ...

    @property
    def sd(self) -> Floats: ...

    @property
    def tail_index(self) -> float:
        """Moments of this order and above do not exist."""

    def cdf(self, values: Floats) -> Floats: ...

    def quantiles(self, levels: Sequence[float]) -> Floats: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Rule(ABC):
    """K points x and their weights, such that Σ weightₖ f(xₖ) is the posterior mean of f."""

    points: Floats  # (K, d)
    weights: Floats  # (K,), positive and summing to 1.
    log_integral: float
    modes: Floats  # (m, d), highest first.
    edge: Flags  # (K,): the outermost points, whose weight is negligible.
    error: float  # The largest estimated error of any moment, in posterior sds.
    converged: bool = True  # The error is within tolerance, and can be believed.

    deterministic: ClassVar[bool] = True
    cheap: ClassVar[bool] = True  # Whether every answer can afford all the points.
    edge_limit: ClassVar[float] = 1e-8  # New weights may put no more than this on the edge.

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Independent draws of x, (count, d). They take no evaluations."""

    @abstractmethod
    def marginals(self) -> list[HyperparameterMarginal]:
        """The posterior of each reported value."""

    def condensed(self) -> tuple[Floats, Floats]:
        """Far fewer points, and their weights, that give the coefficients the same marginals."""
        return self.points, self.weights

    def shorter(self) -> list[tuple[Floats, Floats]]:
        """Rules of growing length that can match this one to rounding, if there are any."""
        return []


@dataclass(frozen=True, eq=False, kw_only=True)
class OnePoint(Rule):
    """The rule for a θ that is known, or held."""

    @classmethod
    def at(cls, x: Floats, log_integral: float) -> "OnePoint":
        points, edge = x[None], np.zeros(1, dtype=bool)
        return cls(
            points=points,
            weights=np.ones(1),
            log_integral=log_integral,
            modes=points,
            edge=edge,
            error=0.0,
        )

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return np.repeat(self.points, count, axis=0)

    def marginals(self) -> list[HyperparameterMarginal]:
        return []


@dataclass(frozen=True, eq=False, kw_only=True)
class IntegrandRule(Rule):
    """A rule that `integrate` made, by evaluating an integrand at its points."""

    integrand: Integrand
    evaluation: Evaluation  # At the points.
    mean_error: float  # That of the probes' means.

    cheap = False
    edge_limit = 1e-3

    @abstractmethod
    def _quantile_table(self, j: int) -> tuple[Floats, Floats]:
        """Increasing normal scores, and the quantiles of value j there."""

    @cached_property
    def values(self) -> Floats:
        """The reported values at the points, (K, d)."""
        return self.integrand.values(self.points)

    def marginals(self) -> list[HyperparameterMarginal]:
        return list(map(self.marginal, range(self.integrand.size)))

    def marginal(self, j: int) -> TabulatedMarginal:
        """The posterior of reported value j."""
        values, order = self.values[:, j], self.integrand.orders[j]
        mean = self.weights @ values if order >= 1 else np.inf
        sd = np.sqrt(self.weights @ (values - mean) ** 2) if order == 2 else np.inf
        table, index = self._quantile_table(j), self.integrand.tail_indices[j]
        return TabulatedMarginal(np.array([mean]), np.array([sd]), *table, index)

    def condensed(self) -> tuple[Floats, Floats]:
        return self._condensed

    @cached_property
    def _condensed(self) -> tuple[Floats, Floats]:
        tolerance = 5e-5 if self.deterministic else 0.01
        rows, weights = condense(
            self.integrand, self.points, self.weights, self.evaluation, tolerance
        )
        return self.points[rows], weights
