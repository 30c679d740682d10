"""Quadrature over x = log σ.

The integrand is analytic, so the trapezoid rule converges geometrically once its step resolves
the narrowest mode. A grid search finds every mode. A value of σ costs so little that every node of
a fine axis is evaluated, and the rule is accurate almost to rounding.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import log

import numpy as np
from scipy.special import sici

from bayesreg.common.arrays import Floats, Integers
from bayesreg.common.factor import EPSILON
from bayesreg.exact.integration.axis import WIDTH, Axis, bisected
from bayesreg.exact.integration.integrand import highest_order
from bayesreg.exact.integration.modes import refuse_rounded
from bayesreg.exact.integration.rule import HyperparameterMarginal, Rule
from bayesreg.exact.solvers.spectral import SpectralSolver
from bayesreg.specification.priors.scales import in_logs

_DEPTH = 40.0  # Nodes reach down to exp(−40) of the peak.
_REACH = 80.0  # This far above the peak, the integrand is a pure power of σ.
_SCAN_STEP = 0.25
_LONGEST_STEP = 0.1
_FINENESS = 8  # The nodes stay evenly spaced so many times further out than a lattice's.

type _LogDensity = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class _SigmaMarginal(HyperparameterMarginal):
    """Its cdf is the integral of the nodes' sinc series."""

    axis: Axis
    nodes: Integers
    weights: Floats

    def _below(self, k: Floats) -> Floats:
        return np.asarray(0.5 + sici(np.pi * (k[:, None] - self.nodes))[0] @ self.weights / np.pi)

    def cdf(self, values: Floats) -> Floats:
        return self._below(self.axis.index(np.log(np.maximum(values, 1e-300)))).clip(0, 1)

    def quantiles(self, levels: Sequence[float]) -> Floats:
        near = self.nodes[np.cumsum(self.weights[:-1]).searchsorted(levels)].astype(float)
        k = bisected(self._below, np.array(levels), near - 2, near + 2)
        with np.errstate(over="ignore"):
            return np.exp(self.axis.position(k))[:, None]


@dataclass(frozen=True, eq=False, kw_only=True)
class NoiseRule(Rule):
    """Nodes and weights for p(log σ | t)."""

    axis: Axis
    nodes: Integers

    def marginal(self, j: int) -> HyperparameterMarginal:
        with np.errstate(over="ignore"):
            moments = self._moments(np.exp(self.points[:, j]), self.axis.tail_index)
        nodes, log_weights = self.axis.unfolded(self.nodes, np.log(self.weights))
        return _SigmaMarginal(*moments, self.axis, nodes, np.exp(log_weights))

    def shorter(self) -> Iterator[tuple[Floats, Floats]]:
        """Gauss rules for this distribution, from its orthogonal polynomials (Golub and Welsch)."""
        centre = self.weights @ self.points
        x = self.points - centre
        for count in (2, 3, 4, 6, 9, 14):
            basis = np.linalg.qr(np.sqrt(self.weights)[:, None] * x ** np.arange(count))[0]
            nodes, vectors = np.linalg.eigh(basis.T @ (x * basis))
            yield centre + nodes[:, None], vectors[0] ** 2

    @cached_property
    def _table(self) -> tuple[Floats, Floats]:
        return self.axis.marginal(self.nodes, np.log(self.weights), WIDTH)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return np.interp(rng.standard_normal((count, 1)), *self._table).clip(max=self.points[-1])


def noise_rule(solver: SpectralSolver, tail_index: float) -> NoiseRule:
    """Integrate p(t | σ) p(σ). `tail_index` says which moments of σ exist."""
    prior = in_logs(solver.resolved.noise.baseline)

    def integrand(x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.fmax(solver.log_marginal(x) + prior.log_density(x), -np.inf)

    marks = [*solver.landmarks, *prior.landmarks]
    modes, steps = _modes(integrand, min(marks) - 3 - log(solver.count + 2) / 2, max(marks) + 4)
    ends = np.array([-340, modes.max() + _REACH])
    axis = Axis.resolving(modes, _FINENESS * steps, ends, tail_index).refined(_FINENESS)
    while True:
        nodes, x, log_widths = axis.nodes
        heights = integrand(x) + log_widths
        weights = np.exp(heights - heights.max())
        # The rule's error is the integrand's spectrum at twice this frequency, so about its square.
        ripple = abs(weights[:-1] @ np.exp(3j * nodes[:-1])) - weights[0] - weights[-2]
        if ripple < weights.sum() * max(1e-9, 8 * EPSILON * abs(heights.max())):
            break
        axis = axis.refined(2)
    moments = heights + highest_order(tail_index) * np.maximum(x - modes[0], 0)
    kept = (weights > np.exp(-_DEPTH)) | (weights > 1e-300) & (moments > moments.max() - _DEPTH)
    return NoiseRule(
        points=x[kept, None],
        weights=weights[kept] / weights.sum(),
        log_integral=float(heights.max() + log(weights.sum())),
        modes=modes[:, None],
        edge=weights[kept] < 1e-13 * weights.sum(),
        error=1e-8,  # What the refinement above allows.
        axis=axis,
        nodes=nodes[kept],
    )


def _modes(integrand: _LogDensity, low: float, high: float) -> tuple[Floats, Floats]:
    """Where the modes that matter peak, highest first, and steps that resolve them."""
    scan = np.arange(max(low, -340), min(high, 340), _SCAN_STEP)
    heights = np.concatenate([[-np.inf], integrand(scan), [-np.inf]])
    peaks = np.flatnonzero((heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:]))
    peaks = peaks[np.argsort(-heights[peaks + 1])[:8]]  # Rounding can ripple a plateau.
    found = sorted((_climbed(integrand, scan[peak]) for peak in peaks), reverse=True)
    refuse_rounded(found[0][0])
    heights, places, steps = np.transpose(found)
    matter = heights >= heights[0] - 2 * _DEPTH
    return places[matter], steps[matter]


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
