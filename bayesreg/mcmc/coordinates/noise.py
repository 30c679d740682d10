"""The noise, as the compiled density takes it: the rows' sds, and how far apart the rows are."""

import numpy as np
from scipy.spatial.distance import pdist, squareform

from bayesreg.common.arrays import Floats, Integers
from bayesreg.errors import BayesregError
from bayesreg.mcmc.compiled.correlation import ARMA, DECAYS, MARKOV, VISITS, Spacing
from bayesreg.mcmc.compiled.density import Sds
from bayesreg.mcmc.coordinates.theta import ThetaLayout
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


def independent() -> Spacing:
    """The spacing of no correlated rows at all."""
    none = np.empty(0, int)
    return Spacing(np.array([MARKOV, 0]), np.zeros(1, int), np.empty(0), none, none.reshape(0, 2))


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
            form, by_series = [DECAYS[correlation.kind], 0], list(map(pdist, each))
        apart = np.concatenate(by_series)
    distances, which = np.unique(np.where(np.isinf(apart), -1.0, apart), return_inverse=True)
    return Spacing(np.array(form), bounds, distances, which, _by_pattern(by_series))


def _by_pattern(distances: list[Floats]) -> Integers:
    """`Spacing.alike`, from the distances within each series."""
    firsts: dict[bytes, int] = {}
    starts = np.cumsum([0, *map(len, distances)])
    alike = [(firsts.setdefault(x.tobytes(), starts[s]), s) for s, x in enumerate(distances)]
    return np.array(sorted(alike), dtype=int).reshape(-1, 2)
