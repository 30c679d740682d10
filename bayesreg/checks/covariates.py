"""The inputs along which residuals are examined."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.posterior.inputs import columns_read
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.design.left_side import usable_rows
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.expressions import Column, spelled
from bayesreg.specification.formula.transform import days
from bayesreg.specification.rows import Rows
from bayesreg.specification.source import Source


@dataclass(frozen=True, eq=False)
class Input:
    """One value for each row. If there are `levels`, the values are places among them."""

    name: str
    values: Floats
    code: str = ""  # How a formula spells it; empty if none can.
    levels: tuple[str, ...] = ()
    dated: bool = False  # Whether the values are days since 1970.
    pooled: bool = False  # Whether the levels are those of a group term.

    def written(self, value: float, span: float) -> str:
        """A number or a date, as precisely as suits values that are about `span` apart."""
        if self.dated:
            pattern = "%Y-%m-%d" if span > 3 else "%Y-%m-%d %H:%M"
            return str(pd.to_datetime(value, unit="D").strftime(pattern))
        digits = 3 + int(np.log10(max(abs(value) / span if span else 1e3, 1)))
        return f"{float(f'{value:.{digits}g}'):.12g}"

    def between(self, low: float, high: float) -> str:
        """Some of its values in words: "dose is 1 to 4"."""
        if self.levels:
            return f"{self.name} is {self.levels[int(low)]}"
        first, last = (self.written(x, float(np.ptp(self.values))) for x in (low, high))
        return f"{self.name} is {first}" + (f" to {last}" if last != first else "")


def typed(name: str) -> str:
    """A column's name as a formula needs it."""
    return spelled(Column(name, ()))


def inputs_of(design: AnyDesign, rows: Rows) -> list[Input]:
    """The inputs that vary among the rows: the numeric ones, then the categorical ones."""
    numeric = zip(design.numeric_inputs, rows.inputs.T, strict=True)
    found = [Input(name, values) for name, values in numeric]
    if design.formula:
        found = [
            replace(x, code=typed(x.name), dated=design.kinds.get(x.name) == "dates") for x in found
        ]
        found += {x.name: x for x in [*_categorical(design, rows), *_groups(rows)]}.values()
    return [each for each in found if len(rows) and np.ptp(each.values) > 0]


def act_together(design: AnyDesign, along: Input, by: Input) -> bool:
    """Whether some term lets an input's effect differ between the levels of another."""
    if design.formula is None:
        return False
    both, formula = {along.name, *by.name.split(":")}, design.formula
    of_bars = [(*effect, bar.grouping) for bar in formula.bars for effect in bar.effects]
    return any(both <= columns_read(term) for term in [*formula.terms, *of_bars])


def rows_of(
    design: Design, source: Source, places: Any = slice(None), others: Sequence[str] = ()
) -> pd.DataFrame:
    """The model's columns and some others, at some places among the complete rows."""
    needed = design.wanted(design.formula.wanted)
    chunks = source.chunks(needed | dict.fromkeys(others, "any"))
    return pd.concat(x[usable_rows(design.formula, x[list(needed)])] for x in chunks).iloc[places]


def other_columns(design: AnyDesign, table: pd.DataFrame | None, known: list[Input]) -> list[Input]:
    """The table's full and varying columns, but for the response and those that are `known`."""
    if table is None or design.formula is None:
        return []
    taken = {*design.formula.wanted.keys() - design.formula.inputs, *(x.name for x in known)}
    full = table.drop(columns=list(taken), errors="ignore").dropna(axis="columns")
    return [_as_input(full[name]) for name in full if full[name].nunique() > 1]


def _as_input(column: pd.Series) -> Input:
    name = str(column.name)
    if column.dtype.kind == "M":
        return Input(name, days(column), dated=True)
    if column.dtype.kind == "f":
        return Input(name, column.to_numpy())
    codes, levels = pd.factorize(column.astype(str), sort=True)
    return Input(name, codes.astype(float), levels=tuple(levels))


def _categorical(design: Design, rows: Rows) -> Iterator[Input]:
    """Rows keep no labels, but a term of one categorical factor has a pattern for each level."""
    for label, coding in design.codings.items():
        columns = design.layout.terms.get(label)
        if not columns or columns[0] not in rows.fixed_columns:
            continue
        own = rows.fixed_phi[:, np.searchsorted(rows.fixed_columns, columns)]
        patterns = coding.columns(np.arange(len(coding.seen)), len(columns) < len(coding.seen))
        nearness = own @ patterns.T - np.sum(patterns**2, axis=1) / 2
        factor = design.formula.factors[label]
        source = factor.arguments[0] if factor.arguments else factor
        code = spelled(source)
        yield Input(source.label, nearness.argmax(axis=1).astype(float), code, coding.seen)


def _groups(rows: Rows) -> Iterator[Input]:
    for group in rows.groups:
        factor, levels = group.term.factor, tuple(group.term.levels)
        code = ":".join(map(typed, factor.split(":")))
        yield Input(factor, group.codes.astype(float), code, levels, pooled=True)
