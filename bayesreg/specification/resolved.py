"""The model in force: its priors as numbers for every column, with the defaults filled in.

The blocks partition the columns and are independent. They are priors on u, the coefficients of
the columns after some have had others projected out, as a default intercept is from every column:

    Φw = (Φ − ΦP) u,  so  w = u − Pu        (the Jacobian is 1)
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from scipy.sparse import csr_array, eye_array

from bayesreg.common.arrays import Floats, Integers, times
from bayesreg.common.limits import MAX_HYPERPARAMETERS
from bayesreg.errors import BayesregError, listing
from bayesreg.specification.likelihoods import Gaussian, Likelihood, Observations
from bayesreg.specification.noise.model import NoiseModel
from bayesreg.specification.priors.blocks import FlatBlock, LearnedBlock, PriorBlock
from bayesreg.specification.priors.hyperparameters import (
    Cutpoints,
    Hyperparameter,
    NoiseCoefficients,
    Scale,
    Theta,
    Unknowns,
)
from bayesreg.specification.priors.scales import Flat, Jeffreys, Known
from bayesreg.specification.rows import Rows


@dataclass(frozen=True, eq=False)
class ResolvedModel:
    """Everything that the engines need to know of a model, other than its rows."""

    names: tuple[str, ...]
    blocks: tuple[PriorBlock, ...]
    noise: NoiseModel
    scaled: bool = False  # Whether σ multiplies the spread of w, as under ScaledNormal.
    # P (M, M): column j has Pᵢⱼ times column i taken out. It never touches a group's columns.
    projection: csr_array | None = None
    likelihood: Likelihood = field(default_factory=Gaussian)
    from_data: bool = False  # Whether any number here was taken from the rows.
    censored: bool = False
    cutpoints: Cutpoints | None = None
    # The logit of the share of extra zeros: an intercept, and then the columns of `noise_phi`.
    zeros: NoiseCoefficients | None = None

    @cached_property
    def theta(self) -> Theta:
        """In the order in which a summary lists them. No entry has a special place."""
        sigma = (self.noise.sigma,) if self.noise.sigma else ()
        of_blocks = (each for block in self.blocks for each in block.hyperparameters)
        others = (*self.noise.shape_parameters, *self.likelihood_parts)
        return Theta((*sigma, *of_blocks, *others))

    @property
    def likelihood_parts(self) -> tuple[Hyperparameter, ...]:
        """The likelihood's share of θ."""
        return (*self.likelihood.hyperparameters, *filter(None, (self.cutpoints, self.zeros)))

    @property
    def correlation_entries(self) -> list[int]:
        """Where the correlation's hyperparameters lie in θ."""
        parts = self.noise.correlation.hyperparameters if self.noise.correlation else ()
        return [self.theta.entry(name) for part in parts for name in part.names]

    @property
    def scaled_columns(self) -> dict[str, Integers]:
        """The columns whose spread each scale of the prior blocks sets, by the scale's name."""
        found = dict[str, Integers]()
        for block in self.blocks:
            for part in block.hyperparameters:
                count = len(part.scale_priors)
                found |= {part.names[j]: block.columns[j::count] for j in range(count)}
        return found

    def parameters_in(self, unknowns: Unknowns, rows: Rows) -> dict[str, Floats]:
        """The likelihood's parameters in some draws: each (..., 1), but "zeros" may be (..., N).

        If the draws have no w, the cutpoints are those of the `centred` rows.
        """
        found = self.likelihood.parameters_in(unknowns)
        if self.cutpoints:
            found |= {name: x[..., None] for name, x in self.cutpoints.reported(unknowns).items()}
        if self.zeros:
            intercept, slopes = np.split(self.zeros.read(unknowns), [1], axis=-1)
            found["zeros"] = intercept + (
                0 if rows.noise_phi is None else slopes @ rows.noise_phi.T
            )
        return found

    def sigma_in(self, unknowns: Unknowns) -> Floats:
        """σ in each draw, whether it is known or not."""
        if isinstance(baseline := self.noise.baseline, Known):
            return np.full(unknowns["w"].shape[:-1], baseline.sigma)
        return unknowns["sigma"]

    def sigma_at(self, x: Floats) -> Floats:
        """The same at S values of θ in unconstrained form, x (S, D)."""
        if isinstance(baseline := self.noise.baseline, Known):
            return np.full(len(x), baseline.sigma)
        return np.exp(x[:, self.theta.entry("sigma")])

    def noise_sd(self, noise_phi: Floats | None, x: Floats) -> Floats:
        """σᵢ at weight 1 and x (S, D): (S, N), or (S, 1) if it is the same in every row."""
        sigma, varying = self.sigma_at(x)[:, None], self.noise.varying
        if varying is None or noise_phi is None:
            return sigma
        return varying.sd(sigma, noise_phi, self.theta.named(x, varying.hyperparameters))

    def scalars(self, unknowns: Unknowns) -> dict[str, Floats]:
        """The unknowns beside w, one by one and θ first, less a horseshoe's local scales."""
        named = dict[str, Floats]()
        for part in self.theta.parts:
            named |= zip(part.names, np.moveaxis(part.read(unknowns), -1, 0), strict=True)
        named |= {name: x for name, x in unknowns.items() if x.ndim < unknowns["w"].ndim}
        named |= self.cutpoints.reported(unknowns) if self.cutpoints else {}
        # A column of the user's may be called df too.
        return {f"{name}(noise)" if name in self.names else name: x for name, x in named.items()}

    def noise_scale(self, rows: Rows, unknowns: Unknowns) -> Floats:
        """σᵢ in each draw, (..., N)."""
        scale = self.sigma_in(unknowns)[..., None]
        if self.noise.varying and rows.noise_phi is not None:
            scale = self.noise.varying.sd(scale, rows.noise_phi, unknowns)
        if rows.weights is not None:
            scale = scale / np.sqrt(rows.weights)
        return np.broadcast_to(scale, (*scale.shape[:-1], len(rows)))

    def observations(self, rows: Rows, unknowns: Unknowns) -> Observations:
        """The distribution of the response at the rows, given each draw."""
        correlated = None
        if self.noise.correlation and rows.series:
            correlated = partial(self.noise.correlated, rows.series, unknowns)
        eta, scale = rows.eta(unknowns["w"]), self.noise_scale(rows, unknowns)
        parameters, trials = self.parameters_in(unknowns, rows), rows.response.n_trials
        return Observations(self.likelihood, eta, scale, parameters, trials, correlated)

    def anchored(self, each: Observations) -> Observations:
        """The same distributions, with an ordinal η measured from a cutpoint.

        If an input lies far from zero, η and the cutpoints vary together from draw to draw, so η's
        own spread would say nothing of the row.
        """
        if not (cutpoints := self.cutpoints):
            return each
        origin = each.parameters[cutpoints.names[cutpoints.anchor]]
        moved = {name: x - origin for name, x in each.parameters.items()}
        return replace(each, eta=each.eta - origin, parameters=moved)

    def centred(self, rows: Rows) -> Rows:
        """The rows as the engines take them, whose likelihood depends on w through η alone."""
        if self.cutpoints is None:
            return rows
        return replace(rows, fixed_phi=rows.fixed_phi - self.cutpoints.centre[rows.fixed_columns])

    @property
    def is_gaussian(self) -> bool:
        """Whether w integrates out in closed form."""
        return isinstance(self.likelihood, Gaussian) and not self.censored

    @property
    def learned(self) -> tuple[LearnedBlock, ...]:
        return tuple(block for block in self.blocks if isinstance(block, LearnedBlock))

    @property
    def proper(self) -> bool:
        scales = self.theta.scale_priors.values()
        return not any(isinstance(p, Flat | Jeffreys | FlatBlock) for p in [*scales, *self.blocks])

    @property
    def unit_rows(self) -> csr_array:
        """The identity (M, M), whose row j picks coefficient j."""
        return eye_array(len(self.names), format="csr")

    def projected(self, matrix: Any) -> Any:
        """The matrix (N, M) that gives from u what this one gives from w."""
        if self.projection is None:
            return matrix
        if isinstance(matrix, np.ndarray) and self.projection.nnz > 2 * len(self.names):
            # A product with a triangle that is nearly full is many times faster if it is dense.
            end = int(max(map(np.max, self.projection.nonzero()))) + 1
            projected = matrix.astype(float)
            projected[..., :end] -= matrix[..., :end] @ self.projection[:end, :end].toarray()
            return projected
        return matrix - matrix @ self.projection

    def w_from(self, u: Floats) -> Floats:
        """The coefficients w, from u (..., M)."""
        return u if self.projection is None else u - times(u, self.projection)

    def u_from(self, w: Floats) -> Floats:
        """The inverse of `w_from`."""
        return w if self.projection is None else times(w, self.w_to_u)

    @cached_property
    def w_to_u(self) -> csr_array:
        """(I − P)⁻¹. In some order P is triangular, since no column is taken from itself."""
        identity = self.unit_rows
        if self.projection is None:
            return identity
        taken = np.unique(self.projection.nonzero()[0])
        taken_from = {column: self.projection[[column]].indices for column in taken}
        order = np.array(list(TopologicalSorter(taken_from).static_order()), dtype=int)
        lower = self.projection[order][:, order].toarray()
        beyond = solve_triangular(-lower, lower, lower=True, unit_diagonal=True)
        return identity + identity[:, order] @ csr_array(beyond) @ identity[order]

    def described(self) -> dict[str, str]:
        """Each prior in words, by what it is a prior on."""
        lines = {block.label: block.description for block in self.blocks}
        of_blocks = [each for block in self.blocks for each in block.hyperparameters]
        sigma = [Scale("sigma", self.noise.baseline)] if self.likelihood.has_noise else []
        for part in (*of_blocks, *sigma, *self.noise.shape_parameters, self.cutpoints, self.zeros):
            lines |= part.described() if part else {}
        if not self.is_gaussian:
            lines["likelihood"] = self.likelihood.described()
        return lines


def refuse_many_hyperparameters(names: Sequence[str]) -> None:
    if len(names) > MAX_HYPERPARAMETERS:
        raise BayesregError(
            f"A fit integrates over {MAX_HYPERPARAMETERS} hyperparameters at most, and this model "
            f"has {len(names):,} or more, for {listing(dict.fromkeys(names), 4)}. Give a smooth "
            "with by= the option shared=True, write || for a group's |, or use sample."
        )


def intercept_projection(intercept: int, centre: Floats) -> csr_array:
    """P for taking `centre` (M,) times the intercept out of the columns."""
    columns = np.flatnonzero(centre)
    places = np.full(len(columns), intercept), columns
    return csr_array((centre[columns], places), shape=(len(centre), len(centre)))
