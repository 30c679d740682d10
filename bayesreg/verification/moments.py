"""Draws against the exact posterior, in units of Monte Carlo error.

Every test asks whether the average of some g(draw) is its exact expectation. Its error is
sd(g)/√ESS, with the larger of the draws' sd and the exact one: a skewed g makes the first too
small when the chains happen to miss its tail, and the second when they happen to hit it. The exact
side's own error, from its integration or its draws, is added in quadrature.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtrit

from bayesreg.common.arrays import Floats
from bayesreg.posterior.draws import DrawsPosterior
from bayesreg.specification.likelihoods import Observations
from bayesreg.specification.rows import Rows, locate
from bayesreg.verification.quantities import (
    LinearQuantities,
    Quantities,
    Solved,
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
    fit: Solved, sampled: Mapping[str, Floats], rows: Rows | None, predicted: Observations | None
) -> DrawComparison:
    """Test finite draws (chain, draw, ...) of w, and of θ's entries by their names in a summary.

    `rows` are a few dense ones, at which the draws have `predicted` a new observation.
    """
    linear, blurred = linear_quantities(fit, sampled["w"], rows)
    (theta, values), error = hyperparameter_quantities(fit, sampled), fit.integration_error
    if isinstance(fit, DrawsPosterior):
        error = max(error, fit.draw_count**-0.5)
    with np.errstate(all="ignore"):  # Moments that do not exist overflow, and are not used.
        tests = [*_marginals(linear, error), *_marginals(theta, error)]
        tests += _dependence(fit, linear, theta, values, error)
        if rows and predicted and not blurred:
            tests += _predictions(fit, rows, predicted, error)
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
    fit: Solved, linear: LinearQuantities, theta: Quantities, values: Floats, error: float
) -> Iterator[pd.DataFrame]:
    """Whether a large hyperparameter goes with high coefficients, or extreme ones, as it should."""
    if not theta.names:
        return
    # Each entry is squashed to (−1, 1): bounded for the draws, and smooth for the quadrature.
    sampled, exact = theta.draws.copy(), values.copy()
    for j, (stretch, _) in enumerate(stretchings(fit)):
        low, middle, high = (stretch(theta.quantiles[level][j]) for level in (0.25, 0.5, 0.75))
        sampled[j], exact[j] = (
            np.tanh((stretch(v[j]) - middle) / (high - low)) for v in (sampled, exact)
        )
    weights = linear.weights * exact

    def below_quartiles(means: Floats, variances: Floats, some: slice) -> Floats:
        scores = (
            (linear.quantiles[p][some] - means) / np.sqrt(variances) for p in (0.25, 0.5, 0.75)
        )
        return np.array([weights @ ndtr(score) for score in scores])

    low, middle, high = linear.over_components(below_quartiles)
    above = 1 - 2 * linear.below(0.5)
    outside = 1 - 2 * (linear.below(0.75) - linear.below(0.25))
    all_outside = outside.sum(axis=0, keepdims=True) / max(len(outside), 1)
    rng = np.random.default_rng(0)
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
    fit: Solved, rows: Rows, predicted: Observations, error: float
) -> Iterator[pd.DataFrame]:
    """P(a new t is at most an exact quartile), with the noise of each draw integrated out."""
    names = np.array([f"a new observation at {locate(rows.index, i)}" for i in range(len(rows))])
    new = fit.predictive(rows)[1]
    for side, quartile in zip(("lower", "upper"), new.quantiles([0.25, 0.75]), strict=True):
        chances, exact = np.moveaxis(predicted.cdf(quartile), -1, 0), new.cdf(quartile)
        some, statistic = exact < 0.95, f"share below the {side} quartile"  # t may be discrete.
        yield _tested(names[some].tolist(), statistic, chances[some], exact[some], error)


def _resolution(table: pd.DataFrame, names: list[str]) -> float:
    reach = (table["shift"] * table["limit"]).groupby(table["quantity"]).min()
    return float(reach[names].max())
