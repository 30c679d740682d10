"""The few facts about the rows that default priors may use."""

from dataclasses import dataclass

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.specification.rows import Rows


@dataclass(frozen=True, eq=False)
class Moments:
    """Means and standard deviations under the row weights, with divisor N."""

    count: float
    total_weight: float
    mean: Floats  # (M + 1,): the columns of Φ, then the response.
    sd: Floats  # (M + 1,); exactly zero for a constant.

    @classmethod
    def of(cls, rows: Rows) -> "Moments":
        total = len(rows) if rows.weights is None else float(rows.weights.sum())
        pairs = [mean_and_sd(column, rows.weights) for column in (*rows.phi.T, rows.target)]
        mean, sd = np.array(pairs).T
        return cls(len(rows), total, mean, sd)


def mean_and_sd(values: Floats, weights: Floats | None = None) -> tuple[float, float]:
    if not len(values):
        return 0.0, 0.0
    shifted = values - values[0]  # So that a constant has no spread at all.
    offset = np.average(shifted, weights=weights)
    return values[0] + offset, np.sqrt(np.average((shifted - offset) ** 2, weights=weights))
