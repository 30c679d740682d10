"""Changes of the formula: a bend, a slope for each level, a term less, the response's log."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, islice

import numpy as np

from bayesreg.advice.spelling import Change, Remedy, in_python, rewritten
from bayesreg.checks.at_fit import resized
from bayesreg.checks.covariates import Input, act_together, typed
from bayesreg.checks.findings import Finding
from bayesreg.checks.fitted_rows import Residuals
from bayesreg.posterior.inputs import columns_read, with_formula
from bayesreg.specification.description import arguments_of
from bayesreg.specification.formula.bases import Fourier
from bayesreg.specification.formula.expressions import (
    Column,
    Expression,
    Smoothed,
    Term,
    Transformed,
    spelled,
    term_label,
)
from bayesreg.specification.formula.parsing import Formula

_FEW_VALUES = 7  # With fewer, an input is better taken as a category than as a curve.
_MOST_PRODUCTS = 6


def _terms(residuals: Residuals) -> Sequence[Term]:
    return formula.terms if (formula := residuals.design.formula) else ()


def _interacting(residuals: Residuals) -> set[str]:
    return {factor.label for term in _terms(residuals) if len(term) > 1 for factor in term}


def with_term(residuals: Residuals, words: str, added: str, gone: Collection[str] = ()) -> Change:
    """Add a term, in place of those that are `gone`, unless the rest of the model needs them."""
    formula, stated = with_formula(residuals.design).formula, residuals.stated.prior
    # Without its main effect, an interaction would be coded differently.
    needed = _interacting(residuals)
    if isinstance(stated, Mapping):
        needed |= {label for label in gone for key in stated if f"{key}[".startswith(f"{label}[")}
    gone = set(gone) - needed

    def replaced(summand: str) -> bool:
        alone = Formula.parse(f"`the response` ~ {summand}", functions=formula.functions)
        labels = {*map(term_label, filter(None, alone.terms)), *(bar.label for bar in alone.bars)}
        return bool(labels) and labels.issubset(gone)

    return Change(words, "formula", rewritten(formula.text, replaced, added), name=added)


def named_inputs(residuals: Residuals, finding: Finding) -> list[Input]:
    """The inputs that a finding names. The fitted value is none, and has no `code`."""
    inputs = {each.name: each for each in residuals.inputs}
    return [inputs.get(name, Input(name, residuals.fitted)) for name in finding.names]


def bend(residuals: Residuals, finding: Finding) -> Remedy:
    (along,) = named_inputs(residuals, finding)
    if not (formula := residuals.design.formula):
        yield f"Add columns that bend with {along.name}, such as its square."
    elif size := int(finding.numbers.get("needed", 0)):
        (call,) = (call for call in formula.smooths if call.label == along.name)
        yield with_term(residuals, "Otherwise, enlarge it.", resized(call, size), [call.label])
    elif along.code:
        yield from _curves(residuals, along)
    else:  # The bend is along the fitted value, so no one input is to blame.
        yield "Inputs may act together, as in a:b, or on another scale."
        yield from (*_products(residuals), *logged_response(residuals))


def _products(residuals: Residuals) -> Iterator[Change]:
    """Interactions of the inputs that have terms of their own."""
    alone = {term[0].label for term in _terms(residuals) if len(term) == 1}
    inputs = [each for each in residuals.inputs if not each.pooled]
    inputs = [each for each in inputs if _as_entered(residuals, each).label in alone]
    pairs = (pair for pair in combinations(inputs, 2) if not act_together(residuals.design, *pair))
    for a, b in islice(pairs, _MOST_PRODUCTS):
        words = f"Let the effect of {a.name} depend on {b.name}."
        yield with_term(residuals, words, _product(residuals, a, b))


def logged_response(residuals: Residuals) -> Iterator[Change]:
    """The log of a positive response, unless something was stated in the response's units."""
    formula, values = residuals.design.formula, residuals.rows.response.values
    if not (formula and isinstance(formula.response, Column)) or formula.offsets:
        return
    in_units = {"prior", "noise", "censoring"} & arguments_of(residuals.stated).keys()
    wide = 0 < 2 * values.min() < values.max()
    if residuals.resolved.likelihood.has_noise and wide and not in_units:
        words = f"Fit the log of {formula.response.label}, so that effects and errors are ratios."
        text = rewritten(formula.text, lambda _: False, "", f"log({spelled(formula.response)})")
        yield Change(words, "formula", text, "the log of the response", takes_logs=True)


def _as_entered(residuals: Residuals, each: Input) -> Expression:
    """An input as its only term of its own has it, like log(x) or C(g); or else just its column."""
    own = [t[0] for t in _terms(residuals) if len(t) == 1 and columns_read(t) == {each.name}]
    columns = residuals.design.layout.terms
    if len(own) == 1 and (each.levels or len(columns[own[0].label]) == 1):
        return own[0]
    return Column(each.name, ())


def _product(residuals: Residuals, *inputs: Input) -> str:
    return ":".join(spelled(_as_entered(residuals, each)) for each in inputs)


def _curves(residuals: Residuals, along: Input) -> Iterator[Change]:
    entered, layout = _as_entered(residuals, along), residuals.design.layout
    x, distinct = spelled(entered), len(np.unique(along.values))
    words = f"Give {along.name} a more flexible term."
    reading = [term for term in _terms(residuals) if along.name in columns_read(term)]
    trend, smoothed = [], False  # The terms that a smooth can stand in for.
    for factor in (term[0] for term in reading if len(term) == 1):
        basis = getattr(factor, "transform", None)
        if isinstance(basis, Fourier) and basis.period:
            # More harmonics than half the moments at which the cycle is seen would repeat.
            phases = np.unique(np.round(100 * along.values / basis.period) % 100)
            size = min(basis.n + 2, len(phases) // 2)
            if size > basis.n and factor.label not in _interacting(residuals):
                of, period = spelled(factor.arguments[0]), in_python(basis.period)
                finer = f"fourier({of}, {size}, period={period})"
                yield with_term(residuals, "Give the cycle finer detail.", finer, [factor.label])
        elif isinstance(factor, Smoothed) and len(factor.arguments) == 1:
            smooth = with_formula(residuals.design).smooth(factor)
            smoothed |= not (smooth.period or smooth.shared)
            if smooth.n < distinct / 2 and not smooth.shared:
                yield with_term(residuals, words, resized(factor, 2 * smooth.n), [factor.label])
        elif factor.label == entered.label or (
            isinstance(factor, Transformed) and columns_read([factor]) == {along.name}
        ):
            trend.append(factor.label)
    if smoothed:
        return
    if trend == [entered.label] and all(f"{x} ** 2" not in term_label(term) for term in reading):
        yield with_term(residuals, words, f"I({x}**2)")
    if distinct < _FEW_VALUES:
        if len(trend) == len(reading):
            yield with_term(residuals, words, f"C({along.code})", trend)
    elif not isinstance(residuals.stated.prior, Mapping | None):  # It is on all w.
        size = sum(len(layout.terms[label]) for label in trend)
        yield with_term(residuals, words, f"spline({x}, {max(2 * size, 10)})", trend)
    else:
        yield with_term(residuals, words, f"smooth({x})", trend)


def vary_slope(residuals: Residuals, finding: Finding) -> Remedy:
    along, by = named_inputs(residuals, finding)
    words, x = f"Give each {by.name} a slope of its own.", _product(residuals, along)
    if not by.pooled:
        yield with_term(residuals, words, _product(residuals, along, by))
        return
    own = [group for group in residuals.design.layout.groups if group.factor == by.name]
    change = with_term(residuals, words, f"({x} | {by.code})", [own[0].label])
    if len(own) > 1 or own[0].effects != ("Intercept",) or own[0].label in change.value:
        # The other effects stay as they are, so this one turns about the centre of the data.
        change = with_term(residuals, words, f"(0 + center({x}) | {by.code})")
    yield change


def drop(residuals: Residuals, finding: Finding) -> Remedy:
    layout, formula = residuals.design.layout, residuals.design.formula
    column = layout.names.index(finding.names[-1])
    label = next(label for label, columns in layout.terms.items() if column in columns)
    place = np.searchsorted(residuals.rows.fixed_columns, column)
    if len(layout.terms[label]) > 1 and not np.ptp(residuals.rows.fixed_phi[:, place]):
        yield "Merge the levels that have no rows, or simplify that term."
    elif formula:
        change = with_term(residuals, f"This drops {label}.", "", [label])
        if change.value != rewritten(formula.text, lambda _: False, ""):
            yield replace(change, name=f"dropping {label}")


def follow_time(residuals: Residuals) -> Iterator[Change]:
    """Terms that let neighbours in time be alike, where `correlation=` cannot."""
    line, words = residuals.timeline, "Let neighbours in time share a term."
    time, series = typed(line.along), typed(line.by)
    if not line.by:
        yield with_term(residuals, words, f"smooth({time})", [line.along])
    elif all(each.name != line.by for each in residuals.inputs):
        yield with_term(residuals, words, f"(1 | {series})")
    else:
        yield with_term(residuals, words, f"(0 + center({time}) | {series})")


def changing_cycles(residuals: Residuals, along: Input) -> Iterator[Change]:
    """A cycle that grows or fades leaves errors that look like varying noise."""
    terms = [term for term in _terms(residuals) if along.name in columns_read(term)]
    if any(len(term) > 1 for term in terms):
        return
    for (factor,) in terms:
        if isinstance(basis := getattr(factor, "transform", None), Fourier) and basis.period:
            words = f"The cause may be a cycle that changes along {along.name}, so allow for that."
            yield with_term(residuals, words, f"{along.code}:{spelled(factor)}")
