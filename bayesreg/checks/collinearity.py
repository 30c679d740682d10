"""Columns that other columns can stand in for."""

import numpy as np

from bayesreg.checks import fixes
from bayesreg.checks.findings import Finding, in_words
from bayesreg.checks.residuals import Residuals
from bayesreg.common.arrays import Floats
from bayesreg.questions.inputs import columns_read
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.parsing import term_label
from bayesreg.specification.priors.blocks import FlatBlock, GaussianBlock

MOST_INFLATION = 25.0
"""Of a coefficient's variance. At 25, its interval is five times as wide as it need be."""

_MOST_SUSPECTS = 50
_EXACT = 1e10


def collinearity(residuals: Residuals) -> Finding:
    """Variance inflation factors, adjusted for chance, between terms that share no input.

    The columns of one basis, or of x and x:g, overlap by design, as do those that are shrunk.
    """
    resolved, rows = residuals.resolved, residuals.rows
    blocks = [b for b in resolved.blocks if isinstance(b, GaussianBlock | FlatBlock)]
    places = np.isin(rows.plain_columns, [j for block in blocks for j in block.columns])
    columns = rows.plain_columns[places]
    if len(rows) <= len(columns) + 1:
        return Finding(
            "collinearity", False, "There are too few rows to tell, for so many coefficients."
        )
    moments = residuals.moments
    mean, sd = moments.mean[:-1][places], moments.sd[:-1][places]
    constant = sd <= 1e-14 * np.abs(mean)
    if constant.sum() > 1 or (mean[constant] == 0).any():
        flat = columns[constant][int(mean[constant][0] != 0) :]
        names = tuple(resolved.names[j] for j in flat)
        message = f"The rows say nothing of {in_words(names)}, which never varies."
        fix = fixes.drop(residuals, flat[0])
        return Finding("collinearity", True, message, {"inflation": np.inf}, names, fix=fix)

    columns, factor = columns[~constant], moments.centred[:, :-1][:, places][:, ~constant]
    factor = factor / np.linalg.norm(factor, axis=0)
    reads, overall = _inputs_by_column(residuals), _inflations(factor)
    worst, group = 1.0, []
    # No subset of the other columns can inflate a coefficient more than all of them do.
    for j in np.argsort(-overall, kind="stable")[:_MOST_SUSPECTS]:
        others = np.flatnonzero([not reads[columns[j]] & reads[k] for k in columns])
        if overall[j] <= worst or not others.size:
            continue
        shares = np.linalg.lstsq(factor[:, others], factor[:, j], rcond=1e-9)[0]
        left = np.sum((factor[:, j] - factor[:, others] @ shares) ** 2)
        inflation = (1 - len(others) / (len(rows) - 1)) / max(left, 1 / _EXACT**2)
        if inflation > worst:
            partners = others[np.abs(shares) > 0.2 * np.abs(shares).max()]
            worst, group = inflation, sorted(columns[[j, *partners]])
    if worst < MOST_INFLATION:
        message = "No input is close to being a combination of the others."
        return Finding("collinearity", False, message, {"inflation": worst})
    names = tuple(resolved.names[j] for j in group)
    effect = "collinear: one is a combination of the rest, so only the prior tells them apart"
    if worst < _EXACT:
        effect = f"nearly collinear, which widens their intervals up to {np.sqrt(worst):,.0f} times"
    message = f"{in_words(names)} are {effect}. Predictions for rows like these are unharmed."
    fix = fixes.drop(residuals, group[-1])
    return Finding("collinearity", True, message, {"inflation": worst}, names, fix=fix)


def _inflations(factor: Floats) -> Floats:
    """The diagonal of the inverse correlation matrix."""
    if not factor.shape[1]:
        return np.empty(0)
    _, values, right = np.linalg.svd(factor, full_matrices=False)
    return np.asarray(np.sum((right.T / np.maximum(values, 1e-15)) ** 2, axis=1))


def _inputs_by_column(residuals: Residuals) -> dict[int, set[str]]:
    design = residuals.result.design
    if not isinstance(design, Design):
        return {j: {name} for j, name in enumerate(design.names)}
    terms = design.formula.terms
    return {j: columns_read(t) for t in terms for j in design.layout.terms.get(term_label(t), ())}
