"""The triangular factor of some rows, which stands in for them in any sum of squares."""

import numpy as np
from scipy.linalg import lapack

from bayesreg.common.arrays import Floats

EPSILON = float(np.finfo(float).eps)
BLOCK_ROWS = 2048  # A block stays in the processor's cache.


def absorb(factor: Floats, rows: Floats) -> Floats:
    """The triangular factor of `factor` stacked on `rows`. Both may be overwritten."""
    if not rows.size:
        return factor
    panel = min(len(factor), 8 if len(factor) < 128 else 32)
    updated: Floats = lapack.dtpqrt(0, panel, factor, rows, overwrite_a=True, overwrite_b=True)[0]
    return updated


def triangle(matrix: Floats, weights: Floats | None = None) -> Floats:
    """R, (min(N, M), M), with RᵀR = matrixᵀ diag(weights) matrix.

    Halves are factored and then joined, so that rounding hardly grows with N.
    """
    count, width = matrix.shape
    roots = np.ones((count, 1)) if weights is None else np.sqrt(weights[:, None])

    def of(start: int, stop: int) -> Floats:
        if stop - start <= max(BLOCK_ROWS, 8 * width):
            return np.linalg.qr(roots[start:stop] * matrix[start:stop], mode="r")
        middle = (start + stop) // 2
        return absorb(of(start, middle), of(middle, stop))

    return of(0, count)


def lengths(matrix: Floats) -> Floats:
    """The norm of each column, even where its square would underflow."""
    norms: Floats = np.hypot.reduce(matrix, axis=0, initial=0.0)
    return norms
