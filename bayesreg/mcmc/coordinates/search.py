"""Finding where the posterior's mass is, so that the chains start in it and see it at unit scale.

At ξ = 0 the sampler's own density is, up to a constant, close to the marginal density of θ. That
profile is climbed, scanned for further modes, and measured on both sides of its peak.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError
from bayesreg.mcmc.compiled.density import LAPLACE, Warp
from bayesreg.mcmc.coordinates.frame import (
    Anchors,
    Frame,
    KeptEntries,
    StandIns,
    frame_at,
    structure_of,
)
from bayesreg.mcmc.coordinates.system import System
from bayesreg.mcmc.internals import Native

_ROUNDS = 40
_STRIDE = 5.0  # How far θ may move before the frame is rebuilt.
_SCAN = np.linspace(-30, 30, 121)
_NEGLIGIBLE = 6.0  # A mode this far below the highest, in log density, gets no chain.
_REACH = 3.0  # The profile is measured where a normal would be this many sds from its peak.
_MANY = 300  # Coefficients.
_COSTLY = 500_000  # Multiplications in a step. Past this, the usual chains would take minutes.


class Effort(NamedTuple):
    draws: int
    tune: int
    target_accept: float


class Plan(NamedTuple):
    frame: Frame
    warp: Warp
    modes: list[Floats]  # Each one's ζ, the highest first.

    def density(self) -> Native:
        return self.frame.density(self.warp)

    @property
    def effort(self) -> Effort:
        """The further the density is from a standard normal, the more and the smaller the steps."""
        system = self.frame.system
        if system.layout.horseshoes:
            return Effort(4000, 500, 0.95)  # Each one is slow to pass between spike and slab.
        if LAPLACE in system.kinds:
            return Effort(2000, 500, 0.9)  # At the kink, steps shrink fast for little gain.
        narrow = (self.warp.width < 0.25).all() and len(self.modes) == 1
        if self.drops_links or len(self.modes) > 1:
            return Effort(2000, 500, 0.8 if narrow else 0.95)
        if not system.layout.resolved.is_gaussian:
            return Effort(1500, 300, 0.8 if narrow else 0.9)
        whitened = self.frame.structure.full  # Then there is no funnel.
        # With many coefficients the steps are small already.
        accept = 0.8 if narrow or (whitened and len(system.columns) > _MANY) else 0.9
        if self.frame.work > _COSTLY:
            return Effort(750 if whitened else 1500, 300, accept)
        return Effort(1500, 300, accept) if narrow or whitened else Effort(2000, 500, 0.95)

    @property
    def drops_links(self) -> bool:
        """Whether P leaves out how the groups' effects trade off against the other coefficients."""
        return len(self.frame.system.level) > 0 and not self.frame.structure.full

    def start(self, chain: int, rng: np.random.Generator) -> Floats:
        """A point spread more widely than the posterior, about each mode in turn."""
        mode = np.append(self.modes[chain % len(self.modes)], np.zeros(len(self.frame.origin)))
        x, density = mode + rng.uniform(-2, 2, len(mode)), self.density()
        # No chain can leave a point where the density overflows. The highest mode is at zero.
        while x.any() and not _finite(*density(x)):
            x /= 2
        return x


class _Profile:
    """The log density at ξ = 0, as a function of θ."""

    def __init__(self, frame: Frame) -> None:
        self.frame, self.zeros = frame, np.zeros(len(frame.origin))
        self.density = frame.density(Warp.identity(frame.system.layout.size))

    def depth(self, theta: Floats) -> tuple[float, Floats]:
        """The negated profile and its gradient."""
        value, gradient = self.density(np.concatenate([theta, self.zeros]))
        if not _finite(value, gradient):
            return np.inf, np.zeros(len(theta))
        return -float(value), -gradient[: len(theta)]

    def climb(self, theta: Floats, stride: float = _STRIDE) -> Floats:
        if not len(theta):
            return theta
        bounds = np.column_stack([theta - stride, theta + stride])
        options = {"ftol": 1e-13, "gtol": 1e-2, "maxiter": 100}
        return np.asarray(minimize(self.depth, theta, jac=True, bounds=bounds, options=options).x)

    def other_modes(self, theta: Floats) -> list[Floats]:
        """Rough places of further peaks, along each scale among the model's hyperparameters."""
        layout, places = self.frame.system.layout, []
        for entry, axis in enumerate(np.eye(len(theta))[: layout.resolved.theta.size]):
            if layout.is_scale[entry]:
                depths = np.array([self.depth(theta + step * axis)[0] for step in _SCAN])
                peaks = (depths[1:-1] < depths[:-2] - 1e-3) & (depths[1:-1] < depths[2:])
                if self.frame.structure.full:  # Then a peak so far down is only rounding.
                    peaks &= depths[1:-1] < depths.min() + 5 * _NEGLIGIBLE
                places += [theta + step * axis for step in _SCAN[1:-1][peaks & (_SCAN[1:-1] != 0)]]
        return places

    def reach(self, theta: Floats, direction: Floats) -> float:
        """How far θ can move one way before the profile has fallen by `_REACH`² / 2."""
        level, near, far = self.depth(theta)[0] + _REACH**2 / 2, 1e-12, 50.0
        for _ in range(10):  # Bisection in logs, to within 3%.
            step = (near * far) ** 0.5
            within = self.depth(theta + step * direction)[0] < level
            near, far = (step, far) if within else (near, step)
        return float(step)

    def reaches(self, theta: Floats, axes: Floats) -> Floats:
        """Against each axis and along it, (2, S)."""
        return np.array([[self.reach(theta, sign * axis) for axis in axes] for sign in (-1, 1)])

    def axes(self, theta: Floats) -> Floats:
        """Directions (S, S) in which θ's entries are nearly uncorrelated.

        Only those that all rows share are mixed. A scale's long tail would carry them too far.
        """
        axes, places = np.eye(len(theta)), self.frame.system.layout.shared_places
        if len(places) < 2:
            return axes
        steps = self.reaches(theta, axes[places]).min(axis=0) / _REACH
        slopes = [
            (self.depth(theta + move)[1] - self.depth(theta - move)[1])[places] * steps / 2
            for move in steps[:, None] * axes[places]
        ]
        curvatures, vectors = np.linalg.eigh((slopes + np.transpose(slopes)) / 2)
        if curvatures.min() > 1e-6:  # Otherwise the peak is too far from a parabola to tell.
            lower = steps[:, None] * np.linalg.cholesky((vectors / curvatures) @ vectors.T)
            axes[np.ix_(places, places)] = (lower / np.diag(lower)).T
        return axes


def plan(system: System) -> Plan:
    structure = structure_of(system)
    first = _settle(system, structure, _first_guess(system))
    found = [first, *(_settle(system, structure, at) for at in first[0].other_modes(first[1]))]
    depths = [profile.depth(theta)[0] for profile, theta in found]
    if not np.isfinite(min(depths)):
        raise BayesregError(
            "The sampler found no point where the density is finite. The priors are many orders "
            "of magnitude from the data: check their units, or leave them out."
        )
    modes: list[Floats] = []
    for k in np.argsort(depths):
        theta = found[k][1]
        known = any(np.allclose(theta, mode, rtol=0, atol=0.3) for mode in modes)
        if depths[k] < min(depths) + _NEGLIGIBLE and not known:
            modes.append(theta)

    profile = found[int(np.argmin(depths))][0]
    for _ in range(2 if structure.anchored else 0):
        profile = _Profile(replace(profile.frame, anchors=_anchors(profile, modes[0])))
        modes[0] = profile.climb(modes[0])
    centre, axes = modes[0], profile.axes(modes[0])
    below, above = profile.reaches(centre, axes)
    width = (below + above) / (2 * _REACH)
    skew = (above - below) / (2 * (np.hypot(1, _REACH) - 1))
    # With several modes no one skew suits them all.
    skew = np.clip(skew, -0.6 * width, 0.6 * width) if len(modes) == 1 else 0 * skew
    zetas = [np.linalg.solve(axes.T, theta - centre) / width for theta in modes]
    return Plan(profile.frame, Warp(centre, width, skew, axes), zetas)


def _anchors(profile: _Profile, centre: Floats) -> Anchors:
    """The centre, and two points on each side of it along each axis that reshapes the noise."""
    layout, axes = profile.frame.system.layout, profile.axes(centre)
    places = layout.places_of(*layout.resolved.noise.shape_parameters)
    below, above = profile.reaches(centre, axes[places])
    moves = [steps[:, None] * axes[places] for steps in (-below, -below / 2, above / 2, above)]
    spacing = (below + above) / 4
    metric = 1.7 * np.linalg.inv(axes.T)[places] / spacing[:, None]  # Neighbours then blend evenly.
    return Anchors(centre + np.vstack([0 * centre, *moves]), metric)


def _finite(value: float, gradient: Floats) -> bool:
    return bool(np.isfinite(value) and np.isfinite(gradient).all())


def _settle(system: System, structure: KeptEntries, theta: Floats) -> tuple[_Profile, Floats]:
    """Build a frame and climb in it, by turns, until neither moves."""
    stand_ins = StandIns(np.ones(len(system.target)), np.zeros(len(system.target)))
    for _ in range(_ROUNDS):
        frame = frame_at(system, structure, theta, stand_ins)
        profile, before = _Profile(frame), np.append(theta, np.log(stand_ins.weights))
        stand_ins = stand_ins.improved(system, theta, frame.residual)
        # A correlation soon reaches 1 in floating point, where the climb would stop.
        theta = profile.climb(theta, _STRIDE / 3 if system.correlated else _STRIDE)
        if np.allclose(before, np.append(theta, np.log(stand_ins.weights)), rtol=0, atol=0.05):
            break
    return profile, theta


def _first_guess(system: System) -> Floats:
    """σ from the least-squares residuals, and each learned scale wide enough for the response."""
    layout, data = system.layout, slice(system.observed)
    fixed, sparse, target = system.fixed_phi[data], system.sparse[data], system.target[data]
    lengths = np.append(np.sqrt((sparse * sparse).sum(axis=0)), np.linalg.norm(fixed, axis=0))
    lengths[lengths == 0] = 1
    size = float(np.linalg.norm(target)) or 1.0
    spare, misfit = len(system.rows) - fixed.shape[1], size
    if spare > 0:
        unit = fixed / lengths[len(system.level) :]
        misfit = float(np.linalg.norm(target - unit @ np.linalg.lstsq(unit, target)[0]))
    misfit = max(misfit, 1e-12 * size)
    sigma = misfit / np.sqrt(spare if spare > 0 else len(system.rows) or 1)

    theta: Floats = np.array([prior.mode for prior in layout.entry_priors]) * layout.is_scale
    theta[layout.places("sigma")] = np.log(sigma)
    lengths = lengths[np.argsort(system.columns)]
    of_groups = system.columns[: len(system.level)]
    for block in layout.resolved.learned:
        # What the fixed columns leave is all that a group could explain.
        share = misfit if np.isin(block.columns, of_groups).all() else size
        tau = share / np.linalg.norm(lengths[block.columns])
        tau /= sigma if layout.resolved.scaled else 1
        theta[layout.places_of(block.scale)] = np.log(tau)
    if system.correlated and layout.is_scale[layout.correlation_places[0]]:
        apart = system.spacing.distances[system.spacing.which]
        if (apart > 0).any():  # A range starts among the shorter distances.
            theta[layout.correlation_places[0]] = np.log(np.quantile(apart[apart > 0], 0.1))
    return theta
