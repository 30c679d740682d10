"""Records as JSON and arrays, and back.

A record is a dataclass, and its annotations are its only declaration: they say what each value in
a file may be. So a new field, or a new kind of block or hyperparameter, needs no code here. A
field that earlier files lack needs a default, and a change of name needs a new format version.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bayesreg.common.arrays import Flags, Floats, Integers, Labels
from bayesreg.errors import listing
from bayesreg.specification.rows import GroupTerm
from bayesreg.storage.archive import Damaged
from bayesreg.storage.kinds import alternatives, kind_name

MAX_LISTED = 100
"""A longer list of text goes into an array."""

_SEPARATOR = b"\xff"  # No UTF-8 text holds this byte.
_SPARSE_PARTS = {"data": "fi", "indices": "i", "indptr": "i"}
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


@dataclass
class RecordWriter:
    """Turns records into JSON values, and collects their arrays."""

    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    prefix: str = ""

    def write(self, value: Any) -> Any:
        match value:
            case np.generic():
                return value.item()
            case np.ndarray():
                return {"type": "array", "member": self._member(value)}
            case csr_array():
                parts = {name: self._member(getattr(value, name)) for name in _SPARSE_PARTS}
                return {"type": "sparse", "shape": self.write(value.shape), **parts}
            case pd.Index():
                numeric = isinstance(value.dtype, np.dtype) and value.dtype.kind in "iufM"
                labels = value.to_numpy() if numeric else list(map(str, value))
                return {"type": "index", "labels": self.write(labels), "name": value.name}
            case pd.DataFrame():
                parts = self.write({"levels": list(value.columns), "values": value.to_numpy()})
                return {"type": "saved_matrix", **parts}
            case GroupTerm():  # The design holds a group's levels, so other records only name it.
                return {"type": "group_term", "label": value.label}
            case Mapping():
                return {key: self.write(each) for key, each in value.items()}
            case Sequence() if not isinstance(value, str):
                if len(value) <= MAX_LISTED or not all(isinstance(each, str) for each in value):
                    return [self.write(each) for each in value]
                joined = _SEPARATOR.join(text.encode(errors="surrogatepass") for text in value)
                return {"type": "text", "member": self._member(np.frombuffer(joined, np.uint8))}
        if is_dataclass(value):
            given = {each.name: getattr(value, each.name) for each in fields(value) if each.init}
            return {"type": kind_name(type(value)), **self.write(given)}
        return value

    def _member(self, array: NDArray[Any]) -> str:
        """An array that two records share is written once, and they share it again when read."""
        for name, earlier in self.arrays.items():
            if earlier is array:
                return name
        name = f"{self.prefix}{len(self.arrays)}.npy"
        self.arrays[name] = array.astype(str) if array.dtype == object else array
        return name


@dataclass
class RecordReader:
    """Turns JSON values into records. It makes only the classes that the annotations name."""

    arrays: dict[str, NDArray[Any]]
    groups: Sequence[GroupTerm] = ()
    used: set[str] = field(default_factory=set)

    def read(self, stored: Any, annotation: Any) -> Any:
        for kind in alternatives(annotation):
            if (found := self._as(kind, stored)) is not MISSING:
                return found
        raise Damaged(f"{stored!r:.100} does not belong where it stands")

    def _as(self, kind: Any, stored: Any) -> Any:
        """The value as one member of a union, or MISSING if it is another."""
        container, inner = get_origin(kind), get_args(kind)
        match stored:
            case _ if kind is Any:
                return self.read(stored, tuple[Any, ...]) if isinstance(stored, list) else stored
            case dict() if container in (Mapping, dict):
                return {key: self.read(each, inner[1]) for key, each in stored.items()}
            case list() | tuple() if container in (Sequence, tuple):
                repeated = container is Sequence or inner[-1] is ...
                inner = inner[:1] * len(stored) if repeated else inner
                return (
                    tuple(map(self.read, stored, inner)) if len(inner) == len(stored) else MISSING
                )
            case {"type": "text", "member": member} if kind in (tuple[str, ...], Sequence[str]):
                return self._texts(member)
            case {"type": "array", "member": member} if kind in _DTYPES:
                return self.array(member, _DTYPES[kind])
            case {"type": "sparse"} if kind is csr_array:
                return self._sparse(stored)
            case {"type": "index", "labels": labels, "name": name} if kind is pd.Index:
                labels = self.read(labels, NDArray[Any] | tuple[str, ...])
                return (
                    pd.Index(labels, name=self.read(name, str | None))
                    if np.ndim(labels) == 1
                    else MISSING
                )
            case {"type": "saved_matrix", "levels": levels, "values": values} if (
                kind is pd.DataFrame
            ):
                levels, values = self.read(levels, tuple[str, ...]), self.read(values, Floats)
                return (
                    pd.DataFrame(values, levels, levels)
                    if values.shape == (len(levels),) * 2
                    else MISSING
                )
            case {"type": "group_term", "label": label} if kind is GroupTerm:
                return next((term for term in self.groups if term.label == label), MISSING)
            case dict() if isinstance(kind, type) and is_dataclass(kind) and kind is not GroupTerm:
                return self._record(kind, stored)
            case dict() | list() | tuple():
                return MISSING
        try:
            return (
                msgspec.convert(stored, _BOUNDED.get(kind, kind)) if _is_scalar(kind) else MISSING
            )
        except msgspec.ValidationError:
            return MISSING

    def _record(self, kind: type, stored: dict[str, Any]) -> Any:
        given = dict(stored)
        if given.pop("type", kind_name(kind)) != kind_name(kind):
            return MISSING
        declared, annotations = [each for each in fields(kind) if each.init], get_type_hints(kind)
        needed = {x.name for x in declared if x.default is MISSING and x.default_factory is MISSING}
        if wrong := (needed - given.keys()) | (given.keys() - {each.name for each in declared}):
            raise Damaged(f"a {kind_name(kind)} differs in the fields {listing(sorted(wrong))}")
        return kind(**{name: self.read(each, annotations[name]) for name, each in given.items()})

    def _texts(self, member: Any) -> tuple[str, ...]:
        texts = self.array(member, "u").tobytes().split(_SEPARATOR)
        try:
            return tuple(text.decode(errors="surrogatepass") for text in texts)
        except UnicodeDecodeError as error:
            raise Damaged(error) from None

    def _sparse(self, stored: dict[str, Any]) -> csr_array:
        entries = tuple(self.array(stored.get(name), x) for name, x in _SPARSE_PARTS.items())
        shape = self.read(stored.get("shape"), tuple[int, int])
        try:
            matrix = csr_array(entries, shape=shape)
            matrix.check_format()  # SciPy's compiled code trusts the indices.
        except (ValueError, OverflowError) as error:
            raise Damaged(error) from None
        return matrix

    def added(self, array: NDArray[Any] | csr_array) -> Any:
        """The JSON value that stands for an array which a migration has made."""
        stored = RecordWriter(self.arrays, "migrated ").write(array)
        self.used.update(name for name in self.arrays if name.startswith("migrated "))
        return stored

    def array(self, member: Any, dtypes: str = "f") -> NDArray[Any]:
        if str(member) not in self.arrays or self.arrays[str(member)].dtype.kind not in dtypes:
            raise Damaged(f"it has no array {member!r:.100} of the right type")
        self.used.add(member)
        return self.arrays[member]


def _is_scalar(kind: Any) -> bool:
    return kind in (float, int, str, bool, None, type(None)) or get_origin(kind) is Literal
