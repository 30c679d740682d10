"""Draws against the exact posterior, in units of Monte Carlo error.

Every test asks whether the average of some g(draw) is its exact expectation. Its error is
sd(g)/√ESS, with the larger of the draws' sd and the exact one: a skewed g makes the first too
small when the chains happen to miss its tail, and the second when they happen to hit it. The exact
side's own error, from its integration or its draws, is added in quadrature.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from bayesreg.common.arrays import Floats
from bayesreg.specification.likelihoods import Observations
from bayesreg.specification.rows import Rows, locate
from bayesreg.verification.quantities import LEVELS, QUARTILES, Quantities, Solved, quantities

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


class DrawComparison(NamedTuple):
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
    of, blurred = quantities(fit, sampled, rows)
    of_draws = max(fit.integration_error, of.drawn.shape[-1] ** -0.5)
    error = fit.integration_error if fit.resolved.is_gaussian else of_draws
    with np.errstate(all="ignore"):  # Moments that do not exist overflow, and are not used.
        tests = list(_marginals(of, error, fit.resolved.is_gaussian))
        sides = (_dependences(fit, of, values) for values in (of.sampled, of.drawn))
        for (names, statistic, series), (*_, drawn) in zip(*sides, strict=True):
            tests.append(_tested(names, statistic, series, drawn.mean(axis=(1, 2)), of_draws))
        if rows and predicted and not blurred:
            tests += _predictions(fit, rows, predicted, error)
    table = pd.concat(tests, ignore_index=True)
    # An estimated error is itself noisy: summing autocorrelations leaves about ESS/8 degrees of
    # freedom.
    table["limit"] = -stdtrit(table["ess"] / 8, LEVEL / 2 / max(len(table), 1))
    resolution = (table["shift"] * table["limit"]).groupby(table["quantity"]).min().max()
    return DrawComparison(table[COLUMNS], resolution, blurred, [*fit.names, *sampled])


def _tested(
    names: Any, statistic: str, series: Floats, exact: Any, error: float, sd: Any = 0
) -> pd.DataFrame:
    """Test that each of K series (K, chain, draw) averages `exact`, which is good to `error` sds.

    Its exact sd may be known.
    """
    from arviz_stats.base import array_stats

    sampled, spread = series.mean(axis=(1, 2)), series.std(axis=(1, 2))
    standard = (series - sampled[:, None, None]) / np.where(spread, spread, 1)[:, None, None]
    count = series.shape[1] * series.shape[2]
    # Antithetic chains can beat independent draws, but estimates of that are too noisy to use.
    ess = np.fmin(array_stats.ess(standard, method="mean"), count) if len(names) else np.empty(0)
    mcse = np.maximum(spread, sd) * np.sqrt(1 / ess + error**2) + 1e-12
    columns = {"exact": exact, "sampled": sampled, "mcse": mcse, "ess": ess}
    z = np.nan_to_num((sampled - exact) / mcse, nan=np.inf, posinf=np.inf, neginf=-np.inf)
    return pd.DataFrame({"quantity": names, "statistic": statistic, **columns, "z": z})


def _marginals(of: Quantities, error: float, closed_form: bool) -> Iterator[pd.DataFrame]:
    """Means and sds where their own errors are well behaved, and always exact quantiles."""
    mean, sd = of.mean[:, None, None], of.sd[:, None, None]
    standard = (of.sampled - mean) / sd
    kurtosis = np.mean(np.square((of.drawn - mean) / sd) ** 2, axis=(1, 2))

    some = of.tail_index > 4
    means = _tested(of.names[some], "mean", standard[some], 0, error, 1)
    means["shift"] = means["mcse"]
    means["exact"] = of.mean[some]
    means["sampled"] = of.mean[some] + of.sd[some] * means["sampled"]
    means["mcse"] *= of.sd[some]
    yield means

    # Where only draws tell of the tails, this is the kurtosis of a Student-t with that index.
    some = (of.tail_index > 8) & (closed_form | (kurtosis < 4.5))
    squares = (standard[some] - standard[some].mean(axis=(1, 2), keepdims=True)) ** 2
    sds = _tested(of.names[some], "sd", squares, 1, error, np.sqrt(kurtosis[some] - 1))
    ratio = np.sqrt(sds["sampled"])
    sds["exact"], sds["sampled"] = of.sd[some], of.sd[some] * ratio
    sds["mcse"] *= of.sd[some] / (1 + ratio)
    yield sds

    for statistic, (low, high) in _REGIONS.items():
        bottom, top = (of.quantiles[:, LEVELS.index(level), None, None] for level in (low, high))
        share, inside = high - low, ((bottom <= of.sampled) & (of.sampled < top)).astype(float)
        shares = _tested(of.names, statistic, inside, share, error, np.sqrt(share * (1 - share)))
        if (low, high) == (0, 0.5):  # Where there is no sd, a Gaussian's is the yardstick.
            shares["shift"] = shares["mcse"] * np.sqrt(2 * np.pi)
        yield shares


def _dependences(fit: Solved, of: Quantities, values: Floats) -> Iterator[tuple[Any, str, Floats]]:
    """Whether a large hyperparameter goes with high coefficients, or extreme ones.

    For each such statistic: the quantities' names, its own, and the series that it is the mean of.
    """
    parts, quartiles = fit.resolved.theta.parts, of.quantiles.T[QUARTILES, :, None, None]
    scales = [entry < len(part.scale_priors) for part in parts for entry in range(part.size)]
    linear, (low, middle, high) = len(values) - len(scales), quartiles
    above, outside = np.sign(values - middle), np.where((values < low) | (values > high), 1, -1)

    # Each entry of θ is squashed to (−1, 1): bounded for the draws, and smooth for a quadrature.
    squashed, rng = values[linear:].copy(), np.random.default_rng(0)
    for j, name in enumerate(of.names[linear:]):
        stretch = np.log if scales[j] else np.positive
        low, middle, high = stretch(quartiles[:, linear + j])
        squashed[j] = np.tanh((stretch(squashed[j]) - middle) / (high - low))
        some = np.sort(rng.permutation(linear)[: _PAIRS // len(scales)])
        yield of.names[some], DEPENDENCE + name, above[some] * squashed[j]
        yield of.names[some], SPREAD_DEPENDENCE + name, outside[some] * squashed[j]
        if linear > 1:  # Weak dependences add up.
            series = outside[:linear].mean(axis=0, keepdims=True) * squashed[j]
            yield ["all coefficients"], SPREAD_DEPENDENCE + name, series
        yield of.names[linear : linear + j], DEPENDENCE + name, squashed[:j] * squashed[j]


def _predictions(
    fit: Solved, rows: Rows, predicted: Observations, error: float
) -> Iterator[pd.DataFrame]:
    """P(a new t is at most an exact quartile), with the noise of each draw integrated out."""
    names = np.array([f"a new observation at {locate(rows.index, i)}" for i in range(len(rows))])
    new = fit.predictive(rows)[1]
    for side, quartile in zip(("lower", "upper"), new.quantiles([0.25, 0.75]), strict=True):
        chances, exact = np.moveaxis(predicted.cdf(quartile), -1, 0), new.cdf(quartile)
        some, statistic = exact < 0.95, f"share below the {side} quartile"  # t may be discrete.
        yield _tested(names[some], statistic, chances[some], exact[some], error)
