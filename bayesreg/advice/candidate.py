"""How well a candidate model predicts rows that it has not seen, at a small part of a fit's cost.

A Gaussian model holds θ at its mode. That has seen every row, so each hyperparameter is charged
what it gains by that on average: 1 when rows are left out in turn, as in Akaike's criterion, and
half the log of the growth in rows when each is predicted from the earlier ones.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from bayesreg.common.arrays import Floats
from bayesreg.errors import UnsettledIntegral
from bayesreg.exact.propagation import WeightedSolution, propagate
from bayesreg.exact.solution import Solution, at_mode, at_theta
from bayesreg.exact.summary.summary import summarise
from bayesreg.model import Model
from bayesreg.posterior.exact import ExactPosterior
from bayesreg.posterior.loo import Loo
from bayesreg.posterior.weighted import WeightedPosterior
from bayesreg.results.fit import Fit
from bayesreg.specification.likelihoods.base import log_between
from bayesreg.specification.priors.distributions import log_bell
from bayesreg.specification.rows import Rows
from bayesreg.tables.dataset import training_data

_FIRST_SHARE = 0.25  # Of a series: the rows that only teach, and are not predicted.
_ROUGH = 0.04  # The error to aim at, in posterior sds.
_DRAWS = 250  # Leaving rows out costs more than the fit, in proportion to these.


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


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model fitted to N rows."""

    model: Model
    posterior: _AtMode | _Rough
    rows: Rows
    logged: bool  # Whether its response is the log of the one that is to be scored.

    @classmethod
    def of(
        cls, model: Model, logged: bool, data: Any, target: Any = None, weights: Any = None
    ) -> "Candidate":
        dataset = training_data(model.parsed_formula, data, target, weights)
        rows, kind = dataset.rows(), _AtMode if model.is_gaussian else _Rough
        summary = summarise(rows, keep_rows=not model.is_gaussian)
        return cls(model, kind(model, dataset.design, summary), rows, logged)

    @cached_property
    def _loo(self) -> Loo:
        return self.posterior.loo_of(self.rows)

    @property
    def _elpd(self) -> Floats:
        """Of one of the rows that each row stands for."""
        return np.asarray(self._loo.pointwise.to_numpy() / self.rows.response.n_rows)

    @property
    def scores(self) -> Floats:
        """log p(each row | the others), (N,). It is −∞ where they cannot predict it."""
        return self._elpd + self._log_jacobian - self._charge

    def scores_of_events_in(self, other: "Candidate") -> Floats:
        """`scores`, but where the other model gives a probability, so must this one.

        For that, each prediction is taken to be the normal with the same density and PIT.
        """
        t, (lower, upper) = self.rows.response.values, other.rows.response.bounds
        if other.posterior.resolved.likelihood.discrete:
            lower, upper = t - 0.5, t + 0.5
        wider = (lower < upper) & ~self.rows.response.censored
        if self.posterior.resolved.likelihood.discrete or not wider.any():
            return self.scores
        z = special.ndtri(np.clip(self._loo.pit.to_numpy(), 1e-15, 1 - 1e-15))
        sd = np.exp(np.minimum(log_bell(z) - self._elpd, 700))
        ends = (z + (end - t) / sd for end in (lower, upper))
        between = log_between(*((special.log_ndtr(x), special.log_ndtr(-x)) for x in ends))
        return np.where(wider & np.isfinite(between), between - self._charge, self.scores)

    @cached_property
    def later_score(self) -> float:
        """log p(the later rows | the first quarter): each is predicted from all before it."""
        assert isinstance(self.posterior, _AtMode)
        solution, resolved = self.posterior.solution, self.posterior.resolved
        count = int(_FIRST_SHARE * len(self.rows))
        first = at_theta(summarise(self.rows.take(slice(count))), resolved, solution.rule.points[0])
        score = solution.log_integral - first.log_integral + self._log_jacobian[count:].sum()
        return float(score + resolved.theta.size * np.log(_FIRST_SHARE) / 2)

    def forecast(self, new: Any) -> Floats:
        mean = Fit(self.model, self.posterior).predict(new, None)["mean"].to_numpy()
        return np.asarray(np.exp(mean) if self.logged else mean)

    @property
    def _charge(self) -> float:
        held = self.posterior.resolved.theta.size if self.model.is_gaussian else 0
        return held / self.posterior.row_summary.rows

    @property
    def _log_jacobian(self) -> Floats:
        return -self.logged * self.rows.response.values
