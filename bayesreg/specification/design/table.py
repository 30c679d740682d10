"""A formula frozen on its training rows, which turns any table into a design matrix."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Flags, Floats, Labels
from bayesreg.common.limits import MAX_COLUMNS, MAX_GROUP_EFFECTS
from bayesreg.errors import BayesregError
from bayesreg.specification.design.hierarchy import Factor, Hierarchy
from bayesreg.specification.design.series import read_series
from bayesreg.specification.design.zones import zone_of
from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.bars import Bar
from bayesreg.specification.formula.categories import Coding, Group, Sighting
from bayesreg.specification.formula.expressions import Expression, Scope, Term, blaming, term_label
from bayesreg.specification.formula.parsing import Formula, coded, is_group, is_pooled
from bayesreg.specification.formula.transform import Transform, days
from bayesreg.specification.rows import (
    GroupRows,
    GroupTerm,
    Layout,
    Rows,
    check_finite,
    check_weights,
)
from bayesreg.specification.source import Conventions, Kind, Wanted

type Holds = Literal["numbers", "dates", "labels"]
type _Product = list[tuple[Expression, bool]]
type _Structure = list[tuple[Term, list[_Product]]]

_CELLS = 2**22  # The most entries of Φ that are built at one time.
SPARSE_GROUP = False  # Whether group(g) is a GroupTerm, as a term with a bar is.


def holds(chunk: pd.DataFrame) -> dict[str, Holds]:
    by_dtype: dict[str, Holds] = {"f": "numbers", "M": "dates"}
    return {name: by_dtype.get(dtype.kind, "labels") for name, dtype in chunk.dtypes.items()}


def joint_holds(first: Mapping[str, Holds], second: Mapping[str, Holds]) -> dict[str, Holds]:
    for name, held in second.items():
        if first.get(name, held) != held:
            raise BayesregError(
                f"Column {name!r} held {first[name]} in earlier rows, but holds {held} here. "
                f"Make them the same, or write C({name}) to read both as labels."
            )
    return {**first, **second}


def complete_scope(chunk: pd.DataFrame, placements: Mapping[str, Transform]) -> tuple[Scope, Flags]:
    """The rows that miss no value, with dates as days, and which rows those are."""
    columns: dict[str, Any] = {}
    complete = np.ones(len(chunk), dtype=bool)
    for name, series in chunk.items():
        if series.dtype.kind == "M":
            values = days(series)
        else:
            values = series.array if series.dtype.kind == "O" else series.to_numpy()
        complete &= ~pd.isna(values)
        columns[name] = values
    if complete.all():
        return Scope(columns, chunk.index, placements), complete
    # With no rows left, a column's kind says nothing, and numbers suit every use.
    kept = {name: x[complete] if complete.any() else np.empty(0) for name, x in columns.items()}
    return Scope(kept, chunk.index[complete], placements), complete


@dataclass(frozen=True, eq=False)
class Design:
    """A formula, and all that the training rows decided."""

    formula: Formula
    kinds: Mapping[str, Holds]
    placements: Mapping[str, Transform]
    codings: Mapping[str, Coding]
    shapes: Mapping[str, tuple[int, ...]]  # Of a numeric factor at one row: () or (n,).
    conventions: Conventions

    @cached_property
    def layout(self) -> Layout:
        layout = self._lay_out(self._structure, self.formula.bars)
        if not layout.terms:
            raise BayesregError("The formula has no terms. For a constant alone, write 'y ~ 1'.")
        return layout

    @cached_property
    def noise_layout(self) -> Layout:
        return self._lay_out(self._noise_structure)

    @property
    def noise_names(self) -> tuple[str, ...]:
        return self.noise_layout.names

    @cached_property
    def numeric_inputs(self) -> tuple[str, ...]:
        """The columns of `Rows.inputs`."""
        unlabelled = (name for name, kind in self.formula.inputs.items() if kind != "label")
        return tuple(name for name in unlabelled if self.kinds.get(name) != "labels")

    def wanted(self, stated: Wanted) -> dict[str, Kind]:
        """How to read columns of new rows: as what they were in the training rows."""
        fixed: dict[Holds | None, Kind] = {
            "numbers": "number",
            "dates": "number",
            "labels": "label",
        }
        return {name: fixed.get(self.kinds.get(name), kind) for name, kind in stated.items()}

    def encode(
        self, chunk: pd.DataFrame, *, response: bool, groups: bool = True
    ) -> Iterator[tuple[Rows, Flags]]:
        """Yield the complete rows of a chunk, piece by piece, and which rows of it they are.

        With `groups=False` they are rows of the average group, which has none of the levels.
        """
        width = len(self.layout.plain) + sum(len(term.effects) for term in self.layout.groups)
        step = max(_CELLS // max(width, 1), 1)
        for start in range(0, max(len(chunk), 1), step):
            piece = chunk if len(chunk) <= step else chunk.iloc[start : start + step]
            scope, complete = complete_scope(piece, self.placements)
            if complete.any():
                joint_holds(self.kinds, holds(piece))
            rows = self._rows(scope, response, groups)
            series = read_series(self.formula.correlation, piece, scope, complete)
            yield replace(rows, series=series, dropped=int((~complete).sum())), complete

    def extended(self, kinds: Mapping[str, Holds], sightings: Mapping[str, Sighting]) -> "Design":
        """A copy that also has columns for the levels given."""
        codings = dict(self.codings)
        for label, sighting in sightings.items():
            with blaming(label):
                codings[label] = codings.get(label, Coding()).extended(sighting)
            codings[label].check_size(label, len(codings[label].seen))
        kinds = joint_holds(self.kinds, kinds)
        unchanged = kinds == self.kinds and codings == self.codings
        return self if unchanged else replace(self, kinds=kinds, codings=codings)

    def remembering(self, conventions: Conventions) -> "Design":
        joined = self.conventions.joined(conventions)
        return self if joined == self.conventions else replace(self, conventions=joined)

    def joined(self, other: "Design") -> "Design":
        """The design that has the columns of both, if a name means the same in each."""
        if self.formula.canonical != other.formula.canonical:
            raise BayesregError(
                f"The fits' tables gave the formula different terms: {self.formula.canonical} "
                f"against {other.formula.canonical}. Name the columns in place of the dot."
            )
        zones = sorted({zone_of(each.formula, each.conventions) for each in (self, other)})
        if len(zones) > 1 and self.kinds and other.kinds:
            raise BayesregError(
                f"The formula's times mean {zones[0]} in one fit and {zones[1]} in the other. "
                "Write them with their offset from UTC, like '2024-01-31 00:00+01:00'."
            )
        for label, placement in self.placements.items():
            if placement != other.placements[label]:
                raise BayesregError(
                    f"The fits placed {label} differently, each by its own rows, so their weights "
                    f"mean different things. {placement.remedy}"
                )
        joint_holds(self.kinds, other.kinds)
        structures = [self._structure, *self._effect_structures.values()]
        entries = [entry for structure in structures for entry in structure]
        reduced = {f.label for _, each in entries for p in each for f, drops in p if drops}
        for label in self.codings.keys() & other.codings.keys():
            mine, theirs = self.codings[label], other.codings[label]
            if not mine.agrees_with(theirs, label in reduced):
                column = (self.formula.factors[label].arguments or [self.formula.factors[label]])[0]
                raise BayesregError(
                    f"The fits coded {label} differently: their baselines are {mine.baseline!r} "
                    f"and {theirs.baseline!r}. Fix the levels beforehand, the baseline first: "
                    f"C({column.label}, levels=[…])."
                )
        sightings = {label: coding.sighting for label, coding in other.codings.items()}
        design = self.extended(other.kinds, sightings) if self.kinds else other
        for label, sighting in sightings.items():
            if respelled := sighting.levels.difference(design.codings[label].seen):
                raise BayesregError(
                    f"The fits spell the level {min(respelled)!r} of {label} with different "
                    "rounding. Fit the older one again, or give its rows to update."
                )
        return design.remembering(other.conventions)

    @cached_property
    def _structure(self) -> _Structure:
        return list(coded(self.formula.terms, self._spanning))

    @cached_property
    def _noise_structure(self) -> _Structure:
        return [entry for entry in coded(self.formula.noise_terms, self._spanning) if entry[0]]

    @cached_property
    def _group_terms(self) -> dict[str, Bar]:
        """The terms whose columns are kept by level, by label."""
        factors = [term[0] for term in self.formula.terms if term and SPARSE_GROUP]
        groups = [x for x in factors if isinstance(x, tree.Categorical) and is_group(x)]
        bars = [*(Bar(x.label, ((),), x) for x in groups), *self.formula.bars]
        return {bar.label: bar for bar in bars}

    @cached_property
    def _effect_structures(self) -> dict[str, _Structure]:
        bars = self._group_terms.items()
        return {label: list(coded(bar.effects, self._spanning)) for label, bar in bars}

    @cached_property
    def _spanning(self) -> set[str]:
        """The factors whose columns sum to one, and so may have to drop one."""
        splines = {
            label
            for label, call in self.formula.transforms.items()
            if getattr(call.transform, "include_intercept", False)
        }
        return splines | {label for label, c in self.codings.items() if not isinstance(c, Group)}

    def _suffixes(self, factor: Expression, reduced: bool) -> list[str]:
        if factor.label in self.codings:
            return self.codings[factor.label].suffixes(reduced)
        if not (shape := self.shapes.get(factor.label)):
            return [""]
        first = 0 if factor.label in self._spanning else 1
        return [f"[{first + j}]" for j in range(reduced, shape[0])]

    def _lay_out(self, structure: _Structure, bars: Sequence[Bar] = ()) -> Layout:
        names: list[str] = []
        plain: list[str] = []
        terms: dict[str, Sequence[int]] = {}
        pooled, groups, hierarchy = {}, [], Hierarchy()
        entries = [(term_label(term), term, products) for term, products in structure]
        for label, term, products in [*entries, *((bar.label, (), []) for bar in bars)]:
            start = len(names)
            if label in self._group_terms:
                groups.append(self._group_term(self._group_terms[label], start))
                names += _group_names(groups[-1], self._group_terms[label])
                terms[label] = range(start, len(names))
            else:
                names += self._names(label, products, MAX_COLUMNS - len(plain))
                plain += names[start:]
                hierarchy.add(start, [[self._factor(*f) for f in each] for each in products])
                terms[label] = tuple(range(start, len(names)))
            columns = terms[label]
            if len(term) == 1 and is_pooled(term[0]):
                pooled[label] = columns if label in self.codings else columns[1:]
        check_names(plain)
        _check_distinct(groups)
        if "Intercept" in self.formula.factors:
            raise BayesregError("The name 'Intercept' is taken. Rename that column.")
        tied, tiers = tuple(hierarchy.tied), hierarchy.tiers(without=pooled.values())
        return Layout(tuple(names), terms, pooled, tied, groups=tuple(groups), tiers=tiers)

    def _factor(self, factor: Expression, reduced: bool) -> Factor:
        complete = factor.label in self.codings and factor.label in self._spanning and not reduced
        return Factor(factor, len(self._suffixes(factor, reduced)), complete)

    def _names(self, label: str, products: Sequence[_Product], room: int) -> list[str]:
        names: list[str] = []
        for factors in products:
            parts = [[f.label + s for s in self._suffixes(f, drops)] for f, drops in factors]
            if len(names) + prod(map(len, parts)) > room:
                raise BayesregError(
                    f"With {label}, the design passes the limit of {MAX_COLUMNS:,} columns. "
                    "Use smaller bases, fewer levels or fewer interactions."
                )
            names += [":".join(each[::-1]) or "Intercept" for each in product(*parts[::-1])]
        return names

    def _group_term(self, bar: Bar, start: int) -> GroupTerm:
        products = [p for _, each in self._effect_structures[bar.label] for p in each]
        effects = tuple(self._names(bar.label, products, MAX_COLUMNS))
        if len(effects) > MAX_GROUP_EFFECTS:
            raise BayesregError(
                f"{bar.label} has {len(effects):,} effects for each level, and the limit is "
                f"{MAX_GROUP_EFFECTS}. For a factor f with many levels, write (1 | {bar.factor}/f)."
            )
        levels = self.codings[bar.grouping.label].seen
        correlated = bar.correlated and len(effects) > 1
        return GroupTerm(bar.label, bar.factor, effects, levels, start, correlated)

    def _rows(self, scope: Scope, response: bool, groups: bool) -> Rows:
        formula, count = self.formula, len(scope.index)
        values: dict[str, Any] = {}
        unseen: dict[str, Labels] = {}
        for label, factor in (formula.factors if groups else formula.population_factors).items():
            if label not in self.codings:
                if isinstance(scope.columns.get(label), pd.Categorical):
                    raise BayesregError(
                        f"Column {label!r} holds labels, but the fit has no rows to take its "
                        f"levels from. State them beforehand: C({label}, levels=[…])."
                    )
                values[label] = factor.numbers(scope)
                continue
            name = term_label(factor.arguments) if isinstance(factor, tree.Categorical) else label
            labels = factor.labels(scope)
            values[label] = codes = self.codings[label].codes(labels, name, scope.index)
            if (codes < 0).any():
                unseen[label] = np.where(codes < 0, np.asarray(labels, dtype=str), "")
        if not groups:
            absent = np.full(count, -1)
            values |= {label: absent for label, x in formula.factors.items() if is_group(x)}
        weights = scope.columns.get(formula.weights or "")
        if weights is not None:
            check_weights(weights, scope.index)
        noise = self._matrix(self._noise_structure, len(self.noise_names), values, scope)
        unread = np.full(count, np.nan)
        inputs = np.array([scope.columns.get(name, unread) for name in self.numeric_inputs], float)
        plain = [
            entry for entry in self._structure if term_label(entry[0]) not in self._group_terms
        ]
        groupings = {label: label for label in self.layout.pooled}
        groupings |= {label: bar.grouping.label for label, bar in self._group_terms.items()}
        return Rows(
            self._matrix(plain, len(self.layout.plain), values, scope),
            formula.response.column(scope) if response else np.zeros(count),
            weights,
            scope.index,
            inputs.reshape(len(self.numeric_inputs), count).T,
            noise if self.noise_names else None,
            {term: unseen[label] for term, label in groupings.items() if label in unseen},
            groups=tuple(
                self._group_rows(term, values, scope, groups) for term in self.layout.groups
            ),
        )

    def _group_rows(
        self, term: GroupTerm, values: Mapping[str, Any], scope: Scope, groups: bool
    ) -> GroupRows:
        codes = values[self._group_terms[term.label].grouping.label]
        if not groups:
            return GroupRows(term, codes, np.zeros((len(codes), len(term.effects))))
        structure = self._effect_structures[term.label]
        return GroupRows(term, codes, self._matrix(structure, len(term.effects), values, scope))

    def _matrix(
        self, structure: _Structure, width: int, values: Mapping[str, Any], scope: Scope
    ) -> Floats:
        count, filled = len(scope.index), 0
        matrix = np.empty((count, width), order="F")
        for term, products in structure:
            for factors in products:
                parts = [self._columns(f, values[f.label], reduced) for f, reduced in factors]
                block = parts[0] if parts else np.ones((count, 1))
                for part in parts[1:]:
                    size = part.shape[1] * block.shape[1]
                    block = (part[:, :, None] * block[:, None, :]).reshape(count, size)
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
    endings = [""] if bar.effects == ((),) else [f", {effect}" for effect in term.effects]
    return [f"{term.label}[{level}{ending}]" for level in term.levels for ending in endings]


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
