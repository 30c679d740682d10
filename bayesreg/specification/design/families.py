"""Which columns of a design hold a basis function, such as those of gaussian(x, 9).

Independent priors are what restrain such a basis, so the default prior never mixes one of its
functions with another. A function and its products with other inputs are a family of their own.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np

from bayesreg.common.arrays import Integers
from bayesreg.specification.formula import bases, standard
from bayesreg.specification.formula.expressions import Expression

type SizedFactor = tuple[Expression, int]
"""A factor, and its number of columns."""

_RESTRAINED = bases.Centred | bases.Fourier | bases.Spline | bases.Wavelet | standard.BSplines


def is_restrained(factor: Expression) -> bool:
    return isinstance(getattr(factor, "transform", None), _RESTRAINED)


def basis_families(products: Iterable[tuple[int, Sequence[SizedFactor]]]) -> tuple[Integers, ...]:
    """The columns (phases, K) of each family, from each product's first column and its factors.

    A sine and its cosine are two phases of one function, since a shift turns each into both.
    """
    families: dict[object, dict[object, list[int]]] = defaultdict(lambda: defaultdict(list))
    for start, factors in products:
        if not any(is_restrained(factor) for factor, _ in factors):
            continue
        each = [_functions(*factor) for factor in reversed(factors)]  # The first changes fastest.
        for column, parts in enumerate(product(*each), start):
            functions, phases = zip(*sorted(filter(None, parts)), strict=True)
            families[functions][phases].append(column)
    return tuple(np.array(list(family.values())) for family in families.values())


def _functions(factor: Expression, width: int) -> Sequence[tuple[tuple[str, int], int] | None]:
    """Each column's basis function and phase, if it is one."""
    if not is_restrained(factor):
        return [None] * width
    phases = 2 if isinstance(getattr(factor, "transform", None), bases.Fourier) else 1
    return [((factor.label, j // phases), j % phases) for j in range(width)]
