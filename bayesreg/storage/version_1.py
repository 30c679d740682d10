"""From the records of format version 1 to those of version 2. Neither will change again.

Version 1 gave its records no type, and named an array by its member alone.
"""

import numpy as np
import pandas as pd

from bayesreg.specification.resolved import intercept_projection
from bayesreg.storage.archive import Arrays, Record


def upgraded(record: Record, arrays: Arrays) -> Record:
    design = record["design"]
    # Every plain time was taken to be in UTC.
    design["conventions"]["zones"] = dict.fromkeys(design["table_columns"], "UTC")
    priors = _priors(record["priors"], design["noise_columns"], arrays)
    exact = record.get("exact")
    result = _fit(exact, arrays) if exact else _draws(record["draws"], arrays)
    return record | {"result": result | {"resolved_priors": priors}}


def _typed(stated: Record | None) -> Record | None:
    return stated and {"type" if key == "kind" else key: each for key, each in stated.items()}


def _fit(exact: Record, arrays: Arrays) -> Record:
    members = {"origin": "origin", "factor": "factor", "low": "input_low", "high": "input_high"}
    summary = {
        **{name: arrays[exact[earlier]] for name, earlier in members.items()},
        "count": exact["count"],
        "log_weights": exact["sum_log_weights"],
        "rows": exact["rows_used"],
        "dropped": exact["rows_dropped"],
    }
    return {"type": "saved_fit", "row_summary": summary, "forget": exact["forget"]}


def _draws(draws: Record, arrays: Arrays) -> Record:
    labels = draws["row_labels"]
    rows = {
        "type": "rows",
        "plain": arrays[draws["design_matrix"]],
        "target": arrays[draws["response"]],
        "weights": draws["weights"] and arrays[draws["weights"]],
        "index": pd.Index(arrays.get(str(labels), labels), name=draws["row_noun"]),
        "inputs": arrays[draws["inputs"] or draws["design_matrix"]],
        "noise_phi": draws["noise_matrix"] and arrays[draws["noise_matrix"]],
        "dropped": draws["rows_dropped"],
    }
    return {
        "type": "saved_draws",
        "rows": rows,
        "unknowns": {name: arrays[each] for name, each in draws["posterior"].items()},
        "sampler_stats": {name: arrays[each] for name, each in draws["sample_stats"].items()},
        "sampler_settings": draws["settings"],
    }


def _priors(priors: Record, noise_columns: list[str], arrays: Arrays) -> Record:
    projection = curve = None
    if centring := priors["centring"]:
        projection = intercept_projection(centring["intercept"], arrays[centring["centre"]])
    if varying := priors["varying_noise"]:
        gamma = _block(varying["prior"], arrays)
        root = np.diag(gamma["root"]) if gamma["root"].ndim == 1 else gamma["root"]
        gamma |= {"type": "noise_coefficients", "columns": noise_columns, "root": root}
        curve = {"type": "noise_curve", "centre": arrays[varying["centre"]], "gamma": gamma}
    return {
        "type": "priors",
        "names": [],
        "blocks": [_block(block, arrays) for block in priors["blocks"]],
        "noise": {"baseline": _typed(priors["noise"]), "varying": curve},
        "scaled": priors["scaled_by_noise"],
        "projection": projection,
        "likelihood": _typed(priors["likelihood"]),
        "from_data": priors["from_data"],
    }


def _block(block: Record, arrays: Arrays) -> Record:
    kind, block["description"] = block.pop("kind"), block.pop("text")
    block["columns"] = np.array(block["columns"], dtype=int)
    if kind == "learned":
        block["scale"] = {"name": block.pop("scale_name"), "prior": _typed(block["scale"])}
    for key in ("mean", "root", "scale", "spread"):
        if isinstance(block.get(key), str):
            block[key] = arrays[block[key]]
    return block | {"type": "gaussian_block" if kind == "normal" else f"{kind}_block"}
