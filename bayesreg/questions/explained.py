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
from bayesreg.posterior.predictive import Predictive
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
    if (
        posterior.resolved.is_gaussian
        and summary.offsets is None
        and design.formula
        and design.formula.offsets
    ):
        raise BayesregError(
            "R² needs the offset's spread, which files before format version 3 did not keep. "
            "Fit the model again."
        )
    rng, columns = np.random.default_rng(0), None if groups else design.layout.plain
    if posterior.resolved.is_gaussian:
        count = min(max(_MOST_NUMBERS // len(posterior.names), 100), posterior.draw_count)
        batches = posterior.draw_in_batches(count, rng)
        parts = [_explained_shares(posterior.resolved, summary, x, columns) for x in batches]
    else:
        rows = posterior.fitted_rows(None)
        draws = posterior.draw(max(_MOST_NUMBERS // len(rows), 1_000), rng)
        some_draws = slices(len(draws["w"]), CELLS // len(rows))
        batches = ({name: x[some] for name, x in draws.items()} for some in some_draws)
        parts = [_shares_by_row(posterior.resolved, rows, x, groups) for x in batches]
    shares = np.hstack(parts)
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


def _shares_by_row(resolved: ResolvedModel, rows: Rows, draws: Unknowns, groups: bool) -> Floats:
    """The same for the expected response, with each trial as a row (Gelman and others, 2019)."""
    weights = rows.counted().weights

    def variation(means: Floats) -> Floats:
        away = means - np.average(means, 1, weights, keepdims=True)
        return np.asarray(np.average(away**2, 1, weights))

    each = replace(observation_model(resolved, rows, draws), trials=1.0)
    explained = whole = variation(each.mean)
    if not groups:
        eta = rows.with_offset(draws["w"][:, rows.plain_columns] @ rows.plain.T)
        explained = variation(replace(each, eta=eta).mean)
    return np.asarray(explained / (whole + np.average(each.variance, 1, weights)))


def residuals(
    posterior: Posterior, data: Any, target: Any, weights: Any, whitened: bool
) -> pd.Series:
    if data is None:
        rows = posterior.fitted_rows(None)
        return pd.Series(residuals_of(posterior, rows, whitened), rows.index, name="residual")
    rows, complete = _rows_of(known_data(posterior.design, data, target, weights))
    values = np.full(len(complete), np.nan)
    values[complete] = residuals_of(posterior, rows, whitened)
    index = data.index if isinstance(data, pd.DataFrame) else None
    return pd.Series(values, index, name="residual")


def residuals_of(posterior: Posterior, rows: Rows, whitened: bool) -> Floats:
    """A censored row has none."""
    if posterior.resolved.likelihood.has_noise:
        found = _noise_of(posterior, rows, whitened)
    else:
        draws = posterior.draw(2_000, np.random.default_rng(0))
        observation = Predictive(posterior.resolved, rows, draws)
        found = rows.response.values - observation.mean
        if whitened:
            found /= np.sqrt(observation.variance_about_curve)
    return np.where(rows.response.censored, np.nan, found)


def _noise_of(posterior: Posterior, rows: Rows, whitened: bool) -> Floats:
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
