"""Warnings about priors that decide more than the user is likely to expect."""

import numpy as np
from scipy import special
from scipy.linalg import svd
from scipy.linalg.lapack import dtrtrs

from bayesreg.common.arrays import Floats, Integers
from bayesreg.errors import PriorWarning, listing, warn
from bayesreg.exact.posterior import Posterior
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula import expressions as tree
from bayesreg.specification.formula.parsing import spelled
from bayesreg.specification.priors.blocks import GaussianBlock
from bayesreg.specification.priors.scales import Known
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Layout

_FALSE_ALARMS = 1e-3  # If the coefficients were drawn from the default prior.
_LEAST_PULL = 0.5  # In standard errors.


def warn_of_overruling(posterior: Posterior, layout: Layout) -> None:
    """Warn where the rows put coefficients far outside a default prior, which pulls them back."""
    blocks = [b for b in posterior.resolved.blocks if isinstance(b, GaussianBlock) and b.default]
    if not blocks or not (reach := _reach_beyond_prior(posterior, layout.plain, blocks)).any():
        return
    owners = np.repeat(np.arange(len(blocks)), [len(block.columns) for block in blocks])
    names: list[str] = []
    for block in (blocks[k] for k in np.unique(owners[reach >= min(float(reach.max()), 1)])):
        whole = block.label in layout.terms
        names += [block.label] if whole else [layout.names[j] for j in block.columns]
    remedy = ", ".join(f"{name!r}: br.Flat()" for name in names)
    warn(
        f"The default prior on {listing(names)} overrules the data, which put a coefficient "
        f"{reach.max():.0f} prior standard deviations out. The estimates are pulled towards zero, "
        "and the noise looks larger than it is. This happens when the signal is a small "
        f"difference between large columns. Let the data decide with prior={{{remedy}}}, or state "
        "a Normal that is wide enough.",
        PriorWarning,
    )


def _reach_beyond_prior(
    posterior: Posterior, plain: Integers, blocks: list[GaussianBlock]
) -> Floats:
    """For each column of the blocks, how many prior sds of its least-squares estimate are lost.

    The other plain columns are left free. In the singular directions of these ones, scaled by the
    prior, the response's components are independent N(0, σ² + singular value²) under the prior.
    """
    resolved, summary = posterior.resolved, posterior.summary
    columns = np.searchsorted(plain, np.concatenate([block.columns for block in blocks]))
    nothing, baseline = np.zeros(len(columns)), resolved.noise.baseline
    if (freedom := summary.count - len(plain)) < 1:
        return nothing
    projection = None if resolved.projection is None else resolved.projection[plain][:, plain]
    rows, free = summary.projected(projection), np.setdiff1d(np.arange(len(plain)), columns)
    target = rows[:, -1] - rows[:, columns] @ np.concatenate([block.mean for block in blocks])
    scaled = rows[:, columns] * np.concatenate([block.root for block in blocks])
    factor = np.linalg.qr(np.column_stack([rows[:, free], scaled, target]), mode="r")
    matrix, target = factor[len(free) : -1, len(free) : -1], factor[len(free) : -1, -1]
    limit = -special.stdtrit(freedom, _FALSE_ALARMS / (2 * len(columns)))
    estimates, singular = dtrtrs(matrix, target)
    if not singular and np.abs(estimates).max() < limit / np.sqrt(len(columns)):
        return nothing  # As nearly always; no direction can then pass the limit.

    left, values, right = svd(matrix, lapack_driver="gesvd")
    components, residual_sd = left.T @ target, abs(factor[-1, -1]) / np.sqrt(freedom)
    sigma = baseline.sigma if isinstance(baseline, Known) else _typical_sigma(posterior)
    beyond = np.abs(components) > limit * np.hypot(residual_sd, values)
    pulled = np.abs(components) * sigma > _LEAST_PULL * (sigma**2 + values**2)
    overruled = beyond & pulled & (values > 1e-12 * values[0])
    return np.asarray(np.abs(components[overruled] / values[overruled] @ right[overruled]))


def _typical_sigma(posterior: Posterior) -> float:
    return float(posterior.hyperparameters["sigma"].quantiles([0.5])[0, 0])


def warn_of_pooling_towards_a_baseline(design: AnyDesign, resolved: ResolvedModel) -> None:
    """A learned scale on differences from one level shrinks all the others towards that level."""
    if not isinstance(design, Design) or not resolved.learned:
        return
    layout = design.layout
    learned = np.concatenate([block.columns for block in resolved.learned])
    for term in design.formula.terms:
        label = tree.term_label(term)
        columns = layout.terms[label]
        if label in layout.pooled or not len(columns) or not np.isin(columns, learned).all():
            continue
        categories = [factor for factor in term if factor.label in design.codings]
        treated = [f for f in categories if f"{f.label}[T." in layout.names[columns[-1]]]
        if not any(len(design.codings[factor.label].seen) > 2 for factor in treated):
            continue
        inputs = (f.arguments[0] if isinstance(f, tree.Categorical) else f for f in categories)
        groups = ":".join(map(spelled, inputs))
        effect = ":".join(spelled(factor) for factor in term if factor not in categories)
        bar = f"{effect} + (0 + {effect} || {groups})" if effect else f"(1 | {groups})"
        warn(
            f"{label} holds differences from the baseline level, so a learned scale pulls the "
            "other levels towards that one, and the terms below it describe the baseline rather "
            f"than the average. To treat the levels alike, write {bar} in its place, and take "
            "it out of prior=.",
            PriorWarning,
        )
