"""A posterior that is known through draws of w and θ, which count equally.

Every answer is an average over the draws, and comes from the likelihood. Two answers borrow the
exact engine's algebra at each draw, so there the engines do not check each other: forecasts under
correlated noise, and the count of effective parameters.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesreg.common.arrays import Floats, Integers, Matrix, slices
from bayesreg.common.validation import whole
from bayesreg.exact.correlation.forecast import Neighbours
from bayesreg.exact.solvers.base import Components
from bayesreg.exact.solvers.blocked import BlockedSolver
from bayesreg.exact.summary.summary import Summary, summarise
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.loo import leave_groups_out, leave_rows_out
from bayesreg.posterior.marginals import CELLS, GaussianMixture, Linear, Marginals, of_draws
from bayesreg.posterior.predictive import Predictive
from bayesreg.specification.description import Description
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.priors.blocks import HorseshoeBlock, LaplaceBlock
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows

_COUNTED_DRAWS = 400  # Effective parameters take a factorisation for each draw.
_JOINT_DRAWS = 200  # The noise's covariance changes little between draws, so these few serve.


class DrawsPosterior(Posterior):
    """S draws, and the rows that they were fitted to."""

    rows: Rows
    pooled: dict[str, Floats]  # Arrays (S, ...).

    @property
    def kept_rows(self) -> Rows:
        return self.rows

    def linear(self, matrix: Matrix, offset: Floats | None = None) -> Linear:
        return Linear(self.pooled["w"], matrix, offset)

    def covariance(self) -> Floats:
        return _covariance(self.pooled["w"])

    def other_unknowns(self) -> Mapping[str, Marginals]:
        named = self.resolved.scalars(self.pooled)
        return {name: of_draws(values) for name, values in named.items()}

    @property
    def draw_count(self) -> int:
        return len(self.pooled["w"])

    def sample(
        self, count: int | None = None, columns: Integers | None = None, seed: int = 0
    ) -> dict[str, Floats]:
        rng = np.random.default_rng(whole(seed, "seed", 0))
        drawn = self.pooled | ({} if columns is None else {"w": self.pooled["w"][:, columns]})
        if count is None or count >= self.draw_count:
            return drawn
        chosen = rng.choice(self.draw_count, count, replace=False)
        return {name: values[chosen] for name, values in drawn.items()}

    def _predictive(self, rows: Rows) -> tuple[Marginals, Marginals]:
        observation = Predictive(self.resolved, rows, self.pooled)
        curve = observation.curve
        if not rows.series:
            return curve, observation
        return curve, self._forecast(rows, curve.values(slice(None)))[0]

    def _forecast(self, rows: Rows, eta: Floats) -> tuple[GaussianMixture, Neighbours]:
        """New observations in a series, which inherit part of their neighbours' residuals."""
        x, w = self.resolved.theta.unconstrained(self.pooled), self.pooled["w"]
        neighbours = Neighbours.of(self.resolved, self.rows, rows, x)
        means, variances = eta.copy(), np.empty_like(eta)
        for some in slices(len(eta), CELLS // len(neighbours.rows)):
            residuals = neighbours.rows.less_offset - neighbours.rows.curve(w[some])
            shift, variances[some] = neighbours.foresee(x[some], residuals[..., None])
            means[some] += shift[..., 0]
        return GaussianMixture(np.full(len(eta), 1 / len(eta)), means, variances), neighbours

    def joint_covariance(self, rows: Rows, noise: bool) -> Floats:
        each = Predictive(self.resolved, rows, self.pooled).jointly()
        if not noise:
            return _covariance(each.expected)
        if not rows.series:
            return _covariance(each.mean) + np.diag(each.variance.mean(axis=0))
        forecast, neighbours = self._forecast(rows, each.eta)
        few = self.resolved.theta.unconstrained(self.sample(_JOINT_DRAWS))
        batches = slices(len(few), CELLS // (len(neighbours.rows) * len(rows)))
        left = np.asarray(sum(neighbours.covariance(few[some]).sum(axis=0) for some in batches))
        # All the draws give the variances, and the few the correlations.
        scale = np.sqrt(forecast.variances.mean(axis=0) / np.maximum(np.diag(left), 1e-300))
        return np.asarray(_covariance(forecast.means) + scale * left * scale[:, None])

    def _left_out(self, rows: Rows, groups: Sequence[Integers] | None) -> Floats:
        if groups is None:
            return leave_rows_out(self.resolved, rows, self.pooled)
        return leave_groups_out(self.resolved, rows, self.pooled, groups)


@dataclass(frozen=True, eq=False, repr=False)
class McmcPosterior(DrawsPosterior):
    """Markov chains, with the sampler's record of how they ran."""

    description: Description
    design: AnyDesign
    resolved: ResolvedModel
    rows: Rows
    unknowns: dict[str, Floats]  # Arrays (chain, draw, ...).
    # Arrays (chain, draw) under ArviZ's names: diverging, energy, lp, n_steps, step_size,
    # tree_depth, reached_max_treedepth and acceptance_rate.
    sampler_stats: dict[str, Any]
    # JSON values: sampler, seed, tune, target_accept, and the seconds after the rows' summary.
    sampler_settings: dict[str, Any]

    def __post_init__(self) -> None:
        for values in self.unknowns.values():
            values.flags.writeable = False

    @cached_property
    def pooled(self) -> dict[str, Floats]:  # type: ignore[override]
        """The chains end to end, (S, ...)."""
        return {k: x.reshape(len(x) * x.shape[1], *x.shape[2:]) for k, x in self.unknowns.items()}

    @cached_property
    def row_summary(self) -> Summary:  # type: ignore[override]
        return summarise(self.rows, keep_rows=not self.resolved.is_gaussian)

    def effective_parameters(self, columns: Integers) -> Marginals | None:
        resolved = self.resolved
        sparse = any(isinstance(block, LaplaceBlock | HorseshoeBlock) for block in resolved.blocks)
        if sparse or not resolved.is_gaussian:
            return None
        x = resolved.theta.unconstrained(self.sample(_COUNTED_DRAWS))
        parts = Components(BlockedSolver(self.row_summary, resolved), x, np.ones(len(x)))
        return of_draws(parts.effective_parameters(columns))

    @property
    def title(self) -> str:
        chains, draws = self.sampler_stats["diverging"].shape
        divergent = int(self.sampler_stats["diverging"].sum())
        return f"{chains} × {draws:,} draws{f' ({divergent:,} divergent)' if divergent else ''}"


def _covariance(values: Floats) -> Floats:
    return np.atleast_2d(np.cov(values, rowvar=False, ddof=0))
