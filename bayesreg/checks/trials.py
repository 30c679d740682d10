"""Trying a fix before it is offered: fit the changed model, and see whether it predicts better.

The measure is the log density of rows that a fit has not seen. Each row is left out in turn; or,
where neighbours are correlated and would give it away, it is predicted from the earlier rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.checks.findings import CAUTIONS, Change, Finding, Fix, in_words
from bayesreg.checks.inputs import rows_of
from bayesreg.checks.residuals import Residuals
from bayesreg.checks.scoring import Candidate
from bayesreg.checks.spelling import in_python, in_toml
from bayesreg.common import display
from bayesreg.errors import BayesregError, without_warnings
from bayesreg.model import Model
from bayesreg.specification.design.table import Design

LEAST_GAIN = 2.0
"""In log density. A fix must gain this much, and a more elaborate one this much more."""

MOST_FORECAST_LOSS = 1.2
"""How many times larger a fix may make the errors of forecasting the end of a series."""

_LAST_SHARE = 0.2  # Of a series: the rows that are forecast together.


class Gain(NamedTuple):
    """In log density, with its standard error if the rows were scored one by one."""

    size: float
    se: float | None

    @property
    def margin(self) -> float:
        """What a gain or a loss must exceed to count."""
        return max(LEAST_GAIN, self.se or 0)


@dataclass(frozen=True, eq=False)
class Trials:
    """Changes to one model, fitted to its examined rows."""

    residuals: Residuals
    correlated: bool  # Whether neighbouring rows have correlated errors.

    def settled(self, finding: Finding) -> Finding:
        """The finding with the best of its options as its fix, or with none if none helps."""
        if not (options := finding.fix.options):
            return finding
        # Untried, the most flexible change is the safest guess, and a new response the least safe.
        guess = min(reversed(options), key=lambda change: change.takes_logs)
        if obstacle := self._obstacle(guess):
            return _offering(finding, guess, f"We did not try this, since {obstacle}.")
        with without_warnings():
            return self._with_the_best(finding, options)

    def _with_the_best(self, finding: Finding, options: tuple[Change, ...]) -> Finding:
        gains = {change: gain for change in options if (gain := self._gain(change))}
        if finding.kind in CAUTIONS:  # Their fixes need only do no harm.
            helpful = [change for change, gain in gains.items() if gain.size > -gain.margin]
        else:
            helpful = [change for change, gain in gains.items() if gain.size > gain.margin]
        if sound := [change for change in helpful if not self._spoils_forecasts(change)]:
            best = _simplest_of_the_best(sound, gains)
            finding = replace(finding, numbers={**finding.numbers, "gain": gains[best].size})
            return _offering(finding, best, self._in_words(gains[best]))
        if helpful:
            words = (
                f"{_in_python(_simplest_of_the_best(helpful, gains))} fits these rows better, but "
                "forecasts the last of them worse. Use it only if you will not predict beyond them."
            )
        else:
            tried = in_words([change.name for change in options])
            outcome = "found no clear improvement" if gains else "could not fit that"
            words = f"We tried {tried}, and {outcome}, so no change is offered."
        return replace(finding, fix=Fix(f"{finding.fix.words} {words}".strip()))

    def _in_words(self, gain: Gain) -> str:
        amount = f"{gain.size:+,.1f}"
        if gain.se is not None:
            amount += f" ± {display.to_spread(gain.se, 1)}"
        how = "the earlier rows" if self.correlated else "the other rows"
        count, total = len(self.residuals.examined), len(self.residuals.rows)
        where = f" on {count:,} of the rows" if count < total else ""
        if not self.residuals.resolved.is_gaussian:
            where += " with Gaussian noise"
        outcome = "better" if gain.size > gain.margin else "about as well"
        return (
            f"We tried this{where}, and each row was predicted {outcome} from {how} "
            f"({amount} in total log probability)."
        )

    def _obstacle(self, change: Change) -> str:
        if _changed(self._model, change).obstacle_to_exact():
            return "only the sampler can fit it"
        if self._model.formula and self.residuals.source is None:
            return "check was not given the data"
        return ""

    @cached_property
    def _model(self) -> Model:
        """The user's model. Gaussian noise stands in for Student-t, so that `fit` can solve it."""
        model: Model = replace(self.residuals.result.model, likelihood=None)  # type: ignore[assignment]
        return model

    @cached_property
    def _table(self) -> pd.DataFrame:
        design = self.residuals.result.design
        assert isinstance(design, Design) and self.residuals.source is not None
        line = self.residuals.timeline
        others = [name for name in (line.along, line.by) if name in self.residuals.source.names]
        return rows_of(design, self.residuals.source, self.residuals.examined, others)

    def _candidate(self, change: Change | None, rows: slice = slice(None)) -> Candidate:
        model, logged = _changed(self._model, change), bool(change and change.takes_logs)
        if model.formula:
            return Candidate.of(model, self._table[rows], logged=logged)
        arrays = self.residuals.rows.take(self.residuals.examined)
        phi = pd.DataFrame(arrays.plain, columns=self.residuals.result.names)
        return Candidate.of(model, phi, arrays.less_offset, arrays.weights, logged=logged)

    @cached_property
    def _before(self) -> Any:
        return self._scores(None)

    def _scores(self, change: Change | None) -> Any:
        candidate = self._candidate(change)
        return candidate.later_score() if self.correlated else candidate.left_out_scores()

    def _gain(self, change: Change) -> Gain | None:
        """None if the changed model is refused."""
        try:
            after, before = self._scores(change), self._before
        except BayesregError:
            return None
        if self.correlated:
            return Gain(after - before, None)
        # Under a flat prior, a row that alone fixes a coefficient has no prediction.
        gains = after[np.isfinite(before)] - before[np.isfinite(before)]
        if not (gains.size and np.isfinite(gains).all()):
            return None
        return Gain(float(gains.sum()), float(np.sqrt(len(gains)) * gains.std()))

    def _spoils_forecasts(self, change: Change) -> bool:
        """A flexible curve can follow a series from row to row, and still run away beyond it.

        So can a curve that varying noise has freed from the last rows.
        """
        if change.argument not in ("formula", "noise") or not (
            self.residuals.source and self.residuals.timeline.one_series
        ):
            return False
        try:
            return self._forecast_error(change) > MOST_FORECAST_LOSS * self._forecast_error(None)
        except BayesregError:  # The last rows may have levels of their own.
            return False

    def _forecast_error(self, change: Change | None) -> float:
        """The root mean square error of the last rows, under a fit to the rest."""
        count = max(round(_LAST_SHARE * len(self._table)), 1)
        forecast = self._candidate(change, slice(-count)).forecast(self._table[-count:])
        last = self.residuals.rows.take(self.residuals.examined[-count:])
        return float(np.sqrt(np.mean((forecast - last.response.values) ** 2)))


def _changed(model: Model, change: Change | None) -> Model:
    return replace(model, **{change.argument: change.value}) if change else model


def _simplest_of_the_best(changes: list[Change], gains: dict[Change, Gain]) -> Change:
    most = max(gains[change].size for change in changes)
    return next(change for change in changes if gains[change].size > most - LEAST_GAIN)


def _in_python(change: Change) -> str:
    return f"{change.argument}={in_python(change.value)}"


def _offering(finding: Finding, change: Change, evidence: str) -> Finding:
    words = f"{finding.fix.words} {change.words} {evidence}".strip()
    fix = Fix(
        words, _in_python(change), in_toml(change.argument, change.value), (), change.argument
    )
    return replace(finding, fix=fix)
