"""The forest plot of a meta-analysis."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from bayesreg.errors import BayesregError
from bayesreg.plots import canvas
from bayesreg.plots.intervals import interval_rows
from bayesreg.plots.sections import fitted_rows
from bayesreg.posterior.inputs import complete_table, short, with_formula
from bayesreg.posterior.marginals import central
from bayesreg.questions.parameters import heterogeneity, is_meta_analysis
from bayesreg.results.result import Result, posterior_of


def forest(result: Result, data: Any, *, prob: float = 0.95, ax: Axes | None = None) -> Axes:
    """A meta-analysis: each study's own estimate, and below it the model's estimate of its effect.

    The model's is drawn towards the other studies. A square's area is the study's precision. The
    diamond is the average effect, if no input moves it, and its line is for a new study's effect.
    """
    posterior, levels = posterior_of(result), [0.5, *central(prob)]
    if not (posterior.resolved.likelihood.has_noise and not posterior.resolved.noise.sigma):
        raise BayesregError("A forest plot needs each row's standard error: noise=Known(sd='se').")
    design = with_formula(posterior.design)
    rows = fitted_rows(design, complete_table(design, data))
    errors = posterior.resolved.noise_scale(rows, posterior.draw(1, np.random.default_rng(0)))[0]
    own = rows.response.values + np.outer(special.ndtri(levels), errors)
    labels = [[group.term.levels[code] for code in group.codes] for group in rows.groups]
    names = [*(labels[0] if labels else map(short, rows.index))]
    estimates, places = posterior.predictive(rows)[0].quantiles(levels), np.arange(len(rows))
    if pooled := len(design.layout.fixed_columns) == 1 and not design.formula.population_inputs:
        names.append("Average")
    ax = interval_rows(ax, np.full((len(names), 3), np.nan), names, 0)
    ax.hlines(places - 0.17, *own[1:], color="0.3", linewidth=1)
    areas = 5 + 50 * (errors.min() / errors) ** 2
    ax.scatter(own[0], places - 0.17, areas, "0.3", marker="s", label="the study alone")
    ax.hlines(places + 0.17, *estimates[1:], color="C0", linewidth=1.5)
    ax.scatter(estimates[0], places + 0.17, 14, "C0", label="the model's estimate")
    if pooled:
        middle, low, high = posterior.coefficients(design.layout.fixed_columns).quantiles(levels)[
            :, 0
        ]
        corners = len(rows) + np.array([0, -0.35, 0, 0.35])
        ax.fill([low, middle, high, middle], corners, color="C1", label="the average", zorder=3)
        ax.axvline(middle, color="C1", linewidth=0.8, linestyle=":")
        if is_meta_analysis(posterior):
            ends = heterogeneity(posterior, prob).loc["new study", ["lower", "upper"]]
            ax.hlines(len(rows), *ends, color="C1", label="a new study")
    what = f"{design.formula.response.label}, with {100 * prob:g}% intervals"
    return canvas.label_axes(ax, what, rows.groups[0].term.factor if rows.groups else "")
