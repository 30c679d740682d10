"""Finding where the posterior's mass is, so that the chains start in it and see it at unit scale.

At ξ = 0 the sampler's own density is, up to a constant, close to the marginal density of θ. That
profile is climbed, scanned for further humps, and measured on both sides of its peak.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError
from bayesreg.mcmc.density import Compiled
from bayesreg.mcmc.frame import Frame, frame_at, trust_at
from bayesreg.mcmc.system import System, Tails
from bayesreg.specification.priors.resolved import HorseshoeBlock

_ROUNDS = 40
_STRIDE = 5.0  # How far θ may move before the frame is rebuilt.
_SCAN = np.linspace(-30, 30, 121)
_NEGLIGIBLE = 6.0  # A hump this far below the highest, in log density, gets no chain.
_REACH = 3.0  # The profile is measured where a normal would be this many sds from its peak.


class Effort(NamedTuple):
    draws: int
    tune: int
    target_accept: float


@dataclass(frozen=True, eq=False)
class Plan:
    frame: Frame
    humps: list[Floats]  # Each one's η, the highest first.

    @property
    def effort(self) -> Effort:
        """The further the density is from a standard normal, the more and the smaller the steps."""
        system = self.frame.system
        priors = system.unknowns.priors
        if any(isinstance(block, HorseshoeBlock) for block in priors.blocks):
            return Effort(4000, 500, 0.95)  # Each weight is slow to pass between spike and slab.
        if (system.tails == Tails.LAPLACE).any():
            return Effort(2000, 500, 0.9)  # At the kink, steps shrink fast for little gain.
        narrow = (self.frame.bend[1] < 0.25).all() and len(self.humps) == 1
        if narrow and not (priors.likelihood or priors.noise.curve):
            return Effort(1500, 300, 0.8)
        return Effort(2000, 500, 0.95)

    def start(self, chain: int, rng: np.random.Generator) -> Floats:
        """A point spread more widely than the posterior, about each hump in turn."""
        hump = np.append(self.humps[chain % len(self.humps)], np.zeros(len(self.frame.origin)))
        return hump + rng.uniform(-2, 2, len(hump))


class _Profile:
    """The log density at ξ = 0, as a function of θ."""

    def __init__(self, frame: Frame, function: Compiled) -> None:
        self.frame, self.function = frame, function
        self.zeros = np.zeros(len(frame.origin))

    def depth(self, theta: Floats) -> tuple[float, Floats]:
        """The negated profile and its gradient."""
        value, gradient, _ = self.function(np.concatenate([theta, self.zeros]), *self.frame.inputs)
        if not np.isfinite(value + gradient.sum()):
            return np.inf, np.zeros(len(theta))
        return -float(value), -gradient[: len(theta)]

    def along(self, theta: Floats, entry: int, step: float) -> float:
        moved = theta.copy()
        moved[entry] += step
        return self.depth(moved)[0]

    def climb(self, theta: Floats) -> Floats:
        if not len(theta):
            return theta
        bounds = np.column_stack([theta - _STRIDE, theta + _STRIDE])
        options = {"ftol": 1e-13, "gtol": 1e-2, "maxiter": 100}
        found = minimize(
            self.depth, theta, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        return np.asarray(found.x)

    def other_humps(self, theta: Floats) -> list[Floats]:
        """Rough places of further peaks, along σ and along each learned scale."""
        unknowns, places = self.frame.system.unknowns, []
        for name in ["sigma", *(block.scale.name for block in unknowns.priors.learned)]:
            for entry in unknowns.places(name):
                depths = np.array([self.along(theta, entry, step) for step in _SCAN])
                peaks = (depths[1:-1] < depths[:-2] - 1e-3) & (depths[1:-1] < depths[2:])
                steps = _SCAN[1:-1][peaks & (_SCAN[1:-1] != 0)]
                places += [theta + step * (np.arange(len(theta)) == entry) for step in steps]
        return places

    def reach(self, theta: Floats, entry: int, sign: int) -> float:
        """How far one entry can move before the profile has fallen by `_REACH`² / 2."""
        top, near, far, step = self.depth(theta)[0], 0.0, np.inf, 1.0
        for _ in range(20):
            sds = np.sqrt(2 * max(self.along(theta, entry, sign * step) - top, 0))
            if abs(sds - _REACH) < 0.2 or (sds < _REACH and step > 30):
                break
            near, far = (step, far) if sds < _REACH else (near, step)
            guess = step * np.clip(_REACH / max(sds, 1e-9), 0.1, 3)
            step = guess if near < guess < far else (near + far) / 2
        return step


def plan(system: System, function: Compiled) -> Plan:
    first = _settle(system, function, _first_guess(system))
    found = [first, *(_settle(system, function, at) for at in first[0].other_humps(first[1]))]
    depths = [profile.depth(theta)[0] for profile, theta in found]
    if not np.isfinite(min(depths)):
        raise BayesregError(
            "The sampler found no point where the density is finite. The priors are many orders "
            "of magnitude from the data: check their units, or leave them out."
        )
    humps: list[Floats] = []
    for k in np.argsort(depths):
        theta = found[k][1]
        if depths[k] < min(depths) + _NEGLIGIBLE and all(_apart(theta, h) > 0.3 for h in humps):
            humps.append(theta)

    profile, centre = found[int(np.argmin(depths))]
    sides = [[profile.reach(centre, j, sign) for j in range(len(centre))] for sign in (-1, 1)]
    below, above = np.array(sides)
    width = (below + above) / (2 * _REACH)
    skew = (above - below) / (2 * (np.hypot(1, _REACH) - 1))
    # With several humps no one skew suits them all.
    skew = np.clip(skew, -0.6 * width, 0.6 * width) * (len(humps) == 1)
    frame = replace(profile.frame, bend=np.array([centre, width, skew]))
    return Plan(frame, [(theta - centre) / width for theta in humps])


def _apart(first: Floats, second: Floats) -> float:
    return float(np.abs(first - second).max(initial=0))


def _settle(system: System, function: Compiled, theta: Floats) -> tuple[_Profile, Floats]:
    """Build a frame and climb in it, by turns, until neither moves."""
    trust: Floats = np.ones(len(system.target))
    for _ in range(_ROUNDS):
        profile = _Profile(frame_at(system, theta, trust), function)
        before = np.append(theta, np.log(trust))
        trust = trust_at(profile.frame, theta)
        theta = profile.climb(theta)
        if _apart(before, np.append(theta, np.log(trust))) < 0.05:
            break
    return profile, theta


def _first_guess(system: System) -> Floats:
    """σ from the least-squares residuals, and each learned scale wide enough for the response."""
    unknowns = system.unknowns
    data, target = system.matrix[: system.observed], system.target[: system.observed]
    lengths = np.linalg.norm(data, axis=0)
    lengths[lengths == 0] = 1
    size = float(np.linalg.norm(target)) or 1.0
    spare = system.rows_used - len(lengths)
    misfit = size
    if spare > 0:
        unit = data / lengths
        misfit = max(float(np.linalg.norm(target - unit @ np.linalg.lstsq(unit, target)[0])), 0)
    sigma = max(misfit, 1e-12 * size) / np.sqrt(spare if spare > 0 else system.rows_used or 1)

    theta = np.zeros(unknowns.size)
    for entry, prior in enumerate(unknowns.scale_priors):
        theta[entry] = np.log(getattr(prior, "rate", 1) / getattr(prior, "shape", 1)) / 2
    theta[unknowns.places("sigma")] = np.log(sigma)
    for block in unknowns.priors.learned:
        tau = size / np.linalg.norm(lengths[block.columns])
        theta[unknowns.places(block.scale.name)] = np.log(
            tau / sigma if unknowns.priors.scaled else tau
        )
    return theta
