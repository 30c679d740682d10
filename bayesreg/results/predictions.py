"""The table that `predict` gives."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Flags, Floats
from bayesreg.questions.marginals import Marginals, central


def predictive_columns(
    curve: Marginals,
    observation: Marginals,
    prob: float | None,
    inverse: Callable[[Floats], Floats] | None,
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
    if inverse:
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
