"""An exact posterior, as users hold it."""

import os
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesreg.common.validation import whole
from bayesreg.errors import BayesregError, KeptRowsWarning, warn
from bayesreg.exact.evidence_optimum import evidence_optimum
from bayesreg.exact.summary.summary import Summary
from bayesreg.posterior.fitted import ExactPosterior, FittedPosterior
from bayesreg.results import updating
from bayesreg.results.inference_data import to_tree
from bayesreg.results.result import M, Result, posterior_of
from bayesreg.storage.saved import write_saved
from bayesreg.tables.dataset import added_data


class Fit(Result[M, FittedPosterior]):
    """The exact posterior, from `Model.fit`. It holds a summary of the rows, and never changes.

    Given the hyperparameters θ, such as σ and the groups' sds, w ~ N(m, S) in closed form:
    S⁻¹ = S₀⁻¹ + ΦᵀR⁻¹Φ and m = S(S₀⁻¹m₀ + ΦᵀR⁻¹t), where S₀ is the prior's covariance and R the
    noise's. θ is integrated out numerically, to within `integration_error`. Under any other
    likelihood w is too, and the fit keeps its rows.

    >>> import bayesreg as br
    >>> model = br.Model("y ~ 1", prior=br.Normal(sd=1), noise=br.Known(sd=1))
    >>> print(model.fit({"y": [1, 2]}).update({"y": 5}).mean.round(6).item())
    2.0
    """

    @property
    def integration_error(self) -> float:
        """The estimated error of the means and sds, in posterior sds, from integrating.

        It is the largest over the hyperparameters and a spread of the coefficients.
        """
        return float(self._posterior.integral.error)

    @property
    def log_evidence(self) -> float:
        """log p(t) = log ∫ p(t | w, σ) p(w, σ), with the priors in force and the basis fixed."""
        self._posterior.refuse_forgetful("evidence")
        if not self._posterior.resolved.proper:
            raise BayesregError(
                "There is no evidence under an improper prior, Flat() or Jeffreys(). "
                "Use proper priors, or compare models by loo."
            )
        return self._posterior.log_evidence

    def evidence_optimum(self) -> pd.Series:
        """The `alpha` = 1/τ² and `beta` = 1/σ² that maximise p(t | α, β), ignoring their priors.

        `effective_parameters` is how many coefficients the rows determine there. With two learned
        scales, each α is named by its term. The posterior itself integrates over these.
        """
        self._posterior.refuse_forgetful("evidence")
        if not isinstance(self._posterior, ExactPosterior):
            raise BayesregError(
                "α and β belong to a model with Gaussian noise. See this one's summary() instead."
            )
        alphas, beta, effective = evidence_optimum(self._posterior.solution)
        names = [f"alpha({block.label})" for block in self._posterior.resolved.learned]
        index = [*(["alpha"] if len(names) == 1 else names), "beta", "effective_parameters"]
        return pd.Series([*alphas, beta, effective], index)

    def update(
        self,
        data: Any,
        target: Any = None,
        *,
        weights: Any = None,
        forget: float | None = None,
        tolerance: float | None = None,
        allow_repeats: bool = False,
    ) -> Self:
        """The posterior after one more row or batch; the earlier rows are not needed.

        The basis and the baselines stay, new levels gain columns, and default priors are resolved
        afresh. With `forget=γ`, each row multiplies the log-likelihood of those before it by γ;
        later updates keep that γ until they are given another. They keep `tolerance` too, which
        is that of `Model.fit`. An update is solved, and so may be refused, when first asked.
        A batch or a file that the fit already holds is refused, unless `allow_repeats` is true.
        """
        dataset = added_data(self._posterior.design, data, target, weights, allow_repeats)
        return type(self)(self.model, updating.updated(self._posterior, dataset, forget, tolerance))

    def to_arviz(
        self,
        data: Any = None,
        target: Any = None,
        *,
        weights: Any = None,
        draws: int = 1000,
        chains: int = 4,
        seed: int = 0,
    ) -> Any:
        """Independent draws as an ArviZ DataTree, with predictions for the fitted rows."""
        posterior = self._posterior
        posterior.refuse_forgetful("log-likelihood of its rows")
        rows = posterior.fitted_rows(data, target, weights)
        chains = whole(chains, "chains", 1, 1_000)
        draws = whole(draws, "draws", 1, 10**7 // chains)
        drawn = posterior.sample(chains * draws, seed=seed)
        if (count := len(drawn["w"])) < chains * draws:
            raise BayesregError(f"This fit holds {count:,} draws. Keep chains × draws within that.")
        drawn = {name: x.reshape(chains, draws, *x.shape[1:]) for name, x in drawn.items()}
        return to_tree(posterior, rows, drawn, {}, seed)

    def save(self, path: str | os.PathLike[str]) -> None:
        write_saved(path, self._posterior)
        if reason := _why_it_holds_rows(self._posterior.row_summary):
            warn(
                f"{path} holds the fitted rows themselves, or nearly so, since {reason}. "
                "Share it only with those who may see the data.",
                KeptRowsWarning,
            )


def _why_it_holds_rows(summary: Summary) -> str | None:
    if summary.cells and summary.cells.keeps_rows:
        return "its likelihood allows no shorter summary"
    if summary.cells and summary.cells.rows.series:
        return "correlated noise allows no shorter summary"
    if summary.cells and np.count_nonzero(summary.cells.counts) > max(summary.rows / 2, 1):
        return "few rows share their level of noise"
    return "the model has as many columns as rows" if 0 < summary.rows <= summary.width else None


def merge(*fits: Fit[M], tolerance: float | None = None, allow_repeats: bool = False) -> Fit[M]:
    """The posterior from all the rows of several fits of one model, which must not overlap.

    The fits must share their basis placement and baseline levels; `span=` and `levels=` fix those.
    `tolerance` is that of `Model.fit`, and by default the largest of the fits' own. Fits that
    share a batch or a file are refused, unless `allow_repeats` is true.

    >>> import bayesreg as br
    >>> model = br.Model("y ~ 1", prior=br.Flat(), noise=br.Known(sd=1))
    >>> print(br.merge(model.fit({"y": [1, 2]}), model.fit({"y": [6]})).mean.round(6).item())
    3.0
    """
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise BayesregError("merge takes one or more exact fits: merge(a, b), or merge(*fits).")
    merged = updating.merged([posterior_of(fit) for fit in fits], tolerance, allow_repeats)
    return Fit(fits[0].model, merged)
