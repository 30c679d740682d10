"""Very many rows, in passes that hold none of them.

Each pass sums up the rows' stand-ins, which the Gaussian engine solves, until that posterior stops
moving. With so many rows it is nearly the true one. A last pass weights some of its draws by the
true density, to measure what it lacks.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from bayesreg.common.arrays import Floats, slices
from bayesreg.exact.propagation.target import Target
from bayesreg.exact.solution import Solution, solve
from bayesreg.exact.summary.cells import bare_rows
from bayesreg.exact.summary.summary import Summary, summarise
from bayesreg.specification.likelihoods import Gaussian
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows

_MOST_PASSES = 30
_SETTLED = 0.3  # In sds. Newton's method then has far less than that left to go.
_DRAWS = 128


@dataclass(frozen=True, eq=False)
class Streamed:
    """All that the passes leave."""

    stand_ins: Summary
    log_correction: float  # From the stand-ins' evidence to the rows'.
    error: float  # That of leaving the draws unweighted, in posterior sds.


def as_gaussian(stand_ins: Summary, resolved: ResolvedModel) -> Solution:
    return solve(stand_ins, replace(resolved, likelihood=Gaussian(), censored=False))


def in_passes(reduce: Callable[[Any, Any], Any], resolved: ResolvedModel) -> Streamed:
    """`reduce` is a dataset's. The model has no groups, and its likelihood nothing to learn."""
    every, moments = resolved.unit_rows, None
    for _ in range(_MOST_PASSES):
        stand_ins = reduce(partial(_stand_ins, resolved, moments), Summary.merged)
        solution, earlier = as_gaussian(stand_ins, resolved), moments
        mean, covariance = moments = solution.mean_at_mode, solution.covariance(every)
        if earlier and (np.abs(mean - earlier[0]) < _SETTLED * np.diag(covariance) ** 0.5).all():
            break
    w = solution.draw(_DRAWS, np.random.default_rng(0))["w"]
    misfits = stand_ins.projected(None) @ np.c_[w, -np.ones(_DRAWS)].T
    doubled = stand_ins.count * np.log(2 * np.pi) - stand_ins.log_weights + np.sum(misfits**2, 0)
    log_weights = reduce(partial(_log_likelihoods, resolved, w), np.add) + doubled / 2
    z, excess = (w - w.mean(axis=0)) / w.std(axis=0), softmax(log_weights) - 1 / _DRAWS
    # How far weights would move each mean and sd, and by skewness a third of each interval's ends.
    moves = excess @ np.hstack([z, z**2 / 2, (z**3 - 3 * z) / 6])
    error = np.hypot(np.abs(moves).max(), np.linalg.norm(excess))
    return Streamed(stand_ins, float(logsumexp(log_weights) - np.log(_DRAWS)), float(error))


def _stand_ins(
    resolved: ResolvedModel, moments: tuple[Floats, Floats] | None, rows: Rows
) -> Summary:
    """Parabolas whose slopes and curvatures are the rows' own, averaged over their marginals."""
    target = Target(rows := rows.cleaned(), resolved)
    centres, steps = target.rough, np.full(len(rows), 0.01)
    if moments:
        variances = np.einsum("ij,ij->i", rows.fixed_phi @ moments[1], rows.fixed_phi)
        centres, steps = rows.fixed_phi @ moments[0], np.sqrt(3 * variances).clip(1e-3, 1)
    around = centres[:, None, None] + steps[:, None, None] * [-1, 0, 1]
    below, at, above = target.log_likelihoods_at(_anywhere(resolved))(around)[:, 0].T
    precisions = np.maximum((2 * at - below - above) / steps**2, 1e-9)
    targets = centres + (above - below) / (2 * steps * precisions)
    return summarise(replace(bare_rows(rows.fixed_phi, targets), weights=precisions))


def _log_likelihoods(resolved: ResolvedModel, w: Floats, rows: Rows) -> Floats:
    target, x, u = Target(rows.cleaned(), resolved), _anywhere(resolved), resolved.u_from(w)
    kernels = target.log_likelihoods_at(x)
    each = [kernels(target.curve(u[None, some])).sum(axis=0)[0] for some in slices(len(w), 16)]
    return np.asarray(np.concatenate(each) + target.constant_of_rows(x))


def _anywhere(resolved: ResolvedModel) -> Floats:
    """Any value of θ will do, since the rows' density does not depend on it."""
    return np.zeros((1, resolved.theta.size))
