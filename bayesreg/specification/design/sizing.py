"""Fitting each smooth's knots and size to the rows.

A penalised spline stands for a curve with infinitely many wiggles, cut off where the rows can
show no more. To find that place, the curve's partial residuals are smoothed at several sizes, and
their scores are compared.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError
from bayesreg.specification.design.partial_residuals import (
    Scatter,
    partial_residuals,
    pilot_coefficients,
)
from bayesreg.specification.design.subsample import Subsample
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.smooths import Crowding, Margin, OpenMargin, Smooth

_SIZES = {1: (10, 20, 40, 80, 160, 320, 640, 1000), 2: (5, 7, 10, 14, 20, 28, 40)}
_ALL_COLUMNS = 320  # The curves of one formula share these, unless they are of the usual size.
_CORRELATED_COLUMNS = 40  # Correlated noise passes for wiggles, and makes each column costly.
_QUICK_COLUMNS = 200
_FULL = 0.6  # The share of its wiggles in use, past which a smooth has no room to spare.

# Gains in log score: not worth a larger basis, worth leaving the usual size, worth a warning.
_SLIGHT, _CLEAR, _STRONG = 2.0, 5.0, 10.0
# How far the inputs are from even, as the mean log of the density that a warp gives them.
_UNEVEN, _CROWDED = 0.15, 0.7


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
