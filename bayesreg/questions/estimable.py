"""What the fitted rows can tell whatever the prior, and which combinations of levels they have.

As in emmeans, an input is nested in another if the formula has it only with that other, as in
region/farm, or if each of its levels occurs with one level of the other. Averages then run over
the combinations that exist, level by level from the outside in.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from math import prod

import numpy as np
import pandas as pd
from scipy.linalg import null_space
from scipy.sparse import csr_array

from bayesreg.common.arrays import Flags, Floats, Integers
from bayesreg.common.factor import lengths
from bayesreg.posterior.inputs import Inputs, Settings, crossed, size_of
from bayesreg.specification.formula import bases
from bayesreg.specification.formula.expressions import term_label

_ROUNDING = 1e-13  # Of a column, as a share of its length.
_TOLERANCE = 1e-6
_RESTRAINED = bases.Spanned, bases.Centred
_MOST_CELLS = 100_000
_POINT, _ANY = 0, 1  # Columns of our own. No input's name is a number.

type Occurs = Callable[[Settings], Flags]
"""Which combinations of some inputs' levels the fitted rows have."""


def estimable(inputs: Inputs, matrix: csr_array, among: Integers | None = None) -> Flags:
    """Whether each row of a curve's matrix is a combination of the design's training rows.

    An empty cell of an interaction is not. The test leaves out the columns that are meant to be
    restrained by their prior, as in groups, smooths and bases, and any that are not `among` some.
    """
    layout = inputs.design.layout
    restrained = [inputs.learned, *layout.pooled.values()]
    for term in inputs.design.formula.terms:
        if any(isinstance(getattr(factor, "transform", None), _RESTRAINED) for factor in term):
            restrained.append(layout.terms[term_label(term)])
    tested = ~np.isin(layout.fixed_columns, np.concatenate(restrained))
    if among is not None:
        tested &= np.isin(layout.fixed_columns, among)
    factor = inputs.summary.projected(None)[:, :-1][:, tested]
    asked, sizes = matrix[:, layout.fixed_columns[tested]].toarray(), lengths(factor)
    told: Flags = ~asked[:, sizes == 0].any(axis=1)
    if sizes.any():
        factor, asked = (each[:, sizes > 0] / sizes[sizes > 0] for each in (factor, asked))
        missed = np.linalg.norm(asked @ null_space(factor, _ROUNDING), axis=1)
        told &= missed <= _TOLERANCE * np.abs(asked).max(axis=1)
    return told


@dataclass(frozen=True, eq=False)
class Nest:
    """Inputs of which some are nested in others."""

    cells: pd.DataFrame  # The combinations that exist. An input comes after those that it is in.
    outer: Mapping[str, set[str]]  # For each input, those that it is nested in.

    @property
    def inputs(self) -> list[str]:
        return list(self.cells.columns)

    def needed_with(self, name: str) -> list[str]:
        """The inputs without which a level is ambiguous, as when every region has a farm 1."""
        outer = (each for each in self.inputs if each in self.outer.get(name, ()))
        return [each for each in outer if self.cells.groupby(name)[each].nunique().max() > 1]

    def has(self, points: Settings) -> Flags:
        """Which points combine levels that occur together."""
        if len(named := [name for name in self.inputs if name in points]) < 2:
            return np.ones(size_of(points), dtype=bool)
        asked = pd.MultiIndex.from_arrays([points[name] for name in named])
        return np.asarray(asked.isin(pd.MultiIndex.from_frame(self.cells[named])))

    def cells_at(
        self, points: Settings, count: int, others: Settings
    ) -> tuple[Integers, Settings, Floats]:
        """The cells that `count` points average over: the point of each, its levels, its share.

        `others` has the values that the inputs which the points do not set may take.
        """
        named = [name for name in self.inputs if name in points]
        rest = {name: others[name] for name in self.inputs if name not in points}
        asked = pd.DataFrame({_POINT: range(count), _ANY: 0} | {x: points[x] for x in named})
        allowed = self.cells
        for name, values in rest.items():
            allowed = allowed[allowed[name].isin(values)]
        table = asked.merge(allowed.reindex(columns=[_ANY, *allowed], fill_value=0))
        # A point that is in no cell takes every combination, and so is not estimable.
        if len(lost := asked[~asked[_POINT].isin(table[_POINT])]):
            every = pd.DataFrame(crossed(rest), range(prod(map(len, rest.values()))))
            table = pd.concat([table, lost.merge(every, how="cross")])
        shares, before = np.ones(len(table)), list[int | str]([_POINT])
        for name in rest:
            shares /= table.groupby(before)[name].transform("nunique").to_numpy()
            before.append(name)
        levels = {name: table[name].to_numpy(values.dtype) for name, values in rest.items()}
        return table[_POINT].to_numpy(), levels, shares


def find_nests(levels: Settings, terms: Collection[set[str]], occurs: Occurs) -> list[Nest]:
    """The nests among some categories, in a model whose terms read the inputs given."""
    outer = {name: set[str]() for name in levels}
    for inner, other in permutations(levels, 2):
        sizes = len(levels[inner]), len(levels[other])
        only_with = all(other in term for term in terms if inner in term)
        if only_with and any(other in term and inner not in term for term in terms):
            outer[inner].add(other)
        elif sizes[0] > sizes[1] and prod(sizes) <= _MOST_CELLS:
            pairs = crossed({name: levels[name] for name in (inner, other)})
            if occurs(pairs).reshape(sizes).sum(axis=1).max() == 1:
                outer[inner].add(other)
    families: list[set[str]] = []
    for family in ({name, *others} for name, others in outer.items() if others):
        linked = family.union(*(each for each in families if each & family))
        families = [*(each for each in families if not each & family), linked]
    nests = []
    for family in families:
        names = sorted((x for x in levels if x in family), key=lambda name: len(outer[name]))
        cells = _existing_cells(names, levels, occurs)
        if 0 < len(cells) < prod(len(levels[name]) for name in names):
            nests.append(Nest(cells, outer))
    return nests


def _existing_cells(names: Sequence[str], levels: Settings, occurs: Occurs) -> pd.DataFrame:
    cells = pd.DataFrame(index=[0])
    for name in names:
        cells = cells.merge(pd.DataFrame({name: levels[name]}), how="cross")
        if len(cells) > _MOST_CELLS:
            return cells[:0]
        cells = cells[occurs({x: cells[x].to_numpy(levels[x].dtype) for x in cells})]
    return cells
