"""What the comparison looks at: scalar functions of the unknowns, exact and as sampled."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import svd
from scipy.sparse import csr_array, eye_array, vstack

from bayesreg.common.arrays import Flags, Floats, Integers
from bayesreg.exact.mixture import Mixture
from bayesreg.posterior.exact import ExactPosterior
from bayesreg.specification.response import Response
from bayesreg.specification.rows import Rows, locate
from bayesreg.specification.subset import tested_columns

_LEVELS = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)
_ROWS = 5
_DIRECTIONS = 100
_LEAST_CROSSINGS = 10
_MAX_BLUR = 0.02  # Of the interquartile range. Rounding below this is lost in Monte Carlo error.


@dataclass(frozen=True, eq=False)
class Quantities:
    """K quantities: their draws (K, chain, draw), and exact properties (K,)."""

    names: list[str]
    draws: Floats
    mean: Floats
    sd: Floats
    kurtosis: Floats
    tail_index: Floats
    quantiles: dict[float, Floats]

    def named(self, chosen: Flags | Integers) -> list[str]:
        return list(np.array(self.names, dtype=object)[chosen])

    def below(self, level: float) -> Floats:
        """One for each draw below the exact quantile, and zero for the rest."""
        if level in (0, 1):
            return np.full(self.draws.shape, float(level))
        return (self.draws < self.quantiles[level][:, None, None]).astype(float)


@dataclass(frozen=True, eq=False)
class LinearQuantities(Quantities):
    """Linear functions of w."""

    mixture: Mixture


class ProbeRows(NamedTuple):
    """A few rows at which the curve and a new observation are tested."""

    places: list[str]
    phi: csr_array  # In the fit's order of columns.
    noise: Rows | None  # Their row weights and noise columns, unless the noise is not known there.


def probe_rows(fit: ExactPosterior, rows: Rows | None, order: Integers) -> ProbeRows:
    """A few real rows, and the average row in the average group. `order` sorts the columns."""
    moments, layout = fit.row_summary.moments, fit.design.layout
    if not moments.count:
        return ProbeRows([], csr_array((0, len(fit.names))), None)
    average = np.zeros((1, len(fit.names)))
    average[0, layout.plain] = moments.mean[:-1]
    places, phi = ["the average row"], csr_array(average)
    weights, noise_phi = np.array([moments.total_weight / moments.count]), None
    if rows:
        some = rows.take(np.unique(np.linspace(0, len(rows) - 1, _ROWS).astype(int)))
        places += [locate(some.index, i) for i in range(len(some))]
        phi = vstack([phi, csr_array(some.phi)[:, order]], format="csr")
        weights = np.append(weights, np.ones(len(some)) if some.weights is None else some.weights)
        if rows.noise_phi is not None and some.noise_phi is not None:
            noise_phi = np.vstack([rows.noise_phi.mean(axis=0), some.noise_phi])
    if fit.resolved.noise.varying and noise_phi is None:
        return ProbeRows(places, phi, None)
    blank = np.empty((len(places), 0))
    noise = Rows(
        blank, Response(np.zeros(len(places))), weights, pd.Index(places), blank, noise_phi
    )
    return ProbeRows(places, phi, noise)


def applied(matrix: csr_array, w: Floats) -> Floats:
    """The draws (K, chain, draw) of matrix @ w."""
    used = np.unique(matrix.indices)
    values: Floats = w[..., used] @ matrix[:, used].toarray().T
    return np.moveaxis(values, -1, 0)


def linear_quantities(
    fit: ExactPosterior, w: Floats, probes: ProbeRows
) -> tuple[LinearQuantities, list[str]]:
    """Coefficients, their principal directions and the curve; and the names that rounding blurs."""
    columns = tested_columns(fit.design.layout)
    coefficients = eye_array(len(fit.names), format="csr")[columns]
    axis_names, axes = _directions(fit, columns, coefficients)
    curve_names = [f"the curve at {place}" for place in probes.places]
    names = np.array([*fit.names[columns], *axis_names, *curve_names], dtype=object)
    matrix = vstack([coefficients, axes, probes.phi], format="csr")
    nonzero = abs(matrix).sum(axis=1) > 0
    names, matrix = names[nonzero], matrix[nonzero]

    mixture = fit.linear(matrix)
    quantiles = mixture.quantiles(_LEVELS)
    typical = np.abs(quantiles[:, : len(columns)]).max(axis=0)
    blur = 4 * np.finfo(float).eps * abs(matrix[:, columns]) @ typical
    clear = blur < _MAX_BLUR * (quantiles[_LEVELS.index(0.75)] - quantiles[_LEVELS.index(0.25)])
    if not clear.all():
        mixture = fit.linear(matrix[clear])
    mean, sd, whole = mixture.mean, mixture.sd, fit.solution.whole

    def kurtosis(means: Floats, variances: Floats, some: slice) -> Floats:
        with np.errstate(all="ignore"):
            squares, variances = ((means - mean[some]) / sd[some]) ** 2, variances / sd[some] ** 2
            return whole.weights @ (squares**2 + 6 * squares * variances + 3 * variances**2)

    linear = LinearQuantities(
        list(names[clear]),
        applied(matrix[clear], w),
        mean,
        sd,
        mixture.over_components(whole, kurtosis),
        mixture.tail_index(),
        dict(zip(_LEVELS, quantiles[:, clear], strict=True)),
        mixture,
    )
    return linear, list(names[~clear])


def _directions(
    fit: ExactPosterior, columns: Integers, chosen: csr_array
) -> tuple[list[str], csr_array]:
    """Principal axes of the exact correlations at θ's mode. The narrow ones show a lost one."""
    if len(columns) == 1:
        return [], chosen[:0]
    posterior, names = fit.solution, fit.names[columns]
    at_mode = posterior.solver.given(posterior.modes[:1])
    root = at_mode.roots(fit.resolved.projected(chosen))[1][0].T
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


def hyperparameter_quantities(fit: ExactPosterior, sampled: Mapping[str, Floats]) -> Quantities:
    """Each entry of θ, from draws under their names in a summary."""
    marginals, posterior = fit.other_unknowns(), fit.solution
    values = fit.resolved.theta.values(posterior.points)
    properties = np.empty((4 + len(_LEVELS), len(marginals)))
    for j, marginal in enumerate(marginals.values()):
        mean, sd = marginal.mean.item(), marginal.sd.item()
        with np.errstate(all="ignore"):
            kurtosis = posterior.weights @ ((values[:, j] - mean) / sd) ** 4
        quantiles = marginal.quantiles(_LEVELS)[:, 0]
        properties[:, j] = [mean, sd, kurtosis, marginal.tail_index, *quantiles]
    draws = np.reshape([sampled[name] for name in marginals], (-1, *sampled["w"].shape[:2]))
    by_level = dict(zip(_LEVELS, properties[4:], strict=True))
    return Quantities(list(marginals), draws, *properties[:4], quantiles=by_level)  # type: ignore[misc]


def stretchings(fit: ExactPosterior) -> list[tuple[Callable[..., Floats], Callable[..., Floats]]]:
    """For each entry of θ, a function that evens out its posterior, and the inverse."""
    return [
        (np.log, np.exp) if entry < len(part.scale_priors) else (np.positive, np.positive)
        for part in fit.resolved.theta.parts
        for entry in range(part.size)
    ]


def uncrossed_valley(
    fit: ExactPosterior, sampled: Mapping[str, Floats]
) -> tuple[str, float] | None:
    """An entry of θ with two exact modes that the chains seldom cross between, and the divide."""
    marginals = fit.other_unknowns().items()
    for (name, marginal), (stretch, back) in zip(marginals, stretchings(fit), strict=True):
        # Draws cannot tell whether they missed a mode with much less than 1% of the mass.
        with np.errstate(divide="ignore"):
            ends = stretch(marginal.quantiles([0.005, 0.995])[:, 0])
        low, high = np.nan_to_num(ends, neginf=-345, posinf=345)
        edges = back(np.linspace(low, high, 50))
        mass = np.diff(marginal.cdf(edges))
        banks = np.minimum(np.maximum.accumulate(mass), np.maximum.accumulate(mass[::-1])[::-1])
        if (valley := np.flatnonzero(mass < 0.05 * banks)).size:
            floor = edges[valley[len(valley) // 2]]
            if np.count_nonzero(np.diff(sampled[name] > floor, axis=1)) < _LEAST_CROSSINGS:
                return name, float(floor)
    return None
