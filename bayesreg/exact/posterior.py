"""The whole posterior: Gaussians given the scales, weighted by quadrature over them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from bayesreg.common.arrays import Floats
from bayesreg.errors import BayesregError, listing
from bayesreg.exact.conditional import Conditional, Problem
from bayesreg.exact.factoring import absorb
from bayesreg.exact.noise_rule import NoiseRule, noise_rule
from bayesreg.exact.scale_marginal import ScaleMarginal
from bayesreg.exact.scale_priors import in_logs
from bayesreg.exact.scale_rule import Place, ScaleRule, scale_rule
from bayesreg.exact.summary import Summary
from bayesreg.exact.tails import Tails
from bayesreg.specification.priors.resolved import (
    GaussianBlock,
    HorseshoeBlock,
    LaplaceBlock,
    LearnedBlock,
    Priors,
)
from bayesreg.specification.priors.scales import Known

MAX_COLUMNS_BY_SCALES = {1: 1_200, 2: 250}  # Each node of the lattice keeps M × M numbers.
_MAX_NUMBERS = 3e8


@dataclass(frozen=True, eq=False)
class Slice:
    """The posterior at one value of the learned scales, and its share of the whole."""

    scales: Floats
    share: float
    conditional: Conditional
    noise: NoiseRule


@dataclass(frozen=True, eq=False)
class Posterior:
    """p(w, σ, learned scales | t). Inside, the weights are the priors' u."""

    problem: Problem
    tails: Tails
    slices: list[Slice]
    log_integral: float  # The log evidence, if the priors are proper.
    rule: ScaleRule | None = None

    @property
    def priors(self) -> Priors:
        return self.problem.priors

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        size, means = self.problem.size, []
        root: Floats = np.zeros((size, size), order="F")
        for part in self.slices:
            centres, variances = part.conditional.coordinates(part.noise.sigma)
            weights, basis = part.noise.weights, part.conditional.basis
            centre = weights @ centres
            means.append(basis @ centre)
            within = np.sqrt(weights @ variances)[:, None] * basis.T
            between = np.sqrt(weights[:, None]) * (centres - centre) @ basis.T
            root = absorb(root, np.sqrt(part.share) * np.vstack([within, between]))
        shares = np.array([part.share for part in self.slices])
        mean = shares @ means
        return self.problem.offset + mean, absorb(root, np.sqrt(shares[:, None]) * (means - mean))

    @property
    def mean(self) -> Floats:
        """E[u], (M,), as the nodes give it. `tails` says where it exists."""
        return self._moments[0]

    @property
    def root(self) -> Floats:
        """C (M, M) with Cov[u] = CᵀC, as the nodes give it."""
        return self._moments[1]

    def mean_square(self, names: tuple[str, ...]) -> float:
        """The expected square of the product of some scales."""
        chosen = np.array([block.scale.name in names for block in self.priors.learned], dtype=bool)
        total = 0.0
        for part in self.slices:
            noise = part.noise.weights @ part.noise.sigma**2 if "sigma" in names else 1
            total += part.share * noise * np.prod(part.scales[chosen] ** 2)
        return total

    def covariance(self, matrix: Floats) -> Floats:
        """Cov[matrix @ w]. An infinite variance has NaN for its covariances."""
        matrix = self.priors.projected(matrix)
        spread = matrix @ self.root.T
        covariance: Floats = spread @ spread.T
        unbounded = np.flatnonzero(self.tails.of_linear(matrix, below=3) <= 2)
        covariance[unbounded, :] = covariance[:, unbounded] = np.nan
        covariance[unbounded, unbounded] = np.inf
        return covariance

    @cached_property
    def scales(self) -> dict[str, ScaleMarginal]:
        """The posterior of σ, if it is unknown, and of each learned scale."""
        found, shares = {}, np.array([part.share for part in self.slices])
        if not isinstance(self.priors.noise.baseline, Known):
            rules = [part.noise for part in self.slices]
            nodes = np.concatenate([rule.nodes for rule in rules])
            weights = np.concatenate([p.share * p.noise.weights for p in self.slices])
            steps = np.concatenate([rule.steps for rule in rules])
            index = self.tails.of_scale("sigma")
            found["sigma"] = ScaleMarginal(np.exp(nodes), weights, index, nodes, weights, steps)
        for dimension, block in enumerate(self.priors.learned if self.rule else ()):
            assert self.rule
            nodes, log_weights, step = self.rule.marginal(dimension)
            values = np.array([part.scales[dimension] for part in self.slices])
            weights, index = (
                np.exp(log_weights - self.log_integral),
                self.tails.of_scale(block.scale.name),
            )
            found[block.scale.name] = ScaleMarginal(values, shares, index, nodes, weights, step)
        return found

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        """Independent draws: `w` (count, M), then `sigma` and each learned scale (count,)."""
        u: Floats = np.empty((count, self.problem.size))
        sigma: Floats = np.empty(count)
        if self.rule:
            cells, log_scales = self.rule.draw(count, rng)
            cells, which = np.unique(cells, axis=0, return_inverse=True)
            scales = np.exp(log_scales.T)
            for number, cell in enumerate(cells):
                these = np.flatnonzero(which == number)
                conditional = self.problem.given(np.exp(cell))
                sigma[these] = noise_rule(conditional, 0).draw(len(these), rng)
                u[these] = conditional.draw(sigma[these], rng)
        else:
            sigma = self.slices[0].noise.draw(count, rng)
            u = self.slices[0].conditional.draw(sigma, rng)
        drawn = {"w": self.priors.w_from(u)}
        if not isinstance(self.priors.noise.baseline, Known):
            drawn["sigma"] = sigma
        return drawn | {block.scale.name: scales[j] for j, block in enumerate(self.priors.learned)}

    def log_density(self, points: Mapping[str, Floats]) -> Floats:
        """The log posterior density in w, σ and the learned scales, at points like `draw`'s."""
        priors, u = self.priors, self.priors.u_from(points["w"])
        known = isinstance(priors.noise.baseline, Known)
        sigma = self.slices[0].noise.sigma.repeat(len(u)) if known else points["sigma"]
        unknown = {block.scale.name: block.scale.prior for block in priors.learned}
        density = np.full(len(u), -self.log_integral)
        for name, prior in (
            unknown if known else unknown | {"sigma": priors.noise.baseline}
        ).items():
            density += in_logs(prior).log_density(np.log(points[name])) - np.log(points[name])
        for these in np.arange(len(u))[:, None] if unknown else [np.arange(len(u))]:
            scales = [points[name][these[0]] for name in unknown]
            conditional = self.problem.given(scales) if unknown else self.slices[0].conditional
            density[these] += conditional.log_marginal(np.log(sigma[these]))
            density[these] += conditional.log_density(u[these], sigma[these])
        return density


def check_tractable(priors: Priors) -> None:
    """Refuse more learned scales, or more columns beside them, than quadrature can afford."""
    count = len(priors.learned)
    if count > 2:
        raise BayesregError(
            f"The exact engine integrates over two learned scales at most, and this model has "
            f"{count}: {listing(block.scale.name for block in priors.learned)}. Use sample, which "
            "handles any number."
        )
    if count and len(priors.names) > MAX_COLUMNS_BY_SCALES[count]:
        raise BayesregError(
            f"With {count} learned scale(s), the exact engine is limited to "
            f"{MAX_COLUMNS_BY_SCALES[count]:,} columns, and this model has {len(priors.names):,}. "
            "Use sample."
        )


def check_proper(summary: Summary, priors: Priors) -> None:
    """Refuse an improper posterior. A sparse prior is proper, so a Gaussian can stand in for it."""
    blocks = [
        GaussianBlock(b.label, b.columns, "", np.zeros(len(b.columns)), np.ones(len(b.columns)))
        if isinstance(b, LaplaceBlock | HorseshoeBlock)
        else b
        for b in priors.blocks
    ]
    Tails(Problem(summary, replace(priors, blocks=tuple(blocks))))


def solve(summary: Summary, priors: Priors) -> Posterior:
    """The posterior of a Gaussian model, or a refusal if it is improper."""
    check_tractable(priors)
    problem = Problem(summary, priors)
    tails = Tails(problem)
    noise_index = tails.of_scale("sigma")
    if not priors.learned:
        conditional = problem.given()
        noise = noise_rule(conditional, noise_index)
        whole = Slice(np.empty(0), 1.0, conditional, noise)
        return Posterior(problem, tails, [whole], noise.log_integral)

    solved: dict[Place, tuple[Conditional, NoiseRule, float]] = {}
    scale_priors = [in_logs(block.scale.prior) for block in priors.learned]

    def at(log_scales: Place) -> tuple[Conditional, NoiseRule, float]:
        if log_scales not in solved:
            if len(solved) * (2 * problem.size**2 + 3_000) > _MAX_NUMBERS:
                raise BayesregError(
                    "The posterior of the learned scales is too intricate to integrate within "
                    "the memory limit. Use sample."
                )
            conditional = problem.given(np.exp(log_scales))
            noise = noise_rule(conditional, noise_index)
            pairs = zip(scale_priors, log_scales, strict=True)
            log_prior = sum(float(prior.log_density(np.array(x))) for prior, x in pairs)
            solved[log_scales] = conditional, noise, noise.log_integral + log_prior
        return solved[log_scales]

    rule = scale_rule(
        lambda log_scales: at(log_scales)[2],
        [_search_range(problem, block) for block in priors.learned],
        [tails.of_scale(block.scale.name) for block in priors.learned],
    )
    total = float(logsumexp([log_weight for _, log_weight in rule.nodes]))
    slices = [Slice(np.exp(x), np.exp(weight - total), *at(x)[:2]) for x, weight in rule.nodes]
    return Posterior(problem, tails, slices, total, rule)


def _search_range(problem: Problem, block: LearnedBlock) -> tuple[float, float]:
    """Log scales from one too small for the rows to notice, to one larger than they could need."""
    marks = list(in_logs(block.scale.prior).landmarks)
    norms = np.linalg.norm(problem.whitened[:, problem.places[block.scale.name]], axis=0)
    signal = np.linalg.norm(problem.target)
    noise = np.sqrt(problem.whole.residual / max(problem.count, 1)) or signal
    if isinstance(problem.priors.noise.baseline, Known):
        noise = problem.priors.noise.baseline.sigma
    elif not problem.whole.residual:  # In a perfect fit, only its prior keeps σ from zero.
        noise = min([noise or np.inf, *np.exp(in_logs(problem.priors.noise.baseline).landmarks)])
    if norms.any() and 0 < noise < np.inf:
        unit = noise if problem.priors.scaled else 1
        least, most = noise / norms.max(), max(signal, noise) / np.median(norms[norms > 0])
        marks += [np.log(least / unit), np.log(most / unit)]
    return min(marks, default=0) - 2, max(marks, default=0) + 5
