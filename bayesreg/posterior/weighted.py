"""The posterior that `fit` gives a model that is not Gaussian: independent draws."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from bayesreg.common.arrays import Floats, Integers
from bayesreg.exact.propagation import WeightedSolution, propagate
from bayesreg.exact.propagation.passes import Streamed, as_gaussian
from bayesreg.exact.solution import Solution
from bayesreg.posterior.accuracy import accept, method_lines
from bayesreg.posterior.draws import DrawsPosterior
from bayesreg.posterior.empirical import of_draws
from bayesreg.posterior.fitted import FittedPosterior
from bayesreg.posterior.marginals import Marginals
from bayesreg.specification.rows import Rows

_DRAWS = 20_000
_COUNTED_DRAWS = 100  # Effective parameters take a factorisation for each draw.


class WeightedPosterior(FittedPosterior, DrawsPosterior):
    """Its summary keeps the rows. The draws are seeded, so the same rows give the same answers."""

    @cached_property
    def solution(self) -> WeightedSolution:
        solution = propagate(self.row_summary, self.resolved)
        accept(solution.error, solution.converged, self.tolerance)
        return solution

    @property
    def integration_error(self) -> float:
        return self.solution.error

    @property
    def _log_integral(self) -> float:
        return self.solution.log_integral

    @property
    def rows(self) -> Rows:  # type: ignore[override]
        return self.row_summary.as_cells().rows

    @cached_property
    def unknowns(self) -> dict[str, Floats]:  # type: ignore[override]
        for values in self.solution.draws.values():
            values.flags.writeable = False
        return {name: values[None] for name, values in self.solution.draws.items()}

    @property
    def title(self) -> str:
        return "Posterior"

    @property
    def method(self) -> list[str]:
        how = "Draws from a Gaussian approximation were weighted by the true density"
        return method_lines(how, self.solution.error, self.solution.converged)

    def other_unknowns(self) -> Mapping[str, Marginals]:
        """The integrator knows θ better than the draws do, but a reported cutpoint involves w."""
        cutpoints = self.resolved.cutpoints.names if self.resolved.cutpoints else ()
        known = self.solution.hyperparameters
        return {
            name: drawn if name in cutpoints else known.get(name, drawn)
            for name, drawn in super().other_unknowns().items()
        }

    def effective_parameters(self, columns: Integers) -> Marginals:
        first = {name: values[:_COUNTED_DRAWS] for name, values in self.pooled.items()}
        x = self.resolved.theta.unconstrained(first)
        return of_draws(self.solution.approximation.effective_parameters(x, columns))


class StreamedPosterior(FittedPosterior, DrawsPosterior):
    """Of so many rows that their Gaussian stand-ins give the posterior, to a measured error."""

    streamed: Streamed

    @cached_property
    def solution(self) -> Solution:
        return as_gaussian(self.streamed.stand_ins, self.resolved)

    @cached_property
    def integration_error(self) -> float:
        error = math.hypot(self.streamed.error, self.solution.rule.error, _DRAWS**-0.5)
        accept(error, self.solution.rule.converged, self.tolerance)
        return error

    @property
    def _log_integral(self) -> float:
        return self.solution.log_integral + self.streamed.log_correction

    @property
    def kept_rows(self) -> None:  # type: ignore[override]
        return None

    @cached_property
    def unknowns(self) -> dict[str, Floats]:  # type: ignore[override]
        drawn = self.solution.draw(_DRAWS, np.random.default_rng(0))
        return {name: values[None] for name, values in drawn.items()}

    @property
    def title(self) -> str:
        return "Posterior"

    @property
    def method(self) -> list[str]:
        how = "A Gaussian approximation was measured against the true density"
        return method_lines(how, self.integration_error, self.solution.rule.converged)

    def effective_parameters(self, columns: Integers) -> Marginals:
        counts, weights = self.solution.effective_parameters(columns)
        return of_draws(np.random.default_rng(0).choice(counts, _DRAWS, p=weights))
