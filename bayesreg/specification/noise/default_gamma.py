"""The default prior on γ, the coefficients of log σ under `Varying`.

No spread of the response bounds how unequal the noise can be. So the prior starts modest, and is
widened along a rough estimate of γ if that lies far out in it.
"""

import numpy as np
from scipy.linalg import orth, qr

from bayesreg.common.arrays import Floats
from bayesreg.specification.design.families import is_restrained
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.bases import Spline
from bayesreg.specification.formula.expressions import term_label
from bayesreg.specification.moments import Moments
from bayesreg.specification.priors.defaults import Defaults

# Prior sds of the change in log σ: over one spread of a number, between two levels or over the
# height of a basis function, and from one coefficient of a spline to the next.
PER_SPREAD, PER_LEVEL, PER_KNOT = 1.0, 2.0, 1.5
_FARTHEST = 0.4  # How many prior sds out the rough estimate may lie.
_ROUGH_BREADTH = 10.0  # The rough estimate's own prior, in units of the modest one.
_LEAST_NOISE = 1e-10  # As a share of the response's spread. Less is a perfect fit.


def default_gamma_root(design: Design, moments: Moments, defaults: Defaults) -> Floats:
    """The lower triangular root of γ's covariance. `moments` are of the noise formula's columns."""
    rows = defaults.moments.rows
    assert rows is not None and rows.noise_phi is not None
    root = modest_root(design, moments)
    is_free = np.ones(len(root), dtype=bool)
    for family in design.noise_layout.families:
        is_free[family] = False
    if is_free.any():
        breadth = np.where(is_free, _ROUGH_BREADTH, 1.0)
        columns = (rows.noise_phi - moments.mean[:-1]) @ root * breadth
        estimate = is_free * breadth * _rough_estimate(columns, defaults)
        if (distance := float(np.linalg.norm(estimate))) > _FARTHEST:
            direction = estimate / distance
            root += (distance / _FARTHEST - 1) * np.outer(root @ direction, direction)
    return lower_root(root)


def lower_root(root: Floats) -> Floats:
    """The Cholesky factor of root @ root.T, without the digits that the product would lose."""
    lower: Floats = qr(root.T, mode="r")[0].T
    return lower * np.sign(np.diag(lower))


def modest_root(design: Design, moments: Moments) -> Floats:
    """Zellner's prior, except that a column of bounded height is not scaled by its spread.

    A basis function that barely touches any row would otherwise be free to be vast between them.
    """
    layout, size = design.noise_layout, len(design.noise_names)
    every = np.ones(size, dtype=bool)
    sd, projection = Defaults(layout, moments, centred=True).unit_prior(every, shrunk=~every)
    identity = np.eye(size)
    root: Floats = PER_SPREAD * (identity - projection) * sd
    for term in filter(None, design.formula.noise_terms):
        columns = np.array(layout.terms[term_label(term)], dtype=int)
        if len(term) == 1 and isinstance(getattr(term[0], "transform", None), Spline):
            # A random walk, so that the curve bridges a stretch with no rows.
            root[:, columns] = PER_KNOT * identity[:, columns] @ np.tri(len(columns))
        elif all(factor.label in design.codings or is_restrained(factor) for factor in term):
            root[:, columns] = PER_LEVEL * identity[:, columns]
    return root


def _rough_estimate(columns: Floats, defaults: Defaults) -> Floats:
    """The x ~ N(0, I) in log σᵢ = log σ + columnsᵢ x, by REML about the ungrouped columns alone.

    It is zero if some rows are fitted perfectly, since no width would then be enough.
    """
    from scipy.optimize import minimize

    moments = defaults.moments
    assert moments.rows is not None
    rows, counts = moments.rows, 1.0 if moments.counts is None else moments.counts
    table = moments.scaled(np.column_stack([rows.fixed_phi, rows.less_offset]))
    fixed, target = table[:, :-1], table[:, -1] * np.sqrt(moments.count) / defaults.response.spread
    basis = orth(fixed / np.maximum(np.linalg.norm(fixed, axis=0), 1e-300))
    target -= basis @ (basis.T @ target)
    columns = np.column_stack([columns, np.full(len(columns), _ROUGH_BREADTH)])

    def cost(x: Floats) -> tuple[float, Floats]:
        log_sd = np.clip(columns @ x, -100, 100)
        whitened, upper = np.linalg.qr(basis * np.exp(-log_sd)[:, None])
        errors = target * np.exp(-log_sd)
        squares = (errors - whitened @ (whitened.T @ errors)) ** 2
        squares += counts * (_LEAST_NOISE * np.exp(-log_sd)) ** 2
        value = np.sum(counts * log_sd) + np.log(np.abs(np.diag(upper))).sum()
        slopes = counts - np.sum(whitened**2, axis=1) - squares
        return float(value + (squares.sum() + x @ x) / 2), slopes @ columns + x

    x = minimize(cost, np.zeros(columns.shape[1]), jac=True, options={"gtol": 1e-9}).x
    perfect = np.min(columns @ x) < np.log(10 * _LEAST_NOISE)
    return np.zeros(len(x) - 1) if perfect else np.asarray(x[:-1])
