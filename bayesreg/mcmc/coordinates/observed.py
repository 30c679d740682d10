"""The response, as the compiled density takes it."""

from typing import Any, NamedTuple

import numpy as np

from bayesreg.common.arrays import Floats, Integers
from bayesreg.mcmc.compiled import rows as compiled
from bayesreg.mcmc.coordinates.theta import ThetaLayout
from bayesreg.mcmc.internals import Native, c_function
from bayesreg.mcmc.likelihoods import distribution_of
from bayesreg.specification.rows import Rows


class RowsTerm(NamedTuple):
    """The density of the data's rows, at (forms @ state, the first few log sds, z)."""

    density: Native
    forms: Floats
    sds: int = 0


def independent_rows(layout: ThetaLayout, rows: Rows, which_sd: Integers) -> RowsTerm:
    """There is a `which_sd` for each row that is left, if they were compressed."""
    resolved, response, count = layout.resolved, rows.response, len(which_sd)
    likelihood, target = resolved.likelihood, resolved.likelihood.rough_eta(response)
    distribution: Any = distribution_of(likelihood)
    row = c_function(distribution.row, compiled.ROW).address
    if cutpoints := resolved.cutpoints:
        ranks = response.values.astype(int)
        ratings = compiled.Ratings(row, cutpoints.anchor, ranks, response.n_rows, target)
        return RowsTerm(Native(compiled.of_ratings, ratings), layout.coloured(cutpoints))

    forms = [layout.log_of(*each) for each in likelihood.parameters.items()] or [layout.constant(0)]
    values, place, sds = response.values, np.zeros(count, int), 0
    (lower, upper), (low, high) = response.bounds, likelihood.support
    bounds = np.where([lower > low, upper < high], [lower, upper], [[-np.inf], [np.inf]])
    if resolved.censored and likelihood.has_noise:
        bounds = (bounds - target) * (1 if rows.weights is None else np.sqrt(rows.weights))
        place = (1 + which_sd) * (np.isfinite(bounds) & (bounds != 0)).any(axis=0)
        sds = int(place.max(initial=0))
    if likelihood.has_noise:  # z has digits that η, beside a large t, would lose.
        values = target = np.zeros(count)
    if resolved.zeros:
        columns = np.empty((count, 0)) if rows.noise_phi is None else rows.noise_phi
        distinct, which = np.unique(np.c_[np.ones(count), columns], axis=0, return_inverse=True)
        forms, place = [*forms, distinct @ layout.coloured(resolved.zeros)], 1 + which
    observed = compiled.Observed(
        row,
        c_function(distribution.normaliser, compiled.NORMALISER).address,
        c_function(distribution.log_tail, compiled.TAIL).address if resolved.censored else 0,
        values,
        np.ones(count) * response.n_trials,
        np.ones(count) if resolved.is_gaussian else response.n_rows,  # Compressed rows hold theirs.
        target,
        bounds[0] if resolved.censored else values,
        bounds[1] if resolved.censored else values,
        place,
    )
    return RowsTerm(Native(compiled.log_density, observed), np.vstack(forms), sds)
