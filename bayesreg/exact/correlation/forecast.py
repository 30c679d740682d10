"""The exact posterior of observations whose noise is partly foreseen from their neighbours.

Given θ, the foreseen noise is linear in the neighbours' residuals, A(t − Φw). So an observation
is the linear function (φ − AΦ)w + At of the coefficients, plus the noise that is not foreseen.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import isqrt

import numpy as np
from scipy.sparse import csr_array, eye_array

from bayesreg.common.arrays import Flags, Floats, Integers, slices
from bayesreg.exact.correlation import whitener_of
from bayesreg.exact.correlation.base import Whitener
from bayesreg.exact.solution import Solution
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows, concatenate

_FIRST_WINDOW = 64
_CELLS = 2**21


@dataclass(frozen=True, eq=False)
class Neighbours:
    """N rows, of which some are observed, and n are to be foreseen from the other observed ones.

    The methods take S values of θ in unconstrained form, x (S, D). Without correlation, nothing is
    foreseen.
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
    def of(cls, resolved: ResolvedModel, fitted: Rows, new: Rows, x: Floats) -> "Neighbours":
        """Foresee new rows, from as many fitted ones as matter at any of some values of θ."""
        if new.series is None or not len(new):
            return cls(resolved, new, np.zeros(len(new), dtype=bool), np.arange(len(new)))
        if fitted.weights is not None and new.weights is None:
            new = replace(new, weights=np.ones(len(new)))
        places = np.append(np.full(len(fitted), -1), np.arange(len(new)))
        everything = cls(resolved, concatenate([fitted, new]), places < 0, places)
        return everything._narrowed(x[:: -(-len(x) // 32)])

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

    def _narrowed(self, x: Floats) -> "Neighbours":
        """Without other series, or distant rows if a window four times as wide changes nothing."""
        series = self.rows.series
        assert series is not None
        if not (shared := np.isin(series.codes, series.codes[self.wanted])).all():
            return self.take(shared)._narrowed(x)
        if series.places.shape[1] > 1:
            return self
        rank, window, last = np.argsort(series.order), _FIRST_WINDOW, None
        asked = np.sort(rank[self.wanted])
        residuals = np.random.default_rng(0).standard_normal((1, len(rank), 1))
        while True:
            before, up_to = asked.searchsorted([rank - window, rank + window + 1])
            near = before < up_to
            if near.sum() > len(near) / 2:
                return self
            part = self.take(near)
            shift, variance = part.foresee(x, residuals[:, near])
            found = np.append(shift, variance / variance.max(initial=1e-300))
            if last and np.allclose(found, last[1], rtol=0, atol=1e-9):
                return last[0]
            window, last = 4 * window, (part, found)

    def by_series(self) -> list["Neighbours"]:
        """Parts that are independent given w, and that each touch few of the groups' columns."""
        if self.rows.series is None or not self.rows.groups:
            return [self]
        # Each series may bring columns of its own, and each part has an overhead.
        codes = self.rows.series.codes
        batch = codes // isqrt(codes.max(initial=0) + 1)
        return [self.take(batch == each) for each in np.unique(batch[self.wanted])]

    def _sd(self, x: Floats) -> Floats:
        weights = np.ones(len(self.rows)) if self.rows.weights is None else self.rows.weights
        return self.resolved.noise_sd(self.rows.noise_phi, x) / np.sqrt(weights)

    def foresee(self, x: Floats, residuals: Floats) -> tuple[Floats, Floats]:
        """The noise's mean (S, n, P) and variance (S, n), from residuals (S or 1, N, P)."""
        sd, x = self._sd(x), x[:, self.resolved.correlation_entries]
        own = sd[:, self.wanted]
        if self.whitener is None:
            return np.zeros((*own.shape, residuals.shape[-1])), own**2
        mean, variance = self.whitener.given_others(x, residuals / sd[..., None], self.observed)
        return own[..., None] * mean[:, self.wanted], own**2 * variance[:, self.wanted]

    def covariance(self, x: Floats) -> Floats:
        """That of the noise at new rows, given the observed ones: (S, n, n)."""
        own, x = self._sd(x)[:, self.wanted], x[:, self.resolved.correlation_entries]
        if self.whitener is None:
            return own[..., None] ** 2 * np.eye(len(self.wanted))
        links = self.whitener.correlations(x, self.wanted)
        left = (links - self.whitener.given_others(x, links, self.observed)[0])[:, self.wanted]
        return own[:, None] * own[..., None] * (left + left.mT) / 2


class Forecast:
    """The rows that `neighbours` foresee, at all the points if that is quick, or else at fewer."""

    def __init__(
        self, solution: Solution, neighbours: Neighbours, *, jointly: bool = False
    ) -> None:
        self.neighbours, self._joint = neighbours, jointly * len(neighbours.wanted)
        columns = neighbours.rows.fixed_phi.shape[1] + 4 + self._joint
        seconds = 1e-8 * len(neighbours.rows) * columns
        seconds += neighbours.whitener.cost(columns) if neighbours.whitener else 0
        # As so many linear functions, each of which takes about 10⁻⁷ s at a point.
        self.parts = solution.components_for(int(5e7 * seconds), seconds=2)

    @classmethod
    def of(cls, solution: Solution, new: Rows, *, jointly: bool = False) -> "Forecast":
        fitted, x = solution.summary.as_cells().rows, solution.thinned.points
        return cls(solution, Neighbours.of(solution.resolved, fitted, new, x), jointly=jointly)

    def moments(self) -> Floats:
        """The means, their variances, and those of the noise that is not foreseen: (3, K, n)."""
        moments = np.empty((3, len(self.parts.points), len(self.neighbours.wanted)))
        for points, places, means, roots, noise in self._pieces(self.neighbours.by_series()):
            moments[:, points[:, None], places] = means, np.sum(roots**2, axis=-1), noise
        return moments

    def joint(self) -> Iterator[tuple[int, Floats, Floats]]:
        """For each point: its number, and the observations' mean (n,) and covariance (n, n)."""
        for points, _, means, roots, _ in self._pieces([self.neighbours]):
            noise = self.neighbours.covariance(self.parts.points[points])
            yield from zip(points, means, noise + roots @ roots.mT, strict=True)

    def _pieces(
        self, neighbourhoods: list[Neighbours]
    ) -> Iterator[tuple[Integers, Integers, Floats, Floats, Floats]]:
        """Which S points and n rows; their means (S, n) and the roots (S, n, R) of those means'
        covariance; and the variances (S, n) of the noise that is not foreseen."""
        used, x = list(map(_columns_used, neighbourhoods)), self.parts.points
        with self.parts.solver.threads():
            for batch, given in self.parts.conditionals():
                for each, (selection, columns) in zip(neighbourhoods, used, strict=True):
                    means, roots = given.roots(selection)
                    width = max(columns.shape[1], roots.shape[-1], self._joint)
                    for some in slices(len(means), _CELLS // (len(columns) * width)):
                        points = np.arange(len(x))[batch][some]
                        shift, noise = each.foresee(x[points], columns[None])
                        matrix = columns[each.wanted, :-1] - shift[..., :-1]
                        centres = np.matvec(matrix, means[some]) + shift[..., -1]
                        yield points, each.places[each.wanted], centres, matrix @ roots[some], noise


def _columns_used(neighbours: Neighbours) -> tuple[csr_array, Floats]:
    """The matrix that picks the entries of u which these rows use, and [their columns, t]."""
    matrix = csr_array(neighbours.resolved.projected(neighbours.rows.phi))
    used = np.unique(matrix.indices)
    selection = eye_array(matrix.shape[1], format="csr")[used]
    return selection, np.column_stack([matrix[:, used].toarray(), neighbours.rows.less_offset])
