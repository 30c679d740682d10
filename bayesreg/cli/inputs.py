"""From the words on the command line to a model, its rows, and a safe place for the output."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated

from typer import Argument

from bayesreg.cli.options import Reading
from bayesreg.cli.stating import Stating, Weighting
from bayesreg.cli.terminal import note
from bayesreg.common.atomic import replacing
from bayesreg.errors import BayesregError
from bayesreg.loading import load, read_model
from bayesreg.model import Model
from bayesreg.results.draws import Draws
from bayesreg.results.fit import Fit
from bayesreg.storage.archive import is_archive
from bayesreg.storage.model_file import Data
from bayesreg.tables.reader import Reader
from bayesreg.tables.repeats import files_of
from bayesreg.tables.sources import open_source
from bayesreg.tables.table import Table

_STANDARD_INPUT = 0
_INPUT_NAME = re.compile(r"(?i).*\.(csv|tsv|txt|dat|gz|xls[xmb]?|ods|parquet|pq|toml)")


def is_model_file(word: str) -> bool:
    return word.lower().endswith(".toml")


def is_formula(word: str) -> bool:
    """Paths have tildes too: ~/trial.csv, or PROGRA~1 on Windows."""
    return "~" in word and not word.startswith("~/") and not os.path.exists(word)  # noqa: PTH110


def named_model(word: str, stating: Weighting) -> tuple[Model, Data]:
    if not (is_model_file(word) or is_formula(word)):
        raise BayesregError(
            f'The model comes first: a formula in quotes, like "y ~ x", or a .toml file. '
            f"{word!r} is neither."
        )
    if not is_model_file(word):
        return Model(word, **stating.arguments(None)), None
    model, data = read_model(word)
    return replace(model, **stating.arguments(model.likelihood)), data


@dataclass(frozen=True, kw_only=True)
class LinearProblem:
    """A model for least squares, and its rows."""

    model: Annotated[
        str, Argument(metavar="MODEL", help='A formula in quotes, like "y ~ x", or a .toml file.')
    ]
    data: Annotated[
        list[str] | None,
        Argument(metavar="DATA", help="Files, patterns or -. By default, the model file's data."),
    ] = None
    stating: Weighting
    reading: Reading

    def open(self, output: str | None = None) -> tuple[Model, Reader]:
        """The model and its rows, once it is clear that the output can be written."""
        model, data = named_model(self.model, self.stating)
        if self.data and not self.reading.missing and any(x.missing for x in _tables(data)):
            note(f"Warning: The codes for gaps in {self.model} are for its data. Give --missing.")
        source = open_data(self.data or data, self.reading)
        check_result(output, source, self.model)
        return model, source


@dataclass(frozen=True, kw_only=True)
class Problem(LinearProblem):
    """A model under any likelihood, and its rows."""

    stating: Stating


def open_data(data: Data | list[str], reading: Reading) -> Reader:
    if data is None:
        raise BayesregError(
            "There are no data. Name a file after the model, or - for standard input, or add "
            'data = "…" to a model file.'
        )
    return open_source([replace(table, **reading.given) for table in _tables(data)])


def _tables(data: Data | list[str]) -> Iterator[Table]:
    if isinstance(data, list):
        yield from (table for entry in data for table in _tables(entry))
    elif data is not None:
        yield data if isinstance(data, Table) else Table(data)


def same_data(first: Data, second: Data) -> bool:
    ours, theirs = (
        [replace(table, path=os.path.realpath(table.path)) for table in _tables(data)]
        for data in (first, second)
    )
    return ours == theirs


def load_for_tables(path: str) -> Fit[Model] | Draws[Model]:
    if not is_archive(path) and (is_formula(path) or is_model_file(path)):
        raise BayesregError(
            f'This command takes a saved fit, not a model. First run: bayesreg fit "{path}" DATA '
            "--save NAME.fit"
        )
    if (result := load(path)).model.formula is None:
        raise BayesregError(
            f"{path} was fitted to a design matrix, so it cannot read a table. Use it from Python."
        )
    return result


def exact(result: Fit[Model] | Draws[Model], path: str) -> Fit[Model]:
    if not isinstance(result, Fit):
        raise BayesregError(
            f"{path} holds draws, and only an exact fit can take in more rows. "
            "Save one with bayesreg fit, or sample all the rows again."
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
    files = [*(str(file.path) for file in (files_of(source) if source else ())), *others]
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


def spare_name(name: str, taken: set[str]) -> str:
    """A name for an input's column that no column of the output has."""
    while name in taken:
        name += "_input"
    return name
