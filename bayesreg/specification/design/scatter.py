"""How well a smooth of some size, with some knots, can follow a curve's partial residuals."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.common.factor import lengths, triangle
from bayesreg.specification.design.partial_residuals import PartialResiduals
from bayesreg.specification.design.subsample import Subsample
from bayesreg.specification.formula.smooths import Smooth

_BINS = {1: 1024, 2: 32}  # Along each input, by the number of inputs.
_CHARGE = 1.5  # For a column. At Akaike's 1, noise of unequal size passes for wiggles.


@dataclass(frozen=True, eq=False)
class Scatter:
    """Partial residuals, gathered into B narrow bins of their D inputs."""

    inputs: Floats  # (D, B)
    means: Floats  # (B,), in units of the residuals' range.
    weights: Floats  # (B,)
    within: float  # The sum of squares about the means.
    count: float  # Of observations.

    @classmethod
    def of(cls, residuals: PartialResiduals, sample: Subsample) -> "Scatter":
        cells, most = np.zeros(len(residuals.values), dtype=int), _BINS[len(residuals.inputs)]
        for x in residuals.inputs:
            # A bin is narrow both in rank and in value. No round number lies on an edge.
            _, place, ties = np.unique(x, return_inverse=True, return_counts=True)
            by_rank = (np.cumsum(ties) - ties)[place] * most // len(x)
            by_value = ((x - x.min()) / (np.ptp(x) or 1.0) * most + 0.382).astype(int)
            cells = cells * (2 * most + 1) + by_rank + by_value
        bins = np.unique(cells, return_inverse=True)[1]
        values = (residuals.values - residuals.values[0]) / (np.ptp(residuals.values) or 1.0)
        weights = residuals.weights / residuals.weights.max() * sample.repeats[residuals.places]
        totals = np.bincount(bins, weights)
        *inputs, means = (
            np.bincount(bins, weights * x) / totals for x in (*residuals.inputs, values)
        )
        within = float(weights @ (values - means[bins]) ** 2)
        count = float(sample.counts[residuals.places].sum())
        return cls(np.array(inputs), means, totals, within, count)

    def supports(self, smooth: Smooth) -> bool:
        """Whether there are rows enough, at inputs enough, to tell this size from a smaller one."""
        columns = prod(smooth.sizes) * self._covered(smooth)
        return bool(columns <= min(self.count / 2, 1.5 * len(self.means)))

    def _covered(self, smooth: Smooth) -> float:
        """The share of the basis that lies among the rows, at least a tenth."""
        pairs = zip(smooth.margins, self.inputs, strict=True)
        return float(np.clip(prod(np.ptp(margin.along(x)) for margin, x in pairs), 0.1, 1))

    def smoothed(self, smooth: Smooth) -> tuple[float, float]:
        """A log score, up to a constant, and the share of the wiggles that it takes.

        Wiggles join a least-squares fit from the coarsest on. The score is the best, along the
        way, of the log-likelihood less a charge for each column, as in the corrected AIC.
        """
        smooth = replace(smooth, parts=smooth.all_parts, departure=False, means=None)
        weighted = np.sqrt(self.weights)[:, None] * np.c_[smooth(*self.inputs), self.means]
        lines, wiggles = smooth.penalties.count(0), int(np.count_nonzero(smooth.penalties))
        coarsest = lines + np.argsort(-lengths(weighted[:, lines:-1]), kind="stable")
        steps = triangle(weighted[:, np.r_[:lines, coarsest, -1]])[:, -1] ** 2
        taken = np.arange(min(lines + wiggles, len(steps), int(self.count // 2)) + 1)
        left = self.within + np.append(np.cumsum(steps[::-1])[::-1], 0)[taken]
        # Below a ten-thousandth of the residuals' range, a misfit is not worth more columns.
        fit = -self.count / 2 * np.log(left + 1e-8 * self.weights.sum())
        scores = fit - _CHARGE * taken * self.count / np.maximum(self.count - taken - 1, 1)
        used = max(int(np.argmax(scores >= scores.max() - 1)) - lines, 0)
        return float(scores.max()), used / wiggles / self._covered(smooth)
