"""The PyTensor settings that our graphs are built under, whatever the user's are."""

from functools import partial

import pytensor
from pytensor.compile.mode import Mode

INTERPRETED = Mode(linker="py", optimizer=None)
"""A few evaluations repay neither compiling nor rewriting."""

double_precision = partial(pytensor.config.change_flags, floatX="float64", warn_float64="ignore")

repeatable_rounding = partial(pytensor.config.change_flags, numba__fastmath=False)
"""With fast maths, fresh and cached code round differently, and a seed would not repeat."""
