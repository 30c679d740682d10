"""Errors that resemble those of the neighbouring rows."""

from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.checks.findings import LEVEL, Finding, Fix
from bayesreg.checks.fitted_rows import Residuals
from bayesreg.checks.projection import ResidualProjection
from bayesreg.checks.timeline import Timeline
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
    """The rows that are `lag` apart within a series of the timeline."""
    line, examined = residuals.timeline, residuals.examined
    places, series = np.argsort(line.order)[examined], line.series[examined]
    paired = (places[lag:] - places[:-lag] == lag) & (series[lag:] == series[:-lag])
    earlier = np.flatnonzero(paired)
    return Pairs(earlier, earlier + lag)


def serial_correlation(projection: ResidualProjection, pulled: bool, bend: Floats) -> Finding:
    """The correlation of each error with the next, against that in data simulated from the model.

    The errors are those of the model as fitted. Where a prior has `pulled` the curve, or a `bend`
    was missed, the message says whether that accounts for the correlation.
    """
    residuals = projection.residuals
    pairs = neighbours(residuals)
    if residuals.rows.response.counts is not None:
        return Finding("order", False, "Rows that stand for several have no neighbours.")
    if projection.spare < _LEAST_SPARE or len(pairs.later) < _LEAST_SPARE:
        return Finding("order", False, projection.obstacle())
    steps, line = np.diff(residuals.rows.response.values), residuals.timeline
    modelled = residuals.resolved.noise.correlation is not None
    if ((steps >= 0).all() or (steps <= 0).all()) and not (line.along or modelled):
        message = "The rows are sorted by the response, so their order says nothing."
        return Finding("order", False, message)
    errors = projection.as_fitted if pulled else projection.errors
    correlation = float(pairs.correlation(errors))
    p, excess = _test(projection, pairs, errors)
    numbers = {"p_value": p, "correlation": correlation}
    subject = "The residuals of neighbouring rows"
    if line.along:
        within = f"Within each {line.by}, the" if line.by else "The"
        subject = f"{within} residuals of neighbours along {line.along}"
    if modelled:
        subject = "Beyond the correlation that the model allows for, neighbouring residuals"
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
    if modelled or line.is_time:
        message += f", so the intervals are likely too {'narrow' if excess > 0 else 'wide'}."
        fix = Fix()
    else:
        cause, fix = _without_a_time(line)
        message += f". {cause}"
    unexplained = projection.errors - bend
    if (pulled or bend.any()) and _test(projection, pairs, unexplained)[0] > LEVEL:
        message += f" The {'missed bend' if bend.any() else 'prior'} may be the whole cause."
    return Finding("order", True, message, numbers, fix=fix)


def _without_a_time(line: Timeline) -> tuple[str, Fix]:
    """Correlated noise would take whatever the rows are sorted by for noise, and bias the rest."""
    retry = "add a column named time that holds it as numbers or dates, and check again."
    if line.along:
        words = f"Each {line.by} may need a curve of its own. " if line.by else ""
        cause = f"{line.along} is not known to be a time."
        return cause, Fix(f"{words}If {line.along} is a time, {retry}")
    key = line.sorted_by or "something that bears on the response"
    cause = f"No column orders them in time: they seem merely to be sorted by {key}."
    words = (
        "Sorting does no harm by itself. If the rows are sorted by a cause of the response, or by "
        f"a batch, the formula must allow for that. If their order is that of time, {retry}"
    )
    return cause, Fix(words)


def _test(projection: ResidualProjection, pairs: Pairs, errors: Floats) -> tuple[float, float]:
    """The p-value, and how far the correlation is from what fitting the model leaves by itself."""
    simulated = pairs.correlation(projection.simulated)
    excess = float(pairs.correlation(errors) - simulated.mean())
    # Under uneven noise the products vary more than they do in the simulations.
    products = errors[pairs.earlier] * errors[pairs.later] / max(float(np.mean(errors**2)), 1e-300)
    sd = max(simulated.std(), products.std() / np.sqrt(len(products)), 1e-12)
    return float(2 * special.ndtr(-abs(excess) / sd)), excess
