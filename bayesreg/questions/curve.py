"""The fitted curve as a function of some inputs, with the others held or averaged over.

The rules are those of emmeans (Lenth; Searle, Speed and Milliken 1980). A category's levels count
equally, within any that it is nested in; a number is held at its mean; and a group's effects are
zero unless its level is named. Beyond emmeans, a cyclic term is averaged over its cycle.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from math import ceil, prod
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, eye_array, hstack

from bayesreg.common.arrays import Flags, Floats, Integers
from bayesreg.common.validation import check_count
from bayesreg.errors import BayesregError, listing
from bayesreg.exact.summary.cells import bare_rows
from bayesreg.posterior.inputs import Inputs, Settings, columns_read, crossed, size_of
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.marginals import Marginals
from bayesreg.questions.estimable import Nest, nests_of
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.bases import Fourier
from bayesreg.specification.formula.smooths import CyclicMargin
from bayesreg.specification.rows import Rows

MAX_GRID_POINTS = 5_000_000

_LEAST_COVERED = 2 / 3  # Of a cycle. Rows that span less, such as office hours, do not show it.
_PROBES = np.array([0, 0.31, 0.67, 1])  # Shares of a range, at which to test for a straight line.

type Terms = dict[str, Sequence[tree.Expression]]
"""The factors of some terms, by their labels."""


class _Grid(NamedTuple):
    """What the columns of a term are averaged over."""

    varies: bool  # Whether they depend on a free input.
    nests: tuple[Nest, ...]
    crossed: tuple[str, ...]  # The other inputs that have several values.
    cycles: tuple[tuple[str, tuple[float, ...]], ...]  # Inputs, with steps from their means.


@dataclass(frozen=True, eq=False)
class Curve:
    inputs: Inputs
    free: Collection[str]  # The inputs that it is a function of.
    others: Settings  # Each other input, with the values that it is averaged over.
    terms: Terms  # Those that count.
    at_mean: Collection[str]  # The numbers among `others` that at= omits.

    @classmethod
    def of(cls, inputs: Inputs, free: Collection[str], at: Settings) -> "Curve":
        design, formula, named = inputs.design, inputs.design.formula, {*free, *at}
        every: Terms = {tree.term_label(term): term for term in formula.terms}
        every |= {bar.label: [bar.grouping, *chain(*bar.effects)] for bar in formula.bars}
        groups, coded = group_inputs(design), design.layout.terms  # Ordinal codes no intercept.
        terms = {label: x for label, x in every.items() if label in coded and label not in groups}
        reads = [columns_read(factors) for factors in terms.values()]
        # In year + (1 | year), a question about the year is one about its own term.
        own_terms = set(design.numeric_inputs).union(*(x for x in reads if len(x) == 1))
        for label, (grouped_by, effects) in groups.items():
            curves_by_level = bool(effects) and grouped_by.isdisjoint(design.numeric_inputs)
            if grouped_by <= named and (curves_by_level or not grouped_by <= own_terms):
                terms[label] = every[label]
        needed = columns_read(chain(*terms.values(), zeros_factors(design)))
        for name in named - needed - formula.population_inputs.keys():
            raise BayesregError(
                f"{name!r} acts only within groups. Name the group too, with all its columns, or "
                f"ask about {listing(sorted(set().union(*reads))) or 'the groups'}."
            )
        others = {}
        for name in formula.inputs if terms.keys() & groups else formula.population_inputs:
            if name in needed and name not in free:
                others[name] = at[name] if name in at else inputs.typical(name)
            elif name not in free:
                others[name] = inputs.any_value(name)
        at_mean = {name for name in needed - named if inputs.levels(name) is None}
        return cls(inputs, free, others, terms, at_mean)

    def matrix(self, points: Settings) -> csr_array:
        """A (N, M + 1), such that A [w, 1] is the curve at N points, which set the free inputs.

        The last column is the offset. A term is averaged only over the inputs that it reads, so
        ten categories in an additive model need ten short grids, not every combination of levels.
        """
        count, groups = size_of(points), bool(self.terms.keys() & group_inputs(self.inputs.design))
        total = csr_array((count, self.width))
        for grid, columns in self._columns_by_grid.items():
            these = points if grid.varies else {name: x[:1] for name, x in points.items()}
            settings, shares = self._spread(these, grid)
            part = csr_array((size_of(these), self.width))
            for rows in self.inputs.pieces(settings, groups=groups):
                for label in rows.unseen.keys() & self.terms.keys():
                    raise BayesregError(
                        f"{label} has no level {str(max(rows.unseen[label]))!r}. Choose levels "
                        "that occur together with at=, or use predict for a new one."
                    )
                part += averaged(rows, shares[:, rows.index])
            part = part @ eye_array(self.width, format="csr").multiply(columns)
            total += part if grid.varies else part[np.zeros(count, dtype=int)]
        return total

    def rows(self, points: Settings, matrix: csr_array | None = None) -> Rows:
        """Rows whose η is that of the points' `matrix`. Any extra zeros are averaged likewise."""
        matrix, zeros = self.matrix(points) if matrix is None else matrix, None
        if factors := zeros_factors(self.inputs.design):
            settings, shares = self._spread(points, self._grid_for(factors))
            zeros = shares @ self.inputs.encoded(settings, groups=False).noise_phi
        rows = bare_rows(matrix[:, :-1], np.zeros(size_of(points)), zeros)
        return replace(rows, offset=matrix[:, [-1]].toarray()[:, 0])

    @property
    def width(self) -> int:
        return len(self.inputs.design.layout.names) + 1

    @property
    def moved_by(self) -> set[str]:
        """The inputs that η depends on."""
        return columns_read(chain(*self.terms.values(), self.inputs.design.formula.offsets))

    def refuse_flat(self, name: str) -> None:
        if self.inputs.design.likelihood.has_noise and name not in self.moved_by:
            raise BayesregError(
                f"{name!r} is in the noise's formula alone, so the curve is flat in it."
            )

    @cached_property
    def _columns_by_grid(self) -> dict[_Grid, Flags]:
        design = self.inputs.design
        parts = [(factors, design.layout.terms[label]) for label, factors in self.terms.items()]
        if design.formula.offsets:
            parts.append((design.formula.offsets, [self.width - 1]))
        grids = defaultdict[_Grid, Flags](lambda: np.zeros(self.width, dtype=bool))
        for factors, columns in parts:
            if len(columns):
                grids[self._grid_for(factors)][list(columns)] = True
        return grids

    def _grid_for(self, factors: Sequence[tree.Expression]) -> _Grid:
        read = columns_read(factors)
        nests = tuple(nest for nest in nests_of(self.inputs) if not read.isdisjoint(nest.inputs))
        nested = {name for nest in nests for name in nest.inputs}
        several = [x for x in self.others if x in read - nested and len(self.others[x]) > 1]
        found = {x: cycle_in(self.inputs, factors, x) for x in sorted(read) if x in self.at_mean}
        cycles = tuple((name, cycle.steps) for name, cycle in found.items() if cycle)
        return _Grid(not (read | nested).isdisjoint(self.free), nests, tuple(several), cycles)

    def _spread(self, points: Settings, grid: _Grid) -> tuple[Settings, csr_array]:
        """The n settings that N points average over, and the share (N, n) of each."""
        count = size_of(points)
        owners: Integers = np.arange(count)
        shares: Floats = np.ones(count)
        for nest in grid.nests:
            which, levels, within = nest.cells_at(points, len(owners), self.others)
            points = {name: values[which] for name, values in points.items()} | levels
            owners, shares = owners[which], shares[which] * within
        axes = {name: self.others[name] for name in grid.crossed}
        axes |= {name: self.others[name] + steps for name, steps in grid.cycles}
        each = prod(map(len, axes.values()))
        total = len(owners) * each
        remedy = "Hold some of them at one value with at=."
        check_count(total, MAX_GRID_POINTS, f"points in an average over {listing(axes)}", remedy)
        settings = {name: values[:1] for name, values in self.others.items()}
        settings |= {name: np.repeat(values, each) for name, values in points.items()}
        settings |= {name: np.tile(values, len(owners)) for name, values in crossed(axes).items()}
        entries = np.repeat(shares / each, each), (np.repeat(owners, each), np.arange(total))
        return settings, csr_array(entries, shape=(count, total))


def averaged(rows: Rows, shares: csr_array) -> csr_array:
    """Averages (C, M + 1) of n rows' columns and their offset, with the shares (C, n)."""
    offset = shares @ rows.with_offset(np.zeros(len(rows)))
    return hstack([csr_array(shares @ rows.phi), offset[:, None]], "csr")


def affine(posterior: Posterior, matrix: csr_array) -> Marginals:
    """The posterior of each entry of matrix @ [w, 1], for a matrix from `Curve.matrix`."""
    linear = matrix[:, :-1] if posterior.design.layout.groups else matrix[:, :-1].toarray()
    return posterior.linear(linear, matrix[:, [-1]].toarray()[:, 0])


def zeros_factors(design: Design) -> list[tree.Expression]:
    """They travel as a noise formula does, but they move the expected response."""
    return [] if design.likelihood.has_noise else [*chain(*design.formula.noise_terms)]


def group_inputs(design: Design) -> dict[str, tuple[set[str], set[str]]]:
    """For each group term: the inputs that name its levels, and those that its effects read."""
    formula, groups = design.formula, {}
    for call in formula.smooths:
        if call.by and tree.is_group(call.by):
            groups[call.label] = columns_read([call.by]), columns_read(call.arguments)
    for bar in formula.bars:
        groups[bar.label] = columns_read([bar.grouping]), columns_read(chain(*bar.effects))
    return groups


def needed_inputs(design: Design) -> set[str]:
    """Those that a row cannot do without. The others only name a group's level."""
    effects = (names for _, names in group_inputs(design).values())
    return set(design.formula.population_inputs).union(*effects)


class Cycle(NamedTuple):
    period: float
    steps: tuple[float, ...]  # Even steps about 0, which average over it.


def cycle_in(inputs: Inputs, factors: Iterable[tree.Expression], name: str) -> Cycle | None:
    """The longest cycle that some factors have in an input, if any."""
    design, (low, high), cycles = inputs.design, inputs.ends(name), []
    for argument, period, harmonics in _waves(design, factors):
        if argument.columns == [name] and low < high:
            turns = _change(design, argument, name, low + _PROBES * (high - low)) / period
            if turns >= _LEAST_COVERED:
                cycles.append(((high - low) / turns, harmonics))
    if not cycles:
        return None
    longest = max(period for period, _ in cycles)
    # The midpoint rule is exact for every harmonic below its number of points.
    count = 2 * ceil(sum(harmonics * longest / period for period, harmonics in cycles)) + 8
    return Cycle(longest, tuple(longest * ((np.arange(count) + 0.5) / count - 0.5)))


def _waves(
    design: Design, factors: Iterable[tree.Expression]
) -> Iterator[tuple[tree.Expression, float, int]]:
    """The argument of each periodic function, its period, and its highest harmonic."""
    for part in (part for factor in factors for part in factor.walk()):
        if isinstance(part, tree.Arithmetic) and part.function in (np.sin, np.cos):
            yield part.arguments[0], 2 * np.pi, 1
        elif isinstance(part, tree.Smoothed):
            margins = design.smooth(part).margins
            for argument, margin in zip(part.arguments, margins, strict=True):
                if isinstance(margin, CyclicMargin):
                    yield argument, margin.period, ceil(margin.wiggle_count / 2)
        elif isinstance(part, tree.Transformed):
            basis = design.placed(part)
            if isinstance(basis, Fourier):
                yield part.arguments[0], basis.period or float(np.ptp(basis.span)), basis.n


def _change(design: Design, argument: tree.Expression, name: str, x: Floats) -> float:
    """How far an argument moves as its input runs through x; 0 unless it is a straight line."""
    values = argument.column(tree.Scope({name: x}, pd.RangeIndex(len(x)), design.placements))
    change = values[-1] - values[0]
    straight = np.allclose(values - values[0], _PROBES * change, rtol=1e-6, atol=0)
    return float(abs(change)) if straight else 0.0
