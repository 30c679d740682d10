"""Partial residuals: the response less every term but one curve."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats, Integers
from bayesreg.specification.design.subsample import Subsample
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.expressions import Scope, Smoothed
from bayesreg.specification.moments import Moments
from bayesreg.specification.rows import Rows

_MOST_COLUMNS = 600
_COARSE = 3  # Wiggles of each scale that the pilot always keeps.


class PartialResiduals(NamedTuple):
    """One curve plus the residuals, at the rows that it applies to."""

    inputs: list[Floats]
    values: Floats
    weights: Floats
    places: Integers  # Among the complete rows.


def partial_residuals(
    design: Design, w: Floats, table: pd.DataFrame
) -> dict[str, dict[str | None, PartialResiduals]]:
    """By smooth and level, at the coefficients w (M,). The levels of a shared smooth are not
    told apart: it has the plain residuals, under None."""
    scope, layout = design.scope(table)[0], design.layout
    calls = design.formula.smooths
    own_w = np.zeros((len(layout.fixed_columns), len(calls)))
    for place, call in enumerate(calls):
        for curve in layout.curves.get(call.label, ()):
            own_w[np.searchsorted(layout.fixed_columns, curve.columns), place] = w[curve.columns]
    pieces = _working_rows(design, table)
    partial = np.vstack(
        [(x.less_offset - x.curve(w))[:, None] + x.fixed_phi @ own_w for x in pieces]
    )
    weights = design.precisions(scope)
    found: dict[str, dict[str | None, PartialResiduals]] = {call.label: {} for call in calls}
    for call, values in zip(calls, partial.T, strict=True):
        inputs = [x.column(scope) for x in call.arguments]
        for level, multiplier in _multipliers(design, call, scope).items():
            own = np.flatnonzero(multiplier**2 > 0)
            found[call.label][level] = PartialResiduals(
                [x[own] for x in inputs],
                values[own] / multiplier[own],
                (weights * multiplier**2)[own],
                own,
            )
    return found


def pilot_coefficients(design: Design, sample: Subsample) -> Floats:
    """A rough w (M,), by least squares on the fixed columns, or zero if they are too many.

    Fine wiggles within two standard errors of zero are left out, or curves in related inputs
    would each seem to have the detail that the other cancels.
    """
    layout, w = design.layout, np.zeros(len(design.layout.names))
    if not 0 < len(layout.fixed_columns) <= _MOST_COLUMNS:
        return w
    pieces = _working_rows(design, sample.table)
    table = np.vstack([np.column_stack([rows.fixed_phi, rows.less_offset]) for rows in pieces])
    moments = Moments.of_columns(table, sample.weights(design))  # Centring is the intercept.
    sd = np.where(moments.sd > 0, moments.sd, 1)
    standard = moments.centred / (sd * np.sqrt(moments.total_weight))
    products = standard.T @ standard
    gram, target = products[:-1, :-1] + 1e-9 * np.eye(len(sd) - 1), products[:-1, -1]

    inverse = np.linalg.inv(gram)
    whole = inverse @ target
    noise = (1 - whole @ target) / max(sample.counts.sum() - len(whole), 1)
    curves = (curve for each in layout.curves.values() for curve in each)
    fine = [j for curve in curves for columns in curve.scales.values() for j in columns[_COARSE:]]
    kept = ~np.isin(layout.fixed_columns, fine) | (whole**2 > 4 * noise * np.diag(inverse))
    solved = np.linalg.solve(gram[np.ix_(kept, kept)], target[kept])
    w[layout.fixed_columns[kept]] = solved * sd[-1] / sd[:-1][kept]
    return w


def _working_rows(design: Design, table: pd.DataFrame) -> Iterator[Rows]:
    """The rows, with their response roughly on the link's scale."""
    for rows, _ in design.encode(table, response=True):
        yield rows.responding(design.likelihood.rough_eta(rows.response))


def _multipliers(design: Design, call: Smoothed, scope: Scope) -> dict[str | None, Floats]:
    """What each curve of a smooth is multiplied by, row by row."""
    if call.by is None or call.transform.shared:
        return {None: np.ones(len(scope.index))}
    if (coding := design.codings.get(call.by.label)) is None:
        return {None: call.by.column(scope) - design.structure.smooth(call).by_origin}
    codes = coding.codes(call.by.labels(scope), call.by.label, scope.index)
    return {level: (codes == code).astype(float) for code, level in enumerate(coding.seen)}
