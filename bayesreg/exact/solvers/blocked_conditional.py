"""The posterior of u at S values of θ, held as the blocked triangular factor of its precision.

With ξ standard normal, the remainder r and then each level's effects b, last tier first, are

    U [r; −1] = σξ            factor (Λ/σ)⁻¹b + gain C [the later tiers' effects; r; −1] = σξ

where u is measured from its prior mean. Substituting backwards gives draws. Substituting a linear
function of u forwards gives its loadings on ξ, and so its variance.
"""

from dataclasses import dataclass, replace
from math import log, pi
from typing import Any

import numpy as np
from scipy import sparse

from bayesreg.common.arrays import Floats, Integers, Matrix, slices
from bayesreg.exact.solvers.levels import (
    Elimination,
    membership,
    places_within,
    solve_upper,
    sum_by_level,
    times,
)
from bayesreg.exact.solvers.stacks import solve_lower
from bayesreg.exact.solvers.tiers import Arrangement, Pairs, Tier

_NUMBERS = 4_000_000  # The most in one array of work.


@dataclass(frozen=True, eq=False)
class EliminatedTier:
    tier: Tier
    root: Floats  # (S, K, K): Λ/σ.
    parts: Elimination
    coupling: Floats | sparse.csr_array  # C: (S or 1, K, W, L), or sparse and (L K, W).

    @property
    def log_determinant(self) -> Floats:
        each = np.arange(self.tier.size)
        return np.asarray(np.log(self.parts.factor[:, each, each]).sum(axis=(1, 2)))

    def push(self, values: Floats, levels: Integers) -> Floats | sparse.csr_array:
        """valuesᵀ gain C for E vectors (S, K, 1, E) of some levels: (S, W, E), or sparse (E, W)."""
        weights = times(values.swapaxes(1, 2), self.parts.gain[..., levels])
        if isinstance(self.coupling, np.ndarray):
            return times(weights, self.coupling[..., levels])[:, 0]
        chosen = replace(self.tier.group, codes=levels, values=weights[0, 0].T)
        return chosen.own_matrix() @ self.coupling

    def pull(self, later: list[Floats], remainder: Floats) -> Floats:
        """gain C [the later effects; r; −1], (S, K, n, L), for n values of each.

        `later` has the effects (S, K', n, L) of the level that each of these lies in, by tier.
        """
        if not isinstance(self.coupling, np.ndarray):
            flat = (self.coupling @ remainder[0]).reshape(self.tier.levels, self.tier.size, -1)
            return times(self.parts.gain, flat.transpose(1, 2, 0)[None])
        start, total = 0, remainder.mT[:, None] @ self.coupling[:, :, -remainder.shape[1] :]
        for effects in later:
            end = start + effects.shape[1]
            start, total = end, total + times(self.coupling[:, :, start:end], effects)
        return times(self.parts.gain, total)


@dataclass(frozen=True, eq=False)
class BlockedConditional:
    sigma: Floats  # (S,)
    prior_mean: Floats  # (M,)
    arrangement: Arrangement
    tiers: list[EliminatedTier]
    factor: Floats  # (S, D + 1, D + 1): U. Its last column is the target's, and ends in 1.
    residual_norm: Floats  # (S,): of the whitened rows and the prior's, at the posterior mean.
    log_marginal: Floats  # (S,): log p(t | θ).
    rounding_error: Floats  # (S,): a bound on that of `log_marginal`, where it may matter.

    def moments(self, matrix: Matrix) -> tuple[Floats, Floats]:
        means, variances = np.empty((2, len(self.sigma), matrix.shape[0]))
        width = (self.factor.shape[1] + 3) * max((t.tier.size for t in self.tiers), default=1)
        for some in slices(matrix.shape[0], max(_NUMBERS // (len(self.sigma) * width), 16)):
            means[:, some], loadings, by_tier = self._loadings(matrix[some])
            squares = np.einsum("sdn,sdn->sn", loadings, loadings)
            for functions, _, values, _ in by_tier:
                squares += sum_by_level(np.sum(values**2, axis=1), functions, squares.shape[1])
            variances[:, some] = squares * self.sigma[:, None] ** 2
        return means, variances

    def roots(self, matrix: Matrix, run: int | None = None) -> tuple[Floats, Floats]:
        means, loadings, by_tier = self._loadings(matrix)
        parts, (batch, count) = [loadings], means.shape
        for functions, levels, values, _ in by_tier:
            places = places_within(functions // (run or count), levels)
            spread = np.zeros((*values.shape[:2], places.max(initial=0) + 1, count))
            spread[:, :, places, functions] = values
            parts.append(spread.reshape(batch, values.shape[1] * spread.shape[2], count))
        return means, np.concatenate(parts, axis=1).mT * self.sigma[:, None, None]

    def _loadings(self, matrix: Matrix) -> tuple[Floats, Floats, list[Pairs]]:
        """The means (S, n), and the loadings on the remainder's ξ (S, D, n) and on each tier's."""
        means, (own, pairs), by_tier = matrix @ self.prior_mean, self.arrangement.split(matrix), []
        # What the tiers so far have passed on: a column for each pair of a function and a level.
        passed: Any = None
        for each, (functions, levels, entries, from_below) in zip(self.tiers, pairs, strict=True):
            if passed is not None:
                passed, size = sum_by_level(passed, from_below, len(levels)), each.tier.size
                entries, passed = entries + passed[:, :size], passed[:, size:]
            factor = each.parts.factor[..., levels]
            values = solve_upper(factor, (each.root.mT @ entries)[:, :, None], transposed=True)
            pushed = each.push(values, levels)
            passed = -pushed if passed is None else passed - pushed
            by_tier.append(Pairs(functions, levels, values[:, :, 0], from_below))

        if passed is not None:
            if sparse.issparse(passed):
                passed = (membership(functions, len(means)).T @ passed).toarray().T[None]
            else:
                passed = sum_by_level(passed, functions, len(means))
            means, own = means - passed[:, -1], own + passed[:, :-1]
        loadings = solve_lower(self.factor.mT, own)[:, :-1]
        return means + (self.factor[:, None, :-1, -1] @ loadings)[:, 0], loadings, by_tier

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return self.from_scores(rng.standard_normal((len(self.sigma), count, len(self.prior_mean))))

    def from_scores(self, scores: Floats) -> Floats:
        """u (S, n, M) at values of ξ, each of which stands in the place of its own column."""
        u, noise = np.empty(scores.shape), self.sigma[:, None, None] * scores
        remainder = self.arrangement.remainder
        right = self.factor[:, :-1, -1:] + noise[..., remainder].mT
        u[..., remainder] = solve_lower(self.factor.mT, right, transposed=True)[:, :-1].mT
        for number, each in reversed(list(enumerate(self.tiers))):
            right = _effects(each, noise) - self._pull(number, u)
            effects = times(each.root[..., None], solve_upper(each.parts.factor, right))
            u[..., each.tier.group.term.columns] = effects.transpose(0, 2, 3, 1)
        return u + self.prior_mean

    def covariance_times(self, right: Matrix) -> Floats:
        """Cov[u] @ right for some columns (M, n): (S, M, n)."""
        _, loadings, by_tier = self._loadings(right.T)
        scores = np.zeros((len(self.sigma), right.shape[1] + 1, len(self.prior_mean)))
        scores[:, :-1, self.arrangement.remainder] = loadings.mT
        for each, (functions, levels, values, _) in zip(self.tiers, by_tier, strict=True):
            scores[:, functions, each.tier.group.term.columns[levels].T] = values
        u = self.from_scores(self.sigma[:, None, None] * scores)
        return np.asarray(u[:, :-1] - u[:, -1:]).mT  # The last has no scores, and is the mean.

    def log_density(self, u: Floats) -> Floats:
        away = (u - self.prior_mean)[:, None]
        scores = self.factor[:, :-1] @ self._with_target(away)
        squares = np.sum(scores**2, axis=(1, 2))
        volume = np.log(np.abs(np.diagonal(self.factor, axis1=1, axis2=2)[:, :-1])).sum(axis=1)
        for number, each in enumerate(self.tiers):
            standard = np.linalg.solve(each.root, _effects(each, away)[:, :, 0])[:, :, None]
            scores = times(each.parts.factor, standard) + self._pull(number, away)
            squares += np.sum(scores**2, axis=(1, 2, 3))
            volume += each.log_determinant - each.tier.levels * np.linalg.slogdet(each.root)[1]
        constant = u.shape[1] * (np.log(self.sigma) + log(2 * pi) / 2)
        return np.asarray(volume - constant - squares / (2 * self.sigma**2))

    def _with_target(self, u: Floats) -> Floats:
        """[r; −1] (S, D + 1, n), from u (S, n, M)."""
        return np.insert(u[..., self.arrangement.remainder].mT, self.factor.shape[1] - 1, -1, 1)

    def _pull(self, number: int, u: Floats) -> Floats:
        later, ancestors = [], self.tiers[number].tier.parents
        for each in self.tiers[number + 1 :]:
            later.append(np.take(_effects(each, u), ancestors, axis=-1))
            ancestors = each.tier.parents[ancestors]
        return self.tiers[number].pull(later, self._with_target(u))


def _effects(each: EliminatedTier, u: Floats) -> Floats:
    """A tier's part (S, K, n, L) of u (S, n, M)."""
    return u[..., each.tier.group.term.columns].transpose(0, 3, 1, 2)
