"""Records as JSON and arrays, and back.

A record is a dataclass, and its annotations are its only declaration: msgspec checks a file against
a schema that is derived from them. So a new field, or a new kind of block or hyperparameter, needs
no code here. A field that earlier files lack needs a default, and a change of name needs a new
format version.
"""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from functools import cache
from types import GenericAlias
from typing import Annotated, Any, ClassVar, Literal, Union, get_args, get_origin, get_type_hints

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bayesreg.common.arrays import Flags, Floats, Integers, Labels
from bayesreg.specification.rows import GroupTerm
from bayesreg.storage.archive import Damaged
from bayesreg.storage.kinds import alternatives, kind_name

MAX_LISTED = 100
"""A longer list of text goes into an array."""

_SEPARATOR = b"\xff"  # No UTF-8 text holds this byte.


class Stored(msgspec.Struct, forbid_unknown_fields=True, tag_field="type"):
    """The form that something has in the JSON."""

    def restored(self, reader: "RecordReader") -> Any:
        raise NotImplementedError


class StoredRecord(Stored):
    record_class: ClassVar[Any]

    def restored(self, reader: "RecordReader") -> Any:
        given = {k: v for k, v in msgspec.structs.asdict(self).items() if v is not msgspec.UNSET}
        return self.record_class(**reader.restore(given))


class StoredArray(Stored, tag="array"):
    member: str
    dtypes: ClassVar[str] = "fiubMU"

    def restored(self, reader: "RecordReader") -> Any:
        return reader.array(self.member, self.dtypes)


class StoredText(Stored, tag="text"):
    member: str

    def restored(self, reader: "RecordReader") -> tuple[str, ...]:
        texts = reader.array(self.member, "u").tobytes().split(_SEPARATOR)
        try:
            return tuple(text.decode(errors="surrogatepass") for text in texts)
        except UnicodeDecodeError as error:
            raise Damaged(error) from None


class StoredSparse(Stored, tag="sparse"):
    shape: tuple[int, int]
    data: str
    indices: str
    indptr: str

    def restored(self, reader: "RecordReader") -> csr_array:
        places = reader.array(self.indices, "i"), reader.array(self.indptr, "i")
        entries = reader.array(self.data, "fi"), *places
        try:
            matrix = csr_array(entries, shape=self.shape)
            matrix.check_format()  # SciPy's compiled code trusts the indices.
        except (ValueError, OverflowError) as error:
            raise Damaged(error) from None
        return matrix


class StoredIndex(Stored, tag="index"):
    labels: StoredArray | StoredText | tuple[str, ...]
    name: str | None

    def restored(self, reader: "RecordReader") -> pd.Index:
        if np.ndim(labels := reader.restore(self.labels)) != 1:
            raise Damaged("the rows' labels are not a list")
        return pd.Index(labels, name=self.name)


class StoredGroupTerm(Stored, tag="group_term"):
    """The design holds a group's levels, so other records only name it."""

    label: str

    def restored(self, reader: "RecordReader") -> GroupTerm:
        for term in reader.groups:
            if term.label == self.label:
                return term
        raise Damaged(f"its formula has no term {self.label}")


def _array_of(dtypes: str) -> type[StoredArray]:
    return type("StoredArray", (StoredArray,), {"dtypes": dtypes})


_LARGEST = sys.float_info.max
_STORED_AS: dict[Any, Any] = {
    Floats.__value__: _array_of("fi"),
    Integers.__value__: _array_of("iu"),
    Flags.__value__: _array_of("b"),
    Labels.__value__: _array_of("U"),
    NDArray[Any]: StoredArray,
    csr_array: StoredSparse,
    pd.Index: StoredIndex,
    GroupTerm: StoredGroupTerm,
    tuple[str, ...]: tuple[str, ...] | StoredText,
    Sequence[str]: tuple[str, ...] | StoredText,
    float: Annotated[float, msgspec.Meta(ge=-_LARGEST, le=_LARGEST)],
    int: Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)],
}


@cache
def schema(annotation: Any) -> Any:
    """The type that msgspec checks the JSON of such a value against."""
    return Union[tuple(map(_single_schema, alternatives(annotation)))]  # noqa: UP007


@cache
def _single_schema(annotation: Any) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation in _STORED_AS:
        return _STORED_AS[annotation]
    if isinstance(annotation, type) and is_dataclass(annotation):
        return _record_schema(annotation)
    if origin in (None, Literal):
        return annotation
    inner = tuple(each if each is ... else schema(each) for each in arguments)
    if issubclass(origin, Mapping):
        return GenericAlias(dict, inner)
    return GenericAlias(tuple, inner if origin is tuple else (*inner, ...))


def _record_schema(kind: type) -> type[msgspec.Struct]:
    annotations, declared = get_type_hints(kind), list[Any]()
    for each in fields(kind):
        if each.init:
            required = each.default is MISSING and each.default_factory is MISSING
            default = msgspec.NODEFAULT if required else msgspec.UNSET
            declared.append((each.name, schema(annotations[each.name]), default))
    return msgspec.defstruct(
        kind.__name__,
        declared,
        bases=(StoredRecord,),
        namespace={"record_class": kind},
        tag=kind_name(kind),
        kw_only=True,
    )


@dataclass
class RecordWriter:
    """Turns records into JSON values, and collects their arrays."""

    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    prefix: str = ""

    def write(self, value: Any, annotation: Any) -> Any:
        stored = self._stored(value)
        msgspec.convert(stored, schema(annotation))  # What could not be read is never written.
        return stored

    def _stored(self, value: Any) -> Any:
        match value:
            case np.generic():
                return value.item()
            case np.ndarray():
                return {"type": "array", "member": self._member(value)}
            case csr_array():
                parts = {name: self._member(getattr(value, name)) for name in _SPARSE_PARTS}
                return {"type": "sparse", "shape": self._stored(value.shape), **parts}
            case pd.Index():
                plain = isinstance(value.dtype, np.dtype) and value.dtype.kind in "iufM"
                labels = value.to_numpy() if plain else list(map(str, value))
                return {"type": "index", "labels": self._stored(labels), "name": value.name}
            case GroupTerm():
                return {"type": "group_term", "label": value.label}
            case Mapping():
                return {key: self._stored(each) for key, each in value.items()}
            case Sequence() if not isinstance(value, str):
                if len(value) > MAX_LISTED and all(isinstance(each, str) for each in value):
                    return {"type": "text", "member": self._member(_text_array(value))}
                return [self._stored(each) for each in value]
        if is_dataclass(value):
            given = {each.name: getattr(value, each.name) for each in fields(value) if each.init}
            return {"type": kind_name(type(value)), **self._stored(given)}
        return value

    def _member(self, array: NDArray[Any]) -> str:
        """An array that two records share is written once, and they share it again when read."""
        for name, earlier in self.arrays.items():
            if earlier is array:
                return name
        name = f"{self.prefix}{len(self.arrays)}.npy"
        self.arrays[name] = array.astype(str) if array.dtype == object else array
        return name


_SPARSE_PARTS = ("data", "indices", "indptr")


def _text_array(texts: Iterable[str]) -> NDArray[np.uint8]:
    joined = _SEPARATOR.join(text.encode(errors="surrogatepass") for text in texts)
    return np.frombuffer(joined, np.uint8)


@dataclass
class RecordReader:
    """Turns JSON values into records. It makes only the classes that the annotations name."""

    arrays: dict[str, NDArray[Any]]
    groups: Sequence[GroupTerm] = ()
    used: set[str] = field(default_factory=set)

    def read(self, stored: Any, annotation: Any) -> Any:
        try:
            checked = msgspec.convert(stored, schema(annotation))
        except msgspec.ValidationError as error:
            raise Damaged(error) from None
        return self.restore(checked)

    def restore(self, value: Any) -> Any:
        match value:
            case Stored():
                return value.restored(self)
            case dict():
                return {key: self.restore(each) for key, each in value.items()}
            case tuple() | list():
                return tuple(map(self.restore, value))
        return value

    def added(self, array: NDArray[Any] | csr_array) -> Any:
        """The JSON value that stands for an array which a migration has made."""
        stored = RecordWriter(self.arrays, "migrated ").write(array, NDArray[Any] | csr_array)
        self.used.update(name for name in self.arrays if name.startswith("migrated "))
        return stored

    def array(self, member: str, dtypes: str = "f") -> NDArray[Any]:
        if member not in self.arrays or self.arrays[member].dtype.kind not in dtypes:
            raise Damaged(f"it has no array {member!r} of the right type")
        self.used.add(member)
        return self.arrays[member]
