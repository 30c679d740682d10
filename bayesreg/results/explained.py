"""Bayesian R², draw by draw."""

from dataclasses import replace

import numpy as np

from bayesreg.common.arrays import Floats, Integers
from bayesreg.exact.summary.cells import Cells
from bayesreg.results.empirical import pieces
from bayesreg.specification.priors.hyperparameters import Unknowns
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.simulate import observation_model


def explained_shares(
    resolved: ResolvedModel, cells: Cells, draws: Unknowns, columns: Integers | None = None
) -> Floats:
    """var(Φw) / (var(Φw) + the noise's) in each draw, (S,). `columns` limits the numerator."""
    rows, roots = replace(cells.rows, weights=None, series=None, offset=None), cells.root_weights
    ones = roots * cells.ones / np.linalg.norm(roots * cells.ones)

    def variation(curves: Floats) -> Floats:
        weighted = curves * roots
        return np.asarray(np.sum((weighted - np.outer(weighted @ ones, ones)) ** 2, axis=1))

    shares = []
    for some in pieces(len(draws["w"]), len(rows)):
        these = {name: values[some] for name, values in draws.items()}
        each = observation_model(resolved, rows, these)
        explained = whole = variation(each.eta)
        if columns is not None:
            chosen = np.zeros_like(these["w"])
            chosen[:, columns] = these["w"][:, columns]
            explained = variation(rows.curve(chosen))
        counted = cells.counts > 0
        shares.append(explained / (whole + each.variance[:, counted] @ cells.counts[counted]))
    return np.concatenate(shares)
