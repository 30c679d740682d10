"""From a table's rows to their `Response`: numbers or labels, with their trials and counts."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Flags, Floats
from bayesreg.common.limits import MAX_LEVELS
from bayesreg.errors import BayesregError, listing, no_such, prefixed, suggestion
from bayesreg.specification.formula.categories import Coding, Sighting, as_label, natural_order
from bayesreg.specification.formula.expressions import Column, Scope, spelled
from bayesreg.specification.formula.parsing import Formula
from bayesreg.specification.likelihoods import Binomial, Gaussian, Likelihood, Ordinal
from bayesreg.specification.rows import Response, locate, refuse_rows

type Levels = tuple[str, ...]
"""The labels of a response in their order. A response of numbers has none."""

_MOST_COUNTED = 1e12
_FAILURE_AND_SUCCESS = (("0", "1"), ("False", "True"))


def without_gaps(chunk: pd.DataFrame, names: Iterable[str]) -> Flags:
    complete = np.ones(len(chunk), dtype=bool)
    for name in names:
        complete &= ~pd.isna(chunk[name].array)
    return complete


def uncounted(formula: Formula, chunk: pd.DataFrame) -> Flags:
    """A row whose count is 0 stands for no rows, so it is neither fitted nor dropped."""
    if formula.counts not in chunk:
        return np.zeros(len(chunk), dtype=bool)
    return np.asarray(chunk[formula.counts].to_numpy() == 0)


def usable_rows(formula: Formula, chunk: pd.DataFrame, *, response: bool = True) -> Flags:
    """Those with no gap. But a row to predict needs no trials, and an interval only one end."""
    usable, optional = ~uncounted(formula, chunk), [] if response else [*formula.trial_columns]
    if response and (bounds := formula.bounds) and bounds.upper:
        ends = bounds.response.columns, bounds.upper.columns
        usable &= without_gaps(chunk, ends[0]) | without_gaps(chunk, ends[1])
        optional = [*ends[0], *ends[1]]
    return usable & without_gaps(chunk, set(chunk) - (set(optional) - formula.inputs.keys()))


def read_response(formula: Formula, levels: Levels, scope: Scope) -> Response:
    """The response of training rows, checked against the likelihood."""
    if formula.bounds:
        response = formula.bounds.read(scope)
    elif (labels := response_labels(formula, scope)) is not None:
        response = Response(_coded(formula, levels, labels, scope.index))
    else:
        response = Response(formula.response.column(scope), _trials(formula, scope))
    if formula.counts:
        response = replace(response, counts=_counts(formula.counts, scope))
    settled_likelihood(formula.likelihood, levels).check(response, scope.index)
    return response


def unknown_response(formula: Formula, scope: Scope) -> Response:
    """That of rows to predict, which may come with their trials."""
    response = Response(np.zeros(len(scope.index)), _trials(formula, scope))
    if formula.likelihood and response.trials is not None:
        formula.likelihood.check(response, scope.index)
    return response


def response_labels(formula: Formula, scope: Scope) -> pd.Categorical | None:
    if isinstance(formula.likelihood, Ordinal):
        return formula.response.labels(scope)
    held = scope.columns[formula.response.label] if isinstance(formula.response, Column) else None
    return held if isinstance(held, pd.Categorical) else None


def outcomes_in(formula: Formula, scope: Scope) -> dict[str, Sighting]:
    """By column, the values that settle how the response is read."""
    if formula.bounds:
        return {x.label: Sighting.of(x.labels(scope)) for x in formula.bounds.compared}
    if (labels := response_labels(formula, scope)) is not None:
        if len((sighting := Sighting.of(labels)).levels) > MAX_LEVELS:
            settled_levels(formula, (), sighting)  # It refuses them before they fill the memory.
        return {formula.response.label: sighting}
    if formula.likelihood:
        return {}
    values = formula.response.column(scope)
    binary = ((values == 0) | (values == 1)).all()
    seen = map(as_label, np.unique(values)) if binary else ["other numbers"]
    return {formula.response.label: Sighting(frozenset(seen))}


def settled_response(
    formula: Formula, earlier: Levels, outcomes: Mapping[str, Sighting], *, first: bool = True
) -> Levels:
    """The response's levels. A fit's `first` rows also show whether it was stated as meant."""
    if formula.bounds and first and outcomes:
        formula.bounds.check_compared(outcomes)
    if formula.bounds or (seen := outcomes.get(formula.response.label)) is None:
        return earlier
    if first and not formula.likelihood and seen.levels == {"0", "1"}:
        raise unstated_likelihood(formula)
    return settled_levels(formula, earlier, seen) if formula.likelihood else ()


def settled_likelihood(stated: Likelihood | None, levels: Levels) -> Likelihood:
    """The stated likelihood, told what the labels mean."""
    if levels and isinstance(stated, Binomial):
        return replace(stated, success=levels[-1])
    if levels and isinstance(stated, Ordinal):
        return replace(stated, levels=levels)
    return stated or Gaussian()


def settled_levels(formula: Formula, earlier: Levels, sighting: Sighting) -> Levels:
    """The ranked levels, or the failure and then the success. Once settled, they stay."""
    if isinstance(formula.likelihood, Ordinal):
        return earlier or formula.likelihood.levels or _ranked(formula, sighting)
    assert isinstance(formula.likelihood, Binomial)
    name, labels = formula.response.label, sighting.levels | set(earlier)
    success = earlier[-1] if earlier else formula.likelihood.success
    if len(labels) > 2:
        raise BayesregError(
            f"A binomial response has two labels, but {name!r} has "
            f"{listing(natural_order(labels))}. Correct any that are misspelled, or single out "
            f"the success, as in I({spelled(formula.response)} == {success or max(labels)!r})."
        )
    if not labels:
        return ()
    if success is None:
        return _in_order(name, labels, sighting.declared)
    if len(labels | {success}) > 2:
        raise no_such("label", success, natural_order(labels), where=f" of {name!r} for success=")
    return *(labels - {success}), success


def _ranked(formula: Formula, sighting: Sighting) -> Levels:
    name, labels = formula.response.label, natural_order(sighting.levels)
    if formula.response_kind == "ordered" and sighting.declared:
        labels = list(sighting.declared)
    elif any(map(is_word, labels)):
        raise BayesregError(
            f"{name!r} holds the labels {listing(labels)}, whose order is not known. List them "
            "from the lowest to the highest, as in Ordinal(['poor', 'fair', 'good'])."
        )
    with prefixed(f"In {name},"):
        return Ordinal(tuple(labels)).levels or () if labels else ()


def is_word(label: str) -> bool:
    return label not in ("True", "False") and bool(pd.isna(pd.to_numeric(label, errors="coerce")))


def _in_order(name: str, labels: frozenset[str], declared: Levels) -> Levels:
    for pair in (*_FAILURE_AND_SUCCESS, declared):
        if len(pair) == 2 and labels <= set(pair):
            return pair
    if len(labels) == 1:
        raise BayesregError(
            f"{name!r} is {min(labels)!r} in every row, which may be the success or the failure. "
            "Name the success: Binomial(success=…)."
        )
    if labels <= set(declared):
        return tuple(label for label in declared if label in labels)
    ordered = natural_order(labels)
    return tuple(sorted(ordered, key=str.casefold) if any(map(is_word, labels)) else ordered)


def _coded(formula: Formula, levels: Levels, labels: pd.Categorical, index: pd.Index) -> Floats:
    """Ranks from 1 under `Ordinal`, and otherwise 1 for the success."""
    codes = Coding(seen=levels).lookup(labels)
    if (unknown := np.flatnonzero(codes < 0)).size:
        label = labels[unknown[0]]
        raise BayesregError(
            f"{formula.response.label!r} is {label!r} at {locate(index, unknown[0])}, but the "
            f"model's levels are {listing(levels)}.{suggestion(label, levels)} Correct it, or "
            "fit from the start with every level listed, as in Ordinal([…])."
        )
    ordinal = isinstance(formula.likelihood, Ordinal)
    return 1.0 + codes if ordinal else np.asarray(codes == len(levels) - 1, dtype=float)


def _trials(formula: Formula, scope: Scope) -> Floats | None:
    if formula.trials is None or not formula.trial_columns.keys() <= scope.columns.keys():
        return None
    stated, known = scope.where_known(formula.trial_columns)
    trials = np.ones(len(known))  # A row to predict is one trial, unless it says otherwise.
    trials[known] = formula.trials.column(stated)
    return trials


def _counts(name: str, scope: Scope) -> Floats:
    counts: Floats = scope.columns[name]
    bad = ~((counts > 0) & (counts <= _MOST_COUNTED) & (counts == np.floor(counts)))
    expected = f"a whole number from 0 to {_MOST_COUNTED:g}"
    remedy = "counts= says how many like rows a row stands for. For their precision, use weights=."
    refuse_rows(bad, counts, scope.index, expected, remedy, repr(name))
    return counts


def unstated_likelihood(formula: Formula, labels: Collection[str] = ()) -> BayesregError:
    """The refusal of a response of 0 and 1, or of labels, which is seldom meant as Gaussian."""
    if len(labels) > 2:
        return BayesregError(
            f"The response, {formula.response.label}, holds the labels {listing(sorted(labels))}. "
            "If they have an order, list them from the lowest up: likelihood=Ordinal([…]). For the "
            f"probability of one, write I({spelled(formula.response)} == {max(labels)!r}) with "
            "likelihood=Binomial()."
        )
    held, gaussian = "is 0 or 1 in every row", "likelihood=Gaussian()"
    if labels:
        first, last = _in_order(formula.response.label, frozenset(labels), ())
        held = f"holds the two labels {first!r} and {last!r}"
        gaussian += f" and the response I({spelled(formula.response)} == {last!r})"
    counted = " (with counts= in place of weights=)" if formula.weights else ""
    return BayesregError(
        f"The response, {formula.response.label}, {held}. To model its probability, as logistic "
        f"regression does, use likelihood=Binomial(){counted}. For a linear model, whose "
        f"predictions can fall outside 0 to 1, use {gaussian}. On the command line these are "
        "--likelihood binomial and --likelihood gaussian."
    )
