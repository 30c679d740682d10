"""Point estimates from a formula and a table, or from a design matrix."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.common.display import Parts, Printable, to_spread
from bayesreg.common.validation import positive, whole
from bayesreg.errors import BayesregError, listing, warn
from bayesreg.posterior.predictions import labelled_like
from bayesreg.results.printing import fitted_to
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.formula.functions import Functions
from bayesreg.specification.formula.parsing import Formula
from bayesreg.specification.rows import Rows
from bayesreg.tables.dataset import new_rows, training_data

if TYPE_CHECKING:
    from bayesreg.classical.least_squares import Solution
    from bayesreg.classical.penalized import Problem


@dataclass(frozen=True, eq=False, repr=False)
class PointEstimate(Printable):
    """Coefficients without a posterior."""

    _design: AnyDesign
    _coef: Floats
    rows_used: int
    rows_dropped: int

    @property
    def coef(self) -> pd.Series:
        """The coefficients w, (M,)."""
        return pd.Series(self._coef, self._names, name="coef")

    def predict(self, new: Any) -> pd.Series:
        """wᵀφ for each new row, in order, (N,). It is NaN where an input is missing."""
        pieces = []
        for rows, complete, _ in new_rows(self._design, new, curve_only=True):
            pieces.append(np.full(len(complete), np.nan))
            pieces[-1][complete] = rows.with_offset(rows.phi @ self._coef)
        return labelled_like(new, pd.Series(np.concatenate(pieces), name="mean"))

    @property
    def _names(self) -> pd.Index:
        return pd.Index(self._design.layout.names, name="term")

    @property
    def _fitted_to(self) -> str:
        formula = self._design.formula
        return fitted_to(formula.text if formula else None, self.rows_used, self.rows_dropped)


@dataclass(frozen=True, eq=False, repr=False)
class LeastSquares(PointEstimate):
    """What `least_squares` gives. RSS stands for Σ weightᵢ (tᵢ − wᵀφᵢ)²."""

    _solution: "Solution"
    _log_weights: float

    @property
    def rank(self) -> int:
        """The number of independent columns."""
        return self._solution.rank

    @property
    def dependent(self) -> tuple[str, ...]:
        """The columns whose coefficients the rows cannot tell apart."""
        return tuple(self._names[self._solution.dependent])

    @property
    def condition_number(self) -> float:
        """The ratio of the extreme singular values of the weighted Φ; infinite short of rank M."""
        return self._solution.condition_number

    @property
    def residual_sd(self) -> float:
        """√(RSS / (N − rank)); NaN if no rows are left over."""
        spare = self.rows_used - self.rank
        return self._solution.residual_norm / math.sqrt(spare) if spare else math.nan

    @property
    def std_errors(self) -> pd.Series:
        """residual_sd √diag((ΦᵀΦ)⁻¹), (M,); NaN for a dependent column."""
        errors = self.residual_sd * self._solution.unit_errors
        return pd.Series(errors, self._names, name="std_error")

    @property
    def noise_variance(self) -> float:
        """RSS / N, the maximum-likelihood σ²."""
        return self._solution.residual_norm**2 / self.rows_used

    @property
    def log_likelihood(self) -> float:
        """log p(t | w, σ²) at its maximum; infinite for a perfect fit."""
        if not (norm := self._solution.residual_norm):
            return math.inf
        per_row = math.log(2 * math.pi * math.e / self.rows_used) + 2 * math.log(norm)
        return (self._log_weights - self.rows_used * per_row) / 2

    @property
    def _norm_in_words(self) -> str:
        return "least norm" + " for columns of unit length" * self._solution.rescaled

    def _display_parts(self) -> Parts:
        errors = self.std_errors
        columns = {"coef": self.coef, "std_error": errors}
        text = {name: list(map(to_spread, values, errors)) for name, values in columns.items()}
        notes = [
            f"Residual sd {self.residual_sd:.4g} on {self.rows_used - self.rank:,} degrees of "
            f"freedom; log-likelihood {self.log_likelihood:.2f}.",
            f"Rank {self.rank} of {len(errors)}; condition number {self.condition_number:.3g}.",
        ]
        if self.dependent:
            notes.append(
                f"Dependent columns, given the {self._norm_in_words}: {listing(self.dependent)}."
            )
        table = pd.DataFrame(text, list(self._names))
        return f"Least squares of {self._fitted_to}", table, notes, {}


@dataclass(frozen=True, eq=False, repr=False)
class Penalized(PointEstimate):
    """What `penalized` gives: the fit at one `strength`, and the `path` through the others."""

    strength: float
    _problem: "Problem"
    _scores: pd.DataFrame | None

    @property
    def q(self) -> float:
        """The exponent of the penalty."""
        return self._problem.q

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


def design_of(estimate: PointEstimate) -> AnyDesign:
    return estimate._design


def estimate_parts(estimate: PointEstimate) -> tuple[str, pd.DataFrame, list[str]]:
    """A title, a table of text, and notes."""
    return estimate._display_parts()[:3]


def penalised_terms(fit: Penalized) -> pd.Index:
    return fit._names.delete(fit._problem.order[: fit._problem.free])


def least_squares(
    formula: Any, data: Any, *, weights: Any = None, functions: Functions | None = None
) -> LeastSquares:
    """The maximum-likelihood coefficients, which minimise Σ weightᵢ (tᵢ − wᵀφᵢ)².

    Give a formula and a table, with `weights` a column's name; or Φ (N, M) and t (N,), with
    `weights` (N,). Dependent columns get the solution of least norm, and a warning.

    >>> fit = least_squares("y ~ x", {"x": [1, 2, 3, 5], "y": [1, 2, 4, 3]})
    >>> fit.coef.round(3).to_dict(), round(fit.residual_sd, 3)
    ({'Intercept': 1.086, 'x': 0.514}, 1.159)
    """
    from bayesreg.classical.least_squares import solve

    design, rows = _pose(formula, data, weights, functions)
    solution = solve(rows)
    log_weights = 0.0 if rows.weights is None else float(np.log(rows.weights).sum())
    fit = LeastSquares(design, solution.coef, len(rows), rows.dropped, solution, log_weights)
    if fit.dependent:
        warn(
            f"The rows do not determine the coefficients of {listing(fit.dependent)}: the rank is "
            f"{fit.rank} of {len(solution.coef)} columns. They are the solution of "
            f"{fit._norm_in_words}, and mean little one by one. "
            "Drop a column, or add a penalty or prior."
        )
    return fit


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
    from bayesreg.classical.penalized import Problem

    q, folds, seed = positive(q, "q"), whole(folds, "folds", 2), whole(seed, "seed", 0)
    grid = None if strength is None else _strengths(strength)
    design, rows = _pose(formula, data, weights, functions)
    problem = Problem.of(rows, q, None if penalize_intercept else _intercept(design, rows))
    scores = None
    if grid is None or np.ndim(strength):
        scores = _scores(problem, rows, problem.strengths() if grid is None else grid, folds, seed)
        strength = scores["error"].idxmin()
    coef = problem.path(_strengths(strength))[0]
    return Penalized(design, coef, len(rows), rows.dropped, float(strength), problem, scores)


def _pose(
    formula: Any, data: Any, weights: Any, functions: Functions | None
) -> tuple[AnyDesign, Rows]:
    if isinstance(formula, str):
        if not isinstance(weights, str | None):
            raise BayesregError("With a formula, weights= must be the name of a column.")
        dataset = training_data(Formula.parse(formula, weights=weights, functions=functions), data)
    elif isinstance(weights, str) or isinstance(data, str) or functions:
        raise BayesregError(
            "Give a formula and then a table, like ('y ~ x', table), or else arrays alone: "
            "(Phi, t, weights=array)."
        )
    else:
        dataset = training_data(None, formula, data, weights)
    if dataset.design.formula and (bars := dataset.design.formula.bars):
        raise BayesregError(
            f"{bars[0].label} learns how much its levels vary, which a point estimate cannot. Use "
            "Model(formula).fit(table), or write C(g) for a free coefficient at each level of g."
        )
    if not len(rows := dataset.rows().dense()):
        raise BayesregError(
            f"There are no complete rows to fit ({rows.dropped:,} miss a value). "
            "Fill the gaps, or leave out the column that has them."
        )
    return dataset.design, rows


def _intercept(design: AnyDesign, rows: Rows) -> int | None:
    if design.formula:
        return design.layout.intercept
    return next(map(int, np.flatnonzero((rows.phi == 1).all(axis=0))), None)


def _strengths(given: Any) -> Floats:
    values = np.array(given, dtype=object, ndmin=1)
    if values.ndim != 1 or not values.size:
        raise BayesregError("strength must be a number or a list of numbers.")
    if any(np.isscalar(value) and value == 0 for value in values):
        raise BayesregError("strength must be greater than 0. For no penalty, use least_squares.")
    return np.array([positive(value, "strength") for value in values])


def _scores(problem: "Problem", rows: Rows, grid: Floats, folds: int, seed: int) -> pd.DataFrame:
    if len(rows) < 2:
        raise BayesregError("Cross-validation needs two rows or more. Give strength= a number.")
    dealt = np.random.default_rng(seed).permutation(len(rows)) % min(folds, len(rows))
    squares, totals = problem.cross_validated(rows, grid, dealt), np.bincount(dealt, rows.weights)
    error = squares.sum(axis=0) / totals.sum()
    se = (squares / totals[:, None] - error).std(axis=0, ddof=1) / math.sqrt(len(totals))
    return pd.DataFrame({"error": error, "se": se}, pd.Index(grid, name="strength"))
