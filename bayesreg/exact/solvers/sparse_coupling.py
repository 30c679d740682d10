"""The rows that tie each level of the largest group to a wide, sparse remainder."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from bayesreg.common.arrays import Floats
from bayesreg.exact.solvers.levels import membership

_MOST_PAIRS = 10_000_000


@dataclass(frozen=True, eq=False)
class SparseCoupling:
    rows: sparse.csr_array  # (L K, C): K for each level.
    size: int  # K
    reused: bool  # Whether the same rows serve every θ.

    def products(self, shrink: Floats) -> Floats:
        """The upper triangle of Σ (shrink C)ᵀ(shrink C) over the levels, (1, C, C).

        `shrink` is (1, K, K, L).
        """
        blocks, width = shrink[0].transpose(2, 0, 1), self.rows.shape[1]
        if self._pairs is not None:
            return np.asarray(self._pairs @ (blocks.mT @ blocks).ravel()).reshape(1, width, width)
        starts = np.arange(len(blocks) + 1)
        shrunk = sparse.bsr_array((blocks, starts[:-1], starts)).tocsr() @ self.rows
        return np.asarray((shrunk.T @ shrunk).toarray(order="C"))[None]

    @cached_property
    def _pairs(self) -> sparse.csr_array | None:
        """The linear map from each level's shrinkᵀshrink to `products`, if it is worth keeping."""
        entries, size, width = self.rows.tocoo(), self.size, self.rows.shape[1]
        counts = np.diff(self.rows.indptr[::size].astype(int))
        if not self.reused or counts @ counts > _MOST_PAIRS:
            return None
        levels = membership(entries.row // size, len(counts))
        first, second = (levels @ levels.T).nonzero()  # Every two entries of one level.
        upper = entries.col[first] <= entries.col[second]
        first, second = first[upper], second[upper]
        places = entries.col[first] * width + entries.col[second]
        sources = entries.row[first] * size + entries.row[second] % size
        values = entries.data[first] * entries.data[second]
        return sparse.csr_array((values, (places, sources)), (width**2, self.rows.shape[0] * size))
