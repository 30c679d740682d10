"""Fewer rows with the same sum of squared residuals, whatever w is.

With Gaussian noise, rows that have one variance may be rotated among themselves. Those that also
share their levels are rotated until only a few touch those levels, and the rest are replaced by
their triangular factor. The cost of a step then does not grow with the rows.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from bayesreg.common.arrays import Floats, Integers
from bayesreg.specification.rows import GroupRows

_CHUNK = 2_048
_ROUNDING = 1e-14  # With less than this share of its length left, a column has nothing left.

type Stack = tuple[Floats, list[GroupRows], Integers]
"""Rows: the fixed columns beside the target, the groups' columns, and which variance each has."""


def compressed(dense: Floats, groups: list[GroupRows], variance: Integers, root: Floats) -> Stack:
    """The rows, each times its `root`. They are compressed if that leaves fewer."""
    groups = [replace(group, values=root[:, None] * group.values) for group in groups]
    cell = variance
    for group in groups:
        cell = np.unique(
            cell * (len(group.term.levels) + 1) + group.codes + 1, return_inverse=True
        )[1]
    variances = variance.max(initial=0) + 1
    for_levels = (cell.max(initial=0) + 1) * max((g.values.shape[1] for g in groups), default=0)
    if for_levels + variances * (dense.shape[1] + 1) >= len(dense):
        return root[:, None] * dense, groups, variance

    stacks = []
    if groups:
        dense, root = root[:, None] * dense, np.ones(len(root))
        stacks.append(_rotate_levels_out(dense, groups, variance, cell))
    members = np.split(np.argsort(variance, kind="stable"), np.cumsum(np.bincount(variance))[:-1])
    for number, chosen in enumerate(members):
        factor = _triangle(dense, root, chosen)
        nowhere = np.full(len(factor), -1)
        no_levels = [GroupRows(g.term, nowhere, 0 * g.values[nowhere]) for g in groups]
        stacks.append((factor, no_levels, np.full(len(factor), number)))

    joined = [
        GroupRows(
            parts[0].term,
            np.concatenate([part.codes for part in parts]),
            np.vstack([part.values for part in parts]),
        )
        for parts in zip(*(stack[1] for stack in stacks), strict=True)
    ]
    return np.vstack([s[0] for s in stacks]), joined, np.concatenate([s[2] for s in stacks])


def _rotate_levels_out(
    dense: Floats, groups: list[GroupRows], variance: Integers, cell: Integers
) -> Stack:
    """Gram–Schmidt in every cell at once. It returns the rows that touch the levels.

    What is orthogonal to the levels' columns is left in `dense`.
    """
    values = np.hstack([group.values for group in groups])
    member = np.unique(cell, return_index=True)[1]
    least = [_ROUNDING * np.sqrt(np.bincount(cell, column**2)) for column in values.T]
    found_dense, found_values, found_members = list[Floats](), list[Floats](), list[Integers]()
    for j in range(values.shape[1]):
        lengths = np.sqrt(np.bincount(cell, values[:, j] ** 2))
        kept = lengths > least[j]
        unit = values[:, j] / np.where(kept, lengths, np.inf)[cell]
        onto = csr_array((unit, (cell, np.arange(len(cell)))))
        for matrix, found in ((dense, found_dense), (values, found_values)):
            total = np.zeros((len(member), matrix.shape[1]))
            for _ in range(2):  # The second pass removes what rounding left of the first.
                total += (along := onto @ matrix)
                matrix -= onto.T @ along
            found.append(total[kept])
        found_members.append(member[kept])

    members = np.concatenate(found_members)
    by_term = np.hsplit(np.vstack(found_values), np.cumsum([g.values.shape[1] for g in groups]))
    rotated = [
        GroupRows(g.term, g.codes[members], v) for g, v in zip(groups, by_term, strict=False)
    ]
    return np.vstack(found_dense), rotated, variance[members]


def _triangle(dense: Floats, root: Floats, chosen: Integers) -> Floats:
    """The triangular factor of some rows, taken about their means so that no digits cancel."""
    step = max(_CHUNK, 4 * dense.shape[1])
    means = dense[chosen[:step]].mean(axis=0)
    factor = np.empty((0, len(means) + 1))
    for start in range(0, len(chosen), step):
        some = chosen[start : start + step]
        chunk = root[some, None] * np.column_stack([np.ones(len(some)), dense[some] - means])
        factor = np.linalg.qr(np.vstack([factor, chunk]), mode="r")
    return factor[:, 1:] + factor[:, :1] * means
