"""How much of the response the curve explains, and what it leaves: R² and residuals."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Flags, Floats, Integers, slices
from bayesreg.errors import BayesregError
from bayesreg.exact.correlation.residuals import whitened_residuals
from bayesreg.exact.summary.summary import Summary
from bayesreg.posterior.empirical import CELLS
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import COLUMNS, central
from bayesreg.specification.priors.hyperparameters import Unknowns
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows, concatenate
from bayesreg.specification.simulate import observation_model
from bayesreg.tables.dataset import Dataset, MatrixData, known_data

_MOST_NUMBERS = 40_000_000  # Draws × coefficients, for R².


def r2(posterior: Posterior, prob: float, groups: bool) -> pd.Series:
    design, summary = posterior.design, posterior.row_summary
    if not summary.rows:
        raise BayesregError("R² describes the training rows, and there are none.")
    if summary.offsets is None and design.formula and design.formula.offsets:
        raise BayesregError(
            "R² needs the offset's spread, which files before format version 3 did not keep. "
            "Fit the model again."
        )
    count = min(max(_MOST_NUMBERS // len(posterior.names), 100), posterior.draw_count)
    batches = posterior.draw_in_batches(count, np.random.default_rng(0))
    columns = None if groups else design.layout.plain
    shares = np.hstack(
        [_explained_shares(posterior.resolved, summary, x, columns) for x in batches]
    )
    values = [shares.mean(), shares.std(), *np.quantile(shares, central(prob))]
    return pd.Series(values, COLUMNS, name="r2")


def _explained_shares(
    resolved: ResolvedModel, summary: Summary, draws: Unknowns, columns: Integers | None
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
    for some in slices(len(draws["w"]), CELLS // len(rows)):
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


def residuals(
    posterior: Posterior, data: Any, target: Any, weights: Any, whitened: bool
) -> pd.Series:
    rows, complete = _rows_of(known_data(posterior.design, data, target, weights))
    values = np.full(len(complete), np.nan)
    values[complete] = residuals_of(posterior, rows, whitened)
    index = data.index if isinstance(data, pd.DataFrame) else None
    return pd.Series(values, index, name="residual")


def residuals_of(posterior: Posterior, rows: Rows, whitened: bool) -> Floats:
    w = posterior.coefficient_means
    if not whitened:
        return rows.less_offset - rows.curve(w)
    if posterior.training.lacks_weights(rows):
        raise BayesregError("The fit has row weights, so whitening needs them. Give weights=.")
    return whitened_residuals(posterior.resolved, rows, _typical_unknowns(posterior) | {"w": w})


def _rows_of(dataset: Dataset) -> tuple[Rows, Flags]:
    """The complete rows, and which they are among all."""
    if isinstance(dataset, MatrixData):
        return dataset.rows(), dataset.unchecked.complete()
    design = dataset.design
    chunks = dataset.source.chunks(design.wanted(design.formula.wanted))
    pieces = [piece for chunk in chunks for piece in design.encode(chunk, response=True)]
    rows, complete = zip(*pieces, strict=True)
    return concatenate(rows), np.concatenate(complete)


def _typical_unknowns(posterior: Posterior) -> dict[str, Floats]:
    """θ is averaged in its unconstrained form, so that an AR process stays stationary."""
    drawn, theta = posterior.sample_of(np.arange(0), 0), posterior.resolved.theta
    means = {name: values.mean(axis=0) for name, values in drawn.items()}
    return means | theta.named(theta.unconstrained(drawn).mean(axis=0))
