"""Which integrals exist: whether the posterior is proper, and which moments it has.

When some scales grow together as s, the posterior of log s falls as s^−ν. The index ν is the
sum of their priors' indices and the number of dimensions of t whose spread grows with them.
A moment of order p exists if p < ν. This is decided by counting, never by looking at a sum.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.sparse import csr_array

from bayesreg.common.arrays import Floats, Integers, Matrix
from bayesreg.errors import ImproperPosterior, listing
from bayesreg.exact.integration.integrand import highest_order
from bayesreg.exact.solvers.prior_roots import PriorRoots
from bayesreg.exact.solvers.spectral import SpectralSolver
from bayesreg.exact.summary.reduction import Reduction, reduce_columns
from bayesreg.exact.summary.summary import Summary
from bayesreg.specification.priors.scales import in_logs
from bayesreg.specification.resolved import ResolvedModel

_AMPLE = 6  # An index so high that no set of scales that includes it can lack a variance.


@dataclass(frozen=True, eq=False)
class _Escape:
    """A way for scales to grow together, and the directions (M, K) of u that spread with them."""

    scales: tuple[str, ...]
    index: float
    directions: csr_array


class Tails:
    """The tail indices of one model. It refuses an improper posterior."""

    def __init__(self, summary: Summary, resolved: ResolvedModel) -> None:
        self._summary, self._resolved = summary, resolved
        self._flat = np.flatnonzero(PriorRoots(resolved).flat)
        self._scale_priors = resolved.theta.scale_priors
        self._refuse_unidentified()
        self._refuse_collapse()
        heavy = [name for name, p in self._scale_priors.items() if in_logs(p).upper_index < np.inf]
        self._escapes = [self._escape((name,)) for name in heavy]
        low = [escape.scales[0] for escape in self._escapes if escape.index < _AMPLE]
        self._escapes += [self._escape(each) for n in (2, 3) for each in combinations(low, n)]
        self.least = min((escape.index for escape in self._escapes), default=np.inf)
        for escape in self._escapes:
            if escape.index <= 0:
                name = escape.scales[0]
                raise ImproperPosterior(
                    f"The posterior is improper: under {self._scale_priors[name]!r}, "
                    f"{summary.rows} rows do not keep {name} from growing without bound. "
                    "Add rows or groups, or give it a proper prior such as HalfNormal."
                )

    @cached_property
    def _known(self) -> Summary:
        """A summary with every column in its factor, or the fixed ones if those are too many."""
        return self._summary.dense() if self._summary.has_dense_form else self._summary

    def _reduced(self, columns: Integers) -> tuple[Reduction, Integers]:
        """The reduction of those of the columns that are `_known`, and which they are."""
        held, projection = self._known.fixed_columns, self._resolved.projection
        chosen = np.flatnonzero(np.isin(held, columns))
        projection = None if projection is None else projection[held][:, held]
        return reduce_columns(self._known, chosen, projection), held

    def _refuse_unidentified(self) -> None:
        if not self._flat.size:
            return
        flat, held = self._reduced(self._flat)
        if flat.null_space.shape[1]:
            names = listing(self._resolved.names[j] for j in held[flat.dependent])
            cause = f"the rows cannot tell apart, or say nothing of, {names}"
            if self._summary.rows < self._flat.size:
                cause = f"{self._summary.rows} rows cannot fix {self._flat.size} coefficients"
            raise ImproperPosterior(
                f"The posterior is improper: the prior is flat, and {cause}. "
                "Remove a column, add rows, or use a proper prior such as Normal(sd=10)."
            )

    def _refuse_collapse(self) -> None:
        summary, sigma = self._summary, self._resolved.noise.sigma
        if sigma is None or (lower_index := in_logs(sigma.prior).lower_index) == np.inf:
            return
        if self._resolved.scaled and summary.has_dense_form:
            solver = SpectralSolver(self._known, self._resolved)
            perfect, spare = solver.fits_prior_mean, solver.count
        else:
            whole = self._reduced(np.arange(summary.width))[0]
            perfect, spare = not whole.residual, summary.count - whole.rank
        if perfect and lower_index <= spare:
            raise ImproperPosterior(
                f"The posterior is improper: the model fits the {summary.rows} rows perfectly, "
                f"and under {sigma.prior!r} σ collapses to zero. Use the default noise prior, "
                "GammaPrecision or Known."
            )

    def _escape(self, scales: tuple[str, ...]) -> _Escape:
        resolved, flat, size = self._resolved, self._flat, self._summary.width
        scaled = (columns for name, columns in resolved.scaled_columns.items() if name in scales)
        columns = np.concatenate([flat, *scaled])
        if {"sigma", "noise[proportion]"} & set(scales):
            columns = np.arange(size) if resolved.scaled else columns
            dimensions = self._summary.count - flat.size
            directions = resolved.unit_rows[:, columns]
        else:
            seen, held = self._reduced(columns)
            # Groups too large to examine have so many levels that the count needs no precision.
            dimensions = seen.rank + np.setdiff1d(columns, held).size - flat.size
            places = resolved.unit_rows[:, np.intersect1d(held, columns)]
            directions = places @ csr_array(seen.null_space)
        index = dimensions + sum(in_logs(self._scale_priors[name]).upper_index for name in scales)
        if len(scales) > 1 and index > 1 and index - highest_order(index) < 0.3:
            # A moment this close to infinite lies along a diagonal, beyond the reach of any node.
            index = highest_order(index)
        return _Escape(scales, index, directions)

    def of_scale(self, name: str) -> float:
        """The tail index of a scale's marginal posterior."""
        return min((e.index for e in self._escapes if name in e.scales), default=np.inf)

    def of_linear(self, matrix: Matrix, below: float = np.inf) -> Floats:
        """The tail index of each entry of matrix @ u. Those not `below` count as infinite."""
        indices = np.full(matrix.shape[0], np.inf)
        for escape in (escape for escape in self._escapes if escape.index < below):
            reach, most = abs(matrix @ escape.directions), abs(matrix) @ abs(escape.directions)
            touches = np.asarray((reach > 1e-9 * most).sum(axis=1)) > 0
            indices[touches] = np.minimum(indices[touches], escape.index)
        return indices
