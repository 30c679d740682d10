"""The way back from a response such as log(y + 1) to y."""

from dataclasses import dataclass, replace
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
        while isinstance(original, Arithmetic) and _can_be_undone(original, steps):
            steps.append(original)
            original = _variable(original)
        columns = {part.label for part in original.walk() if isinstance(part, Column)}
        stuck = len(columns) == 1 and not isinstance(original, Column)
        if stuck or all(step.function in _LINEAR for step in steps):
            return None
        return cls(original, tuple(steps))

    def __call__(self, values: Floats) -> Floats:
        with np.errstate(over="ignore", divide="ignore"):
            for step in self.steps:
                values = _undone(step, values)
        return values

    @property
    def gives_ratios(self) -> bool:
        """Whether a difference of the response is a ratio of the original. For log1p it is not."""
        place, curved = next((j, x) for j, x in enumerate(self.steps) if x.function not in _LINEAR)
        inner = self.steps[place + 1 :]
        scaled = all(step.function in _SCALINGS and not _is_odds(step) for step in inner)
        return curved.function in _LOGS and scaled

    def ratio(self, differences: Floats) -> Floats:
        return self(differences) / self(np.zeros(1))

    @property
    def forward(self) -> Expression:
        """The response, as a function of one column that holds the original."""
        inner: Expression = Column(self.original.label, ())
        for step in reversed(self.steps):
            if _is_odds(step):
                total = step.arguments[1].arguments[0]
                arguments = (inner, replace(step.arguments[1], arguments=(total, inner)))
                inner = replace(step, arguments=arguments)
            else:
                given = (x if isinstance(x, Constant) else inner for x in step.arguments)
                inner = replace(step, arguments=tuple(given))
        return inner


def _variable(call: Arithmetic) -> Expression:
    return next(x for x in call.arguments if not isinstance(x, Constant))


def _is_odds(call: Arithmetic) -> bool:
    """Whether a call is p / (c − p)."""
    if call.function is not np.divide:
        return False
    match call.arguments:
        case (p, Arithmetic(function=np.subtract, arguments=(Constant(), again))):
            return p.label == again.label
    return False


def _can_be_undone(call: Arithmetic, outer: list[Arithmetic]) -> bool:
    # Only what is known to be positive keeps clear of the pole of 1 / y, or of odds.
    positive = bool(outer) and outer[-1].function in _LOGS
    match call.arguments:
        case (_,):
            return call.function in _INVERSES
        case (_, Constant(constant=power)) if call.function is np.power:
            return bool(0 < power < 1)
        case (_, Constant()):
            return call.function in _LINEAR
        case (Constant(), _):
            return positive if call.function is np.divide else call.function in _LINEAR
    return positive and _is_odds(call)


def _undone(call: Arithmetic, t: Floats) -> Any:
    """The value of a call's variable at which the call gives t."""
    if call.function in _INVERSES:
        return _INVERSES[call.function](t)
    (c, *_) = (part.constant for part in _constants(call))
    if _is_odds(call):
        return c / (1 + 1 / t)
    constant_first = isinstance(call.arguments[0], Constant)
    match call.function:
        case np.add:
            return t - c
        case np.subtract:
            return c - t if constant_first else t + c
        case np.multiply:
            return t / c
        case np.divide:
            return c / t if constant_first else t * c
    return np.maximum(t, 0) ** (1 / c)


def _constants(call: Arithmetic) -> list[Constant]:
    arguments = call.arguments[1].arguments if _is_odds(call) else call.arguments
    return [argument for argument in arguments if isinstance(argument, Constant)]
