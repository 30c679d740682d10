"""The commands that judge: verify, report, calibrate and compare."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument

import bayesreg as br
from bayesreg.cli import inputs
from bayesreg.cli import options as o
from bayesreg.cli.terminal import Code, note, say, say_json
from bayesreg.files.atomic import replacing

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
    if obstacle := stated._obstacle():
        raise br.BayesregError(
            f"{obstacle} has no exact posterior to verify against. Use sample or report."
        )
    fit = stated.fit(source)
    draws = stated.sample(source, **asdict(sampling))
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
    written = br.report(stated, source, out, **asdict(sampling))
    if as_json:
        say_json(written.to_dict())
    else:
        say(repr(written))
    note(f"Wrote {out}.")
    return _CODES.get(written.status, Code.DONE if written.healthy else Code.INCONCLUSIVE)


def calibrate() -> None:
    """Test an engine on data simulated from the prior."""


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
    out: Annotated[str | None, o.flag("FILE", "A .png, .svg or .pdf plot to write.")] = None,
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
    models = {name: model for name, (model, _) in declared.items()}
    inexact = [name for name, model in models.items() if model._obstacle()]
    if inexact and by == "evidence":
        raise br.BayesregError(f"{inexact[0]} has no exact posterior or evidence. Rank --by loo.")
    results: dict[str, Any] = {n: m.fit(source) for n, m in models.items() if n not in inexact}
    results |= {name: models[name].sample(source, **asdict(sampling)) for name in inexact}
    comparison = br.compare(results, source if by == "loo" else None, by=by)
    if out is not None:
        _save_picture(comparison, out)
    if as_json:
        table = comparison.table
        say_json({"by": by, "best": table.index[0], "models": table, "notes": comparison._notes})
    else:
        say(repr(comparison))


def _check_picture(path: str | None) -> None:
    if path is not None and Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise br.BayesregError(f"Cannot draw {path}. End its name with .png, .svg or .pdf.")


def _save_picture(result: Any, path: str) -> None:
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")  # No window is opened, so none need be possible.
    figure = np.ravel(result.plot())[0].figure
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=150)
    plt.close(figure)
    note(f"Wrote {path}.")
