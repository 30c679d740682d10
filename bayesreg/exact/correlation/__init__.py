"""Correlated noise at given hyperparameters: whitening rows, and foreseeing a row from others.

ARMA and exponential decay along one column are state-space processes, and cost O(N). Any other
decay takes a dense matrix for each series.
"""

from bayesreg.exact.correlation.arma import ArmaWhitener
from bayesreg.exact.correlation.base import Whitener
from bayesreg.exact.correlation.decay import DenseWhitener, NuggetWhitener
from bayesreg.exact.correlation.markov import MarkovWhitener, exponential_link, first_order_link
from bayesreg.specification.noise.model import ArmaCorrelation, DecayCorrelation
from bayesreg.specification.series import Series


def whitener(correlation: ArmaCorrelation | DecayCorrelation, series: Series) -> Whitener:
    """The algebra of one kind of correlation, at the places of some rows."""
    if isinstance(correlation, ArmaCorrelation):
        if correlation.ma is None and correlation.ar and correlation.ar.size == 1:
            return MarkovWhitener(series, correlation.steps(series), first_order_link)
        return ArmaWhitener(correlation, series)
    if correlation.kind != "exponential" or series.places.shape[1] > 1:
        return DenseWhitener(correlation, series)
    if correlation.nugget:
        return NuggetWhitener(correlation, series)
    return MarkovWhitener(series, series.places[:, 0], exponential_link)
