"""Noticing a file that is given twice, under any name, from a short digest of each file."""

from collections.abc import Collection
from hashlib import blake2b

from bayesreg.errors import BayesregError
from bayesreg.tables.reader import Reader
from bayesreg.tables.sources import File
from bayesreg.tables.table import option

_END = 65_536  # Bytes that count from each end of a file, so that its size costs no time.


def files_of(source: Reader) -> list[File]:
    return [each for each in source.openers if isinstance(each, File)]


def allows_repeats(source: Reader) -> bool:
    return any(file.table.allow_repeats for file in files_of(source))


def file_digests(source: Reader, columns: Collection[str], allow_repeats: bool) -> dict[int, str]:
    """The files' names by their digests. Two that hold the same rows are refused.

    A file of one row or none has no digest, since such files are often alike.
    """
    found: dict[int, File] = {}
    kept = {}
    for file in files_of(source):
        digest, telling = _digest(file), _has_several_rows(file, columns)
        first = found.setdefault(digest, file)
        same_file = first.path.samefile(file.path)
        if first is not file and (telling or same_file) and not allow_repeats:
            fault = "is given twice" if same_file else f"is a copy of {first.table.path}"
            raise BayesregError(
                f"{file.table.path} {fault}, so its rows would count twice, and the intervals "
                "would be too narrow. Give it once, and let no patterns overlap. If the repeat is "
                f"meant, use {option('allow_repeats', True)}."
            )
        if telling:
            kept[digest] = str(file.table.path)
    return kept


def _digest(file: File) -> int:
    table, size = file.table, file.path.stat().st_size
    digest = blake2b(repr((size, table.sheet, table.line_range)).encode(), digest_size=7)
    try:
        with file.path.open("rb") as contents:
            digest.update(contents.read(_END))
            contents.seek(max(size - _END, 0))
            digest.update(contents.read())
    except OSError as error:
        raise BayesregError(f"Cannot read {table.path}: {error.strerror}.") from error
    return int.from_bytes(digest.digest())


def _has_several_rows(file: File, columns: Collection[str]) -> bool:
    if file.path.stat().st_size > _END:
        return True
    part = file(columns)
    return sum(len(block.rows) for block in part.blocks(part.positions(columns, columns))) > 1
