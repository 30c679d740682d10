"""Data, with the options that settle what their contents leave open."""

import re
import shlex
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, get_args, get_type_hints
from zoneinfo import ZoneInfo

from bayesreg.common.validation import check_choice, listed
from bayesreg.errors import BayesregError, listing
from bayesreg.specification.source import STATED, Conventions

_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class Table:
    """A file or a frame, and how to read it. It goes wherever data goes.

    A bare path is enough for most files. Where a file can be read in two ways, the refusal names
    the option to set here. An option left alone is worked out from the file.

    Args:
        path: A file, a pattern such as "sites/*.csv", "-" for standard input, or any other data.
        encoding: The text encoding, if it is not detected rightly.
        delimiter: The character between cells, or "tab", or "space" for any run of blanks.
        decimal: The decimal mark, "." or ",". The other one then groups thousands.
        header: The line that holds the column names, counting from 1; 0 if there is none.
        lines: The range of lines to read, such as "8-20", or "8-" for all from the eighth on.
        skip: Lines to leave out, such as a row of units.
        row_names: For a header with one name too few: whether it is the first column that has
            none, as with R's row names, or the last.
        sheet: The name of the sheet in a workbook, or of the data frame in an R file.
        doubled: Which of several columns of one name to take, counting from 1.
        short_rows: Whether to "drop" rows with too few cells, or "pad" them at their ends.
        merged: Whether a merged cell of the response belongs to its "first" row, or to "all".
        missing: Cells that mean a missing value, beside the usual spellings. With "" among them,
            the usual spellings, such as NA, are labels in a column of labels. "not -999" says
            that −999 is a number.
        zero: Cells that mean zero, such as "-".
        units: Units that are written beside the numbers, such as "mg". A column may have one.
        day_first: Whether 01/02/2024 is in February.
        swap_dates: Whether to swap day and month in a sheet's dates, where some are still text.
        zone: Read times that have a zone as the clocks in this one show them, with no zone.
        totals: Whether to "drop" or "keep" rows that are marked as totals.
        label_case: Whether `North` and `north` are one label ("lower") or two ("keep").
        allow_repeats: Whether a file that is given twice is meant to count twice.

    >>> Table("trial.csv", decimal=",", missing=["-999"]).missing
    ('-999',)
    """

    path: Any
    _: KW_ONLY
    encoding: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    header: int | None = None
    lines: str | None = None
    skip: Iterable[int] = ()
    row_names: bool | None = None
    sheet: str | None = None
    doubled: int | None = None
    short_rows: Literal["pad", "drop"] | None = None
    merged: Literal["first", "all"] | None = None
    missing: Any = None
    zero: Any = None
    units: Any = None
    day_first: bool | None = None
    swap_dates: bool | None = None
    zone: str | None = None
    totals: Literal["drop", "keep"] | None = None
    label_case: Literal["lower", "keep"] | None = None
    allow_repeats: bool | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            check_choice(getattr(self, name), (*choices, None), name)
        object.__setattr__(self, "skip", tuple(listed(self.skip)))
        if self.doubled is not None and (type(self.doubled) is not int or self.doubled < 1):
            raise BayesregError(f"doubled counts columns from 1, so it cannot be {self.doubled!r}.")
        for line in (*self.skip, self.header or 0):
            if type(line) is not int or not 0 <= line < 2**62:
                raise BayesregError(f"header and skip take line numbers from 1, not {line!r}.")
        first, last = self.line_range
        if not 1 <= first <= (self.header or first) <= (last or 2**62):
            raise BayesregError(
                "lines must be a range like '8-20' or '8-', from line 1 on and with any header "
                f"inside it, not {self.lines!r}."
            )
        for name in ("missing", "zero", "units"):
            if (cells := getattr(self, name)) is not None:
                object.__setattr__(self, name, tuple(str(cell).strip() for cell in listed(cells)))
        if any(re.search(r"\d", cell) for cell in self.zero or ()):
            raise BayesregError(f"zero takes signs like '-', not the number {listing(self.zero)}.")
        if any(not unit or "\\" in unit for unit in self.units or ()):
            raise BayesregError(f"units must be like 'mg' or '%', not {listing(self.units)}.")
        if self.zone is not None and not _accepts(ZoneInfo, self.zone):
            raise BayesregError(f"There is no zone {self.zone!r}. Try 'UTC' or 'Europe/Berlin'.")
        if self.encoding is not None and not _accepts("".encode, self.encoding):
            raise BayesregError(f"There is no encoding {self.encoding!r}. Try 'utf-8' or 'cp1252'.")
        if self.delimiter is not None:
            delimiter = _DELIMITERS.get(self.delimiter, str(self.delimiter))
            if len(delimiter) != 1 or delimiter in '"\r\n':
                raise BayesregError(
                    f"delimiter must be one character, 'tab' or 'space', not {self.delimiter!r}."
                )
            object.__setattr__(self, "delimiter", delimiter)

    @property
    def line_range(self) -> tuple[int, int | None]:
        """The first and the last line to read; None stands for the end of the file."""
        ends = re.fullmatch(r"(\d{1,18})?-([1-9]\d{0,17})?", str(self.lines or "-"))
        return (int(ends[1] or 1), int(ends[2]) if ends[2] else None) if ends else (0, None)

    @property
    def where(self) -> str:
        """The words that place a message in this table, if it is a file."""
        return f" in {self.path}" if self.path else ""

    @property
    def conventions(self) -> Conventions:
        """The options that a fit remembers."""
        return Conventions(**{name: getattr(self, name) for name in STATED})

    def adding(self, name: str, *more: object) -> str:
        """Spell an option such as `skip` for a message, with more values beside those it has."""
        values = list(dict.fromkeys((*(getattr(self, name) or ()), *more)))
        return option(name, values if len(values) > 1 else values[0])


def _accepts(look_up: Callable[[str], object], name: str) -> bool:
    with suppress(LookupError, OSError, TypeError, ValueError):
        return look_up(name) is not None
    return False


def option(name: str, value: object) -> str:
    """Spell an option for a message, as Python and as the command line take it.

    >>> option("day_first", False)
    'Table(..., day_first=False) or --no-day-first'
    >>> option("skip", [2, 9])
    'Table(..., skip=[2, 9]) or --skip 2 --skip 9'
    """
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        flags = f"--{flag}" if value else f"--no-{flag}"
    else:
        flags = " ".join(f"--{flag} {shlex.quote(str(each))}" for each in listed(value))
    return f"Table(..., {name}={value!r}) or {flags}"


_KINDS = {name: get_args(kind)[0] for name, kind in get_type_hints(Table).items() if get_args(kind)}
_CHOICES = {k: get_args(x) or (True, False) for k, x in _KINDS.items() if x not in (str, int)}
NO_OPTIONS = Table("")
