"""Whether the posterior is proper, and which moments of θ exist, if the likelihood has open sides.

A row with no events, or a censored one, does not keep η from running off to one side.
"""

import numpy as np
from scipy.linalg import null_space

from bayesreg.common.arrays import Floats, Integers, as_dense
from bayesreg.errors import ImproperPosterior, UnsettledIntegral, listing
from bayesreg.exact.propagation.approximation import Approximation
from bayesreg.exact.propagation.sites import Propagation
from bayesreg.exact.solvers.prior_roots import PriorRoots
from bayesreg.specification.priors.scales import in_logs
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows

_FAR = 12.0  # In x, above the mode.
_RULED_OUT = 60.0  # A tail this far below the mode adds to no moment short of a scale of 10¹⁵.


def counted_indices(rows: Rows, resolved: ResolvedModel) -> Floats:
    """The least order of moment that each entry of θ lacks. It refuses an improper posterior.

    As a scale s grows, each of its columns that the rows pin down costs a factor 1/s. A level whose
    rows are all successes costs nothing, and nor does a shape on the way to its limit.
    """
    theta, columns, flat = resolved.theta, resolved.scaled_columns, PriorRoots(resolved).flat
    sides, pinned = resolved.likelihood.open_sides(rows.response), np.ones(rows.width, dtype=bool)
    if resolved.zeros:  # An extra zero explains its row at any η.
        sides = np.where(sides < 0, np.nan, sides)
    if flat.any() and (names := separated_by(rows, resolved, sides, np.flatnonzero(flat))):
        raise ImproperPosterior(
            "The posterior is improper: the prior is flat, and the rows are separated by "
            f"{listing(names)}, so a larger coefficient always fits them better. Leave the prior "
            "to the default, or state a proper one such as Normal(sd=2.5)."
        )
    for group in rows.groups:
        levels = len(group.term.levels)
        pulled = [np.bincount(group.codes, each, levels) > 0 for each in (sides <= 0, sides >= 0)]
        pinned[group.term.columns] = np.logical_and(*pulled)[:, None]
    counts = {name: pinned[each].sum() for name, each in columns.items()}
    counts |= dict.fromkeys(("sigma", "noise[proportion]"), rows.response.n_rows @ (sides == 0))
    indices = np.full(theta.size, np.inf)
    for name, prior in theta.scale_priors.items():
        dimensions = max(counts.get(name, 0) - flat.sum(), 0)
        indices[theta.entry(name)] = index = in_logs(prior).upper_index + dimensions
        if index <= 0:
            raise ImproperPosterior(
                f"The posterior is improper: under {prior!r}, the rows do not keep {name} from "
                "growing without bound. Give it a proper prior, or leave it to the default."
            )
    return indices


def separated_by(rows: Rows, resolved: ResolvedModel, sides: Floats, flat: Integers) -> list[str]:
    """The names in a direction of some coefficients that moves rows only to their open sides."""
    from scipy.optimize import linprog

    columns = as_dense(resolved.projected(rows.phi)[:, flat])
    columns = columns / np.abs(columns).max(axis=0, initial=1e-300)
    free = null_space(np.linalg.qr(columns[sides == 0], mode="r"), rcond=1e-10)
    if not free.size:
        return []
    gains = np.unique((sides[:, None] * columns)[np.abs(sides) == 1] @ free, axis=0)
    best = linprog(-gains.sum(axis=0), -gains, np.zeros(len(gains)), bounds=(-1, 1))
    unseen = null_space(np.linalg.qr(gains, mode="r"), rcond=1e-10)
    if best.fun > -1e-6 and not unseen.size:
        return []
    direction = np.abs(free @ (best.x if best.fun <= -1e-6 else unseen[:, 0]))
    names = [resolved.names[j] for j in flat[direction > 1e-3 * direction.max()]]
    return [name for name in names if name != "Intercept"] or names


def tail_indices(counted: Floats, propagation: Propagation, approximation: Approximation) -> Floats:
    """The counted indices, except that a limit which the rows rule out is no tail."""
    resolved, mode, indices = propagation.target.resolved, approximation.mode, counted.copy()
    for name in resolved.scaled_columns:
        if indices[resolved.theta.entry(name)] <= 2:
            raise UnsettledIntegral(
                f"The rows leave {name} with so long a tail that its coefficients have no sd. "
                "Give it a prior with a shorter tail, such as HalfNormal or the default."
            )
    for part in resolved.likelihood.hyperparameters:
        if np.isfinite(indices[place := resolved.theta.places[part]]).any():
            far = mode.x.copy()
            far[place] += _FAR
            height = propagation.converged(far[None], approximation.at_mode, 0.3)[1][0]
            if height + _FAR * indices[place].min() < mode.height - _RULED_OUT:
                indices[place] = np.inf
    return indices
