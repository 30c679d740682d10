"""What every solver gives: the Gaussian posterior of u at S values of θ."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

import numpy as np

from bayesreg.common.arrays import Floats, Matrix, slices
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
    numbers: int  # About how many numbers the work at one point holds.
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
