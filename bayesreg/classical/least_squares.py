"""Least squares, to the digits that the rows allow.

The singular values of the triangular factor decide the rank. The solution on the independent
columns is then refined against the rows, with residuals in twice the working precision
(Björck's corrected seminormal equations).
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from bayesreg.classical.estimate import PointEstimate, design_and_rows
from bayesreg.common.arrays import Floats
from bayesreg.common.dependence import combinations, independent_columns, least_norm
from bayesreg.common.display import Parts, to_spread
from bayesreg.common.factor import EPSILON, lengths, triangle
from bayesreg.errors import listing, warn
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.formula.expressions import Functions
from bayesreg.specification.rows import Rows

_MOST_REFINEMENTS = 8
_ALWAYS_REFINED = 100_000  # Entries. A larger table is refined only where digits are at stake.


@dataclass(frozen=True, eq=False, repr=False)
class LeastSquares(PointEstimate):
    """What `least_squares` gives. RSS stands for Σ weightᵢ (tᵢ − wᵀφᵢ)².

    Attributes:
        rank: The number of independent columns.
        dependent: The columns whose coefficients the rows cannot tell apart.
        condition_number: The ratio of the extreme singular values of the weighted Φ; infinite
            short of rank M.
        residual_sd: √(RSS / (N − rank)); NaN if no rows are left over.
        noise_variance: RSS / N, the maximum-likelihood σ².
        log_likelihood: log p(t | w, σ²) at its maximum; infinite for a perfect fit.
    """

    rank: int
    dependent: tuple[str, ...]
    condition_number: float
    residual_sd: float
    noise_variance: float
    log_likelihood: float
    _unit_errors: Floats  # (M,): the standard errors if σ were 1.
    _norm: str  # That which is least among the solutions, in words.

    @property
    def std_errors(self) -> pd.Series:
        """residual_sd √diag((ΦᵀΦ)⁻¹), (M,); NaN for a dependent column."""
        return pd.Series(self.residual_sd * self._unit_errors, self._names, name="std_error")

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
            notes.append(f"Dependent columns, given the {self._norm}: {listing(self.dependent)}.")
        table = pd.DataFrame(text, list(self._names))
        return f"Least squares of {self._fitted_to}", table, notes, {}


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
    fit = _solved(*design_and_rows(formula, data, weights, functions))
    if fit.dependent:
        warn(
            f"The rows do not determine the coefficients of {listing(fit.dependent)}: the rank is "
            f"{fit.rank} of {len(fit.coef)} columns. They are the solution of {fit._norm}, and "
            "mean little one by one. Drop a column, or add a penalty or prior."
        )
    return fit


def _solved(design: AnyDesign, rows: Rows) -> LeastSquares:
    """The w of least norm among those that minimise Σ weightᵢ (tᵢ − wᵀφᵢ)²."""
    table, units, unshift = _prepared(rows)
    factor = triangle(table, rows.weights)
    size = table.shape[1] - 1
    # The shift is I + E with E² = 0, so its inverse is I − E.
    original = factor @ (2 * np.eye(size + 1) - unshift)
    # Each value is rounded as given, and then the factoring rounds what is left after the shift.
    rounding = EPSILON * (2 * lengths(original) + 32 * lengths(factor))
    anchors = np.count_nonzero(unshift, axis=1) > 1
    kept = independent_columns(factor[:, :size], np.where(anchors, rounding / 2, rounding)[:size])
    rank, with_target = len(kept), np.append(kept, size)
    if rank < size:
        table, factor = table[:, with_target], triangle(factor[:, with_target])

    upper = factor[:rank, :rank]
    inverse = linalg.solve_triangular(upper, np.eye(rank))
    coef = linalg.solve_triangular(upper, factor[:rank, rank])
    residual_norm = float(linalg.norm(factor[rank:, rank]))
    collinear = (lengths(upper) * lengths(inverse.T)).max(initial=0) > 30
    near_perfect = residual_norm <= 1e-3 * linalg.norm(factor[:, rank])
    if rank and (collinear or near_perfect or table.size <= _ALWAYS_REFINED):
        coef, residual_norm = _refined(table, rows.weights, upper, coef)
    if rank == len(rows) or residual_norm <= EPSILON * linalg.norm(original[:, size]):
        residual_norm = 0.0

    coef = unshift[np.ix_(kept, with_target)] @ np.append(coef, -1) * units[size] / units[kept]
    inverse = unshift[np.ix_(kept, kept)] @ inverse / units[kept, None]
    original, rounding = (original * units)[:, :size], (rounding * units)[:size]
    errors, dependent = np.zeros(size), np.zeros(size, dtype=bool)
    errors[kept], rescaled = lengths(inverse.T), False
    if rank == size:
        condition = float(linalg.norm(original, 2)) * float(linalg.norm(inverse, 2))
    else:
        rest, condition = np.setdiff1d(np.arange(size), kept), np.inf
        shares = combinations(original, rounding, kept, rest)
        dependent[kept], dependent[rest] = shares.any(axis=1), True
        coef, rescaled = least_norm(original, coef, shares, np.append(kept, rest))
    errors[dependent] = np.nan
    residual_norm, count = residual_norm * float(units[size]), len(rows)
    return LeastSquares(
        design,
        coef,
        count,
        rows.dropped,
        rank,
        tuple(design.layout.names[j] for j in np.flatnonzero(dependent)),
        condition,
        residual_norm / math.sqrt(count - rank) if count > rank else math.nan,
        residual_norm**2 / count,
        _log_likelihood(rows, residual_norm) if residual_norm else math.inf,
        errors,
        "least norm for columns of unit length" if rescaled else "least norm",
    )


def _log_likelihood(rows: Rows, residual_norm: float) -> float:
    log_weights = 0.0 if rows.weights is None else float(np.log(rows.weights).sum())
    per_row = math.log(2 * math.pi * math.e / len(rows)) + 2 * math.log(residual_norm)
    return (log_weights - len(rows) * per_row) / 2


def _prepared(rows: Rows) -> tuple[Floats, Floats, Floats]:
    """[Φ t] with its sizes and offsets taken out, and not one bit lost.

    Gives the table, the columns' units and T, such that table = ([Φ t] / units) T.
    """
    table = np.column_stack([rows.phi, rows.less_offset])
    low, high = table.min(axis=0), table.max(axis=0)
    units = np.ldexp(1.0, np.frexp(np.maximum(-low, high))[1])
    table /= units
    low, high, unshift = low / units, high / units, np.eye(len(units))
    for constant in np.flatnonzero(((low == high) & (low != 0))[:-1])[:1]:
        # Numbers within a factor of two subtract exactly, and no others hide their spread.
        offset = np.where(high - low <= np.minimum(abs(low), abs(high)), table[0], 0)
        offset[constant] = 0
        table -= offset
        unshift[constant] -= offset / low[constant]
    return table, units, unshift


def _refined(
    table: Floats, weights: Floats | None, upper: Floats, coef: Floats
) -> tuple[Floats, float]:
    """Repeat w += (RᵀR)⁻¹Φᵀ(t − Φw) while it helps. Gives w and the norm of the residuals."""
    previous = np.inf
    for _ in range(_MOST_REFINEMENTS):
        gradient, squares = _gradient(table, weights, coef)
        explained = linalg.solve_triangular(upper, gradient, trans="T")
        step, progress = linalg.solve_triangular(upper, explained), linalg.norm(explained)
        if progress > previous / 2:
            break
        coef, previous = coef + step, progress
        if (np.abs(step) <= 1e-13 * np.abs(coef)).all():
            break
    return coef, float(np.sqrt(max(squares - progress**2, 0)))


def _gradient(table: Floats, weights: Floats | None, coef: Floats) -> tuple[Floats, float]:
    """Σ weightᵢ rᵢ φᵢ and Σ weightᵢ rᵢ², for the residuals r = t − Φw.

    Each r is a rounded value and its error, and `math.sumprod` has extended precision of its own.
    `np.longdouble` would not do: it is plain double on Windows and on Apple silicon.
    """
    columns, residuals, errors = table.T[:-1].copy(), table[:, -1], np.zeros(len(table))
    for column, factor in zip(columns, -coef, strict=True):
        term, lost = _two_product(column, factor)
        before, residuals = residuals, residuals + term
        added = residuals - before  # Knuth's two-sum.
        errors += lost + ((before - (residuals - added)) + (term - added))
    weights = np.ones(len(table)) if weights is None else weights
    weighted, lost = _two_product(residuals, weights)
    gradient = [math.sumprod(column.data, weighted.data) for column in columns]
    squares = float(weights @ (residuals + errors) ** 2)
    return gradient + columns @ (lost + errors * weights), squares


def _two_product(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """ab and its rounding error, from halves of 26 bits whose products are exact (Dekker)."""
    a_high, b_high = ((2.0**27 + 1) * x - ((2.0**27 + 1) * x - x) for x in (a, b))
    a_low, b_low, product = a - a_high, b - b_high, a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
