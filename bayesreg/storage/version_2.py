"""From the records of format version 2 to today's. Each step rewrites one type of record."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from bayesreg.common.arrays import Floats, Integers
from bayesreg.exact.summary.summary import Summary
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.formula.categories import tidy_label
from bayesreg.storage.archive import Damaged
from bayesreg.storage.records import RecordReader

type Record = dict[str, Any]

_OPERAND = r"((?:`[^`]*+`|\((?:[^()]|\([^()]*+\))*+\)|[\w.]| *: *){1,200}+)"


def upgraded(stored: Any, reader: RecordReader) -> Any:
    """The same JSON value in today's format. Inner records are rewritten before outer ones."""
    if isinstance(stored, list):
        return [upgraded(each, reader) for each in stored]
    if not isinstance(stored, dict):
        return stored
    record = {name: upgraded(each, reader) for name, each in stored.items()}
    step = _STEPS.get(str(record.get("type")))
    return step(record, reader) if step else record


def _priors(record: Record, reader: RecordReader) -> Record:
    likelihood = record.get("likelihood") or {"type": "gaussian"}
    return record | {"type": "resolved_model", "likelihood": likelihood}


def _rows(record: Record, reader: RecordReader) -> Record:
    """Version 2 kept the response less the offset, as the `target`, and `fixed_phi` as `plain`."""
    values, record["fixed_phi"] = record.pop("target", None), record.pop("plain", None)
    if record.get("offset") is not None:
        target, offset = (reader.read(each, Floats) for each in (values, record["offset"]))
        if target.shape != offset.shape:
            raise Damaged("the offset does not suit the rows")
        values = reader.added(target + offset)
    return record | {"response": {"type": "response", "values": values}}


def _cells(record: Record, reader: RecordReader) -> Record:
    """`plain_places` marked the dense groups of version 1, which their width shows too."""
    reader.read(record.pop("plain_places", None), Integers | None)
    return record


def with_tidy_levels(design: AnyDesign) -> AnyDesign:
    """Version 1 left rounding errors in levels, such as 0.30000000000000004."""
    codings = dict(design.codings)
    for label, coding in codings.items():
        seen = tuple(map(tidy_label, coding.seen))
        if coding.levels is None and seen != coding.seen and len(set(seen)) == len(seen):
            codings[label] = replace(coding, seen=seen, baseline=tidy_label(f"{coding.baseline}"))
    return replace(design, codings=codings) if design.formula else design


def with_nesting_as_it_was(model: Record) -> Record:
    """Earlier formats took `b %in% a` for `a / b`, which has a's own effect too."""
    if "%in%" not in str(model.get("formula")):
        return model
    formula = re.sub(f"{_OPERAND} *%in% *{_OPERAND}", r"\2 / \1", str(model["formula"]))
    return model | {"formula": formula}


def with_two_valued_inputs(summary: Summary, design: AnyDesign) -> Summary:
    """Earlier formats did not record these, but an input's own column shows it.

    Only with two values does a variance reach (high − mean)(mean − low) (Bhatia and Davis, 2000).
    """
    layout, moments = design.layout, summary.moments
    places = {layout.names[column]: j for j, column in enumerate(layout.fixed_columns)}
    found = []
    for name, low, high in zip(design.numeric_inputs, summary.low, summary.high, strict=True):
        if (j := places.get(name)) is None:
            found.append(False)
        else:
            most = (high - moments.mean[j]) * (moments.mean[j] - low)
            found.append(bool(moments.sd[j] ** 2 >= (1 - 1e-9) * most))
    return replace(summary, two_valued=tuple(found))


_STEPS: dict[str, Callable[[Record, RecordReader], Record]] = {
    "priors": _priors,
    "rows": _rows,
    "cells": _cells,
}
