"""Centring the curves of smooth(x, by=g), so that the coefficients of g are their heights."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.specification.design.table import Design, complete_scope
from bayesreg.specification.formula.expressions import Smoothed
from bayesreg.specification.formula.smooths import Smooth
from bayesreg.specification.source import Source

_ROWS_AT_ONCE = 8_192


def with_centred_smooths(design: Design, source: Source) -> Design:
    """Give each smooth with by= mean zero over the rows, unless its own columns hold its height.

    Where span= or period= places it, the mean is over that instead, so that fits still merge.
    """
    placements = dict(design.placements)
    for call in design.formula.smooths:
        smooth = design.structure.smooth(call)
        if call.by is None or smooth.all_parts[0] in smooth.kept_parts:
            continue
        if call.transform.placed:
            means = _even_means(smooth)
        else:
            wanted = design.wanted(design.formula.wanted)
            sums = source.reduce(wanted, partial(_sums, design, call), np.add)
            means = sums[1:] / sums[0]
        # Rounded, so that they are the same on every machine.
        placements[call.label] = replace(smooth, means=tuple(means.round(9).tolist()))
    return replace(design, placements=placements)


def _even_means(smooth: Smooth) -> Floats:
    count = 2_000 if smooth.dimensions == 1 else 64
    axes = [margin.at((np.arange(count) + 0.5) / count) for margin in smooth.margins]
    return np.asarray(smooth(*(x.ravel() for x in np.meshgrid(*axes))).mean(axis=0))


def _sums(design: Design, call: Smoothed, chunk: pd.DataFrame) -> Floats:
    """The sum of the row weights, and then the weighted sum of each column."""
    sums = np.zeros(1 + design.shapes[call.label][0])
    for start in range(0, len(chunk), _ROWS_AT_ONCE):
        scope = complete_scope(chunk.iloc[start : start + _ROWS_AT_ONCE], design.placements)[0]
        weights = scope.columns.get(design.formula.weights or "", np.ones(len(scope.index)))
        sums += np.append(weights.sum(), weights @ call.numbers(scope))
    return sums
