"""Which linear functions of the coefficients the rows can tell, whatever the prior."""

import numpy as np
from scipy.sparse import csr_array

from bayesreg.classical.dependence import combinations, independent_columns
from bayesreg.common.arrays import Flags, Integers
from bayesreg.common.factor import lengths
from bayesreg.posterior.training import Training
from bayesreg.specification.formula import bases
from bayesreg.specification.formula.expressions import term_label

_ROUNDING = 1e-13  # Of a column, as a share of its length.
_TOLERANCE = 1e-6
_RESTRAINED = bases.Spanned, bases.Centred


def estimable(training: Training, matrix: csr_array, among: Integers | None = None) -> Flags:
    """Whether each row of a curve's matrix is a combination of the design's training rows.

    An empty cell of an interaction is not. The test leaves out the columns that are meant to be
    restrained by their prior, as in groups, smooths and bases, and any that are not `among` some.
    """
    layout = training.design.layout
    fixed = _unrestrained(training)
    if among is not None:
        fixed &= np.isin(np.arange(len(fixed)), among)
    factor = training.summary.projected(None)[:, :-1][:, fixed[layout.fixed_columns]]
    asked, sizes = (
        matrix[:, layout.fixed_columns[fixed[layout.fixed_columns]]].toarray(),
        lengths(factor),
    )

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


def _unrestrained(training: Training) -> Flags:
    design, layout = training.design, training.design.layout
    fixed = np.ones(len(layout.names), dtype=bool)
    fixed[list(training.learned)] = False
    for columns in layout.pooled.values():
        fixed[list(columns)] = False
    for term in design.formula.terms if design.formula else ():
        if any(isinstance(getattr(factor, "transform", None), _RESTRAINED) for factor in term):
            fixed[list(layout.terms[term_label(term)])] = False
    return fixed
