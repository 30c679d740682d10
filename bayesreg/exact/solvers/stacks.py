"""Triangular factors of many matrices at once. The matrices are the last two axes."""

import numpy as np
from scipy.linalg import blas

from bayesreg.common.arrays import Floats

_SMALL = 12  # Up to this size, NumPy across the stack beats BLAS on each matrix.


def cholesky(matrices: Floats) -> Floats:
    """The lower factors (S, …, n, n), from the upper triangles. NaN where there is none."""
    try:
        return np.linalg.cholesky(matrices.mT)
    except np.linalg.LinAlgError:  # NumPy gives up on all if one fails.
        if len(matrices) == 1:
            return np.full(matrices.shape, np.nan)
        return np.concatenate(list(map(cholesky, np.array_split(matrices, 2))))


def solve_lower(lower: Floats, right: Floats, *, transposed: bool = False) -> Floats:
    """L⁻¹ or L⁻ᵀ times columns (…, n, P), which the stack may share. Rows they lack are zero."""
    solved, size = np.zeros((*lower.shape[:-1], right.shape[-1])), lower.shape[-1]
    solved[..., : right.shape[-2], :] = right
    if size > _SMALL:  # The transposes are in Fortran's order, so BLAS works where they lie.
        for each in np.ndindex(lower.shape[:-2]):
            blas.dtrsm(1, lower[each].T, solved[each].T, side=1, trans_a=transposed, overwrite_b=1)
        return solved
    matrix = lower.mT if transposed else lower
    for j in reversed(range(size)) if transposed else range(size):
        done = slice(j + 1, None) if transposed else slice(j)
        solved[..., j : j + 1, :] -= matrix[..., j : j + 1, done] @ solved[..., done, :]
        solved[..., j, :] /= matrix[..., j, j, None]
    return solved
