"""From format version 2 to today's: first its plain record, and then what is made from that.

It named group(g) by that spelling, and left its columns where it stood. Today that is (1 | g),
whose columns come last. In fits that it had opened from version 1, it also kept a dense column of
zeros and ones for each level. Today each row names its levels.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from scipy import sparse

from bayesreg.common.arrays import Floats, Integers
from bayesreg.exact.summary.cells import Cells, bare_rows
from bayesreg.exact.summary.summary import Summary
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.formula.categories import tidy_label
from bayesreg.specification.rows import GroupRows, Layout, Rows
from bayesreg.storage.archive import Record
from bayesreg.storage.contents import Contents, SavedDraws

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


def rows_apart(rows: Rows, layout: Layout) -> Rows:
    if rows.fixed_phi.shape[1] == len(layout.fixed_columns):
        return rows
    codes = (rows.fixed_phi[:, term.columns[:, 0]].argmax(axis=1) for term in layout.groups)
    ones = np.ones((len(rows.fixed_phi), 1))
    groups = tuple(GroupRows(*each, ones) for each in zip(layout.groups, codes, strict=True))
    return replace(rows, fixed_phi=rows.fixed_phi[:, layout.fixed_columns], groups=groups)


def summary_apart(summary: Summary, layout: Layout) -> Summary:
    kept = np.append(layout.fixed_columns, -1)
    if len(summary.origin) > len(kept):
        factor = np.linalg.qr(summary.factor[:, np.r_[0, layout.fixed_columns + 1, -1]], mode="r")
        cells = summary.as_cells()
        summary = replace(summary, origin=summary.origin[kept], factor=factor, cells=cells)
    if summary.cells is None or summary.cells.rows.fixed_phi.shape[1] == len(layout.fixed_columns):
        return summary
    return replace(summary, cells=_cells_apart(summary.cells, layout))


def _cells_apart(dense: Cells, layout: Layout) -> Cells:
    """A row for each set of levels that met, with what they explain; and rows for the rest."""
    phi = dense.rows.fixed_phi
    starts = np.cumsum([0, *(len(term.levels) for term in layout.groups)])
    indicators = phi[:, np.concatenate([term.columns[:, 0] for term in layout.groups])]
    others = np.column_stack([phi[:, layout.fixed_columns], dense.rows.less_offset, dense.ones])
    met, weights = _meetings(indicators.T @ indicators, starts)
    effects, roots = np.linalg.lstsq(indicators, others, rcond=1e-10)[0], np.sqrt(weights)[:, None]
    columns = np.vstack([roots * effects[met].sum(axis=1), others - indicators @ effects])
    codes = np.pad(met - starts[:-1], ((0, len(others)), (0, 0)), constant_values=-1)
    values = np.pad(roots, ((0, len(others)), (0, 0)))
    groups = tuple(GroupRows(*each, values) for each in zip(layout.groups, codes.T, strict=True))
    rows = bare_rows(columns[:, :-2], columns[:, -2], groups=groups)
    return Cells(rows, columns[:, -1], np.append(0 * weights, dense.counts)).reduced()


def _meetings(products: Floats, starts: Integers) -> tuple[Integers, Floats]:
    """Sets (n, groups) of one level from each group, and weights (n,) that add up to `products`.

    That holds only the weight with which each two levels met. With three groups or more, many
    tables have those margins and so the same likelihood, and a linear program finds one.
    """
    totals = np.diag(products)
    together = products > 1e-12 * totals.max()
    met = np.flatnonzero(np.diag(together)[: starts[1]])[:, None]
    for start, stop in pairwise(starts[1:]):
        sets, levels = np.nonzero(together[:, start:stop][met].all(axis=1))
        met = np.column_stack([met[sets], start + levels])
    if met.shape[1] <= 2 or not len(met):
        return met, products[met[:, 0], met[:, -1]]
    pairs = [first * len(products) + second for first, second in combinations(met.T, 2)]
    entries, equations = np.unique(np.concatenate(pairs), return_inverse=True)
    unknowns, unit = np.tile(np.arange(len(met)), len(pairs)), 1e-4 * totals.max()
    margins = sparse.csr_array((np.ones(len(unknowns)), (equations, unknowns)))
    from scipy.optimize import linprog

    found = linprog(np.zeros(len(met)), A_eq=margins, b_eq=products.flat[entries] / unit)
    if not found.success:
        raise ValueError("the sums of its groups are those of no rows")
    return met[found.x > 0], unit * found.x[found.x > 0]


def with_two_valued_inputs(summary: Summary, design: AnyDesign) -> Summary:
    """Earlier formats did not record these, but an input's own column shows it.

    Only with two values does a variance reach (high − mean)(mean − low) (Bhatia and Davis, 2000).
    """
    names, moments = pd.Index(design.layout.names)[design.layout.fixed_columns], summary.moments
    columns = pd.DataFrame({"mean": moments.mean[:-1], "sd": moments.sd[:-1]}, names)
    inputs = columns.reindex(design.numeric_inputs)  # NaN where an input has no column.
    most = (summary.high - inputs["mean"]) * (inputs["mean"] - summary.low)
    return replace(summary, two_valued=tuple(inputs["sd"] ** 2 >= (1 - 1e-9) * most))
