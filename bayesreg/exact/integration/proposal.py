"""A mixture that approximates the density, and the heavier-tailed proposal drawn from it.

Each component is a Gaussian whose axes are then warped by sinh–arcsinh functions (Jones and
Pewsey, 2009). The warp matters: the log of a scale that few levels inform has a long left tail.
"""

from dataclasses import dataclass
from functools import cached_property
from math import lgamma

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import gammaincinv, logsumexp, ndtr, ndtri, softmax

from bayesreg.common.arrays import Floats, Integers
from bayesreg.exact.integration.integrand import Integrand
from bayesreg.exact.integration.modes import Mode

_SCORES = np.linspace(-2.4, 2.4, 17)  # Warps are fitted to the quantiles at these normal scores.
_SKEWS, _POWERS = (
    grid.ravel() for grid in np.meshgrid(np.linspace(-1.5, 1.5, 61), np.geomspace(0.7, 2.2, 25))
)
_SHAPES = np.sinh(_POWERS[:, None] * np.arcsinh(_SCORES) + _SKEWS[:, None])
_SCAN = np.array([1.0, 2.0, 3.2, 5.0, 8.0, 14.0])  # In sds from a mode.
_WIDE_SHARE, _WIDE_DF, _WIDE_SCALE = 0.125, 4.0, 1.3  # The part that keeps the weights bounded.


@dataclass(frozen=True, eq=False)
class Warp:
    """xⱼ = shiftⱼ + scaleⱼ sinh(powerⱼ asinh(uⱼ) + skewⱼ), for normal scores u."""

    shift: Floats
    scale: Floats
    skew: Floats
    power: Floats

    @classmethod
    def through(cls, quantiles: Floats) -> "Warp":
        """The closest to some quantiles (len(_SCORES), d), by least squares."""
        centred = _SHAPES - _SHAPES.mean(axis=1, keepdims=True)
        lengths = np.linalg.norm(centred, axis=1)
        matches = centred @ (quantiles - quantiles.mean(axis=0)) / lengths[:, None]
        best = matches.argmax(axis=0)
        scale = matches.max(axis=0) / lengths[best]
        shift = quantiles.mean(axis=0) - scale * _SHAPES[best].mean(axis=1)
        return cls(shift, scale, _SKEWS[best], _POWERS[best])

    def points(self, scores: Floats) -> Floats:
        return self.shift + self.scale * np.sinh(self.power * np.arcsinh(scores) + self.skew)

    def scores(self, points: Floats) -> tuple[Floats, Floats]:
        """u (K, d), and the log of the Jacobian du/dx, (K,)."""
        scaled = (points - self.shift) / self.scale
        scores = np.sinh((np.arcsinh(scaled) - self.skew) / self.power)
        stretch = np.log((1 + scores**2) / (1 + scaled**2)).sum(axis=1) / 2
        return scores, stretch - np.log(self.scale * self.power).sum()


@dataclass(frozen=True, eq=False)
class Component:
    """x = warp(root z), for a standard normal z."""

    warp: Warp
    root: Floats  # Lower triangular.

    @classmethod
    def at_mode(cls, integrand: Integrand, mode: Mode) -> "Component":
        """Each axis is warped to the density along the line on which the others follow it."""
        covariance = mode.root @ mode.root.T
        lines = covariance / mode.sds[:, None]
        scan = np.r_[-_SCAN[::-1], _SCAN]
        falls = mode.height - integrand.log_density(mode.x + scan[:, None, None] * lines)
        fine = np.linspace(scan[0], scan[-1], 561)
        quantiles = []
        for fall in falls.T:
            # The root of the fall is nearly linear. A rise belongs to another mode.
            left, right = np.sqrt(2 * fall.clip(0, 200)).reshape(2, -1)
            left, right = np.maximum.accumulate(left[::-1])[::-1], np.maximum.accumulate(right)
            roots = np.interp(fine, np.r_[-_SCAN[::-1], 0, _SCAN], np.r_[-left, 0, right])
            quantiles.append(weighted_quantiles(fine, np.exp(-(roots**2) / 2), _SCORES))
        warp = Warp.through(mode.x + mode.sds * np.transpose(quantiles))
        triangle = np.linalg.qr((mode.root / mode.sds[:, None]).T, mode="r").T
        return cls(warp, triangle * np.sign(np.diag(triangle)))

    def refitted(self, points: Floats, weights: Floats) -> "Component":
        """Fitted to weighted points. The fewer they are, the more it stays as it was."""
        size, count = len(self.root), effective_size(weights)
        weights = weights / weights.sum()
        found = np.transpose([weighted_quantiles(x, weights, _SCORES) for x in points.T])
        trust = count / (count + 30)
        warp = Warp.through(trust * found + (1 - trust) * self.warp.points(_SCORES[:, None]))
        scores = warp.scores(points)[0].clip(-5, 5)
        trust = count / (count + 5 * size)
        moments = trust * (scores.T * weights) @ scores + (1 - trust) * self.root @ self.root.T
        return Component(warp, np.linalg.cholesky(moments))

    def points(self, z: Floats) -> Floats:
        return self.warp.points(z @ self.root.T)

    def whitened(self, points: Floats) -> tuple[Floats, Floats]:
        """z (K, d), and the log of the Jacobian dz/dx, (K,)."""
        scores, stretch = self.warp.scores(points)
        z = solve_triangular(self.root, scores.T, lower=True, check_finite=False).T
        return z, stretch - np.log(np.diag(self.root)).sum()


@dataclass(frozen=True, eq=False)
class Proposal:
    """The approximation Σ shareₘ componentₘ. The proposal itself has Student-t z."""

    components: list[Component]
    shares: Floats

    @classmethod
    def at_modes(cls, integrand: Integrand, modes: list[Mode]) -> "Proposal":
        components = [Component.at_mode(integrand, mode) for mode in modes]
        return cls(components, softmax([mode.log_mass for mode in modes]))

    @property
    def size(self) -> int:
        return len(self.components[0].root)

    @cached_property
    def _drawn_shares(self) -> Floats:
        """A minor mode far away can hold much of a variance, so it gets more than its share."""
        flattened = np.sqrt(self.shares) + 0.03
        return np.asarray(flattened / flattened.sum())

    @property
    def _df(self) -> float:
        return 12.0 + 3 * self.size

    def _squares(self, points: Floats) -> tuple[Floats, Floats]:
        """|z|² and the log Jacobian in each component, both (m, K)."""
        each = [component.whitened(points) for component in self.components]
        return np.array([(z**2).sum(axis=1) for z, _ in each]), np.array([s for _, s in each])

    def log_components(self, points: Floats) -> Floats:
        """The terms (m, K) of the approximation's density."""
        squares, stretch = self._squares(points)
        log_shares = np.log(self.shares)[:, None]
        return np.asarray(log_shares + stretch - (squares + self.size * np.log(2 * np.pi)) / 2)

    def log_density(self, points: Floats) -> Floats:
        """Of the proposal, (K,)."""
        squares, stretch = self._squares(points)
        radial = np.logaddexp(
            np.log(1 - _WIDE_SHARE) + _log_student(squares, self.size, self._df, 1.0),
            np.log(_WIDE_SHARE) + _log_student(squares, self.size, _WIDE_DF, _WIDE_SCALE),
        )
        return np.asarray(
            np.logaddexp.reduce(np.log(self._drawn_shares)[:, None] + stretch + radial)
        )

    def draw(self, uniforms: Floats) -> Floats:
        """Points of the proposal, from uniform numbers (K, d + 2)."""
        which, within = _choose(self._drawn_shares, uniforms[:, 0])
        wide = within < _WIDE_SHARE
        df, scale = np.where(wide, _WIDE_DF, self._df), np.where(wide, _WIDE_SCALE, 1.0)
        radii = scale * np.sqrt(df / (2 * gammaincinv(df / 2, uniforms[:, -1])))
        return self._points(which, radii[:, None] * ndtri(uniforms[:, 1:-1]))

    def draw_approximation(self, uniforms: Floats) -> Floats:
        """Points of the approximation, from uniform numbers (K, d + 1)."""
        return self._points(_choose(self.shares, uniforms[:, 0])[0], ndtri(uniforms[:, 1:]))

    def jittered(self, points: Floats, amount: float, rng: np.random.Generator) -> Floats:
        """Points moved by about `amount` sds, in a way that leaves the approximation as it is."""
        terms = self.log_components(points)
        which = np.argmax(terms + rng.gumbel(size=terms.shape), axis=0)
        z = amount * rng.standard_normal(points.shape)
        for m, component in enumerate(self.components):
            z[which == m] += np.sqrt(1 - amount**2) * component.whitened(points[which == m])[0]
        return self._points(which, z)

    def _points(self, which: Integers, z: Floats) -> Floats:
        points = np.empty_like(z)
        for m, component in enumerate(self.components):
            points[which == m] = component.points(z[which == m])
        return points

    def refitted(self, points: Floats, weights: Floats) -> "Proposal":
        """One step of the EM algorithm on weighted points."""
        parts = softmax(self.log_components(points), axis=0) * weights + 1e-100
        components = list(map(lambda c, part: c.refitted(points, part), self.components, parts))
        return Proposal(components, parts.sum(axis=1) / parts.sum())

    def extended(self, points: Floats, weights: Floats, log_density: Floats) -> "Proposal":
        """With one more component, where the normalised `log_density` most exceeds this one's."""
        terms = self.log_components(points)
        lacking = weights * -np.expm1(np.minimum(logsumexp(terms, axis=0) - log_density, 0))
        worst = np.argmax(lacking)
        nearest = self.components[np.argmax(terms[:, worst])]
        z = nearest.whitened(points)[0]
        # Of the directions to the points that lack most, take the one with most lacking that way.
        directions = z[np.argsort(-lacking)[:32]]
        lengths = np.linalg.norm(z, axis=1)
        aligned = directions @ z.T > 0.5 * np.outer(np.linalg.norm(directions, axis=1), lengths)
        part = lacking * aligned[np.argmax(aligned @ lacking)] + 1e-100
        share = float(np.clip(2 * part.sum(), 0.05, 0.5))
        components = [*self.components, nearest.refitted(points, part)]
        return Proposal(components, np.append((1 - share) * self.shares, share))


def effective_size(weights: Floats) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))


def weighted_quantiles(values: Floats, weights: Floats, scores: Floats) -> Floats:
    """The quantiles at the levels Φ(scores). Each value stands at the middle of its weight."""
    order = np.argsort(values)
    levels = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
    return np.asarray(np.interp(ndtr(scores), levels, values[order]))


def _choose(shares: Floats, uniforms: Floats) -> tuple[Integers, Floats]:
    """A component for each uniform number, and where in that component's share it fell."""
    starts = np.cumsum(shares) - shares
    which = np.searchsorted(starts[1:], uniforms)
    return which, (uniforms - starts[which]) / shares[which]


def _log_student(squares: Floats, size: int, df: float, scale: float) -> Floats:
    constant = lgamma((df + size) / 2) - lgamma(df / 2) - size * np.log(df * np.pi * scale**2) / 2
    return np.asarray(constant - (df + size) / 2 * np.log1p(squares / (df * scale**2)))
