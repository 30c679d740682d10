"""Trying a fix before it is offered: fit the changed model, and see whether it predicts better.

The measure is the log density of rows that a fit has not seen. Each row is left out in turn; or,
where neighbours are correlated and would give it away, it is predicted from the earlier rows.

For speed θ is held at its mode. That has seen every row, so each hyperparameter is charged what it
gains by that on average: 1 when rows are left out in turn, as in Akaike's criterion, and half the
log of the growth in rows when each is predicted from the earlier ones.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.advice.change import Change
from bayesreg.advice.spelling import in_python, in_toml
from bayesreg.checks.covariates import rows_of
from bayesreg.checks.findings import CAUTIONS, Finding, Fix, in_words
from bayesreg.checks.fitted_rows import Residuals
from bayesreg.common import display
from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError, without_warnings
from bayesreg.exact.at_mode import at_mode
from bayesreg.exact.posterior import Posterior as Solution
from bayesreg.exact.posterior import at_theta
from bayesreg.exact.summary.summary import summarise
from bayesreg.model import Model
from bayesreg.posterior.exact import ExactPosterior
from bayesreg.results.fit import Fit
from bayesreg.specification.design.table import Design
from bayesreg.specification.rows import Rows
from bayesreg.tables.dataset import training_data

LEAST_GAIN = 2.0
"""In log density. A fix must gain this much, and a more elaborate one this much more."""

MOST_FORECAST_LOSS = 1.2
"""How many times larger a fix may make the errors of forecasting the end of a series."""

_FIRST_SHARE = 0.25  # Of a series: the rows that only teach, and are not predicted.
_LAST_SHARE = 0.2  # Of a series: the rows that are forecast together.


class Gain(NamedTuple):
    """In log density. Only rows that are scored one by one give a standard error."""

    size: float
    se: float

    @property
    def margin(self) -> float:
        """What a gain or a loss must exceed to count."""
        return max(LEAST_GAIN, self.se)


class _AtMode(ExactPosterior):
    @cached_property
    def solution(self) -> Solution:
        return at_mode(self.row_summary, self.resolved)


@dataclass(frozen=True, eq=False)
class Trials:
    """Changes to one model, fitted to its examined rows."""

    residuals: Residuals
    correlated: bool  # Whether neighbouring rows have correlated errors.

    def settled(self, finding: Finding, steps: list[Change | str]) -> Finding:
        """The finding with the best of a remedy's changes as its fix, if any helps."""
        finding = _saying(finding, *(step for step in steps if isinstance(step, str)))
        if not (options := [step for step in steps if isinstance(step, Change)]):
            return finding
        # Untried, the most flexible change is the safest guess, and a new response the least safe.
        guess = min(reversed(options), key=lambda change: change.takes_logs)
        if self._model(guess).obstacle_to_exact():
            return _offering(finding, guess, "We did not try this: only the sampler can fit it.")
        if self._model(None).formula and self.residuals.source is None:
            return _offering(finding, guess, "We did not try this: check was not given the data.")
        with without_warnings():
            return self._with_the_best(finding, options)

    def _with_the_best(self, finding: Finding, options: list[Change]) -> Finding:
        gains = {change: gain for change in options if (gain := self._gain(change))}
        side = -1 if finding.kind in CAUTIONS else 1  # The fix of a caution need only do no harm.
        helpful = {change: gain for change, gain in gains.items() if gain.size > side * gain.margin}
        if not helpful:
            tried = in_words([change.name for change in options])
            outcome = "found no clear improvement" if gains else "could not fit that"
            return _saying(finding, f"We tried {tried}, and {outcome}, so no change is offered.")
        sound = [change for change in helpful if not self._spoils_forecasts(change)]
        most = max(gains[change].size for change in sound or helpful)
        best = next(change for change in sound or helpful if gains[change].size > most - LEAST_GAIN)
        if not sound:
            return _saying(
                finding,
                f"{_in_python(best)} fits these rows better, but forecasts the last of them worse. "
                "Use it only if you will not predict beyond them.",
            )
        finding = replace(finding, numbers={**finding.numbers, "gain": gains[best].size})
        return _offering(finding, best, self._in_words(gains[best]))

    def _in_words(self, gain: Gain) -> str:
        amount = f"{gain.size:+,.1f}" + (f" ± {display.to_spread(gain.se, 1)}" if gain.se else "")
        count, total = len(self.residuals.examined), len(self.residuals.rows)
        where = f" on {count:,} of the rows" if count < total else ""
        outcome = "better" if gain.size > gain.margin else "about as well"
        return (
            f"We tried this{where}, and each row was predicted {outcome} from the "
            f"{'other' if gain.se else 'earlier'} rows ({amount} in total log probability)."
        )

    def _model(self, change: Change | None) -> Model:
        stated = self.residuals.posterior.description.arguments()
        return Model(**stated | ({change.argument: change.value} if change else {}))

    @cached_property
    def _table(self) -> pd.DataFrame:
        design, source = self.residuals.design, self.residuals.source
        assert isinstance(design, Design) and source is not None
        line = self.residuals.timeline
        others = [name for name in (line.along, line.by) if name in source.names]
        return rows_of(design, source, self.residuals.examined, others)

    def _fit(self, change: Change | None, some: slice = slice(None)) -> tuple[_AtMode, Rows]:
        model = self._model(change)
        if model.formula:
            dataset = training_data(model.parsed_formula, self._table[some], None, None)
        else:
            held = self.residuals.rows.take(self.residuals.examined)
            phi = pd.DataFrame(held.plain, columns=self.residuals.resolved.names)
            dataset = training_data(None, phi, held.response.values, held.weights)
        rows = dataset.rows()
        return _AtMode(model, dataset.design, summarise(rows)), rows

    @cached_property
    def _before(self) -> Any:
        return self._scores(None)

    def _scores(self, change: Change | None) -> Floats:
        """The log density of each row given the others, or of all the later rows together."""
        posterior, rows = self._fit(change)
        resolved, solution = posterior.resolved, posterior.solution
        jacobian = -rows.response.values * bool(change and change.takes_logs)
        if not self.correlated:
            elpd = posterior.loo_of(rows).pointwise.to_numpy()
            return np.asarray(elpd + jacobian - resolved.theta.size / len(rows))
        count = int(_FIRST_SHARE * len(rows))
        first = at_theta(summarise(rows.take(slice(count))), resolved, solution.points[0])
        later = solution.log_integral - first.log_integral + jacobian[count:].sum()
        return np.array([later + resolved.theta.size * np.log(_FIRST_SHARE) / 2])

    def _gain(self, change: Change) -> Gain | None:
        """None if the changed model is refused."""
        try:
            after, before = self._scores(change), self._before
        except BayesregError:
            return None
        # Under a flat prior, a row that alone fixes a coefficient has no prediction.
        gains = after[np.isfinite(before)] - before[np.isfinite(before)]
        if not (gains.size and np.isfinite(gains).all()):
            return None
        return Gain(float(gains.sum()), float(np.sqrt(len(gains)) * gains.std()))

    def _spoils_forecasts(self, change: Change) -> bool:
        """A flexible curve can follow a series from row to row, and still run away beyond it.

        So can a curve that varying noise has freed from the last rows.
        """
        series = self.residuals.source and self.residuals.timeline.one_series
        if not (series and change.argument in ("formula", "noise")):
            return False
        try:
            return self._forecast_error(change) > MOST_FORECAST_LOSS * self._forecast_error(None)
        except BayesregError:  # The last rows may have levels of their own.
            return False

    def _forecast_error(self, change: Change | None) -> float:
        """The root mean square error of the last rows, under a fit to the rest."""
        count = max(round(_LAST_SHARE * len(self._table)), 1)
        fit = Fit(self._model(change), self._fit(change, slice(-count))[0])
        mean = fit.predict(self._table[-count:], None)["mean"].to_numpy()
        last = self.residuals.rows.response.values[self.residuals.examined[-count:]]
        errors = (np.exp(mean) if change and change.takes_logs else mean) - last
        return float(np.sqrt(np.mean(errors**2)))


def _in_python(change: Change) -> str:
    return f"{change.argument}={in_python(change.value)}"


def _saying(finding: Finding, *sentences: str) -> Finding:
    return replace(finding, fix=Fix(" ".join([finding.fix.words, *sentences]).strip()))


def _offering(finding: Finding, change: Change, evidence: str) -> Finding:
    words = _saying(finding, change.words, evidence).fix.words
    fix = Fix(words, _in_python(change), in_toml(change.argument, change.value))
    return replace(finding, fix=fix)
