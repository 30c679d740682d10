"""What the comparison looks at: scalar functions of the unknowns, exact and as sampled."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from bayesreg.common.arrays import Flags, Floats
from bayesreg.common.threads import by_blocks
from bayesreg.exact.mixture import Components, Mixture
from bayesreg.results.fit import Fit
from bayesreg.specification.rows import Rows, locate

_LEVELS = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)
_ROWS = 5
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

    def named(self, chosen: Flags) -> list[str]:
        return [name for name, wanted in zip(self.names, chosen, strict=True) if wanted]

    def below(self, level: float) -> Floats:
        """One for each draw below the exact quantile, and zero for the rest."""
        if level in (0, 1):
            return np.full(self.draws.shape, float(level))
        return (self.draws < self.quantiles[level][:, None, None]).astype(float)


@dataclass(frozen=True, eq=False)
class Linear(Quantities):
    """Linear functions of w. Those in `row_weights` are the curve at some row."""

    mixture: Mixture
    components: Components
    row_weights: dict[str, float]

    def mixture_of(self, chosen: list[int]) -> Mixture:
        return Mixture(self.mixture.posterior, self.mixture.matrix[chosen])

    def weighted_cdf(self, weights: Floats, values: Floats) -> Floats:
        """Σ weightₖ P(quantity < value | component k), (S, K), for S sets of weights."""

        def summed(some: slice) -> Floats:
            means, variances = self.mixture.components(self.components, some)
            return weights @ ndtr((values[some] - means) / np.sqrt(variances))  # type: ignore[no-any-return]

        return np.asarray(by_blocks(summed, len(values), len(self.components.weights)))


def linear_quantities(
    fit: Fit, components: Components, w: Floats, rows: Rows | None
) -> tuple[Linear, list[str]]:
    """Each weight, the principal directions and the curve; and the names that rounding blurs."""
    curves = _curves(fit, rows)
    pairs = [
        *zip(fit.names, np.eye(len(fit.names)), strict=True),
        *_directions(fit),
        *((name, phi) for name, (phi, _) in curves.items()),
    ]
    names = np.array([name for name, row in pairs if row.any()], dtype=object)
    matrix = np.array([row for _, row in pairs if row.any()])

    quantiles = fit.linear(matrix).quantiles(_LEVELS)
    typical = np.abs(quantiles[:, : w.shape[-1]]).max(axis=0)
    blur = 4 * np.finfo(float).eps * np.abs(matrix) @ typical
    clear = blur < _MAX_BLUR * (quantiles[_LEVELS.index(0.75)] - quantiles[_LEVELS.index(0.25)])

    mixture = fit.linear(matrix[clear])
    mean, sd = mixture.mean, mixture.sd

    def kurtosis(some: slice) -> Floats:
        means, variances = mixture.components(components, some)
        with np.errstate(all="ignore"):
            squares, variances = ((means - mean[some]) / sd[some]) ** 2, variances / sd[some] ** 2
            return components.weights @ (squares**2 + 6 * squares * variances + 3 * variances**2)

    linear = Linear(
        list(names[clear]),
        np.moveaxis(w @ matrix[clear].T, -1, 0),
        mean,
        sd,
        by_blocks(kurtosis, len(mean), len(components.weights)),
        mixture.tail_index(),
        dict(zip(_LEVELS, quantiles[:, clear], strict=True)),
        mixture,
        components,
        {name: weight for name, (_, weight) in curves.items() if name in names[clear]},
    )
    return linear, list(names[~clear])


def _directions(fit: Fit) -> list[tuple[str, Floats]]:
    """The principal axes of the exact correlations. A lost correlation shows in the narrow ones."""
    root, names = fit.resolved_priors.w_from(fit.posterior.root), fit.names
    if len(names) == 1:
        return []
    sd = np.linalg.norm(root, axis=0)
    found = []
    for number, axis in enumerate(np.linalg.svd(root / sd)[2], start=1):
        first, second = np.argsort(-np.abs(axis))[:2]
        name = f"combination {number} (chiefly of {names[first]} and {names[second]})"
        found.append((name, np.sign(axis[first]) * axis / sd))
    return found


def _curves(fit: Fit, rows: Rows | None) -> dict[str, tuple[Floats, float]]:
    """The columns and the row weight at the average row, and at a few real ones."""
    found, moments = {}, fit.row_summary.moments
    if moments.count:
        found["the curve at the average row"] = (
            moments.mean[:-1],
            moments.total_weight / moments.count,
        )
    if rows:
        for i in np.linspace(0, len(rows) - 1, _ROWS).astype(int):
            weight = 1.0 if rows.weights is None else rows.weights[i]
            found[f"the curve at {locate(rows.index, i)}"] = rows.phi[i], weight
    return found


def scale_quantities(
    fit: Fit, components: Components, posterior: Mapping[str, Floats]
) -> Quantities:
    """σ if it is unknown, and each learned scale."""
    scales = fit.posterior.scales
    properties = np.empty((4 + len(_LEVELS), len(scales)))
    for j, (name, scale) in enumerate(scales.items()):
        mean, sd = scale.mean.item(), scale.sd.item()
        with np.errstate(all="ignore"):
            kurtosis = components.weights @ ((components.scales[name] - mean) / sd) ** 4
        properties[:, j] = [mean, sd, kurtosis, scale.tail_index, *scale.quantiles(_LEVELS)[:, 0]]
    draws = np.reshape([posterior[name] for name in scales], (-1, *posterior["w"].shape[:2]))
    quantiles = dict(zip(_LEVELS, properties[4:], strict=True))
    return Quantities(list(scales), draws, *properties[:4], quantiles=quantiles)  # type: ignore[misc]


def uncrossed_valley(fit: Fit, posterior: Mapping[str, Floats]) -> tuple[str, float] | None:
    """A scale with two exact humps that the chains seldom pass between, and where they part."""
    for name, scale in fit.posterior.scales.items():
        # Draws cannot tell whether they missed a hump with much less than 1% of the mass.
        low, high = np.clip(scale.quantiles([0.005, 0.995])[:, 0], 1e-150, 1e150)
        edges = np.geomspace(low, high, 50)
        mass = np.diff(scale.cdf(edges))
        banks = np.minimum(np.maximum.accumulate(mass), np.maximum.accumulate(mass[::-1])[::-1])
        if (valley := np.flatnonzero(mass < 0.05 * banks)).size:
            floor = edges[valley[len(valley) // 2]]
            if np.count_nonzero(np.diff(posterior[name] > floor, axis=1)) < _LEAST_CROSSINGS:
                return name, float(floor)
    return None
