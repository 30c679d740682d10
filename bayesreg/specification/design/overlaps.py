"""Sharing out what several terms would otherwise each hold, such as the line in x + smooth(x).

An ordinary term keeps its columns. Among smooths, the simpler keeps what both have. Surfaces, and
smooths with by=, are centred so that the terms beside them keep their meaning.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from bayesreg.common.arrays import Floats, slices
from bayesreg.errors import BayesregError
from bayesreg.specification.design.sizing import Subsample
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.bases import BSplines, Poly, Polynomial, Spline
from bayesreg.specification.formula.expressions import Column, Expression, Smoothed, spelled
from bayesreg.specification.formula.parsing import Formula
from bayesreg.specification.formula.smooths import ColumnKinds, Smooth
from bayesreg.specification.formula.terms import Bar
from bayesreg.specification.formula.transform import Center

type _Signature = frozenset[tuple[str, str]]
"""Some columns, by what they are a product of: (input, "line"), (input, "wiggles") and so on."""

_HOLD_A_LINE = Center | Polynomial | Poly | Spline | BSplines
_KEEP_A_LINE = (np.positive, np.negative, np.add, np.subtract, np.multiply)
_ROWS_AT_ONCE = 8_192
_MOST_LEVELS = 30


def without_overlaps(design: Design) -> Design:
    """Leave each smooth only its own parts."""
    formula, placements = design.formula, dict(design.placements)
    held = {frozenset(_line(factor) for factor in term) for term in formula.terms}
    spanned = set(held)  # These include what the curves of all the levels add up to.
    for call in sorted(formula.smooths, key=lambda x: (bool(x.by), len(x.arguments), x.label)):
        smooth, by = design.smooth(call), call.by
        by_level = by is not None and by.label in design.codings
        multiplier = frozenset() if by is None else frozenset({_line(by)})
        # z times a curve needs the curve's level. Elsewhere that is the intercept, or + g.
        parts = smooth.all_parts[0 if by is not None and not by_level else 1 :]
        own = {part: _product(call, smooth, part) for part in parts}
        # Two curves in one input may differ in size or period, so each keeps its finest part.
        kept = [p for p in parts if own[p] | multiplier not in held or p == parts[-1]]
        departure = smooth.shared or (by_level and any(own[part] in spanned for part in kept))
        if not smooth.shared:
            held |= {own[part] | multiplier for part in kept}
            spanned |= {own[part] if by_level else own[part] | multiplier for part in kept}
        stated = None if kept == smooth.all_parts[1:] else tuple(kept)
        if stated or departure:
            placements[call.label] = replace(smooth, parts=stated, departure=departure)
    return replace(design, placements=placements)


def with_heights(formula: Formula, labelled: Collection[str]) -> Formula:
    """Add g, or (1 | g) if shared, beside each smooth(x, by=g) whose levels have no heights.

    The curves are centred, so without it every level would be forced to the same mean.
    """
    for call in formula.smooths:
        if call.by is None or call.by.label not in labelled:
            continue
        categories = [t for t in formula.terms if all(x.label in labelled for x in t)]
        with_height = {_line(x) for term in categories for x in term}
        intercepts = (bar.grouping for bar in formula.bars if () in bar.effects)
        with_height |= {_line(groups) for groups in intercepts if len(groups.arguments) == 1}
        if _line(call.by) in with_height:
            continue
        if call.transform.shared:
            formula = replace(formula, bars=(*formula.bars, Bar.of(((),), call.by.arguments, True)))
        else:
            place = formula.terms.index((call,))
            terms = (*formula.terms[:place], (call.by,), *formula.terms[place:])
            formula = replace(formula, terms=terms)
    return formula


def _line(factor: Expression) -> tuple[str, str]:
    """The input whose line, or whose levels, a factor holds."""
    holds = isinstance(factor, tree.Transformed) and isinstance(factor.transform, _HOLD_A_LINE)
    if holds or isinstance(factor, tree.Categorical):
        return _line(factor.arguments[0])
    if isinstance(factor, tree.Arithmetic) and len(factor.variables) == 1:
        divided = factor.function is np.divide and factor.variables[0] is factor.arguments[0]
        if factor.function in _KEEP_A_LINE or divided:  # Like I(year - 2015).
            return _line(factor.variables[0])
    return factor.label, "line"


def _product(call: Smoothed, smooth: Smooth, part: ColumnKinds) -> _Signature:
    factors = []
    for x, name, margin in zip(call.arguments, part, smooth.margins, strict=True):
        if name == "line":
            # A warped line is not x's own, nor that of a smooth warped otherwise.
            warp = getattr(margin, "warp", None)
            factors.append(_line(x) if warp is None else (x.label, f"line {warp}"))
        elif name == "wiggles":
            factors.append((x.label, f"wiggles {getattr(margin, 'period', '')}"))
    return frozenset(factors)


def with_centred_smooths(design: Design, sample: Subsample) -> Design:
    """Give each such smooth mean zero over the rows, unless its own columns hold its height.

    The coefficients of g, beside smooth(x, by=g), are then the levels' heights. Where span= or
    period= places the smooth, the mean is over that instead, so that fits still merge. A plain
    smooth(x) is not centred: programs rely on the meaning of its intercept.
    """
    placements = dict(design.placements)
    for call in design.formula.smooths:
        smooth = design.smooth(call)
        if (call.by is None and smooth.dimensions == 1) or smooth.all_parts[0] in smooth.kept_parts:
            continue
        if call.transform.placed:
            count = 2_000 if smooth.dimensions == 1 else 64
            axes = [margin.at((np.arange(count) + 0.5) / count) for margin in smooth.margins]
            inputs, weights = [x.ravel() for x in np.meshgrid(*axes)], np.ones(count ** len(axes))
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
            placements[call.label] = replace(design.smooth(call), by_origin=origin)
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
