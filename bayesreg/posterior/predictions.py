"""The tables that `predict` and `predict_cov` give."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Flags, Floats
from bayesreg.errors import BayesregError, PriorWarning, warn
from bayesreg.posterior.forecasts import Piece, placed_after
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import Marginals, central
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.noise.model import NoiseCurve
from bayesreg.specification.rows import Rows, concatenate, locate_several
from bayesreg.tables.dataset import new_rows

MAX_JOINT_ROWS = 10_000

_WIDEST_FACTOR = 100  # Between the ends of the 95% interval of a row's noise.


def prediction_chunks(
    posterior: Posterior, new: Any, prob: float | None, weights: Any, groups: bool = True
) -> Iterator[pd.DataFrame]:
    """The rows of `predict`, piece by piece. Each warning is given once."""
    noise, training = posterior.resolved.noise, posterior.training
    warned_of_weights = warned_of_noise = False
    for rows, complete, index in rows_to_predict(posterior, new, weights, groups):
        if not warned_of_weights:
            warned_of_weights = _warn_of_absent_weights(posterior, rows)
        if noise.curve and not warned_of_noise:
            gamma = posterior.theta_draws["gamma"]
            warned_of_noise = _warn_of_unknown_noise(noise.curve, gamma, rows)
        curve, observation = posterior.predictive(rows)
        correlated = bool(noise.correlation)
        columns = predictive_columns(curve, observation, prob, posterior.design, correlated)
        yield prediction_table(columns, training.extrapolated(rows), complete, index)


def rows_to_predict(
    posterior: Posterior, new: Any, weights: Any, groups: bool = True
) -> Iterator[Piece]:
    """New rows piece by piece, placed after the fitted ones if the noise is correlated."""
    pieces = new_rows(posterior.design, new, weights, groups=groups)
    correlation, fitted = posterior.description.correlation, posterior.kept_rows
    if correlation and fitted is not None:
        return placed_after(correlation, posterior.resolved, fitted, pieces)
    return pieces


def predict_cov(posterior: Posterior, new: Any, noise: bool, weights: Any) -> pd.DataFrame:
    read = (
        partial(rows_to_predict, posterior)
        if noise
        else partial(new_rows, posterior.design, curve_only=True)
    )
    pieces, count = [], 0
    for piece in read(new, weights):
        pieces.append(piece)
        if (count := count + len(piece[1])) > MAX_JOINT_ROWS:
            raise BayesregError(
                f"A joint covariance is limited to {MAX_JOINT_ROWS:,} rows. Pass fewer."
            )
    parts, flags, _ = zip(*pieces, strict=True)
    rows, complete = concatenate(parts), np.concatenate(flags)
    joint = np.full((count, count), np.nan)
    joint[np.ix_(complete, complete)] = posterior.joint_covariance(rows, noise)
    if noise and _warn_of_absent_weights(posterior, rows):
        joint[... if rows.series else np.diag_indices(count)] = np.nan
    table = labelled_like(new, pd.DataFrame(joint))
    return table.set_axis(table.index, axis="columns")


def predictive_columns(
    curve: Marginals,
    observation: Marginals,
    prob: float | None,
    design: AnyDesign,
    correlated: bool = False,
) -> dict[str, Floats]:
    """Under `correlated` noise the observation's mean is not the curve's, so both are given."""
    moments = {"curve_mean": curve.mean} if correlated else {}
    moments["curve_sd"] = curve.sd
    if prob is None:
        return {"mean": observation.mean, "sd": observation.sd} | moments
    columns = {"mean": observation.mean, "sd": observation.sd}
    columns["lower"], columns["upper"] = observation.quantiles(central(prob))
    columns |= moments
    columns["curve_lower"], columns["curve_upper"] = curve.quantiles(central(prob))
    if design.formula and (inverse := design.formula.inverse):
        median = observation.quantiles([0.5])[0]
        if np.isnan(median).any() and not correlated:  # The noise's spread is unknown.
            median = curve.quantiles([0.5])[0]
        ends = np.sort(inverse(np.array([columns["lower"], columns["upper"]])), axis=0)
        columns["original_median"] = inverse(median)
        columns["original_lower"], columns["original_upper"] = ends
    return columns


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


def _warn_of_absent_weights(posterior: Posterior, rows: Rows) -> bool:
    if lacking := posterior.training.lacks_weights(rows):
        column = posterior.description.weights
        remedy = f"Add the column {column!r}" if column else "Give weights="
        warn(
            "The fit has row weights and the new rows have none, so the spread of a new "
            f"observation is unknown, and is NaN. The curve's is given. {remedy}, with each new "
            "row's weight."
        )
    return lacking


def _warn_of_unknown_noise(curve: NoiseCurve, gamma: Floats, rows: Rows) -> bool:
    """Warn if the draws of γ (S, G) leave the noise open at some rows. Tells whether it did.

    A curve in log σ can swing by many powers of ten between the fitted rows, or beyond them.
    """
    assert rows.noise_phi is not None
    root = np.linalg.qr(gamma - gamma.mean(axis=0), mode="r") / np.sqrt(len(gamma))
    log_sds = np.linalg.norm((rows.noise_phi - curve.centre) @ root.T, axis=1)
    if (unknown := np.flatnonzero(2 * 1.96 * log_sds > np.log(_WIDEST_FACTOR))).size:
        warn(
            f"At {locate_several(rows.index, unknown)} of the new rows, the noise is uncertain by "
            f"a factor of more than {_WIDEST_FACTOR}, because few fitted rows are like them. "
            "There, sd, lower and upper rest on the prior, and may be far too wide. "
            "Fit rows nearer to those, or give Varying a simpler formula. For noise that grows "
            "with an amount, use ConstantPlusProportional.",
            PriorWarning,
        )
    return bool(unknown.size)
