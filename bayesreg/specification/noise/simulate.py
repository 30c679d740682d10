"""Draws of correlated noise with unit variance. They share no algebra with either engine."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import solve_banded

from bayesreg.common.arrays import Floats, Integers
from bayesreg.errors import BayesregError
from bayesreg.specification.noise.model import ArmaCorrelation, DecayCorrelation
from bayesreg.specification.priors.hyperparameters import Unknowns
from bayesreg.specification.series import Series

_MOST_STEPS = 20_000_000  # Of an ARMA process in one draw, the gaps included.
_SHAPES: dict[str, Callable[[Floats], Floats]] = {
    "exponential": lambda d: np.exp(-d),
    "gaussian": lambda d: np.exp(-d * d),
    "matern32": lambda d: (1 + 3**0.5 * d) * np.exp(-(3**0.5) * d),
    "spherical": lambda d: np.where(d < 1, 1 - 1.5 * d + 0.5 * d**3, 0),
}


def correlated_noise(
    correlation: ArmaCorrelation | DecayCorrelation,
    series: Series,
    unknowns: Unknowns,
    rng: np.random.Generator,
) -> Floats:
    """The noise (..., N) at the rows of some series, once for each draw of the unknowns."""
    shape = unknowns["w"].shape[:-1]
    noise = np.empty((*shape, series.count))
    if not series.count:
        return noise
    steps = correlation.steps(series) if isinstance(correlation, ArmaCorrelation) else None
    for draw in np.ndindex(shape):
        one = {name: values[draw] for name, values in unknowns.items()}
        if isinstance(correlation, DecayCorrelation):
            noise[draw] = _decay(correlation, series, one, rng)
        elif steps is not None:
            noise[draw] = _arma(correlation, series.codes, steps, one, rng)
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


def _decay(
    correlation: DecayCorrelation, series: Series, unknowns: Unknowns, rng: np.random.Generator
) -> Floats:
    reach = unknowns[correlation.range.name]
    nugget = unknowns[correlation.nugget.name] if correlation.nugget else 0.0
    noise, independent = rng.standard_normal((2, series.count))
    if correlation.kind == "exponential" and series.places.shape[1] == 1:
        carried = np.exp(-series.gaps(series.places[:, 0]) / reach)
        bands = np.array([np.ones(series.count), -np.roll(carried, -1)])
        noise[series.order] = _solve_lower(bands, np.sqrt(1 - carried**2) * noise)
        return np.asarray(np.sqrt(1 - nugget) * noise + np.sqrt(nugget) * independent)
    for members in series.members_by_size:
        places = series.places[members]
        distances = np.linalg.norm(places[:, :, None] - places[:, None], axis=-1)
        matrices = (1 - nugget) * _SHAPES[correlation.kind](distances / reach)
        matrices += nugget * np.eye(members.shape[1])
        noise[members] = np.matvec(_root(matrices), noise[members])
    return np.asarray(noise)


def _root(matrices: Floats) -> Floats:
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:  # A long range makes them singular, to rounding.
        values, vectors = np.linalg.eigh(matrices)
        return np.asarray(vectors * np.sqrt(np.maximum(values, 0))[..., None, :])


def _solve_lower(bands: Floats, right: Floats) -> Floats:
    solved: Floats = solve_banded((len(bands) - 1, 0), bands, right, check_finite=False)
    return solved
