"""A printed result: a table in which one line stands for each group or smooth."""

import numpy as np
import pandas as pd

from bayesreg.common import display
from bayesreg.common.arrays import Integers
from bayesreg.common.limits import MAX_COLUMNS
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import described
from bayesreg.questions.parameters import heterogeneity, is_meta_analysis, summary_of
from bayesreg.specification.description import Description
from bayesreg.specification.noise.model import ArmaCorrelation, NoiseModel
from bayesreg.specification.priors.scales import ScalePrior


def display_parts(posterior: Posterior, prob: float = 0.95) -> display.Parts:
    """A title, a table of text, lines to go below it, and the priors."""
    description, summary = posterior.description, posterior.row_summary
    fitted = display.fitted_to(description.formula, summary.rows, summary.dropped)
    title = f"{posterior.title} of {fitted}, with {100 * prob:g}% intervals"
    shown, lines = _columns_and_lines(posterior, prob)
    lines += _noise_lines(description, posterior.resolved.noise) + response_lines(posterior)
    if is_meta_analysis(posterior):
        lines += _heterogeneity_lines(heterogeneity(posterior, prob))
    table = display.rounded(summary_of(posterior, shown, prob))
    return title, table, lines + posterior.method, posterior.resolved.described()


def _columns_and_lines(posterior: Posterior, prob: float) -> tuple[Integers, list[str]]:
    """The columns that get a row each, and the lines that stand for the others."""

    def freedom(columns: Integers) -> str:
        if len(columns) > MAX_COLUMNS or not (count := posterior.effective_parameters(columns)):
            return ""
        mean, _, lower, upper = described(count, prob)[:, 0]
        return f", {mean:.1f} effective degrees of freedom ({lower:.1f} to {upper:.1f})"

    layout = posterior.design.layout
    shown, lines = np.zeros(len(layout.names), dtype=bool), {}
    shown[layout.fixed_columns] = True
    for curve in (curve for curves in layout.curves.values() for curve in curves):
        shown[curve.columns] = False
        lines[curve.label] = f"{len(curve.columns):,} columns{freedom(curve.columns)}"
    for term in layout.groups:
        lines[term.label] = f"{len(term.levels):,} levels"
        if term.label in layout.pooled:  # A smooth with shared=True.
            lines[term.label] += freedom(term.columns.ravel())
    width = max(map(len, lines), default=0)
    return np.flatnonzero(shown), [f"{label:{width}}  {text}" for label, text in lines.items()]


def response_lines(posterior: Posterior) -> list[str]:
    """What the coefficients act on, and how many rows of each kind censoring leaves."""
    likelihood, formula = posterior.resolved.likelihood, posterior.design.formula
    subject = likelihood.link_subject(formula.response.label if formula else "t")
    link = likelihood.link_function.name
    lines = [] if likelihood.has_noise else [f"The coefficients act on the {link} of {subject}."]
    if posterior.resolved.censored:
        response = posterior.fitted_rows(None).response
        below, above = np.isinf(response.bounds)
        kinds = {
            "observed": ~response.censored,
            "left-censored (at most a limit)": below,
            "right-censored (at least a limit)": above,
            "known within an interval": response.censored & ~below & ~above,
        }
        counted = (f"{response.n_rows @ x:,.0f} {kind}" for kind, x in kinds.items() if x.any())
        lines.append(f"Rows: {', '.join(counted)}.")
    return lines


def _heterogeneity_lines(table: pd.DataFrame) -> list[str]:
    mean, _, lower, upper = table.loc["I2"]
    lines = [f"I² is {mean:.0%} ({lower:.0%} to {upper:.0%})."] if np.isfinite(mean) else []
    if "new study" in table.index:
        mean, _, lower, upper = display.rounded(table).loc["new study"]
        lines.append(f"The true effect in a new study is {mean} ({lower} to {upper}).")
    return lines


def _noise_lines(description: Description, noise: NoiseModel) -> list[str]:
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
