"""The commands that end in a posterior: fit, sample, update and merge."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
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


@dataclass(frozen=True, kw_only=True)
class Showing:
    """Where a posterior goes."""

    save: Annotated[str | None, o.flag("FILE", "Save the result, to ask from later.")] = None
    prob: o.Prob = 0.95
    as_json: o.AsJson = False

    def show(self, result: Result[br.Model], facts: dict[str, Any], lines: list[str]) -> None:
        """Work out the answer, save, then print: a refusal saves nothing, a closed pipe does."""
        posterior, prob = posterior_of(result), self.prob
        shown: Any = result.summary(prob) if self.as_json else display_parts(posterior, prob)
        if self.save is not None:
            result.save(self.save)
        if self.as_json:
            counts = {"rows_used": result.rows_used, "rows_dropped": result.rows_dropped}
            answer = {"prob": prob, "summary": shown, "priors": result.priors}
            say_json({"formula": result.model.formula, **counts, **answer, **facts})
        else:
            title, table, below, _ = shown
            width = max(map(len, result.priors))
            priors = [f"  {name:{width}}  {prior}" for name, prior in result.priors.items()]
            say(title, table.to_string(), *map("\n".join, (below, ["Priors", *priors], lines)))
        if self.save is not None:
            note(f"Saved {self.save}.")

    def show_fit(self, result: br.Fit[br.Model]) -> None:
        posterior, evidence, lines = posterior_of(result), None, []
        if posterior.resolved.proper and posterior.forget is None:
            evidence = result.log_evidence
            lines.append(f"Log evidence {evidence:.2f}.")
        if (optimum := _evidence_optimum(result)) is not None:
            values = ", ".join(f"{name} {value:.4g}" for name, value in optimum.items())
            values = values.replace("effective_", "effective ")
            lines.append(f"The evidence is greatest at {values}.")
            lines.append("There, alpha is 1/sd² for a learned sd, and beta is 1/sigma².")
        facts = {"forget": posterior.forget, "integration_error": result.integration_error}
        self.show(result, {**facts, "log_evidence": evidence, "evidence_optimum": optimum}, lines)


@dataclass(frozen=True, kw_only=True)
class Fitting(Showing):
    """How rows are taken in."""

    forget: Annotated[float | None, o.flag("FACTOR", "Discount earlier rows at each row.")] = None
    tolerance: o.Tolerance = TOLERANCE
    scheduler: Annotated[str | None, o.flag("ADDRESS", "Read files on this Dask cluster.")] = None

    def run(self, method: Callable[..., br.Fit[br.Model]], source: Reader) -> br.Fit[br.Model]:
        cluster = self.scheduler
        with nullcontext(source) if cluster is None else on_cluster(cluster, source) as rows:
            return method(rows, forget=self.forget, tolerance=self.tolerance)


def fit(fitting: Fitting, problem: inputs.Problem) -> None:
    """Fit a model without a Markov chain."""
    stated, source = problem.open(fitting.save)
    fitting.show_fit(fitting.run(stated.fit, source))


def sample(showing: Showing, sampling: o.Sampling, problem: inputs.Problem) -> None:
    """Fit a model by MCMC."""
    stated, source = problem.open(showing.save)
    draws = stated.sample(source, **sampling.given)
    chains = diagnosed(draws)
    lines = [chains.message if chains.healthy else "The chains are not healthy."]
    facts = {"seed": draws.seed, "health": chains.to_dict()}
    showing.show(draws, facts, [*lines, f"Seed {draws.seed}."])


def diagnosed(draws: br.Draws) -> Health:
    """The health of the chains, with a warning if it is poor."""
    chains = health_of(posterior_of(draws))
    if not chains.healthy:
        note(f"Warning: Do not rely on these draws. {chains.message}")
    return chains


def update(saved: o.FitName, data: o.NewData, fitting: Fitting, reading: o.Reading) -> None:
    """Add new rows to a saved fit. --save may name the same file."""
    source, save = inputs.open_data(data, reading), fitting.save
    inputs.check_result(save, source)
    in_place = save is not None and inputs.same_file(save, saved)
    with turn_to_change(saved) if in_place else nullcontext():
        result = fitting.run(inputs.exact(inputs.load_for_tables(saved), saved).update, source)
        warn_of(cheap_findings(posterior_of(result)))
        fitting.show_fit(result)
    if save is None:
        note(f"Nothing was saved. To keep the new rows, add --save {saved}")


def merge(
    saved: Annotated[list[str], Argument(metavar="FIT", help="Files written by --save.")],
    showing: Showing,
    tolerance: o.Tolerance = TOLERANCE,
    allow_repeats: o.AllowRepeats = None,
) -> None:
    """Join saved fits of one model to separate rows, or show one."""
    inputs.check_result(showing.save, None, *saved)
    result, *others = (inputs.exact(br.load(path), path) for path in saved)
    if others:
        result = br.merge(result, *others, tolerance=tolerance, allow_repeats=bool(allow_repeats))
    warn_of(cheap_findings(posterior_of(result)))
    showing.show_fit(result)


def _evidence_optimum(result: br.Fit[br.Model]) -> pd.Series | None:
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
