"""Which sections of the fitted curve a report describes and draws."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from math import prod
from typing import Any

import numpy as np

from bayesreg.errors import BayesregError
from bayesreg.plots.sections import Section, terms_reading
from bayesreg.posterior.inputs import Settings, columns_read, values_of
from bayesreg.questions.curve import zeros_factors
from bayesreg.questions.estimable import nests_of
from bayesreg.reporting.context import Context
from bayesreg.specification.formula.expressions import Column, term_label

MOST_EFFECTS = 12
MOST_LINES = 6
MOST_LEVELS = 200

_FEW_LEVELS = 10
_PERCENTILES = (10, 50, 90)  # At which another number is held.


def effects_of(context: Context) -> tuple[list[Section], list[str]]:
    """Those that the report shows, in the formula's order; and the inputs that it leaves out."""
    if context.formula is None:
        return [], []
    found, left_out, surfaces = list[Section](), [], [*filter(_can_be_drawn, _surfaces(context))]
    for name in _inputs(context):
        if any(name in each.box for each in surfaces):
            found += (each for each in surfaces if each.along == name)
        elif len(found) < MOST_EFFECTS and (own := [*filter(_can_be_drawn, _along(context, name))]):
            found += own
        else:
            left_out.append(name)
    return found, left_out


def charted(effects: list[Section]) -> list[Section]:
    """One for each interaction, since x by g shows all that g by x does."""
    kept = list[Section]()
    for each in sorted(effects, key=lambda each: (each.levels is not None, len(each.lines))):
        inputs = {each.along, *each.by}
        if not any(inputs <= {k.along, *k.by} and k.along != each.along for k in kept):
            kept.append(each)
    return [each for each in effects if each in kept]


def partners_of(section: Section) -> list[str]:
    """The inputs that interact with a section's own."""
    partners = set().union(*map(columns_read, section.terms)) - {*section.inputs}
    for nest in nests_of(section.training):  # Regions are compared over all their farms.
        partners -= {inner for inner, outer in nest.outer.items() if section.along in outer}
    return [name for name in section.design.formula.inputs if name in partners]


def is_nuisance(context: Context, effect: Section) -> bool:
    """Without a focus, a category of many levels is one, unless the formula begins with it."""
    if context.focus:
        return set(context.focus).isdisjoint(effect.inputs)
    first = next(iter(context.design.formula.inputs))
    return effect.levels is not None and len(effect.levels) > _FEW_LEVELS and effect.along != first


def changes_with_time(section: Section) -> bool:
    """Whether a cycle's size or shape depends on its own input, as in x:fourier(x)."""
    counts = (sum(section.along in columns_read([f]) for f in term) for term in section.terms)
    return bool(section.period) and max(counts) > 1


def _surfaces(context: Context) -> Iterator[Section]:
    """The pairs of numeric inputs that act together, not as straight lines, and with no third."""
    design, training = context.design, context.posterior.inputs
    varying = compress(design.numeric_inputs, training.summary.low < training.summary.high)
    numbers = [name for name in varying if training.levels(name) is None]
    pairs = (tuple(x for x in numbers if x in columns_read(term)) for term in design.formula.terms)
    for pair in (pair for pair in dict.fromkeys(pairs) if len(pair) == 2):
        factors = [factor for term in terms_reading(design, *pair) for factor in term]
        curved = not all(isinstance(factor, Column) for factor in factors)
        if curved and len(columns_read(factors)) == 2:
            box = {name: training.range(name) for name in pair}
            yield replace(_section(context, pair[0]), box=box)


def _inputs(context: Context) -> list[str]:
    """The focus, then the formula's order; or, of too many, those that move the curve most."""
    design, w = context.design, context.posterior.coefficient_means
    terms = {name: terms_reading(design, name) for name in design.formula.inputs}
    names = [name for name in terms if terms[name] or name in columns_read(zeros_factors(design))]

    def size(name: str) -> float:
        columns = [j for term in terms[name] for j in design.layout.terms[term_label(term)]]
        return float(np.var(context.rows.phi[:, columns] @ w[columns]))

    names = sorted(names, key=size, reverse=True) if len(names) > MOST_EFFECTS else names
    return sorted(names, key=lambda name: name not in context.focus)


def _section(context: Context, name: str) -> Section:
    at = {context.exposure: np.ones(1)} if context.exposure else {}
    return Section.of(context.posterior, context.table, name, at=at)


def _along(context: Context, name: str) -> Iterator[Section]:
    whole = _section(context, name)
    cyclic = [bool(whole.period_of(term)) for term in whole.terms]
    for by in _batches(whole, partners_of(whole)):
        if not all(cyclic):
            yield replace(whole, by=by, part="trend" if any(cyclic) else "")
        if any(cyclic):
            yield replace(whole, by=by, part="cycle")


def _batches(section: Section, partners: Sequence[str]) -> list[Settings]:
    """All together if that makes few lines, or else one at a time. The rest are averaged over."""
    values = {name: _held_values(section, name) for name in partners}
    if prod(map(len, values.values())) <= MOST_LINES:
        return [values]
    return [{name: x} for name, x in values.items() if len(x) <= MOST_LINES][:2] or [{}]


def _held_values(section: Section, name: str) -> Any:
    if (levels := section.levels_of(name)) is not None:
        return levels
    values = values_of(section.table[name])
    if len(distinct := np.unique(values)) <= len(_PERCENTILES):
        return distinct
    return np.unique(np.percentile(values, _PERCENTILES, method="nearest"))


def _can_be_drawn(section: Section) -> bool:
    if section.levels is not None and not 1 < len(section.levels) <= MOST_LEVELS:
        return False
    try:
        return bool([section.matrix(section.grid(line)) for line in section.lines])
    except BayesregError:  # The input is constant, or the formula is undefined on the way.
        return False
