"""Each model's log score of rows that it did not see, once the rows are known to be the same."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.comparison.forecast_scores import forecast_scores
from bayesreg.comparison.responses import log_jacobian, shared_column
from bayesreg.errors import BayesregError, listing
from bayesreg.posterior.inputs import with_formula
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.loo import rows_by_level
from bayesreg.specification.rows import Response, Rows


@dataclass(frozen=True, eq=False)
class SharedRows:
    """The rows that several results were all fitted to, as each model reads them."""

    posteriors: Mapping[str, Posterior]
    rows: Mapping[str, Rows]
    data: Any
    column: str | None  # The column that the responses transform, if they differ.
    log_jacobians: pd.DataFrame  # By row and model. They are zero if the responses do not differ.

    @classmethod
    def of(
        cls, posteriors: Mapping[str, Posterior], data: Any, target: Any, weights: Any
    ) -> "SharedRows":
        first, rows = next(iter(posteriors)), dict[str, Rows]()
        _refuse_mixed_kinds(posteriors)
        for name, posterior in posteriors.items():
            if posterior.row_summary.rows != posteriors[first].row_summary.rows:
                raise different(first, name, posteriors)
            rows[name] = posterior.fitted_rows(data, target, weights)
            # Draws may have read the same rows from elsewhere, under other labels.
            index, expected = rows[name].index, rows[first].index
            if rows[name].dropped and index.name == expected.name and not index.equals(expected):
                raise different(first, name, posteriors)
            _refuse_other_events({first: rows[first].response, name: rows[name].response})
        log_jacobians = pd.DataFrame(0.0, range(len(rows[first])), list(posteriors))
        if not (others := [name for name in rows if not _same_response(rows[name], rows[first])]):
            return cls(posteriors, rows, data, None, log_jacobians)
        if data is None or (column := shared_column(posteriors)) is None:
            raise different(first, others[0], posteriors)
        for name, posterior in posteriors.items():
            if posterior.resolved.likelihood.discrete:  # A probability needs no Jacobian.
                pairs = np.array([rows[first].response.values, rows[name].response.values])
                if len({len(np.unique(x, axis=-1).T) for x in (pairs, *pairs)}) > 1:
                    raise different(first, name, posteriors)
                continue
            observed = ~rows[name].response.censored
            design = with_formula(posterior.design)
            log_jacobians.loc[observed, name] = log_jacobian(design, data, column, observed)
        return cls(posteriors, rows, data, column, log_jacobians)

    @property
    def counts(self) -> Floats:
        return next(iter(self.rows.values())).response.n_rows

    def left_out(self, leave_out: str | None) -> tuple[pd.DataFrame, list[str]]:
        """The score of each row or level given the others, by model, and notes on them."""
        scores, unsure, correlated = {}, [], []
        for name, posterior in self.posteriors.items():
            rows, jacobian = self.rows[name], self.log_jacobians[name].to_numpy()
            loo = posterior.loo_of(rows, leave_out, self.data)
            if leave_out is None:
                scores[name] = loo.pointwise.to_numpy() / self.counts + jacobian
            else:
                levels = rows_by_level(posterior.design, rows, leave_out, self.data).items()
                totals = {level: jacobian[i] @ self.counts[i] for level, i in levels}
                scores[name] = loo.pointwise + pd.Series(totals)
            if loo.pareto_k is not None and loo.pareto_k.max() > 0.7:
                unsure.append(name)
            if posterior.resolved.noise.correlation and leave_out is None:
                correlated.append(name)
        notes = []
        if unsure:
            notes.append(f"Some scores of {listing(unsure)} are unreliable: Pareto k is above 0.7.")
        if correlated:
            notes.append(
                f"In {listing(correlated)}, a left-out row is predicted from its neighbours on "
                "both sides, which flatters a forecast. For a series, compare by='forecast'."
            )
        return pd.DataFrame(scores), notes

    def forecast(self) -> tuple[pd.DataFrame, list[str]]:
        """The score of each of the later rows given the earlier ones, and a note on them."""
        if others := [k for k, x in self.posteriors.items() if not x.resolved.is_gaussian]:
            raise BayesregError(
                f"Forecasts are scored only under Gaussian noise, which {listing(others)} lacks. "
                "Rank by='loo', with leave_out= naming a column of periods."
            )
        if (self.counts > 1).any():
            raise BayesregError("Rows with counts= have no order to forecast in. Rank by='loo'.")
        if sampled := [name for name, each in self.posteriors.items() if each.is_sampled]:
            raise BayesregError(
                f"Scoring forecasts solves a model many times, so it needs exact fits, and "
                f"{listing(sampled)} holds draws. Use fit in place of sample, or rank by='loo'."
            )
        numbered = [replace(rows, index=self.log_jacobians.index) for rows in self.rows.values()]
        each = forecast_scores(list(self.posteriors.values()), numbered)
        scores = pd.DataFrame(dict(zip(self.posteriors, each, strict=True)))
        note = f"Each of the last {len(scores):,} rows was predicted from those before it."
        return scores + self.log_jacobians.loc[scores.index], [note]


def holds_rows(posterior: Posterior) -> bool:
    return posterior.kept_rows is not None and (
        posterior.is_sampled or not posterior.resolved.is_gaussian
    )


def _refuse_mixed_kinds(posteriors: Mapping[str, Posterior]) -> None:
    discrete = [name for name, each in posteriors.items() if each.resolved.likelihood.discrete]
    if discrete and (continuous := [name for name in posteriors if name not in discrete]):
        raise BayesregError(
            f"{discrete[0]!r} gives the response a probability and {continuous[0]!r} a density, "
            "and one cannot be ranked against the other. Compare models that are all discrete, "
            "such as Poisson and NegativeBinomial, or all continuous."
        )


def _refuse_other_events(responses: Mapping[str, Response]) -> None:
    """Each row must stand for as many rows, and be censored alike, in every model."""
    first, *others = ([x.n_rows, x.censored, np.isinf(x.bounds).any(0)] for x in responses.values())
    if not all(np.array_equal(first, each) for each in others):
        raise BayesregError(
            f"{listing(responses)} cannot be compared, since they score different events. Give "
            "every model the same table, and the same counts= and censoring=."
        )


def _same_response(first: Rows, second: Rows) -> bool:
    mine, theirs = first.response.values, second.response.values
    rounding = 1e-13 * (np.abs(mine) + np.abs(first.less_offset) + np.abs(second.less_offset))
    return bool((np.abs(mine - theirs) <= rounding).all())


def refuse_different_summaries(fits: Mapping[str, Posterior]) -> None:
    """With no rows at hand, the response's count, mean and spread must stand for them."""
    _refuse_mixed_kinds(fits)
    if any(each.resolved.censored for each in fits.values()):
        raise BayesregError("Pass the data too, to show that the models censor the same rows.")
    first, *others = fits
    expected = fits[first].row_summary.moments
    for name in others:
        moments = fits[name].row_summary.moments
        gaps = np.abs([moments.mean[-1] - expected.mean[-1], moments.sd[-1] - expected.sd[-1]])
        allowed = 1e-11 * expected.sd[-1] + 1e-14 * abs(expected.mean[-1])
        if moments.count != expected.count or (gaps > allowed).any():
            raise different(first, name, fits)


def different(first: str, second: str, posteriors: Mapping[str, Posterior]) -> BayesregError:
    counts = posteriors[first].row_summary.rows, posteriors[second].row_summary.rows
    cause = "their rows or responses differ"
    if counts[0] != counts[1]:
        cause = f"they used {counts[0]:,} and {counts[1]:,} rows"
    return BayesregError(
        f"{first!r} and {second!r} cannot be compared: {cause}. Fit every model to the same rows, "
        "first dropping those that miss a value that any of them uses. The responses must be one "
        "column or transforms of it, like y and log(y); for transforms, pass the data too."
    )
