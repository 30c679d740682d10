"""Leave-one-out from posterior draws, by Pareto-smoothed importance sampling."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from scipy.special import log_softmax, logsumexp

from bayesreg.common.arrays import Floats, Integers
from bayesreg.errors import BayesregError
from bayesreg.specification.priors.hyperparameters import Unknowns
from bayesreg.specification.priors.population import population
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows
from bayesreg.specification.simulate import observation_model

_LEAST_DRAWS = 25  # ArviZ fits a tail of five draws or more.


def leave_one_out(log_likelihood: Floats, cdf: Floats) -> Floats:
    """Each row's elpd, PIT and Pareto k (3, N), from its log density and its CDF (S, N)."""
    results = np.empty((3, log_likelihood.shape[1]))
    for row, (values, below) in enumerate(zip(log_likelihood.T, cdf.T, strict=True)):
        log_weights, k = _smoothed(-values)
        results[:, row] = logsumexp(log_weights + values), np.exp(log_weights) @ below, k
    return results


def group_log_likelihoods(
    resolved: ResolvedModel, rows: Rows, draws: Unknowns, groups: Iterable[Integers]
) -> Iterator[Floats]:
    """log p(a group's responses) in each draw, (S,), for each group of row positions.

    The effects of levels that only this group has are integrated out. Their draws were fitted to
    it, and no reweighting could undo that.
    """
    if resolved.noise.correlation or (rows.groups and not resolved.is_gaussian):
        raise BayesregError(
            "Draws can leave out whole groups only if the noise is independent, and Gaussian where "
            "the model has groups. Use fit(data).loo(data, leave_out=…), without any likelihood=."
        )
    sizes = [np.bincount(group.codes, minlength=len(group.term.levels)) for group in rows.groups]
    for positions in groups:
        these, kept, parts = rows.take(positions), [], []
        shift = np.zeros(len(these))
        for group, size in zip(these.groups, sizes, strict=True):
            own = np.bincount(group.codes, minlength=len(size))[group.codes] == size[group.codes]
            if own.any() and (source := population(resolved, group.term)):
                shift += own * (group.values @ source.mean)
                root = source.root(draws)
                parts += [
                    (group.values * (group.codes == level)[:, None]) @ root
                    for level in np.unique(group.codes[own])
                ]
                group = replace(group, codes=np.where(own, -1, group.codes))
            kept.append(group)
        each = observation_model(resolved, replace(these, groups=tuple(kept)), draws)
        total = each.log_likelihood(these.response.values - shift).sum(axis=1)
        if parts:  # The matrix inversion lemma, on effects of unit variance.
            loadings = np.concatenate([part / each.scale[:, :, None] for part in parts], axis=2)
            errors = each.standardised(these.response.values - shift)
            lower = np.linalg.cholesky(np.eye(loadings.shape[2]) + loadings.mT @ loadings)
            pulled = np.linalg.solve(lower, loadings.mT @ errors[:, :, None])
            total += np.sum(pulled**2, axis=(1, 2)) / 2 - np.linalg.slogdet(lower)[1]
        yield total


def _smoothed(log_ratios: Floats) -> tuple[Floats, float]:
    """Normalised log weights, and their Pareto k. That is infinite if it cannot be estimated."""
    from arviz_stats.base import array_stats

    if len(log_ratios) < _LEAST_DRAWS:
        return log_softmax(log_ratios), np.inf
    try:
        with np.errstate(all="ignore"):
            log_weights, k = array_stats.psislw(-log_ratios)
    except ValueError:  # The largest ratios tie, as when a chain sticks. If all tie, none matters.
        return log_softmax(log_ratios), np.inf if np.ptp(log_ratios) else 0.0
    return log_weights, float(k) if np.isfinite(k) else np.inf
