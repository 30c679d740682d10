"""What the model's columns cannot explain at the n examined working rows.

After whitening, t = Xβ + Zb + e. Z holds the columns of groups and smooths, which keep their
priors at the typical θ. X holds the rest, whose priors are made flat. If C is the exact engine's
posterior covariance under those priors, then P = I − ΦCΦᵀ turns any column into its residuals, and
tᵀPt is the residual sum of squares of generalised least squares.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesreg.checks.at_fit import columns_in
from bayesreg.checks.fitted_rows import Residuals
from bayesreg.common.arrays import Floats, as_dense, slices
from bayesreg.common.dependence import independent_columns
from bayesreg.exact.solvers.blocked import BlockedSolver
from bayesreg.exact.summary.summary import summarise
from bayesreg.specification.priors.blocks import FlatBlock, GaussianBlock, PriorBlock
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Response

MOST_PROJECTED = 1_000
"""Past this many columns in X, the checks that need a projection are not made."""

_SIMULATIONS = 400
_NUMBERS = 10**7  # The most in one array of work.
_LEAST_NEW = 3e-4  # The share of a column's length that must be new to the model.


class ResidualProjection:
    def __init__(self, residuals: Residuals) -> None:
        self.residuals, rows = residuals, residuals.working.take(residuals.examined)
        self.rows = rows = replace(rows, response=Response(rows.response.values))  # Each is one.
        # The whitened columns, as the priors see them.
        self.phi = residuals.resolved.projected(residuals.whitened(rows).phi)
        # The priors of Z: those that learn a scale, and those stated for the levels of a group.
        blocks, fixed = residuals.gaussian.resolved.blocks, rows.fixed_columns
        shrunk = [each for each in blocks if each.hyperparameters or each.columns[0] not in fixed]
        self.free = np.setdiff1d(np.arange(rows.width), columns_in(shrunk))  # The columns of X.

        # The residuals (n,) at the fitted β, which its prior may have pulled.
        raw = rows.less_offset - residuals.fitted[residuals.examined]
        self.as_fitted = self.whiten(raw[:, None])[:, 0]
        effects = residuals.resolved.u_from(residuals.coefficients)
        effects = effects - residuals.gaussian.solver.roots.mean
        effects[self.free] = 0
        self.target = self.as_fitted + self.phi @ effects  # t less the fitted Xβ.

        # What no choice of β could explain (n,), its degrees of freedom, and why they may be few.
        self.errors, self.spare = np.zeros_like(self.target), 0
        self.obstacle = "There are too many coefficients for this check."
        if len(self.free) > MOST_PROJECTED:
            return
        self._solver = BlockedSolver(summarise(rows), self._with_flat_priors(shrunk))
        self.given = self._solver.given(residuals.gaussian.rule.points)
        self.errors = self.residuals_of(self.target[:, None])[:, 0]
        self.spare = len(rows) - int(self._solver.roots.flat.sum())
        self.obstacle = "There are too few rows to tell, for so many coefficients."
        if self.spare and np.abs(self.errors).max() < 1e-3:
            self.spare = 0
            self.obstacle = "The fit passes through every row, so no errors are left."

    def _with_flat_priors(self, shrunk: list[PriorBlock]) -> ResolvedModel:
        x = as_dense(self.phi[:, self.free])
        lengths = np.linalg.norm(x, axis=0)
        lengths[lengths == 0] = 1
        kept = independent_columns(x, rounding=1e-9 * lengths)
        rest = np.setdiff1d(np.arange(len(lengths)), kept)
        # A column that others can stand in for adds nothing, and must not be flat.
        held = GaussianBlock("", self.free[rest], "", np.zeros(len(rest)), 1 / lengths[rest])
        blocks = (x for x in (*shrunk, FlatBlock("", self.free[kept], ""), held) if len(x.columns))
        return replace(self.residuals.gaussian.resolved, blocks=tuple(blocks))

    def whiten(self, columns: Floats) -> Floats:
        """Any columns (n, K) at the examined rows, whitened."""
        return self.residuals.whitened(replace(self.rows, fixed_phi=columns, groups=())).fixed_phi

    def coefficients(self, white: Floats) -> Floats:
        """The u (M, K) that best fits each of some whitened columns (n, K)."""
        return np.asarray(self.given.covariance_times(self.phi.T @ white)[0])

    def residuals_of(self, white: Floats) -> Floats:
        """P times some whitened columns (n, K)."""
        step = max(_NUMBERS // (self._solver.numbers + self.rows.width), 1)
        fitted = [self.phi @ self.coefficients(white[:, k]) for k in slices(white.shape[1], step)]
        return np.asarray(white - np.hstack(fitted))

    def new_part(self, columns: Floats, known: Floats | None = None) -> Floats:
        """Orthonormal columns for what some (n, K) add to the model, and to `known` such ones."""
        if not columns.size:
            return columns
        white = self.whiten(columns)
        new = self.residuals_of(white / np.maximum(np.linalg.norm(white, axis=0), 1e-300))
        if known is not None:
            new -= known @ (known.T @ new)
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
