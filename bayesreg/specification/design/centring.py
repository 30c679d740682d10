"""Centring surfaces, and smooths with by=, so that the terms beside them keep their meaning."""

from dataclasses import replace

import numpy as np

from bayesreg.common.arrays import Floats, slices
from bayesreg.errors import BayesregError
from bayesreg.specification.design.subsample import Subsample
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.expressions import Column, Smoothed, spelled
from bayesreg.specification.formula.smooths import Smooth

_ROWS_AT_ONCE = 8_192
_MOST_LEVELS = 30


def with_centred_smooths(design: Design, sample: Subsample) -> Design:
    """Give each such smooth mean zero over the rows, unless its own columns hold its height.

    The coefficients of g, beside smooth(x, by=g), are then the levels' heights. Where span= or
    period= places the smooth, the mean is over that instead, so that fits still merge. A plain
    smooth(x) is not centred: programs rely on the meaning of its intercept.
    """
    placements = dict(design.placements)
    for call in design.formula.smooths:
        smooth = design.structure.smooth(call)
        if (call.by is None and smooth.dimensions == 1) or smooth.all_parts[0] in smooth.kept_parts:
            continue
        if call.transform.placed:
            inputs, weights = _even_points(smooth)
        else:
            scope = design.scope(sample.table)[0]
            inputs, weights = [x.column(scope) for x in call.arguments], sample.weights(design)
        parts = slices(len(weights), _ROWS_AT_ONCE)
        sums = [weights[some] @ smooth(*(x[some] for x in inputs)) for some in parts]
        means = np.sum(sums, axis=0) / weights.sum()
        # Rounded, so that they are the same on every machine.
        placements[call.label] = replace(smooth, means=tuple(means.round(9).tolist()))
    return replace(design, placements=placements)


def with_centred_multipliers(design: Design, sample: Subsample) -> Design:
    """Measure z from its mean in smooth(x) + smooth(x, by=z), unless span= or period= places it.

    For a z like a year, the two curves would otherwise have to cancel to many digits, and their
    priors would flatten both.
    """
    formula, placements = design.formula, dict(design.placements)
    common = {_inputs(call) for call in formula.smooths if not (call.by or call.transform.period)}
    for call in formula.smooths:
        if call.by is None or call.by.label in design.codings:
            continue
        z = call.by.column(design.scope(sample.table)[0])
        if _inputs(call) not in common:
            _refuse_numbered_levels(call, z)
        elif () in formula.terms and not call.transform.placed:
            origin = float(f"{np.average(z, weights=sample.repeats):.13g}")
            placements[call.label] = replace(design.structure.smooth(call), by_origin=origin)
    return replace(design, placements=placements)


def _refuse_numbered_levels(call: Smoothed, z: Floats) -> None:
    """Multiplying a curve by 0, 1, 2 is seldom what was meant, and gives level 0 no curve."""
    values = np.unique(z)
    whole = 1 < len(values) <= _MOST_LEVELS and values[0] in (0, 1) and not (values % 1).any()
    if whole and isinstance(call.by, Column):
        by = spelled(call.by)
        raise BayesregError(
            f"{by} holds the numbers {values[0]:.0f} to {values[-1]:.0f}, so {call.label} can be "
            f"read in two ways. For a curve at each level, write C({by}) in place of {by}, "
            f"throughout the formula. For one curve that is multiplied by them, write by=I({by})."
        )


def _inputs(call: Smoothed) -> frozenset[str]:
    return frozenset(x.label for x in call.arguments)


def _even_points(smooth: Smooth) -> tuple[list[Floats], Floats]:
    count = 2_000 if smooth.dimensions == 1 else 64
    axes = [margin.at((np.arange(count) + 0.5) / count) for margin in smooth.margins]
    return [x.ravel() for x in np.meshgrid(*axes)], np.ones(count**smooth.dimensions)
