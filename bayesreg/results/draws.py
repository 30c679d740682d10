"""The posterior as NUTS sampled it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.answers.marginals import Marginals
from bayesreg.classical.factor import triangle
from bayesreg.common.arrays import Floats, Integers, Labels
from bayesreg.errors import BayesregError
from bayesreg.results.empirical import Empirical, SampledMixture, pieces
from bayesreg.results.inference_data import to_tree
from bayesreg.results.psis import leave_one_out
from bayesreg.results.result import Loo, Result
from bayesreg.specification.description import Description
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.priors.resolved import Priors
from bayesreg.specification.priors.simulate import (
    Observations,
    observation_model,
    scalars,
    sigma_of,
)
from bayesreg.specification.rows import Rows
from bayesreg.tables.dataset import known_data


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

    description: Description
    design: AnyDesign
    resolved_priors: Priors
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

    def loo(self, data: Any = None, target: Any = None, *, weights: Any = None) -> Loo:
        """Leave-one-out cross-validation, by Pareto-smoothed importance sampling.

        Rows with `pareto_k` above 0.7 are unreliable. Any data given must be the sampled rows.
        """
        self.check_rows(data, target, weights)
        parts = []
        for some in pieces(self.rows_used, self.draw_count):
            rows = self.rows.take(some)
            each = observation_model(self.resolved_priors, rows, self.pooled)
            parts.append(leave_one_out(each.log_likelihood(rows.target), each.cdf(rows.target)))
        elpd, pit, k = (pd.Series(values, self.rows.index) for values in np.hstack(parts))
        return Loo(elpd.rename("elpd"), pit.rename("pit"), self.from_data, pareto_k=k.rename("k"))

    def to_arviz(self, data: Any = None, target: Any = None, *, weights: Any = None) -> Any:
        """An `xarray.DataTree` for ArviZ, with `w` along `term` and the response `t` along `row`.

        It has the sampler's statistics, the posterior predictive and the log-likelihood, and the
        prior's groups if that is proper. Any data given must be the sampled rows.
        """
        self.check_rows(data, target, weights)
        return to_tree(
            self.resolved_priors, self.rows, self.unknowns, self.sampler_stats, self.seed
        )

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
    def plain_factor(self) -> Floats:
        return triangle(self.rows.plain) if self.rows_used else self.rows.plain

    def sample_of(self, columns: Integers, seed: int) -> dict[str, Floats]:
        return self.pooled | {"w": self.pooled["w"][:, columns]}

    def linear(self, matrix: Floats) -> Marginals:
        return Empirical(self.pooled["w"], matrix)

    def other_unknowns(self) -> Mapping[str, Marginals]:
        named = scalars(self.resolved_priors, self.pooled)
        return {name: Empirical(values[:, None], np.eye(1)) for name, values in named.items()}

    def predictive(self, rows: Rows) -> tuple[Marginals, Marginals]:
        curve = self._curve(rows)

        def components(some: slice) -> Observations:
            each = observation_model(self.resolved_priors, rows.take(some), self.pooled)
            return replace(each, location=curve.values(some)) if rows.unseen else each

        return curve, SampledMixture(curve, self._noise_variance(rows), components)

    def _curve(self, rows: Rows) -> Empirical:
        """wᵀφ, where a group's unseen levels have one more weight between them."""
        draws, matrix = self.pooled["w"], rows.phi
        for levels, effect in self._new_levels(rows):
            draws, matrix = np.c_[draws, effect], np.c_[matrix, levels != ""]
        return Empirical(draws, matrix)

    def _unit_variances(self, rows: Rows) -> Iterator[Floats]:
        """The noise variance at weight 1, (S, k), piece by piece; (S, 1) once if it is constant."""
        unweighted = replace(rows, weights=None)
        for some in (
            pieces(len(rows), self.draw_count) if self.resolved_priors.noise.curve else [slice(1)]
        ):
            yield observation_model(
                self.resolved_priors, unweighted.take(some), self.pooled
            ).variance

    def _noise_variance(self, rows: Rows) -> Floats:
        unit = np.hstack([part.mean(axis=0) for part in self._unit_variances(rows)])
        return unit / (np.ones(len(rows)) if rows.weights is None else rows.weights)

    def _new_levels(self, rows: Rows) -> Iterator[tuple[Labels, Floats]]:
        """For each group with unseen levels: the rows' levels, and draws (S,) of one's effect."""
        for term, levels, (mean, sd, scale) in self._populations(rows):
            spread = sd * (self.pooled[scale] if scale else np.ones(1))
            if self.resolved_priors.scaled:
                spread = spread * sigma_of(self.resolved_priors, self.pooled)
            # Normal scores in a fixed order stand in for random ones.
            scores = special.ndtri((np.arange(self.draw_count) + 0.5) / self.draw_count)
            rng = np.random.default_rng(self.design.layout.pooled[term][0])
            effect = spread * rng.permutation(scores)
            yield levels, mean + effect - effect.mean()

    def _covariance(self) -> Floats:
        return _covariance(self.pooled["w"])

    def joint_covariance(self, rows: Rows, noise: bool) -> Floats:
        joint = _covariance(self._curve(rows).values(slice(None)))
        for levels, effect in self._new_levels(rows):
            # Those draws gave all new levels one effect, but different levels are independent.
            new = levels != ""
            joint -= effect.var() * (np.outer(new, new) & (levels[:, None] != levels))
        if noise:
            joint[np.diag_indices(len(rows))] += self._noise_variance(rows)
        return joint

    def _r2_draws(self) -> Floats:
        rows = self.rows
        if not len(rows):
            raise BayesregError("R² describes the training rows, and there are none.")
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        centred = rows.phi - np.average(rows.phi, axis=0, weights=weights)
        factor = np.linalg.qr(np.sqrt(weights)[:, None] * centred, mode="r")
        explained = np.sum((self.pooled["w"] @ factor.T) ** 2, axis=1)
        noise = sum(part.sum(axis=1) for part in self._unit_variances(rows))
        repeats = 1 if self.resolved_priors.noise.curve else len(rows)
        return np.asarray(explained / (explained + repeats * noise))


def _covariance(values: Floats) -> Floats:
    centred = values - values.mean(axis=0)
    return centred.T @ centred / len(values)


def _table(rows: Rows) -> Floats:
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    noise = [] if rows.noise_phi is None else [rows.noise_phi]
    return np.column_stack([rows.phi, rows.target, weights, *noise])
