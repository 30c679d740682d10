"""Spelling labels the same way whatever their table, and noticing ones that nearly match."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from datetime import date
from decimal import Decimal
from functools import lru_cache
from math import isfinite
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesreg.common.arrays import Integers
from bayesreg.errors import BayesregError
from bayesreg.tables import notation
from bayesreg.tables.blocks import Style, tidy_name
from bayesreg.tables.notation import MISSING_LABELS
from bayesreg.tables.table import option

_FRACTION = re.compile(r"-?(?:0|[1-9]\d{0,30})?\.\d+")
_WHOLE = re.compile(r"-?(?:0|[1-9]\d{0,30})\.0+")
_CODE = r"[A-Z]{2,4}"
_PLAIN = r"[\w/:#@-]+(?: [\w/:#@-]+)*"  # To Arrow, \w is ASCII alone.
# Memory must stay flat even for a column of identifiers.
_MOST_REMEMBERED = 100_000
_FEW = 50  # For fewer values, Python is faster than Arrow.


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


class _Spellings(NamedTuple):
    """Values as they are written, as labels, and as `_folded` leaves them."""

    written: pa.Array
    labels: pa.Array
    folded: pa.Array

    @classmethod
    def of(cls, values: pa.Array | Sequence[Any], *, commas: bool) -> "_Spellings":
        """Most text is its own label, and Arrow finds that for a million values at once."""
        if not isinstance(values, pa.Array) or len(values) < _FEW:
            values = values.to_pylist() if isinstance(values, pa.Array) else values
            rows = [_spell(value, commas=commas) for value in values]
            return cls(*(pa.array([row[i] for row in rows], pa.string()) for i in range(3)))
        text = values.cast(pa.string())
        plain = cls(text, text, pc.ascii_lower(text))
        odd = ~notation.matches(plain.folded, _PLAIN) | notation.matches(text, notation.TRUTH)
        if not odd.any():
            return plain
        others = cls.of(text.filter(odd).to_pylist(), commas=commas)
        return cls(*(pc.replace_with_mask(a, odd, b) for a, b in zip(plain, others, strict=True)))

    def take(self, places: Integers) -> "_Spellings":
        return _Spellings(*(each.take(places) for each in self))


def _spell(value: Any, *, commas: bool) -> tuple[str, str, str]:
    written = "" if value is None or value != value else tidy_name(value)
    if commas and _FRACTION.fullmatch(written.replace(",", ".")):
        value = written.replace(",", ".")
    label = as_label(value) if written else ""
    return written, label, _folded(label)


class SeenLabels:
    """The labels that a column has shown so far."""

    def __init__(self) -> None:
        self.spellings: _Spellings | None = None
        self.style = Style()
        self.code: str | None = None
        self.place_of_na: str | None = None
        self.warning: str | None = None

    def admit(
        self,
        values: pa.Array | Sequence[Any],
        style: Style,
        place: Callable[[int], str],
        *,
        declared: bool,
    ) -> pa.Array:
        """Give each distinct value its label, or null if it is missing."""
        chosen, case = style.table.missing or (), style.table.label_case
        usual = () if style.typed or "" in chosen else MISSING_LABELS
        commas = (style.table.decimal or style.decimal) == ","
        found = _Spellings.of(values, commas=commas)
        if "NA" in usual and "NA" not in chosen and (at := found.labels.index("NA").as_py()) >= 0:
            self.place_of_na = self.place_of_na or place(at)
        labels = notation.blank(found.labels, frozenset({"", *usual, *map(as_label, chosen)}))
        if usual and self.code is None and (codes := notation.matches(labels, _CODE)).any():
            self.code = labels[codes.argmax()].as_py()
        self.style, given = style, notation.present(labels)
        kept = found.take(np.flatnonzero(given)) if labels.null_count else found
        if not (declared or case) and (twin := self._remember(kept)):
            at, earlier = np.flatnonzero(given)[twin[0]], twin[1]
            self._object(f"{place(at)} holds {found.written[at].as_py()!r} beside {earlier!r}")
        self._check_na()
        return pc.if_else(given, found.folded, None) if case == "lower" else labels

    def joined(self, later: "SeenLabels", column: str) -> "SeenLabels":
        """These labels and those of later rows, which were read elsewhere."""
        both = SeenLabels()
        both.spellings, both.style = self.spellings, later.style
        both.code, both.place_of_na = self.code or later.code, self.place_of_na or later.place_of_na
        both.warning = self.warning or later.warning
        both._check_na()
        if later.spellings and (twin := both._remember(later.spellings)):
            written = later.spellings.written[twin[0]].as_py()
            both._object(f"Column {column!r} holds {written!r} beside {twin[1]!r}")
        return both

    def _object(self, finding: str) -> None:
        """Refuse near twins in a file that a person saved; elsewhere they may well be meant."""
        remedy = (
            f"Correct one of them; or, to keep them apart, use {option('label_case', 'keep')}; "
            f"or, to make them one, in lower case, {option('label_case', 'lower')}."
        )
        if not self.style.typed:
            raise BayesregError(f"{finding}. {remedy}")
        self.warning = self.warning or f"{finding}, which count as two labels. {remedy}"

    def _check_na(self) -> None:
        if self.place_of_na and self.code:
            raise BayesregError(
                f"{self.place_of_na} holds 'NA', which may be a missing value or a code like "
                f"{self.code!r}. If it is missing, use {option('missing', 'NA')}; "
                f"if it is a label, {option('missing', '')}."
            )

    def seen(self) -> list[str]:
        return self.spellings.written.to_pylist() if self.spellings else []

    def _remember(self, new: _Spellings) -> tuple[int, str] | None:
        """The place of the first new label that nearly matches an earlier one, and that one."""
        both = new
        if self.spellings:
            both = _Spellings(*map(pa.concat_arrays, zip(self.spellings, new, strict=True)))
        elif len(new.labels) < 2:
            self.spellings = new
            return None
        keys = both.folded.dictionary_encode().indices.to_numpy()
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(keys), prepend=-1))
        self.spellings = both.take(firsts[:_MOST_REMEMBERED])
        at = pc.equal(both.labels, both.labels.take(firsts[keys])).index(False).as_py()
        if at < 0:
            return None
        return at - len(keys) + len(new.labels), both.written[firsts[keys[at]]].as_py()


def new_twins(known: tuple[str, ...], later: Iterable[str]) -> tuple[str, str] | None:
    """A new level, and a known one from which it differs in case, spacing or non-ASCII letters."""
    for new in sorted(set(later).difference(known, [""])):
        for key in _likenesses(new):
            if key in _by_likeness(known):
                return new, _by_likeness(known)[key]
    return None


def refuse_respelled(name: str, known: tuple[str, ...], later: Iterable[str]) -> None:
    if twins := new_twins(known, later):
        garbled = "" if "".join(twins).isascii() else ", and check the file's encoding"
        raise BayesregError(
            f"{name} has the new level {twins[0]!r} beside the fit's {twins[1]!r}. Spell it as the "
            f"fit does{garbled}; or, to keep them apart, use {option('label_case', 'keep')}."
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
    """What is left without capitals, repeated spaces, a final full stop or trailing zeros."""
    if _FRACTION.fullmatch(label):
        return _shortest(label)
    return " ".join(unicodedata.normalize("NFKC", label).lower().split()).rstrip(".") or label
