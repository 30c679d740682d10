"""Names for the array types that appear in signatures."""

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


def row_products(first: Floats, second: Floats) -> Floats:
    """Each column of (N, A) times each of (N, B), with the first changing fastest: (N, A·B)."""
    width = first.shape[1] * second.shape[1]
    return (second[:, :, None] * first[:, None, :]).reshape(len(first), width)
