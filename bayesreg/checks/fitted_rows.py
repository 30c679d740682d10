"""A posterior set against its rows: all that the model checks and the report's figures look at.

Whatever the likelihood, the checks of the curve see a Gaussian model of *working rows*, as in
iteratively reweighted least squares: each has the same slope of its log-likelihood in η, and the
same information. Sparse priors have Gaussian stand-ins too.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special
from scipy.sparse import eye_array

from bayesreg.checks.covariates import Input, inputs_of
from bayesreg.checks.patterns import FITTED
from bayesreg.checks.timeline import Timeline, find_timeline
from bayesreg.common.arrays import Floats, Integers
from bayesreg.exact.correlation.residuals import total_log_likelihood, whitened_rows
from bayesreg.exact.leave_one_out import leave_one_out
from bayesreg.exact.mixture import Mixture
from bayesreg.exact.posterior import Posterior as Solution
from bayesreg.exact.posterior import at_theta
from bayesreg.exact.summary.summary import summarise
from bayesreg.posterior.empirical import pieces
from bayesreg.posterior.exact import ExactPosterior
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.loo import Loo
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.likelihoods import Observations
from bayesreg.specification.priors.blocks import (
    GaussianBlock,
    HorseshoeBlock,
    LaplaceBlock,
    PriorBlock,
)
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.response import Response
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
_SIMULATIONS = 32  # Of each row, for its expected information.
_SMALLEST_TAIL = 1e-15  # Nearer to 1 than this, a probability has no digits left.


@dataclass(frozen=True, eq=False)
class Residuals:
    """A posterior and its N rows. Each part is worked out when it is first needed."""

    posterior: Posterior
    rows: Rows
    source: Source | None = None  # The table, whose other columns may hold the rows' times.

    @property
    def resolved(self) -> ResolvedModel:
        return self.posterior.resolved

    @property
    def design(self) -> AnyDesign:
        return self.posterior.design

    @cached_property
    def draws(self) -> dict[str, Floats]:
        """Posterior draws, (S, ...)."""
        count = np.clip(_MOST_DRAWN // len(self.resolved.names), _LEAST_DRAWS, _MOST_DRAWS)
        return self.posterior.draw(int(count), np.random.default_rng(0))

    @cached_property
    def typical(self) -> dict[str, Floats]:
        """One draw, (1, ...), at the centre of the rest. A scale may have no mean."""
        theta = self.resolved.theta
        centre = np.median(theta.unconstrained(self.draws), axis=0, keepdims=True)
        return {"w": self.draws["w"].mean(axis=0, keepdims=True)} | theta.named(centre)

    @property
    def sigma(self) -> float:
        return float(sigma_of(self.resolved, self.typical)[0])

    @cached_property
    def noise(self) -> Observations:
        """The distribution of each row under the typical draw."""
        return observation_model(self.resolved, self.rows, self.typical)

    @cached_property
    def _information(self) -> Floats:
        """How much each row's log-likelihood bends down in η, on average over its values: (N,)."""
        given, rng = self.noise, np.random.default_rng(0)
        total = _derivatives(given, self.rows.response.values)[1]
        for _ in range(_SIMULATIONS):
            total += _derivatives(given, given.simulate(rng))[1]
        return np.asarray(np.maximum(total / (1 + _SIMULATIONS), 1e-8 / given.scale**2)[0])

    @cached_property
    def working(self) -> Rows:
        """The working rows. Those of a Gaussian model are its own."""
        if self.resolved.is_gaussian:
            return self.rows
        given, rows = self.noise, self.rows
        response = given.eta + _derivatives(given, rows.response.values)[0] / self._information
        weights = self._information * given.scale[0] ** 2
        weights *= 1 if rows.weights is None else rows.weights
        return replace(rows, response=Response(response[0]), weights=weights)

    @cached_property
    def gaussian(self) -> Solution:
        """The posterior of w from the working rows, at the typical θ."""
        blocks = tuple(map(self._as_gaussian, self.resolved.blocks))
        r = self.resolved
        model = ResolvedModel(r.names, blocks, r.noise, r.scaled, r.projection)
        own = self.working is self.rows
        summary = self.posterior.row_summary if own else summarise(self.working)
        return at_theta(summary, model, model.theta.unconstrained(self.typical)[0])

    def _as_gaussian(self, block: PriorBlock) -> PriorBlock:
        """A sparse prior is a Gaussian whose sd each coefficient has chosen for itself."""
        if not isinstance(block, LaplaceBlock | HorseshoeBlock):
            return block
        sd = np.sqrt(np.mean(self.draws["w"][:, block.columns] ** 2, axis=0))
        return GaussianBlock(block.label, block.columns, "", np.zeros(len(sd)), sd)

    def whitened(self, rows: Rows) -> Rows:
        """Some working rows, transformed so that their noise is independent and of size 1."""
        theta = {name: x[0] for name, x in self.typical.items() if name != "w"}
        return whitened_rows(self.gaussian.resolved, rows, theta)

    @cached_property
    def white(self) -> Rows:
        return self.whitened(self.working)

    @cached_property
    def coefficients(self) -> Floats:
        """E[w] from the working rows, (M,)."""
        return Mixture(self.gaussian, eye_array(len(self.resolved.names), format="csr")).mean

    @cached_property
    def fitted(self) -> Floats:
        """Φw at each row, (N,)."""
        return self.rows.curve(self.coefficients)

    @cached_property
    def leverage(self) -> Floats:
        """How far each row pulls the curve towards itself, from 0 to 1, (N,)."""
        return np.minimum(Mixture(self.gaussian, self.white.phi).sd ** 2, 1 - 1e-12)

    @cached_property
    def standard(self) -> Floats:
        """The whitened working residuals, (N,). For counts and successes they are Pearson's."""
        return self.white.less_offset - self.white.curve(self.coefficients)

    @cached_property
    def scores(self) -> Floats:
        """Each row's distance from what the others predict, (N,): N(0, 1) if the model is right.

        It is Φ⁻¹ of the row's leave-one-out PIT. Under correlated noise it is the whitened
        residual, since one far row would make its neighbours' predictions wrong too.
        """
        if not self.resolved.is_gaussian:
            pit = self.left_out_model.cdf(self.rows.response.values)[0]
            return _normal(pit) * np.sqrt(1 - self.leverage)
        if len(self.rows) > MOST_LEFT_OUT or self.resolved.noise.correlation:
            return self.standard / np.sqrt(1 - self.leverage)
        # Where the other rows predict nothing, nothing can surprise them.
        return _normal(np.nan_to_num(self.loo.pit.to_numpy(), nan=0.5))

    @cached_property
    def left_out_model(self) -> Observations:
        """The distribution of each row, at the η that the other working rows give it."""
        errors, leverage = self.working.less_offset - self.fitted, np.minimum(self.leverage, 0.99)
        eta = self.rows.with_offset(self.fitted - errors * leverage / (1 - leverage))
        return replace(self.noise, eta=eta[None])

    @cached_property
    def loo(self) -> Loo:
        """At the `left_out` rows."""
        if not isinstance(self.posterior, ExactPosterior):
            return self.posterior.loo_of(self.rows.take(self.left_out))
        found = leave_one_out(self.posterior.solution, self.rows, self.left_out)
        return Loo(pd.Series(found.log_density), pd.Series(found.pit), self.posterior.from_data)

    @cached_property
    def total_log_likelihood(self) -> Floats:
        """log p(t | each draw), (S,)."""
        batches = pieces(len(self.draws["w"]), len(self.rows))
        draws = ({name: x[some] for name, x in self.draws.items()} for some in batches)
        return np.concatenate([total_log_likelihood(self.resolved, self.rows, x) for x in draws])

    @cached_property
    def timeline(self) -> Timeline:
        return find_timeline(self.design, self.rows, self.source)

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
        return inputs_of(self.design, self.rows.take(self.examined))

    @cached_property
    def directions(self) -> list[Input]:
        """The inputs, and the average group's curve itself where several of them make it."""
        fitted = self.rows.plain[self.examined] @ self.coefficients[self.rows.plain_columns]
        if len(self.inputs) < 2 or np.ptp(fitted) <= 1e-9 * np.abs(fitted).max():
            return self.inputs
        step = 1e-9 * np.ptp(fitted)  # Equal rows must tie, whatever rounding did to them.
        return [*self.inputs, Input(FITTED, step * np.round(fitted / step))]

    def simulate(self, count: int, rng: np.random.Generator) -> Floats:
        """The whitened noise of the examined working rows in some new data, (n, count)."""
        if self.resolved.is_gaussian:
            return rng.standard_normal((len(self.examined), count))
        given = self.noise.take(self.examined)
        slopes = [_derivatives(given, given.simulate(rng))[0][0] for _ in range(count)]
        return np.asarray(slopes / np.sqrt(self._information[self.examined])).T


def _derivatives(given: Observations, t: Floats) -> tuple[Floats, Floats]:
    """The slope of each row's log-likelihood in η, and how much it bends down."""
    step = 1e-3 * given.scale
    low, middle, high = (
        replace(given, eta=given.eta + side * step).log_likelihood(t) for side in (-1, 0, 1)
    )
    return (high - low) / (2 * step), (2 * middle - low - high) / step**2


def _normal(pit: Floats) -> Floats:
    return np.asarray(special.ndtri(np.clip(pit, _SMALLEST_TAIL, 1 - _SMALLEST_TAIL)))
