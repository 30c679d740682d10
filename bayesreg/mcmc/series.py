"""Rows with correlated noise, put in order."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats, Integers
from bayesreg.specification.priors.noise_model import ArmaCorrelation, DecayCorrelation
from bayesreg.specification.rows import Series


class Sequenced(NamedTuple):
    """The rows series by series, and within each by the first coordinate."""

    order: Integers  # (N,): each one's position among the user's rows.
    bounds: Integers  # (S + 1,): where each series starts.
    places: Floats  # (N, C): whole steps for ARMA, and coordinates for Decay.

    @property
    def lengths(self) -> Integers:
        return np.diff(self.bounds)


def sequenced(correlation: ArmaCorrelation | DecayCorrelation, series: Series) -> Sequenced:
    places = series.places
    if isinstance(correlation, ArmaCorrelation):
        places = correlation.steps(series)[:, None]
    codes = pd.factorize(series.labels)[0]
    order = np.lexsort((places[:, 0], codes))
    bounds = np.append(0, np.cumsum(np.bincount(codes)))
    return Sequenced(order, bounds, places[order].astype(float))
