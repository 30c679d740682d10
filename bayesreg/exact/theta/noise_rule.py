"""Quadrature over x = log σ.

The integrand is analytic, so the trapezoid rule converges geometrically once its step resolves
the narrowest mode. A grid search finds every mode, and nodes on one even grid spread out from
each until the integrand, and the moments that exist, have nothing left.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import log

import numpy as np
from scipy.linalg import eigh_tridiagonal

from bayesreg.common.arrays import Floats, Integers
from bayesreg.common.factor import EPSILON
from bayesreg.exact.integration.modes import refuse_rounded
from bayesreg.exact.integration.rule import HyperparameterMarginal, Rule
from bayesreg.exact.solvers.spectral import SpectralSolver
from bayesreg.exact.theta.scale_marginal import ScaleMarginal
from bayesreg.exact.theta.tails import beyond, highest_order
from bayesreg.specification.priors.distributions import in_logs

_DEPTH = 40.0  # Nodes reach down to exp(−40) of the peak.
_REACH = 80.0  # This far above the peak, the integrand is a pure power of σ.
_SCAN_STEP = 0.25
_LONGEST_STEP = 0.1
_GAUSS_SIZES = (2, 3, 4, 6, 9, 14)
_FINE = 16  # Cells to a step, for drawing.

type _LogDensity = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False, kw_only=True)
class NoiseRule(Rule):
    """Nodes and weights for p(log σ | t)."""

    step: float
    integrand: _LogDensity
    tail_index: float

    @property
    def nodes(self) -> Floats:
        return self.points[:, 0]

    def marginals(self) -> list[HyperparameterMarginal]:
        # The last node is a point, not a step wide: it may hold a whole tail.
        steps = np.append(np.full(len(self.nodes) - 1, self.step), 1e-9)
        with np.errstate(over="ignore"):
            moments = self._moments(np.exp(self.nodes), self.tail_index)
        return [ScaleMarginal(*moments, self.nodes, self.weights, steps)]

    def condensed(self) -> tuple[Floats, Floats]:
        return self.gauss_rule(_GAUSS_SIZES[-1])

    def shorter(self) -> list[tuple[Floats, Floats]]:
        return list(map(self.gauss_rule, _GAUSS_SIZES))

    def gauss_rule(self, count: int) -> tuple[Floats, Floats]:
        """Points and weights: the Gauss rule of this distribution, by Lanczos' method."""
        if count >= len(self.nodes) // 2:
            return self.points, self.weights
        centre = self.weights @ self.nodes
        x, previous, vector = self.nodes - centre, np.zeros(len(self.nodes)), np.sqrt(self.weights)
        diagonal, beside = [], [0.0]
        for _ in range(count):
            diagonal.append(vector @ (x * vector))
            following = (x - diagonal[-1]) * vector - beside[-1] * previous
            beside.append(float(np.linalg.norm(following)))
            previous, vector = vector, following / beside[-1]
        nodes, vectors = eigh_tridiagonal(diagonal, beside[1:-1], check_finite=False)
        return centre + nodes[:, None], vectors[0] ** 2

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Values of x, from a histogram of the integrand with cells far finer than the nodes."""
        cell = self.step / _FINE
        centres = (self.nodes[:, None] + cell * (np.arange(_FINE) - (_FINE - 1) / 2)).ravel()
        heights = np.exp(self.integrand(centres) - self.log_integral) * cell
        heights[-_FINE:] = self.weights[-1] / _FINE  # The last node may stand for a whole tail.
        chosen = rng.choice(centres, count, p=heights / heights.sum())
        return np.asarray(chosen + cell * rng.uniform(-0.5, 0.5, count))[:, None]


def noise_rule(solver: SpectralSolver, tail_index: float) -> NoiseRule:
    """Integrate p(t | σ) p(σ). `tail_index` says which moments of σ exist."""
    prior = in_logs(solver.resolved.noise.baseline)

    def integrand(x: Floats) -> Floats:
        return solver.log_marginal(x) + prior.log_density(x)

    marks = [*solver.landmarks, *prior.landmarks]
    modes, step = _modes(integrand, min(marks) - 3 - log(solver.count + 2) / 2, max(marks) + 4)
    while True:
        places, heights = _spread(integrand, modes, step, highest_order(tail_index))
        weights = np.exp(heights - heights.max())
        # The rule's error is the integrand's spectrum at twice this frequency, so about its square.
        ripple = abs(weights @ np.exp(3j * places)) - weights[0] - weights[-1]
        if ripple < weights.sum() * max(1e-9, 8 * EPSILON * abs(heights.max())):
            break
        step /= 2
    nodes = modes[0] + step * places
    if nodes[-1] > max(modes) + _REACH - 1 and prior.upper_index < np.inf:
        mass, distance = beyond(prior.upper_index + solver.count, step)
        nodes = np.append(nodes, nodes[-1] + distance)
        weights = np.append(weights, weights[-1] * np.exp(mass))
    log_integral = float(heights.max() + log(weights.sum() * step))
    return NoiseRule(
        points=nodes[:, None],
        weights=weights / weights.sum(),
        log_integral=log_integral,
        modes=np.array(modes)[:, None],
        edge=weights < 1e-13 * weights.sum(),
        error=1e-8,  # What the refinement above allows.
        step=step,
        integrand=integrand,
        tail_index=tail_index,
    )


def _modes(integrand: _LogDensity, low: float, high: float) -> tuple[list[float], float]:
    """Where the modes that matter peak, highest first, and a step that resolves them."""
    scan = np.arange(max(low, -340), min(high, 340), _SCAN_STEP)
    heights = np.concatenate([[-np.inf], integrand(scan), [-np.inf]])
    peaks = np.flatnonzero((heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:]))
    peaks = peaks[np.argsort(-heights[peaks + 1])[:8]]  # Rounding can ripple a plateau.
    found = sorted((_climbed(integrand, scan[peak]) for peak in peaks), reverse=True)
    refuse_rounded(found[0][0])
    found = [mode for mode in found if mode[0] >= found[0][0] - 2 * _DEPTH]
    return [mode[1] for mode in found], min(mode[2] for mode in found)


def _climbed(integrand: _LogDensity, x: float) -> tuple[float, float, float]:
    """Zoom in on a mode until it looks like a parabola: its height, its place, and a step."""
    spacing = _SCAN_STEP
    while True:
        spacing /= 8
        grid = x + spacing * np.arange(-9, 10)
        heights = integrand(grid)
        top = 1 + int(np.argmax(heights[1:-1]))
        x, bend = grid[top], 2 * heights[top] - heights[top - 1] - heights[top + 1]
        if bend < 1 or spacing < 1e-9:
            width = spacing / np.sqrt(max(bend, 1e-12))
            return heights[top], x, min(0.42 * width, _LONGEST_STEP)


def _spread(
    integrand: _LogDensity, modes: list[float], step: float, order: int
) -> tuple[Integers, Floats]:
    """The places k of the nodes modes[0] + k × step that matter, and the log integrand there."""
    starts = np.round((np.array(modes) - modes[0]) / step).astype(int)
    lowest, highest = -(340 + modes[0]) / step, (max(modes) + _REACH - modes[0]) / step
    span = 32
    while True:
        places = np.unique(starts[:, None] + np.arange(-span, span + 1))
        places = places[(places >= lowest) & (places <= highest)]
        heights = integrand(modes[0] + step * places)
        moments = heights + order * step * np.maximum(places, 0)
        matter = (heights >= heights.max() - _DEPTH) | (moments >= moments.max() - _DEPTH)
        ends = np.abs(places[:, None] - starts).min(axis=1) == span
        if not (matter & ends).any():
            return places[matter], heights[matter]
        span *= 3
