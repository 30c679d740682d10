"""The records of format version 1, and what they mean today."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from bayesreg.exact.summary.summary import Summary
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.likelihoods import Gaussian, StudentT
from bayesreg.specification.noise.model import NoiseCurve, NoiseModel
from bayesreg.specification.priors import blocks as prior_blocks
from bayesreg.specification.priors.hyperparameters import NoiseCoefficients, Scale
from bayesreg.specification.priors.scales import ScalePrior
from bayesreg.specification.resolved import ResolvedModel, intercept_projection
from bayesreg.specification.response import Response
from bayesreg.specification.rows import GroupRows, Layout, Rows
from bayesreg.storage.archive import Damaged
from bayesreg.storage.contents import Contents, SavedDraws, SavedFit
from bayesreg.storage.design import SavedDesign
from bayesreg.storage.records import RecordReader, row_index

type Count = Annotated[int, Meta(ge=0, lt=2**63 - 1)]
type Member = str
type JsonObject = dict[str, Any]


class Block1(Struct, tag_field="kind"):
    label: str
    columns: list[Count]
    text: str


class FlatBlock1(Block1, tag="flat"):
    pass


class NormalBlock1(Block1, tag="normal"):
    mean: Member
    root: Member


class LearnedBlock1(Block1, tag="learned"):
    mean: Member
    scale: JsonObject
    scale_name: str


class LaplaceBlock1(Block1, tag="laplace"):
    scale: Member


class HorseshoeBlock1(Block1, tag="horseshoe"):
    spread: Member
    sparsity: float
    slab_scale: float
    slab_df: float


class Centring(Struct):
    intercept: Count
    centre: Member


class VaryingNoise(Struct):
    centre: Member
    prior: NormalBlock1


class Priors1(Struct):
    blocks: list[FlatBlock1 | NormalBlock1 | LearnedBlock1 | LaplaceBlock1 | HorseshoeBlock1]
    noise: JsonObject
    scaled_by_noise: bool
    centring: Centring | None
    varying_noise: VaryingNoise | None
    likelihood: JsonObject | None
    from_data: bool


class Exact1(Struct):
    origin: Member
    factor: Member
    count: float
    sum_log_weights: float
    input_low: Member
    input_high: Member
    rows_used: Count
    rows_dropped: Count
    forget: float | None


class Draws1(Struct):
    posterior: dict[str, Member]
    sample_stats: dict[str, Member]
    settings: JsonObject
    design_matrix: Member
    response: Member
    weights: Member | None
    inputs: Member | None
    noise_matrix: Member | None
    row_labels: Member | list[str]
    row_noun: str | None
    rows_dropped: Count


class Record1(Struct):
    priors: Priors1
    exact: Exact1 | None = None
    draws: Draws1 | None = None


def in_utc(design: SavedDesign) -> SavedDesign:
    """Version 1 took every plain time to be in UTC. The design's other new fields have defaults."""
    zones = dict.fromkeys(design.table_columns, "UTC")
    return replace(design, conventions=replace(design.conventions, zones=zones))


def contents_from(stored: Any, layout: Layout, design: AnyDesign, reader: RecordReader) -> Contents:
    record = reader.read(stored, Record1)
    priors = _priors(record.priors, design, reader)
    if record.exact:
        summary = _summary(record.exact, reader)
        if summary.factor.shape != (len(layout.names) + 2,) * 2 or summary.origin.shape != (
            len(summary.factor) - 1,
        ):
            raise Damaged("the summary of the rows does not suit the columns")
        return SavedFit(priors, summary.with_groups_apart(layout), record.exact.forget)
    if not (draws := record.draws):
        raise Damaged("it holds neither an exact fit nor draws")
    unknowns = {name: reader.array(member) for name, member in draws.posterior.items()}
    stats = {name: reader.array(member, "fiub") for name, member in draws.sample_stats.items()}
    return SavedDraws(priors, _rows(draws, layout, reader), unknowns, stats, draws.settings)


def _summary(exact: Exact1, reader: RecordReader) -> Summary:
    return Summary(
        origin=reader.array(exact.origin),
        factor=reader.array(exact.factor),
        count=exact.count,
        log_weights=exact.sum_log_weights,
        low=reader.array(exact.input_low),
        high=reader.array(exact.input_high),
        rows=exact.rows_used,
        dropped=exact.rows_dropped,
    )


def _rows(draws: Draws1, layout: Layout, reader: RecordReader) -> Rows:
    phi, labels = reader.array(draws.design_matrix), draws.row_labels
    if phi.ndim != 2 or phi.shape[1] != len(layout.names):
        raise Damaged("the design matrix does not suit the columns")
    # Version 1 held a column for each level of group(g).
    groups = tuple(
        GroupRows(term, phi[:, term.columns[:, 0]].argmax(axis=1), np.ones((len(phi), 1)))
        for term in layout.groups
    )
    phi = phi[:, layout.plain]
    return Rows(
        plain=phi,
        groups=groups,
        response=Response(reader.array(draws.response)),
        weights=reader.array(draws.weights) if draws.weights else None,
        index=row_index(
            reader.array(labels, "iufM") if isinstance(labels, str) else labels, draws.row_noun
        ),
        inputs=reader.array(draws.inputs) if draws.inputs else phi,
        noise_phi=reader.array(draws.noise_matrix) if draws.noise_matrix else None,
        dropped=draws.rows_dropped,
    )


def _priors(saved: Priors1, design: AnyDesign, reader: RecordReader) -> ResolvedModel:
    projection = curve = None
    if saved.centring:
        centre = reader.array(saved.centring.centre)
        if centre.ndim != 1 or saved.centring.intercept >= len(centre):
            raise Damaged("the priors' centre does not suit the columns")
        projection = intercept_projection(saved.centring.intercept, centre)
    if saved.varying_noise:
        prior, names = saved.varying_noise.prior, getattr(design, "noise_names", ())
        mean, root = reader.array(prior.mean), reader.array(prior.root)
        root = np.diag(root) if root.ndim == 1 else root
        gamma = NoiseCoefficients(prior.label, prior.text, names, mean, root)
        curve = NoiseCurve(reader.array(saved.varying_noise.centre), gamma)
    return ResolvedModel(
        names=(),
        blocks=tuple(_block(block, reader) for block in saved.blocks),
        noise=NoiseModel(_stated(saved.noise, ScalePrior, reader), curve),
        scaled=saved.scaled_by_noise,
        projection=projection,
        likelihood=_stated(saved.likelihood, StudentT, reader) if saved.likelihood else Gaussian(),
        from_data=saved.from_data,
    )


def _block(block: Block1, reader: RecordReader) -> prior_blocks.PriorBlock:
    common = block.label, np.array(block.columns, dtype=int), block.text
    match block:
        case NormalBlock1(mean=mean, root=root):
            return prior_blocks.GaussianBlock(*common, reader.array(mean), reader.array(root))
        case LearnedBlock1(mean=mean, scale=prior, scale_name=name):
            scale = Scale(name, _stated(prior, ScalePrior, reader))
            return prior_blocks.LearnedBlock(*common, reader.array(mean), scale)
        case LaplaceBlock1(scale=scales):
            return prior_blocks.LaplaceBlock(*common, reader.array(scales))
        case HorseshoeBlock1(spread=spread):
            sizes = block.sparsity, block.slab_scale, block.slab_df
            return prior_blocks.HorseshoeBlock(*common, reader.array(spread), *sizes)
    return prior_blocks.FlatBlock(*common)


def _stated(table: Mapping[str, Any], family: type, reader: RecordReader) -> Any:
    """Version 1 called a record's type its kind."""
    return reader.read({"type" if k == "kind" else k: v for k, v in table.items()}, family)
