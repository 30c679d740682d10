"""The commands that fit: to a posterior, or to one coefficient for each column."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import pandas as pd

import bayesreg as br
from bayesreg.checks.at_fit import cheap_findings, warn_of
from bayesreg.classical.estimate import in_full
from bayesreg.cli import inputs
from bayesreg.cli import options as o
from bayesreg.cli.terminal import note, say, say_json
from bayesreg.common.atomic import turn_to_change
from bayesreg.common.display import as_text
from bayesreg.results.printing import display_parts
from bayesreg.results.result import Result, posterior_of
from bayesreg.tables.cluster import on_cluster
from bayesreg.tables.reader import Reader
from bayesreg.verification.health import Health, health_of

# The search for the evidence's optimum is quick up to this many columns, by the number of scales.
_COLUMNS_FOR_OPTIMUM = {1: 1_200, 2: 250}
_SHOWING = o.flag("--save", "FILE", "Save the result, to ask from later."), o.PROB, o.JSON
_FITTING = (
    o.flag("--forget", "FACTOR", "Discount earlier rows at each row.", type=float),
    o.TOLERANCE,
    o.flag("--scheduler", "ADDRESS", "Read files on this Dask cluster."),
)


@o.command(showing=_SHOWING, fitting=_FITTING, problem=o.PROBLEM)
def fit(showing: o.Given, fitting: o.Given, problem: o.Given) -> None:
    """Fit a model without a Markov chain."""
    model, source = inputs.open_problem(problem, showing.get("save"))
    _show_fit(_run(model.fit, source, **fitting), showing)


@o.command(showing=_SHOWING, sampling=o.SAMPLING, problem=o.PROBLEM)
def sample(showing: o.Given, sampling: o.Given, problem: o.Given) -> None:
    """Fit a model by MCMC."""
    model, source = inputs.open_problem(problem, showing.get("save"))
    draws = model.sample(source, **sampling)
    chains = diagnosed(draws)
    lines = [chains.message if chains.healthy else "The chains are not healthy."]
    facts = {"seed": draws.seed, "health": chains.to_dict()}
    _show(draws, facts, [*lines, f"Seed {draws.seed}."], **showing)


def diagnosed(draws: br.Draws) -> Health:
    """The health of the chains, with a warning if it is poor."""
    chains = health_of(posterior_of(draws))
    if not chains.healthy:
        note(f"Warning: Do not rely on these draws. {chains.message}")
    return chains


@o.command(o.FIT, o.DATA, showing=_SHOWING, fitting=_FITTING, reading=o.READING)
def update(
    saved: str, data: list[str], showing: o.Given, fitting: o.Given, reading: o.Given
) -> None:
    """Add new rows to a saved fit. --save may name the same file."""
    source, save = inputs.open_data(data, reading), showing.get("save")
    inputs.check_result(save, source)
    in_place = save is not None and inputs.same_file(save, saved)
    with turn_to_change(saved) if in_place else nullcontext():
        result = _run(_exact(inputs.load_for_tables(saved), saved).update, source, **fitting)
        warn_of(cheap_findings(posterior_of(result)))
        _show_fit(result, showing)
    if save is None:
        note(f"Nothing was saved. To keep the new rows, add --save {saved}")


_FITS = o.argument("saved", "FIT...", "Files written by --save.")


@o.command(_FITS, showing=_SHOWING, merging=(o.TOLERANCE, o.ALLOW_REPEATS))
def merge(saved: list[str], showing: o.Given, merging: o.Given) -> None:
    """Join saved fits of one model to separate rows, or show one."""
    inputs.check_result(showing.get("save"), None, *saved)
    first, *others = (_exact(br.load(path), path) for path in saved)
    result = br.merge(first, *others, **merging) if others else first
    warn_of(cheap_findings(posterior_of(result)))
    _show_fit(result, showing)


def _run(
    method: Callable[..., br.Fit], source: Reader, scheduler: str | None = None, **fitting: Any
) -> br.Fit:
    with nullcontext(source) if scheduler is None else on_cluster(scheduler, source) as rows:
        return method(rows, **fitting)


def _exact(result: Result[br.Model], path: str) -> br.Fit:
    if not isinstance(result, br.Fit):
        raise br.BayesregError(
            f"{path} holds draws, and only an exact fit can take in more rows. "
            "Save one with bayesreg fit, or sample all the rows again."
        )
    return result


def _show(
    result: Result[Any],
    facts: dict[str, Any],
    lines: list[str],
    prob: float,
    as_json: bool,
    save: str | None = None,
) -> None:
    """Work out the answer, save, then print: a refusal saves nothing, a closed pipe does."""
    shown: Any = result.summary(prob) if as_json else display_parts(posterior_of(result), prob)
    if save is not None:
        result.save(save)
    if as_json:
        counts = {"rows_used": result.rows_used, "rows_dropped": result.rows_dropped}
        answer = {"prob": prob, "summary": shown, "priors": result.priors}
        say_json({"formula": result.model.formula, **counts, **answer, **facts})
    else:
        say(as_text(shown), "\n".join(lines))
    if save is not None:
        note(f"Saved {save}.")


def _show_fit(result: br.Fit, showing: o.Given) -> None:
    posterior, evidence, lines = posterior_of(result), None, []
    if posterior.resolved.proper and posterior.forget is None:
        evidence = result.log_evidence
        lines.append(f"Log evidence {evidence:.2f}.")
    if (optimum := _evidence_optimum(result)) is not None:
        values = ", ".join(f"{name} {value:.4g}" for name, value in optimum.items())
        lines.append(f"The evidence is greatest at {values.replace('effective_', 'effective ')}.")
        lines.append("There, alpha is 1/sd² for a learned sd, and beta is 1/sigma².")
    facts = {"forget": posterior.forget, "integration_error": result.integration_error}
    facts |= {"log_evidence": evidence, "evidence_optimum": optimum}
    _show(result, facts, lines, **showing)


def _evidence_optimum(result: br.Fit) -> pd.Series | None:
    """For a Gaussian model with one or two learned scales beside σ, and few enough columns."""
    model = posterior_of(result).resolved
    scales = len(model.learned)
    only_scales = model.is_gaussian and model.theta.size == scales + bool(model.noise.sigma)
    quick = len(model.names) <= _COLUMNS_FOR_OPTIMUM.get(scales, 0)
    if not (only_scales and quick and posterior_of(result).forget is None):
        return None
    try:
        return result.evidence_optimum()
    except br.BayesregError as refusal:  # The posterior stands without it.
        note(str(refusal))
        return None


@o.command(o.JSON, problem=o.LINEAR_PROBLEM)
def least_squares(as_json: bool, problem: o.Given) -> None:
    """Find the maximum-likelihood coefficients."""
    facts = "std_errors residual_sd noise_variance log_likelihood rank condition_number dependent"
    _estimate(br.least_squares, problem, as_json, facts.split())


@o.command(
    o.numbers("--strength", "LAMBDA", "The penalty. By default, cross-validation picks."),
    o.flag("--q", "POWER", "2 is ridge, and 1 the lasso.", default=2, type=float),
    o.switch("--penalize-intercept", "Shrink the intercept too."),
    o.flag("--folds", "N", "The folds of cross-validation.", default=10),
    o.flag("--seed", "N", "The seed that assigns rows to folds.", default=0),
    o.JSON,
    problem=o.LINEAR_PROBLEM,
)
def penalized(as_json: bool, problem: o.Given, **penalty: Any) -> None:
    """Find the coefficients under a ridge or other penalty."""
    facts = ["strength", "q", "local", "cross_validation"]
    _estimate(partial(br.penalized, **penalty), problem, as_json, facts)


def _estimate(solve: Callable[..., Any], problem: o.Given, as_json: bool, facts: list[str]) -> None:
    model, source = inputs.open_problem(problem)
    estimate = solve(model.formula, source, weights=model.weights)
    if model.prior or model.noise or model.correlation or model.likelihood:
        note("This fit takes no account of the model file's priors, likelihood or noise.")
    if as_json:
        names = ["rows_used", "rows_dropped", "coef", *facts]
        say_json({"formula": model.formula, **{name: getattr(estimate, name) for name in names}})
    else:
        say(in_full(estimate))
