"""Gaussian models the slow and obvious way: through the N × N covariance of the response."""

import numpy as np
from scipy import special, stats

from bayesreg.common.arrays import as_dense
from bayesreg.specification.priors import resolved
from bayesreg.specification.priors.scales import Known


def prior_of(priors, named):
    """The mean and the covariance of w, given each hyperparameter's reported value."""
    size = len(priors.names)
    mean, cov = np.zeros(size), np.zeros((size, size))
    for block in priors.blocks:
        own = np.ix_(block.columns, block.columns)
        mean[block.columns] = getattr(block, "mean", 0)
        if isinstance(block, resolved.GaussianBlock):
            cov[own] = np.diag(block.root**2) if block.root.ndim == 1 else block.root @ block.root.T
        elif isinstance(block, resolved.LearnedBlock):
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
    if priors.scaled:
        cov *= sigma_of(priors, named) ** 2
    to_w = np.eye(size) - (0 if priors.projection is None else priors.projection.toarray())
    return to_w @ mean, to_w @ cov @ to_w.T


def sigma_of(priors, named):
    baseline = priors.noise.baseline
    return baseline.sigma if isinstance(baseline, Known) else named["sigma"]


def noise_of(priors, rows, named):
    """The variance of each row, for independent noise."""
    variance = np.full(len(rows), sigma_of(priors, named) ** 2)
    if "gamma" in named:
        variance *= np.exp(2 * (rows.noise_phi - priors.noise.varying.centre) @ named["gamma"])
    if "noise[proportion]" in named:
        variance += (named["noise[proportion]"] * rows.noise_phi[:, 0]) ** 2
    return variance / (1 if rows.weights is None else rows.weights)


def given(priors, rows, named):
    """log p(t | θ), and the posterior mean and covariance of w."""
    mean, cov = prior_of(priors, named)
    phi = as_dense(rows.phi)
    joint = phi @ cov @ phi.T + np.diag(noise_of(priors, rows, named))
    gain = np.linalg.solve(joint, phi @ cov).T
    log_density = stats.multivariate_normal(phi @ mean, joint).logpdf(rows.target)
    return log_density, mean + gain @ (rows.target - phi @ mean), cov - gain @ phi @ cov


def correlated_slopes(x, g, y, *, coefficient_sd, scales, eta, nodes=(14, 18, 18, 10)):
    """Brute force for y ~ x + (x | g): the log evidence, and each summary row's mean and sd.

    The coefficients are N(0, `coefficient_sd`²), σ and the two sds are half-normal with the
    `scales`, and the correlation is LKJ(`eta`). The rule is a product of Gauss's, in their roots.
    """
    plain, indicators = np.column_stack([np.ones(len(x)), x]), g[:, None] == np.unique(g)
    phi = np.hstack([plain, (indicators[:, :, None] * plain[:, None]).reshape(len(x), -1)])
    residuals = y - phi @ np.linalg.lstsq(phi, y)[0]
    noise = np.sqrt(residuals @ residuals / (len(y) - 2 * indicators.shape[1]))
    axes = []
    for count, scale, (low, high) in zip(
        nodes, scales, [(0.4 * noise, 3.5 * noise), *((0, 5 * s) for s in scales[1:])], strict=False
    ):
        u, weights = special.roots_sh_legendre(count)
        roots = np.sqrt(low) + u * (width := np.sqrt(high) - np.sqrt(low))
        axes.append(
            (roots**2, 2 * roots * width * weights * stats.halfnorm.pdf(roots**2, 0, scale))
        )
    correlations, weights = special.roots_jacobi(nodes[3], eta - 1, eta - 1)
    axes.append((correlations, weights / weights.sum()))

    total, sums = 0.0, 0.0
    first, second, rho = (v.ravel() for v in np.meshgrid(*(a[0] for a in axes[1:]), indexing="ij"))
    prior_weights = np.einsum("i,j,k->ijk", *(a[1] for a in axes[1:])).ravel()
    level = np.transpose([[first**2, first * second * rho], [first * second * rho, second**2]])
    prior = np.kron(np.eye(indicators.shape[1] + 1), level)
    prior[:, :2, :2] = coefficient_sd**2 * np.eye(2)
    # One decomposition of the N × N covariance of the curve serves every σ.
    values, vectors = np.linalg.eigh(phi @ prior @ phi.T)
    turned, gains = y @ vectors, prior @ phi.T @ vectors
    for sigma, weight in zip(*axes[0], strict=True):
        spread = values + sigma**2
        masses = weight * prior_weights * stats.norm.pdf(turned, 0, np.sqrt(spread)).prod(axis=1)
        means = np.einsum("kmn,kn->km", gains, turned / spread)
        variances = np.diagonal(prior, 0, 1, 2) - np.einsum("kmn,kn->km", gains**2, 1 / spread)
        means = np.column_stack([means, np.full(len(rho), sigma), first, second, rho])
        squares = means**2 + np.pad(variances, ((0, 0), (0, 4)))
        total, sums = total + masses.sum(), sums + masses @ np.array([means, squares])
    mean, square = sums / total
    return np.log(total), mean, np.sqrt(square - mean**2)
