"""Which group terms are eliminated level by level, and which columns remain.

The term with the most levels is the first tier. A term that the last tier is nested in is the
next. Any other is crossed with them, and its columns join the fixed ones in the remainder.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array

from bayesreg.common.arrays import Floats, Integers, Matrix, as_dense
from bayesreg.common.limits import MAX_COLUMNS
from bayesreg.common.validation import check_count
from bayesreg.errors import BayesregError, listing
from bayesreg.exact.solvers.prior_roots import PriorRoots
from bayesreg.specification.rows import GroupRows, Rows
from bayesreg.specification.simulate import Population, population

_MOST_DENSE_CROSSED = 300  # Columns. With more, or more numbers than this, they stay sparse.
_MOST_DENSE_NUMBERS = 20_000_000
_MAX_NUMBERS = 200_000_000


@dataclass(frozen=True, eq=False)
class Tier:
    group: GroupRows
    population: Population
    size: int  # K, the effects of one level.
    levels: int  # L
    parents: Integers  # (L,): the level of the next tier that each level lies in, or zeros.


class Pairs(NamedTuple):
    """E pairs of a function and a level of one tier, in order."""

    functions: Integers
    levels: Integers
    entries: Floats  # (S or 1, K, E): the function's factors on the level's effects, or on its ξ.
    from_below: Integers  # The pair that each pair of the tier below lies in.


class Arrangement:
    """With `sparse`, the crossed terms' rows stay so, which allows one tier at most."""

    def __init__(self, rows: Rows, roots: PriorRoots, chain: list[Tier], sparse: bool) -> None:
        self.tiers, self.sparse = chain, sparse
        self.crossed = [group for group in rows.groups if all(group is not x.group for x in chain)]
        self.crossed.sort(key=lambda group: -_related_levels(group, roots))
        # Neighbours among related levels are drawn together, so they should not be close relatives.
        shuffled, terms = np.random.default_rng(0).permutation, (g.term for g in self.crossed)
        columns = [(shuffled(t.columns) if roots.is_related(t) else t.columns) for t in terms]
        self.remainder: Integers = np.concatenate([*columns, rows.fixed_columns], axis=None)

    def split(self, matrix: Matrix) -> tuple[Floats, list[Pairs]]:
        """The factors (D, n) of n linear functions on the remainder, and those on each tier."""
        by_tier, (functions, levels) = [], np.empty((2, 0), dtype=int)
        for tier in self.tiers:
            size, total, start = tier.size, tier.levels, tier.group.term.start
            own = coo_array(matrix[:, start : start + size * total])
            keys = np.r_[own.row.astype(int) * total + own.col // size, functions * total + levels]
            pairs, which = np.unique(keys, return_inverse=True)
            functions, levels = np.divmod(pairs, total)
            entries: Floats = np.zeros((1, size, len(pairs)))
            entries[0, own.col % size, which[: own.nnz]] = own.data
            by_tier.append(Pairs(functions, levels, entries, which[own.nnz :]))
            levels = tier.parents[levels]
        return as_dense(matrix[:, self.remainder]).T, by_tier


def arrange(rows: Rows, roots: PriorRoots) -> Arrangement:
    """Order the columns, or refuse a model whose remainder is past the limit."""
    chain: list[Tier] = []
    # Related levels are best drawn last, so only a group of like size may come after them.
    least = max((_related_levels(group, roots) for group in rows.groups), default=0) / 2
    for group in sorted(rows.groups, key=lambda group: -len(group.term.levels)):
        source, (levels, size) = population(roots.resolved, group.term), group.term.columns.shape
        if not (source and holds_whole_series(group, rows)):
            continue
        tier = Tier(group, source, size, levels, np.zeros(levels, dtype=int))
        if not chain and levels * size >= least:
            chain.append(tier)
        elif chain and (parents := _parents(chain[-1].group, group)) is not None:
            chain[-1:] = replace(chain[-1], parents=parents), tier
    found = Arrangement(rows, roots, chain, sparse=False)
    crossed = len(found.remainder) - rows.fixed_phi.shape[1]
    numbers = len(rows) * len(found.remainder)
    bulky = crossed > _MOST_DENSE_CROSSED or (crossed and numbers > _MOST_DENSE_NUMBERS)
    if bulky and rows.series is None:
        alone = [replace(tier, parents=0 * tier.parents) for tier in chain[:1]]
        sparse = Arrangement(rows, roots, alone, sparse=True)
        found = sparse if len(sparse.remainder) <= MAX_COLUMNS else found
    terms = listing(group.term.label for group in found.crossed)
    if len(found.remainder) > MAX_COLUMNS:
        raise BayesregError(
            f"Beside the largest group and those nested with it, a model may have {MAX_COLUMNS:,} "
            f"columns, and with {terms} this one has {len(found.remainder):,}. A group counts "
            "here if it is crossed with a larger one, if its levels have different priors, or if "
            "correlated noise runs across its levels. Leave one out, or merge its rare levels."
        )
    if found.crossed and not found.sparse:
        remedy = "Leave out one of these groups, or fit fewer rows."
        check_count(numbers, _MAX_NUMBERS, f"numbers to hold at once, with {terms}", remedy)
    return found


def _related_levels(group: GroupRows, roots: PriorRoots) -> int:
    return len(group.term.levels) * roots.is_related(group.term)


def _parents(inner: GroupRows, outer: GroupRows) -> Integers | None:
    """The level of `outer` that each level of `inner` lies in, if each lies in just one."""
    known = inner.codes >= 0
    return _function_of(inner.codes[known], outer.codes[known], len(inner.term.levels))


def holds_whole_series(group: GroupRows, rows: Rows) -> bool:
    """Whitening mixes the rows of a series, so they must all be of one level."""
    if rows.series is None:
        return True
    series, distinct = pd.factorize(rows.series.labels)
    return _function_of(series, group.codes, len(distinct)) is not None


def _function_of(arguments: Integers, values: Integers, count: int) -> Integers | None:
    table = np.zeros(count, dtype=int)
    table[arguments] = values
    return table if (table[arguments] == values).all() else None
