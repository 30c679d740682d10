"""Slopes that differ between the levels of a group or a category."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from bayesreg.checks.covariates import Input, act_together
from bayesreg.checks.findings import LEVEL, Finding
from bayesreg.checks.projection import ResidualProjection
from bayesreg.common.arrays import Floats

LEAST_SPREAD = 0.15
"""Of what the differences between slopes add to the errors, in noise sds."""

_LEAST_SPARE = 8
_MOST_PAIRS = 60


class _SlopeTest(NamedTuple):
    p: float
    size: float
    along: Input
    by: Input


def varying_slopes(projection: ResidualProjection, bend: Floats) -> Finding:
    """Whether the errors of each level tilt together, more than in simulated data."""
    residuals = projection.residuals
    pairs = [
        (along, by)
        for by in sorted(residuals.inputs, key=lambda each: not each.pooled)
        for along in residuals.inputs
        if by.levels and not along.levels and not act_together(residuals.design, along, by)
    ][:_MOST_PAIRS]
    if pairs and projection.left.spare < _LEAST_SPARE:
        return Finding("slopes", False, projection.obstacle())
    errors = projection.left.errors - bend
    tests = [test for pair in pairs for test in _tilts(projection, errors, *pair)]
    if not tests:
        return Finding("slopes", False, "The model has no slope that groups or categories share.")
    p, size, along, by = min(tests, key=lambda test: (test.p, -test.size))
    numbers = {"p_value": min(p * len(tests), 1), "size": size}
    if numbers["p_value"] >= LEVEL or size < LEAST_SPREAD:
        message = "The slopes show no clear difference between groups or categories."
        return Finding("slopes", False, message, numbers)
    message = (
        f"The slope along {along.name} differs from one {by.name} to another, but the model "
        "gives them all the same."
    )
    return Finding("slopes", True, message, numbers, (along.name, by.name))


def _tilts(
    projection: ResidualProjection, errors: Floats, along: Input, by: Input
) -> Iterator[_SlopeTest]:
    """Σ xᵢeᵢxⱼeⱼ over pairs of rows in one level, with x centred within the level."""
    _, level, counts = np.unique(by.values, return_inverse=True, return_counts=True)
    centred = along.values - (np.bincount(level, along.values) / counts)[level]
    if np.abs(centred).max() <= 1e-9 * np.ptp(along.values):
        return
    x = projection.whiten(centred[:, None])[:, 0]
    x /= np.linalg.norm(x)
    sums = sparse.csr_array((x, (level, np.arange(len(x)))))
    shares = np.bincount(level, x**2)
    levels = 1 / float(shares @ shares)  # How many of equal size would tell as much.

    def statistic(e: Floats) -> Floats:
        return np.asarray((np.sum((sums @ e) ** 2, axis=0) - x**2 @ e**2) / np.mean(e**2, axis=0))

    simulated = statistic(projection.replicates)
    if simulated.std() < 1e-6:  # The model has these slopes already.
        return
    excess = float(statistic(errors) - simulated.mean())
    # Where the noise grows with |x|, the statistic varies more than it does in the simulations.
    sd = simulated.std() * max(float(x**2 @ errors**2 / np.mean(errors**2)), 1)
    df = max(levels - 1, 1)
    p = special.chdtrc(df, max(df + excess / sd * np.sqrt(2 * df), 0))
    yield _SlopeTest(float(p), float(np.sqrt(max(excess, 0) * levels / len(x))), along, by)
