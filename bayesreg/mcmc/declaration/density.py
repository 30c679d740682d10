"""The declared PyMC model's log joint density at given points, and how far rounding could move it.

The density is in w, the unconstrained form x of the hyperparameters, and the logs of a horseshoe's
scales. Each free variable of the model is set from those, and the Jacobian is added here.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.compile.mode import Mode
from scipy.special import expit, gammaln, log_expit

from bayesreg.common.arrays import Floats
from bayesreg.mcmc.declaration import BeyondPymc
from bayesreg.mcmc.declaration.model import declare, double_precision
from bayesreg.specification.likelihoods import Binomial, Ordinal
from bayesreg.specification.priors.blocks import CorrelatedBlock, HorseshoeBlock, Lkj
from bayesreg.specification.priors.hyperparameters import (
    Hyperparameter,
    Multinormal,
    Share,
    Unknowns,
)
from bayesreg.specification.priors.scales import GammaPrecision, ScalePrior
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows

type Setting = tuple[Any, float]  # A free variable's value, and its log Jacobian.

INTERPRETED = Mode(linker="py", optimizer=None)  # A few evaluations repay no compiling.

ROUNDING = 8 * np.finfo(float).eps
_FLOOR = 1e-7  # For the decompositions. A prior that is 0.1% off moves the density by about 10⁻³.
_NUDGES = 2


def log_joint(
    resolved: ResolvedModel, rows: Rows, points: Unknowns, x: Floats
) -> tuple[Floats, Floats]:
    """The density at K draws whose hyperparameters are at x (K, d), and a tolerance for each."""
    with double_precision():
        model = remove_value_transforms(declared := declare(resolved, rows))
        inputs = [model.rvs_to_values[model[rv.name]] for rv in declared.free_RVs]
        terms = model.logp(jacobian=False, sum=False)
        function = pytensor.function(inputs, terms, INTERPRETED, on_unused_input="ignore")

    def evaluate(point: dict[str, Floats], at: Floats) -> tuple[float, float]:
        """The density, and the size of its terms."""
        values, jacobians = zip(*_settings(resolved, point, at), strict=True)
        parts = function(*map(np.asarray, values))
        return sum(map(np.sum, [*parts, *jacobians])), sum(np.abs(part).sum() for part in parts)

    rng, (densities, tolerances) = np.random.default_rng(0), np.empty((2, len(x)))
    with np.errstate(all="ignore"):
        for k in range(len(x)):
            point = {name: values[k] for name, values in points.items()}
            (densities[k], size), wobble = evaluate(point, x[k]), 0.0
            for _ in range(_NUDGES):
                w, at = (v * (1 + ROUNDING * rng.normal(size=len(v))) for v in (point["w"], x[k]))
                wobble = max(wobble, abs(evaluate(point | {"w": w}, at)[0] - densities[k]))
            of_rows = rows_rounding(resolved, rows, point)
            tolerances[k] = _FLOOR + 8 * wobble + 8 * ROUNDING * size + of_rows
    if (tolerances > 1).any() and isinstance(resolved.likelihood, Binomial | Ordinal):
        raise BeyondPymc("PyMC rounds the chance of some row's outcome to zero.")
    return densities, tolerances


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
    """Of each free variable, in the order of the declaration."""

    def of(*parts: Hyperparameter) -> Iterator[Setting]:
        for part in parts:
            yield from _hyperparameter(part, x[resolved.theta.place(part)])

    u = resolved.u_from(point["w"])
    yield from of(*filter(None, [resolved.noise.sigma]))
    for block in resolved.blocks:
        yield from of(*block.hyperparameters)
        values = u[block.columns]
        if isinstance(block, CorrelatedBlock):
            to_effects = block.covariance.to_effects
            values = values.reshape(-1, len(to_effects)) @ np.linalg.inv(to_effects).T
        elif isinstance(block, HorseshoeBlock):
            logs = (np.log(point[name]) for name in block.names)
            yield from map(_scale, (None, block.slab_prior, None), logs)
        yield values, 0.0
    yield from of(*resolved.noise.shape_parameters, *resolved.likelihood_parts)


def _hyperparameter(part: Hyperparameter, x: Floats) -> Iterator[Setting]:
    """Its scales come first. The rest is one variable."""
    yield from map(_scale, part.scale_priors, x)
    rest = x[len(part.scale_priors) :]
    if isinstance(part, Multinormal):
        yield part.mean + part.root @ rest, np.log(np.diag(part.root)).sum()
    elif isinstance(part, Lkj):
        factor, log_jacobian = np.eye(len(part.effects)), 0.0
        for (i, j), angle in zip(part.pairs, rest, strict=True):
            log_jacobian += np.log(factor[j, j] / np.cosh(angle) ** 2)
            factor[j, [i, j]] = factor[j, j] * np.array([np.sinh(angle), 1]) / np.cosh(angle)
        yield factor, log_jacobian
    elif len(rest):  # Shares, with Beta priors.
        logits = part.stretch * (rest[0] if isinstance(part, Share) else rest)
        yield expit(logits), np.sum(np.log(part.stretch) + log_expit(logits) + log_expit(-logits))


def _scale(prior: ScalePrior | None, log_scale: Any) -> Setting:
    if isinstance(prior, GammaPrecision):
        return np.exp(-2 * log_scale), np.log(2) - 2 * log_scale
    return np.exp(log_scale), np.sum(log_scale)
