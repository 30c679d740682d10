"""Text tables: delimited or aligned with blanks, plain or gzipped."""

import csv
import gzip
import io
import re
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import IO, cast

import pandas as pd
import pyarrow as pa

from bayesreg.errors import BayesregError, BayesregWarning
from bayesreg.tables import blocks, layout
from bayesreg.tables.blocks import Block, Part, Style
from bayesreg.tables.layout import Header, Row
from bayesreg.tables.table import Table, option

_ALIGNED = " "
_ONE_COLUMN = "\x1f"  # A separator that no file uses.
_DELIMITERS = ("\t", ";", ",", "|", _ONE_COLUMN, _ALIGNED)  # The earlier wins a tie.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_BLOCK_CELLS = 1_500_000
_COMMENT = re.compile(r"#+(?: |$)|```")
_HAS_NUMBER = re.compile(r"(?:^|[\s,;|])[-+.]?\d")


class TextFile(Part):
    """A text file. Every cell is read as text, so that nothing is guessed from the first rows."""

    def __init__(self, file: Path, table: Table, *, keep: bool) -> None:
        self.file = file
        self.table = table
        self.style = Style(table, typed=False)
        self.keep = keep
        self.kept: Block | None = None
        self.warned: set[str] = set()
        self.encoding = table.encoding or self._find_encoding()
        with self._lines() as (lines, _):
            self._find_layout(list(islice(lines, (table.header or 0) + layout.SAMPLE_ROWS)))

    @contextmanager
    def _bytes(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """Open the contents, and the file on disk that they come from."""
        try:
            with self.file.open("rb") as disk:
                zipped = disk.peek(2).startswith(b"\x1f\x8b")
                yield cast(IO[bytes], gzip.GzipFile(fileobj=disk)) if zipped else disk, disk
        except (OSError, EOFError, zlib.error) as error:
            raise BayesregError(f"Cannot read {self.table.path}: {error}.") from error

    @contextmanager
    def _lines(self) -> Iterator[tuple[Iterator[str], IO[bytes]]]:
        with self._bytes() as (contents, disk), io.TextIOWrapper(contents, self.encoding) as text:
            try:
                yield chain([text.readline().removeprefix("\ufeff")], text), disk
            except UnicodeError as error:
                raise self._not_text() from error

    def _not_text(self) -> BayesregError:
        return BayesregError(
            f"Cannot read {self.table.path} as text. If it is a text table, name its encoding, as "
            f"in {option('encoding', 'cp1250')}. Otherwise save it as CSV, Excel or Parquet."
        )

    def _find_encoding(self) -> str:
        with self._bytes() as (contents, _):
            pieces = iter(lambda: contents.read(1 << 16), b"")
            sample = next((piece for piece in pieces if not piece.isascii()), None)
            if sample is None:
                return "utf-8"
            # The sample must end on a whole character.
            while (len(sample) % 2 or sample[-1] > 127) and (byte := contents.read(1)):
                sample += byte
        from charset_normalizer import from_bytes

        # Tables are not prose, so how well the result reads is no guide; the order is.
        found = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=float("inf"))
        if not found:
            raise self._not_text()
        return min((match.encoding for match in found), key=_ENCODINGS.index)

    def _find_layout(self, lines: list[str]) -> None:
        delimiter, line = self.table.delimiter, self.table.header
        if stated := re.fullmatch(r'"?sep=(.)"?\s*', lines[0]):  # As Excel reads and writes it.
            delimiter, lines[0] = delimiter or stated[1], "\n"
        start = max((line or 0) - 1, 0)
        sample = _uncommented(lines[start:], starts_with_header=bool(line))
        trials = {}
        for candidate in [delimiter] if delimiter else _DELIMITERS:
            with suppress(csv.Error):
                rows = [row for row in _split(sample, start, candidate) if _is_filled(row)]
                if rows:
                    header = layout.find_header(rows, aligned=candidate == _ALIGNED)
                    if line is not None:
                        header = header._replace(row=rows[0], convincing=_spans(rows[0], header))
                    # One name above commas is a column of numbers like 1,5, not of row names.
                    parts = header.width > 1 and (candidate != "," or len(header.row.cells) > 1)
                    if parts or candidate in (delimiter, _ONE_COLUMN):
                        trials[candidate] = header, rows
        if not trials:
            below = f" from line {line} on" if line else ""
            raise BayesregError(f"There is no table in {self.table.path}{below}.")
        self.delimiter = max(trials, key=lambda candidate: _merit(*trials[candidate]))
        header, rows = trials[self.delimiter]
        if "\0" in "".join(header.row.cells):
            raise self._not_text()
        self.start = 0 if line == 0 else header.row.last_line
        below_header = [row for row in rows if row.line > self.start]
        cells = [""] * header.width if line == 0 else header.row.cells
        if self._has_row_names(below_header, len(cells), lines):
            cells = ["", *cells]
        self.names = layout.column_names(cells)
        self.advice = layout.header_advice("line", 0 if line == 0 else header.row.line)
        if len(cells) == 1:
            self.advice += f" To name the separator, use {option('delimiter', ';')}."
        decimal = layout.decimal_of([row.cells for row in below_header])
        self.style = Style(self.table, False, decimal, self.delimiter)

    def _has_row_names(self, rows: list[Row], named: int, lines: list[str]) -> bool:
        """Whether every row starts with a name of its own that the header omits, as R's do."""
        if not rows or any(len(row.cells) != named + 1 for row in rows):
            return False
        first = [row.cells[0] for row in rows]
        if len(set(first)) < len(first) or not any(row.cells[-1].strip() for row in rows):
            return False
        if all(lines[row.line - 1].startswith('"') for row in rows):
            return True
        if all(map(str.isdecimal, first)):  # Beside commas, these may be the halves of 1,5.
            return self.delimiter != "," and all(int(a) < int(b) for a, b in pairwise(first))
        return self.delimiter != "," and all(name[:1].isalpha() for name in first)

    def blocks(self, positions: Sequence[int]) -> Iterator[Block]:
        whole = [self.kept] if self.kept else layout.data_rows(self._read(), self.table)
        count = 0
        for block in whole:
            count += 1
            yield block._replace(columns=[block.columns[position] for position in positions])
        if self.keep and count == 1:
            self.kept = block

    def _read(self) -> Iterator[Block]:
        size = max(min(blocks.CHUNK_ROWS, _BLOCK_CELLS // len(self.names)), 1)
        with self._lines() as (lines, disk):
            before = sum(1 for _ in islice(lines, self.start))
            while True:
                batch = list(islice(lines, size))
                block = self._read_regular(batch, before) or self._read_any(batch, before, lines)
                yield block._replace(done=disk.tell() / max(self.file.stat().st_size, 1))
                if len(batch) < size:
                    return
                before += len(batch)

    @property
    def _irregular(self) -> tuple[str, ...]:
        """Comments, and spaces before an opening quote, which Arrow would take for data."""
        return f'{self.delimiter} "', '  "', '\n "', "\n# ", "\n##", "\n```"

    def _read_regular(self, batch: list[str], before: int) -> Block | None:
        """Read with Arrow, which is several times faster, if each line is one whole row."""
        from pyarrow import csv as arrow

        text = "\n" + "".join(batch)
        if self.delimiter == _ALIGNED or not (batch and self.delimiter.isascii()):
            return None
        if batch[-1].count('"') % 2 or any(sign in text for sign in self._irregular):
            return None
        keys = [str(place) for place in range(len(self.names))]
        data = text[1:].encode()
        try:
            table = arrow.read_csv(
                pa.BufferReader(data),
                arrow.ReadOptions(column_names=keys, use_threads=False, block_size=len(data) + 1),
                arrow.ParseOptions(delimiter=self.delimiter, newlines_in_values=True),
                arrow.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != len(batch):
            return None
        rows = pd.RangeIndex(before + 1, before + 1 + len(batch), name="line")
        return Block(rows, [column.combine_chunks() for column in table.columns], 1.0)

    def _read_any(self, batch: list[str], before: int, rest: Iterator[str]) -> Block:
        """Read row by row. A quoted cell may run on, which adds lines to the batch."""
        size = len(batch)

        def lines() -> Iterator[str]:
            yield from batch[:size]
            for line in rest:
                batch.append(line)
                yield line

        numbers, rows, reached = [], [], before
        try:
            for row in _split(lines(), before, self.delimiter) if batch else ():
                written = batch[row.line - before - 1 : row.last_line - before]
                if len(written) > 1 or "\n" in "".join(row.cells[-1:]):
                    # A stray quote would otherwise swallow the rows after it.
                    list(_split(written, 0, self.delimiter, strict=True))
                if (cells := self._fit(row, written[0])) is not None:
                    numbers.append(row.line)
                    rows.append(cells)
                reached = row.last_line
                if reached >= before + size:
                    break
        except csv.Error as error:
            raise BayesregError(
                f"Line {reached + 1} in {self.table.path} opens a quote that is not properly "
                f"closed, or has too long a cell ({error}). Close the quote, or shorten the cell."
            ) from error
        return layout.text_block(numbers, rows, len(self.names), "line")

    def _fit(self, row: Row, written: str) -> list[str] | None:
        """Give a row the header's width; None if it is not data."""
        cells, width = row.cells, len(self.names)
        if _COMMENT.match(written):
            if len(cells) == width > 1 and row.line not in self.table.skip:
                self._warn(
                    f"Line {row.line} in {self.table.path} has the cells of a row.",
                    "Lines that start with '# ' are left out; if it is data, quote its first cell.",
                )
            return None
        if len(cells) == width:
            return cells
        if not _is_filled(row) or row.line in self.table.skip:
            return None
        finding = (
            f"Line {row.line} in {self.table.path} should have {width} cells, not {len(cells)}."
        )
        if self.delimiter == _ALIGNED or "".join(cells[width:]).strip():
            raise BayesregError(
                f"{finding} Put quotes around any cell that holds the separator, and write NA "
                f"for a missing value; or leave the line out with {option('skip', row.line)}."
            )
        if len(cells) < width:
            self._warn(finding, "In such lines, the last columns are taken as missing.")
        return (cells + [""] * width)[:width]

    def _warn(self, finding: str, rule: str) -> None:
        """Tell of the first line that falls under each rule."""
        if rule not in self.warned:
            self.warned.add(rule)
            warnings.warn(f"{finding} {rule}", BayesregWarning, stacklevel=2)


def _uncommented(lines: list[str], *, starts_with_header: bool) -> list[str]:
    """Blank the comments, but for one right above the numbers: NumPy writes its header so."""
    kept = ["\n" if _COMMENT.match(line) else line for line in lines]
    first = next((i for i, line in enumerate(kept) if line.strip()), 0)
    if lines and (starts_with_header or (first and _HAS_NUMBER.search(lines[first]))):
        header = 0 if starts_with_header else first - 1
        kept[header] = re.sub(r"^#+ +|^```.*", "", lines[header])
    return kept


def _split(
    lines: Iterator[str] | list[str], before: int, delimiter: str, *, strict: bool = False
) -> Iterator[Row]:
    if delimiter == _ALIGNED:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = before + 1
    for cells in reader:
        yield Row(line, before + reader.line_num, cells)
        line = before + reader.line_num + 1


def _is_filled(row: Row) -> bool:
    return bool("".join(row.cells).strip())


def _spans(row: Row, header: Header) -> bool:
    return len(row.cells) >= max(header.width - 1, 2)


def _merit(header: Header, rows: list[Row]) -> tuple[bool, bool, int]:
    """Rank a separator by the header and the numbers that it reveals."""
    return header.convincing, header.convincing or header.row is rows[0], header.values
