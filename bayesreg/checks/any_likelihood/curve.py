"""What the curve misses: a bend, or slopes that differ between levels."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.polynomial.legendre import legvander

from bayesreg.checks.covariates import act_together
from bayesreg.checks.findings import LEVEL, Finding
from bayesreg.checks.patterns import FITTED, Candidate, by_level, clearest, ranks
from bayesreg.checks.projection import ResidualProjection
from bayesreg.common.arrays import Floats, Integers
from bayesreg.specification.likelihoods.links import IDENTITY

LEAST_BEND = 0.1  # The size of a missed curve that matters, over that of the errors.
_LEAST_SPARE = 6  # Rows beyond the number of columns.
_MOST_WAVES = 60
LEAST_SPREAD = 0.15
"""Of what the differences between slopes add to the errors, over the size of the errors."""
_MOST_PAIRS = 60


def curvature(projection: ResidualProjection, aside: Integers) -> tuple[Finding, Floats]:
    """The finding, and the part of the examined rows' errors that the bend accounts for.

    The rows set `aside` get a column each: a bend that they alone make is no curve.
    """
    nothing = np.zeros(len(projection.rows))
    if projection.spare < _LEAST_SPARE + len(aside):
        return Finding("curvature", False, projection.obstacle()), nothing
    own = projection.new_part(1.0 * (projection.residuals.examined[:, None] == aside))
    errors, simulated = (x - own @ (own.T @ x) for x in (projection.errors, projection.simulated))
    if not (found := clearest(_bends(projection, own), errors, simulated)):
        return Finding("curvature", False, "No input has enough values to bend along."), nothing
    (along,), numbers = found.inputs, {"p_value": found.p, "size": found.size}
    if found.p >= LEVEL or found.size < LEAST_BEND:
        message = "The residuals show no clear bend along any input."
        return Finding("curvature", False, message, numbers), nothing
    above, below = (along.between(*_peak(along.values, sign * found.shape)) for sign in (1, -1))
    message = (
        f"The fit misses a bend along {along.name}, of {found.size:.2g} times the rows' scatter: "
        f"the data lie above the fit where {above}, and below it where {below}."
    )
    link = projection.residuals.resolved.likelihood.link_function
    if along.name == FITTED and link is not IDENTITY:
        message += f" Fitted values are on the {link.name} scale."
    finding = Finding("curvature", True, message, numbers, (along.name,))
    return finding, found.shape + projection.errors - errors


def _bends(projection: ResidualProjection, known: Floats) -> Iterator[Candidate]:
    """A cubic in each numeric input, and as many waves as the columns can make, with some more."""
    residuals, spare = projection.residuals, projection.spare
    for along in (each for each in residuals.directions if not each.levels):
        x = along.values
        cubic, before = legvander(2 * (x - x.min()) / np.ptp(x) - 1, 3), known
        if along.name == FITTED:  # A shrunk curve always leaves a little of itself.
            before = np.hstack([known, projection.new_part(cubic[:, :2], known)])
        yield (along,), projection.new_part(cubic, before)
        if along.name != FITTED and spare >= 24:
            columns = residuals.rows.fixed_phi.shape[1] // len(residuals.inputs)
            waves = np.arange(min(columns + 7, spare // 3, _MOST_WAVES) + 1)
            yield (along,), projection.new_part(np.cos(np.pi * np.outer(ranks(x), waves)), known)


def _peak(x: Floats, shape: Floats) -> tuple[float, float]:
    """The stretch of x around the greatest value of `shape`, out to half of its height.

    It is made of tenths of the rows, so that a few odd ones cannot be all of it.
    """
    _, which, counts = np.unique(np.floor(10 * ranks(x)), return_inverse=True, return_counts=True)
    heights = np.bincount(which, shape) / counts
    top = heights.argmax()
    low = np.flatnonzero(heights < heights[top] / 2)
    inside = (which > low[low < top].max(initial=-1)) & (which < low[low > top].min(initial=10))
    return float(x[inside].min()), float(x[inside].max())


def varying_slopes(projection: ResidualProjection, bend: Floats) -> Finding:
    if projection.spare < _LEAST_SPARE + 2:
        return Finding("slopes", False, projection.obstacle())
    tilts = islice(_tilts(projection), _MOST_PAIRS)
    if not (found := clearest(tilts, projection.errors - bend, projection.simulated)):
        return Finding("slopes", False, "The model has no slope that groups or categories share.")
    (along, by), numbers = found.inputs, {"p_value": found.p, "size": found.size}
    if found.p >= LEVEL or found.size < LEAST_SPREAD:
        message = "The slopes show no clear difference between groups or categories."
        return Finding("slopes", False, message, numbers)
    message = (
        f"The effect of {along.name} differs from one {by.name} to another, by enough to move "
        f"the rows {found.size:.2g} times their scatter, but the model gives them all the same."
    )
    return Finding("slopes", True, message, numbers, (along.name, by.name))


def _tilts(projection: ResidualProjection) -> Iterator[Candidate]:
    """Each numeric input, centred within each level of an input that shares no term with it."""
    inputs, design = projection.residuals.inputs, projection.residuals.design
    if (weights := projection.rows.weights) is None:
        weights = np.ones(len(projection.rows))
    for by in sorted((each for each in inputs if each.levels), key=lambda each: not each.pooled):
        level = np.unique(by.values, return_inverse=True)[1]
        for along in (x for x in inputs if not (x.levels or act_together(design, x, by))):
            means = np.bincount(level, weights * along.values) / np.bincount(level, weights)
            if np.ptp(centred := along.values - means[level]) > 1e-9 * np.ptp(along.values):
                yield (along, by), by_level(by, projection.whiten(centred[:, None])[:, 0])
