"""Does the model fit? All the checks, in the order in which their defects should be mended."""

from collections.abc import Callable
from typing import Any

from bayesreg.advice import formula_changes, noise_changes, prior_changes
from bayesreg.advice.change import Change, Remedy
from bayesreg.advice.trials import Trials
from bayesreg.checks.findings import CAUTIONS, Finding, Findings
from bayesreg.checks.fitted_rows import Residuals
from bayesreg.checks.suite import examine
from bayesreg.results.draws import Draws
from bayesreg.results.fit import Fit
from bayesreg.results.result import posterior_of
from bayesreg.specification.design.table import Design
from bayesreg.tables.sources import open_following

_REMEDIES: dict[str, Callable[[Residuals, Finding], Remedy]] = {
    "prior_conflict": prior_changes.resolve_conflict,
    "curvature": formula_changes.bend,
    "slopes": formula_changes.vary_slope,
    "noise": noise_changes.vary_noise,
    "outliers": noise_changes.heavy_tails,
    "influence": noise_changes.heavy_tails,
    "order": noise_changes.correlate,
    "coverage": noise_changes.mend_coverage,
    "prior_decides": prior_changes.let_the_data_decide,
    "collinearity": formula_changes.drop,
}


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
    posterior, source = posterior_of(result), None
    posterior.refuse_forgetful("model checks")
    if data is not None and isinstance(posterior.design, Design):  # A stream opens only once.
        data = source = open_following(posterior.design.conventions, data)
    return advise(Residuals(posterior, posterior.fitted_rows(data, target, weights), source))


def advise(residuals: Residuals) -> Findings:
    """The findings with their fixes tried, and the warnings in the order of mending."""
    findings = examine(residuals)
    remedies = {
        each: list(_REMEDIES[each.kind](residuals, each)) if each.kind in _REMEDIES else []
        for each in findings
        if each.warns
    }
    changed = {step.argument for x in remedies.values() for step in x if isinstance(step, Change)}
    correlated = "correlation" in changed or bool(residuals.resolved.noise.correlation)
    trials = Trials(residuals, correlated)
    warned = [trials.settled(finding, remedy) for finding, remedy in remedies.items()]
    pending = iter(sorted(warned, key=lambda finding: _urgency(finding, trials)))
    return Findings(next(pending) if finding.warns else finding for finding in findings)


def _urgency(finding: Finding, trials: Trials) -> tuple[int, float, bool]:
    """A wrong prior can cause any other warning, and a wrong curve any warning about the noise.

    In one series, a bend and correlated errors are rival accounts, and the larger gain decides.
    """
    gain, stages = finding.numbers.get("gain", 0), {"formula": 1}
    stages["correlation"] = 1 if trials.residuals.timeline.one_series else 2
    stage = stages.get(finding.fix.python.partition("=")[0], 3) if gain > 0 else 3
    if finding.kind == "prior_conflict" or finding.kind in CAUTIONS:
        stage = 4 if finding.kind in CAUTIONS else 0
    return stage, -gain, not finding.fix.python
