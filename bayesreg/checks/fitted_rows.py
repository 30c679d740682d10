"""A posterior set against its rows: all that the model checks and the report's figures look at.

Whatever the likelihood, the checks of the curve see a Gaussian model of *working rows*, as in
iteratively reweighted least squares: each has the same slope of its log-likelihood in η, and the
same information. Sparse priors have Gaussian stand-ins too.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.checks.covariates import find_timeline, inputs_of, time_word
from bayesreg.common.arrays import Floats, Integers
from bayesreg.errors import BayesregError, without_warnings
from bayesreg.exact.correlation.residuals import whitened_rows
from bayesreg.exact.leave_out import leave_one_out
from bayesreg.exact.mixture import Mixture
from bayesreg.exact.solution import Solution, at_theta
from bayesreg.exact.summary.summary import summarise
from bayesreg.posterior.fitted import ExactPosterior
from bayesreg.posterior.inputs import complete_table
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.loo import Loo
from bayesreg.specification.likelihoods import Observations
from bayesreg.specification.priors.blocks import GaussianBlock, HorseshoeBlock, LaplaceBlock
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Response, Rows
from bayesreg.specification.source import Source

MOST_LEFT_OUT = 2_000
"""Past this many rows no one row moves the scales, so leaving one out holds them fixed."""

MOST_EXAMINED = 10_000
"""Patterns are sought in this many rows at most."""

_RUN = 20  # Rows are sampled in runs of this many, so that neighbours and groups stay together.
_MOST_DRAWS, _LEAST_DRAWS = 4_000, 20
_MOST_DRAWN = 10**7  # Draws times coefficients.
_MOST_CELLS = 5_000_000  # Of the columns that a model does not use.
_SIMULATIONS = 32  # Of each row, for its expected information.
_SMALLEST_TAIL = 1e-15  # Nearer to 1 than this, a probability has no digits left.


class Residuals:
    """A posterior and its N rows. `source` is their table, whose other columns may hold times."""

    def __init__(self, posterior: Posterior, rows: Rows, source: Source | None = None) -> None:
        if not len(rows):
            raise BayesregError("There are no complete rows to check the model against.")
        self.posterior, self.rows, self.source = posterior, rows, source
        self.resolved, self.design = posterior.resolved, posterior.design
        self.stated = posterior.description

        self.table = self._read_table()
        self.timeline = find_timeline(self.design, rows, self.table)
        self.examined = _examined(self.timeline.order, rows.response)  # (n,)
        self.inputs = inputs_of(self.design, rows.take(self.examined))
        self.left_out = np.arange(len(rows))  # The rows that are left out in turn.
        if len(rows) > MOST_LEFT_OUT:
            chosen = np.random.default_rng(0).choice(self.examined, MOST_LEFT_OUT, replace=False)
            self.left_out = np.unique(chosen)

        count = np.clip(_MOST_DRAWN // (rows.width + 1), _LEAST_DRAWS, _MOST_DRAWS)
        self.draws = posterior.sample(int(count))  # (S, ...)
        # One typical draw, (1, ...), at the centre of the rest. A scale may have no mean.
        theta, w = self.resolved.theta, self.draws["w"].mean(axis=0, keepdims=True)
        centre = np.median(theta.unconstrained(self.draws), axis=0, keepdims=True)
        self.typical = {"w": w} | theta.named(centre)
        self.sigma = float(self.resolved.sigma_in(self.typical)[0])
        self.noise = self.resolved.observations(rows, self.typical)  # Of each row.

        self.working = rows if self.resolved.is_gaussian else self._working_rows()
        self.gaussian = self._working_posterior()
        self.coefficients = self.gaussian.mean_at_mode  # E[w] from the working rows, (M,).
        self.fitted = self.working.curve(self.coefficients)  # Φw, (N,).
        self.white = white = self.whitened(self.working)
        # The whitened working residuals, (N,). For counts and successes they are Pearson's.
        self.standard = white.less_offset - white.curve(self.coefficients)
        # How far each row pulls the curve towards itself, from 0 to 1, (N,).
        self.leverage = np.minimum(Mixture(self.gaussian, white.phi).sd ** 2, 1 - 1e-12)

    def _read_table(self) -> pd.DataFrame | None:
        """The user's rows. Of too many other columns, it has those that may be times."""
        if self.source is None or self.design.formula is None:
            return None
        others = [name for name in self.source.names if name not in self.design.formula.wanted]
        times = [name for name in others if time_word(name) is not None]
        for chosen in (others if len(others) * len(self.rows) <= _MOST_CELLS else times, times):
            with without_warnings(), suppress(BayesregError):  # One may be unreadable.
                return complete_table(self.design, self.source, dict.fromkeys(chosen, "any"))
        return complete_table(self.design, self.source)

    def _working_rows(self) -> Rows:
        rows = self.resolved.centred(self.rows)
        values = rows.eta(self.typical["w"])[0] + self._steps
        weights = self._information * self.noise.scale[0] ** 2
        weights *= 1 if rows.weights is None else rows.weights
        noise_phi = rows.noise_phi if self.resolved.noise.varying else None
        response = Response(values, counts=rows.response.counts)
        return replace(rows, response=response, weights=weights, noise_phi=noise_phi)

    @cached_property
    def _information(self) -> Floats:
        """How much each row's log-likelihood bends down in η, on average over its values: (N,)."""
        given, rng = self.noise, np.random.default_rng(0)
        total = _derivatives(given, self.rows.response)[1]
        for _ in range(_SIMULATIONS):
            total += _derivatives(given, Response(given.simulate(rng)[0]))[1]
        # The simulations may miss a rare value. The Cramér–Rao bound does not.
        rise = (replace(given, eta=given.eta + 1e-3 * given.scale).mean - given.mean) / 1e-3
        least = np.maximum(rise**2 / np.maximum(given.variance, 1e-300), 1e-8) / given.scale**2
        return np.asarray(np.maximum(total / (1 + _SIMULATIONS), least)[0])

    @cached_property
    def _steps(self) -> Floats:
        """How far each working row lies from the typical η, (N,)."""
        return np.asarray(_derivatives(self.noise, self.rows.response)[0][0] / self._information)

    def _working_posterior(self) -> Solution:
        """The posterior of w from the working rows, at the typical θ."""
        full, blocks = self.resolved, list(self.resolved.blocks)
        for place, block in enumerate(blocks):
            if isinstance(block, LaplaceBlock | HorseshoeBlock):  # Each has chosen its own sd.
                sd = np.sqrt(np.mean(self.draws["w"][:, block.columns] ** 2, axis=0))
                blocks[place] = GaussianBlock(block.label, block.columns, "", 0 * sd, sd)
        model = ResolvedModel(full.names, tuple(blocks), full.noise, full.scaled, full.projection)
        own = self.working is self.rows
        summary = self.posterior.row_summary if own else summarise(self.working)
        return at_theta(summary, model, model.theta.unconstrained(self.typical)[0])

    def whitened(self, rows: Rows) -> Rows:
        """Some working rows, transformed so that their noise is independent and of size 1."""
        theta = {name: x[0] for name, x in self.typical.items() if name != "w"}
        return whitened_rows(self.gaussian.resolved, rows, theta)

    @cached_property
    def _score_range(self) -> Floats:
        """The least and greatest score (2, N) that fits a row. They differ if it has no density."""
        leverage = self.leverage
        if not self.resolved.is_gaussian:
            # Put η where the other working rows would, and allow for their uncertainty.
            errors = (self.working.less_offset - self.fitted) / np.maximum(1 - leverage, 0.01)
            given = replace(self.noise, eta=self.noise.eta + self._steps - errors)
            pit = np.vstack(given.cdf_range(self.rows.response))
            return _normal(pit) * np.sqrt(1 - leverage)
        if len(self.rows) > MOST_LEFT_OUT or self.resolved.noise.correlation:
            return np.tile(self.standard / np.sqrt(1 - leverage), (2, 1))
        # Where the other rows predict nothing, nothing can surprise them.
        return np.tile(_normal(np.nan_to_num(self.loo.pit.to_numpy(), nan=0.5)), (2, 1))

    @cached_property
    def scores(self) -> Floats:
        """Each row's distance from what the others predict, (N,): N(0, 1) if the model is right.

        It is Φ⁻¹ of the row's leave-one-out PIT, which for a discrete or censored row is drawn from
        its range (Dunn and Smyth's randomised quantile residual). Under correlated noise it is the
        whitened residual, since one far row would make its neighbours' predictions wrong too.
        """
        low, high = self._score_range
        if not (ranged := low < high).any():
            return np.asarray(low)
        shares = np.random.default_rng(0).random(len(low))[np.argsort(self.timeline.order)]
        pit = (1 - shares) * special.ndtr(low) + shares * special.ndtr(high)
        return np.where(ranged, _normal(pit), low)

    @property
    def least_scores(self) -> Floats:
        """Each row's score nearest to zero, so that no row is blamed for a random number."""
        return np.asarray(np.clip(0, *self._score_range))

    @cached_property
    def loo(self) -> Loo:
        """At the `left_out` rows."""
        if len(self.left_out) == len(self.rows) or not isinstance(self.posterior, ExactPosterior):
            return self.posterior.loo_of(self.rows.take(self.left_out))
        elpd, pit = leave_one_out(self.posterior.solution, self.rows, self.left_out)
        return Loo(pd.Series(elpd), pd.Series(pit), self.posterior.from_data)

    def simulate(self, count: int, rng: np.random.Generator) -> Floats:
        """The whitened noise of the examined working rows in some new data, (n, count)."""
        if self.resolved.is_gaussian:
            return rng.standard_normal((len(self.examined), count))
        given = self.noise.take(self.examined)
        drawn = (Response(given.simulate(rng)[0]) for _ in range(count))
        slopes = [_derivatives(given, response)[0][0] for response in drawn]
        return np.asarray(slopes / np.sqrt(self._information[self.examined])).T


def _examined(order: Integers, response: Response) -> Integers:
    """The rows in which patterns are sought: all, or random runs of neighbours.

    They are in the timeline's `order`, so that no finding depends on how a panel was sorted.
    A row that stands for several comes as many times.
    """
    ends = np.cumsum(response.n_rows[order])
    run, total = _RUN if response.counts is None else 1, int(ends[-1])
    chosen = np.arange(min(total, MOST_EXAMINED))
    if total > MOST_EXAMINED:
        runs = np.random.default_rng(0).choice(total // run, MOST_EXAMINED // run, replace=False)
        chosen = np.ravel(run * np.sort(runs)[:, None] + np.arange(run))
    return order[np.searchsorted(ends, chosen, side="right")]


def _derivatives(given: Observations, response: Response) -> tuple[Floats, Floats]:
    """The slope of each row's log-likelihood in η, and how much it bends down."""
    step = 1e-3 * given.scale
    moved = (replace(given, eta=given.eta + side * step) for side in (-1, 0, 1))
    low, middle, high = (each.kernel(response) for each in moved)
    return (high - low) / (2 * step), (2 * middle - low - high) / step**2


def _normal(pit: Floats) -> Floats:
    return np.asarray(special.ndtri(np.clip(pit, _SMALLEST_TAIL, 1 - _SMALLEST_TAIL)))
