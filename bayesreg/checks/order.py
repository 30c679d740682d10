"""Errors that resemble those of the neighbouring rows."""

from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.checks import fixes
from bayesreg.checks.findings import LEVEL, Finding
from bayesreg.checks.projection import ResidualProjection
from bayesreg.checks.residuals import Residuals
from bayesreg.checks.timeline import timeline
from bayesreg.common.arrays import Floats, Integers

LEAST_CORRELATION = 0.1

_LEAST_SPARE = 12  # Rows beyond the number of columns.


class Pairs(NamedTuple):
    """Places among the examined rows."""

    earlier: Integers
    later: Integers

    def correlation(self, errors: Floats) -> Floats:
        """The autocorrelation of errors (n,), or of each column of (n, K)."""
        first, second = errors[self.earlier], errors[self.later]
        lengths = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
        return np.asarray(np.sum(first * second, axis=0) / np.maximum(lengths, 1e-300))


def neighbours(residuals: Residuals, lag: int = 1) -> Pairs:
    """The rows that are `lag` apart: within a series of the model, or else in the table."""
    places, series = residuals.examined, residuals.rows.series
    labels: Integers = np.zeros(len(places), dtype=int)
    if series is not None:
        places, labels = np.argsort(series.order)[places], series.codes[places]
    order = np.argsort(places)
    earlier, later = order[:-lag], order[lag:]
    paired = (places[later] - places[earlier] == lag) & (labels[later] == labels[earlier])
    return Pairs(earlier[paired], later[paired])


def order(projection: ResidualProjection, pulled: bool, bend: Floats) -> Finding:
    """The correlation of each error with the next, against that in data simulated from the model.

    The errors are those of the model as fitted. Where a prior has `pulled` the curve, or a `bend`
    was missed, the message says whether that accounts for the correlation.
    """
    residuals, count = projection.residuals, len(projection.rows)
    pairs = neighbours(residuals)
    if projection.spare < _LEAST_SPARE or len(pairs.later) < _LEAST_SPARE:
        return Finding("order", False, projection.obstacle())
    steps, line = np.diff(residuals.rows.less_offset), timeline(residuals)
    if ((steps >= 0).all() or (steps <= 0).all()) and not (line.regular or residuals.rows.series):
        message = "The rows are sorted by the response, so their order says nothing."
        return Finding("order", False, message)
    errors = (projection.as_fitted if pulled else projection.errors)[:count]
    correlation = float(pairs.correlation(errors))
    p, excess = _test(projection, pairs, errors)
    numbers = {"p_value": p, "correlation": correlation}
    modelled = residuals.resolved.noise.correlation is not None
    subject = "The errors of neighbouring rows"
    if modelled:
        subject = "Beyond the correlation that the model allows for, neighbouring errors"
    expected = ""
    if abs(correlation - excess) >= LEAST_CORRELATION:
        expected = f", where fitting alone would leave {correlation - excess:z.2f}"
    if p >= LEVEL:
        message = f"{subject} show no clear correlation ({correlation:z.2f}{expected})."
        return Finding("order", False, message, numbers)
    if abs(excess) < LEAST_CORRELATION:
        message = f"{subject} are correlated, but too little ({correlation:z.2f}) to matter much."
        return Finding("order", False, message, numbers)
    message = f"{subject} are correlated ({correlation:z.2f}{expected})"
    message += f", so the intervals are likely too {'narrow' if excess > 0 else 'wide'}."
    unexplained = projection.errors[:count] - bend
    if (pulled or bend.any()) and _test(projection, pairs, unexplained)[0] > LEVEL:
        message += f" The {'missed bend' if bend.any() else 'prior'} may be the whole cause."
    return Finding("order", True, message, numbers, fix=fixes.correlate(residuals, line))


def _test(projection: ResidualProjection, pairs: Pairs, errors: Floats) -> tuple[float, float]:
    """The p-value, and how far the correlation is from what fitting the model leaves by itself."""
    simulated = pairs.correlation(projection.replicates)
    excess = float(pairs.correlation(errors) - simulated.mean())
    # Under uneven noise the products vary more than they do in the simulations.
    products = errors[pairs.earlier] * errors[pairs.later] / max(float(np.mean(errors**2)), 1e-300)
    sd = max(simulated.std(), products.std() / np.sqrt(len(products)), 1e-12)
    return float(2 * special.ndtr(-abs(excess) / sd)), excess
