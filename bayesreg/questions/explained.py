"""How much of the response the curve explains, and what it leaves: R², shares, residuals."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Flags, Floats, Integers, slices
from bayesreg.errors import BayesregError
from bayesreg.exact.correlation.residuals import whitened_residuals
from bayesreg.exact.summary.summary import Summary
from bayesreg.posterior.empirical import CELLS, of_draws
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import COLUMNS, described
from bayesreg.posterior.predictive import Predictive
from bayesreg.questions.parameters import _typical_variance as typical_variance
from bayesreg.questions.parameters import is_meta_analysis
from bayesreg.specification.likelihoods.links import LOG
from bayesreg.specification.priors.hyperparameters import Unknowns
from bayesreg.specification.priors.population import population
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows, concatenate
from bayesreg.specification.simulate import observation_model
from bayesreg.tables.dataset import Dataset, MatrixData, known_data

_MOST_NUMBERS = 40_000_000  # Draws × coefficients, for R².
_HIDDEN_VARIANCES = {"logit": np.pi**2 / 3, "probit": 1.0, "cloglog": np.pi**2 / 6}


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
    return pd.Series(described(of_draws(np.hstack(parts)), prob)[:, 0], COLUMNS, name="r2")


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


def variance_shares(posterior: Posterior, prob: float) -> pd.DataFrame:
    """From the variance components, which describe all the levels and not only those seen."""
    resolved, cells = posterior.resolved, posterior.row_summary.as_cells()
    if not (posterior.design.layout.groups and posterior.row_summary.rows):
        raise BayesregError("Shares of variance need rows in groups, as in y ~ x + (1 | g).")
    draws, parts = posterior.theta_draws, defaultdict[str, Any](float)
    total = np.sum((cells.root_weights * cells.ones) ** 2)
    for group in cells.rows.groups:
        if (source := population(resolved, group.term)) is None:
            raise BayesregError(
                f"The prior of {group.term.label} gives its levels no common variance. Compute the "
                "share that you need from the summary's rows, with derive."
            )
        factor = np.linalg.qr(group.values * cells.root_weights[:, None], mode="r")
        parts[group.term.factor] += np.sum((factor @ source.root(draws)) ** 2, axis=(1, 2)) / total
    values = np.column_stack(
        np.broadcast_arrays(*parts.values(), _noise_variance(posterior, total))
    )
    with np.errstate(invalid="ignore"):  # Student-t noise may have an infinite variance.
        shares = np.nan_to_num(values / values.sum(axis=1, keepdims=True), nan=1)
    return pd.DataFrame(described(of_draws(shares), prob).T, [*parts, "noise"], COLUMNS)


def _noise_variance(posterior: Posterior, total_weight: float) -> Floats | float:
    """That of a typical row on the scale of η, in each draw (Nakagawa and others, 2017)."""
    resolved, cells = posterior.resolved, posterior.row_summary.as_cells()
    likelihood, link = resolved.likelihood, resolved.likelihood.link_function
    if is_meta_analysis(posterior):
        return typical_variance(posterior)
    if likelihood.discrete and link is not LOG:  # The response says where a hidden number fell.
        return _HIDDEN_VARIANCES[link.name]
    draws = {**posterior.theta_draws, "w": np.zeros((posterior.draw_count, 1))}  # So η is 0.
    counted, found = np.flatnonzero(cells.counts > 0), np.zeros(1)
    counts = cells.counts[counted]
    if cells.rows.noise_phi is None:  # One row stands for all.
        counted, counts = counted[:1], counts.sum(keepdims=True)
    for some in slices(len(counted), CELLS // posterior.draw_count):
        rows = replace(cells.rows.take(counted[some]), weights=None, series=None, offset=None)
        each = observation_model(
            resolved, replace(rows, plain=np.ones((len(rows), 1)), groups=()), draws
        )
        variance = each.variance
        if not likelihood.has_noise:
            each = replace(each, eta=each.eta + likelihood.typical_eta(cells.rows.response))
            relative = each.variance / each.mean**2
            variance = np.log1p(relative) if link is LOG else relative / (1 - each.mean) ** 2
        found = found + variance @ counts[some]
    return found / total_weight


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
