"""The exact posterior as users hold it: a model and a summary of its rows."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.answers.marginals import Marginals
from bayesreg.common.arrays import Floats
from bayesreg.common.threads import suited_to
from bayesreg.common.validation import finite, whole
from bayesreg.errors import BayesregError, warn
from bayesreg.exact.evidence_optimum import evidence_optimum
from bayesreg.exact.leave_one_out import leave_one_out
from bayesreg.exact.mixture import Mixture
from bayesreg.exact.posterior import Posterior, solve
from bayesreg.exact.summary import Summary, summarise
from bayesreg.results.batches import Batches, as_batch, joined
from bayesreg.results.result import Loo, Result
from bayesreg.specification.description import Description
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.design.table import Design
from bayesreg.specification.priors.resolved import Priors
from bayesreg.specification.rows import Rows
from bayesreg.tables.dataset import Dataset, known_data
from bayesreg.tables.labels import new_twins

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

    description: Description
    design: AnyDesign
    row_summary: Summary
    resolved_priors: Priors
    forget: float | None = None  # The latest factor of forgetting, if any was ever applied.
    batches: Batches = ()  # Empty until the first update or merge.

    @classmethod
    def of(
        cls,
        description: Description,
        design: AnyDesign,
        summary: Summary,
        forget: float | None = None,
        batches: Batches = (),
    ) -> "Fit":
        """A fit under the priors that the summarised rows settle. It is not yet solved."""
        priors = description.resolve_priors(design, summary.moments)
        return cls(description, design, summary, priors, forget and float(forget), batches)

    @cached_property
    def posterior(self) -> Posterior:
        with suited_to(len(self.names)):
            return solve(self.row_summary, self.resolved_priors)

    def solve(self) -> Posterior:
        """Work out the posterior now, so that any refusal comes now. Updates put that off."""
        return self.posterior

    def __reduce__(self) -> tuple[Any, ...]:
        return Fit, tuple(getattr(self, field.name) for field in fields(self))

    @property
    def rows_used(self) -> int:
        """How many rows the posterior rests on."""
        return self.row_summary.rows

    @property
    def rows_dropped(self) -> int:
        """How many rows were left out because they miss a value that the model uses."""
        return self.row_summary.dropped

    @property
    def log_evidence(self) -> float:
        """log p(t) = log ∫ p(t | w, σ) p(w, σ), with the priors in force and the basis fixed."""
        self.refuse_forgetful("evidence")
        if not self.resolved_priors.proper:
            raise BayesregError(
                "There is no evidence under an improper prior, Flat() or Jeffreys(). "
                "Use proper priors, or compare models by loo."
            )
        return self.posterior.log_integral

    def evidence_optimum(self) -> pd.Series:
        """The `alpha` = 1/τ² and `beta` = 1/σ² that maximise p(t | α, β), ignoring their priors.

        `effective_parameters` is how many weights the rows determine there. With two learned
        scales, each α is named by its term. The posterior itself integrates over these.
        """
        self.refuse_forgetful("evidence")
        alphas, beta, effective = evidence_optimum(self.posterior)
        names = [f"alpha({block.label})" for block in self.resolved_priors.learned]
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
        dataset = known_data(self.design, data, target, weights, grow=True)
        forget = self.forget if forget is None else forget
        design, batch = dataset.design, summarise_dataset(dataset, forget)
        earlier = self.summary_under(design)
        if forget is not None:
            earlier = earlier.faded(forget**batch.rows)
        if forget == 1 and self.forget is None:
            forget = None
        batches = joined(self.known_batches, as_batch(batch, design.layout.names))
        return Fit.of(self.description, design, earlier.merged(batch), forget, batches)

    @property
    def known_batches(self) -> Batches:
        return self.batches or as_batch(self.row_summary, self.names)

    def summary_under(self, design: AnyDesign) -> Summary:
        """The summary of this fit's rows, with zero columns for the levels that they lacked."""
        names, summary = design.layout.names, self.row_summary
        if design is self.design:
            return summary
        if doubt := self.respelled_level(design):
            warn(
                f"{doubt} If they are one, spell them alike, or fit with Table(label_case='lower')."
            )
        if not summary.rows:  # Until now, nothing told which inputs hold labels.
            blank = np.full(len(design.numeric_inputs), np.inf)
            origin, factor = np.zeros(len(names) + 1), np.zeros((len(names) + 2,) * 2)
            return replace(summary, origin=origin, factor=factor, low=blank, high=-blank)
        if names == self.design.layout.names:
            return summary
        return summary.widened(pd.Index(names).get_indexer(self.names), len(names))

    def respelled_level(self, design: AnyDesign) -> str | None:
        """A reader sees North beside north within its own rows, but not beside a fit's levels."""
        if not isinstance(design, Design) or design.conventions.label_case == "keep":
            return None
        for label, coding in getattr(self.design, "codings", {}).items():
            if twins := new_twins(coding.seen, design.codings[label].seen):
                return f"{label} gains the level {twins[0]!r} beside {twins[1]!r}."
        return None

    def loo(self, data: Any, target: Any = None, *, weights: Any = None) -> Loo:
        """Exact leave-one-out cross-validation on the rows that were fitted, given again."""
        self.refuse_forgetful("leave-one-out")
        return self.loo_of(self.fitted_rows(data, target, weights))

    def loo_of(self, rows: Rows) -> Loo:
        log_density, pit = leave_one_out(self.posterior, rows)
        pointwise = pd.Series(log_density, rows.index, name="elpd")
        return Loo(pointwise, pd.Series(pit, rows.index, name="pit"), self.from_data)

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

        self.refuse_forgetful("log-likelihood of its rows")
        rows = self.fitted_rows(data, target, weights)
        chains = whole(chains, "chains", 1, 1_000)
        draws = whole(draws, "draws", 1, 10**7 // chains)
        drawn = self.draw(chains * draws, np.random.default_rng(whole(seed, "seed", 0)))
        posterior = {name: x.reshape(chains, draws, *x.shape[1:]) for name, x in drawn.items()}
        return to_tree(self.resolved_priors, rows, posterior, seed=seed)

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        return self.posterior.draw(count, rng)

    def fitted_rows(self, data: Any, target: Any = None, weights: Any = None) -> Rows:
        rows = known_data(self.design, data, target, weights).rows()
        if not self.row_summary.matches(summarise(rows)):
            counts = f"there are {len(rows):,}, not {self.rows_used:,}"
            cause = "their values differ" if len(rows) == self.rows_used else counts
            raise BayesregError(
                f"These are not the rows that were fitted: {cause}. "
                "Pass all the fitted rows, those of any updates included."
            )
        return rows

    def refuse_forgetful(self, what: str) -> None:
        if self.forget is not None:
            raise BayesregError(
                f"A fit made with forget= has no {what}, since its rows count only in part. "
                "Fit the rows again without forgetting."
            )

    @property
    def _title(self) -> str:
        return "Exact posterior" + (f", forgetting at {self.forget:g}," if self.forget else "")

    @property
    def input_range(self) -> tuple[Floats, Floats]:
        return self.row_summary.low, self.row_summary.high

    @property
    def input_means(self) -> Floats | None:
        sums = self.row_summary.input_sums
        return sums / self.rows_used if sums is not None and self.rows_used else None

    @property
    def plain_factor(self) -> Floats:
        return self.row_summary.projected(None)[:, :-1]

    def linear(self, matrix: Floats) -> Mixture:
        return Mixture(self.posterior, matrix)

    def other_unknowns(self) -> Mapping[str, Marginals]:
        return self.posterior.scales

    def predictive(self, rows: Rows) -> tuple[Mixture, Mixture]:
        curve = self.linear(rows.phi)
        for _, levels, population in self._populations(rows):
            curve = curve.with_new_level(levels != "", population)
        return curve, curve.with_noise(rows.weights)

    def _covariance(self) -> Floats:
        return self.posterior.covariance(np.eye(len(self.names)))

    def joint_covariance(self, rows: Rows, noise: bool) -> Floats:
        joint = self.posterior.covariance(rows.phi)
        for _, levels, population in self._populations(rows):
            effect = self.linear(0 * rows.phi[:1]).with_new_level(np.ones(1, bool), population)
            joint[(levels[:, None] == levels) & (levels != "")] += effect.sd**2
        curve, observation = self.predictive(rows)
        np.fill_diagonal(joint, (observation if noise else curve).sd ** 2)
        return joint

    def _r2_draws(self) -> Floats:
        if not self.rows_used:
            raise BayesregError("R² describes the fitted rows, and there are none.")
        drawn, summary = self.draw(_R2_DRAWS, np.random.default_rng(0)), self.row_summary
        sigma = drawn.get("sigma", self.posterior.slices[0].noise.sigma)
        explained = np.sum((drawn["w"] @ summary.factor[1:, 1:-1].T) ** 2, axis=1)
        share: Floats = explained / (explained + summary.count * sigma**2)
        return share


def summarise_dataset(dataset: Dataset, forget: float | None = None) -> Summary:
    """The summary of a dataset's rows."""
    if forget is None:
        return dataset.reduce(summarise, Summary.merged)
    if not 0 < finite(forget, "forget") <= 1:
        raise BayesregError(f"forget must be above 0 and at most 1, like 0.99; not {forget}.")
    summary = summarise(next(dataset.pieces()).take(slice(0)))
    for rows in dataset.pieces():
        summary = summary.followed_by(rows, forget)
    return summary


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
        fit.refuse_forgetful("way to merge")
        if difference := first.description.difference_from(fit.description):
            raise BayesregError(
                f"Only fits of one model can merge, and these differ: {difference}."
            )
    design = reduce(lambda a, b: a.joined(b), (fit.design for fit in fits))  # type: ignore[arg-type]
    summary = reduce(Summary.merged, (fit.summary_under(design) for fit in fits))
    batches = reduce(joined, (fit.known_batches for fit in fits))
    return Fit.of(first.description, design, summary, batches=batches)
