"""Gaussian models the slow and obvious way: through the N × N covariance of the response."""

import numpy as np
from scipy import stats

from bayesreg.common.arrays import as_dense
from bayesreg.specification.priors import blocks as prior_blocks
from bayesreg.specification.priors.scales import Known


def prior_of(resolved, named):
    """The mean and the covariance of w, given each hyperparameter's reported value."""
    size = len(resolved.names)
    mean, cov = np.zeros(size), np.zeros((size, size))
    for block in resolved.blocks:
        own = np.ix_(block.columns, block.columns)
        mean[block.columns] = getattr(block, "mean", 0)
        if isinstance(block, prior_blocks.GaussianBlock):
            cov[own] = np.diag(block.root**2) if block.root.ndim == 1 else block.root @ block.root.T
        elif isinstance(block, prior_blocks.LearnedBlock):
            cov[own] = named[block.scale.name] ** 2 * np.eye(len(block.columns))
        else:
            values, count = (
                [named[name] for name in block.covariance.names],
                len(block.covariance.effects),
            )
            correlation = np.eye(count)
            correlation[np.triu_indices(count, 1)] = values[count:]
            level = np.outer(values[:count], values[:count]) * (
                correlation + np.triu(correlation, 1).T
            )
            cov[own] = np.kron(np.eye(len(block.columns) // count), level)
    if resolved.scaled:
        cov *= sigma_of(resolved, named) ** 2
    to_w = np.eye(size) - (0 if resolved.projection is None else resolved.projection.toarray())
    return to_w @ mean, to_w @ cov @ to_w.T


def sigma_of(resolved, named):
    baseline = resolved.noise.baseline
    return baseline.sigma if isinstance(baseline, Known) else named["sigma"]


def noise_of(resolved, rows, named):
    """The variance of each row, for independent noise."""
    variance = np.full(len(rows), sigma_of(resolved, named) ** 2)
    if "gamma" in named:
        variance *= np.exp(2 * (rows.noise_phi - resolved.noise.varying.centre) @ named["gamma"])
    if "noise[proportion]" in named:
        variance += (named["noise[proportion]"] * rows.noise_phi[:, 0]) ** 2
    return variance / (1 if rows.weights is None else rows.weights)


def given(resolved, rows, named):
    """log p(t | θ), and the posterior mean and covariance of w."""
    mean, cov = prior_of(resolved, named)
    phi = as_dense(rows.phi)
    joint = phi @ cov @ phi.T + np.diag(noise_of(resolved, rows, named))
    gain = np.linalg.solve(joint, phi @ cov).T
    log_density = stats.multivariate_normal(phi @ mean, joint).logpdf(rows.less_offset)
    return log_density, mean + gain @ (rows.less_offset - phi @ mean), cov - gain @ phi @ cov
