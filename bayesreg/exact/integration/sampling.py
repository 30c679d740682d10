"""Adaptive importance sampling with shifted lattices of points, for any number of hyperparameters.

Batches are added until the estimated error is small. While the proposal fits badly, it is fitted
again to the recent batches (Cornuet, Marin, Mira and Robert, 2012). Once it fits well, it may still
be aimed at the source of the error. Points that shaped the last proposal are left out of the
answer, which they would bias.

The fitted approximation serves as a control variate (Owen and Zhou, 2000). Its moments are known
from points that cost nothing, so the sample's error on them can be taken out of the weights.
Independently shifted copies of a lattice give the error that remains.
"""

from dataclasses import dataclass
from functools import lru_cache
from math import isqrt
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtri, softmax

from bayesreg.common.arrays import Floats
from bayesreg.exact.integration.integrand import REACH, Evaluation, Integrand, influences, joined
from bayesreg.exact.integration.modes import Mode
from bayesreg.exact.integration.proposal import Proposal, effective_size, weighted_quantiles
from bayesreg.exact.integration.rule import MEAN_TOLERANCE, IntegrandRule, TabulatedMarginal

SEED = 0
_COPIES = 8
_TABLE_SCORES = np.linspace(-3.6, 3.6, 73)
_FREE_POINTS = 2**13  # Of the approximation. They cost no evaluations.
_JITTER = 0.15  # Of draws around the points, in sds.
_EFFICIENT = 0.55  # The long tails of a good proposal can take a third of its points.


class Batch(NamedTuple):
    """Points from one proposal. They come from each shifted copy in turn."""

    proposal: Proposal
    points: Floats
    evaluation: Evaluation


class Sample:
    """The batches of one proposal. `uniforms` give points of its approximation, which are free."""

    def __init__(self, integrand: Integrand, batches: list[Batch], uniforms: Floats) -> None:
        self.integrand, self.proposal = integrand, batches[0].proposal
        self.points, self.evaluation, log_drawn = _pooled(batches)
        log_ratios = self.evaluation.log_density - log_drawn
        self.ratios = softmax(log_ratios)
        free = self.proposal.draw_approximation(uniforms).clip(*integrand.ends)
        self.values, self.free_values = (
            integrand.values(integrand.bent(x)) for x in (self.points.clip(*integrand.ends), free)
        )
        # The ratios that the points would have if the approximation were the density.
        approximate = np.exp(self.proposal.log_components(self.points) - log_drawn).sum(axis=0)
        own, known = np.hstack([self.points, self.values]), np.hstack([free, self.free_values])
        controls = _controls(own, known, approximate)
        centred = controls - controls.mean(axis=0)
        # The ridge only weakens the corrections, which are factors near 1.
        ridge = 1e-3 * np.eye(controls.shape[1])
        projection = centred @ np.linalg.inv(np.cov(controls.T) + ridge)
        corrections = np.maximum(1 - projection @ controls.mean(axis=0), 0.1)
        self.weights = softmax(log_ratios + np.log(corrections))
        self.approximate_weights = approximate * corrections
        self.log_integral = float(logsumexp(log_ratios, b=corrections / len(corrections)))
        self._estimate_errors(centred, projection / len(corrections))

    def _estimate_errors(self, controls: Floats, projection: Floats) -> None:
        """The largest standard error of any moment, of the probes' and of their means, in
        posterior sds, and each point's part in the square of the first."""
        (_, means, variances), orders = self.evaluation, self.integrand.orders
        of_probes = influences(self.weights, means, variances)
        each = [*of_probes, *influences(self.weights, self.values, 0.0)]
        probes_exist = np.repeat([orders.min() >= 1, orders.min() == 2], means.shape[1])
        exist = np.r_[probes_exist, orders >= 1, orders == 2]
        terms = np.where(exist, self.ratios[:, None] * np.hstack(each), 0)
        terms -= projection @ (controls.T @ terms)
        terms /= np.maximum(1 - np.vecdot(projection, controls), 0.2)[:, None]  # Leverage.
        totals = terms.reshape(-1, _COPIES, terms.shape[1]).sum(axis=0)
        # A few copies give a noisy variance, and stopping when it is small would flatter it.
        # That of independent points is steady, and if anything too large. Average the two.
        independent = np.sum(terms**2, axis=0)
        errors = np.sqrt((_COPIES * totals.var(axis=0, ddof=1) + independent) / 2)
        self.error, self.mean_error = errors.max(), errors[: means.shape[1]].max(initial=0)
        self.probe_error = errors[: 2 * means.shape[1]].max(initial=0)
        self.squared_errors = terms[:, independent.argmax()] ** 2

    @property
    def believable(self) -> bool:
        """Whether the errors can be believed: no few points hold much of the weight."""
        if (count := effective_size(self.ratios)) < 100:
            return False
        return bool(self.ratios.max() < max(5 / count, 0.002) or pareto_k(self.ratios) < 0.7)

    @property
    def excess(self) -> float:
        """The larger of the two errors, as a multiple of its tolerance."""
        tolerance = self.integrand.tolerance
        excess = max(self.error / tolerance, self.mean_error / max(MEAN_TOLERANCE, tolerance / 2))
        return float(excess if self.believable else max(excess, 3.0))


@dataclass(frozen=True, eq=False, kw_only=True)
class SampledRule(IntegrandRule):
    sample: Sample

    deterministic = False

    def marginal(self, j: int) -> TabulatedMarginal:
        """Its quantiles are the sample's, less the sample's error on the approximation's."""
        sample, scores = self.sample, _TABLE_SCORES
        values, free = sample.values[:, j], np.sort(sample.free_values[:, j])
        found = weighted_quantiles(values, sample.weights, scores)
        control = weighted_quantiles(values, sample.approximate_weights, scores)
        # The error is taken out in ranks among the free points, so that no bound is crossed.
        ranks = ndtri((np.arange(len(free)) + 0.5) / len(free))
        corrected = np.interp(found, free, ranks) + scores - np.interp(control, free, ranks)
        inside = (free[0] < found) & (found < free[-1])
        table = np.sort(np.where(inside, np.interp(corrected, ranks, free), found))
        moments = self._moments(self.values[:, j], self.integrand.tail_indices[j])
        return TabulatedMarginal(*moments, scores, table)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        chosen = rng.choice(self.sample.points, count, p=self.sample.weights)
        return self.integrand.bent(self.sample.proposal.jittered(chosen, _JITTER, rng))


def sampled_rule(integrand: Integrand, modes: list[Mode], ridge_points: Floats) -> SampledRule:
    sample = _adapted(integrand, Proposal.covering(integrand, modes, ridge_points))
    far = integrand.outside(sample.points).max(axis=1) > REACH / 2
    if np.isinf(integrand.tail_indices).all() and sample.weights @ far > 0.05:
        raise integrand.improper(sample.points[np.argmax(sample.weights * far)])
    # Much of a moment that barely exists lies out of reach.
    missed = np.exp(-REACH * (integrand.tail_indices - integrand.orders).min())
    kept = sample.weights > 1e-30
    return SampledRule(
        integrand=integrand,
        points=integrand.bent(sample.points[kept]),
        weights=sample.weights[kept],
        evaluation=sample.evaluation.take(kept),
        log_integral=sample.log_integral,
        modes=integrand.bent(np.array([mode.x for mode in modes])),
        error=float(max(sample.error, missed)),
        converged=bool(sample.excess <= 1 and missed <= integrand.tolerance),
        spare_error=min(np.sqrt(sample.error**2 - sample.probe_error**2), MEAN_TOLERANCE),
        sample=sample,
    )


def _adapted(integrand: Integrand, proposal: Proposal) -> Sample:
    size, rng = integrand.size, np.random.default_rng(SEED)
    count: float = integrand.affordable(0.05, least=44 * size, most=max(1_024, 44 * size))
    comfortable = integrand.affordable(0.1, least=0, most=4_000)
    budget = integrand.affordable(30.0, least=1_000 * size, most=130_000)
    least = 0
    if integrand.points:
        (count, least, budget), comfortable = integrand.points, 0
    uniforms = evenly(size + 1, _FREE_POINTS, 1, rng)
    batches: list[Batch] = []
    while True:
        each = 2 ** round(np.log2(count / _COPIES))
        points = proposal.draw(evenly(size + 2, each, _COPIES, rng))
        evaluation = integrand.at(points.clip(*integrand.ends), probes=True)
        evaluation.log_density[(integrand.outside(points) > REACH).any(axis=1)] = -np.inf
        batches.append(Batch(proposal, points, evaluation))
        sample = Sample(integrand, [b for b in batches if b.proposal is proposal], uniforms)
        spent, used = sum(len(batch.points) for batch in batches), len(sample.points)
        # While points are cheap, aim at half the tolerances.
        excess = max(sample.excess * (2 if spent < comfortable else 1), np.sqrt(least / used))
        if not excess > 1 or spent + used / 4 > budget:  # An error of NaN is refused later.
            return sample
        lacking = used * (excess**2 - 1)
        # Past eight axes, even a good proposal loses about 4% more with each.
        enough = _EFFICIENT * proposal.unreserved * 0.96 ** max(size - 8, 0)
        uneven = effective_size(sample.ratios) < enough * used
        poor = uneven or (lacking > 6 * used and len(batches) < 3)
        worth_restarting = lacking > used * (1 + used / 4_000) and spent < budget / 2
        if worth_restarting and poor:
            points, (log_density, _, _), log_drawn = _pooled(batches[-6:])
            proposal = proposal.improved(points, log_density, log_density - log_drawn)
        elif worth_restarting:
            proposal = proposal.aimed(sample.points, sample.squared_errors)
        if proposal is sample.proposal:
            count = max(min(lacking, used, budget - spent), used / 3)
        else:
            count = max(len(batches[0].points), spent / 2)


def _pooled(batches: list[Batch]) -> tuple[Floats, Evaluation, Floats]:
    """Their points and evaluations, and the log density there of the mixture of their proposals."""
    points = np.vstack([batch.points for batch in batches])
    densities = {each: each.log_density(points) for each in {batch.proposal for batch in batches}}
    terms = [densities[b.proposal] + np.log(len(b.points) / len(points)) for b in batches]
    return points, joined([batch.evaluation for batch in batches]), np.logaddexp.reduce(terms)


def _controls(own: Floats, free: Floats, ratios: Floats) -> Floats:
    """Functions (K, C) of the sample's columns whose means are zero, as the free ones' show."""
    low, centre, high = np.quantile(free[:512], [0.1, 0.5, 0.9], axis=0)
    bounded = (np.tanh((x - centre) / (4 * (high - low) + 1e-300)) for x in (own, free))
    own, free = (np.hstack([u, u * u]) for u in bounded)
    standard = (own - free.mean(axis=0)) / (free.std(axis=0) + 1e-300)
    return np.column_stack([ratios - 1, ratios[:, None] * standard])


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
