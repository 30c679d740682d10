"""The posterior by the textbook's formulas in 60-digit arithmetic. It shares nothing with bayesreg.

Given σ it inverts the precision matrix, and gets p(t | σ) from Bayes' rule at the posterior mean.
"""

from functools import cache

import mpmath as mp
import numpy as np

import bayesreg as br

mp.mp.dps = 60
_SOLVED = {}  # References that differ only in the prior on σ share their algebra.


def scale_density(prior):
    """p(σ)."""
    match prior:
        case br.Flat():
            return lambda s: mp.mpf(1)
        case br.Jeffreys():
            return lambda s: 1 / s
        case br.HalfNormal(scale=scale):
            return lambda s: 2 * mp.npdf(s, 0, scale)
        case br.HalfCauchy(scale=scale):
            return lambda s: 2 / (mp.pi * scale * (1 + (s / scale) ** 2))
        case br.Exponential(scale=scale):
            return lambda s: mp.exp(-s / scale) / scale
        case br.HalfStudentT(df=df, scale=scale):
            height = 2 / (scale * mp.sqrt(df) * mp.beta(0.5, df / 2))
            return lambda s: height * (1 + (s / scale) ** 2 / df) ** (-(df + 1) / 2)
        case br.GammaPrecision(shape=a, rate=b):
            height = 2 * mp.mpf(b) ** a / mp.gamma(a)
            return lambda s: height * s ** (-2 * a - 1) * mp.exp(-b / s**2)
    scale, floor = map(mp.mpf, prior)  # The default, normalised numerically.

    def shape(s):
        return mp.exp(-((s / scale) ** 2) / 2 - (floor / s) ** 2 / 2)

    with mp.workdps(20):
        total = mp.quad(shape, [floor / 50, *(floor * 10**k for k in range(12)), 100 * scale])
    return lambda s: shape(s) / total


class Reference:
    """`precision` is S₀⁻¹, with zero rows for flat weights. `noise` is a prior, or σ itself."""

    def __init__(
        self, phi, t, mean, precision, noise, *, scaled=False, weights=None, span=(-4, 12)
    ):
        weights = np.ones(len(t)) if weights is None else weights
        self.phi, self.t = mp.matrix(phi.tolist()), mp.matrix(t.tolist())
        weighted = self.phi.T * mp.diag(weights.tolist())
        self.gram, self.cross = weighted * self.phi, weighted * self.t
        self.squares = (self.t.T * mp.diag(weights.tolist()) * self.t)[0]
        self.log_weights = mp.fsum(map(mp.log, weights.tolist()))
        self.prior_mean, self.precision = mp.matrix(list(mean)), mp.matrix(precision)
        problem = (*(x.tobytes() for x in (phi, t, weights)), str(mean), str(precision), scaled)
        self.scaled, self.given = scaled, _SOLVED.setdefault(problem, cache(self._given))
        proper = [j for j in range(len(mean)) if self.precision[j, j]]
        block = mp.matrix([[self.precision[i, j] for j in proper] for i in proper])
        self.proper, self.log_det = len(proper), mp.log(mp.det(block)) if proper else 0

        if isinstance(noise, float):
            self.nodes = [(mp.mpf(noise), mp.mpf(1))]
        else:
            self.density = scale_density(noise)
            self.panels = panels(span)
            self.nodes = [(s, w * self.density(s)) for s, w in gauss_nodes(self.panels)]
        heights = [w * mp.exp(self.given(s)[2]) for s, w in self.nodes]
        self.evidence = mp.fsum(heights)
        self.shares = [height / self.evidence for height in heights]
        self.log_evidence = float(mp.log(self.evidence))

    def _given(self, sigma):
        beta, count, size = 1 / sigma**2, len(self.t), len(self.prior_mean)
        prior = self.precision * (beta if self.scaled else 1)
        precision = prior + beta * self.gram
        cov = precision**-1
        mean = cov * (prior * self.prior_mean + beta * self.cross)
        away = mean - self.prior_mean
        squares = self.squares - 2 * (mean.T * self.cross)[0] + (mean.T * self.gram * mean)[0]
        doubled = count * mp.log(beta) + self.log_weights - beta * squares
        doubled += self.log_det + self.scaled * self.proper * mp.log(beta)
        doubled -= (away.T * prior * away)[0] + mp.log(mp.det(precision))
        doubled -= (count + self.proper - size) * mp.log(2 * mp.pi)
        return mean, cov, doubled / 2

    def expect(self, function):
        terms = zip(self.shares, self.nodes, strict=True)
        return sum(share * function(s, *self.given(s)[:2]) for share, (s, _) in terms)

    def linear(self, row, noise=0):
        """The mean, the sd and the cdf of row · w, with `noise` × σ² added to its variance."""
        row = mp.matrix(list(map(float, row))).T
        parts = []
        for share, (s, _) in zip(self.shares, self.nodes, strict=True):
            if share * (1 + s * s) > 1e-25:
                mean, cov, _ = self.given(s)
                parts.append((share, (row * mean)[0], (row * cov * row.T)[0] + noise * s * s))
        mean = mp.fsum(p * m for p, m, _ in parts)
        sd = mp.sqrt(mp.fsum(p * (v + (m - mean) ** 2) for p, m, v in parts))

        def cdf(x):
            return float(mp.fsum(p * mp.ncdf(x, m, mp.sqrt(v)) for p, m, v in parts))

        return float(mean), float(sd), cdf

    def sigma(self):
        mean = self.expect(lambda s, *_: s)

        def cdf(x):
            whole = [edge for edge in self.panels if edge < mp.log(x)]
            nodes = gauss_nodes([*whole, mp.log(x)])
            below = mp.fsum(w * self.density(s) * mp.exp(self.given(s)[2]) for s, w in nodes)
            return float(below / self.evidence)

        return float(mean), float(mp.sqrt(self.expect(lambda s, *_: (s - mean) ** 2))), cdf


def panels(span):
    """Edges in log σ: close together at first, then ever wider for the tail."""
    low, high = span
    return [*np.arange(low, high, 0.5), *(high + np.array([0, 1, 3, 6, 10, 15, 22, 30]))]


def gauss_nodes(edges):
    """Gauss-Legendre nodes σ, and weights for an integral over σ."""
    points, weights = np.polynomial.legendre.leggauss(12)
    for low, high in zip(edges, edges[1:], strict=False):  # noqa: RUF007
        for point, weight in zip(points, weights, strict=True):
            s = mp.exp(mp.mpf((low + high) / 2 + point * (high - low) / 2))
            yield s, s * weight * (high - low) / 2
