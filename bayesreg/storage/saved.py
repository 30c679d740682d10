"""Writing and reading a saved file. docs/saved_format.md describes the format."""

import os
from collections.abc import Buffer, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from bayesreg.common.atomic import replacing
from bayesreg.common.version import __version__
from bayesreg.errors import BayesregError, listing
from bayesreg.posterior.draws import McmcPosterior
from bayesreg.posterior.fitted import FittedPosterior, kind_of
from bayesreg.specification.description import Description, parsed_formula
from bayesreg.specification.formula.expressions import Functions
from bayesreg.storage import version_1, version_2
from bayesreg.storage.archive import append_archive, from_saved, read_archive, unchecked
from bayesreg.storage.contents import Contents, SavedDraws, SavedFit
from bayesreg.storage.design import SavedDesign, design_from, saved_design
from bayesreg.storage.model_file import as_table, model_from

type Saveable = FittedPosterior | McmcPosterior

_HISTORY = ("forget", "batches", "files", "streamed")


def write_saved(path: str | os.PathLike[str], posterior: Saveable, netcdf: Buffer = b"") -> None:
    """Write one file, which takes the place of an earlier one only once it has been read back."""
    functions = posterior.description.functions or {}
    record = {
        "written_by": f"bayesreg {__version__}",
        "model": as_table(posterior.description),
        "functions": sorted(functions),
        "design": saved_design(posterior.design),
        "result": _contents(posterior),
    }
    with replacing(path) as temporary:
        temporary.write_bytes(netcdf)
        append_archive(temporary, record)
        read_saved(temporary, Description, functions)


def _contents(posterior: Saveable) -> Contents:
    resolved = replace(posterior.resolved, names=())  # The columns' names are the design's.
    if isinstance(posterior, McmcPosterior):
        sampler = posterior.sampler_stats, posterior.sampler_settings
        return SavedDraws(resolved, posterior.rows.anonymous(), posterior.unknowns, *sampler)
    summary = posterior.row_summary
    cells, offsets = (each and each.anonymous() for each in (summary.cells, summary.offsets))
    history = (getattr(posterior, name) for name in _HISTORY)
    return SavedFit(resolved, replace(summary, cells=cells, offsets=offsets), *history)


def read_saved[M: Description](
    path: Path, model_class: type[M], functions: Functions
) -> tuple[M, Saveable]:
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
    design = design_from(from_saved(record.get("design"), SavedDesign), parsed_formula(model))
    if is_earlier:
        design = version_2.with_tidy_levels(design)
    contents = from_saved(record.get("result"), Contents, design.layout.groups)
    if order:
        with unchecked():
            contents = version_2.reordered(contents, design.layout, order)
    contents.check(model, design)
    resolved = replace(contents.resolved_priors, names=design.layout.names)
    if isinstance(contents, SavedDraws):
        chains = contents.unknowns, contents.sampler_stats, contents.sampler_settings
        return model, McmcPosterior(model, design, resolved, contents.rows, *map(dict, chains))
    summary = contents.row_summary
    if is_earlier:
        summary = version_2.with_two_valued_inputs(summary, design)
    kind = kind_of(model, contents.streamed)
    history = {name: getattr(contents, name) for name in _HISTORY}
    return model, kind(model, design, summary, resolved, tolerance=None, **history)
