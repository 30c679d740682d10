"""Exact leave-one-out prediction.

Given the scales, removing a row with leverage h inflates its residual and its variance by
1/(1 − h). Over the scales, 1/p(tᵢ | t₋ᵢ) = E[1/p(tᵢ | t₋ᵢ, scales) | t]. That needs no refit, but
a row whose removal moves the scales off the nodes, or whose 1 − h has cancelled, gets one.
"""

from math import pi
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from bayesreg.common.arrays import Floats, Integers
from bayesreg.common.threads import by_blocks
from bayesreg.errors import ImproperPosterior
from bayesreg.exact.mixture import Components, Mixture
from bayesreg.exact.posterior import Posterior, solve
from bayesreg.exact.summary import Summary, summarise
from bayesreg.specification.rows import Rows


class LeftOut(NamedTuple):
    """For each row, from the other rows: log p(tᵢ), and P(a new tᵢ ≤ tᵢ)."""

    log_density: Floats
    pit: Floats


def leave_one_out(posterior: Posterior, rows: Rows, chosen: Integers | None = None) -> LeftOut:
    """Leave out each of the `chosen` rows in turn; by default, every row."""
    asked = rows if chosen is None else rows.take(chosen)
    curve = Mixture(posterior, asked.phi)
    parts = Components(posterior, least=1e-14 if posterior.rule else 0)
    outer, allowed = (1e-9, 1e-4) if posterior.rule else (1e-13, 1e-8)
    edge = parts.weights < outer
    if posterior.rule:
        edge |= np.concatenate([np.full(len(m), p.share < 1e-7) for p, m, _ in parts.slices])

    def from_nodes(these: slice) -> Floats:
        means, variances = curve.components(parts, these)
        noise = parts.scales["sigma"][:, None] ** 2 / (
            1 if asked.weights is None else asked.weights[these]
        )
        unexplained = 1 - variances / noise
        variance = noise / np.maximum(unexplained, 1e-12)
        scores = (asked.target[these] - means) * np.sqrt(variance) / noise
        terms = np.log(parts.weights)[:, None] + (np.log(2 * pi * variance) + scores**2) / 2
        top = terms.max(axis=0)
        shares = np.exp(terms - top)
        total = shares.sum(axis=0)
        shares /= total
        doubtful = (edge @ shares > allowed) | (
            (shares / np.maximum(unexplained, 1e-16)).sum(axis=0) > 1e5
        )
        if len(parts.weights) > 1:
            doubtful |= parts.weights @ scores**2 > 50
        return np.array([-top - np.log(total), (shares * ndtr(scores)).sum(axis=0), doubtful])

    log_density, pit, doubtful = by_blocks(from_nodes, len(asked), len(parts.weights))
    if (flagged := np.flatnonzero(doubtful)).size:
        positions = flagged if chosen is None else chosen[flagged]
        others = np.ones(len(rows), dtype=bool)
        others[positions] = False
        refits = _refits(posterior, summarise(rows.take(others)), rows.take(positions))
        log_density[flagged], pit[flagged] = np.transpose(refits)
    return LeftOut(log_density, np.minimum(pit, 1))


def _refits(posterior: Posterior, others: Summary, rows: Rows) -> list[tuple[float, float]]:
    """Leave out each of `rows` in turn. Halving shares the work of summarising the rest."""
    if len(rows) > 1:
        first, second = rows.take(slice(len(rows) // 2)), rows.take(slice(len(rows) // 2, None))
        return [
            *_refits(posterior, others.merged(summarise(second)), first),
            *_refits(posterior, others.merged(summarise(first)), second),
        ]
    try:
        without = solve(others, posterior.priors)
    except ImproperPosterior:
        return [(-np.inf, np.nan)]  # The other rows predict nothing here.
    pit = Mixture(without, rows.phi).with_noise(rows.weights).cdf(rows.target)
    return [(posterior.log_integral - without.log_integral, pit[0])]
