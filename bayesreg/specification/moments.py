"""The few facts about the rows that default priors may use."""

from dataclasses import dataclass, replace

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.specification.rows import Rows


@dataclass(frozen=True, eq=False)
class Moments:
    """Of the P fixed columns and then the response: under the row weights, with divisor N."""

    count: float
    total_weight: float
    mean: Floats  # (P + 1,)
    sd: Floats  # (P + 1,); exactly zero for a constant.
    # (any, P + 1): rows with the same sums of products as √weight · (columns − mean).
    centred: Floats
    unweighted: tuple[float, float] | None = None  # The response's mean and sd, if weights differ.
    # The rows, or fewer that have the same likelihood. A plain Gaussian model needs none.
    rows: Rows | None = None
    counts: Floats | None = None  # How many observations those with any one noise stand for.

    @classmethod
    def of(cls, rows: Rows) -> "Moments":
        """A row counts as often as it would stand in a table without counts and trials."""
        rows, repeats = rows.counted(), rows.response.repeats
        count = float(len(rows) if repeats is None else repeats.sum())
        moments = cls.of_columns(np.column_stack([rows.fixed_phi, rows.less_offset]), rows.weights)
        unweighted = mean_and_sd(rows.less_offset, repeats)
        return replace(moments, count=count, unweighted=unweighted, rows=rows, counts=repeats)

    @classmethod
    def of_columns(cls, columns: Floats, weights: Floats | None) -> "Moments":
        count = len(columns)
        mean, sd = np.array([mean_and_sd(column, weights) for column in columns.T]).reshape(-1, 2).T
        if weights is None:
            return cls(count, count, mean, sd, columns - mean)
        centred = np.sqrt(weights)[:, None] * (columns - mean)
        return cls(count, float(weights.sum()), mean, sd, centred)

    @property
    def root_weight(self) -> float:
        """σ is the noise at weight 1; this converts a typical row's noise to that."""
        return float(np.sqrt(self.total_weight / self.count))

    def scaled(self, columns: Floats) -> Floats:
        """Columns (n, K) at `rows`, weighted so that their sums of products are means."""
        weights = None if self.rows is None else self.rows.weights
        roots = 1.0 if weights is None else np.sqrt(weights)[:, None]
        return np.asarray(roots * columns / np.sqrt(self.total_weight))

    def rounding(self, mean: Floats, sd: Floats) -> Floats:
        """The spread that rounding alone could leave of columns with these moments."""
        growth = 4 * (np.sqrt(len(self.mean)) + np.sqrt(self.count))
        return np.asarray(np.finfo(float).eps * (2 * np.abs(mean) + growth * sd))


def mean_and_sd(values: Floats, weights: Floats | None = None) -> tuple[float, float]:
    if not len(values) or (weights is not None and not weights.any()):
        return 0.0, 0.0
    shifted = values - values[0]  # So that a constant has no spread at all.
    offset = np.average(shifted, weights=weights)
    sd = np.sqrt(np.average((shifted - offset) ** 2, weights=weights))
    return float(values[0] + offset), float(sd)
