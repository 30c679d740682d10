"""The data as the compiled density takes them: as few rows as will do, and the noise at each."""

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import squareform

from bayesreg.common.arrays import Floats, Integers
from bayesreg.common.validation import check_count
from bayesreg.mcmc.compiled import likelihoods as compiled
from bayesreg.mcmc.compiled.correlation import ARMA, KINDS, MARKOV, VISITS, Spacing
from bayesreg.mcmc.compiled.density import Sds
from bayesreg.mcmc.coordinates.theta import ThetaLayout
from bayesreg.mcmc.internals import Native, c_function
from bayesreg.specification.noise import model as noise_model
from bayesreg.specification.rows import GroupRows, Rows
from bayesreg.specification.series import Series

_MOST_PAIRS = 2_000_000  # Past this one step takes about a second, and a run takes days.
_NEVER = -300.0  # The log of a ratio that is zero.
_ROUNDING = 1e-14  # With less than this share of its length left, a column has nothing left.
_BLOCK = 2**19  # Numbers that are rotated at once.


class RowsTerm(NamedTuple):
    """The density of the data's rows, at (forms @ state, the first few log sds, z)."""

    density: Native
    forms: Floats
    sds: int = 0


def independent_rows(layout: ThetaLayout, rows: Rows, which_sd: Integers) -> RowsTerm:
    """There is a `which_sd` for each row that is left, if they were compressed."""
    resolved, response, count = layout.resolved, rows.response, len(which_sd)
    likelihood, target = resolved.likelihood, resolved.likelihood.rough_eta(response)
    link = getattr(likelihood, "link", "")  # Ratings use the binomial of their link.
    name = f"{link.capitalize()}Binomial" if link else type(likelihood).__name__
    distribution = compiled.DISTRIBUTIONS[name]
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
        case noise_model.NoiseCurve(centre, gamma):
            return sds_from(log_sigma + (distinct - centre) @ layout.coloured(gamma)), which
        case noise_model.ProportionalNoise(proportion):
            forms = np.repeat(layout.form(proportion.name), len(distinct), axis=0)
            sizes = np.abs(distinct[:, 0])
            forms[:, -1] = np.log(sizes, where=sizes > 0, out=np.full(len(sizes), 2 * _NEVER))
            return sds_from(log_sigma, forms - log_sigma, 0.5), which


def spacing_of(correlation: noise_model.Correlation, series: Series) -> Spacing:
    bounds = np.append(np.flatnonzero(series.is_first), series.count)
    by_series: list[Floats] = []
    if isinstance(correlation, noise_model.ArmaCorrelation):
        form = [ARMA, correlation.ar.size if correlation.ar else 0]
        apart = series.gaps(correlation.steps(series))
    elif isinstance(correlation, noise_model.DecayCorrelation) and correlation.is_markov(series):
        form, apart = [MARKOV, 0], series.gaps(series.places[:, 0])
    else:
        pairs = int(np.sum(np.diff(bounds) * (np.diff(bounds) - 1) // 2))
        remedy = "Sample fewer rows, or split them into independent sets with by=."
        check_count(pairs, _MOST_PAIRS, "pairs of correlated rows for the sampler", remedy)
        if isinstance(correlation, noise_model.VisitCorrelations):
            form = [VISITS, len(correlation.effects)]
        else:
            form = [KINDS.index(correlation.kind), 0]
        each = np.split(series.places[series.order], bounds[1:-1])
        by_series = [squareform(correlation.separations(x, x), checks=False) for x in each]
        apart = np.concatenate(by_series)
    distances, which = np.unique(np.where(np.isinf(apart), -1.0, apart), return_inverse=True)

    firsts: dict[bytes, int] = {}  # Series with the same distances share one factor.
    starts = np.cumsum([0, *map(len, by_series)])
    alike = sorted((firsts.setdefault(x.tobytes(), starts[s]), s) for s, x in enumerate(by_series))
    return Spacing(np.array(form), bounds, distances, which, np.array(alike, int).reshape(-1, 2))


def compressed(
    dense: Floats, groups: list[GroupRows], variance: Integers, root: Floats
) -> tuple[Floats, list[GroupRows], Integers]:
    """Fewer rows, if there can be, with the same sum of squared residuals whatever w is.

    The rows, which have been multiplied by `root`, are the fixed columns beside the target, the
    groups' columns, and which variance each has. Those that share a variance and their levels are
    rotated until only a few touch those levels. The rest give way to their triangular factor.
    """
    cell, effects = variance, [group.values.shape[1] for group in groups]
    for group in groups:
        pairs = cell * (len(group.term.levels) + 1) + group.codes + 1
        cell = np.unique(pairs, return_inverse=True)[1]
    cells, variances, width = cell.max(initial=0) + 1, variance.max(initial=0) + 1, sum(effects)
    if cells * max(effects, default=0) + variances * (dense.shape[1] + 1) >= len(dense):
        return dense, groups, variance

    means, blocks = root @ dense / (root @ root), []  # About these means, no digits cancel.
    for some in np.array_split(np.argsort(cell, kind="stable"), 1 + dense.size // _BLOCK):
        centred = dense[some] - np.outer(root[some], means)
        table = np.column_stack([*(g.values[some] for g in groups), root[some], centred])
        blocks.append(_triangles(table, some, cell[some], width))
    table, origins = map(np.concatenate, zip(*blocks, strict=True))
    apart = np.where(table[:, :width].any(axis=1), variances + cell[origins], variance[origins])
    table, origins = _triangles(table, origins, apart, 0)

    *values, root, dense = np.hsplit(table, np.cumsum([*effects, 1]))
    groups = [GroupRows(g.term, g.codes[origins], x) for g, x in zip(groups, values, strict=True)]
    return dense + root * means, groups, variance[origins]


def _triangles(table: Floats, rows: Any, cell: Integers, width: int) -> tuple[Floats, Integers]:
    """Each cell's triangular factor, and which of the `rows` each new one stands in for.

    The first `width` columns may depend on each other, so what rounding leaves there is removed.
    """
    order, sizes = np.argsort(cell, kind="stable"), np.bincount(cell)
    starts, factors, origins = np.cumsum(sizes) - sizes, [], []
    for size in np.unique(sizes[sizes > 0]):
        members = order[starts[sizes == size, None] + np.arange(size)]
        factor = np.linalg.qr(table[members], mode="r")
        first = factor[..., :width]
        first[np.abs(first) < _ROUNDING * np.linalg.norm(first, axis=1, keepdims=True)] = 0
        factors.append(factor.reshape(-1, table.shape[1]))
        origins.append(rows[members[:, : factor.shape[1]]].ravel())
    return np.vstack(factors), np.concatenate(origins)
