"""Making records from the plain values of a saved fit or a model file.

A record is a dataclass, and its annotations are its only declaration: they say what each value in
a file may be. So a new field, or a new kind of prior, block or hyperparameter, needs no code here.
A field that earlier files lack needs a default, and a change of name needs a new format version.
"""

import re
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import MISSING, Field, dataclass, fields, is_dataclass
from inspect import isabstract
from types import UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    TypeAliasType,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec
import numpy as np
from numpy.typing import NDArray

from bayesreg.common.arrays import Flags, Floats, Integers, Labels
from bayesreg.errors import BayesregError, listing, no_such, prefixed, suggestion
from bayesreg.specification.likelihoods.discrete import Count
from bayesreg.specification.priors.blocks import PriorBlock
from bayesreg.specification.priors.coefficients import GaussianPrior
from bayesreg.specification.priors.scales import Described, ScalePrior
from bayesreg.specification.rows import GroupTerm

_ABSTRACT = (Described, ScalePrior, GaussianPrior, PriorBlock, Count)
_DTYPES: dict[Any, str] = {
    Floats.__value__: "fi",
    Integers.__value__: "iu",
    Flags.__value__: "b",
    Labels.__value__: "U",
    NDArray[Any]: "fiubMU",
}
_BOUNDED = {
    float: Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)],
    int: Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)],
}
_IN_WORDS: dict[Any, str] = {
    float: "a number",
    int: "a whole number",
    str: "text in quotes",
    bool: "true or false",
    tuple: "a list",
    Mapping: 'a table by name, like { "name" = … }',
}


def kind_name(kind: type) -> str:
    """A class's name in snake case. A user's subclass goes by the name of ours.

    >>> kind_name(PriorBlock)
    'prior_block'
    """
    ours = next(base for base in kind.__mro__ if _is_ours(base))
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", ours.__name__).lower()


def alternatives(annotation: Any) -> list[Any]:
    """The members of a union, with each family of records spelled out."""
    if isinstance(annotation, TypeAliasType):
        return alternatives(annotation.__value__)
    if get_origin(annotation) in (Union, UnionType):
        members = get_args(annotation)
    elif isinstance(annotation, type) and is_dataclass(annotation):
        members = tuple(filter(_is_ours, annotation.__subclasses__()))
    else:
        return [annotation]
    found = [each for member in members for each in alternatives(member)]
    if is_dataclass(annotation) and annotation not in _ABSTRACT and not isabstract(annotation):
        found.insert(0, annotation)
    return list(dict.fromkeys(found))


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("bayesreg.")


@dataclass(frozen=True)
class Reader:
    """It makes only the classes that the annotations name."""

    groups: Sequence[GroupTerm] = ()
    tag: ClassVar[str] = "type"  # The key that names a record's class.
    hint: ClassVar[str] = ""  # For a table that is not laid out as a record.

    def read(self, given: Any, annotation: Any) -> Any:
        allowed = alternatives(annotation)
        kinds = [each for each in allowed if is_dataclass(each)]
        if kinds and isinstance(given, dict) and not self._is_by_name(given):
            return self.record(given, kinds)
        for each in allowed:
            with suppress(msgspec.ValidationError):
                if each not in kinds and (found := self._plain(given, each)) is not MISSING:
                    return found
        if kinds and (isinstance(given, dict) or float not in allowed):
            return self.record(given, kinds)
        wanted = filter(None, (_IN_WORDS.get(get_origin(each) or each) for each in allowed))
        words = " or ".join(dict.fromkeys(wanted)) or "something else"
        raise BayesregError(f"This must be {words}, not {given!r:.60}.")

    def _is_by_name(self, given: dict[str, Any]) -> bool:
        if isinstance(given.get(self.tag), str):
            return False  # A term may be called `kind` too, but then it holds a table.
        return not given or any(isinstance(entry, dict) for entry in given.values())

    def _plain(self, given: Any, kind: Any) -> Any:
        """The value as one member of a union, or MISSING if it is another."""
        container, inner = get_origin(kind), get_args(kind)
        if kind is Any:
            return self.read(given, tuple[Any, ...]) if isinstance(given, list) else given
        if kind in _DTYPES:
            suits = isinstance(given, np.ndarray) and given.dtype.kind in _DTYPES[kind]
            return given if suits else MISSING
        if container is Mapping:
            given = msgspec.convert(given, dict)
            return {key: self._entry(repr(key), each, inner[1]) for key, each in given.items()}
        if container in (Sequence, tuple) and kind != tuple[str, ...]:  # Labels can be very many.
            given = msgspec.convert(given, tuple)
            inner = inner[:1] * len(given) if container is Sequence or ... in inner else inner
            return tuple(map(self.read, given, inner)) if len(inner) == len(given) else MISSING
        return msgspec.convert(given, _BOUNDED.get(kind, kind))

    def record(self, given: Any, kinds: list[Any]) -> Any:
        """One of some classes, from a table like {kind = "normal", sd = 1}, or its name alone."""
        named = {kind_name(kind): kind for kind in kinds}
        table, first = {self.tag: given} if isinstance(given, str) else given, next(iter(named))
        if not isinstance(table, dict) or (self.tag not in table and len(named) > 1):
            example = f'{{ {self.tag} = "{first}", … }}'
            raise BayesregError(f"This must be a table with a kind, like {example}.{self.hint}")
        if (name := str(table.get(self.tag, first))) not in named:
            raise no_such("kind", name, named, where=" here")
        for term in self.groups:
            if named[name] is GroupTerm and table.get("label") == term.label:
                return term
        keys = self.keys(named[name])
        check_keys(table, [self.tag, *keys], self.hint)
        needed = (key for key, x in keys.items() if x.default is x.default_factory is MISSING)
        if lacking := [key for key in needed if key not in table]:
            raise BayesregError(f"The kind {name!r} needs {listing(lacking)}.")
        return named[name](**self.arguments(table, named[name]))

    def arguments(self, table: Mapping[str, Any], kind: type) -> dict[str, Any]:
        hints = get_type_hints(kind)
        names = {key: field.name for key, field in self.keys(kind).items() if key in table}
        return {name: self._entry(key, table[key], hints[name]) for key, name in names.items()}

    @classmethod
    def keys(cls, kind: Any) -> dict[str, Field[Any]]:
        """A record's fields. In a model file `kind` is the tag, so Decay's own is its `shape`."""
        return {"shape" if f.name == cls.tag else f.name: f for f in fields(kind) if f.init}

    def _entry(self, place: str, given: Any, annotation: Any) -> Any:
        with prefixed(f"{place}:"):
            return self.read(given, annotation)


def check_keys(table: Mapping[str, Any], known: Collection[str], hint: str = "") -> None:
    for key in table:
        if key not in known:
            raise no_such("key", key, known, "" if suggestion(key, known) else hint)
