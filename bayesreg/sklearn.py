"""The exact posterior as a scikit-learn regressor. It needs the extra, bayesreg[sklearn]."""

from contextlib import suppress
from typing import Any, Self

import numpy as np

from bayesreg.checks.at_fit import cheap_findings, warn_of
from bayesreg.common.arrays import Floats
from bayesreg.common.limits import MAX_COLUMNS
from bayesreg.errors import BayesregError, NoRows
from bayesreg.exact.summary.summary import Summary, summarise
from bayesreg.model import Model
from bayesreg.posterior.fitted import ExactPosterior
from bayesreg.results.fit import Fit
from bayesreg.results.result import posterior_of
from bayesreg.specification.description import obstacle_to_exact
from bayesreg.specification.design.matrix import MatrixDesign
from bayesreg.specification.priors.coefficients import StatedPrior
from bayesreg.specification.priors.scales import ScalePrior

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "bayesreg.sklearn needs scikit-learn 1.7 or later. Install bayesreg[sklearn]."
    ) from error


class BayesianRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """y = intercept + Xw + noise of standard deviation σ, with w and σ integrated out exactly.

    Args:
        prior: As for `Model`: one prior covers the intercept too, unless its scale is learned.
            A dict names "Intercept" and the columns of a DataFrame, or else x0, x1, ….
        noise: As for `Model`.
        fit_intercept: Whether to put a column of ones before X (N, M).

    Attributes:
        coef_: The posterior mean of w, (M,).
        intercept_: That of the intercept, or 0.
        posterior_: The whole `Fit`, for its `summary`, `cov` and `log_evidence`.

    >>> import bayesreg as br
    >>> regressor = BayesianRegressor(prior=br.Flat(), noise=br.Known(sd=1))
    >>> mean, sd = regressor.fit([[0], [1], [2]], [1, 3, 5]).predict([[3]], return_std=True)
    >>> mean.round(2), sd.round(2)
    (array([7.]), array([1.83]))
    """

    posterior_: Fit

    def __init__(
        self,
        *,
        prior: StatedPrior = None,
        noise: ScalePrior | None = None,
        fit_intercept: bool = True,
    ) -> None:
        self.prior = prior
        self.noise = noise
        self.fit_intercept = fit_intercept

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Start afresh. `sample_weight` (N,) counts repeats: 2 is the row twice, and 0 omits it."""
        if self.__sklearn_is_fitted__():
            del self.posterior_
        fit = self._with_rows(X, y, sample_weight)
        if not fit.rows_used:
            raise BayesregError("Every sample_weight is zero, so there is nothing to fit.")
        posterior_of(fit).solve()
        warn_of(cheap_findings(posterior_of(fit)))
        self.posterior_ = fit
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. However they are split, the result is that of one `fit` to them all."""
        with suppress(NoRows):  # Default priors wait for the first row that counts.
            fit = self._with_rows(X, y, sample_weight)
            _ = posterior_of(fit).resolved
            self.posterior_ = fit
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean (N,), and with `return_std` the sd of a new observation too."""
        check_is_fitted(self)
        X = validate_data(self, X, dtype=float, reset=False)
        if not return_std:
            return X @ self.coef_ + self.intercept_
        phi = _with_ones(X, posterior_of(self.posterior_).design)
        table = self.posterior_.predict(phi, prob=None)
        return table["mean"].to_numpy(copy=True), table["sd"].to_numpy(copy=True)

    @property
    def coef_(self) -> Floats:
        check_is_fitted(self)
        return np.array(self.posterior_.mean)[-self.n_features_in_ :]

    @property
    def intercept_(self) -> float:
        check_is_fitted(self)
        return float(self.posterior_.mean.get("Intercept", 0.0))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "posterior_")

    def _with_rows(self, X: Any, y: Any, sample_weight: Any) -> Fit[Model]:
        """The fit to these rows and any earlier ones, not yet solved."""
        model = Model(prior=self.prior, noise=self.noise)
        if obstacle := obstacle_to_exact(model):
            raise BayesregError(f"{obstacle} has no exact posterior. Use Model.sample.")
        earlier = posterior_of(self.posterior_) if self.__sklearn_is_fitted__() else None
        X, y = validate_data(self, X, y, dtype=float, y_numeric=True, reset=earlier is None)
        design = earlier.design if earlier else self._design()
        added = _summary(design, X, y, sample_weight)
        summary = earlier.row_summary.merged(added) if earlier else added
        return Fit(model, ExactPosterior(model, design, summary))

    def _design(self) -> MatrixDesign:
        if self.n_features_in_ >= MAX_COLUMNS:
            raise BayesregError(f"X must have fewer than {MAX_COLUMNS:,} columns.")
        names = list(getattr(self, "feature_names_in_", ()))
        if not names or {"Intercept", "sigma"} & set(names):  # Results keep these for their own.
            names = [f"x{j}" for j in range(self.n_features_in_)]
        return MatrixDesign(("Intercept", *names) if self.fit_intercept else tuple(names))


def _with_ones(X: Floats, design: Any) -> Floats:
    return X if design.layout.intercept is None else np.column_stack([np.ones(len(X)), X])


def _summary(design: Any, X: Floats, y: Floats, repeats: Any) -> Summary:
    if repeats is None:
        return summarise(design.rows(_with_ones(X, design), y))
    repeats = np.full(len(y), repeats) if np.isscalar(repeats) else repeats
    repeats = check_array(repeats, ensure_2d=False, dtype=float, input_name="sample_weight")
    if repeats.shape != y.shape or (repeats < 0).any():
        raise BayesregError(f"sample_weight must hold {len(y):,} numbers, none of them negative.")
    kept = repeats > 0
    return summarise(design.rows(_with_ones(X[kept], design), y[kept], repeats[kept])).as_repeats()
