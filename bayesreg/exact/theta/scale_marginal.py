"""The posterior of one scale, from the nodes of a trapezoid rule over its log."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import sici

from bayesreg.common.arrays import Floats
from bayesreg.exact.integration.rule import HyperparameterMarginal


@dataclass(frozen=True, eq=False)
class ScaleMarginal(HyperparameterMarginal):
    """Its cdf is the integral of the nodes' sinc series."""

    nodes: Floats  # Logs of the scale, on an even grid.
    weights: Floats
    steps: Floats

    def cdf(self, values: Floats) -> Floats:
        logs = np.log(np.maximum(values, np.finfo(float).tiny))
        return np.clip([self._below(x)[0] for x in logs], 0, 1)

    def _below(self, x: float) -> tuple[float, float]:
        """The cdf and the density of the log scale."""
        gaps = (x - self.nodes) / self.steps
        below = self.weights @ (0.5 + sici(np.pi * gaps)[0] / np.pi)
        return float(below), float(self.weights @ (np.sinc(gaps) / self.steps))

    def quantiles(self, levels: Sequence[float]) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp([[self._log_quantile(level)] for level in levels])

    def _log_quantile(self, level: float) -> float:
        nodes, cumulative = self.nodes, np.cumsum(self.weights)
        if (remaining := 1 - cumulative[-2]) > 1 - level:  # In the power tail, past all nodes.
            return float(nodes[-2] + np.log(remaining / (1 - level)) / self.tail_index)
        x, step = float(nodes[np.searchsorted(cumulative, level)]), float(np.max(self.steps))
        low, high = x - 2 * step, x + 2 * step
        for _ in range(60):
            below, density = self._below(x)
            low, high = (x, high) if below < level else (low, x)
            move = (level - below) / density if density > 0 else np.inf
            if abs(move) < 1e-6 * step:
                return x + move
            x = x + move if low < x + move < high else (low + high) / 2
        return x
