"""The container of a saved fit: a ZIP archive of one JSON record and its NumPy arrays.

A ZIP archive is read from its end and a netCDF file from its start, so one file can be both.
"""

import io
import json
import math
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from bayesreg.errors import BayesregError

type Record = dict[str, Any]

VERSION = 1
_RECORD = "bayesreg.json"
_NETCDF = b"\x89HDF"


def append_archive(path: Path, record: Record) -> None:
    """Add the archive to the end of a file. Each array in the record gives way to its name."""
    arrays: dict[str, Any] = {}

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        arrays[name := f"{len(arrays)}.npy"] = value
        return name

    text = json.dumps({"version": VERSION, **record}, default=set_aside, allow_nan=False, indent=1)
    with path.open("r+b") as file:
        file.seek(0, io.SEEK_END)
        with zipfile.ZipFile(file, "w") as archive:
            # A bare ZipInfo has no time of day, so the same fit always gives the same bytes.
            archive.writestr(zipfile.ZipInfo(_RECORD), text)
            for name, values in arrays.items():
                large = values.nbytes > zipfile.ZIP64_LIMIT // 2
                with archive.open(zipfile.ZipInfo(name), "w", force_zip64=large) as member:
                    npy.write_array(member, values, version=(1, 0), allow_pickle=False)


@dataclass(frozen=True)
class Archive:
    """The members of an archive, their checksums verified."""

    record: Record
    members: Mapping[str, bytes]

    def array(self, name: str, *shape: int | None, kinds: str = "f") -> Any:
        """An array, whose shape must start like this; `None` stands for any length."""
        stream = io.BytesIO(self.members[name])
        npy.read_magic(stream)
        found, by_columns, dtype = npy.read_array_header_1_0(stream)
        fitting = len(found) >= len(shape) and all(
            length in (None, actual) for length, actual in zip(shape, found, strict=False)
        )
        if not fitting or dtype.kind not in kinds:
            raise ValueError(f"{name} holds {dtype} of shape {found}")
        # Unlike np.load, this sets no memory aside on the word of the header.
        flat = np.frombuffer(self.members[name], dtype, math.prod(found), stream.tell())
        return flat.reshape(found, order="F" if by_columns else "C").copy(order="K")


def read_archive(file: IO[bytes]) -> Archive:
    start = file.read(30 + len(_RECORD))
    size = file.seek(0, io.SEEK_END)
    if not zipfile.is_zipfile(file):
        raise BayesregError(_not_an_archive(start))
    with zipfile.ZipFile(file) as archive:
        if _RECORD not in archive.namelist():
            raise BayesregError(_not_an_archive(start))
        entries = archive.infolist()
        if sum(entry.file_size for entry in entries) > size or any(
            entry.compress_type != zipfile.ZIP_STORED for entry in entries
        ):
            raise ValueError("its parts are compressed, or claim to be larger than the whole")
        record = json.loads(archive.read(_RECORD))
        if record["version"] > VERSION:
            raise BayesregError(
                f"it has format version {record['version']}, and this release of bayesreg reads "
                f"up to {VERSION}. Upgrade bayesreg."
            )
        return Archive(record, {entry.filename: archive.read(entry) for entry in entries})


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
