"""A model's inputs as users name and set them, and as the design reads them.

Here an input's values are one array: of text for labels, and of floats for numbers and for
dates, which count days.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.common.validation import check_kind, listed, positive
from bayesreg.errors import BayesregError, listing, no_such, warn
from bayesreg.exact.summary.summary import Summary
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.design.left_side import usable_rows
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.categories import NEW_LEVEL, as_label
from bayesreg.specification.formula.transform import days
from bayesreg.specification.rows import Rows, concatenate
from bayesreg.specification.source import Wanted
from bayesreg.tables.sources import open_following

MARGIN = 0.2
"""How far past each end of the training range, as a share of it, a curve is trusted."""

_NEW_NUMBER = 987_654.321  # Stands for a new level in a column that is read as numbers.

type Settings = dict[str, Any]
"""An array of values for each of some inputs."""


@dataclass(frozen=True, eq=False)
class Inputs:
    """The columns that a formula reads, and what the summary of the fitted rows says of each."""

    design: Design
    summary: Summary
    learned: Sequence[int] = ()  # The columns of Φ whose prior has a scale that the rows inform.

    def named(self, given: Any) -> tuple[str, ...]:
        """Inputs from one name, a list of names, or names joined as in a formula: "a:b"."""
        known = list(self.design.formula.inputs)
        if isinstance(given, str):
            joined = given.replace("*", ":").split(":")
            given = [given] if given in known else map(str.strip, joined)
        names = () if given is None else tuple(listed(given))
        for name in names:
            if name not in known:
                raise no_such("input", name, known)
            if names.count(name) > 1:
                raise BayesregError(f"{name!r} is named twice. Name each input once.")
        return names

    def one(self, given: Any) -> str:
        if len(names := self.named(given)) != 1:
            raise BayesregError(f"Name one of the inputs {listing(self.design.formula.inputs)}.")
        return names[0]

    def continuous(self, given: Any) -> str:
        """One input that can take any value."""
        numeric = [x for x in self.design.numeric_inputs if self.coded_levels(x) is None]
        if (name := self.one(given)) not in numeric:
            raise BayesregError(
                f"{name!r} has levels, and this question needs a number that can take any value. "
                f"The model has {listing(numeric) or 'none'}. To compare levels, use means or "
                "differences."
            )
        return name

    def is_date(self, name: str) -> bool:
        return self.design.kinds.get(name) == "dates"

    def _is_numeric(self, name: str) -> bool:
        """Whether an input is read as numbers or dates. C(month) is, if month is also a time."""
        design = self.design
        return name in design.numeric_inputs or design.kinds.get(name) in ("numbers", "dates")

    # Their values in the fitted rows.

    def coded_levels(self, name: str) -> Any:
        """The levels of an input that is coded as it stands, as in g, C(dose) or (1 | g)."""
        for label, coding in self.design.codings.items():
            factor = self.design.formula.factors[label]
            sources = factor.arguments if isinstance(factor, tree.Categorical) else (factor,)
            # In year + (1 | year), the year is still a number.
            still_a_number = tree.is_group(factor) and name in self.design.numeric_inputs
            if [source.label for source in sources] == [name] and not still_a_number:
                return np.array(coding.seen, dtype=float if self._is_numeric(name) else object)
        return None

    def levels(self, name: str) -> Any:
        """The levels of an input that questions, plots and sentences treat as a category, or None.

        As in emmeans, those are the coded inputs, and numbers with only two values, like 0 and 1.
        """
        numeric, two_valued = self.design.numeric_inputs, self.summary.two_valued
        if (levels := self.coded_levels(name)) is not None or name not in numeric:
            return levels
        ends = self.ends(name)
        return (
            ends if two_valued and two_valued[numeric.index(name)] and ends[0] < ends[1] else None
        )

    def ends(self, name: str) -> Floats:
        """The least and the greatest value of a number."""
        place = self.design.numeric_inputs.index(name)
        return np.array([self.summary.low[place], self.summary.high[place]])

    def range(self, name: str) -> tuple[float, float]:
        """The `ends` of a number that must vary."""
        low, high = self.ends(name).tolist()
        if not low < high:
            raise BayesregError(
                f"{name!r} does not vary in the fitted rows. Fit rows where it does."
            )
        return low, high

    def mean(self, name: str) -> Floats:
        """(1,)."""
        if name not in self.design.numeric_inputs:
            raise BayesregError(
                f"The fit has no list of the levels of {name!r}. Give them: at={{{name!r}: […]}}."
            )
        if self.summary.input_sums is None or not self.summary.rows:
            raise BayesregError(
                f"This fit does not hold the mean of {name!r}, as when it has no rows or "
                f"is from an early release. Say where to hold it: at={{{name!r}: …}}."
            )
        return self.summary.input_sums[[self.design.numeric_inputs.index(name)]] / self.summary.rows

    def typical(self, name: str) -> Any:
        """All the levels of a category, or the mean of a number."""
        return self.mean(name) if (levels := self.levels(name)) is None else levels

    def any_value(self, name: str) -> Any:
        """One that the design accepts, for an input that does not move the curve."""
        if (levels := self.coded_levels(name)) is not None:
            return levels[:1]
        numeric = name in self.design.numeric_inputs
        return self.ends(name)[:1] if numeric else np.array([NEW_LEVEL], dtype=object)

    # Values that users give, and see.

    def read(self, name: str, given: Any) -> Any:
        """One value or several, read as a table's column would be."""
        if not (given := listed(given)):
            raise BayesregError(f"No value is given for {name!r}. Give one, or a list of them.")
        design, numeric = self.design, self._is_numeric(name)
        wanted = design.wanted({name: design.formula.inputs[name]})
        held = "dates, like '2024-01-31'" if self.is_date(name) else "numbers"
        wrong_kind = BayesregError(f"{name!r} holds {held}, so it cannot be {listing(given)}.")
        try:
            table = pd.concat(open_following(design.conventions, {name: given}).chunks(wanted))
        except BayesregError as error:
            if numeric:
                raise wrong_kind from error
            raise
        if table[name].isna().any():
            raise BayesregError(f"A value given for {name!r} is missing. Give known values only.")
        if numeric and (table[name].dtype.kind == "M") != self.is_date(name):
            raise wrong_kind
        values = values_of(table[name])
        if numeric and not np.isfinite(values).all():
            raise BayesregError(f"A value given for {name!r} is infinite. Give finite values.")
        return values

    def read_settings(self, at: Any) -> Settings:
        """`at=`, in which each input has one value or several. Levels must be known."""
        check_kind(at, Mapping | None, "at=", "values by input, like {'site': 'north'}")
        settings = {name: self.read(name, (at or {})[name]) for name in self.named(at)}
        for name, values in settings.items():
            levels = self.coded_levels(name)
            if levels is not None and len(unknown := values[~pd.Index(values).isin(levels)]):
                given, *names = self.labels(name, [unknown[0], *levels])
                raise no_such("level", given, names, where=f" of {name!r}")
        return settings

    def read_held(self, at: Any) -> Settings:
        """`at=` for a question about single observations: one value each, and any row weight."""
        held, formula = {}, self.design.formula
        weights = None if formula.weights in formula.inputs else formula.weights
        if isinstance(at, Mapping) and weights and weights in at:
            held[weights] = np.r_[positive(at[weights], f"The row weight {weights!r}")]
            at = {name: value for name, value in at.items() if name != weights}
        held |= self.read_settings(at)
        for name, values in held.items():
            if len(values) > 1:
                raise BayesregError(f"Give {name!r} one value in at=, and ask once for each value.")
        return held

    def read_range(self, name: str, given: Any) -> tuple[float, float]:
        if len(ends := self.read(name, given)) != 2 or not ends[0] < ends[1]:
            fitted = " to ".join(self.labels(name, self.ends(name))) if self.summary.rows else ""
            raise BayesregError(
                f"The range of {name!r} must be (low, high) with low < high, not {given!r}."
                + (fitted and f" In the fitted rows it runs from {fitted}.")
            )
        return float(ends[0]), float(ends[1])

    def warn_of_extrapolation(self, settings: Mapping[str, Any]) -> None:
        """A value far outside the fitted rows is often a slip, such as one in the wrong unit."""
        factors = self.design.formula.factors.values()
        # An offset has no coefficient, so it holds at any value.
        fitted = columns_read(x for x in factors if not isinstance(x, tree.Offset))
        for name in (x for x in self.design.numeric_inputs if x in fitted and x in settings):
            values, (low, high) = np.asarray(settings[name], float), self.ends(name)
            margin = MARGIN * (high - low)
            far = values[(values < low - margin) | (values > high + margin)]
            if low <= high and far.size:
                value, first, last = self.labels(name, np.array([far[0], low, high]))
                warn(
                    f"{name!r} runs from {first} to {last} in the fitted rows, so the answer at "
                    f"{value} is an extrapolation. It holds only if the formula still does there."
                )

    def shown(self, name: str, values: Any) -> Any:
        """Values as the user knows them: days become dates, and the numbers of C(month) labels."""
        if self.is_date(name):
            return self.design.conventions.times(name, values)
        if self.design.formula.inputs.get(name) == "label":
            return np.array([as_label(value) for value in values], dtype=object)
        return values

    def labels(self, name: str, values: Any, digits: int = 10) -> list[str]:
        return [short(value, digits) for value in self.shown(name, values)]

    def with_dates(self, name: str, table: pd.DataFrame) -> pd.DataFrame:
        """A posterior of a number. If it is a date, so are its mean and ends; its sd is in days."""
        places = ("mean", "lower", "upper")
        return table.assign(**{each: self.shown(name, table[each].to_numpy()) for each in places})

    # Rows of the design.

    def pieces(self, points: Settings, *, groups: bool) -> Iterable[Rows]:
        """The rows at some points, a few at a time. An input with one value has it throughout.

        They belong to no series, so no fitted row foretells their noise.
        """
        count, columns = size_of(points), {}
        for name, values in points.items():
            if values.dtype.kind == "O" and self._is_numeric(name):
                values = np.where(values == NEW_LEVEL, _NEW_NUMBER, values).astype(float)
            if self.is_date(name):
                values = self.design.conventions.times(name, values)
            column = pd.Categorical(values) if values.dtype.kind == "O" else values
            columns[name] = column[np.arange(count) % len(values)]
        chunk = pd.DataFrame(columns, pd.RangeIndex(count, name="point"))
        for rows, _ in self.design.encode(chunk, response=False, groups=groups):
            yield replace(rows, series=None)

    def encoded(self, points: Settings, *, groups: bool) -> Rows:
        return concatenate(list(self.pieces(points, groups=groups)))


def with_formula(design: AnyDesign) -> Design:
    if design.formula is None:
        raise BayesregError(
            "A design matrix has no named inputs. Fit with a formula, or use contrast and predict."
        )
    return design


def columns_read(factors: Iterable[tree.Expression]) -> set[str]:
    return {name for factor in factors for name in factor.columns}


def complete_table(design: Design, data: Any, others: Wanted | None = None) -> pd.DataFrame:
    """The model's columns and some others, in the rows that it can use. `None` gives no rows."""
    if data is None:
        return pd.DataFrame()
    wanted = design.wanted()
    chunks = open_following(design.conventions, data).chunks({**(others or {}), **wanted})
    return pd.concat(chunk[usable_rows(design.formula, chunk[list(wanted)])] for chunk in chunks)


def short(value: Any, digits: int = 10) -> str:
    """A level, a number or a date, as a label."""
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    return str(value).removesuffix(" 00:00:00")


def values_of(column: pd.Series) -> Any:
    """A column of a source's chunk, as values."""
    if column.dtype.kind == "M":
        return days(column)
    return column.to_numpy(dtype=object if column.dtype.kind == "O" else float)


def crossed(settings: Settings) -> Settings:
    """Every combination of the values, with the last input changing fastest."""
    places = np.indices([len(values) for values in settings.values()])
    return {name: settings[name][each.ravel()] for name, each in zip(settings, places, strict=True)}


def size_of(points: Settings) -> int:
    """How many points there are. With no inputs there is one."""
    return max(map(len, points.values()), default=1)
