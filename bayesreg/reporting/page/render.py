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
from bayesreg.checks.findings import CAUTIONS
from bayesreg.common import display
from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError, in_words
from bayesreg.plots.sections import terms_reading
from bayesreg.posterior.inputs import columns_read
from bayesreg.questions.parameters import summary_of
from bayesreg.reporting.context import Context, Report
from bayesreg.reporting.page import diagnostics, figures
from bayesreg.reporting.page.panels import styled
from bayesreg.reporting.sentences import percentages
from bayesreg.reporting.topics import topics_of
from bayesreg.results.printing import response_lines
from bayesreg.specification.formula.expressions import term_label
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


def render(context: Context, report: Report, title: str | None, files: list[str]) -> str:
    (leading, folded), health = topics_of(context), report._health.table
    health = health.assign(ess=health[["ess_bulk", "ess_tail"]].fillna(0).min(axis=1))
    health = health.sort_values("ess", kind="stable")
    with styled():
        for topics in (leading, folded):
            topics.panels = figures.of_topics(context, topics, leading=topics is leading)
            topics.group_panels = figures.groups(context, topics)
        charts: dict[str, Any] = {
            "autocorrelation": list(figures.autocorrelation(context, report.findings)),
            "residuals": figures.residuals(context, report.findings),
            "predictive": diagnostics.predictive(context),
            "priors": diagnostics.prior_and_posterior(context),
            "densities": diagnostics.densities(context),
        }
        charts["traces"], charts["ranks"] = diagnostics.chains(context, health.index)
    nuisances = {name for effect in folded.effects for name in effect.inputs}
    shown = np.setdiff1d(context.readable, _columns_of(context, nuisances))[:_MOST_SHOWN]
    others = np.setdiff1d(np.arange(len(context.sampled.names)), shown)[:_MOST_FOLDED]
    sides = {"Fit": context.posterior} if context.fit else {}
    sides["MCMC"] = context.sampled
    summaries = {side: summary_of(x, np.r_[shown, others], 0.95) for side, x in sides.items()}
    estimates = pd.concat(summaries, axis="columns", join="inner")
    is_folded = np.isin(np.arange(len(estimates)), len(shown) + np.arange(len(others)))
    tests = report.verdict.table if report.verdict else pd.DataFrame(columns=["z", "limit"])
    tests = tests.iloc[np.argsort(-(tests["z"].abs() / tests["limit"]).to_numpy(), kind="stable")]
    versions = {"bayesreg": bayesreg.__version__, "Python": platform.python_version()}
    return _TEMPLATES.get_template("page.html").render(
        context=context,
        report=report,
        files=files,
        title=title,
        leading=leading,
        nuisances=folded,
        shares=_shares(context),
        response_lines=response_lines(context.posterior),
        charts=charts,
        estimates=estimates[~is_folded],
        folded=estimates[is_folded],
        loo=context.residuals.loo,
        health=health,
        tests=tests,
        versions=versions | {name: version(name) for name in _LIBRARIES},
    )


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
