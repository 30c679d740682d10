"""The whole posterior: a Gaussian for each value of θ, weighted by a rule for integrating over θ.

Inside, the coefficients are the priors' u. `projected` turns a function of w into one of u.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesreg.common.arrays import Floats, Integers, Matrix, slices
from bayesreg.common.progress import bar
from bayesreg.common.threads import suited_to
from bayesreg.common.validation import check_count
from bayesreg.errors import BayesregError, ImproperPosterior
from bayesreg.exact.integration import integrate
from bayesreg.exact.integration.condense import thinned
from bayesreg.exact.integration.modes import first_mode
from bayesreg.exact.integration.rule import HyperparameterMarginal, Rule
from bayesreg.exact.propagation.tails import counted_indices
from bayesreg.exact.solvers.base import Components, Solver
from bayesreg.exact.solvers.blocked import BlockedSolver
from bayesreg.exact.solvers.rotated import RotatedSolver, rotatable
from bayesreg.exact.solvers.spectral import SpectralSolver
from bayesreg.exact.summary.summary import Summary
from bayesreg.exact.theta.integrand import posterior_integrand
from bayesreg.exact.theta.noise_rule import noise_rule
from bayesreg.exact.theta.tails import Tails
from bayesreg.specification.resolved import ResolvedModel, refuse_many_hyperparameters

MAX_DRAWN_NUMBERS = 200_000_000
_THINNED = 500  # Points.


@dataclass(frozen=True, eq=False)
class Solution:
    """p(w, θ | t)."""

    summary: Summary
    resolved: ResolvedModel
    solver: Solver
    rule: Rule
    tails: Tails | None  # None if θ is held, so that every moment exists.

    @property
    def log_integral(self) -> float:
        """The log evidence, if the priors are proper."""
        return self.rule.log_integral

    @cached_property
    def hyperparameters(self) -> dict[str, HyperparameterMarginal]:
        """The posterior of each entry of θ, by its name in a summary. A held θ has none."""
        names = self.resolved.theta.names if self.tails else ()
        return {name: self.rule.marginal(j) for j, name in enumerate(names)}

    @cached_property
    def whole(self) -> Components:
        """The Gaussians at all the points."""
        return Components(self.solver, self.rule.points, self.rule.weights)

    @cached_property
    def condensed(self) -> Components:
        """Far fewer Gaussians, whose mixture is nearly the same."""
        short = Components(self.solver, *self.rule.condensed())
        return short if len(short.weights) < len(self.rule.weights) else self.whole

    @cached_property
    def thinned(self) -> Components:
        """A systematic sample of the Gaussians, for answers that need only two digits."""
        rows, weights = thinned(self.rule.points, self.rule.weights, _THINNED)
        return Components(self.solver, self.rule.points[rows], weights)

    @property
    def mean_at_mode(self) -> Floats:
        """E[w | θ] at the highest mode of θ, (M,). It is near E[w], and takes one factorisation."""
        every = self.resolved.projected(self.resolved.unit_rows)
        return np.asarray(self.solver.given(self.rule.modes[:1]).moments(every)[0][0])

    def components_for(self, functions: int, seconds: float = 0.3) -> Components:
        """All the Gaussians if that many linear functions take about so long, or else fewer."""
        each = self.solver.cost + functions * (self.solver.row_cost + 1e-7)
        return self.whole if len(self.rule.weights) * each <= seconds else self.condensed

    @cached_property
    def mean_and_root(self) -> tuple[Floats, Floats] | None:
        """E[u] (M,) and C (M, M) with Cov[u] = CᵀC, if one decomposition gives them."""
        if not isinstance(self.solver, SpectralSolver):
            return None
        return self.solver.mixed(self.rule.points, self.rule.weights)

    def tail_indices(self, matrix: Matrix, below: float = np.inf) -> Floats:
        """For each entry of matrix @ w, the least order of moment that it lacks, if `below`."""
        if self.tails is None or self.tails.least >= below:
            return np.full(matrix.shape[0], np.inf)
        return self.tails.of_linear(self.resolved.projected(matrix), below)

    def covariance(self, matrix: Matrix) -> Floats:
        """Cov[matrix @ w]. An infinite variance has NaN for its covariances."""
        projected, count = self.resolved.projected(matrix), matrix.shape[0]
        if self.mean_and_root:
            spread = projected @ self.mean_and_root[1].T
            covariance: Floats = spread @ spread.T
        else:
            covariance = self.components_for(count + count**2 // 500, 2).covariance(projected)
        unbounded = np.flatnonzero(self.tail_indices(matrix, below=3) <= 2)
        covariance[unbounded, :] = covariance[:, unbounded] = np.nan
        covariance[unbounded, unbounded] = np.inf
        return covariance

    def draw(
        self, count: int, rng: np.random.Generator, columns: Integers | None = None
    ) -> dict[str, Floats]:
        """Independent draws: `w` (count, M), or some of its `columns`, and θ by name."""
        solver, rule, every = self.solver, self.rule, np.arange(len(self.resolved.names))
        columns, most = every if columns is None else columns, 4_000_000 // len(every)
        what = f"numbers in {count:,} draws of {len(columns):,} coefficients"
        check_count(count * len(columns), MAX_DRAWN_NUMBERS, what, "Ask for fewer draws.")
        # A batch has the places (S, n) of n draws at each of S values of θ.
        if count <= len(rule.weights) or count * solver.cost <= 2:
            x, places = rule.draw(count, rng), np.arange(count)[:, None]
            batches = [places[some] for some in slices(count, min(solver.batch, most))]
        else:  # A factorisation for each draw would take too long, so they share the rule's points.
            chosen = rng.choice(len(rule.weights), count, p=rule.weights)
            x = rule.points[chosen]
            batches = [np.flatnonzero(chosen == k)[None] for k in np.unique(chosen)]
        w = np.empty((count, len(columns)))
        with solver.threads():
            for batch in batches:
                given = solver.given(x[batch[:, 0]])
                for places in (batch[:, some] for some in slices(batch.shape[1], most)):
                    w[places] = self.resolved.w_from(given.draw(places.shape[1], rng))[..., columns]
        return {"w": w} | self.resolved.theta.named(x)

    def log_density(self, w: Floats, x: Floats) -> Floats:
        """The log posterior density in w (S, M) and the unconstrained x (S, D)."""
        u, density = self.resolved.u_from(w), self.resolved.theta.log_density(x) - self.log_integral
        for some in slices(len(x), self.solver.batch):
            given = self.solver.given(x[some])
            density[some] += given.log_marginal + given.log_density(u[some])
        return density

    def effective_parameters(self, columns: Integers) -> tuple[Floats, Floats]:
        """`Components.effective_parameters` at enough points, and their weights."""
        parts = self.thinned if self.solver.cost < 1e-2 else self.condensed
        return parts.effective_parameters(columns), parts.weights


def check_proper(summary: Summary, resolved: ResolvedModel) -> None:
    """Refuse an improper posterior."""
    Tails(summary, resolved)
    if not resolved.is_gaussian:
        counted_indices(resolved.centred(summary.as_cells().rows), resolved)


def solve(summary: Summary, resolved: ResolvedModel) -> Solution:
    """The posterior of a Gaussian model, or a refusal if it is improper or too large."""
    theta = resolved.theta
    refuse_many_hyperparameters(theta.names)
    tails = Tails(summary, resolved)
    with suited_to(len(summary.origin)), bar("Solving"):
        if not theta.size:
            return replace(at_theta(summary, resolved, np.empty(0)), tails=tails)
        if _is_spectral(summary, resolved):
            spectral = SpectralSolver(summary, resolved)
            of_sigma = noise_rule(spectral, tails.of_scale("sigma"))
            return Solution(summary, resolved, spectral, of_sigma, tails)
        related = rotatable(summary, resolved)
        rotated = RotatedSolver(summary, resolved, *related) if related else None
        solver = rotated.inner if rotated else BlockedSolver(summary, resolved)
        rule = _integrated(solver, tails)
    return Solution(summary, resolved, rotated or solver, rule, tails)


def at_theta(summary: Summary, resolved: ResolvedModel, x: Floats) -> Solution:
    """The Gaussian posterior of w, with θ held at the unconstrained x (D,)."""
    kind = SpectralSolver if _is_spectral(summary, resolved) else BlockedSolver
    solver: Solver = kind(summary, resolved)
    rule = Rule.at(x, float(solver.given(x[None]).log_marginal[0]))
    return Solution(summary, resolved, solver, rule, None)


def at_mode(summary: Summary, resolved: ResolvedModel) -> Solution:
    """A rough and quick posterior, for trying out models: θ is held at the first mode found."""
    if not resolved.theta.size or _is_spectral(summary, resolved):  # Then integrating is quick.
        return at_theta(summary, resolved, solve(summary, resolved).rule.modes[0])
    integrand = posterior_integrand(BlockedSolver(summary, resolved), Tails(summary, resolved))
    return at_theta(summary, resolved, first_mode(integrand))


def _is_spectral(summary: Summary, resolved: ResolvedModel) -> bool:
    """Whether one decomposition serves every value of θ."""
    return resolved.theta.parts in ((), (resolved.noise.sigma,)) and summary.has_dense_form


def _integrated(solver: BlockedSolver, tails: Tails) -> Rule:
    try:
        with solver.threads():
            rule = integrate(posterior_integrand(solver, tails))
    except ImproperPosterior:
        if not (solver.resolved.noise.correlation and solver.resolved.proper):
            raise
        raise ImproperPosterior(
            "The formula and the correlation together predict every row exactly, so no noise is "
            "left to be correlated. Check that the response is measured, and not constant or "
            "computed from the inputs. Otherwise leave out correlation=."
        ) from None
    if solver.arrangement.sparse and solver.given(rule.modes[:1]).rounding_error[0] > 1e-3:
        raise BayesregError(
            "The crossed groups fit the rows so nearly perfectly that rounding error would decide "
            "the result. Check that the response is not computed from the groups; if it is not, "
            "subtract the largest group's means from it first."
        )
    return rule
