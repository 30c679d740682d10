"""Adaptive importance sampling with scrambled Sobol points, for any number of hyperparameters.

Each round draws from the proposal, weights all the points so far against the mixture of all the
proposals (Cornuet, Marin, Mira and Robert, 2012), and fits the proposal again. The fitted
approximation also serves as a control variate: the points' error on it is known, and is taken
out. Independent scramblings give the error that remains.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, ndtri, softmax

from bayesreg.common.arrays import Floats, Integers
from bayesreg.exact.integration.integrand import REACH, Evaluation, Integrand, joined
from bayesreg.exact.integration.modes import Mode
from bayesreg.exact.integration.proposal import Proposal, effective_size, weighted_quantiles
from bayesreg.exact.integration.rule import MEAN_TOLERANCE, TOLERANCE, Rule

_SCRAMBLINGS = 8
_FREE_POINTS = 2**13  # Of the approximation. They cost no evaluations.
_MAX_COMPONENTS = 8
_JITTER = 0.15  # Of draws around the points, in sds.
_TABLE_SCORES = np.linspace(-3.6, 3.6, 73)
_BITS = 30


@dataclass(frozen=True, eq=False)
class Sample:
    """The points of all rounds, and the approximation that corrects their weights."""

    integrand: Integrand
    proposal: Proposal
    points: Floats
    evaluation: Evaluation
    log_drawn: Floats  # The log of the expected number of points in a unit volume.
    scramblings: Integers  # Which one each point belongs to.
    uniforms: Floats  # For the free points.

    @cached_property
    def log_ratios(self) -> Floats:
        return self.evaluation.log_density - self.log_drawn

    @cached_property
    def free_points(self) -> Floats:
        return self.proposal.draw_approximation(self.uniforms)

    @cached_property
    def _controls(self) -> Floats:
        """Functions of the points, (K, C), whose means under the approximation are zero."""
        centre, sd = self.free_points.mean(axis=0), self.free_points.std(axis=0)

        def powers(points: Floats) -> Floats:
            u = np.tanh((points - centre) / (3 * sd))  # Bounded, so that no one point dominates.
            return np.hstack([u, u * u, u * u * u, (u * u) ** 2])

        free = powers(self.free_points)
        return np.asarray((powers(self.points) - free.mean(axis=0)) / free.std(axis=0))

    @cached_property
    def _log_control_ratios(self) -> Floats:
        terms = self.proposal.log_components(self.points)
        return np.asarray(np.logaddexp.reduce(terms) - self.log_drawn)

    @cached_property
    def _log_correction(self) -> Floats:
        """The factors, exp(linear in the controls), under which the points integrate the
        approximation and its controls without error. Newton's method finds them."""
        controls, log_ratios = self._controls, self._log_control_ratios
        logs = np.zeros(len(controls))
        for _ in range(4):
            weights = softmax(log_ratios + logs)
            step = controls @ _solve(controls, weights, weights @ controls)
            logs -= step / max(np.abs(step).max(), 1)
        return np.asarray(logs - logsumexp(log_ratios + logs))

    @cached_property
    def weights(self) -> Floats:
        return np.asarray(softmax(self.log_ratios + self._log_correction))

    @cached_property
    def control_weights(self) -> Floats:
        """The weights that the points would have if the approximation were the density."""
        return np.asarray(np.exp(self._log_control_ratios + self._log_correction))

    @property
    def log_integral(self) -> float:
        return float(logsumexp(self.log_ratios + self._log_correction))

    @cached_property
    def errors(self) -> tuple[float, float]:
        """The largest standard error of any moment, and of the probes' means, in posterior sds."""
        _, means, variances = self.evaluation
        values, orders = self.integrand.values(self.points), self.integrand.orders
        of_values = self._influences(values, np.zeros_like(values))
        of_probes = self._influences(means, variances)
        influences = np.hstack([*of_probes, *of_values])
        centred = self._controls - self.control_weights @ self._controls
        moments = centred.T @ (self.control_weights[:, None] * influences)
        explained = centred @ _solve(centred, self.control_weights, moments)
        explained += self.control_weights @ influences
        terms = self.weights[:, None] * influences - self.control_weights[:, None] * explained
        totals = (self.scramblings == np.arange(_SCRAMBLINGS)[:, None]) @ terms
        errors = np.sqrt(_SCRAMBLINGS) * totals.std(axis=0, ddof=1)
        count = means.shape[1]
        probes_exist = np.repeat([orders.min() >= 1, orders.min() == 2], count)
        errors = np.where(np.r_[probes_exist, orders >= 1, orders == 2], errors, 0)
        return float(errors.max()), float(errors[:count].max(initial=0))

    def _influences(self, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
        """How each point moves the mean and the sd of some mixtures, in their sds."""
        away = means - self.weights @ means
        spreads = away**2 + variances
        variance = np.maximum(self.weights @ spreads, 1e-300)
        return away / np.sqrt(variance), (spreads - variance) / (2 * variance)

    @property
    def believable(self) -> bool:
        """Whether the errors can be believed: no few points hold much of the weight."""
        ratios = softmax(self.log_ratios)
        if (count := effective_size(ratios)) < 100:
            return False
        return bool(ratios.max() < max(5 / count, 0.002) or _pareto_k(ratios) < 0.7)

    def within(self, share: float) -> bool:
        """Whether the errors are within this share of their tolerances."""
        error, mean_error = self.errors
        small = error <= share * TOLERANCE and mean_error <= share * MEAN_TOLERANCE
        return small and self.believable

    def next_proposal(self) -> Proposal:
        ratios, proposal = softmax(self.log_ratios), self.proposal
        # While a few points hold all the weight, fit to a flatter density.
        while effective_size(ratios) < min(20 + 2 * proposal.size, np.count_nonzero(ratios) / 4):
            ratios = ratios**0.8 / np.sum(ratios**0.8)
        proposal = proposal.refitted(self.points, ratios)
        count = len(proposal.components)
        log_density = self.evaluation.log_density - logsumexp(self.log_ratios)
        divergence = ratios @ (
            log_density - np.logaddexp.reduce(proposal.log_components(self.points))
        )
        enough = effective_size(ratios) > 10 * proposal.size * (count + 1)
        if divergence > 0.05 and enough and count < _MAX_COMPONENTS:
            proposal = proposal.extended(self.points, ratios, log_density)
        for _ in range(3 if len(proposal.components) > 1 else 0):
            proposal = proposal.refitted(self.points, ratios)
        return proposal


@dataclass(frozen=True, eq=False)
class SampledRule(Rule):
    sample: Sample

    deterministic = False

    @cached_property
    def _free_values(self) -> Floats:
        integrand, points = self.integrand, self.sample.free_points
        return integrand.values(points[(integrand.outside(points) <= REACH).all(axis=1)])

    def _quantile_table(self, j: int) -> tuple[Floats, Floats]:
        """The levels are shifted by the points' error on the approximation's quantiles."""
        values, scores = self.values[:, j], _TABLE_SCORES
        free = np.sort(self._free_values[:, j])
        found = weighted_quantiles(values, self.weights, scores)
        control = weighted_quantiles(values, self.sample.control_weights, scores)
        # The shift is made between ranks among the free points, so that no bound is crossed.
        ranks = ndtri((np.arange(len(free)) + 0.5) / len(free))
        shifted = np.interp(found, free, ranks) + scores - np.interp(control, free, ranks)
        inside = (free[0] < found) & (found < free[-1])
        return scores, np.sort(np.where(inside, np.interp(shifted, ranks, free), found))

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        chosen = rng.choice(len(self.weights), count, p=self.weights)
        return self.sample.proposal.jittered(self.points[chosen], _JITTER, rng)


def sampled_rule(integrand: Integrand, modes: list[Mode]) -> SampledRule:
    size, rng = integrand.size, np.random.default_rng(0)
    comfortable = integrand.affordable(0.15, least=0, most=8_000)
    budget = integrand.affordable(30.0, least=300 * size, most=130_000)
    count = integrand.affordable(0.02, least=48 * size, most=max(1_024, 48 * size))
    uniforms = _sobol(size + 1, _FREE_POINTS, 1, rng)

    proposal = Proposal.at_modes(integrand, modes)
    rounds: list[tuple[int, Proposal]] = []
    points, scramblings, log_drawn = np.empty((0, size)), np.empty(0, int), np.empty(0)
    evaluations = []
    while True:
        each = 2 ** round(np.log2(count / _SCRAMBLINGS))
        fresh = proposal.draw(_sobol(size + 2, each, _SCRAMBLINGS, rng))
        reached = np.flatnonzero((integrand.outside(fresh) <= REACH).all(axis=1))
        evaluation = integrand.at(fresh[reached], probes=True)
        usable = np.isfinite(evaluation.log_density)
        evaluations.append(evaluation.take(usable))
        fresh = fresh[reached[usable]]
        earlier = [np.log(drawn) + old.log_density(fresh) for drawn, old in rounds]
        log_drawn = np.append(
            log_drawn, np.logaddexp.reduce([np.full(len(fresh), -np.inf), *earlier])
        )
        rounds.append((each * _SCRAMBLINGS, proposal))
        points = np.vstack([points, fresh])
        scramblings = np.append(scramblings, reached[usable] // each)
        log_drawn = np.logaddexp(log_drawn, np.log(rounds[-1][0]) + proposal.log_density(points))
        sample = Sample(
            integrand, proposal, points, joined(evaluations), log_drawn, scramblings, uniforms
        )
        spent = sum(drawn for drawn, _ in rounds)
        count = max(count, spent // 2)
        if sample.within(0.5 if spent < comfortable else 1.0) or spent + count > budget:
            break
        proposal = sample.next_proposal()

    far = integrand.outside(points).max(axis=1) > REACH / 2
    if np.isinf(integrand.tail_indices).all() and sample.weights @ far > 0.05:
        raise integrand.improper(points[np.argmax(sample.weights * far)])
    # A moment that barely exists lies largely out of reach.
    missed = np.exp(-REACH * (integrand.tail_indices - integrand.orders).min())
    error, mean_error = sample.errors
    heights = sample.evaluation.log_density
    order = np.argsort(heights)
    edge = heights <= heights[order][np.searchsorted(np.cumsum(sample.weights[order]), 1e-3)]
    return SampledRule(
        integrand,
        points,
        np.maximum(sample.weights, 1e-300),
        sample.evaluation,
        log_integral=sample.log_integral,
        modes=np.array([mode.x for mode in modes]),
        edge=edge,
        error=float(max(error, missed)),
        mean_error=mean_error,
        converged=sample.within(1.0) and bool(missed <= TOLERANCE),
        sample=sample,
    )


def _sobol(size: int, count: int, scramblings: int, rng: np.random.Generator) -> Floats:
    """Uniform numbers (scramblings × count, size): one Sobol net, under random digital shifts."""
    from scipy.stats import qmc

    net = (qmc.Sobol(size, bits=_BITS, rng=rng).random(count) * 2**_BITS).astype(int)
    shifts = rng.integers(2**_BITS, size=(scramblings, 1, size))
    return np.asarray(((net ^ shifts).reshape(-1, size) + 0.5) / 2**_BITS)


def _solve(controls: Floats, weights: Floats, moments: Floats) -> Floats:
    """Solve with the controls' weighted covariance. The ridge only weakens the correction."""
    centred = controls - weights @ controls
    covariance = (centred.T * weights) @ centred + 1e-3 * np.eye(controls.shape[1])
    return np.asarray(np.linalg.solve(covariance, moments))


def _pareto_k(ratios: Floats) -> float:
    """The shape of a generalised Pareto fit to the largest ratios (Zhang and Stephens, 2009)."""
    count = int(min(len(ratios) / 5, 3 * np.sqrt(len(ratios))))
    cutoff, *largest = np.sort(ratios)[-count - 1 :]
    excess = np.array(largest) - cutoff
    grid = 1 / excess[-1] + (1 - np.sqrt(40 / (np.arange(40) + 0.5))) / (3 * excess[count // 4])
    shapes = np.log1p(-np.outer(grid, excess)).mean(axis=1)
    profile = count * (np.log(-grid / shapes) - shapes - 1)
    return float(np.log1p(-(softmax(profile) @ grid) * excess).mean())
