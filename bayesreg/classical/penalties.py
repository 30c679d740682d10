"""Minimising ½‖z − Aw‖² + (λ/2) Σ|wⱼ|^q, with a method for each range of q."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from bayesreg.classical.lasso import lasso
from bayesreg.common.arrays import Floats
from bayesreg.common.factor import EPSILON, lengths
from bayesreg.errors import BayesregError

_MOST_ROUNDS = 5_000


@dataclass(frozen=True, eq=False)
class Objective:
    matrix: Floats  # A, (K, M)
    target: Floats  # z, (K,)
    strength: float
    q: float

    def __call__(self, coef: Floats) -> float:
        residuals = self.target - self.matrix @ coef
        return float(residuals @ residuals + self.strength * np.sum(np.abs(coef) ** self.q)) / 2

    def minimiser(self, start: Floats) -> Floats:
        """`start` is zero, or the answer at another strength. It changes only the time taken."""
        if not (self.matrix.any() and self.target.any()):
            return np.zeros_like(start)
        if self.q == 2:
            return _ridge(self.matrix, self.target, self.strength)
        if self.q == 1:
            return lasso(self.matrix, self.target, np.full(len(start), self.strength / 2), start)
        if self.q > 1:
            return self._descended(start)
        # There are many local minima. Come from no columns and from all, and keep the better.
        nothing = np.zeros_like(start)
        dense = lasso(self.matrix, self.target, 1e-12 * self._sizes * self._reach, nothing)
        return min(self._descended(nothing), self._descended(dense), key=self)

    @cached_property
    def _sizes(self) -> Floats:
        return lengths(self.matrix)

    @cached_property
    def _reach(self) -> float:
        return float(linalg.norm(self.target))

    def _descended(self, coef: Floats) -> Floats:
        """Alternate moves of all the coefficients together with moves of each alone.

        The first kind is proof against correlated columns, and the second can leave zero.
        """
        for _ in range(_MOST_ROUNDS):
            together = self._newton(coef) if self.q > 1 else self._reweighted(coef)
            alone = self._swept(together)
            moved = linalg.norm(self.matrix @ (together - coef))
            moved += np.max(self._sizes * np.abs(alone - together))
            coef = alone
            if moved <= 1e-12 * self._reach + 16 * EPSILON * self._sizes @ np.abs(coef):
                return coef
        raise BayesregError(
            f"The search for the minimum at q={self.q:g} and strength={self.strength:g} did not "
            "settle. Bring the columns to like sizes with scale(x), or use q=1 or q=2."
        )

    def _reweighted(self, coef: Floats) -> Floats:
        """For q < 1 the penalty lies under its tangent, so the tangent's lasso does no worse."""
        free, result = np.flatnonzero(coef), np.zeros_like(coef)
        if free.size:
            columns, start = self.matrix[:, free], coef[free]
            slopes = self.strength / 2 * self.q * np.abs(start) ** (self.q - 1)
            if np.linalg.matrix_rank(columns / self._sizes[free]) < len(free):
                start = np.zeros_like(start)
            result[free] = lasso(columns, self.target, slopes, start)
        return result

    def _newton(self, coef: Floats) -> Floats:
        """For q > 1: the lowest point along Newton's direction."""
        from scipy.optimize import brentq

        free, result = np.flatnonzero(np.abs(coef) > 1e-250), coef.copy()
        if not free.size:
            return result
        q, factor, w = self.q, self.strength / 2 * self.q, coef[free]
        columns, residuals = self.matrix[:, free], self.target - self.matrix @ coef

        def slopes(w: Floats) -> Floats:
            with np.errstate(over="ignore"):
                return np.copysign(np.minimum(factor * np.abs(w) ** (q - 1), 1e200), w)

        roots = np.sqrt((q - 1) * np.abs(slopes(w))) / np.sqrt(np.abs(w))
        roots = np.maximum(roots, EPSILON * self._sizes[free])
        step = _damped(columns, residuals, roots, -slopes(w) / roots)
        change = columns @ step

        def rate(share: float) -> float:
            return float(change @ (share * change - residuals) + step @ slopes(w + share * step))

        if rate(0) < 0:
            result[free] += step * (2 if rate(2) <= 0 else brentq(rate, 0, 2, disp=False))
        return result

    def _swept(self, coef: Floats) -> Floats:
        """Set each coefficient in turn to its best value, given the others."""
        coef, residuals = coef.copy(), self.target - self.matrix @ coef
        for j in np.flatnonzero(self._sizes):
            column, size = self.matrix[:, j], float(self._sizes[j])
            log_cost = math.log(self.strength / 2) - 2 * math.log(size)
            best = _shrunk(float(coef[j] + column @ residuals / size / size), log_cost, self.q)
            residuals -= (best - coef[j]) * column
            coef[j] = best
        return coef


def _shrunk(value: float, log_cost: float, q: float) -> float:
    """The w that minimises ½(w − value)² + cost |w|^q, for q ≠ 1."""
    if value == 0:
        return 0.0
    goal = math.log(abs(value))
    if q < 1:
        log_least = (math.log(2 * (1 - q)) + log_cost) / (2 - q)
        if goal <= log_least + math.log((2 - q) / (2 - 2 * q)):
            return 0.0
    # In u = log|w|, log(|w| + cost q |w|^(q−1)) is convex: Newton's steps fall straight to it.
    u = goal
    for _ in range(100):
        pull = log_cost + math.log(q) + (q - 1) * u
        both = max(u, pull) + math.log1p(math.exp(-abs(u - pull)))
        step = (both - goal) / (math.exp(u - both) + (q - 1) * math.exp(pull - both))
        u -= step
        if step < 1e-14 or u < -750:
            break
    return math.copysign(abs(value) * math.exp(u - goal), value)


def _ridge(matrix: Floats, target: Floats, strength: float) -> Floats:
    """(AᵀA + λI)⁻¹Aᵀz, by a factor of [√λ I; A]."""
    count, size = matrix.shape
    if size <= count:
        return _damped(matrix, target, np.full(size, math.sqrt(strength)), np.zeros(size))
    # w lies in the span of the rows, which is smaller. Large columns first keeps the digits.
    order = np.argsort(-lengths(matrix))
    span, upper, pivots = linalg.qr(matrix.T[order], mode="economic", pivoting=True)
    coef: Floats = span @ _ridge(upper.T, target[pivots], strength)
    return coef[np.argsort(order)]


def _damped(matrix: Floats, target: Floats, diagonal: Floats, goals: Floats) -> Floats:
    """The least-squares solution of matrix w = target together with diagonal * w = goals."""
    top = np.diag(np.append(diagonal, 0))
    top[:-1, -1] = goals
    factor = linalg.lapack.dtpqrt(0, min(len(top), 32), top, np.column_stack([matrix, target]))[0]
    coef: Floats = linalg.solve_triangular(factor[:-1, :-1], factor[:-1, -1])
    return coef
