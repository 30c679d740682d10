"""All the checks, in the order in which one defect can pass for another."""

from dataclasses import replace

import numpy as np

from bayesreg.checks import coefficients, patterns, response
from bayesreg.checks.at_fit import cheap_findings
from bayesreg.checks.findings import Finding
from bayesreg.checks.fitted_rows import Residuals
from bayesreg.checks.projection import ResidualProjection
from bayesreg.common.arrays import Floats


def examine(residuals: Residuals) -> list[Finding]:
    """What each check finds. One defect can pass for another, so later ones allow for earlier."""
    projection, likelihood = ResidualProjection(residuals), residuals.resolved.likelihood
    separated = coefficients.separation(residuals)
    conflict, decides = coefficients.prior_findings(projection, separated)
    found, causes = [conflict], ["the prior's pull"] if conflict.warns and projection.spare else []
    uncorrected = ""  # Causes that later checks cannot allow for.

    def add(finding: Finding, cause: str = "") -> None:
        """A check that passed on corrected errors must not vouch for the model as it is."""
        if causes and finding.numbers and not finding.warns:
            rest = finding.message[0].lower() + finding.message[1:]
            finding = replace(finding, message=f"Apart from {' and '.join(causes)}, {rest}")
        if uncorrected and finding.warns:
            finding = replace(finding, message=f"{finding.message} The cause may be {uncorrected}.")
        found.append(finding)
        if cause and finding.warns:
            causes.append(cause)

    places = residuals.examined
    errors = residuals.least_scores[places]
    bent, bend = patterns.curvature(projection, response.steering(residuals, errors, places)[0][:3])
    add(bent, "the missed bend")
    add(patterns.varying_slopes(projection, bend))
    spread: Floats | float = 1.0
    if not residuals.resolved.is_gaussian:
        uncorrected, causes = " or ".join(causes), []  # Only Gaussian errors can be subtracted.
    elif causes:
        errors = (projection.errors - bend) / np.sqrt(1 - projection.leverage)
        errors /= max(float(np.sqrt(np.mean(errors**2))), 1e-3)
    counted = likelihood.discrete and not likelihood.categorical
    if counted or np.max(residuals.rows.response.n_trials) > 1:
        add(dispersed := response.dispersion(projection, bend), "the dispersion")
        spread = np.sqrt(max(dispersed.numbers["ratio"], 1)) if dispersed.warns else 1
    if likelihood.has_noise:
        unequal, spread = patterns.unequal_spread(
            projection, errors if causes else residuals.scores[places]
        )
        add(unequal, "the varying noise")
    errors = errors / spread
    if not causes and residuals.rows.response.counts is None:
        places, errors = np.arange(len(residuals.rows)), residuals.least_scores
    add(response.outliers(residuals, errors, places))
    add(response.influence(residuals, errors, places))
    found.append(patterns.serial_correlation(projection, conflict.warns, bend))
    if counted:
        found.append(response.zeros(residuals))
    if not likelihood.discrete:
        found.append(response.kind_of_response(residuals))
        explained = any(each.warns and each.numbers.get("negative", 1) > 0.01 for each in found)
        found.append(response.coverage(residuals, explained))
    found += [*separated, decides, coefficients.near_collinearity(residuals.posterior)]
    # A check that every fit makes has the last word on its kind of defect.
    cheap = list(cheap_findings(residuals.posterior, residuals.source))
    return [each for each in found if each.kind not in {x.kind for x in cheap}] + cheap
