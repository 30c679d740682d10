"""Distributions known through draws, worked out a few rows at a time so that memory is bounded."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesreg.common.arrays import Floats, Matrix
from bayesreg.common.quantiles import Selection, lower_quantile
from bayesreg.specification.likelihoods import Observations

_CELLS = 2**19  # The most draws × rows in one array.


def pieces(rows: int, draws: int) -> Iterator[slice]:
    step = max(_CELLS // draws, 1)
    return (slice(start, start + step) for start in range(0, max(rows, 1), step))


@dataclass(frozen=True, eq=False)
class Empirical:
    """N linear functions, `matrix` (N, K), of K unknowns that are given by `draws` (S, K)."""

    draws: Floats
    matrix: Matrix

    @property
    def pieces(self) -> Iterator[slice]:
        return pieces(self.matrix.shape[0], len(self.draws))

    def values(self, some: slice) -> Floats:
        """The draws (S, k) of some of the functions."""
        return self.draws @ self.matrix[some].T

    @property
    def mean(self) -> Floats:
        return np.asarray(self.matrix @ self.draws.mean(axis=0))

    @cached_property
    def sd(self) -> Floats:
        root = (self.draws - self.draws.mean(axis=0)) / np.sqrt(len(self.draws))
        if min(self.matrix.shape[0], len(root)) > root.shape[1]:
            # Its triangular factor is smaller, and serves too.
            root = np.linalg.qr(root, mode="r")
        chosen = pieces(self.matrix.shape[0], len(root))
        return np.hstack([np.linalg.norm(self.matrix[some] @ root.T, axis=1) for some in chosen])

    def cdf(self, values: Floats) -> Floats:
        return np.hstack([(self.values(some) <= values[some]).mean(axis=0) for some in self.pieces])

    def quantiles(self, levels: Sequence[float]) -> Floats:
        return np.hstack([np.quantile(self.values(some), levels, axis=0) for some in self.pieces])


def of_draws(values: Floats) -> Empirical:
    """One quantity, from its draws (S,)."""
    return Empirical(values[:, None], np.eye(1))


@dataclass(frozen=True, eq=False)
class SampledMixture:
    """N observations, each an equal mixture of one normal or Student-t for every draw."""

    curve: Empirical
    noise_variance: Floats  # (N,), averaged over the draws.
    components: Callable[[slice], Observations]

    @property
    def mean(self) -> Floats:
        return self.curve.mean

    @property
    def sd(self) -> Floats:
        return np.sqrt(self.curve.sd**2 + self.noise_variance)

    def cdf(self, values: Floats) -> Floats:
        parts = (self.components(some).cdf(values[some]) for some in self.curve.pieces)
        return np.hstack([part.mean(axis=0) for part in parts])

    def quantiles(self, levels: Sequence[float]) -> Floats:
        parts = map(self.components, self.curve.pieces)
        return np.hstack([[_quantile(part, level) for level in levels] for part in parts])


def _quantile(mixture: Observations, level: float) -> Floats:
    if level > 0.5:  # Use the lower tail to avoid cancellation.
        return -_quantile(replace(mixture, eta=-mixture.eta), 1 - level)
    location, scale = mixture.eta, mixture.scale

    def evaluate(x: Floats, selected: Selection) -> tuple[Floats, Floats]:
        part = mixture.take(selected)
        return part.cdf(x).mean(axis=0), np.exp(part.log_likelihood(x)).mean(axis=0)

    each = mixture.quantile(level)  # The mixture's quantile lies among its components'.
    spread = np.sqrt(location.var(axis=0) + np.mean(scale**2, axis=0))
    guess = location.mean(axis=0) + spread * np.median((each - location) / scale)
    return lower_quantile(
        evaluate, level, guess, each.min(axis=0), each.max(axis=0), scale.min(axis=0)
    )
