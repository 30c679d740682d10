"""Models as plain tables: read from TOML files, and written back for saved fits.

The keys are the arguments of `Description` and of the priors.
"""

import glob
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from bayesreg.errors import BayesregError, prefixed, suggestion
from bayesreg.specification.description import Description
from bayesreg.specification.formula.categories import as_label
from bayesreg.specification.formula.expressions import Functions
from bayesreg.specification.priors.scales import DEFAULTS_ONLY, ScalePrior
from bayesreg.specification.source import Wanted
from bayesreg.storage.records import Reader, alternatives, check_keys, kind_name
from bayesreg.tables.sources import open_source
from bayesreg.tables.table import Table

type Data = Path | str | Table | list["Data"] | None

MAX_BYTES = 10_000_000

_ARGUMENTS = [each.name for each in fields(Description) if each.init and each.name != "functions"]
# What a prior's argument holds where its annotation does not say.
_SPREAD = float | tuple[float | tuple[float, ...], ...] | ScalePrior


@dataclass(frozen=True)
class _ModelReader(Reader):
    folder: Path | None = None  # That of a model file. A saved fit holds its matrices itself.
    tag = "kind"
    hint = " Names with dots need quotes, and the model's own keys must come before any [section]."

    def read(self, given: Any, annotation: Any) -> Any:
        if annotation is pd.DataFrame and self.folder:
            return _matrix(given, self.folder)
        if tuple[str, ...] in alternatives(annotation) and isinstance(given, list):
            given = [as_label(each) if isinstance(each, int | float) else each for each in given]
        return super().read(given, _SPREAD if annotation is Any else annotation)

    def record(self, given: Any, kinds: list[Any]) -> Any:
        return super().record(given, [kind for kind in kinds if kind not in DEFAULTS_ONLY])


def read_model_file[M: Description](file: Path, model_class: type[M]) -> tuple[M, Data]:
    table, folder = _parse(file), file.absolute().parent
    with prefixed(f"In {file}:"):
        check_keys(table, [*_ARGUMENTS, "data"])
        if "formula" not in table:
            raise BayesregError('There is no formula. Add a first line like formula = "y ~ x".')
        with prefixed("data:"):
            data = _data(table["data"], folder) if "data" in table else None
        return model_class(**_ModelReader(folder=folder).arguments(table, Description)), data


def model_from[M: Description](
    table: Mapping[str, Any], model_class: type[M], functions: Functions | None = None
) -> M:
    """The model that a table declares."""
    check_keys(table, _ARGUMENTS)
    return model_class(**_ModelReader().arguments(table, Description), functions=functions)


def as_table(stated: Any) -> Any:
    """The inverse of `model_from`, for a model or any part of one. Functions are left out."""
    if isinstance(stated, Description):
        return as_table({key: getattr(stated, key) for key in _ARGUMENTS})
    if is_dataclass(stated):
        arguments = {key: getattr(stated, x.name) for key, x in _ModelReader.keys(stated).items()}
        return {"kind": kind_name(type(stated)), **as_table(arguments)}
    if isinstance(stated, Mapping):
        return {key: as_table(value) for key, value in stated.items() if value is not None}
    if isinstance(stated, tuple | list):
        return [as_table(each) for each in stated]
    return stated


def _parse(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            contents = stream.read(MAX_BYTES + 1)
    except OSError as error:
        beside = suggestion(file.name, glob.glob("*.toml", root_dir=file.parent))  # noqa: PTH207
        raise BayesregError(f"Cannot read {file}: {error.strerror}.{beside}") from None
    if len(contents) > MAX_BYTES:
        raise BayesregError(
            f"{file} is past the limit of {MAX_BYTES // 10**6} MB for a model file. "
            "Keep the rows in a file of their own, and pass large priors from Python."
        )
    try:
        return tomllib.loads(contents.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise BayesregError(f"{file} is not UTF-8 text, as TOML must be. Save it so.") from None
    except (ValueError, RecursionError) as error:
        raise BayesregError(
            f'{file} is not valid TOML: {error}. Each line is like formula = "y ~ x", with '
            "straight quotes; a path with backslashes needs single ones."
        ) from None


def _matrix(given: Any, folder: Path) -> pd.DataFrame:
    source = open_source(_data(given, folder))
    first, *others = source.names
    labels = pd.concat(source.chunks({first: "label"}))
    # If the first column names the rows, 007 is not 7.
    wanted: Wanted = {first: "label" if len(labels) == len(others) else "number"}
    table = pd.concat(source.chunks({**wanted, **dict.fromkeys(others, "number")}))
    return table[[first, *others]].reset_index(drop=True)


def _data(given: Any, folder: Path) -> Data:
    if isinstance(given, list) and given:
        return [_data(entry, folder) for entry in given]
    if isinstance(given, str):
        return _located(given, folder)
    if not isinstance(given, dict):
        raise BayesregError('This must be a path, a list of paths, or { path = "…", options }.')
    check_keys(given, [field.name for field in fields(Table)])
    if not isinstance(given.get("path"), str):
        raise BayesregError('A table of options needs the file too, as path = "…".')
    return replace(Table(**given), path=_located(given["path"], folder))


def _located(name: str, folder: Path) -> Path | str:
    if name in ("-", "") or re.match(r"~[/\\]|[A-Za-z][\w+.-]+://", name):
        return name
    # In a pattern, brackets in the folder's own name must stay brackets.
    is_pattern = glob.escape(name) != name and not os.path.exists(folder / name)  # noqa: PTH110
    return Path(glob.escape(str(folder)) if is_pattern else folder) / name
