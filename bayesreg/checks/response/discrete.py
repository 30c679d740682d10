"""Counts and successes that vary more than their likelihood allows, or have too many zeros."""

import numpy as np
from scipy import special

from bayesreg.checks.findings import LEVEL, Finding
from bayesreg.checks.fitted_rows import Residuals
from bayesreg.checks.projection import ResidualProjection
from bayesreg.common.arrays import Floats
from bayesreg.specification.simulate import observation_model

LEAST_DISPERSION = 1.25  # The ratio of the variances, either way round.
LEAST_ZEROS = 0.02  # The share of all the rows.

_LEAST_SPARE = 4  # Rows beyond the number of columns.
_DRAWS = 500


def dispersion(projection: ResidualProjection, bend: Floats) -> Finding:
    """Pearson's χ², against the gamma distribution that it has in simulated data."""
    if projection.spare < _LEAST_SPARE:
        return Finding("dispersion", False, projection.obstacle())
    simulated = np.sum(projection.simulated**2, axis=0)
    ratio = np.sum((projection.errors - bend) ** 2) / simulated.mean()
    shape = simulated.mean() ** 2 / simulated.var()
    below = special.gammainc(shape, shape * ratio)
    numbers = {"p_value": 2 * min(below, 1 - below), "ratio": ratio}
    name = type(projection.residuals.resolved.likelihood).__name__
    times = f"{ratio:,.{2 if ratio < 10 else 0}f} times"
    message = f"The variance of the rows about the fit is {times} what {name} expects"
    if numbers["p_value"] >= LEVEL or 1 / LEAST_DISPERSION < ratio < LEAST_DISPERSION:
        return Finding("dispersion", False, f"{message}, which is no clear defect.", numbers)
    kind, width = ("over", "narrow") if ratio > 1 else ("under", "wide")
    factor = np.sqrt(max(ratio, 1 / ratio))
    message += f" ({kind}dispersion), so intervals may be about {factor:.1f} times too {width}."
    return Finding("dispersion", True, message, numbers)


def zeros(residuals: Residuals) -> Finding:
    """The number of zeros against its posterior mean.

    Their difference has the variance of the number, less the part that the fit has followed.
    """
    rows = residuals.rows.take(residuals.examined)
    draws = {name: x[:: max(len(x) // _DRAWS, 1)] for name, x in residuals.draws.items()}
    given = observation_model(residuals.resolved, rows, draws)
    chances = np.exp(given.log_likelihood(np.zeros(len(rows))))
    totals, variance = chances.sum(axis=1), np.sum(chances * (1 - chances)) / len(chances)
    sd = np.sqrt(max(variance - totals.var(), variance / 5, 1))
    observed, expected = np.mean(rows.response.values == 0), totals.mean() / len(rows)
    p = 2 * special.ndtr(-abs(observed - expected) * len(rows) / sd)
    numbers = {"p_value": p, "observed": observed, "expected": expected}
    shares = f"{observed:.0%} of the rows are zero, where the model expects {expected:.0%}."
    if p >= LEVEL or abs(observed - expected) < LEAST_ZEROS:
        return Finding("zeros", False, shares, numbers)
    amount = "many" if observed > expected else "few"
    return Finding("zeros", True, f"There are too {amount} zeros: {shares}", numbers)
