"""Noise whose correlation falls with distance."""

from functools import cached_property

import numpy as np
from scipy import special
from scipy.linalg.lapack import dpotrf, dtrtrs

from bayesreg.common.arrays import Flags, Floats, Integers, slices
from bayesreg.exact.correlation.base import Whitener, less_carried, whiten_banded
from bayesreg.exact.correlation.kalman import StateSpace
from bayesreg.exact.correlation.markov import exponential_link
from bayesreg.specification.noise.model import DecayCorrelation
from bayesreg.specification.series import Series

_SHORT = 24  # Series up to this length are factored together, row by row.
_CELLS = 2**21  # The most correlations that are held at one time, beyond one matrix.


class DecayWhitener(Whitener):
    def __init__(self, correlation: DecayCorrelation, series: Series) -> None:
        super().__init__(series)
        self._kind, self._has_nugget = correlation.kind, correlation.nugget is not None

    def _shares(self, x: Floats) -> tuple[Floats, Floats]:
        """The shares (K, 1) of the variance that are correlated, and that are not."""
        logit = x[:, 1:] if self._has_nugget else np.full((len(x), 1), -np.inf)
        return special.expit(-logit), special.expit(logit)

    def _at(self, x: Floats, distances: Floats) -> Floats:
        """The correlation (K, …) of different rows at some distances."""
        d = np.exp(-x[:, :1]) * distances.ravel()
        if self._kind == "spherical":
            shape = np.maximum(1 - d, 0) ** 2 * (1 + d / 2)
        elif self._kind == "matern32":
            shape = (1 + np.sqrt(3) * d) * np.exp(-np.sqrt(3) * d)
        else:
            shape = np.exp(-(d**2) if self._kind == "gaussian" else -d)
        return np.reshape(self._shares(x)[0] * shape, (len(x), *distances.shape))

    def _as_one_series(self, x: Floats, chosen: Integers) -> Floats:
        return self._at(x, _distances(self.series.places, self.series.places[chosen]))


class NuggetWhitener(DecayWhitener):
    """Exponential decay along one column: a Markov process, seen through a nugget."""

    @property
    def cost(self) -> float:
        return 3e-8 * self.series.count

    @cached_property
    def _gaps(self) -> tuple[Floats, Integers]:
        return np.unique(self.series.gaps(self.series.places[:, 0]), return_inverse=True)

    def _transitions(self, x: Floats) -> tuple[Floats, Floats]:
        """For each distinct gap, how much of the process is carried over and how much is new."""
        carried, added = exponential_link(x[:, :1], self._gaps[0])
        return carried, added * self._shares(x)[0]

    def _whitened(self, x: Floats, columns: Floats) -> tuple[Floats, Floats]:
        carried, added = (each[:, self._gaps[1]] for each in self._transitions(x))
        nugget = self._shares(x)[1]
        bands = added + nugget * (1 + carried**2), -nugget * np.roll(carried, -1, axis=1)
        return whiten_banded(less_carried(columns, carried), np.stack(bands, axis=1))

    def _given_others(self, x: Floats, columns: Floats, observed: Flags) -> tuple[Floats, Floats]:
        carried, added = (each[..., None, None] for each in self._transitions(x))
        process = StateSpace(carried, added, self._shares(x)[1], self._gaps[1])
        return process.given_others(columns, observed)


class DenseWhitener(DecayWhitener):
    """A dense matrix for each series. Series of one length are taken together."""

    @property
    def cost(self) -> float:
        sizes = np.bincount(self.series.codes).astype(float)
        return float(np.sum(5e-9 * sizes**2 + 1e-11 * sizes**3))

    @cached_property
    def _places(self) -> Floats:
        return self.series.places[self.series.order]

    @cached_property
    def _by_length(self) -> list[tuple[Integers, Floats]]:
        """The sorted rows (S, n) of the series of each length, and their distances (S, n, n)."""
        position = np.argsort(self.series.order)
        each = (position[members] for members in self.series.members_by_size)
        return [(rows, _distances(self._places[rows], self._places[rows])) for rows in each]

    def _whitened(self, x: Floats, columns: Floats) -> tuple[Floats, Floats]:
        whitened = np.array(np.broadcast_to(columns, (len(x), *columns.shape[1:])))
        log_determinant = np.zeros(len(x))
        for rows, distances in self._by_length:
            for points in slices(len(x), _CELLS // distances.size):
                factor = self._factor(x[points], distances)
                whitened[points, rows] = _solve_lower(factor, whitened[points, rows])
                log_determinant[points] += 2 * np.log(np.einsum("ksii->ksi", factor)).sum((1, 2))
        return whitened, log_determinant

    def _given_others(self, x: Floats, columns: Floats, observed: Flags) -> tuple[Floats, Floats]:
        columns = np.broadcast_to(columns, (len(x), *columns.shape[1:]))
        mean, variance = np.zeros(columns.shape), np.ones(columns.shape[:2])
        for rows in np.split(np.arange(len(observed)), np.flatnonzero(self.series.is_first)[1:]):
            seen, new = rows[observed[rows]], rows[~observed[rows]]
            if not seen.size:
                continue
            among, across = (_distances(self._places[seen], self._places[to]) for to in (seen, new))
            for k in slices(len(x), _CELLS // (among.size + across.size)):
                factor = self._factor(x[k], among)
                inverse = _solve_lower(factor, np.broadcast_to(np.eye(len(seen)), factor.shape))
                whitened, link = inverse @ columns[k, seen], inverse @ self._at(x[k], across)
                mean[k, new], variance[k, new] = link.mT @ whitened, 1 - np.sum(link**2, axis=1)
                variance[k, seen] = alone = 1 / np.sum(inverse**2, axis=1)
                mean[k, seen] = columns[k, seen] - alone[..., None] * (inverse.mT @ whitened)
        return mean, variance

    def _factor(self, x: Floats, distances: Floats) -> Floats:
        """The lower Cholesky factors (K, …, n, n), with NaN where there is none."""
        matrices, size = self._at(x, distances), distances.shape[-1]
        matrices[..., range(size), range(size)] = 1
        if size <= _SHORT:
            for j in range(size):  # NumPy's own would give up on all if one failed.
                matrices[..., j:, j] -= np.vecdot(matrices[..., j:, :j], matrices[..., j, None, :j])
                matrices[..., j:, j] /= np.sqrt(matrices[..., j, j, None])
            return np.tril(matrices)
        for matrix in matrices.reshape(-1, size, size):
            upper, failed = dpotrf(matrix.T, overwrite_a=True)
            matrix[:] = np.nan if failed else upper.T
        return matrices


def _solve_lower(factors: Floats, columns: Floats) -> Floats:
    solved = np.array(columns)
    if (size := factors.shape[-1]) <= _SHORT:
        for j in range(size):
            solved[..., j : j + 1, :] -= factors[..., j : j + 1, :j] @ solved[..., :j, :]
            solved[..., j, :] /= factors[..., j, j, None]
        return solved
    for each in np.ndindex(factors.shape[:-2]):
        solved[each] = dtrtrs(factors[each].T, solved[each], trans=1)[0]
    return solved


def _distances(first: Floats, second: Floats) -> Floats:
    """Between each of some places (…, n, C) and each of others (…, m, C): (…, n, m)."""
    distances: Floats = np.linalg.norm(first[..., :, None, :] - second[..., None, :, :], axis=-1)
    return distances
