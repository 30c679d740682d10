"""Turning one column's cells into numbers, dates or labels, the same way in every chunk."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError
from bayesreg.specification.design.table import HELD_BY_DTYPE, Holds
from bayesreg.specification.source import SEVERAL_ZONES, Kind, joint_zone, on_clock
from bayesreg.tables import notation
from bayesreg.tables.blocks import ColumnCells, Part
from bayesreg.tables.frames import to_arrow
from bayesreg.tables.history import ColumnHistory, extremes
from bayesreg.tables.labels import as_label, folded, spelled
from bayesreg.tables.notation import Text, matches
from bayesreg.tables.table import option

_READ_AS: dict[Kind, Kind] = {"limit": "number", "ordered": "any"}
_MOST_LISTED = 10  # Of the lines or the spellings that one piece of advice names.


class UnknownDateOrder(BayesregError):
    """The refusal of dates like 01/02/2024, when no row shows which part is the day."""


@dataclass
class ColumnReader:
    """A reader of one wanted column in one table."""

    part: Part
    name: str
    asked: Kind
    history: ColumnHistory
    fitted_zone: str | None
    every_cell: Callable[[], Iterator[ColumnCells]]  # Gives the column from its start.
    is_response: bool

    def __post_init__(self) -> None:
        self.table, self.kind = self.part.table, _READ_AS.get(self.asked, self.asked)
        self.decimal: str | None = self.table.decimal
        self.day_first = self.table.day_first
        if self.day_first is None and self.part.typed:
            self.day_first = self.history.day_first
        self.unit: str | None = None
        self.gaps: set[str] = set()  # How the column has spelled its missing numbers.
        self.levels: tuple[pa.Array, NDArray[np.int_], pd.CategoricalDtype] | None = None

    def read(self, cells: ColumnCells, rows: pd.Index) -> Any:
        """Convert a block's cells to float64, datetime64 or a Categorical."""
        self.rows = rows
        values = self._convert(cells)
        self.marks = np.zeros(len(rows))  # −1 for a cell like <0.5, and 1 for >200.
        if self.asked == "limit":
            self.marks = notation.limit_marks(to_arrow(cells).cast(pa.string()))
        form, earlier = HELD_BY_DTYPE[values.dtype.kind], self.history.form
        if form == "numbers":
            values = self._with_gaps(values, cells)
        if form != earlier and not (missing := pd.isna(values)).all():
            if earlier:
                raise BayesregError(
                    f"{self.place(missing.argmin())} holds {form}, but earlier rows hold "
                    f"{earlier}. Make them alike, or write {self._as_labels} to take all as labels."
                )
            self.history.form = form
        return values

    def place(self, position: int | np.integer) -> str:
        """Name a cell of the current block, to begin a sentence."""
        row = f"{self.rows.name} {self.rows[position]}"
        return f"Column {self.name!r} at {row}{self.table.where}"

    @property
    def _as_labels(self) -> str:
        return f"C({self.name})" if self.name.isidentifier() else f"C(`{self.name}`)"

    def _with_gaps(self, values: Floats, cells: ColumnCells) -> Floats:
        """Apply what the user declared missing or zero, and note what might be either."""
        if (not self.part.typed or self.table.zero) and (blank := np.isnan(values)).any():
            text = pc.utf8_trim_whitespace(to_arrow(cells).cast(pa.string())).fill_null("")
            if self.table.zero:
                values = np.where(pc.is_in(text, pa.array(self.table.zero)), 0.0, values)
            self._check_dashes(text.filter(blank).unique().to_pylist())
        declared = self.table.missing
        if declared:
            values = np.where(np.isin(values, self._numbers(declared)), np.nan, values)
        if declared is None or any(declared):
            meant = [each.removeprefix("not ") for each in declared or ()]
            unsettled = values[self.marks == 0] if self.asked == "limit" else values
            if meant:
                unsettled = unsettled[~np.isin(unsettled, self._numbers(meant))]
            self.history.extremes = extremes(self.history.extremes, unsettled)
        return values

    def _numbers(self, spellings: Sequence[str]) -> Floats:
        """The values of declared cells, so that -999 also covers -999.0; NaN for words."""
        stated = notation.read_numbers(pa.array(spellings), self.table.decimal or ".")
        return np.where(np.isnan(stated), notation.read_numbers(pa.array(spellings), "."), stated)

    def _check_dashes(self, spellings: list[str]) -> None:
        """Statistical offices write a dash for zero, and something else for a gap."""
        self.gaps.update(set(spellings).difference(self.table.zero or ()))
        dashes = sorted(
            self.gaps.intersection(notation.DASHES).difference(self.table.missing or ())
        )
        if dashes and (others := sorted(self.gaps.difference(notation.DASHES))):
            raise BayesregError(
                f"Column {self.name!r}{self.table.where} holds {dashes[0]!r}, and marks other gaps "
                f"with {others[-1]!r}. If the dash means zero, use "
                f"{self.table.adding('zero', *dashes)}; if it is a gap too, "
                f"{self.table.adding('missing', *dashes)}."
            )

    def _convert(self, cells: ColumnCells) -> Any:
        if isinstance(cells, np.ndarray) and cells.ndim > 1:
            raise self._unusable("array")
        if isinstance(cells, np.ndarray) and cells.dtype.kind in "fiub" and self.kind != "label":
            return cells.astype(np.float64, copy=False)
        try:
            cells = to_arrow(cells, "ordered" if self.asked == "ordered" else self.kind)
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise self._unusable(cells.dtype) from error
        if pa.types.is_nested(cells.type) or isinstance(cells.type, pa.BaseExtensionType):
            raise self._unusable(cells.type)
        if self.kind == "label" or pa.types.is_dictionary(cells.type):
            return self._labels(cells)
        if notation.is_text(cells):
            return self._read_text(cells)
        if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
            return self._times(cells)
        if pa.types.is_temporal(cells.type) or "binary" in str(cells.type):
            raise self._unusable(cells.type)
        is_decimal = pa.types.is_decimal(cells.type)  # Its direct cast rounds twice.
        return notation.floats(cells.cast(pa.string()) if is_decimal else cells)

    def _unusable(self, held: object) -> BayesregError:
        return BayesregError(
            f"Column {self.name!r}{self.table.where} holds values of type {held}. "
            "Convert it to numbers, dates or text, with one value in each row."
        )

    def _times(self, cells: pa.Array) -> Any:
        times = cells.cast(pa.timestamp("us"), safe=False).to_numpy(zero_copy_only=False)
        return self._in_zone(times, np.array([getattr(cells.type, "tz", None) or ""]))

    def _zone(self, *shown: str) -> str:
        """The column's zone: that of the fit, or else the one that its times show."""
        if self.fitted_zone is None:
            self.history.zone = joint_zone(self.history.zone or "", *shown)
            return self.history.zone
        if not self.fitted_zone and set(shown) - {"", "UTC"}:
            raise BayesregError(
                f"Column {self.name!r}{self.table.where} has a time zone, but the fitted times had "
                "none. Give these without it too; or name the zone that the fitted times were in, "
                f"as in {option('zone', 'Europe/Berlin')}."
            )
        return self.fitted_zone

    def _in_zone(self, times: NDArray[np.datetime64], zones: NDArray[np.str_]) -> Any:
        """Place times in the column's zone. Those with one of `zones` are in UTC so far."""
        known = ~np.isnat(times)
        if not known.any():
            return on_clock(times, self.fitted_zone or self.history.zone or "").array
        if self.table.zone and not self.fitted_zone:
            clocks = on_clock(times, self.table.zone).tz_localize(None).to_numpy()
            times, zones = np.where(zones == "", times, clocks), np.array([""])
        zone = self._zone(*np.unique(zones).tolist())
        plain = known & (zones == "")
        if zone and plain.any():
            placed = np.full_like(times, np.datetime64("NaT", "us"))
            if zone != SEVERAL_ZONES:
                local = pd.DatetimeIndex(times).tz_localize(zone, "NaT", "NaT")
                placed = local.tz_convert(None).to_numpy()
            if (unclear := plain & np.isnat(placed)).any():
                cause = f"the clocks in {zone} skip or repeat it"
                if zone == SEVERAL_ZONES:
                    cause = "the column's other times have several"
                raise BayesregError(
                    f"{self.place(unclear.argmax())} holds a time with no zone, and {cause}. "
                    "Write it with its offset from UTC, like 2024-01-31 09:00+01:00."
                )
            times = np.where(plain, placed, times)
        return on_clock(times, zone).array

    def _labels(self, cells: pa.Array) -> pd.Categorical:
        """Only the distinct values are spelled, and those that the last block shared only once."""
        coded = cells.dictionary_encode()
        codes, declared = coded.indices.cast("int64").fill_null(-1).to_numpy(), coded.type.ordered
        if not (self.levels and coded.dictionary.equals(self.levels[0])):
            labels = self._spelled(coded.dictionary, codes, declared=declared)
            levels = labels.unique().drop_null()
            levels = levels if declared else levels.sort()
            recode = pc.index_in(labels, levels).fill_null(-1).to_numpy()
            dtype = pd.CategoricalDtype(pd.Index(levels, dtype="str"), ordered=declared)
            self.levels = coded.dictionary, np.append(recode, -1), dtype
        _, recode, dtype = self.levels
        return pd.Categorical.from_codes(recode[codes], dtype=dtype, validate=False)

    def _spelled(self, values: pa.Array, codes: NDArray[Any], *, declared: bool) -> pa.Array:
        """Give each distinct value its label, or null if it is missing."""
        history, stated = self.history, self.table.missing or ()
        commas = (self.table.decimal or self.part.decimal) == ","
        if getattr(values.type, "tz", None):
            values = pa.array(self._times(values))
        labels = spelled(values, commas=commas)
        usual = () if self.part.typed or "" in stated else notation.MISSING_LABELS
        if usual and "NA" not in stated and (at := labels.index("NA").as_py()) >= 0:
            history.place_of_na = history.place_of_na or self.place(np.argmax(codes == at))
        labels = notation.blank(labels, frozenset({"", *usual, *map(as_label, stated)}))
        if not declared:
            history.add_labels(labels.drop_null())
            history.by_hand |= not self.part.typed
        return folded(labels) if self.table.label_case == "lower" else labels

    def _clean(self, cells: ColumnCells) -> Text:
        """Text in which to look for numbers and dates, with the missing values null."""
        usual = frozenset({""}) if self.part.typed else notation.MISSING_NUMBERS
        text = pc.utf8_trim_whitespace(to_arrow(cells).cast(pa.string()))
        declared = (*(self.table.missing or ()), *(self.table.zero or ()))
        text = notation.plain(notation.blank(text, usual.union(declared)))
        if self.asked == "limit":
            text = pc.replace_substring_regex(text, rf"^{notation.LIMIT}([-+.,]?\d)", r"\1")
        for unit in [self.unit] if self.unit else self.table.units or ():
            if not (numbers := notation.without_unit(text, unit)).equals(text):
                self.unit = unit  # A column has one, so that 1 g is never read beside 500 mg.
                return numbers
        return text

    def _search[T](self, text: Text, show: Callable[[Text], T | None]) -> T | None:
        """Settle a question from this block or, failing that, from any row of the column."""
        if (shown := show(text)) is not None:
            return shown
        for cells in self.every_cell():
            if (shown := show(self._clean(cells))) is not None:
                return shown
        return None

    def _read_text(self, cells: Text) -> Any:
        form = self.history.form or self._search(self._clean(cells[:200]), self._form_shown)
        if form == "dates":
            return self._read_dates(self._clean(cells))
        if form == "numbers" or self.kind == "number":
            return self._read_numbers(self._clean(cells))
        distinct = self._clean(cells.unique())
        if self.history.form is None and notation.units_shown(distinct):
            return self._read_numbers(self._clean(cells))
        if matches(distinct, notation.VALUE).any():
            raise self._mixed(self._clean(cells))
        return self._labels(cells)

    def _form_shown(self, text: Text) -> Holds | None:
        """What most of the cells are; None if all are missing."""
        text = text.drop_null()
        if not len(text):
            return None
        dates = matches(text, notation.DATE)
        if self.kind == "number":  # Elsewhere 2024-01 may well be meant as a label.
            dates = dates | matches(text, notation.YEAR_AND_MONTH)
        if 2 * dates.sum() >= len(text):
            return "dates"
        # True, False and a third answer are labels only when the user says so.
        numbers = matches(text, f"{notation.NUMERIC}|{notation.number('.')}|{notation.TRUTH}|-nan")
        return "numbers" if 2 * numbers.sum() >= len(text) else "labels"

    def _read_numbers(self, text: Text) -> NDArray[np.float64]:
        expected = self.decimal or self.part.decimal or ("," if self.part.delimiter == ";" else ".")
        doubtful = self.part.typed and self.kind == "any"  # A program could have stored numbers.
        if expected == "." and not doubtful:
            with suppress(pa.ArrowInvalid):  # Most numbers are plain, and read in one quick cast.
                values = notation.floats(text)
                if self.decimal is None and pc.any(pc.match_substring(text, ".")).as_py():
                    self.decimal = "."
                return values
        given = notation.present(text)
        if 2 * (truths := matches(text, notation.TRUTH)).sum() > given.sum():
            values = np.where(truths, matches(text, "(?i:true)"), np.nan)
        else:
            self.decimal = self.decimal or self._find_decimal(text)
            values = notation.read_numbers(text, self.decimal or ".")
        if (stray := given & np.isnan(values)).any():
            raise self._stray(text, stray, "a number")
        explained = self.table.missing or self.table.units or self.table.decimal
        if doubtful and (given & ~truths).any() and not explained:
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
        signs = self.part.delimiter, self.part.decimal
        if signs == (",", ",") or ("," in cell and signs == (";", ".")):
            pass  # The separators and the other columns point opposite ways.
        elif self.part.decimal:
            return self.part.decimal
        elif "." in cell and self.part.delimiter != ";":
            return "."
        mark, other = (",", ".") if "," in cell else (".", ",")
        raise BayesregError(
            f"{self.place(position)} holds {cell!r}, which may be {cell.replace(mark, '')} or "
            f"{cell.replace(mark, '.')}. "
            f"For the first, use {option('decimal', other)}; "
            f"for the second, {option('decimal', mark)}."
        )

    def _read_dates(self, text: Text) -> Any:
        either = matches(text, notation.EITHER_ORDER)
        if self.day_first is None and either.any():
            self.day_first = self._search(text, notation.day_first_shown)
            if self.part.typed:
                self.history.day_first = self.day_first
            if self.day_first is None:
                raise UnknownDateOrder(
                    f"{self.place(either.argmax())} holds {text[either.argmax()].as_py()!r}, and "
                    "no date there shows whether the day or the month comes first. "
                    f"For the day, use {option('day_first', True)}; "
                    f"for the month, {option('day_first', False)}."
                )
        coded = text.dictionary_encode()
        distinct = notation.read_dates(coded.dictionary, bool(self.day_first))
        codes: NDArray[np.int32] = coded.indices.fill_null(-1).to_numpy()
        values = np.append(distinct, np.datetime64("NaT", "us"))[codes]
        if (stray := notation.present(text) & np.isnat(values)).any():
            order = "day" if self.day_first else "month"
            expected = f"a date with the {order} first" if either[stray.argmax()] else "a date"
            raise self._stray(text, stray, expected)
        return self._in_zone(values, np.append(notation.offsets(coded.dictionary), "")[codes])

    def _stray(self, text: Text, stray: NDArray[np.bool_], expected: str) -> BayesregError:
        """Refuse cells that are not what the others are. Each remedy mends all of them."""
        self._refuse_limits(text, stray)
        table, remedies = self.table, ["Correct the cell" + ("s" if stray.sum() > 1 else "")]
        cell = text[stray.argmax()].as_py()
        other = "." if self.decimal == "," else ","
        fits_other = matches(text, notation.number(other))
        if expected == "a number" and self.decimal and fits_other[stray.argmax()]:
            expected += f" with the decimal mark {self.decimal!r}"
            if fits_other[notation.present(text)].all():
                remedies.append(f"set the mark with {option('decimal', other)}")
        units = notation.units_shown(text.filter(stray)) if expected.startswith("a number") else []
        if len(units) == 1 and not self.unit:
            remedies.append(f"if {units[0]!r} is the unit, use {table.adding('units', *units)}")
        elif units:
            remedies[0] = "Convert the cells to one unit"
        declaration = self._declaration(text.filter(stray).unique().to_pylist())
        if declaration and (self.history.form or stray.sum() < notation.present(text).sum()):
            remedies.append(f"if it means a missing value, use {declaration}")
        # Where many rows are alike, the fault is in the notation, and they are no less data.
        few = stray.sum() <= min(_MOST_LISTED, max((len(text) - text.null_count) // 2, 1))
        if few and not self.part.typed:
            lines = self.rows[stray].tolist()
            remedies.append(f"leave the row out with {table.adding('skip', *lines)}")
        if self.kind == "any":
            remedies.append(f"write {self._as_labels} if the column holds labels")
        others = f", like {stray.sum() - 1:,} more below" if stray.sum() > 1 else ""
        return BayesregError(
            f"{self.place(stray.argmax())} holds {cell[:60]!r}, which is not {expected}{others}. "
            f"{'; or '.join(remedies)}."
        )

    def _refuse_limits(self, text: Text, stray: NDArray[np.bool_]) -> None:
        """A response beyond a limit is no gap: to leave such rows out would bias the fit."""
        if self.is_response and (beyond := stray & matches(text, notation.BEYOND)).any():
            cell = text[beyond.argmax()].as_py()
            remedies = [] if re.search(r"\d", cell) else ["write its limit, as in <0.5"]
            if self.asked != "limit":
                remedies.append("use Model(..., censoring=Censored()) or --censored")
            if remedies:
                raise BayesregError(
                    f"{self.place(beyond.argmax())} holds {cell[:60]!r}, a value beyond a limit. "
                    f"To fit it as such, {', and '.join(remedies)}."
                )

    def _declaration(self, words: list[str]) -> str | None:
        """The option that makes these cells missing, unless one of them may be a measurement."""
        plain = all(len(word) <= 60 and not re.search(r"\d", word) for word in words)
        if plain and 0 < len(words) <= _MOST_LISTED:
            return self.table.adding("missing", *words)
        return None

    def _mixed(self, text: Text) -> BayesregError:
        numeric = matches(text, notation.VALUE)
        self._refuse_limits(text, ~numeric)
        words = text.filter(~numeric).drop_null().unique().to_pylist()
        declaration = self._declaration(words or self.history.labels.to_pylist())
        return BayesregError(
            f"{self.place(numeric.argmax())} holds {text[numeric.argmax()].as_py()!r}, but other "
            f"rows hold words. Write {self._as_labels} if all are labels, or correct the cells."
            + (f" If the words mean a missing value, use {declaration}." if declaration else "")
        )
