"""The posterior of a Gaussian model: a Gaussian in w for each θ, mixed over θ."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from scipy.sparse import eye_array

from bayesreg.common.arrays import Floats, Integers, Matrix
from bayesreg.exact.integration.rule import HyperparameterMarginal
from bayesreg.exact.leave_out import leave_groups_out, leave_one_out
from bayesreg.exact.mixture import Extra, Mixture
from bayesreg.exact.solution import Solution, solve
from bayesreg.posterior.accuracy import accept, method_lines
from bayesreg.posterior.empirical import of_draws
from bayesreg.posterior.fitted import FittedPosterior
from bayesreg.posterior.forecasts import exact_forecast, exact_joint_forecast
from bayesreg.posterior.loo import LeftOut
from bayesreg.posterior.marginals import Marginals
from bayesreg.posterior.predictive import NewLevels, new_levels
from bayesreg.specification.rows import Rows

_DRAWS = 4_000


class ExactPosterior(FittedPosterior):
    @cached_property
    def solution(self) -> Solution:
        solution = solve(self.row_summary, self.resolved)
        accept(solution.rule.error, solution.rule.converged, self.tolerance)
        return solution

    @property
    def integration_error(self) -> float:
        return float(self.solution.rule.error)

    @property
    def kept_rows(self) -> Rows | None:
        return self.row_summary.as_cells().rows if self.resolved.noise.correlation else None

    @property
    def title(self) -> str:
        return "Exact posterior" + (f", forgetting at {self.forget:g}," if self.forget else "")

    @property
    def method(self) -> list[str]:
        rule, names = self.solution.rule, self.resolved.theta.names
        if not names:
            return ["All of this is in closed form."]
        subject = names[0] if len(names) == 1 else f"the {len(names)} hyperparameters"
        how = "quadrature" if rule.deterministic else "importance sampling"
        text = f"The coefficients are in closed form given {subject}, integrated out numerically by"
        return method_lines(f"{text} {how}", rule.error, rule.converged)

    def linear(self, matrix: Matrix, offset: Floats | None = None) -> Mixture:
        found = Mixture(self.solution, matrix)
        if offset is None:
            return found
        return found.plus(Extra(offset, 0 * offset, lambda x, _: np.zeros((len(x), 1)), ()))

    def coefficients(self, columns: Integers | slice = slice(None)) -> Mixture:
        return Mixture.of_coefficients(self.solution, columns)

    def covariance(self) -> Floats:
        return self.solution.covariance(eye_array(len(self.names), format="csr"))

    def other_unknowns(self) -> Mapping[str, HyperparameterMarginal]:
        return self.solution.hyperparameters

    def effective_parameters(self, columns: Integers) -> Marginals:
        counts, weights = self.solution.effective_parameters(columns)
        order = np.argsort(counts)
        middles = np.cumsum(weights[order]) - weights[order] / 2
        return of_draws(np.interp((np.arange(_DRAWS) + 0.5) / _DRAWS, middles, counts[order]))

    @property
    def draw_count(self) -> int:
        return _DRAWS

    def draw(
        self, count: int, rng: np.random.Generator, columns: Integers | None = None
    ) -> dict[str, Floats]:
        return self.solution.draw(count, rng, columns)

    @cached_property
    def theta_draws(self) -> dict[str, Floats]:
        """These take no work on w."""
        return self.resolved.theta.named(self.solution.rule.draw(_DRAWS, np.random.default_rng(0)))

    def _predictive(self, rows: Rows) -> tuple[Marginals, Marginals]:
        curve = self.linear(rows.phi, rows.offset)
        for new in new_levels(self.resolved, rows):
            curve = curve.plus(self._new_effect(new))
        return curve, exact_forecast(curve, rows) if rows.series else curve.with_noise(rows)

    def _new_effect(self, new: NewLevels) -> Extra:
        def variance(x: Floats, some: slice | Integers) -> Floats:
            roots = new.population.root_at(self.resolved.theta, x)
            return np.asarray(np.sum((new.values[some] @ roots) ** 2, axis=2))

        scales = tuple(name for names in new.population.scales for name in names)
        return Extra(new.values @ new.population.mean, 1.0 * (new.labels != ""), variance, scales)

    def joint_covariance(self, rows: Rows, noise: bool) -> Floats:
        solution = self.solution
        if noise and rows.series:
            joint = exact_joint_forecast(solution, rows)
        else:
            joint = solution.covariance(rows.phi)
        curve, observation = self._predictive(rows)
        for new in new_levels(self.resolved, rows):
            roots = new.population.root_at(self.resolved.theta, solution.rule.points)
            stacked = np.vstack(list(roots.mT * np.sqrt(solution.rule.weights)[:, None, None]))
            loadings = new.values @ np.linalg.qr(stacked, mode="r").T
            shared = loadings @ loadings.T
            joint[new.shared] += np.where(np.isinf(curve.sd), np.inf, shared)[new.shared]
        np.fill_diagonal(joint, (observation if noise else curve).sd ** 2)
        return joint

    @property
    def _log_integral(self) -> float:
        return self.solution.log_integral

    def _left_out(self, rows: Rows, groups: Sequence[Integers] | None) -> LeftOut:
        if groups is None:
            return LeftOut(*leave_one_out(self.solution, rows))
        elpd = leave_groups_out(self.solution, rows, list(groups))
        return LeftOut(elpd, np.full(len(groups), np.nan))
