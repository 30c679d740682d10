"""Distributions known through draws, worked out a few rows at a time so that memory is bounded."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesreg.common.arrays import Floats, Matrix, slices
from bayesreg.common.quantiles import Selection, lower_quantile
from bayesreg.specification.likelihoods import Observations
from bayesreg.specification.likelihoods.links import IDENTITY, Link

CELLS = 2**20  # The most draws × rows in one array.


@dataclass(frozen=True, eq=False)
class Empirical:
    """N quantities, each the inverse link of η = matrix @ unknowns + offset."""

    draws: Floats  # (S, K), of the unknowns.
    matrix: Matrix  # (N, K)
    offset: Floats | None = None  # (N,)
    link: Link = IDENTITY

    @property
    def pieces(self) -> Iterator[slice]:
        return slices(self.matrix.shape[0] or 1, CELLS // len(self.draws))

    def eta(self, some: slice) -> Floats:
        """(S, k), for some of the quantities."""
        linear: Floats = self.draws @ self.matrix[some].T
        return linear if self.offset is None else linear + self.offset[some]

    def values(self, some: slice) -> Floats:
        return self.link.inverse(self.eta(some))

    @cached_property
    def mean(self) -> Floats:
        if self.link != IDENTITY:
            return np.hstack([self.values(some).mean(axis=0) for some in self.pieces])
        linear: Floats = self.matrix @ self.draws.mean(axis=0)
        return linear if self.offset is None else linear + self.offset

    @cached_property
    def sd(self) -> Floats:
        if self.link != IDENTITY:
            return np.hstack([self.values(some).std(axis=0) for some in self.pieces])
        root = (self.draws - self.draws.mean(axis=0)) / np.sqrt(len(self.draws))
        if min(self.matrix.shape[0], len(root)) > root.shape[1]:
            # Its triangular factor is smaller, and serves too.
            root = np.linalg.qr(root, mode="r")
        chosen = slices(self.matrix.shape[0] or 1, CELLS // len(root))
        return np.hstack([np.linalg.norm(self.matrix[some] @ root.T, axis=1) for some in chosen])

    def cdf(self, values: Floats) -> Floats:
        return np.hstack([np.mean(self.values(some) <= values[some], 0) for some in self.pieces])

    def quantiles(self, levels: Sequence[float]) -> Floats:
        return np.hstack([np.quantile(self.values(some), levels, 0) for some in self.pieces])


def of_draws(values: Floats) -> Empirical:
    """One quantity, from its draws (S,)."""
    return Empirical(values[:, None], np.eye(1))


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
        return np.hstack([part.mean(axis=0) for part in parts])

    def quantiles(self, levels: Sequence[float]) -> Floats:
        parts = map(self.components, self.curve.pieces)
        return np.hstack([[self._quantile(part, level) for level in levels] for part in parts])

    def _quantile(self, mixture: Observations, level: float) -> Floats:
        """By Newton's method, for a likelihood with a symmetric noise."""
        if level > 0.5:  # Use the lower tail to avoid cancellation.
            return -self._quantile(replace(mixture, eta=-mixture.eta), 1 - level)
        eta, scale = mixture.eta, mixture.scale

        def evaluate(x: Floats, selected: Selection) -> tuple[Floats, Floats]:
            part = mixture.take(selected)
            return part.cdf(x).mean(axis=0), np.exp(part.log_likelihood(x)).mean(axis=0)

        each = mixture.quantile(level)  # The mixture's quantile lies among its components'.
        spread = np.sqrt(eta.var(axis=0) + np.mean(scale**2, axis=0))
        guess = eta.mean(axis=0) + spread * np.median((each - eta) / scale)
        return lower_quantile(
            evaluate, level, guess, each.min(axis=0), each.max(axis=0), scale.min(axis=0)
        )


def pieces(rows: int, draws: int) -> Iterator[slice]:
    return slices(rows or 1, CELLS // draws)
