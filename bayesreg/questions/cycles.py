"""Terms that repeat, such as a season, and the values that average them over one cycle."""

from collections.abc import Iterable, Iterator
from math import ceil
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.posterior.inputs import Inputs
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.bases import Fourier
from bayesreg.specification.formula.smooths import CyclicMargin

_LEAST_COVERED = 2 / 3  # Of a cycle. Rows that span less, such as office hours, do not show it.
_PROBES = np.array([0, 0.31, 0.67, 1])  # Shares of a range, at which to test for a straight line.


class Cycle(NamedTuple):
    period: float
    steps: tuple[float, ...]  # Even steps about 0, which average over it.


def cycle_in(inputs: Inputs, factors: Iterable[tree.Expression], name: str) -> Cycle | None:
    """The longest cycle that some factors have in an input, if any."""
    design, (low, high), cycles = inputs.design, inputs.ends(name), []
    for argument, period, harmonics in _waves(design, factors):
        if argument.columns == [name] and low < high:
            turns = _change(design, argument, name, low + _PROBES * (high - low)) / period
            if turns >= _LEAST_COVERED:
                cycles.append(((high - low) / turns, harmonics))
    if not cycles:
        return None
    longest = max(period for period, _ in cycles)
    # The midpoint rule is exact for every harmonic below its number of points.
    count = 2 * ceil(sum(harmonics * longest / period for period, harmonics in cycles)) + 8
    return Cycle(longest, tuple(longest * ((np.arange(count) + 0.5) / count - 0.5)))


def _waves(
    design: Design, factors: Iterable[tree.Expression]
) -> Iterator[tuple[tree.Expression, float, int]]:
    """The argument of each periodic function, its period, and its highest harmonic."""
    for part in (part for factor in factors for part in factor.walk()):
        if isinstance(part, tree.Arithmetic) and part.function in (np.sin, np.cos):
            yield part.arguments[0], 2 * np.pi, 1
        elif isinstance(part, tree.Smoothed):
            margins = design.smooth(part).margins
            for argument, margin in zip(part.arguments, margins, strict=True):
                if isinstance(margin, CyclicMargin):
                    yield argument, margin.period, ceil(margin.wiggle_count / 2)
        elif isinstance(part, tree.Transformed):
            basis = design.placed(part)
            if isinstance(basis, Fourier):
                yield part.arguments[0], basis.period or float(np.ptp(basis.span)), basis.n


def _change(design: Design, argument: tree.Expression, name: str, x: Floats) -> float:
    """How far an argument moves as its input runs through x; 0 unless it is a straight line."""
    values = argument.column(tree.Scope({name: x}, pd.RangeIndex(len(x)), design.placements))
    change = values[-1] - values[0]
    straight = np.allclose(values - values[0], _PROBES * change, rtol=1e-6, atol=0)
    return float(abs(change)) if straight else 0.0
