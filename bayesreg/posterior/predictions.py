"""The tables that `predict` and `predict_cov` give."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Flags, Floats
from bayesreg.common.validation import finite
from bayesreg.errors import BayesregError, PriorWarning, listing, warn
from bayesreg.posterior.forecasts import Piece, placed_after
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import Marginals, central
from bayesreg.specification.formula.categories import as_label, tidy_label
from bayesreg.specification.formula.expressions import Scope
from bayesreg.specification.formula.inverse import Inverse
from bayesreg.specification.noise.model import NoiseCurve
from bayesreg.specification.rows import Rows, concatenate, locate_several
from bayesreg.tables.dataset import new_rows

MAX_JOINT_ROWS = 10_000

_WIDEST_FACTOR = 100  # Between the ends of the 95% interval of a row's noise.


def prediction_chunks(
    posterior: Posterior,
    new: Any,
    prob: float | None,
    weights: Any,
    groups: bool = True,
    above: Any = None,
) -> Iterator[pd.DataFrame]:
    """The rows of `predict`, piece by piece. Each warning is given once."""
    noise = posterior.resolved.noise
    warned_of_weights = warned_of_noise = False
    for rows, complete, index in rows_to_predict(posterior, new, weights, groups):
        if not warned_of_weights:
            warned_of_weights = _warn_of_absent_weights(posterior, rows)
        if noise.curve and not warned_of_noise:
            gamma = posterior.theta_draws["gamma"]
            warned_of_noise = _warn_of_unknown_noise(noise.curve, gamma, rows)
        found = posterior.predictive(rows)
        columns = predictive_columns(*found, prob, above, posterior, bool(noise.correlation))
        yield prediction_table(columns, posterior.extrapolated(rows), complete, index)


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
    above: Any,
    posterior: Posterior,
    correlated: bool,
) -> dict[str, Floats]:
    """Under `correlated` noise the observation's mean is not the curve's, so both are given."""
    likelihood, formula = posterior.resolved.likelihood, posterior.design.formula
    inverse = formula.inverse if formula and not likelihood.discrete else None
    columns = {"mean": (observation if likelihood.has_noise else curve).mean, "sd": observation.sd}
    if prob is not None:
        columns["lower"], columns["upper"] = observation.quantiles(central(prob))
    if correlated:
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
    for name, limit in _limits(above, levels).items():
        rises, limit = _as_response(inverse, limit) if inverse else (True, limit)
        columns[name] = 1 - cdf(limit) if rises else cdf(limit)
    return columns


def _limits(above: Any, levels: Sequence[str]) -> dict[str, float]:
    """Each value of `above=` by the name of its column. An ordinal level becomes its rank."""
    several, found = np.iterable(above) and not isinstance(above, str), {}
    for given in above if several else () if above is None else [above]:
        label = tidy_label(as_label(given))
        if levels and label not in levels:
            raise BayesregError(f"above={given!r} is none of the levels {listing(levels)}.")
        limit = levels.index(label) + 1 if levels else finite(given, "above")
        found[f"probability[>{label}]" if several else "probability"] = limit
    return found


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


def _warn_of_absent_weights(posterior: Posterior, rows: Rows) -> bool:
    if lacking := posterior.lacks_weights(rows):
        column = posterior.design.formula and posterior.design.formula.weights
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
