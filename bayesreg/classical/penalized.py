"""A penalised regression: its path over the strength λ, and λ by cross-validation."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import linalg

from bayesreg.classical.estimate import PointEstimate, design_and_rows
from bayesreg.classical.penalties import Objective
from bayesreg.common.arrays import Floats, Integers
from bayesreg.common.display import Parts
from bayesreg.common.factor import lengths, triangle
from bayesreg.common.validation import positive, whole
from bayesreg.errors import BayesregError
from bayesreg.specification.formula.expressions import Functions
from bayesreg.specification.rows import Rows

_GRID_POINTS = 50


@dataclass(frozen=True, eq=False, repr=False)
class Penalized(PointEstimate):
    """What `penalized` gives: the fit at one `strength`, and the `path` through the others."""

    strength: float
    q: float
    _problem: "_Problem"
    _scores: pd.DataFrame | None

    @property
    def local(self) -> bool:
        """Whether the minimum may be only a local one, as it may for q < 1."""
        return self.q < 1

    @property
    def cross_validation(self) -> pd.DataFrame | None:
        """By strength, the held-out mean squared `error` and its `se`; None if λ was given."""
        return None if self._scores is None else self._scores.copy()

    def path(self, strengths: Any = None) -> pd.DataFrame:
        """The coefficients, (L, M), at each of L strengths.

        By default these are the cross-validated ones, or else run from heavy to negligible.

        >>> fit = penalized("y ~ 0 + x", {"x": [1, 1], "y": [2, 4]}, strength=1, q=1)
        >>> fit.path([4, 8, 16])["x"].round(6).to_dict()
        {4.0: 2.0, 8.0: 1.0, 16.0: 0.0}
        """
        if strengths is None:
            strengths = self._problem.strengths() if self._scores is None else self._scores.index
        grid = _strengths(strengths)
        return pd.DataFrame(self._problem.path(grid), pd.Index(grid, name="strength"), self._names)

    def _display_parts(self) -> Parts:
        kind = {1.0: "Lasso", 2.0: "Ridge"}.get(self.q, f"Penalised (q = {self.q:g})")
        chosen = "" if self._scores is None else ", chosen by cross-validation"
        notes = [f"Strength {self.strength:.4g}{chosen}."]
        if self._problem.free:
            notes[0] += f" {self._names[self._problem.order[0]]} is not penalised."
        if self.q <= 1:
            notes.append(f"{np.sum(self._coef == 0)} of {len(self._coef)} coefficients are zero.")
        if self.local:
            notes.append("This is a local minimum: with q < 1 there may be a lower one.")
        table = pd.DataFrame({"coef": [f"{w:z.6g}" for w in self._coef]}, list(self._names))
        return f"{kind} fit of {self._fitted_to}", table, notes, {}


def penalised_terms(fit: Penalized) -> pd.Index:
    return fit._names.delete(fit._problem.order[: fit._problem.free])


def penalized(
    formula: Any,
    data: Any,
    *,
    strength: Any = None,
    q: float = 2,
    penalize_intercept: bool = False,
    folds: int = 10,
    seed: int = 0,
    weights: Any = None,
    functions: Functions | None = None,
) -> Penalized:
    """The coefficients that minimise ½ Σ weightᵢ (tᵢ − wᵀφᵢ)² + (λ/2) Σ|wⱼ|^q.

    Args:
        formula, data, weights, functions: As for `least_squares`. Columns are not rescaled.
        strength: λ. Given several, or none, cross-validation chooses one.
        q: 2 is ridge and 1 is the lasso. Below 1, the minimum found is a local one.
        penalize_intercept: Whether the sum takes in the intercept, or a matrix's column of ones.
        folds, seed: The rows are dealt at random into this many folds, or one for each row.

    >>> fit = penalized("y ~ x", {"x": [-1, 0, 1], "y": [1, 3, 5]}, strength=2)
    >>> fit.coef.round(6).to_dict()
    {'Intercept': 3.0, 'x': 1.0}
    """
    q, folds, seed = positive(q, "q"), whole(folds, "folds", 2), whole(seed, "seed", 0)
    grid = None if strength is None else _strengths(strength)
    design, rows = design_and_rows(formula, data, weights, functions)
    if design.formula:
        intercept = design.layout.intercept
    else:
        intercept = next(map(int, np.flatnonzero((rows.phi == 1).all(axis=0))), None)
    problem = _Problem.of(rows, q, None if penalize_intercept else intercept)
    scores = None
    if grid is None or np.ndim(strength):
        scores = problem.cross_validated(
            rows, problem.strengths() if grid is None else grid, folds, seed
        )
        strength = scores["error"].idxmin()
    coef = problem.path(_strengths(strength))[0]
    return Penalized(design, coef, len(rows), rows.dropped, float(strength), q, problem, scores)


def _strengths(given: Any) -> Floats:
    values = np.array(given, dtype=object, ndmin=1)
    if values.ndim != 1 or not values.size:
        raise BayesregError("strength must be a number or a list of numbers.")
    if any(np.isscalar(value) and value == 0 for value in values):
        raise BayesregError("strength must be greater than 0. For no penalty, use least_squares.")
    return np.array([positive(value, "strength") for value in values])


@dataclass(frozen=True, eq=False)
class _Problem:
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
    def of(cls, rows: Rows, q: float, intercept: int | None) -> Self:
        order = np.arange(rows.phi.shape[1] + 1)
        origin = np.zeros(len(order))
        if intercept is not None:
            order = np.append(intercept, np.delete(order, intercept))
            origin[1:] = np.append(rows.phi[0], rows.less_offset[0])[order[1:]]
        return cls(np.empty(0), order, origin, int(intercept is not None), q).over(rows)

    def over(self, rows: Rows) -> Self:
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

    def cross_validated(self, rows: Rows, grid: Floats, folds: int, seed: int) -> pd.DataFrame:
        """At each strength, the mean of weightᵢ (tᵢ − wᵀφᵢ)², w being fitted to the other folds."""
        if len(rows) < 2:
            raise BayesregError("Cross-validation needs two rows or more. Give strength= a number.")
        folds = min(folds, len(rows))
        dealt = np.random.default_rng(seed).permutation(len(rows)) % folds
        parts = [self.over(rows.take(dealt == k)).factor for k in range(folds)]
        squares, totals = np.empty((folds, len(grid))), np.bincount(dealt, rows.weights)
        for k, held_out in enumerate(parts):
            others = replace(self, factor=triangle(np.vstack(parts[:k] + parts[k + 1 :])))
            residuals = held_out[:, -1:] - held_out[:, :-1] @ others._shifted_path(grid).T
            squares[k] = np.sum(residuals**2, axis=0)
        error = squares.sum(axis=0) / totals.sum()
        se = (squares / totals[:, None] - error).std(axis=0, ddof=1) / np.sqrt(folds)
        return pd.DataFrame({"error": error, "se": se}, pd.Index(grid, name="strength"))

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
