"""The posterior of y ~ x or y ~ x + (1 | g), summed over a grid with SciPy's densities."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

import bayesreg as br

COEFFICIENT_SD, SCALE = 3.0, 2.0  # Of the Normal and HalfNormal priors.
GROUP_SD = "sd(Intercept | g)"
COLUMNS = ["mean", "sd", "lower", "upper"]


def model(grouped, **arguments):
    """The model whose priors `posterior` assumes. A third parameter's must be HalfNormal(SCALE)."""
    prior = dict.fromkeys(["Intercept", "x"], br.Normal(sd=COEFFICIENT_SD))
    if grouped:
        prior["(1 | g)"] = br.Normal(sd=br.HalfNormal(SCALE))
    return br.Model("y ~ x + (1 | g)" if grouped else "y ~ x", prior=prior, **arguments)


@dataclass
class Truth:
    summary: pd.DataFrame
    log_evidence: float
    # The standard error of each number from independent draws, over that of a mean.
    difficulty: pd.DataFrame | None = None

    def errors(self, fit):
        """Those of a fit's summary in true sds, for the coefficients, scales and levels."""
        found = fit.summary().loc[self.summary.index, COLUMNS]
        return (found - self.summary).div(self.summary["sd"], axis=0)


def posterior(data, log_density, intercepts, slopes, third=None, grouped=False):
    """`log_density(row, η, value)` broadcasts, and the grids are evenly spaced.

    `third` is the name of a positive parameter and its grid, evenly spaced in the log.
    """
    name, values = third or (None, np.ones(1))
    step = intercepts[1] - intercepts[0]
    log_cell = np.log(step * (slopes[1] - slopes[0]))
    prior = sum(stats.norm.logpdf(x, 0, COEFFICIENT_SD) for x in np.ix_(intercepts, slopes))
    prior = prior[..., None] + log_cell + (_log_scale_prior(values) if third else 0)
    margin = int(14 / step) if grouped else 0  # The levels' own intercepts reach further.
    own = intercepts[0] + step * np.arange(-margin, len(intercepts) + margin)

    def log_likelihood(rows):
        each = (own[:, None, None] + slopes[:, None] * row.x for row in rows.itertuples())
        return sum(map(log_density, rows.itertuples(), each, [values] * len(rows)))

    axes = {"Intercept": intercepts, "x": slopes, name: values}
    if not grouped:
        return summed(prior + log_likelihood(data), axes)
    sds = np.geomspace(0.002, 5 * SCALE, 48)
    kernel = special.softmax(-(((own - intercepts[:, None]) / sds[:, None, None]) ** 2) / 2, axis=2)
    total, levels = prior + _log_scale_prior(sds)[:, None, None, None], {}
    for level, rows in data.groupby("g"):
        logs = log_likelihood(rows)
        levels[f"(1 | g)[{level}]"] = np.exp(logs - logs.max())
        total = total + logs.max() + np.log(_convolved(kernel, levels[f"(1 | g)[{level}]"]))
    weights, effects = special.softmax(total), {}
    places = np.arange(len(own)) - np.arange(len(intercepts))[:, None] + len(intercepts) - 1
    grid = step * (np.arange(places.max() + 1) - places[0, margin])
    for label, likelihood in levels.items():
        others = (weights / _convolved(kernel, likelihood)).reshape(*kernel.shape[:2], -1)
        joint = (kernel * (others @ likelihood.reshape(len(own), -1).T)).sum(axis=0)
        effects[label] = _described(grid, np.bincount(places.ravel(), joint.ravel()))
    return summed(total, {GROUP_SD: sds, **axes}, effects)


def _convolved(kernel, likelihood):
    return np.tensordot(kernel, likelihood, 1) + 1e-300


def _log_scale_prior(values):
    return stats.halfnorm.logpdf(values, scale=SCALE) + np.log(
        values * np.log(values[1] / values[0])
    )


def summed(log_joint, axes, rows=()):
    """The posterior from the log of each cell's mass. `axes` has the grids by name."""
    rows = dict(rows)
    weights = special.softmax(log_joint)
    for axis, (name, grid) in enumerate(axes.items()):
        if name:
            masses = np.moveaxis(weights, axis, 0).reshape(len(grid), -1).sum(axis=1)
            assert masses[-1] < 1e-4 and masses[0] < 2e-3, f"The grid of {name} is too narrow."
            rows[name] = _described(grid, masses)
    summary, difficulty = (
        pd.DataFrame({name: each[k] for name, each in rows.items()}, COLUMNS).T for k in (0, 1)
    )
    return Truth(summary, special.logsumexp(log_joint), difficulty)


def _described(grid, masses):
    """The quantiles come from a finer grid, on which the log density is interpolated."""
    mean, places = masses @ grid, np.arange(len(grid))
    fine = np.linspace(0, places[-1], 40 * len(grid))
    density = np.exp(np.interp(fine, places, np.log(masses + 1e-300)))
    ends = np.interp([0.025, 0.975], (density.cumsum() - density / 2) / density.sum(), fine)
    sd = np.sqrt(masses @ (grid - mean) ** 2)
    heights = np.interp(ends, places, masses / np.gradient(grid))
    of_ends = np.sqrt(0.025 * 0.975) / (heights * sd)
    return [mean, sd, *np.interp(ends, places, grid)], [1, 1, *of_ends]
