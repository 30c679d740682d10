"""The page: what was learned, whether it can be relied on, and then what that rests on."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

import bayesreg
from bayesreg.checks.findings import CAUTIONS, in_words
from bayesreg.checks.spelling import in_python
from bayesreg.reporting.effects import effects_of
from bayesreg.reporting.lessons import lessons, percentages, shares_of_variance
from bayesreg.reporting.page import curves, diagnostics, figures, tables
from bayesreg.reporting.page.panels import styled
from bayesreg.reporting.subject import Subject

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


def render(subject: Subject, warnings: tuple[str, ...]) -> str:
    effects, left_out = effects_of(subject)
    with styled():
        galleries = {
            "curves": curves.curves(subject, effects, left_out),
            "groups": figures.groups(subject),
            "autocorrelation": figures.autocorrelation(subject),
            "residuals": figures.residuals(subject),
            "predictive": diagnostics.predictive(subject),
            "learning": diagnostics.prior_and_posterior(subject),
            "densities": figures.densities(subject),
            "chains": diagnostics.chains(subject, tables.slowest(subject, 3)),
        }
    draws, verdict = subject.draws, subject.verdict
    parts = verdict.parts() if verdict else {}
    estimates, folded = tables.estimates(subject)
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
        warnings=warnings,
        checks=CHECKS,
        scope=_scope(subject),
        priors=list(subject.result.priors.items()),
        arguments=_arguments(subject),
        facts=_facts(subject),
        estimates=estimates,
        folded=folded,
        files=_files(subject),
        lessons=lessons(subject, effects),
        explained=_explained(subject),
        shares=shares_of_variance(subject),
        parts={"Verdict": subject.message} | {_PARTS.get(k, k): text for k, text in parts.items()},
        health=tables.health(subject),
        tests=tables.tests(subject),
        loo=tables.leave_one_out_scores(subject),
        run=_run(subject),
        **galleries,
    )


def _trust(subject: Subject) -> Answer:
    match subject.verdict and subject.verdict.status, subject.health.healthy:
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
    return Answer(tone, headline, subject.message)


def _fits(subject: Subject) -> Answer:
    warned = {finding.kind for finding in subject.findings if finding.warns}
    made = {finding.kind for finding in subject.findings if finding.numbers}
    if not subject.fit and not subject.health.healthy:
        return Answer("mixed", "Too early to say.", "The checks rest on draws that are unreliable.")
    count = "One check warns." if len(warned) == 1 else f"{len(warned)} checks warn."
    if warned - CAUTIONS:
        return Answer("mixed", f"Not fully. {count}")
    if warned:
        return Answer("mixed", f"No misfit was found, but read the coefficients with care. {count}")
    if not made & {"curvature", "noise", "order"}:
        detail = "For so many coefficients, the rows are too few to show a pattern in the errors."
        return Answer("mixed", "Nothing speaks against it, but little could be checked.", detail)
    coverage = next(finding.message for finding in subject.findings if finding.kind == "coverage")
    detail = f"None of {len(made)} checks found a problem. {coverage}"
    return Answer("good", "Yes, as far as the checks can tell.", detail)


def _files(subject: Subject) -> str:
    """The names of the data's files. Their folders are the user's own business."""
    tables = (getattr(each, "table", None) for each in getattr(subject.source, "openers", ()))
    names = [Path(table.path).name for table in tables if table]
    return in_words(names, 3) if names else ""


def _explained(subject: Subject) -> str:
    r2 = 100 * subject.result.r2()
    share = percentages(r2["lower"], r2["mean"], r2["upper"])
    groups = ", with its groups," if subject.rows.groups else ""
    return f"The model{groups} accounts for {share} of the variance of {subject.response}."


def _scope(subject: Subject) -> str:
    """Which checks saw only some of the rows."""
    examined, count = len(subject.residuals.examined), subject.draws.rows_used
    if examined == count:
        return ""
    return (
        f"The checks of curvature, slopes, noise and order use a random subsample of "
        f"{examined:,} of the {count:,} rows, as do the trials of fixes. After a warning of "
        "curvature, noise or a prior at odds with the data, so do those of outliers and influence."
    )


def _arguments(subject: Subject) -> list[str]:
    """What the formula leaves unsaid about the noise's shape, as it is typed."""
    model = subject.draws.model
    shapes = {"correlation": model.correlation, "likelihood": model.likelihood}
    noise = {"noise": model.noise} if subject.draws.resolved_priors.noise.varying else {}
    return [f"{name}={in_python(value)}" for name, value in (noise | shapes).items() if value]


def _facts(subject: Subject) -> dict[str, str]:
    facts = {}
    if weights := subject.draws.model.weights:
        facts["Row weights"] = f"a row's noise variance is σ² / {weights}"
    if subject.fit:
        proper = subject.fit.resolved_priors.proper
        use = "the log probability of the data, averaged over the priors. Higher is better"
        none = "none, since a flat prior gives the data no probability"
        facts["Log evidence"] = f"{subject.fit.log_evidence:,.2f}, {use}" if proper else none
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
            f"No-U-turn sampler (NUTS) by {settings['sampler']}, {chains} × {draws:,} draws "
            f"after {settings['tune']:,} tuning steps each"
        ),
        "Versions": ", ".join(f"{name} {number}" for name, number in versions.items()),
    }
