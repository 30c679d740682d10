"""The columns that a formula's terms stand for: their names and places, and their values."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod
from typing import Any

import numpy as np

from bayesreg.common.arrays import Floats, row_products
from bayesreg.common.limits import MAX_COLUMNS, MAX_GROUP_EFFECTS
from bayesreg.errors import BayesregError
from bayesreg.specification.design.families import SizedFactor, basis_families
from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.bars import Bar
from bayesreg.specification.formula.categories import Coding, Group
from bayesreg.specification.formula.expressions import Expression, Scope, Term, term_label
from bayesreg.specification.formula.parsing import Formula
from bayesreg.specification.formula.smooths import Smooth
from bayesreg.specification.formula.terms import coded
from bayesreg.specification.formula.transform import Transform
from bayesreg.specification.likelihoods import Ordinal
from bayesreg.specification.rows import GroupRows, GroupTerm, Layout, SmoothCurve, check_finite

type Product = list[tuple[Expression, bool]]
"""Factors to multiply, each with whether it drops a level. The first changes fastest."""

type Coded = list[tuple[Term, list[Product]]]


@dataclass(frozen=True, eq=False)
class Structure:
    """A formula's terms as products of columns. The fields are those of its `Design`."""

    formula: Formula
    placements: Mapping[str, Transform]
    codings: Mapping[str, Coding]
    shapes: Mapping[str, tuple[int, ...]]

    @cached_property
    def layout(self) -> Layout:
        return self._lay_out(self._terms, self.formula.bars)

    @cached_property
    def noise_layout(self) -> Layout:
        return self._lay_out(self._noise_terms)

    @cached_property
    def bars(self) -> dict[str, Bar]:
        """The terms whose columns are kept level by level, by label."""
        shared = [call for call in self.formula.smooths if call.transform.shared]
        bars = [Bar(x.label, ((x,),), x.by) for x in shared if isinstance(x.by, tree.Categorical)]
        return {bar.label: bar for bar in (*bars, *self.formula.bars)}

    @cached_property
    def reduced(self) -> set[str]:
        """The factors that drop a level somewhere."""
        entries = [entry for each in (self._terms, *self._effects.values()) for entry in each]
        return {f.label for _, products in entries for p in products for f, drops in p if drops}

    def smooth(self, call: tree.Smoothed) -> Smooth:
        """The basis of a smooth, as the training rows placed it."""
        placed = self.placements.get(call.label, call.transform)
        assert isinstance(placed, Smooth)
        return placed

    def fixed_matrix(self, values: Mapping[str, Any], scope: Scope) -> Floats:
        """The fixed columns (N, P), from each factor's numbers or codes."""
        terms = [entry for entry in self._terms if term_label(entry[0]) not in self.bars]
        return self._matrix(terms, len(self.layout.fixed_columns), values, scope)

    def noise_matrix(self, values: Mapping[str, Any], scope: Scope) -> Floats | None:
        width = len(self.noise_layout.names)
        return self._matrix(self._noise_terms, width, values, scope) if width else None

    def group_rows(self, term: GroupTerm, values: Mapping[str, Any], scope: Scope) -> GroupRows:
        effects = self._matrix(self._effects[term.label], len(term.effects), values, scope)
        return GroupRows(term, values[self.bars[term.label].grouping.label], effects)

    @cached_property
    def _terms(self) -> Coded:
        terms = []
        for term, products in coded(self.formula.terms, self._spanning):
            match term:
                case () if isinstance(self.formula.likelihood, Ordinal):
                    products = []  # The cutpoints take its place.
                case (tree.Offset(),):
                    products = []
                case (tree.Smoothed(by=Expression() as by) as call,):
                    products = [[(call, False), (by, False)]]
            terms.append((term, products))
        return terms

    @cached_property
    def _noise_terms(self) -> Coded:
        return [entry for entry in coded(self.formula.noise_terms, self._spanning) if entry[0]]

    @cached_property
    def _effects(self) -> dict[str, Coded]:
        return {label: list(coded(bar.effects, self._spanning)) for label, bar in self.bars.items()}

    @cached_property
    def _spanning(self) -> set[str]:
        """The factors whose columns sum to one, and so may have to drop one."""
        splines = {
            label
            for label, call in self.formula.transforms.items()
            if getattr(call.transform, "include_intercept", False)
        }
        return splines | {label for label, c in self.codings.items() if not isinstance(c, Group)}

    def _lay_out(self, coded_terms: Coded, bars: Sequence[Bar] = ()) -> Layout:
        names: list[str] = []
        fixed: list[str] = []
        terms: dict[str, Sequence[int]] = {}
        pooled: dict[str, Sequence[int]] = {}
        curves, groups = {}, []
        sized: list[tuple[int, list[SizedFactor]]] = []
        entries = [(term_label(term), term, products) for term, products in coded_terms]
        for label, term, products in [*entries, *((bar.label, (), []) for bar in bars)]:
            start = len(names)
            if label in self.bars:
                groups.append(self._group_term(self.bars[label], start))
                names += _group_names(groups[-1], self.bars[label])
                terms[label] = range(start, len(names))
            else:
                names += self._names(label, products, MAX_COLUMNS - len(fixed))
                fixed += names[start:]
                sized += self._sized(products, start)
                terms[label] = tuple(range(start, len(names)))
            if term and isinstance(term[0], tree.Smoothed) and label not in self.bars:
                curves[label] = self._curves(term[0], start)
                pooled[label] = sorted(j for curve in curves[label] for j in curve.penalised)
            elif term and label in self.bars:
                pooled[label] = terms[label]
        check_names(fixed)
        _check_distinct(groups)
        if "Intercept" in self.formula.factors:
            raise BayesregError("The name 'Intercept' is taken. Rename that column.")
        return Layout(
            tuple(names),
            terms,
            pooled,
            groups=tuple(groups),
            families=basis_families(sized),
            related=_related([term for term, _ in coded_terms], terms),
            curves=curves,
        )

    def _curves(self, call: tree.Smoothed, start: int) -> tuple[SmoothCurve, ...]:
        coding = self.codings.get(call.by.label) if call.by else None
        smooth, inputs = self.smooth(call), [x.label for x in call.arguments]
        penalties, fineness = (
            np.array(smooth.penalties),
            max(max(smooth.sizes) / smooth.usual_size, 1),
        )
        along = [""] if len(inputs) == 1 else [f"[{x}]" for x in (*inputs, ":".join(inputs))]
        curves = []
        for place, level in enumerate(coding.seen if coding else [None]):
            label = call.label if level is None else f"{call.label}[{level}]"
            columns = start + place * len(penalties) + np.arange(len(penalties))
            scales = {label + x: columns[penalties == k] for k, x in enumerate(along, start=1)}
            scales = {name: members for name, members in scales.items() if members.size}
            multiplied = bool(call.by and not coding)
            curves.append(SmoothCurve(label, level, columns, scales, multiplied, fineness))
        return tuple(curves)

    def _sized(
        self, products: Sequence[Product], start: int
    ) -> Iterator[tuple[int, list[SizedFactor]]]:
        """Each product's first column, and its factors with their numbers of columns."""
        for factors in products:
            widths = [(factor, len(self._suffixes(factor, drops))) for factor, drops in factors]
            yield start, widths
            start += prod(width for _, width in widths)

    def _suffixes(self, factor: Expression, reduced: bool) -> list[str]:
        if factor.label in self.codings:
            return self.codings[factor.label].suffixes(reduced)
        if not (shape := self.shapes.get(factor.label)):
            return [""]
        first = 0 if factor.label in self._spanning else 1
        return [f"[{first + j}]" for j in range(reduced, shape[0])]

    def _names(self, label: str, products: Sequence[Product], room: int) -> list[str]:
        names: list[str] = []
        for factors in products:
            parts = [[f.label + s for s in self._suffixes(f, drops)] for f, drops in factors]
            if len(names) + prod(map(len, parts)) > room:
                by_level = any(getattr(factor, "by", None) for factor, _ in factors)
                raise BayesregError(
                    f"With {label}, the design passes the limit of {MAX_COLUMNS:,} columns. "
                    "Use smaller bases, fewer levels or fewer interactions."
                    + (" With shared=True, a smooth may have many more levels." if by_level else "")
                )
            names += [":".join(each[::-1]) or "Intercept" for each in product(*parts[::-1])]
        return names

    def _group_term(self, bar: Bar, start: int) -> GroupTerm:
        products = [p for _, each in self._effects[bar.label] for p in each]
        effects = tuple(self._names(bar.label, products, MAX_COLUMNS))
        if len(effects) > MAX_GROUP_EFFECTS:
            groups = ":".join(map(tree.spelled, bar.grouping.arguments))
            remedy = f"For a factor f with many levels, write (1 | {groups}/f)."
            if bar not in self.formula.bars:
                remedy = "State a smaller size for the smooth."
            raise BayesregError(
                f"{bar.label} has {len(effects):,} effects for each level, and the limit is "
                f"{MAX_GROUP_EFFECTS}. {remedy}"
            )
        levels = self.codings[bar.grouping.label].seen
        correlated = bar.correlated and len(effects) > 1
        return GroupTerm(bar.label, bar.factor, effects, levels, start, correlated)

    def _matrix(self, terms: Coded, width: int, values: Mapping[str, Any], scope: Scope) -> Floats:
        count, filled = len(scope.index), 0
        matrix = np.empty((count, width), order="F")
        for term, products in terms:
            for factors in products:
                parts = [self._columns(f, values[f.label], reduced) for f, reduced in factors]
                if isinstance(call := next(iter(term), None), tree.Smoothed) and len(parts) == 2:
                    parts[1] = parts[1] - self.smooth(call).by_origin
                block = parts[0] if parts else np.ones((count, 1))
                for part in parts[1:]:
                    block = row_products(block, part)
                    check_finite(block, repr(term_label(term)), scope.index)
                matrix[:, filled : filled + block.shape[1]] = block
                filled += block.shape[1]
        return matrix

    def _columns(self, factor: Expression, value: Any, reduced: bool) -> Floats:
        if factor.label in self.codings:
            return self.codings[factor.label].columns(value, reduced)
        columns: Floats = value[:, None] if value.ndim == 1 else value[:, int(reduced) :]
        return columns


def _group_names(term: GroupTerm, bar: Bar) -> list[str]:
    """(1 | g)[a] for intercepts alone, and else (x | g)[a, Intercept], (x | g)[a, x]."""
    # The effects of a shared smooth begin with its label, which need not be said twice.
    effects = [effect.removeprefix(term.label) for effect in term.effects]
    if effects != list(term.effects):
        effects = [effect.strip("[]") for effect in effects]
    endings = [""] if bar.effects == ((),) else [f", {effect}" for effect in effects]
    return [f"{term.label}[{level}{ending}]" for level in term.levels for ending in endings]


def _related(terms: Sequence[Term], columns: Mapping[str, Sequence[int]]) -> tuple[int, ...]:
    """The columns that read an input which another column reads too, as x and x:z do."""
    readers: dict[str, set[int]] = defaultdict(set)
    for term in terms:
        for part in (part for factor in term for part in factor.walk()):
            if isinstance(part, tree.Column):
                readers[part.label].update(columns[term_label(term)])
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
