"""Spelling labels the same way whatever their table, and noticing ones that nearly match."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from datetime import date
from decimal import Decimal
from math import isfinite
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.errors import BayesregError
from bayesreg.tables.blocks import Style, tidy_name
from bayesreg.tables.notation import MISSING_LABELS
from bayesreg.tables.table import option

_FRACTION = re.compile(r"-?(?:0|[1-9]\d{0,30})?\.\d+")
_WHOLE = re.compile(r"-?(?:0|[1-9]\d{0,30})\.0+")
_CODE = re.compile(r"[A-Z]{2,4}")
# Memory must stay flat even for a column of identifiers.
_MOST_REMEMBERED = 100_000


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


class Labels:
    """The labels that a column has shown so far."""

    def __init__(self) -> None:
        self.spellings: dict[str, tuple[str, str]] = {}
        self.style = Style()
        self.code: str | None = None
        self.place_of_na: str | None = None

    def admit(
        self,
        values: Sequence[Any],
        style: Style,
        place: Callable[[int], str],
        doubts: dict[str, str],
        *,
        declared: bool,
    ) -> list[str | None]:
        """Give each distinct value its label, or None if it is missing. Warnings go in `doubts`."""
        chosen = style.chosen("missing") or ()
        usual = () if style.typed or "" in chosen else MISSING_LABELS
        missing = {"", *map(as_label, (*usual, *chosen))}
        commas = (style.chosen("decimal") or style.decimal) == ","
        case = style.chosen("label_case")
        labels: list[str | None] = []
        for position, value in enumerate(values):
            written = "" if value is None or value != value else tidy_name(value)
            if commas and _FRACTION.fullmatch(written.replace(",", ".")):
                value = written.replace(",", ".")
            label = as_label(value) if written else ""
            if label in missing:
                if label == "NA" and "NA" not in chosen:
                    self.place_of_na = self.place_of_na or place(position)
                labels.append(None)
                continue
            if not (declared or case) and (twin := self._twin(label, written)):
                _object(f"{place(position)} holds {written!r} beside {twin!r}", style, doubts)
                case = "keep"  # One warning is enough.
            if self.code is None and _CODE.fullmatch(label):
                self.code = label
            labels.append(_folded(label) if case == "lower" else label)
        self.style = style
        self._check_na()
        return labels

    def joined(self, later: "Labels", column: str, doubts: dict[str, str]) -> "Labels":
        """These labels and those of later rows, which were read elsewhere."""
        both = Labels()
        both.spellings, both.style = dict(self.spellings), later.style
        both.code, both.place_of_na = self.code or later.code, self.place_of_na or later.place_of_na
        both._check_na()
        for label, written in later.spellings.values():
            if twin := both._twin(label, written):
                _object(f"Column {column!r} holds {written!r} beside {twin!r}", later.style, doubts)
        return both

    def _check_na(self) -> None:
        if self.place_of_na and self.code:
            raise BayesregError(
                f"{self.place_of_na} holds 'NA', which may be a missing value or a code like "
                f"{self.code!r}. If it is missing, use {option('missing', 'NA')}; "
                f"if it is a label, {option('missing', '')}."
            )

    def seen(self) -> list[str]:
        return [written for _, written in self.spellings.values()]

    def _twin(self, label: str, written: str) -> str | None:
        """An earlier spelling that may or may not mean the same as this one."""
        key = _folded(label)
        if len(self.spellings) < _MOST_REMEMBERED:
            self.spellings.setdefault(key, (label, written))
        earlier_label, earlier = self.spellings.get(key, (label, written))
        return earlier if earlier_label != label else None


def new_twins(earlier: Iterable[str], later: Iterable[str]) -> tuple[str, str] | None:
    """A label that only the later ones have, and an earlier one that may mean the same.

    >>> new_twins(["North", "South"], ["South", "north"])
    ('north', 'North')
    >>> new_twins(["007"], ["7"])
    ('7', '007')
    """

    def key(label: str) -> str:
        return _folded(label).lstrip("0")  # A spreadsheet saves 007 as 7.

    known = set(earlier)
    spellings = {key(label): label for label in sorted(known)}
    added = (label for label in later if label not in known)
    return next(((new, spellings[key(new)]) for new in added if key(new) in spellings), None)


def _folded(label: str) -> str:
    """What is left without capitals, repeated spaces, a final full stop or trailing zeros."""
    if _FRACTION.fullmatch(label):
        return _shortest(label)
    return " ".join(unicodedata.normalize("NFKC", label).lower().split()).rstrip(".") or label


def _object(finding: str, style: Style, doubts: dict[str, str]) -> None:
    """Refuse near twins in a file that a person saved; elsewhere they may well be meant."""
    if style.typed:
        doubts.setdefault("twins", f"{finding}. Check that both are meant.")
        return
    raise BayesregError(
        f"{finding}. Correct one of them; or, to make them one, in lower case, use "
        f"{option('label_case', 'lower')}; or, to keep them apart, {option('label_case', 'keep')}."
    )
