"""Telling the rows of data below a header from repeated headers, footnotes and totals."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError
from bayesreg.tables import notation
from bayesreg.tables.blocks import Block, Part, spans
from bayesreg.tables.saved.layout import Header, Row, is_heading
from bayesreg.tables.table import Table, option

FOOT_ROWS = 200
"""How many rows at the end of a table are searched for footnotes."""

_SOURCE = re.compile(r"(?i)\s*(?:(?:data )?sources?|(?:foot)?notes?|quelle|fuente|fonte) ?:")
_PROSE = re.compile(r"[*†‡#%(\[¹²³].*|\w\) .*|.*:(?: .*)?|.* .*\.", re.DOTALL)
_TOTAL = r"\s*(?i:(?:grand |sub-? ?)?totals?|gesamt|summe|totale|totaal):?\s*"
_SUBTOTAL = r".*\S Total"  # As Excel's subtotals and pivot tables write them.
_STATISTIC = r"\s*(?i:sum|mean|average|avg|all|overall|(?:grand )?totals? .*):?\s*"
# These could be names, so they count only below one of the others.
_FURTHER = r"\s*(?i:median|min(?:imum)?|max(?:imum)?|count|n|sd|se|sem|std?\.? ?(?:dev)?\.?):?\s*"
_STATISTIC_ROWS = 8


class SavedTable(Part):
    """A table that a person saved, in a text file or a sheet.

    Its blocks of text hold every column, and then the cells of each row of another width.
    """

    typed = False

    def __init__(self, table: Table, header: Header, above: Sequence[Row], unit: str) -> None:
        self.table, self.header, self.unit = table, header, unit
        self.shape = header.shape
        self.names = header.names
        self.advice = header.advice(unit)
        self.titles = {_unnumbered(row) for row in above if row.line < header.row.line}
        self.faults: dict[int, str] = {}  # By place, the refusal that awaits a column's use.
        self.kept: list[Block] = []  # The rows of data, if they are held in memory.

    def read(self) -> Iterable[Block]:
        """The rows of data, in one block of text or more."""
        return self.kept

    def blocks(self, positions: Sequence[int]) -> Iterator[Block]:
        """A column that is printed twice must be the same both times."""
        for block in self.read():
            for position in positions:
                if position in self.faults:
                    raise BayesregError(self.faults[position])
                copies = () if self.table.doubled else self.copies(position)
                if not all(block.columns[i].equals(block.columns[position]) for i in copies):
                    raise self.doubled(self.names[position])
            yield block._replace(columns=[block.columns[position] for position in positions])

    def text_block(self, rows: Sequence[Row]) -> Block:
        width = len(self.names)
        padded = [(row.cells + [""] * width)[:width] for row in rows]
        columns = zip(*padded, strict=True) if rows else [()] * width
        ragged = [None if len(row.cells) == width else row.cells for row in rows]
        arrays = [pa.array(column, pa.string()) for column in columns]
        index = pd.Index([row.line for row in rows], dtype="int64", name=self.unit)
        return Block(index, [*arrays, pa.array(ragged, pa.list_(pa.string()))], 1.0)

    def data_rows(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Keep the rows of data alone, in one block or more."""
        earlier: list[Row] = []
        for block, is_last in _with_long_last(map(self._without_blanks, blocks)):
            if is_last:
                block = self._without_footnotes(block)
            headings = self._headings(block, earlier)
            earlier = _rows(block, range(len(block.rows))[-2:])
            block = block.filter(~np.isin(block.rows, headings))
            if self.table.totals != "keep":
                block = self._without_totals(block, is_last=is_last)
            for span in spans(len(block.rows)):
                yield Block(block.rows[span], [each[span] for each in block.columns], block.done)

    def _without_blanks(self, block: Block) -> Block:
        # In a text file of one column, blank lines are gone already and "" is a missing value.
        blank = np.full(len(block.rows), len(self.names) > 1 or self.unit != "line")
        for column in block.columns[:-1]:
            if blank.any():
                blank &= notation.matches(column, r"\s*")
        return block.filter(~blank & ~np.isin(block.rows, tuple(self.table.skip)))

    def _is_note(self, row: Row, line_before: int) -> bool:
        """Whether a row is a title or a footnote, and not a row of data that misses its numbers."""
        words, ragged = _words(row.cells), len(row.cells) != len(self.names)
        if words and _SOURCE.match(words[0]):
            return True
        if not words or self.shape.is_data(row.cells):
            return False
        set_apart = row.line > line_before + 1 or 0 in self.shape.numeric
        if ragged:
            text = " ".join(words)
            return set_apart or text.count(" ") > 2 or bool(_PROSE.fullmatch(text))
        alone = set_apart and len(words) == 1 < len(self.names)
        return not self.shape.tally(row.cells)[0] and (alone or bool(_PROSE.fullmatch(words[0])))

    def _without_footnotes(self, block: Block) -> Block:
        end = length = len(block.rows)
        for place in range(length - 1, max(length - FOOT_ROWS, 0), -1):
            [row] = _rows(block, [place])
            if self._is_note(row, block.rows[place - 1]):
                end = place
            elif self.shape.is_data(row.cells):
                break
        return block.filter(np.arange(length) < end)

    def _without_totals(self, block: Block, *, is_last: bool) -> Block:
        """Totals are marked in a row's first filled cell, or by a new word at the foot."""
        marks: dict[int, int] = {}
        columns, length = block.columns[:-1], len(block.rows)
        blank = np.ones(length, bool)
        for place, column in enumerate(columns):
            if blank.any():
                marked = blank & notation.matches(column, f"{_TOTAL}|{_SUBTOTAL}")
                marks |= dict.fromkeys(np.flatnonzero(marked).tolist(), place)
                blank &= notation.matches(column, "")
        for row in range(length)[-_STATISTIC_ROWS:] if is_last else ():
            marker = f"{_TOTAL}|{_STATISTIC}" + (f"|{_FURTHER}" if row - 1 in marks else "")
            cells = [column[row].as_py() for column in columns]
            words = [place for place, cell in enumerate(cells) if notation.is_word(cell)]
            if not (words and re.fullmatch(marker, word := cells[words[0]])):
                continue
            leads = not any(cells[: words[0]]) or re.fullmatch(_TOTAL, word)
            if leads and columns[words[0]].index(word).as_py() == row:
                marks[row] = words[0]
        if marks and self.table.totals is None:
            row = min(marks)
            raise BayesregError(
                f"{self.unit.capitalize()} {block.rows[row]} in {self.table.path} looks like "
                f"totals, not data: column {marks[row] + 1} says "
                f"{columns[marks[row]][row].as_py()!r}. To leave out such rows, use "
                f"{option('totals', 'drop')}; to use them, {option('totals', 'keep')}."
            )
        return block.filter(~np.isin(np.arange(length), list(marks)))

    def _headings(self, block: Block, earlier: list[Row]) -> list[int]:
        """The lines that repeat the header and its titles. Any other heading starts a table."""
        own = _words(self.header.row.cells) if any(self.header.cells) else ()
        numeric = [place for place in self.shape.numeric if place < len(self.names)]
        suspect = np.zeros(len(block.rows), bool)
        for column in {*numeric[:1], *numeric[-1:]}:
            suspect |= ~notation.matches(block.columns[column], r"\s*(?:[-+.]?\d.*|NA)?")
        if len(own) > 1 and notation.is_word(self.header.row.cells[0]):
            suspect |= notation.matches(block.columns[0], re.escape(self.header.row.cells[0]))
        lines = []
        places = np.flatnonzero(suspect).tolist()
        for place, row in zip(places, _rows(block, places), strict=True):
            repeats = _words(row.cells) == own or self.header.recurs_in(row.cells)
            if not (repeats or self._is_new_heading(row)):
                continue
            above = [*earlier, *_rows(block, range(max(place - 8, 0), place))][-8:]
            start, titled = row.line, False
            while len(above) > 1 and not self.shape.is_data(above[-1].cells):
                if _unnumbered(above[-1]) in self.titles:
                    lines.append(above[-1].line)
                elif self._is_note(above[-1], above[-2].line):
                    titled = True
                else:
                    break
                start = above.pop().line
            if repeats and not titled:
                lines.append(row.line)
            # Words just under a header are units, and a single word may be a slip in a row of data.
            elif above and self.shape.is_data(above[-1].cells):
                apart = titled or start > above[-1].line + 1
                if apart or self.shape.tally(row.cells)[1] > 1:
                    below = _rows(block, range(len(block.rows))[place : place + 8])
                    data = (each.line for each in below[1:] if self.shape.is_data(each.cells))
                    raise self._second_table(start, next(data, row.line + 1))
        return lines

    def _is_new_heading(self, row: Row) -> bool:
        """Whether a row is a header of other names, or a lone title where a number belongs."""
        declared = set(_words(row.cells)) & {*(self.table.missing or ()), *(self.table.zero or ())}
        if declared or not self.shape.numeric or _unnumbered(row) in self.titles:
            return False
        is_title = len(row.cells) == 1 < len(self.names) and self.shape.tally(row.cells)[1] > 0
        return is_title or is_heading(row.cells)

    def _second_table(self, start: int, first_data: int) -> BayesregError:
        first, last = self.table.line_range
        return BayesregError(
            f"A second table starts at {self.unit} {start} in {self.table.path}. To read the "
            f"first, use {option('lines', f'{first}-{start - 1}')}; to read on from there, "
            f"{option('lines', f'{start}-{last or str()}')}. If all the rows are one table, use "
            f"{self.table.adding('skip', *range(start, first_data))}."
        )


def _words(cells: Iterable[str]) -> tuple[str, ...]:
    return tuple(cell.strip() for cell in cells if cell.strip())


def _unnumbered(title: Row) -> str:
    """A title without its digits, which may count pages."""
    return re.sub(r"\d+", "", " ".join(_words(title.cells)))


def _rows(block: Block, places: Iterable[int]) -> list[Row]:
    """Some rows of a block of text, with their cells as they were written."""
    chosen = np.fromiter(places, dtype=int)
    rows = zip(*(column.take(chosen).to_pylist() for column in block.columns), strict=True)
    lines = block.rows[chosen]
    return [Row(line, ragged or cells) for line, (*cells, ragged) in zip(lines, rows, strict=True)]


def _with_long_last(blocks: Iterator[Block]) -> Iterator[tuple[Block, bool]]:
    """Join short blocks to the one before, so that the last holds the whole foot. Mark that one."""
    held = next(blocks)
    for block in blocks:
        if len(block.rows) >= FOOT_ROWS:
            yield held, False
            held = block
        elif len(block.rows):
            pairs = zip(held.columns, block.columns, strict=True)
            columns = [pa.concat_arrays(pair) for pair in pairs]
            held = Block(held.rows.append(block.rows), columns, block.done)
    yield held, True


class Sums:
    """Running sums, to notice rows of totals that no word marks, at the head or at the foot."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.ends = np.empty((0, 1 + len(names)))  # The outer rows: the line, then numbers.
        self.sums = np.zeros((3, len(names)))  # The `_sums` of all the rows.

    def add(self, columns: Iterable[Any], rows: pd.Index) -> None:
        numbers = (x if x.dtype.kind == "f" else np.zeros(len(rows)) for x in columns)
        lined = np.nan_to_num([rows, *numbers], posinf=0, neginf=0).T
        self.sums += _sums(lined[:, 1:])
        inner = slice(_STATISTIC_ROWS, -_STATISTIC_ROWS)
        self.ends = np.delete(np.vstack([self.ends, np.delete(lined, inner, 0)]), inner, 0)

    def check(self, table: Table, unit: str) -> None:
        """Refuse if one of the outermost few rows is the sum of all the rows further in."""
        for ends, count in product((self.ends, self.ends[::-1]), range(1, _STATISTIC_ROWS + 1)):
            if found := _total_among(ends[:count, 1:], self.sums):
                (row, column), lines = found, ends[:count, 0].astype(int).tolist()
                raise BayesregError(
                    f"{unit.capitalize()} {lines[row]} in {table.path} looks like totals, not "
                    f"data: column {self.names[column]!r} holds the sum of other rows. To leave it "
                    f"out, use {table.adding('skip', *sorted(lines))}, and skip "
                    f"any subtotals too; to use it, {option('totals', 'keep')}."
                )


@np.errstate(all="ignore")
def _sums(numbers: Floats) -> Floats:
    """Each column's sum, sum of squares, and count of numbers that are not zero."""
    return np.array([numbers.sum(0), np.square(numbers).sum(0), np.count_nonzero(numbers, 0)])


@np.errstate(all="ignore")
def _total_among(outer: Floats, sums: Floats) -> tuple[int, int] | None:
    """The row and a column in which one of some outer rows holds the sum of all the others."""
    total, squares, count = sums - _sums(outer)
    sizeable = total**2 / squares  # About how many rows the sum is spread over.
    error = np.abs(outer / total - 1)
    with_subtotals = np.abs(2 * outer / total - 1)
    # Chance matches grow with the rows tried, and are likeliest among small whole numbers.
    telling = (count > max(3, 2 * len(outer))) & (sizeable > 1.2)
    telling &= (total % 1 > 0) | (np.abs(total) >= 6 * (len(outer) ** 2 - 1))
    # Published totals are rounded. But one column can add up by chance, so alone it must be exact.
    near = (np.minimum(error, with_subtotals) < 1e-3) & telling
    exact = near & (error < 1e-5) & ((count >= 9) | (sizeable >= 4))
    found = np.argwhere(exact | (near & (near.sum(1, keepdims=True) > 1)))
    return (found[0, 0], found[0, 1]) if len(found) else None
