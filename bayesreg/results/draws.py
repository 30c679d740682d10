"""The posterior as NUTS sampled it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.common.arrays import Floats, Labels
from bayesreg.errors import BayesregError
from bayesreg.results.empirical import Empirical, Mixture, pieces
from bayesreg.results.inference_data import to_tree
from bayesreg.results.psis import leave_one_out
from bayesreg.results.result import Loo, Marginals, Result
from bayesreg.specification.priors.resolved import Priors
from bayesreg.specification.priors.simulate import (
    Observations,
    observation_model,
    scalars,
    sigma_of,
)
from bayesreg.specification.rows import Rows
from bayesreg.tables.dataset import AnyDesign, known_data

if TYPE_CHECKING:
    from bayesreg.model import Model


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Draws(Result):
    """Draws from the posterior, as `Model.sample` returns them.

    Every answer is an average over the draws, so it has Monte Carlo error, but asking twice gives
    the same numbers. The draws keep their rows: `loo` and `to_arviz` need no data.

    >>> import bayesreg as br
    >>> model = br.Model("y ~ 1", prior=br.Flat(), noise=br.Known(sd=2))
    >>> model.sample({"y": [1, 2, 4, 5]}, seed=1).mean.round().to_dict()
    {'Intercept': 3.0}
    """

    model: "Model"
    _design: AnyDesign
    _priors: Priors = field()  # With `slots`, this takes the place of the abstract property.
    _rows: Rows
    # Arrays (chain, draw, ...), named as in `priors.simulate`: w, sigma, and so on.
    _posterior: dict[str, Floats]
    # Arrays (chain, draw) under ArviZ's names: diverging, energy, lp, n_steps, step_size,
    # tree_depth, reached_max_treedepth and acceptance_rate.
    _stats: dict[str, Any]
    # Plain values: sampler, seed, tune, target_accept, and the seconds after the rows' summary.
    _settings: dict[str, Any]

    def __post_init__(self) -> None:
        for values in (*self._posterior.values(), *self._stats.values()):
            values.flags.writeable = False

    @property
    def seed(self) -> int:
        """Passing this to `sample`, with the same other arguments, repeats these draws."""
        return int(self._settings["seed"])

    @property
    def rows_used(self) -> int:
        return len(self._rows)

    @property
    def rows_dropped(self) -> int:
        return self._rows.dropped

    def loo(self, data: Any = None, target: Any = None, *, weights: Any = None) -> Loo:
        """Leave-one-out cross-validation, by Pareto-smoothed importance sampling.

        Rows with `pareto_k` above 0.7 are unreliable. Any data given must be the sampled rows.
        """
        self._check_rows(data, target, weights)
        parts = []
        for some in pieces(self.rows_used, self._count):
            rows = self._rows.take(some)
            each = observation_model(self._priors, rows, self._pooled)
            parts.append(leave_one_out(each.log_likelihood(rows.target), each.cdf(rows.target)))
        elpd, pit, k = (pd.Series(values, self._rows.index) for values in np.hstack(parts))
        return Loo(elpd.rename("elpd"), pit.rename("pit"), self._from_data, pareto_k=k.rename("k"))

    def to_arviz(self, data: Any = None, target: Any = None, *, weights: Any = None) -> Any:
        """An `xarray.DataTree` for ArviZ, with `w` along `term` and the response `t` along `row`.

        It has the sampler's statistics, the posterior predictive and the log-likelihood, and the
        prior's groups if that is proper. Any data given must be the sampled rows.
        """
        self._check_rows(data, target, weights)
        return to_tree(self._priors, self._rows, self._posterior, self._stats, self.seed)

    def _check_rows(self, data: Any, target: Any, weights: Any) -> None:
        if data is None:
            return
        given, held = known_data(self._design, data, target, weights).rows(), self._rows
        if len(given) == len(held):
            ours, theirs = _table(held), _table(given)
            if np.allclose(theirs, ours, rtol=0, atol=1e-12 * np.abs(ours).max(axis=0, initial=0)):
                return
        raise BayesregError(
            f"These {len(given):,} rows are not the {len(held):,} that were sampled, in their "
            "order. Draws keep their rows, so leave the data out."
        )

    @cached_property
    def _pooled(self) -> dict[str, Floats]:
        """The chains end to end, (S, ...)."""
        return {name: x.reshape(-1, *x.shape[2:]) for name, x in self._posterior.items()}

    @property
    def _count(self) -> int:
        return len(self._pooled["w"])

    @property
    def _title(self) -> str:
        chains, draws = self._stats["diverging"].shape
        divergent = int(self._stats["diverging"].sum())
        return f"{chains} × {draws:,} draws{f' ({divergent:,} divergent)' if divergent else ''}"

    @cached_property
    def _input_range(self) -> tuple[Floats, Floats]:
        inputs = self._rows.inputs
        return inputs.min(axis=0, initial=np.inf), inputs.max(axis=0, initial=-np.inf)

    def _linear(self, matrix: Floats) -> Marginals:
        return Empirical(self._pooled["w"], matrix)

    def _others(self) -> Mapping[str, Marginals]:
        named = scalars(self._priors, self._pooled)
        return {name: Empirical(values[:, None], np.eye(1)) for name, values in named.items()}

    def _predictive(self, rows: Rows) -> tuple[Marginals, Marginals]:
        curve = self._curve(rows)

        def components(some: slice) -> Observations:
            each = observation_model(self._priors, rows.take(some), self._pooled)
            return replace(each, location=curve.values(some)) if rows.unseen else each

        return curve, Mixture(curve, self._noise_variance(rows), components)

    def _curve(self, rows: Rows) -> Empirical:
        """wᵀφ, where a group's unseen levels have one more weight between them."""
        draws, matrix = self._pooled["w"], rows.phi
        for levels, effect in self._new_levels(rows):
            draws, matrix = np.c_[draws, effect], np.c_[matrix, levels != ""]
        return Empirical(draws, matrix)

    def _unit_variances(self, rows: Rows) -> Iterator[Floats]:
        """The noise variance at weight 1, (S, k), piece by piece; (S, 1) once if it is constant."""
        unweighted = replace(rows, weights=None)
        for some in pieces(len(rows), self._count) if self._priors.noise_curve else [slice(1)]:
            yield observation_model(self._priors, unweighted.take(some), self._pooled).variance

    def _noise_variance(self, rows: Rows) -> Floats:
        unit = np.hstack([part.mean(axis=0) for part in self._unit_variances(rows)])
        return unit / (np.ones(len(rows)) if rows.weights is None else rows.weights)

    def _new_levels(self, rows: Rows) -> Iterator[tuple[Labels, Floats]]:
        """For each group with unseen levels: the rows' levels, and draws (S,) of one's effect."""
        for term, levels, (mean, sd, scale) in self._populations(rows):
            spread = sd * (self._pooled[scale] if scale else np.ones(1))
            if self._priors.scaled:
                spread = spread * sigma_of(self._priors, self._pooled)
            # Normal scores in a fixed order stand in for random ones.
            scores = special.ndtri((np.arange(self._count) + 0.5) / self._count)
            rng = np.random.default_rng(self._design.layout.pooled[term][0])
            effect = spread * rng.permutation(scores)
            yield levels, mean + effect - effect.mean()

    def _covariance(self) -> Floats:
        return _covariance(self._pooled["w"])

    def _joint_covariance(self, rows: Rows, noise: bool) -> Floats:
        joint = _covariance(self._curve(rows).values(slice(None)))
        for levels, effect in self._new_levels(rows):
            # Those draws gave all new levels one effect, but different levels are independent.
            new = levels != ""
            joint -= effect.var() * (np.outer(new, new) & (levels[:, None] != levels))
        if noise:
            joint[np.diag_indices(len(rows))] += self._noise_variance(rows)
        return joint

    def _r2_draws(self) -> Floats:
        rows = self._rows
        if not len(rows):
            raise BayesregError("R² describes the training rows, and there are none.")
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        centred = rows.phi - np.average(rows.phi, axis=0, weights=weights)
        factor = np.linalg.qr(np.sqrt(weights)[:, None] * centred, mode="r")
        explained = np.sum((self._pooled["w"] @ factor.T) ** 2, axis=1)
        noise = sum(part.sum(axis=1) for part in self._unit_variances(rows))
        repeats = 1 if self._priors.noise_curve else len(rows)
        return np.asarray(explained / (explained + repeats * noise))


def _covariance(values: Floats) -> Floats:
    centred = values - values.mean(axis=0)
    return centred.T @ centred / len(values)


def _table(rows: Rows) -> Floats:
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    noise = [] if rows.noise_phi is None else [rows.noise_phi]
    return np.column_stack([rows.phi, rows.target, weights, *noise])
