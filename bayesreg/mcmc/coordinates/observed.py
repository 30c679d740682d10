"""The response, as the compiled density takes it."""

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.mcmc.compiled.rows import NORMALISER, ROW, Observed, log_density
from bayesreg.mcmc.internals import Native, c_function
from bayesreg.mcmc.likelihoods import distribution_of
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows


def target_of(resolved: ResolvedModel, rows: Rows) -> Floats:
    """The response on the scale of η, (N,). Without a noise it is rough, and any would do."""
    return resolved.likelihood.rough_eta(rows.response)


def rows_term(resolved: ResolvedModel, rows: Rows, count: int) -> Native:
    """The density of `count` independent rows, which are fewer than the data's if compressed."""
    distribution, response = distribution_of(resolved.likelihood), rows.response
    values, target = response.values, target_of(resolved, rows)
    if resolved.likelihood.has_noise:  # z has digits that η, beside a large t, would lose.
        values = target = np.zeros(count)
    observed = Observed(
        c_function(distribution.row, ROW).address,
        c_function(distribution.normaliser, NORMALISER).address,
        values,
        np.ones(count) * response.n_trials,
        np.ones(count) if resolved.is_gaussian else response.n_rows,  # Compressed rows hold theirs.
        target,
    )
    return Native(log_density, observed)
