"""Models as plain tables: read from TOML files, and written back for saved fits."""

import glob
import os
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import MISSING, fields, replace
from pathlib import Path
from typing import Any

from bayesreg.errors import BayesregError, listing, suggestion
from bayesreg.model import Model
from bayesreg.specification.formula.functions import Functions
from bayesreg.specification.priors import coefficients as priors
from bayesreg.specification.priors import noise as likelihoods
from bayesreg.specification.priors import scales
from bayesreg.tables.table import Table

type Data = Path | str | Table | list["Data"] | None

MAX_BYTES = 10_000_000

KINDS: dict[str, type[scales.Described]] = {
    "normal": priors.Normal,
    "scaled_normal": priors.ScaledNormal,
    "flat": scales.Flat,
    "laplace": priors.Laplace,
    "horseshoe": priors.Horseshoe,
    "known": scales.Known,
    "gamma_precision": scales.GammaPrecision,
    "half_normal": scales.HalfNormal,
    "half_cauchy": scales.HalfCauchy,
    "half_student_t": scales.HalfStudentT,
    "exponential": scales.Exponential,
    "jeffreys": scales.Jeffreys,
    "varying": likelihoods.Varying,
    "student_t": likelihoods.StudentT,
}

# What each key may hold. Any other key that holds a table holds a prior on a scale.
_SUITED: dict[str, Any] = {
    "prior": priors.GaussianPrior | scales.Flat | priors.Laplace | priors.Horseshoe,
    "noise": scales.ScalePrior | likelihoods.Varying,
    "likelihood": likelihoods.StudentT,
}
_KEYS = ("formula", "data", "prior", "noise", "weights", "likelihood")


def read_model(path: str | os.PathLike[str]) -> tuple[Model, Data]:
    r"""Read a TOML model file: the model, and its data if it names any.

    The data come as a path, a `Table` or a list of these, found relative to the file.

    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     file = Path(folder, "line.toml")
    ...     _ = file.write_text('formula = "y ~ x"\nnoise = { kind = "known", sd = 2 }')
    ...     read_model(file)
    (Model('y ~ x', noise=Known(sd=2)), None)
    """
    file = Path(os.path.expanduser(path))  # noqa: PTH111  Path's own raises on "~draft.toml".
    table = _parse(file)
    with _within(f"In {path}"):
        _check_keys(table, _KEYS)
        if "formula" not in table:
            raise BayesregError('There is no formula. Add a first line like formula = "y ~ x".')
        data = table.pop("data", None)
        with _within("data"):
            data = None if data is None else _data(data, file.absolute().parent)
        return model_from(table), data


def model_from(table: Mapping[str, Any], functions: Functions | None = None) -> Model:
    """The model that a table declares."""
    stated = dict(table)
    for key in stated.keys() & _SUITED.keys():
        with _within(key):
            stated[key] = _prior(stated[key]) if key == "prior" else part_from(stated[key], key)
    return Model(**stated, functions=functions)


def as_table(stated: Any) -> Any:
    """The inverse of `model_from`, for a model or any part of one. Functions are left out."""
    if isinstance(stated, Model):
        return as_table({key: getattr(stated, key, None) for key in _KEYS})
    if isinstance(stated, scales.Described):
        kind = next(name for name, each in KINDS.items() if isinstance(stated, each))
        return {"kind": kind, **as_table({f.name: getattr(stated, f.name) for f in fields(stated)})}
    if isinstance(stated, Mapping):
        return {key: as_table(value) for key, value in stated.items() if value is not None}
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


def _prior(given: Any) -> Any:
    # A term may be called `kind` too, but then it holds a table.
    if not isinstance(given, dict) or not any(isinstance(x, dict) for x in given.values()):
        return {} if given == {} else part_from(given, "prior")
    if isinstance(given.get("kind"), str):
        return part_from(given, "prior")
    by_name = {}
    for name, entry in given.items():
        with _within(repr(name)):
            by_name[name] = part_from(entry, "prior")
    return by_name


def part_from(given: Any, key: str) -> Any:
    """A prior or a likelihood, from a table like {kind = "normal", sd = 1}."""
    suited = [
        k for k, each in KINDS.items() if issubclass(each, _SUITED.get(key, scales.ScalePrior))
    ]
    if not isinstance(given, dict) or "kind" not in given:
        raise BayesregError(
            f'This must be a table with a kind, like {{ kind = "{suited[0]}", … }}. Names with '
            "dots need quotes, and the model's own keys must come before any [section]."
        )
    arguments = dict(given)
    if (kind := arguments.pop("kind")) not in suited:
        raise BayesregError(
            f"The kind cannot be {kind!r}.{suggestion(str(kind), suited)} "
            f"The kinds here are {listing(suited)}."
        )
    accepted = {field.name: field.default for field in fields(KINDS[kind])}
    _check_keys(arguments, ["kind", *accepted])
    if lacking := [n for n, default in accepted.items() if default is MISSING and n not in given]:
        raise BayesregError(f"The kind {kind!r} needs {listing(lacking)}.")
    for name, value in arguments.items():
        with _within(name):
            if isinstance(value, dict):
                arguments[name] = part_from(value, name)
            elif isinstance(value, bool):
                raise BayesregError("This must be a number, not true or false.")
    return KINDS[kind](**arguments)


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
