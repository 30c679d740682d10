"""What is left of each row's response after the fitted curve."""

from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Flags, Floats
from bayesreg.errors import BayesregError
from bayesreg.exact.correlation.residuals import whitened_residuals
from bayesreg.questions.protocol import Answerable
from bayesreg.specification.rows import Rows, concatenate
from bayesreg.tables.dataset import Dataset, MatrixData, known_data


def residuals(
    result: Answerable, data: Any, target: Any, weights: Any, whitened: bool
) -> pd.Series:
    rows, complete = _rows_of(known_data(result.design, data, target, weights))
    values = np.full(len(complete), np.nan)
    values[complete] = residuals_of(result, rows, whitened)
    index = data.index if isinstance(data, pd.DataFrame) else None
    return pd.Series(values, index, name="residual")


def residuals_of(result: Answerable, rows: Rows, whitened: bool) -> Floats:
    w = result.mean.to_numpy()
    if not whitened:
        return rows.less_offset - rows.curve(w)
    if result.weighted and rows.weights is None:
        raise BayesregError("The fit has row weights, so whitening needs them. Give weights=.")
    return whitened_residuals(result.resolved_priors, rows, _typical_unknowns(result) | {"w": w})


def _rows_of(dataset: Dataset) -> tuple[Rows, Flags]:
    """The complete rows, and which they are among all."""
    if isinstance(dataset, MatrixData):
        return dataset.rows(), dataset.unchecked.complete()
    design = dataset.design
    chunks = dataset.source.chunks(design.wanted(design.formula.wanted))
    pieces = [piece for chunk in chunks for piece in design.encode(chunk, response=True)]
    rows, complete = zip(*pieces, strict=True)
    return concatenate(rows), np.concatenate(complete)


def _typical_unknowns(result: Answerable) -> dict[str, Floats]:
    """θ is averaged in its unconstrained form, so that an AR process stays stationary."""
    drawn, theta = result.sample_of(np.arange(0), 0), result.resolved_priors.theta
    means = {name: values.mean(axis=0) for name, values in drawn.items()}
    return means | theta.named(theta.unconstrained(drawn).mean(axis=0))
