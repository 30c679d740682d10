"""Linear functions of u, sorted by the tiers and the levels that they touch.

None of this depends on θ, so it is kept while the same functions are asked for at many points.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesreg.common.arrays import Floats, Integers, Matrix, as_dense
from bayesreg.exact.solvers.tiers import Arrangement


class Pairs(NamedTuple):
    """E pairs of a function and a level of one tier, in order."""

    functions: Integers
    levels: Integers
    entries: Floats  # (1, K, E): the function's own factors on the level's effects.
    from_below: Integers  # The pair that each pair of the tier below lies in.


class Functions(NamedTuple):
    """n functions."""

    prior_means: Floats  # (n,)
    entries: Floats  # (D, n): their factors on the remainder.
    by_tier: list[Pairs]


class Reader:
    def __init__(self, arrangement: Arrangement, prior_mean: Floats) -> None:
        self.arrangement, self.prior_mean = arrangement, prior_mean
        self._last: tuple[Matrix, Functions] | None = None

    def read(self, matrix: Matrix) -> Functions:
        """A matrix (n, M) must not be changed between calls."""
        if (last := self._last) is None or last[0] is not matrix:
            self._last = last = matrix, self._sorted(matrix)
        return last[1]

    def _sorted(self, matrix: Matrix) -> Functions:
        by_tier, (functions, levels) = [], np.empty((2, 0), dtype=int)
        for tier in self.arrangement.tiers:
            size, total, start = tier.size, tier.levels, tier.group.term.start
            own = sparse.coo_array(matrix[:, start : start + size * total])
            keys = np.r_[own.row.astype(int) * total + own.col // size, functions * total + levels]
            pairs, which = np.unique(keys, return_inverse=True)
            functions, levels = np.divmod(pairs, total)
            entries: Floats = np.zeros((1, size, len(pairs)))
            entries[0, own.col % size, which[: own.nnz]] = own.data
            by_tier.append(Pairs(functions, levels, entries, which[own.nnz :]))
            levels = tier.parents[levels]
        on_remainder = as_dense(matrix[:, self.arrangement.remainder]).T
        return Functions(matrix @ self.prior_mean, on_remainder, by_tier)
