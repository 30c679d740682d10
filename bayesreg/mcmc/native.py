"""The sampler's density as a C function, which the chains call in parallel and without Python.

nutpie passes that function one pointer. It leads to a table with a row for each array that the
function reads or writes: the array's address, and then its shape.

The machine code is kept in PyTensor's cache on disk, under a key made from the graph's source. So
only the first process on a machine builds the graph at all.
"""

import ctypes
import inspect
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor
from numba import types
from numba.extending import intrinsic, overload
from numba.np.numpy_support import carray
from pytensor.link.numba.cache import compile_numba_function_src

from bayesreg.common.arrays import Floats, Integers
from bayesreg.mcmc import correlation, density, sparse
from bayesreg.mcmc.system import Spreads
from bayesreg.mcmc.unknowns import Family, effects_root

_GRAPH: list[Any] = [density, correlation, sparse, Spreads, Family, effects_root]  # All its code.
_DOUBLES = types.CPointer(types.double)  # type: ignore[no-untyped-call]
_ROW = 4  # An address and up to three lengths.

# nutpie takes the result 1 for a divergence. A negative one would make it panic.
_DENSITY = """
def log_density(size, x, gradient, value, address):
    table = carray(address, ({count}, {row}), np.int64)
    value[0] = np.nan
    if {stopped}[0]:
        return 1
    try:
        height, slopes, point, log_jacobian = evaluate(carray(x, size), ({inputs}))
    except Exception:
        return 1
    value[0] = height.item()
    reached, finite = {reached}, np.isfinite(value[0])
    for j in range(len(point)):
        gradient[j], reached[j] = slopes[j], point[j]
        finite &= np.isfinite(gradient[j])
    reached[-1] = log_jacobian.item()
    return 0 if finite else 1
"""
_KEEP = """
def keep(size, _, x, __, address):
    table = carray(address, ({count}, {row}), np.int64)
    kept, number = {kept}, {number}
    for j in range(kept.shape[1]):
        kept[min(max(number[0], 0), len(kept) - 1), j] = x[j]
    number[0] += 1
    return 0
"""


class NativeDensity:
    """One model's density, for one thread at a time. It also holds what one chain has drawn.

    Attributes:
        log_density, keep: The C functions that nutpie calls at each step, and at each draw.
        kept: (draws, size), where `keep` puts each point x after the first `tune`.
    """

    def __init__(self, inputs: Sequence[Any], kept: Floats, tune: int = 0) -> None:
        self.kept, self._tune, self._number = kept, tune, np.array([-tune], dtype=np.int64)
        self._reached = np.empty(kept.shape[1] + 1)  # The last point (θ, δ), and its log Jacobian.
        self._stopped = np.zeros(1, dtype=np.int64)
        self._arrays = self._reached, kept, self._number, self._stopped, *inputs
        self.table: Integers = np.zeros((len(self._arrays), _ROW), dtype=np.int64)
        for row, array in zip(self.table, self._arrays, strict=True):
            row[: 1 + array.ndim] = array.ctypes.data, *array.shape
        kinds = tuple((array.dtype.name, array.ndim) for array in self._arrays)
        self.log_density, self.keep = _functions(kinds)

        self._x, self._gradient = np.empty((2, kept.shape[1]))
        self._value = np.empty(1)
        doubles = ctypes.POINTER(ctypes.c_double)
        pointers = (each.ctypes.data_as(doubles) for each in (self._x, self._gradient, self._value))
        self._arguments = len(self._x), *pointers, self.table.ctypes.data

    @property
    def draws_done(self) -> int:
        """Those of tuning included."""
        return int(self._number[0]) + self._tune

    def stop(self) -> None:
        """End the draw at its next step. Left to itself, nutpie might take 1,000 more."""
        self._stopped[0] = 1

    def __call__(self, x: Floats) -> tuple[float, Floats, Floats, float]:
        """The log density of x, its gradient, the point (θ, δ) and the log Jacobian."""
        self._x[:] = x
        self.log_density.ctypes(*self._arguments)
        return self._value[0], self._gradient.copy(), self._reached[:-1].copy(), self._reached[-1]


@cache
def _functions(kinds: tuple[tuple[str, int], ...]) -> tuple[Any, Any]:
    """`kinds` has the type and the number of dimensions of each array in the table."""
    arrays = []
    for row, (dtype, rank) in enumerate(kinds):
        shape = "".join(f"table[{row}, {1 + axis}], " for axis in range(rank))
        arrays.append(f"carray(pointer(table[{row}, 0]), ({shape}), np.{dtype})")
    reached, kept, number, stopped, *inputs = arrays
    table = {"count": len(kinds), "row": _ROW}
    first = _DENSITY.format(**table, stopped=stopped, inputs=", ".join(inputs), reached=reached)
    second = _KEEP.format(**table, kept=kept, number=number)
    return (
        _c_function("log_density", first, [types.uint64, _DOUBLES, _DOUBLES, _DOUBLES]),
        _c_function("keep", second, [types.uint64, types.uint64, _DOUBLES, _DOUBLES]),
    )


def _c_function(name: str, source: str, arguments: list[Any]) -> Any:
    graph = map(inspect.getsource, _GRAPH)
    key = sha256("".join([source, *graph, pm.__version__, pytensor.__version__]).encode())
    names = {"np": np, "carray": carray, "pointer": _pointer, "evaluate": _evaluate}
    function = compile_numba_function_src(
        source, name, globals() | names, cache_key=key.hexdigest()
    )
    signature = types.int64(*arguments, types.voidptr)
    return numba.cfunc(signature, cache=bool(pytensor.config.numba__cache))(function)


@intrinsic
def _pointer(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), generate


def _evaluate(x, inputs):  # type: ignore[no-untyped-def]
    """Stands for the graph in compiled code."""


@overload(_evaluate, inline="always")
def _build_graph(x, inputs):  # type: ignore[no-untyped-def]
    """Numba calls this only when its cache has no machine code."""
    function = density.compiled(tuple((str(each.dtype), each.ndim) for each in inputs))
    return lambda x, inputs: function(x, *inputs)
