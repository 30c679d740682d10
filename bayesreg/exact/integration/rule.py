"""What an integration gives: weighted points, and how far to trust them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.special import ndtr, ndtri

from bayesreg.common.arrays import Flags, Floats
from bayesreg.exact.integration.condense import condense
from bayesreg.exact.integration.integrand import Evaluation, Integrand

MEAN_TOLERANCE = 0.01  # For the probes' means, in posterior sds.


@dataclass(frozen=True, eq=False)
class HyperparameterMarginal(ABC):
    """One value's distribution."""

    mean: Floats  # (1,)
    sd: Floats
    tail_index: float  # Moments of this order and above do not exist.

    @abstractmethod
    def cdf(self, values: Floats) -> Floats: ...

    @abstractmethod
    def quantiles(self, levels: Sequence[float]) -> Floats: ...


@dataclass(frozen=True, eq=False)
class TabulatedMarginal(HyperparameterMarginal):
    scores: Floats
    table: Floats  # The quantiles at the levels Φ(scores).

    def cdf(self, values: Floats) -> Floats:
        return np.asarray(ndtr(np.interp(values, self.table, self.scores, -np.inf, np.inf)))

    def quantiles(self, levels: Sequence[float]) -> Floats:
        return np.asarray(np.interp(ndtri(levels), self.scores, self.table))[:, None]


@dataclass(frozen=True, eq=False, kw_only=True)
class Rule:
    """K points x and their weights, such that Σ weightₖ f(xₖ) is the posterior mean of f.

    This base class is for a θ that is known or held, and has one point.
    """

    points: Floats  # (K, d)
    weights: Floats  # (K,), positive and summing to 1.
    log_integral: float
    modes: Floats  # (m, d), highest first.
    edge: Flags | None = None  # (K,): the outermost points of a rule that has such.
    error: float = 0.0  # The largest estimated error of any moment, in posterior sds.
    converged: bool = True  # The error is within tolerance, and can be believed.

    deterministic: ClassVar[bool] = True
    edge_limit: ClassVar[float] = 1e-8  # New weights may put no more than this on the edge.

    @classmethod
    def at(cls, x: Floats, log_integral: float) -> "Rule":
        return cls(points=x[None], weights=np.ones(1), log_integral=log_integral, modes=x[None])

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Independent draws of x, (count, d). They take no evaluations."""
        return np.repeat(self.points, count, axis=0)

    def marginal(self, j: int) -> HyperparameterMarginal:
        """The posterior of reported value j, unless θ is held."""
        raise NotImplementedError

    def _moments(self, values: Floats, tail_index: float) -> tuple[Floats, Floats, float]:
        """The first fields of a marginal, from its values (K,) at the points."""
        mean = self.weights @ values if tail_index > 1 else np.inf
        sd = np.sqrt(self.weights @ (values - mean) ** 2) if tail_index > 2 else np.inf
        return np.array([mean]), np.array([sd]), tail_index

    def condensed(self) -> tuple[Floats, Floats]:
        """Far fewer points, and their weights, that give the coefficients the same marginals."""
        return self.points, self.weights

    def shorter(self) -> Iterable[tuple[Floats, Floats]]:
        """Rules of growing length that can match this one to rounding, if there are any."""
        return []


@dataclass(frozen=True, eq=False, kw_only=True)
class IntegrandRule(Rule):
    """A rule that `integrate` made, by evaluating an integrand at its points."""

    integrand: Integrand
    evaluation: Evaluation  # At the points.
    spare_error: float  # The part of `error` that a shorter rule may add to a coefficient's.

    edge_limit = 1e-3

    @cached_property
    def values(self) -> Floats:
        """The reported values at the points, (K, d)."""
        return self.integrand.values(self.points)

    def condensed(self) -> tuple[Floats, Floats]:
        points, weights = self.points, self.weights
        rows, shares = condense(self.integrand, points, weights, self.evaluation, self.spare_error)
        return points[rows], shares
