"""The declared PyMC model's log joint density at given points, and how far rounding could move it.

The density is in w, the unconstrained form x of the hyperparameters, and the logs of a horseshoe's
scales. Each free variable of the model is set from those, and the Jacobian is added here.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.compile.mode import Mode
from scipy.special import expit, gammaln, log_expit

from bayesreg.common.arrays import Floats
from bayesreg.mcmc.declaration import BeyondPymc
from bayesreg.mcmc.declaration.correlation import VISITS_FACTOR, partials_name
from bayesreg.mcmc.declaration.model import CUTPOINT_STEPS, declare, double_precision
from bayesreg.mcmc.declaration.priors import block_name, covariance_names, precision_name
from bayesreg.specification.likelihoods import Binomial, Ordinal
from bayesreg.specification.priors.blocks import CorrelatedBlock, Covariance, HorseshoeBlock, Lkj
from bayesreg.specification.priors.hyperparameters import (
    Hyperparameter,
    LagCoefficients,
    Multinormal,
    Scale,
    Share,
    Unknowns,
)
from bayesreg.specification.priors.scales import GammaPrecision, ScalePrior
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows

type Setting = tuple[str, Any, float]  # A free variable's name and value, and its log Jacobian.

INTERPRETED = Mode(linker="py", optimizer=None)  # A few evaluations repay no compiling.

ROUNDING = 8 * np.finfo(float).eps
_FLOOR = 1e-7  # For the decompositions. A prior that is 0.1% off moves the density by about 10⁻³.
_NUDGES = 2


def log_joint(
    resolved: ResolvedModel, rows: Rows, points: Unknowns, x: Floats
) -> tuple[Floats, Floats]:
    """The density at K draws whose hyperparameters are at x (K, d), and a tolerance for each."""
    with double_precision():
        model = remove_value_transforms(declare(resolved, rows))
        terms = model.logp(jacobian=False, sum=False)
        function = pytensor.function(model.value_vars, terms, INTERPRETED, on_unused_input="ignore")

    def evaluate(point: Mapping[str, Floats], at: Floats) -> tuple[float, float]:
        """The density, and the size of its terms."""
        settings = list(_settings(resolved, point, at))
        values = {name: np.asarray(value) for name, value, _ in settings}
        parts = function(*(values[rv.name] for rv in model.free_RVs))
        total = sum(part.sum() for part in parts) + sum(jacobian for *_, jacobian in settings)
        return total, sum(np.abs(part).sum() for part in parts)

    rng, found = np.random.default_rng(0), np.empty((2, len(x)))
    with np.errstate(all="ignore"):
        for k in range(len(x)):
            point = {name: values[k] for name, values in points.items()}
            density, size = evaluate(point, x[k])
            wobble = 0.0
            for _ in range(_NUDGES):
                w, at = (v * (1 + ROUNDING * rng.normal(size=len(v))) for v in (point["w"], x[k]))
                wobble = max(wobble, abs(evaluate(point | {"w": w}, at)[0] - density))
            found[:, k] = density, 8 * ROUNDING * size + rows_rounding(resolved, rows, point)
            found[1, k] += _FLOOR + 8 * wobble
    if (found[1] > 1).any() and isinstance(resolved.likelihood, Binomial | Ordinal):
        raise BeyondPymc("PyMC rounds the chance of some row's outcome to zero.")
    return found[0], found[1]


def rows_rounding(resolved: ResolvedModel, rows: Rows, point: Unknowns) -> float:
    """Each η is off by some δ, in noise sds, which moves the density by up to ‖slopes‖ ‖δ‖.

    A density may also be the difference of large logs of the Gamma function, and PyMC finds the
    chance of a failure, or of a rating, by subtraction.
    """
    given, response = resolved.observations(rows, point), rows.response
    t, counts = response.values, response.n_rows
    sizes = 2 * np.abs(given.eta) + abs(rows.phi) @ np.abs(point["w"])
    blur = ROUNDING * sizes / given.scale
    step = np.maximum(blur, 1e-6)
    moved = replace(given, eta=given.eta + step * given.scale)
    slopes = np.abs(moved.log_probability(response) - given.log_probability(response)) / step + blur
    largest = 2 + resolved.likelihood.discrete * (t + given.trials)
    terms = gammaln(largest + sum(resolved.likelihood.parameters_in(point).values()))
    if isinstance(resolved.likelihood, Binomial):
        failure = replace(given, trials=1.0).log_likelihood(0 * t)
        terms += (given.trials - t) * np.exp(np.minimum(-failure, 100))
    elif resolved.cutpoints:
        terms += np.exp(np.minimum(-given.log_likelihood(t), 100))
    return float(np.linalg.norm(counts * slopes) * np.linalg.norm(blur) + ROUNDING * counts @ terms)


def _settings(resolved: ResolvedModel, point: Unknowns, x: Floats) -> Iterator[Setting]:
    u = resolved.u_from(point["w"])
    for block in resolved.blocks:
        values = u[block.columns]
        if isinstance(block, CorrelatedBlock):
            to_effects = block.covariance.to_effects
            values = values.reshape(-1, len(to_effects)) @ np.linalg.inv(to_effects).T
        yield block_name(resolved, block), values, 0.0
        if isinstance(block, HorseshoeBlock):
            overall, slab, local = block.names
            yield _scale(slab, block.slab_prior, np.log(point[slab]))
            yield from ((name, point[name], np.log(point[name]).sum()) for name in (overall, local))
    for part in resolved.theta.parts:
        yield from _hyperparameter(part, x[resolved.theta.place(part)])


def _hyperparameter(part: Hyperparameter, x: Floats) -> Iterator[Setting]:
    match part:
        case Scale():
            yield _scale(part.name, part.prior, x[0])
        case Covariance():
            sd_names, factor_name = covariance_names(part)
            yield from map(_scale, sd_names, part.sd_priors, x)
            yield factor_name, *_correlation_factor(part, x[len(sd_names) :])
        case Lkj():
            yield VISITS_FACTOR, *_correlation_factor(part, x)
        case LagCoefficients():
            log_jacobian = np.sum(np.log(2) + log_expit(2 * x) + log_expit(-2 * x))
            yield partials_name(part), expit(2 * x), log_jacobian
        case Share():
            yield part.name, expit(x[0]), log_expit(x[0]) + log_expit(-x[0])
        case Multinormal():
            name = CUTPOINT_STEPS if part.name == "cutpoints" else part.name
            yield name, part.mean + part.root @ x, np.log(np.diag(part.root)).sum()


def _correlation_factor(part: Lkj, x: Floats) -> tuple[Floats, float]:
    factor, log_jacobian = np.eye(len(part.effects)), 0.0
    for (i, j), entry in zip(part.pairs, x, strict=True):
        log_jacobian += np.log(factor[j, j] / np.cosh(entry) ** 2)
        factor[j, i], factor[j, j] = factor[j, j] * np.array([np.sinh(entry), 1]) / np.cosh(entry)
    return factor, log_jacobian


def _scale(name: str, prior: ScalePrior, log_scale: Any) -> Setting:
    if isinstance(prior, GammaPrecision):
        return precision_name(name), np.exp(-2 * log_scale), np.log(2) - 2 * log_scale
    return name, np.exp(log_scale), log_scale
