"""The posterior that `fit` gives a model that is not Gaussian: independent draws."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from bayesreg.common.arrays import Floats, Integers
from bayesreg.exact.propagation import WeightedSolution, propagate
from bayesreg.exact.propagation.passes import Streamed, as_gaussian
from bayesreg.exact.solution import Solution
from bayesreg.posterior.draws import DrawsPosterior
from bayesreg.posterior.empirical import of_draws, of_weighted
from bayesreg.posterior.fitted import FittedPosterior, Integral
from bayesreg.posterior.marginals import Marginals
from bayesreg.specification.rows import Rows

_DRAWS = 20_000
_COUNTED_DRAWS = 100  # Effective parameters take a factorisation for each draw.


class WeightedPosterior(FittedPosterior, DrawsPosterior):
    """Its summary keeps the rows. The draws are seeded, so the same rows give the same answers."""

    @cached_property
    def solution(self) -> WeightedSolution:
        solution = propagate(self.row_summary, self.resolved)
        self.accept(solution.error, solution.converged)
        return solution

    @property
    def integral(self) -> Integral:
        found = self.solution
        how = "Draws from a Gaussian approximation were weighted by the true density"
        return Integral(found.log_integral, found.error, found.converged, how)

    @property
    def rows(self) -> Rows:  # type: ignore[override]
        return self.row_summary.as_cells().rows

    @cached_property
    def pooled(self) -> dict[str, Floats]:  # type: ignore[override]
        for values in self.solution.draws.values():
            values.flags.writeable = False
        return dict(self.solution.draws)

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
    kept_rows = None  # type: ignore[assignment]

    @cached_property
    def solution(self) -> Solution:
        return as_gaussian(self.streamed.stand_ins, self.resolved)

    @cached_property
    def integral(self) -> Integral:
        rule, correction = self.solution.rule, self.streamed.log_correction
        error = math.hypot(self.streamed.error, rule.error, _DRAWS**-0.5)
        self.accept(error, rule.converged)
        how = "A Gaussian approximation was measured against the true density"
        return Integral(rule.log_integral + correction, error, rule.converged, how)

    @cached_property
    def pooled(self) -> dict[str, Floats]:  # type: ignore[override]
        return self.solution.draw(_DRAWS, np.random.default_rng(0))

    def effective_parameters(self, columns: Integers) -> Marginals:
        return of_weighted(*self.solution.effective_parameters(columns))
