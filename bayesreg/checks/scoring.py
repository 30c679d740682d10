"""How well a candidate model predicts rows that it has not seen, at a small part of a fit's cost.

The hyperparameters θ are held at their mode. That mode has seen every row, so each hyperparameter
is charged what it gains by that on average: 1 when rows are left out in turn (as in Akaike's
criterion), and half the log of the growth in rows when each is predicted from the earlier ones.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.exact.at_mode import at_mode
from bayesreg.exact.correlation.residuals import whitened_rows
from bayesreg.exact.mixture import Mixture
from bayesreg.exact.posterior import Posterior, at_theta
from bayesreg.exact.summary.summary import summarise
from bayesreg.model import Model
from bayesreg.posterior.exact import ExactPosterior
from bayesreg.results.fit import Fit
from bayesreg.specification.rows import Rows
from bayesreg.specification.simulate import observation_model
from bayesreg.tables.dataset import training_data

_FIRST_SHARE = 0.25  # Of a series: the rows that only teach, and are not predicted.


class _AtMode(ExactPosterior):
    @cached_property
    def solution(self) -> Posterior:
        return at_mode(self.row_summary, self.resolved)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model fitted to N rows."""

    fit: Fit
    rows: Rows
    logged: bool  # Whether its response is the log of the one that is to be scored.

    @classmethod
    def of(
        cls, model: Model, data: Any, target: Any = None, weights: Any = None, *, logged: bool
    ) -> "Candidate":
        dataset = training_data(model.parsed_formula, data, target, weights)
        rows = dataset.rows()
        return cls(Fit(model, _AtMode(model, dataset.design, summarise(rows))), rows, logged)

    def left_out_scores(self) -> Floats:
        """log p(each row | the others), (N,). It is −∞ where they cannot predict it."""
        posterior, resolved = self.fit.posterior, self.fit.resolved_priors
        theta = {name: x[0] for name, x in resolved.theta.named(posterior.points).items()}
        white = whitened_rows(resolved, self.rows, theta)
        curve = Mixture(posterior, white.phi)
        left = np.maximum(1 - curve.sd**2, 1e-300)  # One minus the leverage.
        scores = (np.log(left / (2 * np.pi)) - (white.less_offset - curve.mean) ** 2 / left) / 2
        sds = observation_model(resolved, self.rows, {"w": np.zeros(white.width), **theta}).scale
        scores += self._log_jacobian - np.log(sds.ravel()) - resolved.theta.size / len(white)
        return np.where(left > 1e-9, scores, -np.inf)

    def later_score(self) -> float:
        """log p(the later rows | the first quarter): each is predicted from all before it."""
        posterior, resolved = self.fit.posterior, self.fit.resolved_priors
        count = int(_FIRST_SHARE * len(self.rows))
        first = at_theta(summarise(self.rows.take(slice(count))), resolved, posterior.points[0])
        charge = resolved.theta.size * np.log(1 / _FIRST_SHARE) / 2
        score = posterior.log_integral - first.log_integral - charge
        return float(score + self._log_jacobian[count:].sum())

    def forecast(self, new: Any) -> Floats:
        mean = self.fit.predict(new, None)["mean"].to_numpy()
        return np.asarray(np.exp(mean) if self.logged else mean)

    @property
    def _log_jacobian(self) -> Floats:
        return -self.logged * self.rows.response.values
