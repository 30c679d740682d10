"""Bayes' theorem as a test with no Monte Carlo error. At every point (w, θ),

    log p(t, w, θ) − log p(w, θ | t) = log p(t)

The first term comes from a PyMC model, and the other two from the exact engine. Where w has no
closed form, the engine weights its draws by the first term itself, and that is compared.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.common.arrays import Floats
from bayesreg.exact.propagation.target import Target
from bayesreg.exact.summary.factoring import SAFE_CONDITION
from bayesreg.posterior.draws import McmcPosterior
from bayesreg.posterior.exact import ExactPosterior
from bayesreg.posterior.weighted import StreamedPosterior, WeightedPosterior
from bayesreg.specification.priors.hyperparameters import Scale
from bayesreg.specification.priors.scales import Known
from bayesreg.specification.rows import Rows
from bayesreg.specification.simulate import sigma_of
from bayesreg.verification.foreign import MissingVariable, translate
from bayesreg.verification.quantities import Solved

_POINTS = 16
_ROUNDING = 8 * np.finfo(float).eps
_FLOOR = 1e-7  # For the decompositions. A prior that is 0.1% off moves the density by about 10⁻³.
_MOST_FOREIGN = 3_000  # Coefficients. Another's model is measured once for each.


@dataclass(frozen=True, eq=False)
class Identity:
    """How far the identity is from holding at each point, and how far rounding could take it."""

    log_evidence: float | None  # None if the identity does not involve it.
    gaps: Floats
    tolerances: Floats
    slack: float  # What a constant may add to every gap; infinite if the model is unnormalised.

    @property
    def offset(self) -> float:
        """The constant that best accounts for the gaps, as far as one is allowed."""
        low, high = (self.gaps - self.tolerances).max(), (self.gaps + self.tolerances).min()
        return (
            float(np.clip(low / 2 + high / 2, -self.slack, self.slack)) if np.isfinite(high) else 0
        )

    @property
    def worst(self) -> tuple[float, float]:
        """The gap that is the most times its tolerance, and that tolerance."""
        gaps = np.nan_to_num(self.gaps - self.offset, nan=np.inf, posinf=np.inf, neginf=-np.inf)
        i = np.argmax(np.abs(gaps) / self.tolerances)
        return float(gaps[i]), float(self.tolerances[i])

    @property
    def holds(self) -> bool:
        gap, tolerance = self.worst
        return abs(gap) <= tolerance

    @property
    def constant(self) -> bool:
        """Whether the two differ by one constant at most, so that their posteriors are equal."""
        return replace(self, slack=np.inf).holds

    @property
    def gross(self) -> bool:
        """Whether the gaps vary too widely for the two posteriors to look alike."""
        return bool(self.gaps.max() > self.gaps.min() + 3 and not self.constant)


def identity_of_draws(fit: Solved, draws: McmcPosterior, rows: Rows) -> Identity:
    """Test the PyMC model of some draws, at points from the fit, which may need their `rows`."""
    from bayesreg.mcmc.declaration.density import log_joint

    (w, x), resolved = _points(fit), draws.resolved
    entries = pd.Index(fit.resolved.theta.names).get_indexer(resolved.theta.names)
    ordered = {"w": w[:, fit.names.get_indexer(draws.names)]} | resolved.theta.named(x[:, entries])
    declared, tolerances = log_joint(resolved, draws.rows, ordered, x[:, entries])
    # Both engines give improper priors the same height, so no constant is allowed.
    found = _against_exact(fit, declared, w, x, 0.0, rows)
    return replace(found, tolerances=np.fmax(found.tolerances, tolerances))


def identity_of_model(fit: Solved, model: Any, names: Mapping[str, str]) -> Identity:
    """Test someone else's `pm.Model`, at points from the exact posterior."""
    from bayesreg.mcmc.declaration.joint import Joint, NotInvertible

    joint, resolved, scales = Joint(model), fit.resolved, fit.resolved.theta.names
    if not all(isinstance(part, Scale) for part in resolved.theta.parts):
        raise NotInvertible("With pymc_model=, it needs every hyperparameter to be a plain scale.")
    if isinstance(fit, StreamedPosterior):
        raise NotInvertible("With pymc_model=, it needs a fit that holds its rows.")
    if len(fit.names) > _MOST_FOREIGN:
        raise NotInvertible(f"With pymc_model=, it takes {_MOST_FOREIGN:,} coefficients at most.")
    try:
        found = translate(joint.catalogue(), fit.design.layout, scales, names)
    except MissingVariable as missing:
        raise NotInvertible(f"The PyMC model lacks a variable. {missing}") from None
    w, x = _points(fit)
    log_joint, w, x = joint.log_density(
        (found.coefficient_variables, found.read_coefficients),
        (found.scale_variables, lambda values: np.array([*found.read_scales(values).values()])),
        w,
        x,
    )
    slack = _single_precision(fit) if joint.normalised and resolved.proper else np.inf
    return _against_exact(fit, log_joint, w, x, slack)


def _points(fit: Solved) -> tuple[Floats, Floats]:
    """Draws of w and of θ's unconstrained form."""
    if not isinstance(fit, ExactPosterior):
        points = fit.draw(_POINTS, np.random.default_rng(0))
        return points["w"], fit.resolved.theta.unconstrained(points)
    _, x, w = zip(*fit.solution.draw_in_batches(_POINTS, np.random.default_rng(0)), strict=True)
    return np.vstack(w), np.vstack(x)


def _against_exact(
    fit: Solved, log_joint: Floats, w: Floats, x: Floats, slack: float, rows: Rows | None = None
) -> Identity:
    """What rounding does through the priors and the solver is measured, by nudging the points."""
    if isinstance(fit, ExactPosterior):
        density, evidence = fit.solution.log_density, fit.solution.log_integral
        rounding = _summary_rounding(fit, w, x)
    else:
        if isinstance(fit, WeightedPosterior):
            target = fit.solution.target
        else:
            target = Target(rows or fit.rows, fit.resolved)
        density, evidence = target.log_joint, None
        rounding = np.full(len(w), _ROUNDING * 100 * fit.row_summary.rows)
    exact, wobble, rng = density(w, x), np.zeros(len(w)), np.random.default_rng(0)
    for _ in range(3):
        nudged = (values * (1 + _ROUNDING * rng.normal(size=values.shape)) for values in (w, x))
        wobble = np.maximum(wobble, np.abs(density(*nudged) - exact))
    gaps = log_joint - exact - (evidence or 0)
    return Identity(evidence, gaps, _FLOOR + rounding + 4 * wobble, slack)


def _summary_rounding(fit: ExactPosterior, w: Floats, x: Floats) -> Floats:
    """A bound on what rounding in the rows' summary does to the log density at each point.

    The residuals r = t − Φw are off by δ, of size ε(‖t‖ + Σ|wⱼ|‖Φⱼ‖), which moves ‖r‖²/2σ² by
    (‖r‖δ + δ²/2)/σ². A summary made from sums of products has a squared error of its own. Φ here
    is the fixed columns.
    """
    summary, resolved = fit.row_summary, fit.resolved
    sigma = sigma_of(resolved, {"w": w} | resolved.theta.named(x))
    factor = summary.about(np.zeros_like(summary.origin))[:, 1:]
    extended = np.column_stack([w[:, fit.design.layout.fixed_columns], -np.ones(len(w))])
    residual = np.linalg.norm(extended @ factor.T / sigma[:, None], axis=1)
    if summary.cells:  # The whole model's residuals are those of noise.
        residual = np.minimum(residual, 10 * np.sqrt(summary.count))
    blur = _ROUNDING * np.abs(extended) @ np.linalg.norm(factor, axis=0) / sigma
    centred = np.abs(extended) @ np.linalg.norm(factor[1:], axis=0) / sigma
    products = _ROUNDING * np.minimum(centred, SAFE_CONDITION * residual) ** 2
    summed = summary.count * (1 + np.abs(np.log(sigma))) + abs(summary.log_weights) + residual**2
    return np.asarray((residual + blur) * blur + products + 8 * _ROUNDING * summed)


def _single_precision(fit: Solved) -> float:
    """PyTensor keeps a round constant such as sigma=2.5 in 32 bits, and its logarithm too."""
    noise = fit.resolved.noise.baseline
    per_row = 1 + abs(np.log(noise.sigma)) if isinstance(noise, Known) else 0
    return float(
        np.finfo(np.float32).eps * (fit.row_summary.rows * per_row + 10 * len(fit.names) + 50)
    )
