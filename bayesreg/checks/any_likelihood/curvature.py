"""A bend that the curve misses."""

from collections.abc import Iterator

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import special

from bayesreg.checks.covariates import Input
from bayesreg.checks.findings import LEVEL, Finding
from bayesreg.checks.patterns import (
    LEAST_SPARE,
    Pattern,
    PatternTest,
    clearest,
    directions,
    f_test,
    ranks,
)
from bayesreg.checks.projection import LeftOver, ResidualProjection
from bayesreg.common.arrays import Floats, Integers

LEAST_BEND = 0.1  # The size of a missed curve that matters, in noise sds.

_MOST_WAVES = 60


def curvature(projection: ResidualProjection, aside: Integers) -> Pattern:
    """F tests of adding a cubic, or some waves, in each numeric input.

    The rows set `aside` get a column each: a bend that they alone make is no curve.
    """
    residuals, count = projection.residuals, len(projection.rows)
    nothing = np.zeros(count)
    if projection.left.spare < LEAST_SPARE + len(aside):
        return Pattern(Finding("curvature", False, projection.obstacle()), nothing)
    left = projection.left
    if aside.size:
        left = projection.adding(1.0 * (residuals.examined[:, None] == aside), left)
    numeric = [each for each in directions(residuals) if not each.levels]
    tests = [test for along in numeric for test in _bends(projection, along, left)]
    if not tests:
        return Pattern(
            Finding(
                "curvature", False, "There is no numeric input with enough values to bend along."
            ),
            nothing,
        )
    p, along, shape = clearest(residuals, tests)
    size = float(np.sqrt(np.mean(shape**2) / np.mean((left.errors - shape) ** 2 + 1e-12)))
    numbers = {"p_value": p, "size": size}
    if p >= LEVEL or size < LEAST_BEND:
        message = "The residuals show no clear bend along any input."
        return Pattern(Finding("curvature", False, message, numbers), nothing)
    above, below = (along.between(*_peak(along.values, sign * shape)) for sign in (1, -1))
    message = (
        f"The fit misses a bend along {along.name}: the data lie above the fit where {above}, "
        f"and below it where {below}."
    )
    finding = Finding("curvature", True, message, numbers, (along.name,))
    return Pattern(finding, shape + projection.left.errors - left.errors)


def _bends(projection: ResidualProjection, along: Input, before: LeftOver) -> Iterator[PatternTest]:
    x, inputs, rows = along.values, projection.residuals.inputs, projection.rows
    if along not in inputs:  # A shrunk curve always leaves a little of itself in the residuals.
        before = projection.adding(x[:, None], before)
    candidates = [legvander(2 * (x - x.min()) / np.ptp(x) - 1, 3)]
    if along in inputs and before.spare >= 24:
        # As many waves as the columns can make, and some finer ones.
        waves = min(rows.plain.shape[1] // len(inputs) + 7, before.spare // 3, _MOST_WAVES)
        candidates.append(np.cos(np.pi * np.outer(ranks(x), np.arange(waves + 1))))
    for after in (projection.adding(columns, before) for columns in candidates):
        if not (count := before.spare - after.spare):
            continue
        explained = before.sum_of_squares - after.sum_of_squares
        p = f_test(explained, count, after.sum_of_squares, after.spare)
        if p < LEVEL and not _survives_uneven_noise(projection, after, after.added[:, -count:]):
            p = max(p, LEVEL)
        yield PatternTest(p, along, before.errors - after.errors)


def _survives_uneven_noise(projection: ResidualProjection, left: LeftOver, added: Floats) -> bool:
    """Whether the bend is still clear when each row has its own variance (a sandwich test)."""
    leverage = np.minimum(projection.leverage + np.sum(added**2, axis=1), 0.99)
    pooled, amounts = left.sum_of_squares / len(added), projection.target @ added
    excess = left.errors**2 / (1 - leverage) - pooled
    covariance = (added.T * excess) @ added + 1.1 * pooled * np.eye(len(amounts))
    statistic = amounts @ np.linalg.lstsq(covariance, amounts)[0]
    return bool(special.chdtrc(len(amounts), statistic) < LEVEL or not pooled)


def _peak(x: Floats, shape: Floats) -> tuple[float, float]:
    """The stretch of x around the greatest value of `shape`, out to half of its height."""
    _, which, counts = np.unique(np.floor(20 * ranks(x)), return_inverse=True, return_counts=True)
    heights = np.bincount(which, shape) / counts
    top = heights.argmax()
    low = np.flatnonzero(heights < heights[top] / 2)
    inside = (which > low[low < top].max(initial=-1)) & (which < low[low > top].min(initial=20))
    return float(x[inside].min()), float(x[inside].max())
