"""The solver for any θ: eliminate the groups level by level, then factor what remains.

It works in units of σ, on the least-squares problem whose solution is the posterior mean:

    minimise ‖whitened (t − Φu)‖² + ‖(Λ/σ)⁻¹(u − mean)‖²

With constant noise the rows are factored by level once, and only Λ changes from point to point.
A likelihood that is not Gaussian gives the solver Gaussian stand-ins for its rows at each point.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import log, pi
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesreg.common.arrays import Floats, Integers, slices
from bayesreg.common.factor import EPSILON
from bayesreg.exact.correlation import whitener_of
from bayesreg.exact.solvers.base import Solver
from bayesreg.exact.solvers.blocked_conditional import BlockedConditional, EliminatedTier
from bayesreg.exact.solvers.levels import eliminate, factor_by_level, membership, times
from bayesreg.exact.solvers.prior_roots import InverseRoot, PriorRoots
from bayesreg.exact.solvers.stacks import cholesky, solve_lower
from bayesreg.exact.solvers.tiers import arrange
from bayesreg.exact.summary.summary import Summary
from bayesreg.specification.noise.model import ProportionalNoise
from bayesreg.specification.resolved import ResolvedModel

_ALLOWED_ERROR = 1e-7  # In the log density. Past it, Cholesky's method gives way to QR.
_IN_A_BATCH, _IN_ROWS, _REMEMBERED = 600_000, 200_000, 3_000_000  # Numbers.
_MOST_PAIRS = 10_000_000


@dataclass(frozen=True, eq=False)
class _SparseCoupling:
    """The rows that tie each level of the largest group to a wide, sparse remainder."""

    rows: sparse.csr_array  # (L K, C): K for each level.
    size: int  # K
    reused: bool  # Whether the same rows serve every θ.

    def products(self, shrink: Floats) -> Floats:
        """The upper triangle of Σ (shrink C)ᵀ(shrink C) over the levels, (1, C, C).

        `shrink` is (1, K, K, L).
        """
        blocks, width = shrink[0].transpose(2, 0, 1), self.rows.shape[1]
        if self._pairs is not None:
            return np.asarray(self._pairs @ (blocks.mT @ blocks).ravel()).reshape(1, width, width)
        starts = np.arange(len(blocks) + 1)
        shrunk = sparse.bsr_array((blocks, starts[:-1], starts)).tocsr() @ self.rows
        return np.asarray((shrunk.T @ shrunk).toarray(order="C"))[None]

    @cached_property
    def _pairs(self) -> sparse.csr_array | None:
        """The linear map from each level's shrinkᵀshrink to `products`, if it is worth keeping."""
        entries, size, width = self.rows.tocoo(), self.size, self.rows.shape[1]
        counts = np.diff(self.rows.indptr[::size].astype(int))
        if not self.reused or counts @ counts > _MOST_PAIRS:
            return None
        levels = membership(entries.row // size, len(counts))
        first, second = (levels @ levels.T).nonzero()  # Every two entries of one level.
        upper = entries.col[first] <= entries.col[second]
        first, second = first[upper], second[upper]
        places = entries.col[first] * width + entries.col[second]
        sources = entries.row[first] * size + entries.row[second] % size
        values = entries.data[first] * entries.data[second]
        return sparse.csr_array((values, (places, sources)), (width**2, self.rows.shape[0] * size))


@dataclass(frozen=True, eq=False)
class _LevelledRows:
    """The whitened rows, factored by level. The remainder has C columns, the target included."""

    by_level: list[Floats]  # (S, K, W, L) for each tier.
    # For some of the points, the rows (S, C, n) that are left, which no tier has a part in.
    within: Callable[[Integers], Floats]
    products: Floats  # (S, C, C): their sums of products.
    log_determinant: Floats  # (S,): of R/σ².
    coupling: _SparseCoupling | None = None  # In place of most of `by_level`.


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
        self.tiers, self.remainder = self.arrangement.tiers, self.arrangement.remainder
        self.dense_columns = len(self.remainder)
        self._places = np.zeros(len(resolved.names), dtype=int)  # In the remainder.
        self._places[self.remainder] = np.arange(len(self.remainder))
        self._whitener = whitener_of(resolved, self.cells.rows)
        parts = resolved.noise.shape_parameters
        if isinstance(resolved.noise.varying, ProportionalNoise) and resolved.noise.sigma:
            parts += (resolved.noise.sigma,)
        # The entries of θ that the whitening depends on.
        self.whitened_by = [resolved.theta.entry(name) for part in parts for name in part.names]
        self._noise_varies = stand_ins or bool(parts)
        self._recent: dict[bytes, tuple[Floats, ...]] = {}
        self._estimate_work()
        rows_too = _IN_ROWS // (self.numbers + self._columns.size)
        most = rows_too if stand_ins else _IN_A_BATCH // self.numbers
        self.batch = 1 if self.arrangement.sparse else max(most, 1)
        self._whitened_at_once = _IN_ROWS // max(self._columns.size, 1) if parts else self.batch

    def _estimate_work(self) -> None:
        """`whitening_cost` is the part of `cost` that goes to the rows, if their noise varies."""
        width, (_, columns, count) = len(self.remainder) + 1, self._columns.shape
        effects, is_sparse = sum(tier.size for tier in self.tiers), self.arrangement.sparse
        self.row_cost = 5e-11 * width**2 + 6e-9 * (width + 4) * (1 + effects)
        of_rows = columns * count * (5e-9 + 2e-8 * effects + 4e-11 * columns) * self._noise_varies
        self.whitening_cost = of_rows + (self._whitener.cost(columns) if self._whitener else 0)
        self.numbers = width**2  # About how many the work at one point holds.
        self.cost: float = self.whitening_cost + 1e-5 + 2e-11 * width**3 + 4e-9 * width**2
        for size, levels in ((tier.size, tier.levels) for tier in self.tiers):
            self.numbers += levels * size * (4 * size + (1 if is_sparse else width))
            dense = levels * size * width * (4e-9 + 4e-11 * width)
            self.cost += 1.5e-8 * levels * size**3
            self.cost += 6e-9 * self._crossed.nnz**2 / levels if is_sparse else dense

    @property
    def fixed_and_target(self) -> Floats:
        """The weighted fixed columns of u, then the target less the prior's curve: (P + 1, n)."""
        rows, projection, mean = self.cells.rows, self.resolved.projection, self.roots.mean
        fixed, columns = rows.fixed_phi, rows.fixed_columns
        if projection is not None:
            fixed = fixed - fixed @ projection[columns][:, columns].toarray()
        target = rows.less_offset - fixed @ mean[columns]
        for group in rows.groups:
            target = target - group.matrix(rows.width) @ mean
        return np.vstack([fixed.T, target]) * self.cells.root_weights

    @cached_property
    def _crossed(self) -> sparse.csr_array:
        """The weighted columns of the crossed terms, (n, their number)."""
        rows = self.cells.rows
        parts = (group.matrix(rows.width) for group in self.arrangement.crossed)
        whole = sum(parts, sparse.csr_array((len(rows), rows.width)))
        whole = whole[:, self.remainder[: len(self.remainder) - len(rows.fixed_columns)]]
        return sparse.diags_array(self.cells.root_weights) @ whole

    @cached_property
    def _columns(self) -> Floats:
        """Each tier's values, then the remainder as far as it is dense: (1, W, n)."""
        parts = [tier.group.values.T * self.cells.root_weights for tier in self.tiers]
        if self.arrangement.crossed and not self.arrangement.sparse:
            parts.append(self._crossed.T.toarray())
        return np.vstack([*parts, self.fixed_and_target])[None]

    @cached_property
    def _factored_once(self) -> _LevelledRows:
        found = self._factored(np.zeros((1, self.resolved.theta.size)))
        triangle = np.linalg.qr(found.within(np.array([0])).mT, mode="r").mT
        return replace(found, within=lambda some: triangle[0 * some])

    def _remembered(self, x: Floats) -> _LevelledRows:
        """`_factored`. Points that differ only in σ or in the priors' scales share the work."""
        keys = [each.tobytes() for each in x[:, self.whitened_by]]
        found = {key: each for key in keys if (each := self._recent.get(key))}
        lacking = np.array([*{key: k for k, key in enumerate(keys) if key not in found}.values()])
        for some in slices(len(lacking), self._whitened_at_once):
            new = self._factored(x[lacking[some]])
            parts = zip(new.products, new.log_determinant, *new.by_level, strict=True)
            found |= zip((keys[k] for k in lacking[some]), parts, strict=True)
        if len(self._recent) * (self.numbers + 100) > _REMEMBERED:
            self._recent.clear()
        self._recent |= found
        products, volumes, *by_level = map(np.array, zip(*map(found.get, keys), strict=True))
        return _LevelledRows(
            by_level, lambda k: self._factored(x[k]).within(np.arange(len(k))), products, volumes
        )

    def _factored(self, x: Floats, stand_ins: StandIns | None = None) -> _LevelledRows:
        """Whiten the rows, so that their noise is independent with sd σ, and factor them."""
        columns, rows, sigma = self._columns, self.cells.rows, self.resolved.sigma_at(x)[:, None]
        sd, log_determinant = np.ones((1, len(rows))), np.zeros(len(x))
        if stand_ins:
            columns = np.repeat(columns, len(x), axis=0)
            columns[:, -1] += stand_ins.targets - rows.less_offset
        if stand_ins or self.resolved.noise.varying:
            own = (
                stand_ins.weights**-0.5 if stand_ins else self.resolved.noise_sd(rows.noise_phi, x)
            )
            sd = sd * own / sigma
            columns, log_determinant = columns / sd[:, None], 2 * np.log(sd) @ self.cells.counts
        if self._whitener:
            own = x[:, self.resolved.correlation_entries]
            whitened, of_correlation = self._whitener.whiten(own, columns.mT)
            columns, log_determinant = whitened.mT, log_determinant + of_correlation
        if self.arrangement.sparse:
            return self._factored_sparsely(columns, sd[0], log_determinant)
        by_level = []
        for tier in self.tiers:
            levels, columns, _ = factor_by_level(columns, tier.size, tier.group.codes, tier.levels)
            by_level.append(levels)
        return _LevelledRows(by_level, columns.__getitem__, columns @ columns.mT, log_determinant)

    def _factored_sparsely(self, columns: Floats, sd: Floats, volume: Floats) -> _LevelledRows:
        """The crossed columns would fill in within each level, so only their products are kept."""
        crossed = sparse.diags_array(1 / sd) @ self._crossed
        if not self.tiers:
            products = _joined(crossed.T @ crossed, crossed, columns[0])
            return _LevelledRows([], columns.__getitem__, products, volume)
        tier, size, group = self.tiers[0], self.tiers[0].size, self.tiers[0].group
        rows, rest, directions = factor_by_level(columns, size, group.codes, tier.levels)
        between = (replace(group, values=directions[0].T).own_matrix().T @ crossed).tocsr()
        products = _joined(crossed.T @ crossed - between.T @ between, crossed, rest[0])
        fixed = rows[0, :, size:].transpose(2, 0, 1).reshape(tier.levels * size, -1)
        whole = sparse.hstack([between, sparse.csr_array(fixed)], format="csr")
        coupling = _SparseCoupling(whole, size, reused=not self._noise_varies)
        return _LevelledRows([rows[:, :, :size]], rest.__getitem__, products, volume, coupling)

    def given(self, x: Floats, stand_ins: StandIns | None = None) -> BlockedConditional:
        sigma = self.resolved.sigma_at(x)
        if not self._noise_varies:
            factored = self._factored_once
        elif stand_ins or self.arrangement.sparse:
            factored = self._factored(x, stand_ins)
        else:
            factored = self._remembered(x)
        tiers, between = self._eliminated(factored, x, sigma)
        inverses = [
            each._replace(columns=self._places[each.columns], scales=(each.scales.T / sigma).T)
            for each in self.roots.inverses(x, self.remainder)
        ]
        factor, error = self._remainder_factor(factored, between, inverses, sigma)

        count, size = self.summary.count, len(self.remainder)
        flat = int(self.roots.flat.sum())
        pivots = np.abs(np.diagonal(factor, axis1=1, axis2=2))
        doubled = (count - flat) * log(2 * pi) + 2 * (count - size) * np.log(sigma)
        doubled += factored.log_determinant - self.summary.log_weights
        doubled += (pivots[:, -1] / sigma) ** 2 + 2 * np.log(pivots[:, :-1]).sum(axis=1)
        doubled += 2 * sum(tier.log_determinant for tier in tiers)
        doubled -= 2 * sum(inverse.log_determinant for inverse in inverses)
        log_marginal = np.where(np.isnan(doubled), -np.inf, -doubled / 2)
        # So that the whole triangle can be solved with, even in a perfect fit.
        factor[:, -1, -1] = 1
        return BlockedConditional(
            sigma,
            self.roots.mean,
            self.arrangement,
            tiers,
            factor,
            pivots[:, -1],
            log_marginal,
            error,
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
            root = tier.population.root_at(self.resolved.theta, x) / sigma[:, None, None]
            parts = eliminate(times(rows[:, :, :size], root[..., None]))
            if coupling := factored.coupling:
                only = EliminatedTier(tier, root, parts, coupling.rows)
                return [only], coupling.products(parts.shrink)
            shrunk = _side_by_side(times(parts.shrink, rows[:, :, size:]))
            between = np.concatenate([between, shrunk], axis=2) if done else shrunk
            codes = tier.parents[np.append(codes, own_codes)]
            done.append(EliminatedTier(tier, root, parts, rows[:, :, size:]))
        return done, between

    def _remainder_factor(
        self, factored: _LevelledRows, between: Floats, prior: list[InverseRoot], sigma: Floats
    ) -> tuple[Floats, Floats]:
        """The triangular factor (S, C, C) of all the rows that are left, and its rounding error.

        Sums of products are several times faster than QR, and are used where they lose no digits.
        """
        products = between if factored.coupling else between @ between.mT
        products += factored.products
        for places, _, squares, scales, _ in prior:
            products[:, places[:, :, None], places[:, None, :]] += squares / scales**2
        factor, error = _cholesky(products, sigma)
        again = np.flatnonzero(~(error <= _ALLOWED_ERROR) & (not self.arrangement.sparse))
        for some in (again[k] for k in slices(len(again), self._whitened_at_once)):
            prior_rows = np.zeros(products[some].shape)
            for places, matrices, _, scales, _ in prior:
                prior_rows[:, places[:, :, None], places[:, None, :]] = (matrices / scales)[some]
            rows = np.concatenate([factored.within(some).mT, between[some].mT, prior_rows], axis=1)
            factor[some], error[some] = np.linalg.qr(rows, mode="r"), 0
        return factor, error


def _joined(own: sparse.csr_array, crossed: sparse.csr_array, rest: Floats) -> Floats:
    """The upper sums of products (1, C, C), given those of the crossed columns with each other."""
    count, width = own.shape[0], own.shape[0] + len(rest)
    own.resize(width, width)
    products = own.toarray(order="C")
    products[:count, count:], products[count:, count:] = (rest @ crossed).T, rest @ rest.T
    return np.asarray(products[None])


def _side_by_side(rows: Floats) -> Floats:
    """Each level's K rows (S, K, W, L) as K L rows of W columns, (S, W, K L)."""
    batch, size, width, levels = rows.shape
    return rows.swapaxes(1, 2).reshape(batch, width, size * levels)


def _cholesky(products: Floats, sigma: Floats) -> tuple[Floats, Floats]:
    """Upper triangular factors, NaN where there is none, and the error in each log density."""
    lower = cholesky(products)
    diagonals, pivots = (np.diagonal(each, axis1=1, axis2=2) for each in (products, lower))
    solutions = solve_lower(lower, lower[:, :, -1:], transposed=True)[..., 0]
    # A pivot errs by ε times its column's square, and the residual by ε times that of its terms.
    cancelled = np.sum(diagonals[:, :-1] / pivots[:, :-1] ** 2, axis=1)
    cancelled += (np.sum(np.abs(solutions) * np.sqrt(diagonals), axis=1) / sigma) ** 2
    # Where σ is far too small for the residual, the density is nothing however it errs.
    return lower.mT, EPSILON * cancelled / np.maximum(1, 1e-6 * (pivots[:, -1] / sigma) ** 2)
