"""What the order of the rows stands for: an input that acts as time, within which series."""

from typing import NamedTuple

import numpy as np

from bayesreg.checks.inputs import Input, inputs_of
from bayesreg.checks.residuals import MOST_EXAMINED, Residuals

_LEAST_RUN = 3  # The fewest rows, on average, that make a series.
_SLACK = 0.12  # In steps. Calendar months differ in length by this much.


class Timeline(NamedTuple):
    time: Input | None = None  # It rises from row to row, within each series.
    by: Input | None = None  # Its levels come one after another, each a series.
    regular: bool = False  # Whether the times are whole steps apart.


def timeline(residuals: Residuals) -> Timeline:
    rows = residuals.rows.take(slice(MOST_EXAMINED))
    inputs, found = inputs_of(residuals.result.design, rows), []
    for by in [None, *sorted(filter(_comes_in_runs, inputs), key=lambda by: -len(by.levels))]:
        within = np.diff(by.values if by else np.zeros(len(rows))) == 0
        for time in (each for each in inputs if not each.levels):
            if (steps := np.diff(time.values)[within]).min() > 0:
                whole = steps / np.median(steps)
                regular = np.abs(whole - np.maximum(np.round(whole), 1)).max() < _SLACK
                found.append(Timeline(time, by, bool(regular)))
        if by and by.pooled:
            found.append(Timeline(None, by))
    return max(found, key=lambda each: (each.regular, bool(each.time)), default=Timeline())


def _comes_in_runs(each: Input) -> bool:
    runs = 1 + np.count_nonzero(np.diff(each.values))
    together = runs == len(np.unique(each.values))
    return bool(each.levels and together and len(each.values) >= _LEAST_RUN * runs)
