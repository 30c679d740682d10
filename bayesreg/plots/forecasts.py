"""The picture of a series and its forecast."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesreg.errors import BayesregError, listing
from bayesreg.plots import canvas
from bayesreg.plots.sections import curve_label, fitted_rows, per_trial
from bayesreg.posterior.inputs import complete_table, values_of, with_formula
from bayesreg.results.result import Result, posterior_of
from bayesreg.specification.likelihoods import Binomial
from bayesreg.tables.sources import open_following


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
    if isinstance(design.likelihood, Binomial):  # A number of successes is on another scale.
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
