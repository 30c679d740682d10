"""The exact posterior as users hold it: a model and a summary of its rows."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import eye_array

from bayesreg.common.arrays import Flags, Floats, Integers, Matrix
from bayesreg.common.validation import whole
from bayesreg.errors import BayesregError, RespelledLevelWarning, warn
from bayesreg.exact.evidence_optimum import evidence_optimum
from bayesreg.exact.leave_groups_out import leave_groups_out
from bayesreg.exact.leave_one_out import leave_one_out
from bayesreg.exact.mixture import Extra, Mixture
from bayesreg.exact.posterior import HyperparameterMarginal, Posterior, solve
from bayesreg.exact.summary.summary import Summary, summarise
from bayesreg.questions.marginals import Marginals
from bayesreg.results.accuracy import TOLERANCE, checked_tolerance, method_lines, within_tolerance
from bayesreg.results.batches import Batches, as_batch, joined, repeated
from bayesreg.results.empirical import of_draws
from bayesreg.results.explained import explained_shares
from bayesreg.results.forecasts import exact_forecast, exact_joint_forecast
from bayesreg.results.forgetting import summarise_dataset
from bayesreg.results.groups import NewLevels, new_levels, rows_by_level
from bayesreg.results.kept_rows import refuse_shared_series, same_places
from bayesreg.results.loo import Loo
from bayesreg.results.prior_doubts import warn_of_overruling
from bayesreg.results.result import Result
from bayesreg.specification.description import Description
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.design.table import Design
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows
from bayesreg.tables.dataset import added_data, known_data
from bayesreg.tables.labels import new_twins
from bayesreg.tables.sources import open_following

_DRAWS = 4_000


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Result):
    """The exact posterior, from `Model.fit`. It holds a summary of the rows, and never changes.

    Given the hyperparameters θ, such as σ and the groups' sds, w ~ N(m, S) in closed form:
    S⁻¹ = S₀⁻¹ + ΦᵀR⁻¹Φ and m = S(S₀⁻¹m₀ + ΦᵀR⁻¹t), where S₀ is the prior's covariance and R the
    noise's. θ is integrated out numerically, to within `integration_error`.

    >>> import bayesreg as br
    >>> model = br.Model("y ~ 1", prior=br.Normal(sd=1), noise=br.Known(sd=1))
    >>> print(model.fit({"y": [1, 2]}).update({"y": 5}).mean.round(6).item())
    2.0
    """

    __public__ = ("log_evidence", "evidence_optimum", "integration_error", "update")

    description: Description
    design: AnyDesign
    row_summary: Summary
    known_priors: ResolvedModel | None  # An update leaves them to be resolved when they are needed.
    forget: float | None = None  # The latest factor of forgetting, if any was ever applied.
    batches: Batches = ()  # Empty until the first update or merge.
    tolerance: float | None = TOLERANCE  # None for a saved fit, which always opens.
    files: Batches = ()

    @classmethod
    def of(
        cls,
        description: Description,
        design: AnyDesign,
        summary: Summary,
        forget: float | None = None,
        batches: Batches = (),
        tolerance: float = TOLERANCE,
    ) -> "Fit":
        """A fit under the priors that the summarised rows settle. It is not yet solved."""
        resolved = description.resolve_priors(design, summary.moments, summary.noise_inputs)
        forget = forget and float(forget)
        return cls(description, design, summary, resolved, forget, batches, tolerance)

    @cached_property
    def resolved_priors(self) -> ResolvedModel:  # type: ignore[override]
        """The priors in force, with every default filled in."""
        known = self.known_priors
        return known or Fit.of(self.description, self.design, self.row_summary).resolved_priors

    @cached_property
    def posterior(self) -> Posterior:
        posterior = within_tolerance(solve(self.row_summary, self.resolved_priors), self.tolerance)
        if self.batches:  # Added rows may be the first to show it.
            warn_of_overruling(posterior, self.design.layout)
        return posterior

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
    def integration_error(self) -> float:
        """The estimated error of the means and sds, in posterior sds, from integrating over θ.

        It is the largest over the hyperparameters and a spread of the coefficients.
        """
        return float(self.posterior.rule.error)

    @property
    def correlated_rows(self) -> Rows | None:
        return self.row_summary.as_cells().rows if self.resolved_priors.noise.correlation else None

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

        `effective_parameters` is how many coefficients the rows determine there. With two learned
        scales, each α is named by its term. The posterior itself integrates over these.
        """
        self.refuse_forgetful("evidence")
        alphas, beta, effective = evidence_optimum(self.posterior)
        names = [f"alpha({block.label})" for block in self.resolved_priors.learned]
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
    ) -> "Fit":
        """The posterior after one more row or batch; the earlier rows are not needed.

        The basis and the baselines stay, new levels gain columns, and default priors are resolved
        afresh. With `forget=γ`, each row multiplies the log-likelihood of those before it by γ;
        later updates keep that γ until they are given another. They keep `tolerance` too, which
        is that of `Model.fit`. An update is solved, and so may be refused, when first asked.
        A batch or a file that the fit already holds is refused, unless `allow_repeats` is true.
        """
        tolerance = _tolerance(tolerance, self)
        dataset = added_data(self.design, data, target, weights, allow_repeats)
        forget = self.forget if forget is None else forget
        design, batch = dataset.design, summarise_dataset(dataset, forget)
        earlier = self.summary_under(design)
        if forget is not None:
            earlier = earlier.faded(forget**batch.rows)
        if forget == 1 and self.forget is None:
            forget = None
        digest = as_batch(batch, design.layout.names)
        if not dataset.allow_repeats:
            for held in (name for key, name in dataset.files.items() if key in self.files):
                raise repeated(f"The fit already holds the rows of {held}")
            if {*digest, *as_batch(batch, design.layout.names, coarse=True)} & {
                *self.known_batches
            }:
                raise repeated("The fit already holds these rows")
        batches, files = joined(self.known_batches, digest), joined(self.files, (*dataset.files,))
        summary, forget = earlier.merged(batch), forget and float(forget)
        fit = Fit(self.description, design, summary, None, forget, batches, tolerance, files)
        if self.description.correlation:  # Resolving the priors refuses repeated times.
            return replace(fit, known_priors=fit.resolved_priors)
        return fit

    @property
    def known_batches(self) -> Batches:
        return self.batches or as_batch(self.row_summary, self.names)

    def summary_under(self, design: AnyDesign) -> Summary:
        """The summary of this fit's rows, with zero columns for the levels that they lacked."""
        if design is self.design:
            return self.row_summary
        if doubt := self.respelled_level(design):
            advice = "If they are one, spell them alike, or fit with Table(label_case='lower')."
            warn(f"{doubt} {advice}", RespelledLevelWarning)
        old, new = (getattr(each, "noise_names", ()) for each in (self.design, design))
        if not self.rows_used or (design.layout.names, new) == (self.design.layout.names, old):
            return self.row_summary  # With no rows, it gives way to any that it merges with.
        return self.row_summary.widened(self.design.layout, design.layout, (old, new))

    def respelled_level(self, design: AnyDesign) -> str | None:
        """A reader sees North beside north within its own rows, but not beside a fit's levels."""
        if not isinstance(design, Design) or design.conventions.label_case == "keep":
            return None
        for label, coding in getattr(self.design, "codings", {}).items():
            if twins := new_twins(coding.seen, design.codings[label].seen):
                return f"{label} gains the level {twins[0]!r} beside {twins[1]!r}."
        return None

    def loo(
        self, data: Any, target: Any = None, *, weights: Any = None, leave_out: str | None = None
    ) -> Loo:
        """Exact leave-one-out cross-validation on the rows that were fitted, given again.

        `leave_out="g"` leaves out all the rows of one level of g at a time, which asks how well
        the model predicts a group that it has never seen. g may be any column of the table.
        """
        self.refuse_forgetful("leave-one-out")
        if leave_out is not None and self.description.formula:
            data = open_following(self.design.conventions, data)  # type: ignore[union-attr]
        return self.loo_of(self.fitted_rows(data, target, weights), leave_out, data)

    def loo_of(self, rows: Rows, leave_out: str | None = None, data: Any = None) -> Loo:
        """`loo` of the fitted rows. `data` is needed only to read a column to leave out by."""
        if leave_out is None:
            index, (log_density, pit) = rows.index, leave_one_out(self.posterior, rows)
        else:
            levels = rows_by_level(self.design, rows, leave_out, data)
            log_density = leave_groups_out(self.posterior, rows, list(levels.values()))
            index, pit = pd.Index(list(levels), name=leave_out), np.full(len(levels), np.nan)
        columns = pd.Series(log_density, index, name="elpd"), pd.Series(pit, index, name="pit")
        correlated = self.correlated_rows is not None
        return Loo(*columns, self.from_data, leave_out=leave_out, correlated=correlated)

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
        return to_tree(
            self.resolved_priors, rows, posterior, seed=seed, inputs=self.design.numeric_inputs
        )

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        return self.posterior.draw(count, rng)

    @cached_property
    def _theta_draws(self) -> dict[str, Floats]:
        x = self.posterior.rule.draw(_DRAWS, np.random.default_rng(0))
        return self.resolved_priors.theta.named(x)

    def sample_of(self, columns: Integers, seed: int) -> dict[str, Floats]:
        return self.posterior.draw(_DRAWS, np.random.default_rng(seed), columns)

    def fitted_rows(self, data: Any, target: Any = None, weights: Any = None) -> Rows:
        rows = known_data(self.design, data, target, weights).rows()
        if not self.row_summary.matches(summarise(rows)):
            counts = f"there are {len(rows):,}, not {self.rows_used:,}"
            cause = "their values differ" if len(rows) == self.rows_used else counts
            raise BayesregError(
                f"These are not the rows that were fitted: {cause}. "
                "Pass all the fitted rows, those of any updates included."
            )
        if (kept := self.correlated_rows) is not None and not same_places(kept, rows):
            raise BayesregError(
                "These are not the rows that were fitted: their order or their times differ, "
                "which matters to correlated noise. Pass them as they were fitted."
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
    def _method(self) -> list[str]:
        return method_lines(self.posterior)

    @property
    def input_range(self) -> tuple[Floats, Floats]:
        return self.row_summary.low, self.row_summary.high

    @property
    def input_means(self) -> Floats | None:
        sums = self.row_summary.input_sums
        return sums / self.rows_used if sums is not None and self.rows_used else None

    @property
    def two_valued(self) -> Flags:
        return np.array(self.row_summary.two_valued or [False] * len(self.row_summary.low))

    @property
    def weighted(self) -> bool:
        return self.row_summary.weighted

    @property
    def plain_factor(self) -> Floats:
        return self.row_summary.projected(None)[:, :-1]

    @property
    def plain_means(self) -> Floats:
        return self.row_summary.moments.mean[:-1]

    def linear(self, matrix: Matrix) -> Mixture:
        return Mixture(self.posterior, matrix)

    def other_unknowns(self) -> Mapping[str, HyperparameterMarginal]:
        return self.posterior.hyperparameters

    def effective_parameters(self, columns: Integers) -> Marginals:
        counts, weights = self.posterior.effective_parameters(columns)
        order = np.argsort(counts)
        shares, middles = (
            (np.arange(_DRAWS) + 0.5) / _DRAWS,
            np.cumsum(weights[order]) - weights[order] / 2,
        )
        return of_draws(np.interp(shares, middles, counts[order]))

    def _predictive(self, rows: Rows) -> tuple[Mixture, Marginals]:
        curve = self.linear(rows.phi)
        for new in new_levels(self.resolved_priors, rows):
            curve = curve.plus(self._new_effect(new))
        return curve, exact_forecast(curve, rows) if rows.series else curve.with_noise(rows)

    def _level_roots(self, new: NewLevels, x: Floats) -> Floats:
        return new.population.root_at(self.resolved_priors.theta, x)

    def _new_effect(self, new: NewLevels) -> Extra:
        def variance(x: Floats, some: slice | Integers) -> Floats:
            return np.asarray(np.sum((new.values[some] @ self._level_roots(new, x)) ** 2, axis=2))

        scales = tuple(name for names in new.population.scales for name in names)
        return Extra(new.values @ new.population.mean, 1.0 * (new.labels != ""), variance, scales)

    def _covariance(self) -> Floats:
        return self.posterior.covariance(eye_array(len(self.names), format="csr"))

    def joint_covariance(self, rows: Rows, noise: bool) -> Floats:
        posterior, correlated = self.posterior, noise and rows.series
        joint = (
            exact_joint_forecast(posterior, rows) if correlated else posterior.covariance(rows.phi)
        )
        curve, observation = self.predictive(rows)
        sd = (observation if noise else curve).sd
        for new in new_levels(self.resolved_priors, rows):
            roots = self._level_roots(new, posterior.points)
            stacked = np.vstack(list(roots.mT * np.sqrt(posterior.weights)[:, None, None]))
            loadings = new.values @ np.linalg.qr(stacked, mode="r").T
            shared = loadings @ loadings.T
            joint[new.shared] += np.where(np.isinf(curve.sd), np.inf, shared)[new.shared]
        np.fill_diagonal(joint, sd**2)
        return joint

    def _r2_draws(self, groups: bool) -> Floats:
        count = int(np.clip(40_000_000 // len(self.names), 100, _DRAWS))
        batches = self.posterior.draw_in_batches(count, np.random.default_rng(0))
        resolved, summary = self.resolved_priors, self.row_summary
        if (
            summary.offsets is None
            and isinstance(self.design, Design)
            and self.design.formula.offsets
        ):
            raise BayesregError(
                "R² needs the offset's spread, which files before format version 3 did not keep. "
                "Fit the model again."
            )
        plain = self.row_summary.plain_columns
        shares = [
            explained_shares(
                resolved, summary, {"w": w} | resolved.theta.named(x), None if groups else plain
            )
            for _, x, w in batches
        ]
        return np.concatenate(shares)


def _tolerance(stated: float | None, *fits: Fit) -> float:
    """The stated one, or else the largest that the fits were made with."""
    if stated is None:
        return max(fit.tolerance or TOLERANCE for fit in fits)
    return checked_tolerance(stated)


def merge(*fits: Fit, tolerance: float | None = None, allow_repeats: bool = False) -> Fit:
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
    first, tolerance = fits[0], _tolerance(tolerance, *fits)
    for fit in fits:
        fit.refuse_forgetful("way to merge")
        if difference := first.description.difference_from(fit.description):
            raise BayesregError(
                f"Only fits of one model can merge, and these differ: {difference}."
            )
    held = Counter(digest for fit in fits for digest in {*fit.known_batches, *fit.files})
    if max(held.values(), default=0) > 1 and not allow_repeats:
        raise repeated("Some rows are in two of these fits")
    refuse_shared_series(fit.correlated_rows for fit in fits)
    design = reduce(lambda a, b: a.joined(b), (fit.design for fit in fits))  # type: ignore[arg-type]
    summary = reduce(Summary.merged, (fit.summary_under(design) for fit in fits))
    batches = reduce(joined, (fit.known_batches for fit in fits))
    merged = Fit.of(first.description, design, summary, batches=batches, tolerance=tolerance)
    return replace(merged, files=reduce(joined, (fit.files for fit in fits)))
