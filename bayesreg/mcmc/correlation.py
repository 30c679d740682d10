"""Correlated noise in the sampler: whitening by the correlation matrix C = LLᵀ, and its density.

ARMA, and exponential decay along one column, are state-space models, which a Kalman filter
whitens in O(N). Other decays are factored series by series.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import pdist

from bayesreg.common.arrays import Floats, Integers
from bayesreg.errors import BayesregError
from bayesreg.mcmc.loops import LoopOp, loop
from bayesreg.specification.noise.model import ArmaCorrelation, DecayCorrelation
from bayesreg.specification.series import Series

_ARMA, _MARKOV, _EXPONENTIAL, _GAUSSIAN, _MATERN, _SPHERICAL = range(6)
_DECAYS = {
    "exponential": _EXPONENTIAL,
    "gaussian": _GAUSSIAN,
    "matern32": _MATERN,
    "spherical": _SPHERICAL,
}
_MOST_PAIRS = 2_000_000  # Past this one step takes about a second, and a run takes days.
_STEP = 1e-7  # For the gradient in x. Its error costs a little speed, and cannot move the target.


class Spacing(NamedTuple):
    """The kind of correlation, and how far apart the rows are, in the order of their series."""

    form: Any  # (2,): the kind, and the order of an AR part.
    bounds: Any  # (S + 1,): where each series starts.
    distances: Any  # The distinct ones. A filter's are from row to row, and −1 starts a series.
    which: Any  # Each row's distance, or each pair's.

    @property
    def by_pair(self) -> bool:
        """Whether each series has a dense matrix, and no filter."""
        return bool(self.form[0] > _MARKOV)


def independent() -> Spacing:
    """The spacing of no correlated rows at all."""
    return Spacing(np.array([_MARKOV, 0]), np.zeros(1, int), np.empty(0), np.empty(0, int))


def spacing_of(correlation: ArmaCorrelation | DecayCorrelation, series: Series) -> Spacing:
    bounds = np.append(np.flatnonzero(series.is_first), series.count)
    if isinstance(correlation, ArmaCorrelation):
        form = [_ARMA, correlation.ar.size if correlation.ar else 0]
        apart = series.gaps(correlation.steps(series))
    elif correlation.kind == "exponential" and series.places.shape[1] == 1:
        form, apart = [_MARKOV, 0], series.gaps(series.places[:, 0])
    elif (pairs := int(np.sum(np.diff(bounds) * (np.diff(bounds) - 1) // 2))) > _MOST_PAIRS:
        raise BayesregError(
            f"This Decay links {pairs:,} pairs of rows, past the sampler's limit of "
            f"{_MOST_PAIRS:,}. Sample fewer rows, or split them into independent sets with by=."
        )
    else:
        form, each = [_DECAYS[correlation.kind], 0], np.split(series.order, bounds[1:-1])
        apart = np.concatenate([pdist(series.places[members]) for members in each])
    distances, which = np.unique(np.where(np.isinf(apart), -1.0, apart), return_inverse=True)
    return Spacing(np.array(form), bounds, distances, which)


@loop
def _times(left: Floats, right: Floats) -> Floats:
    """left @ right. On tiny matrices this is quicker than a call to BLAS."""
    result = np.zeros(left.shape)
    for i in range(len(left)):
        for k in range(len(left)):
            for j in range(len(left)):
                result[i, j] += left[i, k] * right[k, j]
    return result


@loop
def _sandwich(outer: Floats, inner: Floats) -> Floats:
    """outer @ inner @ outerᵀ, for a symmetric inner."""
    result: Floats = _times(outer, _times(outer, inner).T.copy())
    return result


@loop
def _lag_coefficients(x: Floats, sign: float, size: int) -> Floats:
    """Durbin and Levinson's recursion from the partial autocorrelations, padded with zeros."""
    coefficients = np.zeros(size)
    for lag in range(len(x)):
        earlier = coefficients.copy()
        coefficients[lag] = np.tanh(x[lag])
        for j in range(lag):
            coefficients[j] += sign * coefficients[lag] * earlier[lag - 1 - j]
    return coefficients


@loop
def _arma_states(x: Floats, ar_order: int, gaps: Floats) -> tuple[Floats, Floats]:
    """In Harvey's form: the state's transition over each gap, and its stationary covariance."""
    size = max(ar_order, len(x) - ar_order + 1)
    ar, ma = _lag_coefficients(x[:ar_order], -1.0, size), _lag_coefficients(x[ar_order:], 1.0, size)
    power, covariance = np.zeros((size, size)), np.empty((size, size))
    transitions = np.zeros((len(gaps), size, size))
    for i in range(size):
        power[i, 0] = ar[i]
        if i:
            power[i - 1, i] = 1
        for j in range(size):
            covariance[i, j] = (ma[i - 1] if i else 1.0) * (ma[j - 1] if j else 1.0)
        for k in range(len(gaps)):
            transitions[k, i, i] = gaps[k] >= 0

    # Squaring the one-step transition gives its powers, and doubles the terms of the covariance.
    for bit in range(62):
        for k in range(len(gaps)):
            if gaps[k] > 0 and (int(gaps[k]) >> bit) & 1:
                _assign(transitions[k], _times(transitions[k], power))
        covariance += _sandwich(power, covariance)
        power = _times(power, power)
        if np.sum(power * power) < 1e-40 and int(gaps[-1]) >> (bit + 1) <= 0:
            break
    return transitions, covariance / covariance[0, 0]


@loop
def _assign(target: Floats, source: Floats) -> None:
    """target[:] = source, which Numba takes seconds to compile."""
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j]


@loop
def _gains(
    transitions: Floats, stationary: Floats, nugget: float, which: Integers
) -> tuple[Floats, Floats, float]:
    """The filter's gain (N, d) and the sd of each row's innovation (N,), with log det L."""
    size = len(stationary)
    gains, sds = np.empty((len(which), size)), np.empty(len(which))
    explained = np.zeros((size, size))  # How much of the state's covariance the rows so far remove.
    half, updated = np.empty((size, size)), np.empty((size, size))
    change, log_sd, log_det = np.inf, 0.0, 0.0
    for row in range(len(which)):
        if change < 1e-16 and which[row] == which[row - 1]:  # The filter has settled.
            sds[row] = sds[row - 1]
            for i in range(size):
                gains[row, i] = gains[row - 1, i]
            log_det += log_sd
            continue
        transition = transitions[which[row]]
        for i in range(size):
            for j in range(size):
                half[i, j] = 0.0
                for k in range(size):
                    half[i, j] += transition[i, k] * explained[k, j]
        for i in range(size):
            for j in range(size):
                updated[i, j] = 0.0
                for k in range(size):
                    updated[i, j] += half[i, k] * transition[j, k]
        variance = stationary[0, 0] - updated[0, 0] + nugget
        sds[row], log_sd, change = np.sqrt(variance), np.log(variance) / 2, 0.0
        log_det += log_sd
        for i in range(size):
            gains[row, i] = (stationary[i, 0] - updated[i, 0]) / variance
        for i in range(size):
            for j in range(size):
                entry = updated[i, j] + gains[row, i] * gains[row, j] * variance
                change = max(change, abs(entry - explained[i, j]))
                explained[i, j] = entry
    return gains, sds, log_det


@loop
def _filter(
    values: Floats, solved: Floats, transitions: Floats, gains: Floats, sds: Floats, which: Integers
) -> None:
    """Turn values (N,) into L⁻¹values. If `solved` has room, put C⁻¹values there."""
    size = gains.shape[1]
    state, moved = np.zeros(size), np.empty(size)
    for row in range(len(values)):
        for i in range(size):
            moved[i] = 0.0
            for j in range(size):
                moved[i] += transitions[which[row], i, j] * state[j]
        innovation = values[row] - moved[0]
        values[row] = innovation / sds[row]
        for i in range(size):
            state[i] = moved[i] + gains[row, i] * innovation

    state = np.zeros(size)
    for row in range(len(solved) - 1, -1, -1):
        solved[row] = values[row] / sds[row]
        for i in range(size):
            solved[row] += gains[row, i] * state[i]
            moved[i] = state[i]
        moved[0] -= solved[row]
        for j in range(size):
            state[j] = 0.0
            for i in range(size):
                state[j] += transitions[which[row], i, j] * moved[i]


@loop
def _decay(kind: int, d: float) -> float:
    if kind == _GAUSSIAN:
        return float(np.exp(-d * d))
    if kind == _MATERN:
        return float((1 + np.sqrt(3) * d) * np.exp(-np.sqrt(3) * d))
    if kind == _SPHERICAL:
        return 1 - 1.5 * d + 0.5 * d * d * d if d < 1 else 0.0
    return float(np.exp(-d))


@loop
def _series_factor(correlations: Floats, which: Integers, size: int) -> Floats:
    """L for one series, from the correlation of each pair. It is NaN if C is singular."""
    matrix, pair = np.empty((size, size)), 0
    for i in range(size):
        matrix[i, i] = 1.0
        for j in range(i + 1, size):
            matrix[i, j] = matrix[j, i] = correlations[which[pair]]
            pair += 1
    try:
        return np.linalg.cholesky(matrix)
    except Exception:  # Numba can catch no narrower class.
        return np.full((size, size), np.nan)


@loop
def _substitute(values: Floats, solved: Floats, lower: Floats) -> None:
    """As `_filter`, from the factor itself."""
    for i in range(len(values)):
        total = values[i]
        for j in range(i):
            total -= lower[i, j] * values[j]
        values[i] = total / lower[i, i]
    for i in range(len(solved) - 1, -1, -1):
        total = values[i]
        for j in range(i + 1, len(solved)):
            total -= lower[j, i] * solved[j]
        solved[i] = total / lower[i, i]


@loop
def whiten(
    columns: Floats,
    solved: Floats,
    x: Floats,
    form: Integers,
    bounds: Integers,
    distances: Floats,
    which: Integers,
) -> float:
    """Multiply each of some columns (K, N) by L⁻¹ in place, and return log det L.

    If `solved` is not empty, it gets C⁻¹ times the last column.
    """
    if form[0] == _ARMA:
        nugget, correlations = 0.0, np.empty(0)
        transitions, stationary = _arma_states(x, form[1], distances)
    else:
        nugget, reach = 1 / (1 + np.exp(-x[1])) if len(x) > 1 else 0.0, np.exp(x[0])
        correlations = np.zeros(len(distances))
        for k in range(len(distances)):
            if distances[k] >= 0:
                correlations[k] = _decay(form[0], distances[k] / reach)
        transitions, stationary = correlations.reshape(-1, 1, 1), np.full((1, 1), 1 - nugget)

    if form[0] <= _MARKOV:
        gains, sds, log_det = _gains(transitions, stationary, nugget, which)
        for k in range(len(columns)):
            _filter(columns[k], solved, transitions, gains, sds, which)
        return float(log_det)

    correlations *= 1 - nugget
    log_det, pair = 0.0, 0
    for series in range(len(bounds) - 1):
        start, stop = bounds[series], bounds[series + 1]
        lower = _series_factor(correlations, which[pair:], stop - start)
        for i in range(stop - start):
            log_det += np.log(lower[i, i])
            pair += i
        for k in range(len(columns)):
            _substitute(columns[k][start:stop], solved[start:stop], lower)
    return float(log_det)


@loop
def _log_density(
    z: Floats, x: Floats, form: Integers, bounds: Integers, distances: Floats, which: Integers
) -> tuple[Floats, Floats, Floats]:
    """log N(z | 0, C), (1,), and its gradients by z and by x."""
    solved, by_x, value = np.zeros(len(z)), np.zeros(len(x)), np.zeros(1)
    for entry in range(-1, len(x) if len(z) else -1):
        white, moved = z.copy().reshape(1, len(z)), x.copy()
        if entry >= 0:
            moved[entry] += _STEP
        room = solved[: len(z) if entry < 0 else 0]
        log_det = whiten(white, room, moved, form, bounds, distances, which)
        density = -np.sum(white * white) / 2 - log_det - len(z) * np.log(2 * np.pi) / 2
        if entry < 0:
            value[0] = density
        else:
            by_x[entry] = (density - value[0]) / _STEP
    return value, -solved, by_x


def _gradient(inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
    return [cotangents[0][0] * outputs[1], cotangents[0][0] * outputs[2]]


log_density = LoopOp(_log_density, count=3, moving=2, gradient=_gradient)
