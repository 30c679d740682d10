"""Points drawn from a proposal: their weights, and the error of what they estimate.

The fitted approximation serves as a control variate (Owen and Zhou, 2000). Its moments are known
from points that cost nothing, so the sample's error on them can be taken out of the weights.
Independently shifted copies of a lattice give the error that remains.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import isqrt

import numpy as np
from scipy.special import logsumexp, ndtri, softmax

from bayesreg.common.arrays import Floats
from bayesreg.exact.integration.integrand import REACH, Evaluation, Integrand, joined
from bayesreg.exact.integration.proposal import Proposal, effective_size
from bayesreg.exact.integration.warp import weighted_quantiles

_COPIES = 8
_TABLE_SCORES = np.linspace(-3.6, 3.6, 73)


@dataclass(frozen=True, eq=False)
class Batch:
    """Points from one proposal. They come from each shifted copy in turn."""

    proposal: Proposal
    points: Floats
    evaluation: Evaluation

    @classmethod
    def drawn(
        cls, integrand: Integrand, proposal: Proposal, count: float, rng: np.random.Generator
    ) -> "Batch":
        """About as many as the power of two nearest to `count`."""
        each = 2 ** round(np.log2(count / _COPIES))
        points = proposal.draw(evenly(integrand.size + 2, each, _COPIES, rng))
        log_density, means, variances = integrand.at(integrand.clipped(points), probes=True)
        usable = np.isfinite(log_density) & (integrand.outside(points) <= REACH).all(axis=1)
        probes = (np.where(usable[:, None], part, 0) for part in (means, variances))
        return cls(proposal, points, Evaluation(np.where(usable, log_density, -np.inf), *probes))


class Sample:
    """Some batches, as one sample from the mixture of their proposals."""

    def __init__(self, integrand: Integrand, batches: list[Batch], uniforms: Floats) -> None:
        self.integrand, self.proposal, self._uniforms = integrand, batches[-1].proposal, uniforms
        self.points = np.vstack([batch.points for batch in batches])
        self.evaluation = joined([batch.evaluation for batch in batches])
        shares: defaultdict[Proposal, float] = defaultdict(float)
        for batch in batches:
            shares[batch.proposal] += len(batch.points) / len(self.points)
        terms = [np.log(share) + each.log_density(self.points) for each, share in shares.items()]
        self._log_drawn: Floats = np.logaddexp.reduce(terms)
        self.log_ratios = self.evaluation.log_density - self._log_drawn

    @cached_property
    def values(self) -> Floats:
        return self.integrand.values(self.integrand.bent(self.integrand.clipped(self.points)))

    @cached_property
    def _free(self) -> tuple[Floats, Floats]:
        """Many points of the approximation, and their values."""
        points = self.integrand.clipped(self.proposal.draw_approximation(self._uniforms))
        return points, self.integrand.values(self.integrand.bent(points))

    @cached_property
    def _approximate_ratios(self) -> Floats:
        """The ratios that the points would have if the approximation were the density."""
        terms = self.proposal.log_components(self.points)
        return np.asarray(np.exp(np.logaddexp.reduce(terms) - self._log_drawn))

    @cached_property
    def _controls(self) -> Floats:
        """Functions of the points, (K, C), whose means under the proposal are zero."""
        free = np.hstack(self._free)
        low, centre, high = np.quantile(free[:512], [0.1, 0.5, 0.9], axis=0)

        def powers(columns: Floats) -> Floats:
            u = np.tanh((columns - centre) / (4 * (high - low) + 1e-300))  # Bounds the outliers.
            return np.hstack([u, u * u])

        known, own = powers(free), powers(np.hstack([self.points, self.values]))
        standard = (own - known.mean(axis=0)) / (known.std(axis=0) + 1e-300)
        ratios = self._approximate_ratios
        return np.column_stack([ratios - 1, ratios[:, None] * standard])

    @cached_property
    def _precision(self) -> Floats:
        """Of the controls. The ridge only weakens the correction."""
        covariance = np.cov(self._controls.T) + 1e-3 * np.eye(self._controls.shape[1])
        return np.asarray(np.linalg.inv(covariance))

    @cached_property
    def _corrections(self) -> Floats:
        """The factors, near 1, that regression on the controls applies to the ratios."""
        excess = self._controls.mean(axis=0)
        return np.maximum(1 - (self._controls - excess) @ (self._precision @ excess), 0.1)

    @cached_property
    def weights(self) -> Floats:
        return np.asarray(softmax(self.log_ratios + np.log(self._corrections)))

    @property
    def log_integral(self) -> float:
        return float(logsumexp(self.log_ratios, b=self._corrections / len(self.points)))

    @cached_property
    def _error_terms(self) -> Floats:
        """What each point adds to the error of each moment, (K, M). The probes' means are first."""
        _, means, variances = self.evaluation
        influences = [*self._influences(means, variances), *self._influences(self.values, 0.0)]
        terms = softmax(self.log_ratios)[:, None] * np.hstack(influences)
        count, centred = len(terms), self._controls - self._controls.mean(axis=0)
        projection = centred @ self._precision / count
        terms -= projection @ (centred.T @ terms)
        terms /= np.maximum(1 - np.sum(projection * centred, axis=1), 0.2)[:, None]  # Leverage.
        orders = self.integrand.orders
        probes_exist = np.repeat([orders.min() >= 1, orders.min() == 2], means.shape[1])
        return np.where(np.r_[probes_exist, orders >= 1, orders == 2], terms, 0)

    @cached_property
    def errors(self) -> tuple[float, float]:
        """The largest standard error of any moment, and of the probes' means, in posterior sds."""
        terms, probes = self._error_terms, self.evaluation.means.shape[1]
        totals = terms.reshape(-1, _COPIES, terms.shape[1]).sum(axis=0)
        # A few copies give a noisy variance, and stopping when it is small would flatter it.
        # That of independent points is steady, and if anything too large. Average the two.
        errors = np.sqrt((_COPIES * totals.var(axis=0, ddof=1) + np.sum(terms**2, axis=0)) / 2)
        return float(errors.max()), float(errors[:probes].max(initial=0))

    @property
    def squared_errors(self) -> Floats:
        """Each point's part, (K,), in the squared error of the least certain moment."""
        squares = self._error_terms**2
        return np.asarray(squares[:, np.argmax(squares.sum(axis=0))])

    def _influences(self, means: Floats, variances: Floats | float) -> tuple[Floats, Floats]:
        """How each point moves the mean and the sd of some mixtures, in their sds."""
        away = means - self.weights @ means
        spreads = away**2 + variances
        variance = np.maximum(self.weights @ spreads, 1e-300)
        return away / np.sqrt(variance), (spreads - variance) / (2 * variance)

    @property
    def efficiency(self) -> float:
        """The effective size, as a share of the points."""
        return effective_size(softmax(self.log_ratios)) / len(self.points)

    @property
    def believable(self) -> bool:
        """Whether the errors can be believed: no few points hold much of the weight."""
        ratios = softmax(self.log_ratios)
        if (count := effective_size(ratios)) < 100:
            return False
        return bool(ratios.max() < max(5 / count, 0.002) or pareto_k(ratios) < 0.7)

    def quantile_table(self, j: int) -> tuple[Floats, Floats]:
        """Normal scores, and value j's quantiles there, less the error on the approximation's."""
        values, free, scores = self.values[:, j], np.sort(self._free[1][:, j]), _TABLE_SCORES
        found = weighted_quantiles(values, self.weights, scores)
        control = weighted_quantiles(values, self._approximate_ratios * self._corrections, scores)
        # The error is taken out in ranks among the free points, so that no bound is crossed.
        ranks = ndtri((np.arange(len(free)) + 0.5) / len(free))
        corrected = np.interp(found, free, ranks) + scores - np.interp(control, free, ranks)
        inside = (free[0] < found) & (found < free[-1])
        return scores, np.sort(np.where(inside, np.interp(corrected, ranks, free), found))


def evenly(size: int, count: int, copies: int, rng: np.random.Generator) -> Floats:
    """About `count` × `copies` uniform points (·, size): a lattice, under random shifts."""
    shifted = (_lattice(size, count)[:, None] + rng.random((copies, size))) % 1
    return np.asarray(shifted.reshape(-1, size).clip(1e-12))


@lru_cache(maxsize=32)
def _lattice(size: int, count: int) -> Floats:
    """The points k z / n, modulo 1, for the first prime n from `count`.

    Each entry of z in turn is the candidate that leaves the least worst-case error. SciPy's Sobol
    points would serve, but importing them takes longer than most fits.
    """
    while any(count % factor == 0 for factor in range(2, isqrt(count) + 1)):
        count += 1
    candidates = 1 + np.random.default_rng(0).permutation(max(count // 2, 1))[: 32 + size]
    columns = np.outer(candidates, np.arange(count)) % count / count
    factors = 1 + min(6, 12 / size) * (columns**2 - columns + 1 / 6)
    chosen, product = [], np.ones(count)
    for _ in range(size):
        chosen.append(np.argmin(factors @ product))
        product *= factors[chosen[-1]]
    return np.asarray(columns[chosen].T)


def pareto_k(ratios: Floats) -> float:
    """The shape of a generalised Pareto fit to the largest ratios (Zhang and Stephens, 2009)."""
    count = int(min(len(ratios) / 5, 3 * np.sqrt(len(ratios))))
    cutoff, *largest = np.sort(ratios)[-count - 1 :]
    excess = np.array(largest) - cutoff
    grid = 1 / excess[-1] + (1 - np.sqrt(40 / (np.arange(40) + 0.5))) / (3 * excess[count // 4])
    shapes = np.log1p(-np.outer(grid, excess)).mean(axis=1)
    profile = count * (np.log(-grid / shapes) - shapes - 1)
    return float(np.log1p(-(softmax(profile) @ grid) * excess).mean())
