"""Weights for several models, and the predictive distribution of their weighted average."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats, Integers
from bayesreg.common.quantiles import inverted_cdf
from bayesreg.posterior.marginals import Marginals


def stacking_weights(log_densities: Floats, counts: Floats | None = None) -> Floats:
    """The weights (K,) that maximise Σᵢ log Σₖ weightₖ pₖ(tᵢ | t₋ᵢ), from log pₖ as (N, K)."""
    from scipy.optimize import minimize

    count = log_densities.shape[1]
    usable = np.isfinite(log_densities).any(axis=1)
    log_densities, counts = log_densities[usable], None if counts is None else counts[usable]
    densities = np.exp(log_densities - log_densities.max(axis=1, keepdims=True))
    if not len(densities):
        return np.full(count, np.nan)

    def loss(weights: Floats) -> tuple[float, Floats]:
        # Without the constraint, this has its minimum where the weights sum to one.
        mixed = np.maximum(densities @ weights, 1e-100)
        slopes = np.average(densities / mixed[:, None], 0, counts)
        return weights.sum() - np.average(np.log(mixed), 0, counts), 1 - slopes

    start, options = np.full(count, 1 / count), {"ftol": 1e-15, "gtol": 1e-10}
    found: Floats = minimize(loss, start, jac=True, bounds=[(0, None)] * count, options=options).x
    return found / found.sum()


@dataclass(frozen=True, eq=False)
class Average:
    """A mixture of the distributions that several models give to the same N quantities."""

    weights: Floats
    members: Sequence[Marginals]
    whole: bool = False  # Whether the quantities are whole numbers.

    @property
    def mean(self) -> Floats:
        return np.asarray(self.weights @ [member.mean for member in self.members])

    @property
    def sd(self) -> Floats:
        means, sds = np.transpose([(m.mean, m.sd) for m in self.members], (1, 0, 2))
        variance = self.weights @ (sds**2 + (means - self.mean) ** 2)
        return np.where(np.isinf(sds).any(axis=0), np.inf, np.sqrt(variance))

    def cdf(self, values: Floats) -> Floats:
        return np.asarray(self.weights @ [member.cdf(values) for member in self.members])

    def quantiles(self, levels: Sequence[float]) -> Floats:
        each = np.array([member.quantiles(levels) for member in self.members])

        def cdf(values: Floats, places: Integers) -> Floats:
            """The members take one value for each quantity, so repeats go in turns."""
            turns, found = pd.Series(places).groupby(places).cumcount(), np.empty(len(values))
            for now in (turns.to_numpy() == turn for turn in turns.unique()):
                every = each[0, 0].copy()
                every[places[now]] = values[now]
                found[now] = self.cdf(every)[places[now]]
            return found

        return inverted_cdf(cdf, levels, each.min(axis=0), each.max(axis=0), self.whole)
