"""Survival curves, over the Kaplan–Meier estimate."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError
from bayesreg.plots import canvas
from bayesreg.plots.sections import fitted_rows, in_draws
from bayesreg.posterior.inputs import complete_table, values_of, with_formula
from bayesreg.posterior.marginals import central
from bayesreg.results.result import Result, posterior_of
from bayesreg.specification.rows import Response

_TIMES, _DRAWS = 50, 500
_MOST_AVERAGED = 1_000  # Rows.


def survival(
    result: Result,
    data: Any,
    *,
    by: str | None = None,
    prob: float = 0.95,
    ax: Axes | None = None,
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
            when, left = kaplan_meier(own.response)
            ax.step(as_time(when[np.r_[0, : len(when)]]), [1, *left], colour, where="post", lw=0.8)
            ticks = np.isin(when, own.response.values[own.response.censored])
            ax.plot(as_time(when[ticks]), left[ticks], "|", color=colour, markersize=4)
    if by:
        canvas.legend(ax, list(marks.values()), list(marks), by)
    ax.set_ylim(0, 1.02)
    name = (inverse.original if inverse else design.formula.response).label
    return canvas.label_axes(ax, name, "share surviving")


def kaplan_meier(response: Response) -> tuple[Floats, Floats]:
    """The distinct times, and the share that survives each. Unlike SciPy's, it takes counts."""
    times, places = np.unique(response.values, return_inverse=True)
    at_risk = np.cumsum(np.bincount(places, response.n_rows)[::-1])[::-1]
    return times, np.cumprod(
        1 - np.bincount(places, response.n_rows * ~response.censored) / at_risk
    )
