"""The density to be integrated, and what is known of it beforehand."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesreg.common.arrays import Flags, Floats, Integers
from bayesreg.errors import ImproperPosterior

REACH = 35.0  # Units beyond the box. There a tail is a pure power, and nothing overflows yet.


class Evaluation(NamedTuple):
    """The density at K points, and the Gaussians of Q probes: a few coefficients, given x."""

    log_density: Floats  # (K,), unnormalised; −inf where it cannot be computed.
    means: Floats  # (K, Q)
    variances: Floats  # (K, Q)

    def take(self, rows: Flags | Integers) -> "Evaluation":
        return Evaluation(*(part[rows] for part in self))


class Shear(NamedTuple):
    """A curve that one coordinate follows along a ridge, which no warp of single axes can mend.

    The integrator works on that coordinate less the curve. The Jacobian is 1.
    """

    axis: int
    curve: Callable[[Floats], Floats]  # (K,) at points (K, d). It does not read that axis.


def joined(evaluations: list[Evaluation]) -> Evaluation:
    return Evaluation(*map(np.concatenate, zip(*evaluations, strict=True)))


@dataclass(frozen=True, eq=False)
class Integrand:
    """An unnormalised density of d unconstrained coordinates x.

    Put first the scale that can stand in for all the others, such as σ: when the density is
    costly, the search for further modes may not get past the first few coordinates.
    """

    evaluate: Callable[[Floats, bool], Evaluation]  # At points (K, d), with probes or without.
    values: Callable[[Floats], Floats]  # What results report, (K, d).
    separable: bool  # Value j is an increasing function of xⱼ alone.
    start: Floats  # (d,), a first guess.
    low: Floats  # (d,). Every mode lies in the box from `low` to `high`; tails may leave it.
    high: Floats
    is_scale: Flags  # (d,): xⱼ is the log of a scale.
    tail_indices: Floats  # (d,): moments of value j of this order and above do not exist.
    cost: float  # Rough seconds for each point. It sets the budgets, so it is not measured.
    shear: Shear | None = None
    sharing: float = 1.0  # How many times less a node of a lattice costs, by sharing work.
    # For importance sampling: the first, the least and the most points, if `cost` is not to decide
    # them, and the error at which to stop, in posterior sds.
    points: tuple[int, int, int] | None = None
    tolerance: float = 0.02

    @property
    def size(self) -> int:
        return len(self.start)

    @cached_property
    def units(self) -> Floats:
        """A sizeable change in each coordinate, (d,)."""
        return np.where(self.is_scale, 1.0, (self.high - self.low) / 10)

    @cached_property
    def orders(self) -> Integers:
        return np.array(list(map(highest_order, self.tail_indices)))

    @cached_property
    def ends(self) -> Floats:
        """The least and the greatest of each coordinate that is within reach, (2, d)."""
        return np.array([self.low - REACH * self.units, self.high + REACH * self.units])

    def bent(self, points: Floats) -> Floats:
        """x, from the integrator's points (K, d)."""
        if self.shear is None:
            return points
        along = np.arange(self.size) == self.shear.axis
        return np.asarray(points + np.outer(self.shear.curve(points), along))

    def outside(self, x: Floats) -> Floats:
        """How many units each coordinate lies outside the box; negative inside."""
        return np.maximum(self.low - x, x - self.high) / self.units

    def affordable(self, seconds: float, least: int, most: int) -> int:
        """The points that take about so long."""
        return int(np.clip(seconds / self.cost, least, most))

    def at(self, points: Floats, *, probes: bool) -> Evaluation:
        with np.errstate(all="ignore"):
            density, means, variances = self.evaluate(self.bent(points), probes)
            usable = np.isfinite(density + means.sum(axis=1) + variances.sum(axis=1))
        moments = (np.where(usable[:, None], each, 0) for each in (means, variances))
        return Evaluation(np.where(usable, density, -np.inf), *moments)

    def log_density(self, x: Floats) -> Floats:
        """At points of any leading shape. Those out of reach count as having no density."""
        within = (self.outside(x) <= REACH).all(axis=-1)
        heights = np.full(within.shape, -np.inf)
        if within.any():
            heights[within] = self.at(x[within], probes=False).log_density
        return heights

    def improper(self, x: Floats) -> ImproperPosterior:
        """The refusal of a density whose mass runs off towards x."""
        furthest = np.argmax(self.outside(x))
        if self.is_scale[furthest] and x[furthest] < self.low[furthest]:
            return ImproperPosterior(
                "The posterior is improper: the model fits the rows perfectly, and its scales "
                "collapse to zero. Use the default noise prior, GammaPrecision or Known."
            )
        return ImproperPosterior(
            "The posterior is improper: the rows do not keep a hyperparameter from growing "
            "without bound. Add rows or groups, or use proper priors such as HalfNormal."
        )


def highest_order(tail_index: float) -> int:
    """The order of the highest moment that exists and that results report: 0, 1 or 2."""
    return int(tail_index > 1) + int(tail_index > 2)


def influences(weights: Floats, means: Floats, variances: Floats | float) -> tuple[Floats, Floats]:
    """How each of K Gaussians (K, n) moves the mean and the sd of their mixture, in its sds."""
    away = means - weights @ means
    spreads = away**2 + variances
    variance = np.maximum(weights @ spreads, 1e-300)
    return away / np.sqrt(variance), (spreads / variance - 1) / 2
