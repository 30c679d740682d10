"""The log density of a `System` in the sampler's coordinates x = (ζ, ξ), and its gradient.

    θ = centre + (width ζ + skew (√(1 + ζ²) − 1)) @ axes
    w = origin + basis δ,    δ = μ(θ) + P(θ)^(−1/2) ξ

μ and P approximate the mean and the precision of δ given θ, so ξ is nearly a standard normal
whatever the scales are, and there is no funnel. They only move the point: the density there is the
model's own, times the Jacobian. A poor μ or P costs speed, and cannot change the target.

The `state` is (θ, 1). A `form` is a vector whose product with the state is some value.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesreg.common.arrays import Floats, Integers
from bayesreg.mcmc.compiled.arithmetic import (
    LOG_ROOT_TAU,
    Entries,
    Sparsity,
    add_product,
    add_rows,
    assign,
    colour,
    colour_backwards,
    softplus,
    times,
    transposed,
)
from bayesreg.mcmc.internals import Address, evaluate, loop, step

DATA, NORMAL, LAPLACE, COUPLED = range(4)  # The kinds of row.


class Warp(NamedTuple):
    """The map from ζ to θ. Its axes (S, S) have determinant 1."""

    centre: Floats
    width: Floats
    skew: Floats
    axes: Floats

    @classmethod
    def identity(cls, size: int) -> "Warp":
        return cls(np.zeros(size), np.ones(size), np.zeros(size), np.eye(size))


class Sds(NamedTuple):
    """G standard deviations: sd = scale × (1 + ratio²)^power, with a form for the log of each.

    The power ½ adds a second variance, and −½ adds a second precision.
    """

    log_scale: Floats  # (G, S + 1)
    log_ratio: Floats  # (G, S + 1)
    power: Floats  # (G,)


class Family(IntEnum):
    IMPROPER = 0  # exp(shape y)
    NORMAL = 1
    LOG_GAMMA = 2  # With the factor exp(second − second² e⁻ʸ/4), which is a half-normal's floor.
    LOGIT_BETA = 3


class EntryPrior(NamedTuple):
    """The distribution of y = rate (x − centre), for one entry x of θ."""

    family: Family
    centre: float = 0
    rate: float = 1
    shape: float = 1
    second: float = 0

    @property
    def mode(self) -> float:
        odds = self.shape / self.second if self.family == Family.LOGIT_BETA else self.shape
        return float(self.centre + np.log(odds or 1) / self.rate)

    @property
    def log_constant(self) -> float:
        """What `_log_prior` leaves out."""
        by_family = {
            Family.NORMAL: -LOG_ROOT_TAU,
            Family.LOG_GAMMA: self.second - special.gammaln(self.shape),
            Family.LOGIT_BETA: -special.betaln(self.shape, self.second),
        }
        return float(by_family.get(self.family, 0) + np.log(abs(self.rate)))


class Effects(NamedTuple):
    """The E correlated effects of all the groups, and every two of them within each level."""

    # (E, E). Where θ has their log sds, on the diagonal, and their partial correlations, below it.
    places: Integers  # Every other entry is −1.
    levels: Floats  # (E,): how many levels have each effect.
    first: Integers  # The two rows of each pair,
    second: Integers
    entry: Integers  # and its place in a flat (E, E) matrix.


class Inputs(NamedTuple):
    """See `System` for the sizes."""

    warp: Warp
    point: Floats  # It is set to (θ, δ) and the log Jacobian.
    likelihood: Address  # The density of the data's rows,
    likelihood_forms: Floats  # (K, S + 1), which gives its part of θ,
    likelihood_sds: int  # and how many of the log sds it takes too.
    entry_priors: Floats
    sds: Sds
    counts: Floats
    which_sd: Integers
    kinds: Integers  # Of the priors' rows alone.
    effects: Effects
    anchors: Floats  # See `frame.Anchors.forms`.
    residual: Floats  # (n,): at the origin.
    fixed_phi: Floats  # (n, P): the system's, times the basis.
    sparse: Entries
    shares: Entries  # P and Pμ are linear in some multipliers, and these are the coefficients.
    pattern: Sparsity
    constants: Floats  # (2,): of the density, and of the Jacobian.


def log_density(x: Floats, gradient: Floats, inputs: Any) -> float:
    given = inputs[0]
    size, distinct = len(given.warp.centre), len(given.counts)
    zeta, xi, by_delta, delta = x[:size], x[size:], gradient[size:], given.point[size:-1]
    state, stretches, log_jacobian = _state(zeta, gradient, given.warp)
    by_state = np.zeros(size + 1)
    total = given.constants[0] + _log_prior(state, by_state, given.entry_priors)

    # The multipliers: the precision of each sd, that of the effects, and each anchor's weight.
    log_sds, ratio_slopes = log_sds_at(state, given.sds)
    inverse = effects_factors(state, given.effects.places)[1]
    precision = times(inverse.T, inverse).ravel()
    weights, nearness = _anchor_weights(state, given.anchors[0], given.anchors[1])
    first_anchor = distinct + len(precision)
    multipliers, inverse_sds = np.empty(first_anchor + len(weights)), np.empty(distinct)
    for k in range(distinct):
        inverse_sds[k] = np.exp(-log_sds[k])
        multipliers[k] = inverse_sds[k] * inverse_sds[k]
        total -= given.counts[k] * log_sds[k]
    assign(multipliers[distinct:], precision)
    assign(multipliers[first_anchor:], weights)

    factor = np.zeros(len(given.pattern.rows))
    add_product(factor, given.shares, multipliers)
    log_jacobian += given.constants[1] + colour(factor, xi, delta, given.pattern)

    # The rows' terms take the likelihood's part of θ, followed by z.
    grouped, formed = len(delta) - given.fixed_phi.shape[1], len(given.likelihood_forms)
    fitted, own = given.fixed_phi @ delta[grouped:], formed + given.likelihood_sds
    add_product(fitted, given.sparse, delta)
    both, by_both = np.empty(own + len(fitted)), np.zeros(own + len(fitted))
    z, by_z, observed = both[own:], by_both[own:], len(both) - len(given.kinds)
    assign(both, given.likelihood_forms @ state)
    assign(both[formed:], log_sds[: given.likelihood_sds])
    for i in range(len(z)):
        z[i] = (given.residual[i] - fitted[i]) * inverse_sds[given.which_sd[i]]
    total += evaluate(given.likelihood, both[:observed], by_both[:observed])
    by_multipliers = np.zeros(len(multipliers))
    by_precision = by_multipliers[distinct:first_anchor]
    total += _prior_rows(both[observed:], by_both[observed:], given.kinds)
    total += _coupled_rows(z, by_z, inverse.ravel(), by_precision, given.effects)

    # Now backwards.
    by_log_sds, by_fitted = np.zeros(distinct), fitted
    assign(by_log_sds, by_both[formed:own])
    for i in range(len(z)):
        by_log_sds[given.which_sd[i]] -= by_z[i] * z[i]
        by_fitted[i] = -by_z[i] * inverse_sds[given.which_sd[i]]
    add_rows(by_delta[grouped:], by_fitted, given.fixed_phi)
    add_product(by_delta, transposed(given.sparse), by_fitted)
    by_entries = colour_backwards(by_delta, delta, factor, given.pattern)
    add_product(by_multipliers, transposed(given.shares), by_entries)

    add_rows(by_state, by_both[:formed], given.likelihood_forms)
    for k in range(distinct):
        by_log_sds[k] -= given.counts[k] + 2 * multipliers[k] * by_multipliers[k]
        ratio_slopes[k] *= by_log_sds[k]
    add_rows(by_state, by_log_sds, given.sds.log_scale)
    add_rows(by_state, ratio_slopes, given.sds.log_ratio)
    total += _effects_backwards(state, by_state, by_precision, given.effects)
    by_trend = by_multipliers[first_anchor:]
    shared = by_trend @ weights
    for k in range(len(weights)):
        by_trend[k] *= weights[k]
        nearness[k] = by_trend[k] - nearness[k] * shared
    add_rows(by_state, by_trend, given.anchors[1])
    add_rows(by_state, nearness, given.anchors[0])
    by_axis = given.warp.axes @ by_state[:size]
    for j in range(size):
        gradient[j] += stretches[j] * by_axis[j]

    assign(given.point, state[:size])
    given.point[-1] = log_jacobian
    return float(total + log_jacobian)


@step
def _state(zeta: Floats, by_zeta: Floats, warp: Warp) -> tuple[Floats, Floats, float]:
    """(θ, 1), its slope along each axis, and the log Jacobian, whose gradient is added to ζ's."""
    state, along, stretches = np.ones(len(zeta) + 1), np.empty(len(zeta)), np.empty(len(zeta))
    log_jacobian = 0.0
    for j in range(len(zeta)):
        hyperbola = np.sqrt(1 + zeta[j] * zeta[j])
        along[j] = warp.width[j] * zeta[j] + warp.skew[j] * (hyperbola - 1)
        stretches[j] = warp.width[j] + warp.skew[j] * zeta[j] / hyperbola
        log_jacobian += np.log(stretches[j])
        by_zeta[j] += warp.skew[j] / (hyperbola * hyperbola * hyperbola * stretches[j])
    assign(state, warp.centre)
    add_rows(state[:-1], along, warp.axes)
    return state, stretches, log_jacobian


@step
def _log_prior(theta: Floats, by_theta: Floats, priors: Floats) -> float:
    """`priors` (S, 5) has the fields of each entry's `EntryPrior`."""
    total = 0.0
    for j in range(len(priors)):
        family, centre, rate, shape, second = priors[j]
        y = rate * (theta[j] - centre)
        value, slope = shape * y, shape
        if family == Family.NORMAL.value:
            value, slope = -y * y / 2, -y
        elif family == Family.LOG_GAMMA.value:
            floor = second * second * np.exp(-y) / 4 if second else 0.0
            value, slope = value - np.exp(y) - floor, slope - np.exp(y) + floor
        elif family == Family.LOGIT_BETA.value:
            (up, share), (down, rest) = softplus(y), softplus(-y)
            value, slope = -shape * down - second * up, shape * rest - second * share
        total += value
        by_theta[j] += rate * slope
    return total


@loop
def log_sds_at(state: Floats, sds: Sds) -> tuple[Floats, Floats]:
    """log sd, and its slope by the log ratio."""
    logs, slopes = sds.log_scale @ state, sds.log_ratio @ state
    for k in range(len(logs)):
        value, slope = softplus(2 * slopes[k]) if sds.power[k] else (0.0, 0.0)
        logs[k], slopes[k] = logs[k] + sds.power[k] * value, 2 * sds.power[k] * slope
    return logs, slopes


@step
def _anchor_weights(state: Floats, nearness: Floats, trend: Floats) -> tuple[Floats, Floats]:
    """softmax(nearness) exp(trend), and the softmax alone."""
    shares, weights, log_total = nearness @ state, trend @ state, -np.inf
    for k in range(len(shares)):
        log_total = np.logaddexp(log_total, shares[k])
    for k in range(len(shares)):
        shares[k] = np.exp(shares[k] - log_total)
        weights[k] = shares[k] * np.exp(weights[k])
    return weights, shares


@step
def _prior_rows(z: Floats, by_z: Floats, kinds: Integers) -> float:
    """The terms of the rows that stand alone, less their constants."""
    total = 0.0
    for i in range(len(z)):
        if kinds[i] == NORMAL:
            total, by_z[i] = total - z[i] * z[i] / 2, -z[i]
        elif kinds[i] == LAPLACE:
            total, by_z[i] = total - abs(z[i]), -np.sign(z[i])
    return total


@step
def _coupled_rows(
    z: Floats, by_z: Floats, inverse: Floats, by_precision: Floats, effects: Effects
) -> float:
    """−‖Λ⁻¹z‖²/2 for each level's effects. Written with the precision, it could round above 0."""
    (_, _, first, second, entry), white = effects, np.zeros(len(z) if len(effects.entry) else 0)
    for k in range(len(entry)):
        white[first[k]] += inverse[entry[k]] * z[second[k]]
    for k in range(len(entry)):
        by_z[second[k]] -= inverse[entry[k]] * white[first[k]]
        by_precision[entry[k]] -= z[first[k]] * z[second[k]] / 2
    return float(-(white @ white) / 2)


@step
def effects_factors(theta: Floats, places: Integers) -> tuple[Floats, Floats]:
    """Λ (E, E), the lower-triangular root of the effects' covariance, and Λ⁻¹.

    Each partial correlation takes its share of what the earlier ones left of the row's length.
    """
    root, inverse = np.zeros(places.shape), np.zeros(places.shape)
    for i in range(len(places)):
        left = np.exp(theta[places[i, i]])
        for j in range(i):
            if places[i, j] >= 0:
                root[i, j] = left * np.tanh(theta[places[i, j]])
                left /= np.cosh(theta[places[i, j]])
        root[i, i], inverse[i, i] = left, 1 / left
        for j in range(i):
            for k in range(j, i):
                inverse[i, j] -= root[i, k] * inverse[k, j] / left
    return root, inverse


@step
def _effects_backwards(
    theta: Floats, by_theta: Floats, by_precision: Floats, effects: Effects
) -> float:
    """−Σ levels × log Λᵢᵢ. Its gradient is added to θ's, with what one by (ΛΛᵀ)⁻¹, flat, gives."""
    places, levels, total = effects.places, effects.levels, 0.0
    root, inverse = effects_factors(theta, places)
    half = times(times(inverse, by_precision.reshape(places.shape)), inverse.T)
    inner = half + half.T
    for i in range(len(places)):
        inner[i, i] += levels[i]
        total -= levels[i] * np.log(root[i, i])
    against_root = times(inner, inverse).T  # The gradient by Λ, negated.
    for i in range(len(places)):
        later, left = -against_root[i, i] * root[i, i], root[i, i]
        for j in range(i - 1, -1, -1):
            if places[i, j] >= 0:
                x, against = theta[places[i, j]], against_root[i, j]
                by_theta[places[i, j]] -= against * left / np.cosh(x) + later * np.tanh(x)
                later, left = later - against * root[i, j], left * np.cosh(x)
        by_theta[places[i, i]] += later
    return total
