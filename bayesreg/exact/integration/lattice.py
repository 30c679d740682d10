"""A deterministic rule for up to three hyperparameters: the trapezoid rule on warped axes.

The density is analytic, so the error falls geometrically once the steps resolve it. Only nodes
that matter are evaluated: the lattice is flooded outwards from each mode. It is laid again,
finer, along any axis whose estimated error is too large.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from bayesreg.common.arrays import Floats, Integers
from bayesreg.exact.integration.axis import WIDTH, Axis, runs
from bayesreg.exact.integration.integrand import Integrand, joined
from bayesreg.exact.integration.modes import Mode
from bayesreg.exact.integration.rule import MEAN_TOLERANCE, IntegrandRule, TabulatedMarginal

_TARGET = 1e-4  # For the error along each axis, in posterior sds.
_ENOUGH, _LONG = 2e-3, 0.3  # This error will do, if laying the lattice again takes so many seconds.
_LEAST_ERROR = 5e-5  # The flood leaves about half of this out of a moment.
_MOST = 600_000  # Nodes.
_DEPTH = 10.0  # The flood stops at nodes that add exp(−10) of the peak's share to a moment.
_LAYERS_BEYOND = 10  # A ridge that was cut short may hold this many times its last layer.
_STEP = 1.1  # In sds with the other axes fixed, at a Gaussian peak.
_LONGEST_STEP = 0.4  # In units. A scale's density is analytic only within π/4 of the real line.
_CELLS = 8  # To a step, for drawing.


@dataclass(frozen=True, eq=False, kw_only=True)
class Lattice(IntegrandRule):
    axes: list[Axis]
    nodes: Integers  # (K, d): each point's index on each axis.
    # The change in log weight to the node below and above along each axis, (2, K, d). It is NaN
    # where that node was not evaluated.
    rises: Floats

    def _slices(self, j: int) -> tuple[Integers, Floats]:
        """The indices along axis j, and the log of the total weight at each.

        The flood leaves the outer slices incomplete. So each of those is scaled from the next
        one in, by the ratio of their weights on the lines that pass through both.
        """
        nodes, which = np.unique(self.nodes[:, j], return_inverse=True)
        totals = np.log(np.bincount(which, self.weights))
        joined_below, joined_above = (
            np.log(np.bincount(which, self.weights * np.isfinite(rise)) + 1e-305)
            for rise in self.rises[:, :, j]
        )
        chained = np.cumsum(joined_below - np.roll(joined_above, 1))
        for run in runs(nodes):
            complete = run[totals[run] > totals[run].max() - _DEPTH / 2]
            nearest = run.clip(complete[0], complete[-1])
            totals[run] = totals[nearest] + chained[run] - chained[nearest]
        return nodes, totals

    def marginal(self, j: int) -> TabulatedMarginal:
        scores, quantiles = self.axes[j].marginal(*self._slices(j), WIDTH)
        points = np.tile(self.modes[0], (len(scores), 1))
        points[:, j] = quantiles
        moments = self._moments(self.values[:, j], self.integrand.tail_indices[j])
        with np.errstate(over="ignore"):
            return TabulatedMarginal(*moments, scores, self.integrand.values(points)[:, j])

    def errors(self) -> Floats:
        """The estimated error that each axis's steps leave in a moment or a quantile, (d,)."""
        away = np.abs(self.values - self.weights @ self.values)
        moments = self.weights[:, None] * away**self.integrand.orders
        tilted = moments / np.maximum(moments.sum(axis=0), 1e-300)
        # On a Gaussian whose log has second difference −c, the trapezoid rule is off by
        # 2 exp(−a), with a = 2π²/c, and by a times that in the sd. Average this over the nodes.
        exponents = 2 * np.pi**2 / np.fmax(-self.rises.sum(axis=0), 1e-3)
        aliasing = 2 * np.exp(-exponents)
        in_mass, in_moments = self.weights @ (aliasing * (1 + exponents)), tilted.T @ aliasing / 2
        in_quantiles = [self._interpolation_error(j) for j in range(len(self.axes))]
        return np.asarray(np.max([in_mass, *in_moments, in_quantiles], axis=0))

    def _interpolation_error(self, j: int) -> float:
        """How far the quantiles move, in normal scores, if fewer nodes interpolate them."""
        slices = self._slices(j)
        scores, rougher = (self.axes[j].marginal(*slices, n)[0] for n in (WIDTH, WIDTH - 2))
        return float(np.abs(scores - rougher)[np.abs(scores) < 2.6].max(initial=0)) / 2

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Within each node's cell, the log density is taken as a parabola along each axis."""
        offsets = (np.arange(_CELLS) + 0.5) / _CELLS - 0.5
        below, above = np.nan_to_num(self.rises).clip(-_DEPTH, _DEPTH)[..., None]
        heights = np.exp(offsets * (above - below) / 2 + offsets**2 * (above + below) / 2)
        masses = self.weights * heights.sum(axis=2).prod(axis=1)
        chosen = rng.choice(len(masses), count, p=masses / masses.sum())
        cells = np.argmax(np.log(heights[chosen]) + rng.gumbel(size=heights[chosen].shape), axis=2)
        indices = self.nodes[chosen] + (cells + rng.random(cells.shape)) / _CELLS - 0.5
        return np.transpose(list(map(Axis.position, self.axes, indices.T)))


def lattice_rule(integrand: Integrand, modes: list[Mode]) -> Lattice:
    budget = int(min(integrand.sharing * integrand.affordable(30.0, 4_000, _MOST), _MOST))
    peak = max(modes, key=lambda mode: mode.log_mass)
    least = peak.log_mass - _DEPTH - 2
    modes = [m for m in modes if m.log_mass + _log_leverage(integrand, peak, m.x[None])[0] > least]
    centres = np.array([mode.x for mode in modes])
    sharpness = np.linalg.norm(np.linalg.inv([mode.root for mode in modes]), axis=1)  # 1/sd
    steps = 1 / (sharpness / _STEP + 1 / (_LONGEST_STEP * integrand.units))
    axes = list(map(Axis.resolving, centres.T, steps.T, integrand.ends.T, integrand.tail_indices))
    while True:
        lattice = _flooded(integrand, axes, centres, peak, budget)
        errors = lattice.errors()
        factors = np.select([errors > 50 * _TARGET, errors > _TARGET], [2.0, 1.3], 1.0)
        budget -= len(lattice.nodes)
        nodes = factors.prod() * len(lattice.nodes)
        long = nodes * integrand.cost / integrand.sharing > _LONG
        if errors.max() <= (_ENOUGH if long else _TARGET) or 1.3 * nodes > budget:
            break
        axes = list(map(Axis.refined, axes, factors))
    error = max(float(errors.max() + lattice.error), _LEAST_ERROR)
    return replace(lattice, error=error, converged=error <= MEAN_TOLERANCE)


def _log_leverage(integrand: Integrand, peak: Mode, points: Floats) -> Floats:
    """The log of how much more each point adds to some moment than to the mass, (K,)."""
    centre, lower = integrand.values(np.array([peak.x, peak.x - peak.sds]))
    scores = np.abs(integrand.values(points) - centre) / np.maximum(centre - lower, 1e-300)
    return np.asarray((integrand.orders * np.log(np.maximum(scores, 1))).max(axis=1))


def _flooded(
    integrand: Integrand, axes: list[Axis], modes: Floats, peak: Mode, budget: int
) -> Lattice:
    """Evaluate the modes, then the neighbours of every node that matters, a layer at a time.

    The error is only that of where it stopped. A node's key is its place in the whole box of nodes.
    """
    indices, places, log_widths = zip(*(axis.nodes for axis in axes), strict=True)
    shape, has_tail = tuple(map(len, indices)), np.isfinite(integrand.tail_indices)
    seeds = [np.abs(x - at[:, None]).argmin(axis=1) for x, at in zip(places, modes.T, strict=True)]
    fresh = set(np.ravel_multi_index(seeds, shape).tolist())
    seen, highest, layers, evaluations = fresh | {-1}, -np.inf, [], []
    while fresh:
        keys = np.array(sorted(fresh))
        rows = np.unravel_index(keys, shape)
        points = np.transpose(list(map(np.take, places, rows)))
        evaluations.append(integrand.at(points, probes=True))
        log_weights = evaluations[-1].log_density + sum(map(np.take, log_widths, rows))
        highest = max(highest, float(log_weights.max()))
        is_first, is_last = np.transpose(rows) == 0, np.transpose(rows) + 1 == shape
        escaping = (log_weights > highest - _DEPTH) & (is_first | is_last & ~has_tail).any(axis=1)
        if escaping.any():
            raise integrand.improper(points[escaping][0])
        in_moments = log_weights + _log_leverage(integrand, peak, points)
        goes_on = (in_moments > highest - _DEPTH) & (len(seen) < budget)
        layers.append((keys, points, log_weights, in_moments, ~goes_on, is_last.any(axis=1)))
        fresh = set(_neighbours(keys[goes_on], shape).ravel().tolist()) - seen
        seen |= fresh

    keys, points, log_weights, in_moments, edge, in_tail = map(
        np.concatenate, zip(*layers, strict=True)
    )
    heights = pd.Series(np.maximum(log_weights, highest - 1e4), keys)
    around = heights.reindex(_neighbours(keys, shape).ravel()).to_numpy().reshape(2, len(keys), -1)
    weights, cut_by_budget = softmax(log_weights), edge & (in_moments > highest - _DEPTH)
    kept = weights > 1e-300
    return Lattice(
        integrand=integrand,
        points=points[kept],
        weights=weights[kept],
        evaluation=joined(evaluations).take(kept),
        log_integral=float(logsumexp(log_weights)),
        modes=modes,
        edge=(edge | in_tail)[kept],
        error=weights @ edge / 4 + _LAYERS_BEYOND * softmax(in_moments) @ cut_by_budget,
        spare_error=_LEAST_ERROR,
        axes=axes,
        nodes=np.transpose(np.unravel_index(keys[kept], shape)) + np.array([k[0] for k in indices]),
        rises=(around - heights.to_numpy()[:, None])[:, kept],
    )


def _neighbours(keys: Integers, shape: tuple[int, ...]) -> Integers:
    """Their keys below and above along each axis, (2, K, d). Past an end, it is −1."""
    steps = np.multiply.outer([-1, 1], np.eye(len(shape), dtype=int)).swapaxes(0, 1)[:, :, None]
    rows = np.array(np.unravel_index(keys, shape))[:, None, :, None] + steps
    found = np.ravel_multi_index(tuple(rows), shape, mode="clip")
    return np.where(found == keys[:, None], -1, found)
