"""Charts of draws, most of them by ArviZ. The templates say how to read each.

ArviZ sees every quantity as `x`, so it never has to print, or parse, a name of the user's.
"""

from collections.abc import Callable, Mapping
from typing import Any

import arviz_plots
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from scipy import special

from bayesreg.checks.fitted_rows import MOST_LEFT_OUT
from bayesreg.common.arrays import Floats
from bayesreg.plots.sections import per_trial
from bayesreg.reporting.context import Context
from bayesreg.reporting.page.panels import BLUE, GREY, INK, LINES, ORANGE, Panel, finished, new_axes
from bayesreg.specification.likelihoods.links import LOG
from bayesreg.specification.priors.hyperparameters import Unknowns
from bayesreg.specification.simulate import prior_draws

_REPLICATES, _BANDED_REPLICATES = 25, 400  # To draw one by one, or as a band.
_MOST_COUNTS = 30  # That a rootogram has room for.
_MOST_PRIOR_NUMBERS = 10**7  # Draws times coefficients.
_MOST_TRACED = 300  # Draws of one chain.
_MOST_CHAINS = len(LINES)
_LEAST_DRAWS = 20
_LEAST_ROWS = 5
_FEATURED = 3  # One row of charts.
_WIDEST = 1e3  # How far a window follows a vague prior, in multiples of the posterior's size.
_LONG_TAIL = 20  # In medians. A positive unknown that reaches further is drawn in logs.
_VAST = 1e150  # A vague prior's draws can overflow.


def _drawn(
    plot: Callable[..., Any],
    groups: Mapping[str, Floats],
    overlay: Mapping[str, Any] | None = None,
    colours: list[str] | None = None,
    **options: Any,
) -> Axes:
    """Run one of ArviZ's plots on new axes, with a line for each coordinate in `overlay`.

    Each of the `groups` is of rows, or of chains and draws, or of all three.
    """
    ax, tree, overlay = new_axes(), {}, overlay or {}
    for group, values in groups.items():
        dims = ["row"] if values.ndim == 1 else ["chain", "draw", "row"][: values.ndim]
        labelled = xr.DataArray(values, [np.arange(size) for size in values.shape], dims)
        tree[group] = labelled.to_dataset(name="diverging" if group == "sample_stats" else "x")
    canvas = {"/": {"figure": np.array(ax.figure, dtype=object)}, "plot": {"x": np.array(ax)}}
    lines = xr.DataArray(np.zeros([len(each) for each in overlay.values()]), dict(overlay))
    collection = arviz_plots.PlotCollection(
        xr.Dataset({"x": lines}),
        xr.DataTree.from_dict({name: xr.Dataset(part) for name, part in canvas.items()}),
        aes={"color" if colours else "overlay": list(overlay)} if overlay else {},
        backend="matplotlib",
        **({"color": colours} if colours else {}),
    )
    visuals = {"title": False, **options.pop("visuals", {})}
    plot(xr.DataTree.from_dict(tree), plot_collection=collection, visuals=visuals, **options)
    ax.figure.legends.clear()  # The line above the panels explains the colours.
    return ax


def _by_name(context: Context, draws: Mapping[str, Floats]) -> dict[str, Floats]:
    """Draws of each coefficient, and of each other unknown that is a single number."""
    w = zip(context.sampled.names, np.moveaxis(draws["w"], -1, 0), strict=True)
    return {name: x for name, x in draws.items() if x.ndim < draws["w"].ndim} | dict(w)


def _is_long_tailed(values: Floats) -> bool:
    return bool(values.min() > 0 and np.quantile(values, 0.997) > _LONG_TAIL * np.median(values))


def chains(context: Context, slowest_first: pd.Index) -> tuple[list[Panel], list[Panel]]:
    """Trace plots and rank plots of the unknowns whose effective sample size is least."""
    diverging = context.sampled.sampler_stats["diverging"][:_MOST_CHAINS]
    (count, length), named = diverging.shape, _by_name(context, context.sampled.unknowns)
    slowest = [name for name in slowest_first.unique() if name in named]
    each, traces, ranks = {"chain": np.arange(count)}, [], []
    step = -(-length // _MOST_TRACED)  # A panel has no room for more draws.
    # Each draw that is shown stands for those skipped after it, so that no divergence is lost.
    diverging = np.logical_or.reduceat(diverging, np.arange(0, length, step), axis=1)
    for name in slowest[:_FEATURED] if length >= _LEAST_DRAWS else ():
        groups = {"posterior": named[name][:_MOST_CHAINS, ::step], "sample_stats": diverging}
        visuals: dict[str, Any] = {"trace": {"width": 0.5, "alpha": 0.7}}
        ax = _drawn(arviz_plots.plot_trace, groups, each, LINES[:count], visuals=visuals)
        ax.set_xlabel(f"draws, one in every {step}" if step > 1 else "draws")
        if _is_long_tailed(named[name]):
            ax.set_yscale("log")
        traces.append(finished(ax, name))
        if count > 1:
            visuals = {"ecdf_lines": {"width": 1}, "remove_axis": False}
            ax = _drawn(arviz_plots.plot_rank, groups, each, LINES[:count], visuals=visuals)
            for mark in (*ax.texts, *ax.collections):  # R̂ and ESS give the verdict on mixing.
                mark.remove()
            ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
            ax.set_xlabel("share of all the draws")
            ranks.append(finished(ax, name))
    return traces, ranks


def _featured(context: Context) -> dict[str, Floats]:
    """The draws of a few unknowns: the clearest coefficients, then σ and one other at most."""
    names, named = context.sampled.names, _by_name(context, context.sampled.pooled)
    others = [name for name in context.posterior.other_unknowns() if name in named][:2]
    columns = context.readable if context.readable.size else np.arange(len(names))[:_FEATURED]
    low, middle, high = np.quantile(context.sampled.pooled["w"][:, columns], [0.25, 0.5, 0.75], 0)
    clearest = np.argsort(-np.abs(middle) / np.maximum(high - low, 1e-300), kind="stable")
    chosen = names[np.sort(columns[clearest[: _FEATURED - len(others)]])]
    return {name: named[name] for name in (*chosen, *others)}


def densities(context: Context) -> list[Panel]:
    """A histogram of the sampler's draws, under the exact density."""
    posterior, panels = context.posterior, []
    for name, values in _featured(context).items():
        ax, exact = new_axes(), posterior.other_unknowns().get(name)
        if name in posterior.names:  # A copy for each edge of the histogram.
            exact = posterior.coefficients(np.full(41, posterior.names.get_loc(name)))
        assert exact is not None
        # Both must be in view, even if they disagree.
        ends = np.r_[np.quantile(values, [0.003, 0.997]), exact.quantiles([0.003, 0.997])[:, 0]]
        low, high = ends.min(), max(ends.max(), ends.min() + 1e3 * np.spacing(abs(ends.min())))
        edges = np.linspace(low, high, 41)
        if low > 0 and _is_long_tailed(values):
            edges = np.geomspace(low, high, 41)
            ax.set_xscale("log")
        counts = np.histogram(values, edges)[0]
        ax.stairs(counts / len(values), edges, fill=True, color=ORANGE, alpha=0.4)
        if context.fit:
            ax.plot((edges[1:] + edges[:-1]) / 2, np.diff(exact.cdf(edges)), color=BLUE)
        ax.set_yticks([])  # A density's height tells the reader nothing.
        ax.spines["left"].set_visible(False)
        panels.append(finished(ax, name))
    return panels


def prior_and_posterior(context: Context) -> list[Panel]:
    if not context.sampled.resolved.proper:
        return []
    count = np.clip(_MOST_PRIOR_NUMBERS // (len(context.sampled.names) + 1), 50, 1_000)
    prior, panels = _by_name(context, _prior(context, int(count))), []
    for name, values in _featured(context).items():
        groups = {"prior": prior[name][None], "posterior": values[None]}
        if logged := _is_long_tailed(values):
            groups = {stage: _log10(x) for stage, x in groups.items()}
        lines: dict[str, Any] = {"overlay": {"group": list(groups)}, "colours": [GREY, BLUE]}
        ax = _cumulative(arviz_plots.plot_prior_posterior, groups, **lines)
        ax.set_xlabel(f"log10({name})" if logged else "")
        panels.append(finished(ax, name))
    return panels


def predictive(context: Context) -> dict[str, Panel]:
    """Simulated data beside the real, by kind of chart."""
    if len(context.rows) < _LEAST_ROWS:
        return {}
    sampled, found, likelihood = context.sampled, context.residuals, context.likelihood
    places, rng = np.arange(len(context.rows)), np.random.default_rng(context.draws.seed)
    if (counts := context.rows.response.counts) is not None:  # Each row stands for several.
        chosen = rng.choice(total := int(counts.sum()), min(total, MOST_LEFT_OUT), replace=False)
        places = np.searchsorted(np.cumsum(counts), np.sort(chosen), side="right")
    rows, panels = context.rows.take(places), {}
    observed = per_trial(rows.response)

    def simulated(unknowns: Unknowns) -> Floats:
        with np.errstate(all="ignore"):
            values = sampled.resolved.observations(rows, unknowns).simulate(rng)
        return np.asarray(values / np.maximum(rows.response.n_trials, 1))

    if likelihood.is_probability and rows.response.trials is None:
        # A fit flatters its own rows, so a single trial has the probability that the others give.
        own = np.exp(found.loo.pointwise.to_numpy()[places] / rows.response.n_rows)
        after = rng.random((_BANDED_REPLICATES, len(rows))) < np.where(observed, own, 1 - own)
        panels["calibration"] = _calibration(observed, after.astype(float))
    elif likelihood.is_probability:
        after = simulated(sampled.sample(_BANDED_REPLICATES))
        panels["calibration"] = _calibration(observed, after)
    elif not sampled.resolved.censored:  # When a new row would be censored is not modelled.
        if sampled.resolved.proper and not likelihood.categorical:
            before = simulated(_prior(context, _REPLICATES))
            panels["prior"] = _replicates(context, observed, before, "prior")
        if likelihood.discrete and np.quantile(observed, 0.8) <= _MOST_COUNTS:
            after = simulated(sampled.sample(_BANDED_REPLICATES))
            panels["rootogram"] = _rootogram(context, observed, after)
        else:
            after = simulated(sampled.sample(_REPLICATES))
            panels["posterior"] = _replicates(context, observed, after, "posterior")
    return panels | {"pit": _pit(found.scores[found.left_out])}


def _calibration(observed: Floats, simulated: Floats) -> Panel:
    groups = {"posterior_predictive": simulated[None], "observed_data": observed}
    visuals = {"lines": {"color": INK}, "credible_interval": {"color": BLUE, "linewidth": 0}}
    ax = _drawn(arviz_plots.plot_ppc_pava, groups, ci_prob=0.95, visuals=visuals)
    ax.set(xlabel="predicted probability", ylabel="observed share")
    return finished(ax, "Calibration")


def _rootogram(context: Context, observed: Floats, simulated: Floats) -> Panel:
    top = min(int(observed.max()) + 1, _MOST_COUNTS + 10)
    groups = {"posterior_predictive": simulated[None], "observed_data": observed}
    groups = {name: np.minimum(x, top).astype(int) for name, x in groups.items()}
    visuals = {
        "predictive_markers": False,
        "observed_markers": {"color": INK, "marker": "o", "size": 12, "zorder": 3},
        "credible_interval": {"color": BLUE, "alpha": 0.45},
        "grid": False,
    }
    ax = _drawn(arviz_plots.plot_ppc_rootogram, groups, ci_prob=0.95, visuals=visuals)
    ax.set(xlabel=context.response, ylabel="rows", ylim=(0, None))
    if levels := getattr(context.likelihood, "levels", None):
        ax.set_xticks(range(1, len(levels) + 1), levels)
        return finished(ax, "Rootogram")
    ax.locator_params(axis="x", integer=True)
    note = f"the last bar is for {top} or more"
    return finished(ax, "Rootogram", note if max(simulated.max(), observed.max()) > top else "")


def _replicates(context: Context, observed: Floats, simulated: Floats, stage: str) -> Panel:
    name, group = context.response, f"{stage}_predictive"
    if stage == "prior" and context.likelihood.link_function is LOG:  # It spans powers of ten.
        shift = int(context.likelihood.discrete)
        observed, simulated = _log10(observed + shift), _log10(simulated + shift)
        name = f"log10({name} + 1)" if shift else f"log10({name})"
    pale = {"color": BLUE if stage == "posterior" else GREY, "width": 0.8}
    visuals = {"predictive_dist": pale, "observed_dist": {"color": INK}, "remove_axis": False}
    groups, lines = {group: simulated[None], "observed_data": observed}, np.arange(_REPLICATES)
    options = {"group": group, "num_samples": _REPLICATES, "overlay": {"sample": lines}}
    ax = _cumulative(arviz_plots.plot_ppc_dist, groups, visuals=visuals, **options)
    ax.set_xlabel(name)
    when = "before fitting" if stage == "prior" else "after fitting"
    return finished(ax, f"{stage.capitalize()} predictive", when)


def _pit(scores: Floats) -> Panel:
    groups = {"loo_pit": np.clip(special.ndtr(scores), 1e-12, 1 - 1e-12)}
    visuals = {
        "p_value_text": False,
        "ecdf_lines": {"color": BLUE},
        "suspicious_points": {"color": ORANGE, "size": 9, "marker": "o", "rasterized": True},
    }
    plot = arviz_plots.plot_ecdf_pit
    ax = _drawn(plot, groups, group="loo_pit", sample_dims=["row"], visuals=visuals)
    ax.set(xlabel="predicted share below", ylabel="actual less predicted")
    return finished(ax, "LOO-PIT", "each row predicted without itself")


def _prior(context: Context, count: int) -> dict[str, Floats]:
    rng = np.random.default_rng(context.draws.seed)
    with np.errstate(all="ignore"):
        return prior_draws(context.sampled.resolved, count, rng)


def _log10(values: Floats) -> Floats:
    return np.log10(np.fmax(values, 1e-300))


def _cumulative(plot: Callable[..., Any], groups: dict[str, Floats], **options: Any) -> Axes:
    """Two groups, in a window that holds the bulk of the first and nearly all of the second."""
    groups = {name: np.clip(np.nan_to_num(x), -_VAST, _VAST) for name, x in groups.items()}
    broad, kept = groups.values()
    low, high = np.quantile(kept, [0.001, 0.999])
    reach = _WIDEST * max(abs(low), abs(high)) or _VAST
    first, last = np.clip(np.quantile(broad, [0.03, 0.97]), -reach, reach)
    low, high = min(low, first), max(high, last)
    margin = max(0.03 * (high - low), 1e-12 * abs(high), 1e-300)
    # A cumulative curve stays true within the window when far values are drawn in to its sides.
    groups = {name: np.clip(x, low - 2 * margin, high + 2 * margin) for name, x in groups.items()}
    ax = _drawn(plot, groups, kind="ecdf", **options)
    ax.set(xlim=(low - margin, high + margin), ylim=(-0.02, 1.02), yticks=[0, 0.5, 1])
    ax.set_ylabel("share below")
    return ax
