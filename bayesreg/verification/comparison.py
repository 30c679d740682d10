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
from scipy.linalg import svd
from scipy.sparse import csr_array, vstack
from scipy.special import stdtrit

from bayesreg.common.arrays import Floats, Integers
from bayesreg.exact.integration.proposal import effective_size
from bayesreg.posterior.fitted import ExactPosterior, StreamedPosterior, WeightedPosterior
from bayesreg.posterior.marginals import Marginals, of_draws
from bayesreg.specification.likelihoods import Observations
from bayesreg.specification.rows import Rows, locate

type Solved = ExactPosterior | WeightedPosterior | StreamedPosterior

COLUMNS = ["quantity", "statistic", "exact", "sampled", "mcse", "ess", "z", "limit"]

# A statistic of two quantities is one of these, followed by the hyperparameter's name.
DEPENDENCE, SPREAD_DEPENDENCE = "dependence on ", "dependence of spread on "

_FALSE_ALARMS = 0.001  # The chance that correct draws fail any test at all.
_PAIRS = 600  # The most pairs of a linear quantity and a hyperparameter that are tested.
_LEVELS = (0, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 1)
_QUARTILES = slice(3, 6)  # Among the levels.
_DIRECTIONS = 100
_DRAWS, _MOST_NUMBERS = 20_000, 10_000_000  # Of a fit in closed form: several times the chains'.
_LEAST_CROSSINGS = 10
_MAX_BLUR = 0.02  # Of the interquartile range. Rounding below this is lost in Monte Carlo error.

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


class _Quantities(NamedTuple):
    """K quantities: linear functions of w, and then the entries of θ."""

    names: Any
    sampled: Floats  # (K, chain, draw). All the rest is the fit's.
    drawn: Floats  # (K, 1, S): independent draws.
    mean: Floats
    sd: Floats
    tail_index: Floats  # Moments of this order and above do not exist, as far as the fit knows.
    quantiles: Floats  # (K, levels)


def compare(
    fit: Solved, sampled: Mapping[str, Floats], rows: Rows | None, predicted: Observations | None
) -> DrawComparison:
    """Test finite draws (chain, draw, ...) of w, and of θ's entries by their names in a summary.

    `rows` are a few dense ones, at which the draws have `predicted` a new observation.
    """
    of, blurred = _quantities(fit, sampled, rows)
    drawn_error = max(fit.integral.error, of.drawn.shape[-1] ** -0.5)
    error = fit.integral.error if fit.resolved.is_gaussian else drawn_error
    if isinstance(fit, ExactPosterior) and not fit.integral.deterministic:
        # The integrator's control variates sharpen each marginal, and not how they go together.
        drawn_error = max(drawn_error, effective_size(fit.integral.weights) ** -0.5)
    with np.errstate(all="ignore"):  # Moments that do not exist overflow, and are not used.
        tests = list(_marginals(of, error, fit.resolved.is_gaussian))
        sides = (_dependences(fit, of, values) for values in (of.sampled, of.drawn))
        for (names, statistic, series), (*_, drawn) in zip(*sides, strict=True):
            tests.append(_tested(names, statistic, series, drawn.mean(axis=(1, 2)), drawn_error))
        if rows and predicted and not blurred:
            tests += _predictions(fit, rows, predicted, error)
    table = pd.concat(tests, ignore_index=True)
    # An estimated error is itself noisy: summing autocorrelations leaves about ESS/8 degrees of
    # freedom.
    table["limit"] = -stdtrit(table["ess"] / 8, _FALSE_ALARMS / 2 / max(len(table), 1))
    resolution = (table["shift"] * table["limit"]).groupby(table["quantity"]).min().max()
    return DrawComparison(table[COLUMNS], resolution, blurred, [*fit.names, *sampled])


def _quantities(
    fit: Solved, sampled: Mapping[str, Floats], rows: Rows | None
) -> tuple[_Quantities, list[str]]:
    """Those that can be compared, and the names of those that rounding blurs."""
    names, matrix = _linear_functions(fit, rows)
    used, others = np.unique(matrix.indices), fit.other_unknowns()
    factors = matrix[:, used].toarray()
    if isinstance(fit, ExactPosterior):
        drawn = fit.sample(min(_DRAWS, _MOST_NUMBERS // len(used)), used)
        w, tails = drawn["w"], fit.linear(matrix).tail_index()
    else:
        drawn, w, tails = fit.pooled, fit.pooled["w"][:, used], np.full(len(names), np.inf)

    def values(w: Floats, theta: Mapping[str, Floats]) -> Floats:
        return np.array([*np.moveaxis(w @ factors.T, -1, 0), *(theta[name] for name in others)])

    marginals: list[Marginals] = [fit.linear(matrix), *others.values()]
    quantiles = np.hstack([each.quantiles(_LEVELS[1:-1]) for each in marginals]).T
    found = _Quantities(
        np.array([*names, *others], dtype=object),
        values(sampled["w"][..., used], sampled),
        values(w, fit.resolved.scalars(drawn))[:, None],
        np.hstack([each.mean for each in marginals]),
        np.hstack([each.sd for each in marginals]),
        np.append(tails, [getattr(each, "tail_index", np.inf) for each in others.values()]),
        np.pad(quantiles, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf)),
    )
    blur = 4 * np.finfo(float).eps * np.abs(factors) @ np.quantile(np.abs(w[:1000]), 0.9, axis=0)
    clear = np.pad(blur, (0, len(others))) < _MAX_BLUR * np.ptp(found.quantiles[:, _QUARTILES], 1)
    clear[len(names) :] = True
    return _Quantities(*(field[clear] for field in found)), list(found.names[~clear])


def _linear_functions(fit: Solved, rows: Rows | None) -> tuple[Any, csr_array]:
    """Coefficients, their principal axes, and the curve at the average row and some real ones."""
    columns = fit.design.layout.tested_columns
    names, parts = list(fit.names[columns]), [fit.resolved.unit_rows[columns]]
    if len(columns) > 1:
        labels, axes = _principal_axes(fit, columns, parts[0])
        names, parts = [*names, *labels], [*parts, axes]
    if fit.row_summary.rows:
        average = np.zeros((1, len(fit.names)))
        average[0, fit.design.layout.fixed_columns] = fit.row_summary.moments.mean[:-1]
        names.append("the curve at the average row")
        parts.append(csr_array(average))
    if rows:
        names += [f"the curve at {locate(rows.index, i)}" for i in range(len(rows))]
        parts.append(csr_array(rows.fixed_phi))
    matrix = vstack(parts, format="csr")
    nonzero = abs(matrix).sum(axis=1) > 0
    return np.array(names, dtype=object)[nonzero], matrix[nonzero]


def _principal_axes(
    fit: Solved, columns: Integers, chosen: csr_array
) -> tuple[list[str], csr_array]:
    """Those of the correlations at θ's mode. The narrow ones show a lost correlation."""
    if not isinstance(fit, WeightedPosterior):
        at_mode = fit.solution.solver.given(fit.solution.rule.modes[:1])
    else:  # Axes that were fitted to the draws would be biased in those same draws.
        guide = fit.solution.approximation
        at_mode = guide.solver.given(guide.mode.x[None], guide.at_mode.stand_ins)
    names, root = fit.names[columns], at_mode.roots(fit.resolved.projected(chosen))[1][0].T
    sd = np.linalg.norm(root, axis=0)
    axes = svd(np.linalg.qr(root / sd, mode="r"), lapack_driver="gesvd")[2]
    numbers = np.arange(len(axes))
    numbers = numbers[(numbers < _DIRECTIONS // 4) | (numbers >= len(axes) - 3 * _DIRECTIONS // 4)]
    labels = []
    for number in numbers:
        first, second = np.argsort(-np.abs(axes[number]))[:2]
        axes[number] *= np.sign(axes[number, first])
        labels.append(f"combination {number + 1} (chiefly of {names[first]} and {names[second]})")
    return labels, csr_array(axes[numbers] / sd) @ chosen


def _tested(
    names: Any, statistic: str, series: Floats, exact: Any, error: float, sd: Any = 0
) -> pd.DataFrame:
    """Test that each of K series (K, chain, draw) averages `exact`, which is good to `error` sds.

    Its exact sd may be known.
    """
    sampled, spread = series.mean(axis=(1, 2)), series.std(axis=(1, 2))
    ess = _effective_sizes(series)
    mcse = np.maximum(spread, sd) * np.sqrt(1 / ess + error**2) + 1e-12
    columns = {"exact": exact, "sampled": sampled, "mcse": mcse, "ess": ess}
    z = np.nan_to_num((sampled - exact) / mcse, nan=np.inf, posinf=np.inf, neginf=-np.inf)
    return pd.DataFrame({"quantity": names, "statistic": statistic, **columns, "z": z})


def _effective_sizes(series: Floats) -> Floats:
    """For the mean of each, by Geyer's initial monotone sequence. ArviZ would take them in turn."""
    length = series.shape[2] // 2
    halves = np.concatenate([series[..., :length], series[..., -length:]], axis=1)
    means = halves.mean(axis=2, keepdims=True)
    power = np.mean(np.abs(np.fft.rfft(halves - means, 2 * length)) ** 2, axis=1)
    covariances = np.fft.irfft(power)[:, :length] / length + means.var(axis=1, ddof=1)
    pairs = np.minimum.accumulate(covariances[:, :-1:2] + covariances[:, 1::2], axis=1)
    time = 2 * np.maximum(pairs, 0).sum(axis=1) / covariances[:, 0] - 1
    # Antithetic chains can beat independent draws, but estimates of that are too noisy to use.
    return np.asarray(series.shape[1] * series.shape[2] / np.fmax(time, 1))


def _marginals(of: _Quantities, error: float, closed_form: bool) -> Iterator[pd.DataFrame]:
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
        bottom, top = (of.quantiles[:, _LEVELS.index(level), None, None] for level in (low, high))
        share, inside = high - low, ((bottom <= of.sampled) & (of.sampled < top)).astype(float)
        shares = _tested(of.names, statistic, inside, share, error, np.sqrt(share * (1 - share)))
        if (low, high) == (0, 0.5):  # Where there is no sd, a Gaussian's is the yardstick.
            shares["shift"] = shares["mcse"] * np.sqrt(2 * np.pi)
        yield shares


def _dependences(fit: Solved, of: _Quantities, values: Floats) -> Iterator[tuple[Any, str, Floats]]:
    """Whether a large hyperparameter goes with high coefficients, or extreme ones.

    For each such statistic: the quantities' names, its own, and the series that it is the mean of.
    """
    parts, quartiles = fit.resolved.theta.parts, of.quantiles.T[_QUARTILES, :, None, None]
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


def uncrossed_valley(fit: Solved, sampled: Mapping[str, Floats]) -> tuple[str, float] | None:
    """An unknown with two modes in the fit that the chains seldom cross between, and the divide."""
    unknowns = [(name, each, sampled[name]) for name, each in fit.other_unknowns().items()]
    if not isinstance(fit, ExactPosterior):  # Given θ too, the coefficients may have two modes.
        for j in fit.design.layout.fixed_columns:
            unknowns.append((fit.names[j], of_draws(fit.pooled["w"][:, j]), sampled["w"][..., j]))
    for name, marginal, chains in unknowns:
        # Draws cannot tell whether they missed a mode with much less than 1% of the mass.
        low, high = np.clip(marginal.quantiles([0.005, 0.995])[:, 0], -1e150, 1e150)
        edges = np.linspace(low, high) if low < 0 else np.geomspace(max(low, 1e-150), high)
        mass = np.diff([marginal.cdf(edge)[0] for edge in edges[:, None]])
        banks = np.minimum(np.maximum.accumulate(mass), np.maximum.accumulate(mass[::-1])[::-1])
        if (valley := np.flatnonzero(mass < 0.05 * banks)).size:
            floor = edges[valley[len(valley) // 2]]
            if np.count_nonzero(np.diff(chains > floor, axis=1)) < _LEAST_CROSSINGS:
                return name, float(floor)
    return None
