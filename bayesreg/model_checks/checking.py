"""Does the model fit? All the checks, in the order in which their defects should be mended."""

from typing import Any

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError
from bayesreg.model_checks import extremes, patterns
from bayesreg.model_checks.collinearity import collinearity
from bayesreg.model_checks.findings import Finding, Findings
from bayesreg.model_checks.prior_checks import prior_findings
from bayesreg.model_checks.residuals import Residuals
from bayesreg.results.draws import Draws
from bayesreg.results.fit import Fit


def check(
    result: Fit | Draws, data: Any = None, target: Any = None, *, weights: Any = None
) -> tuple[Finding, ...]:
    """Check a model against its rows: one `Finding` for each check, whether it warns or not.

    A `Fit` holds no rows, so it needs the fitted `data` again, given as to `Model.fit`.

    >>> import bayesreg as br
    >>> data = {"x": range(20), "y": [(x - 10) ** 2 + x % 3 for x in range(20)]}
    >>> findings = br.check(br.Model("y ~ x").fit(data), data)
    >>> next(finding.fix.python for finding in findings if finding.warns)
    'formula="y ~ smooth(x)"'
    """
    if not isinstance(result, Fit | Draws):
        raise BayesregError(
            f"check takes the result of Model.fit or Model.sample, not {type(result).__name__}."
        )
    if isinstance(result, Draws):
        result.check_rows(data, target, weights)
        return examine(Residuals(result, result.rows))
    if data is None:
        raise BayesregError("An exact fit holds no rows. Give them again: check(fit, data).")
    result.refuse_forgetful("model checks")
    return examine(Residuals(result, result.fitted_rows(data, target, weights)))


def examine(residuals: Residuals) -> Findings:
    if not len(residuals.rows):
        raise BayesregError("There are no complete rows to check the model against.")
    conflict, decides = prior_findings(residuals)
    places = residuals.examined
    errors = residuals.scores[places]
    suspects, _ = extremes.steering(residuals, errors, places)
    curvature, bend = patterns.curvature(residuals, suspects[:3])
    if misplaced := curvature.warns or (conflict.warns and bool(curvature.numbers)):
        errors = _about_a_better_curve(residuals, bend)
    noise, spread = patterns.noise(residuals, errors)
    if not (misplaced or noise.warns):
        places, errors, spread = np.arange(len(residuals.rows)), residuals.scores, np.ones(1)
    outliers = extremes.outliers(residuals, errors / spread, places)
    influence = extremes.influence(residuals, errors / spread, places)
    order = patterns.order(residuals, bend)
    causes = (conflict, curvature, noise, outliers)
    coverage = extremes.coverage(residuals, any(cause.warns for cause in causes))
    return Findings([*causes, influence, order, coverage, decides, collinearity(residuals)])


def _about_a_better_curve(residuals: Residuals, bend: Floats) -> Floats:
    """Standard errors at the examined rows, free of the prior's pull and of a missed bend."""
    assert residuals.span is not None
    leverage = np.minimum(np.sum(residuals.span**2, axis=1), 0.99)
    errors = (residuals.unexplained - bend) / np.sqrt(1 - leverage)
    return np.asarray(errors / max(float(np.sqrt(np.mean(errors**2))), 1e-3))
