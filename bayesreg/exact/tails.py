"""Which integrals exist: whether the posterior is proper, and which moments it has.

When some scales grow together as s, the posterior of log s falls as s^−ν. The index ν is the
sum of their priors' indices and the number of dimensions of t whose spread grows with them.
A moment of order p exists if p < ν. This is decided by counting, never by looking at a sum.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.errors import ImproperPosterior
from bayesreg.exact.conditional import Problem
from bayesreg.exact.scale_priors import in_logs
from bayesreg.specification.priors.scales import Known


@dataclass(frozen=True, eq=False)
class _Escape:
    """A way for scales to grow together, and the directions (M, K) of u that spread with them."""

    scales: tuple[str, ...]
    index: float
    directions: Floats


class Tails:
    """The tail indices of one problem. It refuses an improper posterior."""

    def __init__(self, problem: Problem) -> None:
        self._problem, priors = problem, problem.priors
        self._priors = {block.scale.name: block.scale.prior for block in priors.learned}
        if not isinstance(priors.noise.baseline, Known):
            self._priors["sigma"] = priors.noise.baseline
            self._refuse_collapse()
        heavy = [name for name, p in self._priors.items() if in_logs(p).upper_index < np.inf]
        sets = (each for size in (1, 2, 3) for each in combinations(heavy, size))
        self._escapes = [self._escape(scales) for scales in sets]
        for escape in self._escapes:
            if escape.index <= 0:
                name = escape.scales[0]
                raise ImproperPosterior(
                    f"The posterior is improper: under {self._priors[name]!r}, "
                    f"{problem.summary.rows} rows do not keep {name} from growing without bound. "
                    "Add rows or groups, or give it a proper prior such as HalfNormal."
                )

    def _refuse_collapse(self) -> None:
        problem, noise = self._problem, self._problem.priors.noise.baseline
        if problem.priors.scaled:
            perfect, spare = problem.fits_prior_mean, problem.count
        else:
            perfect, spare = not problem.whole.residual, problem.summary.count - problem.whole.rank
        if perfect and in_logs(noise).lower_index <= spare:
            raise ImproperPosterior(
                f"The posterior is improper: the model fits the {problem.summary.rows} rows "
                f"perfectly, and under {noise!r} σ collapses to zero. Use the default noise "
                "prior, GammaPrecision or Known."
            )

    def _escape(self, scales: tuple[str, ...]) -> _Escape:
        problem = self._problem
        blocks = (block.columns for block in problem.priors.learned if block.scale.name in scales)
        columns = np.concatenate([problem.flat, *blocks])
        spreading: Floats
        if "sigma" in scales:
            columns = np.arange(problem.size) if problem.priors.scaled else columns
            dimensions, spreading = problem.count, np.eye(len(columns))
        else:
            seen = problem.reduced(columns)
            dimensions, spreading = seen.rank - problem.flat.size, seen.null_space
        directions = np.zeros((problem.size, spreading.shape[1]))
        directions[columns] = spreading
        index = dimensions + sum(in_logs(self._priors[name]).upper_index for name in scales)
        if len(scales) > 1 and index > 1 and index - highest_order(index) < 0.3:
            # A moment this close to infinite lies along a diagonal, beyond the reach of any node.
            index = highest_order(index)
        return _Escape(scales, index, directions)

    @property
    def least(self) -> float:
        return min((escape.index for escape in self._escapes), default=np.inf)

    def of_scale(self, name: str) -> float:
        """The tail index of a scale's marginal posterior."""
        return min((e.index for e in self._escapes if name in e.scales), default=np.inf)

    def of_linear(self, matrix: Floats, below: float = np.inf) -> Floats:
        """The tail index of each entry of matrix @ u. Those not `below` count as infinite."""
        indices = np.full(len(matrix), np.inf)
        for escape in (escape for escape in self._escapes if escape.index < below):
            reach = np.abs(matrix @ escape.directions)
            touches = (reach > 1e-9 * (np.abs(matrix) @ np.abs(escape.directions))).any(axis=1)
            indices[touches] = np.minimum(indices[touches], escape.index)
        return indices


def highest_order(index: float) -> int:
    """The order of the highest moment that exists and that results report: 0, 1 or 2."""
    return int(index > 1) + int(index > 2)


def beyond(index: float, step: float) -> tuple[float, float]:
    """Stand in for all the nodes past the last one of a power tail, with a single node.

    Their weights are a geometric series. This gives the log of its sum over the last weight, and
    how far past the last node to put it so that the highest moment is right too.
    """
    order = highest_order(index)
    mass, moment = (-np.log(np.expm1((index - power) * step)) for power in (0, order))
    return mass, (moment - mass) / order if order else min(1 / index, 20)
