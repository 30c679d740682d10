"""The few facts about the rows that default priors may use."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.specification.rows import Rows
from bayesreg.specification.series import Series


@dataclass(frozen=True, eq=False)
class NoiseInputs:
    """What the noise depends on, at N rows. Rows that are alike may be given once, with a count."""

    noise_phi: Floats | None  # (N, G)
    counts: Floats | None = None  # (N,)
    series: Series | None = None
    index: pd.Index | None = None  # Locates the rows of `series` for the user.

    @classmethod
    def of(cls, rows: Rows) -> "NoiseInputs":
        return cls(rows.noise_phi, None, rows.series, rows.index)


@dataclass(frozen=True, eq=False)
class Moments:
    """Of the P plain columns and then the response: under the row weights, with divisor N."""

    count: float
    total_weight: float
    mean: Floats  # (P + 1,)
    sd: Floats  # (P + 1,); exactly zero for a constant.
    # (any, P + 1): rows with the same sums of products as √weight · (columns − mean).
    centred: Floats
    # By group term, the mean (K,) and the sd (K,) of its effects' values over all rows.
    groups: Mapping[str, tuple[Floats, Floats]] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Rows) -> "Moments":
        plain = cls.of_columns(np.column_stack([rows.plain, rows.less_offset]), rows.weights)
        each = {g.term.label: cls.of_columns(g.values, rows.weights) for g in rows.groups}
        return replace(plain, groups={label: (m.mean, m.sd) for label, m in each.items()})

    @classmethod
    def of_columns(cls, columns: Floats, weights: Floats | None) -> "Moments":
        count = len(columns)
        mean, sd = np.array([mean_and_sd(column, weights) for column in columns.T]).reshape(-1, 2).T
        if weights is None:
            return cls(count, count, mean, sd, columns - mean)
        centred = np.sqrt(weights)[:, None] * (columns - mean)
        return cls(count, float(weights.sum()), mean, sd, centred)


def mean_and_sd(values: Floats, weights: Floats | None = None) -> tuple[float, float]:
    if not len(values):
        return 0.0, 0.0
    shifted = values - values[0]  # So that a constant has no spread at all.
    offset = np.average(shifted, weights=weights)
    return values[0] + offset, np.sqrt(np.average((shifted - offset) ** 2, weights=weights))
