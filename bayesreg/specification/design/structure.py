"""The columns that a formula's terms stand for: their names and places, and their values."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, product
from math import prod
from typing import Any, cast

import numpy as np

from bayesreg.common.arrays import Floats, Integers, row_products
from bayesreg.common.limits import MAX_COLUMNS, MAX_GROUP_EFFECTS
from bayesreg.common.validation import check_count
from bayesreg.errors import BayesregError
from bayesreg.specification.formula import bases
from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.categories import Coding
from bayesreg.specification.formula.expressions import Expression, Scope, Term, term_label
from bayesreg.specification.formula.parsing import Formula
from bayesreg.specification.formula.smooths import Smooth
from bayesreg.specification.formula.terms import Bar, Product, coded
from bayesreg.specification.formula.transform import Transform
from bayesreg.specification.likelihoods import Ordinal
from bayesreg.specification.rows import GroupTerm, Layout, SmoothCurve, check_finite

type _Column = tuple[tuple[Expression, int, str], ...]
"""A product of one column from each of some factors: the factor, the column's place, its name."""

_RESTRAINED = bases.Centred | bases.Fourier | bases.Spline | bases.Wavelet | bases.BSplines


@dataclass(frozen=True, eq=False)
class Structure:
    """A formula with its bases and levels, which together say what the columns are."""

    formula: Formula
    placements: Mapping[str, Transform]
    codings: Mapping[str, Coding]
    shapes: Mapping[str, tuple[int, ...]]  # Of a numeric factor at one row: () or (n,).

    @cached_property
    def layout(self) -> Layout:
        if len(self.formula.terms) == len(self.formula.offsets) and not self.formula.bars:
            raise BayesregError("The formula has no terms. For a constant alone, write 'y ~ 1'.")
        if "Intercept" in self.formula.factors:
            raise BayesregError("The name 'Intercept' is taken. Rename that column.")
        return self._lay_out(self.formula.terms, self.products)

    @cached_property
    def noise_layout(self) -> Layout:
        return self._lay_out(self.formula.noise_terms, self.noise_products)

    @cached_property
    def bars(self) -> dict[str, Bar]:
        """The terms whose columns are kept level by level, by label."""
        shared = [call for call in self.formula.smooths if call.transform.shared]
        bars = [Bar(x.label, ((x,),), x.by) for x in shared if isinstance(x.by, tree.Categorical)]
        return {bar.label: bar for bar in (*bars, *self.formula.bars)}

    @cached_property
    def products(self) -> dict[str, list[Product]]:
        """By term of the mean. For one of the `bars`, they make one level's effects."""
        found = coded(self.formula.terms, self._spanning)
        found |= {offset.label: [] for offset in self.formula.offsets}
        if isinstance(self.formula.likelihood, Ordinal):
            found["Intercept"] = []  # The cutpoints take its place.
        for call in self.formula.smooths:
            if call.by and not call.transform.shared:
                found[call.label] = [[(call, False), (call.by, False)]]
        for bar in self.formula.bars:
            found[bar.label] = list(chain(*coded(bar.effects, self._spanning).values()))
        return found

    @cached_property
    def noise_products(self) -> dict[str, list[Product]]:
        found = coded(self.formula.noise_terms, self._spanning)
        return {label: each for label, each in found.items() if label != "Intercept"}

    def placed(self, call: tree.Transformed) -> Transform:
        """The function of a call, as the training rows placed it."""
        return self.placements.get(call.label, call.transform)

    def smooth(self, call: tree.Smoothed) -> Smooth:
        return cast(Smooth, self.placed(call))

    def matrix(
        self, terms: Iterable[list[Product]], values: Mapping[str, Any], scope: Scope
    ) -> Floats:
        """The columns of some terms, from each factor's numbers or codes."""
        count, blocks = len(scope.index), []
        for factors in chain(*terms):
            parts = [self._values(x, values[x.label], reduced) for x, reduced in factors]
            if len(parts) == 2 and isinstance(call := factors[0][0], tree.Smoothed):
                parts[1] = parts[1] - self.smooth(call).by_origin
            block = parts[0] if parts else np.ones((count, 1))
            for part in parts[1:]:
                block = row_products(block, part)
                check_finite(block, repr(":".join(x.label for x, _ in factors)), scope.index)
            blocks.append(block)
        matrix = np.empty((count, sum(block.shape[1] for block in blocks)), order="F")
        return np.concatenate(blocks, axis=1, out=matrix) if blocks else matrix

    def _values(self, factor: Expression, value: Any, reduced: bool) -> Floats:
        if factor.label in self.codings:
            return self.codings[factor.label].columns(value, reduced)
        columns: Floats = value[:, None] if value.ndim == 1 else value[:, int(reduced) :]
        return columns

    @cached_property
    def _spanning(self) -> set[str]:
        """The factors whose columns sum to one, and so may have to drop one."""
        calls = self.formula.transforms.values()
        splines = {x.label for x in calls if getattr(x.transform, "include_intercept", False)}
        return splines.union(self.codings)

    def _lay_out(self, terms: Sequence[Term], products: Mapping[str, list[Product]]) -> Layout:
        names: list[str] = []
        fixed: dict[int, _Column] = {}
        places: dict[str, Sequence[int]] = {}
        groups, curves = [], {}
        for label in products:
            start = len(names)
            if bar := self.bars.get(label):
                groups.append(self._group_term(bar, start))
                names += _group_names(groups[-1], bar)
                places[label] = range(start, len(names))
            else:
                columns = self._columns(label, products[label], MAX_COLUMNS - len(fixed))
                fixed.update(enumerate(columns, start))
                names += map(_name, columns)
                places[label] = tuple(range(start, len(names)))
        check_names([names[j] for j in fixed])
        _check_distinct(groups)
        smooths = [call for call in self.formula.smooths if call.label in places]
        pooled = {call.label: places[call.label] for call in smooths}
        for call in (call for call in smooths if not call.transform.shared):
            curves[call.label] = self._curves(call, places[call.label])
            pooled[call.label] = sorted(j for each in curves[call.label] for j in each.penalised)
        return Layout(
            tuple(names),
            places,
            pooled,
            groups=tuple(groups),
            families=_families(fixed),
            related=_related(terms, places),
            curves=curves,
        )

    def _columns(self, label: str, products: list[Product], room: int) -> list[_Column]:
        columns: list[_Column] = []
        for factors in products:
            each = [
                [(x, j, x.label + suffix) for j, suffix in enumerate(self._suffixes(x, reduced))]
                for x, reduced in factors
            ]
            if len(columns) + prod(map(len, each)) > room:
                by_level = any(getattr(factor, "by", None) for factor, _ in factors)
                raise BayesregError(
                    f"With {label}, the design passes the limit of {MAX_COLUMNS:,} columns. "
                    "Use smaller bases, fewer levels or fewer interactions."
                    + (" With shared=True, a smooth may have many more levels." if by_level else "")
                )
            columns += [column[::-1] for column in product(*each[::-1])]
        return columns

    def _suffixes(self, factor: Expression, reduced: bool) -> list[str]:
        if factor.label in self.codings:
            return self.codings[factor.label].suffixes(reduced)
        if not (shape := self.shapes.get(factor.label)):
            return [""]
        first = 0 if factor.label in self._spanning else 1
        return [f"[{first + j}]" for j in range(reduced, shape[0])]

    def _curves(self, call: tree.Smoothed, places: Sequence[int]) -> tuple[SmoothCurve, ...]:
        coding = self.codings.get(call.by.label) if call.by else None
        smooth, inputs = self.smooth(call), [x.label for x in call.arguments]
        penalties, multiplied = np.array(smooth.penalties), bool(call.by and not coding)
        fineness = max(max(smooth.sizes) / smooth.usual_size, 1)
        along = [""] if len(inputs) == 1 else [f"[{x}]" for x in (*inputs, ":".join(inputs))]
        curves, by_level = [], np.reshape(places, (-1, len(penalties)))
        for level, columns in zip(coding.seen if coding else [None], by_level, strict=True):
            label = call.label if level is None else f"{call.label}[{level}]"
            scales = {label + x: columns[penalties == k] for k, x in enumerate(along, start=1)}
            scales = {name: members for name, members in scales.items() if members.size}
            curves.append(SmoothCurve(label, level, columns, scales, multiplied, fineness))
        return tuple(curves)

    def _group_term(self, bar: Bar, start: int) -> GroupTerm:
        effects = tuple(map(_name, self._columns(bar.label, self.products[bar.label], MAX_COLUMNS)))
        groups = ":".join(map(tree.spelled, bar.grouping.arguments))
        remedy = f"For a factor f with many levels, write (1 | {groups}/f)."
        if bar not in self.formula.bars:
            remedy = "State a smaller size for the smooth."
        check_count(len(effects), MAX_GROUP_EFFECTS, f"effects per level in {bar.label}", remedy)
        levels = self.codings[bar.grouping.label].seen
        correlated = bar.correlated and len(effects) > 1
        return GroupTerm(bar.label, bar.factor, effects, levels, start, correlated)


def _name(column: _Column) -> str:
    return ":".join(name for _, _, name in column) or "Intercept"


def _group_names(term: GroupTerm, bar: Bar) -> list[str]:
    """(1 | g)[a] for intercepts alone, and else (x | g)[a, Intercept], (x | g)[a, x]."""
    # The effects of a shared smooth begin with its label, which need not be said twice.
    effects = [x[len(bar.label) + 1 : -1] if x.startswith(bar.label) else x for x in term.effects]
    endings = [""] if bar.effects == ((),) else [f", {effect}" for effect in effects]
    return [f"{term.label}[{level}{ending}]" for level in term.levels for ending in endings]


def is_restrained(factor: Expression) -> bool:
    """Whether it is a basis that independent priors restrain, such as gaussian(x, 9)."""
    return isinstance(getattr(factor, "transform", None), _RESTRAINED)


def _families(columns: Mapping[int, _Column]) -> tuple[Integers, ...]:
    """The columns (phases, K) of each restrained function and its products with other inputs.

    The default prior never mixes one family with another. A sine and its cosine are two phases
    of one function, since a shift turns each into both.
    """
    families: dict[object, dict[object, list[int]]] = defaultdict(lambda: defaultdict(list))
    for j, column in columns.items():
        parts = []
        for factor, place, _ in (part for part in column if is_restrained(part[0])):
            waves = isinstance(getattr(factor, "transform", None), bases.Fourier)
            function, phase = divmod(place, 2 if waves else 1)
            parts.append(((factor.label, function), phase))
        if parts:
            functions, phases = zip(*sorted(parts), strict=True)
            families[functions][phases].append(j)
    return tuple(np.array(list(family.values())) for family in families.values())


def _related(terms: Sequence[Term], columns: Mapping[str, Sequence[int]]) -> tuple[int, ...]:
    """The columns that read an input which another column reads too, as x and x:z do."""
    readers: dict[str, set[int]] = defaultdict(set)
    for term in terms:
        for name in (name for factor in term for name in factor.columns):
            readers[name].update(columns[term_label(term)])
    return tuple(sorted({j for each in readers.values() if len(each) > 1 for j in each}))


def _check_distinct(groups: Sequence[GroupTerm]) -> None:
    """Refuse two terms that give the same levels the same effect."""
    owners: dict[tuple[str, frozenset[str]], str] = {}
    for term in groups:
        for effect in term.effects:
            owner = owners.setdefault((effect, frozenset(term.factor.split(":"))), term.label)
            if owner != term.label:
                raise BayesregError(
                    f"{owner} and {term.label} both give each level its own {effect}. Keep one. "
                    "(x | g) holds an intercept already, and (0 + x | g) is the slope alone."
                )


def check_names(names: Sequence[str]) -> None:
    if "sigma" in names:
        raise BayesregError(
            "A term may not be named 'sigma', which is the noise's name in every result. "
            "Rename the column, or write I(sigma)."
        )
    for name, count in Counter(names).items():
        if count > 1:
            raise BayesregError(f"Two columns of the design are named {name!r}. Rename one.")
