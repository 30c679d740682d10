"""Distributions known through draws, worked out a few rows at a time so that memory is bounded."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesreg.common.arrays import Floats, Matrix
from bayesreg.common.quantiles import Selection, lower_quantile
from bayesreg.specification.likelihoods import Observations
from bayesreg.specification.likelihoods.links import IDENTITY, Link

_CELLS = 2**19  # The most draws × rows in one array.


def pieces(rows: int, draws: int) -> Iterator[slice]:
    step = max(_CELLS // draws, 1)
    return (slice(start, start + step) for start in range(0, max(rows, 1), step))


@dataclass(frozen=True, eq=False)
class Empirical:
    """N quantities, each the inverse link of η = matrix @ unknowns + offset."""

    draws: Floats  # (S, K), of the unknowns.
    matrix: Matrix  # (N, K)
    weights: Floats | None = None  # (S,)
    offset: Floats | None = None  # (N,)
    link: Link = IDENTITY

    @property
    def pieces(self) -> Iterator[slice]:
        return pieces(self.matrix.shape[0], len(self.draws))

    def eta(self, some: slice) -> Floats:
        """(S, k), for some of the quantities."""
        linear: Floats = self.draws @ self.matrix[some].T
        return linear if self.offset is None else linear + self.offset[some]

    def values(self, some: slice) -> Floats:
        return self.link.inverse(self.eta(some))

    def averaged(self, values: Any) -> Floats:
        """Values (S, ...), averaged over the draws."""
        return np.asarray(np.average(values, axis=0, weights=self.weights))

    @cached_property
    def mean(self) -> Floats:
        if self.link != IDENTITY:
            return np.hstack([self.averaged(self.values(some)) for some in self.pieces])
        linear: Floats = self.matrix @ self.averaged(self.draws)
        return linear if self.offset is None else linear + self.offset

    @cached_property
    def sd(self) -> Floats:
        if self.link != IDENTITY:
            squares = ((self.values(some) - self.mean[some]) ** 2 for some in self.pieces)
            return np.sqrt(np.hstack([self.averaged(each) for each in squares]))
        shares = 1 / len(self.draws) if self.weights is None else self.weights[:, None]
        root = (self.draws - self.averaged(self.draws)) * np.sqrt(shares)
        if min(self.matrix.shape[0], len(root)) > root.shape[1]:
            # Its triangular factor is smaller, and serves too.
            root = np.linalg.qr(root, mode="r")
        chosen = pieces(self.matrix.shape[0], len(root))
        return np.hstack([np.linalg.norm(self.matrix[some] @ root.T, axis=1) for some in chosen])

    def cdf(self, values: Floats) -> Floats:
        return np.hstack([self.averaged(self.values(some) <= values[some]) for some in self.pieces])

    def quantiles(self, levels: Sequence[float]) -> Floats:
        method: Any = "linear" if self.weights is None else "inverted_cdf"
        each = map(self.values, self.pieces)
        return np.hstack(
            [np.quantile(x, levels, 0, method=method, weights=self.weights) for x in each]
        )


def of_draws(values: Floats, weights: Floats | None = None) -> Empirical:
    """One quantity, from its draws (S,)."""
    return Empirical(values[:, None], np.eye(1), weights)


@dataclass(frozen=True, eq=False)
class SampledMixture:
    """N observations, each a mixture of its likelihood at every draw."""

    curve: Empirical
    variance: Floats  # (N,): that about the curve, averaged over the draws.
    components: Callable[[slice], Observations]

    @property
    def mean(self) -> Floats:
        return self.curve.mean

    @property
    def sd(self) -> Floats:
        return np.sqrt(self.curve.sd**2 + self.variance)

    def cdf(self, values: Floats) -> Floats:
        parts = (self.components(some).cdf(values[some]) for some in self.curve.pieces)
        return np.hstack([self.curve.averaged(part) for part in parts])

    def quantiles(self, levels: Sequence[float]) -> Floats:
        parts = map(self.components, self.curve.pieces)
        return np.hstack([[self._quantile(part, level) for level in levels] for part in parts])

    def _quantile(self, mixture: Observations, level: float) -> Floats:
        """By Newton's method, for a likelihood with a symmetric noise."""
        if level > 0.5:  # Use the lower tail to avoid cancellation.
            return -self._quantile(replace(mixture, eta=-mixture.eta), 1 - level)
        eta, scale, averaged = mixture.eta, mixture.scale, self.curve.averaged

        def evaluate(x: Floats, selected: Selection) -> tuple[Floats, Floats]:
            part = mixture.take(selected)
            return averaged(part.cdf(x)), averaged(np.exp(part.log_likelihood(x)))

        each = mixture.quantile(level)  # The mixture's quantile lies among its components'.
        spread = np.sqrt(eta.var(axis=0) + averaged(scale**2))
        guess = averaged(eta) + spread * np.median((each - eta) / scale)
        return lower_quantile(
            evaluate, level, guess, each.min(axis=0), each.max(axis=0), scale.min(axis=0)
        )
