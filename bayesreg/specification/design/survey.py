"""Reading the training rows to settle what a formula leaves open: kinds, levels, placements."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from bayesreg.errors import BayesregError
from bayesreg.specification.design.centring import with_centred_multipliers, with_centred_smooths
from bayesreg.specification.design.left_side import (
    is_word,
    outcomes_in,
    settled_response,
    unstated_likelihood,
    usable_rows,
)
from bayesreg.specification.design.overlaps import with_heights, without_overlaps
from bayesreg.specification.design.sizing import fitted_smooths, refuse_outgrown_smooths
from bayesreg.specification.design.subsample import Subsample
from bayesreg.specification.design.table import Design, Holds, complete_scope, holds, joint_holds
from bayesreg.specification.design.zones import in_zone
from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.categories import Sighting
from bayesreg.specification.formula.expressions import Expression, Scope, blaming, spelled
from bayesreg.specification.formula.parsing import Formula
from bayesreg.specification.formula.transform import Profile, Transform
from bayesreg.specification.rows import Layout, locate
from bayesreg.specification.source import Conventions, Source

type Admit = Callable[[Layout], None] | None

_FIRST_ROWS = 32
_MOST_RATINGS = 12  # More words than these are more likely numbers in some strange notation.
_DETAILED_ROWS = 50  # A smaller batch cannot show that a smooth is too small.
_ID_ROWS = 50  # With this many rows, a level for each one marks an ID column.


@dataclass(frozen=True)
class _Tally:
    count: int
    kinds: dict[str, Holds]
    profiles: dict[str, list[Profile]]
    sightings: dict[str, Sighting]
    first_rows: pd.DataFrame
    sample: Subsample  # Empty, unless a smooth is to be fitted to the rows.
    outcomes: dict[str, Sighting]  # The values of the response, and of what marks it as censored.


def survey(formula: Formula, source: Source, admit: Admit = None) -> Design:
    """Freeze a formula on its training rows. `admit` sees the columns before any slow work."""
    try:
        design = _survey(formula, source, admit)
    except BayesregError:
        if labels := _words(formula, source):
            raise unstated_likelihood(formula, labels) from None
        raise
    # Only reading the rows shows their time zone.
    if (zoned := in_zone(formula, source.conventions, source.names)) is not formula:
        return _survey(zoned, source, admit)
    return design


def _words(formula: Formula, source: Source) -> set[str] | None:
    """The labels of a response that was to be numbers, if they are a few words."""
    if formula.likelihood or formula.censoring or not isinstance(formula.response, tree.Column):
        return None
    name, labels = formula.response.label, set[str]()
    with suppress(BayesregError):
        for chunk in source.chunks({name: "label"}):
            labels |= Sighting.of(chunk[name].dropna().array).levels
            if len(labels) > _MOST_RATINGS:
                return None
    return labels if len(labels) > 1 and all(map(is_word, labels)) else None


def _survey(formula: Formula, source: Source, admit: Admit) -> Design:
    """One pass, unless a placed function stands inside another: each waits for its input."""
    placements: dict[str, Transform] = {}
    while True:
        look = partial(
            _look, formula, placements, [x for x in formula.smooths if x.transform.placed]
        )
        found = source.reduce(formula.wanted, look, partial(_merged, formula))
        waited = any(not _ready(x, placements) for x in _dependants(formula))
        for label, profiles in found.profiles.items():
            transform = formula.transforms[label].transform
            with blaming(label, transform.remedy):
                if not found.count:
                    raise BayesregError("there are no complete rows to place it by.")
                placements[label] = transform.place(profiles)
        if not waited:
            break

    levels = settled_response(formula, (), found.outcomes)
    formula = with_heights(formula, labelled=found.sightings.keys())
    codings = {}
    for label, sighting in found.sightings.items():
        factor = formula.factors[label]
        if isinstance(factor, tree.Column) and len(sighting.levels) == found.count >= _ID_ROWS:
            raise BayesregError(
                f"{label!r} has a different label in each of the {found.count:,} rows, like an ID. "
                f"Leave it out of the formula, or write C({spelled(factor)}) if you mean a column "
                "for each."
            )
        codings[label] = formula.coding(label).extended(sighting)
    scope = complete_scope(found.first_rows, placements)[0]
    _check_row_by_row(formula, scope, complete_scope(found.first_rows[1::2], placements)[0])
    for call in formula.smooths:
        if call.by and call.by.label not in codings:
            call.by.column(scope)  # Refuses a multiplier of several columns.

    def design_with(placements: Mapping[str, Transform], formula: Formula) -> Design:
        placements = {**placements, **without_overlaps(formula, placements, codings)}
        placed = replace(scope, placements=placements)
        shapes = {
            label: factor.numbers(placed).shape[1:]
            for label, factor in formula.factors.items()
            if label not in codings and not isinstance(factor, tree.Column)
        }
        design = Design(
            formula, found.kinds, placements, codings, shapes, source.conventions, levels
        )
        return with_centred_multipliers(design, found.sample)

    if admit:
        admit(design_with(placements, formula).layout)
    if found.count and _has_open_smooths(formula):
        # A sample of the rows is no series, so its noise is taken to be independent.
        pilot = design_with(placements, replace(formula, correlation=None))
        placements |= fitted_smooths(pilot, found.sample, correlated=bool(formula.correlation))
    return with_centred_smooths(design_with(placements, formula), found.sample)


def _has_open_smooths(formula: Formula) -> bool:
    return any(call.transform.is_open for call in formula.smooths)


def survey_again(design: Design, source: Source) -> Design:
    """Add the levels that new rows bring. Bases and baselines stay, so the rows must suit them."""
    design = design.remembering(source.conventions)
    bounded = [
        call
        for label, call in design.formula.transforms.items()
        if isinstance(call, tree.Smoothed) or not call.transform.placed
        if any(design.placements.get(label, call.transform).reach)
    ]
    labelled = design.codings or design.response_levels
    if not (labelled or bounded) and design.kinds.keys() >= design.formula.wanted.keys():
        return design
    look = partial(_look, design.formula, design.placements, bounded)
    found = source.reduce(design.wanted(), look, partial(_merged, design.formula))
    formula, first = design.formula, not design.kinds
    levels = settled_response(formula, design.response_levels, found.outcomes, first=first)
    design = design.extended(found.kinds, found.sightings, levels)
    # Correlated noise and the scatter of counts would both pass for detail.
    steady = design.likelihood.has_noise and not (formula.correlation or formula.censoring)
    if steady and len(found.sample.table) >= _DETAILED_ROWS:
        refuse_outgrown_smooths(design, found.sample)
    return design


def _dependants(formula: Formula) -> list[Expression]:
    """The expressions whose inputs the survey must see."""
    categoricals = [x for x in formula.factors.values() if isinstance(x, tree.Categorical)]
    return [*(x for x in formula.transforms.values() if not x.transform.placed), *categoricals]


def _ready(expression: Expression, placements: Mapping[str, Transform]) -> bool:
    return all(_is_placed(argument, placements) for argument in expression.arguments)


def _is_placed(expression: Expression, placements: Mapping[str, Transform]) -> bool:
    transformed = (part for part in expression.walk() if isinstance(part, tree.Transformed))
    return all(part.transform.placed or part.label in placements for part in transformed)


def _look(
    formula: Formula,
    placements: Mapping[str, Transform],
    bounded: Sequence[tree.Transformed],
    chunk: pd.DataFrame,
) -> _Tally:
    """What a chunk holds. Its rows must be within reach of the `bounded` bases."""
    scope, complete = complete_scope(chunk, placements, usable_rows(formula, chunk))
    for call in bounded:
        if complete.any() and _ready(call, placements):
            _check_reach(call, scope, chunk)
    kinds = holds(chunk) if complete.any() else {}
    profiles, sightings = {}, {}
    for part in _dependants(formula):
        if part.label in placements or not _ready(part, placements):
            continue
        if isinstance(part, tree.Transformed):
            keep = part.transform.needs_values
            profiles[part.label] = [Profile.of(x.column(scope), keep) for x in part.arguments]
        else:
            sightings[part.label] = Sighting.of(part.labels(scope))
    for label in formula.factors:
        if kinds.get(label) == "labels":
            sightings[label] = Sighting.of(scope.columns[label])
    _check_sizes(formula, sightings)
    first_rows = chunk.take(np.flatnonzero(complete)[:_FIRST_ROWS])
    sample = Subsample.of(chunk if _has_open_smooths(formula) else chunk[:0], formula)
    outcomes = outcomes_in(formula, scope) if _is_placed(formula.response, {}) else {}
    return _Tally(len(scope.index), kinds, profiles, sightings, first_rows, sample, outcomes)


def _check_reach(call: tree.Transformed, scope: Scope, chunk: pd.DataFrame) -> None:
    """Rows out of reach would bend the curve where it has a basis, to suit where it has none."""
    basis = scope.placements.get(call.label, call.transform)
    for argument, reach in zip(call.arguments, basis.reach, strict=True):
        x = argument.column(scope)
        if reach is None or reach.excess(x).max() <= 0:
            continue
        furthest = np.argmax(reach.excess(x))
        ends = np.array([reach.low, reach.high, x[furthest]])
        low, high, value = (f"{end:.6g}" for end in ends)
        if holds(chunk).get(argument.label) == "dates":
            low, high, value = Conventions().times(argument.label, ends).strftime("%Y-%m-%d")
        raise BayesregError(
            f"{call.label} is laid over {low} to {high}, and cannot follow rows as far out as "
            f"{argument.label} = {value}, at {locate(scope.index, furthest)}. Fit from the start "
            f"with a basis that covers every row, those still to come included. {basis.remedy}"
        )


def _check_sizes(formula: Formula, sightings: Mapping[str, Sighting]) -> None:
    for label, sighting in sightings.items():
        formula.coding(label).check_size(label, len(sighting.levels))


def _merged(formula: Formula, first: _Tally, second: _Tally) -> _Tally:
    profiles = {
        label: [a.merged(b) for a, b in zip(each, second.profiles[label], strict=True)]
        for label, each in first.profiles.items()
    }
    sightings = _both(first.sightings, second.sightings)
    _check_sizes(formula, sightings)
    kinds = joint_holds(first.kinds, second.kinds)
    first_rows = first.first_rows if first.count else second.first_rows
    sample = first.sample.merged(second.sample)
    count, outcomes = first.count + second.count, _both(first.outcomes, second.outcomes)
    return _Tally(count, kinds, profiles, sightings, first_rows, sample, outcomes)


def _both(first: dict[str, Sighting], second: dict[str, Sighting]) -> dict[str, Sighting]:
    return second | {name: x.merged(second.get(name, Sighting())) for name, x in first.items()}


def _check_row_by_row(formula: Formula, sample: Scope, every_other: Scope) -> None:
    """Catch a function like x − x.mean(), which would mean something else on new rows."""
    for root in (formula.response, *formula.factors.values()):
        for call in (part for part in root.walk() if isinstance(part, tree.UserCall)):
            if not len(every_other.index):
                continue
            among, alone = call.numbers(sample)[1::2], call.numbers(every_other)
            if among.shape != alone.shape or not np.allclose(among, alone, rtol=1e-9, atol=0):
                raise BayesregError(
                    f"{call.label!r} gives a row different values depending on the other rows, so "
                    "its predictions would be wrong. Put fixed numbers in it, or use center/scale."
                )
