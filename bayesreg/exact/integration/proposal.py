"""A mixture that approximates the density, and the heavier-tailed proposal drawn from it.

Each component is a correlated Gaussian whose axes are then warped one by one. The log of a scale
that few levels inform has a long tail on the left and a wall on the right. Without a warp, an
importance sampler visits the first too seldom and the second too often.
"""

from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from math import lgamma

import numpy as np
from scipy.special import gammaincinv, logsumexp, ndtr, ndtri, softmax

from bayesreg.common.arrays import Flags, Floats, Integers
from bayesreg.exact.integration.integrand import Integrand
from bayesreg.exact.integration.modes import Mode, as_mode

_SCORES = np.linspace(-2.7, 2.7, 19)  # Warps are fitted to the quantiles at these normal scores.
_KNOTS = np.r_[-1e9, np.linspace(-4.5, 4.5, 61), 1e9]
_FAR_SLOPE = 0.8  # What the far upper tail of an uncertain scale gains, in its log for each score.
_SCAN = np.array([-12, -6, -3.8, -2.4, -1.2, 1.2, 2.4, 3.8, 6, 12])  # In sds from a mode.
_MAX_COMPONENTS = 8
_UNCOVERED = 3.5  # A point whose weight would be exp(3.5) times the mode's gets a component.
_MISFIT = 0.05  # The Kullback–Leibler divergence past which a component is added.
_RESERVED = 0.3  # Of the points, for a minor component that causes most of the error.
_WIDE_SHARE, _WIDE_DF, _WIDE_SCALE = 0.125, 4.0, 1.3  # The part that keeps the weights bounded.


@dataclass(frozen=True, eq=False)
class Warp:
    """Increasing maps from normal scores to each coordinate, which are linear between the knots."""

    heights: Floats  # (d, knots)

    @classmethod
    def through(cls, quantiles: Floats) -> "Warp":
        """The closest to some quantiles (len(_SCORES), d): a shape, shifted and scaled."""
        shapes, at_scores = _shapes()
        importance = np.exp(-(_SCORES**2) / 4)  # Outer quantiles are less well known.
        importance /= importance.sum()
        means = at_scores @ importance
        centred = at_scores - means[:, None]
        covariances, variances = (centred * importance) @ quantiles, centred**2 @ importance
        best = np.argmax(covariances / np.sqrt(variances)[:, None], axis=0)
        scales = covariances[best, np.arange(len(best))] / variances[best]
        shifts = importance @ quantiles - scales * means[best]
        return cls(shifts[:, None] + scales[:, None] * shapes[best])

    def widened(self, is_scale: Flags) -> "Warp":
        """With longer tails, to draw from."""
        low, middle, high, upper = self.points(np.outer([-1, 0, 1, 2], np.ones(len(is_scale))))
        # An uncertain scale's sd is decided in its upper tail. The far part of the stretch covers
        # a shoulder beyond the quantiles that the warp was fitted to.
        doubts = is_scale * np.minimum(upper - middle, 1)
        near, far = np.logaddexp(0, 2 * _KNOTS - 2) / 2, np.logaddexp(0, 4 * _KNOTS - 7) / 4
        scores = _KNOTS[:, None] + np.outer(near, doubts * 1.2 / np.sqrt(len(is_scale)))
        heights = self.points(scores).T + np.outer(doubts * _FAR_SLOPE, far)
        # The others' far tails are no shorter than a Gaussian's of their width. A fitted wall would
        # confirm itself: no point falls behind it to show mass there.
        depths = np.clip(np.abs(_KNOTS[1:] + _KNOTS[:-1]) / 2 - 1.5, 0, 1)
        least = np.outer(~is_scale * (high - low) / 2, depths * np.diff(_KNOTS))
        left, right = np.hsplit(np.maximum(least - np.diff(heights), 0), 2)
        lowered = -np.cumsum(left[:, ::-1], axis=1)[:, ::-1]
        return Warp(heights + np.column_stack([lowered, 0 * low, np.cumsum(right, axis=1)]))

    def points(self, scores: Floats) -> Floats:
        pairs = zip(scores.T, self.heights, strict=True)
        return np.transpose([np.interp(u, _KNOTS, heights) for u, heights in pairs])

    def scores(self, points: Floats) -> tuple[Floats, Floats]:
        """The scores u (K, d), and the log of the Jacobian du/dx, (K,)."""
        scores, log_jacobian = np.empty(points.T.shape), np.zeros(len(points))
        for j, heights in enumerate(self.heights):
            slopes = np.diff(_KNOTS) / np.diff(heights)
            piece = np.searchsorted(heights[1:-1], points[:, j])
            knot = np.maximum(piece, 1)
            scores[j] = _KNOTS[knot] + (points[:, j] - heights[knot]) * slopes[piece]
            log_jacobian += np.log(slopes)[piece]
        return scores.T, log_jacobian


def weighted_quantiles(values: Floats, weights: Floats, scores: Floats) -> Floats:
    """The quantiles at the levels Φ(scores). Each value stands at the middle of its weight."""
    order = np.argsort(values)
    levels = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
    return np.asarray(np.interp(ndtr(scores), levels, values[order]))


@cache
def _shapes() -> tuple[Floats, Floats]:
    """Maps whose log slope is a cubic that levels off in the tails: at the knots and at _SCORES."""
    s = np.tanh((_KNOTS[1:] + _KNOTS[:-1]) / 6)
    cubics = product(np.linspace(-3, 3, 41), np.linspace(-1, 2.5, 15), np.linspace(-2, 2, 9))
    slopes = np.exp(np.array(list(cubics)) @ [s, s**2, s**3 - 0.3 * s])
    inner = np.cumsum(slopes[:, :-1] * np.r_[0, np.diff(_KNOTS[1:-1])], axis=1)
    shapes = np.column_stack([_KNOTS[0] * slopes[:, 0], inner, _KNOTS[-1] * slopes[:, -1]])
    to_scores = [np.interp(_SCORES, _KNOTS, unit) for unit in np.eye(len(_KNOTS))]
    return shapes, shapes @ to_scores


@dataclass(frozen=True, eq=False)
class Component:
    """shear x = warp(root z), for a standard normal z.

    Warping the axes one by one would bend a narrow ridge. So the shear first takes from a
    coordinate its regression on the earlier ones, where they nearly determine it.
    """

    shear: Floats  # Lower triangular, with ones on the diagonal.
    warp: Warp
    root: Floats  # Lower triangular.

    @classmethod
    def at_mode(cls, integrand: Integrand, mode: Mode) -> "Component":
        """Each axis is warped to the density along the line on which the others follow it."""
        lower = np.linalg.qr(mode.root.T, mode="r").T
        lower *= np.sign(np.diag(lower))
        determined = np.diag(lower) < 0.3 * mode.sds
        residuals = np.linalg.inv(lower / np.diag(lower))
        shear = np.where(determined[:, None], residuals, np.eye(len(lower)))
        sds = np.linalg.norm(shear @ lower, axis=1)
        root = np.tril(shear @ lower) / sds[:, None]
        lines = root @ lower.T
        falls = mode.height - integrand.log_density(mode.x + _SCAN[:, None, None] * lines)
        quantiles = np.transpose([_quantiles_along(fall) for fall in falls.T])
        return cls(shear, Warp.through(shear @ mode.x + sds * quantiles), root)

    def refitted(self, points: Floats, weights: Floats) -> "Component":
        """Fitted to weighted points. The fewer they are, the more it stays as it was."""
        size, count = len(self.root), effective_size(weights)
        points, weights = points @ self.shear.T, weights / weights.sum()
        found = np.transpose([weighted_quantiles(x, weights, _SCORES) for x in points.T])
        before = self.warp.points(np.tile(_SCORES, (size, 1)).T)
        trust = count / (count + 30)
        warp = Warp.through(trust * found + (1 - trust) * before)
        scores = warp.scores(points)[0].clip(-5, 5)
        trust = count / (count + 5 * size)
        moments = trust * (scores.T * weights) @ scores + (1 - trust) * self.root @ self.root.T
        return Component(self.shear, warp, np.linalg.cholesky(moments))

    def points(self, z: Floats) -> Floats:
        return self.warp.points(z @ self.root.T) @ np.linalg.inv(self.shear).T

    def whitened(self, points: Floats) -> tuple[Floats, Floats]:
        """z (K, d), and the log of the Jacobian dz/dx, (K,)."""
        scores, log_jacobian = self.warp.scores(points @ self.shear.T)
        return scores @ np.linalg.inv(self.root).T, log_jacobian - np.log(np.diag(self.root)).sum()


def _quantiles_along(falls: Floats) -> Floats:
    """At _SCORES, of a density whose log has fallen by so much at each place of the scan."""
    # The root of the fall is nearly linear. A rise belongs to another mode.
    left, right = np.sqrt(2 * falls.clip(0, 200)).reshape(2, -1)
    left, right = np.maximum.accumulate(left[::-1])[::-1], np.maximum.accumulate(right)
    fine = np.linspace(_SCAN[0], _SCAN[-1], 961)
    roots = np.interp(fine, np.insert(_SCAN, len(left), 0), np.r_[-left, 0, right])
    return weighted_quantiles(fine, np.exp(-(roots**2) / 2), _SCORES)


class Proposal:
    """The approximation Σ shareₘ componentₘ. The proposal itself is wider, and has Student-t z.

    A share of its points may be `reserved` for each component.
    """

    def __init__(
        self,
        components: list[Component],
        shares: Floats,
        is_scale: Flags,
        reserved: Floats | int = 0,
    ) -> None:
        self.components, self.shares, self.is_scale = components, shares, is_scale
        self.size, self.unreserved = len(is_scale), float(1 - np.sum(reserved))
        self._widened = [replace(each, warp=each.warp.widened(is_scale)) for each in components]
        self._df = 10.0 + 2 * self.size
        # A minor mode far away can hold much of a variance, so it gets more than its share.
        flattened = np.sqrt(shares) + 0.03
        self._drawn_shares = self.unreserved * flattened / flattened.sum() + reserved

    @classmethod
    def covering(cls, integrand: Integrand, modes: list[Mode], ridge_points: Floats) -> "Proposal":
        """A component at each mode, and at each point of a ridge that the others would miss."""
        peaks, components = list(modes), [Component.at_mode(integrand, mode) for mode in modes]
        points = np.vstack([modes[0].x, ridge_points])
        heights = integrand.log_density(points)
        while True:
            proposal = cls(components, softmax([x.log_mass for x in peaks]), integrand.is_scale)
            log_ratios = heights - proposal.log_density(points)
            worst = np.argmax(log_ratios)
            if len(peaks) >= _MAX_COMPONENTS or log_ratios[worst] < log_ratios[0] + _UNCOVERED:
                return proposal
            peaks.append(as_mode(integrand, points[worst], heights[worst]))
            components.append(Component.at_mode(integrand, peaks[-1]))
            heights[worst] = -np.inf

    def log_components(self, points: Floats) -> Floats:
        """The terms (m, K) of the approximation's density."""
        squares, log_jacobians = _squares(self.components, points)
        normal = -(squares + self.size * np.log(2 * np.pi)) / 2
        return np.asarray(np.log(self.shares)[:, None] + log_jacobians + normal)

    def log_density(self, points: Floats) -> Floats:
        """Of the proposal, (K,)."""
        squares, log_jacobians = _squares(self._widened, points)
        radial = np.logaddexp(
            np.log(1 - _WIDE_SHARE) + _log_student(squares, self.size, self._df, 1.0),
            np.log(_WIDE_SHARE) + _log_student(squares, self.size, _WIDE_DF, _WIDE_SCALE),
        )
        terms = np.log(self._drawn_shares)[:, None] + log_jacobians + radial
        return np.asarray(np.logaddexp.reduce(terms))

    def draw(self, uniforms: Floats) -> Floats:
        """Points of the proposal, from uniform numbers (K, d + 2)."""
        which, within = _choose(self._drawn_shares, uniforms[:, 0])
        wide = within < _WIDE_SHARE
        df, scale = np.where(wide, _WIDE_DF, self._df), np.where(wide, _WIDE_SCALE, 1.0)
        radii = scale * np.sqrt(df / (2 * gammaincinv(df / 2, uniforms[:, -1])))
        return _points(self._widened, which, radii[:, None] * ndtri(uniforms[:, 1:-1]))

    def draw_approximation(self, uniforms: Floats) -> Floats:
        """Points of the approximation, from uniform numbers (K, d + 1)."""
        which = _choose(self.shares, uniforms[:, 0])[0]
        return _points(self.components, which, ndtri(uniforms[:, 1:]))

    def jittered(self, points: Floats, amount: float, rng: np.random.Generator) -> Floats:
        """Points moved by about `amount` sds, in a way that leaves the approximation as it is."""
        terms = self.log_components(points)
        which = np.argmax(terms + rng.gumbel(size=terms.shape), axis=0)
        z = amount * rng.standard_normal(points.shape)
        for m, component in enumerate(self.components):
            z[which == m] += np.sqrt(1 - amount**2) * component.whitened(points[which == m])[0]
        return _points(self.components, which, z)

    def improved(self, points: Floats, log_density: Floats, log_ratios: Floats) -> "Proposal":
        """Fitted to an importance sample, with one more component if it still fits badly."""
        usable, log_integral = np.isfinite(log_density), logsumexp(log_ratios) - np.log(len(points))
        points, log_density = points[usable], log_density[usable] - log_integral
        weights = softmax(log_ratios[usable])
        # While a few points hold all the weight, fit to a flatter density.
        while effective_size(weights) < min(20 + 2 * self.size, np.count_nonzero(weights) / 4):
            weights = weights**0.8 / np.sum(weights**0.8)
        proposal, count = self._refitted(points, weights), len(self.components)
        divergence = weights @ (log_density - np.logaddexp.reduce(proposal.log_components(points)))
        enough = effective_size(weights) > max(10, 2 * self.size) * self.size * (count + 1)
        if divergence > _MISFIT and enough and count < _MAX_COMPONENTS:
            proposal = proposal._extended(points, weights, log_density)
        for _ in range(3 if len(proposal.components) > 1 else 0):
            proposal = proposal._refitted(points, weights)
        return proposal

    def aimed(self, points: Floats, squared_errors: Floats) -> "Proposal":
        """With points reserved for a minor component that causes most of the error, if one does."""
        blame = softmax(self.log_components(points), axis=0) @ squared_errors
        starved = (blame > blame.sum() / 2) & (self._drawn_shares < _RESERVED / 2)
        if not starved.any():
            return self
        return Proposal(self.components, self.shares, self.is_scale, _RESERVED * starved)

    def _refitted(self, points: Floats, weights: Floats) -> "Proposal":
        """One step of the EM algorithm on weighted points."""
        parts = softmax(self.log_components(points), axis=0) * weights + 1e-100
        pairs = zip(self.components, parts, strict=True)
        components = [component.refitted(points, part) for component, part in pairs]
        return Proposal(components, parts.sum(axis=1) / parts.sum(), self.is_scale)

    def _extended(self, points: Floats, weights: Floats, log_density: Floats) -> "Proposal":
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
        return Proposal(components, np.append((1 - share) * self.shares, share), self.is_scale)


def effective_size(weights: Floats) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))


def _squares(components: list[Component], points: Floats) -> tuple[Floats, Floats]:
    """|z|² and the log Jacobian in each component, both (m, K)."""
    each = [component.whitened(points) for component in components]
    return np.array([(z**2).sum(axis=1) for z, _ in each]), np.array([s for _, s in each])


def _points(components: list[Component], which: Integers, z: Floats) -> Floats:
    points = np.empty_like(z)
    for m, component in enumerate(components):
        points[which == m] = component.points(z[which == m])
    return points


def _choose(shares: Floats, uniforms: Floats) -> tuple[Integers, Floats]:
    """A component for each uniform number, and where in that component's share it fell."""
    starts = np.cumsum(shares) - shares
    which = np.searchsorted(starts[1:], uniforms)
    return which, (uniforms - starts[which]) / shares[which]


def _log_student(squares: Floats, size: int, df: float, scale: float) -> Floats:
    constant = lgamma((df + size) / 2) - lgamma(df / 2) - size * np.log(df * np.pi * scale**2) / 2
    return np.asarray(constant - (df + size) / 2 * np.log1p(squares / (df * scale**2)))
