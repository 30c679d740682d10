"""Checks on the numbers that users pass as options."""

import math
from numbers import Real
from typing import Any

from bayesreg.errors import BayesregError


def finite(value: object, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise BayesregError(f"{what} must be a finite number, not {value!r}.")
    return float(value)


def positive(value: object, what: str) -> float:
    number = finite(value, what)
    if number <= 0:
        raise BayesregError(f"{what} must be greater than 0, not {value!r}.")
    return number


def whole(value: Any, what: str, least: int, most: float = math.inf) -> int:
    number = finite(value, what)
    if not number.is_integer() or not least <= number <= most:
        bounds = f"from {least} to {most:,}" if most < math.inf else f"of at least {least}"
        raise BayesregError(f"{what} must be a whole number {bounds}, not {number:g}.")
    return int(value)  # As a float, a long seed would be rounded.


def probability(value: object, what: str = "prob") -> float:
    number = finite(value, what)
    if not 0 < number < 1:
        raise BayesregError(f"{what} must lie between 0 and 1, such as 0.95; it is {value!r}.")
    return number
