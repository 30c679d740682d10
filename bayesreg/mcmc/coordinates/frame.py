"""Coordinates for w in which the posterior is round, at one value of the other unknowns."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.sparse import diags_array
from scipy.sparse.linalg import LinearOperator, lsqr

from bayesreg.common.arrays import Floats, Integers
from bayesreg.mcmc.compiled.density import Inputs, Warp, log_density
from bayesreg.mcmc.compiled.priors import Effects
from bayesreg.mcmc.compiled.sparse import Entries
from bayesreg.mcmc.coordinates.precision import Anchors, KeptEntries, shares
from bayesreg.mcmc.coordinates.stand_ins import StandIns
from bayesreg.mcmc.coordinates.system import System
from bayesreg.mcmc.internals import Native

_WORK_BY_ROW = 50  # A row's own density, its groups and its gradient, in multiplications.


@dataclass(frozen=True, eq=False)
class RoundCoordinates:
    """w = origin + basis δ, in the system's order of columns. The basis moves the fixed ones."""

    system: System
    structure: KeptEntries
    origin: Floats  # (M,)
    basis: Floats  # (P, P)
    log_volume: float  # log |det basis|
    stand_ins: StandIns
    anchors: Anchors

    @cached_property
    def residual(self) -> Floats:
        return self.system.residual(self.origin)

    @property
    def work(self) -> float:
        """Roughly how many multiplications one step takes."""
        system, spacing = self.system, self.system.spacing
        rows = system.fixed_phi.size + _WORK_BY_ROW * len(system.target)
        dense_series = np.sum(np.diff(spacing.bounds) ** 3.0) / 3 if spacing.by_pair else 0
        return float(rows + 3 * len(self.structure.pattern.updates) + dense_series)

    @cached_property
    def _inputs(self) -> Inputs:
        """Laid out once, for every chain to share."""
        system, (weights, shifts) = self.system, self.stand_ins
        fixed, places = system.fixed_phi @ self.basis, system.layout.effect_places()
        dense = np.column_stack([fixed, self.residual + shifts])
        pairs = np.bincount(system.couplings.entry, minlength=places.size).reshape(places.shape)
        nearness, trend = self.anchors.forms(system)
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
            Effects(places, np.diag(pairs).astype(float)),
            system.couplings,
            nearness,
            trend,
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


class _Axes(NamedTuple):
    """For some columns A: a basis, its image A basis, which is orthonormal, and log |det basis|."""

    basis: Floats
    image: Floats
    log_volume: float


def frame_at(
    system: System, structure: KeptEntries, theta: Floats, stand_ins: StandIns
) -> RoundCoordinates:
    """Solve the rows' stand-ins at θ."""
    root, grouped = np.sqrt(stand_ins.weights), len(system.level)
    fixed, sparse = (system.whitened(m, theta, root) for m in (system.fixed_phi, system.sparse))
    axes = _axes(fixed, _sensitivity(system, "sigma"))
    lengths = np.sqrt((sparse * sparse).sum(axis=0))
    unit = sparse @ diags_array(1 / lengths, shape=(grouped, grouped))
    transposed = unit.T
    both = LinearOperator(
        (len(root), len(system.columns)),
        lambda step: unit @ step[:grouped] + axes.image @ step[grouped:],
        lambda residual: np.append(transposed @ residual, residual @ axes.image),
        dtype=float,
    )
    origin = np.zeros(len(system.columns))
    for _ in range(3):  # An ill-conditioned basis needs refinement to come near the mean.
        residual = system.residual(origin) + stand_ins.shifts
        residual = system.whitened(residual[:, None], theta, root)[:, 0]
        step = lsqr(both, residual, iter_lim=300)[0] if grouped else residual @ axes.image
        origin += np.append(step[:grouped] / lengths, axes.basis @ step[grouped:])
    if not structure.full and (blocks := _shrinking(system)):
        axes = _axes_by_block(system, fixed, blocks)
    basis, _, volume = axes
    anchors = Anchors(theta[None][: int(structure.anchored)], np.empty((0, len(theta))))
    return RoundCoordinates(system, structure, origin, basis, volume, stand_ins, anchors)


def _sensitivity(system: System, name: str) -> Floats:
    """How each row's log scale moves with that of an unknown, (n,)."""
    loadings = system.distinct_sds.log_scale[:, system.layout.places(name)]
    return np.asarray(loadings.sum(axis=1)[system.which_sd])


def _axes(columns: Floats, sensitivity: Floats) -> _Axes:
    """Axes that stay orthogonal when the sensitive rows are rescaled."""
    lengths = np.linalg.norm(columns, axis=0)
    unit = columns / lengths
    # With the heavy rows first and the columns pivoted, light rows keep their digits.
    order = np.argsort(-np.abs(unit).max(axis=1, initial=0), kind="stable")
    image = np.empty_like(unit)
    image[order], triangle, pivots = qr(unit[order], mode="economic", pivoting=True)
    rotation = np.linalg.eigh(image.T @ (sensitivity[:, None] * image)).eigenvectors
    basis = np.empty_like(rotation)
    basis[pivots] = solve_triangular(triangle, rotation) / lengths[pivots, None]
    return _Axes(basis, image @ rotation, -np.log(np.abs(np.diag(triangle)) * lengths).sum())


def _shrinking(system: System) -> list[tuple[Integers, str]]:
    """The sets of fixed columns whose prior can close in on its own, each with its scale's name."""
    layout, fixed = system.layout, system.columns[len(system.level) :]
    sets = [(block.columns, block.scale.name) for block in layout.resolved.learned]
    sets += [(one, "sigma") for block in layout.horseshoes for one in block.columns[:, None]]
    placed = ((np.flatnonzero(np.isin(fixed, columns)), name) for columns, name in sets)
    return [(places, name) for places, name in placed if len(places)]


def _axes_by_block(system: System, scaled: Floats, blocks: list[tuple[Integers, str]]) -> _Axes:
    """Each axis moves one shrinking block at most, so a diagonal P can follow all their funnels.

    The other columns move along with it, to make up for it as far as they can.
    """
    size = scaled.shape[1]
    steady = np.setdiff1d(np.arange(size), np.concatenate([columns for columns, _ in blocks]))
    first = _axes(scaled[:, steady], _sensitivity(system, "sigma"))
    basis, image, log_volume = np.zeros((size, size)), np.empty_like(scaled), first.log_volume
    basis[np.ix_(steady, steady)], image[:, steady] = first.basis, first.image
    for columns, name in blocks:
        shared = first.image.T @ scaled[:, columns]
        own = _axes(scaled[:, columns] - first.image @ shared, _sensitivity(system, name))
        basis[np.ix_(columns, columns)], image[:, columns] = own.basis, own.image
        basis[np.ix_(steady, columns)] = -first.basis @ shared @ own.basis
        log_volume += own.log_volume
    return _Axes(basis, image, log_volume)
