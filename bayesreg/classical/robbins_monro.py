"""Maximum likelihood by stochastic gradient steps, one row at a time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.common.limits import MAX_COLUMNS
from bayesreg.common.validation import finite, positive, whole
from bayesreg.errors import BayesregError
from bayesreg.specification.design.matrix import MatrixDesign

_RUNAWAY = 1e3  # An error this many times the largest response is no passing overshoot.


class RobbinsMonro:
    """After the nth row, w += ηₙ (t − wᵀφ) φ, with ηₙ = a/(b + n)^κ. It holds no rows.

    Args:
        columns: The number of columns M, or their names.
        a: By default the steps are taken on standardised columns, and a is the largest that
            overshoots no row so far. Then no choice of units slows it, and it cannot diverge.
        b: About how many rows pass before the steps begin to shrink.
        kappa: κ, above ½ and at most 1.
        average: Whether `coef` is a running mean of the steps' results, which is far less noisy.

    >>> learner = RobbinsMonro(["Intercept", "x"])
    >>> for x in np.random.default_rng(0).uniform(size=3000):
    ...     learner.learn([1, x], 2 + 3 * x)
    >>> learner.coef.round(2).to_dict(), round(learner.predict([1, 1]), 2)
    ({'Intercept': 2.0, 'x': 3.0}, 5.0)
    """

    rows_used = 0
    rows_dropped = 0  # Those that were passed over because they miss a value.

    def __init__(
        self,
        columns: int | Sequence[str],
        *,
        a: float | None = None,
        b: float = 10_000,
        kappa: float = 0.6,
        average: bool = True,
    ) -> None:
        if np.ndim(columns):
            self._design = MatrixDesign.of(pd.DataFrame(columns=columns))
        else:
            size = whole(columns, "columns", 1, MAX_COLUMNS)
            self._design = MatrixDesign.of(np.empty((0, size)))
        self._a = None if a is None else positive(a, "a")
        self._b, self._kappa = finite(b, "b"), finite(kappa, "kappa")
        _check_schedule(self._b, self._kappa)
        self._average = average
        self._units = _Units(len(self._design.names))
        self._latest: Floats = np.zeros(len(self._design.names))
        self._coef = self._latest
        self._averaged = 0
        self._largest_target = 0.0

    @property
    def coef(self) -> pd.Series:
        """The estimate of w, (M,)."""
        return pd.Series(self._coef, pd.Index(self._design.names, name="term"), name="coef")

    def predict(self, phi: Any) -> Any:
        """wᵀφ: a number for one row (M,), and an array (N,) for rows (N, M)."""
        rows = self._design.rows(phi)
        rows.cleaned()  # Refuses infinities. A missing value gives NaN.
        means = rows.phi @ self._coef
        return means if np.ndim(phi) == 2 else float(means[0])

    def learn(self, phi: Any, target: Any) -> None:
        """Step on one row, φ (M,) and a number t; or on each of the rows (N, M) and (N,) in turn.

        A step that diverges is refused, and the estimate stays as it was before that row.
        """
        rows = self._design.rows(phi, np.nan if target is None else target).cleaned()
        self.rows_dropped += rows.dropped
        for row, value in zip(rows.phi, rows.less_offset.tolist(), strict=True):
            self._step(row, value)

    def _step(self, phi: Floats, target: float) -> None:
        decay = (self._b + self.rows_used + 1) ** -self._kappa
        self._largest_target = max(self._largest_target, abs(target))
        if self._a is None:
            coef, afresh = self._units.widened(phi, self._latest)
            step = (self._b + 1) ** self._kappa * decay * self._units.direction(phi)
            self._averaged *= not afresh
        else:
            coef, step = self._latest, self._a * decay * phi
        error, reach = target - float(coef @ phi), float(step @ phi)
        # The row's error is multiplied by 1 − reach.
        if reach > 2 and not abs(error * (1 - reach)) <= _RUNAWAY * self._largest_target:
            raise BayesregError(
                f"The steps diverge: at row {self.rows_used + 1:,}, a step multiplies the error by "
                f"{reach - 1:.3g}. Start again with a smaller a or a larger b, or leave a out."
            )
        self._latest = coef + error * step
        self.rows_used, self._averaged = self.rows_used + 1, self._averaged + 1
        # The kth result counts k times, so that the poor early ones fade.
        share = 2 / (self._averaged + 1) if self._average else 1
        self._coef = (1 - share) * self._coef + share * self._latest

    def __repr__(self) -> str:
        schedule = f"a={self._a}, b={self._b:g}, kappa={self._kappa:g}, average={self._average}"
        return f"RobbinsMonro({len(self._coef)}, {schedule}) after {self.rows_used:,} rows"


def _check_schedule(b: float, kappa: float) -> None:
    if b < 0:
        raise BayesregError(f"b must be at least 0, not {b:g}.")
    faults = {
        "the steps do not tend to zero": kappa <= 0,
        "the squares of the steps have an infinite sum, so the noise never dies": kappa <= 0.5,
        "the steps have a finite sum, so they can stop short": kappa > 1,
    }
    for fault, found in faults.items():
        if found:
            raise BayesregError(f"With kappa={kappa:g}, {fault}. Choose 0.5 < kappa ≤ 1.")


class _Units:
    """Each column's centre and size, from the rows so far.

    They settle as rows arrive, leaving the Robbins–Monro step times a fixed positive matrix.
    """

    def __init__(self, size: int) -> None:
        self.count, self.longest = 0, 0.0
        self.low: Floats = np.full(size, math.inf)
        self.high: Floats = -self.low
        self.mean: Floats = np.zeros(size)
        self.sizes = self.sizes_at_restart = np.zeros_like(self.mean)
        self.constant: int | None = None  # The column that can make up for centring the others.

    def widened(self, phi: Floats, coef: Floats) -> tuple[Floats, bool]:
        """Take in a row. Gives w in the new units, and whether its earlier values are stale."""
        self.count += 1
        centre, self.mean = self.mean, self.mean + (phi - self.mean) / self.count
        if not ((phi < self.low) | (phi > self.high)).any():
            return coef, False
        self.low, self.high = np.minimum(self.low, phi), np.maximum(self.high, phi)
        constant = next(map(int, np.flatnonzero((self.low == self.high) & (phi != 0))), None)
        sizes = np.maximum(-self.low, self.high)
        if constant is not None:
            sizes = (self.high - self.low) / 4
            sizes[constant] = abs(phi[constant])
        sizes[sizes < 1e-200] = 0
        afresh = constant != self.constant or bool((sizes > 2 * self.sizes_at_restart).any())
        if constant != self.constant:
            coef = np.zeros_like(coef)
        # A coefficient learned on a sliver of its column's range would be wild on the rest.
        shrunk = coef * np.divide(self.sizes, sizes, out=np.zeros_like(sizes), where=coef != 0)
        if constant is not None:
            shrunk[constant] += (coef - shrunk) @ centre / phi[constant]
        self.constant, self.sizes = constant, sizes
        if afresh:
            self.sizes_at_restart, self.longest = sizes, 0.0
        return shrunk, afresh

    def direction(self, phi: Floats) -> Floats:
        """The change in w that removes at most one unit of this row's error."""
        inverse = np.divide(1, self.sizes, out=np.zeros_like(self.sizes), where=self.sizes > 0)
        centres = np.zeros_like(phi)
        if self.constant is not None:
            centres[:] = self.mean
            centres[self.constant] = 0
        standard = (phi - centres) * inverse
        self.longest = max(self.longest, float(standard @ standard))
        direction: Floats = standard * inverse / (self.longest or 1)
        if self.constant is not None:
            direction[self.constant] -= direction @ centres / phi[self.constant]
        return direction
