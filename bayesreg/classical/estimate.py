"""What least squares and penalised fits share: their rows, and their predictions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.common.display import Printable, as_text, fitted_to
from bayesreg.errors import BayesregError
from bayesreg.posterior.predictions import labelled_like
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.formula.expressions import Functions
from bayesreg.specification.formula.parsing import Formula
from bayesreg.specification.rows import Rows
from bayesreg.tables.dataset import new_rows, training_data


@dataclass(frozen=True, eq=False, repr=False)
class PointEstimate(Printable):
    """Coefficients without a posterior."""

    _design: AnyDesign
    _coef: Floats
    rows_used: int
    rows_dropped: int

    @property
    def coef(self) -> pd.Series:
        """The coefficients w, (M,)."""
        return pd.Series(self._coef, self._names, name="coef")

    def predict(self, new: Any) -> pd.Series:
        """wᵀφ for each new row, in order, (N,). It is NaN where an input is missing."""
        pieces = []
        for rows, complete, _ in new_rows(self._design, new, curve_only=True):
            pieces.append(np.full(len(complete), np.nan))
            pieces[-1][complete] = rows.with_offset(rows.phi @ self._coef)
        return labelled_like(new, pd.Series(np.concatenate(pieces), name="mean"))

    @property
    def _names(self) -> pd.Index:
        return pd.Index(self._design.layout.names, name="term")

    @property
    def _fitted_to(self) -> str:
        formula = self._design.formula
        return fitted_to(formula.text if formula else None, self.rows_used, self.rows_dropped)


def design_of(estimate: PointEstimate) -> AnyDesign:
    return estimate._design


def in_full(estimate: PointEstimate) -> str:
    return as_text(estimate._display_parts())


def design_and_rows(
    formula: Any, data: Any, weights: Any, functions: Functions | None
) -> tuple[AnyDesign, Rows]:
    if isinstance(formula, str):
        if not isinstance(weights, str | None):
            raise BayesregError("With a formula, weights= must be the name of a column.")
        dataset = training_data(Formula.parse(formula, weights=weights, functions=functions), data)
    elif isinstance(weights, str) or isinstance(data, str) or functions:
        raise BayesregError(
            "Give a formula and then a table, like ('y ~ x', table), or else arrays alone: "
            "(Phi, t, weights=array)."
        )
    else:
        dataset = training_data(None, formula, data, weights)
    if dataset.design.formula and (bars := dataset.design.formula.bars):
        raise BayesregError(
            f"{bars[0].label} learns how much its levels vary, which a point estimate cannot. Use "
            "Model(formula).fit(table), or write C(g) for a free coefficient at each level of g."
        )
    if not len(rows := dataset.rows().dense()):
        raise BayesregError(
            f"There are no complete rows to fit ({rows.dropped:,} miss a value). "
            "Fill the gaps, or leave out the column that has them."
        )
    return dataset.design, rows
