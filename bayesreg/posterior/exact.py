"""The posterior of a Gaussian model: a Gaussian in w for each θ, mixed over θ."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from scipy.sparse import eye_array

from bayesreg.common.arrays import Floats, Integers, Matrix
from bayesreg.exact.correlation.forecast import Forecast
from bayesreg.exact.integration.rule import HyperparameterMarginal
from bayesreg.exact.leave_out import leave_groups_out, leave_one_out
from bayesreg.exact.mixture import Extra, Mixture
from bayesreg.exact.solution import Solution, solve
from bayesreg.posterior.empirical import of_weighted
from bayesreg.posterior.fitted import FittedPosterior, Integral
from bayesreg.posterior.marginals import GaussianMixture, Marginals
from bayesreg.posterior.predictive import NewLevels, new_levels
from bayesreg.specification.rows import Rows


class ExactPosterior(FittedPosterior):
    draw_count = 4_000

    @cached_property
    def solution(self) -> Solution:
        solution = solve(self.row_summary, self.resolved)
        self.accept(solution.rule.error, solution.rule.converged)
        return solution

    @property
    def integral(self) -> Integral:
        rule, names = self.solution.rule, self.resolved.theta.names
        subject = names[0] if len(names) == 1 else f"the {len(names)} hyperparameters"
        how = f"The coefficients are in closed form given {subject}, integrated out numerically by "
        how += "quadrature" if rule.deterministic else "importance sampling"
        return Integral(rule.log_integral, rule.error, rule.converged, how)

    @property
    def kept_rows(self) -> Rows | None:
        return self.row_summary.as_cells().rows if self.resolved.noise.correlation else None

    @property
    def title(self) -> str:
        return "Exact posterior" + (f", forgetting at {self.forget:g}," if self.forget else "")

    @property
    def method(self) -> list[str]:
        return super().method if self.resolved.theta.names else ["All of this is in closed form."]

    def linear(self, matrix: Matrix, offset: Floats | None = None) -> Mixture:
        return Mixture(self.solution, matrix, offset)

    def coefficients(self, columns: Integers | slice = slice(None)) -> Mixture:
        return Mixture.of_coefficients(self.solution, columns)

    def covariance(self) -> Floats:
        return self.solution.covariance(eye_array(len(self.names), format="csr"))

    def other_unknowns(self) -> Mapping[str, HyperparameterMarginal]:
        return self.solution.hyperparameters

    def effective_parameters(self, columns: Integers) -> Marginals:
        return of_weighted(*self.solution.effective_parameters(columns))

    def draw(
        self, count: int, rng: np.random.Generator, columns: Integers | None = None
    ) -> dict[str, Floats]:
        return self.solution.draw(count, rng, columns)

    @cached_property
    def theta_draws(self) -> dict[str, Floats]:
        """These take no work on w."""
        x = self.solution.rule.draw(self.draw_count, np.random.default_rng(0))
        return self.resolved.theta.named(x)

    def _predictive(self, rows: Rows) -> tuple[Marginals, Marginals]:
        levels = list(new_levels(self.resolved, rows))
        shifts = sum((new.values @ new.population.mean for new in levels), np.zeros(len(rows)))
        effects = tuple(map(self._new_effect, levels))
        curve = Mixture(self.solution, rows.phi, rows.with_offset(shifts), effects)
        observation = curve.with_noise(rows)
        if not rows.series:
            return curve, observation
        forecast = Forecast.of(self.solution, rows)
        parts, (means, variances, noise) = forecast.parts, forecast.moments()
        moments = curve.with_extras(parts, means, variances + noise, slice(None))
        return curve, GaussianMixture(parts.weights, *moments, observation.tail_index(below=3))

    def _new_effect(self, new: NewLevels) -> Extra:
        def variance(x: Floats, some: slice | Integers) -> Floats:
            roots = new.population.root_at(self.resolved.theta, x)
            return np.asarray(np.sum((new.values[some] @ roots) ** 2, axis=2))

        scales = tuple(name for names in new.population.scales for name in names)
        return Extra(1.0 * (new.labels != ""), variance, scales)

    def joint_covariance(self, rows: Rows, noise: bool) -> Floats:
        solution = self.solution
        joint = self._forecast(rows) if noise and rows.series else solution.covariance(rows.phi)
        curve, observation = self._predictive(rows)
        for new in new_levels(self.resolved, rows):
            roots = new.population.root_at(self.resolved.theta, solution.rule.points)
            stacked = np.vstack(list(roots.mT * np.sqrt(solution.rule.weights)[:, None, None]))
            loadings = new.values @ np.linalg.qr(stacked, mode="r").T
            shared = loadings @ loadings.T
            joint[new.shared] += np.where(np.isinf(curve.sd), np.inf, shared)[new.shared]
        np.fill_diagonal(joint, (observation if noise else curve).sd ** 2)
        return joint

    def _forecast(self, rows: Rows) -> Floats:
        """The covariance of new observations in a series, apart from the effects of new levels."""
        forecast = Forecast.of(self.solution, rows, jointly=True)
        weights, total = forecast.parts.weights, np.zeros((len(rows), len(rows)))
        means = np.empty((len(weights), len(rows)))
        for point, means[point], covariance in forecast.joint():
            total += weights[point] * covariance
        return total + np.cov(means, rowvar=False, ddof=0, aweights=weights)

    def _left_out(self, rows: Rows, groups: Sequence[Integers] | None) -> Floats:
        if groups is None:
            return leave_one_out(self.solution, rows)
        return np.array([leave_groups_out(self.solution, rows, groups), [np.nan] * len(groups)])
