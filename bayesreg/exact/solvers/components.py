"""The Gaussian posteriors of u at some weighted values of θ."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.sparse import eye_array

from bayesreg.common.arrays import Floats, Integers, Matrix, slices
from bayesreg.exact.solvers.base import Conditional, Solver

_MOST_KEPT = 3_000_000  # Numbers. Factors that would hold more are worked out anew when needed.


class Components:
    """K Gaussians. `points` (K, D) are unconstrained, and `weights` (K,) sum to one."""

    def __init__(self, solver: Solver, points: Floats, weights: Floats) -> None:
        self.solver, self.points, self.weights = solver, points, weights
        self._kept: dict[slice, Conditional] = {}

    def _given(self, some: slice) -> Conditional:
        given = self._kept.get(some) or self.solver.given(self.points[some])
        if len(self.points) == 1 or len(self.points) * self.solver.numbers <= _MOST_KEPT:
            self._kept[some] = given
        return given

    def conditionals(self) -> Iterator[tuple[slice, Conditional]]:
        """The points batch by batch, and the posterior at them."""
        return ((some, self._given(some)) for some in slices(len(self.points), self.solver.batch))

    def moments(self, matrix: Matrix) -> tuple[Floats, Floats]:
        """The mean and the variance of matrix @ u in each Gaussian, both (K, n)."""
        means, variances = np.empty((2, len(self.points), matrix.shape[0]))

        def fill(some: slice) -> None:
            means[some], variances[some] = self._given(some).moments(matrix)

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
        return self.moments(eye_array(len(self.solver.resolved.names), format="csr")[columns])[1]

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
        spread = np.sqrt(self.weights[:, None]) * (means - self.weights @ means)
        return np.asarray(total + spread.T @ spread)
