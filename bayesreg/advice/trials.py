"""Trying a fix before it is offered: fit the changed model, and see whether it predicts better.

The measure is the log density of rows that a fit has not seen. Each row is left out in turn; or,
where neighbours are correlated and would give it away, it is predicted from the earlier rows.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg.advice.candidate import Candidate
from bayesreg.advice.change import Change
from bayesreg.advice.spelling import in_python, in_toml
from bayesreg.checks.findings import CAUTIONS, Finding, Fix, in_words
from bayesreg.checks.fitted_rows import Residuals
from bayesreg.common import display
from bayesreg.errors import BayesregError, without_warnings
from bayesreg.model import Model

LEAST_GAIN = 2.0
"""In log density. A fix must gain this much, and a more elaborate one this much more."""

MOST_FORECAST_LOSS = 1.2
"""How many times larger a fix may make the errors of forecasting the end of a series."""

_LAST_SHARE = 0.2  # Of a series: the rows that are forecast together.


class Gain(NamedTuple):
    """In log density. Only rows that are scored one by one give a standard error."""

    size: float
    se: float

    @property
    def margin(self) -> float:
        """What a gain or a loss must exceed to count."""
        return max(LEAST_GAIN, self.se)


@dataclass(frozen=True, eq=False)
class Trials:
    """Changes to one model, fitted to its examined rows."""

    residuals: Residuals
    correlated: bool  # Whether neighbouring rows are known or thought to be.
    _tried: dict[str, Gain | None] = field(default_factory=dict)  # Findings may share a fix.

    def settled(self, finding: Finding, steps: list[Change | str]) -> Finding:
        """The finding with the best of a remedy's changes as its fix, if any helps."""
        finding = _saying(finding, *(step for step in steps if isinstance(step, str)))
        if not (options := [x for x in steps if isinstance(x, Change) and self._allows(x)]):
            return finding
        # Untried, the most flexible change is the safest guess, and a new response the least safe.
        guess = min(reversed(options), key=lambda change: change.takes_logs)
        if self._model(None).obstacle_to_exact():
            return _offering(finding, guess, "We did not try this: only the sampler can fit it.")
        if self._model(None).formula and self.residuals.source is None:
            return _offering(finding, guess, "We did not try this: check was not given the data.")
        with without_warnings():
            return self._with_the_best(finding, options)

    def _with_the_best(self, finding: Finding, options: list[Change]) -> Finding:
        for change in (each for each in options if _in_python(each) not in self._tried):
            self._tried[_in_python(change)] = self._gain(change)
        gains = {change: gain for change in options if (gain := self._tried[_in_python(change)])}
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
        count, total = len(self._unchanged.rows), len(self.residuals.rows)
        where = f" on {count:,} of the rows" if count < total else ""
        outcome = "better" if gain.size > gain.margin else "about as well"
        return (
            f"We tried this{where}, and each row was predicted {outcome} from the "
            f"{'other' if gain.se else 'earlier'} rows ({amount} in total log probability)."
        )

    def _model(self, change: Change | None) -> Model:
        stated = self.residuals.stated.arguments()
        return Model(**stated | ({change.argument: change.value} if change else {}))

    def _allows(self, change: Change) -> bool:
        """Not every argument goes with every other, as weights= does not with Poisson."""
        with suppress(BayesregError):
            return bool(self._model(change))
        return False

    def _candidate(self, change: Change | None, some: slice = slice(None)) -> Candidate:
        model, logged = self._model(change), bool(change and change.takes_logs)
        places = pd.unique(self.residuals.examined)[some]
        if (table := self.residuals.table) is not None:
            return Candidate.of(model, logged, table.iloc[places])
        rows = self.residuals.rows.take(places)
        phi = pd.DataFrame(rows.fixed_phi, columns=self.residuals.resolved.names)
        return Candidate.of(model, logged, phi, rows.response.values, rows.weights)

    @cached_property
    def _unchanged(self) -> Candidate:
        return self._candidate(None)

    def _gain(self, change: Change) -> Gain | None:
        """None if the changed model is refused."""
        try:
            before, after = self._unchanged, self._candidate(change)
            if self.correlated and after.model.is_gaussian:
                return Gain(after.later_score - before.later_score, 0)
            old, new = before.scores_of_events_in(after), after.scores
        except BayesregError:
            return None
        # Under a flat prior, a row that alone fixes a coefficient has no prediction.
        known = np.isfinite(old)
        gains, counts = new[known] - old[known], after.rows.response.n_rows[known]
        if not (gains.size and np.isfinite(gains).all()):
            return None
        total = float(counts @ gains)
        return Gain(total, float(np.sqrt(counts @ (gains - total / counts.sum()) ** 2)))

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
        places, table = self.residuals.examined, self.residuals.table
        assert table is not None
        count = max(round(_LAST_SHARE * len(places)), 1)
        forecast = self._candidate(change, slice(-count)).forecast(table.iloc[places[-count:]])
        last = self.residuals.rows.response.take(places[-count:])
        return float(np.sqrt(np.mean((forecast * last.n_trials - last.values) ** 2)))


def _in_python(change: Change) -> str:
    return f"{change.argument}={in_python(change.value)}"


def _saying(finding: Finding, *sentences: str) -> Finding:
    return replace(finding, fix=Fix(" ".join([finding.fix.words, *sentences]).strip()))


def _offering(finding: Finding, change: Change, evidence: str) -> Finding:
    words = _saying(finding, change.words, evidence).fix.words
    fix = Fix(words, _in_python(change), in_toml(change.argument, change.value))
    return replace(finding, fix=fix)
