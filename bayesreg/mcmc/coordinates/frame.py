"""Coordinates for w in which the posterior is round: an origin, a basis, P(θ) and P(θ)μ(θ).

They come from a Gaussian that stands in for each row. That needs only the slope of the sampler's
own log density, so every likelihood has one.

P and Pμ are linear in some multipliers: the precision of each of the system's sds, the entries of
the correlated effects' precision, and a weight for each anchor. The coefficients are called shares.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.sparse import csr_array, diags_array, hstack, tril, vstack
from scipy.sparse.linalg import lsqr

from bayesreg.common.arrays import Floats, Integers
from bayesreg.mcmc.compiled.arithmetic import Entries, Sparsity, filled
from bayesreg.mcmc.compiled.density import LAPLACE, Inputs, Warp, log_density, log_sds_at
from bayesreg.mcmc.coordinates.system import System
from bayesreg.mcmc.internals import Native

_WORK = 40_000  # The multiplications that factoring P may take at every step,
_WORK_BY_COLUMN = 200  # and how many more for each column of a group.
_MOST_SHARES = 200_000  # For rows that each have their own sd.
_MANY_ROWS = 50  # Rows beyond the columns that pin σ to about a tenth.
_WORK_BY_ROW = 50  # A row's own density, its groups and its gradient, in multiplications.
_STEP = 1e-3  # In z, for a row's curvature.
_LEAST_WEIGHT = 1e-100

type _Block = tuple[Integers, str]  # Some fixed columns, and the name of their scale.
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


class StandIns(NamedTuple):
    """Row i is taken to say that cᵢᵀw ~ N(targetᵢ + shiftᵢ, sdᵢ(θ)² / weightᵢ)."""

    weights: Floats  # (n,)
    shifts: Floats  # (n,)

    def improved(self, system: System, theta: Floats, residual: Floats) -> "StandIns":
        """One step towards the mode, from the solution that these stand-ins gave at θ.

        Each data row's slope is matched, and its curvature too if that is safe. Where the density
        is flat or convex, the curvature would send the row far past its own peak. The weight is
        then raised until it does not, which for Student-t noise is the EM step.
        """
        weights, shifts, sds = self.weights.copy(), self.shifts.copy(), system.sds(theta)
        z, laplace, resolved = residual / sds, system.kinds == LAPLACE, system.layout.resolved
        # A Laplace row has no curvature. This weight gives it the right slope, away from its kink.
        weights[laplace] = 1 / np.hypot(1, z[laplace])
        if resolved.is_gaussian:
            return StandIns(weights, shifts)

        density, forms, count = system.likelihood
        state, z = np.append(theta, 1), z[: system.observed]
        own = np.append(forms @ state, log_sds_at(state, system.distinct_sds)[0][:count])
        gradients = (density(np.append(own, z + step))[1] for step in (-_STEP, 0, _STEP))
        before, slope, after = (gradient[len(own) :] for gradient in gradients)
        # Only a row with a noise peaks right at its target.
        to_peak = np.abs(z) + (system.rows.response.censored | (not resolved.likelihood.has_noise))
        with np.errstate(all="ignore"):
            weight = np.fmax((before - after) / (2 * _STEP), np.abs(slope) / to_peak)
            weight = np.maximum(weight, _LEAST_WEIGHT)
            shift = -slope / weight - z
        found = np.flatnonzero(np.isfinite(weight) & np.isfinite(shift))
        weights[found], shifts[found] = weight[found], shift[found] * sds[found]
        return StandIns(weights, shifts)


@dataclass(frozen=True, eq=False)
class Frame:
    """w = origin + basis δ, in the system's order of columns. The basis moves the fixed ones."""

    system: System
    structure: KeptEntries
    origin: Floats  # (M,)
    residual: Floats  # (n,): at the origin.
    basis: Floats  # (P, P)
    log_volume: float  # log |det basis|
    stand_ins: StandIns
    anchors: Anchors

    @property
    def work(self) -> float:
        """Roughly how many multiplications one step takes."""
        system, spacing = self.system, self.system.spacing
        rows = system.fixed_phi.size + _WORK_BY_ROW * len(system.target)
        dense_series = np.sum(np.diff(spacing.bounds) ** 3.0) / 3 if len(spacing.alike) else 0
        return float(rows + 3 * len(self.structure.pattern.updates) + dense_series)

    @cached_property
    def _inputs(self) -> Inputs:
        """Laid out once, for every chain to share."""
        system, fixed = self.system, self.system.fixed_phi @ self.basis
        return Inputs(
            Warp.identity(system.layout.size),
            np.empty(0),
            system.likelihood.density.address,
            system.likelihood.forms,
            system.likelihood.sds,
            np.array(system.layout.entry_priors, dtype=float).reshape(-1, 5),
            system.distinct_sds,
            system.counts,
            system.which_sd,
            system.kinds[system.observed :],
            system.effects,
            self.anchors.forms(system),
            self.residual,
            fixed,
            Entries.of(system.sparse),
            Entries.of(self._shares(fixed)),
            self.structure.pattern,
            np.array([system.constant, self.log_volume]),
        )

    def _shares(self, fixed: Floats) -> csr_array:
        """The matrix from the multipliers to the pattern's entries."""
        system, structure, (weights, shifts) = self.system, self.structure, self.stand_ins
        dense = np.column_stack([fixed, self.residual + shifts])
        weighted = [diags_array(np.sqrt(weights)) @ matrix for matrix in (system.sparse, dense)]
        places, _, first, second, entry = system.effects
        single = np.ones(len(dense), dtype=bool)
        single[first] = False
        single[: system.observed] = not structure.anchored
        first_anchor = len(system.counts) + places.size

        rows, left, right = ([each[some] for each in weighted] for some in (single, first, second))
        found = [_products(structure, rows, rows, system.which_sd[single])]
        if len(entry):
            found.append(_products(structure, left, right, len(system.counts) + entry))
        for number, theta in enumerate(self.anchors.thetas, first_anchor):
            rows = [system.whitened(matrix, theta)[: system.observed] for matrix in weighted]
            found.append(_products(structure, rows, rows, np.full(system.observed, number)))

        values, entries, multipliers = map(np.concatenate, zip(*found, strict=True))
        shape = len(structure.pattern.rows), first_anchor + len(self.anchors.thetas)
        return csr_array((values, (entries, multipliers)), shape)

    def density(self, warp: Warp) -> Native:
        """The density in these coordinates, for one thread."""
        point = np.empty(self.system.layout.size + len(self.origin) + 1)
        return Native(log_density, self._inputs._replace(warp=warp, point=point))

    def named(self, points: Floats) -> dict[str, Floats]:
        """Points (θ, δ), of shape (..., S + M), as the model's own variables."""
        system, grouped = self.system, len(self.system.level)
        theta, delta = np.split(points, [system.layout.size], axis=-1)
        w = np.empty(delta.shape)
        w[..., system.columns[:grouped]] = delta[..., :grouped]
        w[..., system.columns[grouped:]] = delta[..., grouped:] @ self.basis.T
        w += self.origin[np.argsort(system.columns)]
        return {"w": w, **system.layout.named(theta)}


def frame_at(system: System, structure: KeptEntries, theta: Floats, stand_ins: StandIns) -> Frame:
    """Solve the rows' stand-ins at θ."""
    root, grouped = np.sqrt(stand_ins.weights), len(system.level)
    fixed, sparse = (system.whitened(m, theta, root) for m in (system.fixed_phi, system.sparse))
    basis, image, log_volume = _axes(system, fixed, "sigma")
    lengths = np.sqrt((sparse * sparse).sum(axis=0))
    unit = sparse @ diags_array(1 / lengths, shape=(grouped, grouped))
    both = hstack([unit, csr_array(image)], format="csr") if grouped else None
    origin, residual = np.zeros(len(system.columns)), system.target
    for _ in range(3):  # An ill-conditioned basis needs refinement to come near the mean.
        white = system.whitened((residual + stand_ins.shifts)[:, None], theta, root)[:, 0]
        step = lsqr(both, white, iter_lim=300)[0] if grouped else white @ image
        origin += np.append(step[:grouped] / lengths, basis @ step[grouped:])
        residual = system.target - system.sparse @ origin[:grouped]
        residual -= system.fixed_phi @ origin[grouped:]
    if not structure.full and (blocks := _shrinking(system)):
        basis, log_volume = _axes_by_block(system, fixed, blocks)
    anchors = Anchors(theta[None][: int(structure.anchored)], np.empty((0, len(theta))))
    return Frame(system, structure, origin, residual, basis, log_volume, stand_ins, anchors)


def _axes(system: System, columns: Floats, scale: str) -> tuple[Floats, Floats, float]:
    """A basis for some columns, its orthonormal image, and log |det basis|.

    The image stays orthogonal when the rows whose sd goes with that scale are rescaled.
    """
    loadings = system.distinct_sds.log_scale[:, system.layout.places(scale)].sum(axis=1)
    lengths = np.linalg.norm(columns, axis=0)
    unit = columns / lengths
    # With the heavy rows first and the columns pivoted, light rows keep their digits.
    order = np.argsort(-np.abs(unit).max(axis=1, initial=0), kind="stable")
    image = np.empty_like(unit)
    image[order], triangle, pivots = qr(unit[order], mode="economic", pivoting=True)
    rotation = np.linalg.eigh(image.T @ (loadings[system.which_sd, None] * image)).eigenvectors
    basis = np.empty_like(rotation)
    basis[pivots] = solve_triangular(triangle, rotation) / lengths[pivots, None]
    return basis, image @ rotation, -np.log(np.abs(np.diag(triangle)) * lengths).sum()


def _shrinking(system: System) -> list[_Block]:
    """The sets of fixed columns whose prior can close in on its own."""
    layout, fixed = system.layout, system.columns[len(system.level) :]
    sets = [(block.columns, block.scale.name) for block in layout.resolved.learned]
    sets += [(one, "sigma") for block in layout.horseshoes for one in block.columns[:, None]]
    placed = ((np.flatnonzero(np.isin(fixed, columns)), name) for columns, name in sets)
    return [(places, name) for places, name in placed if len(places)]


def _axes_by_block(system: System, scaled: Floats, blocks: list[_Block]) -> tuple[Floats, float]:
    """Each axis moves one shrinking block at most, so a diagonal P can follow all their funnels.

    The other columns move along with it, to make up for it as far as they can.
    """
    basis = np.zeros((scaled.shape[1], scaled.shape[1]))
    steady = np.setdiff1d(np.arange(len(basis)), np.concatenate([columns for columns, _ in blocks]))
    first, image, log_volume = _axes(system, scaled[:, steady], "sigma")
    basis[np.ix_(steady, steady)] = first
    for columns, scale in blocks:
        shared = image.T @ scaled[:, columns]
        own, _, own_volume = _axes(system, scaled[:, columns] - image @ shared, scale)
        basis[np.ix_(columns, columns)], basis[np.ix_(steady, columns)] = own, -first @ shared @ own
        log_volume += own_volume
    return basis, log_volume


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
