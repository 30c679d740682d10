"""Linear functions of w, with or without noise, as the Gaussian mixtures that they are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from bayesreg.common.arrays import Floats, Integers, Matrix, slices
from bayesreg.common.quantiles import mixture_quantiles
from bayesreg.common.threads import CELLS, by_blocks
from bayesreg.exact.integration.rule import IntegrandRule
from bayesreg.exact.solution import Solution
from bayesreg.exact.solvers.base import Components
from bayesreg.exact.theta.integrand import probed
from bayesreg.specification.rows import Rows

_PROBES = 12
_MOST_NUMBERS = 8_000_000  # Points × functions, in one array.

type _Some = slice | Integers


class Extra(NamedTuple):
    """An independent N(0, factorsᵢ × variance) for each of N functions, given θ."""

    factors: Floats
    # At points x (K, D) and some of the functions: (K, n), or (K, 1) if it is the same for all.
    variance: Callable[[Floats, _Some], Floats]
    scales: tuple[str, ...]  # The names of those that it grows with.


@dataclass(frozen=True, eq=False)
class Mixture:
    """The posterior of each entry of matrix @ w + offset + e, for a matrix (N, M).

    Given θ, e is a sum of Gaussian `extras`, such as the noise and the effects of new levels.
    """

    solution: Solution
    matrix: Matrix
    offset: Floats | None = None
    extras: tuple[Extra, ...] = ()
    _shared: dict[Any, Any] = field(default_factory=dict)  # Work that does not depend on e.

    @classmethod
    def of_coefficients(cls, solution: Solution, columns: Integers | slice) -> "Mixture":
        """Those that the integration has watched need no second pass over the points."""
        every, rule = solution.resolved.unit_rows, solution.rule
        found, wanted = cls(solution, every[columns]), np.arange(every.shape[0])[columns]
        if isinstance(rule, IntegrandRule) and len(found) * len(rule.weights) <= _MOST_NUMBERS / 8:
            watched, fixed = probed(solution.solver), solution.summary.fixed_columns
            # A group's effects may have been watched in a rotated basis.
            if np.isin(wanted, np.intersect1d(watched, fixed)).all():
                curve = [each[:, watched.searchsorted(wanted)] for each in rule.evaluation[1:]]
                found._shared.update(parts=solution.whole, key=(solution.whole, 0), curve=curve)
        return found

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    def with_noise(self, rows: Rows) -> "Mixture":
        """Add the noise of the rows that these functions are the curve at."""

        def variance(x: Floats, some: _Some) -> Floats:
            noise_phi = None if rows.noise_phi is None else rows.noise_phi[some]
            with np.errstate(over="ignore"):  # Far from the rows, a noise curve may be infinite.
                return self.solution.resolved.noise_sd(noise_phi, x) ** 2

        factors = np.ones(len(rows)) if rows.weights is None else 1 / rows.weights
        return replace(self, extras=(*self.extras, Extra(factors, variance, ("sigma",))))

    def tail_index(self, below: float = np.inf) -> Floats:
        """Moments of this order and above do not exist, (N,). Those not `below` are infinite."""
        tails, indices = self.solution.tails, self.solution.tail_indices(self.matrix, below)
        if tails and tails.least < below:
            for extra in self.extras:
                index = min(map(tails.of_scale, extra.scales), default=np.inf)
                indices = np.minimum(indices, np.where(extra.factors > 0, index, np.inf))
        return indices

    @cached_property
    def mean(self) -> Floats:
        mean = self._curve_moments[0] + (0 if self.offset is None else self.offset)
        return np.where(self.tail_index(below=3) > 1, mean, np.nan)

    @cached_property
    def sd(self) -> Floats:
        variance = self._curve_moments[1] + sum(map(self._expected_variance, self.extras))
        return np.where(self.tail_index(below=3) > 2, np.sqrt(variance), np.inf)

    def _expected_variance(self, extra: Extra) -> Floats:
        """The variance of one extra, averaged over θ, (N,)."""
        whole, weights, x = self.solution.whole, self._parts.weights, self._parts.points
        if (first := extra.variance(whole.points, slice(2))).shape[1] < 2:
            return np.asarray(extra.factors * (whole.weights @ first))
        each = by_blocks(lambda some: weights @ extra.variance(x, some), len(self), len(weights))
        return np.asarray(extra.factors * each)

    def cdf(self, values: Floats) -> Floats:
        parts = self._parts

        def below(means: Floats, variances: Floats, some: slice) -> Floats:
            with np.errstate(divide="ignore", invalid="ignore"):
                scores = np.nan_to_num((values[some] - means) / np.sqrt(variances), nan=np.inf)
            return np.asarray(np.minimum(parts.weights @ ndtr(scores), 1.0))

        return self.over_components(parts, below)

    def quantiles(self, levels: Sequence[float]) -> Floats:
        parts = self._shorter_rule(levels)
        return self.over_components(
            parts,
            lambda means, variances, _: mixture_quantiles(parts.weights, means, variances, levels),
        )

    @property
    def _parts(self) -> Components:
        return self._shared.get("parts") or self.solution.components_for(len(self))

    @property
    def _curve_moments(self) -> Floats:
        """The mean and the variance of matrix @ w, (2, N)."""
        if "moments" not in self._shared:
            self._shared["moments"] = replace(self, offset=None, extras=())._mixed_moments()
        return np.asarray(self._shared["moments"])

    def _mixed_moments(self) -> Floats:
        if known := self.solution.mean_and_root:

            def from_root(some: slice) -> Floats:
                projected = self.solution.resolved.projected(self.matrix[some])
                spread = projected @ known[1].T
                return np.array([projected @ known[0], np.einsum("ij,ij->i", spread, spread)])

            return np.asarray(by_blocks(from_root, len(self), self.matrix.shape[1]))
        weights = self._parts.weights

        def mixed(means: Floats, variances: Floats, _: slice) -> Floats:
            mean = weights @ means
            return np.array([mean, weights @ (variances + (means - mean) ** 2)])

        return self.over_components(self._parts, mixed)

    def over_components(
        self, parts: Components, work: Callable[[Floats, Floats, slice], Floats]
    ) -> Floats:
        """Join work(means, variances, which functions) over blocks of the functions."""

        def on_block(block: slice) -> Floats:
            if self._shared.get("key") != (parts, block.start):
                projected = self.solution.resolved.projected(self.matrix[block])
                self._shared.update(key=(parts, block.start), curve=parts.moments(projected))
            means, variances = self._shared["curve"]

            def on_part(part: slice) -> Floats:
                some = slice(block.start + part.start, block.start + part.stop)
                moments = self.with_extras(parts, means[:, part], variances[:, part], some)
                return work(*moments, some)

            return np.asarray(by_blocks(on_part, means.shape[1], max(len(parts.weights), 8)))

        # Blocks are as large as memory allows, and their parts stay in the processor's cache.
        blocks = slices(len(self) or 1, _MOST_NUMBERS // len(parts.weights))
        return np.concatenate(list(map(on_block, blocks)), axis=-1)

    def with_extras(
        self, parts: Components, means: Floats, variances: Floats, some: _Some
    ) -> tuple[Floats, Floats]:
        for extra in self.extras:
            variances = variances + extra.factors[some] * extra.variance(parts.points, some)
        return means if self.offset is None else means + self.offset[some], variances

    def _shorter_rule(self, levels: Sequence[float]) -> Components:
        """For many functions, a shorter rule that gives probes the same quantiles."""
        solution, whole, rule = self.solution, self._parts, self.solution.rule
        few = len(self) <= 4 * _PROBES or len(self) * len(whole.weights) <= CELLS / 2
        if few or not (shorter_rules := rule.shorter()):
            return whole
        spread = self._curve_moments[1]
        evenly = np.linspace(0, len(self) - 1, _PROBES - 2).astype(int)
        probes = np.r_[spread.argmin(), spread.argmax(), evenly]
        projected = solution.resolved.projected(self.matrix[probes])

        def at_probes(parts: Components) -> tuple[Floats, Floats]:
            means, variances = self.with_extras(parts, *parts.moments(projected), probes)
            return mixture_quantiles(parts.weights, means, variances, levels), variances

        expected, variances = at_probes(whole)
        # The harmonic mean of the sds, which a heavy tail cannot inflate.
        allowed = 1e-9 / (whole.weights @ np.maximum(variances, 1e-300) ** -0.5)
        earlier = [self._shared["key"][0]] if "key" in self._shared else []
        shorter = (Components(solution.solver, *each) for each in shorter_rules)
        for parts in chain(earlier, shorter):
            if (np.abs(at_probes(parts)[0] - expected) <= allowed).all():
                return parts
        return whole
