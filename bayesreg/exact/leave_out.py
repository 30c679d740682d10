"""Exact prediction of rows that were left out, one at a time or in groups.

Given θ, removing a row with leverage h inflates its residual and its variance by 1/(1 − h), and
removing a group by (I − H)⁻¹, where H is its block of the hat matrix. Over θ,
1/p(tᵢ | t₋ᵢ) = E[1/p(tᵢ | t₋ᵢ, θ) | t]. That needs no refit, but rows whose removal moves θ off the
points, or whose 1 − h has cancelled, get one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import pi
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr

from bayesreg.common.arrays import Flags, Floats, Integers, slices
from bayesreg.common.progress import bar
from bayesreg.common.validation import check_count
from bayesreg.errors import ImproperPosterior
from bayesreg.exact.correlation.forecast import Forecast, Neighbours
from bayesreg.exact.mixture import Mixture
from bayesreg.exact.solution import Solution, solve
from bayesreg.exact.solvers.base import Components
from bayesreg.exact.solvers.levels import places_within
from bayesreg.exact.summary.summary import summarise
from bayesreg.specification.rows import Rows

MAX_REFITS = 300
_SECONDS = 3.0  # Past about this much work, fewer points serve.
_NUMBERS = 2_000_000  # The most in one array of work.


def leave_one_out(solution: Solution, rows: Rows, chosen: Integers | None = None) -> Floats:
    """For each `chosen` row, or every row, from the others: log p(tᵢ) and P(a new tᵢ ≤ tᵢ)."""
    positions = np.arange(len(rows)) if chosen is None else chosen
    asked, resolved = rows if chosen is None else rows.take(chosen), solution.resolved

    def independently(means: Floats, variances: Floats, some: slice) -> Floats:
        these = asked.take(some)
        noise = resolved.noise_sd(these.noise_phi, parts.points) ** 2
        noise = noise if these.weights is None else noise / these.weights
        return _from_points(solution, parts, these.less_offset, (means, variances, noise))

    if rows.series and len(asked):
        # Given its neighbours, a row is an independent observation of another function of w.
        forecast = Forecast(solution, Neighbours.among(resolved, rows, positions))
        found = _from_points(solution, forecast.parts, asked.less_offset, forecast.moments())
    else:
        parts = solution.components_for(len(asked), _SECONDS)
        found = Mixture(solution, asked.phi).over_components(parts, independently)
    log_density, pit, doubtful = found
    flagged = np.flatnonzero(doubtful)
    refits = _refits(solution, _singled_out(rows, positions[flagged]), [*positions[flagged, None]])
    for place, (log_density[place], without) in zip(flagged, refits, strict=True):
        pit[place] = _chance_below(without, asked.take(place[None])) if without else np.nan
    return np.array([log_density, np.minimum(pit, 1)])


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
    log_density, shares, doubtful = _reweighted(solution, parts, each, 1e5 * unexplained)
    if len(parts.weights) > 1 and parts is solution.whole:
        # Without a gross outlier, θ may have a mode that no point is near.
        doubtful |= parts.weights @ scores**2 > max(50, solution.summary.rows / 20)
    return np.array([log_density, (shares * ndtr(scores)).sum(axis=0), doubtful])


def _chance_below(solution: Solution, row: Rows) -> float:
    """P(a new observation ≤ the row's response)."""
    if row.series is None:
        return float(Mixture(solution, row.phi).with_noise(row).cdf(row.less_offset)[0])
    forecast = Forecast.of(solution, row)
    means, variances, noise = forecast.moments()[..., 0]
    scores = (row.less_offset - means) / np.sqrt(variances + noise)
    return float(forecast.parts.weights @ ndtr(scores))


def leave_groups_out(solution: Solution, rows: Rows, groups: Sequence[Integers]) -> Floats:
    """log p(a group's responses | the other groups'), for each group of row positions."""
    log_density, doubtful = np.empty(len(groups)), np.ones(len(groups), dtype=bool)
    if not solution.resolved.noise.correlation:
        parts = solution.components_for(20 * len(groups) + len(rows), _SECONDS)
        each, least = _at_points(parts, rows, groups)
        log_density[:], _, doubtful = _reweighted(solution, parts, each, 1e7 * least)
    flagged = np.flatnonzero(doubtful).tolist()
    remedy = "Leave out larger groups, or single rows."
    check_count(len(flagged), MAX_REFITS, "groups that need a refit to be left out", remedy)
    log_density[flagged] = [x for x, _ in _refits(solution, rows, [groups[k] for k in flagged])]
    return log_density


class _EqualGroups(NamedTuple):
    """G groups of n rows each: reduced, or with varying noise the groups' own."""

    numbers: Integers  # (G,): which groups they are.
    matrix: csr_array  # (G n, M), for u. The row weights are in it, and in the target.
    target: Floats  # (G, n)
    noise_phi: Floats | None  # (G n, its columns)
    counts: Floats  # (G, n): how many observations each row stands for.


def _at_points(parts: Components, rows: Rows, groups: Sequence[Integers]) -> Floats:
    """log p(a group | the other rows, θ), and the least eigenvalue of its I − H: (2, K, G)."""
    solver, found = parts.solver, np.empty((2, len(parts.weights), len(groups)))
    blocks = list(_blocks(parts, rows, groups))
    with solver.threads(), bar("Leaving out groups", found[0].size) as advance:
        for some, given in parts.conditionals():
            for block in blocks:
                means, roots = given.roots(block.matrix, block.target.shape[1])
                sd = solver.resolved.noise_sd(block.noise_phi, parts.points[some])
                found[:, some, block.numbers] = _given_the_rest(block, means, roots, sd)
                advance(len(means) * len(block.numbers))
    if rows.weights is not None:
        logs = np.log(rows.weights) * rows.response.n_rows
        found[0] += [logs[group].sum() / 2 for group in groups]
    return found


def _blocks(parts: Components, rows: Rows, groups: Sequence[Integers]) -> Iterator[_EqualGroups]:
    """The groups sorted by size, in sets small enough to work on at a batch of points."""
    solver, counts = parts.solver, rows.response.n_rows
    whole = csr_array(solver.resolved.projected(rows.phi))
    points = min(solver.batch, len(parts.points))
    roots = np.sqrt(counts if rows.weights is None else counts * rows.weights)
    lengths, width = np.array([len(group) for group in groups]), whole.shape[1]
    for length in np.unique(lengths):
        numbers = np.flatnonzero(lengths == length)
        positions = np.array([groups[number] for number in numbers.tolist()])
        columns, stacks = _narrowed(whole[positions.ravel()], length)
        stacks = roots[positions, None] * np.dstack([stacks, rows.less_offset[positions]])
        shares = counts[positions]
        if rows.noise_phi is None:
            stacks = np.linalg.qr(stacks, mode="r")
            shares = np.tile(shares.sum(axis=1, keepdims=True) / stacks.shape[1], stacks.shape[1])
        size, touched = stacks.shape[1], columns.shape[1]
        step = _NUMBERS // (points * size * (size + touched + solver.dense_columns))
        for some in slices(len(numbers), step):
            values = stacks[some, :, :-1].reshape(len(numbers[some]) * size, touched)
            places = np.repeat(columns[some], size, axis=0)
            entries = values[values != 0], (np.nonzero(values)[0], places[values != 0])
            yield _EqualGroups(
                numbers[some],
                csr_array(entries, shape=(len(values), width)),
                stacks[some, :, -1],
                None if rows.noise_phi is None else rows.noise_phi[positions[some].ravel()],
                shares[some],
            )


def _narrowed(matrix: csr_array, length: int) -> tuple[Integers, Floats]:
    """For G runs of n rows: the columns (G, k) that each uses, and its values there (G, n, k)."""
    entries = matrix.tocoo()
    runs, rows = np.divmod(entries.row, length)
    places = places_within(runs, entries.col)
    columns = np.zeros((matrix.shape[0] // length, places.max(initial=0) + 1), dtype=int)
    values = np.zeros((len(columns), length, columns.shape[1]))
    columns[runs, places], values[runs, rows, places] = entries.col, entries.data
    return columns, values


def _given_the_rest(block: _EqualGroups, means: Floats, roots: Floats, sd: Floats) -> Floats:
    """`_at_points` for one set of groups, as if every row weight were 1."""
    shape = len(means), *block.target.shape
    sd = np.broadcast_to(sd, means.shape).reshape(shape)
    roots = roots.reshape(*shape, -1) / sd[..., None]
    values, vectors = np.linalg.eigh(np.eye(shape[-1]) - roots @ roots.mT)
    turned = np.vecmat((block.target - means.reshape(shape)) / sd, vectors)
    kept = np.maximum(values, 1e-16)
    doubled = block.counts * np.log(2 * pi * sd**2) + turned**2 / kept - np.log(kept)
    return np.array([-doubled.sum(axis=-1) / 2, values[..., 0]])


def _reweighted(
    solution: Solution, parts: Components, log_densities: Floats, margins: Floats
) -> tuple[Floats, Floats, Flags]:
    """Integrate θ out of log p(left out | the rest, θ), (K, n).

    `margins` (K, n) are 1 − h over the least that keeps enough digits. Gives
    log p(left out | the rest) (n,), the points' weights without it (K, n), and where those cannot
    be trusted (n,).
    """
    terms = np.log(parts.weights)[:, None] - log_densities
    top = terms.max(axis=0)
    shares = np.exp(terms - top)
    total = shares.sum(axis=0)
    shares /= total
    rule, whole = solution.rule, parts is solution.whole
    if whole and rule.edge is not None:
        moved = rule.edge @ shares > rule.edge_limit
    else:  # The mean square of the change in the weights, whose inverse is the share still in use.
        moved = (1 / parts.weights) @ shares**2 > (20 if whole else 3)
    cancelled = (shares / np.maximum(margins, 1e-11)).sum(axis=0) > 1
    return -top - np.log(total), shares, moved | cancelled


def _refits(
    solution: Solution, rows: Rows, left_out: Sequence[Integers]
) -> Iterator[tuple[float, Solution | None]]:
    """For each set of row positions: its log density, and the posterior without it if proper."""
    if not left_out:
        return
    every, resolved = np.concatenate(left_out), solution.resolved
    others = summarise(rows.take(np.setdiff1d(np.arange(len(rows)), every)))
    with bar("Refitting", len(left_out)) as advance:
        for positions in left_out:
            summary = others.merged(summarise(rows.take(np.setdiff1d(every, positions))))
            try:
                without = solve(summary, resolved)
                yield solution.log_integral - without.log_integral, without
            except ImproperPosterior:
                yield -np.inf, None
            advance()
