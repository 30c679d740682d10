"""How people write numbers, dates and missing values, and reading them from Arrow text."""

import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

type Text = pa.Array

CODE_PAGES = ("cp1252", "cp1250", "cp1251", "cp932", "gb18030", "cp949")
"""What Windows writes in western and central Europe, Russia, Japan, China and Korea."""

MISSING_LABELS = frozenset(
    {"", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NaT", "NULL", "\\N", "?", "."}
    | {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"}
)
# These too are missing among numbers, but among labels they may be meant: a dose of "None".
MISSING_NUMBERS = MISSING_LABELS | frozenset(
    {"None", "none", "null", "Null", "missing", "Missing", "na", "n.a.", "N.A.", "N/a", "NAN"}
    | {sign * count for sign in "*-–—." for count in range(1, 21)}
)

# The patterns below serve both Python's `re` and Arrow's RE2.
_EXPONENT = r"(?:[eE][-+]?\d+)?"
TRUTH = r"(?i:true|false)"
NUMERIC = rf"[-+−(]?[$€£¥]? ?-?[.,]?\d(?:[\d.,'’]|[ \xa0{chr(0x202F)}]\d\d\d)*{_EXPONENT}\s?[-%€)]?"
"""Anything that a person would take for a number, readable or not."""
_AMOUNT = r"[-+]?[.,]?\d(?:[\d.,'’]| \d\d\d)*"
_UNIT = r"[%‰$€£¥]|°?\pL+[²³]?(?:/\pL+[²³23]?)*\.?|°"
LIMIT = r"[<>≤≥]=? ?"
BEYOND = rf"{LIMIT}.+|(?i:n\.?d\.?|bdl|b?lo[dq]|blq|not detected)"
"""A value past what could be measured, as a laboratory reports it."""
DASHES = ("-", "–", "—")
UNDECIDED = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
"""1,234 and 1.234: a thousand or so, or one or so."""

_CLOCK = r"[T ] ?\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?i:[ap]m)? ?"
_OFFSET = r"Z|UTC|[-+]\d\d(?::?\d\d)?"
_TIME = rf"(?:{_CLOCK}(?:{_OFFSET})?)?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
EITHER_ORDER = rf"(?:\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d){_TIME}"
DATE = (
    rf"{EITHER_ORDER}|(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?"
    rf"|\d\d?[- ]{_MONTH}[- ](?:\d\d)?\d\d|{_MONTH} \d\d?,? \d{{4}}){_TIME}"
)
VALUE = f"{NUMERIC}|{DATE}"
YEAR_AND_MONTH = rf"\d{{4}}-(?:0[1-9]|1[0-2])|{_MONTH}[- ]\d{{4}}"
_PAST_TWELVE = r"(?:1[3-9]|2\d|3[01])"
DAY_FIRST = rf"{_PAST_TWELVE}[-/.].*"
MONTH_FIRST = rf"\d\d?[-/.]{_PAST_TWELVE}[-/.].*"
_VALUE = re.compile(f"(?:{LIMIT})?(?:{VALUE})")


def is_value(cell: str) -> bool:
    """Whether a person would take a cell for a number or a date."""
    return bool(_VALUE.fullmatch(cell.strip()))


def is_word(cell: str) -> bool:
    """Whether a cell is neither a value nor a gap."""
    return cell.strip() not in MISSING_NUMBERS and not is_value(cell)


def number(decimal: str) -> str:
    """The pattern of a number with this decimal mark, its thousands perhaps grouped."""
    group = "[, '’]" if decimal == "." else "[. '’]"
    grouped = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+(?:[{decimal}]\d*)?"
    ungrouped = rf"(?:\d+(?:[{decimal}]\d*)?|[{decimal}]\d+){_EXPONENT}"
    return rf"[-+]?(?:{grouped}|{ungrouped}|(?i:inf(?:inity)?))"


def matches(text: Text, pattern: str) -> NDArray[np.bool_]:
    """Which cells are this pattern from end to end."""
    found = pc.match_substring_regex(text, f"^(?:{pattern})$").fill_null(False)
    return np.asarray(found.to_numpy(zero_copy_only=False))


def is_text(cells: pa.Array) -> bool:
    return cells.type in (pa.string(), pa.large_string())


def present(text: Text) -> NDArray[np.bool_]:
    return np.asarray(text.is_valid().to_numpy(zero_copy_only=False))


def blank(text: Text, cells: frozenset[str]) -> Text:
    """Make these cells null."""
    return pc.if_else(pc.is_in(text, pa.array(list(cells), text.type)), None, text)


def plain(text: Text) -> Text:
    """Replace typographic signs, spaces and digits with the keyboard's."""
    if pc.all(pc.string_is_ascii(text)).as_py():
        return text
    typed = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "−", "-")
    return pc.if_else(pc.match_substring_regex(text, r"\p{No}"), text, typed)  # 10³ is not 103.


def decimal_shown(text: Text) -> str | None:
    """The mark of the first cell that is a number under one mark alone."""
    point, comma = matches(text, number(".")), matches(text, number(","))
    telling = np.flatnonzero(point != comma)
    return None if not telling.size else "." if point[telling[0]] else ","


def day_first_shown(text: Text) -> bool | None:
    """The order of the first date that can be read in one order alone."""
    day, month = matches(text, DAY_FIRST), matches(text, MONTH_FIRST)
    telling = np.flatnonzero(day != month)
    return bool(day[telling[0]]) if telling.size else None


def read_numbers(text: Text, decimal: str) -> NDArray[np.float64]:
    """Read numbers, correctly rounded; NaN for any other cell.

    >>> read_numbers(pa.array(["1.234,5", "1.5", "-,25"]), ",").tolist()
    [1234.5, nan, -0.25]
    """
    text = pc.if_else(matches(text, number(decimal)), text, None)
    for separator in ("," if decimal == "." else ".", " ", "'", "’"):
        text = pc.replace_substring(text, separator, "")
    return floats(pc.replace_substring(text, ",", "."))


def floats(cells: pa.Array) -> NDArray[np.float64]:
    return np.asarray(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def limit_marks(text: Text) -> NDArray[np.float64]:
    """Which side of its number each cell's true value lies on, if not at it.

    >>> limit_marks(pa.array(["<0.5", "0.7", " >= 200"])).tolist()
    [-1.0, 0.0, 1.0]
    """
    return np.where(matches(text, r"\s*[<≤＜].*"), -1.0, matches(text, r"\s*[>≥＞].*"))


def units_shown(text: Text) -> list[str]:
    """The distinct units of some cells, if each is a number with a unit; otherwise none.

    >>> units_shown(pa.array(["5 mg", "1,5 g"])), units_shown(pa.array(["1st", "2nd"]))
    (['mg', 'g'], [])
    """
    text = text.drop_null()
    found = pc.extract_regex(text, rf"^(?P<before>[$€£¥])? ?{_AMOUNT} ?(?P<after>{_UNIT})?$")
    if found.null_count or matches(text, r"\d+(?i:st|nd|rd|th)").any():
        return []
    units = pc.binary_join_element_wise(*found.flatten(), "").unique().to_pylist()
    wells = len(units) > 1 and matches(text, r"\d+\.?\pL+").all()  # Labels like 1a and 6pm.
    return [] if wells else list(filter(None, units))


def without_unit(text: Text, unit: str) -> Text:
    """Take a unit from before or after each number."""
    unit = rf"(?:\Q{unit}\E|\Q{unicodedata.normalize('NFKC', unit)}\E)"  # As `plain` has it.
    return pc.replace_substring_regex(text, rf"^(?:{unit} ?)?({_AMOUNT})(?: ?{unit})?$", r"\1")


def read_dates(text: Text, day_first: bool) -> NDArray[np.datetime64]:
    """Read dates and times as written, or in UTC if they have an offset; NaT for any other cell.

    >>> read_dates(pa.array(["1/2/24", "2 Jan 2024", "13/13/2024"]), True).astype("M8[D]")
    array(['2024-02-01', '2024-01-02',        'NaT'], dtype='datetime64[D]')
    """
    text = pc.if_else(matches(text, f"{DATE}|{YEAR_AND_MONTH}"), text, None)
    before_year = rf"^(\d\d?[-/. ](?:\d\d?|{_MONTH})[-/. ])"
    for pattern, replacement in (
        (rf"{before_year}(69|[7-9]\d)($|[ T])", r"\119\2\3"),  # The POSIX rule for centuries.
        (rf"{before_year}(\d\d)($|[ T])", r"\120\2\3"),
        (r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})", r"\3-\2-\1" if day_first else r"\3-\1-\2"),
        (r"^(\d{4})[/.](\d\d?)[/.]", r"\1-\2-"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    # Given a thirteenth month, pandas would swap it with the day.
    cells = pc.if_else(matches(text, rf"\d{{4}}-{_PAST_TWELVE}-.*"), None, text).to_pandas()
    times = pd.to_datetime(cells, format="mixed", errors="coerce", utc=True)
    return np.asarray(times.dt.tz_convert(None), dtype="M8[us]")


def offsets(text: Text) -> NDArray[np.str_]:
    """The zone that each time states, "UTC" or like "+01:00", and "" where it is plain."""
    found = pc.extract_regex(text, rf"{_CLOCK}(?P<offset>{_OFFSET})$")
    offset = pc.struct_field(found, "offset").fill_null("")
    for pattern, replacement in (
        (r"^(.\d\d)$", r"\1:00"),
        (r"^(.\d\d)(\d\d)$", r"\1:\2"),
        (r"^(Z|.00:00)$", "UTC"),
    ):
        offset = pc.replace_substring_regex(offset, pattern, replacement)
    return np.asarray(offset.to_numpy(zero_copy_only=False), dtype=str)
