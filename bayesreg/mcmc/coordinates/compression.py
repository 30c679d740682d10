"""Fewer rows with the same sum of squared residuals, whatever w is.

With Gaussian noise, rows that have one variance may be rotated among themselves. Those that also
share their levels are rotated until only a few touch those levels, and the rest are replaced by
their triangular factor. The cost of a step then does not grow with the rows.
"""

import numpy as np

from bayesreg.common.arrays import Floats, Integers
from bayesreg.specification.rows import GroupRows

_ROUNDING = 1e-14  # With less than this share of its length left, a column has nothing left.


def compressed(
    dense: Floats, groups: list[GroupRows], variance: Integers, root: Floats
) -> tuple[Floats, list[GroupRows], Integers]:
    """The fixed columns beside the target, the groups' columns, and which variance each row has.

    The rows have been multiplied by `root`. They come back as they are, unless there can be fewer.
    """
    cell, effects = variance, [group.values.shape[1] for group in groups]
    for group in groups:
        pairs = cell * (len(group.term.levels) + 1) + group.codes + 1
        cell = np.unique(pairs, return_inverse=True)[1]
    cells, variances, width = cell.max(initial=0) + 1, variance.max(initial=0) + 1, sum(effects)
    if cells * max(effects, default=0) + variances * (dense.shape[1] + 1) >= len(dense):
        return dense, groups, variance

    means = root @ dense / (root @ root)  # About these, no digits cancel.
    table = np.column_stack([*(g.values for g in groups), root, dense - np.outer(root, means)])
    table, origins = _triangles(table, cell, width)
    apart = np.where(table[:, :width].any(axis=1), variances + origins, variance[origins])
    table, places = _triangles(table, apart, 0)

    *values, root, dense = np.hsplit(table, np.cumsum([*effects, 1]))
    origins = origins[places]
    groups = [GroupRows(g.term, g.codes[origins], x) for g, x in zip(groups, values, strict=True)]
    return dense + root * means, groups, variance[origins]


def _triangles(table: Floats, cell: Integers, width: int) -> tuple[Floats, Integers]:
    """The triangular factor of each cell's rows, and which old row each new one stands in for.

    The first `width` columns may depend on each other, so what rounding leaves there is removed.
    """
    order, sizes = np.argsort(cell, kind="stable"), np.bincount(cell)
    starts, factors, origins = np.cumsum(sizes) - sizes, [], []
    for size in np.unique(sizes[sizes > 0]):
        members = order[starts[sizes == size, None] + np.arange(size)]
        factor = np.linalg.qr(table[members], mode="r")
        first = factor[..., :width]
        first[np.abs(first) < _ROUNDING * np.linalg.norm(first, axis=1, keepdims=True)] = 0
        factors.append(factor.reshape(-1, table.shape[1]))
        origins.append(members[:, : factor.shape[1]].ravel())
    return np.vstack(factors), np.concatenate(origins)
