"""The page. The templates hold its fixed prose and lay out its tables; this gives them the rest."""

import platform
from importlib.metadata import version

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

import bayesreg
from bayesreg.advice.spelling import in_python
from bayesreg.checks.findings import CAUTIONS, in_words
from bayesreg.common import display
from bayesreg.common.arrays import Integers
from bayesreg.plots.sections import Section
from bayesreg.questions.parameters import summary_of
from bayesreg.reporting.context import Context
from bayesreg.reporting.effects import charted, effects_of
from bayesreg.reporting.page import diagnostics, figures
from bayesreg.reporting.page.panels import styled
from bayesreg.reporting.sentences import paragraphs, shares_of_variance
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
    "in_python": in_python,
    "to_spread": display.to_spread,
    "number": lambda value, pattern=",": format(value, pattern) if np.isfinite(value) else "–",
}


def render(context: Context, warnings: tuple[str, ...]) -> str:
    effects, left_out = effects_of(context)
    drawn = charted(effects)
    with styled():
        curves = [figures.effect(context, each, wide=len(drawn) == 1) for each in drawn]
        charts = {
            "curves": curves or [figures.by_row(context)],
            "groups": figures.groups(context),
            "autocorrelation": figures.autocorrelation(context),
            "residuals": figures.residuals(context),
            "predictive": diagnostics.predictive(context),
            "priors": diagnostics.prior_and_posterior(context),
            "densities": diagnostics.densities(context),
        }
        charts["traces"], charts["ranks"] = diagnostics.chains(context)
    shown = context.readable[:_MOST_SHOWN]
    folded = np.setdiff1d(np.arange(len(context.sampled.names)), shown)[:_MOST_FOLDED]
    estimates = _estimates(context, np.r_[shown, folded])
    is_folded = np.isin(np.arange(len(estimates)), len(shown) + np.arange(len(folded)))
    versions = {"bayesreg": bayesreg.__version__, "Python": platform.python_version()}
    return _TEMPLATES.get_template("page.html").render(
        context=context,
        warnings=warnings,
        # The files' folders are the user's own business.
        files=[file.path.name for file in files_of(context.source)] if context.source else [],
        paragraphs=paragraphs(context, effects),
        shares=shares_of_variance(context),
        sections=[each for each in drawn if isinstance(each, Section)],
        by_row=not drawn,
        left_out=left_out,
        charts=charts,
        estimates=estimates[~is_folded],
        folded=estimates[is_folded],
        loo=context.residuals.loo,
        health=diagnostics.slowest_first(context.health),
        tests=_nearest_to_failing(context.verdict.table) if context.verdict else [],
        versions=versions | {name: version(name) for name in _LIBRARIES},
    )


def _estimates(context: Context, columns: Integers) -> pd.DataFrame:
    """The summary by each method, side by side."""
    posteriors = {"Exact": context.posterior, "MCMC": context.sampled}
    sides = list(posteriors) if context.fit else ["MCMC"]
    tables = {side: summary_of(posteriors[side], columns, 0.95) for side in sides}
    return pd.concat(tables, axis="columns", join="inner")


def _nearest_to_failing(tests: pd.DataFrame) -> pd.DataFrame:
    return tests.iloc[np.argsort(-(tests["z"].abs() / tests["limit"]).to_numpy(), kind="stable")]
