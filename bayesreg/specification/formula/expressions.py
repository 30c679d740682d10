"""The expressions in a formula, as small trees that evaluate themselves. No code is run."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Flags, Floats
from bayesreg.errors import BayesregError, prefixed, setting
from bayesreg.specification.formula.categories import Coding, Group, as_labels, crossed, tidy_label
from bayesreg.specification.formula.smooths import Smooth
from bayesreg.specification.formula.transform import ZONE, Transform, position
from bayesreg.specification.rows import check_finite

type Functions = Mapping[str, Callable[..., Any]]


@dataclass(frozen=True)
class Scope:
    """A chunk of complete rows, and what the training rows decided."""

    columns: Mapping[str, Any]
    index: pd.Index
    placements: Mapping[str, Transform]

    def where_known(self, names: Collection[str]) -> tuple["Scope", Flags]:
        """The rows that have a value in each of some columns, which may be blank."""
        known = np.ones(len(self.index), dtype=bool)
        for name in names:
            known &= ~pd.isna(self.columns[name])
        columns = {name: values[known] for name, values in self.columns.items()}
        return Scope(columns, self.index[known], self.placements), known


@dataclass(frozen=True, eq=False)
class Expression:
    label: str
    arguments: tuple["Expression", ...]

    def walk(self) -> Iterator["Expression"]:
        """This expression and all those inside it, innermost first."""
        for argument in self.arguments:
            yield from argument.walk()
        yield self

    @property
    def columns(self) -> list[str]:
        """The names of the columns that it reads."""
        return list(dict.fromkeys(x.label for x in self.walk() if isinstance(x, Column)))

    def value(self, scope: Scope) -> Any:
        raise NotImplementedError

    def numbers(self, scope: Scope) -> Floats:
        """The value as finite numbers, (N,) or (N, K)."""
        with np.errstate(all="ignore"):
            values = np.asarray(self.value(scope), dtype=float)
        values = values if values.ndim else np.full(len(scope.index), values)
        check_finite(values, repr(self.label), scope.index)
        return values

    def column(self, scope: Scope) -> Floats:
        """The value as one column of finite numbers, (N,)."""
        if (values := self.numbers(scope)).ndim != 1:
            raise BayesregError(f"{self.label!r} gives several columns where one is needed.")
        return values

    def labels(self, scope: Scope) -> pd.Categorical:
        """The value as one column of labels."""
        held = scope.columns[self.label] if isinstance(self, Column) else None
        if isinstance(held, pd.Categorical):
            return held
        function, values = getattr(self, "function", None), self.column(scope)
        logical = isinstance(function, np.ufunc) and "dd->?" in function.types
        return as_labels(values != 0 if logical or isinstance(self, LabelTest) else values)


@dataclass(frozen=True, eq=False)
class Constant(Expression):
    constant: Any

    def value(self, scope: Scope) -> Any:
        return self.constant


class Column(Expression):
    def value(self, scope: Scope) -> Any:
        return scope.columns[self.label]


@dataclass(frozen=True, eq=False)
class Arithmetic(Expression):
    """An operator or an elementary function."""

    function: Callable[..., Any]
    is_operator: bool

    @property
    def variables(self) -> list[Expression]:
        return [x for x in self.arguments if not isinstance(x, Constant)]

    def value(self, scope: Scope) -> Any:
        # Each argument is checked, or a comparison would turn an undefined value into 0.
        # `where` is there to step around such values, so only its condition is.
        checked = 1 if self.function is np.where else len(self.arguments)
        values = [argument.numbers(scope) for argument in self.arguments[:checked]]
        values += [argument.value(scope) for argument in self.arguments[checked:]]
        if any(np.ndim(value) == 2 for value in values):
            values = [value[:, None] if np.ndim(value) == 1 else value for value in values]
            if len({np.shape(value)[1] for value in values if np.ndim(value)} - {1}) > 1:
                raise BayesregError(f"The parts of {self.label!r} differ in number of columns.")
        return self.function(*values)


@dataclass(frozen=True, eq=False)
class LabelTest(Expression):
    """g == 'a', or g != 'a'."""

    level: str
    equal: bool
    zone: str = field(default_factory=ZONE.get)  # In case the level is a plain time.

    def value(self, scope: Scope) -> Any:
        labels = self.arguments[0].value(scope)
        if not len(labels):  # With no rows, even a column of labels stands as numbers.
            return np.zeros(0, dtype=bool)
        if not isinstance(labels, pd.Categorical):  # Another term reads the column as numbers.
            with prefixed(f"In {self.label},"), setting(ZONE, self.zone):
                return (labels == position(self.level, repr(self.level))) == self.equal
        level = tidy_label(self.level)
        matches = np.array([tidy_label(each) == level for each in labels.categories], dtype=bool)
        return matches[labels.codes] == self.equal


@dataclass(frozen=True, eq=False)
class Transformed(Expression):
    """A basis, or another function that the training rows place."""

    transform: Transform

    def value(self, scope: Scope) -> Any:
        inputs = [argument.column(scope) for argument in self.arguments]
        with prefixed(f"In {self.label},"):
            return scope.placements.get(self.label, self.transform)(*inputs)


@dataclass(frozen=True, eq=False)
class Smoothed(Transformed):
    """smooth(x). Its value is one curve's columns, which the design multiplies by those of `by`."""

    transform: Smooth
    by: Expression | None = None

    def walk(self) -> Iterator[Expression]:
        if self.by:
            yield from self.by.walk()
        yield from super().walk()


class Offset(Expression):
    """offset(z): a term whose coefficient is 1."""

    def value(self, scope: Scope) -> Any:
        return self.arguments[0].column(scope)


@dataclass(frozen=True, eq=False)
class Categorical(Expression):
    """C(g), or what stands right of a bar, which may cross several columns."""

    coding: Coding

    def labels(self, scope: Scope) -> pd.Categorical:
        return crossed([argument.labels(scope) for argument in self.arguments])


@dataclass(frozen=True, eq=False)
class UserCall(Expression):
    function: Callable[..., Any]
    keywords: Mapping[str, Any]

    def value(self, scope: Scope) -> Any:
        given = [argument.value(scope) for argument in self.arguments]
        # Copies, so that the function cannot change the rows.
        given = [np.array(x) if isinstance(x, np.ndarray | pd.Categorical) else x for x in given]
        try:
            if np.iscomplexobj(result := self.function(*given, **self.keywords)):
                raise TypeError("they are complex.")
            values = np.asarray(result, dtype=float)
        except Exception as error:
            raise BayesregError(f"{self.label!r} failed to give numbers: {error}") from error
        if values.ndim not in (1, 2) or len(values) != len(scope.index):
            raise BayesregError(
                f"{self.label!r} must give an array of shape (N,) or (N, K) for N rows. "
                f"For {len(scope.index)} rows it gave {values.shape}."
            )
        return values


type Term = tuple[Expression, ...]
"""A product of factors. The intercept is the empty product."""


def term_label(term: Term) -> str:
    return ":".join(factor.label for factor in term) or "Intercept"


def grouping(crossed: Term) -> Categorical:
    """The groups that some columns define together. They are labels anyway, so C(g) is g."""
    for factor in crossed:
        if isinstance(factor, Categorical) and factor.coding.levels is not None:
            raise BayesregError(
                f"To name groups, write {factor.arguments[0].label} in place of {factor.label}. "
                "Its levels need no listing: new ones are welcome in predictions and updates."
            )
    sources = tuple(x.arguments[0] if isinstance(x, Categorical) else x for x in crossed)
    return Categorical(f"(… | {term_label(sources)})", sources, Group())


def is_group(factor: Expression) -> bool:
    return isinstance(factor, Categorical) and isinstance(factor.coding, Group)


def spelled(factor: Expression) -> str:
    """A factor as it must be typed in a formula, as a term or as an argument."""
    if isinstance(factor, LabelTest) or (isinstance(factor, Arithmetic) and factor.is_operator):
        return f"{{{factor.label}}}"  # I(…) would be another factor, with a label of its own.
    return backticked(factor)


def backticked(factor: Expression) -> str:
    """A factor as the label of a call around it shows it."""
    needs_backticks = isinstance(factor, Column) and not factor.label.isidentifier()
    return f"`{factor.label}`" if needs_backticks else factor.label
