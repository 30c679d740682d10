"""Coordinates for w in which the posterior is round, at one value of the other unknowns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import qr, solve_triangular

from bayesreg.arrays import Floats
from bayesreg.mcmc import density
from bayesreg.mcmc.system import System, Tails

_DENSE_WORK = 5e6  # The most rows × columns² for which P is factored at every step.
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
    return density.Shape(
        dense=moving > 1 and count * columns**2 <= _DENSE_WORK,
        student=bool((system.tails == Tails.STUDENT).any()),
        laplace=bool((system.tails == Tails.LAPLACE).any()),
    )


def frame_at(system: System, theta: Floats, trust: Floats) -> Frame:
    """Solve the weighted rows by QR. The frame leaves θ unbent: there, η is θ."""
    root = np.sqrt(trust * system.precision(theta))
    scaled = root[:, None] * system.matrix
    lengths = np.linalg.norm(scaled, axis=0)
    scaled /= lengths
    # With the heavy rows first and the columns pivoted, light rows keep their digits.
    order = np.argsort(-np.abs(scaled).max(axis=1), kind="stable")
    orthogonal = np.empty_like(scaled)
    orthogonal[order], triangle, pivots = qr(scaled[order], mode="economic", pivoting=True)

    sensitivity = (system.log_scale[:, :-1] @ _loosest_direction(system))[system.group]
    rotation = np.linalg.eigh(orthogonal.T @ (sensitivity[:, None] * orthogonal)).eigenvectors
    orthogonal = orthogonal @ rotation
    basis = np.empty_like(rotation)
    basis[pivots] = solve_triangular(triangle, rotation) / lengths[pivots, None]

    origin = np.zeros(len(basis))
    for _ in range(3):  # An ill-conditioned basis needs refinement to come near the mean.
        origin += basis @ (orthogonal.T @ (root * (system.target - system.matrix @ origin)))
    log_volume = -np.log(np.abs(np.diag(triangle)) * lengths).sum()
    unbent = np.outer([0.0, 1.0, 0.0], np.ones(len(theta)))
    return Frame(system, origin, basis, log_volume, orthogonal / root[:, None], trust, unbent)


def _loosest_direction(system: System) -> Floats:
    """The direction in θ along which P is to stay diagonal: the learned scales', or else σ's."""
    unknowns = system.unknowns
    direction = np.zeros(unknowns.size)
    names = [block.name for block in unknowns.priors.learned] or ["sigma"]
    for rank, name in enumerate(names, 1):  # Unequal steps keep the blocks apart.
        direction[unknowns.places(name)] = np.sqrt(rank)
    return direction


def trust_at(frame: Frame, theta: Floats) -> Floats:
    """The weights of one EM step, which treats each heavy-tailed row as a mixture of Gaussians."""
    system = frame.system
    expected = system.precision(theta) * (frame.residual**2 + (frame.matrix**2).sum(axis=1))
    df = np.exp(system.unknowns.log_df[0] @ np.append(theta, 1.0))
    trust = np.where(system.tails == Tails.STUDENT, (df + 1) / (df + expected), 1.0)
    laplace = system.tails == Tails.LAPLACE
    trust[laplace] = expected[laplace] ** -0.5
    return trust
