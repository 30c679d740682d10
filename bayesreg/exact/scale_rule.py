"""Quadrature over the logs of one or two learned scales.

The nodes are an even lattice under a smooth map, whose steps are short at the peak and four
times longer in the tails: a scale that piles up at zero has a very long tail in its log. The
lattice is flooded outwards from the peak, and halved until it resolves the integrand.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from scipy.special import softmax

from bayesreg.common.arrays import Flags, Floats
from bayesreg.errors import ImproperPosterior
from bayesreg.exact.tails import beyond, highest_order

DEPTH = 18.0  # Nodes reach down to exp(−18) of the peak.
_REACH = 45.0  # This far from the peak, the integrand is a pure power of the scale.
_LONGEST_STEP = 0.25
_RIPPLE = 5e-4  # The rule's error lies between the square of this and a tenth of it.
_FINE = 8  # Cells to a step, for drawing.

type Place = tuple[float, ...]
type Integrand = Callable[[Place], float]


@dataclass(frozen=True)
class Axis:
    """The map from a lattice coordinate k to the log of one scale."""

    centre: float
    step: float
    tail_index: float
    spacing: float = 1.0  # Of k. Halving it keeps the nodes already evaluated.

    def log_scale(self, k: Any) -> Any:
        return self.centre + self.step * (4 * k - 36 * np.tanh(k / 12))

    def width(self, k: Any) -> Any:
        return self.spacing * self.step * (1 + 3 * np.tanh(k / 12) ** 2)


@dataclass(frozen=True, eq=False)
class ScaleRule:
    """The log weight at every place of the lattice that was looked at."""

    axes: tuple[Axis, ...]
    log_weights: dict[Place, float]
    kept: list[Place]  # The places that matter. All their neighbours were looked at too.

    def log_scales(self, places: Floats) -> Floats:
        """The map of each axis, at places (K, dimensions)."""
        return np.transpose([a.log_scale(k) for a, k in zip(self.axes, places.T, strict=True)])

    def rough_axes(self) -> Flags:
        """The axes along which the density, or a scale's highest moment, is not yet resolved.

        The test is the size of their spectrum near the highest frequency that the lattice holds.
        """
        places = np.array(self.kept)
        density = np.array([self.log_weights[place] for place in self.kept])
        orders = [highest_order(axis.tail_index) for axis in self.axes]
        heights = np.vstack([density, density + (orders * self.log_scales(places)).T])
        phases = 2.9 * places / [axis.spacing for axis in self.axes]
        if len(self.axes) == 2:  # A narrow ridge may run along a diagonal.
            phases = phases @ [[1, 0, 1, 1], [0, 1, 1, -1]]
        weights = softmax(heights, axis=1)
        # A power tail's abrupt end ripples too, but `nodes` accounts for that.
        last = (self.log_scales(places) > [a.centre + _REACH for a in self.axes]).any(axis=1)
        allowed = _RIPPLE + weights[:, last].sum(axis=1, keepdims=True)
        rough = (np.abs(weights @ np.exp(1j * phases)) > allowed).any(axis=0)
        along: Flags = rough[: len(self.axes)]
        return along if along.any() else np.full(len(self.axes), rough.any())

    @cached_property
    def nodes(self) -> list[tuple[Place, float]]:
        """The log scales and the log weight of every node."""
        nodes = []
        for place in self.kept:
            options = [self._with_tail(axis, k) for axis, k in zip(self.axes, place, strict=True)]
            for choice in product(*options):
                log_scales, extras = zip(*choice, strict=True)
                nodes.append((log_scales, self.log_weights[place] + sum(extras)))
        return nodes

    @staticmethod
    def _with_tail(axis: Axis, k: float) -> Iterator[tuple[float, float]]:
        x = float(axis.log_scale(k))
        yield x, 0.0
        if x > axis.centre + _REACH:
            mass, distance = beyond(axis.tail_index, float(axis.width(k)))
            yield x + distance, mass

    def marginal(self, dimension: int) -> tuple[Floats, Floats, float]:
        """One log scale's posterior on a fine even grid: nodes, unnormalised log weights, step."""
        from scipy.interpolate import make_interp_spline

        axis = self.axes[dimension]
        places, which = np.unique([p[dimension] for p in self.log_weights], return_inverse=True)
        totals = np.full(len(places), -np.inf)
        np.logaddexp.at(totals, which, list(self.log_weights.values()))
        x, heights = axis.log_scale(places), totals - np.log(axis.width(places))
        usable = heights > heights.max() - 50 * DEPTH
        spline = make_interp_spline(x[usable], heights[usable], k=min(5, usable.sum() - 1))
        step = axis.spacing * axis.step / 4
        grid = np.arange(x[usable][0], x[usable][-1], step)
        # Between two far humps the spline has nothing to go by, so nothing is taken from it.
        kept = np.isin(places, [place[dimension] for place in self.kept])
        grid = grid[np.interp(grid, x, kept) > 0]
        return grid, spline(grid) + np.log(step), step

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Cells far finer than the lattice: the log scales at their centres, and somewhere in."""
        offsets = (np.arange(_FINE) + 0.5) / _FINE - 0.5
        parabola = np.array(
            [offsets * (offsets - 1) / 2, 1 - offsets**2, offsets * (offsets + 1) / 2]
        )
        dimensions, spacings = len(self.axes), np.array([axis.spacing for axis in self.axes])
        around = [[self.log_weights[p] for p in _around(place, self.axes)] for place in self.kept]
        heights = np.reshape(around, (-1, *[3] * dimensions))
        centres = np.array([self.log_weights[place] for place in self.kept])
        heights = np.maximum(heights.T, centres - DEPTH).T  # A parabola overshoots at a cliff.
        for _ in self.axes:
            heights = np.tensordot(heights, parabola, axes=(1, 0))
        chances = np.exp(heights - heights.max()).ravel()
        chosen = rng.choice(chances.size, count, p=chances / chances.sum())
        node, *cells = np.unravel_index(chosen, heights.shape)
        middles = np.array(self.kept)[node] + spacings * offsets[np.transpose(cells)]
        inside = middles + spacings * rng.uniform(-0.5, 0.5, middles.shape) / _FINE
        return self.log_scales(middles), self.log_scales(inside)


def scale_rule(
    integrand: Integrand, ranges: Sequence[tuple[float, float]], tail_indices: Sequence[float]
) -> ScaleRule:
    """Integrate exp(integrand) over log scales whose humps lie within `ranges`."""
    peak, steps, others = _peak(integrand, ranges)
    axes = tuple(map(Axis, peak, steps, tail_indices))
    while True:
        seeds = [tuple(map(_nearest, axes, hump)) for hump in (peak, *others)]
        rule = _flooded(integrand, axes, seeds)
        if not (rough := rule.rough_axes()).any():
            return rule
        axes = tuple(
            replace(axis, spacing=axis.spacing / 2) if halve else axis
            for axis, halve in zip(axes, rough, strict=True)
        )


def _log_scales(axes: Sequence[Axis], place: Sequence[float]) -> Place:
    return tuple(float(axis.log_scale(k)) for axis, k in zip(axes, place, strict=True))


def _around(place: Place, axes: Sequence[Axis]) -> Iterator[Place]:
    return product(*((k - a.spacing, k, k + a.spacing) for k, a in zip(place, axes, strict=True)))


def _nearest(axis: Axis, log_scale: float) -> float:
    reach = np.ceil(abs(log_scale - axis.centre) / axis.step)
    places = np.arange(-reach, reach + axis.spacing, axis.spacing)
    return float(places[np.argmin(np.abs(axis.log_scale(places) - log_scale))])


def _peak(
    integrand: Integrand, ranges: Sequence[tuple[float, float]]
) -> tuple[Place, list[float], list[Place]]:
    """The highest point, a step for each axis there, and the other humps met on the way."""
    peak = [(low + high) / 2 for low, high in ranges]
    steps, humps = [0.0] * len(ranges), []
    for axis in [*range(len(ranges))] * len(ranges):

        def moved(x: float, axis: int = axis) -> Place:
            return (*peak[:axis], float(x), *peak[axis + 1 :])

        scan = np.arange(ranges[axis][0], ranges[axis][1], 1.5)
        heights = np.array([-np.inf, *(integrand(moved(x)) for x in scan), -np.inf])
        tops = scan[(heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:])]
        climbed = sorted(_climbed(lambda x: integrand(moved(x)), top) for top in tops[:6])
        humps += [moved(x) for _, x, _ in climbed]
        _, peak[axis], steps[axis] = climbed[-1]
    return tuple(peak), steps, humps


def _climbed(height: Callable[[float], float], x: float) -> tuple[float, float, float]:
    spacing = 1.5
    while True:
        spacing /= 2
        x = max((x - spacing, x, x + spacing), key=height)
        bend = 2 * height(x) - height(x - spacing) - height(x + spacing)
        if (bend < 2 and spacing < 0.5) or spacing < 1e-6:
            return height(x), x, min(0.6 * spacing / np.sqrt(max(bend, 1e-9)), _LONGEST_STEP)


def _flooded(integrand: Integrand, axes: tuple[Axis, ...], seeds: list[Place]) -> ScaleRule:
    log_weights: dict[Place, float] = {}
    moments: dict[Place, float] = {}
    centre, orders = np.array([[a.centre, highest_order(a.tail_index)] for a in axes]).T
    kept: dict[Place, None] = {}
    highest, waiting = -np.inf, list(seeds)

    def look(place: Place) -> None:
        log_scales = _log_scales(axes, place)
        widths = [axis.width(k) for axis, k in zip(axes, place, strict=True)]
        log_weights[place] = integrand(log_scales) + float(np.log(widths).sum())
        moments[place] = log_weights[place] + max(0, *(orders * (log_scales - centre)))

    for place in seeds:
        look(place)
    for place in waiting:
        highest = max(highest, log_weights[place])
        if place in kept or moments[place] < highest - DEPTH:
            continue
        inner = [k - axis.spacing for axis, k in zip(axes, place, strict=True)]
        if (np.subtract(_log_scales(axes, inner), centre) > _REACH).any():
            continue  # The node before it stands for the whole tail.
        if (centre - _log_scales(axes, place) > _REACH).any():
            if log_weights[place] < highest - DEPTH:
                continue  # Only the other scale's moment led here, and it has its mass elsewhere.
            raise ImproperPosterior(
                "The posterior is improper: the model fits the rows perfectly, and its scales "
                "collapse to zero together. Use the default noise prior, GammaPrecision or Known."
            )
        kept[place] = None
        for neighbour in _around(place, axes):
            if neighbour not in log_weights:
                look(neighbour)
                waiting.append(neighbour)
    return ScaleRule(axes, log_weights, [p for p in kept if moments[p] >= highest - DEPTH])
