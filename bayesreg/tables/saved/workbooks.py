"""A sheet of an Excel or OpenDocument workbook."""

import re
import zipfile
from collections.abc import Collection
from datetime import date
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from bayesreg.errors import BayesregError, listing, no_such, refusing
from bayesreg.specification.source import Kind
from bayesreg.tables import notation
from bayesreg.tables.blocks import ColumnCells
from bayesreg.tables.labels import as_label
from bayesreg.tables.saved import layout
from bayesreg.tables.saved.body import SavedTable
from bayesreg.tables.saved.layout import Row
from bayesreg.tables.table import Table, option

# In an .xlsx sheet: a cell with a formula, and a formatted number of ten digits or more.
_FORMULA = re.compile(rb'<c r="([A-Z]+)(\d+)"([^>]*)><f\b(?:[^>]*/>|[^<]*</f>)(?:<v>([^<]*))?')
_HUGE = re.compile(
    rb'(<c\b[^>]*?) s="\d+"([^>]*>(?:<f\b[^<]*(?:</f>)?)?<v>-?(?:\d{10}|[\d.]+[eE]\+?\d))'
)


class Sheet(SavedTable):
    """A sheet, which is held in memory: the formats allow only a million rows."""

    def __init__(self, file: Path, table: Table, sought: Collection[str]) -> None:
        self.grid, self.merged, uncomputed = _load(file, table, sought)
        first, last = table.line_range
        chosen = list(enumerate(self.grid, 1))[(table.header or first) - 1 : last]
        rows = [Row(line, list(map(_shown, cells))) for line, cells in chosen]
        rows = [row for row in rows if any(row.cells) and row.line not in table.skip]
        if not rows:
            raise BayesregError(f"There is no table in {table.path}.")
        top = rows[: layout.SEARCHED_LINES]
        super().__init__(table, layout.find_header(top, sought, table, aligned=False), top, "row")
        start = self.header.row.line + (table.header != 0)
        self.kept = list(self.data_rows([self.text_block([r for r in rows if r.line >= start])]))
        # Numbers that are stored as numbers say nothing of how those stored as text are written.
        sample = (self.grid[line - 1] for line in self.kept[0].rows[: layout.SAMPLE_ROWS])
        texts = [[cell if isinstance(cell, str) else "" for cell in cells] for cells in sample]
        self.decimal = layout.decimal_of(texts)
        used = {line for block in self.kept for line in block.rows}
        for letters, line in uncomputed:
            if line in used:
                self.faults.setdefault(
                    sum((ord(x) - 64) * 26**power for power, x in enumerate(letters[::-1])) - 1,
                    f"Cell {letters}{line} in {table.path} holds a formula that was never "
                    "computed. Open the workbook in a spreadsheet program, and save it again.",
                )

    def for_use(
        self, cells: ColumnCells, rows: pd.Index, position: int, kind: Kind, is_response: bool
    ) -> ColumnCells:
        """The cells as stored. A merged input holds for each row, but a response may not."""
        table, name = self.table, self.names[position]
        cells = [self.grid[line - 1][position] for line in rows]
        if table.swap_dates is not False and self._half_converted(position):
            if not table.swap_dates:
                raise BayesregError(
                    f"Column {name!r} in {table.path} mixes text with dates "
                    "up to the 12th, as when a spreadsheet takes days for months. To swap them "
                    f"back in the stored dates, use {option('swap_dates', True)}; if they are "
                    f"right, {option('swap_dates', False)}."
                )
            cells = [x.replace(x.year, x.day, x.month) if isinstance(x, date) else x for x in cells]
        stored = np.array([None if cell == "" else cell for cell in cells], dtype=object)
        copied = rows.isin(self.merged.get(position, ()))
        if is_response and copied.any() and table.merged != "all":
            if table.merged is None:
                raise BayesregError(
                    f"The response {name!r} at row {rows[copied][0]} in "
                    f"{table.path} is merged with the cell above. If it was measured once, use "
                    f"{option('merged', 'first')}; if in each row, {option('merged', 'all')}."
                )
            stored[copied] = None
        return stored

    def _half_converted(self, position: int) -> bool:
        """Whether a spreadsheet took for dates only the cells that it could read in its order."""
        cells = [self.grid[line - 1][position] for block in self.kept for line in block.rows]
        dates = [cell for cell in cells if isinstance(cell, date)]
        if all(each.day == each.month for each in dates) or any(each.day > 12 for each in dates):
            return False
        return any(re.fullmatch(notation.EITHER_ORDER, str(cell).strip()) for cell in cells)


def _shown(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return cell if isinstance(cell, str) else as_label(cell)


def _load(
    file: Path, table: Table, sought: Collection[str]
) -> tuple[list[list[Any]], dict[int, list[int]], list[tuple[str, int]]]:
    """A sheet's cells; by column, the rows that a merged cell fills; and uncomputed formulas."""
    from python_calamine import CalamineWorkbook

    advice = "If it is a zip archive, unpack it; else save it again, without a password, or as CSV."
    # A panic in calamine is not an Exception.
    with refusing(f"Cannot read {table.path} as a workbook", BaseException, advice):
        contents, members = file.read_bytes(), dict[str, bytes]()
        if contents.startswith(b"PK"):
            contents, members = _without_huge_dates(contents)
        with CalamineWorkbook.from_filelike(BytesIO(contents)) as workbook:
            sheet = _chosen_sheet(workbook, table, sought)
            grid = sheet.to_python(skip_empty_area=False)
        merged: dict[int, list[int]] = {}
        for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
            merged.setdefault(left, []).extend(range(top + 2, bottom + 2))
            for cells in grid[top + 1 : bottom + 1]:
                cells[left : left + 1] = grid[top][left : left + 1]
        return grid, merged, _uncomputed(members, sheet.name)


def _chosen_sheet(workbook: Any, table: Table, sought: Collection[str]) -> Any:
    """The sheet that the user named, or else the only visible one that holds a table."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    names = [each.name for each in workbook.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    if table.sheet is not None and str(table.sheet) not in names:
        raise no_such("sheet", table.sheet, names, where=f" with cells in {table.path}")
    hidden = {x.name for x in workbook.sheets_metadata if x.visible != SheetVisibleEnum.Visible}
    chosen = [x for x in names if x not in hidden] if table.sheet is None else [str(table.sheet)]
    sheets = list(map(workbook.get_sheet_by_name, chosen))
    tables = [sheet for sheet in sheets if sheet.height > 1 and sheet.width > 1]
    tables = tables or [sheet for sheet in sheets if sheet.height]
    if not tables:
        raise BayesregError(f"There is no table in {table.path}.")
    if len(tables) > 1:
        likeliest = max(tables, key=lambda sheet: _names_held(sheet, sought))
        raise BayesregError(
            f"There are tables on the sheets {listing(sheet.name for sheet in tables)} in "
            f"{table.path}. Choose one, as in {option('sheet', likeliest.name)}."
        )
    return tables[0]


def _names_held(sheet: Any, sought: Collection[str]) -> int:
    """How many of these names a sheet's first rows hold."""
    cells = chain.from_iterable(sheet.to_python(nrows=layout.SEARCHED_LINES))
    return len(set(map(layout.folded, sought)).intersection(map(layout.folded, map(_shown, cells))))


def _without_huge_dates(contents: bytes) -> tuple[bytes, dict[str, bytes]]:
    """A zipped workbook, and its members, with no date format on numbers too large to be dates.

    One such cell, in any column, would keep calamine from giving the sheet.
    """
    with zipfile.ZipFile(BytesIO(contents)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(mended := BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(name, _HUGE.sub(rb"\1\2", member) if "worksheets/" in name else member)
    return mended.getvalue(), members


def _uncomputed(members: dict[str, bytes], sheet: str) -> list[tuple[str, int]]:
    """Programs that write formulas to .xlsx leave their values out, or put 0 for every one."""
    if "xl/workbook.xml" not in members:
        return []
    book = ElementTree.fromstring(members["xl/workbook.xml"])
    links = ElementTree.fromstring(members["xl/_rels/workbook.xml.rels"])
    entry = next(each for each in book.iterfind(".//{*}sheet") if each.get("name") == sheet)
    target = next(x.attrib["Target"] for x in links if x.get("Id") in entry.attrib.values())
    cells = _FORMULA.findall(members.get("xl/" + target.removeprefix("/xl/"), b""))
    awaited = book.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    all_zero = awaited and all(value == b"0" for *_, value in cells)
    return [
        (letters.decode(), int(line))
        for letters, line, attributes, value in cells
        if all_zero or not (value or b't="str"' in attributes)
    ]
