"""The solver for a model whose only hyperparameter is σ.

One decomposition serves every value of σ. It finds a basis H in which the coefficients are
u = offset + H a, with coordinates aⱼ that are independent given σ. With prior root L, the SVD
RL = UDVᵀ and r = Uᵀ(z − Rm₀):

    under Normal         aⱼ ~ N(dⱼrⱼ/(σ² + dⱼ²), σ²/(σ² + dⱼ²))
    under ScaledNormal   aⱼ ~ N(dⱼrⱼ/(1 + dⱼ²), σ²/(1 + dⱼ²))
    under Flat           aⱼ ~ N(0, σ²), these columns being projected out first
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from math import log, pi
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, lapack, qr, solve_triangular

from bayesreg.common.arrays import Floats, Matrix
from bayesreg.common.factor import EPSILON, absorb
from bayesreg.errors import BayesregError
from bayesreg.exact.solvers.base import Conditional, Solver
from bayesreg.exact.solvers.prior_roots import PriorRoots
from bayesreg.exact.summary.reduction import reduce_columns
from bayesreg.exact.summary.summary import Summary
from bayesreg.specification.priors.blocks import FlatBlock
from bayesreg.specification.resolved import ResolvedModel


class Spectrum(NamedTuple):
    values: Floats  # (K,): d, for the directions that the rows see.
    projected: Floats  # (K,): r
    directions: Floats  # (G, G): V


def decomposed(matrix: Floats, target: Floats) -> Spectrum:
    """Of a matrix (K, G) with K ≤ G."""
    with suppress(np.linalg.LinAlgError):  # It can fail to converge; Jacobi's method then serves.
        left, values, right = np.linalg.svd(matrix)
        if not values.size or values[0] < 1e4 * values[-1]:
            return Spectrum(values, left.T @ target, right.T)
    # The usual SVD errs by ε × the largest value. Jacobi's method gets each to its own precision
    # however rows and columns are scaled, as raw powers and broad priors need.
    values, right, left, work, _, failed = lapack.dgejsv(matrix.T, joba=2, jobu=1, jobr=0, jobp=1)
    if failed:
        raise BayesregError("The design could not be decomposed. Rescale its columns or priors.")
    return Spectrum(values * (work[0] / work[1]), left.T @ target, right)


class SpectralSolver(Solver):
    """The flat columns must be independent. Any learned scale is taken to be 1."""

    batch = 100_000

    def __init__(self, summary: Summary, resolved: ResolvedModel) -> None:
        self.summary, self.resolved, self.roots = summary.dense(), resolved, PriorRoots(resolved)
        self.dense_columns = size = len(resolved.names)
        self.cost, self.row_cost = 1e-8 * size, 1e-10 * size
        blocks = [block for block in resolved.blocks if not isinstance(block, FlatBlock)]
        self.flat = np.flatnonzero(self.roots.flat)
        self.gaussian = np.concatenate([self.flat[:0], *(block.columns for block in blocks)])
        roots = [getattr(block, "root", np.ones(len(block.columns))) for block in blocks]
        if self.roots.full:
            self.root = block_diag(*(np.diag(r) if r.ndim == 1 else r for r in roots))
        else:
            self.root = np.concatenate([[], *roots])

        self.whole = reduce_columns(self.summary, np.arange(size), resolved.projection)
        self.count = summary.count - len(self.flat)  # The rows that are left to inform σ.
        matrix, target = self.whole.matrix, self.whole.target
        rows = np.column_stack([matrix[:, self.gaussian], target - matrix @ self.roots.mean])
        self.flat_factor = np.empty((0, 0))
        if self.flat.size:
            rotation, upper = qr(matrix[:, self.flat])
            self.flat_factor, rows = upper[: self.flat.size], rotation.T @ rows
        self.flat_log_determinant = float(np.log(np.abs(np.diag(self.flat_factor))).sum())
        self.flat_rows, rows = np.vsplit(rows, [self.flat.size])
        self.whitened, self.target = _times(rows[:, :-1], self.root), rows[:, -1]
        self.offset = self.roots.mean.copy()
        self.offset[self.flat] = solve_triangular(self.flat_factor, self.flat_rows[:, -1])

    @property
    def fits_prior_mean(self) -> bool:
        """Whether the prior mean alone accounts for the response, to rounding."""
        allowed = self.whole.target_rounding + 8 * EPSILON * np.linalg.norm(self.whole.target)
        return not self.whole.residual and bool(np.linalg.norm(self.target) <= allowed)

    @cached_property
    def spectrum(self) -> Spectrum:
        return decomposed(self.whitened, self.target)

    @cached_property
    def basis(self) -> Floats:
        """H, (M, M)."""
        spanned, size = _times(self.spectrum.directions.T, self.root.T).T, self.gaussian.size
        basis = np.zeros((self.dense_columns,) * 2)
        basis[self.gaussian, :size] = spanned
        of_flat = np.hstack([-self.flat_rows[:, :-1] @ spanned, np.eye(self.flat.size)])
        basis[self.flat] = solve_triangular(self.flat_factor, of_flat)
        return basis

    @cached_property
    def _terms(self) -> tuple[float, float, float, Floats, Floats]:
        """−2 log p(t|σ) = constant + power log σ² + squares/σ² + Σ [log(σ²+d²) + r²/(σ²+d²)]."""
        d2, r2 = self.spectrum.values**2, self.spectrum.projected**2
        constant = self.count * log(2 * pi) - self.summary.log_weights
        constant += 2 * self.flat_log_determinant
        if not self.resolved.scaled:
            return constant, self.count - len(d2), self.whole.residual, d2, r2
        squares = 0 if self.fits_prior_mean else self.whole.residual + np.sum(r2 / (1 + d2))
        return constant + np.log1p(d2).sum(), self.count, float(squares), d2[:0], r2[:0]

    def log_marginal(self, log_sigma: Floats) -> Floats:
        """log p(t | σ), (S,)."""
        constant, power, squares, d2, r2 = self._terms
        variance = np.exp(2 * log_sigma)
        spreads = variance[:, None] + d2
        with np.errstate(over="ignore"):
            seen = (np.log(spreads) + r2 / spreads).sum(axis=1)
            doubled: Floats = constant + 2 * power * log_sigma + squares / variance + seen
        return -doubled / 2

    @property
    def landmarks(self) -> list[float]:
        """Values of log σ between which `log_marginal` has all its bends."""
        _, _, squares, d2, r2 = self._terms
        least = squares / max(self.count, 1) or d2.min(initial=np.inf)
        return [log(x) / 2 for x in (least, squares + r2.sum() + d2.sum()) if 0 < x < np.inf]

    def given(self, x: Floats) -> "SpectralConditional":
        sigma, (values, projected, _) = self.resolved.sigma_at(x), self.spectrum
        variance, seen = np.square(sigma)[:, None], len(values)
        unit = np.ones_like(variance) if self.resolved.scaled else variance
        means, variances = np.zeros((2, len(sigma), self.dense_columns))
        means[:, :seen] = values * projected / (unit + values**2)
        variances[:, :seen] = variance / (unit + values**2)
        variances[:, seen : self.gaussian.size] = variance / unit
        variances[:, self.gaussian.size :] = variance
        return SpectralConditional(self, sigma, means, variances)

    def mixed(self, x: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """E[u] (M,) over weighted values of σ, and C (M, M) with Cov[u] = CᵀC."""
        given, basis = self.given(x), self.basis
        centre = weights @ given.means
        within = np.sqrt(weights @ given.variances)[:, None] * basis.T
        between = np.sqrt(weights[:, None]) * (given.means - centre) @ basis.T
        root = absorb(np.zeros(basis.shape, order="F"), np.vstack([within, between]))
        return self.offset + basis @ centre, root


@dataclass(frozen=True, eq=False)
class SpectralConditional(Conditional):
    """The posterior of u at S values of σ."""

    solver: SpectralSolver
    sigma: Floats  # (S,)
    means: Floats  # (S, M): of the coordinates.
    variances: Floats

    @property
    def log_marginal(self) -> Floats:
        return self.solver.log_marginal(np.log(self.sigma))

    def moments(self, matrix: Matrix) -> tuple[Floats, Floats]:
        projected = (matrix @ self.solver.basis).T
        means = self.means @ projected + matrix @ self.solver.offset
        return means, self.variances @ np.square(projected, out=projected)

    def roots(self, matrix: Matrix, run: int | None = None) -> tuple[Floats, Floats]:
        projected = matrix @ self.solver.basis
        return self.moments(matrix)[0], projected * np.sqrt(self.variances)[:, None]

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        batch, size = self.means.shape
        spread = np.sqrt(self.variances)[:, None]
        drawn = rng.normal(self.means[:, None], spread, (batch, count, size)).reshape(-1, size)
        u: Floats = self.solver.offset + drawn @ self.solver.basis.T
        return u.reshape(batch, count, size)

    def log_density(self, u: Floats) -> Floats:
        solver, root, shifted = self.solver, self.solver.root, u - self.solver.offset
        away = shifted[:, solver.gaussian]
        white = away / root if root.ndim == 1 else solve_triangular(root, away.T, lower=True).T
        flat = shifted[:, solver.flat] @ solver.flat_factor.T + away @ solver.flat_rows[:, :-1].T
        point = np.hstack([white @ solver.spectrum.directions, flat])
        log_volume = np.log(root if root.ndim == 1 else np.diag(root)).sum()
        each = np.log(2 * pi * self.variances) + (point - self.means) ** 2 / self.variances
        return np.asarray(solver.flat_log_determinant - log_volume - each.sum(axis=1) / 2)


def _times(matrix: Floats, root: Floats) -> Floats:
    return matrix * root if root.ndim == 1 else matrix @ root
