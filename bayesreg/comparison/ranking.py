"""Ranking models of one response by how well they predict it, and averaging them by the same."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from bayesreg.common.arrays import Floats, Integers
from bayesreg.common.display import Parts, Printable
from bayesreg.common.quantiles import inverted_cdf
from bayesreg.common.validation import check_choice
from bayesreg.comparison.scores import SharedRows, refuse_unlike
from bayesreg.errors import BayesregError, listing
from bayesreg.model import Model
from bayesreg.posterior.draws import DrawsPosterior
from bayesreg.posterior.loo import standard_error
from bayesreg.posterior.marginals import Marginals
from bayesreg.posterior.predictions import (
    joined,
    labelled_like,
    prediction_table,
    predictive_columns,
    rows_to_predict,
)
from bayesreg.results.result import Result, posterior_of
from bayesreg.tables.sources import open_source

_RANKED_BY = {"loo": "elpd", "forecast": "elpd", "evidence": "log_evidence"}
_NEGLIGIBLE_WEIGHT = 1e-12


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Printable):
    """Models in order, best first, from `compare` or `select`.

    `table` has a row for each. Its `elpd` is Σ log p(tᵢ | the other rows), or given the earlier
    rows when the ranking is `by` "forecast". Differences are from the best model by that measure;
    `difference_se` pairs the rows. `weight` is by stacking, or ∝ p(t) when it is by "evidence".
    """

    by: str
    _table: pd.DataFrame
    _results: Mapping[str, Result[Model]]
    notes: tuple[str, ...]
    _leave_out: str | None = None
    _transformed: str | None = None  # The column that the responses transform, if they differ.

    @property
    def table(self) -> pd.DataFrame:
        return self._table.copy()

    @property
    def results(self) -> dict[str, Result[Model]]:
        """Each model's `Fit` or `Draws`, by name, best first."""
        return {name: self._results[name] for name in self._table.index}

    @property
    def best(self) -> Result[Model]:
        return self._results[self._table.index[0]]

    def predict(
        self,
        new: Any,
        prob: float | None = 0.95,
        *,
        weights: Any = None,
        groups: bool = True,
        above: Any = None,
    ) -> pd.DataFrame:
        """Predict from Σ weightₖ pₖ(t | x). The arguments and columns are as in `Fit.predict`."""
        if self._transformed:
            raise BayesregError(
                f"These models predict different transforms of {self._transformed}, which cannot "
                "be averaged. Use .best.predict, or compare models of one response."
            )
        shares = self._table["weight"][lambda weight: weight > _NEGLIGIBLE_WEIGHT]
        if shares.empty:
            raise BayesregError("No model can predict any left-out row, so there are no weights.")
        posteriors = [posterior_of(self._results[name]) for name in shares.index]
        likelihoods = [each.resolved.likelihood for each in posteriors]
        if len({(getattr(x, "trials", None), getattr(x, "levels", None)) for x in likelihoods}) > 1:
            raise BayesregError(
                "The means of these models are of different things, such as a probability and a "
                "count, and cannot be averaged. Use .best.predict."
            )
        source = new if self.best.model.formula is None else open_source(new)
        read = [joined(rows_to_predict(each, source, weights, groups)) for each in posteriors]
        complete = np.all([usable for _, usable in read], axis=0)
        rows = [each.take(complete[usable]) for each, usable in read]
        pairs = list(zip(posteriors, rows, strict=True))
        curves, observations = zip(*(p.predictive(each) for p, each in pairs), strict=True)
        mixing, whole = shares.to_numpy() / shares.sum(), likelihoods[0].discrete
        mixed = Average(mixing, curves), Average(mixing, observations, whole)
        correlated = (posterior_of(x) for x in self._results.values() if x.model.correlation)
        columns = predictive_columns(next(correlated, posteriors[0]), *mixed, prob, above)
        outside = np.any([p.extrapolated(each) for p, each in pairs], axis=0)
        return labelled_like(new, prediction_table(columns, outside, complete, None))

    def plot(self, ax: Any = None) -> Any:
        """Draw each model's distance from the best, ± 2 standard errors, and return the axes."""
        import matplotlib.pyplot as plt

        table, by_elpd = self._table.head(40), self.by != "evidence"
        if ax is None:
            ax = plt.subplots(figsize=(8, 1.2 + 0.28 * len(table)), layout="constrained")[1]
        places = np.arange(len(table))
        difference = table["elpd_difference" if by_elpd else "evidence_difference"]
        ax.axvline(0, color="0.7", linewidth=1)
        ax.errorbar(
            difference, places, xerr=2 * table["difference_se"] if by_elpd else None, fmt="o"
        )
        ax.set_yticks(places, list(table.index), parse_math=False)
        ax.set_ylim(len(table) - 0.5, -0.5)
        measure = "elpd, with 2 standard errors" if by_elpd else "log evidence"
        ax.set_xlabel(f"Difference from the best in {measure}")
        return ax

    def _display_parts(self) -> Parts:
        left_out = f"leave-one-{self._leave_out}-out" if self._leave_out else "leave-one-out"
        measure = f"{left_out} prediction" if self.by == "loo" else self.by
        text = self._table.map(lambda value: "" if np.isnan(value) else f"{value:z.2f}")
        title = f"{len(text)} models on {self.best.rows_used:,} rows, best first by {measure}"
        return title, text.rename_axis(None), list(self.notes), {}


def compare(
    models: Mapping[str, Result[Model] | Model] | Sequence[Result[Model] | Model],
    data: Any = None,
    target: Any = None,
    *,
    weights: Any = None,
    by: str | None = None,
    leave_out: str | None = None,
) -> Comparison:
    """Rank fits, draws or models of the same rows, `by` "loo", "forecast" or "evidence".

    "loo" predicts each row from the others, or with `leave_out="g"` each level of g from the other
    levels. "forecast" predicts each of the later rows from those before it. Both need the data;
    without it, fits are ranked by evidence, which draws and improper priors do not have. A `Model`
    is fitted to the data first. Responses may be monotone transforms of one column, like y and
    log(y): every score is then a density of y itself. The likelihoods may differ, but not in
    whether the response is discrete, nor in which rows are censored.

    >>> import bayesreg as br
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
    >>> br.compare([br.Model("y ~ 1"), br.Model("y ~ x")], data).best.model
    Model('y ~ x')
    """
    entries = _named(models)
    if data is not None and all(_model(entry).formula for entry in entries.values()):
        data = open_source(data)
    results = {
        name: entry.fit(data, target, weights=weights) if isinstance(entry, Model) else entry
        for name, entry in entries.items()
    }
    posteriors = {name: posterior_of(result) for name, result in results.items()}
    kept = (isinstance(x, DrawsPosterior) and x.kept_rows is not None for x in posteriors.values())
    has_rows = data is not None or all(kept)
    by = by or ("loo" if has_rows else "evidence")
    check_choice(by, _RANKED_BY, "by")
    if leave_out is not None and by == "forecast":
        raise BayesregError("A forecast leaves out the later rows. Drop leave_out=, or use 'loo'.")
    if (by != "evidence" or leave_out is not None) and not has_rows:
        raise BayesregError("A fit holds no rows, so pass the data too: compare(fits, data).")

    for each in posteriors.values():
        each.refuse_forgetful("evidence or leave-one-out")
    evidence = pd.Series({name: each.log_evidence for name, each in posteriors.items()})
    lacking = listing(evidence.index[evidence.isna()])
    if by == "evidence" and lacking:
        raise BayesregError(
            f"There is no evidence for {lacking}: it needs an exact fit with proper priors. "
            "Pass the data and rank by='loo'."
        )
    refuse_unlike(posteriors, has_rows)
    notes, table, column = list[str](), pd.DataFrame(index=evidence.index), None
    if has_rows:
        shared = SharedRows.of(posteriors, data, target, weights)
        scores, notes = shared.forecast() if by == "forecast" else shared.left_out(leave_out)
        counts = np.ones(len(scores)) if leave_out else shared.counts[scores.index]
        table, column = _elpd_table(scores, counts), shared.column
        evidence += shared.counts @ shared.log_jacobians
    table["log_evidence"], table["evidence_difference"] = evidence, evidence - evidence.max()
    table["weight"] = (
        softmax(evidence) if by == "evidence" else stacking_weights(scores.to_numpy(), counts)
    )
    if column and shared.log_jacobians.any(axis=None):
        notes.append(f"Every score is a density of {column} itself, with its transform's Jacobian.")
    if lacking:
        notes.append(f"No evidence for {lacking}: it needs an exact fit and proper priors.")
    if any(each.from_data for each in posteriors.values()):
        notes.append("Default priors or bases came from all the rows, and were held fixed.")
    table = table.sort_values(_RANKED_BY[by], ascending=False, kind="stable").rename_axis("model")
    return Comparison(by, table, results, tuple(notes), leave_out, column)


def _model(entry: Result[Model] | Model) -> Model:
    return entry if isinstance(entry, Model) else entry.model


def _named(models: Any) -> dict[str, Result[Model] | Model]:
    entries = list(models.values()) if isinstance(models, Mapping) else models
    suitable = isinstance(entries, Sequence) and all(isinstance(e, Result | Model) for e in entries)
    if not suitable or not entries:
        raise BayesregError("compare takes a list or a dict of fits, draws or models.")
    if isinstance(models, Mapping):
        return {str(name): entry for name, entry in models.items()}
    names = [_model(entry).formula or "matrix" for entry in entries]
    return {
        name if names.count(name) == 1 else f"{name} ({number})": entry
        for number, (name, entry) in enumerate(zip(names, entries, strict=True), start=1)
    }


def _elpd_table(scores: pd.DataFrame, counts: Floats) -> pd.DataFrame:
    """From the scores by row and model. A row that a model cannot predict gives it −∞."""
    pointwise = scores.to_numpy().T
    with np.errstate(invalid="ignore"):
        differences = pointwise - pointwise[np.argmax(pointwise @ counts)]
        columns = {
            "elpd": pointwise @ counts,
            "elpd_se": standard_error(pointwise, counts),
            "elpd_difference": differences @ counts,
            "difference_se": standard_error(differences, counts),
        }
    return pd.DataFrame(columns, scores.columns)


def stacking_weights(log_densities: Floats, counts: Floats | None = None) -> Floats:
    """The weights (K,) that maximise Σᵢ log Σₖ weightₖ pₖ(tᵢ | t₋ᵢ), from log pₖ as (N, K)."""
    from scipy.optimize import minimize

    count = log_densities.shape[1]
    usable = np.isfinite(log_densities).any(axis=1)
    log_densities, counts = log_densities[usable], None if counts is None else counts[usable]
    densities = np.exp(log_densities - log_densities.max(axis=1, keepdims=True))
    if not len(densities):
        return np.full(count, np.nan)

    def loss(weights: Floats) -> tuple[float, Floats]:
        # Without the constraint, this has its minimum where the weights sum to one.
        mixed = np.maximum(densities @ weights, 1e-100)
        slopes = np.average(densities / mixed[:, None], 0, counts)
        return weights.sum() - np.average(np.log(mixed), 0, counts), 1 - slopes

    start, options = np.full(count, 1 / count), {"ftol": 1e-15, "gtol": 1e-10}
    found: Floats = minimize(loss, start, jac=True, bounds=[(0, None)] * count, options=options).x
    return found / found.sum()


@dataclass(frozen=True, eq=False)
class Average:
    """A mixture of the distributions that several models give to the same N quantities."""

    weights: Floats
    members: Sequence[Marginals]
    whole: bool = False  # Whether the quantities are whole numbers.

    @property
    def mean(self) -> Floats:
        return np.asarray(self.weights @ [member.mean for member in self.members])

    @property
    def sd(self) -> Floats:
        means, sds = np.transpose([(m.mean, m.sd) for m in self.members], (1, 0, 2))
        variance = self.weights @ (sds**2 + (means - self.mean) ** 2)
        return np.where(np.isinf(sds).any(axis=0), np.inf, np.sqrt(variance))

    def cdf(self, values: Floats) -> Floats:
        return np.asarray(self.weights @ [member.cdf(values) for member in self.members])

    def quantiles(self, levels: Sequence[float]) -> Floats:
        each = np.array([member.quantiles(levels) for member in self.members])

        def cdf(values: Floats, places: Integers) -> Floats:
            """The members take one value for each quantity, so repeats go in turns."""
            turns, found = pd.Series(places).groupby(places).cumcount(), np.empty(len(values))
            for now in (turns.to_numpy() == turn for turn in turns.unique()):
                every = each[0, 0].copy()
                every[places[now]] = values[now]
                found[now] = self.cdf(every)[places[now]]
            return found

        return inverted_cdf(cdf, levels, each.min(axis=0), each.max(axis=0), self.whole)
