"""Warnings about groups and smooths that the rows cannot inform, or that may not be meant."""

from collections.abc import Iterator

import numpy as np

from bayesreg.errors import UninformedTermWarning, warn
from bayesreg.exact.summary.cells import Cells
from bayesreg.questions.smooths import level_name
from bayesreg.results.fit import Fit
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.expressions import spelled
from bayesreg.specification.rows import GroupRows


def warn_of_terms(fit: Fit) -> None:
    if isinstance(fit.design, Design) and fit.rows_used:
        of_curves = *_of_curves_by_level(fit.design), *_of_numbered_levels(fit, fit.design)
        for message in (*_of_groups(fit, fit.design), *of_curves):
            warn(message, UninformedTermWarning)


def _of_groups(fit: Fit, design: Design) -> Iterator[str]:
    cells, resolved = fit.row_summary.cells, fit.resolved_priors
    labels = {bar.label for bar in design.formula.bars}
    learned = {int(block.columns[0]) for block in resolved.blocks if block.hyperparameters}
    for group in cells.rows.groups if cells else ():
        term = group.term
        if not (cells and term.label in labels and term.start in learned):
            continue
        if len(term.levels) == 1:
            yield (
                f"{term.factor} has only one level, so the rows cannot tell how much its levels "
                f"vary: the sds of {term.label} are those of its prior, and they widen the other "
                "terms' intervals. Leave the term out, or add rows from other levels."
            )
        elif term.effects[0] != "Intercept":
            continue
        elif len(term.levels) == fit.rows_used:
            alike = not (fit.description.weights or resolved.noise.shape_parameters)
            if alike and resolved.noise.sigma:
                yield (
                    f"Each level of {term.factor} has one row, so the rows cannot tell "
                    f"{term.label} from the noise. Only the prior divides the spread between them. "
                    "Leave the term out, or state the noise with noise=Known(sd=…)."
                )
        else:
            for effect in _constant_within_levels(group, cells):
                yield (
                    f"{effect} never changes within a level of {term.factor}, so the rows show no "
                    f"level's own slope, and {term.label} learns only whether the levels' spread "
                    f"changes with it. Take it out from left of the bar, and keep it as a term."
                )


def _constant_within_levels(group: GroupRows, cells: Cells) -> Iterator[str]:
    """The effects, other than the intercept, that are a multiple of it within each level."""
    known = group.codes >= 0
    codes, values = group.codes[known], (cells.root_weights[:, None] * group.values)[known]
    ones = values[:, 0]
    totals = np.bincount(codes, ones**2)[codes]
    for effect, x in zip(group.term.effects[1:], values.T[1:], strict=True):
        within = x - ones * np.bincount(codes, ones * x)[codes] / np.where(totals > 0, totals, 1)
        if np.linalg.norm(within) <= 1e-12 * np.linalg.norm(x):
            yield effect


def _of_curves_by_level(design: Design) -> Iterator[str]:
    formula = design.formula
    factors = [*(x for term in formula.terms for x in term), *(b.grouping for b in formula.bars)]
    sources = (x.arguments if isinstance(x, tree.Categorical) else (x,) for x in factors)
    with_means = {x.label for each in sources for x in each}
    for call in formula.smooths:
        if call.by and (name := level_name(design, call)) and name not in with_means:
            source = spelled((call.by.arguments or (call.by,))[0])
            term = f"(1 | {source})" if call.transform.shared else spelled(call.by)
            yield (
                f"The curves of {call.label} have no heights of their own, so every level of "
                f"{name} is forced to about the same mean. Add {term} to the formula."
            )


def _of_numbered_levels(fit: Fit, design: Design) -> Iterator[str]:
    """smooth(x, by=code) multiplies one curve by the code, which is seldom what was meant."""
    smooths, summary = design.formula.smooths, fit.row_summary
    common = {x.label for call in smooths if call.by is None for x in call.arguments}
    for call in smooths:
        if not isinstance(call.by, tree.Column) or call.by.label in design.codings:
            continue
        if summary.input_sums is None or common >= {x.label for x in call.arguments}:
            continue
        place, by = design.numeric_inputs.index(call.by.label), spelled(call.by)
        low, high, total = summary.low[place], summary.high[place], summary.input_sums[place]
        if low in (0, 1) and high > low and high.is_integer() and total.is_integer():
            yield (
                f"{by} holds the numbers {low:.0f} to {high:.0f}, so {call.label} is one curve "
                f"multiplied by them. For a curve at each level, write C({by}) in place of {by}, "
                f"throughout the formula. If you do mean the product, write by=I({by})."
            )
