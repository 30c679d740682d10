"""The default priors: proper, weakly informative, and free of the data's units and origins."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from bayesreg.common.arrays import Floats
from bayesreg.errors import NoRows
from bayesreg.specification.moments import Moments
from bayesreg.specification.priors.projection import EPSILON, Projection, project
from bayesreg.specification.priors.scales import FlooredHalfNormal
from bayesreg.specification.resolved import intercept_projection
from bayesreg.specification.rows import Layout

BREADTH = 2.5  # How many spreads of the response one prior sd covers.


class Defaults:
    """Scales taken from the rows. `used` tells whether any was asked for."""

    def __init__(self, layout: Layout, moments: Moments, centred: bool = False) -> None:
        """`centred` says that the model has an intercept outside these columns."""
        self._layout, self._moments, self.used = layout, moments, False
        self._centred = centred or self.intercept is not None
        # Which columns have no stated prior. It must be settled before `projection` is read.
        self.open_columns = np.ones(len(layout.names), dtype=bool)

    @property
    def moments(self) -> Moments:
        if not self._moments.count:
            raise NoRows(
                "There are no complete rows, and default priors take their scale from the rows. "
                "Check the data for missing values, or state both prior= and noise=."
            )
        self.used = True
        return self._moments

    @cached_property
    def intercept(self) -> int | None:
        """The intercept; in a bare matrix, the first constant column stands for it."""
        if self._layout.intercept is not None or not self._layout.bare:
            return self._layout.intercept
        mean, sd = self._moments.mean[:-1], self._moments.sd[:-1]
        constant = np.flatnonzero((sd == 0) & (mean != 0))
        return int(constant[0]) if constant.size else None

    @cached_property
    def column_means(self) -> Floats:
        return self._in_place(self.moments.mean[:-1])

    @cached_property
    def _spreads(self) -> Floats:
        mean, sd = self.moments.mean, self.moments.sd
        # Without an intercept the coefficients must explain the level too, not only the variation.
        spreads = sd if self._centred else np.hypot(mean, sd)
        return np.where(spreads > 8 * EPSILON * np.abs(mean), spreads, 0.0)

    @cached_property
    def column_spreads(self) -> Floats:
        spreads = self._shared(self._in_place(self._spreads[:-1]))
        spreads = np.where(spreads > 0, spreads, np.abs(self.column_means))
        return np.where(spreads > 0, spreads, 1.0)

    @property
    def response_spread(self) -> float:
        return float(self._spreads[-1] or abs(self.moments.mean[-1]) or 1.0)

    @cached_property
    def projection(self) -> Projection | None:
        """What is taken out of the derived columns, if there are any."""
        if not self._layout.tiers:
            return None
        return project(self._layout, self.moments, self._centred, self.open_columns)

    @cached_property
    def spreads_left(self) -> Floats:
        """Each column's spread beyond those of lower order, or its plain one if none is left."""
        if not self.projection:
            return self.column_spreads
        left: Floats = np.zeros(len(self._layout.names))
        left[self.projection.derived] = self.projection.spreads
        left = self._shared(left)
        return np.where(left > 0, left, self.column_spreads)

    @property
    def weight_sd(self) -> Floats:
        """The default prior's sd for each column, once those below it are projected out."""
        return BREADTH * self.response_spread / self.spreads_left

    def projection_matrix(self, width: int) -> csr_array | None:
        """P (width, width), by which each column has those below it and the intercept taken out."""
        if not self.open_columns[self._layout.plain].any():
            return None
        matrix = self.projection.entries(width).tocsr() if self.projection else None
        if self.intercept is None or not self.open_columns[self.intercept]:
            return matrix
        centre = np.zeros(width)
        centre[: len(self.column_means)] = self.column_means / self.column_means[self.intercept]
        # Pooled columns vary about zero by construction, so the intercept is their mean.
        for columns in ([self.intercept], *self._layout.pooled.values()):
            centre[columns,] = 0
        if matrix is None:
            return intercept_projection(self.intercept, centre)
        return matrix + intercept_projection(self.intercept, centre - centre @ matrix)

    def _in_place(self, of_plain: Floats) -> Floats:
        """A number for each plain column, among zeros for the columns of groups."""
        values = np.zeros(len(self._layout.names))
        values[self._layout.plain] = of_plain
        return values

    def _shared(self, spreads: Floats) -> Floats:
        for tied in map(list, self._layout.tied):
            spreads[tied] = np.sqrt(np.mean(spreads[tied] ** 2))
        return spreads

    @property
    def root_weight(self) -> float:
        """σ is the noise at weight 1; this converts a typical row's noise to that."""
        return float(np.sqrt(self.moments.total_weight / self.moments.count))

    @property
    def noise(self) -> FlooredHalfNormal:
        size = float(np.hypot(self.moments.mean[-1], self.moments.sd[-1]))
        floor = max(1e-9 * self.response_spread, 100 * EPSILON * size)
        scale = BREADTH * self.response_spread
        return FlooredHalfNormal(scale * self.root_weight, floor * self.root_weight)
