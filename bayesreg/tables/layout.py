"""Finding the table in a file that a person saved: its header, and rows that are not data."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from statistics import median_high
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesreg.errors import BayesregError
from bayesreg.tables import notation
from bayesreg.tables.blocks import Block, tidy_name
from bayesreg.tables.table import Table, option

SAMPLE_ROWS = 100

_VALUE = re.compile(notation.VALUE)
_TOTAL = r"\s*(?i:(?:grand |sub-? ?)?totals?|gesamt|summe|totale|totaal):?\s*"
_SUBTOTAL = r".*\S Total"  # As Excel's subtotals and pivot tables write them.
_STATISTIC = r"\s*(?i:sum|mean|average|avg|all|overall|(?:grand )?totals? .*):?\s*"
# These could be names, so they count only below one of the others.
_FURTHER = r"\s*(?i:median|min(?:imum)?|max(?:imum)?|count|n|sd|se|sem|std?\.? ?(?:dev)?\.?):?\s*"
_FOOT_ROWS = 8


class Row(NamedTuple):
    """The cells of one record, and the lines on which it starts and ends."""

    line: int
    last_line: int
    cells: list[str]


class Header(NamedTuple):
    """The likeliest header among some rows, and the evidence for it."""

    row: Row
    width: int
    """The usual number of cells in the rows below."""
    convincing: bool
    """Whether it has words where the rows below have numbers."""
    values: int
    """How many numbers and dates lie below it."""


def find_header(rows: Sequence[Row], *, aligned: bool = False) -> Header:
    """Pick the fullest row of words above the first row of data.

    There is at least one row, and none is blank. `aligned` says that blanks part the cells, so
    that any line of prose has several.
    """
    lengths = Counter(len(row.cells) for row in rows[len(rows) // 2 :])
    width = max(lengths, key=lambda length: (lengths[length], length))
    values = [sum(bool(_VALUE.fullmatch(cell.strip())) for cell in row.cells) for row in rows]
    filled = [sum(bool(cell.strip()) for cell in row.cells) for row in rows]
    usual_values, usual_filled = (median_high(c[len(rows) // 2 :]) for c in (values, filled))

    def fits(i: int) -> bool:
        length = len(rows[i].cells)  # R leaves out the cell above its row names.
        return width - 1 <= length <= (width if aligned else length) and (
            2 * filled[i] >= usual_filled
        )

    def merit(i: int) -> tuple[bool, int, int, int]:
        words = {cell.strip() for cell in rows[i].cells} - notation.MISSING_NUMBERS
        # Of two equal rows in a run, the second holds units; but a blank line ends a title.
        gaps = rows[i].line - i
        return len(rows[i].cells) == width, len(words) - values[i], gaps, i if aligned else -i

    fitting = [i for i in range(len(rows)) if fits(i)] or [0]
    data = (i for i in fitting if values[i] >= max(usual_values, 1) and len(rows[i].cells) >= width)
    first_data = next(data, 0) if usual_values else 0
    above = [i for i in fitting if i < first_data]
    whole = [i for i in fitting if filled[i] >= usual_filled]
    best = max(above, key=merit) if above else (whole or fitting)[0]
    return Header(rows[best], width, values[best] < usual_values, sum(values[best + 1 :]))


def column_names(cells: Iterable[str]) -> list[str]:
    """Tidy a header's cells, and name the empty ones by their places."""
    return [
        " ".join(tidy_name(cell).splitlines()) or f"column_{place}"
        for place, cell in enumerate(cells, 1)
    ]


def header_advice(unit: str, line: int) -> str:
    return (
        f" They were read from {unit} {line}; to name another, use {option('header', line + 1)}"
        ", with 0 for none."
        if line
        else ""
    )


def decimal_of(rows: Sequence[Sequence[str]]) -> str | None:
    """The decimal mark that a table's columns of numbers agree on, if they show one."""
    point, comma = (re.compile(notation.number(mark)) for mark in ".,")
    marks = set()
    for place in range(max(map(len, rows), default=0)):
        cells = {row[place].strip() for row in rows if place < len(row)} - notation.MISSING_NUMBERS
        as_point, as_comma = (all(map(pattern.fullmatch, cells)) for pattern in (point, comma))
        if as_point != as_comma:
            marks.add("." if as_point else ",")
    return marks.pop() if len(marks) == 1 else None


def data_rows(blocks: Iterable[Block], table: Table) -> Iterator[Block]:
    """Remove blank rows, skipped rows and totals from blocks of text that hold every column."""
    filled = (_without_blanks(block, table) for block in blocks)
    first = next(filled)
    nonempty = (block for block in chain([first], filled) if len(block.rows))
    for block, following in pairwise(chain([next(nonempty, first)], nonempty, [None])):
        assert block is not None
        if table.totals != "keep":
            block = _without_totals(block, table, is_last=following is None)
        yield block


def _select(block: Block, keep: np.ndarray) -> Block:
    if keep.all():
        return block
    return Block(block.rows[keep], [column.filter(keep) for column in block.columns], block.done)


def _without_blanks(block: Block, table: Table) -> Block:
    # In a text file of one column, blank lines are gone already and "" is a missing value.
    blank = np.full(len(block.rows), len(block.columns) > 1 or block.rows.name != "line")
    for column in block.columns:
        if blank.any():
            blank &= notation.matches(column, r"\s*")
    return _select(block, ~blank & ~np.isin(block.rows, tuple(table.skip)))


def _without_totals(block: Block, table: Table, *, is_last: bool) -> Block:
    """Totals are marked in a row's first filled cell, or at the foot by a word seen only there."""
    marks: dict[int, int] = {}
    blank = np.ones(len(block.rows), bool)
    for place, column in enumerate(block.columns):
        if blank.any():
            marked = blank & notation.matches(column, f"{_TOTAL}|{_SUBTOTAL}")
            marks |= dict.fromkeys(np.flatnonzero(marked).tolist(), place)
            blank &= notation.matches(column, "")
    foot = max(len(block.rows) - _FOOT_ROWS, 0) if is_last else len(block.rows)
    for row in range(foot, len(block.rows)):
        marker = f"{_TOTAL}|{_STATISTIC}" + (f"|{_FURTHER}" if row - 1 in marks else "")
        cells = [column[row].as_py() for column in block.columns]
        words = [i for i, cell in enumerate(cells) if cell.strip() and not _VALUE.fullmatch(cell)]
        if not (words and re.fullmatch(marker, word := cells[words[0]])):
            continue
        leads = not any(cells[: words[0]]) or re.fullmatch(_TOTAL, word)
        if leads and block.columns[words[0]].index(word).as_py() == row:
            marks[row] = words[0]
    if marks and table.totals is None:
        row = min(marks)
        raise BayesregError(
            f"{block.rows.name.capitalize()} {block.rows[row]} in {table.path} looks like totals, "
            f"not data: column {marks[row] + 1} says {block.columns[marks[row]][row].as_py()!r}. "
            f"To leave out such rows, use {option('totals', 'drop')}; "
            f"to use them, {option('totals', 'keep')}."
        )
    return _select(block, ~np.isin(np.arange(len(block.rows)), list(marks)))


def text_block(lines: Sequence[int], rows: Sequence[Sequence[str]], width: int, unit: str) -> Block:
    """Turn rows of equal width into columns."""
    columns = zip(*rows, strict=True) if rows else [()] * width
    index = pd.Index(lines, dtype="int64", name=unit)
    return Block(index, [pa.array(column, pa.string()) for column in columns], 1.0)


class Sums:
    """Running sums, to notice a last row of totals that no word marks."""

    def __init__(self) -> None:
        self.sums: dict[str, np.ndarray] = {}
        self.last: dict[str, float] = {}
        self.place = ("", 0)

    def add(self, columns: dict[str, np.ndarray], rows: pd.Index) -> None:
        for name, values in columns.items():
            if values.dtype.kind == "f" and len(values):
                finite = values[np.isfinite(values)]
                with np.errstate(over="ignore"):
                    sums = np.array([finite.sum(), np.count_nonzero(finite)])
                    self.sums[name] = self.sums.get(name, 0) + sums
                self.last[name] = values[-1]
                self.place = (rows.name, int(rows[-1]))

    def check(self, table: Table) -> None:
        names = [name for name, last in self.last.items() if np.isfinite(last)]
        # One short column can add up by chance.
        least = 5 if len(names) > 1 else 10
        if names and all(
            self.sums[name][1] >= least
            and abs(self.sums[name][0] / 2 - self.last[name]) < 1e-5 * abs(self.last[name])
            for name in names
        ):
            unit, line = self.place
            raise BayesregError(
                f"{unit.capitalize()} {line} in {table.path} looks like totals, not data: column "
                f"{names[0]!r} holds the sum of the rows above. To leave it out, use "
                f"{option('skip', line)}; to use it, {option('totals', 'keep')}."
            )
