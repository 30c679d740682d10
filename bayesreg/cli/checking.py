"""The commands that judge: verify, report, calibrate and compare."""

from pathlib import Path
from typing import Any

from click import Choice

import bayesreg as br
from bayesreg.cli import inputs
from bayesreg.cli import options as o
from bayesreg.cli.fitting import diagnosed
from bayesreg.cli.terminal import Code, note, say_either
from bayesreg.common.atomic import replacing
from bayesreg.results.result import Result
from bayesreg.specification.description import obstacle_to_exact, parsed_formula
from bayesreg.storage.archive import is_archive
from bayesreg.tables.reader import Reader

_CODES = {"agree": Code.DONE, "disagree": Code.DISAGREE, "inconclusive": Code.INCONCLUSIVE}


def _picture_name(path: str | None) -> str | None:
    if path is not None and Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise br.BayesregError(f"Cannot draw {path}. End its name with .png, .svg or .pdf.")
    return path


_PICTURE = o.flag("--out", "FILE", "A .png, .svg or .pdf plot.", callback=o.read_by(_picture_name))


@o.command(o.JSON, o.TOLERANCE, sampling=o.SAMPLING, problem=o.PROBLEM)
def verify(as_json: bool, tolerance: float, sampling: o.Given, problem: o.Given) -> Code:
    """Solve exactly and by MCMC, and say whether the two agree."""
    model, source = inputs.open_problem(problem)
    fit, draws = model.fit(source, tolerance=tolerance), model.sample(source, **sampling)
    verdict = br.verify(fit, draws)
    record = {**verdict.to_dict(), "seed": draws.seed}
    say_either(as_json, record, repr(verdict), f"Seed {draws.seed}.")
    return _CODES[verdict.status]


@o.command(
    o.flag("--out", "FILE", "The .html page to write.", required=True),
    o.flag("--title", "TEXT", "The page's heading."),
    o.repeated("--focus", "INPUT", "An input to lead the page with."),
    o.JSON,
    o.TOLERANCE,
    sampling=o.SAMPLING,
    problem=o.PROBLEM,
)
def report(out: str, as_json: bool, sampling: o.Given, problem: o.Given, **page: Any) -> Code:
    """Write a web page of findings, checks and the verdict."""
    model, source = inputs.open_problem(problem, out)
    written = br.report(model, source, out, **page, **sampling)
    say_either(as_json, written.to_dict(), repr(written))
    return _CODES.get(written.status, Code.DONE if written.healthy else Code.INCONCLUSIVE)


@o.command(
    o.flag("--engine", "exact|mcmc", "By default, exact if it can be."),
    o.flag("--simulations", "N", "How many responses to simulate and fit.", default=200),
    o.SEED,
    _PICTURE,
    o.JSON,
    problem=o.PROBLEM,
)
def calibrate(out: str | None, as_json: bool, problem: o.Given, **trial: Any) -> Code:
    """Test the computation on data simulated from the prior."""
    found = br.calibrate(*inputs.open_problem(problem, out), **trial)
    _save_picture(found, out)
    names = ("passed", "message", "engine", "simulations", "divergent", "seed", "table")
    say_either(as_json, {x: getattr(found, x) for x in names}, repr(found), f"Seed {found.seed}.")
    return Code.DONE if found.passed else Code.DISAGREE


_WORDS = "Formulas, .toml files or saved fits; then the data, unless a .toml file has it."
_RANKINGS = Choice(["loo", "forecast", "evidence"])


@o.command(
    o.argument("words", "MODELS_THEN_DATA...", _WORDS),
    o.flag("--by", "loo|forecast|evidence", "What to rank by.", default="loo", type=_RANKINGS),
    o.LEAVE_OUT,
    _PICTURE,
    o.JSON,
    stating=o.STATING,
    sampling=o.SAMPLING,
    reading=o.READING,
)
def compare(
    words: list[str], by: str, leave_out: str | None, out: str | None, as_json: bool, **groups: Any
) -> None:
    """Rank models by how well they predict one response."""
    if leave_out is not None and by != "loo":
        raise br.BayesregError(f"--leave-out goes with --by loo, not with --by {by}.")
    names = [word for word in dict.fromkeys(words) if is_archive(word) or inputs.is_model(word)]
    if len(names) < 2:
        raise br.BayesregError("Give two different models or more: formulas, .toml files or fits.")
    saved = {name: inputs.load_for_tables(name) for name in names if is_archive(name)}
    if (stating := groups["stating"]) and saved:
        raise br.BayesregError(f"A saved fit keeps its model. Leave out --{min(stating)}.")
    declared = {name: inputs.named_model(name, stating) for name in names if name not in saved}
    files = [word for word in words if word not in names]
    data = files or inputs.shared_data([own for _, own in declared.values()])
    needs_rows = data or declared or by != "evidence"
    source = inputs.open_data(data, groups["reading"]) if needs_rows else None
    inputs.check_output(out, source, *names)
    sampling = None if by == "evidence" else groups["sampling"]
    results = {
        name: saved[name] if name in saved else _solved(name, declared[name][0], source, sampling)
        for name in names
    }
    # Evidence needs the rows only for the Jacobian of a transformed response.
    formulas = (parsed_formula(each.model) for each in results.values())
    responses = {formula.response.label for formula in formulas if formula}
    rows = source if by != "evidence" or len(responses) > 1 else None
    comparison = br.compare(results, rows, by=by, leave_out=leave_out)
    _save_picture(comparison, out)
    table = comparison.table
    ranking = {"best": table.index[0], "models": table, "notes": comparison.notes}
    say_either(as_json, {"by": by, "leave_out": leave_out, **ranking}, repr(comparison))


def _solved(
    name: str, model: br.Model, source: Reader | None, sampling: o.Given | None
) -> Result[br.Model]:
    try:
        return model.fit(source)
    except br.BayesregError as refusal:
        if sampling is None:
            advice = " In compare, that is --by loo." if obstacle_to_exact(model) else ""
            raise br.BayesregError(f"For {name}: {refusal}{advice}") from None
    draws = model.sample(source, **sampling)  # Bad input is refused here too.
    note(f"{name} has no exact posterior, so it was sampled, with seed {draws.seed}.")
    diagnosed(draws)
    return draws


def _save_picture(result: Any, path: str | None) -> None:
    if path is None:
        return
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")  # No window is opened, so none need be possible.
    figure = result.plot().figure  # Axes have one, and a figure is its own.
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=150)
    plt.close(figure)
    note(f"Wrote {path}.")
