"""What every solver gives: the Gaussian posterior of u at S values of θ, or at a whole rule."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Protocol

import numpy as np

from bayesreg.common.arrays import Floats, Integers, Matrix, slices
from bayesreg.common.progress import bar
from bayesreg.common.threads import in_parallel, one_blas_thread
from bayesreg.exact.solvers.prior_roots import PriorRoots
from bayesreg.exact.summary.summary import Summary
from bayesreg.specification.resolved import ResolvedModel


class Conditional(Protocol):
    """p(u | θ, t) at S values of θ. A matrix is (n, M), and gives n linear functions of u."""

    @property
    def log_marginal(self) -> Floats:
        """log p(t | θ), (S,)."""

    def moments(self, matrix: Matrix) -> tuple[Floats, Floats]:
        """The means and the variances, both (S, n)."""

    def roots(self, matrix: Matrix, run: int | None = None) -> tuple[Floats, Floats]:
        """The means (S, n), and L (S, n, R) such that the covariance is LLᵀ.

        R may be far smaller if that need only hold within each `run` of so many functions.
        """

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Independent draws of u, (S, count, M)."""

    def log_density(self, u: Floats) -> Floats:
        """At one u (S, M) for each θ."""


class Solver(Protocol):
    summary: Summary
    resolved: ResolvedModel
    roots: PriorRoots
    batch: int  # How many points `given` should take at once, so that its arrays stay small.
    dense_columns: int  # How many columns are factored together.
    cost: float  # Rough seconds for one point.
    row_cost: float  # Rough seconds for the moments of one linear function at one point.

    def given(self, x: Floats) -> Conditional:
        """The posterior of u at S ≤ `batch` values of θ in unconstrained form, x (S, D)."""

    def threads(self) -> AbstractContextManager[None]:
        """The threads inside BLAS only slow a loop of small factorisations down."""
        return one_blas_thread() if self.dense_columns < 1_000 else nullcontext()

    def in_batches[T](self, work: Callable[[slice], T], count: int, label: str) -> list[T]:
        """work(some) for each batch of `count` points, on every core if that pays."""
        shared = count * self.cost > 0.01 and self.dense_columns < 2_000
        batches = list(slices(count, min(self.batch, -(-count // 2) if shared else count)))
        with self.threads(), bar(label, count) as advance:

            def counted(some: slice) -> T:
                done = work(some)
                advance(some.stop - some.start)
                return done

            return in_parallel(counted, batches) if shared else list(map(counted, batches))


class Components:
    """K Gaussians. `points` (K, D) are unconstrained, and `weights` (K,) sum to one."""

    def __init__(self, solver: Solver, points: Floats, weights: Floats) -> None:
        self.solver, self.points, self.weights = solver, points, weights

    def conditionals(self) -> Iterator[tuple[slice, Conditional]]:
        """The points batch by batch, and the posterior at them."""
        for some in slices(len(self.points), self.solver.batch):
            yield some, self.solver.given(self.points[some])

    def moments(self, matrix: Matrix) -> tuple[Floats, Floats]:
        """The mean and the variance of matrix @ u in each Gaussian, both (K, n)."""
        means, variances = np.empty((2, len(self.points), matrix.shape[0]))

        def fill(some: slice) -> None:
            means[some], variances[some] = self.solver.given(self.points[some]).moments(matrix)

        self.solver.in_batches(fill, len(means), "Averaging over the hyperparameters")
        return means, variances

    def effective_parameters(self, columns: Integers) -> Floats:
        """`PriorRoots.effective_parameters` in each Gaussian, (K,)."""
        fixed = self.solver.summary.fixed_columns
        if np.isin(columns, fixed).all():
            variances = self._fixed_variances[:, fixed.searchsorted(columns)]
        else:
            variances = self._variances(columns)
        return self.solver.roots.effective_parameters(self.points, columns, variances)

    def _variances(self, columns: Integers) -> Floats:
        return self.moments(self.solver.resolved.unit_rows[columns])[1]

    @cached_property
    def _fixed_variances(self) -> Floats:
        """One pass over the points serves all the smooths of a printed fit."""
        return self._variances(self.solver.summary.fixed_columns)

    def covariance(self, matrix: Matrix) -> Floats:
        """The mixture's covariance of matrix @ u, (n, n)."""
        count = matrix.shape[0]
        means, total = np.empty((len(self.points), count)), np.zeros((count, count))
        step = min(self.solver.batch, 4_000_000 // max(count * matrix.shape[1], 1))
        for some in slices(len(self.points), step):
            means[some], roots = self.solver.given(self.points[some]).roots(matrix)
            spread = np.hstack(list(roots * np.sqrt(self.weights[some, None, None])))
            total += spread @ spread.T
        return total + np.cov(means, rowvar=False, ddof=0, aweights=self.weights)
