"""Seeded mixed models whose posteriors are known without the integrator.

Each function gives the arguments of a fit, and what its summary should hold.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from balanced import Nested, half_normal
from scipy import special, stats

import bayesreg as br


class Known(NamedTuple):
    model: br.Model
    data: pd.DataFrame
    log_integral: float
    mean: np.ndarray  # Of the summary's last rows.
    sd: np.ndarray

    def errors(self, fit):
        """Of those rows' means and sds, in posterior sds: (2, rows)."""
        found = fit.summary()[["mean", "sd"]].to_numpy()[-len(self.mean) :].T
        return np.abs(found - [self.mean, self.sd]) / self.sd


def growth(levels=12, each=6, seed=0):
    """Each level g has its own line in x."""
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(levels), each)
    x = np.tile(np.arange(each), levels) + rng.random(len(g))
    effects = rng.normal(size=(levels, 2)) @ [[1.5, 0.3], [0, 0.5]]
    y = 2 + x + effects[g, 0] + effects[g, 1] * x + rng.normal(size=len(g))
    return pd.DataFrame({"g": g, "x": x, "y": y})


def correlated_slopes(seed, nodes=(32, 18, 18, 10)):
    """Four lines of five rows, by the dense N × N covariance on a product of Gauss rules."""
    data, scales, eta = growth(4, 5, seed), (2, 2, 0.7), 1.5
    prior = {"Intercept": br.Normal(sd=5), "x": br.Normal(sd=5)}
    prior["(x | g)"] = br.Correlated(sd=[br.HalfNormal(scale) for scale in scales[1:]], eta=eta)
    model = br.Model("y ~ x + (x | g)", prior=prior, noise=br.HalfNormal(scales[0]))

    plain, indicators = np.column_stack([np.ones(20), data.x]), np.eye(4)[data.g]
    phi = np.hstack([plain, (indicators[:, :, None] * plain[:, None]).reshape(20, -1)])
    noise = np.linalg.norm(data.y - phi @ np.linalg.lstsq(phi, data.y)[0]) / np.sqrt(20 - 8)
    ranges = (0.4 * noise, 5 * noise), (0, 5.5 * scales[1]), (0, 5.5 * scales[2])
    axes = list(map(_half_normal_rule, nodes, scales, ranges))
    correlations, weights = special.roots_jacobi(nodes[3], eta - 1, eta - 1)
    axes.append((correlations, weights / weights.sum()))
    first, second, rho = (v.ravel() for v in np.meshgrid(*(a[0] for a in axes[1:]), indexing="ij"))
    shares = np.einsum("i,j,k->ijk", *(a[1] for a in axes[1:])).ravel()
    level = np.transpose([[first**2, first * second * rho], [first * second * rho, second**2]])
    covariance = np.kron(np.eye(5), level)
    covariance[:, :2, :2] = 25 * np.eye(2)

    # One decomposition of the curve's covariance serves every σ.
    values, vectors = np.linalg.eigh(phi @ covariance @ phi.T)
    turned, gains = data.y.to_numpy() @ vectors, covariance @ phi.T @ vectors
    total, sums = 0.0, 0.0
    for sigma, share in zip(*axes[0], strict=True):
        spread = values + sigma**2
        masses = share * shares * stats.norm.pdf(turned, 0, np.sqrt(spread)).prod(axis=1)
        means = np.einsum("kmn,kn->km", gains, turned / spread)
        variances = covariance.diagonal(0, 1, 2) - np.einsum("kmn,kn->km", gains**2, 1 / spread)
        means = np.column_stack([means, np.full(len(rho), sigma), first, second, rho])
        squares = means**2 + np.pad(variances, ((0, 0), (0, 4)))
        total, sums = total + masses.sum(), sums + masses @ np.array([means, squares])
    mean, square = sums / total
    return Known(model, data, np.log(total), mean, np.sqrt(square - mean**2))


def _half_normal_rule(count, scale, ends):
    """Gauss–Legendre in the square root, which crowds the nodes towards zero."""
    (low, high), (places, weights) = np.sqrt(ends), special.roots_sh_legendre(count)
    roots = low + places * (high - low)
    return roots**2, 2 * roots * (high - low) * weights * stats.halfnorm.pdf(roots**2, 0, scale)


def separate_scales(seed, size, levels=6):
    """`size` scales that share no rows, under known noise. The posterior is a product."""
    rng = np.random.default_rng(seed)
    y = rng.normal(0, np.hypot(1, rng.uniform(0, 3, size)), (levels, size))
    data = pd.DataFrame({"g": np.repeat(np.arange(levels), size), "y": y.ravel()})
    data["kind"] = np.tile([f"k{j:02}" for j in range(size)], levels)
    prior = {"(0 + kind || g)": br.Normal(sd=br.HalfNormal(2))}
    model = br.Model("y ~ 0 + (0 + kind || g)", prior=prior, noise=br.Known(sd=1))

    tau, shares = _half_normal_rule(200, 2, (0, 20))
    masses = shares * stats.norm.pdf(y[..., None], 0, np.hypot(1, tau)).prod(axis=0)
    totals, kept = masses.sum(axis=1), tau**2 / (1 + tau**2)
    shrink, shrink_square, *of_tau = [kept, kept**2, tau, tau**2] @ masses.T / totals
    mean = np.append(y * shrink, of_tau[0])
    square = np.append(y**2 * shrink_square + shrink, of_tau[1])
    return Known(model, data, np.log(totals).sum(), mean, np.sqrt(square - mean**2))


def balanced(seed, counts, sds, scales):
    """Nested groups under half-normal priors with the `scales`. The arguments are `Nested`'s."""
    rng, sizes = np.random.default_rng(seed), np.cumprod([1, *counts])
    codes = [np.arange(sizes[-1]) // size for size in sizes]
    y = sum(rng.normal(0, sd, c[-1] + 1)[c] for sd, c in zip(sds, codes, strict=False))
    data = pd.DataFrame({"y": y} | {f"g{j}": codes[j] for j in range(1, len(counts))})
    prior = {f"(1 | g{j})": br.Normal(sd=br.HalfNormal(scales[j])) for j in range(1, len(counts))}
    model = br.Model(
        f"y ~ {' + '.join(prior)}",
        prior=prior | {"Intercept": br.Flat()},
        noise=br.HalfNormal(scales[0]),
    )

    means = np.array([np.bincount(c, y)[c] / size for c, size in zip(codes, sizes, strict=True)])
    squares, dfs = np.sum(np.diff(means, axis=0) ** 2, axis=1), -np.diff(sizes[-1] // sizes)
    found = Nested(sizes[:-1], dfs, squares, list(map(half_normal, scales))).reference()
    constant = -((len(y) - 1) * np.log(2 * np.pi) + np.log(len(y))) / 2
    return Known(model, data, found.log_integral + constant, *found.scales.T[:2])


def two_nested(seed):
    rng = np.random.default_rng(seed)
    counts = rng.choice([2, 4, 10]), rng.choice([2, 3, 6]), rng.choice([3, 6, 20])
    return balanced(seed, counts, (1, *rng.choice([0, 0.5, 2], 2)), (3, 3, 3))


def conflict(seed):
    """A prior on the groups' sd that is far tighter than the rows allow."""
    rng = np.random.default_rng(seed)
    each, levels = rng.choice([3, 5, 10, 30]), rng.choice([5, 10, 20, 50])
    between = np.exp(rng.uniform(np.log(5), np.log(200)))
    # Near this scale, "all noise" and "all groups" explain the rows about equally well.
    even = between / (each * np.log(between) * np.sqrt(levels))
    scales = 5 * between, even * np.exp(rng.uniform(-0.7, 0.7))
    return balanced(seed, (each, levels), (1, between), scales)
