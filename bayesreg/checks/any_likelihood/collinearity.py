"""Columns that other columns can stand in for. Shrunk ones are meant to, and are left out."""

from collections.abc import Iterator

import numpy as np

from bayesreg.checks.findings import Finding, Fix, in_words
from bayesreg.common.arrays import Integers
from bayesreg.exact.summary.reduction import reduce_columns
from bayesreg.posterior.inputs import columns_read
from bayesreg.posterior.interface import Posterior
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.formula.expressions import term_label
from bayesreg.specification.priors.blocks import FlatBlock, GaussianBlock

MOST_INFLATION = 25.0
"""Of a coefficient's variance. At 25, its interval is five times as wide as it need be."""

_MOST_SUSPECTS = 50
_FIX = Fix("Remove one, or read their coefficients only in combination.")


def exact_collinearity(posterior: Posterior) -> Iterator[Finding]:
    summary, places = posterior.row_summary, unshrunk(posterior)
    if 0 < len(places) <= summary.rows and (tied := reduce_columns(summary, places).dependent).size:
        names = tuple(posterior.names[posterior.design.layout.fixed_columns[tied]])
        message = (
            f"The rows cannot tell apart, or say nothing of, the coefficients of "
            f"{in_words(names)}: these columns are collinear. Only the prior separates them."
        )
        yield Finding("collinearity", True, message, {"inflation": np.inf}, names, fix=_FIX)


def near_collinearity(posterior: Posterior) -> Finding:
    """Variance inflation factors, adjusted for chance, between terms that share no input.

    The columns of one basis, or of x and x:g, overlap by design.
    """
    moments, places = posterior.row_summary.moments, unshrunk(posterior)
    if moments.count <= len(places) + 1:
        return Finding("collinearity", False, "There are too few rows for so many coefficients.")
    places = places[moments.sd[places] > 0]
    columns, factor = posterior.design.layout.fixed_columns[places], moments.centred[:, places]
    factor = factor / np.linalg.norm(factor, axis=0)
    reads, worst, group = _inputs_by_column(posterior.design), 1.0, []
    # No subset of the other columns can inflate a coefficient more than all of them do.
    overall = np.sum(np.linalg.pinv(factor, rcond=0) ** 2, axis=1)
    for inputs in dict.fromkeys(reads[j] for j in columns[np.argsort(-overall)[:_MOST_SUSPECTS]]):
        own = np.flatnonzero([reads[j] == inputs for j in columns])
        others = np.flatnonzero([not reads[j] & inputs for j in columns])
        shares = np.linalg.lstsq(factor[:, others], factor[:, own], rcond=1e-9)[0]
        left = np.sum((factor[:, own] - factor[:, others] @ shares) ** 2, axis=0)
        inflation = (1 - len(others) / (moments.count - 1)) / max(left.min(), 1e-30)
        if others.size and inflation > worst:
            sizes = np.abs(shares[:, left.argmin()])
            involved = [own[left.argmin()], *others[sizes > 0.2 * sizes.max()]]
            worst, group = inflation, sorted(columns[involved])
    if worst < MOST_INFLATION:
        message = "No input is close to being a combination of the others."
        return Finding("collinearity", False, message, {"inflation": worst})
    names = tuple(posterior.names[group])
    message = (
        f"{in_words(names)} are nearly collinear, which widens their intervals up to "
        f"{np.sqrt(worst):,.0f} times. Predictions for rows like these are unharmed."
    )
    return Finding("collinearity", True, message, {"inflation": worst}, names, fix=_FIX)


def unshrunk(posterior: Posterior) -> Integers:
    """Places among the columns outside the groups."""
    fixed = (b for b in posterior.resolved.blocks if isinstance(b, GaussianBlock | FlatBlock))
    columns = np.concatenate([[], *(block.columns for block in fixed)])
    return np.flatnonzero(np.isin(posterior.design.layout.fixed_columns, columns))


def _inputs_by_column(design: AnyDesign) -> dict[int, frozenset[str]]:
    if design.formula is None:
        return {j: frozenset([name]) for j, name in enumerate(design.names)}
    terms, columns = design.formula.terms, design.layout.terms
    return {j: frozenset(columns_read(t)) for t in terms for j in columns.get(term_label(t), ())}
