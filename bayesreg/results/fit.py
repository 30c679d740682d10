"""The exact posterior as users hold it: a model and a summary of its rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.common.threads import suited_to
from bayesreg.common.validation import finite, whole
from bayesreg.errors import BayesregError, listing, warn
from bayesreg.exact.evidence_optimum import evidence_optimum
from bayesreg.exact.leave_one_out import leave_one_out
from bayesreg.exact.mixture import Mixture
from bayesreg.exact.posterior import Posterior, solve
from bayesreg.exact.reduction import reduce_columns
from bayesreg.exact.summary import Summary, summarise
from bayesreg.results.result import Loo, Marginals, Result
from bayesreg.specification.design.table import Design
from bayesreg.specification.priors.resolved import Priors
from bayesreg.specification.rows import Rows
from bayesreg.tables.dataset import AnyDesign, Dataset, known_data
from bayesreg.tables.labels import new_twins

if TYPE_CHECKING:
    from bayesreg.model import Model

_R2_DRAWS = 4_000


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Result):
    """The exact posterior, from `Model.fit`. It holds no rows, and never changes.

    Given σ, w ~ N(m, S) with S⁻¹ = S₀⁻¹ + ΦᵀΦ/σ² and m = S(S₀⁻¹m₀ + Φᵀt/σ²). An unknown σ, and
    up to two learned scales, are integrated out.

    >>> import bayesreg as br
    >>> model = br.Model("y ~ 1", prior=br.Normal(sd=1), noise=br.Known(sd=1))
    >>> print(model.fit({"y": [1, 2]}).update({"y": 5}).mean.round(6).item())
    2.0
    """

    model: "Model"
    _design: AnyDesign
    _summary: Summary
    _forget: float | None = None  # The latest factor of forgetting, if any was ever applied.

    @classmethod
    def _of(cls, model: "Model", dataset: Dataset, forget: float | None = None) -> "Fit":
        if forget is None:
            fit = cls(model, dataset.design, dataset.reduce(summarise, Summary.merged))
        else:
            nothing = summarise(next(dataset.pieces()).take(slice(0)))
            fit = cls(model, dataset.design, nothing)._followed_by(dataset, forget)
        fit._warn_of_collinearity()  # This solves it, so that any refusal comes now.
        return fit

    @cached_property
    def _priors(self) -> Priors:
        return self.model._resolve(self._design, self._summary.moments)

    @cached_property
    def _posterior(self) -> Posterior:
        with suited_to(len(self._names)):
            return solve(self._summary, self._priors)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fit, (self.model, self._design, self._summary, self._forget)

    def _warn_of_collinearity(self) -> None:
        problem, names = self._posterior.problem, self._priors.names
        # Columns under a learned scale are meant to overlap others, and few rows are no surprise.
        learned = [j for block in self._priors.learned for j in block.columns]
        fixed = np.setdiff1d(np.arange(len(names)), learned)
        if problem.whole.rank == len(names) or self.rows_used < len(fixed):
            return
        if (dependent := reduce_columns(self._summary, fixed).dependent).size:
            warn(
                f"The rows cannot tell apart, or say nothing of, the weights of "
                f"{listing(names[j] for j in dependent)}: these columns are collinear. Only "
                "the prior separates them. Remove one, or read them only in combination."
            )

    @property
    def rows_used(self) -> int:
        """How many rows the posterior rests on."""
        return self._summary.rows

    @property
    def rows_dropped(self) -> int:
        """How many rows were left out because they miss a value that the model uses."""
        return self._summary.dropped

    @property
    def log_evidence(self) -> float:
        """log p(t) = log ∫ p(t | w, σ) p(w, σ), with the priors in force and the basis fixed."""
        self._refuse_forgetful("evidence")
        if not self._priors.proper:
            raise BayesregError(
                "There is no evidence under an improper prior, Flat() or Jeffreys(). "
                "Use proper priors, or compare models by loo."
            )
        return self._posterior.log_integral

    def evidence_optimum(self) -> pd.Series:
        """The `alpha` = 1/τ² and `beta` = 1/σ² that maximise p(t | α, β), ignoring their priors.

        `effective_parameters` is how many weights the rows determine there. With two learned
        scales, each α is named by its term. The posterior itself integrates over these.
        """
        self._refuse_forgetful("evidence")
        alphas, beta, effective = evidence_optimum(self._posterior)
        names = [f"alpha({block.label})" for block in self._priors.learned]
        index = [*(["alpha"] if len(names) == 1 else names), "beta", "effective_parameters"]
        return pd.Series([*alphas, beta, effective], index)

    def update(
        self, data: Any, target: Any = None, *, weights: Any = None, forget: float | None = None
    ) -> "Fit":
        """The posterior after one more row or batch; the earlier rows are not needed.

        The basis and the baselines stay, new levels gain columns, and default priors are resolved
        afresh. With `forget=γ`, each row multiplies the log-likelihood of those before it by γ;
        later updates keep that γ until they are given another.
        """
        dataset = known_data(self._design, data, target, weights, grow=True)
        forget = self._forget if forget is None else forget
        if forget is not None:
            return self._under(dataset.design)._followed_by(dataset, forget)
        earlier = self._under(dataset.design)
        summary = earlier._summary.merged(dataset.reduce(summarise, Summary.merged))
        return replace(earlier, _summary=summary)

    def _followed_by(self, dataset: Dataset, forget: float) -> "Fit":
        if not 0 < finite(forget, "forget") <= 1:
            raise BayesregError(f"forget must be above 0 and at most 1, like 0.99; not {forget}.")
        summary = self._summary
        for rows in dataset.pieces():
            summary = summary.followed_by(rows, forget)
        unaffected = forget == 1 and self._forget is None
        return replace(self, _summary=summary, _forget=None if unaffected else float(forget))

    def _under(self, design: AnyDesign) -> "Fit":
        """This fit, with zero columns for the levels that its rows did not have."""
        if design is self._design:
            return self
        if doubt := self._respelled_level(design):
            warn(
                f"{doubt} If they are one, spell them alike, or fit with Table(label_case='lower')."
            )
        names, summary = design.layout.names, self._summary
        if not summary.rows:  # Until now, nothing told which inputs hold labels.
            blank = np.full(len(design.numeric_inputs), np.inf)
            origin, factor = np.zeros(len(names) + 1), np.zeros((len(names) + 2,) * 2)
            summary = replace(summary, origin=origin, factor=factor, low=blank, high=-blank)
        elif names != self._design.layout.names:
            summary = summary.widened(pd.Index(names).get_indexer(self._names), len(names))
        fit = replace(self, _design=design, _summary=summary)
        if summary.rows:
            _ = fit._priors  # An array of priors may no longer suit the columns.
        return fit

    def _respelled_level(self, design: AnyDesign) -> str | None:
        """A reader sees North beside north within its own rows, but not beside a fit's levels."""
        if not isinstance(design, Design) or design.conventions.label_case == "keep":
            return None
        for label, coding in getattr(self._design, "codings", {}).items():
            if twins := new_twins(coding.seen, design.codings[label].seen):
                return f"{label} gains the level {twins[0]!r} beside {twins[1]!r}."
        return None

    def loo(self, data: Any, target: Any = None, *, weights: Any = None) -> Loo:
        """Exact leave-one-out cross-validation on the rows that were fitted, given again."""
        self._refuse_forgetful("leave-one-out")
        return self._loo(self._fitted_rows(data, target, weights))

    def _loo(self, rows: Rows) -> Loo:
        log_density, pit = leave_one_out(self._posterior, rows)
        pointwise = pd.Series(log_density, rows.index, name="elpd")
        return Loo(pointwise, pd.Series(pit, rows.index, name="pit"), self._from_data)

    def to_arviz(
        self,
        data: Any,
        target: Any = None,
        *,
        weights: Any = None,
        draws: int = 1000,
        chains: int = 4,
        seed: int = 0,
    ) -> Any:
        """Independent draws as an ArviZ DataTree, with predictions for the fitted rows."""
        from bayesreg.results.inference_data import to_tree

        self._refuse_forgetful("log-likelihood of its rows")
        rows = self._fitted_rows(data, target, weights)
        chains = whole(chains, "chains", 1, 1_000)
        draws = whole(draws, "draws", 1, 10**7 // chains)
        drawn = self._draw(chains * draws, np.random.default_rng(whole(seed, "seed", 0)))
        posterior = {name: x.reshape(chains, draws, *x.shape[1:]) for name, x in drawn.items()}
        return to_tree(self._priors, rows, posterior, seed=seed)

    def _draw(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        return self._posterior.draw(count, rng)

    def _fitted_rows(self, data: Any, target: Any = None, weights: Any = None) -> Rows:
        rows = known_data(self._design, data, target, weights).rows()
        if not self._summary.matches(summarise(rows)):
            counts = f"there are {len(rows):,}, not {self.rows_used:,}"
            cause = "their values differ" if len(rows) == self.rows_used else counts
            raise BayesregError(
                f"These are not the rows that were fitted: {cause}. "
                "Pass all the fitted rows, those of any updates included."
            )
        return rows

    def _refuse_forgetful(self, what: str) -> None:
        if self._forget is not None:
            raise BayesregError(
                f"A fit made with forget= has no {what}, since its rows count only in part. "
                "Fit the rows again without forgetting."
            )

    @property
    def _title(self) -> str:
        return "Exact posterior" + (f", forgetting at {self._forget:g}," if self._forget else "")

    @property
    def _input_range(self) -> tuple[Floats, Floats]:
        return self._summary.low, self._summary.high

    def _linear(self, matrix: Floats) -> Mixture:
        return Mixture(self._posterior, matrix)

    def _others(self) -> Mapping[str, Marginals]:
        return self._posterior.scales

    def _predictive(self, rows: Rows) -> tuple[Mixture, Mixture]:
        curve = self._linear(rows.phi)
        for _, levels, population in self._populations(rows):
            curve = curve.with_new_level(levels != "", population)
        return curve, curve.with_noise(rows.weights)

    def _covariance(self) -> Floats:
        return self._posterior.covariance(np.eye(len(self._names)))

    def _joint_covariance(self, rows: Rows, noise: bool) -> Floats:
        joint = self._posterior.covariance(rows.phi)
        for _, levels, population in self._populations(rows):
            effect = self._linear(0 * rows.phi[:1]).with_new_level(np.ones(1, bool), population)
            joint[(levels[:, None] == levels) & (levels != "")] += effect.sd**2
        np.fill_diagonal(joint, self._predictive(rows)[noise].sd ** 2)
        return joint

    def _r2_draws(self) -> Floats:
        if not self.rows_used:
            raise BayesregError("R² describes the fitted rows, and there are none.")
        drawn, summary = self._draw(_R2_DRAWS, np.random.default_rng(0)), self._summary
        sigma = drawn.get("sigma", self._posterior.slices[0].noise.sigma)
        explained = np.sum((drawn["w"] @ summary.factor[1:, 1:-1].T) ** 2, axis=1)
        share: Floats = explained / (explained + summary.count * sigma**2)
        return share


def merge(*fits: Fit) -> Fit:
    """The posterior from all the rows of several fits of one model, which must not overlap.

    The fits must share their basis placement and baseline levels; `span=` and `levels=` fix those.

    >>> import bayesreg as br
    >>> model = br.Model("y ~ 1", prior=br.Flat(), noise=br.Known(sd=1))
    >>> print(br.merge(model.fit({"y": [1, 2]}), model.fit({"y": [6]})).mean.round(6).item())
    3.0
    """
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise BayesregError("merge takes one or more exact fits: merge(a, b), or merge(*fits).")
    first = fits[0]
    for fit in fits:
        fit._refuse_forgetful("way to merge")
        if difference := first.model._difference(fit.model):
            raise BayesregError(
                f"Only fits of one model can merge, and these differ: {difference}."
            )
    design = reduce(lambda a, b: a.joined(b), (fit._design for fit in fits))  # type: ignore[arg-type]
    summaries = (fit._under(design)._summary for fit in fits)
    return Fit(first.model, design, reduce(Summary.merged, summaries))
