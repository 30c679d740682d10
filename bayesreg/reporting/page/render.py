"""The page: two answers first, and then what they rest on."""

import platform
from importlib.metadata import version
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

import bayesreg
from bayesreg.reporting.page import diagnostics, figures, tables
from bayesreg.reporting.page.panels import styled
from bayesreg.reporting.page.subject import Subject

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
_CAUTIONS = {"prior_decides", "collinearity"}  # They bear on reading the answer, not on the fit.
_PARTS = {
    "health": "Sampler health",
    "comparison": "Draws against exact",
    "identity": "Density identity",
}
_LIBRARIES = ["PyMC", "nutpie", "ArviZ", "NumPy", "SciPy", "pandas", "formulaic", "Matplotlib"]


class Answer(NamedTuple):
    tone: str  # "good", "mixed" or "bad".
    headline: str
    detail: str = ""


def render(subject: Subject) -> str:
    with styled():
        galleries = {
            "curves": figures.curves(subject),
            "residuals": figures.residuals(subject),
            "predictive": diagnostics.predictive(subject),
            "learning": diagnostics.prior_and_posterior(subject),
            "densities": figures.densities(subject),
            "chains": diagnostics.chains(subject, tables.slowest(subject, 3)),
        }
    draws, verdict = subject.draws, subject.verdict
    parts = verdict._parts() if verdict else {"health": subject.health.message}
    weights, others = tables.estimates(subject)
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
        columns=len(draws.names),
        exact=subject.fit is not None,
        status=verdict.status if verdict else "unchecked",
        trust=_trust(subject),
        fits=_fits(subject),
        findings=subject.findings,
        checks=CHECKS,
        scope=_scope(subject),
        priors=list(subject.result.priors.items()),
        facts=_facts(subject),
        weights=weights,
        others=others,
        parts={_PARTS.get(part, part): found for part, found in parts.items()},
        health=tables.health(subject),
        tests=tables.tests(subject),
        loo=tables.leave_one_out_scores(subject),
        run=_run(subject),
        **galleries,
    )


def _trust(subject: Subject) -> Answer:
    match subject.verdict and subject.verdict.status, subject.health.healthy:
        case "agree", _:
            tone, headline = "good", "Yes. Two independent methods agree."
        case "disagree", _:
            tone, headline = "bad", "No. The two methods disagree."
        case "inconclusive", _:
            tone, headline = "mixed", "Not confirmed. The cross-check is inconclusive."
        case _, True:
            tone, headline = "mixed", "Probably, but there is nothing to check it against."
        case _:
            tone, headline = "bad", "No. The sampler did not do its job."
    return Answer(tone, headline, subject.message)


def _fits(subject: Subject) -> Answer:
    warned = {finding.kind for finding in subject.findings if finding.warns}
    made = {finding.kind for finding in subject.findings if finding.numbers}
    if not subject.fit and not subject.health.healthy:
        return Answer("mixed", "Too early to say.", "The checks rest on draws that are unreliable.")
    if defects := len(warned - _CAUTIONS):
        count = "One check finds" if defects == 1 else f"{defects} checks find"
        return Answer("mixed", f"Not fully. {count} a problem.")
    if not made & {"curvature", "noise", "order"}:
        detail = "The rows are too few, beside the weights, to show a pattern in the residuals."
        return Answer("mixed", "Nothing speaks against it, but little could be checked.", detail)
    if warned:
        return Answer("mixed", "Yes, but read its weights with care.")
    coverage = next(finding.message for finding in subject.findings if finding.kind == "coverage")
    detail = f"None of {len(made)} checks found a problem. {coverage}"
    return Answer("good", "Yes, as far as the checks can tell.", detail)


def _scope(subject: Subject) -> str:
    """Which checks saw only some of the rows."""
    examined, count = len(subject.residuals.examined), subject.draws.rows_used
    if examined == count:
        return ""
    return (
        f"The checks of curvature, noise and order use a random subsample of {examined:,} of the "
        f"{count:,} rows. After a warning of curvature, noise or a prior at odds with the data, so "
        "do those of outliers and influence."
    )


def _facts(subject: Subject) -> dict[str, str]:
    facts = {}
    if weights := subject.draws.model.weights:
        facts["Row weights"] = f"a row's noise variance is σ² / {weights}"
    if subject.fit:
        proper = subject.fit.resolved_priors.proper
        none = "none, since a prior is improper"
        facts["Log evidence"] = f"{subject.fit.log_evidence:,.2f}" if proper else none
    return facts


def _run(subject: Subject) -> dict[str, str]:
    settings, (chains, draws) = (
        subject.draws.sampler_settings,
        subject.draws.sampler_stats["diverging"].shape,
    )
    versions = {"bayesreg": bayesreg.__version__, "Python": platform.python_version()}
    versions |= {name: version(name) for name in _LIBRARIES}
    return {
        "Seed": str(subject.draws.seed),
        "Sampler": (
            f"NUTS by {settings['sampler']}, {chains} × {draws:,} draws after "
            f"{settings['tune']:,} tuning steps each"
        ),
        "Versions": ", ".join(f"{name} {number}" for name, number in versions.items()),
    }
