"""Rows as the engines take them: a design matrix, a response and row weights."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from bayesreg.common.arrays import Flags, Floats, Integers, Labels, Matrix, as_dense, times
from bayesreg.common.limits import MAX_MAGNITUDE
from bayesreg.errors import BayesregError, in_words
from bayesreg.specification.series import Series, join_series

_TESTED_COLUMNS, _TESTED_LEVELS = 120, 5  # Of all the groups; and at least, of each.


@dataclass(frozen=True)
class GroupTerm:
    """A term with K effects for each of L levels, like (x | g). Its columns go level by level."""

    label: str
    factor: str  # What stands right of the bar: "g", or "a:b".
    effects: tuple[str, ...]  # Like ("Intercept", "x").
    levels: Sequence[str]
    start: int  # Its first column.
    correlated: bool = False  # Whether a level's effects have correlations to learn.

    @property
    def columns(self) -> Integers:
        """(L, K)."""
        count = len(self.levels) * len(self.effects)
        return self.start + np.arange(count).reshape(-1, len(self.effects))


@dataclass(frozen=True, eq=False)
class SmoothCurve:
    """One curve or surface of a smooth. With by= a category, there is one for each level."""

    label: str
    level: str | None
    columns: Integers
    scales: Mapping[str, Integers]  # By what each learned scale is the sd of, its columns.
    multiplied: bool  # Whether a number multiplies it, as in smooth(x, by=z).
    fineness: float = 1.0  # Its size over the usual one, if that is more than 1.

    @property
    def penalised(self) -> list[int]:
        return [j for columns in self.scales.values() for j in columns.tolist()]


@dataclass(frozen=True)
class Layout:
    """What the columns of a design matrix are."""

    names: tuple[str, ...]
    terms: Mapping[str, Sequence[int]]
    # By term, the columns whose scale is learned by default: those of `smooth`.
    pooled: Mapping[str, Sequence[int]] = field(default_factory=dict)
    bare: bool = False  # Whether the user gave the matrix itself, with no formula.
    groups: tuple[GroupTerm, ...] = ()
    # The columns (phases, K) of each basis function and its products; see design/structure.py.
    families: tuple[Integers, ...] = field(default=(), compare=False)
    # The columns that read an input which another column reads too, as x and x:z do.
    related: tuple[int, ...] = field(default=(), compare=False)
    # By term, for every smooth but those with shared=True, which are group terms.
    curves: Mapping[str, tuple[SmoothCurve, ...]] = field(default_factory=dict, compare=False)

    @cached_property
    def fixed_columns(self) -> Integers:
        """The columns that belong to no group term."""
        return _outside([group.columns for group in self.groups], len(self.names))

    @cached_property
    def tested_columns(self) -> Integers:
        """Every fixed column, and those of some levels of each group term, always the same ones."""
        rng, chosen = np.random.default_rng(0), [self.fixed_columns]
        for term in self.groups:
            count = max(_TESTED_COLUMNS // (len(self.groups) * len(term.effects)), _TESTED_LEVELS)
            chosen.append(rng.permutation(term.columns)[:count].ravel())
        return np.sort(np.concatenate(chosen))

    @cached_property
    def intercept(self) -> int | None:
        return self.names.index("Intercept") if "Intercept" in self.names else None


@dataclass(frozen=True, eq=False)
class GroupRows:
    """A group term's columns at N rows: row i holds `values[i]` under level `codes[i]` alone."""

    term: GroupTerm
    codes: Integers  # (N,); −1 where the row has none of the term's levels.
    values: Floats  # (N, K)

    def own_matrix(self) -> csr_array:
        """These columns alone, (N, L K)."""
        from_zero = replace(self, term=replace(self.term, start=0))
        return from_zero.matrix(len(self.term.levels) * len(self.term.effects))

    def matrix(self, width: int) -> csr_array:
        """These columns in their places among `width`, with zeros elsewhere: (N, width)."""
        known, size = self.codes >= 0, len(self.term.effects)
        columns = self.term.start + size * self.codes[known, None] + np.arange(size)
        starts = np.append(0, np.cumsum(size * known))
        entries = self.values[known].ravel(), columns.ravel(), starts
        return csr_array(entries, shape=(len(known), width))


@dataclass(frozen=True, eq=False)
class Response:
    """The left side of the formula at N rows. Every field is (N,)."""

    values: Floats  # Zeros in rows to predict.
    trials: Floats | None = None  # Of a binomial response, if they are not all 1.
    counts: Floats | None = None  # How many like rows each one stands for, if that is not 1.
    # Under censoring, the bounds of the true value. They are infinite at an open end, and both
    # equal `values` in a row that was observed.
    lower: Floats | None = None
    upper: Floats | None = None

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        if self.lower is None or self.upper is None:
            return self.values, self.values
        return self.lower, self.upper

    @property
    def censored(self) -> Flags:
        lower, upper = self.bounds
        return lower < upper

    def recording(self, values: Floats) -> "Response":
        """What would be recorded of new values: a row stays censored if one falls in its bounds."""
        if self.lower is None or self.upper is None:
            return replace(self, values=values)
        hidden = (self.lower <= values) & (values <= self.upper)
        kept, lower, upper = np.where(hidden, [self.values, self.lower, self.upper], values)
        return replace(self, values=kept, lower=lower, upper=upper)

    @property
    def n_trials(self) -> Floats | float:
        return 1.0 if self.trials is None else self.trials

    @property
    def n_rows(self) -> Floats:
        return np.ones(len(self.values)) if self.counts is None else self.counts

    @property
    def repeats(self) -> Floats | None:
        """How many single observations each row stands for, unless each is one."""
        return None if self.counts is None and self.trials is None else self.n_rows * self.n_trials

    def take(self, chosen: slice | Flags | Integers) -> "Response":
        return _by_array([self], lambda arrays: arrays[0][chosen])


@dataclass(frozen=True, eq=False)
class Rows:
    """N rows of a design with M columns, of which P are fixed and the rest belong to groups."""

    fixed_phi: Floats  # (N, P)
    response: Response
    weights: Floats | None  # (N,)
    index: pd.Index  # Locates each row for the user; it is named "line" or "row".
    inputs: Floats  # (N, K): the numeric inputs, from which extrapolation is judged.
    noise_phi: Floats | None = None  # (N, G): the columns of a noise formula, with no intercept.
    # For each group term, each row's level if it was not in the fit, else the empty string.
    unseen: Mapping[str, Labels] = field(default_factory=dict)
    dropped: int = 0
    groups: tuple[GroupRows, ...] = ()
    series: Series | None = None
    offset: Floats | None = None  # (N,): the known part of η = Φw + offset.
    positions: pd.Index | None = None  # Of each row in its table, where `index` may be names.

    def __len__(self) -> int:
        return len(self.response.values)

    def with_offset(self, values: Floats) -> Floats:
        """Values (..., N) of Φw, as values of η."""
        return values if self.offset is None else values + self.offset

    @cached_property
    def less_offset(self) -> Floats:
        """t − offset, (N,): what Φw is fitted to, where t is η plus a noise."""
        values = self.response.values
        return values if self.offset is None else values - self.offset

    def responding(self, values: Floats) -> "Rows":
        """The same rows with other values of the response."""
        return replace(self, response=replace(self.response, values=values))

    def counted(self) -> "Rows":
        """The rows weighted by how often each would stand in a table with no counts or trials."""
        if (repeats := self.response.repeats) is None:
            return self
        return replace(self, weights=repeats if self.weights is None else repeats * self.weights)

    @property
    def width(self) -> int:
        """M."""
        terms = (group.term for group in self.groups)
        return int(self.fixed_phi.shape[1]) + sum(len(t.levels) * len(t.effects) for t in terms)

    @property
    def fixed_columns(self) -> Integers:
        """The place of each fixed column among all M."""
        return _outside([group.term.columns for group in self.groups], self.width)

    @cached_property
    def phi(self) -> Matrix:
        """The whole design matrix Φ (N, M). It is sparse if there are groups."""
        if not self.groups:
            return self.fixed_phi
        count, size = self.fixed_phi.shape
        columns, starts = np.tile(self.fixed_columns, count), size * np.arange(count + 1)
        fixed = csr_array((self.fixed_phi.ravel(), columns, starts), shape=(count, self.width))
        return sum((group.matrix(self.width) for group in self.groups), fixed)

    def curve(self, w: Floats) -> Floats:
        """Φw (..., N), for coefficients (..., M)."""
        return times(w, self.phi)

    def eta(self, w: Floats) -> Floats:
        """η = Φw + offset, (..., N)."""
        return self.with_offset(self.curve(w))

    def anonymous(self) -> "Rows":
        """The rows as others may see them: by position, and with no folder in a file's name."""
        index = self.index if self.positions is None else self.positions
        if self.positions is None and index.name != "line":
            index = pd.RangeIndex(len(self), name="row")
        elif index.dtype.kind == "O":  # Like "12 in /home/trial/a.csv".
            index = index.str.replace(r" in .*[/\\]", " in ", regex=True)
        return replace(self, index=index, positions=index)

    def dense(self) -> "Rows":
        """The same rows with every column fixed, for work that is small or has no other way."""
        return replace(self, fixed_phi=as_dense(self.phi), groups=())

    def take(self, chosen: slice | Flags | Integers) -> "Rows":
        """Some of the rows. They carry no count of dropped ones."""
        shared = self.inputs is self.fixed_phi  # As in a bare matrix, which is not copied twice.
        whole = replace(self, inputs=np.empty((len(self), 0))) if shared else self
        rows = _by_array([whole], lambda arrays: arrays[0][chosen])
        return replace(
            rows,
            inputs=rows.fixed_phi if shared else rows.inputs,
            index=self.index[chosen],
            unseen={term: levels[chosen] for term, levels in self.unseen.items()},
            series=self.series and self.series.take(chosen),
            dropped=0,
            positions=None,
        )

    def complete(self) -> Flags:
        """Which rows miss no value."""
        missing = np.isnan(self.fixed_phi).any(axis=1) | np.isnan(self.response.values)
        return ~(missing if self.weights is None else missing | np.isnan(self.weights))

    def cleaned(self) -> "Rows":
        """Drop and count the rows that miss a value, and refuse infinities."""
        values = self.response.values
        with np.errstate(over="ignore", invalid="ignore"):
            squares = np.einsum("ij,ij->", self.fixed_phi, self.fixed_phi) + values @ values
        if squares < MAX_MAGNITUDE**2 and (self.weights is None or self.weights.sum() >= 0):
            return self  # One pass has shown that all is well.
        complete = self.complete()
        rows = self if complete.all() else self.take(complete)
        for j in np.flatnonzero(~(np.abs(rows.fixed_phi) <= MAX_MAGNITUDE).all(axis=0)):
            check_finite(rows.fixed_phi[:, j], f"Column {j} of the design matrix", rows.index)
        check_finite(rows.response.values, "The response", rows.index)
        return replace(rows, dropped=self.dropped + len(self) - len(rows))


def concatenate(parts: Sequence[Rows]) -> Rows:
    """Join chunks of rows, in order."""
    if len(parts) == 1:
        return parts[0]
    series = [part.series for part in parts if part.series is not None]
    return replace(
        _by_array(parts, np.concatenate),
        index=parts[0].index.append([part.index for part in parts[1:]]),
        unseen={
            term: np.concatenate([part.unseen.get(term, np.full(len(part), "")) for part in parts])
            for term in {term for part in parts for term in part.unseen}
        },
        series=join_series(series) if series else None,
        dropped=sum(part.dropped for part in parts),
        positions=None,
    )


def _by_array[T](parts: Sequence[T], combine: Callable[[Any], Any]) -> T:
    """The first of some records of rows, with each array made from the like arrays of them all."""
    first: Any = parts[0]
    if isinstance(first, np.ndarray | csr_array):
        first = combine(parts)
    elif isinstance(first, tuple):
        first = tuple(_by_array(each, combine) for each in zip(*parts, strict=True))
    elif isinstance(first, Rows | Response | GroupRows):
        like = {x.name: [getattr(part, x.name) for part in parts] for x in fields(first)}
        first = type(first)(**{name: _by_array(each, combine) for name, each in like.items()})
    return cast(T, first)


def _outside(taken: Sequence[Integers], width: int) -> Integers:
    free = np.ones(width, dtype=bool)
    for columns in taken:
        free[columns] = False
    return np.flatnonzero(free)


def locate(index: pd.Index, rows: int | np.integer | Integers | None = None, most: int = 6) -> str:
    """Say where some or all rows are in the user's data: "row 3", or "lines 12, 40 and 3 more"."""
    chosen = index if rows is None else index[np.atleast_1d(rows)]
    labels = chosen.astype(str) if chosen.dtype.kind == "M" else chosen  # Midnight goes unsaid.
    return f"{index.name or 'row'}{'s' * (len(labels) > 1)} {in_words(labels, most)}"


def check_finite(values: Floats, what: str, index: pd.Index) -> None:
    """Refuse values, (N,) or (N, K), that are undefined, infinite or too large to square."""
    if values.size == 0 or -MAX_MAGNITUDE <= values.min() <= values.max() <= MAX_MAGNITUDE:
        return
    place = tuple(np.argwhere(~(np.abs(values) <= MAX_MAGNITUDE))[0])
    value, where = values[place], locate(index, place[0])
    if np.isfinite(value):
        raise BayesregError(
            f"{what} is {value:.3g} at {where}, past the limit of {MAX_MAGNITUDE:g}. "
            "Use larger units or a lower power."
        )
    raise BayesregError(
        f"{what} is {'undefined' if np.isnan(value) else 'infinite'} at {where}. "
        "Correct or remove that row, or use a formula that is defined there."
    )


def check_weights(weights: Floats, index: pd.Index) -> None:
    """Refuse row weights that give no variance σ²/weight. Missing ones pass."""
    bad = (weights <= 0) | (weights > MAX_MAGNITUDE)
    remedy = "To leave a row out, remove it or leave its weight empty."
    refuse_rows(bad, weights, index, "positive and finite", remedy, "A row weight")


def refuse_rows(
    bad: Flags,
    values: Floats,
    index: pd.Index,
    expected: str,
    remedy: str,
    what: str = "The response",
) -> None:
    """Name the rows whose values are not as expected."""
    if (places := np.flatnonzero(bad)).size:
        others = f" See also {locate(index, places[1:], 4)}." if len(places) > 1 else ""
        raise BayesregError(
            f"{what} must be {expected}, but at {locate(index, places[0])} it is "
            f"{values[places[0]]:.10g}.{others} {remedy}"
        )
