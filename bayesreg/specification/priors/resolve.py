"""From the priors that a user stated to the priors in force."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import comb
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from bayesreg.common.arrays import Flags, Floats, Integers
from bayesreg.errors import BayesregError, listing, suggestion, warn
from bayesreg.specification.formula.parsing import Formula
from bayesreg.specification.priors.blocks import (
    CorrelatedBlock,
    Covariance,
    FlatBlock,
    GaussianBlock,
    HorseshoeBlock,
    LaplaceBlock,
    LearnedBlock,
    PriorBlock,
    RelatedBlock,
)
from bayesreg.specification.priors.coefficients import (
    Correlated,
    GaussianPrior,
    Horseshoe,
    Laplace,
    Normal,
    Related,
    ScaledNormal,
    StatedPrior,
    WeightPrior,
)
from bayesreg.specification.priors.defaults import Defaults, zellner
from bayesreg.specification.priors.hyperparameters import Scale, variable_name
from bayesreg.specification.priors.scales import Exponential, Flat, ScalePrior
from bayesreg.specification.rows import GroupTerm, Layout


def resolve_coefficients(
    stated: StatedPrior, defaults: Defaults
) -> tuple[tuple[PriorBlock, ...], csr_array | None]:
    """Give every column its stated prior, or else the default one: the blocks, and P."""
    layout, bars = defaults.layout, _bars(defaults.layout)
    named = _by_name(layout, stated) if isinstance(stated, Mapping) else {}
    blocks = list(_named_blocks({k: x for k, x in named.items() if k not in bars}, defaults))
    if not isinstance(stated, Mapping | None) and (columns := _whole(layout, stated)).size:
        blocks.append(_block("w", columns, stated, defaults))
    for label, term in bars.items():
        if term.effects and term.levels:
            blocks += _bar_blocks(term, named.get(label, Correlated()), defaults)
    blocks += _default_scales(~_covered(layout, blocks), defaults)
    gaussians, projection = _default_gaussians(blocks, defaults)
    return tuple(sorted([*blocks, *gaussians], key=lambda block: block.columns[0])), projection


def certain_hyperparameters(layout: Layout, prior: StatedPrior) -> Iterator[str]:
    """For each hyperparameter that the columns will have whatever the rows are, its term."""
    stated = set(map(spelling, prior)) if isinstance(prior, Mapping) else set()
    for term in layout.pooled if isinstance(prior, Mapping | None) else ():
        yield from () if spelling(term) in stated else [term] * len(_scales(layout, term))
    for group in _bars(layout).values():
        if group.correlated:
            yield from [group.label] * comb(len(group.effects) + 1, 2)


def with_related_levels(formula: Formula, prior: StatedPrior) -> Formula:
    """The formula, told that a related term has its matrix's levels, whichever have rows."""
    listed, bars = dict[str, tuple[str, ...]](), {spelling(x.label): x for x in formula.bars}
    for key, each in prior.items() if isinstance(prior, Mapping) else ():
        if isinstance(each, Related) and (bar := bars.get(spelling(key))):
            earlier = listed.setdefault(bar.grouping.label, each.levels)
            if set(earlier) != set(each.levels):
                raise BayesregError(f"Give the two matrices for {bar.factor} the same levels.")
    return replace(formula, listed_levels=listed)


def spelling(name: object) -> str:
    """(1 + x | g) and (x|g) are one name, and so are group(g) and (1 | g)."""
    compact = re.sub(r"^\(1\+", "(", re.sub(r"[\s`]", "", str(name)))
    return re.sub(r"^(group\(|\(1\|\|)", "(1|", compact)


def _bars(layout: Layout) -> dict[str, GroupTerm]:
    """The group terms that were written with a bar. Their columns come after all the others."""
    return {term.label: term for term in layout.groups if term.label not in layout.pooled}


def _before_bars(layout: Layout) -> Integers:
    return np.arange(min((x.start for x in _bars(layout).values()), default=len(layout.names)))


def _whole(layout: Layout, prior: WeightPrior) -> Integers:
    """The columns that a single prior covers."""
    columns = _before_bars(layout)
    if isinstance(prior, ScaledNormal) and (bars := _bars(layout)):
        raise BayesregError(
            f"ScaledNormal must cover all the coefficients, but {next(iter(bars))} has a prior of "
            "its own. Use Normal, with the sd in the response's units."
        )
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
    return columns


def _by_name(layout: Layout, priors: Mapping[str, WeightPrior]) -> dict[str, WeightPrior]:
    """The priors, under the layout's own names for their terms and columns."""
    bars, chosen = _bars(layout), dict[str, WeightPrior]()
    valid = dict.fromkeys([*layout.terms, *(layout.names[j] for j in _before_bars(layout))])
    spelled = {spelling(name): name for name in valid}
    for key, prior in priors.items():
        name = key if key in valid else spelled.get(spelling(key))
        has_bar = bars and re.match(r"\(.*\|", spelling(key))
        if name not in bars and (has_bar or isinstance(prior, Correlated | Related)):
            known = f"Here they are {listing(bars)}." if bars else ""
            raise BayesregError(
                f"{key!r} is not a term with a bar, so it cannot have the prior {prior!r}. "
                f"{known or 'This formula has none: write one as (x | g).'}"
            )
        if name is None:
            advice = " The prior on sigma is noise=." if key == "sigma" else ""
            raise BayesregError(
                f"There is a prior for {key!r}, but the model has no such term or column."
                f"{advice or suggestion(str(key), valid)} The valid names are {listing(valid, 30)}."
            )
        if name in chosen:
            raise BayesregError(f"There are two priors for {name!r}. Keep one.")
        chosen[name] = prior
    return chosen


def _named_blocks(named: Mapping[str, WeightPrior], defaults: Defaults) -> Iterator[PriorBlock]:
    layout = defaults.layout
    # A column's own prior takes precedence over its term's.
    singled = {layout.names.index(name): name for name in named if name not in layout.terms}
    yield from (_block(name, np.array([j]), named[name], defaults) for j, name in singled.items())
    for term, prior in named.items():
        scales = _scales(layout, term) if getattr(prior, "learned", None) else {}
        for label, members in (scales or {term: layout.terms.get(term, ())}).items():
            if columns := [j for j in members if j not in singled]:
                yield _block(label, np.array(columns), prior, defaults)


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
            scales = defaults.response.spread / defaults.column_spreads[columns]
            return LaplaceBlock(label, columns, "Laplace(scale=sd(t)/sd(column))", scales)
        case Laplace():
            return LaplaceBlock(label, columns, repr(prior), np.full(size, prior.scale))
        case Horseshoe(expected_nonzero=expected):
            if expected >= size:
                raise BayesregError(
                    f"{prior!r} covers {size} columns, so expected_nonzero must be below {size}."
                )
            sparsity = expected / (size - expected) / defaults.moments.total_weight**0.5
            slab_scale = prior.slab_scale or defaults.breadth
            description = repr(Horseshoe(expected, slab_scale=slab_scale))
            spread = defaults.column_spreads[columns]
            return HorseshoeBlock(label, columns, description, spread, sparsity, slab_scale)
    assert isinstance(prior, GaussianPrior)
    if not prior.learned:
        return gaussian_block(label, columns, prior)
    mean, scale = _per_column(prior.mean, "mean", label, size), _sd_of(label, prior.learned)
    centre = f"{mean[0]:g}" if np.ptp(mean) == 0 else "as given"
    description = f"{type(prior).__name__}(mean={centre}, sd={scale.name})"
    return LearnedBlock(label, columns, description, mean, scale)


def _sd_of(label: str, prior: ScalePrior, default: bool = False) -> Scale:
    return Scale(variable_name(f"sd({label})"), prior, default)


def gaussian_block(label: str, columns: Integers, prior: GaussianPrior) -> GaussianBlock:
    given = "sd" if prior.sd else "cov" if prior.cov else "precision"
    root = _per_column(prior.root, given, label, len(columns))
    mean = _per_column(prior.mean, "mean", label, len(columns))
    return GaussianBlock(label, columns, repr(prior), mean, root)


def _per_column(value: Any, what: str, label: str, size: int) -> Floats:
    array = np.array(value, dtype=float)
    if array.ndim and len(array) != size:
        raise BayesregError(
            f"The prior on {label!r} has a {what} of length {len(array)}, but it covers {size} "
            "columns. Give one entry for each column (the intercept is one), or a single number."
        )
    return array if array.ndim else np.full(size, array)


def _bar_blocks(term: GroupTerm, prior: WeightPrior, defaults: Defaults) -> Iterator[PriorBlock]:
    """Each level's effects are N(0, Σ), and Σ is learned unless its sds are stated as numbers."""
    if term.correlated and not isinstance(prior, Correlated):
        independent = " || ".join(term.label.rsplit(" | ", 1))
        raise BayesregError(
            f"The effects of {term.label} are correlated, so its prior is like "
            f"Correlated(sd=HalfNormal(1)), not {prior!r}. For independent effects, write "
            f"{independent} in the formula and in prior=."
        )
    root = prior.root(term.levels) if isinstance(prior, Related) else None
    to_effects: Floats = np.eye(len(term.effects))
    if default := not (sds := _stated_sds(term, prior)):
        sds, to_effects = _default_sds(term, defaults, root)
    if term.correlated and isinstance(prior, Correlated):
        covariance = Covariance(term.factor, term.effects, sds, prior.eta, to_effects, default)
        description = f"Normal(mean=0) for each {term.factor}, with a learned covariance"
        yield CorrelatedBlock(term.label, term.columns.ravel(), description, covariance)
        return
    mean = np.zeros(len(term.levels))
    for effect, columns, sd in zip(term.effects, term.columns.T, sds, strict=True):
        label = term.label if len(sds) == 1 else f"{effect} in {term.label}"
        scale = _sd_of(f"{effect} | {term.factor}", sd, default)
        size = scale.name if isinstance(sd, ScalePrior) else f"{sd:.6g}"
        text = prior.described(size) if isinstance(prior, Related) else f"Normal(mean=0, sd={size})"
        if not isinstance(sd, ScalePrior):
            known = np.full(len(mean), sd) if root is None else sd * root
            yield GaussianBlock(label, columns, text, mean, known)
        elif root is None:
            yield LearnedBlock(label, columns, text, mean, scale)
        else:
            yield RelatedBlock(label, columns, text, mean, scale, root)


def _stated_sds(term: GroupTerm, prior: WeightPrior) -> tuple[Any, ...]:
    """A number or a scale prior for each effect; none if they are left to the default."""
    if isinstance(prior, Correlated | Related):
        stated: Any = prior.sd
    elif (
        isinstance(prior, Normal)
        and not np.any(prior.mean)
        and (prior.learned or prior.root.ndim < 2)
    ):
        stated = prior.learned or prior.root.tolist()
    else:
        raise BayesregError(
            f"The effects of {term.label} vary independently about zero, so its prior is like "
            f"Normal(sd=HalfNormal(1)) or Normal(sd=2), not {prior!r}. A mean that the levels "
            "share is an ordinary term of the formula."
        )
    if not isinstance(stated, tuple | list):
        return () if stated is None else (stated,) * len(term.effects)
    if len(stated) != len(term.effects):
        raise BayesregError(
            f"The prior on {term.label} lists {len(stated)} spreads, but its effects are "
            f"{listing(term.effects)}. Give one for each, in that order, or a single one."
        )
    return tuple(stated)


def _default_sds(
    term: GroupTerm, defaults: Defaults, root: Floats | None
) -> tuple[tuple[ScalePrior, ...], Floats]:
    """A prior for each sd, and the matrix that leads from orthogonal effects to the user's.

    Each sd may be as large as Zellner's prior would let that effect be, beside all the others that
    the same levels have. Correlated effects are stated as orthogonal ones, so that moving the
    origin of x leaves (x | g) the same model. Otherwise the origin is part of the model.
    """
    moments, factors = defaults.moments, set(term.factor.split(":"))
    same = [g for g in defaults.rows.groups if set(g.term.factor.split(":")) == factors]
    same.sort(key=lambda group: group.term.label == term.label)
    values = moments.scaled(np.hstack([group.values for group in same]))
    given, coding = values.shape[1] - len(term.effects), np.eye(len(term.effects))
    total = values[:, given:].sum(axis=1)
    if term.correlated and term.effects[0] != "Intercept" and abs(total @ total - 1) < 1e-9:
        # (0 + c | g) is stated as (c | g), or LKJ would shrink the part that its effects share.
        values[:, given], coding[:, 0] = total, 1
    spreads = np.linalg.norm(values, axis=0)
    rounding = moments.rounding(spreads, spreads)
    to_effects, sds = zellner(values, np.where(spreads > 0, spreads, 1.0), rounding, given)
    scales = defaults.breadth * (sds if term.correlated else np.hypot.reduce(to_effects * sds, 1))
    if root is not None:  # What related levels share is the intercept's, so it needs no room here.
        seen = root[np.unique(same[-1].codes[same[-1].values.any(axis=1)])]
        scales /= np.sqrt(seen.var(axis=0).sum()) if len(seen) > 1 else np.linalg.norm(root[-1])
    return tuple(Exponential(scale=scale) for scale in scales), coding @ to_effects


def _covered(layout: Layout, blocks: Iterable[PriorBlock]) -> Flags:
    covered = np.zeros(len(layout.names), dtype=bool)
    for block in blocks:
        covered[block.columns] = True
    return covered


def _default_scales(unstated: Flags, defaults: Defaults) -> Iterator[PriorBlock]:
    for term in defaults.layout.pooled:
        for label, together in _scales(defaults.layout, term).items():
            if pooled := [j for j in together if unstated[j]]:
                prior = Exponential(scale=defaults.breadth * _wiggle_factor(term, defaults))
                scale, mean = _sd_of(label, prior, default=True), np.zeros(len(pooled))
                description = f"Normal(mean=0, sd={scale.name})"
                yield LearnedBlock(label, np.array(pooled), description, mean, scale)


def _wiggle_factor(term: str, defaults: Defaults) -> float:
    """What the default scale of a smooth is multiplied by."""
    if not (layout := defaults.layout).curves.get(term):
        return 1.0
    curve = layout.curves[term][0]
    # Wiggles twice as fine have a quarter of the height, and must still be able to fit the rows.
    factor = curve.fineness**2
    if curve.multiplied:  # The wiggles alone have a size of one, so this is the typical size of z.
        held, moments = np.searchsorted(layout.fixed_columns, curve.penalised), defaults.moments
        factor /= float(np.linalg.norm([moments.mean[held], moments.sd[held]])) or 1.0
    return factor


def _default_gaussians(
    others: Sequence[PriorBlock], defaults: Defaults
) -> tuple[list[GaussianBlock], csr_array | None]:
    """The blocks, term by term, for the columns that the `others` leave; and the projection P."""
    layout = defaults.layout
    if not (unstated := ~_covered(layout, others)).any():
        return [], None
    fixed = [block for block in others if isinstance(block, GaussianBlock | FlatBlock)]
    sd, projection = defaults.unit_prior(unstated, shrunk=~unstated & ~_covered(layout, fixed))
    sd *= defaults.breadth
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
