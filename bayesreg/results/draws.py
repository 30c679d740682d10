"""The posterior as NUTS sampled it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from scipy.sparse import csr_array, hstack

from bayesreg.common.arrays import Flags, Floats, Integers, Matrix
from bayesreg.common.factor import triangle
from bayesreg.errors import BayesregError
from bayesreg.exact.correlation.neighbours import Neighbours
from bayesreg.exact.solvers.blocked import BlockedSolver
from bayesreg.exact.solvers.components import Components
from bayesreg.exact.summary.summary import summarise
from bayesreg.questions.marginals import Marginals
from bayesreg.questions.residuals import residuals_of
from bayesreg.results.empirical import Empirical, SampledMixture, of_draws, pieces
from bayesreg.results.explained import explained_shares
from bayesreg.results.forecasts import (
    each_given_the_others,
    sampled_forecast,
    sampled_joint_forecast,
)
from bayesreg.results.groups import NewLevels, new_levels, rows_by_level
from bayesreg.results.inference_data import to_tree
from bayesreg.results.loo import Loo
from bayesreg.results.psis import group_log_likelihoods, leave_one_out
from bayesreg.results.result import Result
from bayesreg.specification.description import Description
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.design.table import Design
from bayesreg.specification.likelihoods import Observations
from bayesreg.specification.moments import Moments
from bayesreg.specification.priors.blocks import HorseshoeBlock, LaplaceBlock
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows
from bayesreg.specification.simulate import observation_model, scalars
from bayesreg.tables.dataset import known_data
from bayesreg.tables.sources import open_following

_COUNTED_DRAWS = 400  # Effective parameters take a factorisation for each draw.


@dataclass(frozen=True, eq=False, repr=False)
class Draws(Result):
    """Draws from the posterior, as `Model.sample` returns them.

    Every answer is an average over the draws, so it has Monte Carlo error, but asking twice gives
    the same numbers. The draws keep their rows: `loo` and `to_arviz` need no data.

    >>> import bayesreg as br
    >>> model = br.Model("y ~ 1", prior=br.Flat(), noise=br.Known(sd=2))
    >>> model.sample({"y": [1, 2, 4, 5]}, seed=1).mean.round().to_dict()
    {'Intercept': 3.0}
    """

    __public__ = ("seed",)

    description: Description
    design: AnyDesign
    resolved_priors: ResolvedModel
    rows: Rows
    # Arrays (chain, draw, ...), named as in `priors.simulate`: w, sigma, and so on.
    unknowns: dict[str, Floats]
    # Arrays (chain, draw) under ArviZ's names: diverging, energy, lp, n_steps, step_size,
    # tree_depth, reached_max_treedepth and acceptance_rate.
    sampler_stats: dict[str, Any]
    # Plain values: sampler, seed, tune, target_accept, and the seconds after the rows' summary.
    sampler_settings: dict[str, Any]

    def __post_init__(self) -> None:
        for values in (*self.unknowns.values(), *self.sampler_stats.values()):
            values.flags.writeable = False

    @property
    def seed(self) -> int:
        """Passing this to `sample`, with the same other arguments, repeats these draws."""
        return int(self.sampler_settings["seed"])

    @property
    def rows_used(self) -> int:
        return len(self.rows)

    @property
    def rows_dropped(self) -> int:
        return self.rows.dropped

    @property
    def correlated_rows(self) -> Rows | None:
        return self.rows if self.resolved_priors.noise.correlation else None

    def loo(
        self,
        data: Any = None,
        target: Any = None,
        *,
        weights: Any = None,
        leave_out: str | None = None,
    ) -> Loo:
        """Leave-one-out cross-validation, by Pareto-smoothed importance sampling.

        Rows with `pareto_k` above 0.7 are unreliable. Any data given must be the sampled rows.
        `leave_out="g"` leaves out all the rows of one level of g at a time.
        """
        if leave_out is not None and data is not None and isinstance(self.design, Design):
            data = open_following(self.design.conventions, data)
        self.check_rows(data, target, weights)
        if leave_out is not None:
            return self._leave_groups_out(leave_out, data)
        parts = []
        for target, each in each_given_the_others(self.resolved_priors, self.rows, self.pooled):
            parts.append(leave_one_out(each.log_likelihood(target), each.cdf(target)))
        elpd, pit, k = (pd.Series(values, self.rows.index) for values in np.hstack(parts))
        columns, correlated = (elpd.rename("elpd"), pit.rename("pit")), self.rows.series is not None
        return Loo(*columns, self.from_data, pareto_k=k.rename("k"), correlated=correlated)

    def _leave_groups_out(self, name: str, data: Any) -> Loo:
        levels = rows_by_level(self.design, self.rows, name, data)
        each = group_log_likelihoods(self.resolved_priors, self.rows, self.pooled, levels.values())
        index = pd.Index(list(levels), name=name)
        elpd, pit, k = np.hstack(
            [leave_one_out(x[:, None], np.full((len(x), 1), np.nan)) for x in each]
        )
        columns = pd.Series(elpd, index, name="elpd"), pd.Series(pit, index, name="pit")
        return Loo(*columns, self.from_data, pareto_k=pd.Series(k, index, name="k"), leave_out=name)

    def residuals(
        self, data: Any = None, target: Any = None, *, weights: Any = None, whitened: bool = False
    ) -> pd.Series:
        """As `Fit.residuals`. Without data, there is one for each row that was sampled."""
        if data is not None:
            return super().residuals(data, target, weights=weights, whitened=whitened)
        return pd.Series(residuals_of(self, self.rows, whitened), self.rows.index, name="residual")

    def to_arviz(self, data: Any = None, target: Any = None, *, weights: Any = None) -> Any:
        """An `xarray.DataTree` for ArviZ, with `w` along `term` and the response `t` along `row`.

        It has the sampler's statistics, the posterior predictive and the log-likelihood, and the
        prior's groups if that is proper. Any data given must be the sampled rows.
        """
        self.check_rows(data, target, weights)
        drawn = self.unknowns, self.sampler_stats, self.seed
        return to_tree(self.resolved_priors, self.rows, *drawn, inputs=self.design.numeric_inputs)

    def check_rows(self, data: Any, target: Any, weights: Any) -> None:
        if data is None:
            return
        given, held = known_data(self.design, data, target, weights).rows(), self.rows
        if len(given) == len(held):
            ours, theirs = _table(held), _table(given)
            if np.allclose(theirs, ours, rtol=0, atol=1e-12 * np.abs(ours).max(axis=0, initial=0)):
                return
        raise BayesregError(
            f"These {len(given):,} rows are not the {len(held):,} that were sampled, in their "
            "order. Draws keep their rows, so leave the data out."
        )

    @cached_property
    def pooled(self) -> dict[str, Floats]:
        """The chains end to end, (S, ...)."""
        return {name: x.reshape(-1, *x.shape[2:]) for name, x in self.unknowns.items()}

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        chosen = rng.permutation(self.draw_count)[:count]
        return {name: values[chosen] for name, values in self.pooled.items()}

    @property
    def draw_count(self) -> int:
        return len(self.pooled["w"])

    @property
    def _title(self) -> str:
        chains, draws = self.sampler_stats["diverging"].shape
        divergent = int(self.sampler_stats["diverging"].sum())
        return f"{chains} × {draws:,} draws{f' ({divergent:,} divergent)' if divergent else ''}"

    @cached_property
    def input_range(self) -> tuple[Floats, Floats]:
        inputs = self.rows.inputs
        return inputs.min(axis=0, initial=np.inf), inputs.max(axis=0, initial=-np.inf)

    @property
    def input_means(self) -> Floats | None:
        return self.rows.inputs.mean(axis=0) if self.rows_used else None

    @cached_property
    def two_valued(self) -> Flags:
        (low, high), inputs = self.input_range, self.rows.inputs
        return np.asarray(((inputs == low) | (inputs == high)).all(axis=0))

    @property
    def weighted(self) -> bool:
        return self.rows.weights is not None and bool((self.rows.weights != 1).any())

    @cached_property
    def plain_factor(self) -> Floats:
        return triangle(self.rows.plain) if self.rows_used else self.rows.plain

    @cached_property
    def plain_means(self) -> Floats:
        return Moments.of(self.rows).mean[:-1]

    def sample_of(self, columns: Integers, seed: int) -> dict[str, Floats]:
        return self.pooled | {"w": self.pooled["w"][:, columns]}

    def linear(self, matrix: Matrix) -> Marginals:
        return Empirical(self.pooled["w"], matrix)

    def other_unknowns(self) -> Mapping[str, Marginals]:
        named = scalars(self.resolved_priors, self.pooled)
        return {name: of_draws(values) for name, values in named.items()}

    def effective_parameters(self, columns: Integers) -> Marginals | None:
        resolved = self.resolved_priors
        sparse = any(isinstance(block, LaplaceBlock | HorseshoeBlock) for block in resolved.blocks)
        if sparse or not resolved.is_gaussian:
            return None
        x = resolved.theta.unconstrained(self.draw(_COUNTED_DRAWS, np.random.default_rng(0)))
        return of_draws(Components(self._solver, x, np.ones(len(x))).effective_parameters(columns))

    @cached_property
    def _solver(self) -> BlockedSolver:
        return BlockedSolver(summarise(self.rows), self.resolved_priors)

    @property
    def _theta_draws(self) -> dict[str, Floats]:
        return self.pooled

    def _predictive(self, rows: Rows) -> tuple[Marginals, Marginals]:
        curve = self._curve(rows)
        if rows.series:
            neighbours = Neighbours.of(self.resolved_priors, self.rows, rows, self.pooled)
            return curve, sampled_forecast(neighbours, self.pooled, curve.values(slice(None)))

        def components(some: slice) -> Observations:
            these = rows.take(some).without_offset()
            each = observation_model(self.resolved_priors, these, self.pooled)
            return replace(each, eta=curve.values(some)) if rows.unseen else each

        return curve, SampledMixture(curve, self._noise_variance(rows), components)

    def _curve(self, rows: Rows) -> Empirical:
        """wᵀφ, where a group's new levels have one more set of effects between them."""
        draws, matrix = self.pooled["w"], rows.phi
        for new in new_levels(self.resolved_priors, rows):
            draws = np.c_[draws, self._new_effects(new)]
            matrix = hstack([matrix, csr_array(new.values)], format="csr")
        return Empirical(draws, matrix)

    def _unit_variances(self, rows: Rows) -> Iterator[Floats]:
        """The noise variance at weight 1, (S, k), piece by piece; (S, 1) once if it is constant."""
        unweighted = replace(rows, weights=None)
        for some in (
            pieces(len(rows), self.draw_count) if self.resolved_priors.noise.varying else [slice(1)]
        ):
            yield observation_model(
                self.resolved_priors, unweighted.take(some), self.pooled
            ).variance

    def _noise_variance(self, rows: Rows) -> Floats:
        unit = np.hstack([part.mean(axis=0) for part in self._unit_variances(rows)])
        return unit / (np.ones(len(rows)) if rows.weights is None else rows.weights)

    def _new_effects(self, new: NewLevels) -> Floats:
        """Draws (S, K) of one new level's effects."""
        # Normal scores in a fixed order stand in for random ones.
        scores = special.ndtri((np.arange(self.draw_count) + 0.5) / self.draw_count)
        rng = np.random.default_rng(new.term.start)
        shuffled = np.column_stack([rng.permutation(scores) for _ in new.term.effects])
        effects = (new.population.root(self.pooled) @ shuffled[:, :, None])[:, :, 0]
        return np.asarray(new.population.mean + effects - effects.mean(axis=0))

    def _covariance(self) -> Floats:
        return _covariance(self.pooled["w"])

    def joint_covariance(self, rows: Rows, noise: bool) -> Floats:
        curve = self._curve(rows).values(slice(None))
        if noise and rows.series:
            neighbours = Neighbours.of(self.resolved_priors, self.rows, rows, self.pooled)
            joint = sampled_joint_forecast(neighbours, self.pooled, curve)
        else:
            joint = _covariance(curve)
        for new in new_levels(self.resolved_priors, rows):
            # Those draws gave all new levels the same effects, but different ones are independent.
            joint -= ~new.shared * (new.values @ _covariance(self._new_effects(new)) @ new.values.T)
        if noise and not rows.series:
            joint[np.diag_indices(len(rows))] += self._noise_variance(rows)
        return joint

    def _r2_draws(self, groups: bool) -> Floats:
        summary, plain = summarise(self.rows), self.design.layout.plain
        return explained_shares(
            self.resolved_priors, summary, self.pooled, None if groups else plain
        )


def _covariance(values: Floats) -> Floats:
    centred = values - values.mean(axis=0)
    return centred.T @ centred / len(values)


def _table(rows: Rows) -> Floats:
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    noise = [] if rows.noise_phi is None else [rows.noise_phi]
    groups = [np.column_stack([group.codes, group.values]) for group in rows.groups]
    return np.column_stack([rows.plain, rows.less_offset, weights, *noise, *groups])
