"""Models as plain tables: read from TOML files, and written back for saved fits.

The keys are the arguments of `Description` and of the priors, and their annotations say what each
may hold. So a new argument or a new kind of prior needs no code here.
"""

import glob
import os
import re
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import MISSING, Field, fields, is_dataclass, replace
from functools import partial
from pathlib import Path
from types import NoneType
from typing import Any, get_args, get_origin, get_type_hints

import msgspec
import pandas as pd

from bayesreg.errors import BayesregError, listing, suggestion
from bayesreg.specification.description import Description
from bayesreg.specification.formula.categories import as_label
from bayesreg.specification.formula.functions import Functions
from bayesreg.specification.priors.scales import DEFAULTS_ONLY, ScalePrior
from bayesreg.specification.source import Wanted
from bayesreg.storage.kinds import alternatives, kind_name
from bayesreg.tables.sources import open_source
from bayesreg.tables.table import Table

type Data = Path | str | Table | list["Data"] | None

MAX_BYTES = 10_000_000

_ARGUMENTS = [each.name for each in fields(Description) if each.init and each.name != "functions"]
_KEYS = [*_ARGUMENTS, "data"]
# What a prior's argument holds where its annotation does not say.
_SPREAD = float | list[float | list[float]] | ScalePrior
_IN_WORDS = {float: "a number", int: "a whole number", str: "text in quotes", bool: "true or false"}


def read_model_file[M: Description](file: Path, model_class: type[M]) -> tuple[M, Data]:
    table = _parse(file)
    with _within(f"In {file}"):
        _check_keys(table, _KEYS)
        if "formula" not in table:
            raise BayesregError('There is no formula. Add a first line like formula = "y ~ x".')
        data = table.pop("data", None)
        with _within("data"):
            data = None if data is None else _data(data, file.absolute().parent)
        table = with_matrices(table, partial(_matrix, folder=file.absolute().parent))
        return model_from(table, model_class), data


def with_matrices(table: Mapping[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    """A model's table with the matrix of each related prior converted. It is too large for text."""
    priors = dict(table["prior"]) if _is_by_name(table.get("prior")) else {}
    for name, entry in priors.items():
        if isinstance(entry, dict) and entry.get("kind") == "related" and "matrix" in entry:
            with _within(f"prior: {name!r}: matrix"):
                priors[name] = entry | {"matrix": convert(entry["matrix"])}
    return {**table, "prior": priors} if priors else dict(table)


def _matrix(given: Any, folder: Path) -> pd.DataFrame:
    source = open_source(_data(given, folder))
    first, *others = source.names
    labels = pd.concat(source.chunks({first: "label"}))
    # If the first column names the rows, 007 is not 7.
    wanted: Wanted = {first: "label" if len(labels) == len(others) else "number"}
    table = pd.concat(source.chunks({**wanted, **dict.fromkeys(others, "number")}))
    return table[[first, *others]].reset_index(drop=True)


def model_from[M: Description](
    table: Mapping[str, Any], model_class: type[M], functions: Functions | None = None
) -> M:
    """The model that a table declares."""
    _check_keys(table, _ARGUMENTS)
    return model_class(**_arguments(table, Description), functions=functions)


def as_table(stated: Any) -> Any:
    """The inverse of `model_from`, for a model or any part of one. Functions are left out."""
    if isinstance(stated, Description):
        return as_table({key: getattr(stated, key) for key in _ARGUMENTS})
    if is_dataclass(stated):
        arguments = {key: getattr(stated, each.name) for key, each in _by_key(stated).items()}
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


def _arguments(table: Mapping[str, Any], kind: type) -> dict[str, Any]:
    annotations, arguments = get_type_hints(kind), {}
    for name, given in table.items():
        with _within(name):
            arguments[name] = _value(given, annotations[name])
    return arguments


def _value(given: Any, annotation: Any) -> Any:
    """A plain value, a prior, or several priors in a list or by name."""
    if annotation is pd.DataFrame:
        return given
    allowed = alternatives(_SPREAD if annotation is Any else annotation)
    kinds = [each for each in allowed if is_dataclass(each) and each not in DEFAULTS_ONLY]
    by_name = [each for each in allowed if get_origin(each) is Mapping]
    literals = [
        each for each in allowed if not is_dataclass(each) and each not in (*by_name, NoneType)
    ]
    if by_name and (not kinds or _is_by_name(given)):
        if not isinstance(given, dict):
            raise BayesregError('This must be a table by name, like { "name" = { kind = … } }.')
        entries = {}
        for name, entry in given.items():
            with _within(repr(name)):
                entries[name] = _value(entry, get_args(by_name[0])[1])
        return entries
    if kinds and (isinstance(given, dict) or not literals):
        return _part(given, kinds)
    if kinds and isinstance(given, list) and any(isinstance(each, dict) for each in given):
        return [_part(each, kinds) for each in given]
    return _literal(given, literals)


def _is_by_name(given: Any) -> bool:
    if not isinstance(given, dict) or isinstance(given.get("kind"), str):
        return False  # A term may be called `kind` too, but then it holds a table.
    return not given or any(isinstance(entry, dict) for entry in given.values())


def _literal(given: Any, annotations: list[Any]) -> Any:
    if tuple[str, ...] in annotations and isinstance(given, list):  # Labels may be numbers.
        given = [as_label(each) if isinstance(each, int | float) else each for each in given]
    for annotation in annotations:
        with suppress(msgspec.ValidationError):
            return msgspec.convert(given, annotation)
    wanted = dict.fromkeys(_IN_WORDS.get(each, "a list") for each in annotations)
    raise BayesregError(f"This must be {' or '.join(wanted)}, not {given!r:.60}.")


def _part(given: Any, kinds: list[Any]) -> Any:
    """A prior or another part of a model, from a table like {kind = "normal", sd = 1}."""
    named = {kind_name(kind): kind for kind in kinds}
    if isinstance(given, str):  # A kind that needs no arguments.
        given = {"kind": given}
    elif isinstance(given, dict) and len(named) == 1:
        given = {"kind": next(iter(named)), **given}
    if not isinstance(given, dict) or "kind" not in given:
        raise BayesregError(
            f'This must be a table with a kind, like {{ kind = "{next(iter(named))}", … }}. Names '
            "with dots need quotes, and the model's own keys must come before any [section]."
        )
    table = dict(given)
    if (name := str(table.pop("kind"))) not in named:
        raise BayesregError(
            f"The kind cannot be {given['kind']!r}.{suggestion(name, named)} "
            f"The kinds here are {listing(named)}."
        )
    keys = _by_key(named[name])
    defaults = {key: each.default for key, each in keys.items()}
    _check_keys(table, ["kind", *defaults])
    if lacking := [key for key in defaults if defaults[key] is MISSING and key not in table]:
        raise BayesregError(f"The kind {name!r} needs {listing(lacking)}.")
    arguments = {keys[key].name: value for key, value in table.items()}
    return named[name](**_arguments(arguments, named[name]))


def _by_key(part: Any) -> dict[str, Field[Any]]:
    """A part's arguments. The key `kind` names its class, so Decay's own kind is its `shape`."""
    return {"shape" if f.name == "kind" else f.name: f for f in fields(part) if f.init}


def _data(given: Any, folder: Path) -> Data:
    if isinstance(given, list) and given:
        return [_data(entry, folder) for entry in given]
    if isinstance(given, str):
        return _located(given, folder)
    if not isinstance(given, dict):
        raise BayesregError('This must be a path, a list of paths, or { path = "…", options }.')
    _check_keys(given, [field.name for field in fields(Table)])
    if not isinstance(given.get("path"), str):
        raise BayesregError('A table of options needs the file too, as path = "…".')
    return replace(Table(**given), path=_located(given["path"], folder))


def _located(name: str, folder: Path) -> Path | str:
    if name in ("-", "") or re.match(r"~[/\\]|[A-Za-z][\w+.-]+://", name):
        return name
    # In a pattern, brackets in the folder's own name must stay brackets.
    is_pattern = glob.escape(name) != name and not os.path.exists(folder / name)  # noqa: PTH110
    return Path(glob.escape(str(folder)) if is_pattern else folder) / name


def _check_keys(table: Mapping[str, Any], known: Collection[str]) -> None:
    for key in table:
        if key not in known:
            hint = suggestion(key, known)
            if key in _KEYS:
                hint = " The model's own keys must come before any [section]."
            raise BayesregError(f"There is no key {key!r}.{hint} The keys are {listing(known)}.")


@contextmanager
def _within(place: str) -> Iterator[None]:
    """Open a refusal with the way to its cause."""
    try:
        yield
    except BayesregError as error:
        raise BayesregError(f"{place}: {error}") from None
