"""A prior on levels that resemble each other by a known amount, as relatives and species do."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import eigvalsh, lapack

from bayesreg.common.arrays import Floats
from bayesreg.common.limits import MAX_MAGNITUDE, MAX_RELATED_LEVELS
from bayesreg.errors import BayesregError, listing
from bayesreg.specification.formula.categories import as_label, tidy_label
from bayesreg.specification.priors.scales import Described, Flat, Jeffreys, Known, ScalePrior

# As shares of the mean diagonal: what printing a matrix may spoil, and the least eigenvalue used.
_ROUNDING, _LEAST = 1e-4, 1e-6


@dataclass(frozen=True, repr=False, eq=False)
class Related(Described):
    """The prior on a term like (1 | g) whose L effects are N(0, sd² `matrix`).

    Args:
        matrix: A table (L, L) whose columns are named by the levels, as are its rows, in the index
            or in a first column. It must hold every level of the rows. Others can be predicted.
        sd: A prior on the scale, or its known value. Left out, it is the default.

    >>> Related(pd.DataFrame({"dam": [1, 0.5], "calf": [0.5, 1]})).levels
    ('dam', 'calf')
    """

    matrix: pd.DataFrame
    _: KW_ONLY
    sd: float | ScalePrior | None = None

    def __post_init__(self) -> None:
        if isinstance(self.sd, Known | Flat | Jeffreys):
            raise BayesregError("The sd of Related is a number, or a prior like HalfNormal(1).")
        super().__post_init__()
        self._keep(matrix=_symmetric(_labelled(self.matrix)))
        _ = self.ridge  # So that any refusal comes now.

    @property
    def levels(self) -> tuple[str, ...]:
        return tuple(self.matrix.columns)

    @cached_property
    def ridge(self) -> float:
        """What the diagonal is given so that a singular matrix has a density. Otherwise it is 0."""
        values = self.matrix.to_numpy()
        size = float(np.diag(values).mean())
        lower, failed = lapack.dpotrf(values, lower=True)
        if not failed and np.diag(lower).min() ** 2 >= _LEAST * size:
            return 0.0
        least = float(eigvalsh(values, subset_by_index=(0, 0))[0])
        if least < -_ROUNDING * size or size <= 0:
            raise BayesregError(
                "The matrix of Related is not positive semi-definite: its least eigenvalue is "
                f"{least:.3g}, and the fault first shows at {self.levels[failed - 1]!r}. It must "
                "hold covariances, not distances. If it was rounded, save it with more digits."
            )
        return _LEAST * size - min(least, 0)

    def root(self, levels: Sequence[str]) -> Floats:
        """The lower triangular root (L, L), with the levels in this order."""
        values = self.matrix.loc[list(levels), list(levels)].to_numpy(copy=True)
        values[np.diag_indices_from(values)] += self.ridge
        return np.linalg.cholesky(values)

    def described(self, sd: str) -> str:
        ridge = f", singular, so with {self.ridge:.2g} more on its diagonal" if self.ridge else ""
        return f"Related(matrix, sd={sd}){ridge}"

    def __eq__(self, other: object) -> bool:
        same_sd = isinstance(other, Related) and self.sd == other.sd
        return same_sd and bool(self.matrix.equals(vars(other)["matrix"]))

    def __repr__(self) -> str:
        return "Related(matrix)" if self.sd is None else f"Related(matrix, sd={self.sd!r})"


def _labelled(given: Any) -> pd.DataFrame:
    """The table with text for labels, and its columns in the order of its rows."""
    if not hasattr(given, "columns"):
        raise BayesregError(
            f"The matrix of Related is a table labelled by level, not a {type(given).__name__}. "
            "Write pd.DataFrame(array, index=levels, columns=levels), or pd.read_csv(path)."
        )
    table = given if isinstance(given, pd.DataFrame) else given.to_pandas()
    if table.shape[1] == len(table) + 1:
        table = table.set_index(table.columns[0])
    elif isinstance(table.index, pd.RangeIndex) and table.shape[1] == len(table):
        table = table.set_axis(table.columns)
    if table.shape[1] != len(table) or not 0 < len(table) <= MAX_RELATED_LEVELS:
        raise BayesregError(
            f"The matrix of Related must be square, with 1 to {MAX_RELATED_LEVELS:,} levels, and "
            f"its shape is {table.shape}. Levels with no rows may be left out of it."
        )
    rows, columns = (
        pd.Index([tidy_label(as_label(x) if isinstance(x, float) else str(x)) for x in axis])
        for axis in table.axes
    )
    if repeated := [*rows[rows.duplicated()], *columns[columns.duplicated()]]:
        raise BayesregError(f"The matrix of Related has {repeated[0]!r} twice. Keep one.")
    if len(lacking := rows.difference(columns)):
        raise BayesregError(
            f"The matrix of Related has rows for {listing(lacking, 3)} and columns for "
            f"{listing(columns.difference(rows), 3)}. Name both by the same levels."
        )
    try:
        return pd.DataFrame(table.to_numpy(float), rows, columns)[rows]
    except (TypeError, ValueError) as error:
        raise BayesregError(f"The matrix of Related must hold numbers: {error}.") from None


def _symmetric(table: pd.DataFrame) -> pd.DataFrame:
    values, levels = table.to_numpy(), table.index
    fault, where = "has no finite number", ~(np.abs(values) < MAX_MAGNITUDE)
    if not where.any():
        allowed = 1e-6 * np.abs(np.diag(values)).mean()
        fault, where = "is not symmetric", np.abs(values - values.T) > allowed
    for i, j in np.argwhere(where)[:1]:
        raise BayesregError(
            f"The matrix of Related {fault} for {levels[i]!r} and {levels[j]!r}: it has "
            f"{values[i, j]:.7g} one way and {values[j, i]:.7g} the other. Give both halves."
        )
    return pd.DataFrame((values + values.T) / 2, levels, levels)
