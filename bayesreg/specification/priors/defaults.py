"""The default priors: proper, weakly informative, and free of the data's units and origins."""

from functools import cached_property

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.errors import NoRows
from bayesreg.specification.moments import Moments
from bayesreg.specification.priors.scales import FlooredHalfNormal
from bayesreg.specification.rows import Layout

BREADTH = 2.5  # How many spreads of the response one prior sd covers.
_EPSILON = float(np.finfo(float).eps)


class Defaults:
    """Scales taken from the rows. `used` tells whether any was asked for."""

    def __init__(self, layout: Layout, moments: Moments) -> None:
        self._layout, self._moments, self.used = layout, moments, False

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
    def _spreads(self) -> Floats:
        mean, sd = self.moments.mean, self.moments.sd
        # Without an intercept the weights must explain the level too, not only the variation.
        spreads = np.hypot(mean, sd) if self.intercept is None else sd.copy()
        for pair in map(list, self._layout.tied):
            spreads[pair] = np.sqrt(np.mean(spreads[pair] ** 2))
        spreads = np.where(spreads > 8 * _EPSILON * np.abs(mean), spreads, np.abs(mean))
        return np.where(spreads > 0, spreads, 1.0)

    @property
    def column_spreads(self) -> Floats:
        return self._spreads[:-1]

    @property
    def response_spread(self) -> float:
        return float(self._spreads[-1])

    @property
    def weight_sd(self) -> Floats:
        return BREADTH * self.response_spread / self.column_spreads

    @property
    def root_weight(self) -> float:
        """σ is the noise at weight 1; this converts a typical row's noise to that."""
        return float(np.sqrt(self.moments.total_weight / self.moments.count))

    @property
    def noise(self) -> FlooredHalfNormal:
        size = float(np.hypot(self.moments.mean[-1], self.moments.sd[-1]))
        floor = max(1e-9 * self.response_spread, 100 * _EPSILON * size)
        scale = BREADTH * self.response_spread
        return FlooredHalfNormal(scale * self.root_weight, floor * self.root_weight)
