"""Least squares, to the digits that the rows allow.

The singular values of the triangular factor decide the rank. The solution on the independent
columns is then refined against the rows, with residuals in twice the working precision
(Björck's corrected seminormal equations).
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from bayesreg.classical.compensated import total, two_product, two_sum
from bayesreg.classical.dependence import combinations, independent_columns, least_norm
from bayesreg.common.arrays import Flags, Floats, slices
from bayesreg.common.factor import BLOCK_ROWS, EPSILON, lengths, triangle
from bayesreg.specification.rows import Rows

_MOST_REFINEMENTS = 8
_ALWAYS_REFINED = 100_000  # Entries. A larger table is refined only where digits are at stake.


@dataclass(frozen=True, eq=False)
class Solution:
    coef: Floats  # (M,)
    unit_errors: Floats  # (M,): the standard errors if σ were 1; NaN in a dependent column.
    residual_norm: float
    rank: int
    condition_number: float
    dependent: Flags  # (M,)
    rescaled: bool  # Whether the norm that is least is measured on columns of unit length.


def solve(rows: Rows) -> Solution:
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
    residual_norm *= float(units[size])
    return Solution(coef, errors, residual_norm, rank, condition, dependent, rescaled)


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
    """Σ weightᵢ rᵢ φᵢ and Σ weightᵢ rᵢ², for the residuals r = t − Φw."""
    gradient, error, squares = np.zeros_like(coef), np.zeros_like(coef), 0.0
    for block in slices(len(table), BLOCK_ROWS):
        phi = table[block, :-1]
        residuals, low = total(*two_product(table[block].T, np.append(-coef, 1)[:, None]))
        high = residuals
        if weights is not None:
            high, lost = two_product(residuals, weights[block])
            low = lost + low * weights[block]
        part, part_error = total(*two_product(phi, high[:, None]))
        gradient, lost = two_sum(gradient, part)
        error += lost + part_error + low @ phi
        squares += float(high @ residuals)
    return gradient + error, squares
