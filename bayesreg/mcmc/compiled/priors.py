"""The priors on θ, entry by entry, and the covariance that θ gives to a level's effects."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.common.arrays import Floats, Integers
from bayesreg.mcmc.compiled.arithmetic import LOG_ROOT_TAU, softplus, times
from bayesreg.mcmc.internals import step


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
        """What `log_prior` leaves out."""
        by_family = {
            Family.NORMAL: -LOG_ROOT_TAU,
            Family.LOG_GAMMA: self.second - special.gammaln(self.shape),
            Family.LOGIT_BETA: -special.betaln(self.shape, self.second),
        }
        return float(by_family.get(self.family, 0) + np.log(abs(self.rate)))


@step
def log_prior(theta: Floats, by_theta: Floats, priors: Floats) -> float:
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


class Effects(NamedTuple):
    """The E correlated effects of all the groups, and every two of them within each level."""

    # (E, E). Where θ has their log sds, on the diagonal, and their partial correlations, below it.
    places: Integers  # Every other entry is −1.
    levels: Floats  # (E,): how many levels have each effect.
    first: Integers  # The two rows of each pair,
    second: Integers
    entry: Integers  # and its place in a flat (E, E) matrix.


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
def effects_backwards(
    theta: Floats, by_theta: Floats, by_precision: Floats, effects: Effects
) -> float:
    """−Σ levels × log Λᵢᵢ. Its gradient is added to θ's, with what one by (ΛΛᵀ)⁻¹, flat, gives."""
    places, levels, total = effects.places, effects.levels, 0.0
    root, inverse = effects_factors(theta, places)
    symmetric = np.empty(places.shape)
    for i in range(len(places)):
        for j in range(len(places)):
            symmetric[i, j] = by_precision[i * len(places) + j] + by_precision[j * len(places) + i]
    inner = times(times(inverse, symmetric), inverse.T)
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
