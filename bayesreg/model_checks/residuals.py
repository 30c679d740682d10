"""A posterior set against its rows: all that the model checks and the report's figures look at."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg, special

from bayesreg.common.arrays import Floats, Integers
from bayesreg.exact.leave_one_out import leave_one_out
from bayesreg.exact.mixture import Mixture
from bayesreg.exact.posterior import Posterior, solve
from bayesreg.exact.summary import summarise
from bayesreg.model_checks.inputs import Input, inputs_of
from bayesreg.results.draws import Draws
from bayesreg.results.empirical import pieces
from bayesreg.results.fit import Fit
from bayesreg.results.loo import Loo
from bayesreg.specification.priors import resolved
from bayesreg.specification.priors.noise_model import NoiseModel
from bayesreg.specification.priors.scales import Known
from bayesreg.specification.priors.simulate import Observations, observation_model, sigma_of
from bayesreg.specification.rows import Rows

MOST_LEFT_OUT = 2_000
"""Past this many rows no one row moves the scales, so leaving one out holds them fixed."""

MOST_EXAMINED = 10_000
"""Patterns are sought in this many rows at most."""

_DRAWS = 4_000
_MOST_PROJECTED = 1_000  # Columns.
_SMALLEST_TAIL = 1e-15  # Nearer to 1 than this, a probability has no digits left.


@dataclass(frozen=True, eq=False)
class Residuals:
    """A result and the N rows that it rests on. Each part is worked out when it is first needed."""

    result: Fit | Draws
    rows: Rows

    @property
    def priors(self) -> resolved.Priors:
        return self.result.resolved_priors

    @cached_property
    def draws(self) -> dict[str, Floats]:
        """Posterior draws, (S, ...)."""
        if isinstance(self.result, Fit):
            return self.result.draw(_DRAWS, np.random.default_rng(0))
        return self.result.pooled

    @cached_property
    def typical(self) -> dict[str, Floats]:
        """One draw, (1, ...), at the centre of the rest. A scale may have no mean."""
        return {
            name: (np.mean if x.ndim > 1 else np.median)(x, axis=0, keepdims=True)
            for name, x in self.draws.items()
        }

    @cached_property
    def noise(self) -> Observations:
        """The distribution of each row under the typical draw."""
        return observation_model(self.priors, self.rows, self.typical)

    @cached_property
    def _precision(self) -> Floats:
        """How much each row counts, (N,). Student-t noise discounts those that lie far out."""
        noise = self.noise
        if noise.df is None:
            return np.asarray(noise.scale[0] ** -2)
        squares = (self.rows.target - noise.location) ** 2
        return np.ravel((noise.df + 1) / (noise.df * noise.scale**2 + squares))

    @cached_property
    def gaussian(self) -> Posterior:
        """The posterior of w with every scale held at its typical value."""
        fixed = resolved.Priors(
            self.priors.names,
            tuple(map(self._held, self.priors.blocks)),
            NoiseModel(Known(sd=1)),
            projection=self.priors.projection,
        )
        return solve(summarise(replace(self.rows, weights=self._precision)), fixed)

    def _held(self, block: resolved.PriorBlock) -> resolved.PriorBlock:
        factor = sigma_of(self.priors, self.typical)[0] if self.priors.scaled else 1.0
        match block:
            case resolved.FlatBlock():
                return block
            case resolved.GaussianBlock():
                return replace(block, root=block.root * factor)
            case resolved.LearnedBlock():
                mean = block.mean
                sd = np.full(len(mean), self.typical[block.scale.name][0] * factor)
            case _:  # A sparse prior is a Gaussian whose sd each weight has chosen for itself.
                sd = np.sqrt(np.mean(self.draws["w"][:, block.columns] ** 2, axis=0))
                mean = np.zeros(len(sd))
        return resolved.GaussianBlock(block.label, block.columns, "", mean, sd)

    @cached_property
    def _curve(self) -> Mixture:
        return Mixture(self.gaussian, self.rows.phi)

    @property
    def fitted(self) -> Floats:
        """The curve at each row, (N,)."""
        return self._curve.mean

    @cached_property
    def leverage(self) -> Floats:
        """How far each row pulls the curve towards itself, from 0 to 1, (N,)."""
        return np.minimum(self._curve.sd**2 * self._precision, 1 - 1e-12)

    @cached_property
    def standard(self) -> Floats:
        """Each residual in units of its noise, (N,)."""
        return np.asarray((self.rows.target - self.fitted) / self.noise.scale[0])

    def _as_normal(self, errors: Floats) -> Floats:
        """The standard normal values that are as rare as these errors are under the noise."""
        if self.noise.df is None:
            return errors
        tails = np.maximum(special.stdtr(self.noise.df[0], -np.abs(errors)), 1e-300)
        return np.asarray(-np.sign(errors) * special.ndtri(tails))

    @cached_property
    def scores(self) -> Floats:
        """Φ⁻¹ of each row's leave-one-out PIT, (N,): standard normal, if the model is right."""
        if len(self.rows) > MOST_LEFT_OUT:
            return self._as_normal(self.standard / np.sqrt(1 - self.leverage))
        if isinstance(self.result, Fit):
            pit = self.exact_loo().pit.to_numpy()
        else:
            pit = self.result.loo().pit.to_numpy()
        # Where the other rows predict nothing, nothing can surprise them.
        pit = np.clip(np.nan_to_num(pit, nan=0.5), _SMALLEST_TAIL, 1 - _SMALLEST_TAIL)
        return np.asarray(special.ndtri(pit))

    def exact_loo(self, places: Integers | None = None) -> Loo:
        """Leave out the rows at `places` in turn; by default, every row."""
        assert isinstance(self.result, Fit)
        log_density, pit = leave_one_out(self.result.posterior, self.rows, places)
        return Loo(pd.Series(log_density), pd.Series(pit), self.result.from_data)

    def rotated_errors(self, w: Floats) -> Floats:
        """(t − Φw)/σ for weights (S, M), in the axes of the rows' summary: (S, M + 2)."""
        summary = self.gaussian.problem.summary
        level = summary.origin[-1] - w @ summary.origin[:-1]
        return np.column_stack([level, -w, np.ones(len(w))]) @ summary.factor.T

    @cached_property
    def total_log_likelihood(self) -> Floats:
        """log p(t | each draw), (S,), up to a constant."""
        draws, count = self.draws, len(self.rows)
        if self.priors.likelihood or self.priors.noise.curve:
            parts = (self.rows.take(some) for some in pieces(count, len(draws["w"])))
            terms = (
                observation_model(self.priors, rows, draws).log_likelihood(rows.target).sum(axis=1)
                for rows in parts
            )
            return np.asarray(sum(terms))
        errors = self.rotated_errors(draws["w"])
        ratio = sigma_of(self.priors, draws) / sigma_of(self.priors, self.typical)
        return np.asarray(-count * np.log(ratio) - np.sum(errors**2, axis=1) / (2 * ratio**2))

    @cached_property
    def examined(self) -> Integers:
        """The n rows in which patterns are sought: all, or random pairs of neighbours."""
        if len(self.rows) <= MOST_EXAMINED:
            return np.arange(len(self.rows))
        pairs = np.random.default_rng(0).choice(len(self.rows) // 2, MOST_EXAMINED // 2, False)
        return np.sort(np.concatenate([2 * pairs, 2 * pairs + 1]))

    @cached_property
    def inputs(self) -> list[Input]:
        """The inputs at the examined rows."""
        return inputs_of(self.result.design, self.rows.take(self.examined))

    @cached_property
    def span(self) -> Floats | None:
        """An orthonormal basis (n, rank) of the columns, in units of the noise, if affordable."""
        if len(self.priors.names) > _MOST_PROJECTED:
            return None
        columns = self.gaussian.priors.projected(self.rows.phi[self.examined])
        return orthonormal(columns / self.noise.scale[0, self.examined, None], 1e-13)

    @cached_property
    def unexplained(self) -> Floats:
        """What no choice of weights could explain at the examined rows, (n,)."""
        errors = self._as_normal(self.standard[self.examined])
        return errors if self.span is None else errors - self.span @ (self.span.T @ errors)


def orthonormal(columns: Floats, tolerance: float, lengths: Floats | None = None) -> Floats:
    """A basis of the columns' span, less what is below `tolerance` in units of their `lengths`."""
    lengths = np.linalg.norm(columns, axis=0) if lengths is None else lengths
    scaled = columns / np.where(lengths > 0, lengths, 1)
    basis, triangle, _ = linalg.qr(scaled, mode="economic", pivoting=True)
    return np.asarray(basis[:, np.abs(np.diag(triangle)) > tolerance])
