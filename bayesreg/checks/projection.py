"""What the model's columns cannot explain at the n examined rows, as a problem in least squares.

After whitening, t = Xβ + Zb + e, with b and e standard normal. Z holds the Q columns of groups and
smooths, each times the root of its prior covariance. X holds the rest, whose priors are ignored.
A column v is extended to (v − Zb, −b), where b = (ZᵀZ + I)⁻¹Zᵀv. Ordinary least squares on the
extended columns is generalised least squares under the covariance I + ZZᵀ, so the usual F tests
hold for every model, and the first n entries of a residual are those of the rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from bayesreg.checks.residuals import Residuals
from bayesreg.common.arrays import Floats, Integers, as_dense
from bayesreg.specification.priors.blocks import CorrelatedBlock, GaussianBlock, LearnedBlock
from bayesreg.specification.rows import Rows

MOST_PROJECTED = 1_000
"""Past this many columns in X, the checks that need a projection are not made."""

_REPLICATES = 400
_WEAKEST_PRIOR = 1e-12  # As a share of a column's sum of squares. Any less is lost in rounding.


@dataclass(frozen=True, eq=False)
class ResidualProjection:
    residuals: Residuals

    @cached_property
    def rows(self) -> Rows:
        return self.residuals.rows.take(self.residuals.examined)

    @cached_property
    def _phi(self) -> Any:
        """The whitened columns, as the priors see them."""
        return self.residuals.resolved.projected(self.residuals.whitened(self.rows).phi)

    @cached_property
    def _shrunk(self) -> list[tuple[Integers, Floats, Any]]:
        """For each block of Z: its columns, their prior mean, and the root of their covariance."""
        residuals, found = self.residuals, list[tuple[Integers, Floats, Any]]()
        plain, theta = residuals.rows.plain_columns, residuals.resolved.theta
        for stated, held in zip(residuals.resolved.blocks, residuals.held_blocks, strict=True):
            if isinstance(held, CorrelatedBlock):
                level = held.covariance.root(residuals.theta[theta.place(held.covariance)])
                root = sparse.kron(sparse.eye_array(len(held.columns) // len(level)), level)
                found.append((held.columns, np.zeros(len(held.columns)), root))
            elif isinstance(held, GaussianBlock) and held.root.ndim == 1:
                chosen = isinstance(stated, LearnedBlock) | ~np.isin(held.columns, plain)
                if chosen.any():
                    root = sparse.diags_array(held.root[chosen])
                    found.append((held.columns[chosen], held.mean[chosen], root))
        return found

    @cached_property
    def free(self) -> Integers:
        """The columns of X."""
        free = np.ones(self.rows.width, dtype=bool)
        for columns, _, _ in self._shrunk:
            free[columns] = False
        return np.flatnonzero(free)

    @property
    def affordable(self) -> bool:
        return len(self.free) <= MOST_PROJECTED

    @cached_property
    def _z(self) -> Any:
        parts = [
            sparse.csc_array(self._phi[:, columns] @ root) for columns, _, root in self._shrunk
        ]
        z = sparse.hstack([sparse.csc_array((len(self.rows), 0)), *parts], format="csc")
        return z[:, np.diff(z.indptr) > 0]  # A level may have no rows among those examined.

    @cached_property
    def _factor(self) -> Any:
        products = self._z.T @ self._z
        ridge = sparse.diags_array(np.maximum(1, _WEAKEST_PRIOR * products.diagonal()))
        return splu(sparse.csc_array(products + ridge), "MMD_AT_PLUS_A", diag_pivot_thresh=0)

    def _extended(self, white: Floats) -> Floats:
        if not self._z.shape[1]:
            return white
        effects = self._factor.solve(self._z.T @ white)
        return np.concatenate([white - self._z @ effects, -effects])

    def whiten(self, columns: Floats) -> Floats:
        """Any columns (n, K) at the examined rows, whitened."""
        return self.residuals.whitened(replace(self.rows, plain=columns, groups=())).plain

    def extend(self, columns: Floats) -> Floats:
        """Any columns (n, K), whitened and extended: (n + Q, K)."""
        return self._extended(self.whiten(columns))

    @cached_property
    def x(self) -> Floats:
        """X, extended."""
        return self._extended(as_dense(self._phi[:, self.free]))

    @cached_property
    def span(self) -> Floats:
        """An orthonormal basis of `x`, (n + Q, rank)."""
        return orthonormal(self.x, 1e-13)

    @cached_property
    def as_fitted(self) -> Floats:
        """The extended residual at the fitted β, which its prior may have pulled: (n + Q,)."""
        residuals = self.residuals
        target = self.rows.less_offset - residuals.fitted[residuals.examined]
        errors = residuals.as_normal(self.whiten(target[:, None])[:, 0])
        u = residuals.resolved.u_from(residuals.coefficients)
        for columns, mean, _ in self._shrunk:
            errors = errors + self._phi[:, columns] @ (u[columns] - mean)
        return self._extended(errors)

    @cached_property
    def errors(self) -> Floats:
        """The extended residual that no choice of β could explain, (n + Q,)."""
        return without(self.span, self.as_fitted)

    @cached_property
    def spare(self) -> int:
        """The degrees of freedom of `errors`; none, if they are only rounding or cannot be had."""
        if not self.affordable or np.abs(self.errors[: len(self.rows)]).max() < 1e-3:
            return 0
        return len(self.rows) - int(self.span.shape[1])

    @cached_property
    def leverage(self) -> Floats:
        """At the examined rows, with β free of its prior: (n,)."""
        of_x = np.sum(self.span[: len(self.rows)] ** 2, axis=1)
        return np.clip(self.residuals.leverage[self.residuals.examined], of_x, 0.99)

    @cached_property
    def replicates(self) -> Floats:
        """The rows' `errors` in data simulated from the model, (n, replicates)."""
        rng, (count, size) = np.random.default_rng(0), self._z.shape
        white = rng.standard_normal((count, _REPLICATES))
        white += self._z @ rng.standard_normal((size, _REPLICATES))
        return without(self.span, self._extended(white))[:count]

    def obstacle(self) -> str:
        """Why a pattern cannot be sought."""
        if not self.affordable:
            return "There are too many coefficients for this check."
        if len(self.rows) > self.span.shape[1] and not self.spare:
            return "The curve passes through every row, so no errors are left."
        return "There are too few rows to tell, for so many coefficients."


def without(basis: Floats, values: Floats) -> Floats:
    """What is left of some values, or columns, outside the span of an orthonormal basis."""
    return values - basis @ (basis.T @ values)


def orthonormal(columns: Floats, tolerance: float, lengths: Floats | None = None) -> Floats:
    """A basis of the columns' span, less what is below `tolerance` in units of their `lengths`."""
    lengths = np.linalg.norm(columns, axis=0) if lengths is None else lengths
    scaled = columns / np.where(lengths > 0, lengths, 1)
    basis, triangle, _ = linalg.qr(scaled, mode="economic", pivoting=True)
    return np.asarray(basis[:, np.abs(np.diag(triangle)) > tolerance])
