"""A sheet of an Excel or OpenDocument workbook."""

import re
import warnings
from collections.abc import Iterator, Sequence
from datetime import date
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from bayesreg.errors import BayesregError, BayesregWarning, listing, suggestion
from bayesreg.tables import layout, notation
from bayesreg.tables.blocks import Block, Cells, Part, Style, spans
from bayesreg.tables.labels import as_label
from bayesreg.tables.layout import Row
from bayesreg.tables.table import Table, option


class Sheet(Part):
    """A sheet, which is held in memory: the formats allow only a million rows."""

    def __init__(self, file: Path, table: Table) -> None:
        self.grid = _load(file, table)
        rows = [Row(i, i, list(map(_shown, cells))) for i, cells in enumerate(self.grid, 1)]
        filled = (row for row in rows[max((table.header or 0) - 1, 0) :] if any(row.cells))
        sample = list(islice(filled, layout.SAMPLE_ROWS))
        if not sample:
            raise BayesregError(f"There is no table in {table.path}.")
        header = layout.find_header(sample).row if table.header is None else sample[0]
        start = 0 if table.header == 0 else header.line
        self.names = layout.column_names(header.cells if start else [""] * len(header.cells))
        self.advice = layout.header_advice("row", start)
        # Numbers that are stored as numbers say nothing of how those stored as text are written.
        texts = [
            [cell if isinstance(cell, str) else "" for cell in cells]
            for cells in self.grid[start : start + layout.SAMPLE_ROWS]
        ]
        self.style = Style(table, typed=False, decimal=layout.decimal_of(texts))
        lines, cells = [row.line for row in rows[start:]], [row.cells for row in rows[start:]]
        whole = layout.text_block(lines, cells, len(self.names), "row")
        [self.shown] = layout.data_rows([whole], table)

    def blocks(self, positions: Sequence[int]) -> Iterator[Block]:
        for span in spans(length := len(self.shown.rows)):
            columns = [self._column(position, span) for position in positions]
            yield Block(self.shown.rows[span], columns, span.stop / max(length, 1))

    def written(self, positions: Sequence[int]) -> Iterator[Block]:
        for span in spans(len(self.shown.rows)):
            columns = [self.shown.columns[position][span] for position in positions]
            yield Block(self.shown.rows[span], columns, 1.0)

    def _column(self, position: int, span: slice) -> Cells:
        cells = [self.grid[row - 1][position] for row in self.shown.rows[span]]
        if all(isinstance(cell, str) for cell in cells):
            return pa.array(cells, pa.string())
        if _half_converted(cells):
            warnings.warn(
                f"Column {self.names[position]!r}{self.where} has dates up to the 12th of a month, "
                "and text for later days. The spreadsheet may have swapped day and month in the "
                "dates, when it opened a text file. Check them, or use that file.",
                BayesregWarning,
                stacklevel=2,
            )
        return np.array([None if cell == "" else cell for cell in cells], dtype=object)


def _half_converted(cells: list[Any]) -> bool:
    """Whether a spreadsheet took for dates only the cells that it could read in its own order."""
    days = {cell.day for cell in cells if isinstance(cell, date)}
    late = re.compile(f"{notation.DAY_FIRST}|{notation.MONTH_FIRST}")
    return 0 < max(days, default=0) <= 12 and any(late.fullmatch(str(cell)) for cell in cells)


def _shown(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return cell if isinstance(cell, str) else as_label(cell)


def _load(file: Path, table: Table) -> list[list[Any]]:
    """Read the chosen sheet, or else the only one that holds a table."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with file.open("rb") as contents, CalamineWorkbook.from_filelike(contents) as workbook:
            names = workbook.sheet_names
            if table.sheet is not None and str(table.sheet) not in names:
                raise BayesregError(
                    f"There is no sheet {table.sheet!r} in {table.path}."
                    f"{suggestion(str(table.sheet), names)} The sheets are {listing(names)}."
                )
            chosen = names if table.sheet is None else [str(table.sheet)]
            sheets = {name: workbook.get_sheet_by_name(name) for name in chosen}
            tables = [name for name, s in sheets.items() if s.height > 1 and s.width > 1]
            tables = tables or [name for name, sheet in sheets.items() if sheet.height]
            if len(tables) > 1:
                raise BayesregError(
                    f"There are tables on the sheets {listing(tables)} in {table.path}. "
                    f"Choose one, as in {option('sheet', tables[0])}."
                )
            return sheets[tables[0]].to_python(skip_empty_area=False) if tables else []
    except CalamineError as error:
        raise BayesregError(
            f"Cannot read {table.path} as a workbook: {error}. If it is a zip archive, unpack it; "
            "otherwise save it again, without a password."
        ) from error
