"""Format version 1 held a dense column of zeros and ones for each level of group(g).

Version 2 kept them so in the fits that it had opened. Today each row names its levels.
"""

from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
from scipy import sparse

from bayesreg.common.arrays import Floats, Integers
from bayesreg.exact.summary.cells import Cells, bare_rows
from bayesreg.exact.summary.summary import Summary
from bayesreg.specification.rows import GroupRows, Layout, Rows


def rows_apart(rows: Rows, layout: Layout) -> Rows:
    if rows.fixed_phi.shape[1] == len(layout.fixed_columns):
        return rows
    codes = (rows.fixed_phi[:, term.columns[:, 0]].argmax(axis=1) for term in layout.groups)
    ones = np.ones((len(rows.fixed_phi), 1))
    groups = tuple(GroupRows(*each, ones) for each in zip(layout.groups, codes, strict=True))
    return replace(rows, fixed_phi=rows.fixed_phi[:, layout.fixed_columns], groups=groups)


def summary_apart(summary: Summary, layout: Layout) -> Summary:
    kept = np.append(layout.fixed_columns, -1)
    if len(summary.origin) > len(kept):
        factor = np.linalg.qr(summary.factor[:, np.r_[0, layout.fixed_columns + 1, -1]], mode="r")
        cells = summary.as_cells()
        summary = replace(summary, origin=summary.origin[kept], factor=factor, cells=cells)
    if summary.cells is None or summary.cells.rows.fixed_phi.shape[1] == len(layout.fixed_columns):
        return summary
    return replace(summary, cells=_cells_apart(summary.cells, layout))


def _cells_apart(dense: Cells, layout: Layout) -> Cells:
    """A row for each set of levels that met, with what they explain; and rows for the rest."""
    phi = dense.rows.fixed_phi
    starts = np.cumsum([0, *(len(term.levels) for term in layout.groups)])
    indicators = phi[:, np.concatenate([term.columns[:, 0] for term in layout.groups])]
    others = np.column_stack([phi[:, layout.fixed_columns], dense.rows.less_offset, dense.ones])
    met, weights = _meetings(indicators.T @ indicators, starts)
    effects, roots = np.linalg.lstsq(indicators, others, rcond=1e-10)[0], np.sqrt(weights)[:, None]
    columns = np.vstack([roots * effects[met].sum(axis=1), others - indicators @ effects])
    codes = np.pad(met - starts[:-1], ((0, len(others)), (0, 0)), constant_values=-1)
    values = np.pad(roots, ((0, len(others)), (0, 0)))
    groups = tuple(GroupRows(*each, values) for each in zip(layout.groups, codes.T, strict=True))
    rows = bare_rows(columns[:, :-2], columns[:, -2], groups=groups)
    return Cells(rows, columns[:, -1], np.append(0 * weights, dense.counts)).reduced()


def _meetings(products: Floats, starts: Integers) -> tuple[Integers, Floats]:
    """Sets (n, groups) of one level from each group, and weights (n,) that add up to `products`.

    That holds only the weight with which each two levels met. With three groups or more, many
    tables have those margins and so the same likelihood, and a linear program finds one.
    """
    totals = np.diag(products)
    together = products > 1e-12 * totals.max()
    met = np.flatnonzero(np.diag(together)[: starts[1]])[:, None]
    for start, stop in pairwise(starts[1:]):
        sets, levels = np.nonzero(together[:, start:stop][met].all(axis=1))
        met = np.column_stack([met[sets], start + levels])
    if met.shape[1] <= 2 or not len(met):
        return met, products[met[:, 0], met[:, -1]]
    pairs = [first * len(products) + second for first, second in combinations(met.T, 2)]
    entries, equations = np.unique(np.concatenate(pairs), return_inverse=True)
    unknowns, unit = np.tile(np.arange(len(met)), len(pairs)), 1e-4 * totals.max()
    margins = sparse.csr_array((np.ones(len(unknowns)), (equations, unknowns)))
    from scipy.optimize import linprog

    found = linprog(np.zeros(len(met)), A_eq=margins, b_eq=products.flat[entries] / unit)
    if not found.success:
        raise ValueError("the sums of its groups are those of no rows")
    return met[found.x > 0], unit * found.x[found.x > 0]
