"""All the checks, in the order in which one defect can pass for another."""

from dataclasses import replace

import numpy as np

from bayesreg.checks.any_likelihood import extremes
from bayesreg.checks.any_likelihood.collinearity import near_collinearity
from bayesreg.checks.any_likelihood.curvature import curvature
from bayesreg.checks.any_likelihood.prior_influence import prior_findings
from bayesreg.checks.any_likelihood.varying_slopes import varying_slopes
from bayesreg.checks.at_fit import cheap_findings
from bayesreg.checks.findings import Finding
from bayesreg.checks.fitted_rows import Residuals
from bayesreg.checks.noise.serial_correlation import serial_correlation
from bayesreg.checks.noise.unequal_spread import unequal_spread
from bayesreg.checks.projection import ResidualProjection
from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError


def examine(residuals: Residuals) -> list[Finding]:
    """What each check finds. One defect can pass for another, so later ones allow for earlier."""
    if not len(residuals.rows):
        raise BayesregError("There are no complete rows to check the model against.")
    projection = ResidualProjection(residuals)
    conflict, decides = prior_findings(projection)
    causes = ["the prior's pull"] if conflict.warns and projection.spare else []
    places = residuals.examined
    errors = residuals.scores[places]
    suspects, _ = extremes.steering(residuals, errors, places)
    bent, bend = curvature(projection, suspects[:3])
    bent = _allowing_for(causes, bent)
    if bent.warns:
        causes.append("the missed bend")
    if causes:
        errors = _about_a_better_curve(projection, bend)
    tilt = _allowing_for(causes, varying_slopes(projection, bend))
    noise, correlation = [], []
    if residuals.resolved.likelihood.has_noise:
        unequal, spread = unequal_spread(projection, errors)
        noise, errors = [_allowing_for(causes, unequal)], errors / spread
        correlation = [serial_correlation(projection, conflict.warns, bend)]
        if unequal.warns:
            causes.append("the varying noise")
    if not causes:
        places, errors = np.arange(len(residuals.rows)), residuals.scores
    outliers = _allowing_for(causes, extremes.outliers(residuals, errors, places))
    influence = _allowing_for(causes, extremes.influence(residuals, errors, places))
    defects = [conflict, bent, tilt, *noise, outliers, influence, *correlation]
    coverage = extremes.coverage(residuals, any(defect.warns for defect in defects))
    # A check that every fit makes has the last word on its kind of defect.
    cheap = list(cheap_findings(residuals.posterior, residuals.source))
    others = [*defects, coverage, decides, near_collinearity(residuals.posterior)]
    return [each for each in others if each.kind not in {found.kind for found in cheap}] + cheap


def _allowing_for(causes: list[str], finding: Finding) -> Finding:
    """A check that passed on corrected errors must not vouch for the model as it was fitted."""
    if finding.warns or not (causes and finding.numbers):
        return finding
    rest = finding.message[0].lower() + finding.message[1:]
    return replace(finding, message=f"Apart from {' and '.join(causes)}, {rest}")


def _about_a_better_curve(projection: ResidualProjection, bend: Floats) -> Floats:
    """Standardised errors at the examined rows, free of the prior's pull and of a missed bend."""
    errors = (projection.errors - bend) / np.sqrt(1 - projection.leverage)
    return np.asarray(errors / max(float(np.sqrt(np.mean(errors**2))), 1e-3))
