"""One axis of the lattice: where its nodes lie, and the marginal density between them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from bayesreg.common.arrays import Floats, Integers
from bayesreg.exact.integration.integrand import highest_order

WIDTH = 8  # The nodes from which a marginal is interpolated.
_EVEN_NODES = 8.0  # About this many on each side of a mode are evenly spaced.
_CELLS = 64  # To a step, in a table of quantiles.


@dataclass(frozen=True, eq=False)
class Axis:
    """Nodes lie where the index k(x) = fineness × Σ a asinh((x − centreₘ)/(a stepₘ)) is whole.

    They are a step apart near each centre. Further out their spacing grows with the distance,
    so that a long tail takes few of them.
    """

    centres: Floats
    steps: Floats
    ends: Floats  # (2,): the nodes reach from one to the other.
    tail_index: float  # Past the upper end, the density falls as exp(−tail_index × x).
    fineness: float = 1.0

    @classmethod
    def resolving(cls, centres: Floats, steps: Floats, ends: Floats, tail_index: float) -> "Axis":
        """An axis whose spacing at each centre is about that step, or less."""
        first, *others = np.argsort(steps)
        axis = cls(centres[[first]], steps[[first]], ends, tail_index)
        for m in others:
            lacking = 1 / steps[m] - 1 / axis.spacing(centres[[m]])[0]
            if lacking > 0.1 / steps[m]:
                more = np.append(axis.centres, centres[m]), np.append(axis.steps, 1 / lacking)
                axis = cls(*more, ends, tail_index)
        return axis

    def refined(self, factor: float) -> "Axis":
        return replace(self, fineness=self.fineness * factor)

    def index(self, x: Floats) -> Floats:
        scaled = (x[:, None] - self.centres) / (_EVEN_NODES * self.steps)
        return np.asarray(self.fineness * _EVEN_NODES * np.arcsinh(scaled).sum(axis=1))

    def spacing(self, x: Floats) -> Floats:
        """dx/dk."""
        each = np.hypot(self.steps, (x[:, None] - self.centres) / _EVEN_NODES)
        return np.asarray(1 / (self.fineness * (1 / each).sum(axis=1)))

    def position(self, k: Floats | Integers) -> Floats:
        """The inverse of `index`. It lies among the inverses of its terms."""
        share = k[:, None] / (self.fineness * _EVEN_NODES * len(self.centres))
        each = self.centres + _EVEN_NODES * self.steps * np.sinh(share)
        low, high = each.min(axis=1), each.max(axis=1)
        return bisected(self.index, k, low, high) if len(self.centres) > 1 else low

    @cached_property
    def nodes(self) -> tuple[Integers, Floats, Floats]:
        """Their indices, their places, and the logs of their widths.

        One more stands for all those of a power tail: it has their mass and their highest moment.
        """
        first, last = self.index(self.ends).astype(int)
        k = np.arange(first - 1, last + 2)
        x = self.position(k)
        log_widths = np.log(self.spacing(x))
        if np.isinf(index := self.tail_index):
            return k, x, log_widths
        (distances, further), order = self._power_tail(k[-1]), highest_order(index)
        mass, moment = np.logaddexp.reduce([further, further + order * distances], axis=1)
        shift = (moment - mass) / order if order else min(1 / index, 20)
        width = log_widths[-1] + mass + index * shift
        return np.append(k, k[-1] + 1), np.append(x, x[-1] + shift), np.append(log_widths, width)

    def _power_tail(self, last: int) -> tuple[Floats, Floats]:
        """How far past `last` each later node lies, and the log of its weight over that one's."""
        count = int(12 * self.fineness * _EVEN_NODES * len(self.centres))
        x = self.position(last + np.arange(count))
        distances, spacings = x[1:] - x[0], self.spacing(x)
        return distances, np.log(spacings[1:] / spacings[0]) - self.tail_index * distances

    def unfolded(self, k: Integers, log_weights: Floats) -> tuple[Integers, Floats]:
        """Some nodes in order, with those of a power tail in place of the one for them all."""
        if np.isinf(self.tail_index) or k[-1] < self.nodes[0][-1]:
            return k, log_weights
        further = self._power_tail(k[-2])[1]
        further = log_weights[-2] + further[further > -40]
        return np.r_[k[:-1], k[-1] + np.arange(len(further))], np.r_[log_weights[:-1], further]

    def marginal(self, k: Integers, log_weights: Floats, width: int) -> tuple[Floats, Floats]:
        """The normal scores of the cdf on a fine grid, and that grid of x.

        The nodes `k` are sorted, and may have gaps. The log density between two neighbours is
        interpolated from `width` nodes around them.
        """
        k, log_weights = self.unfolded(k, log_weights)
        x = self.position(k)
        heights = log_weights - np.log(self.spacing(x))
        ends, masses = [], []
        for run in runs(k):
            widths = np.diff(x[run])[:, None] / _CELLS
            starts = x[run[:-1], None] + widths * np.arange(_CELLS)
            # Two Gauss–Legendre points in each cell.
            inside = np.hstack([starts + widths * (0.5 + side / np.sqrt(12)) for side in (-1, 1)])
            density = np.exp(_interpolated(x[run], heights[run], inside, width) - heights.max())
            masses.append(widths * (density[:, :_CELLS] + density[:, _CELLS:]))
            ends.append(starts + widths)
        shares = np.concatenate(masses).ravel()
        shares /= shares.sum()
        below, above = np.cumsum(shares)[:-1], np.cumsum(shares[::-1])[::-1][1:]
        scores = np.where(below < 0.5, 1, -1) * ndtri(np.minimum(below, above).clip(1e-300))
        return scores, np.concatenate(ends).ravel()[:-1]


def bisected(
    function: Callable[[Floats], Floats], targets: Floats | Integers, low: Floats, high: Floats
) -> Floats:
    """Where an increasing function reaches each target, between `low` and `high`."""
    for _ in range(50):
        middle = (low + high) / 2
        above = function(middle) > targets
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return middle


def runs(nodes: Integers) -> list[Integers]:
    """The places in `nodes` of each stretch that has no gap."""
    return np.split(np.arange(len(nodes)), np.flatnonzero(np.diff(nodes) > 1) + 1)


def _interpolated(x: Floats, heights: Floats, inside: Floats, width: int) -> Floats:
    """A log density at points `inside` (n − 1, P) the steps between n nodes.

    It is locally a polynomial plus multiples of exp(±2x). That is exact for a Gaussian, and for
    the steep walls that a prior and a sum of squares put up against the log of a scale.
    """
    width = min(width, len(x))
    first = np.clip(np.arange(len(x) - 1) + 1 - width // 2, 0, len(x) - width)
    around = first[:, None] + np.arange(width)
    centre, radius = (x[around[:, [-1]]] + sign * x[around[:, [0]]] for sign in (1, -1))
    centre, radius = centre / 2, radius / 2
    rate = np.clip(2 * radius, 0.5, 8)  # Beyond these limits the equations are ill conditioned.

    def basis(points: Floats) -> Floats:
        u = (points - centre) / radius
        functions = [np.ones_like(u), u, np.exp(rate * (u - 1)), np.exp(-rate * (u + 1))]
        while len(functions) < width:
            functions.append(u ** (len(functions) - 2))
        return np.stack(functions[:width], axis=-1)

    known = np.maximum(heights, heights.max() - 700)
    coefficients = np.linalg.solve(basis(x[around]), known[around, None])
    ceiling = np.maximum(known[:-1], known[1:])[:, None] + 0.5  # A cliff causes overshoot.
    return np.asarray(np.minimum((basis(inside) @ coefficients)[..., 0], ceiling))
