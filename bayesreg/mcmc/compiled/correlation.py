"""Correlated noise in the sampler: whitening by the correlation matrix C = LLᵀ, and its density.

ARMA, and exponential decay along one column, are state-space models, which a Kalman filter
whitens in O(N). Other correlations are factored once for each pattern of distances.
"""

from typing import Any, NamedTuple

import numpy as np

from bayesreg.common.arrays import Floats, Integers
from bayesreg.mcmc.compiled.arithmetic import LOG_ROOT_TAU, assign, times
from bayesreg.mcmc.internals import loop, step

KINDS = ("arma", "markov", "exponential", "gaussian", "matern32", "spherical", "visits")
ARMA, MARKOV, _EXPONENTIAL, _GAUSSIAN, _MATERN, _SPHERICAL, VISITS = range(len(KINDS))
_STEP = 1e-7  # For the gradient in x. Its error costs a little speed, and cannot move the target.


class Spacing(NamedTuple):
    """The kind of correlation, and how far apart the rows are, in the order of their series."""

    form: Any  # (2,): the kind, and the order of an AR part or the number of visits.
    bounds: Any  # (S + 1,): where each series starts.
    distances: Any  # The distinct ones. A filter's are from row to row, and −1 starts a series.
    which: Any  # Each row's distance, or each pair's.
    alike: Any  # (S, 2): where its pattern first stands in `which`, and a series; sorted.


@step
def _lag_coefficients(x: Floats, sign: float, size: int) -> Floats:
    """Durbin and Levinson's recursion from the partial autocorrelations, padded with zeros."""
    coefficients = np.zeros(size)
    for lag in range(len(x)):
        earlier = coefficients.copy()
        coefficients[lag] = np.tanh(x[lag])
        for j in range(lag):
            coefficients[j] += sign * coefficients[lag] * earlier[lag - 1 - j]
    return coefficients


@step
def _arma_states(x: Floats, ar_order: int, gaps: Floats) -> tuple[Floats, Floats]:
    """In Harvey's form: the state's transition over each gap, and its stationary covariance."""
    size = max(ar_order, len(x) - ar_order + 1)
    ar, ma = _lag_coefficients(x[:ar_order], -1.0, size), _lag_coefficients(x[ar_order:], 1.0, size)
    power: Floats = np.zeros((size, size))
    covariance = np.empty((size, size))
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
                assign(transitions[k].ravel(), times(transitions[k], power).ravel())
        covariance += times(times(power, covariance), power.T)
        power = times(power, power)
        if power.ravel() @ power.ravel() < 1e-40 and int(gaps[-1]) >> (bit + 1) <= 0:
            break
    return transitions, covariance / covariance[0, 0]


@step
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


@step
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


@step
def _decay(kind: int, d: float) -> float:
    if kind == _GAUSSIAN:
        return float(np.exp(-d * d))
    if kind == _MATERN:
        return float((1 + np.sqrt(3) * d) * np.exp(-np.sqrt(3) * d))
    if kind == _SPHERICAL:
        return 1 - 1.5 * d + 0.5 * d * d * d if d < 1 else 0.0
    return float(np.exp(-d))


@step
def _between_visits(x: Floats, size: int, entries: Floats) -> Floats:
    """Some entries of the flat correlation matrix, from the atanh of its partial correlations."""
    lower, place = np.eye(size), 0
    for i in range(size):
        for j in range(i + 1, size):
            lower[j, i] = lower[j, j] * np.tanh(x[place])
            lower[j, j] /= np.cosh(x[place])
            place += 1
    matrix, found = times(lower, lower.T).ravel(), np.empty(len(entries))
    for k in range(len(entries)):
        found[k] = matrix[int(entries[k])]
    return found


@step
def _series_factor(correlations: Floats, share: float, which: Integers, size: int) -> Floats:
    """L for one series, given a share of these correlations. It is NaN if C is singular."""
    matrix, pair = np.empty((size, size)), 0
    for i in range(size):
        matrix[i, i] = 1.0
        for j in range(i + 1, size):
            matrix[i, j] = matrix[j, i] = share * correlations[which[pair]]
            pair += 1
    try:
        return np.linalg.cholesky(matrix)
    except Exception:  # Numba can catch no narrower class.
        return np.full((size, size), np.nan)


@step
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
def whiten(columns: Floats, solved: Floats, x: Floats, spacing: Spacing) -> float:
    """Multiply each of some columns (K, N) by L⁻¹ in place, and return log det L.

    If `solved` is not empty, it gets C⁻¹ times the last column.
    """
    form, bounds, distances, which, alike = spacing
    if form[0] == ARMA:
        nugget, correlations = 0.0, distances[:0]
        transitions, stationary = _arma_states(x, form[1], distances)
    elif form[0] == VISITS:
        nugget, correlations = 0.0, _between_visits(x, form[1], distances)
        transitions, stationary = np.empty((0, 1, 1)), np.empty((1, 1))
    else:
        nugget, reach = 1 / (1 + np.exp(-x[1])) if len(x) > 1 else 0.0, np.exp(x[0])
        correlations = np.zeros(len(distances))
        for k in range(len(distances)):
            if distances[k] >= 0:
                correlations[k] = _decay(form[0], distances[k] / reach)
        transitions, stationary = correlations.reshape(-1, 1, 1), np.full((1, 1), 1 - nugget)

    if form[0] <= MARKOV:
        gains, sds, log_det = _gains(transitions, stationary, nugget, which)
        for k in range(len(columns)):
            _filter(columns[k], solved, transitions, gains, sds, which)
        return float(log_det)

    log_det, each = 0.0, 0.0
    lower: Floats = np.empty((0, 0))
    for turn in range(len(alike)):
        pair, start, stop = alike[turn, 0], bounds[alike[turn, 1]], bounds[alike[turn, 1] + 1]
        if len(lower) != stop - start or pair != alike[turn - 1, 0]:
            lower, each = _series_factor(correlations, 1 - nugget, which[pair:], stop - start), 0.0
            for i in range(stop - start):
                each += np.log(lower[i, i])
        log_det += each
        for k in range(len(columns)):
            _substitute(columns[k][start:stop], solved[start:stop], lower)
    return float(log_det)


def log_density(both: Floats, gradient: Floats, spacings: Any) -> float:
    """log N(z | 0, C), at the vector (x, z)."""
    size, value = len(both) - spacings[0].bounds[-1], 0.0
    z, solved = both[size:], np.empty(len(both) - size)
    for entry in range(-1, size):
        white, x = z.copy().reshape(1, len(z)), both[:size].copy()
        if entry >= 0:
            x[entry] += _STEP
        log_det = whiten(white, solved[: len(z) if entry < 0 else 0], x, spacings[0])
        density = -(white[0] @ white[0]) / 2 - log_det - len(z) * LOG_ROOT_TAU
        if entry < 0:
            value = density
        else:
            gradient[entry] += (density - value) / _STEP
    for row in range(len(z)):
        gradient[size + row] -= solved[row]
    return value
