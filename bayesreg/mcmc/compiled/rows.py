"""log p(t | η, θ) for independent rows, as a function of x = (the likelihood's part of θ, z).

zᵢ = (targetᵢ − ηᵢ)/sdᵢ, where sdᵢ is 1 if there is no noise. The caller adds −Σ log sdᵢ. These
loops serve every likelihood, and call each one's own small functions by their addresses.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.types import UniTuple, boolean, double

from bayesreg.common.arrays import Floats, Integers
from bayesreg.mcmc.compiled.arithmetic import softplus
from bayesreg.mcmc.internals import caller, step

ROW = UniTuple(double, 3)(double, double, double, double)
NORMALISER = UniTuple(double, 2)(double)
TAIL = double(double, boolean, double, double)
_row, _normaliser, _tail = caller(ROW), caller(NORMALISER), caller(TAIL)
_STEP = 1e-7  # Few tails have a slope by their parameter in closed form.


class Observed(NamedTuple):
    """The addresses of a `Distribution`'s functions, and the n rows."""

    row: int
    normaliser: int
    log_tail: int
    values: Floats
    trials: Floats
    counts: Floats
    target: Floats
    lower: Floats  # They are equal unless the row is censored. Under a noise, sdᵢ divides them.
    upper: Floats
    place: Integers  # In x, unless it is 0: of a censored row's log sd, or the logit of its zeros.


def log_density(x: Floats, gradient: Floats, inputs: Any) -> float:
    """x[0] is the log of the likelihood's parameter."""
    given, total, parameter = inputs[0], 0.0, np.exp(x[0])
    own = len(x) - len(given.values)
    shared, shared_slope = _normaliser(given.normaliser, (parameter,))
    for i in range(len(given.values)):
        t, eta, place = given.values[i], given.target[i] - x[own + i], given.place[i]
        if given.lower[i] < given.upper[i]:
            bounds = given.log_tail, given.lower[i], given.upper[i]
            log_sd = x[place] if place else 0.0
            value = _log_between(bounds, eta, x[0], log_sd)
            by_eta = (_log_between(bounds, eta + _STEP, x[0], log_sd) - value) / _STEP
            by_log = (_log_between(bounds, eta, x[0] + _STEP, log_sd) - value) / _STEP
            moved = _log_between(bounds, eta, x[0], log_sd + _STEP) if place else value
            by_place = (moved - value) / _STEP
        else:
            value, by_eta, by_log = _row(given.row, (t, given.trials[i], eta, parameter))
            value, by_log, by_place = value + shared, by_log + shared_slope, 0.0
            if place:  # The row is a count, or else an extra zero.
                gain, extra = softplus(x[place] - value) if t == 0 else (0.0, 0.0)
                loss, share = softplus(x[place])
                value, by_place = value + gain - loss, extra - share
                by_eta, by_log = (1 - extra) * by_eta, (1 - extra) * by_log
        total += given.counts[i] * value
        gradient[own + i] -= given.counts[i] * by_eta
        gradient[0] += given.counts[i] * by_log
        gradient[place] += given.counts[i] * by_place
    return total


@step
def _log_between(bounds: Any, eta: float, log_parameter: float, log_sd: float) -> float:
    """The log of the chance of a value within the bounds, from the smaller tails."""
    tail, lower, upper = bounds
    near, far, parameter = upper * np.exp(-log_sd), lower * np.exp(-log_sd), np.exp(log_parameter)
    whole = _tail(tail, (near, False, eta, parameter)) if upper < np.inf else 0.0
    above = whole > np.log(0.5) and lower > -np.inf
    if above:
        far, whole = near, _tail(tail, (far, above, eta, parameter))
    if np.isfinite(far):
        whole += np.log(-np.expm1(_tail(tail, (far, above, eta, parameter)) - whole))
    return float(whole)


class Ratings(NamedTuple):
    row: int  # The address of the link's binomial `row`.
    anchor: int
    ranks: Integers
    counts: Floats
    target: Floats


def of_ratings(x: Floats, gradient: Floats, inputs: Any) -> float:
    """x starts with the anchor among the cutpoints, and the logs of the gaps between them."""
    (row, anchor, ranks, counts, target), total = inputs[0], 0.0
    own = len(x) - len(ranks)
    edges, by_edges = np.zeros(own + 2), np.zeros(own + 2)  # Rank k is from edge k − 1 to edge k.
    for k in range(1, own):
        edges[k + 1] = edges[k] + np.exp(x[k])
    edges[0], edges[-1], shift = -np.inf, np.inf, x[0] - edges[anchor + 1]
    for i in range(len(ranks)):
        eta, near, far, sign = target[i] - x[own + i] - shift, ranks[i], ranks[i] - 1, 1.0
        if edges[near] + edges[far] > 2 * eta:  # The links are symmetric: use the smaller tails.
            near, far, sign = far, near, -1.0
        value, by_near, _ = _row(row, (1.0, 1.0, sign * (edges[near] - eta), 0.0))
        by_far = 0.0
        if np.isfinite(edges[far]):
            beyond, by_far, _ = _row(row, (1.0, 1.0, sign * (edges[far] - eta), 0.0))
            rest = -np.expm1(beyond - value)
            value, by_near, by_far = value + np.log(rest), by_near / rest, by_far * (1 - 1 / rest)
        total += counts[i] * value
        by_edges[near] += counts[i] * sign * by_near
        by_edges[far] += counts[i] * sign * by_far
        gradient[own + i] += counts[i] * sign * (by_near + by_far)
    for k in range(own - 1, -1, -1):  # Each becomes the slope by all the edges from it upwards.
        by_edges[k] += by_edges[k + 1]
    gradient[0] += by_edges[0]
    for k in range(1, own):
        gradient[k] += np.exp(x[k]) * (by_edges[k + 1] - (by_edges[0] if k <= anchor else 0.0))
    return total
