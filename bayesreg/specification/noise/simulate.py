"""Draws of correlated noise with unit variance. They share no factorisation with an engine."""

import numpy as np
from scipy.linalg import solve_banded

from bayesreg.common.arrays import Floats, Integers
from bayesreg.errors import BayesregError
from bayesreg.specification.noise.model import (
    ArmaCorrelation,
    Correlation,
    DecayCorrelation,
    PairwiseCorrelation,
)
from bayesreg.specification.priors.hyperparameters import Theta, Unknowns
from bayesreg.specification.series import Series

_MOST_STEPS = 20_000_000  # Of an ARMA process in one draw, the gaps included.


def correlated_noise(
    correlation: Correlation,
    series: Series,
    unknowns: Unknowns,
    rng: np.random.Generator,
) -> Floats:
    """The noise (..., N) at the rows of some series, once for each draw of the unknowns."""
    shape = unknowns["w"].shape[:-1]
    noise = np.empty((*shape, series.count))
    if not series.count:
        return noise
    for draw in np.ndindex(shape):
        one = {name: values[draw] for name, values in unknowns.items()}
        if isinstance(correlation, ArmaCorrelation):
            noise[draw] = _arma(correlation, series.codes, correlation.steps(series), one, rng)
        elif isinstance(correlation, DecayCorrelation) and correlation.is_markov(series):
            noise[draw] = _exponential(correlation, series, one, rng)
        else:
            x = Theta(correlation.hyperparameters).unconstrained(one)
            noise[draw] = _dense(correlation, series, x, rng)
    return noise


def _arma(
    correlation: ArmaCorrelation,
    codes: Integers,
    steps: Integers,
    unknowns: Unknowns,
    rng: np.random.Generator,
) -> Floats:
    """A moving average of an autoregression, which starts in its stationary state."""
    ar, ma = correlation.ar, correlation.ma
    average = np.append(1, ma.read(unknowns) if ma else [])
    x = ar.unconstrained(ar.read(unknowns)) if ar else np.empty(0)
    order, lead = len(x), len(average) - 1

    lengths = np.zeros(codes.max() + 1, dtype=int)
    np.maximum.at(lengths, codes, steps + lead + 1)
    if lengths.sum() > _MOST_STEPS:
        raise BayesregError(
            f"Simulating ARMA noise is limited to {_MOST_STEPS:,} steps, gaps included, and these "
            f"rows span {lengths.sum():,}. Make each side of a long gap a series, with by=."
        )
    starts = np.cumsum(lengths) - lengths
    # The first steps of a series follow the autoregressions of order 0, 1, …, each of which
    # leaves 1 − r² of the variance that the one before it left.
    known = np.minimum(np.arange(lengths.sum()) - np.repeat(starts, lengths), order)
    filters = np.tile(np.eye(order + 1, 1), order + 1)
    for lag in range(1, order + 1):
        filters[:, lag] = filters[:, lag - 1]
        filters[1 : lag + 1, lag] -= np.tanh(x[lag - 1]) * filters[lag - 1 :: -1, lag - 1]
    sds = np.cumprod(np.append(1, 1 / np.cosh(x)))
    bands = np.array([np.roll(filters[lag, known], -lag) for lag in range(order + 1)])
    process = _solve_lower(bands, sds[known] * rng.standard_normal(len(known)))

    # The same recursion over one window gives the variance of the average.
    early = np.minimum(np.arange(lead + 1), order)
    window = np.array([np.roll(filters[lag, early], -lag) for lag in range(order + 1)])
    sd = np.linalg.norm(average[::-1] @ _solve_lower(window, np.diag(sds[early])))
    noise: Floats = np.convolve(process, average)[starts[codes] + steps + lead] / sd
    return noise


def _exponential(
    correlation: DecayCorrelation, series: Series, unknowns: Unknowns, rng: np.random.Generator
) -> Floats:
    nugget = unknowns[correlation.nugget.name] if correlation.nugget else 0.0
    noise, independent = rng.standard_normal((2, series.count))
    carried = np.exp(-series.gaps(series.places[:, 0]) / unknowns[correlation.range.name])
    bands = np.array([np.ones(series.count), -np.roll(carried, -1)])
    noise[series.order] = _solve_lower(bands, np.sqrt(1 - carried**2) * noise)
    return np.asarray(np.sqrt(1 - nugget) * noise + np.sqrt(nugget) * independent)


def _dense(
    correlation: PairwiseCorrelation, series: Series, x: Floats, rng: np.random.Generator
) -> Floats:
    noise = rng.standard_normal(series.count)
    for members in series.members_by_size:
        places, each = series.places[members], np.arange(members.shape[1])
        matrices = correlation.at(x[None], correlation.separations(places, places))[0]
        matrices[:, each, each] = 1
        noise[members] = np.matvec(_root(matrices), noise[members])
    return noise


def _root(matrices: Floats) -> Floats:
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:  # A long range makes them singular, to rounding.
        values, vectors = np.linalg.eigh(matrices)
        return np.asarray(vectors * np.sqrt(np.maximum(values, 0))[..., None, :])


def _solve_lower(bands: Floats, right: Floats) -> Floats:
    solved: Floats = solve_banded((len(bands) - 1, 0), bands, right, check_finite=False)
    return solved
