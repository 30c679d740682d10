"""Fitting each smooth's knots and size to the rows.

A penalised spline stands for a curve with infinitely many wiggles, cut off where the rows can
show no more. To find that place, the curve's partial residuals are smoothed at several sizes, and
their scores are compared.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats, Integers
from bayesreg.common.factor import lengths, triangle
from bayesreg.errors import BayesregError
from bayesreg.specification.design.left_side import usable_rows
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.expressions import Scope, Smoothed
from bayesreg.specification.formula.parsing import Formula
from bayesreg.specification.formula.smooths import Crowding, Margin, OpenMargin, Smooth
from bayesreg.specification.moments import Moments
from bayesreg.specification.rows import Rows

MOST_ROWS = 40_000
_PILOT_COLUMNS = 600
_COARSE = 3  # Wiggles of each scale that the pilot always keeps.
_BINS = {1: 1024, 2: 32}  # Along each input, by the number of inputs.
_CHARGE = 1.5  # For a column. At Akaike's 1, noise of unequal size passes for wiggles.

_SIZES = {1: (10, 20, 40, 80, 160, 320, 640, 1000), 2: (5, 7, 10, 14, 20, 28, 40)}
_ALL_COLUMNS = 320  # The curves of one formula share these, unless they are of the usual size.
_CORRELATED_COLUMNS = 40  # Correlated noise passes for wiggles, and makes each column costly.
_QUICK_COLUMNS = 200
_FULL = 0.6  # The share of its wiggles in use, past which a smooth has no room to spare.

# Gains in log score: not worth a larger basis, worth leaving the usual size, worth a warning.
_SLIGHT, _CLEAR, _STRONG = 2.0, 5.0, 10.0
# How far the inputs are from even, as the mean log of the density that a warp gives them.
_UNEVEN, _CROWDED = 0.15, 0.7


@dataclass(frozen=True, eq=False)
class Subsample:
    """Complete rows. Of too many, the distinct ones with the lowest hashes, so that neither the
    rows' order nor their chunking changes which are kept."""

    table: pd.DataFrame
    repeats: Floats  # (N,): how many rows of the whole table each stands for.

    @classmethod
    def of(cls, chunk: pd.DataFrame, formula: Formula) -> "Subsample":
        table, counts = chunk[usable_rows(formula, chunk)], formula.counts
        return _thinned(table, table[counts].to_numpy() if counts else np.ones(len(table)))

    def merged(self, other: "Subsample") -> "Subsample":
        if self.table.empty or other.table.empty:
            return other if self.table.empty else self
        labels = {name: "category" for name, x in self.table.items() if x.dtype == "category"}
        table = pd.concat([self.table, other.table]).astype(labels)
        return _thinned(table, np.append(self.repeats, other.repeats))

    def weights(self, design: Design) -> Floats:
        return np.asarray(self.repeats * design.precisions(design.scope(self.table)[0]))

    @property
    def counts(self) -> Floats:
        """How many observations each row is worth. Once rows are left out, repeats add none."""
        return self.repeats if len(self.table) < MOST_ROWS else np.ones(len(self.table))


def _thinned(table: pd.DataFrame, repeats: Floats) -> Subsample:
    if len(table) < MOST_ROWS:
        return Subsample(table, repeats)
    hashes = pd.util.hash_pandas_object(table, index=False).to_numpy()
    _, first, which = np.unique(hashes, return_index=True, return_inverse=True)
    kept = np.sort(first[:MOST_ROWS])
    return Subsample(table.take(kept), np.bincount(which, repeats)[which[kept]])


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
    if not 0 < len(layout.fixed_columns) <= _PILOT_COLUMNS:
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


def fitted_smooths(design: Design, sample: Subsample) -> dict[str, Smooth]:
    """The smooths whose knots or size were left open, with those chosen for the rows."""
    most_columns = _most_columns(design)
    if design.formula.correlation:
        most_columns = min(most_columns, _CORRELATED_COLUMNS)
        # A sample of the rows is no series, so its noise is taken to be independent.
        design = replace(design, formula=replace(design.formula, correlation=None))
    scatters = scatters_at(design, pilot_coefficients(design, sample), sample)
    scope, fitted = design.scope(sample.table)[0], {}
    for call in (call for call in design.formula.smooths if call.transform.is_open):
        stated, own = call.transform, scatters[call.label]
        usual = replace(stated, span=design.smooth(call).span)  # With all its parts.
        largest = most_columns if stated.may_grow else 0
        candidates = [_sized(own, usual, largest, _CLEAR)[:2]]
        pairs = zip(call.arguments, usual.margins, strict=True)
        offers = [_warps(x.column(scope), margin) for x, margin in pairs if stated.span is None]
        # In doubt, crowded rows get crowded knots, and others get even ones.
        favour = _SLIGHT if any(unevenness > _CROWDED for unevenness, _ in offers) else -_SLIGHT
        for warps in filter(any, dict.fromkeys(zip(*(warps for _, warps in offers), strict=True))):
            score, smooth, _ = _sized(own, replace(usual, warps=warps), largest, _CLEAR)
            candidates.append((score + favour, smooth))
        fitted[call.label] = max(candidates, key=lambda candidate: round(candidate[0], 6))[1]
    return fitted


def refuse_outgrown_smooths(design: Design, sample: Subsample) -> None:
    """Later rows may show detail that a size chosen for the earlier ones cannot follow."""
    scatters = scatters_at(design, pilot_coefficients(design, sample), sample)
    for call in (call for call in design.formula.smooths if call.transform.may_grow):
        smooth = design.smooth(call)
        if size := needed_size(scatters[call.label], smooth, _most_columns(design)):
            raise BayesregError(
                f"{call.label} took the size {max(smooth.sizes)} from the earlier rows, and cannot "
                f"follow the detail in these. Fit from the start with its size stated, as n={size}."
            )


def _most_columns(design: Design) -> int:
    return _ALL_COLUMNS // max(sum(map(len, design.layout.curves.values())), 1)


def scatters_at(design: Design, w: Floats, sample: Subsample) -> dict[str, list[Scatter]]:
    """For each smooth, the partial residuals of each of its curves that has any rows."""
    return {
        label: [Scatter.of(each, sample) for each in levels.values() if len(each.values)]
        for label, levels in partial_residuals(design, w, sample.table).items()
    }


def needed_size(
    scatters: Sequence[Scatter], smooth: Smooth, most_columns: float = np.inf
) -> int | None:
    """A larger size for a smooth, if the rows speak strongly for one."""
    _, larger, gains = _sized(scatters, smooth, most_columns, _STRONG)
    return max(larger.sizes) if gains else None


def _sized(
    scatters: Sequence[Scatter], smooth: Smooth, most_columns: float, gain: float
) -> tuple[float, Smooth, bool]:
    """The score that its knots reach, the smooth at the size to take, and whether growing gains."""
    sizes = (n for n in _SIZES[smooth.dimensions] if n > max(smooth.sizes))
    trials, scores = [smooth], [_score(scatters, smooth)]
    for larger in (replace(smooth, n=n, means=None) for n in sizes):
        columns = prod(larger.sizes)
        # Large sizes are slow to try, so go on to them only while the score still rises.
        rising = _adequate(scores, _SLIGHT) == len(trials) - 1
        if columns > most_columns or (columns > _QUICK_COLUMNS and not rising):
            break
        if not any(each.supports(larger) for each in scatters):
            break
        trials.append(larger)
        scores.append(_score(scatters, larger))
    place = _adequate(scores, gain)
    score, share_used = scores[place]
    # A curve that uses most of its wiggles gets the next size, or its bands would be narrow.
    full = share_used > _FULL and place + 1 < len(trials)
    return score, trials[place + 1 if full else place], place > 0


def _score(scatters: Sequence[Scatter], smooth: Smooth) -> tuple[float, float]:
    """That of all the curves, and the greatest share of its wiggles that any of them uses."""
    each = np.reshape([scatter.smoothed(smooth) for scatter in scatters], (-1, 2))
    return float(each[:, 0].sum()), float(each[:, 1].max(initial=0))


def _adequate(trials: list[tuple[float, float]], gain: float) -> int:
    """The first, unless another gains so much: then the smallest that is nearly as good as any."""
    scores = np.array([score for score, _ in trials])
    if scores.max() < scores[0] + gain:
        return 0
    return int(np.argmax(scores >= scores.max() - _SLIGHT))


def _warps(x: Floats, margin: Margin) -> tuple[float, Sequence[Crowding | None]]:
    """How uneven x is, and two warps: the one that spreads it best, and the log of a skewed x."""
    if not isinstance(margin, OpenMargin):
        return 0.0, [None, None]
    low, length = margin.span[0], margin.span[1] - margin.span[0]
    # Distinct values, so that a heap of zeros does not draw the knots to where they are no use.
    u = np.quantile((np.unique(x) - low) / length, np.linspace(0, 1, 201))
    centres, widths = u[::10, None], np.geomspace(1e-9, 1, 61)
    distances = np.abs(u - centres)
    reach = np.arcsinh((1 - centres) / widths) + np.arcsinh(centres / widths)
    mean_log = np.log(np.hypot(widths[:, None], distances[:, None])).mean(axis=2)
    log_density = -mean_log - np.log(reach)
    # No narrower than a twentieth of the values, or each centre would be a spike on itself.
    log_density[widths < np.sort(distances, axis=1)[:, 10, None]] = -np.inf
    i, j = np.unravel_index(np.argmax(log_density.round(9)), log_density.shape)
    if not log_density[i, j] > _UNEVEN:
        return 0.0, [None, None]
    even = log = centres[i, 0], widths[j]
    if abs(centres[i, 0] - 0.5) > 0.4:
        log = (u[0], u[2] - u[0]) if centres[i, 0] < 0.5 else (u[-1], u[-1] - u[-3])
    warps = [(float(low + length * c), float(length * s)) for c, s in (even, log)]
    return float(log_density[i, j]), warps
