"""From format version 2 to today's: first its plain record, and then what is made from that.

It named group(g) by that spelling, and left its columns where it stood. Today that is (1 | g),
whose columns come last.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize

from bayesreg.exact.summary.summary import Summary
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.formula.categories import tidy_label
from bayesreg.specification.rows import Layout, Rows
from bayesreg.storage.archive import Record
from bayesreg.storage.contents import Contents, SavedDraws
from bayesreg.storage.dense_groups import rows_apart, summary_apart

_OPERAND = r"((?:`[^`]*+`|\((?:[^()]|\([^()]*+\))*+\)|[\w.]| *: *){1,200}+)"
_LISTED_LEVELS = re.compile(r"(\bgroup\([^,]{1,200}),\s*levels\s*=\s*[\[(].*?[\])]\s*\)")
_DOT = re.compile(r"[~+(]\s*\.\s*($|[-+:*)])")


def upgraded(record: Record) -> tuple[Record, list[str]]:
    """Today's record, and if group(g) has moved, the terms in the order of the file's columns."""
    design, terms = record["design"], record["design"]["terms"]
    calls = (label for label in design["categories"] if label.startswith("group("))
    factors = {call: _without_levels(call)[6:-1].strip("`") for call in calls}

    def renamed(text: str) -> str:
        for call, factor in factors.items():
            text = text.replace(f"sd({call})", f"sd(Intercept | {factor})")
            text = text.replace(call, f"(1 | {factor})")
        return text

    model = _rewritten(record["model"], _without_levels)
    for call, factor in factors.items():
        design["categories"][f"(… | {factor})"] = design["categories"].pop(call)
        design["columns"] = [name for name in design["columns"] if not name.startswith(call)]
        design["terms"] = [term for term in design["terms"] if call not in term]
        if [factor] in terms and _DOT.search(model["formula"]):  # A dot covered a group's column.
            model["formula"] += f" + `{factor}`"
    if "%in%" in model.get("formula", ""):  # `b %in% a` was `a / b`, which has a's own effect too.
        model["formula"] = re.sub(f"{_OPERAND} *%in% *{_OPERAND}", r"\2 / \1", model["formula"])
    with suppress(FormulaicError):  # `1/x` was `1 + x`. Parsing refuses what cannot be read here.
        for left, sign in pairwise(tokenize(model.get("formula", ""))):
            if (left.kind.value, left.token, sign.token) == ("value", "1", "/"):
                text, place = model["formula"], sign.source_start
                model["formula"] = f"{text[:place]}+{text[place + 1 :]}"
    order = [renamed(":".join(term)) or "Intercept" for term in terms] if factors else []
    return record | {"model": model, "result": _rewritten(record["result"], renamed)}, order


def _without_levels(text: str) -> str:
    return _LISTED_LEVELS.sub(r"\1)", text)


def _rewritten(value: Any, respell: Callable[[str], str]) -> Any:
    """A plain value with each text in it respelled, and today's fields in each record."""
    if isinstance(value, str):
        return respell(value)
    if isinstance(value, list):
        return [_rewritten(each, respell) for each in value]
    if not isinstance(value, dict):
        return value
    record = {respell(key): _rewritten(each, respell) for key, each in value.items()}
    match record.get("type"):
        case "priors":
            likelihood = record.get("likelihood") or {"type": "gaussian"}
            record |= {"type": "resolved_model", "likelihood": likelihood}
        case "rows":  # The target was the response less the offset.
            target, offset = record.pop("target"), record.get("offset")
            response = {"values": target if offset is None else target + offset}
            record |= {"fixed_phi": record.pop("plain"), "response": response}
        case "cells":  # This marked the dense groups of version 1, which their width shows too.
            record.pop("plain_places", None)
    return record


def with_tidy_levels(design: AnyDesign) -> AnyDesign:
    """Version 1 left rounding errors in levels, such as 0.30000000000000004."""
    codings = dict(design.codings)
    for label, coding in codings.items():
        seen = tuple(map(tidy_label, coding.seen))
        if coding.levels is None and seen != coding.seen and len(set(seen)) == len(seen):
            codings[label] = replace(coding, seen=seen, baseline=tidy_label(f"{coding.baseline}"))
    return replace(design, codings=codings) if design.formula else design


def reordered(contents: Contents, layout: Layout, order: list[str]) -> Contents:
    """The contents with their columns as today's layout has them, and not in the terms' `order`."""
    today = np.array([j for x in dict.fromkeys([*order, *layout.terms]) for j in layout.terms[x]])
    places = np.argsort(today)  # For each of today's columns, its place in the file.
    groups = tuple(replace(x, start=int(places[x.start])) if x.levels else x for x in layout.groups)
    earlier = replace(layout, groups=groups)

    def moved(rows: Rows) -> Rows:
        held = {group.term.label: group for group in rows.groups}
        return replace(rows, groups=tuple(replace(held[x.label], term=x) for x in layout.groups))

    resolved = contents.resolved_priors
    blocks = (replace(block, columns=today[block.columns]) for block in resolved.blocks)
    projection = None if resolved.projection is None else resolved.projection[places][:, places]
    resolved = replace(resolved, blocks=tuple(blocks), projection=projection)
    if isinstance(contents, SavedDraws):
        unknowns = {**contents.unknowns, "w": contents.unknowns["w"][..., places]}
        rows = moved(rows_apart(contents.rows, earlier))
        return replace(contents, resolved_priors=resolved, rows=rows, unknowns=unknowns)
    summary = summary_apart(contents.row_summary, earlier)
    cells = replace(summary.as_cells(), rows=moved(summary.as_cells().rows))
    return replace(contents, resolved_priors=resolved, row_summary=replace(summary, cells=cells))


def with_two_valued_inputs(summary: Summary, design: AnyDesign) -> Summary:
    """Earlier formats did not record these, but an input's own column shows it.

    Only with two values does a variance reach (high − mean)(mean − low) (Bhatia and Davis, 2000).
    """
    names, moments = pd.Index(design.layout.names)[design.layout.fixed_columns], summary.moments
    columns = pd.DataFrame({"mean": moments.mean[:-1], "sd": moments.sd[:-1]}, names)
    inputs = columns.reindex(design.numeric_inputs)  # NaN where an input has no column.
    most = (summary.high - inputs["mean"]) * (inputs["mean"] - summary.low)
    return replace(summary, two_valued=tuple(inputs["sd"] ** 2 >= (1 - 1e-9) * most))
