"""The data as the compiled density takes them: the response, and the noise's sds and spacing."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist, squareform

from bayesreg.common.arrays import Floats, Integers
from bayesreg.errors import BayesregError
from bayesreg.mcmc.compiled import rows as compiled
from bayesreg.mcmc.compiled.correlation import ARMA, KINDS, MARKOV, VISITS, Spacing
from bayesreg.mcmc.compiled.density import Sds
from bayesreg.mcmc.compiled.likelihoods import distribution_of
from bayesreg.mcmc.coordinates.theta import ThetaLayout
from bayesreg.mcmc.internals import Native, c_function
from bayesreg.specification.noise.model import (
    ArmaCorrelation,
    Correlation,
    DecayCorrelation,
    NoiseCurve,
    ProportionalNoise,
    VisitCorrelations,
)
from bayesreg.specification.rows import Rows
from bayesreg.specification.series import Series

_MOST_PAIRS = 2_000_000  # Past this one step takes about a second, and a run takes days.
_NEVER = -300.0  # The log of a ratio that is zero.


class RowsTerm(NamedTuple):
    """The density of the data's rows, at (forms @ state, the first few log sds, z)."""

    density: Native
    forms: Floats
    sds: int = 0


def independent_rows(layout: ThetaLayout, rows: Rows, which_sd: Integers) -> RowsTerm:
    """There is a `which_sd` for each row that is left, if they were compressed."""
    resolved, response, count = layout.resolved, rows.response, len(which_sd)
    likelihood, target = resolved.likelihood, resolved.likelihood.rough_eta(response)
    distribution = distribution_of(likelihood)
    row = c_function(distribution.row, compiled.ROW).address
    if cutpoints := resolved.cutpoints:
        ranks = response.values.astype(int)
        ratings = compiled.Ratings(row, cutpoints.anchor, ranks, response.n_rows, target)
        return RowsTerm(Native(compiled.of_ratings, ratings), layout.coloured(cutpoints))

    forms = [layout.log_of(*each) for each in likelihood.parameters.items()] or [layout.constant(0)]
    values, place, sds = response.values, np.zeros(count, int), 0
    (lower, upper), (low, high) = response.bounds, likelihood.support
    bounds = np.where([lower > low, upper < high], [lower, upper], [[-np.inf], [np.inf]])
    if resolved.censored and likelihood.has_noise:
        bounds = (bounds - target) * (1 if rows.weights is None else np.sqrt(rows.weights))
        place = (1 + which_sd) * (np.isfinite(bounds) & (bounds != 0)).any(axis=0)
        sds = int(place.max(initial=0))
    if likelihood.has_noise:  # z has digits that η, beside a large t, would lose.
        values = target = np.zeros(count)
    if resolved.zeros:
        columns = np.empty((count, 0)) if rows.noise_phi is None else rows.noise_phi
        distinct, which = np.unique(np.c_[np.ones(count), columns], axis=0, return_inverse=True)
        forms, place = [*forms, distinct @ layout.coloured(resolved.zeros)], 1 + which
    observed = compiled.Observed(
        row,
        c_function(distribution.normaliser, compiled.NORMALISER).address,
        c_function(distribution.log_tail, compiled.TAIL).address if resolved.censored else 0,
        values,
        np.ones(count) * response.n_trials,
        np.ones(count) if resolved.is_gaussian else response.n_rows,  # Compressed rows hold theirs.
        target,
        bounds[0] if resolved.censored else values,
        bounds[1] if resolved.censored else values,
        place,
    )
    return RowsTerm(Native(compiled.log_density, observed), np.vstack(forms), sds)


def sds_from(log_scale: Floats, log_ratio: Floats | None = None, power: float = 0.0) -> Sds:
    if log_ratio is None:
        log_ratio = np.append(np.zeros(log_scale.shape[1] - 1), _NEVER)
    log_scale, log_ratio = np.broadcast_arrays(log_scale, log_ratio)
    return Sds(log_scale, log_ratio, np.full(len(log_scale), power))


def noise_sds(layout: ThetaLayout, rows: Rows) -> tuple[Sds, Integers]:
    """The noise's distinct sds at row weight 1, and which of them each row has."""
    varying, log_sigma = layout.resolved.noise.varying, layout.log_sigma
    if not varying or rows.noise_phi is None or not len(rows):
        return sds_from(log_sigma), np.zeros(len(rows), int)
    distinct, which = np.unique(rows.noise_phi, axis=0, return_inverse=True)
    match varying:
        case NoiseCurve(centre, gamma):
            return sds_from(log_sigma + (distinct - centre) @ layout.coloured(gamma)), which
        case ProportionalNoise(proportion):
            forms = np.repeat(layout.form(proportion.name), len(distinct), axis=0)
            sizes = np.abs(distinct[:, 0])
            forms[:, -1] = np.log(sizes, where=sizes > 0, out=np.full(len(sizes), 2 * _NEVER))
            return sds_from(log_sigma, forms - log_sigma, 0.5), which


def spacing_of(correlation: Correlation, series: Series) -> Spacing:
    bounds = np.append(np.flatnonzero(series.is_first), series.count)
    by_series: list[Floats] = []
    if isinstance(correlation, ArmaCorrelation):
        form = [ARMA, correlation.ar.size if correlation.ar else 0]
        apart = series.gaps(correlation.steps(series))
    elif isinstance(correlation, DecayCorrelation) and correlation.is_markov(series):
        form, apart = [MARKOV, 0], series.gaps(series.places[:, 0])
    elif (pairs := int(np.sum(np.diff(bounds) * (np.diff(bounds) - 1) // 2))) > _MOST_PAIRS:
        raise BayesregError(
            f"This correlation links {pairs:,} pairs of rows, past the sampler's limit of "
            f"{_MOST_PAIRS:,}. Sample fewer rows, or split them into independent sets with by=."
        )
    else:
        each = np.split(series.places[series.order], bounds[1:-1])
        if isinstance(correlation, VisitCorrelations):
            form = [VISITS, len(correlation.effects)]
            by_series = [squareform(correlation.separations(x, x), checks=False) for x in each]
        else:
            form, by_series = [KINDS.index(correlation.kind), 0], list(map(pdist, each))
        apart = np.concatenate(by_series)
    distances, which = np.unique(np.where(np.isinf(apart), -1.0, apart), return_inverse=True)

    firsts: dict[bytes, int] = {}  # Series with the same distances share one factor.
    starts = np.cumsum([0, *map(len, by_series)])
    alike = sorted((firsts.setdefault(x.tobytes(), starts[s]), s) for s, x in enumerate(by_series))
    return Spacing(np.array(form), bounds, distances, which, np.array(alike, int).reshape(-1, 2))
