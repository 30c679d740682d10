"""Format versions 1 and 2 named group(g) by that spelling, and left its columns where it stood.

Today it is (1 | g), whose columns come last.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg.common.arrays import Integers
from bayesreg.specification.rows import Layout, Rows
from bayesreg.storage.archive import Damaged
from bayesreg.storage.contents import Contents, SavedDraws
from bayesreg.storage.design import SavedDesign

_LISTED_LEVELS = re.compile(r"(\bgroup\([^,]{1,200}),\s*levels\s*=\s*[\[(].*?[\])]\s*\)")
_DOT = re.compile(r"[~+(]\s*\.\s*($|[-+:*)])")


def respelled(record: dict[str, Any], saved: SavedDesign) -> tuple[Any, SavedDesign, list[str]]:
    """The record and its design with today's names, and the terms in the order of their columns."""
    calls = (label for label in saved.categories if label.startswith("group("))
    factors = {call: _LISTED_LEVELS.sub(r"\1)", call)[6:-1].strip("`") for call in calls}

    def renamed(text: str) -> str:
        for call, factor in factors.items():
            text = text.replace(f"sd({call})", f"sd(Intercept | {factor})")
            text = text.replace(call, f"(1 | {factor})")
        return text

    design = replace(
        saved,
        columns=tuple(name for name in saved.columns if not name.startswith(tuple(factors))),
        terms=tuple(term for term in saved.terms if factors.keys().isdisjoint(term)),
        categories={
            f"(… | {factors[label]})" if label in factors else label: category
            for label, category in saved.categories.items()
        },
    )
    model = _in_texts(record["model"], lambda text: _LISTED_LEVELS.sub(r"\1)", text))
    for factor in factors.values():  # A dot then covered a column that was a group too.
        if (factor,) in saved.terms and _DOT.search(model["formula"]):
            model["formula"] += f" + `{factor}`"
    order = [renamed(":".join(term)) or "Intercept" for term in saved.terms] if factors else []
    return _in_texts(record, renamed) | {"model": model}, design, order


def _in_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(key): _in_texts(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [_in_texts(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def earlier_layout(layout: Layout, order: list[str]) -> tuple[Layout, Integers]:
    """The groups where the file has them, and for each of today's columns its place there."""
    if not layout.terms.keys() >= set(order):
        raise Damaged("its terms are not those of its formula")
    columns = [j for label in dict.fromkeys([*order, *layout.terms]) for j in layout.terms[label]]
    places = np.argsort(columns)
    groups = tuple(replace(x, start=int(places[x.start])) if x.levels else x for x in layout.groups)
    return replace(layout, groups=groups), places


def reordered(contents: Contents, layout: Layout, places: Integers) -> Contents:
    """Contents that were read under the earlier layout, under today's."""

    def moved(rows: Rows) -> Rows:
        held = {group.term.label: group for group in rows.groups}
        return replace(rows, groups=tuple(replace(held[x.label], term=x) for x in layout.groups))

    resolved, today = contents.resolved_priors, np.argsort(places)
    blocks = (replace(block, columns=today[block.columns]) for block in resolved.blocks)
    projection = None if resolved.projection is None else resolved.projection[places][:, places]
    resolved = replace(resolved, blocks=tuple(blocks), projection=projection)
    if isinstance(contents, SavedDraws):
        unknowns = {**contents.unknowns, "w": contents.unknowns["w"][..., places]}
        rows = moved(contents.rows)
        return replace(contents, resolved_priors=resolved, rows=rows, unknowns=unknowns)
    cells = contents.row_summary.as_cells()
    summary = replace(contents.row_summary, cells=replace(cells, rows=moved(cells.rows)))
    return replace(contents, resolved_priors=resolved, row_summary=summary)
