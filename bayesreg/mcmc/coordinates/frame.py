"""Coordinates for w in which the posterior is round, at one value of the other unknowns.

They come from a Gaussian that stands in for each row. That needs only the slope of the sampler's
own log density, so every likelihood has one.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.sparse import diags_array
from scipy.sparse.linalg import LinearOperator, lsqr

from bayesreg.common.arrays import Floats, Integers
from bayesreg.mcmc.compiled.arithmetic import Entries
from bayesreg.mcmc.compiled.density import LAPLACE, Inputs, Warp, log_density
from bayesreg.mcmc.coordinates.precision import Anchors, KeptEntries, shares
from bayesreg.mcmc.coordinates.system import System
from bayesreg.mcmc.internals import Native

_WORK_BY_ROW = 50  # A row's own density, its groups and its gradient, in multiplications.
_STEP = 1e-3  # In z, for a row's curvature.
_LEAST_WEIGHT = 1e-100

type _Block = tuple[Integers, str]  # Some fixed columns, and the name of their scale.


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
        own = np.append(forms @ state, system.distinct_sds.logs(state)[:count])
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
        system, (weights, shifts) = self.system, self.stand_ins
        fixed = system.fixed_phi @ self.basis
        dense = np.column_stack([fixed, self.residual + shifts])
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
            Entries.of(shares(system, self.structure, dense, np.sqrt(weights), self.anchors)),
            self.structure.pattern,
            np.array([system.constant, self.log_volume]),
        )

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
    transposed = unit.T
    both = LinearOperator(
        (len(root), len(system.columns)),
        lambda step: unit @ step[:grouped] + image @ step[grouped:],
        lambda white: np.append(transposed @ white, white @ image),
        dtype=float,
    )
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
