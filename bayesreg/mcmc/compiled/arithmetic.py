"""Small pieces of arithmetic for compiled code."""

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.mcmc.internals import step

LOG_ROOT_TAU = np.log(2 * np.pi) / 2


@step
def softplus(x: float) -> tuple[float, float]:
    """log(1 + eˣ), and its slope, the logistic function."""
    small = np.exp(-abs(x))
    return max(x, 0.0) + np.log1p(small), (1.0 if x > 0 else small) / (1 + small)


@step
def times(left: Floats, right: Floats) -> Floats:
    """left @ right, for square matrices. On tiny ones this is quicker than a call to BLAS."""
    result = np.zeros(left.shape)
    for i in range(len(left)):
        for k in range(len(left)):
            for j in range(len(left)):
                result[i, j] += left[i, k] * right[k, j]
    return result


@step
def add_rows(total: Floats, factors: Floats, matrix: Floats) -> None:
    """total += factors @ matrix."""
    product = factors @ matrix
    for j in range(len(total)):
        total[j] += product[j]


@step
def assign(target: Floats, source: Floats) -> None:
    """target[: len(source)] = source, which Numba takes seconds to compile."""
    for j in range(len(source)):
        target[j] = source[j]
