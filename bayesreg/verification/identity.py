"""Bayes' theorem as a test with no Monte Carlo error. At every point (w, θ),

    log p(t, w, θ) − log p(w, θ | t) = log p(t)

The first term comes from a PyMC model, and the other two from the exact engine. Where w has no
closed form, the engine weights its draws by the first term itself, and that is compared.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.exact.propagation.target import Target
from bayesreg.exact.summary.factoring import SAFE_CONDITION
from bayesreg.mcmc.identity import ROUNDING, BeyondPymc, Identity, nudged
from bayesreg.posterior.draws import McmcPosterior
from bayesreg.posterior.fitted import ExactPosterior, WeightedPosterior
from bayesreg.specification.priors.hyperparameters import Scale
from bayesreg.specification.priors.scales import Known
from bayesreg.specification.rows import Rows
from bayesreg.verification.comparison import Solved
from bayesreg.verification.foreign import MissingVariable, translate

_POINTS = 16
_MOST_FOREIGN = 3_000  # Coefficients. Another's model is measured once for each.


def sampled_identity(draws: McmcPosterior) -> Identity | None:
    """The sampler's density against PyMC's. Every run records it, unless it says why not."""
    settings = draws.sampler_settings
    if "identity_gap" not in settings:
        return None
    return Identity(settings["identity_gap"], settings["identity_tolerance"])


def identity_of_draws(fit: Solved, draws: McmcPosterior, rows: Rows) -> Identity:
    """Test the PyMC model of some draws, at points from the fit, which may need their `rows`."""
    from bayesreg.mcmc.declaration.density import log_joint

    points, resolved = fit.sample(_POINTS), draws.resolved
    w, x = points["w"], fit.resolved.theta.unconstrained(points)
    entries = pd.Index(fit.resolved.theta.names).get_indexer(resolved.theta.names)
    ordered = {"w": w[:, fit.names.get_indexer(draws.names)]} | resolved.theta.named(x[:, entries])
    declared, tolerances = log_joint(resolved, draws.rows, ordered, x[:, entries])
    # Both engines give improper priors the same height, so no constant is allowed.
    return _against_fit(fit, rows, declared, w, x, least=tolerances)


def identity_of_model(fit: Solved, model: Any, names: Mapping[str, str]) -> Identity:
    """Test someone else's `pm.Model`, at points from the fit."""
    from bayesreg.mcmc.declaration.density import Joint

    joint, resolved, scales = Joint(model), fit.resolved, fit.resolved.theta.names
    if not all(isinstance(part, Scale) for part in resolved.theta.parts):
        raise BeyondPymc("With pymc_model=, it needs every hyperparameter to be a plain scale.")
    if fit.kept_rows is None and not resolved.is_gaussian:
        raise BeyondPymc("With pymc_model=, it needs a fit that holds its rows.")
    if len(fit.names) > _MOST_FOREIGN:
        raise BeyondPymc(f"With pymc_model=, it takes {_MOST_FOREIGN:,} coefficients at most.")
    try:
        coefficients, located = translate(joint.catalogue, fit.design.layout, scales, names)
    except MissingVariable as missing:
        raise BeyondPymc(f"The PyMC model lacks a variable. {missing}") from None
    points = fit.sample(_POINTS)
    x = resolved.theta.unconstrained(points)
    declared, w, x = joint.log_density(coefficients, list(located.values()), points["w"], x)
    slack = _single_precision(fit) if joint.normalised and resolved.proper else np.inf
    return _against_fit(fit, fit.kept_rows, declared, w, x, slack=slack)


def _against_fit(
    fit: Solved, rows: Any, declared: Floats, w: Floats, x: Floats, slack: float = 0, least: Any = 0
) -> Identity:
    """A constant of up to `slack` is allowed, and no tolerance is below the `least`."""
    if isinstance(fit, ExactPosterior):
        density, evidence = fit.solution.log_density, fit.solution.log_integral
        rounding = _summary_rounding(fit, w, x)
    else:
        own = fit.solution.target if isinstance(fit, WeightedPosterior) else None
        density, evidence = (own or Target(rows, fit.resolved)).log_joint, 0.0
        rounding = np.full(len(w), ROUNDING * 100 * fit.row_summary.rows)
    exact, tolerances = nudged(density, w, x)
    gaps = declared - exact - evidence
    return Identity.of(gaps, np.fmax(tolerances + rounding, least), evidence, slack)


def _summary_rounding(fit: ExactPosterior, w: Floats, x: Floats) -> Floats:
    """A bound on what rounding in the rows' summary does to the log density at each point.

    The residuals r = t − Φw are off by δ, of size ε(‖t‖ + Σ|wⱼ|‖Φⱼ‖), which moves ‖r‖²/2σ² by
    (‖r‖δ + δ²/2)/σ². A summary made from sums of products has a squared error of its own. Φ here
    is the fixed columns.
    """
    summary, resolved = fit.row_summary, fit.resolved
    sigma = resolved.sigma_in({"w": w} | resolved.theta.named(x))
    factor = summary.about(np.zeros_like(summary.origin))[:, 1:]
    extended = np.column_stack([w[:, fit.design.layout.fixed_columns], -np.ones(len(w))])
    residual = np.linalg.norm(extended @ factor.T / sigma[:, None], axis=1)
    if summary.cells:  # The whole model's residuals are those of noise.
        residual = np.minimum(residual, 10 * np.sqrt(summary.count))
    blur = ROUNDING * np.abs(extended) @ np.linalg.norm(factor, axis=0) / sigma
    centred = np.abs(extended) @ np.linalg.norm(factor[1:], axis=0) / sigma
    products = ROUNDING * np.minimum(centred, SAFE_CONDITION * residual) ** 2
    summed = summary.count * (1 + np.abs(np.log(sigma))) + abs(summary.log_weights) + residual**2
    return np.asarray((residual + blur) * blur + products + 8 * ROUNDING * summed)


def _single_precision(fit: Solved) -> float:
    """PyTensor keeps a round constant such as sigma=2.5 in 32 bits, and its logarithm too."""
    noise = fit.resolved.noise.baseline
    per_row = 1 + abs(np.log(noise.sigma)) if isinstance(noise, Known) else 0
    logs = fit.row_summary.rows * per_row + 10 * len(fit.names) + 50
    return float(np.finfo(np.float32).eps * logs)
