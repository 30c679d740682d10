"""All that the posterior needs to know of the rows, in a form that merges."""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from bayesreg.common.arrays import Floats, Integers, as_dense, slices
from bayesreg.common.factor import BLOCK_ROWS, absorb
from bayesreg.common.limits import MAX_MAGNITUDE
from bayesreg.common.threads import suited_to
from bayesreg.exact.summary.cells import Cells, Names, bare_rows, places_among, spread_out
from bayesreg.exact.summary.factoring import factorise, ranges
from bayesreg.specification.moments import Moments, mean_and_sd
from bayesreg.specification.rows import Layout, Rows
from bayesreg.specification.series import join_series


@dataclass(frozen=True, eq=False)
class Summary:
    """The triangular factor T of √weight · [1, [Φ t] − origin], and some counts.

    The leading column of ones takes up the means, so below its first row T is the factor of the
    centred columns, and a large offset costs no digits. The origin lies among the data.
    Φ here is the fixed columns. Groups and varying noise need `cells` as well.
    """

    origin: Floats  # (M + 1,)
    factor: Floats  # (M + 2, M + 2)
    count: float  # N in the likelihood. Forgetting and trials make it differ from `rows`.
    log_weights: float  # Σ log weightᵢ
    low: Floats  # (K,): the range of each numeric input.
    high: Floats
    rows: int  # With `counts=`, those that they stand for.
    dropped: int
    input_sums: Floats | None = None  # (K,): unweighted. A design matrix has none.
    cells: Cells | None = None
    # Which numeric inputs take no value but `low` and `high`. A design matrix has none.
    two_valued: tuple[bool, ...] | None = None
    offsets: Cells | None = None  # The rows with their offset for a response, which R² needs.
    unweighted: tuple[float, float] | None = None  # The response's mean and sd, if it has weights.

    @property
    def weighted(self) -> bool:
        """Whether the rows had weights other than 1. Forgetting alone does not count."""
        unequal = self.count == self.rows and self.log_weights != 0
        return unequal or not np.isclose(self.moments.total_weight, self.count, 1e-9, 0)

    @cached_property
    def moments(self) -> Moments:
        root_weight, centred = self.factor[0, 0], self.factor[1:, 1:]
        if not root_weight:
            return Moments(0, 0, np.zeros_like(self.origin), np.zeros_like(self.origin), centred)
        mean = self.origin + self.factor[0, 1:] / root_weight
        sd = np.linalg.norm(centred, axis=0) / abs(root_weight)
        moments = Moments(self.count, root_weight**2, mean, sd, centred, unweighted=self.unweighted)
        if self.cells is None:
            return moments
        return replace(moments, rows=self.cells.rows.counted(), counts=self.cells.counts)

    @property
    def width(self) -> int:
        """M, the groups' columns included."""
        return self.cells.rows.width if self.cells else len(self.origin) - 1

    def as_cells(self) -> Cells:
        """`cells`, or where none were needed, the factor's own rows."""
        if self.cells:
            return self.cells
        rows, counts = self.projected(None), np.zeros(len(self.factor))
        counts[0] = self.count
        return Cells(bare_rows(rows[:, :-1], rows[:, -1]), self.factor[:, 0], counts)

    @property
    def has_dense_form(self) -> bool:
        """Whether `dense` is affordable."""
        if self.cells is None or not self.cells.rows.groups:
            return True
        return self.width <= 2_500 and len(self.cells.rows) * self.width**2 <= 1e11

    def dense(self) -> "Summary":
        """The summary whose factor has the groups' columns too. It knows no varying noise."""
        if self.cells is None or self.width == len(self.origin) - 1:
            return self
        rows, ones, roots = self.cells.rows, self.cells.ones, self.cells.root_weights
        means = np.append((roots**2 * ones) @ rows.phi, (roots**2 * ones) @ rows.less_offset)
        origin = means / (self.moments.total_weight or 1)
        # A constant column must be centred to exact zeros.
        constant = np.append(self.fixed_columns, -1)[self.moments.sd == 0]
        origin[constant] = self.moments.mean[self.moments.sd == 0]
        factor: Floats = np.zeros((self.width + 2,) * 2, order="F")
        for some in slices(len(rows), BLOCK_ROWS):
            centred = np.c_[as_dense(rows.phi[some]), rows.less_offset[some]]
            centred -= ones[some, None] * origin
            centred[:, constant] = 0
            factor = absorb(factor, roots[some, None] * np.c_[ones[some], centred])
        return replace(self, origin=origin, factor=factor, cells=None)

    @property
    def fixed_columns(self) -> Integers:
        """The place of each of the factor's columns among all M."""
        return self.cells.rows.fixed_columns if self.cells else np.arange(self.width)

    def about(self, origin: Floats) -> Floats:
        """The factor of the same rows about another origin. Only its first row differs."""
        factor = self.factor.copy(order="F")
        factor[0, 1:] += factor[0, 0] * (self.origin - origin)
        return factor

    def projected(self, projection: csr_array | None) -> Floats:
        """A few rows with the same sums of products as √weight · [Φ − ΦP, t]."""
        rows, origin = self.factor[:, 1:].copy(), self.origin.copy()
        if projection is not None:  # The origin is projected apart, so that it costs no digits.
            rows[:, :-1] -= rows[:, :-1] @ projection.toarray()
            origin[:-1] -= origin[:-1] @ projection
        rows[0] += self.factor[0, 0] * origin
        return rows

    def merged(self, other: "Summary") -> "Summary":
        """The summary of both sets of rows: O(M²) if the other is one row, else O(M³)."""
        if not (self.rows and other.rows):
            kept = replace(self if self.rows else other, dropped=self.dropped + other.dropped)
            series = [x.cells.rows.series for x in (self, other) if x.cells and x.cells.rows.series]
            if kept.cells and series:  # Dropped rows are still a gap.
                rows = replace(kept.cells.rows, series=join_series(series))
                return replace(kept, cells=replace(kept.cells, rows=rows))
            return kept
        origin = max(self, other, key=lambda summary: abs(summary.factor[0, 0])).moments.mean
        added, input_sums = other.about(origin), None
        if self.input_sums is not None and other.input_sums is not None:
            input_sums = self.input_sums + other.input_sums
        return Summary(
            origin,
            absorb(self.about(origin), added[added.any(axis=1)]),
            self.count + other.count,
            self.log_weights + other.log_weights,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.rows + other.rows,
            self.dropped + other.dropped,
            input_sums,
            self.cells and other.cells and self.cells.merged(other.cells),
            _two_valued_in_both(self, other),
            self.offsets and other.offsets and self.offsets.merged(other.offsets),
            _unweighted_of_both(self, other),
        )

    def faded(self, kept: float) -> "Summary":
        """The summary whose log-likelihood is `kept` times this one's."""
        factor, cells = self.factor * np.sqrt(kept), self.cells and self.cells.faded(kept)
        offsets = self.offsets and self.offsets.faded(kept)
        return replace(self, factor=factor, count=self.count * kept, cells=cells, offsets=offsets)

    def as_repeats(self) -> "Summary":
        """Read the row weights as numbers of repeats, not as precisions."""
        return replace(self, count=self.moments.total_weight, log_weights=0.0, unweighted=None)

    def widened(self, old: Layout, new: Layout, noise: tuple[Names, Names] = ((), ())) -> "Summary":
        """The same rows under a layout that has more levels. Their columns are zero.

        `noise` has the old and the new names of a noise formula's columns.
        """
        places, width = places_among(old, new), len(new.fixed_columns)
        origin = spread_out(self.origin[None], np.r_[places, -1], width + 1)[0]
        moved = spread_out(self.factor, np.r_[0, places + 1, -1], width + 2)
        cells = self.cells and self.cells.widened(old, new, noise)
        offsets = self.offsets and self.offsets.widened(old, new, noise)
        wider = absorb(np.zeros((width + 2, width + 2), order="F"), moved)
        return replace(self, origin=origin, factor=wider, cells=cells, offsets=offsets)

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
        same_cells = not (self.cells and other.cells) or self.cells.matches(other.cells)
        return bool(same_weights and same_cells and (gap <= allowed + allowed.T).all())


def summarise(rows: Rows, shares: Floats | None = None, *, keep_rows: bool = False) -> Summary:
    """Summarise rows. Those that miss a value are dropped, and infinities are refused.

    `shares` (N,) says how much each of some clean rows adds to N, if that is not 1. A likelihood
    that is not Gaussian has no shorter summary than the rows, so it needs `keep_rows`.
    """
    # Bad values show in the result, so clean data needs no pass of its own to look for them.
    with np.errstate(invalid="ignore", over="ignore"), suited_to(rows.fixed_phi.shape[1]):
        origin, factor = factorise(rows.counted())
    if not np.abs(factor).max() + np.abs(origin).max() < MAX_MAGNITUDE:
        rows = rows.cleaned()
        origin, factor = factorise(rows.counted())
    low, high = ranges(rows.inputs)
    counts, copies = rows.response.repeats if shares is None else shares, rows.response.counts
    log_weights = 0.0 if rows.weights is None else np.log(rows.weights) @ rows.response.n_rows
    used = len(rows) if copies is None else int(copies.sum())
    count = used if counts is None else float(counts.sum())
    is_design = rows.inputs is rows.fixed_phi
    summary = Summary(origin, factor, count, float(log_weights), low, high, used, rows.dropped)
    if keep_rows:  # A design matrix is the user's own array, which may change later.
        kept = deepcopy(rows) if is_design else rows
        summary = replace(summary, cells=Cells.of(kept, counts, keep_rows))
    elif rows.groups or rows.noise_phi is not None or rows.series is not None:
        summary = replace(summary, cells=Cells.of(rows.counted(), counts))
    if rows.weights is not None:
        summary = replace(summary, unweighted=mean_and_sd(rows.less_offset, counts))
    if is_design:
        return summary
    if rows.offset is not None:
        bare = replace(rows.counted(), offset=None, noise_phi=None, series=None)
        summary = replace(summary, offsets=Cells.of(bare.responding(rows.offset)))
    at_ends = ((rows.inputs == low) | (rows.inputs == high)).all(axis=0)
    sums = rows.inputs.sum(axis=0) if copies is None else copies @ rows.inputs
    return replace(summary, input_sums=sums, two_valued=tuple(at_ends.tolist()))


def _two_valued_in_both(first: Summary, second: Summary) -> tuple[bool, ...] | None:
    if first.two_valued is None or second.two_valued is None:
        return None
    ends = zip(first.low, first.high, second.low, second.high, strict=True)
    each = zip(first.two_valued, second.two_valued, ends, strict=True)
    return tuple(one and other and len(set(values)) <= 2 for one, other, values in each)


def _unweighted_of_both(first: Summary, second: Summary) -> tuple[float, float] | None:
    if not (first.unweighted or second.unweighted):
        return None
    each = [x.unweighted or (x.moments.mean[-1], x.moments.sd[-1]) for x in (first, second)]
    (means, sds), counts = np.transpose(each), np.array([first.count, second.count])
    mean, between = mean_and_sd(means, counts)
    return mean, float(np.sqrt(between**2 + np.average(sds**2, weights=counts)))
