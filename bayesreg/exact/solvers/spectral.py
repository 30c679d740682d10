"""The solver for a model whose only hyperparameter is σ.

One decomposition serves every value of σ. It finds a basis H in which the coefficients are
u = offset + H a, with coordinates aⱼ that are independent given σ. With prior root L, the SVD
RL = UDVᵀ and r = Uᵀ(z − Rm₀):

    under Normal         aⱼ ~ N(dⱼrⱼ/(σ² + dⱼ²), σ²/(σ² + dⱼ²))
    under ScaledNormal   aⱼ ~ N(dⱼrⱼ/(1 + dⱼ²), σ²/(1 + dⱼ²))
    under Flat           aⱼ ~ N(0, σ²), these columns being projected out first
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cached_property
from math import log, pi

import numpy as np
from scipy.linalg import block_diag, lapack, qr, solve_triangular

from bayesreg.common.arrays import Floats, Integers, Matrix
from bayesreg.common.factor import EPSILON, absorb
from bayesreg.common.threads import suited_to
from bayesreg.errors import BayesregError
from bayesreg.exact.solvers.base import Solver
from bayesreg.exact.solvers.prior_roots import PriorRoots, sigma_at
from bayesreg.exact.summary.reduction import reduce_columns
from bayesreg.exact.summary.summary import Summary
from bayesreg.specification.priors.blocks import FlatBlock
from bayesreg.specification.resolved import ResolvedModel


class ReducedProblem:
    """The rows and the priors, with the flat columns projected out. Only the scales are open.

    The summary must hold every column, and the flat ones must be independent.
    """

    def __init__(self, summary: Summary, resolved: ResolvedModel) -> None:
        self.summary, self.resolved, self.size = summary, resolved, len(resolved.names)
        self.flat = _joined([b.columns for b in resolved.blocks if isinstance(b, FlatBlock)])
        blocks = [block for block in resolved.blocks if not isinstance(block, FlatBlock)]
        self.gaussian = _joined([block.columns for block in blocks])
        means = (getattr(block, "mean", np.zeros(len(block.columns))) for block in blocks)
        self.prior_mean = np.concatenate([[], *means])
        self.places = {b.scale.name: np.isin(self.gaussian, b.columns) for b in resolved.learned}
        roots = [getattr(block, "root", np.ones(len(block.columns))) for block in blocks]
        if any(root.ndim == 2 for root in roots):
            self.root = block_diag(*(np.diag(r) if r.ndim == 1 else r for r in roots))
        else:
            self.root = np.concatenate([[], *roots])

        self.whole = reduce_columns(summary, np.arange(self.size), resolved.projection)
        self.count = summary.count - len(self.flat)  # The rows that are left to inform σ.
        matrix = self.whole.matrix[:, self.gaussian]
        remainder = np.column_stack([matrix, self.whole.target - matrix @ self.prior_mean])
        self.flat_factor = np.empty((0, 0))
        if self.flat.size:
            rotation, upper = qr(self.whole.matrix[:, self.flat])
            self.flat_factor, remainder = upper[: self.flat.size], rotation.T @ remainder
        self.flat_rows, remainder = remainder[: self.flat.size], remainder[self.flat.size :]
        self.whitened = _times(remainder[:, :-1], self.root)
        self.target = remainder[:, -1]

    @cached_property
    def flat_basis(self) -> Floats:
        inverse: Floats = solve_triangular(self.flat_factor, np.eye(self.flat.size))
        return inverse

    @cached_property
    def offset(self) -> Floats:
        offset = np.empty(self.size)
        offset[self.gaussian] = self.prior_mean
        offset[self.flat] = solve_triangular(self.flat_factor, self.flat_rows[:, -1])
        return offset

    @cached_property
    def flat_log_determinant(self) -> float:
        return float(np.log(np.abs(np.diag(self.flat_factor))).sum())

    @property
    def fits_prior_mean(self) -> bool:
        """Whether the prior mean alone accounts for the response, to rounding."""
        allowed = self.whole.target_rounding + 8 * EPSILON * np.linalg.norm(self.whole.target)
        return not self.whole.residual and bool(np.linalg.norm(self.target) <= allowed)

    def given(self, scales: Sequence[float] | Floats = ()) -> "Spectrum":
        """Condition on a value of each learned scale."""
        stretch = np.ones(self.gaussian.size)
        for place, scale in zip(self.places.values(), scales, strict=True):
            stretch[place] = scale
        left, values, right = _decomposed(self.whitened * stretch)
        return Spectrum(self, stretch, values, left.T @ self.target, right)


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The posterior given the learned scales. Methods take S values of σ, as (S,)."""

    problem: ReducedProblem
    stretch: Floats  # (G,): the learned scale of each Gaussian column, or 1.
    values: Floats  # (K,): d, for the directions that the rows see.
    projected: Floats  # (K,): r
    directions: Floats  # (G, G): V

    @cached_property
    def _terms(self) -> tuple[float, float, float, Floats, Floats]:
        """−2 log p(t|σ) = constant + power log σ² + squares/σ² + Σ [log(σ²+d²) + r²/(σ²+d²)]."""
        problem, d2, r2 = self.problem, self.values**2, self.projected**2
        constant = problem.count * log(2 * pi) - problem.summary.log_weights
        constant += 2 * problem.flat_log_determinant
        if not problem.resolved.scaled:
            return constant, problem.count - len(d2), problem.whole.residual, d2, r2
        squares = 0 if problem.fits_prior_mean else problem.whole.residual + np.sum(r2 / (1 + d2))
        return constant + np.log1p(d2).sum(), problem.count, float(squares), d2[:0], r2[:0]

    def log_marginal(self, log_sigma: Floats) -> Floats:
        """log p(t | σ, the learned scales)."""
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
        least = squares / max(self.problem.count, 1) or d2.min(initial=np.inf)
        return [log(x) / 2 for x in (least, squares + r2.sum() + d2.sum()) if 0 < x < np.inf]

    def coordinates(self, sigma: Floats) -> tuple[Floats, Floats]:
        """The mean and the variance of each coordinate aⱼ, both (S, M)."""
        variance, seen = np.square(sigma)[:, None], len(self.values)
        unit = np.ones_like(variance) if self.problem.resolved.scaled else variance
        means, variances = np.zeros((2, len(sigma), self.problem.size))
        spreads = unit + self.values**2
        means[:, :seen] = self.values * self.projected / spreads
        variances[:, :seen] = variance / spreads
        variances[:, seen : self.stretch.size] = variance / unit
        variances[:, self.stretch.size :] = variance
        return means, variances

    @cached_property
    def basis(self) -> Floats:
        """H, (M, M)."""
        problem, size = self.problem, self.stretch.size
        spanned = _times((self.directions * self.stretch[:, None]).T, problem.root.T).T
        basis = np.zeros((problem.size, problem.size))
        basis[problem.gaussian, :size] = spanned
        if problem.flat.size:
            basis[problem.flat, :size] = -problem.flat_basis @ (problem.flat_rows[:, :-1] @ spanned)
            basis[problem.flat, size:] = problem.flat_basis
        return basis

    def log_density(self, u: Floats, sigma: Floats) -> Floats:
        """log p(u | σ, the learned scales, t) at S points u (S, M)."""
        problem, root = self.problem, self.problem.root
        away = u[:, problem.gaussian] - problem.prior_mean
        white = away / root if root.ndim == 1 else solve_triangular(root, away.T, lower=True).T
        flat = (u - problem.offset)[:, problem.flat] @ problem.flat_factor.T
        flat += away @ problem.flat_rows[:, :-1].T
        point = np.hstack([(white / self.stretch) @ self.directions, flat])
        means, variances = self.coordinates(sigma)
        log_volume = np.log(self.stretch * (root if root.ndim == 1 else np.diag(root))).sum()
        each = np.log(2 * pi * variances) + (point - means) ** 2 / variances
        density: Floats = problem.flat_log_determinant - log_volume - each.sum(axis=1) / 2
        return density


class SpectralSolver(Solver):
    """The summary must hold every column."""

    batch = 100_000

    def __init__(self, summary: Summary, resolved: ResolvedModel) -> None:
        self.summary, self.resolved, self.roots = summary, resolved, PriorRoots(resolved)
        self.spectrum = ReducedProblem(summary, resolved).given()
        self.numbers, self.cost = 2 * len(resolved.names), 1e-8 * len(resolved.names)
        self.row_cost, self.dense_columns = 1e-10 * len(resolved.names), len(resolved.names)

    def given(self, x: Floats) -> "SpectralConditional":
        sigma = sigma_at(self.resolved, x)
        return SpectralConditional(self.spectrum, sigma, *self.spectrum.coordinates(sigma))

    def threads(self) -> AbstractContextManager[None]:
        return suited_to(len(self.resolved.names))

    def mixed(self, x: Floats, weights: Floats) -> tuple[Floats, Floats]:
        given, basis = self.given(x), self.spectrum.basis
        centre = weights @ given.means
        within = np.sqrt(weights @ given.variances)[:, None] * basis.T
        between = np.sqrt(weights[:, None]) * (given.means - centre) @ basis.T
        root = absorb(np.zeros(basis.shape, order="F"), np.vstack([within, between]))
        return self.spectrum.problem.offset + basis @ centre, root


@dataclass(frozen=True, eq=False)
class SpectralConditional:
    """The posterior of u at S values of σ."""

    spectrum: Spectrum
    sigma: Floats  # (S,)
    means: Floats  # (S, M): of the coordinates.
    variances: Floats

    @property
    def log_marginal(self) -> Floats:
        return self.spectrum.log_marginal(np.log(self.sigma))

    def moments(self, matrix: Matrix) -> tuple[Floats, Floats]:
        projected = (matrix @ self.spectrum.basis).T
        means = self.means @ projected + matrix @ self.spectrum.problem.offset
        return means, self.variances @ np.square(projected, out=projected)

    def roots(self, matrix: Matrix) -> tuple[Floats, Floats]:
        projected = matrix @ self.spectrum.basis
        return self.moments(matrix)[0], projected * np.sqrt(self.variances)[:, None]

    def block_moments(self, matrix: Matrix, size: int) -> tuple[Floats, Floats]:
        means, roots = self.roots(matrix)
        roots = roots.reshape(len(means), -1, size, roots.shape[-1])
        return means.reshape(roots.shape[:-1]), roots @ roots.mT

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        batch, size = self.means.shape
        spread = np.sqrt(self.variances)[:, None]
        drawn = rng.normal(self.means[:, None], spread, (batch, count, size)).reshape(-1, size)
        u: Floats = self.spectrum.problem.offset + drawn @ self.spectrum.basis.T
        return u.reshape(batch, count, size)

    def log_density(self, u: Floats) -> Floats:
        return self.spectrum.log_density(u, self.sigma)


def _joined(columns: list[Integers]) -> Integers:
    return np.concatenate([np.empty(0, dtype=int), *columns])


def _times(matrix: Floats, root: Floats) -> Floats:
    return matrix * root if root.ndim == 1 else matrix @ root


def _decomposed(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """U (K, K), d (K,) and V (G, G) of a matrix (K, G) with K ≤ G."""
    with suppress(np.linalg.LinAlgError):  # It can fail to converge; Jacobi's method then serves.
        left, values, right = np.linalg.svd(matrix)
        if not values.size or values[0] < 1e4 * values[-1]:
            return left, values, right.T
    # The usual SVD errs by ε × the largest value. Jacobi's method gets each to its own precision
    # however rows and columns are scaled, as raw powers and broad priors need.
    values, right, left, work, _, failed = lapack.dgejsv(matrix.T, joba=2, jobu=1, jobr=0, jobp=1)
    if failed:
        raise BayesregError("The design could not be decomposed. Rescale its columns or priors.")
    return left, values * (work[0] / work[1]), right
