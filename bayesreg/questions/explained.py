"""How much of the response the curve explains, and what it leaves: R², shares, residuals."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats, slices
from bayesreg.errors import BayesregError
from bayesreg.exact.correlation.residuals import whitened_residuals
from bayesreg.exact.summary.cells import Cells
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import CELLS, COLUMNS, described, of_draws
from bayesreg.posterior.predictive import Predictive
from bayesreg.questions.parameters import is_meta_analysis, typical_variance
from bayesreg.specification.likelihoods import Observations
from bayesreg.specification.likelihoods.links import LOG
from bayesreg.specification.rows import Rows
from bayesreg.specification.simulate import population
from bayesreg.tables.dataset import known_data

_MOST_NUMBERS = 20_000_000  # Draws × coefficients or rows, for R².
_HIDDEN_VARIANCES = {"logit": np.pi**2 / 3, "probit": 1.0, "cloglog": np.pi**2 / 6}


def r2(posterior: Posterior, prob: float, groups: bool) -> pd.Series:
    """Each trial of a binomial response counts as a row (Gelman and others, 2019)."""
    design, summary, resolved = posterior.design, posterior.row_summary, posterior.resolved
    cells, linear = summary.as_cells(), resolved.likelihood.has_noise
    if not summary.rows or not (linear or cells.keeps_rows):
        raise BayesregError("R² describes the training rows, and this fit holds none.")
    if summary.offsets is None and design.formula and design.formula.offsets:
        raise BayesregError(
            "R² needs the offset's spread, which files before format version 3 did not keep. "
            "Fit the model again."
        )
    rows, counted = replace(cells.rows, weights=None, series=None), cells.counts > 0
    curves = summary.offsets if linear and summary.offsets else cells
    roots = _root_weights(curves)
    ones = roots * curves.ones / np.linalg.norm(roots * curves.ones)

    def variation(each: Observations, w: Floats) -> Floats:
        if linear:  # Reduced rows serve, and those of an offset have it as their response.
            means = curves.rows.curve(w) + (0 if curves is cells else curves.rows.response.values)
        else:
            means = replace(each, eta=rows.eta(w)).mean
        return np.asarray(np.sum((means * roots - np.outer(means * roots @ ones, ones)) ** 2, 1))

    count = np.clip(_MOST_NUMBERS // max(rows.width, len(rows)), 200, posterior.draw_count)
    draws, shares = posterior.sample(int(count)), []
    outside_groups = np.isin(np.arange(rows.width), design.layout.fixed_columns)
    for some in slices(len(draws["w"]), CELLS // len(rows)):
        these = {name: values[some] for name, values in draws.items()}
        each = replace(resolved.observations(rows, these), trials=1.0)
        whole = variation(each, these["w"])
        explained = whole if groups else variation(each, these["w"] * outside_groups)
        shares.append(explained / (whole + each.variance[:, counted] @ cells.counts[counted]))
    return pd.Series(described(of_draws(np.hstack(shares)), prob)[:, 0], COLUMNS, name="r2")


def _root_weights(cells: Cells) -> Floats:
    """Rows that are kept as they came have their counts and trials apart from their weights."""
    return cells.root_weights * (np.sqrt(cells.counts) if cells.keeps_rows else 1)


def variance_shares(posterior: Posterior, prob: float) -> pd.DataFrame:
    """From the variance components, which describe all the levels and not only those seen."""
    resolved, cells = posterior.resolved, posterior.row_summary.as_cells()
    if not (posterior.design.layout.groups and posterior.row_summary.rows):
        raise BayesregError("Shares of variance need rows in groups, as in y ~ x + (1 | g).")
    draws, parts = posterior.theta_draws, defaultdict[str, Any](float)
    total = np.sum((_root_weights(cells) * cells.ones) ** 2)
    for group in cells.rows.groups:
        if (source := population(resolved, group.term, unrelated=True)) is None:
            raise BayesregError(
                f"The prior of {group.term.label} gives its levels no common variance. Compute the "
                "share that you need from the summary's rows, with derive."
            )
        factor = np.linalg.qr(group.values * _root_weights(cells)[:, None], mode="r")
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
        each = resolved.observations(
            replace(rows, fixed_phi=np.ones((len(rows), 1)), groups=()), draws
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
    """A row that is incomplete or censored has none."""
    if data is None:
        rows = posterior.fitted_rows(None)
        complete, index = np.ones(len(rows), dtype=bool), rows.index
    else:
        rows, complete = known_data(posterior.design, data, target, weights).complete_rows()
        index = data.index if isinstance(data, pd.DataFrame) else None
    values = np.full(len(complete), np.nan)
    values[complete] = np.where(rows.response.censored, np.nan, _left(posterior, rows, whitened))
    return pd.Series(values, index, name="residual")


def _left(posterior: Posterior, rows: Rows, whitened: bool) -> Floats:
    if not posterior.resolved.likelihood.has_noise:
        observation = Predictive(posterior.resolved, rows, posterior.sample(2_000))
        sd = np.sqrt(observation.variance_about_curve) if whitened else 1
        return np.asarray((rows.response.values - observation.mean) / sd)
    w, theta = posterior.coefficient_means, posterior.resolved.theta
    if not whitened:
        return rows.less_offset - rows.curve(w)
    if posterior.lacks_weights(rows):
        raise BayesregError("The fit has row weights, so whitening needs them. Give weights=.")
    # θ is averaged in its unconstrained form, so that an AR process stays stationary.
    typical = theta.unconstrained(posterior.sample(columns=np.arange(0))).mean(axis=0)
    return whitened_residuals(posterior.resolved, rows, theta.named(typical) | {"w": w})
