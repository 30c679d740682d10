"""The priors of terms with a bar. Each level's effects b are N(0, Σ), and Σ is learned."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError, listing
from bayesreg.specification.formula.parsing import Formula
from bayesreg.specification.priors.blocks import (
    CorrelatedBlock,
    GaussianBlock,
    LearnedBlock,
    PriorBlock,
    RelatedBlock,
)
from bayesreg.specification.priors.coefficients import (
    Correlated,
    Normal,
    ScaledNormal,
    StatedPrior,
    WeightPrior,
)
from bayesreg.specification.priors.covariances import Covariance
from bayesreg.specification.priors.defaults import BREADTH, Defaults, Zellner
from bayesreg.specification.priors.hyperparameters import Scale, variable_name
from bayesreg.specification.priors.related import Related
from bayesreg.specification.priors.scales import Exponential, ScalePrior
from bayesreg.specification.rows import GroupTerm, Layout


def bar_terms(layout: Layout) -> list[GroupTerm]:
    """The group terms that were written with a bar. Their columns come after all the others."""
    return [term for term in layout.groups if term.label not in layout.pooled]


def without_bars(layout: Layout, prior: StatedPrior) -> tuple[Layout, StatedPrior]:
    """The other columns, and what was stated for them."""
    bars = bar_terms(layout)
    if isinstance(prior, Mapping):
        labels = {spelling(term.label) for term in bars}
        prior = {key: each for key, each in prior.items() if spelling(key) not in labels}
        for key, each in prior.items():
            if isinstance(each, Correlated | Related) or (
                bars and re.match(r"\(.*\|", spelling(key))
            ):
                known = f"Here they are {listing(t.label for t in bars)}." if bars else ""
                raise BayesregError(
                    f"{key!r} is not a term with a bar, so it cannot have the prior {each!r}. "
                    f"{known or 'This formula has none: write one as (x | g).'}"
                )
    if not bars:
        return layout, prior
    if isinstance(prior, ScaledNormal):
        raise BayesregError(
            f"ScaledNormal must cover all the coefficients, but {bars[0].label} has a prior of "
            "its own. Use Normal, with the sd in the response's units."
        )
    start = bars[0].start
    names = {term.label for term in bars}
    terms = {label: columns for label, columns in layout.terms.items() if label not in names}
    groups = tuple(term for term in layout.groups if term.label not in names)
    return replace(layout, names=layout.names[:start], terms=terms, groups=groups), prior


def bar_blocks(layout: Layout, prior: StatedPrior, defaults: Defaults) -> list[PriorBlock]:
    """The prior on each term with a bar: the one stated under its name, or else the default."""
    named = prior if isinstance(prior, Mapping) else {}
    blocks = []
    for term in bar_terms(layout):
        stated = [each for key, each in named.items() if spelling(key) == spelling(term.label)]
        if len(stated) > 1:
            raise BayesregError(f"There are two priors for {term.label!r}. Keep one.")
        blocks += _blocks(term, stated[0] if stated else Correlated(), defaults)
    return blocks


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


def _blocks(term: GroupTerm, prior: WeightPrior, defaults: Defaults) -> list[PriorBlock]:
    if not (term.effects and term.levels):
        return []
    if term.correlated and not isinstance(prior, Correlated):
        independent = " || ".join(term.label.rsplit(" | ", 1))
        raise BayesregError(
            f"The effects of {term.label} are correlated, so its prior is like "
            f"Correlated(sd=HalfNormal(1)), not {prior!r}. For independent effects, write "
            f"{independent} in the formula and in prior=."
        )
    root = prior.root(term.levels) if isinstance(prior, Related) else None
    if default := (stated := _stated_sd(term, prior)) is None:
        sds, to_effects = _default_sds(term, defaults, root)
    else:
        sds, to_effects = _for_each_effect(stated, term), np.eye(len(term.effects))
    if term.correlated and isinstance(prior, Correlated):
        covariance = Covariance(term.factor, term.effects, sds, prior.eta, to_effects, default)
        description = f"Normal(mean=0) for each {term.factor}, with a learned covariance"
        return [CorrelatedBlock(term.label, term.columns.ravel(), description, covariance)]

    blocks, mean = list[PriorBlock](), np.zeros(len(term.levels))
    for effect, columns, sd in zip(term.effects, term.columns.T, sds, strict=True):
        label = term.label if len(sds) == 1 else f"{effect} in {term.label}"
        scale = Scale(variable_name(f"sd({effect} | {term.factor})"), sd, default)
        size = scale.name if isinstance(sd, ScalePrior) else f"{sd:.6g}"
        text = prior.described(size) if isinstance(prior, Related) else f"Normal(mean=0, sd={size})"
        if not isinstance(sd, ScalePrior):
            known = np.full(len(mean), sd) if root is None else sd * root
            blocks.append(GaussianBlock(label, columns, text, mean, known))
        elif root is None:
            blocks.append(LearnedBlock(label, columns, text, mean, scale))
        else:
            blocks.append(RelatedBlock(label, columns, text, mean, scale, root))
    return blocks


def _stated_sd(term: GroupTerm, prior: WeightPrior) -> Any:
    """A number or a scale prior, or one for each effect; None if it is left to the default."""
    if isinstance(prior, Correlated | Related):
        return prior.sd
    if isinstance(prior, Normal) and not np.any(prior.mean):
        if prior.learned:
            return prior.learned
        power = 1.0 if prior.sd else 0.5 if prior.cov else -0.5
        if (sd := np.power(prior.sd or prior.cov or prior.precision, power)).ndim < 2:
            return tuple(sd) if sd.ndim else sd
    raise BayesregError(
        f"The effects of {term.label} vary independently about zero, so its prior is like "
        f"Normal(sd=HalfNormal(1)) or Normal(sd=2), not {prior!r}. A mean that the levels "
        "share is an ordinary term of the formula."
    )


def _for_each_effect[T](stated: T | tuple[T, ...], term: GroupTerm) -> tuple[T, ...]:
    each = stated if isinstance(stated, tuple) else (stated,) * len(term.effects)
    if len(each) != len(term.effects):
        raise BayesregError(
            f"The prior on {term.label} lists {len(each)} spreads, but its effects are "
            f"{listing(term.effects)}. Give one for each, in that order, or a single one."
        )
    return each


def _default_sds(
    term: GroupTerm, defaults: Defaults, root: Floats | None
) -> tuple[tuple[ScalePrior, ...], Floats]:
    """A prior for each sd, and the matrix that leads from orthogonal effects to the user's.

    Each sd may be as large as Zellner's prior would let that effect be, beside all the others that
    the same levels have. Correlated effects are stated as orthogonal ones, so that moving the
    origin of x leaves (x | g) the same model. Otherwise the origin is part of the model.
    """
    moments = defaults.moments
    same = [g for g in defaults.rows.groups if _factors(g.term) == _factors(term)]
    same.sort(key=lambda group: group.term.label == term.label)
    values = moments.scaled(np.hstack([group.values for group in same]))
    spreads = np.linalg.norm(values, axis=0)
    given, rounding = len(spreads) - len(term.effects), moments.rounding(spreads, spreads)
    prior = Zellner.of(values, np.where(spreads > 0, spreads, 1.0), rounding, given)
    sds = prior.sd if term.correlated else prior.marginal_sd
    scales = BREADTH * defaults.response.spread * sds
    if root is not None:  # What related levels share is the intercept's, so it needs no room here.
        seen = root[np.unique(same[-1].codes[same[-1].values.any(axis=1)])]
        scales /= np.sqrt(seen.var(axis=0).sum()) if len(seen) > 1 else np.linalg.norm(root[-1])
    return tuple(Exponential(scale=scale) for scale in scales), prior.to_coefficients


def _factors(term: GroupTerm) -> set[str]:
    return set(term.factor.split(":"))
