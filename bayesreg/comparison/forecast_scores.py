"""Scoring each row by how well the earlier rows foresee it.

The later rows are cut into a few blocks, and the model is solved again on the rows before each.
Within a block, the Gaussian at each θ is conditioned row by row, and the points are reweighted by
their success so far. So no score uses its own row or a later one, save through default priors and
the basis, which stay those of the whole fit.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular
from scipy.special import logsumexp

from bayesreg.common.arrays import Floats, Integers
from bayesreg.errors import BayesregError, listing
from bayesreg.exact.correlation.forecast import Forecast
from bayesreg.exact.solution import solve
from bayesreg.exact.summary.summary import summarise
from bayesreg.posterior.interface import Posterior
from bayesreg.specification.priors.distributions import log_bell
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows

MOST_SCORED = 1_000
_BLOCKS = 5


def forecast_scores(fits: Mapping[str, Posterior], rows: Mapping[str, Rows]) -> pd.DataFrame:
    """log p(tᵢ | the earlier rows) by position and fit, in the later half or the last 1,000 rows.

    The fits must be of the same rows in the same order. "Earlier" goes by the time of the models
    that have correlated noise, and otherwise by the order of the rows.
    """
    if others := listing(name for name, fit in fits.items() if not fit.resolved.is_gaussian):
        raise BayesregError(
            f"Forecasts are scored only under Gaussian noise, which {others} lacks. "
            "Rank by='loo', with leave_out= naming a column of periods."
        )
    if any((each.response.n_rows > 1).any() for each in rows.values()):
        raise BayesregError("Rows with counts= have no order to forecast in. Rank by='loo'.")
    if sampled := listing(name for name, fit in fits.items() if fit.is_sampled):
        raise BayesregError(
            f"Scoring forecasts solves a model many times, so it needs exact fits, and "
            f"{sampled} holds draws. Use fit in place of sample, or rank by='loo'."
        )
    if len(order := _order_in_time(list(rows.values()))) < 2 * _BLOCKS:
        raise BayesregError(f"Scoring forecasts needs at least {2 * _BLOCKS} rows. Compare by loo.")
    first = max(len(order) // 2, len(order) - MOST_SCORED)
    ends, scores = np.linspace(first, len(order), _BLOCKS + 1).astype(int), {}
    for name, own in rows.items():
        blocks = ((own.take(order[:a]), own.take(order[a:b])) for a, b in pairwise(ends))
        scores[name] = np.concatenate([_scores(fits[name].resolved, *block) for block in blocks])
    return pd.DataFrame(scores, order[first:])


def _order_in_time(each: Sequence[Rows]) -> Integers:
    all_series = [rows.series for rows in each if rows.series]
    if any(series.places.shape[1] > 1 for series in all_series):
        raise BayesregError(
            "Noise that decays over several columns puts the rows in no order, so there is "
            "nothing to forecast. Compare by loo, which scores each row from all the others."
        )
    orders = [np.argsort(series.places[:, 0], kind="stable") for series in all_series]
    if not orders:
        return np.arange(len(each[0]))
    for series in all_series[1:]:
        # Within each of this model's series, the first model's order must go forward in time.
        ordered = series.take(orders[0])
        times = ordered.places[np.argsort(ordered.codes, kind="stable"), 0]
        if (np.diff(times, prepend=0) < 0)[~ordered.is_first].any():
            raise BayesregError(
                "The models put the rows in different orders in time, so their forecasts are not "
                "comparable. Give every correlation the same time column."
            )
    return orders[0]


def _scores(resolved: ResolvedModel, earlier: Rows, block: Rows) -> Floats:
    forecast = Forecast.of(solve(summarise(earlier), resolved), block, jointly=True)
    weights = forecast.parts.weights
    log_densities = np.zeros((len(weights), len(block) + 1))
    for point, mean, covariance in forecast.joint():
        log_densities[point, 1:] = _one_by_one(block.less_offset - mean, covariance)
    so_far = logsumexp(log_densities.cumsum(axis=1), axis=0, b=weights[:, None])
    return np.asarray(np.diff(so_far))


def _one_by_one(errors: Floats, covariance: Floats) -> Floats:
    """The log density of each of some Gaussian errors, given those before it."""
    try:
        root = np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        raise BayesregError(
            "The earlier rows say so little of the later ones that their forecasts cannot be "
            "scored. Use narrower priors or fewer columns, or compare by loo."
        ) from None
    return log_bell(solve_triangular(root, errors, lower=True)) - np.log(np.diag(root))
