"""Correlated noise at given hyperparameters: whitening rows, and foreseeing a row from others.

ARMA and exponential decay along one column are state-space processes, and cost O(N). Any other
decay takes a dense matrix for each series.
"""

from bayesreg.exact.correlation.arma import ArmaWhitener
from bayesreg.exact.correlation.base import Whitener
from bayesreg.exact.correlation.decay import DenseWhitener, ExponentialWhitener
from bayesreg.specification.priors.noise_model import ArmaCorrelation, DecayCorrelation
from bayesreg.specification.series import Series


def whitener(correlation: ArmaCorrelation | DecayCorrelation, series: Series) -> Whitener:
    """The algebra of one kind of correlation, at the places of some rows."""
    if isinstance(correlation, ArmaCorrelation):
        return ArmaWhitener(correlation, series)
    if correlation.kind == "exponential" and series.places.shape[1] == 1:
        return ExponentialWhitener(correlation, series)
    return DenseWhitener(correlation, series)
