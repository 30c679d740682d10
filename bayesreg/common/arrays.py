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
