"""Finding the header in a file that a person saved.

The header is the line that holds the names that the model looks for. Where no line holds any, it is
the fullest row of words above the data.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, zip_longest
from typing import NamedTuple

from bayesreg.tables import notation
from bayesreg.tables.blocks import tidy_name
from bayesreg.tables.table import Table, option

SEARCHED_LINES = 1000
SAMPLE_ROWS = 100

_MARKS = r"(?:[#%!;*@&~]|//|--)+"
COMMENT = re.compile(rf" *(?:{_MARKS}(?: |$)|```)")
MARK = re.compile(rf"^\s*{_MARKS}")
"""The start of a line that may be a comment, or a row whose first cell is like #7."""


class Row(NamedTuple):
    """One record: the line on which it starts, its cells, and its text in a text file."""

    line: int
    cells: list[str]
    text: str = ""

    @property
    def is_comment(self) -> bool:
        return bool(COMMENT.match(self.text))


@dataclass(frozen=True)
class Shape:
    """What the rows of data look like."""

    width: int
    numeric: list[int]  # The places of the columns that hold numbers or dates.
    sample: list[Row]
    values: int  # How many numbers and dates the sample holds.

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "Shape":
        """The shape of the first table among these rows."""
        plain = list(islice((row for row in rows if not row.is_comment), SAMPLE_ROWS))
        sample: list[Row] = []
        for row in plain:
            if any(map(notation.is_value, row.cells)):
                sample.append(row)
            elif len(sample) > 2 and is_heading(row.cells):
                break
        sample = sample or plain
        lengths = Counter(len(row.cells) for row in sample)
        width = max(lengths, key=lambda length: (lengths[length], length), default=0)
        columns = list(zip_longest(*(row.cells for row in sample), fillvalue=""))[:width]
        values = [sum(map(notation.is_value, column)) for column in columns]
        words = [sum(map(notation.is_word, column)) for column in columns]
        return cls(width, [i for i in range(width) if values[i] > words[i]], sample, sum(values))

    def tally(self, cells: Sequence[str]) -> tuple[int, int]:
        """Where numbers belong: how many cells are numbers or spell a gap, and how many words."""
        filled = [cells[i] for i in self.numeric if i < len(cells) and cells[i].strip()]
        words = sum(map(notation.is_word, filled))
        return len(filled) - words, words

    def is_data(self, cells: Sequence[str]) -> bool:
        numbers, words = self.tally(cells)
        return not self.numeric or numbers >= max(words, 1)


@dataclass(frozen=True)
class Header:
    """One reading of a row as the names of the columns."""

    row: Row
    cells: list[str]
    shape: Shape
    sought: frozenset[str] = frozenset()  # The names that the model looks for, `folded`.

    @cached_property
    def held(self) -> int:
        """How many of the names that are sought it holds."""
        return len(self.sought.intersection(map(folded, self.cells)))

    def recurs_in(self, cells: Sequence[str]) -> bool:
        """Whether a later row has the sought names in the same columns, whatever its others are."""
        pairs = zip_longest(map(folded, self.cells), map(folded, cells))
        same = all(name == cell for name, cell in pairs if name in self.sought)
        return same and self.held > 0 and not (self.shape.numeric and self.shape.is_data(cells))

    @property
    def fits(self) -> bool:
        """Whether it has a cell for each column."""
        return len(self.cells) == self.shape.width or not self.shape.sample

    @property
    def merit(self) -> tuple[int, bool, bool, int]:
        """Ranks the headers that different separators reveal."""
        shown = self.fits and (self.held > 0 or not self.shape.is_data(self.row.cells))
        return self.held, shown, not self.row.is_comment, self.shape.values

    @property
    def names(self) -> list[str]:
        """The cells tidied, with the empty ones named by their places."""
        tidy = (" ".join(tidy_name(cell).splitlines()) for cell in self.cells)
        return [name or f"column_{place}" for place, name in enumerate(tidy, 1)]

    def advice(self, unit: str) -> str:
        """What to try when a column is not found."""
        if not any(self.cells):
            return ""
        if not (self.shape.numeric and self.shape.is_data(self.cells)):
            return f" They were read from {unit} {self.row.line}."
        return (
            f" No {unit} has a name for each column, nor does any comment. If there is no header, "
            f"use {option('header', 0)}, and call the columns column_1, column_2 and so on."
        )


def folded(name: str) -> str:
    return tidy_name(name).casefold()


def is_heading(cells: Sequence[str]) -> bool:
    """Whether the filled cells could name columns: several words, and no two alike."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    words = {cell for cell in filled if notation.is_word(cell) and re.search(r"[^\W\d]", cell)}
    return len(words) == len(filled) > 1


def find_header(rows: list[Row], sought: Collection[str], table: Table, *, aligned: bool) -> Header:
    """The header among some rows, of which none is blank and there is at least one.

    `aligned` says that blanks part the cells, so that any line of prose has several.
    """
    names = frozenset(map(folded, sought))

    def readings(place: int) -> Iterator[Header]:
        row, shape = rows[place], Shape.of(rows[place + 1 :])
        below = (each for each in rows[place + 1 :] if not each.is_comment)
        following = (x for x in below if shape.is_data(x.cells) or not MARK.match(x.text))
        confirmed = bool(table.header) or shape.is_data(next(following, row).cells)
        for cells in _readings(row, shape, table, aligned=aligned, confirmed=confirmed):
            yield Header(row, cells, shape, names)

    if table.header == 0:
        shape = Shape.of(rows[_first_of_data(rows) :])
        plain = (
            row for row in rows if not (MARK.match(row.text) and len(row.cells) != shape.width)
        )
        start = next((row for row in plain if shape.is_data(row.cells)), rows[0])
        return Header(start, [""] * max(shape.width, 1), shape)
    found: list[Header] = []
    for count, place in _mentions(rows[:1] if table.header else rows, names):
        if all(header.held <= count for header in found):
            found += (header for header in readings(place) if header.held)
    if found:
        return _best(sorted(found, key=lambda header: header.row.line))
    first = 0 if table.header else _first_of_data(rows)
    guesses = (header for place in _fullest(rows[:first]) or [first] for header in readings(place))
    return next(guesses, Header(rows[first], rows[first].cells, Shape.of(rows[first + 1 :])))


def _mentions(rows: list[Row], names: Collection[str]) -> list[tuple[int, int]]:
    """The few rows that mention the most of these names: how many, and the row's place."""
    names = [" ".join(name.split()) for name in names]
    texts = [tidy_name(" ".join(" ".join(row.cells).split())).casefold() for row in rows]
    counts = Counter(
        place
        for name in names
        for place, text in enumerate(texts)
        if name in text and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)
    )
    ranked = sorted(counts, key=lambda place: (-counts[place], rows[place].is_comment, place))
    return [(counts[place], place) for place in ranked[:12]]


def _best(found: list[Header]) -> Header:
    most = max(header.held for header in found)
    found = [header for header in found if header.held == most]
    first, *others = [header for header in found if not header.row.is_comment] or found
    # Below the first row of data, the names belong to a repeated header or a second table.
    data = (row.line for row in first.shape.sample if first.shape.is_data(row.cells))
    end = next(data, first.row.line)
    rivals = [first, *(header for header in others if header.row.line < end)]
    return max(rivals, key=lambda h: (h.fits, sum(map(bool, h.row.cells)), h.row.line))


def _first_of_data(rows: list[Row]) -> int:
    """The place of the first row that looks like those further down."""
    plain = [place for place, row in enumerate(rows) if not row.is_comment][:SAMPLE_ROWS]
    shape = Shape.of([rows[place] for place in plain[len(plain) // 2 :]])
    full = (place for place in plain if len(rows[place].cells) >= shape.width)
    return next((place for place in full if shape.is_data(rows[place].cells)), 0)


def _fullest(rows: list[Row]) -> list[int]:
    """The places of the rows above the data, the likeliest header first."""

    def merit(place: int) -> tuple[bool, int, int, int]:
        row = rows[place]
        if row.is_comment:
            return False, 0, 0, place
        words = {cell.strip() for cell in row.cells if notation.is_word(cell)}
        # Of two equal rows in a run, the second holds units; but a blank line ends a title.
        return True, len(words), row.line - place, -place

    return sorted(range(len(rows)), key=merit, reverse=True)[:12]


def _readings(
    row: Row, shape: Shape, table: Table, *, aligned: bool, confirmed: bool
) -> Iterator[list[str]]:
    """The lists of names that a row may stand for. `confirmed` says that data come next."""
    if table.row_names is not None:
        yield ["", *row.cells] if table.row_names else [*row.cells, ""]
        return
    if _has_row_names(row, shape, aligned=aligned):
        yield ["", *row.cells]
    covers = len(row.cells) >= max(shape.numeric, default=shape.width - 1)
    # With blanks for a separator, or the wrong one, a title would have too many cells.
    overflows = len(row.cells) > shape.width > 0 and (aligned or shape.width == 1)
    if covers and not (overflows or row.is_comment):
        yield row.cells
    if not confirmed:
        return
    # A mark may stand before the names, and they may be parted otherwise than the data are.
    unmarked = [MARK.sub("", row.cells[0]), *row.cells[1:]]
    text = MARK.sub(lambda mark: " " * len(mark[0]), row.text.rstrip())
    for cells in (
        unmarked[1:] if aligned and not unmarked[0] else unmarked,
        re.split(r"\s*[\t,;|]\s*|\s\s+", text.strip()),
        re.split(r"[\s,;|]+", text.strip()),
        row.cells if row.is_comment and not aligned else [],
    ):
        doubtful = aligned and row.is_comment and not table.header
        if len(cells) == shape.width and not (doubtful and _misplaced(cells, text, shape)):
            yield cells


def _misplaced(names: list[str], text: str, shape: Shape) -> bool:
    """Whether names that are padded to stand over their columns stand over the wrong ones."""
    written = shape.sample[0].text if shape.sample else ""
    if "  " not in text.strip() or "  " not in written:
        return False
    columns, end = [match.span() for match in re.finditer(r"\S+", written)], 0
    for place, name in enumerate(names):
        start = text.find(name, end)
        end = start + len(name)
        under = [i for i, (left, right) in enumerate(columns) if left < end and start < right]
        if under and place not in under:
            return True
    return False


def lacks_a_name(cells: Sequence[str], shape: Shape) -> bool:
    """Whether every row has one cell more than the header, and not just a closing separator."""
    longer = all(len(row.cells) == len(cells) + 1 for row in shape.sample)
    return longer and any(row.cells[-1].strip() for row in shape.sample)


def _has_row_names(header: Row, shape: Shape, *, aligned: bool) -> bool:
    """R leaves out the name above its row names. It quotes them, or leaves blanks above them."""
    indent = len(header.text) - len(header.text.lstrip()) if aligned else 0
    names = {
        row.cells[0]
        for row in shape.sample
        if row.text.startswith('"') or row.text[:indent].split() == row.cells[:1]
    }
    unique = len(names) == len(shape.sample)
    return unique and not header.is_comment and lacks_a_name(header.cells, shape)


def decimal_of(rows: Sequence[Sequence[str]]) -> str | None:
    """The decimal mark that a table's columns of numbers agree on, if they show one."""
    point, comma = (re.compile(notation.number(mark)) for mark in ".,")
    marks = set()
    for column in zip_longest(*rows, fillvalue=""):
        cells = {cell.strip() for cell in column} - notation.MISSING_NUMBERS
        as_point, as_comma = (all(map(pattern.fullmatch, cells)) for pattern in (point, comma))
        if as_point != as_comma:
            marks.add("." if as_point else ",")
    return marks.pop() if len(marks) == 1 else None
