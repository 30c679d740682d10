"""Refuse data in units so extreme that a posterior variance would overflow or vanish."""

import numpy as np

from bayesreg.common.limits import MAX_SCALE
from bayesreg.errors import BayesregError
from bayesreg.specification.moments import Moments
from bayesreg.specification.priors.blocks import FlatBlock, GaussianBlock
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Layout


def refuse_extreme_units(layout: Layout, moments: Moments, resolved: ResolvedModel) -> None:
    """A stated prior sets the size of its own unknowns. The data set that of all the others."""
    if not moments.total_weight:
        return
    # No squares are taken here, since they are what would underflow.
    spreads = np.abs(moments.centred).max(axis=0) / np.sqrt(moments.total_weight)
    sizes = np.maximum(np.abs(moments.mean), spreads)
    columns, response = sizes[:-1], float(sizes[-1]) if resolved.likelihood.has_noise else 1.0
    if (resolved.noise.sigma or resolved.from_data) and 0 < response < 1 / MAX_SCALE:
        raise BayesregError(
            f"The response is about {response:.0e}, too small for its variance to be computed. "
            f"Multiply it by {_power_of_ten(response)}, which changes only its units."
        )
    least = max(response, 1) / MAX_SCALE
    extreme = (columns > 0) & ((columns < least) | (columns > (response or 1) * MAX_SCALE))
    for place in np.flatnonzero(extreme):
        column = layout.plain[place]
        block = next(block for block in resolved.blocks if column in block.columns)
        by_default = isinstance(block, GaussianBlock) and block.default
        shares_a_spread = any(column in family for family in layout.families if len(family) > 1)
        if isinstance(block, FlatBlock) or (by_default and not shares_a_spread):
            raise BayesregError(
                f"The column {layout.names[column]!r} is about {columns[place]:.0e} and the "
                f"response about {response:.0e}, so the variance of its coefficient is beyond the "
                "range of floating-point numbers. Change the units of the inputs and the response "
                "so that each is nearer to 1."
            )


def _power_of_ten(size: float) -> str:
    return f"1e{min(-round(np.log10(size)), 308)}"
