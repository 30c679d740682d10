"""Exact prediction of rows that were left out one at a time.

Given θ, removing a row with leverage h inflates its residual and its variance by 1/(1 − h).
Over θ, 1/p(tᵢ | t₋ᵢ) = E[1/p(tᵢ | t₋ᵢ, θ) | t]. That needs no refit, but rows whose removal moves θ
off the points, or whose 1 − h has cancelled, get one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import pi
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from bayesreg.common.arrays import Flags, Floats, Integers
from bayesreg.common.progress import bar
from bayesreg.errors import ImproperPosterior
from bayesreg.exact.correlation.forecast import components_for, fitted_neighbours, foreseen_moments
from bayesreg.exact.correlation.neighbours import Neighbours
from bayesreg.exact.mixture import Mixture
from bayesreg.exact.solution import Solution, at_theta, check_proper, solve
from bayesreg.exact.solvers.components import Components
from bayesreg.exact.solvers.noise import noise_sd
from bayesreg.exact.summary.summary import Summary, summarise
from bayesreg.specification.rows import Rows

SECONDS = 3.0  # Past about this much work, fewer points serve.


class LeftOut(NamedTuple):
    """For each row, from the other rows: log p(tᵢ), and P(a new tᵢ ≤ tᵢ)."""

    log_density: Floats
    pit: Floats


def leave_one_out(solution: Solution, rows: Rows, chosen: Integers | None = None) -> LeftOut:
    """Leave out each of the `chosen` rows in turn; by default, every row."""
    positions = np.arange(len(rows)) if chosen is None else chosen
    asked, resolved = rows if chosen is None else rows.take(chosen), solution.resolved

    def independently(means: Floats, variances: Floats, some: slice) -> Floats:
        these = asked.take(some)
        noise = noise_sd(resolved, these.noise_phi, parts.points) ** 2
        noise = noise if these.weights is None else noise / these.weights
        return _from_points(solution, parts, these.less_offset, (means, variances, noise))

    if rows.series and len(asked):
        # Given its neighbours, a row is an independent observation of another function of w.
        neighbours = Neighbours.among(resolved, rows, positions)
        parts = components_for(solution, neighbours)
        found = _from_points(
            solution, parts, asked.less_offset, foreseen_moments(parts, neighbours)
        )
    else:
        parts = solution.components_for(len(asked), SECONDS)
        found = Mixture(solution, asked.phi).over_components(parts, independently)
    log_density, pit, doubtful = found
    flagged = np.flatnonzero(doubtful)
    refitted = refits(
        solution, _singled_out(rows, positions[flagged]), list(positions[flagged, None])
    )
    for place, without in zip(flagged, refitted, strict=True):
        log_density[place], pit[place] = -np.inf, np.nan
        if without:
            log_density[place] = solution.log_integral - without.log_integral
            pit[place] = _chance_below(without, asked.take(place[None]))
    return LeftOut(log_density, np.minimum(pit, 1))


def _singled_out(rows: Rows, positions: Integers) -> Rows:
    """Rows in which those at some positions count once. Their other copies go to the end."""
    if (counts := rows.response.counts) is None:
        return rows
    several = positions[counts[positions] > 1]
    counts = np.r_[np.where(np.isin(np.arange(len(rows)), several), 1, counts), counts[several] - 1]
    rows = rows.take(np.r_[: len(rows), several])
    return replace(rows, response=replace(rows.response, counts=counts))


def _from_points(
    solution: Solution, parts: Components, target: Floats, moments: Sequence[Floats] | Floats
) -> Floats:
    """The log density, the PIT and whether they are doubtful, (3, n).

    `moments` are the curve's means and variances and the noise's variances, each (K, n).
    """
    means, variances, noise = moments
    unexplained = 1 - variances / noise
    variance = noise / np.maximum(unexplained, 1e-12)
    scores = (target - means) * np.sqrt(variance) / noise
    each = -(np.log(2 * pi * variance) + scores**2) / 2
    log_density, shares, doubtful = reweighted(solution, parts, each)
    doubtful |= (shares / np.maximum(unexplained, 1e-16)).sum(axis=0) > 1e5
    if len(parts.weights) > 1 and parts is solution.whole:
        # Without a gross outlier, θ may have a mode that no point is near.
        doubtful |= parts.weights @ scores**2 > max(50, solution.summary.rows / 20)
    return np.array([log_density, (shares * ndtr(scores)).sum(axis=0), doubtful])


def _chance_below(solution: Solution, row: Rows) -> float:
    """P(a new observation ≤ the row's response)."""
    if row.series is None:
        return float(Mixture(solution, row.phi).with_noise(row).cdf(row.less_offset)[0])
    neighbours = fitted_neighbours(solution, row)
    parts = components_for(solution, neighbours)
    means, variances, noise = foreseen_moments(parts, neighbours)[..., 0]
    return float(parts.weights @ ndtr((row.less_offset - means) / np.sqrt(variances + noise)))


def reweighted(
    solution: Solution, parts: Components, log_densities: Floats
) -> tuple[Floats, Floats, Flags]:
    """Integrate θ out of log p(left out | the rest, θ), (K, n).

    Gives log p(left out | the rest) (n,), the points' weights without it (K, n), and where those
    cannot be trusted (n,).
    """
    with np.errstate(divide="ignore"):
        terms = np.log(parts.weights)[:, None] - log_densities
    top = terms.max(axis=0)
    shares = np.exp(terms - top)
    total = shares.sum(axis=0)
    shares /= total
    rule, whole = solution.rule, parts is solution.whole
    doubtful = np.zeros(len(total), dtype=bool)
    if whole and rule.deterministic:
        doubtful = rule.edge @ shares > rule.edge_limit
    else:  # The mean square of the change in the weights, whose inverse is the share still in use.
        doubtful = (shares**2 / np.maximum(parts.weights, 1e-300)[:, None]).sum(axis=0) > (
            20 if whole else 3
        )
    return -top - np.log(total), shares, doubtful


def refits(
    solution: Solution, rows: Rows, left_out: Sequence[Integers]
) -> Iterator[Solution | None]:
    """The posterior without each set of row positions in turn; None where it is improper."""
    if not left_out:
        return
    every = np.concatenate(left_out)
    others = summarise(rows.take(np.setdiff1d(np.arange(len(rows)), every)))
    with bar("Refitting", len(left_out)) as advance:
        for positions in left_out:
            summary = others.merged(summarise(rows.take(np.setdiff1d(every, positions))))
            try:
                yield _solved_alike(solution, summary)
            except ImproperPosterior:
                yield None
            advance()


def _solved_alike(solution: Solution, summary: Summary) -> Solution:
    """The posterior of other rows, in which θ stays held if it was."""
    if solution.tails is not None:
        return solve(summary, solution.resolved)
    check_proper(summary, solution.resolved)
    return at_theta(summary, solution.resolved, solution.points[0])
