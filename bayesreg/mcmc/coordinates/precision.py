"""P(θ) and P(θ)μ(θ), the sampler's approximation to the posterior of δ given θ.

Both are linear in some multipliers: the precision of each of the system's sds, the entries of
the correlated effects' precision, and a weight for each anchor. This module finds the coefficients,
which it calls shares, and chooses which entries of P to keep.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array, diags_array, hstack, tril, vstack

from bayesreg.common.arrays import Floats, Integers
from bayesreg.mcmc.compiled.arithmetic import Sparsity, filled
from bayesreg.mcmc.coordinates.system import System

_WORK = 40_000  # The multiplications that factoring P may take at every step,
_WORK_BY_COLUMN = 200  # and how many more for each column of a group.
_MOST_SHARES = 200_000  # For rows that each have their own sd.
_MANY_ROWS = 50  # Rows beyond the columns that pin σ to about a tenth.

type _Split = Sequence[Any]  # The groups' sparse columns, and the fixed ones beside the residual.


class KeptEntries(NamedTuple):
    """Which entries of P are kept, and whether the data's share is taken from anchors."""

    pattern: Sparsity
    full: bool  # Otherwise only the diagonal is kept, and each level's own block.
    anchored: bool


class Anchors(NamedTuple):
    """Values of θ at which the data's share of P is computed exactly.

    Between them it is Σₖ softmax(nearness)ₖ exp(trendₖ) shareₖ, where both are linear in θ.
    """

    thetas: Floats  # (A, S)
    metric: Floats  # (C, S): distances between anchors are the lengths of metric @ difference.

    def forms(self, system: System) -> Floats:
        """Nearness and trend, (2, A, S + 1)."""
        places = self.thetas @ self.metric.T
        nearness = np.column_stack([places @ self.metric, -np.sum(places**2, axis=1) / 2])
        slopes = -2 * np.reshape([_noise_slope(system, x) for x in self.thetas], self.thetas.shape)
        trend = np.column_stack([slopes, -np.sum(slopes * self.thetas, axis=1)])
        return np.array([nearness, trend])


def _noise_slope(system: System, theta: Floats, step: float = 1e-4) -> Floats:
    """The gradient of log det R / 2N, the mean log sd of the data's innovations."""

    def mean_log_sd(at: Floats) -> float:
        mean = np.log(system.sds(at)[: system.observed]).mean()
        if system.correlated:
            mean += system.decorrelated(np.empty((system.correlated, 0)), at)[1] / system.correlated
        return float(mean)

    slope, here = np.zeros(len(theta)), mean_log_sd(theta)
    for entry in system.layout.shared_places:
        slope[entry] = (mean_log_sd(theta + step * (np.arange(len(theta)) == entry)) - here) / step
    return slope


def structure_of(system: System) -> KeptEntries:
    """All of P if that is needed and cheap. One basis makes P diagonal along one direction in θ."""
    layout, grouped, size = system.layout, len(system.level), len(system.columns)
    moving = layout.size - len(layout.places_of(*layout.resolved.likelihood.hyperparameters))
    if layout.resolved.noise.sigma and len(system.rows) >= size + _MANY_ROWS:
        moving -= 1

    lower, most_work = None, _WORK + _WORK_BY_COLUMN * grouped
    needed = grouped or moving > 1 or layout.resolved.noise.shape_parameters
    if needed and system.fixed_phi.shape[1] ** 3 / 6 < most_work:
        lower = filled(_links(system), most_work)
    full = lower is not None
    if not full:
        by_level = csr_array((np.ones(grouped), (np.arange(grouped), system.level)), (size, size))
        lower = tril(by_level @ by_level.T, -1)

    width, sds = system.fixed_phi.shape[1] + 1, len(np.unique(system.which_sd[: system.observed]))
    shares = sds * (width**2 / 2 if full else 2 * width)
    anchored = bool(system.correlated or (layout.resolved.noise.varying and shares > _MOST_SHARES))
    return KeptEntries(Sparsity.of(lower), full, anchored)


def _links(system: System) -> csr_array:
    """Which columns meet in some row, some level's effects or some series. Plain ones meet all."""
    unit, bounds = np.arange(len(system.target)), system.spacing.bounds
    unit[: system.correlated] = np.repeat(bounds[:-1], np.diff(bounds))
    np.minimum.at(unit, system.effects.first, system.effects.second)
    entries = system.sparse.tocoo()
    touched = csr_array((np.ones(entries.nnz), (unit[entries.row], entries.col)), entries.shape)
    grouped, fixed = len(system.level), system.fixed_phi.shape[1]
    above = hstack([touched.T @ touched, csr_array((grouped, fixed))])
    return vstack([above, csr_array(np.ones((fixed, grouped + fixed)))], format="csr")


def shares(
    system: System, structure: KeptEntries, dense: Floats, root_weights: Floats, anchors: Anchors
) -> coo_array:
    """The matrix from the multipliers to the pattern's entries.

    `dense` (n, P + 1) has the fixed columns in the frame's basis, and the residual at its origin.
    """
    weighted = [diags_array(root_weights) @ matrix for matrix in (system.sparse, dense)]
    places, _, first, second, entry = system.effects
    single = np.ones(len(dense), dtype=bool)
    single[first] = False
    single[: system.observed] = not structure.anchored
    first_anchor = len(system.counts) + places.size

    rows, left, right = ([matrix[some] for matrix in weighted] for some in (single, first, second))
    found = [_products(structure, rows, rows, system.which_sd[single])]
    if len(entry):
        found.append(_products(structure, left, right, len(system.counts) + entry))
    for number, theta in enumerate(anchors.thetas, first_anchor):
        rows = [system.whitened(matrix, theta)[: system.observed] for matrix in weighted]
        found.append(_products(structure, rows, rows, np.full(system.observed, number)))

    values, entries, multipliers = map(np.concatenate, zip(*found, strict=True))
    shape = len(structure.pattern.rows), first_anchor + len(anchors.thetas)
    return csr_array((values, (entries, multipliers)), shape).tocoo()


def _products(
    structure: KeptEntries, left: _Split, right: _Split, multiplier: Integers
) -> tuple[Floats, Integers, Integers]:
    """Σ leftᵢ rightᵢᵀ over the rows of each multiplier: values, their entries and multipliers."""
    (left_sparse, left_dense), (right_sparse, right_dense) = left, right
    (count, grouped), width = left_sparse.shape, left_dense.shape[1]
    size = grouped + width - 1

    # A group's column gets a copy for each multiplier, so that one product keeps them apart.
    entries = left_sparse.tocoo()
    keys, copy = np.unique(multiplier[entries.row] * size + entries.col, return_inverse=True)
    copies = csr_array((entries.data, (copy, entries.row)), (len(keys), count))
    sums = hstack([copies @ right_sparse, csr_array(copies @ right_dense)]).tocoo()
    found = [(sums.data, sums.col, keys[sums.row] % size, keys[sums.row] // size)]

    kept = np.triu(np.ones((width - 1, width))) if structure.full else np.eye(width - 1, width)
    kept[:, -1] = 1
    first, second = np.nonzero(kept)
    order = np.argsort(multiplier, kind="stable")
    numbers, starts = np.unique(multiplier[order], return_index=True)
    for number, some in zip(numbers, np.split(order, starts[1:]), strict=False):
        if structure.full:
            values = (left_dense[some].T @ right_dense[some])[first, second]
        else:
            values = np.sum(left_dense[some][:, first] * right_dense[some][:, second], axis=0)
        found.append((values, grouped + second, grouped + first, np.full(len(first), number)))

    values, rows, columns, multipliers = map(np.concatenate, zip(*found, strict=True))
    places = structure.pattern.find(rows, columns)
    wanted = (places >= 0) & (values != 0)
    return values[wanted], places[wanted], multipliers[wanted]
