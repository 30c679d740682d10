"""Names for the array types that appear in signatures, and small operations on arrays."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse

type Floats = NDArray[np.floating[Any]]
type Integers = NDArray[np.integer[Any]]
type Flags = NDArray[np.bool_]
type Labels = NDArray[np.str_]
type Matrix = Floats | csr_array


def as_dense(matrix: Any) -> Floats:
    """A matrix that may be sparse, as a plain array."""
    dense: Floats = matrix.toarray() if issparse(matrix) else matrix
    return dense


def slices(count: int, step: int) -> Iterator[slice]:
    """Cut range(count) into runs of `step` entries, and of one at least."""
    step = max(step, 1)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def times(vectors: Floats, matrix: Any) -> Floats:
    """vectors (..., M) @ matrix.T. SciPy would copy each whole, however few columns are in use."""
    flat = vectors.reshape(prod(vectors.shape[:-1]), vectors.shape[-1])
    if issparse(matrix) and matrix.shape[0] < matrix.shape[1]:
        used = np.unique(matrix.indices)
        flat, matrix = flat[:, used], matrix[:, used]
    return np.reshape(flat @ matrix.T, (*vectors.shape[:-1], matrix.shape[0]))


def row_products(first: Floats, second: Floats) -> Floats:
    """Each column of (N, A) times each of (N, B), with the first changing fastest: (N, A·B)."""
    width = first.shape[1] * second.shape[1]
    return (second[:, :, None] * first[:, None, :]).reshape(len(first), width)
