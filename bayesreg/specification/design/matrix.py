"""A design matrix that the user made, in place of a formula and a table."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.common.limits import MAX_COLUMNS
from bayesreg.errors import BayesregError, listing
from bayesreg.specification.design.structure import check_names
from bayesreg.specification.rows import Layout, Response, Rows, check_weights


@dataclass(frozen=True)
class MatrixDesign:
    """The columns as they are: named by the user's table, or else w[0], w[1], …."""

    names: tuple[str, ...]
    # It has what a `Design` has, but there is no formula for the rows to have settled.
    formula: ClassVar[None] = None
    kinds: ClassVar[Mapping[str, Any]] = {}
    codings: ClassVar[Mapping[str, Any]] = {}
    placements: ClassVar[Mapping[str, Any]] = {}
    noise_names: ClassVar[tuple[str, ...]] = ()
    response_levels: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def of(cls, phi: Any) -> "MatrixDesign":
        if (names := _column_names(phi)) is None:
            shape = _numbers(phi, "The design matrix").shape
            if len(shape) != 2:
                raise BayesregError(
                    f"The design matrix must have shape (rows, columns), not {shape}. "
                    "For a single input, pass x[:, None]."
                )
            names = tuple(f"w[{j}]" for j in range(min(shape[1], MAX_COLUMNS + 1)))
        if not 0 < len(names) <= MAX_COLUMNS:
            raise BayesregError(f"The design matrix must have 1 to {MAX_COLUMNS:,} columns.")
        check_names(names)
        return cls(names)

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.names, {name: (j,) for j, name in enumerate(self.names)}, bare=True)

    @property
    def numeric_inputs(self) -> tuple[str, ...]:
        return self.names

    def rows(self, phi: Any, target: Any = None, weights: Any = None) -> Rows:
        """Wrap the arrays, uncopied. Their values are not looked at: see `Rows.cleaned`."""
        if isinstance(phi, pd.Series) and set(map(str, phi.index)) & set(self.names):
            phi = pd.DataFrame([phi.to_dict()])  # One row, whose labels name its columns.
        matrix = np.atleast_2d(_numbers(phi, "The design matrix"))
        if matrix.ndim != 2 or matrix.shape[1] != len(self.names):
            raise BayesregError(
                f"The design matrix has shape {matrix.shape}, but the model has "
                f"{len(self.names)} columns. Pass an array of shape (rows, {len(self.names)})."
            )
        given = _column_names(phi)
        if given is not None and {f"w[{name}]" for name in given} == set(self.names):
            matrix = matrix[:, np.argsort(list(map(int, given)))]  # Columns 0, 1, … in any order.
        elif given is not None and given != self.names and self.names[0] != "w[0]":
            if set(given) != set(self.names):
                raise BayesregError(
                    f"The columns are {listing(given)}, but the model's are {listing(self.names)}."
                )
            matrix = matrix[:, [given.index(name) for name in self.names]]
        labels = phi.index if isinstance(phi, pd.DataFrame) else pd.RangeIndex(len(matrix))
        if isinstance(phi, pd.DataFrame):
            _check_aligned(labels, target, weights)
        elif isinstance(target, pd.Series):
            _check_aligned(target.index, weights)
        index = labels.to_flat_index().rename("row")
        if weights is not None:
            weights = _vector(weights, "The weights", len(matrix))
            check_weights(weights, index)
        target = np.zeros(len(matrix)) if target is None else target
        response = Response(_vector(target, "The response", len(matrix)))
        return Rows(matrix, response, weights, index, matrix)

    def joined(self, other: "MatrixDesign") -> "MatrixDesign":
        if self != other:
            raise BayesregError(
                f"The fits have different columns: {listing(self.names)} against "
                f"{listing(other.names)}. Give each fit the same columns in the same order."
            )
        return self


def _column_names(phi: Any) -> tuple[str, ...] | None:
    names = getattr(phi, "column_names", getattr(phi, "columns", None))
    if names is None or list(names) == list(range(len(names))):
        return None
    return tuple(map(str, names))


def _check_aligned(index: pd.Index, *others: Any) -> None:
    for other in others:
        labelled = isinstance(other, pd.Series) and not other.index.equals(index)
        if labelled and len(other) == len(index) and other.index.isin(index).all():
            raise BayesregError(
                "Among the design matrix, the response and the weights, the same row labels are in "
                "different orders. Sort them alike, or pass plain arrays."
            )


def _numbers(values: Any, what: str) -> Floats:
    try:
        if isinstance(values, pd.DataFrame | pd.Series):
            values = values.to_numpy(na_value=np.nan)
        array = np.asanyarray(values)
        if array.dtype.kind not in "fiubO":
            raise TypeError(array.dtype)
        return np.asarray(np.ma.filled(array.astype(float, copy=False), np.nan))
    except (TypeError, ValueError):
        raise BayesregError(
            f"{what} must be a dense array of real numbers. For a table or a file, give the "
            "model a formula, such as Model('y ~ x')."
        ) from None


def _vector(values: Any, what: str, count: int) -> Floats:
    vector = _numbers(values, what)
    if vector.size != count or vector.shape not in ((), (count,), (count, 1)):
        raise BayesregError(
            f"{what} must have one value for each of the {count} rows; its shape is {vector.shape}."
        )
    return vector.reshape(count)
