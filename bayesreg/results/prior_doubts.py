"""Warnings about priors that decide more than the user is likely to expect."""

import numpy as np

from bayesreg.errors import PriorWarning, warn
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.parsing import spelled
from bayesreg.specification.resolved import ResolvedModel


def warn_of_pooling_towards_a_baseline(design: AnyDesign, resolved: ResolvedModel) -> None:
    """A learned scale on differences from one level shrinks all the others towards that level."""
    if not isinstance(design, Design) or not resolved.learned:
        return
    layout = design.layout
    learned = np.concatenate([block.columns for block in resolved.learned])
    for term in design.formula.terms:
        label = tree.term_label(term)
        columns = layout.terms[label]
        if label in layout.pooled or not len(columns) or not np.isin(columns, learned).all():
            continue
        categories = [factor for factor in term if factor.label in design.codings]
        treated = [f for f in categories if f"{f.label}[T." in layout.names[columns[-1]]]
        if not any(len(design.codings[factor.label].seen) > 2 for factor in treated):
            continue
        inputs = (f.arguments[0] if isinstance(f, tree.Categorical) else f for f in categories)
        groups = ":".join(map(spelled, inputs))
        effect = ":".join(spelled(factor) for factor in term if factor not in categories)
        bar = f"{effect} + (0 + {effect} || {groups})" if effect else f"(1 | {groups})"
        warn(
            f"{label} holds differences from the baseline level, so a learned scale pulls the "
            "other levels towards that one, and the terms below it describe the baseline rather "
            f"than the average. To treat the levels alike, write {bar} in its place, and take "
            "it out of prior=.",
            PriorWarning,
        )
