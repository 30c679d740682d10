"""Does the model fit? All the checks, in the order in which their defects should be mended."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg.checks import extremes, patterns
from bayesreg.checks.collinearity import collinearity
from bayesreg.checks.findings import CAUTIONS, Finding, Findings
from bayesreg.checks.order import order
from bayesreg.checks.prior_checks import prior_findings
from bayesreg.checks.projection import ResidualProjection
from bayesreg.checks.residuals import Residuals
from bayesreg.checks.slopes import slopes
from bayesreg.checks.trials import Trials
from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError
from bayesreg.results.draws import Draws
from bayesreg.results.fit import Fit
from bayesreg.specification.design.table import Design
from bayesreg.tables.sources import open_following


def check(
    result: Fit | Draws, data: Any = None, target: Any = None, *, weights: Any = None
) -> tuple[Finding, ...]:
    """Check a model against its rows: one `Finding` for each check, whether it warns or not.

    A `Fit` needs the fitted `data` again, given as to `Model.fit`. Each fix that `fit` can solve
    is tried on the data, and offered only if it helps. Mend the first warning first.

    >>> import bayesreg as br
    >>> data = {"x": range(20), "y": [(x - 10) ** 2 + x % 3 for x in range(20)]}
    >>> findings = br.check(br.Model("y ~ x").fit(data), data)
    >>> next(finding.fix.python for finding in findings if finding.warns)
    'formula="y ~ x + I(x**2)"'
    """
    if not isinstance(result, Fit | Draws):
        raise BayesregError(
            f"check takes the result of Model.fit or Model.sample, not {type(result).__name__}."
        )
    source = None
    if data is not None and isinstance(result.design, Design):  # A stream opens only once.
        data = source = open_following(result.design.conventions, data)
    if isinstance(result, Draws):
        result.check_rows(data, target, weights)
        return advise(Residuals(result, result.rows, source))
    if data is None:
        raise BayesregError("An exact fit holds no rows. Give them again: check(fit, data).")
    result.refuse_forgetful("model checks")
    return advise(Residuals(result, result.fitted_rows(data, target, weights), source))


def advise(residuals: Residuals) -> Findings:
    """The findings with their fixes tried, and the warnings in the order of mending."""
    findings = examine(residuals)
    correlated = any(finding.kind == "order" and finding.fix.options for finding in findings)
    trials = Trials(residuals, correlated or bool(residuals.resolved.noise.correlation))
    warned = [trials.settled(finding) for finding in findings if finding.warns]
    pending = iter(sorted(warned, key=lambda finding: _urgency(finding, trials)))
    return Findings(next(pending) if finding.warns else finding for finding in findings)


def _urgency(finding: Finding, trials: Trials) -> tuple[int, float, bool]:
    """A wrong prior can cause any other warning, and a wrong curve any warning about the noise.

    In one series, a bend and correlated errors are rival accounts, and the larger gain decides.
    """
    gain, stages = finding.numbers.get("gain", 0), {"formula": 1}
    stages["correlation"] = 1 if trials.residuals.timeline.one_series else 2
    stage = stages.get(finding.fix.argument, 3) if gain > 0 else 3
    if finding.kind == "prior_conflict" or finding.kind in CAUTIONS:
        stage = 4 if finding.kind in CAUTIONS else 0
    return stage, -gain, not finding.fix.python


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
    curvature, bend = patterns.curvature(projection, suspects[:3])
    correlation = order(projection, conflict.warns, bend)
    curvature = _allowing_for(causes, curvature)
    if curvature.warns:
        causes.append("the missed bend")
    if causes:
        errors = _about_a_better_curve(projection, bend)
    tilt = _allowing_for(causes, slopes(projection, bend))
    noise, spread = patterns.noise(projection, errors)
    noise = _allowing_for(causes, noise)
    if noise.warns:
        causes.append("the varying noise")
    if not causes:
        places, errors, spread = np.arange(len(residuals.rows)), residuals.scores, np.ones(1)
    outliers = _allowing_for(causes, extremes.outliers(residuals, errors / spread, places))
    influence = _allowing_for(causes, extremes.influence(residuals, errors / spread, places))
    defects = [conflict, curvature, tilt, noise, outliers, influence, correlation]
    coverage = extremes.coverage(residuals, any(defect.warns for defect in defects))
    return [*defects, coverage, decides, collinearity(residuals)]


def _allowing_for(causes: list[str], finding: Finding) -> Finding:
    """A check that passed on corrected errors must not vouch for the model as it was fitted."""
    if finding.warns or not (causes and finding.numbers):
        return finding
    rest = finding.message[0].lower() + finding.message[1:]
    return replace(finding, message=f"Apart from {' and '.join(causes)}, {rest}")


def _about_a_better_curve(projection: ResidualProjection, bend: Floats) -> Floats:
    """Standardised errors at the examined rows, free of the prior's pull and of a missed bend."""
    errors = (projection.errors[: len(bend)] - bend) / np.sqrt(1 - projection.leverage)
    return np.asarray(errors / max(float(np.sqrt(np.mean(errors**2))), 1e-3))
