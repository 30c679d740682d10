"""How large the slopes are that the rows show within the levels of a group.

Least squares cannot fit a curve that varies more than the response. With groups it can, since the
levels' own intercepts may cancel most of it: a net weight follows the gross one with slope 1 in
each container, however much the containers differ.
"""

import numpy as np
from scipy.linalg import orth, svd
from scipy.sparse import csr_array

from bayesreg.common.arrays import Floats, Integers
from bayesreg.specification.moments import Moments
from bayesreg.specification.rows import GroupRows

_CHANCE = 4.0  # So many standard errors of a slope are put down to noise.
_ROUNDING = 1e-8  # A column that varies less than this within levels is constant in each.


def spread_within_levels(moments: Moments, places: Integers) -> float:
    """The largest spread over all the rows of a curve whose slopes are those within levels.

    Slopes that the levels share are sought among the plain columns at `places`.
    """
    rows = moments.rows
    groups = [g for g in rows.groups if g.term.effects[:1] == ("Intercept",)] if rows else []
    if not rows or not groups:
        return 0.0
    columns = moments.scaled(rows.plain[:, places])
    basis = orth(columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300))
    target = moments.scaled(rows.less_offset[:, None])[:, 0]
    return max(_spread(moments, group, basis, target) for group in groups)


def _spread(moments: Moments, group: GroupRows, basis: Floats, target: Floats) -> float:
    if (freedom := moments.count - len(group.term.levels)) < 1:
        return 0.0
    ones, *effects = moments.scaled(group.values).T
    known = np.flatnonzero(group.codes >= 0)
    shape = len(group.term.levels), len(ones)
    intercepts = csr_array((ones[known], (group.codes[known], known)), shape)
    sizes = np.maximum(intercepts @ ones, 1e-300)

    def within(values: Floats) -> Floats:
        return np.asarray(values - intercepts.T @ ((intercepts @ values).T / sizes).T)

    target = within(target)
    size = float(np.linalg.norm(target))
    # Each column of the basis has the spread 1 over all the rows, and `shares` within levels.
    directions, shares, _ = svd(within(basis), full_matrices=False, lapack_driver="gesvd")
    explained = np.maximum(np.abs(target @ directions) - _CHANCE * size / np.sqrt(freedom), 0)
    spreads = [np.linalg.norm(explained[shares > _ROUNDING] / shares[shares > _ROUNDING])]
    for effect in effects:  # The levels' own slopes could explain all that varies within them.
        spread, left = np.linalg.norm([effect - ones * (ones @ effect), within(effect)], axis=1)
        if left > _ROUNDING * np.linalg.norm(effect):
            spreads.append(size * spread / left)
    return float(max(spreads))
