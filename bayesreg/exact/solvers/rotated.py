"""The solver for a large group of related levels under constant noise.

Their covariance K would cost L³ at every θ. One eigendecomposition gives a basis H, with HHᵀ = K,
in which the rows' columns are orthogonal too. The effects are then Ha, and a is an ordinary group
with one row for each level.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve, eigh, solve_triangular, svd
from scipy.sparse import diags_array

from bayesreg.common.arrays import Floats, Integers, Matrix, as_dense
from bayesreg.exact.solvers.base import Conditional, Solver
from bayesreg.exact.solvers.blocked import BlockedSolver
from bayesreg.exact.solvers.blocked_conditional import BlockedConditional
from bayesreg.exact.solvers.prior_roots import PriorRoots
from bayesreg.exact.summary.cells import Cells, bare_rows
from bayesreg.exact.summary.summary import Summary
from bayesreg.specification.priors.blocks import LearnedBlock, RelatedBlock
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import GroupRows

_MOST_NUMBERS = 50_000_000  # In the other columns, which become dense.


def rotatable(summary: Summary, resolved: ResolvedModel) -> tuple[RelatedBlock, GroupRows] | None:
    """The related term that has most of the columns, if the noise is the same in every row."""
    if summary.cells is None or resolved.noise.shape_parameters:
        return None
    rows = summary.cells.rows
    for block in (block for block in resolved.blocks if isinstance(block, RelatedBlock)):
        others = rows.width - len(block.columns)
        for group in rows.groups:
            whole = np.array_equal(group.term.columns.ravel(), block.columns)
            if whole and len(rows) and others < min(len(block.columns), _MOST_NUMBERS / len(rows)):
                return block, group
    return None


class RotatedSolver(Solver):
    def __init__(
        self, summary: Summary, resolved: ResolvedModel, block: RelatedBlock, group: GroupRows
    ) -> None:
        self.summary, self.resolved, self.roots = summary, resolved, PriorRoots(resolved)
        self.columns, self.others = block.columns, np.setdiff1d(range(summary.width), block.columns)
        self.root = block.root
        self.basis, cells = _rotated(summary.as_cells(), group, block.root, self.others)
        independent = LearnedBlock(block.label, block.columns, "", block.mean, block.scale)
        blocks = tuple(independent if each is block else each for each in resolved.blocks)
        self.inner = BlockedSolver(replace(summary, cells=cells), replace(resolved, blocks=blocks))
        numbers = self.inner.numbers + summary.width * (len(self.others) + 2)
        self.batch, self.dense_columns = max(2_000_000 // numbers, 1), summary.width
        self.cost = self.inner.cost + 1e-10 * self.basis.size
        self.row_cost = 2e-11 * numbers

    def given(self, x: Floats) -> "RotatedConditional":
        return RotatedConditional(self, self.inner.given(x))

    def turned(self, points: Floats) -> Floats:
        """u (..., M), from points that have a in place of the effects."""
        u = points.reshape(-1, points.shape[-1]).copy()
        u[:, self.columns] = u[:, self.columns] @ self.basis.T
        return u.reshape(points.shape)


def _rotated(
    cells: Cells, group: GroupRows, root: Floats, others: Integers
) -> tuple[Floats, Cells]:
    """H, and rows with the same sums of products in a as the cells have in the effects."""
    rows, weighted = cells.rows, diags_array(cells.root_weights)
    own = weighted @ group.own_matrix()
    rest = weighted @ np.column_stack([as_dense(rows.phi[:, others]), rows.less_offset])
    lengths = np.sqrt(own.power(2).sum(axis=0))
    seen, unseen = np.flatnonzero(lengths > 0), np.flatnonzero(lengths == 0)
    unit = own[:, seen].multiply(1 / lengths[seen])
    by_level = unit.T @ rest
    within = np.linalg.qr(rest - unit @ by_level, mode="r")

    scaled = lengths[seen, None] * root[seen]
    squares, vectors = eigh(scaled @ scaled.T, driver="evd", overwrite_a=True)
    sizes = np.sqrt(np.abs(squares))
    if seen.size and squares[0] < 1e-6 * squares[-1]:  # Squaring has cost too many digits.
        vectors, sizes, _ = svd(scaled, full_matrices=False)
    basis = np.zeros(root.shape)
    basis[seen, : len(seen)] = vectors * sizes / lengths[seen, None]
    if unseen.size:  # Their regression on the levels with rows, and then what is their own.
        order, count = np.append(seen, unseen), len(seen)
        lower = np.linalg.qr(root[order].T, mode="r").T
        slopes = solve_triangular(lower[:count, :count].T, lower[count:, :count].T).T
        basis[unseen] = np.hstack([slopes @ basis[seen, :count], lower[count:, count:]])

    table = np.vstack([vectors.T @ by_level, within])
    codes, values = np.pad(np.arange(len(seen)), (0, len(within))), np.pad(sizes, (0, len(within)))
    groups = (GroupRows(group.term, codes, values[:, None]),)
    turned = bare_rows(table[:, :-1], table[:, -1], groups=groups)
    counts = np.full(len(table), cells.counts.sum() / len(table))
    return basis, Cells(turned, np.zeros(len(table)), counts)


@dataclass(frozen=True, eq=False)
class RotatedConditional(Conditional):
    """Given θ and the P other columns' coefficients, the entries of a are independent."""

    solver: RotatedSolver
    inner: BlockedConditional

    @property
    def log_marginal(self) -> Floats:
        return self.inner.log_marginal

    @cached_property
    def _parts(self) -> tuple[Floats, Floats, Floats]:
        """u's mean (S, M), its loadings (S, P, M) on the others' scores, and a's own sds (S, L)."""
        columns, others = self.solver.columns, self.solver.others
        scores = np.zeros((len(self.log_marginal), len(others) + 2, len(others) + len(columns)))
        scores[:, 1, columns] = 1
        scores[:, 2 + np.arange(len(others)), others] = 1
        points = self.inner.from_scores(scores)
        moves, turned = points[:, 1:] - points[:, :1], self.solver.turned
        return turned(points[:, 0]), turned(moves[:, 1:]), moves[:, 0, columns]

    def _loadings(self, matrix: Matrix) -> tuple[Floats, Floats, Floats]:
        """The means (S, n), the loadings (S, n, P) on the others, and the matrix (n, L) for a."""
        mean, loadings, _ = self._parts
        shared = (matrix @ loadings.reshape(-1, mean.shape[1]).T).T
        shared = shared.reshape(*loadings.shape[:2], matrix.shape[0]).mT
        return (matrix @ mean.T).T, shared, matrix[:, self.solver.columns] @ self.solver.basis

    def moments(self, matrix: Matrix) -> tuple[Floats, Floats]:
        means, shared, own = self._loadings(matrix)
        return means, np.sum(shared**2, axis=2) + self._parts[2] ** 2 @ np.square(own, out=own).T

    def roots(self, matrix: Matrix, run: int | None = None) -> tuple[Floats, Floats]:
        means, shared, own = self._loadings(matrix)
        return means, np.concatenate([shared, own * self._parts[2][:, None]], axis=2)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return self.solver.turned(self.inner.draw(count, rng))

    def log_density(self, u: Floats) -> Floats:
        columns, root, points = self.solver.columns, self.solver.root, u.copy()
        points[:, columns] = cho_solve((root, True), u[:, columns].T).T @ self.solver.basis  # HᵀK⁻¹
        return np.asarray(self.inner.log_density(points) - np.log(np.diag(root)).sum())
