"""Draws against the exact posterior, in units of Monte Carlo error.

Every test asks whether the average of some g(draw) is its exact expectation. Its error is
sd(g)/√ESS, with the larger of the draws' sd and the exact one: a skewed g makes the first too
small when the chains happen to miss its tail, and the second when they happen to hit it. The exact
side's error from integrating over θ is added in quadrature.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtrit

from bayesreg.common.arrays import Floats
from bayesreg.posterior.exact import ExactPosterior
from bayesreg.specification.simulate import sigma_of
from bayesreg.verification.quantities import (
    LinearQuantities,
    ProbeRows,
    Quantities,
    applied,
    hyperparameter_quantities,
    linear_quantities,
    stretchings,
)

LEVEL = 0.001  # The chance that correct draws fail any test at all.
COLUMNS = ["quantity", "statistic", "exact", "sampled", "mcse", "ess", "z", "limit"]

# A statistic of two quantities is one of these, followed by the hyperparameter's name.
DEPENDENCE, SPREAD_DEPENDENCE = "dependence on ", "dependence of spread on "

_PAIRS = 600  # The most pairs of a linear quantity and a hyperparameter that are tested.

# Each is named, and bounded by two exact quantiles.
_REGIONS = {
    "share below the 5% point": (0, 0.05),
    "share below the median": (0, 0.5),
    "share above the 95% point": (0.95, 1),
    "share in the central 50%": (0.25, 0.75),
    "share in the central 80%": (0.1, 0.9),
}


@dataclass(frozen=True, eq=False)
class DrawComparison:
    """The tests, with `COLUMNS`, and what they could and could not see."""

    table: pd.DataFrame
    resolution: float  # The shift of any one quantity, in its sds, that reaches a test's limit.
    blurred: list[str]  # Quantities left out, because rounding is as wide as their posterior.
    unknowns: list[str]  # The quantities that are a coefficient or a hyperparameter.

    @property
    def worst(self) -> pd.Series:
        """The clearest failure: if one failed, an unknown's mean or sd, which is easy to read."""
        table = self.table
        excess = table["z"].abs() / table["limit"]
        moment = (excess > 1) & table["statistic"].isin(["mean", "sd"])
        choices = (moment & table["quantity"].isin(self.unknowns), moment, excess >= 0)
        return table.loc[excess[next(c for c in choices if c.any())].idxmax()]

    @property
    def passed(self) -> bool:
        return bool((self.table["z"].abs() <= self.table["limit"]).all())


def compare(
    fit: ExactPosterior, sampled: Mapping[str, Floats], probes: ProbeRows
) -> DrawComparison:
    """Test finite draws (chain, draw, ...) of w, and of θ's entries by their names in a summary."""
    linear, blurred = linear_quantities(fit, sampled["w"], probes)
    theta, error = hyperparameter_quantities(fit, sampled), fit.solution.rule.error
    with np.errstate(all="ignore"):  # Moments that do not exist overflow, and are not used.
        tests = [*_marginals(linear, error), *_marginals(theta, error)]
        tests += _dependence(fit, linear, theta)
        tests += _predictions(fit, sampled, probes, linear.names)
    table = pd.concat(tests, ignore_index=True)
    # An estimated error is itself noisy: summing autocorrelations leaves about ESS/8 degrees of
    # freedom.
    table["limit"] = -stdtrit(table["ess"] / 8, LEVEL / 2 / max(len(table), 1))
    resolution = _resolution(table, [*linear.names, *theta.names])
    return DrawComparison(table[COLUMNS], resolution, blurred, [*fit.names, *theta.names])


def _tested(
    names: list[str],
    statistic: str,
    series: Floats,
    exact: Floats | float,
    error: float,
    sd: Floats | float = 0,
) -> pd.DataFrame:
    """Test that each of K series (K, chain, draw) averages `exact`, which is good to `error` sds.

    Its exact sd may be known.
    """
    from arviz_stats.base import array_stats

    sampled, spread = series.mean(axis=(1, 2)), series.std(axis=(1, 2))
    standard = (series - sampled[:, None, None]) / np.where(spread, spread, 1)[:, None, None]
    count = series.shape[1] * series.shape[2]
    # Antithetic chains can beat independent draws, but estimates of that are too noisy to use.
    ess = np.fmin(array_stats.ess(standard, method="mean"), count) if names else np.empty(0)
    mcse = np.maximum(spread, sd) * np.sqrt(1 / ess + error**2) + 1e-12
    columns = {"exact": exact, "sampled": sampled, "mcse": mcse, "ess": ess}
    z = np.nan_to_num((sampled - exact) / mcse, nan=np.inf, posinf=np.inf, neginf=-np.inf)
    return pd.DataFrame({"quantity": names, "statistic": statistic, **columns, "z": z})


def _marginals(of: Quantities, error: float) -> Iterator[pd.DataFrame]:
    """Means and sds where their own errors are well behaved, and always exact quantiles."""
    standard = (of.draws - of.mean[:, None, None]) / of.sd[:, None, None]

    some = of.tail_index > 4
    means = _tested(of.named(some), "mean", standard[some], 0, error, 1)
    means["shift"] = means["mcse"]
    means["exact"] = of.mean[some]
    means["sampled"] = of.mean[some] + of.sd[some] * means["sampled"]
    means["mcse"] *= of.sd[some]
    yield means

    some = of.tail_index > 8
    squares = (standard[some] - standard[some].mean(axis=(1, 2), keepdims=True)) ** 2
    sds = _tested(of.named(some), "sd", squares, 1, error, np.sqrt(of.kurtosis[some] - 1))
    ratio = np.sqrt(sds["sampled"])
    sds["exact"], sds["sampled"] = of.sd[some], of.sd[some] * ratio
    sds["mcse"] *= of.sd[some] / (1 + ratio)
    yield sds

    for statistic, (low, high) in _REGIONS.items():
        share = high - low
        inside = of.below(high) - of.below(low)
        shares = _tested(of.names, statistic, inside, share, error, np.sqrt(share * (1 - share)))
        if (low, high) == (0, 0.5):  # Where there is no sd, a Gaussian's is the yardstick.
            shares["shift"] = shares["mcse"] * np.sqrt(2 * np.pi)
        yield shares


def _dependence(
    fit: ExactPosterior, linear: LinearQuantities, theta: Quantities
) -> Iterator[pd.DataFrame]:
    """Whether a large hyperparameter goes with high coefficients, or extreme ones, as it should."""
    if not theta.names:
        return
    # Each entry is squashed to (−1, 1): bounded for the draws, and smooth for the quadrature.
    whole, error = fit.solution.whole, fit.solution.rule.error
    sampled, exact = theta.draws.copy(), fit.resolved.theta.values(whole.points).T
    for j, (stretch, _) in enumerate(stretchings(fit)):
        low, middle, high = (stretch(theta.quantiles[level][j]) for level in (0.25, 0.5, 0.75))
        sampled[j], exact[j] = (
            np.tanh((stretch(v[j]) - middle) / (high - low)) for v in (sampled, exact)
        )
    weights = whole.weights * exact

    def below_quartiles(means: Floats, variances: Floats, some: slice) -> Floats:
        scores = (
            (linear.quantiles[p][some] - means) / np.sqrt(variances) for p in (0.25, 0.5, 0.75)
        )
        return np.array([weights @ ndtr(score) for score in scores])

    low, middle, high = linear.mixture.over_components(whole, below_quartiles)
    above = 1 - 2 * linear.below(0.5)
    outside = 1 - 2 * (linear.below(0.75) - linear.below(0.25))
    all_outside, rng = outside.mean(axis=0, keepdims=True), np.random.default_rng(0)
    for j, name in enumerate(theta.names):
        level, spread = weights[j].sum() - 2 * middle[j], weights[j].sum() - 2 * (high - low)[j]
        some = np.sort(rng.permutation(len(above))[: _PAIRS // len(theta.names)])
        names, statistic = linear.named(some), SPREAD_DEPENDENCE + name
        yield _tested(names, DEPENDENCE + name, above[some] * sampled[j], level[some], error)
        yield _tested(names, statistic, outside[some] * sampled[j], spread[some], error)
        if len(outside) > 1:  # Weak dependences add up.
            series = all_outside * sampled[j]
            yield _tested(["all coefficients"], statistic, series, spread.mean(), error)
        series, expected = sampled[:j] * sampled[j], exact[:j] @ weights[j]
        yield _tested(theta.names[:j], DEPENDENCE + name, series, expected, error)


def _predictions(
    fit: ExactPosterior, sampled: Mapping[str, Floats], probes: ProbeRows, clear: list[str]
) -> Iterator[pd.DataFrame]:
    """P(a new t is below an exact quartile), with the noise of each draw integrated out."""
    chosen = np.flatnonzero([f"the curve at {place}" in clear for place in probes.places])
    if probes.noise is None or not len(chosen):
        return
    resolved, rows, phi = fit.resolved, probes.noise.take(chosen), probes.phi[chosen]
    noise = sigma_of(resolved, sampled)[..., None]
    if resolved.noise.varying and rows.noise_phi is not None:
        (part,) = resolved.noise.varying.hyperparameters
        values = np.stack([sampled[name] for name in part.names], axis=-1)
        noise = resolved.noise.varying.sd(noise, rows.noise_phi, part.named(values))
    noise = np.moveaxis(noise / np.sqrt(np.asarray(rows.weights)), -1, 0)

    names = [f"a new observation at {place}" for place in rows.index]
    mixture, curve = fit.linear(phi).with_noise(rows), applied(phi, sampled["w"])
    for side, quartile in zip(("lower", "upper"), mixture.quantiles([0.25, 0.75]), strict=True):
        chances, exact = ndtr((quartile[:, None, None] - curve) / noise), mixture.cdf(quartile)
        yield _tested(
            names, f"share below the {side} quartile", chances, exact, fit.solution.rule.error
        )


def _resolution(table: pd.DataFrame, names: list[str]) -> float:
    reach = (table["shift"] * table["limit"]).groupby(table["quantity"]).min()
    return float(reach[names].max())
