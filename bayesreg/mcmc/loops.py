"""Loops compiled by Numba, and a way to put one into a PyTensor graph.

Sizes and patterns are a loop's arguments, so one graph serves models of every structure.
"""

import inspect
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
import pytensor.tensor as pt
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key


def loop(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, and keep the result on disk. As in NumPy, 1/0 raises no error."""
    return numba.njit(function, cache=True, error_model="numpy")  # type: ignore[no-any-return]


class LoopOp(pt.Op):  # type: ignore[misc]
    """A loop that returns `count` vectors, as one node of a graph.

    `gradient(inputs, outputs, cotangents)` gives the cotangents of the first `moving` inputs.
    """

    __props__ = ("function",)

    def __init__(
        self, function: Any, count: int = 1, moving: int = 0, gradient: Any = None
    ) -> None:
        self.function, self.count, self.moving, self.gradient = function, count, moving, gradient

    def make_node(self, *inputs: Any) -> Any:
        return Apply(self, inputs, [pt.dvector() for _ in range(self.count)])

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        results = self.function(*inputs)
        for cell, result in zip(outputs, results if self.count > 1 else [results], strict=True):
            cell[0] = result

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[place < self.moving] * self.count for place in range(len(node.inputs))]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        constants = [disconnected_type() for _ in inputs[self.moving :]]
        return [*self.gradient(inputs, outputs, cotangents), *constants]


@register_funcify_and_cache_key(LoopOp)  # type: ignore[untyped-decorator]
def _for_numba(op: LoopOp, **_: Any) -> tuple[Any, str]:
    """The loop, and a key for PyTensor's cache that changes with its source."""
    source = Path(inspect.getfile(op.function.py_func)).read_bytes()
    return op.function, sha256(source + op.function.__name__.encode()).hexdigest()
