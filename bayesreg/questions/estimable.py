"""What the fitted rows can tell whatever the prior, and which combinations of levels they have.

As in emmeans, an input is nested in another if the formula has it only with that other, as in
region/farm, or if each of its levels occurs with one level of the other. Averages then run over
the combinations that exist, level by level from the outside in.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from math import prod
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy.linalg import null_space
from scipy.sparse import csr_array, eye_array

from bayesreg.common.arrays import Flags, Floats, Integers
from bayesreg.common.factor import lengths
from bayesreg.posterior.inputs import Inputs, Settings, columns_read, crossed
from bayesreg.specification.formula import bases
from bayesreg.specification.formula.expressions import term_label

_ROUNDING = 1e-13  # Of a column, as a share of its length.
_TOLERANCE = 1e-6
_RESTRAINED = bases.Spanned, bases.Centred
_MOST_CELLS = 100_000
_POINT, _ANY = 0, 1  # Columns of our own. No input's name is a number.


def estimable(inputs: Inputs, matrix: csr_array, among: Sequence[int] | None = None) -> Flags:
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


_NESTS = WeakKeyDictionary[Inputs, list[Nest]]()  # Finding them may factorise the design.


def nests_of(inputs: Inputs) -> list[Nest]:
    """The categories that lie within others, among the terms outside the groups."""
    if inputs not in _NESTS:
        _NESTS[inputs] = list(_find_nests(inputs))
    return _NESTS[inputs]


def existing_cells(inputs: Inputs, values: Settings) -> Settings:
    """Every combination of some values that nesting allows, unless it allows none."""
    points = crossed(values)
    for nest in nests_of(inputs):
        if len(named := [name for name in nest.inputs if name in points]) > 1:
            asked = pd.MultiIndex.from_arrays([points[name] for name in named])
            if (kept := asked.isin(pd.MultiIndex.from_frame(nest.cells[named]))).any():
                points = {name: each[kept] for name, each in points.items()}
    return points


def _find_nests(inputs: Inputs) -> Iterator[Nest]:
    formula, layout = inputs.design.formula, inputs.design.layout
    levels = {name: inputs.levels(name) for name in formula.population_inputs}
    levels = {name: each for name, each in levels.items() if each is not None and len(each) > 1}
    if len(levels) < 2:
        return
    terms = [(columns_read(x), layout.terms.get(term_label(x), ())) for x in formula.terms]
    terms = [(read, own) for read, own in terms if np.isin(own[:1], layout.fixed_columns).any()]
    # A combination that has no rows leaves some coefficients that the rows cannot tell.
    told = estimable(inputs, eye_array(len(layout.names), format="csr")[layout.fixed_columns])
    untold = set(layout.fixed_columns[~told])
    involved = {name for read, own in terms if not untold.isdisjoint(own) for name in read}
    levels = {name: each for name, each in levels.items() if name in involved}

    def occurs(cells: Settings) -> Flags:
        others = {name: inputs.any_value(name) for name in formula.population_inputs}
        columns = [j for read, own in terms if read <= cells.keys() for j in own]
        phi = inputs.encoded(others | cells, groups=False).phi
        return estimable(inputs, csr_array(phi), columns)

    outer = {name: set[str]() for name in levels}
    for inner, other in permutations(levels, 2):
        sizes = len(levels[inner]), len(levels[other])
        only_with = all(other in read for read, _ in terms if inner in read)
        if only_with and any(other in read and inner not in read for read, _ in terms):
            outer[inner].add(other)
        elif sizes[0] > sizes[1] and prod(sizes) <= _MOST_CELLS:
            pairs = crossed({name: levels[name] for name in (inner, other)})
            if occurs(pairs).reshape(sizes).sum(axis=1).max() == 1:
                outer[inner].add(other)
    families: list[set[str]] = []
    for family in ({name, *others} for name, others in outer.items() if others):
        linked = family.union(*(each for each in families if each & family))
        families = [*(each for each in families if not each & family), linked]
    for family in families:
        names = sorted((x for x in levels if x in family), key=lambda name: len(outer[name]))
        cells = pd.DataFrame(index=[0])
        for name in names:
            cells = cells.merge(pd.DataFrame({name: levels[name]}), how="cross")
            if not 0 < len(cells) <= _MOST_CELLS:
                break
            cells = cells[occurs({x: cells[x].to_numpy(levels[x].dtype) for x in cells})]
        else:
            if 0 < len(cells) < prod(len(levels[name]) for name in names):
                yield Nest(cells, outer)
