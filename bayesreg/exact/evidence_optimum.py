"""The scales that maximise the evidence p(t | α, β), by MacKay's fixed-point equations.

With γ the number of coefficients that the rows determine, m their posterior mean and m₀ their
prior mean:

    α = γ / ‖m − m₀‖²        β = (N − γ) / ‖t − Φm‖²
"""

import numpy as np

from bayesreg.errors import BayesregError
from bayesreg.exact.solution import Solution
from bayesreg.exact.solvers.spectral import SpectralSolver, decomposed
from bayesreg.specification.priors.scales import Known

_NEGLIGIBLE = 1e-12  # A scale whose coefficients have this small a γ is zero.


def evidence_optimum(solution: Solution) -> tuple[list[float], float, float]:
    """α for each learned scale, β, and the effective number of parameters."""
    summary, resolved = solution.summary, solution.resolved
    others = resolved.theta.size - len(resolved.learned) - bool(resolved.noise.sigma)
    if others or not summary.has_dense_form:
        raise BayesregError(
            "The evidence's optimum is for constant, independent noise, no correlated effects, and "
            "2,500 columns at most if it has groups. Read the scales in summary() instead."
        )
    solver, scaled = SpectralSolver(summary, resolved), resolved.scaled
    places = [np.isin(solver.gaussian, block.columns) for block in resolved.learned]
    points, weights = solution.rule.points, solution.rule.weights
    start = points[np.argmax(np.log(weights) - resolved.theta.log_density(points))]
    scales = np.exp([start[resolved.theta.entry(block.scale.name)] for block in resolved.learned])
    variance = resolved.sigma_at(start[None])[0] ** 2
    smallest_variance = 1e-24 * variance
    for _ in range(20_000):
        stretch = np.select(places, scales, 1.0) if places else 1.0
        given = decomposed(solver.whitened * stretch, solver.target)
        unit = 1 if scaled else variance
        spreads, seen = unit + given.values**2, given.directions[:, : len(given.values)]
        determined = given.values**2 / spreads
        by_column, mean = seen**2 @ determined, seen @ (given.values * given.projected / spreads)
        gammas = np.array([by_column[place].sum() for place in places])
        squares = np.array([np.sum(mean[place] ** 2) for place in places])
        alive = gammas > _NEGLIGIBLE
        growth = np.ones(len(scales) + 1)
        growth[:-1][alive] = squares[alive] / gammas[alive] * unit / variance
        if not isinstance(resolved.noise.baseline, Known):
            # Where σ scales the prior too, the coefficients count as evidence of it.
            shares = unit / spreads if scaled else (unit / spreads) ** 2
            residual = solver.whole.residual + shares @ given.projected**2
            spare = solver.count - (0 if scaled else len(spreads) - np.sum(unit / spreads))
            growth[-1] = residual / spare / variance if spare > 0 else 0
        if np.abs(growth - 1).max() < 1e-11 or variance * growth[-1] < smallest_variance:
            alphas = np.where(alive, scales**-2.0, np.inf).tolist()
            beta = 1 / variance if variance * growth[-1] >= smallest_variance else np.inf
            return alphas, beta, float(determined.sum() + solver.flat.size)
        scales = scales * np.sqrt(np.maximum(growth[:-1], 1e-8))
        variance *= growth[-1]
    raise BayesregError(
        "The evidence is so flat that it has no clear maximum. "
        "Read the scales' posterior in summary() instead."
    )
