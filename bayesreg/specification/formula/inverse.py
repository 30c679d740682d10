"""The way back from a response such as log(y + 1) to y."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import dropwhile
from typing import Any

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.specification.formula.expressions import Arithmetic, Column, Constant, Expression

_LOGS = (np.log, np.log2, np.log10)
_SCALINGS = (np.positive, np.multiply, np.divide)
_LINEAR = (*_SCALINGS, np.negative, np.add, np.subtract)

# A value that the function never takes, such as a negative root, goes to the nearest that it does.
_INVERSES: dict[Any, Any] = {
    np.positive: np.positive,
    np.negative: np.negative,
    np.log: np.exp,
    np.log2: np.exp2,
    np.log10: lambda t: 10.0**t,
    np.log1p: np.expm1,
    np.sqrt: lambda t: np.maximum(t, 0) ** 2,
    np.cbrt: lambda t: t**3,
    np.arcsinh: np.sinh,
    np.arctanh: np.tanh,
    np.arcsin: lambda t: np.sin(np.clip(t, -np.pi / 2, np.pi / 2)),
}


@dataclass(frozen=True, eq=False)
class Inverse:
    """A monotone function from the response's values to those of `original`."""

    original: Expression  # y in log(y + 1), and a / b in log(a / b).
    steps: tuple[Arithmetic, ...]  # The calls to undo, from the outermost in.

    @classmethod
    def of(cls, response: Expression) -> "Inverse | None":
        """None if the response is linear in its original, or cannot be undone."""
        original, steps = response, list[Arithmetic]()
        while isinstance(original, Arithmetic) and _undoing(original):
            # Only what is known to be positive keeps clear of the pole of 1 / y, or of odds.
            pole = original.function is np.divide and original.arguments[1].columns
            if pole and not (steps and steps[-1].function in _LOGS):
                break
            steps.append(original)
            original = original.variables[0]
        stuck = len(original.columns) == 1 and not isinstance(original, Column)
        if stuck or all(step.function in _LINEAR for step in steps):
            return None
        return cls(original, tuple(steps))

    def __call__(self, values: Floats) -> Floats:
        with np.errstate(over="ignore", divide="ignore"):
            for undo in filter(None, map(_undoing, self.steps)):
                values = undo(values)
        return values

    @property
    def gives_ratios(self) -> bool:
        """Whether a difference of the response is a ratio of the original. For log1p it is not."""
        curved, *inner = dropwhile(lambda step: step.function in _LINEAR, self.steps)
        scaled = all(step.function in _SCALINGS and len(step.variables) == 1 for step in inner)
        return curved.function in _LOGS and scaled

    def ratio(self, differences: Floats) -> Floats:
        return self(differences) / self(np.zeros(1))

    @property
    def forward(self) -> Expression:
        """The response, as a function of one column that holds the original."""
        return _with_column(self.steps[0], self.original.label)


def _with_column(part: Expression, label: str) -> Expression:
    if part.label == label:
        return Column(label, ())
    return replace(part, arguments=tuple(_with_column(x, label) for x in part.arguments))


def _undoing(call: Arithmetic) -> Callable[[Floats], Any] | None:
    """The value of a call's variable at which the call gives t, if there is only one."""
    words: list[Any] = [call.function, *call.arguments]
    match words:
        case [np.add, Constant(constant=c), _] | [np.add, _, Constant(constant=c)]:
            return lambda t: t - c
        case [np.multiply, Constant(constant=c), _] | [np.multiply, _, Constant(constant=c)]:
            return lambda t: t / c
        case [np.subtract, Constant(constant=c), _]:
            return lambda t: c - t
        case [np.subtract, _, Constant(constant=c)]:
            return lambda t: t + c
        case [np.divide, Constant(constant=c), _]:
            return lambda t: c / t
        case [np.divide, _, Constant(constant=c)]:
            return lambda t: t * c
        case [np.divide, p, Arithmetic(function=np.subtract, arguments=(Constant(constant=c), q))]:
            return (lambda t: c / (1 + 1 / t)) if p.label == q.label else None  # Odds, p / (c − p).
        case [np.power, _, Constant(constant=c)] if 0 < c < 1:
            return lambda t: np.maximum(t, 0) ** (1 / c)
    return _INVERSES.get(call.function)
