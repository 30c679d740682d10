"""The fitted rows at given values of the unknowns, under any kind of noise.

The unknowns share their leading shape, written ... here.
"""

from dataclasses import replace

import numpy as np

from bayesreg.common.arrays import Floats, slices
from bayesreg.exact.correlation import whitener_of
from bayesreg.exact.solvers.tiers import holds_whole_series
from bayesreg.specification.likelihoods import Observations
from bayesreg.specification.priors.hyperparameters import Unknowns
from bayesreg.specification.priors.scales import log_bell
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows

_CELLS = 2**20  # The most draws × rows that are whitened at one time.


def whitened_residuals(resolved: ResolvedModel, rows: Rows, unknowns: Unknowns) -> Floats:
    """R^(−1/2) (t − Φw), (..., N): independent and of unit scale, if the model is right.

    Under correlation, each is the row's error when it is foreseen from the earlier ones.
    """
    each = resolved.observations(rows, unknowns)
    return _whitened(resolved, rows, unknowns, each.standardised(rows.response.values))[0]


def total_log_likelihood(resolved: ResolvedModel, rows: Rows, draws: Unknowns) -> Floats:
    """log p(t | each of S draws), (S,). Under correlation the rows must be whole series."""
    totals, response = [], rows.response
    for some in slices(len(draws["w"]), _CELLS // max(len(rows), 1)):
        batch = {name: values[some] for name, values in draws.items()}
        each = resolved.observations(rows, batch)
        if resolved.noise.correlation:
            scores, volume = _whitened(resolved, rows, batch, each.standardised(response.values))
            totals.append(np.sum(log_bell(scores) - np.log(each.scale), axis=-1) - volume / 2)
        else:
            totals.append(each.log_probability(response) @ response.n_rows)
    return np.concatenate(totals)


def given_other_rows(resolved: ResolvedModel, rows: Rows, unknowns: Unknowns) -> Observations:
    """The distribution of each row's response, given the unknowns and all the other rows."""
    each = resolved.observations(rows, unknowns)
    if (algebra := whitener_of(resolved, rows)) is None:
        return each
    x, seen = resolved.noise.correlation_points(unknowns), np.ones(len(rows), dtype=bool)
    flat = each.standardised(rows.response.values).reshape(len(x), -1, 1)
    parts = [algebra.given_others(x[k], flat[k], seen) for k in slices(len(x), _CELLS // len(rows))]
    mean, variance = (np.concatenate(p).reshape(each.scale.shape) for p in zip(*parts, strict=True))
    return replace(each, eta=each.eta + each.scale * mean, scale=each.scale * np.sqrt(variance))


def whitened_rows(resolved: ResolvedModel, rows: Rows, unknowns: Unknowns) -> Rows:
    """The rows times R^(−1/2) at one value of θ, so that their noise is independent, with sd 1.

    `unknowns` is one draw, which needs no w. Group columns become fixed ones if a series
    crosses their levels.
    """
    unknowns = {"w": np.zeros(rows.width), **unknowns}
    sd = resolved.observations(rows, unknowns).scale.ravel()
    algebra = whitener_of(resolved, rows)
    if algebra and not all(holds_whole_series(group, rows) for group in rows.groups):
        rows = rows.dense()
    parts = [rows.less_offset[:, None], rows.fixed_phi, *(group.values for group in rows.groups)]
    columns = np.hstack(parts) / sd[:, None]
    if algebra:
        columns = algebra.whiten(resolved.noise.correlation_points(unknowns), columns[None])[0][0]
    target, fixed, *values = np.hsplit(columns, np.cumsum([part.shape[1] for part in parts[:-1]]))
    groups = tuple(replace(g, values=x) for g, x in zip(rows.groups, values, strict=True))
    bare = replace(rows, weights=None, noise_phi=None, series=None, offset=None)
    return replace(bare.responding(target[:, 0]), fixed_phi=fixed, groups=groups)


def _whitened(
    resolved: ResolvedModel, rows: Rows, unknowns: Unknowns, scores: Floats
) -> tuple[Floats, Floats]:
    """Standardised residuals (..., N) less their correlation, and its log determinant (...)."""
    if (algebra := whitener_of(resolved, rows)) is None:
        return scores, np.zeros(scores.shape[:-1])
    x, flat = resolved.noise.correlation_points(unknowns), scores.reshape(-1, len(rows), 1)
    parts = [algebra.whiten(x[k], flat[k]) for k in slices(len(x), _CELLS // len(rows))]
    whitened, log_determinant = (np.concatenate(each) for each in zip(*parts, strict=True))
    return whitened.reshape(scores.shape), log_determinant.reshape(scores.shape[:-1])
