"""A formula frozen on its training rows, which turns any table into a design matrix."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Flags, Floats
from bayesreg.errors import BayesregError, prefixed
from bayesreg.specification.design import left_side
from bayesreg.specification.design.structure import Structure
from bayesreg.specification.formula.categories import Sighting, as_labels, present, tidy_label
from bayesreg.specification.formula.expressions import Column, Expression, Scope, spelled
from bayesreg.specification.formula.parsing import zone_of
from bayesreg.specification.formula.smooths import Smooth
from bayesreg.specification.formula.transform import Transform, days
from bayesreg.specification.likelihoods import Likelihood
from bayesreg.specification.noise.correlated import StatedCorrelation, Unstructured
from bayesreg.specification.rows import GroupRows, Rows
from bayesreg.specification.series import Series, visit_place
from bayesreg.specification.source import Conventions, Kind, Wanted

type Holds = Literal["numbers", "dates", "labels"]

HELD_BY_DTYPE: dict[str, Holds] = {"f": "numbers", "M": "dates", "O": "labels"}
_CELLS = 2**22  # The most entries of Φ that are built at one time.


def holds(chunk: pd.DataFrame) -> dict[str, Holds]:
    return {name: HELD_BY_DTYPE.get(dtype.kind, "labels") for name, dtype in chunk.dtypes.items()}


def joint_holds(first: Mapping[str, Holds], second: Mapping[str, Holds]) -> dict[str, Holds]:
    for name, held in second.items():
        if first.get(name, held) != held:
            raise BayesregError(
                f"Column {name!r} held {first[name]} in earlier rows, but holds {held} here. "
                f"Make them the same, or read both as labels: write C({spelled(Column(name, ()))})."
            )
    return {**first, **second}


def complete_scope(
    chunk: pd.DataFrame, placements: Mapping[str, Transform], complete: Flags | None = None
) -> tuple[Scope, Flags]:
    """The complete rows, with dates as days, and which they are: by default, those with no gap."""
    columns: dict[str, Any] = {}
    complete = left_side.without_gaps(chunk, chunk.columns) if complete is None else complete
    for name, x in chunk.items():
        columns[name] = days(x) if x.dtype.kind == "M" else x.values
    if complete.all():
        return Scope(columns, chunk.index, placements), complete
    # With no rows left, a column's kind says nothing, and numbers suit every use.
    kept = {name: x[complete] if complete.any() else np.empty(0) for name, x in columns.items()}
    return Scope(kept, chunk.index[complete], placements), complete


@dataclass(frozen=True, eq=False)
class Design(Structure):
    """A formula, and all that the training rows decided."""

    kinds: Mapping[str, Holds]
    conventions: Conventions
    response_levels: left_side.Levels = ()

    @cached_property
    def likelihood(self) -> Likelihood:
        """The stated one, told what the response's labels mean."""
        return left_side.settled_likelihood(self.formula.likelihood, self.response_levels)

    @property
    def noise_names(self) -> tuple[str, ...]:
        return self.noise_layout.names

    @cached_property
    def numeric_inputs(self) -> tuple[str, ...]:
        """The columns of `Rows.inputs`."""
        unlabelled = (name for name, kind in self.formula.inputs.items() if kind != "label")
        return tuple(name for name in unlabelled if self.kinds.get(name) != "labels")

    def wanted(self, stated: Wanted | None = None) -> dict[str, Kind]:
        """How to read some columns, or all that a fit needs: as the first rows had them."""
        known: dict[str, Kind] = {}
        for name, kind in (self.formula.wanted if stated is None else stated).items():
            held = None if kind == "limit" else self.kinds.get(name)
            known[name] = kind if held is None else "label" if held == "labels" else "number"
        return known

    def scope(self, chunk: pd.DataFrame, *, response: bool = True) -> tuple[Scope, Flags]:
        """The rows of a chunk that can be fitted, or else predicted, and which they are."""
        usable = left_side.usable_rows(self.formula, chunk, response=response)
        return complete_scope(chunk, self.placements, usable)

    def precisions(self, scope: Scope) -> Floats:
        """Roughly how much each row tells, from its weight or its trials."""
        if self.formula.trials:
            return np.maximum(self.formula.trials.column(scope), 1e-6)
        weights = self.formula.row_weights(scope)
        return np.ones(len(scope.index)) if weights is None else weights

    def encode(
        self, chunk: pd.DataFrame, *, response: bool, groups: bool = True
    ) -> Iterator[tuple[Rows, Flags]]:
        """Yield the complete rows of a chunk, piece by piece, and which rows of it they are.

        With `groups=False` they are rows of the average group, which has none of the levels.
        """
        effects = sum(len(term.effects) for term in self.layout.groups)
        step = max(_CELLS // max(len(self.layout.fixed_columns) + effects, 1), 1)
        for start in range(0, max(len(chunk), 1), step):
            piece = chunk if len(chunk) <= step else chunk.iloc[start : start + step]
            scope, complete = self.scope(piece, response=response)
            if complete.any():
                joint_holds(self.kinds, holds(piece))
            rows = self._rows(scope, response, groups)
            series = _read_series(self.formula.correlation, piece, scope, complete)
            dropped = len(piece) - len(rows) - left_side.uncounted(self.formula, piece).sum()
            yield replace(rows, series=series, dropped=int(dropped)), complete

    def extended(
        self, kinds: Mapping[str, Holds], sightings: Mapping[str, Sighting], levels: tuple[str, ...]
    ) -> "Design":
        """A copy that also has columns for the levels given."""
        codings = dict(self.codings)
        for label, sighting in sightings.items():
            with prefixed(f"In {label},"):
                codings[label] = codings.get(label, self.formula.coding(label)).extended(sighting)
            codings[label].check_size(label, len(codings[label].seen))
        kinds = joint_holds(self.kinds, kinds)
        if (kinds, codings, levels) == (self.kinds, self.codings, self.response_levels):
            return self
        return replace(self, kinds=kinds, codings=codings, response_levels=levels)

    def remembering(self, conventions: Conventions) -> "Design":
        joined = self.conventions.joined(conventions)
        return self if joined == self.conventions else replace(self, conventions=joined)

    def joined(self, other: "Design") -> "Design":
        """The design that has the columns of both, if a name means the same in each."""
        if self.formula.canonical != other.formula.canonical:
            raise BayesregError(
                f"The fits' tables gave the formula different terms: {self.formula.canonical} "
                f"against {other.formula.canonical}. Name the columns in place of a dot."
            )
        zones = sorted({zone_of(each.formula, each.conventions) for each in (self, other)})
        if len(zones) > 1 and self.kinds and other.kinds:
            raise BayesregError(
                f"The formula's times mean {zones[0]} in one fit and {zones[1]} in the other. "
                "Write them with their offset from UTC, like '2024-01-31 00:00+01:00'."
            )
        for label, call in self.formula.transforms.items():
            ours, theirs = self.placed(call), other.placed(other.formula.transforms[label])
            if ours != theirs:
                remedy = ours.remedy
                if isinstance(ours, Smooth) and isinstance(theirs, Smooth):
                    size = f"State its size in both, as n={max(*ours.sizes, *theirs.sizes)}."
                    remedy = size if call.transform.placed else f"{remedy} {size}"
                raise BayesregError(
                    f"The fits placed {label} differently, each by its own rows, so their "
                    f"coefficients mean different things. {remedy}"
                )
        reduced = {x.label for p in chain(*self.products.values()) for x, drops in p if drops}
        for label in self.codings.keys() & other.codings.keys():
            first, second = self.codings[label], other.codings[label]
            if not first.agrees_with(second, label in reduced):
                column = (self.formula.factors[label].arguments or [self.formula.factors[label]])[0]
                raise BayesregError(
                    f"The fits coded {label} differently: their baselines are {first.baseline!r} "
                    f"and {second.baseline!r}. Fix the levels beforehand, the baseline first: "
                    f"C({spelled(column)}, levels=[…])."
                )
        sightings = {label: coding.sighting for label, coding in other.codings.items()}
        levels = self.response_levels or other.response_levels
        if self.response_levels and other.response_levels:
            if self.likelihood != other.likelihood:
                raise BayesregError(
                    f"The fits read the response differently: as {self.likelihood!r} and as "
                    f"{other.likelihood!r}. State one in the model that covers the labels of both, "
                    "and fit them again."
                )
            seen = Sighting(frozenset(other.response_levels))
            levels = left_side.settled_levels(self.formula, levels, seen)
        design = self.extended(other.kinds, sightings, levels) if self.kinds else other
        return design.remembering(other.conventions)

    def _rows(self, scope: Scope, response: bool, groups: bool) -> Rows:
        formula, count = self.formula, len(scope.index)
        factors = formula.factors if groups else formula.population_factors
        values = {label: self._numbers_or_codes(x, scope) for label, x in factors.items()}
        by_level, unseen = [], {}
        for term in self.layout.groups:
            if not groups:
                nothing = np.zeros((count, len(term.effects)))
                by_level.append(GroupRows(term, np.full(count, -1), nothing))
                continue
            grouping = self.bars[term.label].grouping
            codes = values[grouping.label]
            effects = self.matrix([self.products[term.label]], values, scope)
            by_level.append(GroupRows(term, codes, effects))
            if (codes < 0).any():
                labels = np.asarray(grouping.labels(scope), dtype=str)
                unseen[term.label] = np.where(codes < 0, labels, "")
        fixed = (each for label, each in self.products.items() if label not in self.bars)
        offsets = [values[offset.label] for offset in formula.offsets]
        unread = np.full(count, np.nan)
        inputs = np.array([scope.columns.get(name, unread) for name in self.numeric_inputs], float)
        return Rows(
            self.matrix(fixed, values, scope),
            left_side.read_response(formula, self.response_levels, scope)
            if response
            else left_side.unknown_response(formula, scope),
            formula.row_weights(scope),
            scope.index,
            inputs.reshape(len(self.numeric_inputs), count).T,
            self.matrix(self.noise_products.values(), values, scope) if self.noise_names else None,
            unseen,
            groups=tuple(by_level),
            offset=np.sum(offsets, axis=0) if offsets else None,
        )

    def _numbers_or_codes(self, factor: Expression, scope: Scope) -> Any:
        if coding := self.codings.get(factor.label):
            name = ":".join(map(spelled, factor.arguments or [factor]))
            return coding.codes(factor.labels(scope), name, scope.index)
        if isinstance(scope.columns.get(factor.label), pd.Categorical):
            raise BayesregError(
                f"Column {factor.label!r} holds labels, but the fit has no rows to take its "
                f"levels from. State them beforehand: C({spelled(factor)}, levels=[…])."
            )
        return factor.numbers(scope)


def _read_series(
    correlation: StatedCorrelation | None, chunk: pd.DataFrame, scope: Scope, complete: Flags
) -> Series | None:
    """Where the complete rows of a chunk lie, if it has the columns that tell."""
    if correlation is None or not set(correlation.wanted) <= set(chunk):
        return None
    groups = pd.Categorical.from_codes(np.zeros(len(chunk), dtype=int), [""])
    if correlation.by:
        groups = _as_labels(chunk[correlation.by])
    labels = np.asarray(groups.categories, dtype=str)[groups.codes[complete]]
    if isinstance(correlation, Unstructured):
        which, held = present(_as_labels(chunk[correlation.time])[complete])
        visits = tuple(map(tidy_label, held))
        return Series(labels, np.array([*map(visit_place, visits)])[which, None], visits=visits)
    if correlation.columns:
        places = [Column(name, ()).column(scope) for name in correlation.columns]
        return Series(labels, np.column_stack(places))
    # A dropped row still takes up a step of its series.
    counted = pd.Series(groups).groupby(groups, observed=True)
    steps = counted.cumcount().to_numpy(float)
    return Series(labels, steps[complete, None], counted.size().to_dict())


def _as_labels(column: pd.Series) -> pd.Categorical:
    if column.dtype.kind == "M":
        return pd.Categorical(column).rename_categories(lambda x: str(x).removesuffix(" 00:00:00"))
    return column.array if column.dtype.kind == "O" else as_labels(column.to_numpy(float))
