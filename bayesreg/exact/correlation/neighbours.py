"""What the fitted rows of a series tell of the noise at other rows of it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import isqrt

import numpy as np

from bayesreg.common.arrays import Flags, Floats, Integers
from bayesreg.exact.correlation import whitener_of
from bayesreg.exact.correlation.base import Whitener
from bayesreg.exact.correlation.residuals import correlation_points
from bayesreg.specification.priors.hyperparameters import Unknowns
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows, concatenate

_FIRST_WINDOW = 64


@dataclass(frozen=True, eq=False)
class Neighbours:
    """N rows, of which some are observed, and n are to be foreseen from the other observed ones.

    The methods take S draws of θ, by name. Without correlation, nothing is foreseen.
    """

    resolved: ResolvedModel
    rows: Rows
    observed: Flags  # (N,)
    places: Integers  # (N,): each row's place among all that are to be foreseen, or −1.

    @classmethod
    def among(cls, resolved: ResolvedModel, fitted: Rows, chosen: Integers) -> "Neighbours":
        """Foresee each of some fitted rows from all the others."""
        places = np.full(len(fitted), -1)
        places[chosen] = np.arange(len(chosen))
        return cls(resolved, fitted, np.ones(len(fitted), dtype=bool), places)

    @classmethod
    def of(cls, resolved: ResolvedModel, fitted: Rows, new: Rows, theta: Unknowns) -> "Neighbours":
        """Foresee new rows, from as many fitted ones as matter at any of some draws of θ."""
        if fitted.weights is not None and new.weights is None:
            new = replace(new, weights=np.ones(len(new)))
        places = np.append(np.full(len(fitted), -1), np.arange(len(new)))
        everything = cls(resolved, concatenate([fitted, new]), places < 0, places)
        return everything.narrowed(theta)

    @cached_property
    def wanted(self) -> Integers:
        """Which of the rows are to be foreseen, (n,)."""
        return np.flatnonzero(self.places >= 0)

    @cached_property
    def whitener(self) -> Whitener | None:
        return whitener_of(self.resolved, self.rows)

    def take(self, chosen: Flags | Integers) -> "Neighbours":
        rows = self.rows.take(chosen)
        return Neighbours(self.resolved, rows, self.observed[chosen], self.places[chosen])

    def narrowed(self, theta: Unknowns) -> "Neighbours":
        """Without other series, or distant rows if a window four times as wide changes nothing."""
        if (series := self.rows.series) is None or not self.wanted.size:
            return self.take(self.wanted)
        if not (shared := np.isin(series.codes, series.codes[self.wanted])).all():
            return self.take(shared).narrowed(theta)
        if series.places.shape[1] > 1:
            return self
        order, window, last = series.order, _FIRST_WINDOW, None
        every, asked = np.arange(len(order)), np.flatnonzero(self.places[order] >= 0)
        probes = {name: x[:: -(-len(x) // 32)] for name, x in theta.items()}
        residuals = np.random.default_rng(0).standard_normal((1, len(order), 1))
        while True:
            near = np.empty(len(order), dtype=bool)
            near[order] = asked.searchsorted(every - window) < asked.searchsorted(
                every + window + 1
            )
            if near.sum() > len(near) / 2:
                return self
            part = self.take(near)
            shift, variance = part.foresee(probes, residuals[:, near])
            found = np.append(shift, variance / variance.max(initial=1e-300))
            if last and np.allclose(found, last[1], rtol=0, atol=1e-9):
                return last[0]
            window, last = 4 * window, (part, found)

    def by_series(self) -> Iterator["Neighbours"]:
        """Parts that are independent given w, and that each touch few of the groups' columns."""
        if self.rows.series is None or not self.rows.groups:
            yield self
            return
        # Each series may bring columns of its own, and each part has an overhead.
        codes = self.rows.series.codes
        batch = codes // isqrt(codes.max(initial=0) + 1)
        order = np.argsort(batch, kind="stable")
        yield from map(self.take, np.split(order, np.flatnonzero(np.diff(batch[order])) + 1))

    def foresee(self, theta: Unknowns, residuals: Floats) -> tuple[Floats, Floats]:
        """The noise's mean (S, n, P) and variance (S, n), from residuals (S or 1, N, P)."""
        sd = self.resolved.noise_scale(self.rows, theta)
        own = sd[:, self.wanted]
        if self.whitener is None:
            return np.zeros((*own.shape, residuals.shape[-1])), own**2
        x = correlation_points(self.resolved, theta)
        mean, variance = self.whitener.given_others(x, residuals / sd[..., None], self.observed)
        return own[..., None] * mean[:, self.wanted], own**2 * variance[:, self.wanted]

    def covariance(self, theta: Unknowns) -> Floats:
        """That of the noise at new rows, given the observed ones: (S, n, n)."""
        own = self.resolved.noise_scale(self.rows, theta)[:, self.wanted]
        if self.whitener is None:
            return own[..., None] ** 2 * np.eye(len(self.wanted))
        x = correlation_points(self.resolved, theta)
        links = self.whitener.correlations(x, self.wanted)
        left = (links - self.whitener.given_others(x, links, self.observed)[0])[:, self.wanted]
        return own[:, None] * own[..., None] * (left + left.mT) / 2
