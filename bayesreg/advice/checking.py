"""Does the model fit? All the checks, in the order in which their defects should be mended."""

from collections.abc import Callable
from typing import Any

from bayesreg.advice import formula_changes, other_changes
from bayesreg.advice.spelling import Change, Remedy
from bayesreg.advice.trials import Trials
from bayesreg.checks.findings import CAUTIONS, Finding, Findings
from bayesreg.checks.fitted_rows import Residuals
from bayesreg.checks.suite import examine
from bayesreg.results.draws import Draws
from bayesreg.results.fit import Fit
from bayesreg.results.result import posterior_of
from bayesreg.specification.likelihoods import StudentT
from bayesreg.tables.sources import open_following

_REMEDIES: dict[str, Callable[[Residuals, Finding], Remedy]] = {
    "prior_conflict": other_changes.resolve_conflict,
    "curvature": formula_changes.bend,
    "slopes": formula_changes.vary_slope,
    "noise": other_changes.vary_noise,
    "response": other_changes.suit_the_response,
    "dispersion": other_changes.more_spread,
    "zeros": other_changes.extra_zeros,
    "outliers": other_changes.other_tails,
    "influence": other_changes.other_tails,
    "order": other_changes.correlate,
    "coverage": other_changes.mend_coverage,
    "prior_decides": other_changes.let_the_data_decide,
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
    if data is not None and posterior.design.formula:  # A stream opens only once.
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
    changed = {x.argument for steps in remedies.values() for x in steps if isinstance(x, Change)}
    trials = Trials(residuals, "correlation" in changed or bool(residuals.stated.correlation))
    for finding, remedy in remedies.items():
        if "correlation" in changed:  # Heavy tails cannot go with that, and are slow to try.
            remedy = [step for step in remedy if getattr(step, "value", None) != StudentT()]
        settled = trials.settled(finding, remedy)
        if "negative" in finding.numbers and "gain" not in settled.numbers:
            message = f"{finding.message} No likelihood for them was found to do better."
            settled = Finding(finding.kind, False, message, finding.numbers)
        findings[findings.index(finding)] = settled
    warned = (finding for finding in findings if finding.warns)
    pending = iter(sorted(warned, key=lambda finding: _urgency(finding, residuals)))
    return Findings(next(pending) if finding.warns else finding for finding in findings)


def _urgency(finding: Finding, residuals: Residuals) -> tuple[int, float, bool]:
    """A wrong prior or kind of likelihood can cause any warning, and a wrong curve most others.

    At even steps in time, a term and a correlation are rivals, and the larger gain decides.
    """
    gain, argument = finding.numbers.get("gain", 0), finding.fix.python.partition("=")[0]
    stages = {"formula": 2, "correlation": 2 if residuals.timeline.regular else 3}
    stages |= {"dispersion": 1, "zeros": 1, "response": 2}
    stage = stages.get(finding.kind, stages.get(argument, 4)) if gain > 0 else 4
    if finding.kind in ("mixing", "prior_conflict") or finding.kind in CAUTIONS:
        stage = 5 if finding.kind in CAUTIONS else 0
    return stage, -gain, not finding.fix.python
