"""The page: what was learned, whether it can be relied on, and then what that rests on."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

import bayesreg
from bayesreg.checks.findings import CAUTIONS, in_words
from bayesreg.checks.spelling import in_python
from bayesreg.reporting.context import Context
from bayesreg.reporting.effects import effects_of
from bayesreg.reporting.page import curves, diagnostics, figures, tables
from bayesreg.reporting.page.panels import styled
from bayesreg.reporting.sentences import paragraphs, percentages, shares_of_variance

CHECKS = {
    "prior_conflict": "Prior against data",
    "curvature": "Missed curvature",
    "slopes": "Slopes by group",
    "noise": "Varying noise",
    "outliers": "Outliers and tails",
    "influence": "Influential rows",
    "order": "Row order",
    "coverage": "Interval coverage",
    "prior_decides": "Weight of the prior",
    "collinearity": "Collinearity",
}
_PARTS = {
    "health": "Sampler health",
    "comparison": "Draws against exact",
    "identity": "Exact density against PyMC's",
    "sampler": "Sampled density against PyMC's",
}
_LIBRARIES = ["PyMC", "nutpie", "ArviZ", "NumPy", "SciPy", "pandas", "formulaic", "Matplotlib"]


class Answer(NamedTuple):
    tone: str  # "good", "mixed" or "bad".
    headline: str
    detail: str = ""


def render(context: Context, warnings: tuple[str, ...]) -> str:
    effects, left_out = effects_of(context)
    with styled():
        galleries = {
            "curves": curves.curves(context, effects, left_out),
            "groups": figures.groups(context),
            "autocorrelation": figures.autocorrelation(context),
            "residuals": figures.residuals(context),
            "predictive": diagnostics.predictive(context),
            "learning": diagnostics.prior_and_posterior(context),
            "densities": figures.densities(context),
            "chains": diagnostics.chains(context, tables.slowest(context, 3)),
        }
    draws, verdict = context.draws, context.verdict
    parts = verdict.parts() if verdict else {}
    estimates, folded = tables.estimates(context)
    environment = Environment(
        loader=PackageLoader("bayesreg.reporting.page", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(
        title=draws.model.formula or "t ~ a design matrix",
        draws=draws,
        columns=len(context.sampled.names),
        exact=context.fit is not None,
        status=verdict.status if verdict else "unchecked",
        trust=_trust(context),
        fits=_fits(context),
        findings=context.findings,
        warnings=warnings,
        checks=CHECKS,
        scope=_scope(context),
        priors=list(context.result.priors.items()),
        arguments=_arguments(context),
        facts=_facts(context),
        estimates=estimates,
        folded=folded,
        files=_files(context),
        paragraphs=paragraphs(context, effects),
        explained=_explained(context),
        shares=shares_of_variance(context),
        parts={"Verdict": context.message} | {_PARTS.get(k, k): text for k, text in parts.items()},
        health=tables.health(context),
        tests=tables.tests(context),
        loo=tables.leave_one_out_scores(context),
        run=_run(context),
        **galleries,
    )


def _trust(context: Context) -> Answer:
    match context.verdict and context.verdict.status, context.health.healthy:
        case "agree", _:
            detail = (
                "The model was solved twice: by exact algebra, and by a sampler that draws random "
                "values from the posterior (Markov chain Monte Carlo, or MCMC). The two answers "
                "match in every test."
            )
            return Answer("good", "Yes. Two independent methods agree.", detail)
        case "disagree", _:
            tone, headline = "bad", "No. The two methods disagree."
        case "inconclusive", _:
            tone, headline = "mixed", "Not confirmed. The cross-check is inconclusive."
        case _, True:
            tone, headline = "mixed", "Probably, but there is nothing to check it against."
        case _:
            tone, headline = "bad", "No. The sampler did not do its job."
    return Answer(tone, headline, context.message)


def _fits(context: Context) -> Answer:
    warned = {finding.kind for finding in context.findings if finding.warns}
    made = {finding.kind for finding in context.findings if finding.numbers}
    if not context.fit and not context.health.healthy:
        return Answer("mixed", "Too early to say.", "The checks rest on draws that are unreliable.")
    count = "One check warns." if len(warned) == 1 else f"{len(warned)} checks warn."
    if warned - CAUTIONS:
        return Answer("mixed", f"Not fully. {count}")
    if warned:
        return Answer("mixed", f"No misfit was found, but read the coefficients with care. {count}")
    if not made & {"curvature", "noise", "order"}:
        detail = "For so many coefficients, the rows are too few to show a pattern in the errors."
        return Answer("mixed", "Nothing speaks against it, but little could be checked.", detail)
    coverage = next(finding.message for finding in context.findings if finding.kind == "coverage")
    detail = f"None of {len(made)} checks found a problem. {coverage}"
    return Answer("good", "Yes, as far as the checks can tell.", detail)


def _files(context: Context) -> str:
    """The names of the data's files. Their folders are the user's own business."""
    tables = (getattr(each, "table", None) for each in getattr(context.source, "openers", ()))
    names = [Path(table.path).name for table in tables if table]
    return in_words(names, 3) if names else ""


def _explained(context: Context) -> str:
    r2 = 100 * context.result.r2()
    share = percentages(r2["lower"], r2["mean"], r2["upper"])
    groups = ", with its groups," if context.rows.groups else ""
    return f"The model{groups} accounts for {share} of the variance of {context.response}."


def _scope(context: Context) -> str:
    """Which checks saw only some of the rows."""
    examined, count = len(context.residuals.examined), context.draws.rows_used
    if examined == count:
        return ""
    return (
        f"The checks of curvature, slopes, noise and order use a random subsample of "
        f"{examined:,} of the {count:,} rows, as do the trials of fixes. After a warning of "
        "curvature, noise or a prior at odds with the data, so do those of outliers and influence."
    )


def _arguments(context: Context) -> list[str]:
    """What the formula leaves unsaid about the noise's shape, as it is typed."""
    model = context.draws.model
    shapes = {"correlation": model.correlation, "likelihood": model.likelihood}
    noise = {"noise": model.noise} if context.sampled.resolved.noise.varying else {}
    return [f"{name}={in_python(value)}" for name, value in (noise | shapes).items() if value]


def _facts(context: Context) -> dict[str, str]:
    facts = {}
    if weights := context.draws.model.weights:
        facts["Row weights"] = f"a row's noise variance is σ² / {weights}"
    if context.fit:
        proper = context.posterior.resolved.proper
        use = "the log probability of the data, averaged over the priors. Higher is better"
        none = "none, since a flat prior gives the data no probability"
        facts["Log evidence"] = f"{context.fit.log_evidence:,.2f}, {use}" if proper else none
    return facts


def _run(context: Context) -> dict[str, str]:
    settings, (chains, draws) = (
        context.sampled.sampler_settings,
        context.sampled.sampler_stats["diverging"].shape,
    )
    versions = {"bayesreg": bayesreg.__version__, "Python": platform.python_version()}
    versions |= {name: version(name) for name in _LIBRARIES}
    return {
        "Seed": str(context.draws.seed),
        "Sampler": (
            f"No-U-turn sampler (NUTS) by {settings['sampler']}, {chains} × {draws:,} draws "
            f"after {settings['tune']:,} tuning steps each"
        ),
        "Versions": ", ".join(f"{name} {number}" for name, number in versions.items()),
    }
