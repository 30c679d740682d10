"""Spelling labels the same way whatever their table, and noticing ones that nearly match."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from datetime import date
from decimal import Decimal
from functools import lru_cache
from math import isfinite
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesreg.errors import BayesregError
from bayesreg.tables import notation
from bayesreg.tables.blocks import tidy_name
from bayesreg.tables.table import option

_FRACTION = re.compile(r"-?(?:0|[1-9]\d{0,30})?\.\d+")
_WHOLE = re.compile(r"-?(?:0|[1-9]\d{0,30})\.0+")
_PLAIN = r"[\w/:#@-]+(?: [\w/:#@-]+)*"  # To Arrow, \w is ASCII alone.


def as_label(value: Any) -> str:
    """Spell a value as a label.

    >>> [as_label(value) for value in (2.0, "2.0", 0.5, "007", " north ", "TRUE")]
    ['2', '2', '0.5', '007', 'north', 'True']
    """
    if isinstance(value, date | np.datetime64):
        moment = pd.Timestamp(value)
        # The time on the clock, with its offset only in the hour that the clocks repeat.
        return str(moment if moment.fold else moment.tz_localize(None)).removesuffix(" 00:00:00")
    text = tidy_name(value)
    if text.lower() in ("true", "false"):
        return text.capitalize()
    if isinstance(value, float | np.floating | Decimal) and isfinite(value):
        return _shortest(text)
    # Other fractions stay as they are written: 1.1 and 1.10 may be two versions.
    return _shortest(text) if _WHOLE.fullmatch(text) else text


def _shortest(text: str) -> str:
    number = Decimal(text)
    return str(int(number)) if number == int(number) else f"{number:f}".rstrip("0")


def spelled(values: pa.Array, *, commas: bool) -> pa.Array:
    """Each value's label, which is empty if it is missing. `commas` says that 1,5 is 1.5."""

    def label(value: Any) -> str:
        written = "" if value is None or value != value else tidy_name(value)
        if commas and _FRACTION.fullmatch(written.replace(",", ".")):
            value = written.replace(",", ".")
        return as_label(value) if written else ""

    if notation.is_text(values) or pa.types.is_integer(values.type):
        return _unless_plain(values.cast(pa.string()), label)
    if pa.types.is_floating(values.type):  # NumPy's single precision has short spellings.
        return pa.array(map(label, values.to_numpy(zero_copy_only=False)), pa.string())
    return pa.array(map(label, values.to_pylist()), pa.string())


def folded(labels: pa.Array) -> pa.Array:
    """What is left without capitals, repeated spaces, a final full stop or trailing zeros."""
    return _unless_plain(pc.ascii_lower(labels), lambda label: label and _folded(label))


def _unless_plain(text: pa.Array, change: Callable[[Any], str]) -> pa.Array:
    """Most text needs no change, and Arrow finds that for a million values at once."""
    odd = ~notation.matches(text, _PLAIN) | notation.matches(text, notation.TRUTH)
    changed = pa.array(map(change, text.filter(odd).to_pylist()), pa.string())
    return pc.replace_with_mask(text, odd, changed)


def twins_among(labels: pa.Array) -> tuple[str, str] | None:
    """The first of some distinct labels that nearly matches an earlier one, and that one."""
    if len(labels) < 2:
        return None
    keys = folded(labels).dictionary_encode().indices.to_numpy()
    twins = np.flatnonzero(keys != np.arange(len(keys)))
    return (labels[twins[0]].as_py(), labels[keys[twins[0]]].as_py()) if len(twins) else None


def refuse_respelled(name: str, known: tuple[str, ...], later: Iterable[str]) -> None:
    """Refuse a new level that differs from a known one in case, spacing or non-ASCII letters."""
    for new in sorted(set(later).difference(known, [""])):
        for twin in filter(None, map(_by_likeness(known).get, _likenesses(new))):
            garbled = "" if (new + twin).isascii() else ", and check the file's encoding"
            raise BayesregError(
                f"{name} has the new level {new!r} beside the fit's {twin!r}. Spell it as the fit "
                f"does{garbled}; or, to keep them apart, read its rows with "
                f"{option('label_case', 'keep')}."
            )


@lru_cache(maxsize=4)
def _by_likeness(levels: tuple[str, ...]) -> dict[str, str]:
    return {key: level for level in levels for key in _likenesses(level)}


def _likenesses(label: str) -> list[str]:
    """What is left of a label once it is retyped, or read in another encoding.

    >>> bool({*_likenesses("São Paulo")} & {*_likenesses("SÃ£oPaulo")})
    True
    """
    spellings = [label]
    if not label.isascii():
        letters = unicodedata.normalize("NFKD", label)
        spellings.append("".join(each for each in letters if not unicodedata.combining(each)))
        spellings += (label.encode().decode(each, "ignore") for each in notation.CODE_PAGES)
        if re.search("[A-Za-z]", label):  # In other scripts, every word would be like every other.
            spellings.append(re.sub(r"[^\x00-\x7f]+", "?", label))
    # A spreadsheet saves 007 as 7.
    return [_folded(each).replace(" ", "").lstrip("0") for each in spellings if each]


def _folded(label: str) -> str:
    if _FRACTION.fullmatch(label):
        return _shortest(label)
    return " ".join(unicodedata.normalize("NFKC", label).lower().split()).rstrip(".") or label
