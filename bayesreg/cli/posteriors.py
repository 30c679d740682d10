"""The commands that end in a posterior: fit, sample, update and merge."""

from contextlib import AbstractContextManager, nullcontext
from typing import Annotated, Any

import pandas as pd
from typer import Argument

import bayesreg as br
from bayesreg.checks.at_fit import cheap_findings, warn_of
from bayesreg.cli import inputs
from bayesreg.cli import options as o
from bayesreg.cli.terminal import note, say, say_json
from bayesreg.common.atomic import turn_to_change
from bayesreg.posterior.accuracy import TOLERANCE
from bayesreg.results.printing import display_parts
from bayesreg.results.result import Result, posterior_of
from bayesreg.tables.cluster import on_cluster
from bayesreg.tables.reader import Reader
from bayesreg.verification.health import Health, health_of

# The search for the evidence's optimum is quick up to this many columns, by the number of scales.
_COLUMNS_FOR_OPTIMUM = {1: 1_200, 2: 250}


def fit(
    *,
    save: o.Save = None,
    prob: o.Prob = 0.95,
    as_json: o.AsJson = False,
    forget: o.Forget = None,
    tolerance: o.Tolerance = TOLERANCE,
    scheduler: o.Scheduler = None,
    problem: inputs.Problem,
) -> None:
    """Fit a model exactly, without sampling."""
    stated, source = problem.open(save)
    with _summarised_by(scheduler, source) as rows:
        result = stated.fit(rows, forget=forget, tolerance=tolerance)
    _present_fit(result, prob, as_json, save)


def sample(
    *,
    save: o.Save = None,
    prob: o.Prob = 0.95,
    as_json: o.AsJson = False,
    sampling: o.Sampling,
    problem: inputs.Problem,
) -> None:
    """Fit a model by MCMC."""
    stated, source = problem.open(save)
    draws = stated.sample(source, **sampling.given)
    chains = diagnosed(draws)
    facts = {"seed": draws.seed, "health": chains.to_dict()}
    lines = [chains.message if chains.healthy else "The chains are not healthy."]
    _present(draws, prob, as_json, save, facts, [*lines, f"Seed {draws.seed}."])


def diagnosed(draws: br.Draws) -> Health:
    """The health of the chains, with a warning if it is poor."""
    chains = health_of(posterior_of(draws))
    if not chains.healthy:
        note(f"Warning: Do not rely on these draws. {chains.message}")
    return chains


def update(
    saved: o.FitName,
    data: o.NewData,
    *,
    save: Annotated[str | None, o.flag("FILE", "Save the result, perhaps over FIT.")] = None,
    prob: o.Prob = 0.95,
    as_json: o.AsJson = False,
    forget: o.Forget = None,
    tolerance: o.Tolerance = TOLERANCE,
    scheduler: o.Scheduler = None,
    reading: o.Reading,
) -> None:
    """Add new rows to a saved fit."""
    source = inputs.open_data(data, reading)
    inputs.check_result(save, source)
    in_place = save is not None and inputs.same_file(save, saved)
    with turn_to_change(saved) if in_place else nullcontext():
        earlier = inputs.exact(inputs.load_for_tables(saved), saved)
        with _summarised_by(scheduler, source) as rows:
            result = earlier.update(rows, forget=forget, tolerance=tolerance)
        warn_of(cheap_findings(posterior_of(result)))
        _present_fit(result, prob, as_json, save)
    if save is None:
        note(f"Nothing was saved. To keep the new rows, add --save {saved}")


def merge(
    saved: Annotated[list[str], Argument(metavar="FIT", help="Files written by --save.")],
    *,
    save: o.Save = None,
    prob: o.Prob = 0.95,
    as_json: o.AsJson = False,
    tolerance: o.Tolerance = TOLERANCE,
    allow_repeats: o.AllowRepeats = None,
) -> None:
    """Join saved fits of one model to separate rows, or show one."""
    inputs.check_result(save, None, *saved)
    fits = [inputs.exact(br.load(path), path) for path in saved]
    result = fits[0]
    if len(fits) > 1:
        result = br.merge(*fits, tolerance=tolerance, allow_repeats=bool(allow_repeats))
    warn_of(cheap_findings(posterior_of(result)))
    _present_fit(result, prob, as_json, save)


def _summarised_by(scheduler: str | None, source: Reader) -> AbstractContextManager[Reader]:
    return nullcontext(source) if scheduler is None else on_cluster(scheduler, source)


def _present_fit(result: br.Fit, prob: float, as_json: bool, save: str | None) -> None:
    evidence, optimum, lines = None, None, []
    if posterior_of(result).resolved.proper and posterior_of(result).forget is None:
        evidence = result.log_evidence
        lines.append(f"Log evidence {evidence:.2f}.")
    if _shows_optimum(result):
        optimum = _evidence_optimum(result)
    if optimum is not None:
        values = ", ".join(f"{name} {value:.4g}" for name, value in optimum.items())
        lines.append(f"The evidence is greatest at {values.replace('effective_', 'effective ')}.")
        lines.append("There, alpha is 1/sd² for a learned sd, and beta is 1/sigma².")
    facts = {
        "forget": posterior_of(result).forget,
        "integration_error": result.integration_error,
        "log_evidence": evidence,
        "evidence_optimum": optimum,
    }
    _present(result, prob, as_json, save, facts, lines)


def _shows_optimum(result: br.Fit) -> bool:
    """Whether the model has one or two learned scales beside σ, and few enough columns."""
    priors = posterior_of(result).resolved
    scales = len(priors.learned)
    nothing_else = priors.theta.size == scales + bool(priors.noise.sigma)
    quick = len(priors.names) <= _COLUMNS_FOR_OPTIMUM.get(scales, 0)
    return priors.is_gaussian and nothing_else and quick and posterior_of(result).forget is None


def _evidence_optimum(result: br.Fit) -> pd.Series | None:
    try:
        return result.evidence_optimum()
    except br.BayesregError as refusal:  # The posterior stands without it.
        note(str(refusal))
        return None


def _present(
    result: Result,
    prob: float,
    as_json: bool,
    save: str | None,
    facts: dict[str, Any],
    lines: list[str],
) -> None:
    """Work out the answer, then save, then print: a refusal saves nothing, a closed pipe does."""
    shown: Any = result.summary(prob) if as_json else display_parts(posterior_of(result), prob)
    if save is not None:
        result.save(save)
    if as_json:
        counts = {"rows_used": result.rows_used, "rows_dropped": result.rows_dropped}
        answer = {"prob": prob, "summary": shown, "priors": result.priors}
        say_json({"formula": result.model.formula, **counts, **answer, **facts})
    else:
        title, table, below, _ = shown
        width = max(map(len, result.priors))
        priors = [f"  {name:{width}}  {prior}" for name, prior in result.priors.items()]
        say(title, table.to_string(), *map("\n".join, (below, ["Priors", *priors], lines)))
    if save is not None:
        note(f"Saved {save}.")
