"""One axis of the lattice: where its nodes lie, and the marginal density between them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from bayesreg.common.arrays import Floats, Integers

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
    fineness: float = 1.0

    @classmethod
    def resolving(cls, centres: Floats, steps: Floats) -> "Axis":
        """An axis whose spacing at each centre is about that step, or less."""
        first, *others = np.argsort(steps)
        axis = cls(centres[[first]], steps[[first]])
        for m in others:
            lacking = 1 / steps[m] - 1 / axis.spacing(centres[[m]])[0]
            if lacking > 0.1 / steps[m]:
                axis = cls(np.append(axis.centres, centres[m]), np.append(axis.steps, 1 / lacking))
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
        """The inverse of `index`, by bisection between the inverses of its terms."""
        share = k[:, None] / (self.fineness * _EVEN_NODES * len(self.centres))
        each = self.centres + _EVEN_NODES * self.steps * np.sinh(share)
        low, high = each.min(axis=1), each.max(axis=1)
        for _ in range(50 if len(self.centres) > 1 else 0):
            middle = (low + high) / 2
            above = self.index(middle) > k
            low, high = np.where(above, low, middle), np.where(above, middle, high)
        return np.asarray((low + high) / 2)

    def power_tail(self, last: int, tail_index: float) -> tuple[Floats, Floats]:
        """The nodes past `last`, if the density falls there as exp(−tail_index × x): how far
        past it each one lies, and the log of its weight over the last one's."""
        count = int(12 * self.fineness * _EVEN_NODES * len(self.centres))
        x = self.position(last + np.arange(count))
        distances, spacings = x[1:] - x[0], self.spacing(x)
        return distances, np.log(spacings[1:] / spacings[0]) - tail_index * distances

    def marginal(self, nodes: Integers, log_weights: Floats, width: int) -> tuple[Floats, Floats]:
        """The normal scores of the cdf on a fine grid, and that grid of x.

        `nodes` are sorted, and may have gaps. The log density between two neighbours is
        interpolated from `width` nodes around them.
        """
        x = self.position(nodes)
        heights = log_weights - np.log(self.spacing(x))
        ends, masses = [], []
        for run in runs(nodes):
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
