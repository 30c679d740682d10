"""The solver for any θ: eliminate the groups level by level, then factor what remains.

It works in units of σ, on the least-squares problem whose solution is the posterior mean:

    minimise ‖whitened (t − Φu)‖² + ‖(Λ/σ)⁻¹(u − mean)‖²

With constant noise the rows are factored by level once, and only Λ changes from point to point.
A likelihood that is not Gaussian gives the solver Gaussian stand-ins for its rows at each point.
"""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from math import log, pi
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from bayesreg.common.arrays import Floats
from bayesreg.common.factor import EPSILON
from bayesreg.common.threads import one_blas_thread
from bayesreg.exact.solvers.base import Solver
from bayesreg.exact.solvers.blocked_conditional import BlockedConditional, EliminatedTier
from bayesreg.exact.solvers.levels import eliminate, factor_by_level, times
from bayesreg.exact.solvers.noise import Whitening
from bayesreg.exact.solvers.prior_roots import InverseRoot, PriorRoots, sigma_at
from bayesreg.exact.solvers.sparse_coupling import SparseCoupling
from bayesreg.exact.solvers.tiers import arrange
from bayesreg.exact.summary.summary import Summary
from bayesreg.specification.resolved import ResolvedModel

_ALLOWED_ERROR = 1e-7  # In the log density. Past it, Cholesky's method gives way to QR.


@dataclass(frozen=True, eq=False)
class _LevelledRows:
    """The whitened rows, factored by level. The remainder has C columns, the target included."""

    by_level: list[Floats]  # (S, K, W, L) for each tier.
    within: Floats  # (S, C, n): the rows that are left, which no tier has a part in.
    products: Floats  # (S, C, C): their sums of products.
    log_determinant: Floats  # (S,): of R/σ².
    coupling: SparseCoupling | None = None  # In place of most of `by_level`.


class StandIns(NamedTuple):
    """Rows that say Φw ~ N(targets, 1/weights), at each of S points. Both are (S, n)."""

    weights: Floats
    targets: Floats


class BlockedSolver(Solver):
    def __init__(self, summary: Summary, resolved: ResolvedModel, stand_ins: bool = False) -> None:
        """With `stand_ins`, the summary holds the rows themselves, and `given` takes stand-ins."""
        self.summary, self.resolved, self.roots = summary, resolved, PriorRoots(resolved)
        self.cells = summary.as_cells()
        self.arrangement = arrange(self.cells.rows, self.roots)
        self.whitening = Whitening(resolved, self.cells)
        self.tiers, self.remainder = self.arrangement.tiers, self.arrangement.remainder
        self.dense_columns = len(self.remainder)
        self._places = np.zeros(len(resolved.names), dtype=int)  # In the remainder.
        self._places[self.remainder] = np.arange(len(self.remainder))
        self._noise_varies = stand_ins or bool(resolved.noise.shape_parameters)
        self.numbers, self.cost = self._numbers(), self._cost()
        self.batch = 1 if self.arrangement.sparse else max(200_000 // self.numbers, 1)
        width, effects = len(self.remainder) + 1, sum(tier.size for tier in self.tiers)
        self.row_cost = 5e-11 * width**2 + 6e-9 * (width + 4) * (1 + effects)

    @cached_property
    def plain_and_target(self) -> Floats:
        """The weighted plain columns of u, then the target less the prior's curve: (P + 1, n)."""
        rows, projection, mean = self.cells.rows, self.resolved.projection, self.roots.mean
        plain, columns = rows.plain, rows.plain_columns
        if projection is not None:
            plain = plain - plain @ projection[columns][:, columns].toarray()
        target = rows.less_offset - plain @ mean[columns]
        for group in rows.groups:
            target = target - group.matrix(rows.width) @ mean
        return np.vstack([plain.T, target]) * self.cells.root_weights

    @cached_property
    def _crossed(self) -> sparse.csr_array:
        """The weighted columns of the crossed terms, (n, their number)."""
        rows, parts = len(self.cells.rows), [g.own_matrix() for g in self.arrangement.crossed]
        whole = sparse.hstack([sparse.csr_array((rows, 0)), *parts], format="csr")
        return sparse.diags_array(self.cells.root_weights) @ whole

    @cached_property
    def _columns(self) -> Floats:
        """Each tier's values, then the remainder as far as it is dense: (1, W, n)."""
        parts = [tier.group.values.T * self.cells.root_weights for tier in self.tiers]
        if self.arrangement.crossed and not self.arrangement.sparse:
            parts.append(self._crossed.T.toarray())
        return np.vstack([*parts, self.plain_and_target])[None]

    def _numbers(self) -> int:
        width = len(self.remainder) + 1
        dense_width = 1 if self.arrangement.sparse else width
        of_tiers = sum(t.levels * t.size * (dense_width + 4 * t.size) for t in self.tiers)
        return width**2 + of_tiers + (self._columns.size if self._noise_varies else 0)

    def _cost(self) -> float:
        width, (_, columns, count) = len(self.remainder) + 1, self._columns.shape
        seconds = 1e-5 + 2e-11 * width**3 + 4e-9 * width**2
        seconds += sum(t.levels * t.size * (1.5e-8 * t.size**2) for t in self.tiers)
        if self.arrangement.sparse:
            seconds += 6e-9 * self._crossed.nnz**2 / self.tiers[0].levels
        else:
            seconds += sum(t.levels * t.size * width * (4e-9 + 4e-11 * width) for t in self.tiers)
        if self._noise_varies:
            effects = sum(tier.size for tier in self.tiers)
            seconds += columns * (self.whitening.cost + count * (2e-8 * effects + 4e-11 * columns))
        return float(seconds)

    def threads(self) -> AbstractContextManager[None]:
        """The threads inside BLAS only slow a loop of small factorisations down."""
        return one_blas_thread() if len(self.remainder) < 1_000 else nullcontext()

    @cached_property
    def _factored_once(self) -> _LevelledRows:
        if self.arrangement.sparse:
            return self._factored_sparsely(
                self._columns, np.ones(len(self.cells.rows)), np.zeros(1)
            )
        found = self._factored(self._columns, np.zeros(1))
        return replace(found, within=np.linalg.qr(found.within.mT, mode="r").mT)

    def _factored_at(self, x: Floats, sigma: Floats) -> _LevelledRows:
        if not self._noise_varies:
            return self._factored_once
        if self.arrangement.sparse:
            sd, log_determinant = self.whitening.sd(x, sigma)
            return self._factored_sparsely(self._columns, sd[0], log_determinant)
        return self._factored(*self.whitening.whiten(self._columns, x, sigma))

    def _factored_with(self, stand_ins: StandIns, sigma: Floats) -> _LevelledRows:
        sd = 1 / (np.sqrt(stand_ins.weights) * sigma[:, None])
        columns = np.repeat(self._columns, len(sd), axis=0)
        columns[:, -1] += stand_ins.targets - self.cells.rows.less_offset
        log_determinant = 2 * np.log(sd).sum(axis=1)
        if self.arrangement.sparse:
            return self._factored_sparsely(columns, sd[0], log_determinant)
        return self._factored(columns / sd[:, None], log_determinant)

    def _factored(self, columns: Floats, log_determinant: Floats) -> _LevelledRows:
        by_level = []
        for tier in self.tiers:
            rows, columns, _ = factor_by_level(columns, tier.size, tier.group.codes, tier.levels)
            by_level.append(rows)
        return _LevelledRows(by_level, columns, columns @ columns.mT, log_determinant)

    def _factored_sparsely(
        self, columns: Floats, sd: Floats, log_determinant: Floats
    ) -> _LevelledRows:
        """The crossed columns would fill in within each level, so only their products are kept."""
        tier, crossed = self.tiers[0], sparse.diags_array(1 / sd) @ self._crossed
        size, group = tier.size, tier.group
        rows, rest, directions = factor_by_level(columns / sd, size, group.codes, tier.levels)
        between = (replace(group, values=directions[0].T).own_matrix().T @ crossed).tocsr()
        mixed = rest[0] @ crossed
        own = (crossed.T @ crossed - between.T @ between).toarray()
        products = np.block([[own, mixed.T], [mixed, rest[0] @ rest[0].T]])
        plain = rows[0, :, size:].transpose(2, 0, 1).reshape(tier.levels * size, -1)
        whole = sparse.hstack([between, sparse.csr_array(plain)], format="csr")
        coupling = SparseCoupling(whole, size, reused=not self._noise_varies)
        return _LevelledRows([rows[:, :, :size]], rest, products[None], log_determinant, coupling)

    def given(self, x: Floats, stand_ins: StandIns | None = None) -> BlockedConditional:
        sigma = sigma_at(self.resolved, x)
        factored = (
            self._factored_with(stand_ins, sigma) if stand_ins else self._factored_at(x, sigma)
        )
        tiers, between = self._eliminated(factored, x, sigma)
        inverses = [
            InverseRoot(self._places[columns], matrices * sigma[:, None, None, None], volume)
            for columns, matrices, volume in self.roots.inverses(x, self.remainder)
        ]
        factor, error = _remainder_factor(factored, between, inverses, sigma)

        count, size = self.summary.count, len(self.remainder)
        flat = int(self.roots.flat.sum())
        pivots = np.abs(np.diagonal(factor, axis1=1, axis2=2))
        doubled = (count - flat) * log(2 * pi) + 2 * (count - size) * np.log(sigma)
        doubled += factored.log_determinant - self.summary.log_weights
        doubled += (pivots[:, -1] / sigma) ** 2 + 2 * np.log(pivots[:, :-1]).sum(axis=1)
        doubled += 2 * sum(tier.log_determinant for tier in tiers)
        doubled -= 2 * sum(inverse.log_determinant for inverse in inverses)
        log_marginal = np.where(np.isnan(doubled), -np.inf, -doubled / 2)
        mean, remainder = self.roots.mean, self.remainder
        # So that the whole triangle can be solved with, even in a perfect fit.
        factor[:, -1, -1] = 1
        return BlockedConditional(
            sigma, mean, tiers, remainder, factor, pivots[:, -1], log_marginal, error
        )

    def _eliminated(
        self, factored: _LevelledRows, x: Floats, sigma: Floats
    ) -> tuple[list[EliminatedTier], Floats]:
        """Each tier's posterior given the rest, and the rows (S, C, n) that the last hands on.

        Of sparse rows, only their sums of products (1, C, C) are handed on.
        """
        done: list[EliminatedTier] = []
        between: Floats = np.empty((len(x), factored.products.shape[1], 0))
        codes = np.empty(0, dtype=int)  # The level that each of those rows has in the next tier.
        for tier, rows in zip(self.tiers, factored.by_level, strict=True):
            size, own_codes = tier.size, np.tile(np.arange(tier.levels), tier.size)
            if done:  # The rows that the tier below hands on join this one's own.
                own = _side_by_side(np.broadcast_to(rows, (len(x), *rows.shape[1:])))
                joined, codes = np.concatenate([own, between], axis=2), np.append(own_codes, codes)
                rows, between, _ = factor_by_level(joined, size, codes, tier.levels)
            root = self.roots.level_root(tier.group.term, x) / sigma[:, None, None]
            parts = eliminate(times(rows[:, :, :size], root[..., None]))
            if (coupling := factored.coupling) is not None:
                return [EliminatedTier(tier, root, parts, coupling.rows)], coupling.products(
                    parts.shrink
                )
            shrunk = _side_by_side(times(parts.shrink, rows[:, :, size:]))
            between = np.concatenate([between, shrunk], axis=2) if done else shrunk
            codes = tier.parents[np.append(codes, own_codes)]
            done.append(EliminatedTier(tier, root, parts, rows[:, :, size:]))
        return done, between


def _side_by_side(rows: Floats) -> Floats:
    """Each level's K rows (S, K, W, L) as K L rows of W columns, (S, W, K L)."""
    batch, size, width, levels = rows.shape
    return rows.swapaxes(1, 2).reshape(batch, width, size * levels)


def _remainder_factor(
    factored: _LevelledRows, between: Floats, prior: list[InverseRoot], sigma: Floats
) -> tuple[Floats, Floats]:
    """The triangular factor (S, C, C) of all the rows that are left, and its rounding error.

    Sums of products are several times faster than QR, and are used where they lose no digits.
    """
    is_sparse = factored.coupling is not None
    products = between if is_sparse else between @ between.mT
    products += factored.products
    for places, inverse, _ in prior:
        products[:, places[:, :, None], places[:, None, :]] += inverse.mT @ inverse
    factor, error = _cholesky(products, sigma)
    again, width = np.flatnonzero(~(error <= _ALLOWED_ERROR)), products.shape[1]
    if is_sparse or not again.size:
        return factor, error
    prior_rows = np.zeros((len(again), width, width))
    for places, inverse, _ in prior:
        prior_rows[:, places[:, :, None], places[:, None, :]] = inverse[again]
    within = np.broadcast_to(factored.within, (len(sigma), *factored.within.shape[1:]))
    rows = np.concatenate([within[again].mT, between[again].mT, prior_rows], axis=1)
    factor[again], error[again] = np.linalg.qr(rows, mode="r"), 0
    return factor, error


def _cholesky(products: Floats, sigma: Floats) -> tuple[Floats, Floats]:
    """Upper triangular factors, NaN where there is none, and the error in each log density."""
    products = np.ascontiguousarray(products)
    diagonals = np.diagonal(products, axis1=1, axis2=2).copy()
    last = np.eye(1, products.shape[1], products.shape[1] - 1)[0]
    solutions = np.full(diagonals.shape, np.nan)
    for point, matrix in enumerate(products):
        # In Fortran's order the lower triangle is our upper one, so this works in place.
        lower, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
        if failed:
            products[point] = np.nan
        else:
            solutions[point] = blas.dtrsv(lower, last * lower[-1, -1], lower=True, trans=1)
    pivots = np.diagonal(products, axis1=1, axis2=2)
    # A pivot errs by ε times its column's square, and the residual by ε times that of its terms.
    cancelled = np.sum(diagonals[:, :-1] / pivots[:, :-1] ** 2, axis=1)
    cancelled += (np.sum(np.abs(solutions) * np.sqrt(diagonals), axis=1) / sigma) ** 2
    # Where σ is far too small for the residual, the density is nothing however it errs.
    return products, EPSILON * cancelled / np.maximum(1, 1e-6 * (pivots[:, -1] / sigma) ** 2)
