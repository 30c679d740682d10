"""Ranking models of one response by how well they predict it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from bayesreg.common.arrays import Floats
from bayesreg.comparison.averaging import Average, stacking_weights
from bayesreg.errors import BayesregError, listing
from bayesreg.model import Model
from bayesreg.results.fit import Fit
from bayesreg.results.loo import Loo
from bayesreg.results.predictions import labelled_like, prediction_table, predictive_columns
from bayesreg.results.result import Result
from bayesreg.specification.rows import Rows, concatenate
from bayesreg.tables.dataset import new_rows
from bayesreg.tables.sources import open_source

_RANKED_BY = {"loo": "elpd", "evidence": "log_evidence"}
_NEGLIGIBLE_WEIGHT = 1e-12


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Models in order, best first, from `compare` or `select`.

    `table` has a row for each. Its `elpd` is Σ log p(tᵢ | the other rows), with its standard error.
    Differences are from the best model by that measure; `difference_se` pairs the rows.
    `weight` is by stacking when the ranking is `by` "loo", and ∝ p(t) when it is by "evidence".
    """

    by: str
    _table: pd.DataFrame
    _results: Mapping[str, Result]
    _notes: tuple[str, ...]

    @property
    def table(self) -> pd.DataFrame:
        return self._table.copy()

    @property
    def results(self) -> dict[str, Result]:
        """Each model's `Fit` or `Draws`, by name, best first."""
        return {name: self._results[name] for name in self._table.index}

    @property
    def best(self) -> Result:
        return self._results[self._table.index[0]]

    def predict(self, new: Any, prob: float | None = 0.95, *, weights: Any = None) -> pd.DataFrame:
        """Predict from Σ weightₖ pₖ(t | x). The columns are those of `Fit.predict`."""
        shares = self._table["weight"][lambda weight: weight > _NEGLIGIBLE_WEIGHT]
        if shares.empty:
            raise BayesregError("No model can predict any left-out row, so there are no weights.")
        results = [self._results[name] for name in shares.index]
        source = new if self.best.model.formula is None else open_source(new)
        encoded = [[*zip(*new_rows(r.design, source, weights), strict=True)] for r in results]
        usable = [np.concatenate(flags) for _, flags, _ in encoded]
        complete = np.all(usable, axis=0)
        rows = [concatenate(e[0]).take(complete[u]) for e, u in zip(encoded, usable, strict=True)]
        pairs = list(zip(results, rows, strict=True))
        curves, observations = zip(*(r.predictive(each) for r, each in pairs), strict=True)
        mixed = (Average(shares.to_numpy() / shares.sum(), part) for part in (curves, observations))
        columns = predictive_columns(next(mixed), next(mixed), prob, self.best.response_inverse)
        outside = np.any([result.extrapolated(each) for result, each in pairs], axis=0)
        return labelled_like(new, prediction_table(columns, outside, complete, None))

    def plot(self, ax: Any = None) -> Any:
        """Draw each model's distance from the best, ± 2 standard errors, and return the axes."""
        import matplotlib.pyplot as plt

        table, by_loo = self._table.head(40), self.by == "loo"
        if ax is None:
            ax = plt.subplots(figsize=(8, 1.2 + 0.28 * len(table)), layout="constrained")[1]
        places = np.arange(len(table))
        difference = table["elpd_difference" if by_loo else "evidence_difference"]
        ax.axvline(0, color="0.7", linewidth=1)
        ax.errorbar(
            difference, places, xerr=2 * table["difference_se"] if by_loo else None, fmt="o"
        )
        ax.set_yticks(places, list(table.index), parse_math=False)
        ax.set_ylim(len(table) - 0.5, -0.5)
        measure = "elpd, with 2 standard errors" if by_loo else "log evidence"
        ax.set_xlabel(f"Difference from the best in {measure}")
        return ax

    def _shown(self) -> tuple[str, pd.DataFrame]:
        measure = "leave-one-out prediction" if self.by == "loo" else "evidence"
        text = self._table.map(lambda value: "" if np.isnan(value) else f"{value:z.2f}")
        title = f"{len(text)} models on {self.best.rows_used:,} rows, best first by {measure}"
        return title, text.rename_axis(None)

    def __repr__(self) -> str:
        title, text = self._shown()
        return "\n".join([title, "", text.to_string(max_rows=60), "", *self._notes]).rstrip()

    def _repr_html_(self) -> str:
        title, text = self._shown()
        notes = escape(" ".join(self._notes))
        body = f"<p>{title}</p>{text.to_html(max_rows=60)}<p>{notes}</p>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def compare(
    models: Mapping[str, Result | Model] | Sequence[Result | Model],
    data: Any = None,
    target: Any = None,
    *,
    weights: Any = None,
    by: str | None = None,
) -> Comparison:
    """Rank fits, draws or models of the same rows, `by` "loo" or "evidence".

    Leave-one-out is exact for a `Fit` and needs the data; without data, fits are ranked by
    evidence. A `Model` is fitted to the data first. Draws and improper priors have no evidence.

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
    has_rows = data is not None or not any(isinstance(r, Fit) for r in results.values())
    by = by or ("loo" if has_rows else "evidence")
    if str(by) not in _RANKED_BY:
        raise BayesregError(f"by must be one of {listing(_RANKED_BY)}, not {by!r}.")
    if by == "loo" and not has_rows:
        raise BayesregError("A fit holds no rows, so pass the data too: compare(fits, data).")

    evidence = pd.Series({name: _evidence(result) for name, result in results.items()})
    lacking = listing(evidence.index[evidence.isna()])
    if by == "evidence" and lacking:
        raise BayesregError(
            f"There is no evidence for {lacking}: it needs an exact fit with proper priors. "
            "Pass the data and rank by='loo'."
        )
    notes = [f"No evidence for {lacking}: it needs an exact fit and proper priors."] * bool(lacking)
    if has_rows:
        loos = _leave_one_out(results, data, target, weights)
        table = _loo_table(loos)
        notes += _loo_notes(loos)
    else:
        _refuse_different_summaries(results)
        table = pd.DataFrame(index=evidence.index)
    table["log_evidence"], table["evidence_difference"] = evidence, evidence - evidence.max()
    if by == "loo":
        table["weight"] = stacking_weights(np.transpose([loo.pointwise for loo in loos.values()]))
    else:
        table["weight"] = softmax(evidence.to_numpy())
    if any(result.from_data for result in results.values()):
        notes.append("Default priors or bases came from all the rows, and were held fixed.")
    table = table.sort_values(_RANKED_BY[by], ascending=False, kind="stable").rename_axis("model")
    return Comparison(by, table, results, tuple(notes))


def _model(entry: Result | Model) -> Model:
    return entry if isinstance(entry, Model) else entry.model


def _named(models: Any) -> dict[str, Result | Model]:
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


def _evidence(result: Result) -> float:
    if isinstance(result, Fit):
        result.refuse_forgetful("evidence or leave-one-out")
    return (
        result.log_evidence if isinstance(result, Fit) and result.resolved_priors.proper else np.nan
    )


def _different(first: str, second: str, results: Mapping[str, Result]) -> BayesregError:
    counts = results[first].rows_used, results[second].rows_used
    cause = "their responses differ"
    if counts[0] != counts[1]:
        cause = f"they used {counts[0]:,} and {counts[1]:,} rows"
    return BayesregError(
        f"{first!r} and {second!r} cannot be compared: {cause}. Fit every model to the same "
        "response in the same rows, first dropping rows that miss a value that any of them uses."
    )


def _refuse_different_summaries(results: Mapping[str, Any]) -> None:
    """With no rows at hand, the response's count, mean and spread must stand for them."""
    first, *others = results
    expected = results[first].row_summary.moments
    for name in others:
        moments = results[name].row_summary.moments
        gaps = np.abs([moments.mean[-1] - expected.mean[-1], moments.sd[-1] - expected.sd[-1]])
        allowed = 1e-11 * expected.sd[-1] + 1e-14 * abs(expected.mean[-1])
        if moments.count != expected.count or (gaps > allowed).any():
            raise _different(first, name, results)


def _leave_one_out(
    results: Mapping[str, Any], data: Any, target: Any, weights: Any
) -> dict[str, Loo]:
    first, loos = next(iter(results)), {}
    expected: Rows | None = None
    for name, result in results.items():
        if result.rows_used != results[first].rows_used:
            raise _different(first, name, results)
        exact = isinstance(result, Fit)
        rows = result.fitted_rows(data, target, weights) if exact else result.rows
        expected = rows if expected is None else expected
        # Draws may have read the same rows from elsewhere, under other labels.
        relabelled = rows.index.name != expected.index.name or not rows.dropped
        same_rows = relabelled or rows.index.equals(expected.index)
        if not (same_rows and np.allclose(rows.target, expected.target, rtol=1e-13, atol=0)):
            raise _different(first, name, results)
        loos[name] = result.loo_of(rows) if exact else result.loo()
    return loos


def _loo_table(loos: Mapping[str, Loo]) -> pd.DataFrame:
    table = pd.DataFrame([(x.elpd, x.se) for x in loos.values()], list(loos), ["elpd", "elpd_se"])
    pointwise: Floats = np.array([loo.pointwise for loo in loos.values()])
    with np.errstate(invalid="ignore"):  # A row that a model cannot predict gives it −∞.
        differences = pointwise - pointwise[table["elpd"].argmax()]
        table["elpd_difference"] = differences.sum(axis=1)
        table["difference_se"] = np.sqrt(differences.shape[1] * differences.var(axis=1))
    return table


def _loo_notes(loos: Mapping[str, Loo]) -> list[str]:
    unsure = [n for n, loo in loos.items() if loo.pareto_k is not None and loo.pareto_k.max() > 0.7]
    note = f"PSIS is unreliable in some rows of {listing(unsure)}: Pareto k is above 0.7."
    return [note] if unsure else []
