"""The commands that judge: verify, report, calibrate and compare."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

import bayesreg as br
from bayesreg.cli import inputs
from bayesreg.cli import options as o
from bayesreg.cli.posteriors import diagnosed
from bayesreg.cli.terminal import Code, note, say, say_json
from bayesreg.common.atomic import replacing
from bayesreg.results.result import Result
from bayesreg.tables.reader import Reader

Picture = Annotated[str | None, o.flag("FILE", "A .png, .svg or .pdf plot to write.")]

_CODES = {"agree": Code.DONE, "disagree": Code.DISAGREE, "inconclusive": Code.INCONCLUSIVE}


def verify(
    model: o.ModelName,
    data: o.DataNames = None,
    *,
    as_json: o.AsJson = False,
    weights: o.Weights = None,
    sampling: o.Sampling,
    reading: o.Reading,
) -> Code:
    """Solve both ways, and say whether the answers agree."""
    stated, source = inputs.open_problem(model, data, weights, reading)
    if obstacle := stated.obstacle_to_exact():
        raise br.BayesregError(
            f"{obstacle} has no exact posterior to verify against. Use sample or report."
        )
    fit = stated.fit(source)
    draws = stated.sample(source, **sampling.given)
    verdict = br.verify(fit, draws)
    if as_json:
        say_json({**verdict.to_dict(), "seed": draws.seed})
    else:
        say(repr(verdict), f"Seed {draws.seed}.")
    return _CODES[verdict.status]


def report(
    model: o.ModelName,
    data: o.DataNames = None,
    *,
    out: Annotated[str, o.flag("FILE", "The .html page to write.")],
    as_json: o.AsJson = False,
    weights: o.Weights = None,
    sampling: o.Sampling,
    reading: o.Reading,
) -> Code:
    """Write a page with the verdict and the diagnostics."""
    stated, source = inputs.open_problem(model, data, weights, reading, out)
    written = br.report(stated, source, out, **sampling.given)
    if as_json:
        say_json(written.to_dict())
    else:
        say(repr(written))
    return _CODES.get(written.status, Code.DONE if written.healthy else Code.INCONCLUSIVE)


def calibrate(
    model: o.ModelName,
    data: o.DataNames = None,
    *,
    engine: Annotated[str | None, o.flag("exact|mcmc", "By default, exact if it can be.")] = None,
    simulations: Annotated[int, o.flag("N", "How many responses to simulate and fit.")] = 200,
    seed: o.Seed = None,
    out: Picture = None,
    as_json: o.AsJson = False,
    weights: o.Weights = None,
    reading: o.Reading,
) -> Code:
    """Test an engine on responses simulated from the prior."""
    _check_picture(out)
    stated, source = inputs.open_problem(model, data, weights, reading, out)
    found = br.calibrate(stated, source, engine=engine, simulations=simulations, seed=seed)
    if out is not None:
        _save_picture(found, out)
    if as_json:
        names = ("passed", "message", "engine", "simulations", "divergent", "seed", "table")
        say_json({name: getattr(found, name) for name in names})
    else:
        say(repr(found), f"Seed {found.seed}.")
    return Code.DONE if found.passed else Code.DISAGREE


def compare(
    words: Annotated[
        list[str],
        Argument(
            metavar="MODELS_THEN_DATA",
            help="Formulas or .toml files, then the data unless the model files all name the same.",
        ),
    ],
    *,
    by: Annotated[str, o.flag("loo|evidence", "What to rank by.")] = "loo",
    out: Picture = None,
    as_json: o.AsJson = False,
    weights: o.Weights = None,
    sampling: o.Sampling,
    reading: o.Reading,
) -> None:
    """Rank models of one response."""
    names = [word for word in words if inputs.is_model_file(word) or inputs.is_formula(word)]
    declared = {name: inputs.named_model(name, weights) for name in names}
    if len(declared) < 2:
        raise br.BayesregError("Give two different models or more: formulas or .toml files.")
    if by not in ("loo", "evidence"):
        raise br.BayesregError(f"--by must be loo or evidence, not {by!r}.")
    data: Any = [word for word in words if word not in declared]
    if not data:
        stated = [own for _, own in declared.values() if own is not None]
        data = next(iter(stated), None)
        if not all(inputs.same_data(data, other) for other in stated):
            raise br.BayesregError("The model files name different data. Name one after them.")
    source = inputs.open_data(data, reading)
    _check_picture(out)
    inputs.check_output(out, source, *names)
    results = {
        name: _solved(name, model, source, sampling if by == "loo" else None)
        for name, (model, _) in declared.items()
    }
    comparison = br.compare(results, source if by == "loo" else None, by=by)
    if out is not None:
        _save_picture(comparison, out)
    if as_json:
        table = comparison.table
        say_json({"by": by, "best": table.index[0], "models": table, "notes": comparison._notes})
    else:
        say(repr(comparison))


def _solved(name: str, model: br.Model, source: Reader, sampling: o.Sampling | None) -> Result:
    try:
        return model.fit(source)
    except br.BayesregError as refusal:
        if sampling is None:
            advice = " In compare, that is --by loo." if model.obstacle_to_exact() else ""
            raise br.BayesregError(f"For {name}: {refusal}{advice}") from None
    draws = model.sample(source, **sampling.given)  # Bad input is refused here too.
    note(f"{name} has no exact posterior, so it was sampled, with seed {draws.seed}.")
    diagnosed(draws)
    return draws


def _check_picture(path: str | None) -> None:
    if path is not None and Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise br.BayesregError(f"Cannot draw {path}. End its name with .png, .svg or .pdf.")


def _save_picture(result: Any, path: str) -> None:
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")  # No window is opened, so none need be possible.
    figure = result.plot().figure  # Axes have one, and a figure is its own.
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=150)
    plt.close(figure)
    note(f"Wrote {path}.")
