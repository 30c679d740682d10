"""The model restated as one stack of rows: the data's, then one for each coefficient's prior.

Given θ, the unknowns other than w, every row states that

    zᵢ = (yᵢ − cᵢᵀw) / sdᵢ(θ) ~ a standard normal, Student-t or Laplace

The z are independent, except for the data's under correlated noise, and for the rows of one
level's correlated effects. Rows whose sd is the same function of θ share an entry of `Spreads`.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.sparse import csr_array, diags_array, eye_array, kron, vstack

from bayesreg.common.arrays import Floats, Integers
from bayesreg.mcmc import correlation
from bayesreg.mcmc.compression import compressed
from bayesreg.mcmc.unknowns import ThetaLayout, effects_root
from bayesreg.specification.noise.model import NoiseCurve, ProportionalNoise
from bayesreg.specification.priors.blocks import (
    CorrelatedBlock,
    FlatBlock,
    GaussianBlock,
    HorseshoeBlock,
    LaplaceBlock,
    LearnedBlock,
    PriorBlock,
)
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import GroupRows, Rows
from bayesreg.specification.simulate import horseshoe_names

_NEVER = -300.0  # The log of a ratio that is zero.


class RowDistribution(IntEnum):
    NORMAL = 0
    STUDENT = 1
    LAPLACE = 2


class Spreads(NamedTuple):
    """G standard deviations: sd = scale × (1 + ratio²)^power, with both logs linear in θ.

    The power ½ adds a second variance, and −½ adds a second precision.
    """

    log_scale: Any  # (G, S + 1)
    log_ratio: Any  # (G, S + 1)
    power: Any  # (G,)

    def logs(self, state: Any, xp: Any = np) -> Any:
        """log sd at the state (θ, 1). `xp` is NumPy or PyTensor."""
        return self.log_scale @ state + self.power * xp.log1p(xp.exp(2 * (self.log_ratio @ state)))


class Couplings(NamedTuple):
    """For every two effects of each level: their rows, and their place in a flat (E, E) matrix."""

    first: Any
    second: Any
    entry: Any


@dataclass(frozen=True, eq=False)
class System:
    """n rows, whose columns are those of the groups (Q) and then the plain ones (P)."""

    unknowns: ThetaLayout
    columns: Integers  # (M,): each column's place in w.
    level: Integers  # (Q,): a number shared by the columns of one level of one term.
    sparse: csr_array  # (n, Q)
    plain: Floats  # (n, P)
    target: Floats  # (n,)
    tails: Integers  # (n,)
    spreads: Spreads
    spread: Integers  # (n,): which of them each row has.
    counts: Floats  # (G,): how many rows each stands for, before any were compressed.
    couplings: Couplings
    spacing: correlation.Spacing
    constant: float  # What the log density has beside the rows' own terms.
    observed: int  # How many of the rows come from the data.
    rows_used: int

    @property
    def correlated(self) -> int:
        """How many leading rows have correlated noise."""
        return int(self.spacing.bounds[-1])

    @cached_property
    def correlation_places(self) -> Integers:
        stated = self.unknowns.resolved.noise.correlation
        return self.unknowns.places_of(*(stated.hyperparameters if stated else ()))

    def sds(self, theta: Floats) -> Floats:
        """Of each row, (n,)."""
        return np.asarray(np.exp(self.spreads.logs(np.append(theta, 1.0)))[self.spread])

    def residual(self, coefficients: Floats) -> Floats:
        """y − Cw, for w in the order of `columns`."""
        of_groups, of_plain = np.split(coefficients, [len(self.level)])
        return np.asarray(self.target - self.sparse @ of_groups - self.plain @ of_plain)

    def whitened(self, matrix: Any, theta: Floats, root_weights: Floats) -> Any:
        """Rows (n, k), dense or sparse, weighted and made independent with unit variance at θ."""
        diagonal = root_weights / self.sds(theta)
        first, second, entry = self.couplings
        diagonal[first] = 0
        whitener = diags_array(diagonal, format="csr")
        if len(entry):
            root = effects_root(theta, self.unknowns.effect_places())
            inverse = solve_triangular(root, np.eye(len(root)), lower=True).ravel()
            whitener += csr_array((inverse[entry], (first, second)), shape=whitener.shape)
        matrix = whitener @ matrix
        if not self.correlated:
            return matrix
        if isinstance(matrix, np.ndarray):
            matrix[: self.correlated] = self.decorrelated(matrix[: self.correlated], theta)[0]
            return matrix
        data = self._decorrelated_sparse(matrix[: self.correlated], theta)
        return vstack([data, matrix[self.correlated :]], format="csr")

    def decorrelated(self, matrix: Floats, theta: Floats) -> tuple[Floats, float]:
        """L⁻¹ times the data's rows, where LLᵀ is the noise's correlation; and log det L."""
        columns, x = np.array(matrix.T, order="C"), theta[self.correlation_places]
        return columns.T, correlation.whiten(columns, np.empty(0), x, *self.spacing)

    def _decorrelated_sparse(self, matrix: csr_array, theta: Floats) -> csr_array:
        """Each series touches few columns. Pack those to the left, whiten them, and unpack."""
        entries, bounds, width = matrix.tocoo(), self.spacing.bounds, matrix.shape[1]
        series = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
        touched, which = np.unique(series[entries.row] * width + entries.col, return_inverse=True)
        firsts = np.searchsorted(touched, np.arange(len(bounds) - 1) * width)
        slots = which - firsts[series[entries.row]]
        packed = np.zeros((len(series), slots.max(initial=-1) + 1))
        packed[entries.row, slots] = entries.data
        white = self.decorrelated(packed, theta)[0]
        rows, slots = np.nonzero(white)
        columns = touched[firsts[series[rows]] + slots] % max(width, 1)
        return csr_array((white[rows, slots], (rows, columns)), shape=matrix.shape)


class _RowStack(NamedTuple):
    """The rows of the data, or of one prior block."""

    sparse: csr_array
    dense: Floats  # The plain columns beside the target.
    tails: RowDistribution
    spreads: Spreads
    spread: Integers
    counts: Integers
    constant: float


def restate(resolved: ResolvedModel, rows: Rows) -> System:
    unknowns, spacing = ThetaLayout(resolved, rows), correlation.independent()
    if resolved.noise.correlation and rows.series and len(rows):
        spacing = correlation.spacing_of(resolved.noise.correlation, rows.series)
        rows = rows.take(rows.series.order)

    # Eliminating the terms with the most levels first keeps the factor of the precision sparse.
    terms = sorted((group.term for group in rows.groups), key=lambda term: -len(term.levels))
    none = np.empty(0, int)
    of_groups = np.concatenate([none, *(term.columns.ravel() for term in terms)])
    level = np.concatenate([none, *(np.repeat(t.columns[:, 0], len(t.effects)) for t in terms)])
    of_plain = rows.plain_columns

    blocks = [block for block in resolved.blocks if not isinstance(block, FlatBlock)]
    parts = [_data_part(unknowns, rows, of_groups)]
    parts += [_prior_part(unknowns, block, of_groups, of_plain) for block in blocks]
    first_rows = np.cumsum([len(part.dense) for part in parts])
    first_spreads = np.cumsum([0, *(len(part.counts) for part in parts[:-1])])
    dense = np.vstack([part.dense for part in parts])
    return System(
        unknowns,
        np.append(of_groups, of_plain),
        level,
        vstack([part.sparse for part in parts], format="csr"),
        dense[:, :-1],
        dense[:, -1],
        np.concatenate([np.full(len(part.dense), part.tails) for part in parts]),
        Spreads(*map(np.concatenate, zip(*(part.spreads for part in parts), strict=True))),
        np.concatenate([p.spread + first for p, first in zip(parts, first_spreads, strict=True)]),
        np.concatenate([part.counts for part in parts]).astype(float),
        _couplings(unknowns, dict(zip(blocks, first_rows, strict=False))),
        spacing,
        sum(part.constant for part in parts),
        len(parts[0].dense),
        len(rows),
    )


def _spreads(log_scale: Floats, log_ratio: Floats | None = None, power: float = 0.0) -> Spreads:
    if log_ratio is None:
        log_ratio = np.append(np.zeros(log_scale.shape[1] - 1), _NEVER)
    log_scale, log_ratio = np.broadcast_arrays(log_scale, log_ratio)
    return Spreads(log_scale, log_ratio, np.full(len(log_scale), power))


def _noise_spreads(unknowns: ThetaLayout, rows: Rows) -> tuple[Spreads, Integers]:
    """The noise's distinct sds at row weight 1, and which of them each row has."""
    varying, log_sigma = unknowns.resolved.noise.varying, unknowns.log_sigma
    if not varying or rows.noise_phi is None or not len(rows):
        return _spreads(log_sigma), np.zeros(len(rows), int)
    distinct, which = np.unique(rows.noise_phi, axis=0, return_inverse=True)
    forms = np.zeros((len(distinct), unknowns.size + 1))
    match varying:
        case NoiseCurve(centre, gamma):
            root = gamma.root @ unknowns.gamma_rotation
            forms[:, unknowns.places_of(gamma)] = (distinct - centre) @ root
            forms[:, -1] = (distinct - centre) @ gamma.mean
            return _spreads(log_sigma + forms), which
        case ProportionalNoise(proportion):
            forms[:, unknowns.places_of(proportion)] = 1
            sizes = np.abs(distinct[:, 0])
            forms[:, -1] = np.log(sizes, where=sizes > 0, out=np.full(len(sizes), 2 * _NEVER))
            return _spreads(log_sigma, forms - log_sigma, 0.5), which


def _data_part(unknowns: ThetaLayout, rows: Rows, of_groups: Integers) -> _RowStack:
    resolved, (spreads, spread) = unknowns.resolved, _noise_spreads(unknowns, rows)
    counts = np.bincount(spread, minlength=len(spreads.power))
    root = np.ones(len(rows)) if rows.weights is None else np.sqrt(rows.weights)
    dense = np.column_stack([rows.plain, rows.less_offset])
    if resolved.noise.correlation or not resolved.is_gaussian:
        dense *= root[:, None]
        groups = [GroupRows(g.term, g.codes, root[:, None] * g.values) for g in rows.groups]
    else:
        dense, groups, spread = compressed(dense, list(rows.groups), spread, root)
    sparse = sum((g.matrix(rows.width) for g in groups), csr_array((len(dense), rows.width)))
    constant = np.log(root).sum() - (len(rows) - len(dense)) * np.log(2 * np.pi) / 2
    tails = RowDistribution.NORMAL if resolved.is_gaussian else RowDistribution.STUDENT
    return _RowStack(sparse[:, of_groups], dense, tails, spreads, spread, counts, constant)


def _prior_part(
    unknowns: ThetaLayout, block: PriorBlock, of_groups: Integers, of_plain: Integers
) -> _RowStack:
    resolved, size = unknowns.resolved, len(block.columns)
    unit = unknowns.log_sigma if resolved.scaled else unknowns.constant(0)
    mean: Floats = np.zeros(size)
    root: Floats = np.ones(size)
    matrix, tails, spreads = resolved.w_to_u[block.columns], RowDistribution.NORMAL, _spreads(unit)
    match block:
        case GaussianBlock():
            mean, root = mean + block.mean, block.root
        case LearnedBlock():
            mean, spreads = mean + block.mean, _spreads(unit + unknowns.form(block.scale.name))
        case CorrelatedBlock():
            to_stated = np.linalg.inv(block.covariance.to_effects)
            matrix = kron(eye_array(size // len(to_stated)), to_stated, format="csr") @ matrix
            spreads = _spreads(unknowns.constant(0))
        case LaplaceBlock():
            root, tails = block.scale, RowDistribution.LAPLACE
        case HorseshoeBlock():
            _, slab, local = horseshoe_names(block)
            spike = unknowns.log_global(block) + unknowns.form(local)
            root, spreads = 1 / block.spread, _spreads(spike, spike - unknowns.form(slab), -0.5)
    if root.ndim == 2:
        inverse, root = csr_array(solve_triangular(root, np.eye(size), lower=True)), np.diag(root)
    else:
        inverse = diags_array(1 / root, format="csr")
    matrix = inverse @ matrix
    dense = np.column_stack([matrix[:, of_plain].toarray(), inverse @ mean])
    spread = np.arange(size) % len(spreads.power)
    constant = -np.log(root).sum()
    return _RowStack(
        matrix[:, of_groups], dense, tails, spreads, spread, np.bincount(spread), constant
    )


def _couplings(unknowns: ThetaLayout, first_rows: dict[PriorBlock, int]) -> Couplings:
    width, start, found = len(unknowns.effect_places()), 0, [np.empty((3, 0), int)]
    for block in unknowns.correlated_blocks:
        size = len(block.covariance.effects)
        levels = first_rows[block] + np.arange(0, len(block.columns), size)
        for i, j in np.ndindex(size, size):
            entry = np.full(len(levels), (start + i) * width + start + j)
            found.append(np.array([levels + i, levels + j, entry]))
        start += size
    return Couplings(*np.hstack(found))
