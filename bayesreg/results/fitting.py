"""From a model and its data to a posterior, holding no more of the rows than it must."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bayesreg.common.validation import finite
from bayesreg.errors import BayesregError
from bayesreg.exact.propagation.passes import in_passes
from bayesreg.exact.propagation.solution import AIM
from bayesreg.exact.summary.cells import Cells
from bayesreg.exact.summary.summary import Summary, summarise
from bayesreg.posterior.fitted import FittedPosterior, kind_of
from bayesreg.specification.description import Description, is_gaussian, resolve_priors
from bayesreg.specification.rows import Rows
from bayesreg.tables.dataset import Dataset

MANY_ROWS = 300_000  # From so many, passes are tried first.
MAX_HELD_ROWS = 2_000_000
_SAMPLE = 20_000

type _Seen = tuple[Summary, bool]  # And whether a sample stands in for its rows.


def fitted(
    model: Description, dataset: Dataset, forget: float | None, tolerance: float
) -> FittedPosterior:
    design, summary = dataset.design, None
    options: dict[str, Any] = {"files": tuple(dataset.files), "tolerance": tolerance}
    can_pass = model.likelihood and model.likelihood.depends_on_eta_alone
    if can_pass and forget is None and not design.layout.groups:
        summary, thinned = dataset.reduce(_seen, _both_seen)
        if thinned:
            resolved = resolve_priors(model, design, summary.moments)
            streamed = in_passes(dataset.reduce, resolved)
            if streamed.error <= AIM or summary.rows > MAX_HELD_ROWS:
                kind, bare = kind_of(model, streamed), replace(summary, cells=None)
                return kind(model, design, bare, resolved, streamed=streamed, **options)
            summary = None
    summary = summary or summarise_dataset(dataset, model, forget)
    forget = None if forget in (None, 1) else float(forget)
    return kind_of(model)(model, design, summary, forget=forget, **options)


def summarise_dataset(dataset: Dataset, model: Description, forget: float | None) -> Summary:
    """The summary of a dataset's rows. With `forget`, the earlier ones count for less."""
    if forget is not None and not 0 < finite(forget, "forget") <= 1:
        raise BayesregError(f"forget must be above 0 and at most 1, like 0.99; not {forget}.")
    if forget in (None, 1) and not is_gaussian(model):
        whole = partial(summarise, keep_rows=True)
        return _held(dataset.reduce(whole, lambda a, b: _held(a.merged(b))))
    if forget is None or (forget == 1 and model.correlation):
        return dataset.reduce(summarise, Summary.merged)
    if model.correlation or not is_gaussian(model):
        raise BayesregError(
            "forget= discounts each row on its own, so it needs Gaussian noise, no correlation= "
            "and no censoring. Fit only the recent rows, or leave out forget= and let the "
            "response drift by adding smooth(time) to the formula."
        )
    # Each later row multiplies the log-likelihood of those before it by `forget`.
    discounted = partial(_discounted, forget)
    return dataset.reduce(discounted, lambda old, new: old.faded(forget**new.rows).merged(new))


def _discounted(forget: float, rows: Rows) -> Summary:
    if rows.response.counts is not None:
        raise BayesregError(
            "forget= discounts rows by their order, which counts= does not tell. Give each "
            "row on its own, or leave out forget=."
        )
    rows = rows.cleaned()
    shares = forget ** np.arange(len(rows) - 1.0, -1, -1)
    weights = shares if rows.weights is None else shares * rows.weights
    return summarise(replace(rows, weights=np.maximum(weights, np.finfo(float).tiny)), shares)


def _held(summary: Summary) -> Summary:
    if len(summary.as_cells().rows) > MAX_HELD_ROWS:
        raise BayesregError(
            f"This model must hold its rows, and may hold {MAX_HELD_ROWS:,}. Give like rows once, "
            "with counts=, or fit a sample of them. A first fit has no such limit under Binomial, "
            "Poisson or a known shape, if the model has no groups and no extra zeros."
        )
    return summary


def _seen(rows: Rows) -> _Seen:
    return _thinned(summarise(rows, keep_rows=True), already=False)


def _both_seen(first: _Seen, second: _Seen) -> _Seen:
    already = first[1] or second[1]  # Then both must be samples, whose rows have counts.
    one, other = (
        each if thinned else _thinned(each, already)[0] for each, thinned in (first, second)
    )
    return _thinned(one.merged(other), already)


def _thinned(summary: Summary, already: bool) -> _Seen:
    """Of many rows keep an evenly spaced sample, which is enough to place the default priors."""
    rows = summary.as_cells().rows
    if not len(rows) or (len(rows) <= MANY_ROWS and not already):
        return summary, False
    cumulative = rows.response.n_rows.cumsum()
    each = np.full(_SAMPLE, cumulative[-1] / _SAMPLE)
    rows = rows.take(cumulative.searchsorted(each.cumsum() - each / 2))
    rows = replace(rows, response=replace(rows.response, counts=each))
    return replace(summary, cells=Cells.of(rows, rows.response.repeats, keep_rows=True)), True
