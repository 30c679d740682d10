"""All that the posterior needs to know of the rows, in a form that merges."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from bayesreg.common.arrays import Floats, Integers
from bayesreg.common.threads import suited_to
from bayesreg.exact.factoring import absorb, factorise
from bayesreg.specification.moments import Moments
from bayesreg.specification.rows import Rows


@dataclass(frozen=True, eq=False)
class Summary:
    """The triangular factor T of √weight · [1, [Φ t] − origin], and some counts.

    The leading column of ones takes up the means, so below its first row T is the factor of the
    centred columns, and a large offset costs no digits. The origin lies among the data.
    """

    origin: Floats  # (M + 1,)
    factor: Floats  # (M + 2, M + 2)
    count: float  # N in the likelihood. Forgetting and repeats make it differ from `rows`.
    log_weights: float  # Σ log weightᵢ
    low: Floats  # (K,): the range of each numeric input.
    high: Floats
    rows: int
    dropped: int
    input_sums: Floats | None = None  # (K,): unweighted. A design matrix has none.

    @cached_property
    def moments(self) -> Moments:
        root_weight, centred = self.factor[0, 0], self.factor[1:, 1:]
        if not root_weight:
            return Moments(0, 0, np.zeros_like(self.origin), np.zeros_like(self.origin), centred)
        mean = self.origin + self.factor[0, 1:] / root_weight
        sd = np.linalg.norm(centred, axis=0) / abs(root_weight)
        return Moments(self.count, root_weight**2, mean, sd, centred)

    def about(self, origin: Floats) -> Floats:
        """The factor of the same rows about another origin. Only its first row differs."""
        factor = self.factor.copy(order="F")
        factor[0, 1:] += factor[0, 0] * (self.origin - origin)
        return factor

    def projected(self, projection: csr_array | None) -> Floats:
        """A few rows with the same sums of products as √weight · [Φ − ΦP, t]."""
        rows, origin = self.factor[:, 1:].copy(), self.origin.copy()
        if projection is not None:  # The origin is projected apart, so that it costs no digits.
            rows[:, :-1] -= rows[:, :-1] @ projection
            origin[:-1] -= origin[:-1] @ projection
        rows[0] += self.factor[0, 0] * origin
        return rows

    def merged(self, other: "Summary") -> "Summary":
        """The summary of both sets of rows: O(M²) if the other is one row, else O(M³)."""
        if not (self.rows and other.rows):
            return replace(self if self.rows else other, dropped=self.dropped + other.dropped)
        origin = max(self, other, key=lambda summary: abs(summary.factor[0, 0])).moments.mean
        added = other.about(origin)
        return Summary(
            origin,
            absorb(self.about(origin), added[added.any(axis=1)]),
            self.count + other.count,
            self.log_weights + other.log_weights,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.rows + other.rows,
            self.dropped + other.dropped,
            _sum_of(self.input_sums, other.input_sums),
        )

    def followed_by(self, rows: Rows, forget: float) -> "Summary":
        """Add rows, each of which multiplies the log-likelihood of those before it by `forget`."""
        rows = rows.cleaned()
        shares = forget ** np.arange(len(rows) - 1.0, -1, -1)
        weights = shares if rows.weights is None else shares * rows.weights
        recent = summarise(replace(rows, weights=np.maximum(weights, np.finfo(float).tiny)))
        return self.faded(forget ** len(rows)).merged(replace(recent, count=float(shares.sum())))

    def faded(self, kept: float) -> "Summary":
        """The summary whose log-likelihood is `kept` times this one's."""
        return replace(self, factor=self.factor * np.sqrt(kept), count=self.count * kept)

    def as_repeats(self) -> "Summary":
        """Read the row weights as numbers of repeats, not as precisions."""
        return replace(self, count=self.moments.total_weight, log_weights=0.0)

    def widened(self, places: Integers, width: int) -> "Summary":
        """Move the columns to `places` among `width` columns. The new ones are zero."""
        origin, factor = np.zeros(width + 1), np.zeros((width + 2, width + 2), order="F")
        origin[np.r_[places, -1]] = self.origin
        moved = np.zeros((len(self.factor), width + 2))
        moved[:, np.r_[0, places + 1, -1]] = self.factor
        return replace(self, origin=origin, factor=absorb(factor, moved))

    def matches(self, other: "Summary") -> bool:
        """Whether two summaries could be of the same rows, to rounding."""
        if self.rows != other.rows or self.factor.shape != other.factor.shape:
            return False
        mine, theirs = self.about(self.moments.mean), other.about(self.moments.mean)
        size = np.linalg.norm(mine, axis=0)
        error = 1e-10 * size + 1e-14 * size[0] * np.abs(np.r_[0, self.moments.mean])
        allowed = np.outer(error, size + error)
        gap = np.abs(mine.T @ mine - theirs.T @ theirs)
        same_weights = np.isclose(self.log_weights, other.log_weights, 1e-9, 1e-9 * self.rows)
        return bool(same_weights and (gap <= allowed + allowed.T).all())


def summarise(rows: Rows) -> Summary:
    """Summarise rows. Those that miss a value are dropped, and infinities are refused."""
    # Bad values show in the result, so clean data needs no pass of its own to look for them.
    with np.errstate(invalid="ignore", over="ignore"), suited_to(rows.phi.shape[1]):
        found = factorise(rows)
    if not found.sound:
        rows = rows.cleaned()
        found = factorise(rows)
    log_weights = 0.0 if rows.weights is None else float(np.log(rows.weights).sum())
    count = len(rows)
    sums = None if rows.inputs is rows.plain else rows.inputs.sum(axis=0)
    origin, factor, low, high = found
    return Summary(origin, factor, count, log_weights, low, high, count, rows.dropped, sums)


def _sum_of(first: Floats | None, second: Floats | None) -> Floats | None:
    return None if first is None or second is None else first + second
