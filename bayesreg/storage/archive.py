"""The container of a saved fit: a ZIP archive of one JSON record and its NumPy arrays.

A ZIP archive is read from its end and a netCDF file from its start, so one file can be both.
"""

import io
import json
import math
import os
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from bayesreg.errors import BayesregError

_RECORD = "bayesreg.json"
_NETCDF = b"\x89HDF"


class Damaged(BayesregError):
    """The refusal of a file whose contents are not as they were written."""

    def __init__(self, cause: object) -> None:
        super().__init__(f"it is damaged ({cause!s:.200}). Copy it again, or fit again.")


def append_archive(path: Path, record: Any, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Add the archive to the end of a file."""
    text = json.dumps(record, allow_nan=False, indent=1)
    with path.open("r+b") as file:
        file.seek(0, io.SEEK_END)
        with zipfile.ZipFile(file, "w") as archive:
            # A bare ZipInfo has no time of day, so the same fit always gives the same bytes.
            archive.writestr(zipfile.ZipInfo(_RECORD), text)
            for name, values in arrays.items():
                large = values.nbytes > zipfile.ZIP64_LIMIT // 2
                with archive.open(zipfile.ZipInfo(name), "w", force_zip64=large) as member:
                    npy.write_array(member, values, version=(1, 0), allow_pickle=False)


def is_archive(path: str) -> bool:
    """Whether a path leads to a saved fit, whatever its name. A pipe is left unread."""
    path = os.path.expanduser(path)  # noqa: PTH111  Path's own raises on "~a.fit".
    if not os.path.isfile(path):  # noqa: PTH113  Path's own raises on a long formula.
        return False
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return _RECORD in archive.namelist()
    return False


def read_archive(file: IO[bytes]) -> tuple[Any, dict[str, NDArray[Any]]]:
    """The record and the arrays by name, their checksums verified."""
    start = file.read(30 + len(_RECORD))
    members = _members(file)
    if _RECORD not in members:
        raise BayesregError(_not_an_archive(start))
    try:
        record = json.loads(members.pop(_RECORD))
    except (ValueError, RecursionError) as error:
        raise Damaged(error) from None
    return record, {name: _array(members.pop(name)) for name in list(members)}


def _members(file: IO[bytes]) -> dict[str, bytes]:
    size = file.seek(0, io.SEEK_END)
    try:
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
    # zipfile raises RuntimeError for a part that claims to be encrypted.
    except (zipfile.BadZipFile, EOFError, RuntimeError, ValueError) as error:
        raise Damaged(error) from None


def _array(contents: bytes) -> NDArray[Any]:
    stream = io.BytesIO(contents)
    try:
        npy.read_magic(stream)
        shape, by_columns, dtype = npy.read_array_header_1_0(stream)
        # Unlike np.load, this sets no memory aside on the header's word, and makes no objects.
        flat = np.frombuffer(contents, dtype, math.prod(shape), stream.tell())
        return flat.reshape(shape, order="F" if by_columns else "C").copy(order="K")
    except (ValueError, OverflowError, TokenError) as error:
        raise Damaged(error) from None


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
