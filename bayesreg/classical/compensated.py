"""Sums and products to twice the working precision, each as a rounded value and its error.

After Knuth's two-sum and Dekker's two-product. `np.longdouble` would not do: it is plain double
on Windows and on Apple silicon.
"""

import numpy as np

from bayesreg.common.arrays import Floats

type Pair = tuple[Floats, Floats]


def two_sum(a: Floats, b: Floats) -> Pair:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def two_product(a: Floats, b: Floats) -> Pair:
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product = a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def _halves(a: Floats) -> Pair:
    """Two parts of 26 bits each, whose products are exact."""
    spread = (2.0**27 + 1) * a
    high = spread - (spread - a)
    return high, a - high


def total(values: Floats, errors: Floats) -> Pair:
    """The sum of values + errors along the first axis.

    >>> float(total(np.array([1e20, 1.0, -1e20]), np.zeros(3))[0])
    1.0
    """
    error = errors.sum(axis=0)
    while len(values) > 1:
        half, odd = divmod(len(values), 2)
        sums, lost = two_sum(values[:half], values[half : 2 * half])
        values = np.concatenate([sums, values[-1:]]) if odd else sums
        error += lost.sum(axis=0)
    return two_sum(values[0], error)
