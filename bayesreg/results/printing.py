"""What a printed result leaves out of its table: one line stands for each group or smooth."""

from collections.abc import Callable

import numpy as np

from bayesreg.common.arrays import Integers
from bayesreg.common.limits import MAX_COLUMNS
from bayesreg.questions.marginals import Marginals, described
from bayesreg.specification.description import Description
from bayesreg.specification.noise.model import ArmaCorrelation, NoiseModel
from bayesreg.specification.priors.scales import ScalePrior
from bayesreg.specification.rows import Layout


def printed(
    layout: Layout, effective_parameters: Callable[[Integers], Marginals | None], prob: float
) -> tuple[Integers, list[str]]:
    """The columns that get a row each, and the lines that stand for the others."""

    def freedom(columns: Integers) -> str:
        if len(columns) > MAX_COLUMNS or not (count := effective_parameters(columns)):
            return ""
        mean, _, lower, upper = described(count, prob)[:, 0]
        return f", {mean:.1f} effective degrees of freedom ({lower:.1f} to {upper:.1f})"

    shown, lines = np.zeros(len(layout.names), dtype=bool), {}
    shown[layout.plain] = True
    for curve in (curve for curves in layout.curves.values() for curve in curves):
        shown[curve.columns] = False
        lines[curve.label] = f"{len(curve.columns):,} columns{freedom(curve.columns)}"
    for term in layout.groups:
        lines[term.label] = f"{len(term.levels):,} levels"
        if term.label in layout.pooled and len(term.effects) > 1:  # A smooth with shared=True.
            lines[term.label] += freedom(term.columns.ravel())
    width = max(map(len, lines), default=0)
    return np.flatnonzero(shown), [f"{label:{width}}  {text}" for label, text in lines.items()]


def noise_lines(description: Description, noise: NoiseModel) -> list[str]:
    """A line for each way in which the noise is not constant and independent."""
    lines = []
    if not isinstance(description.noise, ScalePrior | None):
        lines.append(f"The noise is unequal: {description.noise!r}.")
    if description.correlation:
        step = ""
        if isinstance(noise.correlation, ArmaCorrelation) and description.correlation.columns:
            step = f", in steps of {noise.correlation.grid}"
        lines.append(f"The noise is correlated: {description.correlation!r}{step}.")
    return lines
