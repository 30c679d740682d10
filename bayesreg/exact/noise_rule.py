"""Quadrature over x = log σ.

The integrand is analytic, so the trapezoid rule converges geometrically once its step resolves
the narrowest hump. A coarse scan finds every hump, and nodes on one even grid spread out from
each until the integrand, and the moments that exist, have nothing left.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import log

import numpy as np
from scipy.linalg import eigh_tridiagonal

from bayesreg.common.arrays import Floats, Integers
from bayesreg.exact.conditional import Conditional
from bayesreg.exact.reduction import EPSILON
from bayesreg.exact.scale_priors import in_logs
from bayesreg.exact.tails import beyond, highest_order
from bayesreg.specification.priors.scales import Known

_DEPTH = 40.0  # Nodes reach down to exp(−40) of the peak.
_REACH = 80.0  # This far above the peak, the integrand is a pure power of σ.
_SCAN_STEP = 0.25
_LONGEST_STEP = 0.1
_FINE = 16  # Cells to a step, for drawing.

type _Integrand = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class NoiseRule:
    """Nodes and weights for p(log σ | t), and the log of the integral that normalised them."""

    nodes: Floats
    weights: Floats
    step: float  # Zero when σ is known.
    log_integral: float
    integrand: _Integrand

    @cached_property
    def sigma(self) -> Floats:
        return np.exp(self.nodes)

    @property
    def steps(self) -> Floats:
        """The width that each node stands for. The last is a point: it may hold a whole tail."""
        return np.append(np.full(len(self.nodes) - 1, self.step), 1e-9)

    def compressed(self, count: int) -> tuple[Floats, Floats]:
        """Values of σ and weights: the Gauss rule of this distribution, by Lanczos' method."""
        if count >= len(self.nodes) // 2:
            return self.sigma, self.weights
        centre = self.weights @ self.nodes
        x, previous, vector = self.nodes - centre, np.zeros(len(self.nodes)), np.sqrt(self.weights)
        diagonal, beside = [], [0.0]
        for _ in range(count):
            diagonal.append(vector @ (x * vector))
            following = (x - diagonal[-1]) * vector - beside[-1] * previous
            beside.append(float(np.linalg.norm(following)))
            previous, vector = vector, following / beside[-1]
        nodes, vectors = eigh_tridiagonal(diagonal, beside[1:-1], check_finite=False)
        return np.exp(centre + nodes), vectors[0] ** 2

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Values of σ, from a histogram of the integrand with cells far finer than the nodes."""
        if not self.step:
            return np.repeat(self.sigma, count)
        cell = self.step / _FINE
        centres = (self.nodes[:, None] + cell * (np.arange(_FINE) - (_FINE - 1) / 2)).ravel()
        heights = np.exp(self.integrand(centres) - self.log_integral) * cell
        heights[-_FINE:] = self.weights[-1] / _FINE  # The last node may stand for a whole tail.
        chosen = rng.choice(centres, count, p=heights / heights.sum())
        return np.exp(chosen + cell * rng.uniform(-0.5, 0.5, count))


def noise_rule(conditional: Conditional, tail_index: float) -> NoiseRule:
    """Integrate p(t | σ) p(σ). `tail_index` says which moments of σ exist."""
    problem, noise = conditional.problem, conditional.problem.priors.noise.baseline
    if isinstance(noise, Known):
        node = np.log([noise.sigma])
        log_marginal = conditional.log_marginal
        return NoiseRule(node, np.ones(1), 0.0, float(log_marginal(node)[0]), log_marginal)
    prior = in_logs(noise)

    def integrand(x: Floats) -> Floats:
        return conditional.log_marginal(x) + prior.log_density(x)

    marks = [*conditional.landmarks, *prior.landmarks]
    humps, step = _humps(integrand, min(marks) - 3 - log(problem.count + 2) / 2, max(marks) + 4)
    while True:
        places, heights = _spread(integrand, humps, step, highest_order(tail_index))
        weights = np.exp(heights - heights.max())
        # The rule's error is the integrand's spectrum at twice this frequency, so about its square.
        ripple = abs(weights @ np.exp(3j * places)) - weights[0] - weights[-1]
        if ripple < weights.sum() * max(1e-9, 8 * EPSILON * abs(heights.max())):
            break
        step /= 2
    nodes = humps[0] + step * places
    if nodes[-1] > max(humps) + _REACH - 1 and prior.upper_index < np.inf:
        mass, distance = beyond(prior.upper_index + problem.count, step)
        nodes = np.append(nodes, nodes[-1] + distance)
        weights = np.append(weights, weights[-1] * np.exp(mass))
    log_integral = float(heights.max() + log(weights.sum() * step))
    return NoiseRule(nodes, weights / weights.sum(), step, log_integral, integrand)


def _humps(integrand: _Integrand, low: float, high: float) -> tuple[list[float], float]:
    """Where the humps that matter peak, highest first, and a step that resolves them."""
    scan = np.arange(max(low, -340), min(high, 340), _SCAN_STEP)
    heights = np.concatenate([[-np.inf], integrand(scan), [-np.inf]])
    peaks = np.flatnonzero((heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:]))
    peaks = peaks[np.argsort(-heights[peaks + 1])[:8]]  # Rounding can ripple a plateau.
    found = sorted((_climbed(integrand, scan[peak]) for peak in peaks), reverse=True)
    found = [hump for hump in found if hump[0] >= found[0][0] - 2 * _DEPTH]
    return [hump[1] for hump in found], min(hump[2] for hump in found)


def _climbed(integrand: _Integrand, x: float) -> tuple[float, float, float]:
    """Zoom in on a hump until it looks like a parabola: its height, its place, and a step."""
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
    integrand: _Integrand, humps: list[float], step: float, order: int
) -> tuple[Integers, Floats]:
    """The places k of the nodes humps[0] + k × step that matter, and the log integrand there."""
    starts = np.round((np.array(humps) - humps[0]) / step).astype(int)
    lowest, highest = -(340 + humps[0]) / step, (max(humps) + _REACH - humps[0]) / step
    span = 32
    while True:
        places = np.unique(starts[:, None] + np.arange(-span, span + 1))
        places = places[(places >= lowest) & (places <= highest)]
        heights = integrand(humps[0] + step * places)
        moments = heights + order * step * np.maximum(places, 0)
        matter = (heights >= heights.max() - _DEPTH) | (moments >= moments.max() - _DEPTH)
        ends = np.abs(places[:, None] - starts).min(axis=1) == span
        if not (matter & ends).any():
            return places[matter], heights[matter]
        span *= 3
