"""The posterior of θ as the integrator takes it: a density, and where to look for its modes."""

import numpy as np

from bayesreg.common.arrays import Floats, Integers
from bayesreg.exact.correlation.arma import log_innovations_sd
from bayesreg.exact.integration.integrand import Evaluation, Integrand, Shear
from bayesreg.exact.solvers.base import Solver
from bayesreg.exact.solvers.blocked import BlockedSolver
from bayesreg.exact.theta.tails import Tails
from bayesreg.specification.noise.model import ArmaCorrelation
from bayesreg.specification.priors.scales import FlooredHalfNormal, in_logs
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import GroupRows

_PROBES = 16
_FARTHEST = 350.0  # Beyond this in x, a scale's square overflows.


def posterior_integrand(solver: BlockedSolver, tails: Tails) -> Integrand:
    resolved, theta = solver.resolved, solver.resolved.theta
    probes = resolved.projected(resolved.unit_rows[probed(solver)])

    def evaluate(x: Floats, with_probes: bool) -> Evaluation:
        density = np.full(len(x), -np.inf)
        means, variances = np.ones((2, len(x), probes.shape[0] if with_probes else 0))

        def fill(batch: slice) -> None:
            given = solver.given(x[some := usable[batch]])
            density[some] = given.log_marginal + prior[some]
            if with_probes:
                means[some], variances[some] = given.moments(probes)

        prior = theta.log_density(x)
        usable = np.flatnonzero((np.abs(x) < _FARTHEST).all(axis=1) & (prior > -1e200))
        solver.in_batches(fill, len(usable), "Integrating over the hyperparameters")
        return Evaluation(density, means, variances)

    start, low, high = _search_box(solver)
    # About eight nodes in a line differ in nothing that the whitening depends on.
    shares = len(solver.whitened_by) < theta.size and not solver.arrangement.sparse
    shared = shares * solver.whitening_cost * 7 / 8
    return Integrand(
        evaluate=evaluate,
        values=theta.values,
        separable=all(part.separable for part in theta.parts),
        start=start,
        low=low,
        high=high,
        is_scale=np.array([name in theta.scale_priors for name in theta.names]),
        tail_indices=np.array([tails.of_scale(name) for name in theta.names]),
        cost=solver.cost,
        shear=_innovations_ridge(resolved),
        sharing=solver.cost / (solver.cost - shared),
    )


def _innovations_ridge(resolved: ResolvedModel) -> Shear | None:
    """The rows fix the innovations' sd, so σ rises along a curve as the AR part nears a unit root.

    AR(1) with σ alone is left to the lattice, which is more accurate, unless an improper prior on
    σ lets the ridge run on for ever.
    """
    correlation, sigma, theta = resolved.noise.correlation, resolved.noise.sigma, resolved.theta
    if not (isinstance(correlation, ArmaCorrelation) and correlation.ar and sigma):
        return None
    if theta.size == 2 and in_logs(sigma.prior).upper_index > 0:
        return None
    own = resolved.correlation_entries
    return Shear(theta.entry(sigma.name), lambda x: -log_innovations_sd(correlation, x[:, own]))


def probed(solver: Solver) -> Integers:
    """Some coefficients of w from every prior block, and those that are printed if they are few."""
    blocks, size = solver.resolved.blocks, len(solver.resolved.names)
    printed = [j for block in blocks if not block.hyperparameters for j in block.columns]
    ranks = np.empty(size)
    for block in blocks:
        # In the order of the golden ratio's multiples, any first few are spread over the block.
        ranks[block.columns] = np.argsort(np.argsort(np.arange(len(block.columns)) * 0.618034 % 1))
    chosen = np.argsort(ranks, kind="stable")[:_PROBES]
    return np.union1d(chosen, np.array(printed if len(printed) <= 4 * _PROBES else [], int))


def _search_box(solver: BlockedSolver) -> tuple[Floats, Floats, Floats]:
    """A first guess at x, and the corners of a box that holds every mode."""
    resolved, theta = solver.resolved, solver.resolved.theta
    start, marks = np.zeros(theta.size), [[-4.0, 4.0] for _ in range(theta.size)]
    for part in theta.parts:
        for j, prior in enumerate(part.scale_priors, theta.places[part].start):
            bends = in_logs(prior).landmarks
            start[j] = max(bends, default=0) - 1
            marks[j] = [max(bends) - 2, max(bends) + 2, min(bends)] if bends else []
            if part in resolved.noise.shape_parameters:
                marks[j] += [start[j] - 8, start[j] + 2]

    # A scale is as large as it could need to be when its columns alone can match the response.
    signal = float(np.linalg.norm(solver.fixed_and_target[-1])) or 1.0
    spread = signal / np.sqrt(max(solver.summary.count, 1))
    unit = spread if resolved.scaled else 1.0
    lengths = {theta.entry(name): each for name, each in column_lengths(solver).items()}
    lengths = {entry: each[each > 0] for entry, each in lengths.items() if each.any()}
    for entry, each in lengths.items():
        start[entry] = np.log(signal / np.linalg.norm(each) / unit)
        marks[entry].append(np.log(signal / np.median(each) / unit) + 3)

    least = noise = float(resolved.sigma_at(start[None])[0])
    if sigma := resolved.noise.sigma:
        own = theta.entry(sigma.name)
        noise, least = (_residual_sd(solver, start, spread * share) for share in (0.3, 1e-7))
        if isinstance(sigma.prior, FlooredHalfNormal):  # Its floor matters only in a perfect fit.
            least, marks[own] = max(least, sigma.prior.floor), [np.log(sigma.prior.scale)]
        start[own] = np.log(noise)
        # Noise that varies or is correlated can leave σ well below the residuals' spread.
        below = 7 if resolved.noise.shape_parameters else 2
        marks[own] += [np.log(least) - below, np.log(spread) + 2]
    smallest = min(least, noise) / (least if resolved.scaled else 1)
    for entry, each in lengths.items():
        start[entry] -= 1
        marks[entry].append(np.log(smallest / each.max()) - 2)
    low = np.minimum([min(each, default=-20) for each in marks], start - 1)
    return start, low, np.maximum([max(each, default=20) for each in marks], start + 1)


def _residual_sd(solver: BlockedSolver, x: Floats, sigma: float) -> float:
    """The spread of the residuals if the noise were `sigma`: the smaller, the closer the fit."""
    x = x.copy()
    x[solver.resolved.theta.entry("sigma")] = np.log(sigma)
    with np.errstate(all="ignore"):
        norm = solver.given(x[None]).residual_norm[0]
    sd = float(norm / np.sqrt(max(solver.summary.count, 1)))
    return sd if 1e-6 * sigma < sd < np.inf else 1e-6 * sigma


def column_lengths(solver: BlockedSolver) -> dict[str, Floats]:
    """The lengths of the columns that each scale multiplies, by the scale's name."""
    rows, lengths = solver.cells.rows, np.zeros(len(solver.resolved.names))
    lengths[rows.fixed_columns] = np.linalg.norm(solver.fixed_and_target[:-1], axis=1)
    turns = {block.columns[0]: block.covariance.to_effects for block in solver.roots.correlated}
    for group in rows.groups:
        values = solver.cells.root_weights[:, None] * group.values
        values = values @ turns[group.term.start] if group.term.start in turns else values
        squares = GroupRows(group.term, group.codes, values**2).matrix(rows.width).sum(axis=0)
        lengths += np.sqrt(squares)
    return {name: lengths[columns] for name, columns in solver.resolved.scaled_columns.items()}
