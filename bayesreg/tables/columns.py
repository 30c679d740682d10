"""Turning one column's cells into numbers, dates or labels, the same way in every chunk."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bayesreg.errors import BayesregError
from bayesreg.specification.source import Kind
from bayesreg.tables import notation
from bayesreg.tables.blocks import Cells, Part
from bayesreg.tables.labels import Labels, as_label
from bayesreg.tables.notation import Text, matches
from bayesreg.tables.table import option

type Form = Literal["numbers", "dates", "labels"]

_NUMBER_TYPES = (Real, Decimal, np.bool_)
_TRUTH_TYPES = {bool, np.bool_}
_FORMS: dict[str, Form] = {"f": "numbers", "M": "dates", "O": "labels"}


@dataclass
class Findings:
    """What a column's earlier rows held, in this table or in the ones before it."""

    form: Form | None = None
    labels: Labels = field(default_factory=Labels)


class Column:
    """A reader of one wanted column in one table."""

    def __init__(self, part: Part, name: str, kind: Kind, findings: Findings) -> None:
        self.part = part
        self.style = part.style
        self.name = name
        self.kind = kind
        self.findings = findings
        self.decimal: str | None = self.style.chosen("decimal")
        self.day_first: bool | None = self.style.chosen("day_first")
        self.rows: pd.Index

    def read(self, cells: Cells, rows: pd.Index) -> Any:
        """Convert a block's cells to float64, datetime64 or a Categorical."""
        self.rows = rows
        values = self._convert(cells)
        form, earlier = _FORMS[values.dtype.kind], self.findings.form
        if form == "numbers" and self._missing_codes:
            values = np.where(np.isin(values, self._missing_codes), np.nan, values)
        if form != earlier and not (missing := pd.isna(values)).all():
            if earlier:
                raise BayesregError(
                    f"{self.place(missing.argmin())} holds {form}, but earlier rows hold "
                    f"{earlier}. Make them alike, or write {self._as_labels} to take all as labels."
                )
            self.findings.form = form
        return values

    def place(self, position: int | np.integer) -> str:
        """Name a cell of the current block, to begin a sentence."""
        row = f"{self.rows.name} {self.rows[position]}"
        return f"Column {self.name!r} at {row}{self.part.where}"

    @property
    def _as_labels(self) -> str:
        return f"C({self.name})" if self.name.isidentifier() else f"C(`{self.name}`)"

    @cached_property
    def _missing_codes(self) -> list[float]:
        """Declared missing values that are numbers, so that -999 also covers -999.0."""
        declared = self.style.chosen("missing")
        if not declared:
            return []
        codes = notation.read_numbers(pa.array(declared), self.style.chosen("decimal") or ".")
        return list(codes[~np.isnan(codes)])

    def _convert(self, cells: Cells) -> Any:
        if isinstance(cells, np.ndarray) and cells.ndim > 1:
            raise self._unusable("several values in each row")
        if isinstance(cells, np.ndarray) and cells.dtype.kind in "fiub" and self.kind != "label":
            return cells.astype(np.float64, copy=False)
        if isinstance(cells, pd.Categorical):
            if self.kind != "number":
                return self._labels(cells.codes, list(cells.categories), declared=True)
            cells = np.asarray(cells)
        try:
            cells = _to_arrow(cells, as_label if self.kind == "label" else _spell)
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise self._unusable(f"values of type {cells.dtype}") from error
        if pa.types.is_dictionary(cells.type) and self.kind == "number":
            cells = cells.dictionary_decode()
        if pa.types.is_nested(cells.type) or isinstance(cells.type, pa.BaseExtensionType):
            raise self._unusable(f"values of type {cells.type}")
        if self.kind == "label" or pa.types.is_dictionary(cells.type):
            return self._encode(cells)
        if _is_text(cells):
            return self._read_text(cells)
        if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
            return notation.naive(cells.cast(pa.timestamp("us"), safe=False).to_pandas())
        if pa.types.is_decimal(cells.type):
            return notation.floats(cells.cast(pa.string()))  # The direct cast rounds twice.
        if pa.types.is_temporal(cells.type) or "binary" in str(cells.type):
            raise self._unusable(f"values of type {cells.type}")
        return notation.floats(cells)

    def _unusable(self, what: str) -> BayesregError:
        return BayesregError(
            f"Column {self.name!r}{self.part.where} holds {what}. "
            "Convert it to numbers, dates or text, with one value in each row."
        )

    def _encode(self, cells: pa.Array) -> pd.Categorical:
        coded = cells.dictionary_encode()
        codes = coded.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        values = coded.dictionary
        # As NumPy scalars, single-precision numbers keep their short spellings.
        floating = pa.types.is_floating(values.type)
        values = list(values.to_numpy(zero_copy_only=False)) if floating else values.to_pylist()
        return self._labels(codes, values, declared=coded.type.ordered)

    def _labels(self, codes: NDArray[Any], values: list[Any], *, declared: bool) -> pd.Categorical:
        def place(value: int) -> str:
            return self.place(np.argmax(codes == value))

        labels = self.findings.labels.admit(values, self.style, place, declared=declared)
        levels = dict.fromkeys(label for label in labels if label is not None)
        order = {level: code for code, level in enumerate(levels if declared else sorted(levels))}
        recode = np.array([-1 if label is None else order[label] for label in [*labels, None]])
        dtype = pd.CategoricalDtype(pd.Index(list(order), dtype="str"), ordered=declared)
        return pd.Categorical.from_codes(recode[codes], dtype=dtype, validate=False)

    def _clean(self, cells: Cells) -> Text:
        """Text in which to look for numbers and dates, with the missing values null."""
        usual = frozenset({""}) if self.style.typed else notation.MISSING_NUMBERS
        text = pc.utf8_trim_whitespace(_to_arrow(cells, _spell).cast(pa.string()))
        return notation.plain(notation.blank(text, usual.union(self.style.chosen("missing") or ())))

    def _search[T](self, text: Text, show: Callable[[Text], T | None]) -> T | None:
        """Settle a question from this block or, failing that, from any row of the column."""
        if (shown := show(text)) is not None:
            return shown
        for block in self.part.blocks(self.part.positions([self.name])):
            if (shown := show(self._clean(block.columns[0]))) is not None:
                return shown
        return None

    def _read_text(self, cells: Text) -> Any:
        if self._plain_numbers_expected and (text := self._clean(cells)).null_count < len(text):
            with suppress(pa.ArrowInvalid):
                notation.floats(text[:100])  # Failing is slow, so fail on a few.
                values = notation.floats(text)
                if self.decimal is None and pc.any(pc.match_substring(text, ".")).as_py():
                    self.decimal = "."
                return values
        form = self.findings.form or self._search(self._clean(cells[:200]), _form_shown)
        if form == "dates":
            return self._read_dates(self._clean(cells))
        if form == "numbers" or self.kind == "number":
            return self._read_numbers(self._clean(cells))
        if matches(self._clean(cells.unique()), notation.VALUE).any():
            raise self._mixed(self._clean(cells))
        return self._encode(cells)

    @property
    def _plain_numbers_expected(self) -> bool:
        """Whether cells that a program could read as numbers may be taken at their word."""
        if self.findings.form in ("dates", "labels") or (self.style.typed and self.kind == "any"):
            return False
        if self.decimal:
            return self.decimal == "."
        return (self.style.decimal or ("," if self.style.delimiter == ";" else ".")) == "."

    def _read_numbers(self, text: Text) -> NDArray[np.float64]:
        given = notation.present(text)
        if 2 * (truths := matches(text, notation.TRUTH)).sum() > given.sum():
            values = np.where(truths, matches(text, "(?i:true)"), np.nan)
        else:
            self.decimal = self.decimal or self._find_decimal(text)
            values = notation.read_numbers(text, self.decimal or ".")
        if (stray := given & np.isnan(values)).any():
            raise self._stray(text, stray.argmax(), "a number")
        if self.style.typed and self.kind == "any" and given.any():
            raise BayesregError(
                f"{self.place(given.argmax())} holds {text[given.argmax()].as_py()!r} as text. "
                f"Convert the column to numbers, or write {self._as_labels} if these are labels."
            )
        return values

    def _find_decimal(self, text: Text) -> str | None:
        undecided = matches(text, notation.UNDECIDED)
        if not undecided.any():
            return notation.decimal_shown(text)
        if shown := self._search(text, notation.decimal_shown):
            return shown
        position = undecided.argmax()
        cell = text[position].as_py()
        signs = self.style.delimiter, self.style.decimal
        if signs == (",", ",") or ("," in cell and signs == (";", ".")):
            pass  # The separators and the other columns point opposite ways.
        elif self.style.decimal:
            return self.style.decimal
        elif "." in cell and self.style.delimiter != ";":
            return "."
        mark, other = (",", ".") if "," in cell else (".", ",")
        raise BayesregError(
            f"{self.place(position)} holds {cell!r}, which may be {cell.replace(mark, '')} or "
            f"{cell.replace(mark, '.')}. "
            + self._remedy(
                f"For the first, use {option('decimal', other)}; "
                f"for the second, {option('decimal', mark)}."
            )
        )

    def _read_dates(self, text: Text) -> NDArray[np.datetime64]:
        either = matches(text, notation.EITHER_ORDER)
        if self.day_first is None and either.any():
            self.day_first = self._search(text, notation.day_first_shown)
            if self.day_first is None:
                raise BayesregError(
                    f"{self.place(either.argmax())} holds {text[either.argmax()].as_py()!r}, and "
                    "no date there shows whether the day or the month comes first. "
                    + self._remedy(
                        f"For the day, use {option('day_first', True)}; "
                        f"for the month, {option('day_first', False)}."
                    )
                )
        coded = text.dictionary_encode()
        distinct = notation.read_dates(coded.dictionary, bool(self.day_first))
        codes: NDArray[np.int32] = coded.indices.fill_null(-1).to_numpy()
        values = np.append(distinct, np.datetime64("NaT", "us"))[codes]
        if (stray := notation.present(text) & np.isnat(values)).any():
            order = "day" if self.day_first else "month"
            expected = f"a date with the {order} first" if either[stray.argmax()] else "a date"
            raise self._stray(text, stray.argmax(), expected)
        return values

    def _remedy(self, for_files: str) -> str:
        return for_files if self.style.table else "Convert the column to numbers or dates first."

    def _stray(self, text: Text, position: np.integer, expected: str) -> BayesregError:
        cell = text[position].as_py()
        remedies = ["Correct the cell"]
        if self.style.table:
            other = "." if self.decimal == "," else ","
            if expected == "a number" and matches(pa.array([cell]), notation.number(other))[0]:
                expected += f" with the decimal mark {self.decimal!r}"
                remedies.append(f"set the mark with {option('decimal', other)}")
            else:
                remedies.append(f"declare it missing with {option('missing', cell[:60])}")
        if not self.style.typed:
            remedies.append(f"leave the row out with {option('skip', int(self.rows[position]))}")
        if self.kind == "any":
            remedies.append(f"write {self._as_labels} if the column holds labels")
        return BayesregError(
            f"{self.place(position)} holds {cell[:60]!r}, which is not {expected}. "
            f"{'; or '.join(remedies)}."
        )

    def _mixed(self, text: Text) -> BayesregError:
        numeric = matches(text, notation.VALUE)
        return BayesregError(
            f"{self.place(numeric.argmax())} holds {text[numeric.argmax()].as_py()!r}, but other "
            f"rows hold words. Write {self._as_labels} if all are labels, or correct the cells."
            + self._declare_words(text, numeric)
        )

    def _declare_words(self, text: Text, numeric: NDArray[np.bool_]) -> str:
        words = text.filter(~numeric).drop_null()[:1].to_pylist() or self.findings.labels.seen()
        if not (self.style.table and words):
            return ""
        word = words[0][:60]
        return f" If {word!r} means a missing value, use {option('missing', word)}."


def _form_shown(text: Text) -> Form | None:
    """What most of the cells are; None if all are missing."""
    text = text.drop_null()
    if not len(text):
        return None
    dates = matches(text, notation.DATE)
    if 2 * dates.sum() >= len(text):
        return "dates"
    numbers = matches(text, f"{notation.NUMERIC}|[-+]?inf|-Inf")
    # True, False and a third answer are labels only when the user says so.
    truths = matches(text, notation.TRUTH)
    return "numbers" if 2 * (numbers | truths).sum() >= len(text) else "labels"


def _is_text(cells: pa.Array) -> bool:
    return cells.type in (pa.string(), pa.large_string(), pa.string_view())


def _to_arrow(cells: Cells, spell: Callable[[Any], str]) -> pa.Array:
    if isinstance(cells, pd.arrays.PeriodArray):
        cells = cells.to_timestamp()
    elif isinstance(cells, pd.arrays.SparseArray):
        cells = np.asarray(cells)
    if isinstance(cells, np.ndarray) and cells.dtype.kind == "O":
        return _from_objects(cells, spell)
    if not isinstance(cells, pa.Array | pa.ChunkedArray):
        cells = pa.array(cells, from_pandas=True)
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    return cells.cast(pa.string()) if cells.type == pa.string_view() else cells


def _from_objects(cells: NDArray[np.object_], spell: Callable[[Any], str]) -> pa.Array:
    """Give Python objects the one type that suits them all, which is text for a mixture."""
    missing = pd.isna(cells)
    kinds = set(map(type, cells[~missing]))
    cells = np.where(missing, None, cells)  # type: ignore[call-overload]
    if kinds <= {str} or kinds == {bool} or kinds == {int}:
        with suppress(OverflowError):
            return pa.array(cells)
    # A TRUE among numbers is a stray word, as it is in a text file.
    mixes_truths = bool(kinds & _TRUTH_TYPES and kinds - _TRUTH_TYPES)
    if all(issubclass(kind, _NUMBER_TYPES) for kind in kinds) and not mixes_truths:
        return pa.array(cells.astype(np.float64), from_pandas=True)
    if all(issubclass(kind, date | np.datetime64) for kind in kinds):
        return pa.array(notation.naive(pd.to_datetime(cells, utc=True)), from_pandas=True)
    if not all(issubclass(kind, (str, date, *_NUMBER_TYPES)) for kind in kinds):
        raise TypeError(kinds)
    return pa.array([None if cell is None else spell(cell) for cell in cells], pa.string())


def _spell(cell: object) -> str:
    """Write a number as 15e-1, which is the same whatever the decimal mark of the text around."""
    if isinstance(cell, str | date):
        return str(cell)
    whole, point, fraction = as_label(cell).partition(".")
    return f"{whole}{fraction}e-{len(fraction)}" if point else whole
