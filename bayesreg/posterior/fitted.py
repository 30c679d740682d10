"""The three posteriors that `fit` gives. Each rests on a summary, and knows its own error."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property
from textwrap import wrap
from typing import Any, ClassVar

import numpy as np

from bayesreg.common.arrays import Floats, Integers, Matrix
from bayesreg.common.validation import positive, whole
from bayesreg.errors import IntegrationWarning, UnsettledIntegral, warn
from bayesreg.exact.correlation.forecast import Forecast
from bayesreg.exact.integration.rule import HyperparameterMarginal, Rule
from bayesreg.exact.leave_out import leave_groups_out, leave_one_out
from bayesreg.exact.mixture import Extra, Mixture
from bayesreg.exact.propagation.passes import Streamed, as_gaussian
from bayesreg.exact.propagation.solution import WeightedSolution, propagate
from bayesreg.exact.solution import Solution, solve
from bayesreg.exact.summary.summary import Summary
from bayesreg.posterior.draws import DrawsPosterior
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import GaussianMixture, Marginals, of_draws, of_weighted
from bayesreg.posterior.predictive import NewLevels, new_levels
from bayesreg.specification.description import Description, is_gaussian, resolve_priors
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows

TOLERANCE = 0.05
"""The largest `integration_error` that a fit accepts by default, in posterior sds."""

_DRAWS = 20_000  # Of a streamed fit.
_COUNTED_DRAWS = 100  # Effective parameters take a factorisation for each draw.
_REMEDY = (
    "This happens when the rows say little about many unknowns, when a prior has a very heavy "
    "tail, or when two quite different curves fit. Use sample in place of fit, state HalfNormal "
    "priors on the sds, or simplify the model: leave out a term, or write || for a group's |."
)


def checked_tolerance(tolerance: object) -> float:
    return math.inf if tolerance == math.inf else positive(tolerance, "tolerance")


@dataclass(frozen=True, eq=False, repr=False)
class FittedPosterior(Posterior):
    """A model and a summary of its rows. It is solved when first asked, so updates stay cheap."""

    description: Description
    design: AnyDesign
    row_summary: Summary
    stored_model: ResolvedModel | None = None  # Without it, the rows settle the default priors.
    _: KW_ONLY
    forget: float | None = None
    batches: tuple[int, ...] = ()  # A digest of each. It is empty until an update or a merge.
    files: tuple[int, ...] = ()  # A digest of each.
    streamed: Streamed | None = None  # What passes over the rows left, in place of the rows.
    tolerance: float | None = TOLERANCE  # None for a saved fit, which always opens.
    how: ClassVar[str]  # The method, in words.

    @cached_property
    def resolved(self) -> ResolvedModel:  # type: ignore[override]
        moments = self.row_summary.moments
        return self.stored_model or resolve_priors(self.description, self.design, moments)

    @property
    @abstractmethod
    def integral(self) -> Rule | WeightedSolution:
        """That of the joint density over the unknowns, with its error."""

    def accept(self, error: float, converged: bool) -> None:
        """Refuse an integral whose error is past the tolerance, and warn of one that fell short."""
        size = f"an estimated error of {error:.2g} posterior sds"
        unsettled = "The numerical integration did not settle: the means and sds have " + (
            size if error < math.inf else "an error that is too uncertain to estimate"
        )
        if self.tolerance is not None and not error <= self.tolerance:
            how = "state it with tolerance=" if error < math.inf else "write tolerance=math.inf"
            raise UnsettledIntegral(
                f"{unsettled}, and the limit is {self.tolerance:g}. {_REMEDY} To accept a larger "
                f"error, {how}."
            )
        if not converged:
            warn(f"{unsettled}. {_REMEDY}", IntegrationWarning)

    @property
    def method(self) -> list[str]:
        size = "below 0.0001" if self.integral.error < 1e-4 else f"{self.integral.error:.1g}"
        doubt = "" if self.integral.converged else ", and it did not settle"
        return wrap(f"{self.how} (estimated error {size} posterior sd{doubt}).", 96)

    @property
    def log_evidence(self) -> float:
        return self.integral.log_integral if self.resolved.proper and not self.forget else math.nan

    def solve(self) -> Rule | WeightedSolution:
        """Integrate now, so that any refusal comes now."""
        return self.integral

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


class ExactPosterior(FittedPosterior):
    """Of a Gaussian model: a Gaussian in w for each θ, mixed over θ."""

    draw_count = 4_000

    @cached_property
    def solution(self) -> Solution:
        solution = solve(self.row_summary, self.resolved)
        self.accept(solution.rule.error, solution.rule.converged)
        return solution

    @property
    def integral(self) -> Rule:
        return self.solution.rule

    @property
    def how(self) -> str:  # type: ignore[override]
        names = self.resolved.theta.names
        subject = names[0] if len(names) == 1 else f"the {len(names)} hyperparameters"
        how = f"The coefficients are in closed form given {subject}, integrated out numerically by "
        return how + ("quadrature" if self.integral.deterministic else "importance sampling")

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
        return self.solution.covariance(self.resolved.unit_rows)

    def other_unknowns(self) -> Mapping[str, HyperparameterMarginal]:
        return self.solution.hyperparameters

    def effective_parameters(self, columns: Integers) -> Marginals:
        return of_weighted(*self.solution.effective_parameters(columns))

    def sample(
        self, count: int | None = None, columns: Integers | None = None, seed: int = 0
    ) -> dict[str, Floats]:
        rng = np.random.default_rng(whole(seed, "seed", 0))
        return self.solution.draw(count or self.draw_count, rng, columns)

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


class WeightedPosterior(FittedPosterior, DrawsPosterior):
    """Of any other model, as seeded and independent draws. Its summary keeps the rows."""

    how = "Draws from a Gaussian approximation were weighted by the true density"

    @cached_property
    def solution(self) -> WeightedSolution:
        solution = propagate(self.row_summary, self.resolved)
        self.accept(solution.error, solution.converged)
        return solution

    @property
    def integral(self) -> WeightedSolution:
        return self.solution

    @property
    def rows(self) -> Rows:  # type: ignore[override]
        return self.row_summary.as_cells().rows

    @cached_property
    def pooled(self) -> dict[str, Floats]:  # type: ignore[override]
        for values in self.solution.draws.values():
            values.flags.writeable = False
        return dict(self.solution.draws)

    def other_unknowns(self) -> Mapping[str, Marginals]:
        """The integrator knows θ better than the draws do, but a reported cutpoint involves w."""
        cutpoints = self.resolved.cutpoints.names if self.resolved.cutpoints else ()
        known = self.solution.hyperparameters
        return {
            name: drawn if name in cutpoints else known.get(name, drawn)
            for name, drawn in super().other_unknowns().items()
        }

    def effective_parameters(self, columns: Integers) -> Marginals:
        first = {name: values[:_COUNTED_DRAWS] for name, values in self.pooled.items()}
        x = self.resolved.theta.unconstrained(first)
        return of_draws(self.solution.approximation.effective_parameters(x, columns))


class StreamedPosterior(FittedPosterior, DrawsPosterior):
    """Of so many rows that their Gaussian stand-ins give the posterior, to a measured error."""

    streamed: Streamed
    kept_rows = None  # type: ignore[assignment]
    how = "A Gaussian approximation was measured against the true density"

    @cached_property
    def solution(self) -> Solution:
        return as_gaussian(self.streamed.stand_ins, self.resolved)

    @cached_property
    def integral(self) -> Rule:
        rule, correction = self.solution.rule, self.streamed.log_correction
        error = math.hypot(self.streamed.error, rule.error, _DRAWS**-0.5)
        self.accept(error, rule.converged)
        return replace(rule, log_integral=rule.log_integral + correction, error=error)

    @cached_property
    def pooled(self) -> dict[str, Floats]:  # type: ignore[override]
        return self.solution.draw(_DRAWS, np.random.default_rng(0))

    def effective_parameters(self, columns: Integers) -> Marginals:
        return of_weighted(*self.solution.effective_parameters(columns))


def kind_of(model: Description, streamed: Streamed | None = None) -> type[FittedPosterior]:
    other = StreamedPosterior if streamed else WeightedPosterior
    return ExactPosterior if is_gaussian(model) else other
