"""From the priors that a user stated to the priors in force."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import comb
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from scipy.sparse import csr_array

from bayesreg.common.arrays import Flags, Floats, Integers
from bayesreg.errors import BayesregError, listing, suggestion, warn
from bayesreg.specification.priors.blocks import (
    FlatBlock,
    GaussianBlock,
    HorseshoeBlock,
    LaplaceBlock,
    LearnedBlock,
    PriorBlock,
)
from bayesreg.specification.priors.coefficients import (
    GaussianPrior,
    Horseshoe,
    Laplace,
    ScaledNormal,
    StatedPrior,
    WeightPrior,
)
from bayesreg.specification.priors.defaults import BREADTH, Defaults
from bayesreg.specification.priors.groups import bar_blocks, bar_terms, spelling, without_bars
from bayesreg.specification.priors.hyperparameters import Scale, variable_name
from bayesreg.specification.priors.scales import Exponential, Flat, ScalePrior
from bayesreg.specification.rows import Layout


def resolve_coefficients(
    whole: Layout, stated: StatedPrior, defaults: Defaults
) -> tuple[tuple[PriorBlock, ...], csr_array | None]:
    """Give every column its stated prior, or else the default one: the blocks, and P."""
    layout, prior = without_bars(whole, stated)
    blocks = [_block(*entry, defaults) for entry in _assignments(layout, prior)]
    blocks += bar_blocks(whole, stated, defaults)
    blocks += _default_scales(layout, ~_covered(whole, blocks), defaults)
    gaussians, projection = _default_gaussians(whole, blocks, defaults)
    return tuple(sorted([*blocks, *gaussians], key=lambda block: block.columns[0])), projection


def certain_hyperparameters(layout: Layout, prior: StatedPrior) -> Iterator[str]:
    """For each hyperparameter that the columns will have whatever the rows are, its term."""
    stated = set(map(spelling, prior)) if isinstance(prior, Mapping) else set()
    for term in layout.pooled if isinstance(prior, Mapping | None) else ():
        yield from () if spelling(term) in stated else [term] * len(_scales(layout, term))
    for group in bar_terms(layout):
        if group.correlated:
            yield from [group.label] * comb(len(group.effects) + 1, 2)


def _assignments(layout: Layout, prior: StatedPrior) -> Iterator[tuple[str, Integers, WeightPrior]]:
    if isinstance(prior, Mapping):
        yield from _named_assignments(layout, prior)
    elif prior is not None:
        columns = np.arange(len(layout.names))
        if isinstance(prior, Laplace | Horseshoe) or getattr(prior, "learned", None):
            columns = columns[columns != layout.intercept]
            if not columns.size:
                raise BayesregError(f"{prior!r} leaves out the intercept, and there is no other.")
            if isinstance(prior, ScaledNormal) and layout.intercept is not None:
                raise BayesregError(
                    "A learned scale leaves out the intercept, but ScaledNormal must cover all "
                    "of w. Use Normal with the same arguments."
                )
        elif layout.pooled:
            warn(
                f"{prior!r} covers all of w, so {listing(layout.pooled)} learns no scale. "
                "To keep the pooling, give priors by name: prior={name: …}."
            )
        if columns.size:
            yield "w", columns, prior


def _named_assignments(
    layout: Layout, priors: Mapping[str, WeightPrior]
) -> Iterator[tuple[str, Integers, WeightPrior]]:
    valid = {name: (j,) for j, name in enumerate(layout.names)} | dict(layout.terms)
    unspaced = {"".join(name.split()): name for name in valid}
    chosen: dict[str, WeightPrior] = {}
    for key, prior in priors.items():
        name = key if key in valid else unspaced.get("".join(str(key).split()))
        if name is None:
            advice = " The prior on sigma is noise=." if key == "sigma" else ""
            raise BayesregError(
                f"There is a prior for {key!r}, but the model has no such term or column."
                f"{advice or suggestion(str(key), valid)} "
                f"The valid names are {listing({**layout.terms, **valid}, 30)}."
            )
        if name in chosen:
            raise BayesregError(f"There are two priors for {name!r}. Keep one.")
        chosen[name] = prior
    # A column's own prior takes precedence over its term's.
    singled = {valid[name][0] for name in chosen if name not in layout.terms}
    for name, prior in chosen.items():
        if name not in layout.terms:
            yield name, np.array(valid[name]), prior
            continue
        scales = _scales(layout, name) if getattr(prior, "learned", None) else {}
        for label, members in (scales or {name: valid[name]}).items():
            if columns := [j for j in members if j not in singled]:
                yield label, np.array(columns), prior


def _scales(layout: Layout, term: str) -> dict[str, Sequence[int]]:
    """The columns of a term that share each learned scale by default."""
    if term in layout.curves:
        each = (curve.scales.items() for curve in layout.curves[term])
        return {label: columns.tolist() for scales in each for label, columns in scales}
    return {term: layout.pooled[term]} if term in layout.pooled else {}


def _block(label: str, columns: Integers, prior: WeightPrior, defaults: Defaults) -> PriorBlock:
    size = len(columns)
    match prior:
        case Flat():
            return FlatBlock(label, columns, repr(prior))
        case Laplace(scale=None):
            scale = defaults.response.spread / defaults.column_spreads[columns]
            return LaplaceBlock(label, columns, "Laplace(scale=sd(t)/sd(column))", scale)
        case Laplace():
            return LaplaceBlock(label, columns, repr(prior), np.full(size, prior.scale))
        case Horseshoe(expected_nonzero=expected):
            if expected >= size:
                raise BayesregError(
                    f"{prior!r} covers {size} columns, so expected_nonzero must be below {size}."
                )
            sparsity = expected / (size - expected) / defaults.moments.total_weight**0.5
            slab_scale = prior.slab_scale or BREADTH * defaults.response.spread
            description = repr(Horseshoe(expected, slab_scale=slab_scale))
            spread = defaults.column_spreads[columns]
            return HorseshoeBlock(label, columns, description, spread, sparsity, slab_scale)
    assert isinstance(prior, GaussianPrior)
    if prior.learned:
        mean = _per_column(prior.mean, "mean", label, size)
        return _learned(label, columns, mean, prior.learned, type(prior).__name__)
    return gaussian_block(label, columns, prior)


def _learned(
    label: str,
    columns: Integers,
    mean: Floats,
    scale: ScalePrior,
    kind: str = "Normal",
    default: bool = False,
) -> LearnedBlock:
    name = variable_name(f"sd({label})")
    centre = f"{mean[0]:g}" if np.ptp(mean) == 0 else "as given"
    return LearnedBlock(
        label, columns, f"{kind}(mean={centre}, sd={name})", mean, Scale(name, scale, default)
    )


def gaussian_block(label: str, columns: Integers, prior: GaussianPrior) -> GaussianBlock:
    size = len(columns)
    if prior.sd is not None:
        root = _per_column(prior.sd, "sd", label, size)
    elif prior.cov is not None:
        cov = _per_column(prior.cov, "cov", label, size)
        root = np.sqrt(cov) if cov.ndim == 1 else np.linalg.cholesky(cov)
    elif (precision := _per_column(prior.precision, "precision", label, size)).ndim == 1:
        root = precision**-0.5
    else:
        # With P = UUᵀ and U upper triangular, the covariance's lower root is U⁻ᵀ.
        upper = np.linalg.cholesky(precision[::-1, ::-1])[::-1, ::-1]
        root = solve_triangular(upper, np.eye(size)).T
    mean = _per_column(prior.mean, "mean", label, size)
    return GaussianBlock(label, columns, repr(prior), mean, root)


def _per_column(value: Any, what: str, label: str, size: int) -> Floats:
    array = np.array(value, dtype=float)
    if array.ndim and len(array) != size:
        raise BayesregError(
            f"The prior on {label!r} has a {what} of length {len(array)}, but it covers {size} "
            "columns. Give one entry for each column (the intercept is one), or a single number."
        )
    return array if array.ndim else np.full(size, array)


def _covered(layout: Layout, blocks: Iterable[PriorBlock]) -> Flags:
    covered = np.zeros(len(layout.names), dtype=bool)
    for block in blocks:
        covered[block.columns] = True
    return covered


def _default_scales(layout: Layout, unstated: Flags, defaults: Defaults) -> Iterator[PriorBlock]:
    for term in layout.pooled:
        for label, together in _scales(layout, term).items():
            if pooled := [j for j in together if unstated[j]]:
                breadth = BREADTH * _wiggle_factor(layout, term, defaults)
                scale = Exponential(scale=breadth * defaults.response.spread)
                yield _learned(label, np.array(pooled), np.zeros(len(pooled)), scale, default=True)


def _wiggle_factor(layout: Layout, term: str, defaults: Defaults) -> float:
    """What the default scale of a smooth is multiplied by."""
    if not layout.curves.get(term):
        return 1.0
    curve = layout.curves[term][0]
    # Wiggles twice as fine have a quarter of the height, and must still be able to fit the rows.
    factor = curve.fineness**2
    if curve.multiplied:  # The wiggles alone have a size of one, so this is the typical size of z.
        held, moments = np.searchsorted(layout.fixed_columns, curve.penalised), defaults.moments
        factor /= float(np.linalg.norm([moments.mean[held], moments.sd[held]])) or 1.0
    return factor


def _default_gaussians(
    layout: Layout, others: Sequence[PriorBlock], defaults: Defaults
) -> tuple[list[GaussianBlock], csr_array | None]:
    """The blocks, term by term, for the columns that the `others` leave; and the projection P."""
    if not (unstated := ~_covered(layout, others)).any():
        return [], None
    fixed = [block for block in others if isinstance(block, GaussianBlock | FlatBlock)]
    sd, projection = defaults.unit_prior(unstated, shrunk=~unstated & ~_covered(layout, fixed))
    sd *= BREADTH * defaults.response.spread
    # A reader is told the sd of each coefficient as it is printed, which is that of w = u − Pu.
    printed_sd = np.hypot(sd, np.sqrt((projection * sd).power(2).sum(axis=1)))
    blocks = []
    for term, members in layout.terms.items():
        if not (columns := [j for j in members if unstated[j]]):
            continue
        whole = len(columns) == len(members)
        label = term if whole else ", ".join(layout.names[j] for j in columns)
        if term in layout.curves and len(columns) > 1:
            label = f"the straight lines of {term}"
        mean, place = np.zeros(len(columns)), ""
        if (first := columns[0]) == defaults.intercept:
            mean[0] = defaults.response.centre / defaults.column_means[first]
            place, projection = " at the centre of the data", defaults.with_intercept(projection)
        text = f"Normal(mean={mean[0]:.6g}, sd={in_range(printed_sd[columns])}){place}, by default"
        blocks.append(GaussianBlock(label, np.array(columns), text, mean, sd[columns], True))
    has_intercept = defaults.intercept is not None and unstated[defaults.intercept]
    return blocks, projection if projection.nnz or has_intercept else None


def in_range(values: Floats) -> str:
    low, high = f"{values.min():.4g}", f"{values.max():.4g}"
    return low if low == high else f"{low} to {high}"
