"""The exact engine's posterior: a Gaussian in w for each θ, mixed over θ."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import eye_array

from bayesreg.common.arrays import Floats, Integers, Matrix
from bayesreg.errors import BayesregError
from bayesreg.exact.integration.rule import HyperparameterMarginal
from bayesreg.exact.leave_groups_out import leave_groups_out
from bayesreg.exact.leave_one_out import leave_one_out
from bayesreg.exact.mixture import Extra, Mixture
from bayesreg.exact.posterior import Posterior as Solution
from bayesreg.exact.posterior import solve
from bayesreg.exact.summary.summary import Summary, summarise
from bayesreg.posterior.accuracy import TOLERANCE, method_lines, within_tolerance
from bayesreg.posterior.empirical import of_draws
from bayesreg.posterior.forecasts import exact_forecast, exact_joint_forecast
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.loo import LeftOut
from bayesreg.posterior.marginals import Marginals, Shifted
from bayesreg.posterior.new_levels import NewLevels, new_levels
from bayesreg.specification.description import Description
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows
from bayesreg.tables.dataset import known_data

_DRAWS = 4_000


@dataclass(frozen=True, eq=False, repr=False)
class ExactPosterior(Posterior):
    """A model and a summary of its rows. It is solved when first asked, so updates stay cheap."""

    description: Description
    design: AnyDesign
    row_summary: Summary
    stored_model: ResolvedModel | None = None  # Without it, the rows settle the default priors.
    _: KW_ONLY
    forget: float | None = None
    batches: tuple[int, ...] = ()  # A digest of each. It is empty until an update or a merge.
    files: tuple[int, ...] = ()  # A digest of each.
    tolerance: float | None = TOLERANCE  # None for a saved fit, which always opens.

    @cached_property
    def resolved(self) -> ResolvedModel:  # type: ignore[override]
        summary = self.row_summary
        return self.stored_model or self.description.resolve_priors(
            self.design, summary.moments, summary.noise_inputs
        )

    @cached_property
    def solution(self) -> Solution:
        return within_tolerance(solve(self.row_summary, self.resolved), self.tolerance)

    def resolve(self) -> ResolvedModel:
        """Settle the priors now, so that any refusal comes now."""
        return self.resolved

    def solve(self) -> Solution:
        """Integrate over θ now, so that any refusal comes now."""
        return self.solution

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def kept_rows(self) -> Rows | None:
        return self.row_summary.as_cells().rows if self.resolved.noise.correlation else None

    def fitted_rows(self, data: Any, target: Any = None, weights: Any = None) -> Rows:
        if data is None:
            raise BayesregError(
                "An exact fit does not keep its rows. Pass the data that it fitted."
            )
        rows, count = known_data(self.design, data, target, weights).rows(), self.row_summary.rows
        if not self.row_summary.matches(summarise(rows)):
            counts = f"there are {len(rows):,}, not {count:,}"
            cause = "their values differ" if len(rows) == count else counts
            raise BayesregError(
                f"These are not the rows that were fitted: {cause}. "
                "Pass all the fitted rows, those of any updates included."
            )
        if (kept := self.kept_rows) is not None and not _same_places(kept, rows):
            raise BayesregError(
                "These are not the rows that were fitted: their order or their times differ, "
                "which matters to correlated noise. Pass them as they were fitted."
            )
        return rows

    @property
    def title(self) -> str:
        return "Exact posterior" + (f", forgetting at {self.forget:g}," if self.forget else "")

    @property
    def method(self) -> list[str]:
        return method_lines(self.solution)

    def linear(self, matrix: Matrix) -> Mixture:
        return Mixture(self.solution, matrix)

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

    def draw_in_batches(self, count: int, rng: np.random.Generator) -> Iterator[dict[str, Floats]]:
        for _, x, w in self.solution.draw_in_batches(count, rng):
            yield {"w": w} | self.resolved.theta.named(x)

    @cached_property
    def theta_draws(self) -> dict[str, Floats]:
        return self.resolved.theta.named(self.solution.rule.draw(_DRAWS, np.random.default_rng(0)))

    def _predictive(self, rows: Rows) -> tuple[Marginals, Marginals]:
        curve = self.linear(rows.phi)
        for new in new_levels(self.resolved, rows):
            curve = curve.plus(self._new_effect(new))
        observation = exact_forecast(curve, rows) if rows.series else curve.with_noise(rows)
        if rows.offset is None:
            return curve, observation
        return Shifted(curve, rows.offset), Shifted(observation, rows.offset)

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
            roots = new.population.root_at(self.resolved.theta, solution.points)
            stacked = np.vstack(list(roots.mT * np.sqrt(solution.weights)[:, None, None]))
            loadings = new.values @ np.linalg.qr(stacked, mode="r").T
            shared = loadings @ loadings.T
            joint[new.shared] += np.where(np.isinf(curve.sd), np.inf, shared)[new.shared]
        np.fill_diagonal(joint, (observation if noise else curve).sd ** 2)
        return joint

    @property
    def log_evidence(self) -> float:
        return self.solution.log_integral if self.resolved.proper and not self.forget else np.nan

    def _leave_rows_out(self, rows: Rows) -> LeftOut:
        return LeftOut(*leave_one_out(self.solution, rows))

    def _leave_groups_out(self, rows: Rows, groups: Sequence[Integers]) -> LeftOut:
        elpd = leave_groups_out(self.solution, rows, list(groups))
        return LeftOut(elpd, np.full(len(groups), np.nan))


def _same_places(kept: Rows, given: Rows) -> bool:
    """Whether each response lies at the same place in both, whatever the order of the rows."""
    tables = []
    for rows in (kept, given):
        assert rows.series is not None
        table = np.column_stack([rows.less_offset, rows.series.places, rows.series.codes])
        tables.append(table[np.lexsort(table.T)])
    return np.allclose(tables[0], tables[1], rtol=1e-12, atol=0)
