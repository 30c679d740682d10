"""From the records of format version 1 to those of version 2. Neither will change again.

Version 1 gave its records no type, and named an array by its member alone.
"""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from bayesreg.storage.archive import Damaged
from bayesreg.storage.records import RecordReader

type Record = dict[str, Any]


def upgraded(record: Record, reader: RecordReader) -> Record:
    try:
        design = record["design"]
        # Every plain time was taken to be in UTC.
        design["conventions"]["zones"] = dict.fromkeys(design["table_columns"], "UTC")
        priors = _priors(record["priors"], design["noise_columns"], reader)
        result = _fit(record["exact"]) if record.get("exact") else _draws(record["draws"])
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise Damaged(repr(error)) from None
    return record | {"result": result | {"resolved_priors": priors}}


def _array(member: str | None) -> Record | None:
    return None if member is None else {"type": "array", "member": member}


def _typed(stated: Record | None) -> Record | None:
    return stated and {"type" if key == "kind" else key: each for key, each in stated.items()}


def _fit(exact: Record) -> Record:
    arrays = {"origin": "origin", "factor": "factor", "low": "input_low", "high": "input_high"}
    summary = {
        "type": "summary",
        **{name: _array(exact[earlier]) for name, earlier in arrays.items()},
        "count": exact["count"],
        "log_weights": exact["sum_log_weights"],
        "rows": exact["rows_used"],
        "dropped": exact["rows_dropped"],
    }
    return {"type": "saved_fit", "row_summary": summary, "forget": exact["forget"]}


def _draws(draws: Record) -> Record:
    labels = draws["row_labels"]
    labels = _array(labels) if isinstance(labels, str) else labels
    rows = {
        "type": "rows",
        "plain": _array(draws["design_matrix"]),
        "target": _array(draws["response"]),
        "weights": _array(draws["weights"]),
        "index": {"type": "index", "labels": labels, "name": draws["row_noun"]},
        "inputs": _array(draws["inputs"] or draws["design_matrix"]),
        "noise_phi": _array(draws["noise_matrix"]),
        "dropped": draws["rows_dropped"],
    }
    return {
        "type": "saved_draws",
        "rows": rows,
        "unknowns": {name: _array(each) for name, each in draws["posterior"].items()},
        "sampler_stats": {name: _array(each) for name, each in draws["sample_stats"].items()},
        "sampler_settings": draws["settings"],
    }


def _priors(priors: Record, noise_columns: list[str], reader: RecordReader) -> Record:
    projection = curve = None
    if centring := priors["centring"]:
        centre = reader.array(centring["centre"])
        columns = np.flatnonzero(centre)
        places = np.full(len(columns), centring["intercept"]), columns
        projection = reader.added(csr_array((centre[columns], places), shape=centre.shape * 2))
    if varying := priors["varying_noise"]:
        root = reader.array(varying["prior"]["root"])
        gamma = _block(varying["prior"], reader) | {
            "type": "noise_coefficients",
            "columns": noise_columns,
            "root": reader.added(np.diag(root) if root.ndim == 1 else root),
        }
        curve = {"type": "noise_curve", "centre": _array(varying["centre"]), "gamma": gamma}
    return {
        "type": "priors",
        "names": [],
        "blocks": [_block(block, reader) for block in priors["blocks"]],
        "noise": {"type": "noise_model", "baseline": _typed(priors["noise"]), "varying": curve},
        "scaled": priors["scaled_by_noise"],
        "projection": projection,
        "likelihood": _typed(priors["likelihood"]),
        "from_data": priors["from_data"],
    }


def _block(earlier: Record, reader: RecordReader) -> Record:
    block = dict(earlier)
    kind, block["description"] = block.pop("kind"), block.pop("text")
    block["columns"] = reader.added(np.array(block["columns"], dtype=int))
    if kind == "learned":
        name, prior = block.pop("scale_name"), _typed(block["scale"])
        block["scale"] = {"type": "scale", "name": name, "prior": prior}
    for key in ("mean", "root", "scale", "spread"):
        if isinstance(block.get(key), str):
            block[key] = _array(block[key])
    return block | {"type": "gaussian_block" if kind == "normal" else f"{kind}_block"}
