"""Taking out of each derived column what the columns of lower order already explain.

Independent priors on the coefficients of year and year² would forbid any parabola, since the two
columns are nearly the same. The default priors are therefore stated for the columns Φ − ΦP.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lstsq
from scipy.sparse import coo_array

from bayesreg.common.arrays import Flags, Floats, Integers
from bayesreg.specification.moments import Moments
from bayesreg.specification.rows import Layout

EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True, eq=False)
class Projection:
    """Column `derived[j]` has `amounts[i, j]` times column `lower[i]` taken out."""

    lower: Integers
    derived: Integers
    amounts: Floats
    spreads: Floats  # Of what is left of each derived column; zero if that is only rounding.

    def entries(self, width: int) -> coo_array:
        """P, (width, width)."""
        i, j = np.nonzero(self.amounts)
        places = self.lower[i], self.derived[j]
        return coo_array((self.amounts[i, j], places), shape=(width, width))


def project(layout: Layout, moments: Moments, centre: bool, open_columns: Flags) -> Projection:
    """Regress the derived columns on those below them, after centring if there is an intercept.

    Only `open_columns` are taken out of others. The rest have stated priors, and taking a column
    out of another changes what its own coefficient means.
    """
    lower = np.unique(np.concatenate([tier.lower for tier in layout.tiers]))
    derived = np.sort(np.concatenate([tier.columns for tier in layout.tiers]))
    involved = np.union1d(lower, derived)
    held = np.searchsorted(layout.plain, involved)
    mean, sd = moments.mean[held], moments.sd[held]
    left = moments.centred[:, held] / np.sqrt(moments.total_weight)
    if not centre:
        left = np.vstack([mean, left])
    growth = 4 * (np.sqrt(len(moments.mean)) + np.sqrt(moments.count))
    rounding = EPSILON * (2 * np.abs(mean) + growth * sd)
    spreads = _spreads(left, rounding)

    amounts = np.zeros((len(lower), len(involved)))
    for tier in layout.tiers:
        these, below = (np.searchsorted(involved, each) for each in (tier.columns, tier.lower))
        if not (below := below[spreads[below] > 0]).size:
            continue
        # The columns below are already projected, so this is well conditioned unless inputs are
        # collinear. The shortest solution then favours none of them.
        basis = left[:, below] / spreads[below]
        cutoff = min(np.linalg.norm(rounding[below] / spreads[below]), 1e-3)
        solved = lstsq(basis, left[:, these], cutoff, check_finite=False, lapack_driver="gelsy")[0]
        shares = solved / spreads[below, None]
        left[:, these] -= basis @ solved
        rounding[these] += rounding[below] @ np.abs(shares)
        spreads[these] = _spreads(left[:, these], rounding[these])
        # From the projected columns back to the raw ones.
        shares[~open_columns[involved[below]]] = 0
        amounts[:, these] = -amounts[:, below] @ shares
        amounts[np.ix_(np.searchsorted(lower, involved[below]), these)] += shares
    kept = np.searchsorted(involved, derived)
    return Projection(lower, derived, amounts[:, kept], spreads[kept])


def _spreads(columns: Floats, rounding: Floats) -> Floats:
    lengths = np.linalg.norm(columns, axis=0)
    return np.where(lengths > rounding, lengths, 0.0)
