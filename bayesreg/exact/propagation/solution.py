"""The whole posterior as draws: θ is integrated over the weighted draws of w at each value."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp, softmax

from bayesreg.common.arrays import Floats
from bayesreg.common.progress import bar
from bayesreg.common.validation import check_count
from bayesreg.exact.integration.integrand import Integrand, influences, joined
from bayesreg.exact.integration.modes import Mode
from bayesreg.exact.integration.proposal import effective_size
from bayesreg.exact.integration.rule import HyperparameterMarginal, Rule
from bayesreg.exact.integration.sampling import pareto_k, sampled_rule
from bayesreg.exact.propagation.approximation import Approximation, first_peak
from bayesreg.exact.propagation.outliers import covering
from bayesreg.exact.propagation.pool import Pool
from bayesreg.exact.propagation.sites import Propagation
from bayesreg.exact.propagation.tails import counted_indices, tail_indices
from bayesreg.exact.propagation.target import Target, distinct
from bayesreg.exact.propagation.weighting import Weighting
from bayesreg.exact.summary.summary import Summary
from bayesreg.exact.theta.tails import Tails
from bayesreg.specification.likelihoods import StudentT
from bayesreg.specification.resolved import ResolvedModel, refuse_many_hyperparameters

AIM = 0.015  # The standard error of the means and sds at which to stop, in posterior sds.
MAX_COEFFICIENTS = 20_000
_POINTS = 512
_COSTLY = 0.015  # Seconds. Such a factorisation is made at a quarter as many points.
_DRAWS = 12_288  # At that aim. Half as many would put a 95% interval's ends within 0.1 sd.
_MOST_NUMBERS = 60_000_000  # In the draws that are returned. Twice as many may be weighted.
_SECONDS = 20  # The work after which an integral that has not settled is given up.


@dataclass(frozen=True, eq=False)
class WeightedSolution:
    """p(w, θ | t), as draws of equal weight in a random order."""

    draws: Mapping[str, Floats]
    hyperparameters: Mapping[str, HyperparameterMarginal]
    log_integral: float
    error: float  # The largest standard error of a mean or an sd, in posterior sds.
    converged: bool
    target: Target
    approximation: Approximation


def propagate(
    summary: Summary, resolved: ResolvedModel, *, seed: int = 0, aim: float = AIM
) -> WeightedSolution:
    """The posterior of a model that is not Gaussian, from a summary that keeps its rows."""
    remedy = "Fit a sample of the groups, or use sample."
    check_count(summary.width, MAX_COEFFICIENTS, "coefficients for a non-Gaussian fit", remedy)
    refuse_many_hyperparameters(resolved.theta.names)
    target, rng = Target(distinct(summary.as_cells().rows), resolved), np.random.default_rng(seed)
    Tails(summary, resolved)  # It refuses flat priors on columns that the rows cannot tell apart.
    indices, propagation = counted_indices(target.rows, resolved), Propagation(summary, target)
    width = max(summary.width, 1)  # Ratings may have cutpoints alone.
    draws = int(min(_DRAWS * (AIM / aim) ** 2, _MOST_NUMBERS / width))
    seconds = _SECONDS * (AIM / aim) ** 2
    with propagation.solver.threads(), bar("Weighting draws") as advance, np.errstate(all="ignore"):
        mode, sites = first_peak(propagation, advance)
        if isinstance(resolved.likelihood, StudentT) and len(target.rows):
            approximation, modes = covering(propagation, mode, sites, advance)
        else:
            approximation, modes = Approximation.of(propagation, mode, sites), [mode]
        indices = tail_indices(indices, propagation, approximation)
        weighting = Weighting.tuned(target, approximation, rng)
        # The draws are spread over as many values of θ as are cheap, or as its size needs.
        size, cost = resolved.theta.size, propagation.solver.cost
        needed = _POINTS * min(size, 3) / (1 if cost < _COSTLY else 4)
        spread = np.clip(0.5 / cost, needed, 4 * _POINTS)
        count = max(round(draws / (spread if size else 48)), 2)
        # Beside a costly factorisation, more draws are nearly free.
        free = min(cost / weighting.seconds / 3, 32 * (AIM / aim) ** 2)
        points = draws // count
        count = max(count, int(min(free, _MOST_NUMBERS / (points * width))))
        pool = Pool(weighting, count, rng, advance)
        most = min(2 * _MOST_NUMBERS / (pool.count * width), seconds / pool.seconds)
        most = np.clip(most, (2 if cost < _COSTLY else 6) * points, 32 * points)
        plan = _Plan(points, int(most), aim, draws)
        return _over_theta(pool, plan, modes, indices) if size else _at_theta(pool, plan)


@dataclass(frozen=True)
class _Plan:
    least_points: int
    most_points: int
    aim: float
    draws: int


def _over_theta(pool: Pool, plan: _Plan, modes: list[Mode], indices: Floats) -> WeightedSolution:
    theta, mode = pool.weighting.target.resolved.theta, modes[0]
    funnelled = pool.weighting.approximation.funnelled
    heavy = indices <= 4  # The error of such a scale's sd has no variance, so its log stands in.
    integrand = Integrand(
        evaluate=pool.evaluate,
        values=lambda y: np.where(heavy, y, theta.values(funnelled(y)[0])),
        separable=False,
        start=mode.x,
        low=mode.x - 5,
        high=mode.x + 5,
        is_scale=np.array([name in theta.scale_priors for name in theta.names]),
        tail_indices=np.full(theta.size, np.inf),
        cost=pool.seconds,
        points=(min(_POINTS, plan.least_points), plan.least_points, plan.most_points),
        tolerance=plan.aim,
    )
    if pool.weighting.approximation.solver.cost >= _COSTLY:
        # Over thousands of levels the approximation's heights fall short, and would widen the
        # proposal. These points have enough draws each to tell by how much.
        shortfall = integrand.log_density(mode.x[None])[0] - mode.height
        modes = [replace(each, height=each.height + shortfall) for each in modes]
    rule = sampled_rule(integrand, modes, np.empty((0, theta.size)))
    found = _solution(pool, plan, rule if rule.sample.believable else replace(rule, error=np.inf))
    marginals = {name: rule.marginal(j) for j, name in enumerate(theta.names)}
    for j in np.flatnonzero(heavy):  # From the log back to the scale.
        name, index = theta.names[j], indices[j]
        mean = np.array([found.draws[name].mean() if index > 1 else np.inf])
        sd = np.array([found.draws[name].std() if index > 2 else np.inf])
        table = np.exp(marginals[name].table)
        marginals[name] = replace(marginals[name], mean=mean, sd=sd, table=table, tail_index=index)
    return replace(found, hyperparameters=marginals)


def _at_theta(pool: Pool, plan: _Plan) -> WeightedSolution:
    """With nothing else to learn, each evaluation is a repeat, and their spread gives the error."""
    evaluations = [pool.evaluate(np.empty((plan.least_points, 0)))]
    while True:
        heights, means, variances = joined(evaluations)
        weights = softmax(heights)
        moves = np.hstack(influences(weights, means, variances))
        error = float(np.sqrt(weights**2 @ moves**2).max())
        effective = effective_size(softmax(np.ravel([each.log_weights for each in pool.found])))
        converged = error <= plan.aim / 1.5 and effective >= plan.draws / 2
        if converged or len(heights) >= plan.most_points:
            break
        evaluations.append(pool.evaluate(np.empty((len(heights) // 2, 0))))
    points, log_integral = np.empty((len(heights), 0)), logsumexp(heights, b=1 / len(heights))
    rule = replace(Rule.at(points[0], float(log_integral)), points=points, weights=weights)
    return _solution(pool, plan, replace(rule, error=error, converged=converged))


def _solution(pool: Pool, plan: _Plan, rule: Rule) -> WeightedSolution:
    draws, shares = pool.resampled(rule.points, rule.weights, plan.draws)
    remainders = len(draws["w"]) * shares % 1  # Only these were left to chance.
    added = np.sqrt(np.sum(remainders * (1 - remainders))) / len(draws["w"])
    error = max(float(np.hypot(rule.error, added)), effective_size(shares) ** -0.5)
    if not (rule.converged or pareto_k(shares) < 0.7):
        error = np.inf  # The largest weights are yet to be seen, so no estimate can be believed.
    settled = rule.converged or error <= plan.aim
    target, approximation = pool.weighting.target, pool.weighting.approximation
    return WeightedSolution(draws, {}, rule.log_integral, error, settled, target, approximation)
