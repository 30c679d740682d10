"""Balanced nested designs, whose posterior over the scales has a closed form.

The sums of squares of the strata are independent, and that of stratum s is λₛ χ² with
λₛ = σ² + Σ_{r ≤ s} (rows in a level of r) τᵣ². The grand mean has a flat prior. Brute force on a
dense grid then gives a reference that shares nothing with the integrator.
"""

from dataclasses import dataclass

import numpy as np
from scipy.integrate import cumulative_simpson

from bayesreg.exact.integration.integrand import Evaluation, Integrand

LEVELS = (0.025, 0.25, 0.5, 0.75, 0.975)


def half_normal(scale):
    return lambda x: np.log(2 / np.pi) / 2 + x - np.log(scale) - np.exp(2 * x) / (2 * scale**2)


def half_cauchy(scale):
    return lambda x: np.log(2 / np.pi) + x - np.log(scale) - np.log1p(np.exp(2 * x) / scale**2)


def gamma_precision(shape, rate):
    """Not normalised."""
    return lambda x: -2 * shape * x - rate * np.exp(-2 * x)


@dataclass
class Nested:
    """Each field has an entry for σ, and then one for each grouping from the innermost out."""

    rows: tuple  # In one level.
    dfs: tuple
    squares: tuple
    priors: tuple  # Log densities of the log scales.
    tail_indices: tuple | None = None

    @classmethod
    def simulated(cls, counts, sds, priors, seed=0, tail_indices=None):
        """`counts` has the rows in an innermost level, then the levels within each next one."""
        rows = np.cumprod([1, *counts[:-1]])
        levels = np.prod(counts) // rows
        dfs = levels - np.append(levels[1:], 1)
        chi_squares = 2 * np.random.default_rng(seed).gamma(dfs / 2)
        squares = np.cumsum(rows * np.square(sds)) * chi_squares
        return cls(tuple(rows), tuple(dfs), tuple(squares), priors, tail_indices)

    def log_density(self, *x):
        total, variance = 0.0, 0.0
        for j, log_scale in enumerate(x):
            variance = variance + self.rows[j] * np.exp(2 * log_scale)
            total = total - (self.dfs[j] * np.log(variance) + self.squares[j] / variance) / 2
            total = total + self.priors[j](log_scale)
        return total

    def probes(self, *x):
        """The means and variances of two levels' effects in each grouping, given the rest."""
        means, variances, below = [], [], np.exp(2 * x[0])
        for j in range(1, len(x)):
            own = self.rows[j] * np.exp(2 * x[j])
            share = own / (own + below)
            typical = np.sqrt(self.squares[j] / self.dfs[j] / self.rows[j])
            means += [0.5 * typical * share, -2 * typical * share]
            variances += 2 * [share * below / self.rows[j]]
            below = below + own
        return means, variances

    def integrand(self, cost=2e-5):
        return side_by_side([self], cost)

    def brute_force(self, ranges, count):
        """Everything that a rule reports, from `count` nodes over each range of a log scale."""
        axes = [np.linspace(*ends, count) for ends in ranges]
        x = np.meshgrid(*axes, indexing="ij", sparse=True)
        heights = self.log_density(*x)
        weights = np.exp(heights - heights.max())
        volume = np.prod([axis[1] - axis[0] for axis in axes])
        log_integral = heights.max() + np.log(weights.sum() * volume)
        weights /= weights.sum()
        scales = []
        for j, axis in enumerate(axes):
            shares = weights.sum(axis=tuple(k for k in range(len(axes)) if k != j))
            mean = shares @ np.exp(axis)
            sd = np.sqrt(shares @ (np.exp(axis) - mean) ** 2)
            scales.append([mean, sd, *np.exp(_quantiles(axis, shares))])
        probes = []
        for means, variances in zip(*self.probes(*x), strict=True):
            mean = np.sum(weights * means)
            probes.append([mean, np.sqrt(np.sum(weights * ((means - mean) ** 2 + variances)))])
        return Reference(log_integral, np.array(scales), np.array(probes))

    def reference(self, count=None):
        """Brute force over the ranges that a coarser grid shows to hold all the mass."""
        size = len(self.rows)
        count = count or {2: 1200, 3: 160}[size]
        ranges = [(-30.0, 20.0)] * size
        for _ in range(3):
            axes = [np.linspace(*ends, count // 2) for ends in ranges]
            heights = self.log_density(*np.meshgrid(*axes, indexing="ij", sparse=True))
            kept = np.nonzero(heights > heights.max() - 30)
            ranges = [
                (axis[k.min()] - 2 * (axis[1] - axis[0]), axis[k.max()] + 2 * (axis[1] - axis[0]))
                for axis, k in zip(axes, kept, strict=True)
            ]
        return self.brute_force(ranges, count)


def _quantiles(axis, shares):
    from scipy.interpolate import CubicSpline

    fine = np.linspace(axis[0], axis[-1], 40 * len(axis))
    density = CubicSpline(axis, np.log(np.maximum(shares, 1e-200)))(fine).clip(max=0)
    below = cumulative_simpson(np.exp(density), x=fine, initial=0)
    return np.interp(LEVELS, below / below[-1], fine)


@dataclass
class Reference:
    log_integral: float
    scales: np.ndarray  # A row for each: the mean, the sd, and the quantiles at LEVELS.
    probes: np.ndarray  # A row for each: the mean and the sd.

    @classmethod
    def of(cls, rule):
        marginals = [rule.marginal(j) for j in range(rule.points.shape[1])]
        scales = [[*each.mean, *each.sd, *each.quantiles(LEVELS)[:, 0]] for each in marginals]
        _, means, variances = rule.integrand.evaluate(rule.points, True)
        mean = rule.weights @ means
        sd = np.sqrt(rule.weights @ ((means - mean) ** 2 + variances))
        return cls(rule.log_integral, np.array(scales), np.column_stack([mean, sd]))

    @classmethod
    def side_by_side(cls, parts):
        scales, probes = np.vstack([p.scales for p in parts]), np.vstack([p.probes for p in parts])
        return cls(sum(part.log_integral for part in parts), scales, probes)

    def errors(self, rule):
        """The rule's largest errors, in posterior sds but for the log integral's."""
        found = Reference.of(rule)
        scales = np.abs(found.scales - self.scales) / self.scales[:, [1]]
        probes = np.abs(found.probes - self.probes) / self.probes[:, [1]]
        return {
            "moments": np.maximum(scales[:, :2].max(), probes.max()),
            "means": probes[:, 0].max(),
            "quantiles": scales[:, 2:].max(),
            "log_integral": abs(found.log_integral - self.log_integral),
        }


def side_by_side(designs, cost=2e-5):
    """Independent designs as one integrand, which can have any number of scales."""
    ends = np.cumsum([len(design.rows) for design in designs])

    def evaluate(points, with_probes):
        parts = list(zip(designs, np.split(points.T, ends[:-1]), strict=True))
        log_density = sum(design.log_density(*x) for design, x in parts)
        probes = [design.probes(*x) for design, x in parts if with_probes]
        means, variances = (
            np.reshape([row for each in probes for row in each[kind]], (-1, len(points))).T
            for kind in (0, 1)
        )
        return Evaluation(log_density, means, variances)

    totals = [np.log(sum(d.squares) / sum(d.dfs)) / 2 for d in designs for _ in d.rows]
    indices = [d.tail_indices or [np.inf] * len(d.rows) for d in designs]
    start = np.array(totals) - 0.5
    return Integrand(
        evaluate,
        values=np.exp,
        separable=True,
        start=start,
        low=start - 20,
        high=start + 5,
        is_scale=np.ones(ends[-1], bool),
        tail_indices=np.concatenate(indices),
        cost=cost,
    )


def conflict(seed):
    """One grouping whose prior is far tighter than the rows allow. Most have two modes."""
    rng = np.random.default_rng(seed)
    counts = rng.choice([3, 5, 10, 30]), rng.choice([5, 10, 20, 50, 200])
    between = np.exp(rng.uniform(np.log(5), np.log(200)))
    # Near this scale the two explanations, all noise and all groups, are about equally good.
    balanced = between / (counts[0] * np.log(between) * np.sqrt(counts[1]))
    priors = half_normal(5 * between), half_normal(balanced * np.exp(rng.uniform(-0.7, 0.7)))
    return Nested.simulated(counts, (1, between), priors, seed)
