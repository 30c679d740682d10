"""A Gaussian to stand in for each row, from which the coordinates are chosen.

It needs only the slope of the sampler's own log density, so every likelihood has one.
"""

from typing import NamedTuple, Self

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.mcmc.compiled.density import LAPLACE
from bayesreg.mcmc.coordinates.system import System

_STEP = 1e-3  # In z, for the curvature.
_LEAST_WEIGHT = 1e-100


class StandIns(NamedTuple):
    """Row i is taken to say that cᵢᵀw ~ N(targetᵢ + shiftᵢ, sdᵢ(θ)² / weightᵢ)."""

    weights: Floats  # (n,)
    shifts: Floats  # (n,)

    @classmethod
    def of_gaussian(cls, system: System) -> Self:
        return cls(np.ones(len(system.target)), np.zeros(len(system.target)))

    def improved(self, system: System, theta: Floats, residual: Floats) -> Self:
        """One step towards the mode, from the solution that these stand-ins gave at θ."""
        weights, shifts, sds = self.weights.copy(), self.shifts.copy(), system.sds(theta)
        z, laplace = residual / sds, system.kinds == LAPLACE
        # A Laplace row has no curvature. This weight gives it the right slope, away from its kink.
        weights[laplace] = 1 / np.hypot(1, z[laplace])
        if not system.layout.resolved.is_gaussian:
            weight, shift = _newton_step(system, theta, z[: system.observed])
            found = np.flatnonzero(np.isfinite(weight) & np.isfinite(shift))
            weights[found], shifts[found] = weight[found], shift[found] * sds[found]
        return type(self)(weights, shifts)


def _newton_step(system: System, theta: Floats, z: Floats) -> tuple[Floats, Floats]:
    """The weight and the shift in z that match each row's slope and, if it is safe, its curvature.

    Where the density is flat or convex, the curvature would send the row far past its own peak.
    The weight is then raised until it does not, which for Student-t noise is the EM step.
    """
    (density, forms, sds), state = system.likelihood, np.append(theta, 1.0)
    own = np.append(forms @ state, system.distinct_sds.logs(state)[:sds])
    gradients = (density(np.append(own, z + step))[1] for step in (-_STEP, 0, _STEP))
    before, slope, after = (gradient[len(own) :] for gradient in gradients)
    # Only a row with a noise peaks right at its target.
    rough = system.rows.response.censored | (not system.layout.resolved.likelihood.has_noise)
    to_peak = np.abs(z) + rough
    with np.errstate(all="ignore"):
        weight = np.fmax((before - after) / (2 * _STEP), np.abs(slope) / to_peak)
        weight = np.maximum(weight, _LEAST_WEIGHT)
        return weight, -slope / weight - z
