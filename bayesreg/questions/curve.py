"""The fitted curve as a function of some inputs, with the others held or averaged over.

The rules are those of emmeans (Lenth; Searle, Speed and Milliken 1980). A category's levels count
equally, within any that it is nested in; a number is held at its mean; and a group's effects are
zero unless its level is named. Beyond emmeans, a cyclic term is averaged over its cycle.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import csr_array, eye_array, hstack

from bayesreg.common.arrays import Flags, Floats, Integers
from bayesreg.errors import BayesregError, listing, suggestion
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import Marginals
from bayesreg.posterior.training import Training
from bayesreg.questions.cycles import cycle_in
from bayesreg.questions.estimable import estimable
from bayesreg.questions.inputs import (
    NEW_LEVEL,
    Settings,
    as_chunk,
    category_levels,
    columns_read,
    crossed,
    encoded,
    levels_of,
    short,
    shown,
    size_of,
    with_formula,
)
from bayesreg.questions.nesting import Nest, find_nests
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.expressions import Expression, term_label
from bayesreg.specification.formula.parsing import is_group

MAX_GRID_POINTS = 5_000_000

_NESTS = WeakKeyDictionary[Training, list[Nest]]()  # Finding them may factorise the design.


class _Grid(NamedTuple):
    """What the columns of a term are averaged over."""

    varies: bool  # Whether they depend on a free input.
    nests: tuple[Nest, ...]
    crossed: tuple[str, ...]  # The other inputs that have several values.
    cycles: tuple[tuple[str, tuple[float, ...]], ...]  # Inputs, with steps from their means.


@dataclass(frozen=True, eq=False)
class Curve:
    training: Training
    free: tuple[str, ...]  # The inputs that it is a function of.
    others: Settings  # Each other input, with the values that it is averaged over.
    terms: dict[str, set[str]]  # The terms that count, with the inputs that each reads.
    at_mean: set[str] = field(default_factory=set)  # The numbers among `others` that at= omits.
    nests: Sequence[Nest] = ()

    @classmethod
    def of(cls, training: Training, free: Sequence[str], at: Settings) -> "Curve":
        design = with_formula(training.design)
        formula, named = design.formula, {*free, *at}
        all_groups = group_inputs(design)
        terms = _population_terms(design)
        of_population = set().union(*terms.values())
        # In year + (1 | year), a question about the year is one about its own term.
        own_terms = set(design.numeric_inputs).union(*(x for x in terms.values() if len(x) == 1))
        groups = {}
        for label, (grouped_by, inputs) in all_groups.items():
            curves_by_level = bool(inputs) and grouped_by.isdisjoint(design.numeric_inputs)
            if grouped_by <= named and (curves_by_level or not grouped_by <= own_terms):
                groups[label] = inputs | grouped_by
        needed = of_population.union(*groups.values(), columns_read(zeros_factors(design)))
        for name in named - needed - formula.population_inputs.keys():
            raise BayesregError(
                f"{name!r} acts only within groups. Name the group too, with all its columns, or "
                f"ask about {listing(sorted(of_population)) or 'the groups'}."
            )
        for name, values in at.items():
            check_levels(design, name, values)
        others = {}
        for name in formula.inputs if groups else formula.population_inputs:
            if name in needed and name not in free:
                others[name] = at[name] if name in at else typical_values(training, name)
            elif name not in free:
                others[name] = _any_value(training, name)
        at_mean = {name for name in needed - named if category_levels(training, name) is None}
        return cls(training, tuple(free), others, terms | groups, at_mean, nests_of(training))

    @property
    def design(self) -> Design:
        return with_formula(self.training.design)

    def matrix(self, points: Settings) -> csr_array:
        """A (N, M + 1), such that A [w, 1] is the curve at N points, which set the free inputs.

        The last column is the offset. A term is averaged only over the inputs that it reads, so
        ten categories in an additive model need ten short grids, not every combination of levels.
        """
        count = size_of(points)
        total = csr_array((count, self.width))
        for grid, columns in self._columns_by_grid.items():
            these = points if grid.varies else {name: x[:1] for name, x in points.items()}
            part = self._averaged(these, grid, columns)
            total += part if grid.varies else part[np.zeros(count, dtype=int)]
        return total

    def zeros_matrix(self, points: Settings) -> Floats | None:
        """The columns (N, G) of the formula for extra zeros, if it has any, averaged likewise."""
        if not (factors := zeros_factors(self.design)):
            return None
        settings, owners, shares = self._spread(
            points, self._grid_for(columns_read(factors), factors)
        )
        columns = encoded(self.design, settings, groups=False).noise_phi
        return np.asarray(csr_array((shares, (owners, np.arange(len(owners))))) @ columns)

    def existing(self, points: Settings) -> Settings:
        return existing(self.nests, points)

    @property
    def width(self) -> int:
        return len(self.design.layout.names) + 1

    @cached_property
    def parts(self) -> list[tuple[set[str], Sequence[int]]]:
        """The inputs and the columns of each term, and of all the offsets together."""
        layout, offsets = self.design.layout, self.design.formula.offsets
        parts = [(inputs, layout.terms[label]) for label, inputs in self.terms.items()]
        if offsets:
            parts.append((columns_read(offsets), [self.width - 1]))
        return [(inputs, columns) for inputs, columns in parts if len(columns)]

    def placed(self, matrix: csr_array, columns: Integers) -> csr_array:
        """A matrix with some of the columns, among zeros for the others."""
        entries = matrix.data, columns[matrix.indices], matrix.indptr
        return csr_array(entries, shape=(matrix.shape[0], self.width))

    @cached_property
    def _columns_by_grid(self) -> dict[_Grid, Integers]:
        design, grids = self.design, defaultdict[_Grid, list[int]](list)
        factors = _factors_by_term(design)
        for label in self.terms:
            grids[self._grid_for(self.terms[label], factors[label])] += design.layout.terms[label]
        if offsets := design.formula.offsets:
            grids[self._grid_for(columns_read(offsets), offsets)].append(self.width - 1)
        return {grid: np.array(columns) for grid, columns in grids.items() if columns}

    def _grid_for(self, inputs: set[str], factors: Sequence[Expression]) -> _Grid:
        nests = tuple(nest for nest in self.nests if not inputs.isdisjoint(nest.inputs))
        nested = {name for nest in nests for name in nest.inputs}
        several = [x for x in self.others if x in inputs - nested and len(self.others[x]) > 1]
        found = {x: cycle_in(self.training, factors, x) for x in sorted(inputs & self.at_mean)}
        cycles = tuple((name, cycle.steps) for name, cycle in found.items() if cycle)
        return _Grid(not (inputs | nested).isdisjoint(self.free), nests, tuple(several), cycles)

    def _spread(self, points: Settings, grid: _Grid) -> tuple[Settings, Integers, Floats]:
        """The settings that some points average over, the point of each, and its share."""
        owners, shares = np.arange(size_of(points)), np.ones(size_of(points))
        for nest in grid.nests:
            which, levels, within = nest.cells_at(points, len(owners), self.others)
            points = {name: values[which] for name, values in points.items()} | levels
            owners, shares = owners[which], shares[which] * within
        axes = {name: self.others[name] for name in grid.crossed}
        axes |= {name: self.others[name] + steps for name, steps in grid.cycles}
        each = prod(map(len, axes.values()))
        if len(owners) * each > MAX_GRID_POINTS:
            raise BayesregError(
                f"Averaging over {listing(axes)} needs {len(owners) * each:,} points, and the "
                f"limit is {MAX_GRID_POINTS:,}. Hold some of them at one value with at=."
            )
        settings = {name: values[:1] for name, values in self.others.items()}
        settings |= {name: np.repeat(values, each) for name, values in points.items()}
        settings |= {name: np.tile(values, len(owners)) for name, values in crossed(axes).items()}
        return settings, np.repeat(owners, each), np.repeat(shares / each, each)

    def _averaged(self, points: Settings, grid: _Grid, columns: Integers) -> csr_array:
        count, (settings, owners, weights) = size_of(points), self._spread(points, grid)
        groups = not self.terms.keys().isdisjoint(group_inputs(self.design))
        total = csr_array((count, len(columns)))
        for rows, _ in self.design.encode(
            as_chunk(self.design, settings), response=False, groups=groups
        ):
            for label in rows.unseen.keys() & self.terms.keys():
                raise BayesregError(
                    f"{label} has no level {str(max(rows.unseen[label]))!r}. Choose levels that "
                    "occur together with at=, or use predict for a new one."
                )
            some = rows.index.to_numpy()
            places = owners[some], np.arange(len(rows))
            shares = csr_array((weights[some], places), shape=(count, len(rows)))
            offset = rows.with_offset(np.zeros(len(rows))) @ shares.T
            total += hstack([csr_array(shares @ rows.phi), offset[:, None]], "csr")[:, columns]
        return self.placed(total, columns)


def affine(posterior: Posterior, matrix: csr_array) -> Marginals:
    """The posterior of each entry of matrix @ [w, 1], for a matrix from `Curve.matrix`."""
    linear = matrix[:, :-1] if posterior.design.layout.groups else matrix[:, :-1].toarray()
    return posterior.linear(linear, matrix[:, [-1]].toarray()[:, 0])


def existing(nests: Sequence[Nest], points: Settings) -> Settings:
    """The points whose levels occur together, unless nesting allows none of them."""
    for nest in nests:
        if (kept := nest.has(points)).any():
            points = {name: values[kept] for name, values in points.items()}
    return points


def zeros_factors(design: Design) -> list[Expression]:
    """They travel as a noise formula does, but they move the expected response."""
    terms = () if design.likelihood.has_noise else design.formula.noise_terms
    return [factor for term in terms for factor in term]


def nests_of(training: Training) -> list[Nest]:
    """The categories that lie within others, among the terms outside the groups."""
    if training not in _NESTS:
        _NESTS[training] = _find_nests(training)
    return _NESTS[training]


def _find_nests(training: Training) -> list[Nest]:
    design = with_formula(training.design)
    terms, layout = _population_terms(design), design.layout
    levels = {name: category_levels(training, name) for name in design.formula.population_inputs}
    levels = {name: each for name, each in levels.items() if each is not None and len(each) > 1}
    if len(levels) < 2:
        return []
    # A combination that has no rows leaves some coefficients that the rows cannot tell.
    told = estimable(training, eye_array(len(layout.names), format="csr")[layout.fixed_columns])
    untold = set(layout.fixed_columns[~told])
    involved = [inputs for label, inputs in terms.items() if untold & set(layout.terms[label])]
    levels = {name: each for name, each in levels.items() if any(name in x for x in involved)}

    def occurs(cells: Settings) -> Flags:
        own = {label: inputs for label, inputs in terms.items() if inputs <= cells.keys()}
        others = design.formula.population_inputs.keys() - cells.keys()
        curve = Curve(training, tuple(cells), {x: _any_value(training, x) for x in others}, own)
        columns = np.array([j for label in own for j in layout.terms[label]], dtype=int)
        return estimable(training, curve.matrix(cells), columns)

    return find_nests(levels, terms.values(), occurs)


def _population_terms(design: Design) -> dict[str, set[str]]:
    """The terms outside the groups, with the inputs that each reads."""
    terms = {term_label(term): columns_read(term) for term in design.formula.terms}
    outside = design.layout.terms.keys() - group_inputs(design).keys()  # Ordinal has no intercept.
    return {label: inputs for label, inputs in terms.items() if label in outside}


def _factors_by_term(design: Design) -> dict[str, Sequence[Expression]]:
    terms: dict[str, Sequence[Expression]] = {term_label(x): x for x in design.formula.terms}
    for bar in design.formula.bars:
        terms[bar.label] = [factor for term in bar.effects for factor in term]
    return terms


def group_inputs(design: Design) -> dict[str, tuple[set[str], set[str]]]:
    """For each group term: the inputs that name its levels, and those that its effects read."""
    formula, groups = design.formula, {}
    for call in formula.smooths:
        if call.by and is_group(call.by):
            groups[call.label] = columns_read([call.by]), columns_read(call.arguments)
    for bar in formula.bars:
        effects = (factor for term in bar.effects for factor in term)
        groups[bar.label] = columns_read([bar.grouping]), columns_read(effects)
    return groups


def check_levels(design: Design, name: str, values: Sequence[object]) -> None:
    if (levels := levels_of(design, name)) is None:
        return
    known = set(levels)
    for value in values:
        if value not in known:
            given, *names = map(short, shown(design, name, [value, *levels]))
            raise BayesregError(
                f"{name!r} has no level {given!r}.{suggestion(given, names)} "
                f"Its levels are {listing(names)}."
            )


def typical_values(training: Training, name: str) -> Any:
    """All the levels of a category, or the mean of a number."""
    if (levels := category_levels(training, name)) is not None:
        return levels
    if name not in training.design.numeric_inputs:
        raise BayesregError(
            f"The fit has no list of the levels of {name!r}. Give them: at={{{name!r}: […]}}."
        )
    return mean_value(training, name)


def mean_value(training: Training, name: str) -> Floats:
    """The mean of a numeric input, (1,)."""
    if training.input_means is None:
        raise BayesregError(
            f"This fit does not hold the mean of {name!r}, as when it has no rows or "
            f"is from an early release. Say where to hold it: at={{{name!r}: …}}."
        )
    return training.input_means[[training.design.numeric_inputs.index(name)]]


def _any_value(training: Training, name: str) -> Any:
    """A value that the design accepts, for an input that does not move the curve."""
    design = with_formula(training.design)
    if (levels := levels_of(design, name)) is not None:
        return levels[:1]
    if name not in design.numeric_inputs:
        return np.array([NEW_LEVEL], dtype=object)
    return training.input_range[0][[design.numeric_inputs.index(name)]]
