"""Which columns of a design are of lower order than which: x and z are below x², x:z and z².

A column is below another if its order is lower and it reads no input beyond the other's. Moving
an input's origin adds to a column only columns that are below it, so a prior that is stated after
projecting those out does not depend on the origin.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, product
from typing import NamedTuple

import numpy as np

from bayesreg.specification.formula import bases, standard
from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.expressions import Expression
from bayesreg.specification.rows import DerivedColumns

_NONLINEAR = 0.5  # What a function adds to the order of its argument: log(x) is above x.


class Degree(NamedTuple):
    """What a column reads, and its order in all that together."""

    inputs: frozenset[str]
    order: float


class Factor(NamedTuple):
    """One factor of a product of columns."""

    expression: Expression
    width: int
    spans_constant: bool  # Whether its columns are the indicators of all its levels.
    line: int | None = None  # For a smooth, the column that is a straight line in its input.


class Hierarchy:
    """The degrees of a design's columns, gathered term by term."""

    def __init__(self) -> None:
        self.degrees: dict[int, Degree] = {}
        self.tied: list[tuple[int, ...]] = []  # Columns that differ only as a sine and a cosine.

    def add(self, start: int, products: Iterable[Sequence[Factor]]) -> None:
        """Add a term whose columns begin at `start`. In a product the first factor is fastest."""
        for factors in filter(None, products):
            each = [
                _column_degrees(factor.expression, factor.width, factor.line)
                for factor in factors[::-1]
            ]
            degrees = [_multiplied(parts) for parts in product(*each)]
            if all(factor.spans_constant for factor in factors):  # They stand for the intercept.
                degrees = [Degree(frozenset(), 0)] * len(degrees)
            self.degrees.update(enumerate(degrees, start))
            self.tied += _tied(start, factors)
            start += len(degrees)

    def tiers(self, without: Iterable[Sequence[int]]) -> tuple[DerivedColumns, ...]:
        """The columns that have others below them, from the lowest order up."""
        degrees = dict(self.degrees)
        for column in chain.from_iterable(without):
            degrees.pop(column, None)
        alike: dict[Degree, list[int]] = defaultdict(list)
        for column, degree in degrees.items():
            alike[degree].append(column)
        by_first_input: dict[str | None, list[Degree]] = defaultdict(list)
        for degree in alike:
            by_first_input[min(degree.inputs, default=None)].append(degree)

        def below(degree: Degree) -> Iterator[int]:
            for name in (None, *degree.inputs):
                for other in by_first_input.get(name, ()):
                    if other.order < degree.order and other.inputs <= degree.inputs:
                        yield from alike[other]

        ordered = sorted(alike, key=lambda degree: degree.order)
        found = ((alike[degree], sorted(below(degree))) for degree in ordered)
        return tuple(
            DerivedColumns(np.array(columns), np.array(lower)) for columns, lower in found if lower
        )


def _tied(start: int, factors: Sequence[Factor]) -> list[tuple[int, ...]]:
    sizes = [_phases(factor.expression) for factor in factors]
    if max(sizes) == 1:
        return []
    waves = [np.arange(factor.width) // size for factor, size in zip(factors, sizes, strict=True)]
    alike = defaultdict(list)
    for column, key in enumerate(product(*waves[::-1]), start):
        alike[key].append(column)
    return list(map(tuple, alike.values()))


def _phases(factor: Expression) -> int:
    """A sine and its cosine count as one column, since a shift turns each into both."""
    return 2 if isinstance(getattr(factor, "transform", None), bases.Fourier) else 1


def _column_degrees(factor: Expression, width: int, line: int | None) -> list[Degree]:
    transform = getattr(factor, "transform", None)
    if isinstance(transform, bases.Polynomial | standard.Poly):
        inputs, order = _degree(factor.arguments[0])
        return [Degree(inputs, order * (j + 1)) for j in range(width)]
    if transform is None or isinstance(transform, standard.Center):
        return [_degree(factor)] * width
    # A basis is regularised by independent priors, so each of its columns is an input of its own.
    size = _phases(factor)
    degrees = [Degree(frozenset([f"{factor.label}[{j // size}]"]), 1) for j in range(width)]
    if line is not None:
        degrees[line] = _degree(factor.arguments[0])
    return degrees


def _degree(expression: Expression) -> Degree:
    if isinstance(expression, tree.Column):
        return Degree(frozenset([expression.label]), 1)
    parts = [_degree(argument) for argument in expression.arguments]
    inputs, total = _multiplied(parts)
    highest = max((part.order for part in parts), default=0)
    function = getattr(expression, "function", None)
    if not inputs or function is np.multiply:
        return Degree(inputs, total)
    if function is np.square:
        return Degree(inputs, 2 * highest)
    if function is np.power and (exponent := _number(expression.arguments[1])) >= 1:
        return Degree(inputs, exponent * highest)
    linear = (
        function in (np.add, np.subtract, np.positive, np.negative)
        or (function is np.divide and not parts[1].inputs)
        or isinstance(getattr(expression, "transform", None), standard.Center)
        or isinstance(expression, tree.Categorical)
    )
    return Degree(inputs, highest if linear else total + _NONLINEAR)


def _multiplied(parts: Iterable[Degree]) -> Degree:
    inputs, order = frozenset[str](), 0.0
    for part in parts:
        inputs, order = inputs | part.inputs, order + part.order
    return Degree(inputs, order)


def _number(expression: Expression) -> float:
    """The value of a numeric constant, or else NaN."""
    constant = getattr(expression, "constant", None)
    return float(constant) if isinstance(constant, int | float) else np.nan
