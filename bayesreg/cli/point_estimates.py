"""The commands that give one coefficient for each column: least-squares and penalized."""

from typing import Annotated, Any

from typer import Option

import bayesreg as br
from bayesreg.cli import inputs
from bayesreg.cli import options as o
from bayesreg.cli.terminal import note, say, say_json
from bayesreg.results.estimates import estimate_parts


def least_squares(*, as_json: o.AsJson = False, problem: inputs.LinearProblem) -> None:
    """Find the maximum-likelihood coefficients."""
    stated, source = problem.open()
    estimate = br.least_squares(stated.formula, source, weights=stated.weights)
    facts = "std_errors residual_sd noise_variance log_likelihood rank condition_number dependent"
    _present(stated, estimate, as_json, facts.split())


def penalized(
    *,
    strength: Annotated[
        list[float] | None, o.flag("LAMBDA", "The penalty. By default, cross-validation picks.")
    ] = None,
    q: Annotated[float, o.flag("POWER", "2 is ridge, and 1 the lasso.")] = 2,
    penalize_intercept: Annotated[
        bool, Option("--penalize-intercept", help="Shrink the intercept too.")
    ] = False,
    folds: Annotated[int, o.flag("N", "The folds of cross-validation.")] = 10,
    seed: Annotated[int, o.flag("N", "The seed that assigns rows to folds.")] = 0,
    as_json: o.AsJson = False,
    problem: inputs.LinearProblem,
) -> None:
    """Find the coefficients under a ridge or other penalty."""
    stated, source = problem.open()
    estimate = br.penalized(
        stated.formula,
        source,
        strength=strength[0] if strength and len(strength) == 1 else strength or None,
        q=q,
        penalize_intercept=penalize_intercept,
        folds=folds,
        seed=seed,
        weights=stated.weights,
    )
    _present(stated, estimate, as_json, ["strength", "q", "local", "cross_validation"])


def _present(model: br.Model, estimate: Any, as_json: bool, facts: list[str]) -> None:
    if model.prior or model.noise or model.correlation or model.likelihood:
        note("This fit takes no account of the model file's priors, likelihood or noise.")
    if as_json:
        names = ["rows_used", "rows_dropped", "coef", *facts]
        say_json({"formula": model.formula, **{name: getattr(estimate, name) for name in names}})
    else:
        title, table, notes = estimate_parts(estimate)
        say(title, table.to_string(), "\n".join(notes))
