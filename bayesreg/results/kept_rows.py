"""Checks on the rows that a fit with correlated noise keeps."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from bayesreg.errors import BayesregError
from bayesreg.specification.rows import Rows


def same_places(kept: Rows, given: Rows) -> bool:
    """Whether each response lies at the same place in both, whatever the order of the rows."""
    tables = []
    for rows in (kept, given):
        assert rows.series is not None
        table = np.column_stack([rows.less_offset, rows.series.places, rows.series.codes])
        tables.append(table[np.lexsort(table.T)])
    return np.allclose(tables[0], tables[1], rtol=1e-12, atol=0)


def refuse_shared_series(each: Iterable[Rows | None]) -> None:
    """Without times, nothing tells how two fits' parts of one series follow each other."""
    counts = Counter(
        label for rows in each if rows and rows.series for label in rows.series.lengths or ()
    )
    if shared := [label for label, count in counts.items() if count > 1]:
        which = f"the series {shared[0]!r}" if shared[0] else "the one series"
        raise BayesregError(
            f"Several fits hold rows of {which}, and without time= nothing tells which come "
            "first. Give ARMA a time= column, or give the later rows to the earlier fit's update, "
            "which continues the series. If they are separate series, tell them apart with by=."
        )
