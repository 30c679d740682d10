"""The prior density of θ in its unconstrained form x, the Jacobian included."""

from math import log, pi

import numpy as np
from scipy.special import betaln, log_expit

from bayesreg.common.arrays import Floats
from bayesreg.specification.priors.distributions import in_logs
from bayesreg.specification.priors.hyperparameters import (
    Cutpoints,
    Hyperparameter,
    LagCoefficients,
    Lkj,
    NoiseCoefficients,
    Share,
    Theta,
)


def log_prior(theta: Theta, x: Floats) -> Floats:
    """log p(x) at S points (S, D)."""
    total = np.zeros(len(x))
    for part in theta.parts:
        own = x[:, theta.place(part)]
        for j, prior in enumerate(part.scale_priors):
            total += in_logs(prior).log_density(own[:, j])
        total += _beside_scales(part, own[:, len(part.scale_priors) :])
    return total


def _beside_scales(part: Hyperparameter, x: Floats) -> Floats:
    match part:
        case Lkj():
            return _beta_in_atanh(x, part.beta_shapes, part.beta_shapes)
        case LagCoefficients():
            return _beta_in_atanh(x, *np.transpose(part.shapes))
        case Share():
            return _beta_in_logits(x, *np.array(part.shapes))
        case NoiseCoefficients() | Cutpoints():
            return np.asarray(-np.sum(x**2 + log(2 * pi), axis=1) / 2)
    return np.zeros(len(x))


def _beta_in_atanh(x: Floats, a: Floats, b: Floats) -> Floats:
    """(1 + tanh x)/2 has the logit 2x."""
    return np.asarray(_beta_in_logits(2 * x, a, b) + x.shape[1] * log(2))


def _beta_in_logits(logits: Floats, a: Floats, b: Floats) -> Floats:
    each = a * log_expit(logits) + b * log_expit(-logits) - betaln(a, b)
    return np.asarray(each.sum(axis=1))
