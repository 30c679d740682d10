"""Pictures over time: a series with its forecast, and survival curves."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError, listing
from bayesreg.plots import canvas
from bayesreg.plots.sections import curve_label, fitted_rows, in_draws, per_trial
from bayesreg.posterior.inputs import complete_table, values_of, with_formula
from bayesreg.posterior.marginals import central
from bayesreg.results.result import Result, posterior_of
from bayesreg.specification.rows import Response
from bayesreg.tables.sources import open_following

_TIMES, _DRAWS = 50, 500
_MOST_AVERAGED = 1_000  # Rows.


def forecast(
    result: Result,
    data: Any,
    new: Any,
    *,
    along: str | None = None,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """One series' past rows, `data`, and `result.predict(new)` with its band for new observations.

    `along` is the column of times: by default that of the correlation, or the first numeric input.
    A response like log(y) is drawn as y.
    """
    design = with_formula(posterior_of(result).design)
    formula, past = design.formula, complete_table(design, data)
    times = [*(formula.correlation.columns if formula.correlation else ()), *design.numeric_inputs]
    if (along := along or next(iter(times), None)) not in times:
        raise BayesregError(f"along must name the times, one of {listing(times) or 'no column'}.")
    source = open_following(design.conventions, new)
    ahead = pd.concat(source.chunks(design.wanted({along: "number"})))[along]
    if ahead.dropna().duplicated().any():
        raise BayesregError(f"The new rows repeat a value of {along!r}. Draw one series at a time.")
    order, ax = np.argsort(values_of(ahead)), canvas.axes(ax)
    predicted, x = result.predict(source, prob).iloc[order], ahead.to_numpy()[order]
    columns, y = ["mean", "lower", "upper"], curve_label(design)
    band = f"{100 * prob:g}% for new data"
    if design.likelihood.is_probability:  # A number of successes is on another scale.
        columns, band = ["mean", "curve_lower", "curve_upper"], f"{100 * prob:g}% for the curve"
    if formula.inverse:
        columns = ["original_median", "original_lower", "original_upper"]
        y = formula.inverse.original.label
    if not past.empty:
        past = past.sort_values(along)
        response = fitted_rows(design, past).response
        t = per_trial(response)
        observed = formula.inverse(t) if formula.inverse else t
        when = past[along].to_numpy()
        ax.plot(when, observed, ".-", color="0.15", linewidth=0.7, markersize=3, label="data")
        if (some := response.censored).any():
            canvas.scatter(ax, when[some], observed[some], response=response.take(some))
    middle, *ends = predicted[columns].to_numpy().T
    ax.plot(x, middle, color="C0", label="forecast")
    canvas.band(ax, x, ends, "C0", 0.25, band)
    ax.legend(fontsize="small")
    if posterior_of(result).inputs.is_date(along):
        canvas.label_dates(ax)
    return canvas.label_axes(ax, along, y)


def survival(
    result: Result, data: Any, *, by: str | None = None, prob: float = 0.95, ax: Axes | None = None
) -> Axes:
    """The share that lasts beyond each time, for all the rows or for each level of `by`.

    The smooth curve is the model's, averaged over those rows, with its band. The steps are their
    Kaplan–Meier estimate, with a tick where one is censored. That estimate allows no censoring
    but from the right, so with any other the steps are left out.
    """
    posterior, ax = posterior_of(result), canvas.axes(ax)
    design = with_formula(posterior.design)
    if design.likelihood.discrete:
        raise BayesregError("Survival curves need a continuous response. Use plots.fit.")
    table, marks = complete_table(design, data), {}
    rows, parts = fitted_rows(design, table), {"": np.ones(len(table), dtype=bool)}
    if by is not None:
        by = posterior.inputs.one(by)
        if (levels := posterior.inputs.levels(by)) is None:
            raise BayesregError(f"{by!r} has no levels. Give by= a category or a group.")
        canvas.require_colours(by, len(levels))
        names = posterior.inputs.labels(by, levels)
        parts = dict(zip(names, values_of(table[by]) == levels[:, None], strict=True))
    inverse, t = design.formula.inverse, rows.response.values
    as_time = inverse or np.asarray
    times = np.quantile(t, np.linspace(0, 1, _TIMES // 2))
    times = np.union1d(times, np.linspace(t.min(), t.max(), _TIMES // 2))
    for number, (name, these) in enumerate((k, x) for k, x in parts.items() if x.any()):
        own, colour = rows.take(these), f"C{number}"
        some = own.take(np.random.default_rng(0).permutation(len(own))[:_MOST_AVERAGED])
        given = in_draws(posterior, some, _DRAWS).at(slice(None))
        shares = [np.average(1 - given.cdf(x), 1, some.response.n_rows) for x in times[:, None]]
        middle, *ends = np.quantile(shares, [0.5, *central(prob)], axis=1)
        canvas.band(ax, as_time(times), ends, colour, 0.2)
        (marks[name],) = ax.plot(as_time(times), middle, color=colour)
        if not np.isfinite(own.response.bounds[1][own.response.censored]).any():
            when, left = _kaplan_meier(own.response)
            ax.step(as_time(when[np.r_[0, : len(when)]]), [1, *left], colour, where="post", lw=0.8)
            ticks = np.isin(when, own.response.values[own.response.censored])
            ax.plot(as_time(when[ticks]), left[ticks], "|", color=colour, markersize=4)
    if by:
        canvas.legend(ax, list(marks.values()), list(marks), by)
    ax.set_ylim(0, 1.02)
    name = (inverse.original if inverse else design.formula.response).label
    return canvas.label_axes(ax, name, "share surviving")


def _kaplan_meier(response: Response) -> tuple[Floats, Floats]:
    """The distinct times, and the share that survives each. Unlike SciPy's, it takes counts."""
    times, places = np.unique(response.values, return_inverse=True)
    at_risk = np.cumsum(np.bincount(places, response.n_rows)[::-1])[::-1]
    events = np.bincount(places, response.n_rows * ~response.censored)
    return times, np.cumprod(1 - events / at_risk)
