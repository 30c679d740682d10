"""Adaptive importance sampling with shifted lattices of points, for any number of hyperparameters.

Batches are added until the estimated error is small. While the proposal fits badly, it is fitted
again to the recent batches (Cornuet, Marin, Mira and Robert, 2012). Once it fits well, it may still
be aimed at the source of the error. Points that shaped the last proposal are left out of the
answer, which they would bias.
"""

from dataclasses import dataclass

import numpy as np

from bayesreg.common.arrays import Flags, Floats
from bayesreg.exact.integration.integrand import REACH, Integrand
from bayesreg.exact.integration.modes import Mode
from bayesreg.exact.integration.proposal import Proposal
from bayesreg.exact.integration.rule import MEAN_TOLERANCE, IntegrandRule
from bayesreg.exact.integration.sample import Batch, Sample, evenly

SEED = 0
_FREE_POINTS = 2**13  # Of the approximation. They cost no evaluations.
_JITTER = 0.15  # Of draws around the points, in sds.
_EFFICIENT = 0.55  # The long tails of a good proposal can take a third of its points.


@dataclass(frozen=True, eq=False, kw_only=True)
class SampledRule(IntegrandRule):
    sample: Sample

    deterministic = False

    def _quantile_table(self, j: int) -> tuple[Floats, Floats]:
        return self.sample.quantile_table(j)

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
    error, mean_error = sample.errors
    kept = sample.weights > 1e-30
    return SampledRule(
        integrand=integrand,
        points=integrand.bent(sample.points[kept]),
        weights=sample.weights[kept],
        evaluation=sample.evaluation.take(kept),
        log_integral=sample.log_integral,
        modes=integrand.bent(np.array([mode.x for mode in modes])),
        edge=_lowest(sample.evaluation.log_density[kept], sample.weights[kept]),
        error=float(max(error, missed)),
        mean_error=mean_error,
        converged=bool(_excess(sample) <= 1 and missed <= integrand.tolerance),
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
        batches.append(Batch.drawn(integrand, proposal, count, rng))
        sample = Sample(integrand, [b for b in batches if b.proposal is proposal], uniforms)
        spent, used = sum(len(batch.points) for batch in batches), len(sample.points)
        # While points are cheap, aim at half the tolerances.
        excess = max(_excess(sample) * (2 if spent < comfortable else 1), np.sqrt(least / used))
        if not excess > 1 or spent + used / 4 > budget:  # An error of NaN is refused later.
            return sample
        lacking = used * (excess**2 - 1)
        # Past eight axes, even a good proposal loses about 3% more with each.
        uneven = sample.efficiency < _EFFICIENT * proposal.unreserved * 0.97 ** max(size - 8, 0)
        poor = uneven or (lacking > 6 * used and len(batches) < 3)
        worth_restarting = lacking > used * (1 + used / 4_000) and spent < budget / 2
        if worth_restarting and poor:
            recent = Sample(integrand, batches[-6:], uniforms)
            proposal = proposal.improved(
                recent.points, recent.evaluation.log_density, recent.log_ratios
            )
        elif worth_restarting:
            proposal = proposal.aimed(sample.points, sample.squared_errors)
        if proposal is sample.proposal:
            count = max(min(lacking, used, budget - spent), used / 3)
        else:
            count = max(len(batches[0].points), spent / 2)


def _excess(sample: Sample) -> float:
    """The larger of the two errors, as a multiple of its tolerance."""
    error, mean_error = sample.errors
    tolerance = sample.integrand.tolerance
    excess = max(error / tolerance, mean_error / max(MEAN_TOLERANCE, tolerance / 2))
    return excess if sample.believable else max(excess, 3.0)


def _lowest(heights: Floats, weights: Floats) -> Flags:
    """The points of lowest density, which hold a thousandth of the weight between them."""
    order = np.argsort(heights)
    return np.asarray(heights <= heights[order][np.searchsorted(np.cumsum(weights[order]), 1e-3)])
