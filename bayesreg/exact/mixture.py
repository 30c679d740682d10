"""Linear functions of w, with or without noise, as the Gaussian mixtures that they are."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from math import prod
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from bayesreg.common.arrays import Flags, Floats, Integers
from bayesreg.common.threads import CELLS, by_blocks
from bayesreg.exact.posterior import Posterior, Slice
from bayesreg.specification.priors.resolved import Population

_GAUSS_SIZES = (2, 3, 4, 6, 9, 14)
_PROBES = 12


class Extra(NamedTuple):
    """N(meansᵢ, factorsᵢ × the product of the squares of some scales)."""

    means: Floats
    factors: Floats
    scales: tuple[str, ...]


class Components:
    """The Gaussians of a posterior, with each slice's values of σ cut down to `count` or so."""

    def __init__(self, posterior: Posterior, count: int | None = None, least: float = 0) -> None:
        self.offset = posterior.problem.offset
        self.slices: list[tuple[Slice, Floats, Floats]] = []
        sigmas, weights, scales = [], [], []
        for part in posterior.slices:
            rule = part.noise
            sigma, weight = rule.compressed(count) if count else (rule.sigma, rule.weights)
            if (kept := part.share * weight > least).any():
                self.slices.append((part, *part.conditional.coordinates(sigma[kept])))
                sigmas.append(sigma[kept])
                weights.append(part.share * weight[kept])
                scales.append(np.tile(part.scales, (len(sigmas[-1]), 1)))
        self.weights = np.concatenate(weights)
        self.weights /= self.weights.sum()
        names = [block.scale.name for block in posterior.priors.learned]
        self.scales = dict(zip(names, np.concatenate(scales).T, strict=True))
        self.scales["sigma"] = np.concatenate(sigmas)

    def of(self, centred: Floats) -> tuple[Floats, Floats]:
        """The mean and the variance of centred @ u in each component, both (components, N)."""
        means, variances = np.empty((2, len(self.weights), len(centred)))
        start = 0
        for part, centres, spreads in self.slices:
            these = slice(start, start := start + len(centres))
            projected = part.conditional.basis.T @ centred.T
            np.matmul(centres, projected, out=means[these])
            np.matmul(spreads, np.square(projected, out=projected), out=variances[these])
        means += centred @ self.offset
        return means, variances


@dataclass(frozen=True, eq=False)
class Mixture:
    """The posterior of each entry of matrix @ w + e, for a matrix (N, M).

    Given the scales, e is a sum of Gaussian `extras`: the noise, and groups that were never seen.
    """

    posterior: Posterior
    matrix: Floats
    extras: tuple[Extra, ...] = ()
    _shared: dict[str, Any] = field(default_factory=dict)  # Work that does not depend on e.

    def with_noise(self, weights: Floats | None) -> "Mixture":
        factors = np.ones(len(self.matrix)) if weights is None else 1 / weights
        noise = Extra(np.zeros(len(factors)), factors, ("sigma",))
        return replace(self, extras=(*self.extras, noise))

    def with_new_level(self, new: Flags, population: Population) -> "Mixture":
        scales = (population.scale, "sigma" if self.posterior.priors.scaled else None)
        effect = Extra(new * population.mean, new * population.sd**2, tuple(filter(None, scales)))
        return replace(self, extras=(*self.extras, effect))

    @property
    def _curve_moments(self) -> Floats:
        if "moments" not in self._shared:
            mean, root = self.posterior.mean, self.posterior.root

            def moments(rows: slice) -> Floats:
                centred = self.posterior.priors.projected(self.matrix[rows])
                spread = centred @ root.T
                return np.array([centred @ mean, np.einsum("ij,ij->i", spread, spread)])

            self._shared["moments"] = by_blocks(moments, len(self.matrix), len(mean))
        found: Floats = self._shared["moments"]
        return found

    def tail_index(self, below: float = np.inf) -> Floats:
        """Moments of this order and above do not exist, (N,)."""
        tails, indices = self.posterior.tails, np.full(len(self.matrix), np.inf)
        if tails.least < below:
            indices = tails.of_linear(self.posterior.priors.projected(self.matrix), below)
            for extra in self.extras:
                index = min(map(tails.of_scale, extra.scales), default=np.inf)
                indices = np.minimum(indices, np.where(extra.factors > 0, index, np.inf))
        return indices

    @cached_property
    def mean(self) -> Floats:
        mean = sum((extra.means for extra in self.extras), self._curve_moments[0])
        return np.where(self.tail_index(below=3) > 1, mean, np.nan)

    @cached_property
    def sd(self) -> Floats:
        variance = self._curve_moments[1]
        for extra in self.extras:
            variance = variance + extra.factors * self.posterior.mean_square(extra.scales)
        return np.where(self.tail_index(below=3) > 2, np.sqrt(variance), np.inf)

    def components(self, parts: Components, rows: slice | Integers) -> tuple[Floats, Floats]:
        """Means and variances, both (components, rows)."""
        if parts is self._shared.get("parts"):
            means, variances = self._shared["components"][:, :, rows]
        else:
            means, variances = parts.of(self.posterior.priors.projected(self.matrix[rows]))
        for extra in self.extras:
            squares = prod((parts.scales[name] ** 2 for name in extra.scales), start=np.ones(1))
            means = means + extra.means[rows]
            variances = variances + np.outer(squares, extra.factors[rows])
        return means, variances

    def cdf(self, values: Floats) -> Floats:
        parts = Components(self.posterior)

        def below(rows: slice) -> Floats:
            means, variances = self.components(parts, rows)
            with np.errstate(divide="ignore", invalid="ignore"):
                scores = np.nan_to_num((values[rows] - means) / np.sqrt(variances), nan=np.inf)
            shares: Floats = parts.weights @ ndtr(scores)
            return np.minimum(shares, 1.0)

        found: Floats = by_blocks(below, len(self.matrix), len(parts.weights))
        return found

    def quantiles(self, levels: Sequence[float]) -> Floats:
        parts = self._rule_for(levels)
        quantiles: Floats = by_blocks(
            lambda rows: mixture_quantiles(parts.weights, *self.components(parts, rows), levels),
            len(self.matrix),
            max(len(parts.weights), 8),
        )
        return quantiles

    def _rule_for(self, levels: Sequence[float]) -> Components:
        """All the nodes, or for many rows a shorter rule that gives probes the same quantiles."""
        count, tolerance = len(self.matrix), 1e-6 if self.posterior.rule else 1e-9
        least = 1e-3 * tolerance * min(min(level, 1 - level) for level in levels)
        whole = Components(self.posterior, least=least)
        if count <= 4 * _PROBES or count * len(whole.weights) <= CELLS / 2:
            return whole
        spread = self._curve_moments[1]
        evenly = np.linspace(0, count - 1, _PROBES - 2).astype(int)
        probes = np.r_[spread.argmin(), spread.argmax(), evenly]
        means, variances = self.components(whole, probes)
        expected = mixture_quantiles(whole.weights, means, variances, levels)
        # The harmonic mean of the sds, which a heavy tail cannot inflate.
        allowed = tolerance / (whole.weights @ np.maximum(variances, 1e-300) ** -0.5)
        earlier = [self._shared["parts"]] if "parts" in self._shared else []
        for parts in chain(earlier, (Components(self.posterior, n, least) for n in _GAUSS_SIZES)):
            found = mixture_quantiles(parts.weights, *self.components(parts, probes), levels)
            if (np.abs(found - expected) <= allowed).all():
                if not earlier and len(parts.weights) <= max(_GAUSS_SIZES):
                    self._share(parts)
                return parts
        return whole

    def _share(self, parts: Components) -> None:
        """Keep the components, since the curve and the observation differ only in their extras."""

        def of(rows: slice) -> Floats:
            return np.array(parts.of(self.posterior.priors.projected(self.matrix[rows])))

        self._shared["components"] = by_blocks(of, len(self.matrix), self.matrix.shape[1])
        self._shared["parts"] = parts


def mixture_quantiles(
    weights: Floats, means: Floats, variances: Floats, levels: Sequence[float]
) -> Floats:
    """The quantiles (len(levels), N) of N mixtures, whose components are (K, N)."""
    scores = ndtri(np.array(levels))
    if len(weights) == 1:
        return np.array([means[0] + score * np.sqrt(variances[0]) for score in scores])
    with np.errstate(all="ignore"):
        centre = weights @ means
        means = means - centre
        sds, spreads = np.sqrt(variances), means**2 + variances
        variance = weights @ spreads
        skew = weights @ (means * (spreads + 2 * variances)) / (variance * np.sqrt(variance))
        kurtosis = weights @ (3 * spreads**2 - 2 * (means**2) ** 2) / variance**2 - 3
        found = []
        for level, score in zip(levels, scores, strict=True):
            # Cornish and Fisher's expansion is often so close that one Newton step finishes.
            guess = score + skew * ((score**2 - 1) / 6) + kurtosis * ((score**3 - 3 * score) / 24)
            guess *= np.sqrt(variance)
            if level <= 0.5:
                found.append(_lower_quantile(weights, means, sds, level, guess))
            else:
                found.append(-_lower_quantile(weights, -means, sds, 1 - level, -guess))
    return np.array([centre + quantile for quantile in found])


def _lower_quantile(weights: Floats, means: Floats, sds: Floats, level: float, x: Floats) -> Floats:
    """Newton's method, kept within a bracket that the components' own quantiles open."""
    each = means + ndtri(level) * sds
    low, high = each.min(axis=0), each.max(axis=0)
    x = np.fmin(np.fmax(x, low), high)
    result: Floats = x.copy()
    active = np.arange(len(x))
    for _ in range(300):
        scores = (x - means) / sds
        below = weights @ ndtr(scores)
        density = weights @ (np.exp(-0.5 * scores**2) / sds) / np.sqrt(2 * np.pi)
        error = np.log(level / below)  # In logs, Newton's method is as quick in a far tail.
        moved = x + error * below / density
        close = np.abs(error) < 2e-5
        result[active] = np.where(close, moved, x)
        unsettled = ~close & (high - low > 1e-15 * np.abs(x))
        if not unsettled.any():
            break
        low, high = np.where(error > 0, x, low), np.where(error > 0, high, x)
        # Halving in asinh crosses the many decades of a heavy tail in a few steps.
        unit = sds.min(axis=0)
        middle = unit * np.sinh((np.arcsinh(low / unit) + np.arcsinh(high / unit)) / 2)
        x = np.where((low < moved) & (moved < high) & (np.abs(error) < 2), moved, middle)
        if not unsettled.all():
            x, low, high, active = x[unsettled], low[unsettled], high[unsettled], active[unsettled]
            means, sds = means[:, unsettled], sds[:, unsettled]
    return result
