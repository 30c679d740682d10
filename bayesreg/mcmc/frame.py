"""Coordinates for w in which the posterior is round, at one value of the other unknowns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.sparse import diags_array
from scipy.sparse.linalg import LinearOperator, lsqr

from bayesreg.common.arrays import Floats, Integers
from bayesreg.mcmc import density
from bayesreg.mcmc.native import NativeDensity
from bayesreg.mcmc.precision import Anchors, KeptEntries, shares
from bayesreg.mcmc.system import RowDistribution, System

_WORK_BY_ROW = 50  # A row's own density, its groups and its gradient, in multiplications.


@dataclass(frozen=True, eq=False)
class RoundCoordinates:
    """w = origin + basis δ, in the system's order of columns. The basis moves the plain ones."""

    system: System
    structure: KeptEntries
    origin: Floats  # (M,)
    basis: Floats  # (P, P)
    log_volume: float  # log |det basis|
    irls_weights: Floats  # (n,): the weight at which a Gaussian row stands in for each row.
    leverage: Floats  # (n,): roughly.
    anchors: Anchors

    @cached_property
    def residual(self) -> Floats:
        return self.system.residual(self.origin)

    @property
    def work(self) -> float:
        """Roughly how many multiplications one step takes."""
        system, spacing = self.system, self.system.spacing
        rows = system.plain.size + _WORK_BY_ROW * len(system.target)
        dense_series = np.sum(np.diff(spacing.bounds) ** 3.0) / 3 if spacing.by_pair else 0
        return float(rows + 3 * len(self.structure.pattern.updates) + dense_series)

    @cached_property
    def _inputs(self) -> list[Any]:
        """All the graph's inputs but the first."""
        system, unknowns = self.system, self.system.unknowns
        plain, sparse = system.plain @ self.basis, system.sparse.tocoo()
        dense = np.column_stack([plain, self.residual])
        found = shares(system, self.structure, dense, np.sqrt(self.irls_weights), self.anchors)
        numbers = density.GraphInputs(
            None,
            np.array(unknowns.entry_priors, dtype=float).reshape(-1, 4).T,
            [system.spreads.log_scale, system.spreads.log_ratio],
            [system.spreads.power, system.counts],
            system.spread.astype(np.int64),
            self.residual,
            plain,
            sparse.data,
            np.array(sparse.coords, dtype=np.uint32),
            found.data,
            np.array(found.coords, dtype=np.uint32),
            *self.structure.pattern,
            [system.constant - unknowns.log_volume, self.log_volume + unknowns.log_volume],
        )
        # The compiled density assumes this memory layout.
        return [np.array(array, order="C") for array in (*numbers[1:], *self._extras())]

    def _extras(self) -> tuple[Any, ...]:
        system, unknowns = self.system, self.system.unknowns
        if not (system.tails.any() or unknowns.correlated_blocks or self.structure.anchored):
            return ()
        independent = np.arange(len(system.tails)) >= system.correlated
        places = unknowns.effect_places()
        pairs = np.bincount(system.couplings.entry, minlength=places.size).reshape(places.shape)
        normal, student, laplace = (
            independent & (system.tails == kind) for kind in RowDistribution
        )
        return density.Extras(
            np.flatnonzero(normal),
            np.flatnonzero(student),
            np.flatnonzero(laplace),
            unknowns.log_df[0],
            places,
            np.diag(pairs).astype(float),
            system.couplings,
            self.anchors.forms(system)
            if self.structure.anchored
            else [[0 * unknowns.log_df[0]]] * 2,
            system.correlation_places,
            *system.spacing,
        )

    def density(
        self, warp: "ThetaCoordinates", kept: Floats | None = None, tune: int = 0
    ) -> NativeDensity:
        """The density in these coordinates. A chain's draws after `tune` go into `kept`."""
        if kept is None:
            kept = np.empty((1, self.system.unknowns.size + len(self.origin)))
        first = np.array([warp.centre, warp.width, warp.skew, *warp.axes], order="C")
        return NativeDensity([first, *self._inputs], kept, tune)

    def named(self, points: Floats) -> dict[str, Floats]:
        """Points (θ, δ), of shape (..., S + M), as the model's own variables."""
        system, grouped = self.system, len(self.system.level)
        theta, delta = np.split(points, [system.unknowns.size], axis=-1)
        w = np.empty(delta.shape)
        w[..., system.columns[:grouped]] = delta[..., :grouped]
        w[..., system.columns[grouped:]] = delta[..., grouped:] @ self.basis.T
        w += self.origin[np.argsort(system.columns)]
        return {"w": w, **system.unknowns.named(theta)}


class ThetaCoordinates(NamedTuple):
    """θ = centre + (width η + skew (√(1 + η²) − 1)) @ axes. The axes have determinant 1."""

    centre: Floats
    width: Floats
    skew: Floats
    axes: Floats  # (S, S)

    @classmethod
    def identity(cls, size: int) -> "ThetaCoordinates":
        return cls(np.zeros(size), np.ones(size), np.zeros(size), np.eye(size))


class _Axes(NamedTuple):
    """For some columns A: a basis, its image A basis, which is orthonormal, and log |det basis|."""

    basis: Floats
    image: Floats
    log_volume: float


def frame_at(
    system: System, structure: KeptEntries, theta: Floats, irls_weights: Floats
) -> RoundCoordinates:
    """Solve the weighted rows at θ."""
    root, grouped = np.sqrt(irls_weights), len(system.level)
    plain, sparse = (system.whitened(m, theta, root) for m in (system.plain, system.sparse))
    axes = _axes(plain, _sensitivity(system, "sigma"))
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
        residual = system.whitened(system.residual(origin)[:, None], theta, root)[:, 0]
        step = lsqr(both, residual, iter_lim=300)[0] if grouped else residual @ axes.image
        origin += np.append(step[:grouped] / lengths, axes.basis @ step[grouped:])
    leverage = np.minimum(np.sum(axes.image**2, axis=1) + (unit * unit).sum(axis=1), 1)
    if not structure.full and (blocks := _shrinking(system)):
        axes = _axes_by_block(system, plain, blocks)
    anchors = Anchors(theta[None], np.empty((0, len(theta))))
    return RoundCoordinates(
        system, structure, origin, axes.basis, axes.log_volume, irls_weights, leverage, anchors
    )


def _sensitivity(system: System, name: str) -> Floats:
    """How each row's log scale moves with that of an unknown, (n,)."""
    loadings = system.spreads.log_scale[:, system.unknowns.places(name)]
    return np.asarray(loadings.sum(axis=1)[system.spread])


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
    """The sets of plain columns whose prior can close in on its own, each with its scale's name."""
    unknowns, plain = system.unknowns, system.columns[len(system.level) :]
    sets = [(block.columns, block.scale.name) for block in unknowns.resolved.learned]
    sets += [(one, "sigma") for block in unknowns.horseshoes for one in block.columns[:, None]]
    placed = ((np.flatnonzero(np.isin(plain, columns)), name) for columns, name in sets)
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


def irls_weights_at(frame: RoundCoordinates, theta: Floats) -> Floats:
    """The weights of one EM step, which treats each heavy-tailed row as a mixture of Gaussians."""
    system = frame.system
    expected = (frame.residual / system.sds(theta)) ** 2 + frame.leverage / frame.irls_weights
    df = np.exp(system.unknowns.log_df[0] @ np.append(theta, 1.0))
    weights = np.where(system.tails == RowDistribution.STUDENT, (df + 1) / (df + expected), 1.0)
    laplace = system.tails == RowDistribution.LAPLACE
    weights[laplace] = expected[laplace] ** -0.5
    return weights
