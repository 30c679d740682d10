"""Integrating the largest group's effects out of a draw, level by level.

A group with many levels would spoil the weights, because each level adds its own small mismatch.
Given the other coefficients, the levels are independent. Each gets a few nodes about its Gaussian,
on a lattice that is shifted at random. So the integral has no bias however few the nodes are:
too few only add noise to the weights, where the estimated error counts it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtri

from bayesreg.common.arrays import Floats, Integers
from bayesreg.exact.solvers.blocked_conditional import BlockedConditional
from bayesreg.exact.solvers.levels import membership, solve_upper
from bayesreg.specification.rows import GroupRows

SHIFTS = 2_048


class Nodes:
    """Q nodes for a level's K standard normal scores, under each of many random shifts."""

    columns: Integers

    def __init__(self, count: int, size: int, dtype: Any, rng: np.random.Generator) -> None:
        strata = rng.permuted(np.tile(np.arange(SHIFTS), (size, 1)), axis=1)
        shifts = (strata + rng.random(strata.shape)) / SHIFTS
        shifts[0] /= count
        normal = ndtri((shifts + _lattice(count, size)[..., None]) % 1)
        breadth = max((count ** (1 / size) / 1.5) ** 0.4, 1)  # More nodes can reach further.
        self.count, self.scores = count, (breadth * normal).astype(dtype)  # (Q, K, shifts)
        log_weights = np.sum(normal**2, axis=1) / 2 + size * np.log(breadth) - np.log(count)
        self.log_weights = log_weights.astype(dtype)


class LevelQuadrature(Nodes):
    """For each of L independent levels, in n draws at each of S values of θ."""

    def __init__(self, group: GroupRows, count: int, dtype: Any, rng: np.random.Generator) -> None:
        super().__init__(count, len(group.term.effects), dtype, rng)
        self.columns, self.design = group.term.columns, group.own_matrix().astype(dtype)
        self.members = membership(group.codes, len(self.columns)).T.tocsr().astype(dtype)

    def integrated(
        self,
        given: BlockedConditional,
        some: slice,
        u: Floats,
        log_likelihoods: Callable[[Floats], Floats],
        uniforms: Floats,
        rng: np.random.Generator,
    ) -> Floats:
        """The log (S, n) of the levels' integrals, in units of the Gaussian at their centres.

        u (S, n, M) has the effects at their means given the rest, and they are moved to a node
        that `uniforms` (S, n, M) choose. `log_likelihoods` takes changes (N, S, n) in the rows' η.
        """
        tier, dtype = given.tiers[0], self.scores.dtype
        root, factor = tier.root[some] * given.sigma[some, None, None], tier.parts.factor[some]
        identity = np.broadcast_to(np.eye(root.shape[1])[..., None], factor.shape)
        # From scores to effects in units of the prior's root, and in their own: (K, L, K, S).
        inverse = solve_upper(factor, identity)
        to_standard, to_effects = (
            each.transpose(2, 3, 1, 0).astype(dtype, order="C")
            for each in (inverse, np.einsum("skj,sjil->skil", root, inverse))
        )
        centres = u[..., self.columns] - given.prior_mean[self.columns]
        doubled = np.einsum("skj,snlj->lksn", 2 * np.linalg.pinv(root), centres)
        doubled = doubled.astype(dtype, order="C")

        shifts = rng.integers(SHIFTS, size=(len(self.columns), *u.shape[:2]))
        terms = self.log_weights.take(shifts, axis=1)
        for term, scores in zip(terms, self.scores, strict=True):
            scores = scores.take(shifts, axis=1)
            standard, moves = _applied(to_standard, scores), _applied(to_effects, scores)
            term -= np.sum(standard * (standard + doubled), axis=1) / 2
            changes = self.design @ moves.reshape(self.columns.size, -1)
            of_rows = log_likelihoods(changes.reshape(-1, *u.shape[:2]))
            term += (self.members @ of_rows.reshape(len(of_rows), -1)).reshape(term.shape)
        log_integrals, chosen = summed(terms, uniforms[..., self.columns[:, 0]].transpose(2, 0, 1))
        scores = np.moveaxis(self.scores[chosen, :, shifts], -1, 0)
        u[..., self.columns] += _applied(to_effects, scores).transpose(2, 3, 0, 1)
        return np.asarray(log_integrals.sum(axis=0, dtype=float))


def _applied(matrices: Floats, scores: Floats) -> Floats:
    """(K, L, K, S) times (K, L, S, n), for each level and point: (L, K, S, n)."""
    return np.asarray(np.einsum("jlks,jlsn->lksn", matrices, scores))


def summed(log_terms: Floats, uniforms: Floats) -> tuple[Floats, Integers]:
    """The log of the sum along the first axis, and a term chosen in proportion to its size."""
    top = log_terms.max(axis=0)
    cumulative = np.exp(log_terms - top).cumsum(axis=0)
    marks = uniforms.astype(top.dtype, order="C") * cumulative[-1]
    return np.log(cumulative[-1]) + top, np.sum(cumulative[:-1] < marks, axis=0, dtype=np.uint8)


def _lattice(count: int, size: int) -> Floats:
    """The Korobov lattice (count, size) in the unit cube whose points lie furthest apart."""
    generators = np.array([[pow(a, k, count) for k in range(size)] for a in range(1, count)])
    lattices = np.arange(count)[:, None] * generators[:, None] % count / count
    gaps = np.linalg.norm(np.minimum(lattices, 1 - lattices)[:, 1:], axis=2).min(axis=1)
    return np.asarray(lattices[np.argmax(gaps)])
