"""The one test for a pattern: how much of the errors do some columns explain?

The share that they explain is set against the same share in errors simulated from the model, so
the test holds for any groups, smooths and likelihood.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from bayesreg.checks.covariates import Input
from bayesreg.checks.findings import LEVEL
from bayesreg.common.arrays import Floats

FITTED = "the fitted value"

type Candidate = tuple[tuple[Input, ...], Any]
"""Some inputs, and orthonormal columns (n, K) of them, which may be sparse."""


class Pattern(NamedTuple):
    p: float
    size: float  # Its root mean square beyond chance, over that of the other errors.
    inputs: tuple[Input, ...]
    shape: Floats  # (n,)


def clearest(candidates: Iterable[Candidate], errors: Floats, simulated: Floats) -> Pattern | None:
    """The pattern in errors (n,) that is least like those in simulated ones (n, S).

    Its p is corrected by Bonferroni's rule. An input goes before the fit, which inherits from it.
    """
    both = np.column_stack([errors, simulated])
    both /= np.linalg.norm(both, axis=0)
    found = []
    for inputs, basis in candidates:
        shares = np.sum((basis.T @ both) ** 2, axis=0)
        if shares[1:].std() > 1e-7:  # Or else the model has these columns already.
            p = _upper_tail(shares)
            p = max(p, _upper_tail(_robust_shares(basis, both))) if p < LEVEL else p
            size = np.sqrt(max(shares[0] - shares[1:].mean(), 0) / max(1 - shares[0], 1e-12))
            found.append(Pattern(p, size, inputs, basis @ (basis.T @ errors)))
    found = [each._replace(p=min(each.p * len(found), 1)) for each in found]
    named = [each for each in found if each.inputs[0].name != FITTED and each.p < LEVEL]
    return min(named or found, key=lambda each: (each.p, -each.size), default=None)


def _robust_shares(basis: Any, errors: Floats) -> Floats:
    """Each column counts for less where the rows that it rests on are noisier than the others."""
    amounts, weights = basis.T @ errors, basis * basis
    left = (errors - basis @ amounts) ** 2 + 1e-300
    variances = left / np.maximum(1 - weights.sum(axis=1), 0.01)[:, None]
    inflation = np.maximum(weights.T @ variances / variances.mean(axis=0), 1)
    explained = np.sum(amounts**2 / inflation, axis=0)
    return np.asarray(explained / (explained + left.sum(axis=0)))


def _upper_tail(shares: Floats) -> float:
    """Of the first share, in the beta distribution that has the mean and variance of the rest."""
    mean, variance = float(shares[1:].mean()), float(shares[1:].var())
    total = max(mean * (1 - mean) / variance - 1, 1e-9)
    return float(special.betaincc(mean * total, (1 - mean) * total, min(shares[0], 1)))


def by_level(by: Input, column: Floats) -> Any:
    """A column (n,), cut into one for each level, of length 1 or 0."""
    level = by.values.astype(int)
    lengths = np.maximum(np.sqrt(np.bincount(level, column**2)), 1e-7 * np.abs(column).max())
    return sparse.csr_array((column / lengths[level], (np.arange(len(level)), level)))


def ranks(values: Floats) -> Floats:
    """In (0, 1), within each column. Ties share their mean."""
    ranked = pd.DataFrame(values).rank().to_numpy().reshape(values.shape)
    return np.asarray((ranked - 0.5) / len(values))
