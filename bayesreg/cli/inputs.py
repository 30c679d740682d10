"""From the words on the command line to a model, its rows, and a safe place for the output."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from bayesreg.cli.options import LIKELIHOODS, STATING, Given
from bayesreg.cli.terminal import note
from bayesreg.common.atomic import replacing
from bayesreg.errors import BayesregError
from bayesreg.loading import load, read_model
from bayesreg.model import Model
from bayesreg.results.draws import Draws
from bayesreg.results.fit import Fit
from bayesreg.specification.censoring import Censored
from bayesreg.specification.likelihoods import Likelihood
from bayesreg.storage.archive import is_archive
from bayesreg.storage.model_file import Data
from bayesreg.tables.reader import Reader
from bayesreg.tables.sources import open_source
from bayesreg.tables.table import Table

_STANDARD_INPUT = 0
_INPUT_NAME = re.compile(r"(?i).*\.(csv|tsv|txt|dat|gz|xls[xmb]?|ods|parquet|pq|toml)")


def is_model(word: str) -> bool:
    """A model file or a formula. Paths have tildes too: ~/trial.csv, or PROGRA~1 on Windows."""
    is_path = word.startswith("~/") or os.path.exists(word)  # noqa: PTH110
    return word.lower().endswith(".toml") or ("~" in word and not is_path)


def named_model(word: str, stating: Given) -> tuple[Model, Data]:
    """A model and its file's data. The flags outrank the file."""
    if word.lower().endswith(".toml"):
        model, data = read_model(word)
        return replace(model, **_arguments(dict(stating), model.likelihood)), data
    if not is_model(word):
        raise BayesregError(
            f'The model comes first: a formula in quotes, like "y ~ x", or a .toml file. '
            f"{word!r} is neither."
        )
    return Model(word, **_arguments(dict(stating), None)), None


def _arguments(given: Given, stated: Likelihood | None) -> Given:
    """Turn flags into the arguments of `Model`, given the likelihood of the model file."""
    sides = {name: given.pop(name) for name in ("left", "right") if name in given}
    for side, word in sides.items():
        with suppress(ValueError):  # A number is a limit, and anything else a condition.
            sides[side] = float(word)
    if given.pop("censored", False) or sides:
        given["censoring"] = Censored(**sides)
    if name := given.get("likelihood", ""):
        if not (kind := LIKELIHOODS.get(name.lower().replace("_", "-"))):
            raise BayesregError(f"--likelihood is one of {', '.join(LIKELIHOODS)}; not {name!r}.")
        stated = given["likelihood"] = stated if type(stated) is kind else kind()
    for name in given.keys() & {"trials", "success", "link", "levels", "zeros"}:
        takers = [x for x, kind in LIKELIHOODS.items() if name in kind.__dataclass_fields__]
        if stated is None or name not in stated.__dataclass_fields__:
            raise BayesregError(f"--{name} goes with --likelihood {' or '.join(takers)}.")
        stated = given["likelihood"] = replace(stated, **{name: given.pop(name)})
    return given


def open_problem(problem: Given, output: str | None = None) -> tuple[Model, Reader]:
    """The model and its rows, once it is clear that the output can be written."""
    reading = dict(problem)
    word, files = reading.pop("model"), reading.pop("data", None)
    stating = {each.name: reading.pop(each.name) for each in STATING if each.name in reading}
    model, data = named_model(word, stating)
    if files and "missing" not in reading and any(table.missing for table in _tables(data)):
        note(f"Warning: The codes for gaps in {word} are for its data. Give --missing.")
    source = open_data(files or data, reading)
    check_result(output, source, word)
    return model, source


def open_data(data: Data | list[str], reading: Given) -> Reader:
    if data is None:
        raise BayesregError(
            "There are no data. Name a file after the model, or - for standard input, or add "
            'data = "…" to a model file.'
        )
    return open_source([replace(table, **reading) for table in _tables(data)])


def _tables(data: Data | list[str]) -> Iterator[Table]:
    if isinstance(data, list):
        yield from (table for entry in data for table in _tables(entry))
    elif data is not None:
        yield data if isinstance(data, Table) else Table(data)


def shared_data(each: list[Data]) -> Data:
    """The data of several model files, which must agree."""
    stated = [data for data in each if data is not None]
    located = {tuple(replace(x, path=os.path.realpath(x.path)) for x in _tables(d)) for d in stated}
    if len(located) > 1:
        raise BayesregError("The model files name different data. Name one after them.")
    return stated[0] if stated else None


def load_for_tables(path: str) -> Fit[Model] | Draws[Model]:
    if is_model(path) and not is_archive(path):
        raise BayesregError(
            f'This command takes a saved fit, not a model. First run: bayesreg fit "{path}" DATA '
            "--save NAME.fit"
        )
    if (result := load(path)).model.formula is None:
        raise BayesregError(
            f"{path} was fitted to a design matrix, so it cannot read a table. Use it from Python."
        )
    return result


def same_file(first: str | int, second: str | int) -> bool:
    """Whether two paths, or descriptors of open files, lead to one file."""
    files = (x if isinstance(x, int) else os.path.expanduser(x) for x in (first, second))  # noqa: PTH111
    with suppress(OSError):
        return os.path.samefile(*files)  # noqa: PTH121
    return False


class _Rehearsal(Exception):
    """Stops a write before it replaces anything."""


def check_output(path: str | None, source: Reader | None, *others: str) -> None:
    """Refuse, before any long work, a path that cannot be written or would destroy an input."""
    if path is None:
        return
    if path == "-":
        raise BayesregError("This cannot go to standard output. Give a file's name in place of -.")
    files = [*map(str, source.files if source else ()), *others]
    if same_file(path, _STANDARD_INPUT) or any(same_file(path, each) for each in files):
        raise BayesregError(f"{path} is one of the inputs. Choose another name for the output.")
    with suppress(_Rehearsal), replacing(path):
        raise _Rehearsal


def check_result(path: str | None, source: Reader | None, *others: str) -> None:
    """The same, for an output that is no table. In `--save *.csv`, the name was forgotten."""
    check_output(path, source, *others)
    if path is not None and _INPUT_NAME.fullmatch(path) and os.path.exists(path):  # noqa: PTH110
        raise BayesregError(
            f"{path} exists, and is named like a table or a model file. "
            "Choose another name for the output."
        )
