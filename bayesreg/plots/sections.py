"""A section through a model's inputs: one varies, and the others are held at typical values."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.errors import BayesregError, listing
from bayesreg.questions.inputs import (
    NEW_LEVEL,
    Settings,
    columns_read,
    encoded,
    levels_of,
    one_input,
    read_held,
    read_range,
    shown,
    values_of,
)
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.parsing import is_group
from bayesreg.specification.rows import Rows

_POINTS = 400


@dataclass(frozen=True, eq=False)
class Section:
    design: Design
    along: str
    held: Settings  # One value for each. An input that is not here names groups, which are zero.

    @classmethod
    def through(
        cls,
        design: Design,
        table: pd.DataFrame,
        along: str | None,
        at: Mapping[str, Any] | None,
        *,
        average_group: bool,
    ) -> "Section":
        """`along` is by default the first numeric input.

        The others are held as `at` says, or else at their median or their commonest level.
        """
        formula, held = design.formula, read_held(design, at)
        if along is None:
            free = [name for name in (*design.numeric_inputs, *formula.inputs) if name not in held]
            if not free:
                raise BayesregError("The formula leaves no input to draw along.")
            along = free[0]
        if (along := one_input(design, along)) in held:
            raise BayesregError(f"{along!r} cannot both vary and be held. Take it out of at=.")
        needed = formula.population_inputs if average_group else formula.inputs
        if {along, *held} & (formula.inputs.keys() - needed.keys()):  # A group is named.
            needed = {**needed, **dict.fromkeys(design.numeric_inputs, "number")}
        others = [name for name in needed if name != along and name not in held]
        if others and table.empty:
            raise BayesregError(f"Give the data, or say where to hold {listing(others)} with at=.")
        if formula.weights and formula.weights not in {along, *held, *others}:
            others += [] if table.empty else [formula.weights]
        return cls(design, along, {name: _typical(design, table[name]) for name in others} | held)

    def grid(self, table: pd.DataFrame, span: Any = None) -> Any:
        """Values to draw at: even steps over `span` or the table's range, or else each level."""
        design, along = self.design, self.along
        if span is not None:
            if along not in design.numeric_inputs:
                raise BayesregError(f"{along!r} holds labels, so it has no span.")
            return np.linspace(*read_range(design, along, span), _POINTS)
        if (levels := levels_of(design, along)) is not None:
            return levels
        if table.empty:
            raise BayesregError(f"Give the data, or the range of {along!r} as span=.")
        values = values_of(table[along])
        if is_discrete(design, along):
            return np.unique(values)
        return np.linspace(values.min(), values.max(), _POINTS)

    def rows(self, values: Any) -> Rows:
        """The rows of the section at which the varying input has these values."""
        formula, points = self.design.formula, self.held | {self.along: values}
        groups = bool(points.keys() & (formula.inputs.keys() - formula.population_inputs.keys()))
        if groups:
            points = dict.fromkeys(formula.inputs, np.array([NEW_LEVEL], dtype=object)) | points
        rows = encoded(self.design, points, groups=groups)
        named = {term: new for term, new in rows.unseen.items() if NEW_LEVEL not in new[0]}
        return replace(rows, unseen=named)

    def positions(self, values: Any, grid: Any) -> Any:
        """Where values lie on the axis. Labels are numbered, in the grid's order."""
        if self.along in self.design.numeric_inputs:
            return shown(self.design, self.along, values)
        return pd.Index(grid).get_indexer(values)

    @property
    def averages_groups(self) -> bool:
        return not self.design.formula.inputs.keys() <= {self.along, *self.held}


def is_discrete(design: Design, name: str) -> bool:
    """Whether an input may take only the values that were seen, as in C(year)."""
    factors = (design.formula.factors[label] for label in design.codings)
    coded = name in columns_read(factor for factor in factors if not is_group(factor))
    return coded or name not in design.numeric_inputs


def _typical(design: Design, column: pd.Series) -> Any:
    if column.name in design.formula.inputs and is_discrete(design, column.name):
        return values_of(column.mode())[:1]
    return np.r_[np.median(values_of(column))]
