"""New observations under correlated noise: forecasts, and the filling of gaps.

A new row of a fitted series inherits part of its neighbours' residuals. So its mean is not the
curve's, and its spread is less than that of the noise. A new series gets the whole spread.

Exact fits and draws both condition on the neighbours with the exact engine's code. Their forecasts
therefore do not check each other, and tests hold both against the dense covariance.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Flags, Floats, Integers, slices
from bayesreg.errors import BayesregError, ForecastWarning, listing, warn
from bayesreg.exact.correlation.forecast import (
    components_for,
    fitted_neighbours,
    foreseen_jointly,
    foreseen_moments,
)
from bayesreg.exact.correlation.neighbours import Neighbours
from bayesreg.exact.mixture import Mixture
from bayesreg.exact.solution import Solution
from bayesreg.posterior.empirical import CELLS
from bayesreg.posterior.marginals import GaussianMixture
from bayesreg.specification.noise.model import ArmaCorrelation, VisitCorrelations
from bayesreg.specification.noise.stated import Decay, StatedCorrelation
from bayesreg.specification.priors.hyperparameters import Unknowns
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows, locate_several
from bayesreg.specification.series import Series, join_series

MAX_JOINT_FORECASTS = 1_000
_ROWS_AT_ONCE = 1_000
_JOINT_DRAWS = 200  # The noise's covariance changes little between draws, so these few serve.

type Piece = tuple[Rows, Flags, pd.Index]


def exact_forecast(curve: Mixture, rows: Rows) -> GaussianMixture:
    """New observations at the rows, where `curve` is the posterior of their curve."""
    posterior = curve.solution
    neighbours = fitted_neighbours(posterior, rows)
    parts = components_for(posterior, neighbours)
    means, variances, noise = foreseen_moments(parts, neighbours)
    means, variances = curve.with_extras(parts, means, variances + noise, slice(None))
    return GaussianMixture(
        parts.weights, means, variances, curve.with_noise(rows).tail_index(below=3)
    )


def exact_joint_forecast(posterior: Solution, rows: Rows) -> Floats:
    """The covariance (N, N) of new observations, apart from the effects of new levels."""
    _refuse_too_many(rows)
    neighbours = fitted_neighbours(posterior, rows)
    parts = components_for(posterior, neighbours, jointly=True)
    means, total = np.empty((len(parts.weights), len(rows))), np.zeros((len(rows), len(rows)))
    for point, means[point], covariance in foreseen_jointly(parts, neighbours):
        total += parts.weights[point] * covariance
    spread = np.sqrt(parts.weights[:, None]) * (means - parts.weights @ means)
    return total + spread.T @ spread


def sampled_forecast(neighbours: Neighbours, draws: Unknowns, curve: Floats) -> GaussianMixture:
    """New observations, from the draws (S, N) of their curve."""
    means, variances = curve.copy(), np.empty_like(curve)
    for some in slices(len(curve), CELLS // len(neighbours.rows)):
        chosen = {name: values[some] for name, values in draws.items()}
        residuals = neighbours.rows.less_offset - neighbours.rows.curve(chosen["w"])
        shift, variances[some] = neighbours.foresee(chosen, residuals[..., None])
        means[some] += shift[..., 0]
    return GaussianMixture(np.full(len(curve), 1 / len(curve)), means, variances)


def sampled_joint_forecast(neighbours: Neighbours, draws: Unknowns, curve: Floats) -> Floats:
    """Their covariance (N, N)."""
    _refuse_too_many(neighbours.rows.take(neighbours.wanted))
    forecast = sampled_forecast(neighbours, draws, curve)
    chosen: Integers = np.arange(len(curve))[:: -(-len(curve) // _JOINT_DRAWS)]
    noise = np.zeros((curve.shape[1],) * 2)
    for some in slices(len(chosen), CELLS // (len(neighbours.rows) * curve.shape[1])):
        noise += neighbours.covariance({k: x[chosen[some]] for k, x in draws.items()}).sum(axis=0)
    # All the draws give the variances, and the chosen ones the correlations.
    scale = np.sqrt(forecast.variances.mean(axis=0) / np.maximum(np.diag(noise), 1e-300))
    away = forecast.means - forecast.mean
    return np.asarray(away.T @ away / len(curve) + scale * noise * scale[:, None])


def _refuse_too_many(rows: Rows) -> None:
    if len(rows) > MAX_JOINT_FORECASTS:
        raise BayesregError(
            f"Under correlated noise, a joint covariance is limited to {MAX_JOINT_FORECASTS:,} "
            "rows. Pass fewer."
        )


def placed_after(
    stated: StatedCorrelation, resolved: ResolvedModel, fitted: Rows, new: Iterable[Piece]
) -> Iterator[Piece]:
    """The pieces of some new rows, checked against the fitted ones and cut to a bounded size.

    Rows that have no times continue their series, from piece to piece.
    """
    assert fitted.series is not None
    before, warned = fitted.series, False
    for rows, complete, index in new:
        if rows.series is None:
            if not warned:
                _warn_of_absent_columns(stated)
            warned = True
        elif stated.columns:
            warned = _check_places(stated, resolved, fitted.series, rows, warned)
        else:
            warned = warned or _warn_if_fitted_rows(fitted, rows)
            before = join_series([before, rows.series])
            rows = replace(rows, series=before.take(slice(before.count - len(rows), None)))
            before = replace(before.take(slice(0)), lengths=before.lengths)
        done = np.append(0, np.cumsum(complete))
        for some in slices(len(index), _ROWS_AT_ONCE) if len(index) else [slice(0, 0)]:
            piece = rows.take(slice(done[some.start], done[some.stop]))
            yield piece if len(piece) else replace(piece, series=None), complete[some], index[some]


def _warn_of_absent_columns(stated: StatedCorrelation) -> None:
    warn(
        f"To place the new rows in their series, {stated!r} needs {listing(stated.wanted)}. "
        "Without that, each row is predicted as the start of a new series, and learns nothing "
        "from the fitted rows' noise. To forecast, give the new rows those columns.",
        ForecastWarning,
    )


def _warn_if_fitted_rows(fitted: Rows, rows: Rows) -> bool:
    """Without times, the fitted rows given again would pass for as many later ones."""
    assert fitted.series is not None and rows.series is not None
    if rows.series.lengths != fitted.series.lengths or not np.ptp(fitted.fixed_phi, axis=0).any():
        return False
    old, new = (
        pd.util.hash_pandas_object(pd.DataFrame(x.fixed_phi), False) for x in (fitted, rows)
    )
    if repeated := bool(old.isin(new).all()):
        warn(
            "The new rows look like the fitted ones, but without time= they are forecast as later "
            "rows that continue their series. For the fitted curve, read curve_mean. To fill gaps, "
            "give ARMA a time= column.",
            ForecastWarning,
        )
    return repeated


def _check_places(
    stated: StatedCorrelation, resolved: ResolvedModel, fitted: Series, rows: Rows, warned: bool
) -> bool:
    """Refuse times off the grid, and warn once of rows whose noise is already known."""
    assert rows.series is not None
    both, correlation = join_series([fitted, rows.series]), resolved.noise.correlation
    places = both.places
    if isinstance(correlation, ArmaCorrelation):
        correlation.grid.check(both, rows.index, stated.columns[0])
        places = np.rint(correlation.grid.positions(both))[:, None]
    elif isinstance(correlation, VisitCorrelations):
        new = np.flatnonzero(correlation.numbers(rows.series.places) < 0)
        if new.size:
            raise BayesregError(
                f"{stated.columns[0]!r} at {locate_several(rows.index, new)} is none of the fitted "
                f"visits, {listing(correlation.effects)}, so its correlations are unknown. Correct "
                f"it, or leave out the column {stated.by!r} to predict for a new subject."
            )
    if warned or (isinstance(stated, Decay) and stated.nugget):
        return warned
    keys = pd.MultiIndex.from_arrays([both.codes, *places.T])
    if (known := np.flatnonzero(keys[fitted.count :].isin(keys[: fitted.count]))).size:
        warn(
            f"The fit has already seen the noise at {locate_several(rows.index, known)} of the new "
            f"rows, whose {listing(stated.columns)} it was fitted at. There, mean repeats what was "
            "observed and sd is about zero. For the fitted curve, read curve_mean.",
            ForecastWarning,
        )
    return bool(known.size)
