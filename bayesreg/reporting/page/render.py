"""The page. The templates hold its fixed prose and lay out its tables; this gives them the rest."""

import platform
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

import bayesreg
from bayesreg.advice.spelling import in_python
from bayesreg.checks.findings import CAUTIONS, in_words
from bayesreg.common import display
from bayesreg.common.arrays import Floats, Integers
from bayesreg.errors import BayesregError
from bayesreg.plots.sections import Section, terms_reading
from bayesreg.questions.inputs import columns_read
from bayesreg.questions.parameters import summary_of
from bayesreg.reporting.context import Context
from bayesreg.reporting.effects import charted, inputs_of
from bayesreg.reporting.page import diagnostics, figures
from bayesreg.reporting.page.panels import styled
from bayesreg.reporting.topics import Topics, topics_of
from bayesreg.reporting.wording import percentages
from bayesreg.results.printing import response_lines
from bayesreg.specification.formula.expressions import term_label
from bayesreg.tables.repeats import files_of
from bayesreg.verification.health import MAX_RHAT, MIN_ESS

_LIBRARIES = ["PyMC", "nutpie", "ArviZ", "NumPy", "SciPy", "pandas", "formulaic", "Matplotlib"]
_MOST_SHOWN, _MOST_FOLDED = 30, 100  # Coefficients.

_TEMPLATES = Environment(
    loader=PackageLoader("bayesreg.reporting.page", "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
)
_TEMPLATES.globals |= {"CAUTIONS": CAUTIONS, "MAX_RHAT": MAX_RHAT, "MIN_ESS": MIN_ESS}
_TEMPLATES.filters |= {
    "in_words": in_words,
    "percentages": percentages,
    "in_python": in_python,
    "to_spread": display.to_spread,
    "number": lambda value, pattern=",": format(value, pattern) if np.isfinite(value) else "–",
}


def render(context: Context, warnings: tuple[str, ...], title: str | None) -> str:
    leading, folded = topics_of(context)
    with styled():
        learned = _illustrated(context, leading, first=True), _illustrated(context, folded)
        charts: dict[str, Any] = {
            "autocorrelation": figures.autocorrelation(context),
            "residuals": figures.residuals(context),
            "predictive": diagnostics.predictive(context),
            "priors": diagnostics.prior_and_posterior(context),
            "densities": diagnostics.densities(context),
        }
        charts["traces"], charts["ranks"] = diagnostics.chains(context)
    nuisances = {name for effect in folded.effects for name in inputs_of(effect)}
    shown = np.setdiff1d(context.readable, _columns_of(context, nuisances))[:_MOST_SHOWN]
    others = np.setdiff1d(np.arange(len(context.sampled.names)), shown)[:_MOST_FOLDED]
    estimates = _estimates(context, np.r_[shown, others])
    is_folded = np.isin(np.arange(len(estimates)), len(shown) + np.arange(len(others)))
    versions = {"bayesreg": bayesreg.__version__, "Python": platform.python_version()}
    return _TEMPLATES.get_template("page.html").render(
        context=context,
        warnings=warnings,
        # The files' folders are the user's own business.
        files=[file.path.name for file in files_of(context.source)] if context.source else [],
        title=title,
        leading=learned[0],
        nuisances=learned[1],
        shares=_shares(context),
        response_lines=response_lines(context.posterior),
        charts=charts,
        estimates=estimates[~is_folded],
        folded=estimates[is_folded],
        loo=context.residuals.loo,
        health=diagnostics.slowest_first(context.health),
        tests=_nearest_to_failing(context.verdict.table) if context.verdict else [],
        versions=versions | {name: version(name) for name in _LIBRARIES},
    )


def _illustrated(context: Context, topics: Topics, *, first: bool = False) -> dict[str, Any]:
    """Some topics with their charts, and what the reader needs to know of those."""
    drawn, meta = charted(topics.effects), context.is_meta_analysis
    panels = figures.of_effects(context, drawn, wide=first and not context.focus)
    by_survival = any(panel.kind == "survival" for panel in panels)
    if first and context.is_lifetime and not (by_survival or context.focus):
        panels.insert(0, figures.survival(context, None))
    for each in topics.effects[::-1] if first and context.focus else ():
        if isinstance(each, Section) and each.levels is not None and len(each.levels) <= 4:
            panels.insert(0, figures.differences(context, each))
    by_row = first and not (panels or meta or context.focus)
    return {
        "topics": topics,
        "panels": [figures.by_row(context)] if by_row else panels,
        "sections": [each for each in drawn if isinstance(each, Section)],
        "forest": [figures.forest(context)] if meta and first else [],
        "groups": figures.groups(context, topics.groups[meta:]),
    }


def _shares(context: Context) -> dict[str, Floats]:
    """A meta-analysis has I² instead."""
    with suppress(BayesregError):  # There are no groups, or none with a common variance.
        if not context.is_meta_analysis:
            table = context.result.variance_shares()[["lower", "mean", "upper"]]
            names = [*(f"Between levels of {name}" for name in table.index[:-1]), "Between rows"]
            return dict(zip(names, table.to_numpy(), strict=True))
    return {}


def _columns_of(context: Context, inputs: set[str]) -> list[int]:
    """Those of the terms that read none but these inputs."""
    terms = terms_reading(context.design, *inputs) if inputs else []
    own = (term_label(term) for term in terms if columns_read(term) <= inputs)
    return [column for label in own for column in context.design.layout.terms[label]]


def _estimates(context: Context, columns: Integers) -> pd.DataFrame:
    """The summary by each method, side by side."""
    posteriors = {"Exact": context.posterior, "MCMC": context.sampled}
    sides = list(posteriors) if context.fit else ["MCMC"]
    tables = {side: summary_of(posteriors[side], columns, 0.95) for side in sides}
    return pd.concat(tables, axis="columns", join="inner")


def _nearest_to_failing(tests: pd.DataFrame) -> pd.DataFrame:
    return tests.iloc[np.argsort(-(tests["z"].abs() / tests["limit"]).to_numpy(), kind="stable")]
