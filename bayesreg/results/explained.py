"""Bayesian R², draw by draw."""

from dataclasses import replace

import numpy as np

from bayesreg.common.arrays import Floats, Integers
from bayesreg.exact.summary.summary import Summary
from bayesreg.results.empirical import pieces
from bayesreg.specification.priors.hyperparameters import Unknowns
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.simulate import observation_model


def explained_shares(
    resolved: ResolvedModel, summary: Summary, draws: Unknowns, columns: Integers | None = None
) -> Floats:
    """var(η) / (var(η) + the noise's) in each draw, (S,). `columns` limits the numerator's w."""
    cells = summary.as_cells()
    rows, counted = replace(cells.rows, weights=None, series=None), cells.counts > 0
    curves = summary.offsets or cells
    offset = curves.rows.response.values if summary.offsets else 0
    ones = curves.root_weights * curves.ones / np.linalg.norm(curves.root_weights * curves.ones)

    def variation(w: Floats) -> Floats:
        weighted = (curves.rows.curve(w) + offset) * curves.root_weights
        return np.asarray(np.sum((weighted - np.outer(weighted @ ones, ones)) ** 2, axis=1))

    shares = []
    for some in pieces(len(draws["w"]), len(rows)):
        these = {name: values[some] for name, values in draws.items()}
        noise = (
            observation_model(resolved, rows, these).variance[:, counted] @ cells.counts[counted]
        )
        explained = whole = variation(these["w"])
        if columns is not None:
            chosen = np.zeros_like(these["w"])
            chosen[:, columns] = these["w"][:, columns]
            explained = variation(chosen)
        shares.append(explained / (whole + noise))
    return np.concatenate(shares)
