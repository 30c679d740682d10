"""Sharing out what several terms would otherwise each hold, such as the line in x + smooth(x).

An ordinary term keeps its columns. Among smooths, the simpler keeps what both have.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.bars import Bar
from bayesreg.specification.formula.bases import Polynomial, Spline
from bayesreg.specification.formula.expressions import Expression
from bayesreg.specification.formula.parsing import Formula
from bayesreg.specification.formula.smooths import ColumnKinds, Smooth
from bayesreg.specification.formula.standard import BSplines, Center, Poly
from bayesreg.specification.formula.transform import Transform

type _Signature = frozenset[tuple[str, str]]
"""Some columns, by what they are a product of: (input, "line"), (input, "wiggles") and so on."""

_HOLD_A_LINE = Center | Polynomial | Poly | Spline | BSplines
_KEEP_A_LINE = (np.positive, np.negative, np.add, np.subtract, np.multiply)


def without_overlaps(
    formula: Formula, placements: Mapping[str, Transform], labelled: Collection[str]
) -> dict[str, Smooth]:
    """The smooths that change, with only their own parts. `labelled` factors hold labels."""
    held = {frozenset(_line(factor) for factor in term) for term in formula.terms}
    spanned = set(held)  # These include what the curves of all the levels add up to.
    separate = {}
    for call in sorted(formula.smooths, key=lambda x: (bool(x.by), len(x.arguments), x.label)):
        smooth, by = placements.get(call.label, call.transform), call.by
        assert isinstance(smooth, Smooth)
        by_level = by is not None and by.label in labelled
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
            separate[call.label] = replace(smooth, parts=stated, departure=departure)
    return separate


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
    varying = [x for x in factor.arguments if not isinstance(x, tree.Constant)]
    function = getattr(factor, "function", None)
    divided = function is np.divide and varying[0] is factor.arguments[0]
    if len(varying) == 1 and (function in _KEEP_A_LINE or divided):  # Like I(year - 2015).
        return _line(varying[0])
    return factor.label, "line"


def _product(call: tree.Smoothed, smooth: Smooth, part: ColumnKinds) -> _Signature:
    factors = []
    for x, name, margin in zip(call.arguments, part, smooth.margins, strict=True):
        if name == "line":
            # A warped line is not x's own, nor that of a smooth warped otherwise.
            warp = getattr(margin, "warp", None)
            factors.append(_line(x) if warp is None else (x.label, f"line {warp}"))
        elif name == "wiggles":
            factors.append((x.label, f"wiggles {getattr(margin, 'period', '')}"))
    return frozenset(factors)
