"""All that we use of Numba, SciPy, PyTensor and nutpie beyond their public interfaces.

A density is a C function, which the chains call in parallel and without Python. It reads its arrays
through one pointer, and calls other densities by their addresses. So each is compiled once, for all
models. The machine code is kept in PyTensor's cache on disk, under a key made from our source.
"""

import atexit
import re
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, NamedTuple

import llvmlite.binding
import llvmlite.ir
import numba
import numpy as np
import pytensor
from numba import carray, double, types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import get_cython_function_address, intrinsic, register_jitable
from scipy.special import cython_special

from bayesreg.common.arrays import Floats, Integers
from bayesreg.common.progress import Advance
from bayesreg.common.threads import guard_forks
from bayesreg.common.version import __version__
from bayesreg.errors import warn

_POLL = 0.1  # Seconds between looks at the chains' progress.


def _cache_folder() -> Path:
    """PyTensor's own, or else a temporary one that takes its place in this process."""
    folder: Path = pytensor.config.base_compiledir / "numba"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        warn(
            f"The sampler is compiled afresh in every process, because {folder} cannot be written "
            "to. To keep the compiled code, name a folder for it in the environment variable "
            "PYTENSOR_FLAGS, as base_compiledir=FOLDER."
        )
        base = Path(tempfile.mkdtemp(prefix="bayesreg-"))
        atexit.register(shutil.rmtree, base, ignore_errors=True)
        pytensor.config._config_var_dict["base_compiledir"].val = base
        folder = base / "numba"
        folder.mkdir()
    return folder


# PyTensor's cache makes its folder as it is imported, so that must wait until there can be one.
_FOLDER = _cache_folder()
_cache: Any = import_module("pytensor.link.numba.cache")
_cache.NUMBA_CACHE_PATH = _FOLDER
guard_forks(global_compiler_lock)


def despite_damaged_cache[T](work: Callable[[], T]) -> T:
    """If the work meets a file of the cache that was cut short, empty the cache and start again."""
    try:
        return work()
    except (EOFError, UnpicklingError):
        for path in _FOLDER.glob("*.nb[ic]"):
            path.unlink(missing_ok=True)
        return work()


def _key() -> str:
    """Numba itself adds its version, Python's and the processor's kind."""
    here, key = Path(__file__), sha256(__version__.encode())
    for path in (here, *sorted(here.parent.glob("compiled/*.py"))):
        key.update(path.read_bytes())
    return key.hexdigest()


def _compiled(function: Any, decorator: Any, *signature: Any) -> Any:
    """It and its callees must be here or in `compiled/`. As in NumPy, 1/0 raises no error."""
    _cache.CACHED_SRC_FUNCTIONS[function] = _key()
    return decorator(*signature, cache=pytensor.config.numba__cache, error_model="numpy")(function)


def loop[F](function: F) -> F:
    """Compile on the first call from Python, and keep the result on disk."""
    compiled: F = _compiled(function, numba.njit)
    return compiled


def step[F](function: F) -> F:
    """Let compiled code call a function. It stays a Python function too."""
    register_jitable(error_model="numpy")(function)
    return function


@cache
def c_function(function: Any, signature: Any) -> Any:
    """Compile now, and keep the result on disk. It has an `address`."""
    return _compiled(function, numba.cfunc, signature)


def caller(signature: Any) -> Callable[[int, Any], Any]:
    """For compiled code: `call(address, arguments)`, of any C function with that signature."""

    def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
        kinds = map(context.get_value_type, signature.args)
        kind = llvmlite.ir.FunctionType(context.get_value_type(signature.return_type), kinds)
        arguments = [builder.extract_value(given[1], k) for k in range(len(signature.args))]
        return builder.call(builder.inttoptr(given[0], kind.as_pointer()), arguments)

    def call(_: Any, address: Any, arguments: Any) -> Any:
        return signature.return_type(address, types.Tuple(signature.args)), generate

    return intrinsic(call)  # type: ignore[no-any-return]


def special(name: str, count: int) -> Callable[..., float]:
    """For compiled code: a function of `scipy.special` of `count` real numbers."""
    for symbol, capsule in cython_special.__pyx_capi__.items():
        if re.sub(r"__pyx_fuse_\d", "", symbol) == name and '"double (double' in repr(capsule):
            address = get_cython_function_address(cython_special.__name__, symbol)
            llvmlite.binding.add_symbol(f"bayesreg_{name}", address)
    signature = double(*[double] * count)
    function: Callable[..., float] = types.ExternalFunction(f"bayesreg_{name}", signature)
    return function


def _table(value: Any) -> list[int]:
    """Whole numbers, arrays and tuples of them, as Numba lays them out. It owns none of them."""
    if isinstance(value, tuple):
        return [word for each in value for word in _table(each)]
    if isinstance(value, np.ndarray):
        return [0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides]
    return [value]


def _contiguous(value: Any) -> Any:
    """All arrays are of one kind to Numba, so that one compilation serves."""
    if isinstance(value, tuple):
        return type(value)(*map(_contiguous, value))
    return value if isinstance(value, int) else np.require(value, requirements=["C", "W"])


def _pointer_to(record: Any) -> Any:
    return types.CPointer(numba.typeof(record))


_VECTOR, _DOUBLES = double[::1], _pointer_to(0.0)
_call = caller(double(_VECTOR, _VECTOR, types.int64))


class Address(NamedTuple):
    function: int
    inputs: int


class Native:
    """A log density `function(x, gradient, [inputs])`, which adds its slopes to the gradient.

    The inputs are a `NamedTuple`. Threads may share a density that does not write to them.
    """

    def __init__(self, function: Callable[[Floats, Floats, Any], float], inputs: Any) -> None:
        self.inputs = _contiguous(inputs)
        self._table = np.array(_table(self.inputs), dtype=np.int64)
        compiled = c_function(function, double(_VECTOR, _VECTOR, _pointer_to(self.inputs)))
        self.address = Address(compiled.address, self._table.ctypes.data)

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        gradient = np.zeros(len(x))
        return evaluate(self.address, np.array(x, dtype=float), gradient), gradient


@loop
def evaluate(density: Address, x: Floats, gradient: Floats) -> float:
    value: float = _call(density.function, (x, gradient, density.inputs))
    return value


class _Run(NamedTuple):
    density: Address
    point: Floats  # Where the density leaves what is kept of each draw.
    kept: Floats
    number: Integers  # (1,): of the next draw. It is negative while the chain is tuned.
    stopped: Integers  # (1,)


def _step(size: int, x: Any, gradient: Any, value: Any, runs: Any) -> int:
    """What nutpie calls at each step. It takes 1 for a divergence, and would panic at −1."""
    slopes = carray(gradient, size)
    slopes[:] = 0.0
    value[0] = np.nan if runs[0].stopped[0] else evaluate(runs[0].density, carray(x, size), slopes)
    return 0 if np.isfinite(value[0] + slopes.sum()) else 1


def _keep(size: int, _: int, x: Any, __: Any, runs: Any) -> int:
    """What nutpie calls at each draw."""
    density, point, kept, number, _stopped = runs[0]
    if 0 <= number[0] < len(kept):
        evaluate(density, carray(x, size), np.zeros(size))
        for j in range(len(point)):
            kept[number[0], j] = point[j]
    number[0] += 1
    return 0


def _nutpie_model(density: Native, run: _Run, start: Floats) -> Any:
    from nutpie.compile_pymc import CompiledPyMCModel

    size, runs = types.int64, _pointer_to(run)
    return CompiledPyMCModel(
        compiled_logp_func=c_function(_step, size(size, _DOUBLES, _DOUBLES, _DOUBLES, runs)),
        compiled_expand_func=c_function(_keep, size(size, size, _DOUBLES, _DOUBLES, runs)),
        user_data=np.array(_table(run), dtype=np.int64),
        initial_point_func=lambda _: start.copy(),
        _n_dim=len(start),
        logp_func=(density, run),  # This keeps them alive while the thread runs.
        # `_keep` stores the draws, so nutpie has no variables to describe.
        n_expanded=0,
        shape_info=([], [], []),
        **dict.fromkeys(["dims", "_coords", "_shapes", "shared_data", "shared_var_keys"]),
        expand_func=None,
    )


def run_nutpie(
    chains: list[tuple[Native, Floats, int]], kept: Floats, advance: Advance, **settings: Any
) -> list[Any]:
    """Run each chain, from its density, start and seed, in a thread. Give each one's statistics.

    `kept` (chain, draw, ...) gets the density's `point` at every draw.
    """
    import nutpie

    # In the foreground, nutpie would answer Ctrl-C with a partial trace.
    settings |= {"chains": 1, "blocking": False, "progress_bar": False, "return_raw_trace": True}
    numbers, stopped = np.full((len(chains), 1), -settings["tune"]), np.zeros(1, int)
    running, traces, counted = [], list[Any](), int(numbers.sum())
    try:
        for k, (density, start, seed) in enumerate(chains):
            run = _Run(density.address, density.inputs.point, kept[k], numbers[k], stopped)
            running.append(nutpie.sample(_nutpie_model(density, run, start), seed=seed, **settings))
        while len(traces) < len(chains):
            with suppress(TimeoutError):
                traces.append(running[len(traces)].wait(timeout=_POLL))
            advance(done := int(numbers.sum()) - counted)
            counted += done
        return [trace.get_arrow_trace()[1][0].slice(settings["tune"]) for trace in traces]
    finally:
        stopped[0] = 1  # Left to itself, nutpie might take 1,000 more steps in a draw.
        for chain in running:
            with suppress(RuntimeError, ValueError):  # It has ended already.
                chain.cancel()
