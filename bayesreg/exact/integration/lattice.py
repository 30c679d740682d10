"""A deterministic rule for up to three hyperparameters: the trapezoid rule on warped axes.

The density is analytic, so the error falls geometrically once the steps resolve it. Only nodes
that matter are evaluated: the lattice is flooded outwards from each mode. It is laid again,
finer, along any axis whose estimated error is too large.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, softmax

from bayesreg.common.arrays import Flags, Floats, Integers
from bayesreg.exact.integration.axis import Axis, runs
from bayesreg.exact.integration.integrand import REACH, Evaluation, Integrand, joined
from bayesreg.exact.integration.modes import Mode
from bayesreg.exact.integration.rule import MEAN_TOLERANCE, IntegrandRule

_TARGET = 1e-4  # For the error along each axis, in posterior sds.
_ENOUGH, _LONG = 2e-3, 0.3  # This error will do, if laying the lattice again takes so many seconds.
_MOST = 600_000  # Nodes.
_DEPTH = 10.0  # The flood stops at nodes that add exp(−10) of the peak's share to a moment.
_LAYERS_BEYOND = 10  # A ridge that was cut short may hold this many times its last layer.
_STEP = 1.1  # In sds, at a Gaussian peak.
_LONGEST_STEP = 0.4  # In units. A scale's density is analytic only within π/4 of the real line.
_WIDTH = 8  # The nodes from which a marginal is interpolated.
_CELLS = 8  # To a step, for drawing.
_STRIDE = 2**20  # A node's indices are packed into one integer, in this base.


@dataclass(frozen=True, eq=False)
class Lattice:
    """The nodes that were evaluated, in the order of their packed indices."""

    integrand: Integrand
    axes: list[Axis]
    nodes: Integers  # (K, d)
    points: Floats  # (K, d)
    log_weights: Floats
    evaluation: Evaluation
    edge: Flags  # Where the flood stopped.

    @cached_property
    def rises(self) -> Floats:
        """The change in log weight to the node below and above along each axis, (2, K, d).

        It is NaN where that node was not evaluated.
        """
        keys = _packed(self.nodes)
        wanted = keys[:, None] + _neighbour_offsets(len(self.axes)).reshape(2, 1, -1)
        found = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        heights = np.maximum(self.log_weights, self.log_weights.max() - 1e4)
        return np.where(keys[found] == wanted, heights[found] - heights[:, None], np.nan)

    def in_power_tail(self, j: int) -> Flags:
        """The nodes where the flood ran out of reach, up axis j."""
        return np.asarray(
            self.points[:, j] > self.integrand.high[j] + REACH * self.integrand.units[j]
        )

    def slices(self, j: int) -> tuple[Integers, Floats]:
        """The indices along axis j, and the log of the total weight at each.

        The flood leaves the outer slices incomplete. So each of those is scaled from the next
        one in, by the ratio of their weights on the lines that pass through both.
        """
        nodes, which = np.unique(self.nodes[:, j], return_inverse=True)
        weights = np.exp(np.maximum(self.log_weights - self.log_weights.max(), -700))
        totals = np.log(np.bincount(which, weights))
        joined_below, joined_above = (
            np.log(np.bincount(which, weights * np.isfinite(rise)) + 1e-305)
            for rise in self.rises[:, :, j]
        )
        for run in runs(nodes):
            complete = run[totals[run] > totals[run].max() - _DEPTH / 2]
            for k in range(complete[-1] + 1, run[-1] + 1):
                totals[k] = totals[k - 1] + joined_below[k] - joined_above[k - 1]
            for k in range(complete[0] - 1, run[0] - 1, -1):
                totals[k] = totals[k + 1] + joined_above[k] - joined_below[k + 1]
        return nodes, totals

    def quantile_table(self, j: int, width: int = _WIDTH) -> tuple[Floats, Floats]:
        """Normal scores, and the quantiles of xⱼ there."""
        nodes, totals = self.slices(j)
        if self.in_power_tail(j).any():
            _, further = self.axes[j].power_tail(nodes[-1], self.integrand.tail_indices[j])
            further = further[further > -40]
            nodes = np.append(nodes, nodes[-1] + 1 + np.arange(len(further)))
            totals = np.append(totals, totals[-1] + further)
        return self.axes[j].marginal(nodes, totals, width)

    def errors(self) -> Floats:
        """The estimated error that each axis's steps leave in a moment or a quantile, (d,)."""
        shares = softmax(self.log_weights)
        values, tilted = self.integrand.values(self.points), [shares]
        for j in np.flatnonzero(self.integrand.orders):
            moment = (
                shares * np.abs(values[:, j] - shares @ values[:, j]) ** self.integrand.orders[j]
            )
            tilted.append(moment / max(moment.sum(), 1e-300))
        # On a Gaussian whose log has second difference −c, the trapezoid rule is off by
        # 2 exp(−a), with a = 2π²/c, and by a times that in the sd. Average this over the nodes.
        exponents = 2 * np.pi**2 / np.fmax(-self.rises.sum(axis=0), 1e-3)
        aliasing = 2 * np.exp(-exponents)
        in_moments = np.maximum(
            shares @ (aliasing * (1 + exponents)), (tilted @ aliasing).max(0) / 2
        )
        in_quantiles = [self._interpolation_error(j) for j in range(len(self.axes))]
        return np.asarray(np.maximum(in_moments, in_quantiles))

    def _interpolation_error(self, j: int) -> float:
        """How far the quantiles move, in normal scores, if fewer nodes interpolate them."""
        (scores, _), (rougher, _) = (self.quantile_table(j, n) for n in (_WIDTH, _WIDTH - 2))
        return float(np.abs(scores - rougher)[np.abs(scores) < 2.6].max(initial=0)) / 2


@dataclass(frozen=True, eq=False, kw_only=True)
class LatticeRule(IntegrandRule):
    lattice: Lattice

    def _quantile_table(self, j: int) -> tuple[Floats, Floats]:
        scores, quantiles = self.lattice.quantile_table(j)
        points = np.tile(self.modes[0], (len(scores), 1))
        points[:, j] = quantiles
        with np.errstate(over="ignore"):
            return scores, self.integrand.values(points)[:, j]

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Within each node's cell, the log density is taken as a parabola along each axis."""
        lattice = self.lattice
        offsets = (np.arange(_CELLS) + 0.5) / _CELLS - 0.5
        below, above = np.nan_to_num(lattice.rises).clip(-_DEPTH, _DEPTH)[..., None]
        heights = np.exp(offsets * (above - below) / 2 + offsets**2 * (above + below) / 2)
        masses = softmax(lattice.log_weights) * heights.sum(axis=2).prod(axis=1)
        chosen = rng.choice(len(masses), count, p=masses / masses.sum())
        cumulative = np.cumsum(heights[chosen], axis=2)
        levels = rng.random(cumulative.shape[:2]) * cumulative[..., -1]
        cells = (cumulative < levels[..., None]).sum(axis=2)
        indices = lattice.nodes[chosen] + (cells + rng.random(cells.shape)) / _CELLS - 0.5
        return np.column_stack(
            [axis.position(indices[:, j]) for j, axis in enumerate(lattice.axes)]
        )


def lattice_rule(integrand: Integrand, modes: list[Mode]) -> LatticeRule:
    budget = int(min(integrand.sharing * integrand.affordable(30.0, 4_000, _MOST), _MOST))
    modes = _that_matter(integrand, modes)
    centres = np.array([mode.x for mode in modes])
    at_peaks = _STEP * np.array([mode.conditional_sds for mode in modes])
    steps = 1 / (1 / at_peaks + 1 / (_LONGEST_STEP * integrand.units))
    axes = list(map(Axis.resolving, centres.T, steps.T))
    while True:
        lattice = _flooded(integrand, axes, modes, budget)
        errors = lattice.errors()
        factors = np.select([errors > 50 * _TARGET, errors > _TARGET], [2.0, 1.3], 1.0)
        budget -= len(lattice.nodes)
        nodes = factors.prod() * len(lattice.nodes)
        long = nodes * integrand.cost / integrand.sharing > _LONG
        if errors.max() <= (_ENOUGH if long else _TARGET) or 1.3 * nodes > budget:
            break
        axes = list(map(Axis.refined, axes, factors))

    points, log_weights, evaluation, edge = _with_power_tails(lattice)
    weights = softmax(log_weights)
    error = float(errors.max() + weights[: len(lattice.edge)] @ lattice.edge / 4)
    error += _LAYERS_BEYOND * _share_at_cut(lattice, modes)
    error = max(error, float(np.exp(-_DEPTH)) / 2)  # About what the flood leaves out of a moment.
    kept = weights > 0
    return LatticeRule(
        integrand=integrand,
        points=points[kept],
        weights=weights[kept],
        evaluation=evaluation.take(kept),
        log_integral=float(logsumexp(log_weights)),
        modes=centres,
        edge=edge[kept],
        error=error,
        mean_error=error,
        converged=error <= MEAN_TOLERANCE,
        lattice=lattice,
    )


def _share_at_cut(lattice: Lattice, modes: list[Mode]) -> float:
    """The share of a moment in the nodes where the budget, and not the density, ended the flood."""
    peak, log_weights = max(modes, key=lambda mode: mode.log_mass), lattice.log_weights
    in_moments = log_weights + _log_leverage(lattice.integrand, peak, lattice.points)
    is_cut = lattice.edge & (in_moments > log_weights.max() - _DEPTH)
    return float(softmax(in_moments) @ is_cut)


def _log_leverage(integrand: Integrand, peak: Mode, points: Floats) -> Floats:
    """The log of how much more each point adds to some moment than to the mass, (K,)."""
    centre, lower = integrand.values(np.array([peak.x, peak.x - peak.sds]))
    scores = np.abs(integrand.values(points) - centre) / np.maximum(centre - lower, 1e-300)
    return np.asarray((integrand.orders * np.log(np.maximum(scores, 1))).max(axis=1))


def _that_matter(integrand: Integrand, modes: list[Mode]) -> list[Mode]:
    masses = np.array([mode.log_mass for mode in modes])
    leverage = _log_leverage(integrand, modes[masses.argmax()], np.array([m.x for m in modes]))
    return [modes[m] for m in np.flatnonzero(masses + leverage > masses.max() - _DEPTH - 2)]


def _packed(nodes: Integers) -> Integers:
    return np.asarray((nodes + _STRIDE // 2) @ _STRIDE ** np.arange(nodes.shape[1]))


def _neighbour_offsets(size: int) -> Integers:
    return np.outer([-1, 1], _STRIDE ** np.arange(size)).ravel()


def _flooded(integrand: Integrand, axes: list[Axis], modes: list[Mode], budget: int) -> Lattice:
    """Evaluate the modes, then the neighbours of every node that matters, a layer at a time."""
    size, peak = len(axes), max(modes, key=lambda mode: mode.log_mass)
    centres = np.array([mode.x for mode in modes])
    seeds = np.column_stack([axis.index(centres[:, j]) for j, axis in enumerate(axes)])
    keys = np.unique(_packed(seeds.round().astype(int)))
    seen, highest = set(keys.tolist()), -np.inf
    # Tables of every node within reach, along each axis.
    margin = REACH * integrand.units
    ends = np.transpose([integrand.low - margin, integrand.high + margin])
    ranges = [np.floor(axis.index(end)).astype(int) for axis, end in zip(axes, ends, strict=True)]
    firsts, lasts = np.transpose(ranges) + np.array([[0], [1]])
    positions = [axes[j].position(np.arange(firsts[j], lasts[j] + 1)) for j in range(size)]
    layers, evaluations = [], []
    while keys.size:
        nodes = keys[:, None] // _STRIDE ** np.arange(size) % _STRIDE - _STRIDE // 2
        nodes = nodes[((firsts <= nodes) & (nodes <= lasts)).all(axis=1)]
        if not len(nodes):
            break
        points = np.column_stack([positions[j][nodes[:, j] - firsts[j]] for j in range(size)])
        evaluations.append(integrand.at(points, probes=True))
        log_widths = sum(np.log(axis.spacing(points[:, j])) for j, axis in enumerate(axes))
        log_weights = evaluations[-1].log_density + log_widths
        highest = max(highest, float(log_weights.max()))
        has_mass = log_weights > highest - _DEPTH
        at_end = (nodes == firsts) | ((nodes == lasts) & np.isinf(integrand.tail_indices))
        if (escaping := has_mass & at_end.any(axis=1)).any():
            raise integrand.improper(points[escaping][0])
        matters = log_weights + _log_leverage(integrand, peak, points) > highest - _DEPTH
        matters &= len(seen) < budget
        layers.append((nodes, points, log_weights, ~matters))
        around = _packed(nodes[matters])[:, None] + _neighbour_offsets(size)
        fresh = set(around.ravel().tolist()) - seen
        seen |= fresh
        keys = np.array(sorted(fresh), dtype=int)
    nodes, points, log_weights, edge = map(np.concatenate, zip(*layers, strict=True))
    order = np.argsort(_packed(nodes))
    evaluation = joined(evaluations).take(order)
    return Lattice(
        integrand, axes, nodes[order], points[order], log_weights[order], evaluation, edge[order]
    )


def _with_power_tails(lattice: Lattice) -> tuple[Floats, Floats, Evaluation, Flags]:
    """Points, log weights, evaluations and edge flags, with one more point for each line of nodes
    that ran out of reach. It has the mass of all the rest, and their highest moment."""
    integrand, points, log_weights = lattice.integrand, lattice.points, lattice.log_weights
    sources = np.arange(len(points))  # The node that each point extends.
    for j, axis in enumerate(lattice.axes):
        last = lattice.in_power_tail(j)[sources]
        if not last.any() or np.isinf(index := integrand.tail_indices[j]):
            continue
        distances, further = axis.power_tail(int(lattice.nodes[:, j].max()), index)
        order, mass = integrand.orders[j], logsumexp(further)
        moment = logsumexp(further + order * distances)
        added = points[last]
        added[:, j] += (moment - mass) / order if order else min(1 / index, 20)
        points, sources = np.vstack([points, added]), np.append(sources, sources[last])
        log_weights = np.append(log_weights, log_weights[last] + mass)
    evaluation, count = lattice.evaluation, len(lattice.points)
    if len(points) > count:
        evaluation = joined([evaluation, integrand.at(points[count:], probes=True)])
    log_weights = np.where(np.isfinite(evaluation.log_density), log_weights, -np.inf)
    return (
        points,
        log_weights,
        evaluation,
        np.append(lattice.edge, np.ones(len(points) - count, bool)),
    )
