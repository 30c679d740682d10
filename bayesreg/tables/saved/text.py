"""Text tables: delimited or aligned with blanks, plain or gzipped."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import IO, cast

import chardet
import numpy as np
import pandas as pd
import pyarrow as pa

from bayesreg.errors import BayesregError, warn
from bayesreg.tables import blocks, notation
from bayesreg.tables.blocks import Block
from bayesreg.tables.saved import body, layout
from bayesreg.tables.saved.layout import Row
from bayesreg.tables.table import Table, option

ENCODING_BYTES = 1 << 27  # Only so much is examined, since a file may be larger than memory.

_ALIGNED = " "
_DELIMITERS = "\t;,|" + _ALIGNED  # The earlier wins a tie.
_BLOCK_CELLS = 1_500_000
_CELL_LINES = 1000  # How far a quoted cell may run on past the end of a block.
_RULE = re.compile(r" *[-=_+|]{2}[-=_+| ]{2,}$")  # A line that is drawn across the table.
_NOT_A_ROW = re.compile(f"\n(?:{layout.COMMENT.pattern}|{_RULE.pattern})", re.MULTILINE)


class TextFile(body.SavedTable):
    """A text file. Every cell is read as text, so that nothing is guessed from the first rows."""

    delimiter: str

    def __init__(self, file: Path, table: Table, sought: Collection[str]) -> None:
        self.file, self.table = file, table
        self.commented_row = 0  # The first line that is a comment with the cells of a row.
        self.unended_line = 0  # The last line, if it has no line end.
        self.encoding = table.encoding or self._detected_encoding()
        before = (table.header or table.line_range[0]) - 1
        with self._lines(before) as (lines, _):
            self._find_layout(list(islice(lines, layout.SEARCHED_LINES)), before, sought)

    def _detected_encoding(self) -> str | None:
        with self._bytes() as (contents, _):
            start = contents.read(ENCODING_BYTES + 1)
        known = ["ascii", "utf-8", "utf-8-sig", "utf-16", *notation.CODE_PAGES]
        return chardet.detect(start, max_bytes=ENCODING_BYTES, include_encodings=known)["encoding"]

    @contextmanager
    def _bytes(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """Open the contents, and the file on disk that they come from."""
        try:
            with self.file.open("rb") as disk:
                zipped = disk.peek(2).startswith(b"\x1f\x8b")
                yield cast(IO[bytes], gzip.GzipFile(fileobj=disk)) if zipped else disk, disk
        except UnicodeError as error:
            raise self._not_text() from error
        except (OSError, EOFError, zlib.error) as error:
            raise BayesregError(f"Cannot read {self.table.path}: {error}.") from error

    @contextmanager
    def _lines(self, before: int) -> Iterator[tuple[Iterator[str], IO[bytes]]]:
        with self._bytes() as (contents, disk), io.TextIOWrapper(contents, self.encoding) as text:
            lines = chain([text.readline().removeprefix("\ufeff")], text)
            yield islice(lines, before, self.table.line_range[1]), disk

    def _not_text(self) -> BayesregError:
        return BayesregError(
            f"Cannot read {self.table.path} as text. If it is a text table, name its encoding, as "
            f"in {option('encoding', 'utf-8')}; Windows programs write cp1252, or cp1250 in "
            "central Europe. Otherwise save it as CSV, Excel or Parquet."
        )

    def _find_layout(self, lines: list[str], before: int, sought: Collection[str]) -> None:
        table, delimiter = self.table, self.table.delimiter
        if lines and (stated := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):  # As Excel has it.
            delimiter, lines[0] = delimiter or stated[1], "\n"
        skipped, trials = set(table.skip), []
        # The search may end early, so it starts with the separators that the first lines hold.
        order = sorted(_DELIMITERS, key=lambda each: each not in "".join(lines[:3]))
        for each in [delimiter] if delimiter else order:
            split = (row for row, _ in _split(lines, before, each) if row.line not in skipped)
            if rows := [row for row in split if "".join(row.cells).strip()]:
                header = layout.find_header(rows, sought, table, aligned=each == _ALIGNED)
                trials.append((header, rows, each))
                if header.held > 1 and header.fits and header.row is rows[0]:
                    break
        if not trials:
            below = f" from line {before + 1} on" if before else ""
            raise BayesregError(f"There is no table in {table.path}{below}.")
        trials.sort(key=lambda trial: _DELIMITERS.find(trial[2]))
        header, rows, self.delimiter = max(trials, key=lambda trial: trial[0].merit)
        if "\0" in header.row.text:
            raise self._not_text()
        super().__init__(table, header, rows, "line")
        if header.held and layout.lacks_a_name(header.cells, header.shape):
            raise BayesregError(
                f"The header at line {header.row.line} in {table.path} has one name too few. If "
                f"the first column has none, as R's row names, use {option('row_names', True)}; if "
                f"the last, {option('row_names', False)}. Put quotes around any cell that holds "
                f"the separator, {self.delimiter!r}."
            )
        if len(self.names) == 1 and (sign := re.search(r'[^\w\s"]', self.names[0])):
            self.advice += f" If {sign[0]!r} parts the cells, use {option('delimiter', sign[0])}."
        if not (table.encoding or "".join([*sought, *self.names]).isascii()):
            self.advice += f" If letters are garbled, try {option('encoding', 'cp1252')}."
        self.start = header.row.line - 1
        if table.header != 0:
            self.start += max(header.row.text.count("\n"), 1)
        data = [row.cells for row in header.shape.sample if header.shape.is_data(row.cells)]
        self.decimal = layout.decimal_of(data)

    def read(self) -> Iterator[Block]:
        count = 0
        for block in self.kept or map(self._checked, self.data_rows(self._read())):
            count += 1
            yield block
        self.kept = [block] if count == 1 else []  # A file of one block is parsed once.

    def _read(self) -> Iterator[Block]:
        size = max(min(blocks.CHUNK_ROWS, _BLOCK_CELLS // len(self.names)), body.FOOT_ROWS)
        before = self.start
        with self._lines(before) as (lines, disk):
            waiting: list[str] = []
            while True:
                waiting += islice(lines, max(size + _CELL_LINES - len(waiting), 0))
                if waiting and not waiting[-1].endswith("\n"):
                    self.unended_line = before + len(waiting)
                block, used = self._read_regular(waiting[:size], before), size
                if block is None:
                    block, used = self._read_any(waiting, size, before)
                yield block._replace(done=disk.tell() / max(self.file.stat().st_size, 1))
                if len(waiting) < size:
                    return
                waiting, before = waiting[used:], before + used

    def _read_regular(self, lines: list[str], before: int) -> Block | None:
        """Read with Arrow, which is several times faster, if each line is one whole row."""
        from pyarrow import csv as arrow

        text = "\n" + "".join(lines)
        if self.delimiter == _ALIGNED or not (lines and self.delimiter.isascii()):
            return None
        # Arrow would take comments for data, and quotes after a space for part of the cell.
        spaced = any(sign in text for sign in (f'{self.delimiter} "', '  "', '\n "'))
        if spaced or lines[-1].count('"') % 2 or _NOT_A_ROW.search(text):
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
        if len(table) != len(lines):
            return None
        rows = pd.RangeIndex(before + 1, before + 1 + len(lines), name="line")
        columns = [column.combine_chunks() for column in table.columns]
        return Block(rows, [*columns, pa.nulls(len(rows), pa.list_(pa.string()))], 1.0)

    def _read_any(self, lines: list[str], size: int, before: int) -> tuple[Block, int]:
        """Read the rows that start in the first `size` lines, and count the lines they take."""
        rows, used = [], 0
        for row, closed in _split(lines, before, self.delimiter):
            if used >= size:
                break
            used += max(row.text.count("\n") + (not row.text.endswith("\n")), 1)
            if not row.text.strip() or row.line in self.table.skip or self._is_comment(row):
                continue
            if not closed:
                self._note_open_quote(row)
            rows.append(row)
        return self.text_block(rows), used

    def _is_comment(self, row: Row) -> bool:
        if not (row.is_comment or layout.MARK.match(row.text)):
            return False
        full, is_data = len(row.cells) == len(self.names), self.shape.is_data(row.cells)
        if not row.is_comment:  # The mark touches the first cell, and may be part of it.
            return not is_data and (self.delimiter == _ALIGNED or not full)
        if not row.text.startswith(("#", "```")):
            return not (full and is_data)
        if full and is_data and len(self.names) > 1:
            self.commented_row = self.commented_row or row.line
            if row.line == self.commented_row:
                warn(
                    f"Line {row.line} in {self.table.path} has the cells of a row. Lines that "
                    "start with '# ' are left out; if it is data, quote its first cell."
                )
        return True

    def _note_open_quote(self, row: Row) -> None:
        """The cells before an open quote are sound, and so are those after it if none is lost."""
        quoted = [place for place, cell in enumerate(row.cells) if '"' in cell]
        whole = len(row.cells) <= len(self.names)
        for place in quoted if whole else range(min(quoted, default=0), len(self.names)):
            self.faults.setdefault(
                place,
                f"Line {row.line} in {self.table.path} opens a quote that is not properly closed. "
                f"Close it, or leave the line out with {self.table.adding('skip', row.line)}.",
            )

    def _checked(self, block: Block) -> Block:
        """Look at each row that has more or fewer cells than the header, or may be cut off."""
        width, ragged, choice = len(self.names), block.columns[-1], self.table.short_rows
        lines = block.rows[np.flatnonzero(notation.present(ragged))].tolist()
        rows = dict(zip(lines, ragged.drop_null().to_pylist(), strict=True))
        short = {line for line, cells in rows.items() if len(cells) < width}
        displaced = {  # By line, the first column that may be out of place.
            line: min(self._undisplaced(cells), len(cells) - (line == self.unended_line))
            for line, cells in rows.items()
            if (not choice if line in short else "".join(cells[width:]).strip())
        }
        for place in range(min(displaced.values(), default=width), width):
            faulty = [line for line, first in displaced.items() if first <= place]
            remedies = ["Quote any cell that holds the separator, and write NA for a gap"]
            if len(faulty) <= 20:
                remedies.append(f"leave such lines out with {self.table.adding('skip', *faulty)}")
            if faulty[0] in short:
                remedies.append(f"leave out all short rows with {option('short_rows', 'drop')}")
                remedies.append(
                    f"if only last cells are missing, use {option('short_rows', 'pad')}"
                )
            others = f", like {len(faulty) - 1:,} more" if len(faulty) > 1 else ""
            self.faults.setdefault(
                place,
                f"Line {faulty[0]} in {self.table.path} should have {width} cells, not "
                f"{len(rows[faulty[0]])}{others}. {'; or '.join(remedies)}.",
            )
        if self.unended_line in block.rows[-1:] and self.unended_line not in rows:
            self._note_cut_number(block.columns[width - 1])
        return block.filter(~np.isin(block.rows, list(short))) if choice == "drop" else block

    def _note_cut_number(self, column: pa.Array) -> None:
        """A file that stops in a whole number, below many with decimals, was cut off there."""
        last, above = column[-1:], column[-layout.SAMPLE_ROWS : -1]
        whole = notation.matches(last, r" *[-+]?\d+")[0]
        if whole and len(above) >= 10 and notation.matches(above, r".*\d[.,]\d.*").all():
            self.faults.setdefault(
                len(self.names) - 1,
                f"{self.table.path} may be cut off: it stops at {last[0].as_py()!r} with no line "
                "end, below numbers that have decimals. If it is whole, end its last line; or "
                f"leave that out with {self.table.adding('skip', self.unended_line)}.",
            )

    def _undisplaced(self, cells: list[str]) -> int:
        """How many columns of a ragged row are surely in place.

        If numbers and words stand where they usually do, the difference lies past the last number.
        """
        width = len(self.names)
        numeric = [place for place in self.shape.numeric if place < width]
        unflagged = [cell.rstrip("*#†") for cell in cells[:width]]
        if not numeric or len(cells) <= numeric[-1] or self.shape.tally(unflagged)[1]:
            return 0
        if len(cells) < width and not cells[numeric[-1]].strip():
            return 0  # The blank may be that of a later column.
        # A number that follows may be the last one, pushed along by a cell that was split.
        rest = [cell for cell in cells[numeric[-1] + 1 :] if cell.strip()]
        is_remark = not rest or notation.is_word(rest[0])
        ends_in_word = not rest or notation.is_word(rest[-1])
        return numeric[-1] + 1 if is_remark and (numeric[0] == 0 or ends_in_word) else 0


def _split(lines: list[str], before: int, delimiter: str) -> Iterator[tuple[Row, bool]]:
    """Yield each record, and whether its quotes are closed. If not, it is one line as written."""
    start = 0
    while start < len(lines):
        text, count, closed = lines[start], 1, True
        cells = text.split() if delimiter == _ALIGNED else text.rstrip("\n").split(delimiter)
        if '"' in text and not layout.COMMENT.match(text):
            closed = False
            with suppress(csv.Error):
                cells, count = _quoted_record(lines, start, delimiter)
                text, closed = "".join(lines[start : start + count]), True
        elif delimiter != _ALIGNED:
            cells = [cell.lstrip(" ") for cell in cells]
        if _RULE.match(text):
            cells, text = [], "\n"
        yield Row(before + start + 1, cells, text), closed
        start += count


def _quoted_record(lines: list[str], start: int, delimiter: str) -> tuple[list[str], int]:
    """The cells of the record that starts at a line, and how many lines it takes."""

    def read(*, strict: bool) -> tuple[list[str], int]:
        rest = (lines[place] for place in range(start, len(lines)))
        if delimiter == _ALIGNED:
            rest = (line.replace("\t", " ").strip() + "\n" for line in rest)
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=strict)
        return next(reader), reader.line_num

    cells, count = read(strict=False)
    # A stray quote would swallow the rows after it, unless the record is read strictly.
    return read(strict=True) if count > 1 or "\n" in cells[-1] else (cells, count)
