"""A posterior set against its rows: all that the model checks and the report's figures look at."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special
from scipy.sparse import eye_array

from bayesreg.checks.inputs import Input, inputs_of
from bayesreg.checks.timeline import Timeline, find_timeline
from bayesreg.common.arrays import Floats, Integers
from bayesreg.exact.correlation.residuals import total_log_likelihood, whitened_rows
from bayesreg.exact.leave_one_out import leave_one_out
from bayesreg.exact.mixture import Mixture
from bayesreg.exact.posterior import Posterior, at_theta
from bayesreg.exact.summary.summary import summarise
from bayesreg.posterior.empirical import pieces
from bayesreg.posterior.loo import Loo
from bayesreg.results.draws import Draws
from bayesreg.results.fit import Fit
from bayesreg.results.result import posterior_of
from bayesreg.specification.likelihoods import Gaussian, Observations
from bayesreg.specification.moments import Moments
from bayesreg.specification.priors import blocks as prior_blocks
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows
from bayesreg.specification.simulate import observation_model, sigma_of
from bayesreg.specification.source import Source

MOST_LEFT_OUT = 2_000
"""Past this many rows no one row moves the scales, so leaving one out holds them fixed."""

MOST_EXAMINED = 10_000
"""Patterns are sought in this many rows at most."""

_RUN = 20  # Rows are sampled in runs of this many, so that neighbours and groups stay together.
_MOST_DRAWS, _LEAST_DRAWS = 4_000, 20
_MOST_DRAWN = 10**7  # Draws times coefficients.
_SMALLEST_TAIL = 1e-15  # Nearer to 1 than this, a probability has no digits left.


@dataclass(frozen=True, eq=False)
class Residuals:
    """A result and the N rows that it rests on. Each part is worked out when it is first needed."""

    result: Fit | Draws
    rows: Rows
    source: Source | None = None  # The table, whose other columns may hold the rows' times.

    @property
    def resolved(self) -> ResolvedModel:
        return posterior_of(self.result).resolved

    @cached_property
    def moments(self) -> Moments:
        """Of the plain columns and the response."""
        return summarise(replace(self.rows, groups=(), noise_phi=None, series=None)).moments

    @cached_property
    def draws(self) -> dict[str, Floats]:
        """Posterior draws, (S, ...)."""
        if isinstance(self.result, Draws):
            return posterior_of(self.result).pooled
        count = np.clip(_MOST_DRAWN // len(self.resolved.names), _LEAST_DRAWS, _MOST_DRAWS)
        return posterior_of(self.result).draw(int(count), np.random.default_rng(0))

    @cached_property
    def theta(self) -> Floats:
        """A typical θ, unconstrained: the median of the draws, since a scale may have no mean."""
        return np.asarray(np.median(self.resolved.theta.unconstrained(self.draws), axis=0))

    @cached_property
    def typical(self) -> dict[str, Floats]:
        """One draw, (1, ...), at the centre of the rest."""
        centre = {
            name: (np.mean if x.ndim > 1 else np.median)(x, axis=0, keepdims=True)
            for name, x in self.draws.items()
        }
        return centre | self.resolved.theta.named(self.theta[None])

    @property
    def sigma(self) -> float:
        return float(sigma_of(self.resolved, self.typical)[0])

    @cached_property
    def noise(self) -> Observations:
        """The distribution of each row under the typical draw."""
        return observation_model(self.resolved, self.rows, self.typical)

    def whitened(self, rows: Rows) -> Rows:
        """Some of the rows, transformed so that their noise is independent and of size 1."""
        theta = {name: x[0] for name, x in self.typical.items() if name != "w"}
        return whitened_rows(self.resolved, rows, theta)

    @cached_property
    def white(self) -> Rows:
        return self.whitened(self.rows)

    @cached_property
    def _discounts(self) -> Floats:
        """How much each row counts, (N,). Student-t noise discounts those that lie far out."""
        if (df := self.noise.parameters.get("df")) is None:
            return np.ones(len(self.rows))
        errors = self.noise.standardised(self.rows.response.values)
        return np.ravel((df + 1) / (df + errors**2))

    @cached_property
    def held_blocks(self) -> tuple[prior_blocks.PriorBlock, ...]:
        """The priors' blocks at the typical θ. All but the flat and correlated become Gaussian."""
        return tuple(map(self._held, self.resolved.blocks))

    def _held(self, block: prior_blocks.PriorBlock) -> prior_blocks.PriorBlock:
        factor = self.sigma if self.resolved.scaled else 1.0
        match block:
            case prior_blocks.FlatBlock() | prior_blocks.CorrelatedBlock():
                return block
            case prior_blocks.GaussianBlock():
                return replace(block, root=block.root * factor)
            case prior_blocks.LearnedBlock():
                mean = block.mean
                sd = np.full(len(mean), self.typical[block.scale.name][0] * factor)
            case _:  # A sparse prior is a Gaussian whose sd each coefficient has chosen for itself.
                sd = np.sqrt(np.mean(self.draws["w"][:, block.columns] ** 2, axis=0))
                mean = np.zeros(len(sd))
        return prior_blocks.GaussianBlock(block.label, block.columns, "", mean, sd)

    @cached_property
    def gaussian(self) -> Posterior:
        """The posterior of w at the typical θ."""
        resolved, rows = self.resolved, self.rows
        if isinstance(self.result, Fit):
            return at_theta(self.result.row_summary, resolved, self.theta)
        sparse = prior_blocks.LaplaceBlock | prior_blocks.HorseshoeBlock
        blocks = tuple(self._held(b) if isinstance(b, sparse) else b for b in resolved.blocks)
        weights = self._discounts * (1 if rows.weights is None else rows.weights)
        summary = summarise(replace(rows, weights=weights))
        gaussian = replace(resolved, blocks=blocks, likelihood=Gaussian())
        return at_theta(summary, gaussian, self.theta[: gaussian.theta.size])

    @cached_property
    def coefficients(self) -> Floats:
        """E[w] at the typical θ, (M,)."""
        return Mixture(self.gaussian, eye_array(len(self.resolved.names), format="csr")).mean

    @cached_property
    def fitted(self) -> Floats:
        """The curve at each row, (N,)."""
        return self.rows.curve(self.coefficients)

    @cached_property
    def leverage(self) -> Floats:
        """How far each row pulls the curve towards itself, from 0 to 1, (N,)."""
        variances = Mixture(self.gaussian, self.white.phi).sd ** 2
        return np.minimum(variances * self._discounts, 1 - 1e-12)

    @cached_property
    def standard(self) -> Floats:
        """The whitened residuals, (N,)."""
        return self.white.less_offset - self.white.curve(self.coefficients)

    def as_normal(self, errors: Floats) -> Floats:
        """The standard normal values that are as rare as these errors are under the noise."""
        if (df := self.noise.parameters.get("df")) is None:
            return errors
        tails = np.maximum(special.stdtr(df.item(), -np.abs(errors)), 1e-300)
        return np.asarray(-np.sign(errors) * special.ndtri(tails))

    @cached_property
    def scores(self) -> Floats:
        """Each row's distance from what the others predict, (N,): N(0, 1) if the model is right.

        It is Φ⁻¹ of the row's leave-one-out PIT. Under correlated noise it is the whitened
        residual, since one far row would make its neighbours' predictions wrong too.
        """
        if len(self.rows) > MOST_LEFT_OUT or self.resolved.noise.correlation:
            return self.as_normal(self.standard / np.sqrt(1 - self.leverage))
        loo = self.exact_loo if isinstance(self.result, Fit) else self.result.loo()
        # Where the other rows predict nothing, nothing can surprise them.
        pit = np.nan_to_num(loo.pit.to_numpy(), nan=0.5)
        return np.asarray(special.ndtri(np.clip(pit, _SMALLEST_TAIL, 1 - _SMALLEST_TAIL)))

    @cached_property
    def exact_loo(self) -> Loo:
        """At the `left_out` rows."""
        assert isinstance(self.result, Fit)
        log_density, pit = leave_one_out(self.result.posterior, self.rows, self.left_out)
        return Loo(pd.Series(log_density), pd.Series(pit), self.result.from_data)

    @cached_property
    def total_log_likelihood(self) -> Floats:
        """log p(t | each draw), (S,)."""
        batches = pieces(len(self.draws["w"]), len(self.rows))
        draws = ({name: x[some] for name, x in self.draws.items()} for some in batches)
        return np.concatenate([total_log_likelihood(self.resolved, self.rows, x) for x in draws])

    @cached_property
    def timeline(self) -> Timeline:
        return find_timeline(self.result.design, self.rows, self.source)

    @cached_property
    def examined(self) -> Integers:
        """The n rows in which patterns are sought: all, or random runs of neighbours.

        They are in the timeline's order, so that no finding depends on how a panel was sorted.
        """
        order = self.timeline.order
        if len(order) <= MOST_EXAMINED:
            return order
        runs = np.random.default_rng(0).choice(len(order) // _RUN, MOST_EXAMINED // _RUN, False)
        return order[np.ravel(_RUN * np.sort(runs)[:, None] + np.arange(_RUN))]

    @cached_property
    def left_out(self) -> Integers:
        """The rows that are left out in turn: all, or a random share of those examined."""
        if len(self.examined) <= MOST_LEFT_OUT:
            return np.sort(self.examined)
        return np.sort(np.random.default_rng(0).choice(self.examined, MOST_LEFT_OUT, replace=False))

    @cached_property
    def inputs(self) -> list[Input]:
        """The inputs at the examined rows."""
        return inputs_of(self.result.design, self.rows.take(self.examined))
