"""The PyTensor settings that our graphs are built under, whatever the user's are."""

from contextlib import AbstractContextManager

import pytensor
from pytensor.compile.mode import Mode

INTERPRETED = Mode(linker="py", optimizer=None)
"""A few evaluations repay neither compiling nor rewriting."""


def double_precision() -> AbstractContextManager[None]:
    flags: AbstractContextManager[None] = pytensor.config.change_flags(
        floatX="float64", warn_float64="ignore"
    )
    return flags


def repeatable_rounding() -> AbstractContextManager[None]:
    """With fast maths, fresh and cached code round differently, and a seed would not repeat."""
    flags: AbstractContextManager[None] = pytensor.config.change_flags(numba__fastmath=False)
    return flags
