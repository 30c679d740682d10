"""A slice through a model's inputs: a grid along one, with the others held at typical values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.errors import BayesregError, listing, suggestion
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.transform import interval
from bayesreg.tables.sources import open_following

_POINTS = 400


@dataclass(frozen=True, eq=False)
class Slice:
    along: str
    held: dict[str, Any]

    @classmethod
    def through(
        cls,
        design: Design,
        table: pd.DataFrame,
        along: str | None = None,
        at: Mapping[str, Any] | None = None,
    ) -> "Slice":
        """`along` is by default the first numeric input.

        The others are held as `at` says, or else at their median or their commonest level.
        """
        if not isinstance(at, Mapping | None):
            raise BayesregError(f"at takes values by input, like {{'site': 'north'}}; not {at!r}.")
        inputs, at = list(design.formula.inputs), dict(at or {})
        if along is None:
            free = [name for name in (*design.numeric_inputs, *inputs) if name not in at]
            if not free:
                raise BayesregError("The formula leaves no input to draw along.")
            along = free[0]
        for name in (along, *at):
            if name not in inputs:
                raise BayesregError(
                    f"{name!r} is not an input.{suggestion(str(name), inputs)} "
                    f"The inputs are {listing(inputs)}."
                )
        if along in at:
            raise BayesregError(f"{along!r} cannot both vary and be held. Take it out of at=.")
        others = [name for name in inputs if name != along and name not in at]
        if others and table.empty:
            raise BayesregError(f"Give the data, or say where to hold {listing(others)} with at=.")
        for name, value in at.items():
            if design.kinds.get(name) == "dates":
                at[name] = pd.Timestamp(value)
        return cls(along, {name: _typical(design, table[name]) for name in others} | at)

    def grid(self, design: Design, table: pd.DataFrame, span: Any = None) -> pd.DataFrame:
        """Rows to predict: even steps over `span` or the table's range, or else each level."""
        if span is None and table.empty:
            raise BayesregError(f"Give the data, or the range of {self.along!r} as span=.")
        if span is not None:
            if self.along not in design.numeric_inputs:
                raise BayesregError(f"{self.along!r} holds labels, so it has no span.")
            ends = np.array(interval(span))
            values = np.linspace(ends[0], ends[1], _POINTS)
            dated = design.kinds.get(self.along) == "dates"
            return self.rows(pd.to_datetime(values, unit="D") if dated else values)
        column = table[self.along]
        if is_discrete(design, self.along):
            levels = getattr(design.codings.get(self.along), "seen", None)
            return self.rows(list(levels or column.drop_duplicates().sort_values()))
        spaced = pd.date_range if column.dtype.kind == "M" else np.linspace
        return self.rows(spaced(column.min(), column.max(), _POINTS))

    def rows(self, values: Any) -> pd.DataFrame:
        """The rows of the slice at which the varying input has these values."""
        return pd.DataFrame({self.along: np.asarray(values), **self.held})


def with_formula(design: AnyDesign) -> Design:
    if not isinstance(design, Design):
        raise BayesregError("A design matrix has no inputs to draw along. Fit with a formula.")
    return design


def complete_table(design: Design, data: Any) -> pd.DataFrame:
    """The columns that the model uses, in the rows that miss none. `None` gives no rows."""
    if data is None:
        return pd.DataFrame()
    chunks = open_following(design.conventions, data).chunks(design.wanted(design.formula.wanted))
    return pd.concat(chunk.dropna() for chunk in chunks)


def is_discrete(design: Design, name: str) -> bool:
    """Whether an input may take only the values that were seen, as in C(year)."""
    factors = (design.formula.factors[label] for label in design.codings)
    coded = any(part.label == name for factor in factors for part in factor.walk())
    return coded or name not in design.numeric_inputs


def _typical(design: Design, column: pd.Series) -> Any:
    return column.mode().iloc[0] if is_discrete(design, column.name) else column.median()
