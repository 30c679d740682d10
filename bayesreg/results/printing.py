"""What a printed result leaves out of its table: one line stands for each group or smooth."""

from collections.abc import Callable

import numpy as np

from bayesreg.answers.marginals import Marginals, described
from bayesreg.common.arrays import Integers
from bayesreg.specification.description import Description
from bayesreg.specification.priors.scales import ScalePrior
from bayesreg.specification.rows import Layout


def printed(
    layout: Layout, effective_parameters: Callable[[Integers], Marginals | None], prob: float
) -> tuple[Integers, list[str]]:
    """The columns that get a row each, and the lines that stand for the others."""
    shown, lines = np.zeros(len(layout.names), dtype=bool), {}
    shown[layout.plain] = True
    for curve in (curve for curves in layout.curves.values() for curve in curves):
        shown[curve.columns], lines[curve.label] = False, f"{len(curve.columns):,} columns"
        if count := effective_parameters(curve.columns):
            mean, _, lower, upper = described(count, prob)[:, 0]
            lines[curve.label] += (
                f", {mean:.1f} effective degrees of freedom ({lower:.1f} to {upper:.1f})"
            )
    lines |= {term.label: f"{len(term.levels):,} levels" for term in layout.groups}
    width = max(map(len, lines), default=0)
    return np.flatnonzero(shown), [f"{label:{width}}  {text}" for label, text in lines.items()]


def noise_lines(description: Description) -> list[str]:
    """A line for each way in which the noise is not constant and independent."""
    lines = []
    if not isinstance(description.noise, ScalePrior | None):
        lines.append(f"The noise is unequal: {description.noise!r}.")
    if description.correlation:
        lines.append(f"The noise is correlated: {description.correlation!r}.")
    return lines
