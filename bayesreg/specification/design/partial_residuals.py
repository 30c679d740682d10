"""Partial residuals, the response less every term but one curve, and how well smooths fit them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats, Integers
from bayesreg.common.factor import lengths, triangle
from bayesreg.specification.design.subsample import Subsample
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.expressions import Scope, Smoothed
from bayesreg.specification.formula.smooths import Smooth
from bayesreg.specification.moments import Moments
from bayesreg.specification.rows import Rows

_MOST_COLUMNS = 600
_COARSE = 3  # Wiggles of each scale that the pilot always keeps.
_BINS = {1: 1024, 2: 32}  # Along each input, by the number of inputs.
_CHARGE = 1.5  # For a column. At Akaike's 1, noise of unequal size passes for wiggles.


class PartialResiduals(NamedTuple):
    """One curve plus the residuals, at the rows that it applies to."""

    inputs: list[Floats]
    values: Floats
    weights: Floats
    places: Integers  # Among the complete rows.


def partial_residuals(
    design: Design, w: Floats, table: pd.DataFrame
) -> dict[str, dict[str | None, PartialResiduals]]:
    """By smooth and level, at the coefficients w (M,). The levels of a shared smooth are not
    told apart: it has the plain residuals, under None."""
    scope, calls = design.scope(table)[0], design.formula.smooths
    others = np.tile(w, (len(calls), 1))
    for place, call in enumerate(calls):
        for curve in design.layout.curves.get(call.label, ()):
            others[place, curve.columns] = 0
    partial = np.hstack([x.less_offset - x.curve(others) for x in _working_rows(design, table)])
    weights = design.precisions(scope)
    found: dict[str, dict[str | None, PartialResiduals]] = {call.label: {} for call in calls}
    for call, values in zip(calls, partial, strict=True):
        inputs = [x.column(scope) for x in call.arguments]
        for level, by in _multipliers(design, call, scope).items():
            own = np.flatnonzero(by**2 > 0)
            found[call.label][level] = PartialResiduals(
                [x[own] for x in inputs], values[own] / by[own], (weights * by**2)[own], own
            )
    return found


def pilot_coefficients(design: Design, sample: Subsample) -> Floats:
    """A rough w (M,), by least squares on the fixed columns, or zero if they are too many.

    Fine wiggles within two standard errors of zero are left out, or curves in related inputs
    would each seem to have the detail that the other cancels.
    """
    layout, w = design.layout, np.zeros(len(design.layout.names))
    if not 0 < len(layout.fixed_columns) <= _MOST_COLUMNS:
        return w
    pieces = _working_rows(design, sample.table)
    table = np.vstack([np.column_stack([rows.fixed_phi, rows.less_offset]) for rows in pieces])
    moments = Moments.of_columns(table, sample.weights(design))  # Centring is the intercept.
    sd = np.where(moments.sd > 0, moments.sd, 1)
    standard = moments.centred / (sd * np.sqrt(moments.total_weight))
    products = standard.T @ standard
    gram, target = products[:-1, :-1] + 1e-9 * np.eye(len(sd) - 1), products[:-1, -1]

    inverse = np.linalg.inv(gram)
    whole = inverse @ target
    noise = (1 - whole @ target) / max(sample.counts.sum() - len(whole), 1)
    curves = (curve for each in layout.curves.values() for curve in each)
    fine = [j for curve in curves for columns in curve.scales.values() for j in columns[_COARSE:]]
    kept = ~np.isin(layout.fixed_columns, fine) | (whole**2 > 4 * noise * np.diag(inverse))
    solved = np.linalg.solve(gram[np.ix_(kept, kept)], target[kept])
    w[layout.fixed_columns[kept]] = solved * sd[-1] / sd[:-1][kept]
    return w


def _working_rows(design: Design, table: pd.DataFrame) -> Iterator[Rows]:
    """The rows, with their response roughly on the link's scale."""
    for rows, _ in design.encode(table, response=True):
        yield rows.responding(design.likelihood.rough_eta(rows.response))


def _multipliers(design: Design, call: Smoothed, scope: Scope) -> dict[str | None, Floats]:
    """What each curve of a smooth is multiplied by, row by row."""
    if call.by is None or call.transform.shared:
        return {None: np.ones(len(scope.index))}
    if (coding := design.codings.get(call.by.label)) is None:
        return {None: call.by.column(scope) - design.smooth(call).by_origin}
    codes = coding.codes(call.by.labels(scope), call.by.label, scope.index)
    return {level: (codes == code).astype(float) for code, level in enumerate(coding.seen)}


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
