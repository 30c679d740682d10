"""Increasing maps from normal scores to each coordinate, fitted to its quantiles.

The log of a scale that few levels inform has a long tail on the left and a wall on the right.
Without a warp, an importance sampler visits the first too seldom and the second too often.
"""

from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from scipy.special import ndtr

from bayesreg.common.arrays import Flags, Floats

SCORES = np.linspace(-2.7, 2.7, 19)  # Warps are fitted to the quantiles at these normal scores.
_KNOTS = np.r_[-1e9, np.linspace(-4.5, 4.5, 61), 1e9]
_FAR_SLOPE = 0.8  # What the far upper tail of an uncertain scale gains, in its log for each score.


@dataclass(frozen=True, eq=False)
class Warp:
    """Each coordinate is linear in its score between the knots, where it has the `heights`."""

    heights: Floats  # (d, knots)

    @classmethod
    def through(cls, quantiles: Floats) -> "Warp":
        """The closest to some quantiles (len(SCORES), d): a shape, shifted and scaled."""
        shapes, at_scores = _shapes()
        importance = np.exp(-(SCORES**2) / 4)  # Outer quantiles are less well known.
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
    """Maps whose log slope is a cubic that levels off in the tails: at the knots and at SCORES."""
    s = np.tanh((_KNOTS[1:] + _KNOTS[:-1]) / 6)
    cubics = product(np.linspace(-3, 3, 41), np.linspace(-1, 2.5, 15), np.linspace(-2, 2, 9))
    slopes = np.exp(np.array(list(cubics)) @ [s, s**2, s**3 - 0.3 * s])
    inner = np.cumsum(slopes[:, :-1] * np.r_[0, np.diff(_KNOTS[1:-1])], axis=1)
    shapes = np.column_stack([_KNOTS[0] * slopes[:, 0], inner, _KNOTS[-1] * slopes[:, -1]])
    to_scores = [np.interp(SCORES, _KNOTS, unit) for unit in np.eye(len(_KNOTS))]
    return shapes, shapes @ to_scores
