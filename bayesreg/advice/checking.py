"""Does the model fit? All the checks, each warning with a fix that has been tried.

A fix is tried by fitting the changed model, to see whether it gives more log density to rows that
it has not seen. Each row is left out in turn; or, where neighbours are correlated and would give it
away, it is predicted from the earlier rows.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.advice import formula_changes, other_changes
from bayesreg.advice.spelling import Change, Remedy, in_python, in_toml
from bayesreg.checks.findings import CAUTIONS, Finding, Findings, Fix
from bayesreg.checks.fitted_rows import Residuals
from bayesreg.checks.suite import examine
from bayesreg.common import display
from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError, UnsettledIntegral, in_words, without_warnings
from bayesreg.exact.propagation.solution import WeightedSolution, propagate
from bayesreg.exact.solution import Solution, at_mode, at_theta
from bayesreg.exact.summary.summary import summarise
from bayesreg.posterior.fitted import ExactPosterior, WeightedPosterior
from bayesreg.posterior.loo import Loo, standard_error
from bayesreg.results.draws import Draws
from bayesreg.results.fit import Fit
from bayesreg.results.result import posterior_of
from bayesreg.specification.description import (
    Description,
    is_gaussian,
    obstacle_to_exact,
    parsed_formula,
)
from bayesreg.specification.likelihoods import StudentT
from bayesreg.specification.likelihoods.base import log_between
from bayesreg.specification.likelihoods.links import log_chances
from bayesreg.specification.priors.scales import log_bell
from bayesreg.tables.dataset import training_data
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

LEAST_GAIN = 2.0
"""In log density. A fix must gain this much, and a more elaborate one this much more."""

MOST_FORECAST_LOSS = 1.2
"""How many times larger a fix may make the errors of forecasting the end of a series."""

_LAST_SHARE = 0.2  # Of a series: the rows that are forecast together.
_FIRST_SHARE = 0.25  # Of a series: the rows that only teach, and are not predicted.
_ROUGH = 0.04  # The error to aim at, in posterior sds.
_DRAWS = 250  # Leaving rows out costs more than the fit, in proportion to these.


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


class _AtMode(ExactPosterior):
    @cached_property
    def solution(self) -> Solution:
        return at_mode(self.row_summary, self.resolved)


class _Rough(WeightedPosterior):
    @cached_property
    def solution(self) -> WeightedSolution:
        solution = propagate(self.row_summary, self.resolved, aim=_ROUGH)
        if not solution.error < 5 * _ROUGH:
            raise UnsettledIntegral("The integral of a trial fit did not settle.")
        return replace(solution, draws={name: x[:_DRAWS] for name, x in solution.draws.items()})


class Candidate:
    """A model, changed or not, fitted to N rows: `some` of those that the checks examined.

    A Gaussian model holds θ at its mode. That has seen every row, so each hyperparameter is charged
    what it gains by that on average: 1 when rows are left out in turn, as in Akaike's criterion,
    and half the log of the growth in rows when each is predicted from the earlier ones.
    """

    def __init__(self, found: Residuals, change: Change | None, some: slice = slice(None)) -> None:
        self.model = model = _changed(found, change)
        places = pd.unique(found.examined)[some]
        if found.table is None:
            rows = found.rows.take(places)
            phi = pd.DataFrame(rows.fixed_phi, columns=found.resolved.names)
            dataset = training_data(None, phi, rows.response.values, rows.weights)
        else:
            dataset = training_data(parsed_formula(model), found.table.iloc[places])
        self.rows, kind = dataset.rows(), _AtMode if is_gaussian(model) else _Rough
        summary = summarise(self.rows, keep_rows=not is_gaussian(model))
        self.posterior = kind(model, dataset.design, summary)
        self.logged = bool(change and change.takes_logs)
        self._log_jacobian = -self.logged * self.rows.response.values

    @cached_property
    def _loo(self) -> Loo:
        return self.posterior.loo_of(self.rows)

    def scores(self, other: "Candidate") -> Floats:
        """log p(each row | the others), (N,). It is −∞ where they cannot predict it.

        Where the `other` model gives a probability, so must this one. For that, each prediction
        is taken to be the normal with the same density and PIT.
        """
        resolved, response = self.posterior.resolved, self.rows.response
        charge = resolved.theta.size / response.n_rows.sum() if is_gaussian(self.model) else 0
        elpd = self._loo.pointwise.to_numpy() / response.n_rows  # Of one row that each stands for.
        t, (lower, upper) = response.values, other.rows.response.bounds
        if other.posterior.resolved.likelihood.discrete:
            lower, upper = t - 0.5, t + 0.5
        wider, scores = (lower < upper) & ~response.censored, elpd + self._log_jacobian
        if wider.any() and not resolved.likelihood.discrete:
            z = special.ndtri(np.clip(self._loo.pit.to_numpy(), 1e-15, 1 - 1e-15))
            sd = np.exp(np.minimum(log_bell(z) - elpd, 700))
            ends = (log_chances("probit", z + (end - t) / sd) for end in (lower, upper))
            between = log_between(*ends)
            scores = np.where(wider & np.isfinite(between), between, scores)
        return np.asarray(scores - charge)

    @cached_property
    def later_score(self) -> float:
        """log p(the later rows | the first quarter): each is predicted from all before it."""
        assert isinstance(self.posterior, _AtMode)
        solution, resolved = self.posterior.solution, self.posterior.resolved
        count = int(_FIRST_SHARE * len(self.rows))
        first = at_theta(summarise(self.rows.take(slice(count))), resolved, solution.rule.points[0])
        score = solution.log_integral - first.log_integral + self._log_jacobian[count:].sum()
        return float(score + resolved.theta.size * np.log(_FIRST_SHARE) / 2)


class Gain(NamedTuple):
    """In log density. Only rows that are scored one by one give a standard error."""

    size: float
    se: float

    @property
    def margin(self) -> float:
        """What a gain or a loss must exceed to count."""
        return max(LEAST_GAIN, self.se)


@dataclass
class Trials:
    """Changes to one model, fitted to its examined rows."""

    residuals: Residuals
    correlated: bool  # Whether neighbouring rows are known or thought to be.
    _gains: dict[str, Gain | None] = field(default_factory=dict)  # Findings may share a fix.

    def settled(self, finding: Finding, steps: list[Change | str]) -> Finding:
        """The finding with the best of a remedy's changes as its fix, if any helps."""
        said = [finding.fix.words, *(step for step in steps if isinstance(step, str))]
        options = [step for step in steps if isinstance(step, Change) and self._allows(step)]
        with without_warnings():
            best, outcome = self._best(options, finding.kind in CAUTIONS) if options else (None, "")
        words = " ".join(filter(None, [*said, best.words if best else "", outcome]))
        if best is None:
            return replace(finding, fix=Fix(words))
        if gain := self._gains.get(best.python):
            finding = replace(finding, numbers={**finding.numbers, "gain": gain.size})
        return replace(finding, fix=Fix(words, best.python, in_toml(best.argument, best.value)))

    def _best(self, options: list[Change], caution: bool) -> tuple[Change | None, str]:
        """The change to offer, if any, and the evidence in words."""
        stated, total = self.residuals.stated, len(self.residuals.rows)
        # Untried, the most flexible change is the safest guess, and a new response the least safe.
        guess = min(reversed(options), key=lambda change: change.takes_logs)
        if obstacle_to_exact(stated):
            return guess, "We did not try this: only the sampler can fit it."
        if stated.formula and self.residuals.source is None:
            return guess, "We did not try this: check was not given the data."
        self._gains |= {x.python: self._gain(x) for x in options if x.python not in self._gains}
        gains = {change: gain for change in options if (gain := self._gains[change.python])}
        side = -1 if caution else 1  # The fix of a caution need only do no harm.
        if not (helpful := [x for x, gain in gains.items() if gain.size > side * gain.margin]):
            tried = in_words([x.name or in_python(x.value).replace("br.", "") for x in options])
            outcome = "found no clear improvement" if gains else "could not fit that"
            return None, f"We tried {tried}, and {outcome}, so no change is offered."
        sound = [change for change in helpful if not self._spoils_forecasts(change)]
        most = max(gains[change].size for change in sound or helpful)
        best = next(change for change in sound or helpful if gains[change].size > most - LEAST_GAIN)
        if not sound:
            return None, (
                f"{best.python} fits these rows better, but forecasts the last of them worse. "
                "Use it only if you will not predict beyond them."
            )
        gain, count = gains[best], len(self._unchanged.rows)
        amount = f"{gain.size:+,.1f}" + (f" ± {display.to_spread(gain.se, 1)}" if gain.se else "")
        where = f" on {count:,} of the rows" if count < total else ""
        outcome = "better" if gain.size > gain.margin else "about as well"
        return best, (
            f"We tried this{where}, and each row was predicted {outcome} from the "
            f"{'other' if gain.se else 'earlier'} rows ({amount} in total log probability)."
        )

    def _allows(self, change: Change) -> bool:
        """Not every argument goes with every other, as weights= does not with Poisson."""
        with suppress(BayesregError):
            return bool(_changed(self.residuals, change))
        return False

    @cached_property
    def _unchanged(self) -> Candidate:
        return Candidate(self.residuals, None)

    def _gain(self, change: Change) -> Gain | None:
        """None if the changed model is refused."""
        try:
            before, after = self._unchanged, Candidate(self.residuals, change)
            if self.correlated and is_gaussian(after.model):
                return Gain(after.later_score - before.later_score, 0)
            old, new = before.scores(after), after.scores(after)
        except BayesregError:
            return None
        # Under a flat prior, a row that alone fixes a coefficient has no prediction.
        known = np.isfinite(old)
        gains, counts = new[known] - old[known], after.rows.response.n_rows[known]
        if not (gains.size and np.isfinite(gains).all()):
            return None
        return Gain(float(counts @ gains), float(standard_error(gains, counts)))

    def _spoils_forecasts(self, change: Change) -> bool:
        """A flexible curve can follow a series from row to row, and still run away beyond it.

        So can a curve that varying noise has freed from the last rows.
        """
        line = self.residuals.timeline
        one_series = self.residuals.source and line.is_time and line.regular and not line.by
        if not (one_series and change.argument in ("formula", "noise")):
            return False
        try:
            return self._forecast_error(change) > MOST_FORECAST_LOSS * self._forecast_error(None)
        except BayesregError:  # The last rows may have levels of their own.
            return False

    def _forecast_error(self, change: Change | None) -> float:
        """The root mean square error of the last rows, under a fit to the rest."""
        places, table = self.residuals.examined, self.residuals.table
        assert table is not None
        count = max(round(_LAST_SHARE * len(places)), 1)
        early = Candidate(self.residuals, change, slice(-count))
        predicted = Fit(early.model, early.posterior).predict(table.iloc[places[-count:]], None)
        forecast = np.exp(predicted["mean"]) if early.logged else predicted["mean"]
        last = self.residuals.rows.response.take(places[-count:])
        return float(np.sqrt(np.mean((forecast * last.n_trials - last.values) ** 2)))


def _changed(residuals: Residuals, change: Change | None) -> Description:
    return replace(residuals.stated, **{change.argument: change.value} if change else {})
