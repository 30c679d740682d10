"""The priors against the data: one that is at odds with them, and one that decides the answer.

Both rest on power-scaling (Kallioinen, Paananen, Bürkner and Vehtari, 2023), by ArviZ: how far a
quantity's posterior moves when the prior, or the likelihood, is raised to a power near one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.common.arrays import Floats
from bayesreg.model_checks import fixes
from bayesreg.model_checks.findings import LEVEL, Finding, Fix, in_words, located
from bayesreg.model_checks.residuals import Residuals
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.parsing import term_label
from bayesreg.specification.priors import scales
from bayesreg.specification.priors.defaults import Defaults
from bayesreg.specification.priors.distributions import draw_scale
from bayesreg.specification.priors.resolved import FlatBlock, GaussianBlock
from bayesreg.specification.priors.simulate import log_prior

SENSITIVE = 0.05  # ArviZ's threshold.
DOMINANT = 1.25  # How many times the likelihood's sensitivity the prior's must be, to decide.

_POWERS = (0.99, 1.01)
_MOST_QUANTITIES = 40
_ALL_FLAT = "The priors are flat."


@dataclass(frozen=True, eq=False)
class PowerScaling:
    """The sensitivity of any quantity to one part of the posterior, given its log density (S,)."""

    log_density: Floats

    @cached_property
    def weights(self) -> list[Floats] | None:
        from arviz_stats.base import array_stats

        if len(self.log_density) < 100 or not np.ptp(self.log_density) > 0:
            return None
        centred = self.log_density - np.median(self.log_density)
        try:
            with np.errstate(all="ignore"):
                return [special.softmax(array_stats.power_scale_lw(centred, a)) for a in _POWERS]
        except ValueError:  # The largest weights are tied, so there is no tail to smooth.
            return [special.softmax((power - 1) * centred) for power in _POWERS]

    def of(self, values: Floats) -> float:
        from arviz_stats.base import array_stats

        if self.weights is None or not np.ptp(values) > 0:
            return 0.0
        as_one_chain = [each[None] for each in (values, *self.weights)]
        return float(array_stats.power_scale_sense(*as_one_chain, *_POWERS))


class _Surprise(NamedTuple):
    p: float
    name: str
    values: Floats | None  # Draws that must be sensitive to the prior, for it to matter.
    column: int | None = None


def prior_findings(residuals: Residuals) -> list[Finding]:
    terms = log_prior(residuals.priors, residuals.draws)
    # In a hierarchy only the top level is an assumption; the rest is learned.
    top = [x for name, x in terms.items() if not name.startswith(("w | ", "local("))]
    prior = PowerScaling(sum(top, np.zeros(len(residuals.draws["w"]))))
    if prior.weights is None:
        why = _ALL_FLAT if len(prior.log_density) >= 100 else "There are too few draws to tell."
        return [Finding(kind, False, why) for kind in ("prior_conflict", "prior_decides")]
    clash = conflict(residuals, prior)
    return [clash, decides(residuals, prior, clash)]


def conflict(residuals: Residuals, prior: PowerScaling) -> Finding:
    """A prior is at odds with the data if they surprise it, and if that changes the answer."""
    kinds = (_weight_surprises, _shrinkage_surprises, _scale_surprises)
    tests = sorted((test for kind in kinds for test in kind(residuals)), key=lambda test: test.p)
    numbers = {"p_value": min(tests[0].p * len(tests), 1) if tests else 1}
    surprising = [test for test in tests[:_MOST_QUANTITIES] if test.p * len(tests) < LEVEL]
    found = [
        test for test in surprising if test.values is None or prior.of(test.values) >= SENSITIVE
    ]
    if not found:
        message = "The data are of a kind that the priors expect."
        if surprising:
            message = f"The data surprise the prior on {surprising[0].name}, but outweigh it."
        return Finding("prior_conflict", False, message, numbers)
    first, names = found[0], tuple(test.name for test in found)
    message = (
        f"The prior on {in_words(names)} is at odds with the data, and pulls the answer away "
        "from them."
    )
    words = "Check the prior's units and size. To let the data speak, widen it."
    if first.column is not None:
        fix = _wider(residuals, words, first.column)
    elif first.name == "sigma":
        size = np.sqrt(np.mean(residuals.standard**2)) or 1
        fix = fixes.learn_noise(words, 3 * float(size * residuals.typical["sigma"][0]))
    else:
        fix = Fix(f"{words} Or leave it out, for the default.")
    return Finding("prior_conflict", True, message, numbers, names, fix=fix)


def _weight_surprises(residuals: Residuals) -> Iterator[_Surprise]:
    """Over data drawn from the prior, E[u | t] is normal, with variance Var u − Var[u | t]."""
    priors, posterior = residuals.priors, residuals.gaussian
    variances = np.sum(posterior.root**2, axis=0)
    for stated, block in zip(priors.blocks, posterior.priors.blocks, strict=True):
        if not (isinstance(stated, GaussianBlock) and isinstance(block, GaussianBlock)):
            continue
        before = block.root**2 if block.root.ndim == 1 else np.sum(block.root**2, axis=1)
        learned = np.maximum(before - variances[block.columns], 1e-12 * before)
        scores = (posterior.mean[block.columns] - block.mean) / np.sqrt(learned)
        for column, score in zip(block.columns.tolist(), scores, strict=True):
            p = float(2 * special.ndtr(-abs(score)))
            yield _Surprise(p, priors.names[column], residuals.draws["w"][:, column], column)


def _shrinkage_surprises(residuals: Residuals) -> Iterator[_Surprise]:
    """What a shrunk column could still explain. Under any true prior, noise explains more."""
    priors, columns = residuals.priors, residuals.gaussian.problem.summary.factor[1:, 1:-1]
    lengths = np.linalg.norm(columns, axis=0)
    left = residuals.rotated_errors(residuals.typical["w"])[0, 1:] @ columns
    for block in priors.blocks:
        if not isinstance(block, GaussianBlock | FlatBlock):
            for j in block.columns[lengths[block.columns] > 0].tolist():
                p = float(2 * special.ndtr(-abs(left[j]) / lengths[j]))
                yield _Surprise(p, priors.names[j], None, j)


def _scale_surprises(residuals: Residuals) -> Iterator[_Surprise]:
    """How far out in its prior each scale has been pushed."""
    priors = residuals.priors
    stated = {"sigma": priors.noise.baseline} | {
        block.scale.name: block.scale.prior for block in priors.learned
    }
    for name, prior in stated.items():
        if not isinstance(prior, scales.Known | scales.Flat | scales.Jeffreys):
            values = residuals.draws[name]
            before = draw_scale(prior, (20_000,), np.random.default_rng(0))
            low, high = np.quantile(values, [0.25, 0.75])
            tail = np.mean(before > low)
            if isinstance(prior, scales.GammaPrecision):  # The others are content near zero.
                tail = 2 * min(tail, np.mean(before < high))
            yield _Surprise(float(tail), name, values)


def _wider(residuals: Residuals, words: str, column: int) -> Fix:
    """Advise the default prior's breadth, which is wide for these rows."""
    priors, moments = residuals.priors, residuals.gaussian.problem.summary.moments
    defaults = Defaults(residuals.result.design.layout, moments)
    columns = next(block.columns for block in priors.blocks if column in block.columns)
    sds = defaults.weight_sd.copy()
    if defaults.intercept is not None:  # A stated intercept is at zero, far from the centre.
        sds[defaults.intercept] = abs(moments.mean[-1]) + sds @ np.abs(moments.mean[:-1])
    return fixes.widen_prior(residuals, words, column, float(sds[columns].max()))


def decides(residuals: Residuals, prior: PowerScaling, clash: Finding) -> Finding:
    """A prior decides a quantity that is sensitive to it, and clearly less so to the data."""
    likelihood = PowerScaling(residuals.total_log_likelihood)
    found, largest = [], 0.0
    for name, values, column in _quantities(residuals):
        largest = max(largest, to_prior := prior.of(values))
        if to_prior >= SENSITIVE and to_prior > DOMINANT * (to_data := likelihood.of(values)):
            found.append((to_data / to_prior, name, column, to_prior, to_data))
    if not found:
        message = "The data count for more than the priors."
        if clash.warns:
            message = "Beyond the conflict, no prior outweighs the data."
        return Finding("prior_decides", False, message, {"prior": largest})
    found.sort(key=lambda each: each[0])
    names, (_, _, _, to_prior, to_data) = tuple(each[1] for each in found), found[0]
    message = (
        f"The prior, more than the data, decides {in_words(names, 4)} (power-scaling "
        f"sensitivity {to_prior:.2f} to the prior, {to_data:.2f} to the data)."
    )
    fix = Fix("Report the prior with the result. Only more telling rows can change this.")
    stated = [c for _, _, c, _, _ in found if c is not None and not _is_default(residuals, c)]
    if stated:
        fix = _wider(
            residuals, "If the prior is real knowledge, keep it; else widen it.", stated[0]
        )
    numbers = {"prior": to_prior, "likelihood": to_data}
    return Finding("prior_decides", True, message, numbers, names, fix=fix)


def _is_default(residuals: Residuals, column: int) -> bool:
    blocks = residuals.priors.blocks
    return next(b for b in blocks if column in b.columns).description.endswith("by default")


def _quantities(residuals: Residuals) -> Iterator[tuple[str, Floats, int | None]]:
    """What a reader would quote: the weights that mean something alone, σ, and the curve.

    Each comes with a column whose prior bears on it, if there is one.
    """
    priors, draws, design = residuals.priors, residuals.draws, residuals.result.design
    posterior = residuals.gaussian
    shares = np.full(len(priors.names), -1.0)  # Of the prior's variance that is left.
    for stated, block in zip(priors.blocks, posterior.priors.blocks, strict=True):
        if isinstance(stated, GaussianBlock) and isinstance(block, GaussianBlock):
            before = block.root**2 if block.root.ndim == 1 else np.sum(block.root**2, axis=1)
            shares[block.columns] = np.sum(posterior.root[:, block.columns] ** 2, axis=0) / before
    alone = shares >= 0
    if isinstance(design, Design):
        for term in design.formula.terms:
            if any(design.shapes.get(factor.label) for factor in term):  # A basis.
                alone[list(design.layout.terms[term_label(term)])] = False
                alone[list(design.layout.terms.get("Intercept", ()))] = False
    for column in [j for j in np.argsort(-shares) if alone[j]][:_MOST_QUANTITIES]:
        yield priors.names[column], draws["w"][:, column], int(column)
    # A learned scale meets the data only through the weights, so it would always seem decided.
    if "sigma" in draws:
        yield "sigma", draws["sigma"], None
    if not alone.all():
        tightest = int(shares.argmax()) if shares.max() >= 0 else None
        middle = np.argsort(residuals.leverage)[len(residuals.rows) // 2 :][:1]
        name = f"the curve at a typical row ({located(residuals.rows.index[middle])})"
        yield name, draws["w"] @ residuals.rows.phi[middle[0]], tightest
