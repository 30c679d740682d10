"""A penalised regression: its path over the strength λ, and λ by cross-validation."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from bayesreg.classical.penalties import Objective
from bayesreg.common.arrays import Floats, Integers
from bayesreg.common.factor import lengths, triangle
from bayesreg.specification.rows import Rows

_GRID_POINTS = 50


@dataclass(frozen=True, eq=False)
class Problem:
    """The rows of a regression, reduced to the factor of [Φ t] less `origin`.

    A column of ones that goes unpenalised comes first, where it takes up the first row of the
    factor and leaves the rest as the centred problem.
    """

    factor: Floats
    order: Integers  # (M + 1,): the columns of [Φ t], as the factor has them.
    origin: Floats  # (M + 1,), in that order.
    free: int  # How many leading columns have no penalty: 0 or 1.
    q: float

    @classmethod
    def of(cls, rows: Rows, q: float, intercept: int | None) -> "Problem":
        order = np.arange(rows.phi.shape[1] + 1)
        origin = np.zeros(len(order))
        if intercept is not None:
            order = np.append(intercept, np.delete(order, intercept))
            origin[1:] = np.append(rows.phi[0], rows.less_offset[0])[order[1:]]
        return cls(np.empty(0), order, origin, int(intercept is not None), q).over(rows)

    def over(self, rows: Rows) -> "Problem":
        """The same regression on other rows."""
        table = np.column_stack([rows.phi, rows.less_offset])[:, self.order] - self.origin
        return replace(self, factor=triangle(table, rows.weights))

    def strengths(self) -> Floats:
        """Values of λ that take w from next to nothing to next to least squares.

        Along a singular value s, w is about ‖z‖/s, and its penalty counts once λ ≈ s^q ‖z‖^(2−q).
        """
        matrix, target = self._penalised
        if not (matrix.T @ target).any():
            return np.ones(1)  # Then w is zero at every strength.
        sizes = lengths(matrix)[matrix.any(axis=0)]
        scaled = linalg.svdvals(matrix[:, matrix.any(axis=0)] / sizes)
        extremes = [sizes.max() * scaled[0], sizes.min() * scaled[scaled > 1e-12].min()]
        ends = self.q * np.log10(extremes) + (2 - self.q) * np.log10(linalg.norm(target))
        high, low = np.clip(ends + np.array([2 * max(self.q - 1, 0), -4]), -250, 250)
        if self.q == 1:
            high = np.log10(2 * np.abs(matrix.T @ target).max()) + 1e-12
        return np.logspace(high, min(low, high - 2), _GRID_POINTS)

    def path(self, strengths: Floats) -> Floats:
        """w at each strength, (L, M)."""
        path = self._shifted_path(strengths)
        path[:, 0] += self.origin[-1] - path @ self.origin[:-1]
        return path[:, np.argsort(self.order[:-1])]

    def cross_validated(self, rows: Rows, strengths: Floats, folds: Integers) -> Floats:
        """Σ weightᵢ (tᵢ − wᵀφᵢ)² in each fold, w being fitted to the other folds, (folds, L)."""
        parts = [self.over(rows.take(folds == k)).factor for k in range(folds.max() + 1)]
        squares = []
        for k, held_out in enumerate(parts):
            others = replace(self, factor=triangle(np.vstack(parts[:k] + parts[k + 1 :])))
            residuals = held_out[:, -1:] - held_out[:, :-1] @ others._shifted_path(strengths).T
            squares.append(np.sum(residuals**2, axis=0))
        return np.array(squares)

    @property
    def _penalised(self) -> tuple[Floats, Floats]:
        return self.factor[self.free :, self.free : -1], self.factor[self.free :, -1]

    def _shifted_path(self, strengths: Floats) -> Floats:
        path = np.zeros((len(strengths), len(self.order) - 1))
        coef: Floats = np.zeros(path.shape[1] - self.free)
        for i in np.argsort(-strengths):
            coef = Objective(*self._penalised, float(strengths[i]), self.q).minimiser(coef)
            path[i, self.free :] = coef
        if self.free:
            first = self.factor[0]
            path[:, 0] = (first[-1] - path @ first[:-1]) / first[0]
        return path
