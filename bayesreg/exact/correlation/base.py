"""What every kind of correlation can do with N rows, whose correlation matrix is C = LLᵀ.

Each method works at K points x (K, c): the unconstrained form of the correlation's
hyperparameters, end to end. Columns (K or 1, N, P) are already divided by each row's sd, and
rows are in their own order, going in and coming out.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy.linalg.lapack import dpbtrf, dtbtrs

from bayesreg.common.arrays import Flags, Floats, Integers
from bayesreg.specification.series import Series


class Whitener(ABC):
    def __init__(self, series: Series) -> None:
        self.series = series
        in_order = np.array_equal(series.order, np.arange(series.count))
        # Slices, where they serve, save a copy of the columns each way.
        self._sort = slice(None) if in_order else series.order
        self._unsort = slice(None) if in_order else np.argsort(series.order)

    @abstractmethod
    def cost(self, columns: int) -> float:
        """Rough seconds for one point."""

    def whiten(self, x: Floats, columns: Floats) -> tuple[Floats, Floats]:
        """L⁻¹ columns (K, N, P), and log det C (K,).

        Row i of the result is that row's standardised innovation, given the earlier rows of its
        series. Where C cannot be factored, the columns are zero and the determinant is infinite.
        """
        with np.errstate(all="ignore"):
            whitened, log_determinant = self._whitened(x, columns[:, self._sort])
        failed = ~np.isfinite(log_determinant) | (log_determinant > 1e-6)  # Exactly, det C ≤ 1.
        whitened[failed], log_determinant[failed] = 0, np.inf
        return whitened[:, self._unsort], log_determinant

    def given_others(self, x: Floats, columns: Floats, observed: Flags) -> tuple[Floats, Floats]:
        """Each row's mean (K, N, P) and variance (K, N), given the `observed` rows but itself."""
        known = np.where(observed[:, None], columns, 0)[:, self._sort]
        with np.errstate(all="ignore"):
            mean, variance = self._given_others(x, known, observed[self._sort])
        return mean[:, self._unsort], np.maximum(variance, 0)[:, self._unsort]

    def correlations(self, x: Floats, chosen: Integers) -> Floats:
        """Some columns of C, (K, N, n)."""
        codes = self.series.codes
        matrix = np.where(codes[:, None] == codes[chosen], self._as_one_series(x, chosen), 0)
        matrix[:, chosen, np.arange(len(chosen))] = 1
        return matrix

    @abstractmethod
    def _whitened(self, x: Floats, columns: Floats) -> tuple[Floats, Floats]:
        """As `whiten`, with the rows in `series.order`."""

    @abstractmethod
    def _given_others(self, x: Floats, columns: Floats, observed: Flags) -> tuple[Floats, Floats]:
        """As `given_others`, with the rows in `series.order`."""

    @abstractmethod
    def _as_one_series(self, x: Floats, chosen: Integers) -> Floats:
        """As `correlations`, if all the rows were different rows of one series."""


def whiten_banded(columns: Floats, bands: Floats) -> tuple[Floats, Floats]:
    """Whiten in place, where rows j and j + d have the covariance `bands[k, d, j]`."""
    log_determinant = np.full(len(bands), np.inf)
    for k, band in enumerate(bands):
        factor, failed = dpbtrf(band, lower=1)
        if not failed:
            log_determinant[k] = 2 * np.log(factor[0]).sum()
            columns[k] = dtbtrs(factor, columns[k], uplo="L")[0]
    return columns, log_determinant
