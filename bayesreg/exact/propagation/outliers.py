"""The other modes that Student-t noise can give, in which other rows are the outliers.

Weights cannot correct an approximation where it has no draws. So it is widened to reach each such
mode that matters. If they lie too far apart for that, the weights do not settle.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from bayesreg.common.arrays import Floats, as_dense, slices
from bayesreg.common.progress import Advance
from bayesreg.errors import UnsettledIntegral
from bayesreg.exact.integration.modes import Mode
from bayesreg.exact.propagation.approximation import Approximation, climb
from bayesreg.exact.propagation.sites import Propagation, Sites
from bayesreg.exact.solvers.blocked import StandIns

_APART = 3.0  # In sds of a row's curve. A nearer mode is within reach as it is.
_REACH = 2.0  # Where the widened approximation puts the others.
_MATTERS = 0.01  # The least share of a variance.
_SURPRISE = 10.0  # The least factor by which the approximation falls short of the density there.
_SEARCH_DF = 1.5
_TRIED_ROWS = 64


def covering(
    propagation: Propagation, mode: Mode, sites: Sites, advance: Advance
) -> tuple[Approximation, list[Mode]]:
    """An approximation about the highest mode that reaches the others, and their modes of θ."""
    peaks = [(mode, sites)]
    for x, start in _other_lines(propagation, mode, sites):
        if all(_distances(propagation, *peak, start.centres).max() > _APART for peak in peaks):
            with suppress(UnsettledIntegral):  # Then there is no mode near this start.
                peaks.append(climb(propagation, x, start, advance))
    (mode, sites), *others = sorted(peaks, key=lambda peak: -peak[0].log_mass)
    curves, log_masses = _outliers_fitted(propagation, mode, sites)
    curves = np.vstack([*(each.centres for _, each in others), curves])
    log_masses = np.append([each.log_mass - mode.log_mass for each, _ in others], log_masses)
    distances = _distances(propagation, mode, sites, curves)
    farthest = distances.max(axis=1)
    matter = (farthest > _APART) & (log_masses + 2 * np.log(farthest) > np.log(_MATTERS))
    matter &= log_masses + farthest**2 / 2 > np.log(_SURPRISE)
    shares = (_REACH / distances[matter].max(axis=0, initial=_REACH)) ** 2
    modes = [each for (each, _), matters in zip(others, matter, strict=False) if matters]
    return replace(Approximation.of(propagation, mode, sites), slack=shares), [mode, *modes]


def _distances(propagation: Propagation, mode: Mode, sites: Sites, curves: Floats) -> Floats:
    """How many sds some curves (K, N) lie from that of a mode, at each row."""
    given = propagation.solver.given(mode.x[None], sites.stand_ins)
    means, variances = given.moments(propagation.target.phi)
    return np.asarray(np.nan_to_num(np.abs(curves - means) / np.sqrt(variances)))


def _other_lines(
    propagation: Propagation, mode: Mode, sites: Sites
) -> Iterator[tuple[Floats, Sites]]:
    """Very robust fits, from starts that each trust some of the rows, as values of θ and sites."""
    target, solver, rng = propagation.target, propagation.solver, np.random.default_rng(0)
    sigma, theta = target.unit(mode.x[None]), target.resolved.theta
    errors = (target.rough - sites.centres[0]) / sigma[0]
    # Lines that cross are found from the rows on one side of a random direction.
    scores = rng.standard_normal((1, 12 if solver.cost < 1e-3 else 2, target.rows.width))
    drawn = target.curve(solver.given(mode.x[None], sites.stand_ins).from_scores(scores))[:, 0].T
    sides = (drawn - sites.centres) * errors > 0
    trusted = np.vstack([errors > 0.5, errors < -0.5, np.abs(errors) > 2, sides])
    for some in slices(len(trusted), solver.batch):
        weights = np.where(trusted[some], 1, 1e-3)
        x, spreads = np.tile(mode.x, (len(weights), 1)), np.ones((len(weights), 1))
        targets = np.broadcast_to(target.rough, weights.shape)
        for _ in range(15):  # The EM algorithm.
            given = solver.given(x, StandIns(weights / (spreads * sigma**2), targets))
            curves = target.curve(given.from_scores(np.zeros((len(x), 1, target.rows.width))))
            squares = ((targets - curves[..., 0].T) / sigma) ** 2
            if "sigma" in theta.names:
                spreads = np.quantile(squares, 0.4, axis=1, keepdims=True).clip(1e-4) / 0.4
            weights = (_SEARCH_DF + 1) / (_SEARCH_DF + squares / spreads)
        if "sigma" in theta.names:
            x[:, theta.entry("sigma")] += np.log(spreads[:, 0]) / 2
        if "df" in theta.names:
            x[:, theta.entry("df")] = np.log(_SEARCH_DF)
        for each, curve in zip(x, curves[..., 0].T, strict=True):
            yield each, propagation.tangent(each[None], curve[None])


def _outliers_fitted(propagation: Propagation, mode: Mode, sites: Sites) -> tuple[Floats, Floats]:
    """Curves (K, N) drawn towards one outlier each, and their log densities less the mode's.

    Two rows that are alone in a level and far apart give a mode near each.
    """
    target, x = propagation.target, mode.x[None]
    given = propagation.solver.given(x, sites.stand_ins)
    (means,), (variances,) = given.moments(target.phi)
    errors, squares = target.rough - means, target.unit(x)[0] ** 2
    leverages = np.where(errors**2 > _APART**2 * variances, variances / squares, 0)
    chosen = np.argsort(-leverages)[: min(_TRIED_ROWS, np.count_nonzero(leverages))]
    moves = given.covariance_times(as_dense(target.phi[chosen]).T)[0].T
    moves *= (errors[chosen] / variances[chosen])[:, None]
    u = given.from_scores(np.zeros((1, 1, target.rows.width)))[0]
    u = np.vstack([u, *(u + share * moves for share in (0.5, 0.8, 1))])
    heights = target.log_joint(target.resolved.w_from(u), np.repeat(x, len(u), axis=0))
    return target.curve(u[None, 1:])[:, 0].T, heights[1:] - heights[0]
