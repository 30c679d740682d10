"""Reading the training rows to settle what a formula leaves open: kinds, levels, placements."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from bayesreg.errors import BayesregError, prefixed
from bayesreg.specification.design import left_side, overlaps
from bayesreg.specification.design.sizing import Subsample, fitted_smooths, refuse_outgrown_smooths
from bayesreg.specification.design.table import Design, Holds, complete_scope, holds, joint_holds
from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.categories import Sighting
from bayesreg.specification.formula.expressions import Expression, Scope, spelled
from bayesreg.specification.formula.parsing import Formula, in_zone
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
    """What some complete rows hold."""

    count: int
    kinds: dict[str, Holds]
    profiles: dict[tuple[str, str], Profile]  # By the call to place, and its input.
    sightings: dict[str, Sighting]
    outcomes: dict[str, Sighting]  # The values of the response, and of what marks it as censored.
    first_rows: pd.DataFrame
    sample: Subsample  # Empty, unless a smooth is to be fitted to the rows.


def survey(formula: Formula, source: Source, admit: Admit = None) -> Design:
    """Freeze a formula on its training rows. `admit` sees the columns before any slow work."""
    try:
        design = _survey(formula, source, admit)
    except BayesregError:
        if labels := _words(formula, source):
            raise left_side.unstated_likelihood(formula, labels) from None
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
    return labels if len(labels) > 1 and all(map(left_side.is_word, labels)) else None


def _survey(formula: Formula, source: Source, admit: Admit) -> Design:
    """One pass, unless a placed function stands inside another: each waits for its input."""
    design, waited = Design(formula, {}, {}, {}, {}, Conventions()), True
    while waited:
        found = _tally(design, source, [x for x in formula.smooths if x.transform.placed])
        ready = [x for x in _dependants(design) if _are_placed(x.arguments, design)]
        waited, placements = ready != _dependants(design), dict(design.placements)
        for call in (x for x in ready if isinstance(x, tree.Transformed)):
            with prefixed(f"In {call.label},", call.transform.remedy):
                if not found.count:
                    raise BayesregError("there are no complete rows to place it by.")
                profiles = [found.profiles[call.label, x.label] for x in call.arguments]
                placements[call.label] = call.transform.place(profiles)
        design = replace(design, placements=placements, conventions=source.conventions)
    levels = left_side.settled_response(formula, (), found.outcomes)
    design = replace(design, formula=overlaps.with_heights(formula, found.sightings))
    design = design.extended(found.kinds, found.sightings, levels)
    _check_factors(design, found)
    arranged = _arranged(design, found)
    if admit:
        admit(arranged.layout)
    if found.count and _has_open_smooths(formula):
        fitted = {**design.placements, **fitted_smooths(arranged, found.sample)}
        arranged = _arranged(replace(design, placements=fitted), found)
    return overlaps.with_centred_smooths(arranged, found.sample)


def _arranged(design: Design, found: _Tally) -> Design:
    """With its columns shared out among its terms, and counted."""
    design = overlaps.without_overlaps(design)
    scope = complete_scope(found.first_rows, design.placements)[0]
    shapes = {
        label: factor.numbers(scope).shape[1:]
        for label, factor in design.formula.factors.items()
        if label not in design.codings and not isinstance(factor, tree.Column)
    }
    return overlaps.with_centred_multipliers(replace(design, shapes=shapes), found.sample)


def _has_open_smooths(formula: Formula) -> bool:
    return any(call.transform.is_open for call in formula.smooths)


def survey_again(design: Design, source: Source) -> Design:
    """Add the levels that new rows bring. Bases and baselines stay, so the rows must suit them."""
    design, formula = design.remembering(source.conventions), design.formula
    bounded = [
        call
        for call in formula.transforms.values()
        if isinstance(call, tree.Smoothed) or not call.transform.placed
        if any(design.placed(call).reach)
    ]
    labelled = design.codings or design.response_levels
    if not (labelled or bounded) and design.kinds.keys() >= formula.wanted.keys():
        return design
    found, earlier = _tally(design, source, bounded), design.response_levels
    levels = left_side.settled_response(formula, earlier, found.outcomes, first=not design.kinds)
    design = design.extended(found.kinds, found.sightings, levels)
    # Correlated noise and the scatter of counts would both pass for detail.
    steady = design.likelihood.has_noise and not (formula.correlation or formula.censoring)
    if steady and len(found.sample.table) >= _DETAILED_ROWS:
        refuse_outgrown_smooths(design, found.sample)
    return design


def _dependants(design: Design) -> list[Expression]:
    """The expressions whose inputs a pass must see."""
    calls, factors = design.formula.transforms.values(), design.formula.factors.values()
    unplaced = (call for call in calls if not design.placed(call).placed)
    return [*unplaced, *(x for x in factors if isinstance(x, tree.Categorical))]


def _are_placed(expressions: Iterable[Expression], design: Design) -> bool:
    parts = (part for each in expressions for part in each.walk())
    return all(design.placed(x).placed for x in parts if isinstance(x, tree.Transformed))


def _tally(design: Design, source: Source, bounded: Sequence[tree.Transformed]) -> _Tally:
    """One pass over the rows, which must be within reach of the `bounded` bases."""
    look = partial(_look, design, bounded)
    found: _Tally = source.reduce(design.wanted(), look, partial(_merged, design.formula))
    return found


def _look(design: Design, bounded: Sequence[tree.Transformed], chunk: pd.DataFrame) -> _Tally:
    formula, (scope, complete) = design.formula, design.scope(chunk)
    for call in bounded:
        if complete.any() and _are_placed(call.arguments, design):
            _check_reach(call, design.placed(call), scope, chunk)
    kinds = holds(chunk) if complete.any() else {}
    profiles, sightings = {}, {}
    for part in (x for x in _dependants(design) if _are_placed(x.arguments, design)):
        if isinstance(part, tree.Transformed):
            keep = part.transform.needs_values
            for x in part.arguments:
                profiles[part.label, x.label] = Profile.of(x.column(scope), keep)
        else:
            sightings[part.label] = Sighting.of(part.labels(scope))
    labelled = (label for label in formula.factors if kinds.get(label) == "labels")
    sightings |= {label: Sighting.of(scope.columns[label]) for label in labelled}
    first_rows = chunk.take(np.flatnonzero(complete)[:_FIRST_ROWS])
    sample = Subsample.of(chunk if _has_open_smooths(formula) else chunk[:0], formula)
    placed = _are_placed([formula.response], design)
    outcomes = left_side.outcomes_in(formula, scope) if placed else {}
    return _Tally(len(scope.index), kinds, profiles, sightings, outcomes, first_rows, sample)


def _check_reach(call: Expression, basis: Transform, scope: Scope, chunk: pd.DataFrame) -> None:
    """Rows out of reach would bend the curve where it has a basis, to suit where it has none."""
    for argument, reach in zip(call.arguments, basis.reach, strict=True):
        if reach is None:
            continue
        x = argument.column(scope)
        excess = np.maximum(reach.low - reach.below - x, x - reach.high - reach.above)
        if excess[furthest := np.argmax(excess)] <= 0:
            continue
        ends = np.array([reach.low, reach.high, x[furthest]])
        first, last, value = (f"{end:.6g}" for end in ends)
        if holds(chunk).get(argument.label) == "dates":
            first, last, value = Conventions().times(argument.label, ends).strftime("%Y-%m-%d")
        raise BayesregError(
            f"{call.label} is laid over {first} to {last}, and cannot follow rows as far out as "
            f"{argument.label} = {value}, at {locate(scope.index, furthest)}. Fit from the start "
            f"with a basis that covers every row, those still to come included. {basis.remedy}"
        )


def _merged(formula: Formula, first: _Tally, second: _Tally) -> _Tally:
    sightings = _both(first.sightings, second.sightings)
    for label, sighting in sightings.items():  # Before they fill the memory.
        formula.coding(label).check_size(label, len(sighting.levels))
    return _Tally(
        first.count + second.count,
        joint_holds(first.kinds, second.kinds),
        _both(first.profiles, second.profiles),
        sightings,
        _both(first.outcomes, second.outcomes),
        first.first_rows if first.count else second.first_rows,
        first.sample.merged(second.sample),
    )


def _both[K, T: (Profile, Sighting)](first: dict[K, T], second: dict[K, T]) -> dict[K, T]:
    return first | {key: first[key].merged(x) if key in first else x for key, x in second.items()}


def _check_factors(design: Design, found: _Tally) -> None:
    """Catch an ID, and a function like x − x.mean(), which new rows would change."""
    for label, sighting in found.sightings.items():
        factor = design.formula.factors[label]
        if isinstance(factor, tree.Column) and len(sighting.levels) == found.count >= _ID_ROWS:
            raise BayesregError(
                f"{label!r} has a different label in each of the {found.count:,} rows, like an ID. "
                f"Leave it out of the formula, or write C({spelled(factor)}) if you mean a column "
                "for each."
            )
    rows = found.first_rows
    every, every_other = (complete_scope(x, design.placements)[0] for x in (rows, rows[1::2]))
    for call in design.formula.parts:
        if isinstance(call, tree.UserCall) and len(every_other.index):
            among, alone = call.numbers(every)[1::2], call.numbers(every_other)
            if among.shape != alone.shape or not np.allclose(among, alone, rtol=1e-9, atol=0):
                raise BayesregError(
                    f"{call.label!r} gives a row different values depending on the other rows, so "
                    "its predictions would be wrong. Put fixed numbers in it, or use center/scale."
                )
