"""The compare command, which takes formulas, model files and saved fits alike."""

from collections.abc import Iterable
from typing import Annotated

from typer import Argument

import bayesreg as br
from bayesreg.cli import inputs
from bayesreg.cli import options as o
from bayesreg.cli.pictures import Picture, check_picture, save_picture
from bayesreg.cli.posteriors import diagnosed
from bayesreg.cli.stating import Stating
from bayesreg.cli.terminal import note, say_either
from bayesreg.results.result import Result
from bayesreg.storage.archive import is_archive
from bayesreg.storage.model_file import Data
from bayesreg.tables.reader import Reader


def compare(
    words: Annotated[
        list[str],
        Argument(
            metavar="MODELS_THEN_DATA",
            help="Formulas, .toml files or saved fits; then the data, unless a .toml file has it.",
        ),
    ],
    *,
    by: Annotated[str, o.flag("loo|forecast|evidence", "What to rank by.")] = "loo",
    leave_out: o.LeaveOut = None,
    out: Picture = None,
    as_json: o.AsJson = False,
    stating: Stating,
    sampling: o.Sampling,
    reading: o.Reading,
) -> None:
    """Rank models by how well they predict one response."""
    if by not in ("loo", "forecast", "evidence"):
        raise br.BayesregError(f"--by must be loo, forecast or evidence, not {by!r}.")
    if leave_out is not None and by != "loo":
        raise br.BayesregError(f"--leave-out goes with --by loo, not with --by {by}.")
    saved = {word: inputs.load_for_tables(word) for word in words if is_archive(word)}
    declared = {
        word: inputs.named_model(word, stating)
        for word in words
        if word not in saved and (inputs.is_model_file(word) or inputs.is_formula(word))
    }
    names = [word for word in dict.fromkeys(words) if word in saved or word in declared]
    if len(names) < 2:
        raise br.BayesregError(
            "Give two different models or more: formulas, .toml files or saved fits."
        )
    if saved and stating.given:
        raise br.BayesregError(f"A saved fit keeps its model. Leave out --{min(stating.given)}.")
    data: Data = [word for word in words if word not in names]
    data = data or _shared_data(own for _, own in declared.values())
    needs_rows = data or declared or by != "evidence"
    source = inputs.open_data(data, reading) if needs_rows else None
    check_picture(out)
    inputs.check_output(out, source, *names)

    def result(name: str) -> Result[br.Model]:
        if name in saved:
            return saved[name]
        return _solved(name, declared[name][0], source, None if by == "evidence" else sampling)

    results = {name: result(name) for name in names}
    # Evidence needs the rows only for the Jacobian of a transformed response.
    formulas = (each.model.parsed_formula for each in results.values())
    responses = {formula.response.label for formula in formulas if formula}
    rows = source if by != "evidence" or len(responses) > 1 else None
    comparison = br.compare(results, rows, by=by, leave_out=leave_out)
    save_picture(comparison, out)
    table = comparison.table
    ranking = {"best": table.index[0], "models": table, "notes": comparison.notes}
    say_either(as_json, {"by": by, "leave_out": leave_out, **ranking}, repr(comparison))


def _shared_data(of_models: Iterable[Data]) -> Data:
    stated = [data for data in of_models if data is not None]
    if not all(inputs.same_data(stated[0], other) for other in stated):
        raise br.BayesregError("The model files name different data. Name one after them.")
    return stated[0] if stated else None


def _solved(
    name: str, model: br.Model, source: Reader | None, sampling: o.Sampling | None
) -> Result[br.Model]:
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
