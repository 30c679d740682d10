"""Leaving rows out, from posterior draws, by Pareto-smoothed importance sampling."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from bayesreg.common.arrays import Floats, Integers, slices
from bayesreg.common.progress import bar
from bayesreg.errors import BayesregError
from bayesreg.exact.correlation.residuals import given_other_rows
from bayesreg.posterior.empirical import CELLS
from bayesreg.posterior.loo import LeftOut
from bayesreg.posterior.loo.own_effects import OwnEffects
from bayesreg.specification.priors.hyperparameters import Unknowns
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows

_LEAST_DRAWS = 25  # ArviZ fits a tail of five draws or more.
_MOST_CELLS = 20_000_000  # Draws × rows. With many rows each one matters little, so few draws do.
_MOST_DRAWS = 6_000
# Past either this Pareto k or this leverage, a row's own effects are integrated out.
_HEAVY_TAIL, _HIGH_LEVERAGE = 0.5, 0.25


def leave_rows_out(resolved: ResolvedModel, rows: Rows, draws: Unknowns) -> LeftOut:
    """A row that stands for several loses one of them."""
    room = min(_MOST_CELLS // (len(rows) or 1), _MOST_DRAWS)
    draws = _thinned(draws, max(room, 100 if rows.series else 1_000))
    step = len(rows) if rows.series else CELLS // len(draws["w"])  # A series is taken whole.
    few = draws if resolved.is_gaussian else _thinned(draws, 1_000)  # Other cdfs are dear.
    found, leverages = np.empty((3, len(rows))), np.empty(len(rows))
    with bar("Leaving out rows", len(rows)) as advance:
        for some in slices(len(rows), step):
            these = rows.take(some)
            each = resolved.anchored(given_other_rows(resolved, these, draws))
            scores = each.log_probability(these.response).T
            below = given_other_rows(resolved, these, few).cdf(these.response.bounds[1]).T
            found[:, some] = np.transpose(list(map(_reweighted, scores, below)))
            leverages[some] = _leverages(scores, each.eta.T)
            advance(len(these))
    if rows.groups and not rows.series:
        doubtful = np.flatnonzero((found[2] > _HEAVY_TAIL) | (leverages > _HIGH_LEVERAGE))
        _mend(resolved, rows, _thinned(draws, 1_000), doubtful.tolist(), found)
    return LeftOut(*found)


def _leverages(scores: Floats, eta: Floats) -> Floats:
    """From draws (n, S). About its straight line in η, a log likelihood has the variance h²/2."""
    scores, eta = (x - x.mean(axis=1, keepdims=True) for x in (scores, eta))
    straight = np.vecdot(scores, eta) ** 2 / np.maximum(np.vecdot(eta, eta), 1e-300)
    return np.asarray(np.sqrt(2 * np.abs(np.vecdot(scores, scores) - straight) / eta.shape[1]))


def _mend(
    resolved: ResolvedModel, rows: Rows, draws: Unknowns, positions: list[int], found: Floats
) -> None:
    """Score doubtful rows again, each given the other rows of the smallest level that it is in."""
    sizes = np.array([np.bincount(group.codes)[group.codes] for group in rows.groups])
    doubtful = defaultdict[tuple[int, int], list[int]](list)
    for row in positions:
        term = int(sizes[:, row].argmin())
        doubtful[term, rows.groups[term].codes[row]].append(row)
    levels = [np.flatnonzero(rows.groups[term].codes == code) for term, code in doubtful]
    each = zip(
        levels, doubtful.values(), OwnEffects.each(resolved, rows, draws, levels), strict=True
    )
    with bar("Integrating over the levels' effects", len(levels)) as advance:
        for level, chosen, own in each:
            counts = own.response.n_rows
            whole = own.log_probability(counts)
            for row in chosen if own.loadings.size else ():
                is_row = level == row
                terms, eta = map(np.array, zip(*own.nodes(counts - is_row), strict=True))
                alone = replace(own.drawn.take(is_row), eta=eta[..., is_row])
                below = alone.cdf(own.response.bounds[1][is_row])[..., 0]
                cdf = np.sum(softmax(terms, axis=0) * below, axis=0)
                found[:, row] = _reweighted(whole - logsumexp(terms, axis=0), cdf)
            advance()


def leave_groups_out(
    resolved: ResolvedModel, rows: Rows, draws: Unknowns, groups: Sequence[Integers]
) -> LeftOut:
    if resolved.noise.correlation:
        raise BayesregError(
            "Draws can leave out whole groups only if the noise is independent. "
            "Use fit(data).loo(data, leave_out=…)."
        )
    room = _MOST_CELLS // (4 if resolved.is_gaussian else 16) // len(rows)
    draws, found = _thinned(draws, max(room, 500)), []
    with bar("Leaving out groups", len(groups)) as advance:
        for own in OwnEffects.each(resolved, rows, draws, groups):
            log_probability = own.log_probability(own.response.n_rows)
            found.append(_reweighted(log_probability, np.full(1, np.nan)))
            advance()
    return LeftOut(*np.transpose(found))


def _thinned(draws: Unknowns, most: int) -> Unknowns:
    return {name: _evenly(values, most) for name, values in draws.items()}


def _evenly(values: Floats, most: int) -> Floats:
    return values if len(values) <= most else values[np.arange(most) * len(values) // most]


def _reweighted(log_probability: Floats, cdf: Floats) -> tuple[float, float, float]:
    """The elpd, the PIT and Pareto k of what is left out, from draws (S,), and fewer of its cdf."""
    log_weights, k = _smoothed(-log_probability)
    terms, weights = log_weights + log_probability, np.exp(_evenly(log_weights, len(cdf)))
    elpd = terms.max() + np.log(np.exp(terms - terms.max()).sum())
    return elpd, float(np.average(cdf, weights=weights + 1e-300)), k


def _smoothed(log_ratios: Floats) -> tuple[Floats, float]:
    """Normalised log weights, and their Pareto k. That is infinite if it cannot be estimated."""
    from arviz_stats.base import array_stats

    if len(log_ratios) < _LEAST_DRAWS:
        return log_softmax(log_ratios), np.inf
    if np.ptp(log_ratios) < 0.1:  # Such weights have no tail to speak of, and rounding may tie it.
        return log_softmax(log_ratios), 0.0
    try:
        with np.errstate(all="ignore"):
            log_weights, k = array_stats.psislw(-log_ratios)
    except ValueError:  # The largest ratios tie, as when a chain sticks.
        return log_softmax(log_ratios), np.inf
    return log_weights, float(k) if np.isfinite(k) else np.inf
