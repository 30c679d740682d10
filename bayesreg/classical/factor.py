"""The triangular factor of some rows, which stands in for them in any sum of squares."""

from collections.abc import Iterator

import numpy as np

from bayesreg.common.arrays import Floats

EPS = float(np.finfo(float).eps)


def blocks(matrix: Floats) -> Iterator[slice]:
    """Runs of rows that are short enough to stay in the cache."""
    step = max(1024, 4 * matrix.shape[1])
    return (slice(start, start + step) for start in range(0, len(matrix), step))


def triangle(matrix: Floats, weights: Floats | None = None) -> Floats:
    """R, (min(N, M), M), with RᵀR = matrixᵀ diag(weights) matrix.

    Blocks are factored and then stacked, so that rounding hardly grows with N.
    """
    factors = []
    for block in blocks(matrix):
        root = 1 if weights is None else np.sqrt(weights[block, None])
        factors.append(np.linalg.qr(root * matrix[block], mode="r"))
    return factors[0] if len(factors) == 1 else triangle(np.vstack(factors))


def lengths(matrix: Floats) -> Floats:
    """The norm of each column, even where its square would underflow."""
    norms: Floats = np.hypot.reduce(matrix, axis=0, initial=0.0)
    return norms
