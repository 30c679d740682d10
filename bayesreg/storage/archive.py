"""The container of a saved fit: a ZIP archive of one JSON record and its NumPy arrays.

A ZIP archive is read from its end and a netCDF file from its start, so one file can be both.
"""

import io
import json
import math
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
import pandas as pd
from numpy.lib import format as npy
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bayesreg.errors import BayesregError, listing
from bayesreg.specification.rows import GroupTerm
from bayesreg.storage.records import Reader, kind_name

type Record = dict[str, Any]
type Arrays = dict[str, NDArray[Any]]

VERSION = 3

_RECORD = "bayesreg.json"
_NETCDF = b"\x89HDF"
_MAX_LISTED = 100  # A longer list of text goes into an array.
_SEPARATOR = b"\xff"  # No UTF-8 text holds this byte.
_SPARSE_PARTS = ("data", "indices", "indptr")


class Damaged(BayesregError):
    """The refusal of a file whose contents are not as they were written."""

    def __init__(self, cause: object) -> None:
        super().__init__(f"it is damaged ({cause!s:.200}). Copy it again, or fit again.")


@contextmanager
def unchecked() -> Iterator[None]:
    """For work on contents that nothing has checked yet, where an error means damage."""
    try:
        yield
    except (zipfile.BadZipFile, EOFError, RuntimeError, TokenError, ValueError) as error:
        raise Damaged(error) from None  # RuntimeError: a part claims to be encrypted.
    except (AttributeError, LookupError, OverflowError, TypeError) as error:
        raise Damaged(repr(error)) from None


def from_saved(given: Any, annotation: Any, groups: Sequence[GroupTerm] = ()) -> Any:
    """A value of a saved fit, where whatever does not suit its annotation is damage."""
    try:
        return Reader(groups).read(given, annotation)
    except BayesregError as error:
        raise Damaged(error) from None


def append_archive(path: Path, record: Record) -> None:
    """Add the archive to the end of a file. The record may hold arrays and dataclasses."""
    arrays: Arrays = {}
    default = partial(_encoded, arrays=arrays)
    text = json.dumps({"version": VERSION, **record}, allow_nan=False, indent=1, default=default)
    with path.open("r+b") as file:
        file.seek(0, io.SEEK_END)
        with zipfile.ZipFile(file, "w") as archive:
            # A bare ZipInfo has no time of day, so the same fit always gives the same bytes.
            archive.writestr(zipfile.ZipInfo(_RECORD), text)
            for name, values in arrays.items():
                large = values.nbytes > zipfile.ZIP64_LIMIT // 2
                with archive.open(zipfile.ZipInfo(name), "w", force_zip64=large) as member:
                    npy.write_array(member, values, version=(1, 0), allow_pickle=False)


def _encoded(value: Any, arrays: Arrays) -> Any:
    """What stands in JSON for a value that it cannot hold."""

    def member(array: NDArray[Any]) -> str:
        """An array that two records share is written once, and they share it again when read."""
        name = next((name for name in arrays if arrays[name] is array), f"{len(arrays)}.npy")
        arrays[name] = array.astype(str) if array.dtype == object else array
        return name

    def compact(listed: Any) -> Any:
        is_long = isinstance(listed, list | tuple) and len(listed) > _MAX_LISTED
        if not is_long or not all(isinstance(each, str) for each in listed):
            return listed
        joined = _SEPARATOR.join(text.encode(errors="surrogatepass") for text in listed)
        return {"type": "text", "member": member(np.frombuffer(joined, np.uint8))}

    match value:
        case np.generic():
            return value.item()
        case Mapping():
            return dict(value)
        case np.ndarray():
            return {"type": "array", "member": member(value)}
        case csr_array():
            parts = {name: member(getattr(value, name)) for name in _SPARSE_PARTS}
            return {"type": "sparse", "shape": value.shape, **parts}
        case pd.Index():
            numeric = isinstance(value.dtype, np.dtype) and value.dtype.kind in "iufM"
            labels = value.to_numpy() if numeric else compact(list(map(str, value)))
            return {"type": "index", "labels": labels, "name": value.name}
        case pd.DataFrame():
            return {"type": "saved_matrix", "levels": compact([*value]), "values": value.to_numpy()}
        case GroupTerm():  # The design holds a group's levels, so other records only name it.
            return {"type": "group_term", "label": value.label}
    given = {each.name: compact(getattr(value, each.name)) for each in fields(value) if each.init}
    return {"type": kind_name(type(value)), **given}


def _decoded(stored: Record, arrays: Arrays) -> Any:
    """The inverse of `_encoded`, but dataclasses stay dicts."""
    match stored:
        case {"type": "array", "member": member}:
            return arrays[member]
        case {"type": "text", "member": member}:
            texts = arrays[member].tobytes().split(_SEPARATOR)
            return tuple(text.decode(errors="surrogatepass") for text in texts)
        case {"type": "sparse", "shape": shape}:
            matrix = csr_array(tuple(arrays[stored[name]] for name in _SPARSE_PARTS), shape=shape)
            matrix.check_format()  # SciPy's compiled code trusts the indices.
            return matrix
        case {"type": "index", "labels": labels, "name": name}:
            return pd.Index(labels, name=name)
        case {"type": "saved_matrix", "levels": levels, "values": values}:
            return pd.DataFrame(values, levels, levels)
    return stored


def is_archive(path: str) -> bool:
    """Whether a path leads to a saved fit, whatever its name. A pipe is left unread."""
    path = os.path.expanduser(path)  # noqa: PTH111  Path's own raises on "~a.fit".
    if not os.path.isfile(path):  # noqa: PTH113  Path's own raises on a long formula.
        return False
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return _RECORD in archive.namelist()
    return False


def read_archive(file: IO[bytes]) -> tuple[Record, Arrays]:
    """The record with its arrays in place, and the arrays by name. Checksums are verified."""
    start = file.read(30 + len(_RECORD))
    if not (members := _members(file)):
        raise BayesregError(_not_an_archive(start))
    with unchecked():
        text = members.pop(_RECORD).decode()
        is_newer = (version := json.loads(text)["version"]) > VERSION
    if is_newer:
        raise BayesregError(
            f"it has format version {version}, and this release of bayesreg reads up to "
            f"{VERSION}. Upgrade bayesreg."
        )
    if unused := [name for name in members if f'"{name}"' not in text]:
        raise Damaged(f"nothing in it refers to {listing(unused)}")
    with unchecked():
        arrays = {name: _array(members.pop(name)) for name in list(members)}
        return json.loads(text, object_hook=partial(_decoded, arrays=arrays)), arrays


@unchecked()
def _members(file: IO[bytes]) -> dict[str, bytes]:
    size = file.seek(0, io.SEEK_END)
    if not zipfile.is_zipfile(file):
        return {}
    with zipfile.ZipFile(file) as archive:
        if _RECORD not in archive.namelist():
            return {}
        entries = archive.infolist()
        stored = all(entry.compress_type == zipfile.ZIP_STORED for entry in entries)
        if not stored or sum(entry.file_size for entry in entries) > size:
            raise ValueError("its parts are compressed, or claim to be larger than the whole")
        return {entry.filename: archive.read(entry) for entry in entries}


def _array(contents: bytes) -> NDArray[Any]:
    """Unlike np.load, this sets no memory aside on the header's word, and makes no objects."""
    stream = io.BytesIO(contents)
    npy.read_magic(stream)
    shape, by_columns, dtype = npy.read_array_header_1_0(stream)
    flat = np.frombuffer(contents, dtype, math.prod(shape), stream.tell())
    return flat.reshape(shape, order="F" if by_columns else "C").copy(order="K")


def _not_an_archive(start: bytes) -> str:
    if start.endswith(_RECORD.encode()):
        return "it is cut short or damaged. Copy it again, or fit again."
    if start.startswith(_NETCDF):
        return (
            "it is netCDF or HDF5 without the part that bayesreg adds at the end. Either it is "
            "cut short, or another program wrote it; then try arviz.from_netcdf."
        )
    what = "it is not a saved fit" if start else "it is empty"
    return f"{what}. Give a file that was written by save or --save."
