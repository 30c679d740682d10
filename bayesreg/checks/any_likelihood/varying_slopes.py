"""Slopes that differ between the levels of a group or a category."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from bayesreg.checks.covariates import act_together
from bayesreg.checks.findings import LEVEL, Finding
from bayesreg.checks.patterns import Candidate, by_level, clearest
from bayesreg.checks.projection import ResidualProjection
from bayesreg.common.arrays import Floats

LEAST_SPREAD = 0.15
"""Of what the differences between slopes add to the errors, over the size of the errors."""

_LEAST_SPARE = 8  # Rows beyond the number of columns.
_MOST_PAIRS = 60


def varying_slopes(projection: ResidualProjection, bend: Floats) -> Finding:
    if projection.spare < _LEAST_SPARE:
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
