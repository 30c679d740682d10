"""The priors in force, as a saved fit records them. See docs/formats.md.

They are kept as numbers, so that a file gives the same answers if the defaults ever change.
"""

from typing import Any

import numpy as np

from bayesreg.specification.priors import resolved
from bayesreg.specification.priors.hyperparameters import NoiseCoefficients, Scale
from bayesreg.specification.priors.noise_model import NoiseCurve, NoiseModel
from bayesreg.specification.priors.resolved import PriorBlock, Priors
from bayesreg.specification.priors.scales import FlooredHalfNormal, ScalePrior
from bayesreg.storage.archive import Archive, Record
from bayesreg.storage.model_file import as_table, part_from


def priors_record(priors: Priors) -> Record:
    curve = priors.noise.curve
    return {
        "blocks": [_block_record(block) for block in priors.blocks],
        "noise": _scale_record(priors.noise.baseline),
        "scaled_by_noise": priors.scaled,
        "centring": _centring_record(priors),
        "varying_noise": curve and {"centre": curve.centre, "prior": _gamma_record(curve.gamma)},
        "likelihood": as_table(priors.likelihood),
        "from_data": priors.from_data,
    }


def _centring_record(priors: Priors) -> Record | None:
    if priors.projection is None:
        return None
    intercept = int(priors.projection.sum(axis=1).astype(bool).argmax())
    return {"intercept": intercept, "centre": priors.projection.sum(axis=0)}


def _gamma_record(gamma: NoiseCoefficients) -> Record:
    columns = np.arange(gamma.size)
    return _block_record(
        resolved.GaussianBlock(gamma.label, columns, gamma.description, gamma.mean, gamma.root)
    )


def priors_from(archive: Archive) -> Priors:
    record, design = archive.record["priors"], archive.record["design"]
    names, centring = tuple(design["columns"]), record["centring"]
    blocks = tuple(_block_from(block, archive) for block in record["blocks"])
    if sorted(j for block in blocks for j in block.columns) != list(range(len(names))):
        raise ValueError("the priors do not cover each column once")
    if curve := record["varying_noise"]:
        noise_names = tuple(design["noise_columns"])
        centre = archive.array(curve["centre"], len(noise_names))
        block = _block_from(curve["prior"], archive)
        root = np.diag(block.root) if block.root.ndim == 1 else block.root
        gamma = NoiseCoefficients(block.label, block.description, noise_names, block.mean, root)
        curve = NoiseCurve(centre, gamma)
    return Priors(
        names=names,
        blocks=blocks,
        noise=NoiseModel(_scale_from(record["noise"]), curve),
        scaled=record["scaled_by_noise"],
        projection=centring
        and resolved.intercept_projection(
            centring["intercept"], archive.array(centring["centre"], len(names))
        ),
        likelihood=record["likelihood"] and part_from(record["likelihood"], "likelihood"),
        from_data=record["from_data"],
    )


def _block_record(block: PriorBlock) -> Record:
    record = {"label": block.label, "columns": block.columns.tolist(), "text": block.description}
    match block:
        case resolved.FlatBlock():
            return record | {"kind": "flat"}
        case resolved.GaussianBlock():
            return record | {"kind": "normal", "mean": block.mean, "root": block.root}
        case resolved.LearnedBlock():
            scale = {"scale": _scale_record(block.scale.prior), "scale_name": block.scale.name}
            return record | {"kind": "learned", "mean": block.mean, **scale}
        case resolved.LaplaceBlock():
            return record | {"kind": "laplace", "scale": block.scale}
        case resolved.HorseshoeBlock():
            slab = {"slab_scale": block.slab_scale, "slab_df": block.slab_df}
            sizes = {"spread": block.spread, "sparsity": block.sparsity}
            return record | {"kind": "horseshoe", **sizes, **slab}
    raise NotImplementedError(f"{type(block).__name__} has no saved form.")


def _block_from(record: Record, archive: Archive) -> Any:
    def array(key: str) -> Any:
        return archive.array(record[key], len(record["columns"]))

    common = record["label"], np.array(record["columns"], dtype=int), record["text"]
    match record["kind"]:
        case "flat":
            return resolved.FlatBlock(*common)
        case "normal":
            return resolved.GaussianBlock(*common, array("mean"), array("root"))
        case "learned":
            scale = _scale_from(record["scale"])
            return resolved.LearnedBlock(*common, array("mean"), Scale(record["scale_name"], scale))
        case "laplace":
            return resolved.LaplaceBlock(*common, array("scale"))
        case "horseshoe":
            numbers = (float(record[key]) for key in ("sparsity", "slab_scale", "slab_df"))
            return resolved.HorseshoeBlock(*common, array("spread"), *numbers)
    raise ValueError(f"no prior has the kind {record['kind']!r}")


def _scale_record(prior: ScalePrior) -> Any:
    if isinstance(prior, FlooredHalfNormal):  # The default, which no model can state.
        return {"kind": "floored_half_normal", "scale": prior.scale, "floor": prior.floor}
    return as_table(prior)


def _scale_from(record: Record) -> Any:
    if record["kind"] == "floored_half_normal":
        return FlooredHalfNormal(record["scale"], record["floor"])
    return part_from(record, "scale")
