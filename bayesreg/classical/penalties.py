"""Minimising ½‖z − Aw‖² + (λ/2) Σ|wⱼ|^q, with a method for each range of q."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import linalg

from bayesreg.common.arrays import Floats
from bayesreg.common.factor import EPSILON, absorb, lengths
from bayesreg.errors import BayesregError

_MOST_ROUNDS = 5_000
_solve_triangular = partial(linalg.solve_triangular, check_finite=False)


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
            return _lasso(self.matrix, self.target, np.full(len(start), self.strength / 2), start)
        if self.q > 1:
            return self._descended(start)
        # There are many local minima. Come from no columns and from all, and keep the better.
        nothing = np.zeros_like(start)
        dense = _lasso(self.matrix, self.target, 1e-12 * self._sizes * self._reach, nothing)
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
            result[free] = _lasso(columns, self.target, slopes, start)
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
    factor = absorb(top, np.column_stack([matrix, target]))
    return np.asarray(linalg.solve_triangular(factor[:-1, :-1], factor[:-1, -1]))


def _lasso(matrix: Floats, target: Floats, slopes: Floats, start: Floats) -> Floats:
    """The w that minimises ½‖target − matrix w‖² + Σ slopesⱼ|wⱼ|.

    Coordinate descent crawls on correlated columns, such as raw powers. Here the signs of w are
    guessed, which leaves a linear problem, and the guess is mended one column at a time (Osborne,
    Presnell and Turlach, 2000). Each change lowers the objective, so the search ends.

    The columns where `start` is not zero must be independent, as they are in any solution.
    """
    coef, active, sizes = start.copy(), np.flatnonzero(start), lengths(matrix)
    q, r = linalg.qr(matrix[:, active])
    rounding, visited = 8 * EPSILON * sizes * linalg.norm(target), set()
    while True:
        count, signs = len(active), np.sign(coef[active])
        solve, rotated = partial(_solve_triangular, r[:count]), q.T @ target
        pull = solve(slopes[active] * signs, trans="T")
        best = solve(rotated[:count] - pull)
        if (np.sign(best) != signs).any():
            coef[active] = _advanced(coef[active], best - coef[active], 1.0)[0]
        else:
            coef[active] = best
            # Residuals from the factor keep their digits, however large the coefficients are.
            gradient = matrix.T @ (q @ np.append(pull, rotated[count:]))
            excess = np.where(coef == 0, np.abs(gradient) - slopes - rounding, 0)
            pattern = np.sign(coef).astype(np.int8).tobytes()
            if not (excess > 0).any() or pattern in visited:  # Only rounding can lead back.
                return coef
            visited.add(pattern)
            new = np.argmax(excess / np.where(sizes > 0, sizes, 1))
            column, sign = q.T @ matrix[:, new], np.sign(gradient[new])
            # The new column takes over from the others; what they cannot mimic limits it.
            own = linalg.norm(column[count:])
            limit = excess[new] / own / own if own > 8 * EPSILON * sizes[new] else np.inf
            moved, distance = _advanced(coef[active], -sign * solve(column[:count]), limit)
            if distance == np.inf:
                return coef
            coef[active], coef[new] = moved, sign * distance
            q, r = linalg.qr_insert(q, r, matrix[:, new], count, "col", check_finite=False)
            active = np.append(active, new)
        for place in np.flatnonzero(coef[active] == 0)[::-1]:
            q, r = linalg.qr_delete(q, r, place, which="col", check_finite=False)
            active = np.delete(active, place)


def _advanced(coef: Floats, direction: Floats, limit: float) -> tuple[Floats, float]:
    """Move as far as the limit, or until a coefficient is zero. Gives w and the distance."""
    reach = np.full(len(coef), np.inf)
    np.divide(-coef, direction, out=reach, where=np.sign(coef) * direction < 0)
    distance = min(limit, reach.min(initial=np.inf))
    if distance == np.inf:
        return coef, distance
    return np.where(reach <= distance, 0, coef + distance * direction), distance
