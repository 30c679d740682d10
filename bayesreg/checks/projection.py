"""What the model's columns cannot explain at the n examined working rows.

After whitening, t = Xβ + Zb + e. Z holds the columns of groups and smooths, which keep their
priors at the typical θ. X holds the rest, whose priors are made flat. If C is the exact engine's
posterior covariance under those priors, then P = I − ΦCΦᵀ turns any column into its residuals, and
tᵀPt is the residual sum of squares of generalised least squares.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from bayesreg.checks.fitted_rows import Residuals
from bayesreg.common.arrays import Floats, Integers, as_dense, slices
from bayesreg.exact.solvers.blocked import BlockedSolver
from bayesreg.exact.solvers.blocked_conditional import BlockedConditional
from bayesreg.exact.summary.summary import summarise
from bayesreg.specification.priors.blocks import FlatBlock, GaussianBlock, PriorBlock
from bayesreg.specification.rows import Response, Rows

MOST_PROJECTED = 1_000
"""Past this many columns in X, the checks that need a projection are not made."""

_SIMULATIONS = 400
_NUMBERS = 10**7  # The most in one array of work.
_LEAST_NEW = 3e-4  # The share of a column's length that must be new to the model.


@dataclass(frozen=True, eq=False)
class ResidualProjection:
    residuals: Residuals

    @cached_property
    def rows(self) -> Rows:
        rows = self.residuals.working.take(self.residuals.examined)
        return replace(rows, response=Response(rows.response.values))  # Each stands for one.

    @cached_property
    def phi(self) -> Any:
        """The whitened columns, as the priors see them."""
        return self.residuals.resolved.projected(self.residuals.whitened(self.rows).phi)

    def whiten(self, columns: Floats) -> Floats:
        """Any columns (n, K) at the examined rows, whitened."""
        return self.residuals.whitened(replace(self.rows, fixed_phi=columns, groups=())).fixed_phi

    @cached_property
    def _shrunk(self) -> list[PriorBlock]:
        """The priors of Z: those that learn a scale, and those stated for the levels of a group."""
        blocks, fixed = self.residuals.gaussian.resolved.blocks, self.rows.fixed_columns
        return [each for each in blocks if each.hyperparameters or each.columns[0] not in fixed]

    @cached_property
    def free(self) -> Integers:
        """The columns of X."""
        shrunk = np.concatenate([[], *(block.columns for block in self._shrunk)])
        return np.flatnonzero(~np.isin(np.arange(self.rows.width), shrunk))

    @cached_property
    def _solver(self) -> BlockedSolver:
        x = as_dense(self.phi[:, self.free])
        lengths = np.linalg.norm(x, axis=0)
        lengths[lengths == 0] = 1
        triangle, order = linalg.qr(x / lengths, mode="r", pivoting=True)
        kept, rest = map(np.sort, np.split(order, [np.sum(np.abs(np.diag(triangle)) > 1e-9)]))
        # A column that others can stand in for adds nothing, and must not be flat.
        held = GaussianBlock("", self.free[rest], "", np.zeros(len(rest)), 1 / lengths[rest])
        blocks = (*self._shrunk, FlatBlock("", self.free[kept], ""), held)
        model = self.residuals.gaussian.resolved
        model = replace(model, blocks=tuple(block for block in blocks if len(block.columns)))
        return BlockedSolver(summarise(self.rows), model)

    @cached_property
    def given(self) -> BlockedConditional:
        return self._solver.given(self.residuals.gaussian.rule.points)

    @property
    def rank(self) -> int:
        """Of X."""
        return int(self._solver.roots.flat.sum())

    def coefficients(self, white: Floats) -> Floats:
        """The u (M, K) that best fits each of some whitened columns (n, K)."""
        return np.asarray(self.given.covariance_times(self.phi.T @ white)[0])

    def residuals_of(self, white: Floats) -> Floats:
        """P times some whitened columns (n, K)."""
        step = max(_NUMBERS // (self._solver.numbers + self.rows.width), 1)
        fitted = [self.phi @ self.coefficients(white[:, k]) for k in slices(white.shape[1], step)]
        return np.asarray(white - np.hstack(fitted))

    @cached_property
    def as_fitted(self) -> Floats:
        """The residuals at the fitted β, which its prior may have pulled: (n,)."""
        raw = self.rows.less_offset - self.residuals.fitted[self.residuals.examined]
        return self.whiten(raw[:, None])[:, 0]

    @cached_property
    def target(self) -> Floats:
        """t less the fitted Xβ, (n,)."""
        effects = self.residuals.resolved.u_from(self.residuals.coefficients)
        effects = effects - self.residuals.gaussian.solver.roots.mean
        effects[self.free] = 0
        return np.asarray(self.as_fitted + self.phi @ effects)

    @cached_property
    def errors(self) -> Floats:
        """What no choice of β could explain, (n,). They are zero if that is unknown."""
        if len(self.free) > MOST_PROJECTED:
            return np.zeros(len(self.rows))
        return self.residuals_of(self.target[:, None])[:, 0]

    @cached_property
    def spare(self) -> int:
        """The degrees of freedom of the errors, or 0 if they are only rounding."""
        return len(self.rows) - self.rank if np.abs(self.errors).max() >= 1e-3 else 0

    def new_part(self, columns: Floats, known: Floats | None = None) -> Floats:
        """Orthonormal columns for what some (n, K) add to the model, and to `known` such ones."""
        if not columns.size:
            return columns
        white = self.whiten(columns)
        new = self.residuals_of(white / np.maximum(np.linalg.norm(white, axis=0), 1e-300))
        new -= 0 if known is None else known @ (known.T @ new)
        basis, lengths, _ = np.linalg.svd(new, full_matrices=False)
        return np.asarray(basis[:, lengths > _LEAST_NEW])

    @cached_property
    def leverage(self) -> Floats:
        """At the examined rows, with β free of its prior: (n,)."""
        return np.asarray(np.minimum(self.given.moments(self.phi)[1][0], 0.99))

    @cached_property
    def simulated(self) -> Floats:
        """The rows' errors in data simulated from the model, (n, S)."""
        rng, x = np.random.default_rng(0), self.residuals.gaussian.rule.points
        white = self.residuals.simulate(_SIMULATIONS, rng)
        for some in slices(_SIMULATIONS, max(_NUMBERS // (self.rows.width + 1), 1)):
            white[:, some] += self.phi @ self._solver.roots.draw(x, white[:, some].shape[1], rng).T
        return self.residuals_of(white)

    def obstacle(self) -> str:
        """Why a pattern cannot be sought."""
        if len(self.free) > MOST_PROJECTED:
            return "There are too many coefficients for this check."
        if len(self.rows) > self.rank and not self.spare:
            return "The fit passes through every row, so no errors are left."
        return "There are too few rows to tell, for so many coefficients."
