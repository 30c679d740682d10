"""Which group terms are eliminated level by level, and which columns remain.

The term with the most levels is the first tier. A term that the last tier is nested in is the
next. Any other is crossed with them, and its columns join the fixed ones in the remainder.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Integers
from bayesreg.common.limits import MAX_COLUMNS
from bayesreg.errors import BayesregError, listing
from bayesreg.exact.solvers.prior_roots import PriorRoots
from bayesreg.specification.rows import GroupRows, Rows

_MOST_DENSE_CROSSED = 300  # Columns. With more, or more numbers than this, they stay sparse.
_MOST_DENSE_NUMBERS = 20_000_000
_MAX_NUMBERS = 200_000_000


@dataclass(frozen=True, eq=False)
class Tier:
    group: GroupRows
    parents: Integers  # (L,): the level of the next tier that each level lies in, or zeros.

    @property
    def size(self) -> int:
        """K, the effects of one level."""
        return len(self.group.term.effects)

    @property
    def levels(self) -> int:
        return len(self.parents)


@dataclass(frozen=True, eq=False)
class Arrangement:
    tiers: tuple[Tier, ...]
    crossed: tuple[GroupRows, ...]
    remainder: Integers  # The crossed terms' columns, and then the fixed ones.
    sparse: bool  # Whether the crossed terms' rows stay sparse, which allows one tier at most.


def arrange(rows: Rows, roots: PriorRoots) -> Arrangement:
    """Order the columns, or refuse a model whose remainder is past the limit."""
    chain: list[GroupRows] = []
    for group in sorted(rows.groups, key=lambda group: -len(group.term.levels)):
        separable = roots.is_alike_by_level(group.term) and holds_whole_series(group, rows)
        if separable and (not chain or _parents(chain[-1], group) is not None):
            chain.append(group)
    found = _arranged(rows, roots, chain, sparse=False)
    crossed = len(found.remainder) - rows.fixed_phi.shape[1]
    numbers = len(rows) * len(found.remainder)
    bulky = crossed > _MOST_DENSE_CROSSED or (crossed and numbers > _MOST_DENSE_NUMBERS)
    if bulky and rows.series is None:
        sparse = _arranged(rows, roots, chain[:1], sparse=True)
        found = sparse if len(sparse.remainder) <= MAX_COLUMNS else found
    terms = listing(group.term.label for group in found.crossed)
    if len(found.remainder) > MAX_COLUMNS:
        raise BayesregError(
            f"Beside the largest group and those nested with it, a model may have {MAX_COLUMNS:,} "
            f"columns, and with {terms} this one has {len(found.remainder):,}. A group counts "
            "here if it is crossed with a larger one, if its levels have different priors, or if "
            "correlated noise runs across its levels. Leave one out, or merge its rare levels."
        )
    if found.crossed and not found.sparse and numbers > _MAX_NUMBERS:
        raise BayesregError(
            f"With {terms}, this model needs {numbers:,} numbers at once, past the limit of "
            f"{_MAX_NUMBERS:,}. Leave out one of these groups, or fit fewer rows."
        )
    return found


def _arranged(rows: Rows, roots: PriorRoots, chain: list[GroupRows], sparse: bool) -> Arrangement:
    tiers = []
    for group, following in zip(chain, [*chain[1:], None], strict=False):
        parents = _parents(group, following) if following else None
        alone = np.zeros(len(group.term.levels), dtype=int)
        tiers.append(Tier(group, alone if parents is None else parents))
    crossed = tuple(group for group in rows.groups if group not in chain)
    # Neighbours among related levels are drawn together, so they should not be close relatives.
    shuffled = np.random.default_rng(0).permutation
    columns = [
        (shuffled(g.term.columns) if roots.is_related(g.term) else g.term.columns).ravel()
        for g in crossed
    ]
    return Arrangement(
        tuple(tiers), crossed, np.concatenate([*columns, rows.fixed_columns]), sparse
    )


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
