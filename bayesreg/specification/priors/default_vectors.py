"""The default priors of the vectors in θ: γ under `Varying`, those of `zeros=`, and cutpoints."""

import numpy as np
from scipy.linalg import qr

from bayesreg.common.arrays import Floats
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.design.structure import is_restrained
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.bases import Spline
from bayesreg.specification.formula.expressions import term_label
from bayesreg.specification.likelihoods import Ordinal
from bayesreg.specification.moments import Moments, mean_and_sd
from bayesreg.specification.priors.defaults import Defaults
from bayesreg.specification.priors.hyperparameters import Cutpoints, NoiseCoefficients
from bayesreg.specification.priors.response_scale import BREADTH, span, widening

# Prior sds of the change in log σ: over one spread of a number, between two levels or over the
# height of a basis function, and from one coefficient of a spline to the next.
PER_SPREAD, PER_LEVEL, PER_KNOT = 1.0, 2.0, 1.5
_FARTHEST = 0.4  # How many prior sds out the rough estimate may lie.
_ROUGH_BREADTH = 10.0  # The rough estimate's own prior, in units of the modest one.
_LEAST_NOISE = 1e-10  # As a share of the response's spread. Less is a perfect fit.


def noise_moments(defaults: Defaults) -> Moments:
    """Of the noise formula's columns, with every row alike, and a response of zeros."""
    columns = defaults.rows.noise_phi
    assert columns is not None
    return Moments.of_columns(np.pad(columns, ((0, 0), (0, 1))), defaults.moments.counts)


def default_gamma_root(design: Design, moments: Moments, defaults: Defaults) -> Floats:
    """The lower triangular root of γ's covariance. `moments` are of the noise formula's columns.

    No spread of the response bounds how unequal the noise can be. So the prior starts modest, and
    is widened along a rough estimate of γ if that lies far out in it.
    """
    root, noise_phi = _modest_root(design, moments), defaults.rows.noise_phi
    is_free = np.ones(len(root), dtype=bool)
    for family in design.noise_layout.families:
        is_free[family] = False
    if noise_phi is not None and is_free.any():
        breadth = np.where(is_free, _ROUGH_BREADTH, 1.0)
        columns = (noise_phi - moments.mean[:-1]) @ root * breadth
        estimate = is_free * breadth * _rough_estimate(columns, defaults)
        if (distance := float(np.linalg.norm(estimate))) > _FARTHEST:
            direction = estimate / distance
            root += (distance / _FARTHEST - 1) * np.outer(root @ direction, direction)
    return _lower_root(root)


def _lower_root(root: Floats) -> Floats:
    """The Cholesky factor of root @ root.T, without the digits that the product would lose."""
    lower: Floats = qr(root.T, mode="r")[0].T
    return lower * np.sign(np.diag(lower))


def _modest_root(design: Design, moments: Moments) -> Floats:
    """Zellner's prior, except that a column of bounded height is not scaled by its spread.

    A basis function that barely touches any row would otherwise be free to be vast between them.
    """
    layout, size = design.noise_layout, len(design.noise_names)
    every = np.ones(size, dtype=bool)
    sd, projection = Defaults(layout, moments, outer_intercept=True).unit_prior(every, ~every)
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

    moments, rows = defaults.moments, defaults.rows
    counts = 1.0 if moments.counts is None else moments.counts
    table = moments.scaled(np.column_stack([rows.fixed_phi, rows.less_offset]))
    basis = span(table[:, :-1])
    target = table[:, -1] * np.sqrt(moments.count) / defaults.response.spread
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


def zeros_prior(design: AnyDesign, defaults: Defaults) -> NoiseCoefficients | None:
    """At the centre of the data the logit of the share is N(0, 2.5²), as for a binary response."""
    if not (design.formula and (formula := getattr(defaults.likelihood, "zeros", None))):
        return None
    rows, terms = defaults.rows, ("Intercept", *design.noise_names)
    root = BREADTH * np.eye(len(terms))
    if design.noise_names:
        moments = noise_moments(defaults)
        root[1:, 1:] = BREADTH * _modest_root(design, moments)
        root[0, 1:] = -moments.mean[:-1] @ root[1:, 1:]
        counts, columns = rows.response.n_rows, np.c_[np.ones(len(rows)), rows.noise_phi]
        zeros = counts * (rows.response.values == 0)
        root *= widening(zeros, counts, columns, np.zeros(len(rows)), mixed=True)
    description = f"Normal(mean=0, sd={root[0, 0]:g}) at the centre of the data, by default"
    label, mean = f"logit zeros ~ {formula}", np.zeros(len(root))
    return NoiseCoefficients(label, description, terms, mean, _lower_root(root), "zeros")


def cutpoints_prior(defaults: Defaults) -> Cutpoints | None:
    """About where the levels' shares would put them, if no column mattered.

    Columns that matter push all the cutpoints apart, so the gaps have a factor in common beside
    each one's own.
    """
    if not isinstance(likelihood := defaults.likelihood, Ordinal):
        return None
    rows, breadth = defaults.rows, defaults.breadth
    counts, size = rows.response.n_rows, len(likelihood.cutpoint_names)
    totals = np.bincount(rows.response.values.astype(int) - 1, counts, size + 1)
    totals = np.maximum(totals, 0.5)
    typical = likelihood.link_function.of(np.cumsum(totals)[:-1] / totals.sum())
    anchor = int(np.argmin(np.abs(typical)))
    offset = 0.0 if rows.offset is None else mean_and_sd(rows.offset, counts)[0]
    mean = np.append(typical[anchor] + offset, np.log(np.diff(typical)))
    covariance = np.eye(size)
    covariance[0, 0], covariance[1:, 1:] = breadth**2, covariance[1:, 1:] + 1
    root = np.linalg.cholesky(covariance)
    return Cutpoints(likelihood.cutpoint_names, anchor, mean, root, defaults.column_means)
