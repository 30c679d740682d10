"""The log density of a `System` in the sampler's coordinates x = (η, ξ), as a PyTensor graph.

    θ = centre + axes (width η + skew (√(1 + η²) − 1))
    w = origin + basis δ,    δ = μ(θ) + P(θ)^(−1/2) ξ

μ and P approximate the mean and the precision of δ given θ, so ξ is nearly a standard normal
whatever the scales are, and there is no funnel. They only move the point: the density there is the
model's own, times the Jacobian. A poor μ or P costs speed, and cannot change the target.

Every number is an input of the graph. So two graphs serve all models, and each is compiled once on
a machine.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayesreg.mcmc import correlation, sparse
from bayesreg.mcmc.settings import double_precision
from bayesreg.mcmc.system import Spreads
from bayesreg.mcmc.unknowns import Family, effects_root


class GraphInputs(NamedTuple):
    """What every model has: numbers, or their symbols. See `System` for the sizes."""

    warp: Any  # (S + 3, S): centre, width, skew, and then the axes.
    families: Any  # (4, S): the fields of `EntryPrior`.
    forms: Any  # (2, G, S + 1): the log scales and log ratios of `Spreads`,
    powers: Any  # (2, G): and their powers beside their counts.
    spread: Any  # (n,)
    residual: Any  # (n,): at the origin.
    plain: Any  # (n, P): the system's, times the basis.
    sparse_values: Any
    sparse_places: Any  # (2, nonzeros): rows and columns.
    share_values: Any  # P and Pμ are linear in some multipliers; these are the coefficients,
    share_places: Any  # and these (2, nonzeros) are their entry and their multiplier.
    starts: Any  # These three are the `Pattern`.
    rows: Any
    updates: Any
    constants: Any  # (2,): of the density, and of the Jacobian.


class Extras(NamedTuple):
    """What heavy tails, correlated effects and correlated noise add."""

    normal: Any  # The rows of each kind that are independent.
    student: Any
    laplace: Any
    log_df: Any  # (S + 1,)
    effect_places: Any  # (E, E)
    effect_counts: Any  # (E,): how many levels have each effect.
    couplings: Any  # (3, pairs)
    anchors: Any  # (2, A, S + 1): see `precision.Anchors`.
    correlation_places: Any
    form: Any  # These four are the `Spacing`.
    bounds: Any
    distances: Any
    which: Any


def log_density(x: Any, given: GraphInputs, extras: Extras | None) -> tuple[Any, Any, Any]:
    """The model's log density at the point (θ, δ) that x gives, the log Jacobian, and the point."""
    size = given.warp.shape[1]
    eta, xi = x[:size], x[size:]
    centre, width, skew = (given.warp[k] for k in range(3))
    hyperbola = pt.sqrt(1 + eta**2)
    theta = centre + (width * eta + skew * (hyperbola - 1)) @ given.warp[3:]
    state = pt.concatenate([theta, np.ones(1)])

    log_sds = Spreads(given.forms[0], given.forms[1], given.powers[0]).logs(state, pt)
    multipliers = pt.exp(-2 * log_sds)
    if extras:
        root = effects_root(theta, extras.effect_places, pt)
        whitener = pt.linalg.solve_triangular(root, pt.eye(root.shape[0]), lower=True)
        nearness, trend = extras.anchors[0] @ state, extras.anchors[1] @ state
        blend = pt.special.softmax(nearness, axis=0) * pt.exp(trend)
        multipliers = pt.concatenate([multipliers, (whitener.T @ whitener).ravel(), blend])
    shares = given.share_values, given.share_places[0], given.share_places[1]
    entries = sparse.product(multipliers, *shares, given.rows)
    delta, log_volume, _ = sparse.colour(entries, xi, given.starts, given.rows, given.updates)

    of_groups = given.sparse_values, given.sparse_places[0], given.sparse_places[1]
    fitted = sparse.product(delta, *of_groups, given.residual)
    fitted += given.plain @ delta[delta.shape[0] - given.plain.shape[1] :]
    z = (given.residual - fitted) * pt.exp(-log_sds)[given.spread]

    total = pt.sum(_log_prior(theta, given.families)) - pt.sum(given.powers[1] * log_sds)
    if extras:
        total -= pt.sum(extras.effect_counts * pt.log(pt.diagonal(root)))
        total += _log_rows(z, state, whitener, extras)
    else:
        total += pt.sum(pm.logp(pm.Normal.dist(), z))
    log_jacobian = log_volume[0] + pt.sum(pt.log(width + skew * eta / hyperbola))
    return (
        total + given.constants[0],
        log_jacobian + given.constants[1],
        pt.concatenate([theta, delta]),
    )


def _log_rows(z: Any, state: Any, whitener: Any, extras: Extras) -> Any:
    """The density of the standardised residuals z, for rows of every kind."""
    first, second, entry = (extras.couplings[k] for k in range(3))
    mixing = (whitener - pt.eye(whitener.shape[0])).ravel()
    z = z[first].inc(mixing[entry] * z[second])
    df = pt.exp(pt.sum(extras.log_df * state))
    spacing = extras.form, extras.bounds, extras.distances, extras.which
    correlated = z[: extras.bounds[-1]], state[extras.correlation_places]
    return (
        pt.sum(pm.logp(pm.Normal.dist(), z[extras.normal]))
        + pt.sum(pm.logp(pm.StudentT.dist(nu=df, sigma=1), z[extras.student]))
        + pt.sum(pm.logp(pm.Laplace.dist(0, np.array(1.0)), z[extras.laplace]))
        + correlation.log_density(*correlated, *spacing)[0][0]
    )


def _log_prior(theta: Any, families: Any) -> Any:
    """The density of each entry of θ: that of what it stands for, times the Jacobian."""
    family, scale, shape, second = (families[k] for k in range(4))
    log_ratio = theta - pt.log(scale)
    ratio, beta, one = pt.exp(log_ratio), pt.exp(-2 * log_ratio), np.array(1.0)
    floored = log_ratio + second - second**2 * beta / 2
    logit = theta / scale
    beta_kernel = -shape * pt.softplus(-logit) - second * pt.softplus(logit)
    cases = {
        Family.HALF_NORMAL: pm.logp(pm.HalfNormal.dist(one), ratio) + floored,
        Family.HALF_STUDENT: pm.logp(pm.HalfStudentT.dist(shape, sigma=one), ratio) + log_ratio,
        Family.EXPONENTIAL: pm.logp(pm.Exponential.dist(one), ratio) + log_ratio,
        Family.GAMMA: pm.logp(pm.Gamma.dist(shape, one), beta) + np.log(2) - 2 * log_ratio,
        Family.FLAT: theta,
        Family.STANDARD_NORMAL: pm.logp(pm.Normal.dist(), theta),
        Family.BETA: beta_kernel - pt.special.betaln(shape, second) - pt.log(scale),
    }
    density = pt.zeros_like(theta)
    for code, case in cases.items():
        density = pt.switch(pt.eq(family, code.value), case, density)
    return density


@cache
def compiled(types: tuple[tuple[str, int], ...]) -> Any:
    """A Numba function: (x, *inputs) → x's log density, its gradient, (θ, δ), the log Jacobian.

    `types` has the dtype and the number of dimensions of each input.
    """
    # With fast maths, fresh and cached code round differently, and a seed would not repeat.
    with double_precision(), pytensor.config.change_flags(numba__fastmath=False):
        x = pt.dvector("x")
        symbols = [pt.tensor(dtype=dtype, shape=(None,) * rank) for dtype, rank in types]
        given, extras = symbols[: len(GraphInputs._fields)], symbols[len(GraphInputs._fields) :]
        model, log_jacobian, point = log_density(
            x, GraphInputs(*given), Extras(*extras) if extras else None
        )
        density = model + log_jacobian
        outputs = [density, pytensor.grad(density, x), point, log_jacobian]
        # The parameters are valid by construction, and a check would raise in mid-trajectory.
        rewrites = pytensor.compile.get_mode("NUMBA").including("local_remove_check_parameter")
        function = pytensor.function([x, *symbols], outputs, rewrites, on_unused_input="ignore")
    return function.vm.jit_fn
