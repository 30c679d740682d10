"""Correlated noise at given hyperparameters: whitening rows, and foreseeing a row from others.

ARMA and exponential decay along one column are state-space processes, and cost O(N). Any other
correlation takes a dense matrix for each pattern of places.
"""

from bayesreg.exact.correlation.arma import ArmaWhitener
from bayesreg.exact.correlation.base import Whitener
from bayesreg.exact.correlation.dense import DenseWhitener
from bayesreg.exact.correlation.markov import MarkovWhitener, exponential_link, first_order_link
from bayesreg.specification.noise.model import ArmaCorrelation, DecayCorrelation
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows


def whitener_of(resolved: ResolvedModel, rows: Rows) -> Whitener | None:
    """The algebra of a model's correlation at some rows, if they are correlated."""
    correlation, series = resolved.noise.correlation, rows.series
    if not (correlation and series and len(rows)):
        return None
    if isinstance(correlation, ArmaCorrelation):
        if correlation.ma is None and correlation.ar and correlation.ar.size == 1:
            return MarkovWhitener(series, correlation.steps(series), first_order_link)
        return ArmaWhitener(correlation, series)
    if isinstance(correlation, DecayCorrelation) and correlation.is_markov(series):
        return MarkovWhitener(series, series.places[:, 0], exponential_link)
    return DenseWhitener(correlation, series)
