"""Saving and loading exact fits and draws. docs/formats.md describes the format."""

import os
import struct
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd

import bayesreg
from bayesreg.common.atomic import replacing
from bayesreg.errors import BayesregError, listing
from bayesreg.exact.summary import Summary
from bayesreg.model import Model
from bayesreg.results.draws import Draws
from bayesreg.results.fit import Fit
from bayesreg.results.inference_data import to_tree
from bayesreg.results.result import Result
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.formula.functions import Functions
from bayesreg.specification.rows import Rows
from bayesreg.storage.archive import Archive, Record, append_archive, read_archive
from bayesreg.storage.design import design_from, design_record
from bayesreg.storage.model_file import as_table, model_from
from bayesreg.storage.priors import priors_from, priors_record

MAX_POINTWISE_CELLS = 2_000_000
"""Past this many draws × rows, ArviZ's part of the file leaves out what it holds for each row."""

# What zipfile, json and the readers of records raise on contents that are not as written.
_DAMAGE = (
    *(BadZipFile, EOFError, struct.error, RuntimeError, SyntaxError),
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError),
)


def save(result: Result, path: str | os.PathLike[str]) -> None:
    """Write a result as one file, which takes the place of an earlier one only once it is whole."""
    record: Record = {
        "written_by": f"bayesreg {bayesreg.__version__}",
        "model": as_table(result.model),
        "functions": sorted(result.model.functions or ()),
        "design": design_record(result.design),
        "priors": priors_record(result.resolved_priors),
    }
    with replacing(path) as temporary:
        if isinstance(result, Fit):
            record["exact"] = _exact_record(result)
        elif isinstance(result, Draws):
            record["draws"] = _draws_record(result)
            temporary.write_bytes(_netcdf(result))
        append_archive(temporary, record)


def load(path: str | os.PathLike[str], *, functions: Functions | None = None) -> Fit | Draws:
    """Open a file that `save` wrote. Nothing in it is run, and its formula is checked afresh.

    A file holds no code, so a model that had `functions` of its own needs the same ones again.

    >>> from tempfile import TemporaryDirectory
    >>> fit = Model("y ~ 1", prior=bayesreg.Flat(), noise=bayesreg.Known(sd=1)).fit({"y": [1, 2]})
    >>> with TemporaryDirectory() as folder:
    ...     fit.save(Path(folder, "y.fit"))
    ...     load(Path(folder, "y.fit")).update({"y": 6}).mean.round(6).to_dict()
    {'Intercept': 3.0}
    """
    if not isinstance(path, str | os.PathLike):
        raise BayesregError(f"load takes a file's path, not a {type(path).__name__}.")
    try:
        with Path(os.path.expanduser(path)).open("rb") as file:  # noqa: PTH111
            return _result_from(read_archive(file), functions or {})
    except BayesregError as error:
        raise BayesregError(f"Cannot load {path}: {error}") from None
    except OSError as error:
        raise BayesregError(f"Cannot load {path}: {error.strerror or error}.") from None
    except _DAMAGE as error:
        raise BayesregError(
            f"Cannot load {path}: it is damaged ({error!r:.200}). Copy it again, or fit again."
        ) from error


def _result_from(archive: Archive, functions: Functions) -> Fit | Draws:
    record = archive.record
    if lacking := [name for name in record["functions"] if name not in functions]:
        raise BayesregError(
            f"its model has functions of your own, which a file cannot hold: {listing(lacking)}. "
            "Give them again in Python, as load(path, functions={…})."
        )
    # Any others are left out, since they could hide a built-in function that the formula calls.
    model = model_from(record["model"], {n: functions[n] for n in record["functions"]} or None)
    design = design_from(record["design"], model.parsed_formula)
    return (_exact_from if "exact" in record else _draws_from)(archive, model, design)


def _exact_record(fit: Fit) -> Record:
    summary = fit.row_summary
    return {
        "origin": summary.origin,
        "factor": summary.factor,
        "count": summary.count,
        "sum_log_weights": summary.log_weights,
        "input_low": summary.low,
        "input_high": summary.high,
        "rows_used": summary.rows,
        "rows_dropped": summary.dropped,
        "forget": fit.forget,
    }


def _exact_from(archive: Archive, model: Model, design: AnyDesign) -> Fit:
    record, width = archive.record["exact"], len(design.layout.names)
    summary = Summary(
        origin=archive.array(record["origin"], width + 1),
        factor=archive.array(record["factor"], width + 2, width + 2),
        count=record["count"],
        log_weights=float(record["sum_log_weights"]),
        low=archive.array(record["input_low"], len(design.numeric_inputs)),
        high=archive.array(record["input_high"], len(design.numeric_inputs)),
        rows=int(record["rows_used"]),
        dropped=int(record["rows_dropped"]),
    )
    if not (np.isfinite(summary.factor).all() and 0 <= summary.count < np.inf):
        raise ValueError("the summary of the rows is not finite")
    return Fit(model, design, summary, priors_from(archive), record["forget"])


def _draws_record(draws: Draws) -> Record:
    rows = draws.rows
    plain = isinstance(rows.index.dtype, np.dtype) and rows.index.dtype.kind in "iufM"
    return {
        "posterior": draws.unknowns,
        "sample_stats": draws.sampler_stats,
        "settings": draws.sampler_settings,
        "design_matrix": rows.phi,
        "response": rows.target,
        "weights": rows.weights,
        "inputs": None if rows.inputs is rows.phi else rows.inputs,
        "noise_matrix": rows.noise_phi,
        "row_labels": rows.index.to_numpy() if plain else list(map(str, rows.index)),
        "row_noun": rows.index.name,
        "rows_dropped": rows.dropped,
    }


def _draws_from(archive: Archive, model: Model, design: AnyDesign) -> Draws:
    record, width = archive.record["draws"], len(design.layout.names)
    phi = archive.array(record["design_matrix"], None, width)
    count, labels, inputs = len(phi), record["row_labels"], record["inputs"]
    if isinstance(labels, str):
        labels = archive.array(labels, count, kinds="iufM")
    rows = Rows(
        plain=phi,
        target=archive.array(record["response"], count),
        weights=record["weights"] and archive.array(record["weights"], count),
        index=pd.Index(labels, name=record["row_noun"]),
        inputs=archive.array(inputs, count, len(design.numeric_inputs)) if inputs else phi,
        noise_phi=record["noise_matrix"] and archive.array(record["noise_matrix"], count, None),
        dropped=int(record["rows_dropped"]),
    )
    shape = archive.array(record["posterior"]["w"], None, None, width).shape[:2]
    posterior, stats = (
        {name: archive.array(member, *shape, kinds="fiub") for name, member in record[key].items()}
        for key in ("posterior", "sample_stats")
    )
    return Draws(model, design, priors_from(archive), rows, posterior, stats, record["settings"])


def _netcdf(draws: Draws) -> memoryview:
    """ArviZ's part. It is made in memory, where HDF5 cannot meet a full disk."""
    if 0 < draws.rows_used * draws.draw_count <= MAX_POINTWISE_CELLS:
        tree = draws.to_arviz()
    else:
        nothing = draws.rows.take(slice(0))
        tree = to_tree(
            draws.resolved_priors, nothing, draws.unknowns, draws.sampler_stats, draws.seed
        )
        tree = tree.drop_nodes([name for name, group in tree.children.items() if "t" in group])
    contents: memoryview = tree.to_netcdf(engine="h5netcdf")
    return contents
