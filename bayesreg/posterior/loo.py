"""Leaving rows out: which rows, and the result. `psis` does it from draws."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common import display
from bayesreg.common.arrays import Floats, Integers
from bayesreg.errors import BayesregError
from bayesreg.posterior.inputs import complete_table
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.rows import Rows, locate


@dataclass(frozen=True, eq=False)
class Loo:
    """Leave-one-out cross-validation: elpd = Σ log p(tᵢ | the other rows).

    `pointwise` holds each row's term, and `pit` each P(new tᵢ ≤ tᵢ | the other rows), both (N,)
    and labelled by row. `pareto_k` is there for PSIS alone. The priors and the basis are held
    fixed; `from_data` says whether they were taken from all the rows. Where whole groups were
    left out, `leave_out` names them, there is a term for each level, and `pit` is NaN. A row that
    stands for several loses one at a time, and its term is their sum.
    """

    pointwise: pd.Series
    pit: pd.Series
    from_data: bool
    _: KW_ONLY
    pareto_k: pd.Series | None = None
    leave_out: str | None = None
    counts: Floats | None = None  # The rows in each term, if not 1.
    correlated: bool = False  # Whether neighbours foretold a row.

    @property
    def elpd(self) -> float:
        return float(self.pointwise.sum(skipna=False))

    @property
    def se(self) -> float:
        """√(N var(pointwise)), the standard error of `elpd`."""
        if not np.isfinite(self.elpd):
            return np.nan
        return float(standard_error(self.pointwise.to_numpy() / self._counts, self._counts))

    @property
    def _counts(self) -> Floats:
        return np.ones(len(self.pointwise)) if self.counts is None else self.counts

    def __repr__(self) -> str:
        method = "Exact" if self.pareto_k is None else "PSIS"
        elpd, se = (display.to_spread(value, self.se) for value in (self.elpd, self.se))
        unit = f"levels of {self.leave_out}" if self.leave_out else "rows"
        text = f"{method} leave-one-out over {self._counts.sum():,.0f} {unit}: elpd {elpd} ± {se}."
        if self.pareto_k is not None and (unsure := int((self.pareto_k > 0.7).sum())):
            text += f" It is unreliable in {unsure} of them, where Pareto k is above 0.7."
        if self.correlated:
            text += (
                " Each row was predicted from its neighbours on both sides, which flatters a "
                'forecast. To judge forecasts, use compare(by="forecast").'
            )
        if self.from_data:
            text += " The default priors or the basis came from all the rows, and were held fixed."
        return text


def standard_error(scores: Floats, counts: Floats) -> Floats:
    """Of the sum of scores (..., N), each of which occurs so many times."""
    away = scores - np.average(scores, -1, counts, keepdims=True)
    return np.asarray(np.sqrt(away**2 @ counts))


def rows_by_level(design: AnyDesign, rows: Rows, name: str, data: Any) -> dict[str, Integers]:
    """The positions of the rows in each level of a group of the model, or of a column of `data`."""
    group = next((group for group in rows.groups if group.term.factor == name), None)
    if group:
        labels = pd.Categorical.from_codes(group.codes, group.term.levels)
    elif design.formula and data is not None and isinstance(name, str):
        labels = pd.Categorical(complete_table(design, data, {name: "label"})[name].astype(object))
        if (missing := np.flatnonzero(labels.isna())).size:
            raise BayesregError(
                f"{name!r} is missing at {locate(rows.index, missing[0])}, so that row is in no "
                "group to leave out. Fill it in, or remove the row and fit again."
            )
    else:
        raise BayesregError(
            f"leave_out={name!r} names no group of the model. To leave out the levels of another "
            "column, give its name, and pass the table that has it."
        )
    by_level = pd.Series(np.arange(len(rows))).groupby(labels, observed=True).indices
    if len(by_level) < 2:
        raise BayesregError(
            f"{name!r} has one level, so without it no rows are left to learn from."
        )
    return {str(level): positions for level, positions in by_level.items()}
