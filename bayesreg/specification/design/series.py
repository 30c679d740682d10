"""Reading from a table where its rows lie, for correlated noise."""

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Flags
from bayesreg.specification.formula.categories import as_labels
from bayesreg.specification.formula.expressions import Column, Scope
from bayesreg.specification.noise.stated import ARMA, Decay
from bayesreg.specification.series import Series


def read_series(
    correlation: ARMA | Decay | None, chunk: pd.DataFrame, scope: Scope, complete: Flags
) -> Series | None:
    """Where the complete rows of a chunk lie, if it has the columns that tell."""
    if correlation is None or not set(correlation.wanted) <= set(chunk):
        return None
    groups = pd.Categorical.from_codes(np.zeros(len(chunk), dtype=int), [""])
    if correlation.by:
        held = chunk[correlation.by]
        groups = held.array if held.dtype.kind == "O" else as_labels(held.to_numpy(float))
    labels = np.asarray(groups.categories, dtype=str)[groups.codes[complete]]
    if correlation.columns:
        places = [Column(name, ()).column(scope) for name in correlation.columns]
        return Series(labels, np.column_stack(places))
    # A dropped row still takes up a step of its series.
    counted = pd.Series(groups).groupby(groups, observed=True)
    steps = counted.cumcount().to_numpy(float)
    return Series(labels, steps[complete, None], counted.size().to_dict())
