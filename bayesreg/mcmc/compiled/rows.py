"""log p(t | η, θ) for independent rows, as a function of x = (the likelihood's part of θ, z).

zᵢ = (targetᵢ − ηᵢ)/sdᵢ, where sdᵢ is 1 if there is no noise. The caller adds −Σ log sdᵢ. This loop
serves every likelihood, and calls each one's own small functions by their addresses.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.types import UniTuple, double

from bayesreg.common.arrays import Floats
from bayesreg.mcmc.internals import caller

ROW = UniTuple(double, 3)(double, double, double, double)
NORMALISER = UniTuple(double, 2)(double)
_row, _normaliser = caller(ROW), caller(NORMALISER)


class Observed(NamedTuple):
    """The addresses of a `Distribution`'s functions, and the n rows."""

    row: int
    normaliser: int
    values: Floats
    trials: Floats
    counts: Floats
    target: Floats


def log_density(x: Floats, gradient: Floats, inputs: Any) -> float:
    given, total = inputs[0], 0.0
    own = len(x) - len(given.values)
    parameter = np.exp(x[0]) if own else 0.0
    shared, shared_slope = _normaliser(given.normaliser, (parameter,))
    for i in range(len(given.values)):
        eta = given.target[i] - x[own + i]
        value, by_eta, by_log = _row(given.row, (given.values[i], given.trials[i], eta, parameter))
        total += given.counts[i] * (value + shared)
        gradient[own + i] -= given.counts[i] * by_eta
        if own:
            gradient[0] += given.counts[i] * (by_log + shared_slope)
    return total
