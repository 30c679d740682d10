"""Exact learning one row at a time, on plain arrays, for live loops."""

from math import isfinite, lgamma, log, log1p, pi, sqrt
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack, qr, solve_triangular

from bayesreg.common.arrays import Floats
from bayesreg.common.limits import MAX_COLUMNS, MAX_MAGNITUDE
from bayesreg.common.validation import whole
from bayesreg.errors import BayesregError
from bayesreg.specification.priors.coefficients import GaussianPrior, ScaledNormal
from bayesreg.specification.priors.resolve import gaussian_block
from bayesreg.specification.priors.scales import GammaPrecision, Known, ScalePrior


class Online:
    """A conjugate posterior that predicts a row and then learns it, each in O(M²).

    It keeps the triangular factor of the precision, and applies S⁻¹ += βφφᵀ to that. The priors
    must be explicit and conjugate: `Normal` or `ScaledNormal` with `Known` noise, or
    `ScaledNormal` with `GammaPrecision`. `log_score` sums log p(tᵢ | the rows before it), which
    is the log evidence. Unlike a `Fit`, it changes in place.

    >>> import bayesreg as br
    >>> online = br.Online(1, prior=br.Normal(sd=4), noise=br.Known(precision=1 / 16))
    >>> online.predict([0.0])
    (0.0, 4.0)
    >>> round(online.learn([1.0], 1.0), 4), online.coef.round(4)
    (-2.6674, array([0.5]))
    """

    def __init__(self, columns: int, *, prior: GaussianPrior, noise: ScalePrior) -> None:
        self._size = size = whole(columns, "columns", 1, MAX_COLUMNS)
        scaled = isinstance(prior, ScaledNormal)
        known = isinstance(noise, Known) and not noise.column
        conjugate = known or (scaled and isinstance(noise, GammaPrecision))
        if not isinstance(prior, GaussianPrior) or prior.learned or not conjugate:
            raise BayesregError(
                "Online needs conjugate priors: a Normal of known spread with Known noise, or "
                "ScaledNormal with GammaPrecision. For any others, use Fit.update."
            )
        self._sigma = noise.sigma if isinstance(noise, Known) else None
        self._shape = noise.shape if isinstance(noise, GammaPrecision) else 0.0
        self._rate = noise.rate if isinstance(noise, GammaPrecision) else 0.0
        block = gaussian_block("w", np.arange(size), prior)
        root = np.diag(block.root) if block.root.ndim == 1 else block.root
        # The prior as M made-up rows with noise σ, so that real rows go in as they are.
        rows = solve_triangular(root, np.column_stack([np.eye(size), block.mean]), lower=True)
        self._factor = np.zeros((size + 1, size + 1), order="F")
        self._factor[:size] = qr(rows if scaled else rows * self._sigma, mode="r")[0]
        self._row = np.zeros((1, size + 1), order="F")
        self._panel = min(size + 1, 4)
        self.log_score = 0.0
        self.rows_used = self.rows_dropped = 0

    def _project(self, phi: Any) -> tuple[float, float]:
        """The predictive mean, and the predictive variance over σ². It leaves φ in `_row`."""
        row, factor = self._row[0], self._factor
        try:
            if len(phi) != self._size:
                raise ValueError
            row[:-1] = phi
        except (TypeError, ValueError):
            raise BayesregError(f"A row must be a sequence of {self._size} numbers.") from None
        row[-1], factor[-1, -1] = 0, 1  # Then the solve's last entry is minus the mean.
        solved = blas.dtrsv(factor, row, trans=1)
        return 0.0 - solved.item(-1), 1 + blas.ddot(solved, solved, self._size)

    def predict(self, phi: Any) -> tuple[float, float]:
        """The mean and the sd of a new observation at φ (M,)."""
        mean, spread = self._project(phi)
        if self._sigma:
            return mean, self._sigma * sqrt(spread)
        bounded = self._shape > 1
        sd = sqrt(spread * self._rate / (self._shape - 1)) if bounded else np.inf
        return mean if self._shape > 0.5 else np.nan, sd

    def learn(self, phi: Any, target: float) -> float:
        """Absorb one row, and return log p(t | the rows before it).

        A row that misses a value is dropped and counted, and gives NaN.
        """
        mean, spread = self._project(phi)
        try:
            target = np.nan if target is None else float(target)
        except (TypeError, ValueError):
            raise BayesregError(f"The target must be one number or NaN, not {target!r}.") from None
        if not (abs(target) <= MAX_MAGNITUDE and isfinite(spread)):
            if not (np.isnan(target) or np.isnan(self._row).any()):
                raise BayesregError(
                    "This row holds an infinite or vast value, and was not learned."
                )
            self.rows_dropped += 1
            return np.nan
        square = (target - mean) ** 2 / spread
        if self._sigma:
            score = -(log(2 * pi * spread * self._sigma**2) + square / self._sigma**2) / 2
        else:
            score = lgamma(self._shape + 0.5) - lgamma(self._shape)
            score -= log(2 * pi * self._rate * spread) / 2
            score -= (self._shape + 0.5) * log1p(square / (2 * self._rate))
            self._shape, self._rate = self._shape + 0.5, self._rate + square / 2
        self._row[0, -1] = target
        lapack.dtpqrt(0, self._panel, self._factor, self._row, 1, 1)
        self.log_score += score
        self.rows_used += 1
        return score

    @property
    def coef(self) -> Floats:
        """The posterior mean of w, (M,)."""
        mean: Floats = solve_triangular(self._factor[:-1, :-1], self._factor[:-1, -1])
        return mean

    @property
    def cov(self) -> Floats:
        """The posterior covariance of w, (M, M)."""
        root = solve_triangular(self._factor[:-1, :-1], np.eye(self._size))
        with np.errstate(invalid="ignore"):
            cov: Floats = root @ root.T * self.predict(np.zeros(self._size))[1] ** 2
        return cov

    def __repr__(self) -> str:
        return (
            f"Online({self._size} columns, {self.rows_used:,} rows, log score {self.log_score:.2f})"
        )
