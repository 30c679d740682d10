"""Coordinates for w in which the posterior is round, at one value of the other unknowns."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular

from bayesreg.common.arrays import Floats, Integers
from bayesreg.mcmc import density
from bayesreg.mcmc.system import System, Tails
from bayesreg.specification.priors.resolved import HorseshoeBlock

_DENSE_WORK = 1e6  # The most rows × columns² for which P is factored at every step.
_MANY_ROWS = 50  # Rows beyond the columns that pin σ to about a tenth.


@dataclass(frozen=True, eq=False)
class Frame:
    """w = origin + basis δ, and θ bent about a centre: see `density`."""

    system: System
    origin: Floats  # (M,)
    basis: Floats  # (M, M)
    log_volume: float  # log |det basis|
    matrix: Floats  # (n, M): the system's, times the basis.
    trust: Floats  # (n,): the weight at which a Gaussian row stands in for each row.
    variance: Floats  # (n,): of each row's residual, given θ.
    bend: Floats  # (3, S)

    @cached_property
    def residual(self) -> Floats:
        return self.system.target - self.system.matrix @ self.origin

    @cached_property
    def inputs(self) -> density.Inputs:
        system, unknowns = self.system, self.system.unknowns
        forms = np.vstack([system.log_scale, system.log_slab, unknowns.log_df])
        weighted = self.trust[:, None] * self.matrix
        sums = np.zeros((len(system.counts), 2 * len(self.origin)))
        shares = np.hstack([weighted * self.matrix, weighted * self.residual[:, None]])
        np.add.at(sums, system.group, shares)
        numbers = (
            self.bend,
            density.tabulated(unknowns.scale_priors, unknowns.size),
            forms[:, :-1],
            forms[:, -1],
            system.counts,
            system.group.astype(np.int64),
            self.matrix,
            np.array([self.residual, system.tails, self.trust]),
            sums,
            system.constant + self.log_volume,
        )
        # Numba would compile again for another memory layout.
        return density.Inputs._make(np.array(array, order="C") for array in numbers)

    def named(self, points: Floats) -> dict[str, Floats]:
        """Points (θ, δ), of shape (..., S + M), as the model's own variables."""
        theta, delta = np.split(points, [self.system.unknowns.size], axis=-1)
        return {"w": self.origin + delta @ self.basis.T, **self.system.unknowns.named(theta)}


def shape_of(system: System) -> density.Shape:
    """One basis makes P diagonal along one direction in θ. More directions need the full P."""
    unknowns, (count, columns) = system.unknowns, system.matrix.shape
    moving = unknowns.size - ("df" in unknowns.names)
    if "sigma" in unknowns.names and system.rows_used >= columns + _MANY_ROWS:
        moving -= 1
    dense = moving > 1 and count * columns**2 <= _DENSE_WORK
    if unknowns.priors.noise.curve:  # No basis by block can stand in here, so more work is fair.
        dense = count * columns**2 <= 20 * _DENSE_WORK
    return density.Shape(dense=dense, heavy=bool(system.tails.any()))


class _Axes(NamedTuple):
    """For some columns A: a basis, its image A basis, which is orthonormal, and log |det basis|."""

    basis: Floats
    image: Floats
    log_volume: float


def frame_at(system: System, theta: Floats, trust: Floats) -> Frame:
    """Solve the weighted rows at θ. The frame leaves θ unbent: there, η is θ."""
    root = np.sqrt(trust * system.precision(theta))
    scaled = root[:, None] * system.matrix
    axes = _axes(scaled, _sensitivity(system, "sigma"))
    origin = np.zeros(len(axes.basis))
    for _ in range(3):  # An ill-conditioned basis needs refinement to come near the mean.
        origin += axes.basis @ (axes.image.T @ (root * (system.target - system.matrix @ origin)))
    variance = np.sum(axes.image**2, axis=1) / root**2
    if not shape_of(system).dense and (blocks := _shrinking(system)):
        axes = _axes_by_block(system, scaled, blocks)
    unbent = np.outer([0.0, 1.0, 0.0], np.ones(len(theta)))
    matrix = axes.image / root[:, None]
    return Frame(system, origin, axes.basis, axes.log_volume, matrix, trust, variance, unbent)


def _sensitivity(system: System, name: str) -> Floats:
    """How each row's log scale moves with that of an unknown, (n,)."""
    return np.asarray(system.log_scale[:, system.unknowns.places(name)].sum(axis=1)[system.group])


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
    """The sets of columns whose prior can close in on its own, each with its scale's name."""
    priors = system.unknowns.priors
    horseshoes = [block for block in priors.blocks if isinstance(block, HorseshoeBlock)]
    singles = [(column, "sigma") for block in horseshoes for column in block.columns[:, None]]
    return [(block.columns, block.scale.name) for block in priors.learned] + singles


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


def trust_at(frame: Frame, theta: Floats) -> Floats:
    """The weights of one EM step, which treats each heavy-tailed row as a mixture of Gaussians."""
    system = frame.system
    expected = system.precision(theta) * (frame.residual**2 + frame.variance)
    df = np.exp(system.unknowns.log_df[0] @ np.append(theta, 1.0))
    trust = np.where(system.tails == Tails.STUDENT, (df + 1) / (df + expected), 1.0)
    laplace = system.tails == Tails.LAPLACE
    trust[laplace] = expected[laplace] ** -0.5
    return trust
