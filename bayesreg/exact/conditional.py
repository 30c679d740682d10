"""The posterior of w given the scales, which is Gaussian.

One decomposition serves every value of σ. It finds a basis H in which the weights are
u = offset + H a, with coordinates aⱼ that are independent given σ. With prior root L, the SVD
RL = UDVᵀ and r = Uᵀ(z − Rm₀):

    under Normal         aⱼ ~ N(dⱼrⱼ/(σ² + dⱼ²), σ²/(σ² + dⱼ²))
    under ScaledNormal   aⱼ ~ N(dⱼrⱼ/(1 + dⱼ²), σ²/(1 + dⱼ²))
    under Flat           aⱼ ~ N(0, σ²), these columns being projected out first
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import log, pi

import numpy as np
from scipy.linalg import block_diag, lapack, qr, solve_triangular

from bayesreg.common.arrays import Floats, Integers
from bayesreg.errors import BayesregError, ImproperPosterior, listing
from bayesreg.exact.reduction import EPSILON, Reduction, reduce_columns
from bayesreg.exact.summary import Summary
from bayesreg.specification.priors.resolved import FlatBlock, GaussianBlock, LearnedBlock, Priors


class Problem:
    """The rows and the priors, with the flat columns projected out. Only the scales are open."""

    def __init__(self, summary: Summary, priors: Priors) -> None:
        self.summary, self.priors, self.size = summary, priors, len(priors.names)
        self.blocks = [b for b in priors.blocks if isinstance(b, GaussianBlock | LearnedBlock)]
        self.flat = _joined([b.columns for b in priors.blocks if isinstance(b, FlatBlock)])
        self.gaussian = _joined([block.columns for block in self.blocks])
        self.prior_mean = np.concatenate([[], *(block.mean for block in self.blocks)])
        self.places = {b.scale.name: np.isin(self.gaussian, b.columns) for b in priors.learned}
        roots = [getattr(block, "root", np.ones(len(block.columns))) for block in self.blocks]
        if any(root.ndim == 2 for root in roots):
            self.root = block_diag(*(np.diag(r) if r.ndim == 1 else r for r in roots))
        else:
            self.root = np.concatenate([[], *roots])

        self.whole = self.reduced(np.arange(self.size))
        self.count = summary.count - len(self.flat)  # The rows that are left to inform σ.
        matrix = self.whole.matrix[:, self.gaussian]
        remainder = np.column_stack([matrix, self.whole.target - matrix @ self.prior_mean])
        self.flat_factor = np.empty((0, 0))
        if self.flat.size:
            self._refuse_unidentified()
            rotation, upper = qr(self.whole.matrix[:, self.flat])
            self.flat_factor, remainder = upper[: self.flat.size], rotation.T @ remainder
        self.flat_rows, remainder = remainder[: self.flat.size], remainder[self.flat.size :]
        self.whitened = _times(remainder[:, :-1], self.root)
        self.target = remainder[:, -1]

    def reduced(self, columns: Integers) -> Reduction:
        return reduce_columns(self.summary, columns, self.priors.projection)

    def _refuse_unidentified(self) -> None:
        flat = self.whole if self.flat.size == self.size else self.reduced(self.flat)
        if flat.rank < self.flat.size:
            names = listing(self.priors.names[j] for j in flat.dependent)
            cause = f"the rows cannot tell apart, or say nothing of, {names}"
            if self.summary.rows < self.flat.size:
                cause = f"{self.summary.rows} rows cannot fix {self.flat.size} weights"
            raise ImproperPosterior(
                f"The posterior is improper: the prior is flat, and {cause}. "
                "Remove a column, add rows, or use a proper prior such as Normal(sd=10)."
            )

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

    def given(self, scales: Sequence[float] | Floats = ()) -> "Conditional":
        """Condition on a value of each learned scale."""
        stretch = np.ones(self.gaussian.size)
        for place, scale in zip(self.places.values(), scales, strict=True):
            stretch[place] = scale
        left, values, right = _decomposed(self.whitened * stretch)
        return Conditional(self, stretch, values, left.T @ self.target, right)


@dataclass(frozen=True, eq=False)
class Conditional:
    """The posterior given the learned scales. Methods take S values of σ, as (S,)."""

    problem: Problem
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
        if not problem.priors.scaled:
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
        unit = np.ones_like(variance) if self.problem.priors.scaled else variance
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

    def draw(self, sigma: Floats, rng: np.random.Generator) -> Floats:
        """One draw of u for each σ, (S, M)."""
        means, variances = self.coordinates(sigma)
        drawn: Floats = rng.normal(means, np.sqrt(variances)) @ self.basis.T
        return self.problem.offset + drawn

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


def _joined(columns: list[Integers]) -> Integers:
    return np.concatenate([np.empty(0, dtype=int), *columns])


def _times(matrix: Floats, root: Floats) -> Floats:
    return matrix * root if root.ndim == 1 else matrix @ root


def _decomposed(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """U (K, K), d (K,) and V (G, G) of a matrix (K, G) with K ≤ G."""
    left, values, right = np.linalg.svd(matrix)
    if not values.size or values[0] < 1e4 * values[-1]:
        return left, values, right.T
    # The usual SVD errs by ε × the largest value. Jacobi's method gets each to its own precision
    # however rows and columns are scaled, as raw powers and broad priors need.
    values, right, left, work, _, failed = lapack.dgejsv(matrix.T, joba=2, jobu=1, jobr=0, jobp=1)
    if failed:
        raise BayesregError("The design could not be decomposed. Rescale its columns or priors.")
    return left, values * (work[0] / work[1]), right
