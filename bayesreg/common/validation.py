"""Checks on the arguments that users pass, and on the size of what they ask for."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from bayesreg.errors import BayesregError


def check_kind(value: object, kind: Any, what: str, wanted: str) -> None:
    if not isinstance(value, kind):
        given = repr(value) if isinstance(value, str | Real | type | None) else type(value).__name__
        raise BayesregError(f"{what} must be {wanted}, not {given}.")


def check_choice(value: object, choices: Iterable[object], what: str) -> None:
    if value not in tuple(choices):
        *others, last = map(repr, choices)
        raise BayesregError(f"{what} must be {', '.join(others)} or {last}, not {value!r}.")


def check_count(count: int, limit: int, what: str, remedy: str) -> None:
    if count > limit:
        raise BayesregError(f"Too many {what}: {count:,}, and the limit is {limit:,}. {remedy}")


def listed(given: Any) -> list[Any]:
    """An argument that may be one thing or several."""
    return list(given) if np.iterable(given) and not isinstance(given, str) else [given]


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
