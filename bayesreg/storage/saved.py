"""Writing and reading a saved file. docs/saved_format.md describes the format."""

import os
from collections.abc import Buffer, Mapping
from dataclasses import replace
from typing import IO, Any

import pandas as pd

from bayesreg.common.atomic import replacing
from bayesreg.common.version import __version__
from bayesreg.errors import BayesregError, listing
from bayesreg.specification.description import Description
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.formula.functions import Functions
from bayesreg.storage import group_calls, version_1, version_2
from bayesreg.storage.archive import Damaged, append_archive, read_archive
from bayesreg.storage.contents import Contents, SavedFit
from bayesreg.storage.dense_groups import with_groups_apart
from bayesreg.storage.design import SavedDesign, design_from, saved_design
from bayesreg.storage.model_file import as_table, model_from, with_matrices
from bayesreg.storage.records import RecordReader, RecordWriter

VERSION = 3


def write_saved(
    path: str | os.PathLike[str],
    description: Description,
    design: AnyDesign,
    contents: Contents,
    netcdf: Buffer = b"",
) -> None:
    """Write one file, which takes the place of an earlier one only once it is whole."""
    writer = RecordWriter()
    record = {
        "version": VERSION,
        "written_by": f"bayesreg {__version__}",
        "model": with_matrices(as_table(description), writer.write),
        "functions": sorted(description.functions or ()),
        "design": writer.write(saved_design(design)),
        "result": writer.write(_with_names(contents, ())),
    }
    reader = RecordReader(writer.arrays, design.layout.groups)
    # What could not be read is never written.
    reader.read([record["design"], record["result"]], tuple[SavedDesign, Contents])
    with replacing(path) as temporary:
        temporary.write_bytes(netcdf)
        append_archive(temporary, record, writer.arrays)


def read_saved[M: Description](
    file: IO[bytes], model_class: type[M], functions: Functions
) -> tuple[M, AnyDesign, Contents]:
    record, arrays = read_archive(file)
    reader = RecordReader(arrays)
    record = reader.read(record, Mapping[str, Any])
    if (version := reader.read(record.get("version"), int)) > VERSION:
        raise BayesregError(
            f"it has format version {version}, and this release of bayesreg reads up to "
            f"{VERSION}. Upgrade bayesreg."
        )
    if version == 1:
        record = version_1.upgraded(record, reader)
    if version < 3:
        record = version_2.upgraded(record, reader)
    own = reader.read(record.get("functions"), tuple[str, ...])
    if not isinstance(record.get("model"), dict):
        raise Damaged("it has no model")
    if lacking := [name for name in own if name not in functions]:
        raise BayesregError(
            f"its model has functions of your own, which a file cannot hold: {listing(lacking)}. "
            "Give them again in Python, as load(path, functions={…})."
        )
    # Any others are left out, since they could hide a built-in function that the formula calls.
    needed = {name: functions[name] for name in own}
    saved, order = reader.read(record.get("design"), SavedDesign), list[str]()
    if version < 3:
        record, saved, order = group_calls.respelled(record, saved)
        record["model"] = version_2.with_nesting_as_it_was(record["model"])
    stated = with_matrices(record["model"], lambda x: reader.read(x, pd.DataFrame))
    model = model_from(stated, model_class, needed or None)
    design = design_from(saved, model.parsed_formula, reader)
    layout, places = group_calls.earlier_layout(design.layout, order)
    reader.groups = layout.groups
    contents = reader.read(record.get("result"), Contents)
    if unused := arrays.keys() - reader.used:
        raise Damaged(f"nothing in it refers to {listing(sorted(unused))}")
    if version < 3:
        design, contents = version_2.with_tidy_levels(design), with_groups_apart(contents, layout)
    contents = _with_names(contents, design.layout.names)
    contents.check(model, design)
    if order:
        contents = group_calls.reordered(contents, design.layout, places)
    if version < 3 and isinstance(contents, SavedFit):
        summary = version_2.with_two_valued_inputs(contents.row_summary, design)
        contents = replace(contents, row_summary=summary)
    return model, design, contents


def _with_names(contents: Contents, names: tuple[str, ...]) -> Contents:
    """The columns' names are the design's, so the priors are saved without them."""
    return replace(contents, resolved_priors=replace(contents.resolved_priors, names=names))
