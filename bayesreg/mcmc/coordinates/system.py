"""The model restated as one stack of rows: the data's, then one for each coefficient's prior.

Given θ, the unknowns other than w, every row has a standardised residual

    zᵢ = (targetᵢ − cᵢᵀw) / sdᵢ(θ)

For a prior's row it is a standard normal or Laplace, and only the rows of one level's correlated
effects depend on each other. For the data's rows, the likelihood gives the density from z.
Rows whose sd is the same function of θ share an entry of `Sds`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.sparse import csr_array, diags_array, eye_array, kron, vstack

from bayesreg.common.arrays import Floats, Integers
from bayesreg.mcmc.compiled import correlation, density
from bayesreg.mcmc.compiled.arithmetic import LOG_ROOT_TAU
from bayesreg.mcmc.coordinates.observed import (
    RowsTerm,
    compressed,
    independent_rows,
    noise_sds,
    sds_from,
    spacing_of,
)
from bayesreg.mcmc.coordinates.theta import ThetaLayout
from bayesreg.mcmc.internals import Native
from bayesreg.specification.priors import blocks
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import GroupRows, Rows


@dataclass(frozen=True, eq=False)
class System:
    """n rows, whose columns are those of the groups (Q) and then the fixed ones (P)."""

    layout: ThetaLayout
    columns: Integers  # (M,): each column's place in w.
    level: Integers  # (Q,): a number shared by the columns of one level of one term.
    sparse: csr_array  # (n, Q)
    fixed_phi: Floats  # (n, P)
    target: Floats  # (n,)
    kinds: Integers  # (n,): DATA, NORMAL, LAPLACE or COUPLED.
    distinct_sds: density.Sds
    which_sd: Integers  # (n,)
    counts: Floats  # (G,): how many rows each stands for, before any were compressed.
    effects: density.Effects
    spacing: correlation.Spacing
    constant: float  # What the log density has beside the rows' own terms.
    observed: int  # How many of the rows come from the data.
    rows: Rows  # The data as they were given, but in the order of their series.

    @property
    def correlated(self) -> int:
        """How many leading rows have correlated noise."""
        return int(self.spacing.bounds[-1])

    @cached_property
    def likelihood(self) -> RowsTerm:
        if not self.correlated:
            return independent_rows(self.layout, self.rows, self.which_sd[: self.observed])
        forms = np.eye(self.layout.size + 1)[self.layout.correlation_places]
        return RowsTerm(Native(correlation.log_density, self.spacing), forms)

    def sds(self, theta: Floats) -> Floats:
        """Of each row, (n,)."""
        logs, _ = density.log_sds_at(np.append(theta, 1.0), self.distinct_sds)
        return np.exp(logs[self.which_sd])

    def whitened(self, matrix: Any, theta: Floats, root_weights: Floats | float = 1) -> Any:
        """Rows (n, k), dense or sparse, weighted and made independent with unit variance at θ."""
        (places, _, first, second, entry), diagonal = self.effects, root_weights / self.sds(theta)
        diagonal[first] = 0
        inverse = density.effects_factors(theta, places)[1].ravel()
        coupling = csr_array((inverse[entry], (first, second)), (len(diagonal), len(diagonal)))
        matrix = (coupling + diags_array(diagonal)) @ matrix
        if not self.correlated:
            return matrix
        if isinstance(matrix, np.ndarray):
            matrix[: self.correlated] = self.decorrelated(matrix[: self.correlated], theta)[0]
            return matrix
        data = self._decorrelated_sparse(matrix[: self.correlated], theta)
        return vstack([data, matrix[self.correlated :]], format="csr")

    def decorrelated(self, matrix: Floats, theta: Floats) -> tuple[Floats, float]:
        """L⁻¹ times the data's rows, where LLᵀ is the noise's correlation; and log det L."""
        columns, x = np.array(matrix.T, order="C"), theta[self.layout.correlation_places]
        return columns.T, correlation.whiten(columns, np.empty(0), x, self.spacing)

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
    dense: Floats  # The fixed columns beside the target.
    sds: density.Sds
    which_sd: Integers
    counts: Any
    constant: float
    kind: int = density.DATA


def restate(resolved: ResolvedModel, rows: Rows) -> System:
    layout, rows, none = ThetaLayout(resolved), resolved.centred(rows), np.empty(0, int)
    spacing = correlation.Spacing(none, np.zeros(1, int), np.empty(0), none, none)  # Of no rows.
    if resolved.noise.correlation and rows.series and len(rows):
        spacing = spacing_of(resolved.noise.correlation, rows.series)
        rows = rows.take(rows.series.order)

    # Eliminating the terms with the most levels first keeps the factor of the precision sparse.
    terms = sorted((group.term for group in rows.groups), key=lambda term: -len(term.levels))
    of_groups = np.concatenate([none, *(term.columns.ravel() for term in terms)])
    level = np.concatenate([none, *(np.repeat(t.columns[:, 0], len(t.effects)) for t in terms)])
    of_fixed = rows.fixed_columns

    proper = [block for block in resolved.blocks if not isinstance(block, blocks.FlatBlock)]
    parts = [_data_part(layout, rows, of_groups)]
    parts += [_prior_part(layout, block, of_groups, of_fixed) for block in proper]
    first_rows = np.cumsum([len(part.dense) for part in parts])
    first_sds = np.cumsum([0, *(len(part.counts) for part in parts[:-1])])
    dense = np.vstack([part.dense for part in parts])
    return System(
        layout,
        np.append(of_groups, of_fixed),
        level,
        vstack([part.sparse for part in parts], format="csr"),
        dense[:, :-1],
        dense[:, -1],
        np.concatenate([np.full(len(part.dense), part.kind) for part in parts]),
        density.Sds(*map(np.concatenate, zip(*(part.sds for part in parts), strict=True))),
        np.concatenate([p.which_sd + first for p, first in zip(parts, first_sds, strict=True)]),
        np.concatenate([part.counts for part in parts]).astype(float),
        _effects(layout, dict(zip(proper, first_rows, strict=False))),
        spacing,
        sum(part.constant for part in parts) + sum(p.log_constant for p in layout.entry_priors),
        len(parts[0].dense),
        rows,
    )


def _data_part(layout: ThetaLayout, rows: Rows, of_groups: Integers) -> _RowStack:
    resolved, (sds, which_sd) = layout.resolved, noise_sds(layout, rows)
    repeats = rows.response.n_rows
    densities = repeats * ~rows.response.censored  # A probability has no units.
    counts = np.bincount(which_sd, densities, len(sds.power))
    root = np.ones(len(rows)) if rows.weights is None else np.sqrt(rows.weights)
    constant = float(densities @ np.log(root))
    target = resolved.likelihood.rough_eta(rows.response)
    dense = np.column_stack([rows.fixed_phi, rows.responding(target).less_offset])
    rotatable = resolved.is_gaussian and not resolved.noise.correlation
    root = root * np.sqrt(repeats) if rotatable else root
    dense *= root[:, None]
    groups = [GroupRows(g.term, g.codes, root[:, None] * g.values) for g in rows.groups]
    if rotatable:
        dense, groups, which_sd = compressed(dense, groups, which_sd, root)
        constant -= (repeats.sum() - len(dense)) * LOG_ROOT_TAU
    sparse = sum((g.matrix(rows.width) for g in groups), csr_array((len(dense), rows.width)))
    return _RowStack(sparse[:, of_groups], dense, sds, which_sd, counts, constant)


def _prior_part(
    layout: ThetaLayout, block: blocks.PriorBlock, of_groups: Integers, of_fixed: Integers
) -> _RowStack:
    resolved, size = layout.resolved, len(block.columns)
    unit = layout.log_sigma if resolved.scaled else layout.constant(0)
    mean: Floats = np.zeros(size)
    root: Floats = np.ones(size)
    matrix, sds, kind = resolved.w_to_u[block.columns], sds_from(unit), density.NORMAL
    match block:
        case blocks.GaussianBlock():
            mean, root = mean + block.mean, block.root
        case blocks.LearnedBlock():
            mean, sds = mean + block.mean, sds_from(unit + layout.form(block.scale.name))
            root = block.root if isinstance(block, blocks.RelatedBlock) else root
        case blocks.CorrelatedBlock():
            to_stated = np.linalg.inv(block.covariance.to_effects)
            matrix = kron(eye_array(size // len(to_stated)), to_stated, format="csr") @ matrix
            sds, kind = sds_from(layout.constant(0)), density.COUPLED
        case blocks.LaplaceBlock():
            root, kind = block.scale, density.LAPLACE
        case blocks.HorseshoeBlock():
            _, slab, local = block.names
            spike = layout.log_global(block) + layout.form(local)
            root, sds = 1 / block.spread, sds_from(spike, spike - layout.form(slab), -0.5)
    if root.ndim == 2:
        dense, root = solve_triangular(root, np.eye(size), lower=True), np.diag(root)
        if isinstance(block, blocks.RelatedBlock):  # In a pedigree, only the parents' are not 0.
            dense[np.abs(dense) * root[:, None] < 1e-13] = 0
        inverse = csr_array(dense)
    else:
        inverse = diags_array(1 / root, format="csr")
    matrix = inverse @ matrix
    dense = np.column_stack([matrix[:, of_fixed].toarray(), inverse @ mean])
    which_sd = np.arange(size) % len(sds.power)
    constant = -np.log(root).sum() - size * (np.log(2) if kind == density.LAPLACE else LOG_ROOT_TAU)
    counts = np.bincount(which_sd)
    return _RowStack(matrix[:, of_groups], dense, sds, which_sd, counts, constant, kind)


def _effects(layout: ThetaLayout, first_rows: dict[blocks.PriorBlock, int]) -> density.Effects:
    correlated = [block for block in first_rows if isinstance(block, blocks.CorrelatedBlock)]
    width, start = sum(len(block.covariance.effects) for block in correlated), 0
    places, counts, pairs = np.full((width, width), -1), np.empty(width), [np.empty((3, 0), int)]
    for block in correlated:
        size = len(block.covariance.effects)
        levels = first_rows[block] + np.arange(0, len(block.columns), size)
        columns, rows = start + np.transpose([(j, j) for j in range(size)] + block.covariance.pairs)
        places[rows, columns], counts[rows] = layout.places_of(block.covariance), len(levels)
        for i, j in np.ndindex(size, size):
            entry = np.full(len(levels), (start + i) * width + start + j)
            pairs.append(np.array([levels + i, levels + j, entry]))
        start += size
    return density.Effects(places, counts, *np.hstack(pairs))
