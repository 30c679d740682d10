"""The log density of a `System` in the sampler's coordinates x = (η, ξ), as a PyTensor graph.

    θ = centre + width η + skew (√(1 + η²) − 1)
    w = origin + basis δ,    δ = μ(θ) + P(θ)^(−1/2) ξ

μ and P approximate the mean and the precision of δ given θ, so ξ is nearly a standard normal
whatever the scales are, and there is no funnel. They only move the point: the density there is the
model's own, times the Jacobian. A poor μ or P costs speed, and cannot change the target.

Every number is an input of the graph. So a few graphs serve all models, and PyTensor's cache on
disk spares their compilation in later processes.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayesreg.common.arrays import Floats
from bayesreg.mcmc.system import Tails
from bayesreg.specification.priors import scales

_NONE, _HALF_NORMAL, _HALF_STUDENT, _EXPONENTIAL, _GAMMA, _FLAT, _STANDARD = range(7)


class Shape(NamedTuple):
    """All that distinguishes one graph from another."""

    dense: bool  # Whether P is a full matrix, or only its diagonal.
    heavy: bool  # Whether any row is Student-t or Laplace.


class Inputs(NamedTuple):
    """The numbers, or their symbols. There are n rows in G groups, and θ has S entries."""

    bend: Any  # (3, S): centre, width and skew.
    families: Any  # (4, S): see `tabulated`.
    loadings: Any  # (2G + 1, S): the log scales, the log slabs and log df are linear in θ,
    offsets: Any  # (2G + 1,) with these constants.
    counts: Any  # (G,)
    group: Any  # (n,)
    matrix: Any  # (n, M): the system's, times the basis.
    rows: Any  # (3, n): the residual at the origin, the tails, and the weight that P gives.
    sums: Any  # (G, 2M): each group's share in the diagonal of P and in Pμ, at unit precision.
    constant: Any  # ()


_DIMENSIONS = Inputs(2, 2, 2, 1, 1, 1, 2, 2, 2, 0)

type Compiled = Callable[..., tuple[Floats, Floats, Floats]]


def tabulated(priors: Sequence[scales.ScalePrior], size: int) -> Floats:
    """The family, scale, shape and floor of the prior on each entry of θ, (4, S)."""

    def entry(prior: scales.ScalePrior) -> tuple[float, float, float, float]:
        match prior:
            case scales.HalfNormal(scale):
                return _HALF_NORMAL, scale, 1, 0
            case scales.FlooredHalfNormal(scale, floor):
                return _HALF_NORMAL, scale, 1, floor / scale
            case scales.HalfCauchy(scale):
                return _HALF_STUDENT, scale, 1, 0
            case scales.HalfStudentT(df, scale):
                return _HALF_STUDENT, scale, df, 0
            case scales.Exponential(scale=scale):
                return _EXPONENTIAL, scale, 1, 0
            case scales.GammaPrecision(shape, rate):
                return _GAMMA, rate**0.5, shape, 0
        return _FLAT if isinstance(prior, scales.Flat) else _NONE, 1, 1, 0

    entries = [*map(entry, priors), *[(_STANDARD, 1, 1, 0)] * (size - len(priors))]
    return np.array(entries, dtype=float).reshape(size, 4).T


def log_density(x: Any, given: Inputs, shape: Shape) -> tuple[Any, Any]:
    """The log density at x (S + M,), and the point (θ, δ) that x stands for."""
    size, groups = given.bend.shape[1], given.counts.shape[0]
    eta, xi = x[:size], x[size:]
    centre, width, skew = (given.bend[k] for k in range(3))
    hyperbola = pt.sqrt(1 + eta**2)
    theta = centre + width * eta + skew * (hyperbola - 1)
    total = pt.sum(_log_prior(theta, given.families) + pt.log(width + skew * eta / hyperbola))

    forms = given.loadings @ theta + given.offsets
    precision = pt.exp(-2 * forms[:groups]) + pt.exp(-2 * forms[groups:-1])
    delta, log_jacobian = (_dense if shape.dense else _diagonal)(xi, precision, given)

    z = (given.rows[0] - given.matrix @ delta) * pt.sqrt(precision)[given.group]
    terms, tails = pm.logp(pm.Normal.dist(), z), given.rows[1]
    if shape.heavy:
        student = pm.logp(pm.StudentT.dist(nu=pt.exp(forms[-1]), sigma=1), z)
        terms = pt.switch(pt.eq(tails, Tails.STUDENT.value), student, terms)
        laplace = pm.logp(pm.Laplace.dist(0, np.array(1.0)), z)
        terms = pt.switch(pt.eq(tails, Tails.LAPLACE.value), laplace, terms)
    total += pt.sum(terms) + pt.sum(given.counts * pt.log(precision)) / 2
    return total + log_jacobian + given.constant, pt.concatenate([theta, delta])


def _log_prior(theta: Any, families: Any) -> Any:
    """The density of each entry of θ: that of a scale, times the Jacobian of its logarithm."""
    family, scale, shape, floor = (families[k] for k in range(4))
    log_ratio = theta - pt.log(scale)
    ratio, beta, one = pt.exp(log_ratio), pt.exp(-2 * log_ratio), np.array(1.0)
    floored = log_ratio + floor - floor**2 * beta / 2
    cases = {
        _HALF_NORMAL: pm.logp(pm.HalfNormal.dist(one), ratio) + floored,
        _HALF_STUDENT: pm.logp(pm.HalfStudentT.dist(shape, sigma=one), ratio) + log_ratio,
        _EXPONENTIAL: pm.logp(pm.Exponential.dist(one), ratio) + log_ratio,
        _GAMMA: pm.logp(pm.Gamma.dist(shape, one), beta) + np.log(2) - 2 * log_ratio,
        _FLAT: theta,
        _STANDARD: pm.logp(pm.Normal.dist(), theta),
    }
    density = pt.zeros_like(theta)
    for code, case in cases.items():
        density = pt.switch(pt.eq(family, code), case, density)
    return density


def _diagonal(xi: Any, precision: Any, given: Inputs) -> tuple[Any, Any]:
    sums = precision @ given.sums
    diagonal, pull = sums[: xi.shape[0]], sums[xi.shape[0] :]
    return pull / diagonal + xi / pt.sqrt(diagonal), -pt.sum(pt.log(diagonal)) / 2


def _dense(xi: Any, precision: Any, given: Inputs) -> tuple[Any, Any]:
    weighted = given.matrix.T * (given.rows[2] * precision[given.group])
    lower = pt.linalg.cholesky(weighted @ given.matrix)
    half = pt.linalg.solve_triangular(lower, weighted @ given.rows[0], lower=True)
    delta = pt.linalg.solve_triangular(lower.T, half + xi, lower=False)
    return delta, -pt.sum(pt.log(pt.diagonal(lower)))


@cache
def compiled(shape: Shape, mode: str = "NUMBA") -> Compiled:
    """(x, *inputs) → the log density, its gradient and (θ, δ)."""
    x = pt.dvector("x")
    given = Inputs._make(
        pt.tensor(name, dtype="int64" if name == "group" else "float64", shape=(None,) * rank)
        for name, rank in _DIMENSIONS._asdict().items()
    )
    density, point = log_density(x, given, shape)
    outputs = [density, pytensor.grad(density, x), point]
    # The parameters are valid by construction, and a check would raise in mid-trajectory.
    rewrites = pytensor.compile.get_mode(mode).including("local_remove_check_parameter")
    # With fast maths, fresh and cached code round differently, and a seed would not repeat.
    with pytensor.config.change_flags(numba__fastmath=False):
        function = pytensor.function([x, *given], outputs, rewrites, on_unused_input="ignore")
    # Going round PyTensor's wrapper halves the cost of a small model's gradient.
    direct: Compiled = getattr(function.vm, "jit_fn", function)
    return direct
