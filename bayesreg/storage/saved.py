"""Writing and reading a saved file. docs/saved_format.md describes the format."""

import os
from collections.abc import Buffer, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from bayesreg.common.atomic import replacing
from bayesreg.common.version import __version__
from bayesreg.errors import BayesregError, listing
from bayesreg.specification.description import Description
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.formula.functions import Functions
from bayesreg.storage import version_1, version_2
from bayesreg.storage.archive import append_archive, read_archive, unchecked
from bayesreg.storage.contents import Contents, SavedFit
from bayesreg.storage.design import SavedDesign, design_from, saved_design
from bayesreg.storage.model_file import as_table, model_from
from bayesreg.storage.records import from_saved


def write_saved(
    path: str | os.PathLike[str],
    description: Description,
    design: AnyDesign,
    contents: Contents,
    netcdf: Buffer = b"",
) -> None:
    """Write one file, which takes the place of an earlier one only once it has been read back."""
    record = {
        "written_by": f"bayesreg {__version__}",
        "model": as_table(description),
        "functions": sorted(description.functions or ()),
        "design": saved_design(design),
        "result": _with_names(contents, ()),
    }
    with replacing(path) as temporary:
        temporary.write_bytes(netcdf)
        append_archive(temporary, record)
        read_saved(temporary, Description, description.functions or {})


def read_saved[M: Description](
    path: Path, model_class: type[M], functions: Functions
) -> tuple[M, AnyDesign, Contents]:
    with path.open("rb") as file:
        record, arrays = read_archive(file)
    is_earlier, order = record["version"] < 3, list[str]()
    with unchecked():
        if record["version"] == 1:
            record = version_1.upgraded(record, arrays)
        if is_earlier:
            record, order = version_2.upgraded(record)
    own = from_saved(record.get("functions"), tuple[str, ...])
    if lacking := [name for name in own if name not in functions]:
        raise BayesregError(
            f"its model has functions of your own, which a file cannot hold: {listing(lacking)}. "
            "Give them again in Python, as load(path, functions={…})."
        )
    # Any others are left out, since they could hide a built-in function that the formula calls.
    needed = {name: functions[name] for name in own} or None
    model = model_from(from_saved(record.get("model"), Mapping[str, Any]), model_class, needed)
    design = design_from(from_saved(record.get("design"), SavedDesign), model.parsed_formula)
    if is_earlier:
        design = version_2.with_tidy_levels(design)
    contents = from_saved(record.get("result"), Contents, design.layout.groups)
    if order:
        with unchecked():
            contents = version_2.reordered(contents, design.layout, order)
    contents = _with_names(contents, design.layout.names)
    contents.check(model, design)
    if is_earlier and isinstance(contents, SavedFit):
        summary = version_2.with_two_valued_inputs(contents.row_summary, design)
        contents = replace(contents, row_summary=summary)
    return model, design, contents


def _with_names(contents: Contents, names: tuple[str, ...]) -> Contents:
    """The columns' names are the design's, so the priors are saved without them."""
    return replace(contents, resolved_priors=replace(contents.resolved_priors, names=names))
