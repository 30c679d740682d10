"""Each model's log score of rows that it did not see, once the rows are known to be the same.

Models of y, log(y) and other monotone transforms are scored on one scale, that of y itself. If
t = f(y), then log p(y) = log p(t) + log |f′(y)|. The last term is the log of the Jacobian.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular
from scipy.special import logsumexp

from bayesreg.common.arrays import Flags, Floats, Integers
from bayesreg.common.derivatives import derivative
from bayesreg.errors import BayesregError, listing
from bayesreg.exact.correlation.forecast import Forecast
from bayesreg.exact.solution import solve
from bayesreg.exact.summary.summary import summarise
from bayesreg.posterior.fitted import ExactPosterior
from bayesreg.posterior.inputs import complete_table
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.loo import rows_by_level
from bayesreg.specification.design.table import Design, complete_scope
from bayesreg.specification.priors.scales import log_bell
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows, locate

_MOST_FORECASTS = 1_000
_BLOCKS = 5

type Posteriors = Mapping[str, Posterior]


def refuse_unlike(posteriors: Posteriors, has_rows: bool) -> None:
    """With no rows at hand, the response's count, mean and spread must stand for them."""
    discrete = [name for name, each in posteriors.items() if each.resolved.likelihood.discrete]
    if discrete and (continuous := [name for name in posteriors if name not in discrete]):
        raise BayesregError(
            f"{discrete[0]!r} gives the response a probability and {continuous[0]!r} a density, "
            "and one cannot be ranked against the other. Compare models that are all discrete, "
            "such as Poisson and NegativeBinomial, or all continuous."
        )
    if not has_rows and any(each.resolved.censored for each in posteriors.values()):
        raise BayesregError("Pass the data too, to show that the models censor the same rows.")
    (first, summary), *others = ((name, each.row_summary) for name, each in posteriors.items())
    for name, other in others:
        if other.rows != summary.rows:
            raise _different(first, name, f"they used {summary.rows:,} and {other.rows:,} rows")
        if not has_rows:
            one, two = (np.r_[x.moments.mean[-1], x.moments.sd[-1]] for x in (summary, other))
            if (np.abs(one - two) > 1e-14 * abs(one[0]) + 1e-11 * one[1]).any():
                raise _different(first, name)


@dataclass(frozen=True, eq=False)
class SharedRows:
    """The rows that several results were all fitted to, as each model reads them."""

    posteriors: Posteriors
    rows: Mapping[str, Rows]
    data: Any
    column: str | None  # The column that the responses transform, if they differ.

    @classmethod
    def of(cls, posteriors: Posteriors, data: Any, target: Any, weights: Any) -> "SharedRows":
        rows = {name: each.fitted_rows(data, target, weights) for name, each in posteriors.items()}
        (first, expected), *others = rows.items()
        column, formulas = None, [each.design.formula for each in posteriors.values()]
        for name, own in others:
            # Draws may have read the same rows from elsewhere, under other labels.
            same_source = own.index.name == expected.index.name
            if own.dropped and same_source and not own.index.equals(expected.index):
                raise _different(first, name)
            if not np.array_equal(_events(expected), _events(own)):
                raise BayesregError(
                    f"{listing([first, name])} cannot be compared, since they score different "
                    "events. Give every model the same table, and the same counts= and censoring=."
                )
            if not _same_response(expected, own):
                column = _shared_column(posteriors) if data is not None and all(formulas) else None
                discrete = posteriors[name].resolved.likelihood.discrete
                if column is None or (discrete and not _one_to_one(expected, own)):
                    raise _different(first, name)
        return cls(posteriors, rows, data, column)

    @property
    def counts(self) -> Floats:
        return next(iter(self.rows.values())).response.n_rows

    @cached_property
    def log_jacobians(self) -> pd.DataFrame:
        """By row and model. A probability needs none."""
        found = pd.DataFrame(0.0, range(len(self.counts)), list(self.rows))
        for name, each in self.posteriors.items():
            if self.column and not each.resolved.likelihood.discrete:
                seen, design = ~self.rows[name].response.censored, each.inputs.design
                found.loc[seen, name] = _log_jacobian(design, self.data, self.column, seen)
        return found

    def left_out(self, leave_out: str | None) -> tuple[pd.DataFrame, list[str]]:
        """The score of each row or level given the others, by model, and notes on them."""
        loos, scores, notes = {}, {}, []
        for name, posterior in self.posteriors.items():
            rows, jacobian = self.rows[name], self.log_jacobians[name].to_numpy()
            loos[name] = loo = posterior.loo_of(rows, leave_out, self.data)
            if leave_out is None:
                scores[name] = loo.pointwise.to_numpy() / self.counts + jacobian
            else:
                levels = rows_by_level(posterior.design, rows, leave_out, self.data).values()
                scores[name] = loo.pointwise + [jacobian[i] @ self.counts[i] for i in levels]
        largest_k = {name: x.pareto_k.max() for name, x in loos.items() if x.pareto_k is not None}
        if unsure := listing(name for name, k in largest_k.items() if k > 0.7):
            notes.append(f"Some scores of {unsure} are unreliable: Pareto k is above 0.7.")
        if correlated := listing(name for name, loo in loos.items() if loo.correlated):
            notes.append(
                f"In {correlated}, a left-out row is predicted from its neighbours on "
                "both sides, which flatters a forecast. For a series, compare by='forecast'."
            )
        return pd.DataFrame(scores), notes

    def forecast(self) -> tuple[pd.DataFrame, list[str]]:
        """log p(tᵢ | the earlier rows) in the later half or the last 1,000 rows, and a note.

        "Earlier" goes by the time of any correlated noise, or else by the order of the rows. The
        model is solved again before each of a few blocks. So no score uses its own row or a later
        one, save through default priors and the basis, which stay those of the whole fit.
        """
        fits = self.posteriors
        if others := [name for name, fit in fits.items() if not isinstance(fit, ExactPosterior)]:
            raise BayesregError(
                f"Only exact fits under Gaussian noise can score forecasts, and {listing(others)} "
                "cannot. Use fit, or rank by='loo', with leave_out= naming a column of periods."
            )
        if (self.counts > 1).any():
            raise BayesregError("Rows with counts= have no order to forecast in. Rank by='loo'.")
        if len(order := _order_in_time(list(self.rows.values()))) < (least := 2 * _BLOCKS):
            raise BayesregError(f"Scoring forecasts needs at least {least} rows. Compare by loo.")
        first = max(len(order) // 2, len(order) - _MOST_FORECASTS)
        ends = np.linspace(first, len(order), _BLOCKS + 1).astype(int)
        scores = self.log_jacobians.iloc[order[first:]].copy()
        for name, rows in self.rows.items():
            blocks = ((rows.take(order[:a]), rows.take(order[a:b])) for a, b in pairwise(ends))
            scores[name] += np.hstack([_in_turn(fits[name].resolved, *block) for block in blocks])
        note = f"Each of the last {len(scores):,} rows was predicted from those before it."
        return scores, [note]


def _events(rows: Rows) -> list[Any]:
    """How many rows each stands for, and how it is censored."""
    return [rows.response.n_rows, rows.response.censored, np.isinf(rows.response.bounds).any(0)]


def _same_response(first: Rows, second: Rows) -> bool:
    mine, theirs = first.response.values, second.response.values
    rounding = 1e-13 * (np.abs(mine) + np.abs(first.less_offset) + np.abs(second.less_offset))
    return bool((np.abs(mine - theirs) <= rounding).all())


def _one_to_one(first: Rows, second: Rows) -> bool:
    pairs = np.array([first.response.values, second.response.values])
    return len({len(np.unique(x, axis=-1).T) for x in (pairs, *pairs)}) == 1


def _shared_column(posteriors: Posteriors) -> str | None:
    """A column that every model's response is a function of, and that none takes as an input."""
    designs = [each.inputs.design for each in posteriors.values()]
    shared = set.intersection(*(set(each.formula.response.columns) for each in designs))
    shared = shared.difference(*(each.formula.inputs for each in designs))
    return min((name for name in shared if designs[0].kinds.get(name) == "numbers"), default=None)


def _log_jacobian(design: Design, data: Any, column: str, chosen: Flags) -> Floats:
    """log |dt/dy| at some of the fitted rows, for the response t and its column y."""
    response, table = design.formula.response, complete_table(design, data)[chosen]
    table, y = table[response.columns], table[column].to_numpy()

    def transformed(values: Floats) -> Floats:
        scope = complete_scope(table.assign(**{column: values}), design.placements)[0]
        return response.column(scope)[:, None]

    # Steps that are small beside y itself stay inside the domain of a log or a root.
    scale = np.abs(y) + 1e-6 * (np.median(np.abs(y[y != 0])) if y.any() else 1)
    slopes = derivative(transformed, y, scale)[:, 0]
    if (flat := np.flatnonzero(~(np.abs(slopes) > 0))).size:
        row = flat[np.abs(y[flat]).argmin()]
        raise BayesregError(
            f"A model of {response.label} gives no density to {column} = {y[row]:g} at "
            f"{locate(table.index, row)}, where the transform has a slope of zero or infinity. "
            f"Use one that rises smoothly through every value, such as log1p({column}) or "
            f"arcsinh({column})."
        )
    steps = np.diff(transformed(y)[np.argsort(y), 0]) if table.shape[1] == 1 else np.zeros(1)
    if min(slopes.min(), steps.min(initial=0)) < 0 < max(slopes.max(), steps.max(initial=0)):
        raise BayesregError(
            f"{response.label} both rises and falls with {column}, so a model of it is no model "
            f"of {column}. Compare it only with other models of {response.label}."
        )
    return np.log(np.abs(slopes))


def _different(first: str, second: str, cause: str = "their rows or responses differ") -> Exception:
    return BayesregError(
        f"{first!r} and {second!r} cannot be compared: {cause}. Fit every model to the same rows, "
        "first dropping those that miss a value that any of them uses. The responses must be one "
        "column or transforms of it, like y and log(y); for transforms, pass the data too."
    )


def _order_in_time(each: Sequence[Rows]) -> Integers:
    all_series = [rows.series for rows in each if rows.series]
    if any(series.places.shape[1] > 1 for series in all_series):
        raise BayesregError(
            "Noise that decays over several columns puts the rows in no order, so there is "
            "nothing to forecast. Compare by loo, which scores each row from all the others."
        )
    orders = [np.argsort(series.places[:, 0], kind="stable") for series in all_series]
    if not orders:
        return np.arange(len(each[0]))
    for series in all_series[1:]:
        # Within each of this model's series, the first model's order must go forward in time.
        ordered = series.take(orders[0])
        times = ordered.places[np.argsort(ordered.codes, kind="stable"), 0]
        if (np.diff(times, prepend=0) < 0)[~ordered.is_first].any():
            raise BayesregError(
                "The models put the rows in different orders in time, so their forecasts are not "
                "comparable. Give every correlation the same time column."
            )
    return orders[0]


def _in_turn(resolved: ResolvedModel, earlier: Rows, block: Rows) -> Floats:
    """The Gaussian at each θ is conditioned row by row, and θ reweighted by its success so far."""
    forecast = Forecast.of(solve(summarise(earlier), resolved), block, jointly=True)
    weights = forecast.parts.weights
    log_densities = np.zeros((len(weights), len(block) + 1))
    for point, mean, covariance in forecast.joint():
        log_densities[point, 1:] = _one_by_one(block.less_offset - mean, covariance)
    so_far = logsumexp(log_densities.cumsum(axis=1), axis=0, b=weights[:, None])
    return np.asarray(np.diff(so_far))


def _one_by_one(errors: Floats, covariance: Floats) -> Floats:
    """The log density of each of some Gaussian errors, given those before it."""
    try:
        root = np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        raise BayesregError(
            "The earlier rows say so little of the later ones that their forecasts cannot be "
            "scored. Use narrower priors or fewer columns, or compare by loo."
        ) from None
    return log_bell(solve_triangular(root, errors, lower=True)) - np.log(np.diag(root))
