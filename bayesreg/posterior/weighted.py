"""The posterior that `fit` gives a model that is not Gaussian: independent draws."""

from collections.abc import Mapping
from functools import cached_property

from bayesreg.common.arrays import Floats, Integers
from bayesreg.exact.propagation import WeightedSolution, propagate
from bayesreg.posterior.accuracy import accept, method_lines
from bayesreg.posterior.draws import DrawsPosterior
from bayesreg.posterior.empirical import of_draws
from bayesreg.posterior.exact import ExactPosterior
from bayesreg.posterior.fitted import FittedPosterior
from bayesreg.posterior.marginals import Marginals
from bayesreg.specification.description import Description
from bayesreg.specification.rows import Rows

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


def kind_of_fit(description: Description) -> type[FittedPosterior]:
    return ExactPosterior if description.is_gaussian else WeightedPosterior
