"""The tables that `predict` and `predict_cov` give.

Under correlated noise, a new row of a fitted series inherits part of its neighbours' residuals.
So its mean is not the curve's, and its spread is less than that of the noise.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Flags, Floats, slices
from bayesreg.common.validation import finite, listed
from bayesreg.errors import (
    BayesregError,
    BayesregWarning,
    ForecastWarning,
    PriorWarning,
    listing,
    warn,
)
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import Linear, Marginals, central
from bayesreg.specification.formula.categories import as_label, tidy_label
from bayesreg.specification.formula.expressions import Scope
from bayesreg.specification.formula.inverse import Inverse
from bayesreg.specification.noise.correlated import Decay, StatedCorrelation
from bayesreg.specification.noise.model import ArmaCorrelation, NoiseModel, VisitCorrelations
from bayesreg.specification.rows import Rows, concatenate, locate
from bayesreg.specification.series import join_series
from bayesreg.tables.dataset import new_rows

MAX_JOINT_ROWS = 10_000
MAX_FORECASTS = 1_000  # Rows at once, under correlated noise.

_WIDEST_FACTOR = 100  # Between the ends of the 95% interval of a row's noise.

type Piece = tuple[Rows, Flags, pd.Index]
"""The complete rows among some, which they are, and the labels of all."""


def prediction_chunks(
    posterior: Posterior,
    new: Any,
    prob: float | None,
    weights: Any,
    groups: bool = True,
    above: Any = None,
) -> Iterator[pd.DataFrame]:
    """The rows of `predict`, piece by piece."""
    for rows, complete, index in rows_to_predict(posterior, new, weights, groups):
        columns = predictive_columns(posterior, *posterior.predictive(rows), prob, above)
        yield prediction_table(columns, posterior.extrapolated(rows), complete, index)


def rows_to_predict(
    posterior: Posterior, new: Any, weights: Any, groups: bool = True
) -> Iterator[Piece]:
    """New rows piece by piece, with each kind of warning given once.

    Under correlated noise, rows that have no times continue their series from piece to piece.
    """
    stated, fitted, warned = posterior.description.correlation, posterior.kept_rows, set()
    before = fitted.series if fitted is not None else None
    for rows, complete, index in new_rows(posterior.design, new, weights, groups=groups):
        for kind, message in _warnings(posterior, rows).items():
            if message and kind not in warned:
                warned.add(kind)
                warn(message, kind)
        if not stated:
            yield rows, complete, index
            continue
        if before and rows.series and not stated.columns:
            before = join_series([before, rows.series])
            rows = replace(rows, series=before.take(slice(before.count - len(rows), None)))
            before = replace(before.take(slice(0)), lengths=before.lengths)
        done = np.append(0, np.cumsum(complete))
        for some in slices(len(index), MAX_FORECASTS) if len(index) else [slice(0, 0)]:
            piece = rows.take(slice(done[some.start], done[some.stop]))
            yield piece if len(piece) else replace(piece, series=None), complete[some], index[some]


def joined(pieces: Iterable[Piece], most: float = np.inf) -> tuple[Rows, Flags]:
    """All the complete rows, and which they are. A joint covariance allows only so many."""
    parts, flags = [], []
    for rows, complete, _ in pieces:
        parts.append(rows)
        flags.append(complete)
        if sum(map(len, flags)) > most:
            raise BayesregError(f"This covariance is limited to {most:,} rows. Pass fewer.")
    return concatenate(parts), np.concatenate(flags)


def predict_cov(posterior: Posterior, new: Any, noise: bool, weights: Any) -> pd.DataFrame:
    if noise:
        pieces = rows_to_predict(posterior, new, weights)
    else:
        pieces = new_rows(posterior.design, new, weights, curve_only=True)
    forecasts = noise and posterior.description.correlation
    rows, complete = joined(pieces, MAX_FORECASTS if forecasts else MAX_JOINT_ROWS)
    joint = np.full((len(complete), len(complete)), np.nan)
    joint[np.ix_(complete, complete)] = posterior.joint_covariance(rows, noise)
    if noise and posterior.lacks_weights(rows):
        joint[... if rows.series else np.diag_indices_from(joint)] = np.nan
    table = labelled_like(new, pd.DataFrame(joint))
    return table.set_axis(table.index, axis="columns")


def predictive_columns(
    posterior: Posterior, curve: Marginals, observation: Marginals, prob: float | None, above: Any
) -> dict[str, Floats]:
    """Under correlated noise the observation's mean is not the curve's, so both are given."""
    likelihood, formula = posterior.resolved.likelihood, posterior.design.formula
    inverse = formula.inverse if formula and not likelihood.discrete else None
    columns = {"mean": (observation if likelihood.has_noise else curve).mean, "sd": observation.sd}
    if prob is not None:
        columns["lower"], columns["upper"] = observation.quantiles(central(prob))
    if correlated := posterior.description.correlation:
        columns["curve_mean"] = curve.mean
    columns["curve_sd"] = curve.sd
    if prob is not None:
        columns["curve_lower"], columns["curve_upper"] = curve.quantiles(central(prob))
    if prob is not None and inverse:
        median = observation.quantiles([0.5])[0]
        if np.isnan(median).any() and not correlated:  # The noise's spread is unknown.
            median = curve.quantiles([0.5])[0]
        ends = np.sort(inverse(np.array([columns["lower"], columns["upper"]])), axis=0)
        columns["original_median"] = inverse(median)
        columns["original_lower"], columns["original_upper"] = ends

    def cdf(value: float) -> Floats:
        return observation.cdf(np.full(len(columns["mean"]), float(value)))

    levels = getattr(likelihood, "levels", ())
    chances = np.diff([cdf(rank) for rank in range(len(levels) + 1)], axis=0) if levels else ()
    columns |= zip((f"probability[{level}]" for level in levels), chances, strict=True)
    for given in () if above is None else listed(above):
        label = tidy_label(as_label(given))
        if levels and label not in levels:
            raise BayesregError(f"above={given!r} is none of the levels {listing(levels)}.")
        limit = levels.index(label) + 1 if levels else finite(given, "above")  # A level's rank.
        rises, limit = _as_response(inverse, limit) if inverse else (True, limit)
        name = "probability" if given is above else f"probability[>{label}]"
        columns[name] = 1 - cdf(limit) if rises else cdf(limit)
    return columns


def _as_response(inverse: Inverse, y: float) -> tuple[bool, float]:
    """Whether a response such as log(y) rises with y, and its value at the nearest valid y."""
    first, last = inverse(np.array([-np.inf, np.inf]))
    inside = np.clip([y], *np.nextafter(sorted([first, last]), [np.inf, -np.inf]))
    scope = Scope({inverse.original.label: inside}, pd.RangeIndex(1), {})
    return first < last, inverse.forward.column(scope).item()


def prediction_table(
    columns: Mapping[str, Floats], outside: Any, complete: Flags, index: pd.Index | None
) -> pd.DataFrame:
    """Lay the complete rows' predictions among all the rows."""
    table = {**columns, "extrapolated": outside}
    for name, values in table.items() if not complete.all() else ():
        table[name] = np.full(len(complete), False if values is outside else np.nan)
        table[name][complete] = values
    return pd.DataFrame(table, index, copy=False)


def labelled_like(new: Any, table: pd.DataFrame) -> pd.DataFrame:
    """Give predictions the index of the user's frame, or else 0, 1, …, so that they line up."""
    return table.set_axis(new.index if isinstance(new, pd.DataFrame) else pd.RangeIndex(len(table)))


def _warnings(posterior: Posterior, rows: Rows) -> dict[type[BayesregWarning], str]:
    found: dict[type[BayesregWarning], str] = {}
    if stated := posterior.description.correlation:
        fitted = posterior.fitted_rows(None)
        found[ForecastWarning] = _check_places(stated, posterior.resolved.noise, fitted, rows)
    if posterior.lacks_weights(rows):
        column = posterior.design.formula and posterior.design.formula.weights
        remedy = f"Add the column {column!r}" if column else "Give weights="
        found[BayesregWarning] = (
            "The fit has row weights and the new rows have none, so the spread of a new "
            f"observation is unknown, and is NaN. The curve's is given. {remedy}, with each new "
            "row's weight."
        )
    # A curve in log σ can swing by many powers of ten between the fitted rows, or beyond them.
    if (curve := posterior.resolved.noise.curve) and rows.noise_phi is not None:
        log_sds = Linear(posterior.theta_draws["gamma"], rows.noise_phi - curve.centre).sd
        if (unknown := np.flatnonzero(2 * 1.96 * log_sds > np.log(_WIDEST_FACTOR))).size:
            found[PriorWarning] = (
                f"At {locate(rows.index, unknown)} of the new rows, the noise is uncertain "
                f"by a factor of more than {_WIDEST_FACTOR}, because few fitted rows are like "
                "them. There, sd, lower and upper rest on the prior, and may be far too wide. "
                "Fit rows nearer to those, or give Varying a simpler formula. For noise that grows "
                "with an amount, use ConstantPlusProportional."
            )
    return found


def _check_places(stated: StatedCorrelation, noise: NoiseModel, fitted: Rows, rows: Rows) -> str:
    """Refuse times off the grid. Returns a warning, if the rows will not be true forecasts."""
    if not (fitted.series and rows.series):
        return (
            f"To place the new rows in their series, {stated!r} needs {listing(stated.wanted)}. "
            "Without that, each row is predicted as the start of a new series, and learns nothing "
            "from the fitted rows' noise. To forecast, give the new rows those columns."
        )
    if not stated.columns:
        if rows.series.lengths != fitted.series.lengths or not _look_alike(fitted, rows):
            return ""
        return (
            "The new rows look like the fitted ones, but without time= they are forecast as later "
            "rows that continue their series. For the fitted curve, read curve_mean. To fill gaps, "
            "give ARMA a time= column."
        )
    both, correlation = join_series([fitted.series, rows.series]), noise.correlation
    places = both.places
    if isinstance(correlation, ArmaCorrelation):
        correlation.grid.check(both, rows.index, stated.columns[0])
        places = np.rint(correlation.grid.positions(both))[:, None]
    elif isinstance(correlation, VisitCorrelations):
        new = np.flatnonzero(correlation.numbers(rows.series.places) < 0)
        if new.size:
            raise BayesregError(
                f"{stated.columns[0]!r} at {locate(rows.index, new)} is none of the fitted "
                f"visits, {listing(correlation.effects)}, so its correlations are unknown. Correct "
                f"it, or leave out the column {stated.by!r} to predict for a new subject."
            )
    keys = pd.MultiIndex.from_arrays([both.codes, *places.T])
    known = np.flatnonzero(keys[len(fitted) :].isin(keys[: len(fitted)]))
    if not known.size or (isinstance(stated, Decay) and stated.nugget):
        return ""
    return (
        f"The fit has already seen the noise at {locate(rows.index, known)} of the new "
        f"rows, whose {listing(stated.columns)} it was fitted at. There, mean repeats what was "
        "observed and sd is about zero. For the fitted curve, read curve_mean."
    )


def _look_alike(fitted: Rows, rows: Rows) -> bool:
    """Whether the fitted rows vary, and each of them is among the others."""
    old, new = (set(map(bytes, np.ascontiguousarray(x.fixed_phi))) for x in (fitted, rows))
    return len(old) > 1 and old <= new
