"""A PyMC model's log joint density at given points: the declared model's, or someone else's.

The density is in w, the unconstrained form x of the hyperparameters, and the logs of a horseshoe's
scales. Each free variable of the model is set from those, and the Jacobian is added here.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.utils import ParameterValueError
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.compile.mode import Mode
from pytensor.graph.traversal import ancestors
from scipy.linalg import lu_factor, lu_solve
from scipy.special import expit, gammaln, log_expit

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError
from bayesreg.mcmc.coordinates.theta import ThetaLayout
from bayesreg.mcmc.declaration.model import declare, double_precision
from bayesreg.mcmc.identity import ROUNDING, BeyondPymc, nudged
from bayesreg.specification.likelihoods import Binomial, Ordinal
from bayesreg.specification.priors.blocks import CorrelatedBlock, Covariance, HorseshoeBlock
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
type Entry = tuple[str, int]  # A variable, and a position in it.

INTERPRETED = Mode(linker="py", optimizer=None)  # A few evaluations repay no compiling.


def log_joint(
    resolved: ResolvedModel, rows: Rows, points: Unknowns, x: Floats
) -> tuple[Floats, Floats]:
    """The density at K draws whose hyperparameters are at x (K, d), and a tolerance for each."""
    with double_precision():
        model = remove_value_transforms(declared := declare(resolved, rows))
        inputs = [model.rvs_to_values[model[rv.name]] for rv in declared.free_RVs]
        terms = model.logp(jacobian=False, sum=False)
        function = pytensor.function(inputs, terms, INTERPRETED, on_unused_input="ignore")

    each = [{name: values[k] for name, values in points.items()} for k in range(len(x))]
    sizes = np.empty(len(x))  # Of each density's terms.

    def density(w: Floats, x: Floats) -> Floats:
        totals = np.empty(len(x))
        for k, point in enumerate(each):
            values, jacobians = zip(*_settings(resolved, point | {"w": w[k]}, x[k]), strict=True)
            parts = np.concatenate([*map(np.ravel, function(*map(np.asarray, values)))])
            totals[k], sizes[k] = parts.sum() + sum(jacobians), np.abs(parts).sum()
        return totals

    with np.errstate(all="ignore"):
        try:
            densities, tolerances = nudged(density, points["w"], x)
        except ParameterValueError as error:  # As where a covariance rounds to a singular one.
            raise BeyondPymc("PyMC cannot compute its density at some of the points.") from error
        tolerances += 8 * ROUNDING * sizes + [_rows_rounding(resolved, rows, at) for at in each]
        tolerances += ThetaLayout(resolved).prior_rounding
    if (tolerances > 1).any() and isinstance(resolved.likelihood, Binomial | Ordinal):
        raise BeyondPymc("PyMC rounds the chance of some row's outcome to zero.")
    return densities, tolerances


def _rows_rounding(resolved: ResolvedModel, rows: Rows, point: Unknowns) -> float:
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
            yield from _hyperparameter(part, x[resolved.theta.places[part]])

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
    elif isinstance(part, Covariance):
        factor = part.triangle(rest)
        left = [np.linalg.norm(factor[j, i:]) for i, j in part.pairs]
        yield factor, np.log(left / np.cosh(rest) ** 2).sum()
    elif len(rest):  # Shares, with Beta priors.
        logits = part.stretch * (rest[0] if isinstance(part, Share) else rest)
        yield expit(logits), np.sum(np.log(part.stretch) + log_expit(logits) + log_expit(-logits))


def _scale(prior: ScalePrior | None, log_scale: Any) -> Setting:
    if isinstance(prior, GammaPrecision):
        return np.exp(-2 * log_scale), np.log(2) - 2 * log_scale
    return np.exp(log_scale), np.sum(log_scale)


class Joint:
    """Any model's variables and density, as functions of one vector of free coordinates.

    Its own variables may be a precision, a variance, a log scale or non-centred coefficients. In
    PyMC's unconstrained coordinates all of these are affine: the log scales in some of the
    coordinates, and given those, w in the rest. So each map is measured and inverted.
    """

    def __init__(self, model: Any) -> None:
        if not isinstance(model, pm.Model):
            raise BayesregError(f"pymc_model= must be a pymc.Model, not {type(model).__name__}.")
        if any(value.dtype == "float32" for value in model.value_vars):
            raise BeyondPymc(
                "The PyMC model is in single precision, which is too coarse for this test. "
                "Declare it with PyTensor's floatX set to float64."
            )
        with pytensor.config.change_flags(mode="FAST_COMPILE"):
            start = model.initial_point(random_seed=0)
        self._model, self._starts = model, [start[value.name] for value in model.value_vars]
        self._sizes = [value.size for value in self._starts]
        self._x = np.concatenate([[], *map(np.ravel, self._starts)])

        graphs = model.replace_rvs_by_values([rv.ravel() for rv in model.unobserved_RVs])
        self._flat = {rv.name: x for rv, x in zip(model.unobserved_RVs, graphs, strict=True)}
        self.catalogue = {}  # A label for each entry of each unobserved variable.
        for name, values in zip(self._flat, self._compiled(graphs)(self._x), strict=True):
            dims = model.named_vars_to_dims.get(name, ())
            labels = model.coords.get(dims[0]) if len(dims) == 1 else None
            self.catalogue[name] = labels or range(len(values))
        improper = (isinstance(rv.owner.op, pm.Flat | pm.HalfFlat) for rv in model.free_RVs)
        self.normalised = not (model.potentials or any(improper))

    def log_density(
        self, coefficients: list[Entry], scales: list[tuple[Entry, float]], w: Floats, x: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The density near P points, w (P, M) and log sds x (P, S), and the points as rounded.

        Each scale comes with the power that makes it an sd.
        """
        powers = np.array([power for _, power in scales])
        log_sds = powers * pt.log(self._gathered([entry for entry, _ in scales]))
        of_w = self._gathered(coefficients)
        of_scales, behind_w = self._behind(log_sds), self._behind(of_w)
        if len(self._x) != w.shape[1] + len(scales) or of_scales.sum() != len(scales):
            raise BeyondPymc(
                f"The PyMC model's {len(self._x)} free values do not correspond one to one "
                f"with the fit's {w.shape[1]} coefficient(s) and {len(scales)} scale(s)."
            )
        read_x, read_w = self._compiled(log_sds), self._compiled(of_w)
        terms = self._compiled(self._model.logp(jacobian=True, sum=False))

        density, free, w, x = np.empty(len(w)), self._x.copy(), w.copy(), x.copy()
        with np.errstate(all="ignore"):
            set_x = _inverse(read_x, free, of_scales, 1.0, "log scales")
            for i in range(len(w)):
                volume = set_x(x[i])
                if i == 0 or (of_scales & behind_w).any():
                    # A long stride keeps the digits of a slope beside a large offset.
                    set_w = _inverse(read_w, free, ~of_scales, 2.0**60, "coefficients")
                volume += set_w(w[i])
                density[i] = sum(each.sum() for each in terms(free)) - volume
                w[i], x[i] = read_w(free), read_x(free)
        return density, w, x

    def _behind(self, graph: Any) -> Any:
        """Which free coordinates a graph depends on."""
        used = set(ancestors([graph]))
        return np.repeat([value in used for value in self._model.value_vars], self._sizes) > 0

    def _gathered(self, entries: list[Entry]) -> Any:
        """The vector of some entries, as a graph."""
        used = list(dict.fromkeys(name for name, _ in entries))
        lengths = [len(self.catalogue[name]) for name in used]
        firsts = dict(zip(used, np.cumsum([0, *lengths]), strict=False))
        places = np.array([firsts[name] + position for name, position in entries], dtype=int)
        return pt.concatenate([np.empty(0), *(self._flat[name] for name in used)])[places]

    def _compiled(self, graphs: Any) -> Callable[[Floats], Any]:
        values, shapes = self._model.value_vars, [start.shape for start in self._starts]
        function = pytensor.function(
            values, graphs, mode=INTERPRETED, on_unused_input="ignore", allow_input_downcast=True
        )
        ends = np.cumsum(self._sizes)[:-1]
        return lambda free: function(*map(np.reshape, np.split(free, ends), shapes))


def _inverse(read: Any, free: Floats, chosen: Any, stride: float, what: str) -> Any:
    """A function that sets free[chosen] so that read(free) is some y, and returns log |det|."""

    def at(values: Floats) -> Any:
        free[chosen] = values
        return read(free)

    size, offset = chosen.sum(), at(np.zeros(chosen.sum()))
    moved = np.reshape([at(step) for step in stride * np.eye(size)], (size, size))
    matrix = (moved - offset).T / stride
    log_volume = float(np.linalg.slogdet(matrix).logabsdet)
    factors = lu_factor(matrix) if np.isfinite(log_volume) else None

    def reach(y: Floats) -> float:
        if factors:
            values = lu_solve(factors, y - offset)
            values += lu_solve(factors, y - offset - matrix @ values)
            terms = np.abs(offset) + np.abs(matrix) @ np.abs(values)
            if (np.abs(at(values) - y) <= 1e-9 * (terms + 1 / stride)).all():
                return log_volume
        raise BeyondPymc(
            f"The {what} are not an invertible linear function of the PyMC model's free values."
        )

    return reach
