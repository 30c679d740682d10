"""Draws against the exact posterior, in units of Monte Carlo error.

Every test asks whether the average of some g(draw) is its exact expectation. Its error is
sd(g)/√ESS, with the larger of the draws' sd and the exact one: a skewed g makes the first too
small when the chains happen to miss its tail, and the second when they happen to hit it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtrit

from bayesreg.common.arrays import Floats
from bayesreg.exact.mixture import Components
from bayesreg.results.fit import Fit
from bayesreg.specification.priors.simulate import sigma_of
from bayesreg.specification.rows import Rows
from bayesreg.verification.quantities import Linear, Quantities, linear_quantities, scale_quantities

LEVEL = 0.001  # The chance that correct draws fail any test at all.
COLUMNS = ["quantity", "statistic", "exact", "sampled", "mcse", "ess", "z", "limit"]

# Each is named, and bounded by two exact quantiles.
_REGIONS = {
    "share below the 5% point": (0, 0.05),
    "share below the median": (0, 0.5),
    "share above the 95% point": (0.95, 1),
    "share in the central 50%": (0.25, 0.75),
    "share in the central 80%": (0.1, 0.9),
}


@dataclass(frozen=True, eq=False)
class Comparison:
    """The tests, with `COLUMNS`, and what they could and could not see."""

    table: pd.DataFrame
    resolution: float  # The shift of any one quantity, in its sds, that reaches a test's limit.
    blurred: list[str]  # Quantities left out, because rounding is as wide as their posterior.
    unknowns: list[str]  # The quantities that are a weight or a scale.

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


def compare(fit: Fit, posterior: Mapping[str, Floats], rows: Rows | None = None) -> Comparison:
    """Test finite draws (chain, draw, ...). Predictions are tested at a few of the `rows`."""
    components = Components(fit.posterior)
    linear, blurred = linear_quantities(fit, components, posterior["w"], rows)
    scales = scale_quantities(fit, components, posterior)
    with np.errstate(all="ignore"):  # Moments that do not exist overflow, and are not used.
        tests = [*_marginals(linear), *_marginals(scales)]
        tests += _dependence(linear, scales, components)
        tests += _predictions(linear, sigma_of(fit.resolved_priors, posterior))
    table = pd.concat(tests, ignore_index=True)
    # An estimated error is itself noisy: summing autocorrelations leaves about ESS/8 degrees of
    # freedom.
    table["limit"] = -stdtrit(table["ess"] / 8, LEVEL / 2 / max(len(table), 1))
    names = [*linear.names, *scales.names]
    return Comparison(
        table[COLUMNS], _resolution(table, names), blurred, [*fit.names, *scales.names]
    )


def _tested(
    names: list[str], statistic: str, series: Floats, exact: Floats | float, sd: Floats | float = 0
) -> pd.DataFrame:
    """Test that each of K series (K, chain, draw) averages `exact`. Its exact sd may be known."""
    from arviz_stats.base import array_stats

    sampled, spread = series.mean(axis=(1, 2)), series.std(axis=(1, 2))
    standard = (series - sampled[:, None, None]) / np.where(spread, spread, 1)[:, None, None]
    count = series.shape[1] * series.shape[2]
    # Antithetic chains can beat independent draws, but estimates of that are too noisy to use.
    ess = np.fmin(array_stats.ess(standard, method="mean"), count) if names else np.empty(0)
    mcse = np.maximum(spread, sd) / np.sqrt(ess) + 1e-12
    columns = {"exact": exact, "sampled": sampled, "mcse": mcse, "ess": ess}
    z = np.nan_to_num((sampled - exact) / mcse, nan=np.inf, posinf=np.inf, neginf=-np.inf)
    return pd.DataFrame({"quantity": names, "statistic": statistic, **columns, "z": z})


def _marginals(of: Quantities) -> Iterator[pd.DataFrame]:
    """Means and sds where their own errors are well behaved, and always exact quantiles."""
    standard = (of.draws - of.mean[:, None, None]) / of.sd[:, None, None]

    some = of.tail_index > 4
    means = _tested(of.named(some), "mean", standard[some], 0, 1)
    means["shift"] = means["mcse"]
    means["exact"] = of.mean[some]
    means["sampled"] = of.mean[some] + of.sd[some] * means["sampled"]
    means["mcse"] *= of.sd[some]
    yield means

    some = of.tail_index > 8
    squares = (standard[some] - standard[some].mean(axis=(1, 2), keepdims=True)) ** 2
    sds = _tested(of.named(some), "sd", squares, 1, np.sqrt(of.kurtosis[some] - 1))
    ratio = np.sqrt(sds["sampled"])
    sds["exact"], sds["sampled"] = of.sd[some], of.sd[some] * ratio
    sds["mcse"] *= of.sd[some] / (1 + ratio)
    yield sds

    for statistic, (low, high) in _REGIONS.items():
        share = high - low
        inside = of.below(high) - of.below(low)
        shares = _tested(of.names, statistic, inside, share, np.sqrt(share * (1 - share)))
        if (low, high) == (0, 0.5):  # Where there is no sd, a Gaussian's is the yardstick.
            shares["shift"] = shares["mcse"] * np.sqrt(2 * np.pi)
        yield shares


def _dependence(
    linear: Linear, scales: Quantities, components: Components
) -> Iterator[pd.DataFrame]:
    """Whether a large scale goes with high weights, or with extreme ones, as it should."""
    if not scales.names:
        return
    # Each scale is squashed to (−1, 1): bounded for the draws, and smooth for the quadrature.
    sampled, exact = {}, {}
    for j, name in enumerate(scales.names):
        low, middle, high = (np.log(scales.quantiles[level][j]) for level in (0.25, 0.5, 0.75))
        sampled[name] = np.tanh((np.log(np.maximum(scales.draws[j], 0)) - middle) / (high - low))
        exact[name] = np.tanh((np.log(components.scales[name]) - middle) / (high - low))

    weights = components.weights * np.array(list(exact.values()))
    low, middle, high = (
        linear.weighted_cdf(weights, linear.quantiles[level]) for level in (0.25, 0.5, 0.75)
    )
    above = 1 - 2 * linear.below(0.5)
    outside = 1 - 2 * (linear.below(0.75) - linear.below(0.25))
    for j, name in enumerate(scales.names):
        level, spread = weights[j].sum() - 2 * middle[j], weights[j].sum() - 2 * (high - low)[j]
        yield _tested(linear.names, f"link to {name}", above * sampled[name], level)
        statistic, series = f"spread's link to {name}", outside * sampled[name]
        yield _tested(linear.names, statistic, series, spread)
        if len(series) > 1:  # Weak links add up.
            yield _tested(["all weights"], statistic, series.mean(axis=0)[None], spread.mean())
    for first, second in combinations(scales.names, 2):
        expected = components.weights @ (exact[first] * exact[second])
        series = (sampled[first] * sampled[second])[None]
        yield _tested([first], f"link to {second}", series, expected)


def _predictions(linear: Linear, sigma: Floats) -> Iterator[pd.DataFrame]:
    """P(a new t is below an exact quartile), with the noise of each draw integrated out."""
    if not linear.row_weights:
        return
    chosen = [linear.names.index(name) for name in linear.row_weights]
    names = [name.replace("the curve", "a new observation", 1) for name in linear.row_weights]
    weights = np.array(list(linear.row_weights.values()))
    mixture = linear.mixture_of(chosen).with_noise(weights)
    noise = sigma / np.sqrt(weights)[:, None, None]
    for side, quartile in zip(("lower", "upper"), mixture.quantiles([0.25, 0.75]), strict=True):
        chances = ndtr((quartile[:, None, None] - linear.draws[chosen]) / noise)
        yield _tested(names, f"share below the {side} quartile", chances, mixture.cdf(quartile))


def _resolution(table: pd.DataFrame, names: list[str]) -> float:
    reach = (table["shift"] * table["limit"]).groupby(table["quantity"]).min()
    return float(reach[names].max())
