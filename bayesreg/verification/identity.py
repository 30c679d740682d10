"""Bayes' theorem as a test with no Monte Carlo error. At every point θ,

    log p(t, θ) − log p(θ | t) = log p(t)

The first term comes from a PyMC model, and the other two from the exact engine.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.exact.factoring import _SAFE_CONDITION
from bayesreg.results.fit import Fit
from bayesreg.specification.priors.scales import Known
from bayesreg.specification.priors.simulate import log_prior, sigma_of
from bayesreg.verification.foreign import MissingVariable, translate

_POINTS = 16
_ROUNDING = 8 * np.finfo(float).eps
_FLOOR = 1e-7  # For the decompositions. A prior that is 0.1% off moves the density by about 10⁻³.


@dataclass(frozen=True, eq=False)
class Identity:
    """How far the identity is from holding at each point, and how far rounding could take it."""

    log_evidence: float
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


def identity(fit: Fit, model: Any, names: Mapping[str, str], *, ours: bool) -> Identity:
    """Test a `pm.Model` at draws from the exact posterior. `ours` if bayesreg declared it."""
    from bayesreg.mcmc.joint import Joint, NotInvertible

    joint, scales = Joint(model), list(fit.other_unknowns())
    try:
        found = translate(joint.catalogue(), fit.design.layout, scales, names)
    except MissingVariable as missing:
        raise NotInvertible(f"The PyMC model lacks a variable. {missing}") from None
    drawn = fit.draw(_POINTS, np.random.default_rng(0))
    log_joint, w, sds = joint.log_density(
        (found.weight_variables, found.read_weights),
        (found.scale_variables, lambda values: np.array([*found.read_scales(values).values()])),
        drawn["w"],
        np.reshape([drawn[name] for name in scales], (-1, _POINTS)).T,
    )
    points = {"w": w, **dict(zip(scales, sds.T, strict=True))}
    log_evidence = fit.posterior.log_integral
    gaps = log_joint - fit.posterior.log_density(points) - log_evidence
    if ours:  # Both engines give improper priors the same height.
        slack = 0.0
    else:
        slack = (
            _single_precision(fit) if joint.normalised and fit.resolved_priors.proper else np.inf
        )
    return Identity(log_evidence, gaps, _tolerances(fit, points), slack)


def _tolerances(fit: Fit, points: Mapping[str, Floats]) -> Floats:
    """A bound on what rounding does to the log density at each point.

    The residuals r = t − Φw are off by δ, of size ε(‖t‖ + Σ|wⱼ|‖Φⱼ‖), which moves ‖r‖²/2σ² by
    (‖r‖δ + δ²/2)/σ². A summary made from sums of products has a squared error of its own. The
    prior's part is measured, by nudging w.
    """
    summary, w, sigma = fit.row_summary, points["w"], sigma_of(fit.resolved_priors, points)
    factor = summary.about(np.zeros_like(summary.origin))[:, 1:]
    extended = np.column_stack([w, -np.ones(len(w))])
    residual = np.linalg.norm(extended @ factor.T / sigma[:, None], axis=1)
    blur = _ROUNDING * np.abs(extended) @ np.linalg.norm(factor, axis=0) / sigma
    centred = np.abs(extended) @ np.linalg.norm(factor[1:], axis=0) / sigma
    products = _ROUNDING * np.minimum(centred, _SAFE_CONDITION * residual) ** 2
    summed = summary.count * (1 + np.abs(np.log(sigma))) + abs(summary.log_weights) + residual**2

    def prior(weights: Floats) -> Floats:
        return np.sum(
            list(log_prior(fit.resolved_priors, {**points, "w": weights}).values()), axis=0
        )

    nudges = _ROUNDING * np.random.default_rng(0).choice([-1, 1], (8, w.shape[1]))
    wobble = np.max([np.abs(prior(w * (1 + nudge)) - prior(w)) for nudge in nudges], axis=0)
    likelihood: Floats = (residual + blur) * blur + products + 8 * _ROUNDING * summed
    return _FLOOR + likelihood + 4 * np.asarray(wobble)


def _single_precision(fit: Fit) -> float:
    """PyTensor keeps a round constant such as sigma=2.5 in 32 bits, and its logarithm too."""
    noise = fit.resolved_priors.noise.baseline
    per_row = 1 + abs(np.log(noise.sigma)) if isinstance(noise, Known) else 0
    return float(np.finfo(np.float32).eps * (fit.rows_used * per_row + 10 * len(fit.names) + 50))
