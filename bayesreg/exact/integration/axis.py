"""One axis of the lattice: where its nodes lie, and the marginal density between them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp, ndtri

from bayesreg.common.arrays import Floats, Integers

_EVEN_NODES = 7.0  # About this many on each side of a mode are evenly spaced.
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


def marginal_scores(nodes: Integers, log_weights: Floats, degree: int) -> tuple[Floats, Floats]:
    """Indices far finer than the sorted `nodes`, and the normal score of the cdf at each.

    The log weights are interpolated by local polynomials of an odd degree. They are far smoother
    than the weights: for a Gaussian, a parabola.
    """
    fractions = (np.arange(_CELLS) + 0.5) / _CELLS
    indices, heights = [], []
    for run in np.split(np.arange(len(nodes)), np.flatnonzero(np.diff(nodes) > 1) + 1):
        # The floor keeps a cliff from throwing the polynomials about.
        known = np.maximum(log_weights[run], log_weights[run].max() - 200)
        size, steps = min(degree + 1, len(run)), np.arange(len(run) - 1)
        first = np.clip(steps - degree // 2, 0, len(run) - size)
        around = known[first[:, None] + np.arange(size)]
        powers = np.linalg.solve(np.vander(np.arange(size) - size / 2), around.T)
        between = np.polyval(powers[:, :, None], (steps - first)[:, None] + fractions - size / 2)
        ceiling = np.maximum(known[:-1], known[1:])[:, None] + 0.5
        heights.append(np.minimum(between, ceiling).ravel())
        indices.append((nodes[run[:-1], None] + fractions + 0.5 / _CELLS).ravel())
    log_masses = np.concatenate(heights)
    masses = np.exp(log_masses - logsumexp(log_masses))
    below, above = np.cumsum(masses)[:-1], np.cumsum(masses[::-1])[::-1][1:]
    scores = np.where(below < 0.5, 1, -1) * ndtri(np.minimum(below, above).clip(1e-300))
    return np.concatenate(indices)[:-1], scores
