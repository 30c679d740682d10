"""The rows of a model with groups or varying noise, cut down to as few as say the same.

Rows that share all their levels, and their row of the noise formula, form a cell. Rotating a
cell's rows changes no likelihood, and leaves the group columns in a few of them. The other rows
of all the cells that have the same noise then reduce to one triangular factor.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import qr

from bayesreg.common.arrays import Floats, Integers
from bayesreg.exact.solvers.levels import factor_by_level, membership
from bayesreg.specification.rows import GroupRows, Layout, Response, Rows, concatenate

type Names = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Cells:
    """n rows with the same sums of products as the N that they stand for, whatever θ is.

    Correlated noise allows no reduction, and nor does any likelihood but the Gaussian.
    """

    rows: Rows
    ones: Floats  # (n,): what has become of a column of ones.
    counts: Floats  # (n,): the rows with any one noise add up to the number that they stand for.
    keeps_rows: bool = False

    @classmethod
    def of(cls, rows: Rows, counts: Floats | None = None, keep_rows: bool = False) -> "Cells":
        ones = np.ones(len(rows))
        return cls(rows, ones, ones if counts is None else counts, keep_rows).reduced()

    @property
    def unreduced(self) -> bool:
        """Whether the rows are the data's own."""
        return self.keeps_rows or self.rows.series is not None

    @property
    def root_weights(self) -> Floats:
        return np.ones(len(self.rows)) if self.rows.weights is None else np.sqrt(self.rows.weights)

    def merged(self, other: "Cells") -> "Cells":
        rows = concatenate([self.rows, other.rows])
        ones, counts = np.append(self.ones, other.ones), np.append(self.counts, other.counts)
        return Cells(rows, ones, counts, self.keeps_rows).reduced()

    def faded(self, share: float) -> "Cells":
        """The cells whose log-likelihood is `share` times that of these."""
        weighted = replace(self.rows, weights=share * self.root_weights**2)
        return replace(self, rows=weighted, counts=share * self.counts).reduced()

    def matches(self, other: "Cells") -> bool:
        """Whether both agree on the response and an arbitrary sum of the groups' columns."""
        rng, sums = np.random.default_rng(0), []
        w = rng.standard_normal(self.rows.width)
        w[self.rows.fixed_columns] = 0
        for cells in (self, other):
            scale = cells.root_weights * (1 + cells.rows.response.censored)
            if (noise := cells.rows.noise_phi) is not None:  # Any function of it tells rows apart.
                scale = scale * (2 + np.sin(noise @ np.sqrt(2 + np.arange(noise.shape[1]))))
            groups, target = scale * cells.rows.curve(w), scale * cells.rows.less_offset
            sums.append([groups @ groups, groups @ target, target @ target])
        squares, _, of_target = sums[0]
        allowed = 1e-10 * np.array([squares, np.sqrt(squares * of_target), of_target])
        return bool((np.abs(np.subtract(sums[0], sums[1])) <= allowed).all())

    def widened(self, old: Layout, new: Layout, noise: tuple[Names, Names]) -> "Cells":
        """As `Summary.widened`."""
        rows, groups = self.rows, []
        for group, term in zip(rows.groups, new.groups, strict=True):
            levels = np.append(pd.Index(term.levels).get_indexer(group.term.levels), -1)
            effects = pd.Index(term.effects).get_indexer(group.term.effects)
            values = spread_out(group.values, effects, len(term.effects))
            groups.append(GroupRows(term, levels[group.codes], values))
        fixed = spread_out(rows.fixed_phi, places_among(old, new), len(new.fixed_columns))
        rows = replace(rows, fixed_phi=fixed, groups=tuple(groups))
        if rows.noise_phi is not None:
            places = pd.Index(noise[1]).get_indexer(noise[0])
            rows = replace(rows, noise_phi=spread_out(rows.noise_phi, places, len(noise[1])))
        return replace(self, rows=rows)

    def anonymous(self) -> "Cells":
        """Cells with the same likelihood that tell no more of single rows than it needs."""
        if self.unreduced:
            return replace(self, rows=self.rows.anonymous())
        least = self._residuals_apart().reduced(most_unrotated=1)
        before, after = self._dense_columns, least._dense_columns
        rounding = 1e-12 * np.linalg.norm(before, axis=0)
        if before.shape == after.shape and (np.abs(before - after) <= rounding).all():
            return self  # Most are so already, and keep their answers to the last digit.
        return least

    @property
    def _dense_columns(self) -> Floats:
        return np.column_stack([self.rows.fixed_phi, self.rows.less_offset, self.ones])

    def _residuals_apart(self) -> "Cells":
        """Split each row into what the groups explain of it, and a residual in no group.

        Crossed groups can leave every row alone in its cell, but the residuals can be rotated.
        """
        rows, columns = self.rows, self._dense_columns
        if len(rows.groups) < 2 or not len(rows):
            return self
        explained = _explained_by_groups(rows, columns)
        values = np.hstack([group.values for group in rows.groups])
        both = np.block([[values, explained], [0 * values, columns - explained]])
        counts = np.append(self.counts, np.zeros(len(rows)))
        return _cells_like(rows, both, np.tile(np.arange(len(rows)), 2), len(rows), counts)

    def reduced(self, most_unrotated: int | None = None) -> "Cells":
        """By default, rows of one noise stay as they are unless a triangle would have fewer."""
        rows = self.rows
        if self.unreduced:
            return self
        values = [group.values for group in rows.groups]
        columns = np.column_stack([*values, self._dense_columns]).T
        columns, size = columns * self.root_weights, sum(each.shape[1] for each in values)
        strata = _strata(rows)

        # `sources` has, for each new row, an old one with the same levels and the same noise.
        between, sources, within = columns[:, :0], np.empty(0, dtype=int), columns[size:].T
        if size and len(rows):
            cells = _numbered([strata, *(group.codes for group in rows.groups)], len(rows))
            factors = factor_by_level(columns[None], size, cells, int(cells.max()) + 1)
            kept, cell = np.nonzero(factors.rows[0, range(size), range(size)])
            between, sources = factors.rows[0, kept, :, cell].T, _firsts(cells)[cell]
            within = factors.rest[0].T
        grouped = len(sources)
        triangles, places = _triangles(within, strata, most_unrotated or within.shape[1])
        between = np.hstack([between, np.pad(triangles.T, ((size, 0), (0, 0)))])
        sources = np.append(sources, places)

        counts = np.zeros(len(sources))
        counts[_firsts(strata[sources])] = np.bincount(strata, self.counts)
        return _cells_like(rows, between.T, sources, grouped, counts)


def _cells_like(old: Rows, table: Floats, sources: Integers, grouped: int, counts: Floats) -> Cells:
    """New rows with the noise of their `sources`, and in the first `grouped` their levels too.

    The table has the groups' values, and then the columns of `Cells._dense_columns`.
    """
    *values, dense = np.hsplit(table, np.cumsum([x.values.shape[1] for x in old.groups], dtype=int))
    codes = (np.where(np.arange(len(table)) < grouped, x.codes[sources], -1) for x in old.groups)
    groups = tuple(map(GroupRows, (x.term for x in old.groups), codes, values))
    noise_phi = None if old.noise_phi is None else old.noise_phi[sources]
    return Cells(bare_rows(dense[:, :-2], dense[:, -2], noise_phi, groups), dense[:, -1], counts)


def places_among(old: Layout, new: Layout) -> Integers:
    """Where each old fixed column is among the new fixed ones."""
    before, after = ([x.names[j] for j in x.fixed_columns] for x in (old, new))
    return np.asarray(pd.Index(after).get_indexer(before))


def bare_rows(
    fixed: Floats,
    target: Floats,
    noise_phi: Floats | None = None,
    groups: tuple[GroupRows, ...] = (),
) -> Rows:
    """Rows that are combinations of the user's, and so have no labels, inputs or row weights."""
    index, inputs = pd.RangeIndex(len(target)), np.empty((len(target), 0))
    return Rows(fixed, Response(target), None, index, inputs, noise_phi, groups=groups)


def _explained_by_groups(rows: Rows, columns: Floats) -> Floats:
    """The least-squares fit of the groups' columns to others (n, C), within each stratum."""
    from scipy.sparse.linalg import lsmr

    strata, blocks = _strata(rows), []
    for group in rows.groups:  # Columns that are orthonormal within a level converge fastest.
        codes = _numbered([strata, group.codes], len(rows))
        size, levels = len(group.term.effects), int(codes.max()) + 1
        directions = factor_by_level(group.values.T[None], size, codes, levels).directions[0]
        blocks += [sparse.diags_array(each) @ membership(codes, levels) for each in directions]
    matrix = sparse.hstack(blocks, format="csr")
    until_rounding = {"atol": 1e-16, "btol": 1e-16, "conlim": 0, "maxiter": 2**62}
    return np.column_stack([matrix @ lsmr(matrix, x, **until_rounding)[0] for x in columns.T])


def _triangles(rows: Floats, strata: Integers, most_unrotated: int) -> tuple[Floats, Integers]:
    """Each stratum's rows, reduced if there are many, with a source for each. None ends empty."""
    wanted = rows.any(axis=1)
    wanted[_firsts(strata)] = True
    places = np.flatnonzero(wanted)
    sizes = np.bincount(strata[places])
    few = places[sizes[strata[places]] <= most_unrotated]
    order, ends = places[np.argsort(strata[places], kind="stable")], np.cumsum(sizes)
    triangles, sources = [rows[few]], [few]
    for stratum in np.flatnonzero(sizes > most_unrotated):
        members = order[ends[stratum] - sizes[stratum] : ends[stratum]]
        triangles.append(_triangle(rows[members]))
        sources.append(members[: len(triangles[-1])])
    return np.vstack(triangles), np.concatenate(sources)


def _triangle(rows: Floats) -> Floats:
    """A factor that depends on the rows only through their sums of products.

    Without pivoting, a leading column of zeros would leave the first row as it is.
    """
    factor, order = qr(np.linalg.qr(rows, mode="r"), mode="r", pivoting=True, check_finite=False)
    pivots = np.diag(factor)[: max(np.count_nonzero(np.diag(factor)), 1)]
    return np.asarray(np.copysign(1, pivots)[:, None] * factor[: len(pivots), np.argsort(order)])


def _strata(rows: Rows) -> Integers:
    """Number the sets of rows that have the same noise, whatever θ is."""
    return _numbered([] if rows.noise_phi is None else list(rows.noise_phi.T), len(rows))


def _numbered(keys: list[Floats | Integers], count: int) -> Integers:
    """Number the distinct combinations of some keys from 0, for each of `count` rows."""
    numbers = np.zeros(count, dtype=int)
    for key in keys:
        codes, distinct = pd.factorize(key)
        numbers = pd.factorize(numbers * len(distinct) + codes)[0]
    return numbers


def _firsts(numbers: Integers) -> Integers:
    """Where each of the numbers 0, 1, … first occurs."""
    return np.unique(numbers, return_index=True)[1]


def spread_out(columns: Floats, places: Integers, width: int) -> Floats:
    wider = np.zeros((len(columns), width))
    wider[:, places] = columns
    return wider
