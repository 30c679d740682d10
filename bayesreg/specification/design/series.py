"""Reading from a table where its rows lie, for correlated noise."""

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Flags
from bayesreg.specification.formula.categories import as_labels, present, tidy_label
from bayesreg.specification.formula.expressions import Column, Scope
from bayesreg.specification.noise.stated import StatedCorrelation, Unstructured
from bayesreg.specification.series import Series, visit_place


def read_series(
    correlation: StatedCorrelation | None, chunk: pd.DataFrame, scope: Scope, complete: Flags
) -> Series | None:
    """Where the complete rows of a chunk lie, if it has the columns that tell."""
    if correlation is None or not set(correlation.wanted) <= set(chunk):
        return None
    groups = pd.Categorical.from_codes(np.zeros(len(chunk), dtype=int), [""])
    if correlation.by:
        groups = _as_labels(chunk[correlation.by])
    labels = np.asarray(groups.categories, dtype=str)[groups.codes[complete]]
    if isinstance(correlation, Unstructured):
        which, held = present(_as_labels(chunk[correlation.time])[complete])
        visits = tuple(map(tidy_label, held))
        return Series(labels, np.array([*map(visit_place, visits)])[which, None], visits=visits)
    if correlation.columns:
        places = [Column(name, ()).column(scope) for name in correlation.columns]
        return Series(labels, np.column_stack(places))
    # A dropped row still takes up a step of its series.
    counted = pd.Series(groups).groupby(groups, observed=True)
    steps = counted.cumcount().to_numpy(float)
    return Series(labels, steps[complete, None], counted.size().to_dict())


def _as_labels(column: pd.Series) -> pd.Categorical:
    if column.dtype.kind == "M":
        return pd.Categorical(column).rename_categories(lambda x: str(x).removesuffix(" 00:00:00"))
    return column.array if column.dtype.kind == "O" else as_labels(column.to_numpy(float))
