"""Weights for several models, and the predictive distribution of their weighted average."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesreg.common.arrays import Floats, Integers
from bayesreg.posterior.marginals import Marginals


def stacking_weights(log_densities: Floats) -> Floats:
    """The weights (K,) that maximise Σᵢ log Σₖ weightₖ pₖ(tᵢ | t₋ᵢ), from log pₖ as (N, K)."""
    from scipy.optimize import minimize

    count = log_densities.shape[1]
    log_densities = log_densities[np.isfinite(log_densities).any(axis=1)]
    densities = np.exp(log_densities - log_densities.max(axis=1, keepdims=True))
    if not len(densities):
        return np.full(count, np.nan)

    def loss(weights: Floats) -> tuple[float, Floats]:
        # Without the constraint, this has its minimum where the weights sum to one.
        mixed = np.maximum(densities @ weights, 1e-100)
        return weights.sum() - np.log(mixed).mean(), 1 - (1 / mixed) @ densities / len(mixed)

    start, options = np.full(count, 1 / count), {"ftol": 1e-15, "gtol": 1e-10}
    found: Floats = minimize(loss, start, jac=True, bounds=[(0, None)] * count, options=options).x
    return found / found.sum()


@dataclass(frozen=True, eq=False)
class Average:
    """A mixture of the distributions that several models give to the same N quantities."""

    weights: Floats
    members: Sequence[Marginals]

    def _averaged(self, values: list[Floats]) -> Floats:
        average: Floats = self.weights @ np.array(values)
        return average

    @property
    def mean(self) -> Floats:
        return self._averaged([member.mean for member in self.members])

    @property
    def sd(self) -> Floats:
        means, sds = np.transpose([(m.mean, m.sd) for m in self.members], (1, 0, 2))
        variance = self.weights @ (sds**2 + (means - self.mean) ** 2)
        return np.where(np.isinf(sds).any(axis=0), np.inf, np.sqrt(variance))

    def cdf(self, values: Floats) -> Floats:
        return self._averaged([member.cdf(values) for member in self.members])

    def quantiles(self, levels: Sequence[float]) -> Floats:
        each = np.array([member.quantiles(levels) for member in self.members])
        brackets = zip(levels, each.min(axis=0), each.max(axis=0), strict=True)
        return np.array([self._quantile(*bracket) for bracket in brackets])

    def _quantile(self, level: float, low: Floats, high: Floats) -> Floats:
        from scipy.optimize.elementwise import find_root

        def excess(values: Floats, places: Integers) -> Floats:
            every = low.copy()
            every[places] = values
            return self.cdf(every)[places] - level

        places = np.arange(len(low))
        found = find_root(excess, (low, high), args=(places,), tolerances={"fatol": 1e-11})
        # The search fails only where an end of the bracket is the answer, to rounding.
        nearer = np.where(np.abs(found.f_bracket[0]) < np.abs(found.f_bracket[1]), low, high)
        return np.where(found.success, found.x, nearer)
