"""The noise's sd at S values of θ, which are in unconstrained form, x (S, D)."""

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.specification.priors.scales import Known
from bayesreg.specification.resolved import ResolvedModel


def sigma_at(resolved: ResolvedModel, x: Floats) -> Floats:
    """σ at S points, whether it is known or not."""
    if isinstance(resolved.noise.baseline, Known):
        return np.full(len(x), resolved.noise.baseline.sigma)
    return np.exp(x[:, resolved.theta.entry("sigma")])


def noise_sd(resolved: ResolvedModel, noise_phi: Floats | None, x: Floats) -> Floats:
    """σᵢ at weight 1, (S, N); or (S, 1) if it is the same in every row."""
    sigma, varying = sigma_at(resolved, x)[:, None], resolved.noise.varying
    if varying is None or noise_phi is None:
        return sigma
    (part,) = varying.hyperparameters
    return varying.sd(sigma, noise_phi, part.named(part.values(x[:, resolved.theta.place(part)])))
