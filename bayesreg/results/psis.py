"""Leave-one-out from posterior draws, by Pareto-smoothed importance sampling."""

import numpy as np
from scipy.special import log_softmax, logsumexp

from bayesreg.common.arrays import Floats

_LEAST_DRAWS = 25  # ArviZ fits a tail of five draws or more.


def leave_one_out(log_likelihood: Floats, cdf: Floats) -> Floats:
    """Each row's elpd, PIT and Pareto k (3, N), from its log density and its CDF (S, N)."""
    results = np.empty((3, log_likelihood.shape[1]))
    for row, (values, below) in enumerate(zip(log_likelihood.T, cdf.T, strict=True)):
        log_weights, k = _smoothed(values)
        results[:, row] = logsumexp(log_weights + values), np.exp(log_weights) @ below, k
    return results


def _smoothed(log_likelihood: Floats) -> tuple[Floats, float]:
    from arviz_stats.base import array_stats

    if len(log_likelihood) < _LEAST_DRAWS:
        return log_softmax(-log_likelihood), np.inf
    try:
        with np.errstate(all="ignore"):
            log_weights, k = array_stats.psislw(log_likelihood)
    except ValueError:  # The largest weights are tied, so there is no tail to smooth or to fear.
        return log_softmax(-log_likelihood), 0.0
    return log_weights, float(k) if np.isfinite(k) else np.inf
