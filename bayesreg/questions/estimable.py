"""Which linear functions of the coefficients the rows can tell, whatever the prior."""

import numpy as np
from scipy.sparse import csr_array

from bayesreg.classical.dependence import combinations, independent_columns
from bayesreg.classical.factor import lengths
from bayesreg.common.arrays import Flags
from bayesreg.errors import NotEstimableWarning, warn
from bayesreg.questions.protocol import Answerable

_ROUNDING = 1e-13  # Of a column, as a share of its length.
_TOLERANCE = 1e-6


def estimable(result: Answerable, matrix: csr_array) -> Flags:
    """Whether each row of a curve's matrix is a combination of the design's training rows.

    An empty cell of an interaction is not. Columns under a learned scale, as in groups and
    smooths, are left out of the test, since the other levels or rows inform them by design.
    """
    layout = result.design.layout
    fixed = np.ones(len(layout.names), dtype=bool)
    for block in result.resolved_priors.blocks:
        fixed[block.columns] = not block.hyperparameters
    for columns in layout.pooled.values():
        fixed[list(columns)] = False
    factor = result.plain_factor[:, fixed[layout.plain]]
    asked, sizes = matrix[:, layout.plain[fixed[layout.plain]]].toarray(), lengths(factor)

    told: Flags = ~asked[:, sizes == 0].any(axis=1)
    factor, asked = (each[:, sizes > 0] / sizes[sizes > 0] for each in (factor, asked))
    if not factor.size:
        return told
    rounding = np.full(factor.shape[1], _ROUNDING)
    kept = independent_columns(factor, rounding)
    if (rest := np.setdiff1d(np.arange(factor.shape[1]), kept)).size:
        missed = asked[:, rest] - asked[:, kept] @ combinations(factor, rounding, kept, rest)
        told &= np.abs(missed).max(axis=1) <= _TOLERANCE * np.abs(asked).max(axis=1)
    return told


def warn_of_inestimable(what: str) -> None:
    warn(
        f"The data cannot tell {what}, as when a combination of levels has no rows, so the prior "
        "decides there. Choose settings that were measured with at=, or fit a model with fewer "
        "interactions.",
        NotEstimableWarning,
    )
