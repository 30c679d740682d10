"""The default priors. They may settle what the rows leave open, and never overrule them."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.sparse import csr_array

from bayesreg.common.arrays import Flags, Floats, Integers
from bayesreg.common.limits import MAX_SCALE
from bayesreg.errors import BayesregError, NoRows
from bayesreg.specification.likelihoods import Gaussian, Likelihood, Ordinal
from bayesreg.specification.moments import Moments, mean_and_sd
from bayesreg.specification.priors.blocks import FlatBlock, GaussianBlock
from bayesreg.specification.priors.hyperparameters import Cutpoints
from bayesreg.specification.priors.response_scale import (
    BREADTH,
    ResponseScale,
    link_scale,
    response_scale,
)
from bayesreg.specification.priors.scales import FlooredHalfNormal, Known, ScalePrior
from bayesreg.specification.resolved import ResolvedModel, intercept_projection
from bayesreg.specification.rows import Layout, Rows

_EPSILON = float(np.finfo(float).eps)
_ENOUGH_SPARE_ROWS = 5


def zellner(
    columns: Floats, spreads: Floats, rounding: Floats, given: int
) -> tuple[Floats, Floats]:
    """Zellner's g-prior, N(0, (XᵀX/N)⁻¹), which no linear change of the columns alters.

    Independent priors on year and year² would instead forbid whatever lies in the small difference
    between the two. `columns` (any, K) has the sums of products XᵀX/N, `spreads` their lengths or a
    positive stand-in, and `rounding` how long a column of pure rounding error could be. The prior
    is on the coefficients of all but the first `given` columns, whatever theirs are.

    Returns:
        An upper triangle T with ones on its diagonal, and the sds of independent u, where w = Tu.
        uⱼ is the coefficient of what is left of column j once those before it are regressed out.
    """
    standard = columns / spreads
    # One made-up row for each direction that the rows do not see gives it its plain spread.
    unseen = _null_space(standard, np.maximum(rounding / spreads, _EPSILON))
    factor = np.linalg.qr(np.vstack([standard, unseen.T]), mode="r")[given:, given:]
    left, spreads = np.diag(factor), spreads[given:]
    inverse = solve_triangular(factor / left[:, None], np.eye(len(left)), unit_diagonal=True)
    inverse[np.abs(inverse) < 1e-13] = 0  # Orthogonal columns are left as they are.
    return inverse * spreads / spreads[:, None], 1 / np.abs(left * spreads)


def _null_space(columns: Floats, rounding: Floats) -> Floats:
    """An orthonormal basis (K, K − rank) of the combinations that are only rounding error."""
    upper, order = qr(columns / rounding, mode="r", pivoting=True, check_finite=False)
    rank, size = int(np.sum(np.abs(np.diag(upper)) > 1)), len(order)
    solved = solve_triangular(upper[:rank, :rank], upper[:rank, rank:])
    combinations = np.empty((size, size - rank))
    combinations[order] = np.vstack([-solved, np.eye(size - rank)]) / rounding[order, None]
    return np.asarray(np.linalg.qr(combinations)[0])


@dataclass
class Defaults:
    """Scales taken from the rows."""

    layout: Layout
    _moments: Moments
    likelihood: Likelihood = field(default_factory=Gaussian)
    known_sigma: float = 0.0
    outer_intercept: bool = False  # Whether the model has one outside these columns.
    used: bool = False  # Whether any scale was asked for.

    @property
    def moments(self) -> Moments:
        if not self._moments.count:
            raise NoRows(
                "There are no complete rows, and default priors take their scale from the rows. "
                "Check the data for missing values, or state both prior= and noise=."
            )
        self.used = True
        return self._moments

    @property
    def rows(self) -> Rows:
        """Those of a model that keeps any: one with groups, or that is not Gaussian."""
        assert self.moments.rows is not None
        return self.moments.rows

    @cached_property
    def intercept(self) -> int | None:
        """The intercept; in a bare matrix, the first constant column stands for it."""
        if self.layout.intercept is not None or not self.layout.bare:
            return self.layout.intercept
        mean, sd = self._moments.mean[:-1], self._moments.sd[:-1]
        constant = np.flatnonzero((sd == 0) & (mean != 0))
        return int(constant[0]) if constant.size else None

    @property
    def _centred(self) -> bool:
        has_cutpoints = isinstance(self.likelihood, Ordinal)
        return self.outer_intercept or has_cutpoints or self.intercept is not None

    @cached_property
    def response(self) -> ResponseScale:
        places = np.flatnonzero(self._unrestrained)
        if self.likelihood.has_noise:
            return response_scale(self.moments, places, self._centred, self.known_sigma)
        return link_scale(self.likelihood, self.rows, places, self._centred)

    @property
    def breadth(self) -> float:
        """By how much the curve may vary."""
        return BREADTH * self.response.spread

    @property
    def noise(self) -> ScalePrior:
        if not self.likelihood.has_noise:
            return Known(sd=1)
        moments = self.moments
        size = float(np.hypot(moments.mean[-1], moments.sd[-1]))
        floor = max(1e-9 * (self._spreads[-1] or size or 1.0), 100 * _EPSILON * size)
        return FlooredHalfNormal(self.breadth * moments.root_weight, floor * moments.root_weight)

    @property
    def cutpoints(self) -> Cutpoints | None:
        """About where the levels' shares would put them, if no column mattered.

        Columns that matter push all the cutpoints apart, so the gaps have a factor in common
        beside each one's own.
        """
        if not isinstance(likelihood := self.likelihood, Ordinal):
            return None
        rows, breadth = self.rows, self.breadth
        counts, size = rows.response.n_rows, len(likelihood.cutpoint_names)
        totals = np.bincount(rows.response.values.astype(int) - 1, counts, size + 1)
        totals = np.maximum(totals, 0.5)
        typical = likelihood.link_function.of(np.cumsum(totals)[:-1] / totals.sum())
        anchor = int(np.argmin(np.abs(typical)))
        offset = 0.0 if rows.offset is None else mean_and_sd(rows.offset, counts)[0]
        mean = np.append(typical[anchor] + offset, np.log(np.diff(typical)))
        covariance = np.eye(size)
        covariance[0, 0], covariance[1:, 1:] = breadth**2, covariance[1:, 1:] + 1
        root = np.linalg.cholesky(covariance)
        return Cutpoints(likelihood.cutpoint_names, anchor, mean, root, self.column_means)

    @cached_property
    def column_means(self) -> Floats:
        return self._in_place(self.moments.mean[:-1])

    @cached_property
    def column_spreads(self) -> Floats:
        """Each column's plain spread. A sine and its cosine share one, so phase does not count."""
        spreads = self._in_place(self._spreads[:-1])
        for family in self.layout.families:
            spreads[family] = np.sqrt(np.mean(spreads[family] ** 2, axis=0))
        spreads = np.where(spreads > 0, spreads, np.abs(self.column_means))
        return np.where(spreads > 0, spreads, 1.0)

    def unit_prior(self, unstated: Flags, shrunk: Flags) -> tuple[Floats, csr_array]:
        """The prior on the `unstated` columns for a response whose spread is 1: Zellner's.

        It is the sd of each uⱼ (M,), and P (M, M) such that w = u − Pu. It leaves room for whatever
        the other columns may explain, unless they are `shrunk` by a scale that is learned.
        """
        sd, width = 1 / self.column_spreads, len(unstated)
        amounts: list[Floats] = [np.empty(0)]
        places = [np.empty((2, 0), int)]
        for family in (self._ordinary(shrunk)[None], *self.layout.families):
            is_open = unstated[family].all(axis=0)
            given = family[:, ~is_open & ~shrunk[family].any(axis=0)]
            columns = family[:, is_open]
            if not columns.size or family.shape[1] == 1:
                continue
            triangle, sd[columns] = self._zellner(np.hstack([given, columns]), given.shape[1])
            above = np.nonzero(np.triu(triangle, 1))
            amounts += [-triangle[above]] * len(columns)
            places += [phase[np.array(above)] for phase in columns]
        return sd, csr_array((np.hstack(amounts), tuple(np.hstack(places))), (width, width))

    def with_intercept(self, projection: csr_array) -> csr_array:
        """P, extended so that the intercept's u is the curve's height at the centre of the data."""
        assert self.intercept is not None
        centre = self.column_means / self.column_means[self.intercept]
        # Pooled columns vary about zero by construction, so the intercept is their mean.
        for columns in ([self.intercept], *self.layout.pooled.values()):
            centre[columns,] = 0
        return projection + intercept_projection(self.intercept, centre - centre @ projection)

    @cached_property
    def _unrestrained(self) -> Flags:
        """Which fixed columns are neither basis functions nor the wiggles of a smooth."""
        layout = self.layout
        restrained = [*layout.pooled.values(), *(family.ravel() for family in layout.families)]
        return ~np.isin(layout.fixed_columns, np.concatenate([[], *restrained]))

    def _ordinary(self, shrunk: Flags) -> Integers:
        """The columns that share Zellner's prior.

        With few rows to spare, unrelated inputs are nearly collinear by chance, so they are
        restrained too. With more columns than rows, all are.
        """
        layout, rows = self.layout, self.moments.count - self._centred
        columns = layout.fixed_columns[self._unrestrained & ~shrunk[layout.fixed_columns]]
        columns = columns[columns != self.intercept]
        if rows - len(columns) < min(len(columns) / 2, _ENOUGH_SPARE_ROWS):
            columns = np.intersect1d(columns, layout.related).astype(int)
        return columns if len(columns) <= rows else columns[:0]

    def _zellner(self, family: Integers, given: int) -> tuple[Floats, Floats]:
        """Of a family (phases, K), whose phases count as further rows of the same K columns."""
        moments, places = self.moments, np.searchsorted(self.layout.fixed_columns, family)
        parts = [moments.centred[:, phase] / np.sqrt(moments.total_weight) for phase in places]
        if not self._centred:
            parts.append(moments.mean[places])
        rounding = moments.rounding(moments.mean[places], moments.sd[places]).max(axis=0)
        columns = np.vstack(parts) / np.sqrt(len(family))
        return zellner(columns, self.column_spreads[family[0]], rounding, given)

    @cached_property
    def _spreads(self) -> Floats:
        mean, sd = self.moments.mean, self.moments.sd
        spreads = sd if self._centred else np.hypot(mean, sd)
        return np.where(spreads > 8 * _EPSILON * np.abs(mean), spreads, 0.0)

    def _in_place(self, of_fixed: Floats) -> Floats:
        """A number for each fixed column, among zeros for the columns of groups."""
        values = np.zeros(len(self.layout.names))
        values[self.layout.fixed_columns] = of_fixed
        return values


def refuse_extreme_units(layout: Layout, moments: Moments, resolved: ResolvedModel) -> None:
    """Refuse units that overflow the variance of an unknown with no stated prior."""
    if not moments.total_weight:
        return
    # No squares are taken here, since they are what would underflow.
    spreads = np.abs(moments.centred).max(axis=0) / np.sqrt(moments.total_weight)
    sizes = np.maximum(np.abs(moments.mean), spreads)
    columns, response = sizes[:-1], float(sizes[-1]) if resolved.likelihood.has_noise else 1.0
    if (resolved.noise.sigma or resolved.from_data) and 0 < response < 1 / MAX_SCALE:
        raise BayesregError(
            f"The response is about {response:.0e}, too small for its variance to be computed. "
            f"Multiply it by 1e{min(-round(np.log10(response)), 308)}, to change its units."
        )
    least = max(response, 1) / MAX_SCALE
    extreme = (columns > 0) & ((columns < least) | (columns > (response or 1) * MAX_SCALE))
    for place in np.flatnonzero(extreme):
        column = layout.fixed_columns[place]
        block = next(block for block in resolved.blocks if column in block.columns)
        by_default = isinstance(block, GaussianBlock) and block.default
        shares_a_spread = any(column in family for family in layout.families if len(family) > 1)
        if isinstance(block, FlatBlock) or (by_default and not shares_a_spread):
            raise BayesregError(
                f"The column {layout.names[column]!r} is about {columns[place]:.0e} and the "
                f"response about {response:.0e}, so the variance of its coefficient is beyond the "
                "range of floating-point numbers. Change the units of the inputs and the response "
                "so that each is nearer to 1."
            )
