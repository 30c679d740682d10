"""Rows of totals: those that a word marks, and those that only their sums give away."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError
from bayesreg.tables import notation
from bayesreg.tables.blocks import Block
from bayesreg.tables.table import Table, option

_TOTAL = r"\s*(?i:(?:grand |sub-? ?)?totals?|gesamt|summe|totale|totaal):?\s*"
_SUBTOTAL = r".*\S Total"  # As Excel's subtotals and pivot tables write them.
_STATISTIC = r"\s*(?i:sum|mean|average|avg|all|overall|(?:grand )?totals? .*):?\s*"
# These could be names, so they count only below one of the others.
_FURTHER = r"\s*(?i:median|min(?:imum)?|max(?:imum)?|count|n|sd|se|sem|std?\.? ?(?:dev)?\.?):?\s*"
_STATISTIC_ROWS = 8


def without_totals(block: Block, table: Table, *, is_last: bool) -> Block:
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
    if marks and table.totals is None:
        row = min(marks)
        raise BayesregError(
            f"{str(block.rows.name).capitalize()} {block.rows[row]} in {table.path} looks like "
            f"totals, not data: column {marks[row] + 1} says "
            f"{columns[marks[row]][row].as_py()!r}. To leave out such rows, use "
            f"{option('totals', 'drop')}; to use them, {option('totals', 'keep')}."
        )
    return block.filter(~np.isin(np.arange(length), list(marks)))


class Sums:
    """Running sums, to notice rows of totals that no word marks, at the head or at the foot."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.lines: list[int] = []  # Of the first and the last rows.
        self.ends = np.empty((0, len(names)))  # Their numbers, with 0 for anything else.
        self.sums = np.zeros((3, len(names)))  # The `_sums` of all the rows.

    def add(self, columns: Sequence[Any], rows: pd.Index) -> None:
        numbers = np.zeros((len(rows), len(columns)), order="F")
        for place, values in enumerate(columns):
            if values.dtype.kind == "f":
                numbers[:, place] = np.where(np.isfinite(values), values, 0)
        self.sums += _sums(numbers)
        self.lines = _ends([*self.lines, *_ends(rows)])
        self.ends = np.array(_ends([*self.ends, *_ends(numbers)])).reshape(
            len(self.lines), len(columns)
        )

    def check(self, table: Table, unit: str) -> None:
        """Refuse if one of the outermost few rows is the sum of all the rows further in."""
        for lines, ends in ((self.lines, self.ends), (self.lines[::-1], self.ends[::-1])):
            for count in range(1, min(len(lines), _STATISTIC_ROWS) + 1):
                if not (found := _total_among(ends[:count], self.sums)):
                    continue
                row, column = found
                raise BayesregError(
                    f"{unit.capitalize()} {lines[row]} in {table.path} looks like totals, not "
                    f"data: column {self.names[column]!r} holds the sum of other rows. To leave it "
                    f"out, use {table.adding('skip', *sorted(map(int, lines[:count])))}, and skip "
                    f"any subtotals too; to use it, {option('totals', 'keep')}."
                )


def _ends(rows: Any) -> list[Any]:
    """The first and the last few."""
    return [*rows[:_STATISTIC_ROWS], *rows[_STATISTIC_ROWS:][-_STATISTIC_ROWS:]]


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
