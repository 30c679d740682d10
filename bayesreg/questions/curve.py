"""The fitted curve as a function of some inputs, with the others held or averaged over.

The rules are those of emmeans (Lenth; Searle, Speed and Milliken 1980). A category's levels count
equally, a number is held at its mean, and a group's effects are zero unless its level is named.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack

from bayesreg.common.arrays import Integers
from bayesreg.errors import BayesregError, listing, suggestion
from bayesreg.questions.inputs import (
    Settings,
    as_chunk,
    columns_read,
    crossed,
    levels_of,
    size_of,
    with_formula,
)
from bayesreg.questions.marginals import Marginals, Shifted
from bayesreg.questions.protocol import Answerable
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.expressions import term_label
from bayesreg.specification.formula.parsing import is_group

MAX_GRID_POINTS = 5_000_000
NEW_LEVEL = "(a new level)"


@dataclass(frozen=True, eq=False)
class Curve:
    result: Answerable
    free: tuple[str, ...]  # The inputs that it is a function of.
    others: Settings  # Each other input, with the values that it is averaged over.
    terms: dict[str, set[str]]  # The terms that count, with the inputs that each reads.

    @classmethod
    def of(cls, result: Answerable, free: Sequence[str], at: Settings) -> "Curve":
        design = with_formula(result.design)
        formula, named = design.formula, {*free, *at}
        all_groups = group_inputs(design)
        terms = {term_label(term): columns_read(term) for term in formula.terms}
        terms = {label: inputs for label, inputs in terms.items() if label not in all_groups}
        of_population = set().union(*terms.values())
        # In year + (1 | year), a question about the year is one about its own term.
        own_terms = set(design.numeric_inputs).union(*(x for x in terms.values() if len(x) == 1))
        groups = {}
        for label, (grouped_by, inputs) in all_groups.items():
            curves_by_level = bool(inputs) and grouped_by.isdisjoint(design.numeric_inputs)
            if grouped_by <= named and (curves_by_level or not grouped_by <= own_terms):
                groups[label] = inputs | grouped_by
        needed = of_population.union(*groups.values())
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
                others[name] = at[name] if name in at else typical_values(result, name)
            elif name not in free:
                others[name] = _any_value(result, name)
        return cls(result, tuple(free), others, terms | groups)

    @property
    def design(self) -> Design:
        return with_formula(self.result.design)

    def matrix(self, points: Settings) -> csr_array:
        """A (N, M + 1), such that A [w, 1] is the curve at N points, which set the free inputs.

        The last column is the offset. A term is averaged only over the inputs that it reads, so
        ten categories in an additive model need ten short grids, not every combination of levels.
        """
        count = size_of(points)
        total = csr_array((count, self.width))
        for (varies, averaged), columns in self._columns_by_grid.items():
            these = points if varies else {name: x[:1] for name, x in points.items()}
            part = self._averaged(these, averaged, columns)
            total += part if varies else part[np.zeros(count, dtype=int)]
        return total

    def posterior(self, matrix: csr_array) -> Marginals:
        """Of each entry of matrix @ [w, 1]."""
        linear = matrix[:, :-1] if self.design.layout.groups else matrix[:, :-1].toarray()
        return Shifted(self.result.linear(linear), matrix[:, [-1]].toarray()[:, 0])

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
    def _columns_by_grid(self) -> dict[tuple[bool, tuple[str, ...]], Integers]:
        """The columns, by whether they read a free input and what they are averaged over."""
        grids = defaultdict[tuple[bool, tuple[str, ...]], list[int]](list)
        for inputs, columns in self.parts:
            averaged = tuple(x for x in self.others if x in inputs and len(self.others[x]) > 1)
            grids[not inputs.isdisjoint(self.free), averaged] += columns
        return {grid: np.array(columns) for grid, columns in grids.items()}

    def _averaged(self, points: Settings, averaged: Sequence[str], columns: Integers) -> csr_array:
        count, each = size_of(points), prod(len(self.others[name]) for name in averaged)
        if count * each > MAX_GRID_POINTS:
            raise BayesregError(
                f"Averaging over {listing(averaged)} needs {count * each:,} points, and the limit "
                f"is {MAX_GRID_POINTS:,}. Hold some of them at one level with at=."
            )
        grid = {name: values[:1] for name, values in self.others.items()}
        grid |= {name: np.repeat(values, each) for name, values in points.items()}
        for name, values in crossed({name: self.others[name] for name in averaged}).items():
            grid[name] = np.tile(values, count)
        groups = not self.terms.keys().isdisjoint(group_inputs(self.design))
        total = csr_array((count, len(columns)))
        for rows, _ in self.design.encode(
            as_chunk(self.design, grid), response=False, groups=groups
        ):
            for label in rows.unseen.keys() & self.terms.keys():
                raise BayesregError(
                    f"{label} has no level {str(max(rows.unseen[label]))!r}. Choose levels that "
                    "occur together with at=, or use predict for a new one."
                )
            places = rows.index.to_numpy() // each, np.arange(len(rows))
            shares = csr_array((np.full(len(rows), 1 / each), places), shape=(count, len(rows)))
            offset = rows.with_offset(np.zeros(len(rows))) @ shares.T
            total += hstack([csr_array(shares @ rows.phi), offset[:, None]], "csr")[:, columns]
        return self.placed(total, columns)


def group_inputs(design: Design) -> dict[str, tuple[set[str], set[str]]]:
    """For each group term: the inputs that name its levels, and those that its effects read."""
    formula = design.formula
    alone = (term[0] for term in formula.terms if term and is_group(term[0]))
    groups = {factor.label: (columns_read([factor]), set[str]()) for factor in alone}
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
            raise BayesregError(
                f"{name!r} has no level {str(value)!r}.{suggestion(str(value), map(str, levels))} "
                f"Its levels are {listing(levels)}."
            )


def typical_values(result: Answerable, name: str) -> Any:
    """All the levels of a category, or the mean of a number."""
    design = with_formula(result.design)
    if (levels := levels_of(design, name)) is not None:
        return levels
    if name not in design.numeric_inputs:
        raise BayesregError(
            f"The fit has no list of the levels of {name!r}. Give them: at={{{name!r}: […]}}."
        )
    if result.input_means is None:
        raise BayesregError(
            f"This fit does not hold the mean of {name!r}, as when it was saved in format "
            f"version 1 or has no rows. Say where to hold it: at={{{name!r}: …}}."
        )
    return result.input_means[[design.numeric_inputs.index(name)]]


def _any_value(result: Answerable, name: str) -> Any:
    """A value that the design accepts, for an input that does not move the curve."""
    design = with_formula(result.design)
    if (levels := levels_of(design, name)) is not None:
        return levels[:1]
    if name not in design.numeric_inputs:
        return np.array([NEW_LEVEL], dtype=object)
    return result.input_range[0][[design.numeric_inputs.index(name)]]
