"""Correlated noise that wanders so slowly that the rows say little of its level."""

from collections.abc import Iterator

import numpy as np

from bayesreg.checks.findings import Finding, Fix
from bayesreg.exact.correlation import whitener
from bayesreg.exact.correlation.residuals import correlation_points
from bayesreg.posterior.interface import Posterior

_FEW_ROWS, _LIKELY, _DRAWS = 3, 0.2, 50


def persistence(posterior: Posterior) -> Iterator[Finding]:
    """For their mean, rows with the correlation C are worth 1ᵀC⁻¹1 independent ones."""
    correlation = posterior.resolved.noise.correlation
    rows = posterior.kept_rows if correlation else None
    if not (correlation and rows and rows.series) or len(rows) < 4 * _FEW_ROWS:
        return
    algebra, ones = whitener(correlation, rows.series), np.ones((1, len(rows), 1))
    points = correlation_points(posterior.resolved, posterior.theta_draws)
    some = points[:: max(len(points) // _DRAWS, 1)]
    chance = np.mean([np.sum(algebra.whiten(x[None], ones)[0] ** 2) < _FEW_ROWS for x in some])
    if chance > _LIKELY:
        message = (
            "The noise is so persistent, near a unit root, that for its level the "
            f"{len(rows):,} rows may be worth fewer than {_FEW_ROWS} independent ones. So the "
            "intercept, any slow trend and sigma rest partly on their priors, as do distant "
            "forecasts; near forecasts and the effects of fast-changing inputs do not."
        )
        fix = Fix(
            "Add the trend or the input that the noise is standing in for, or, for a series that "
            "wanders like a random walk, model its changes from step to step."
        )
        yield Finding("persistence", True, message, {"probability": float(chance)}, fix=fix)
