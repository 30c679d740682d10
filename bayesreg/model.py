"""The model: what the user states, and the doors to both engines."""

from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

from bayesreg.checks.at_fit import cheap_findings, warn_of
from bayesreg.common.progress import bar
from bayesreg.errors import BayesregError
from bayesreg.exact.solution import check_proper
from bayesreg.exact.summary.summary import summarise
from bayesreg.mcmc.options import Options
from bayesreg.posterior.draws import McmcPosterior
from bayesreg.posterior.fitted import TOLERANCE, checked_tolerance
from bayesreg.results.draws import Draws
from bayesreg.results.fit import Fit
from bayesreg.results.fitting import fitted
from bayesreg.specification import description
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.moments import Moments
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows
from bayesreg.tables.dataset import training_data


@dataclass(frozen=True, repr=False, eq=False)
class Model(description.Description):
    """t = wᵀφ(x) + noise of standard deviation σ, with priors on w and σ.

    Args:
        formula: The response and the terms of φ. Without one, pass the design matrix Φ (N, M)
            and the response t (N,) in place of a table; Φ is used as it is.
        prior: One prior for all of w, or a dict of priors by term or column name.
        noise: A prior on σ, its known value, `Varying` or `ConstantPlusProportional`.
        correlation: `ARMA`, `Decay` or `Unstructured`, for noise that is alike in some rows.
        weights: A column that gives row i the noise variance σ²/weightᵢ.
        likelihood: Such as `StudentT()`, `Binomial()` or `Poisson()`, in place of Gaussian noise.
        counts: A column that says how many like rows each row stands for.
        censoring: `Censored`, for rows of which only a bound is known.
        functions: Your own row-by-row functions, for the formula to call.

    Priors that are left out are weakly informative, and take their scale from the rows.

    >>> import bayesreg as br
    >>> model = br.Model("y ~ x", prior=br.Flat(), noise=br.Known(sd=1))
    >>> model.fit({"x": [0, 1, 2], "y": [1, 3, 5]}).mean.round(6).to_dict()
    {'Intercept': 1.0, 'x': 2.0}
    """

    def fit(
        self,
        data: Any = None,
        target: Any = None,
        *,
        weights: Any = None,
        forget: float | None = None,
        tolerance: float = TOLERANCE,
    ) -> Fit["Model"]:
        """The posterior, without a Markov chain.

        `data` is a table, a path, a glob or an iterator of tables; with none, the result is the
        prior. A model without a formula takes Φ (N, M), `target` (N,) and `weights` (N,).
        For `forget`, see `Fit.update`. A fit whose `integration_error` exceeds `tolerance`, in
        posterior sds, is refused.
        """
        if obstacle := description.obstacle_to_exact(self):
            raise BayesregError(f"{obstacle} has no exact posterior. Use sample in place of fit.")
        tolerance = checked_tolerance(tolerance)
        admit = partial(description.admit_to_fit, self)
        dataset = training_data(description.parsed_formula(self), data, target, weights, admit)
        posterior = fitted(self, dataset, forget, tolerance)
        posterior.solve()
        warn_of(cheap_findings(posterior, dataset.source))
        return Fit(self, posterior)

    def sample(
        self,
        data: Any = None,
        target: Any = None,
        *,
        weights: Any = None,
        draws: int | None = None,
        tune: int | None = None,
        chains: int = 4,
        seed: int | None = None,
        sampler: str = "nutpie",
        progress: bool = True,
    ) -> Draws["Model"]:
        """Draws from the posterior, by NUTS. The data are given as to `fit`.

        Args:
            draws: How many each chain keeps: by default 1,500, and more if the posterior is hard.
            tune: How many each chain spends on adapting first: by default 300, or 500.
            chains: How many independent chains to run.
            seed: Makes the draws repeatable. Without one, the result's `seed` is a fresh one.
            sampler: "nutpie", or "pymc" for plain `pm.sample` on `to_pymc()`, which is slower.
            progress: Whether to show a bar on standard error, if that is a terminal.
        """
        options = Options(draws, tune, chains, seed, sampler, progress)
        design, rows, resolved = prepare(self, data, target, weights)
        # A sampler might wander off under an improper posterior, and not show it.
        check_proper(summarise(rows, keep_rows=not description.is_gaussian(self)), resolved)
        with bar("Loading the sampler", wanted=progress):  # That is slow, so refusals come first.
            from bayesreg.mcmc.sampling import sample

        if self.formula is None:  # The rows are the user's own arrays, which may change later.
            rows = deepcopy(rows)
        posterior = McmcPosterior(self, design, resolved, rows, *sample(resolved, rows, options))
        warn_of(cheap_findings(posterior))
        return Draws(self, posterior)

    def to_pymc(self, data: Any = None, target: Any = None, *, weights: Any = None) -> Any:
        """The declared `pymc.Model`, to inspect or extend. The data are given as to `fit`.

        It has `w` along `term`, `sigma` and `beta` if they are unknown, each learned scale under
        its name in the summary, and the observed `t` along `row`.

        >>> import bayesreg as br
        >>> model = br.Model("y ~ x", prior=br.Normal(sd=10), noise=br.HalfNormal(1))
        >>> model.to_pymc({"x": [0, 1, 2], "y": [1, 3, 4]}).free_RVs
        [sigma, w]
        """
        from bayesreg.mcmc.declaration.model import declare

        _, rows, resolved = prepare(self, data, target, weights)
        return declare(resolved, rows)


def prepare(
    model: Model, data: Any, target: Any = None, weights: Any = None
) -> tuple[AnyDesign, Rows, ResolvedModel]:
    """All the rows, with the design and the priors that they settle."""
    dataset = training_data(description.parsed_formula(model), data, target, weights)
    rows = dataset.rows()
    resolved = description.resolve_priors(model, dataset.design, Moments.of(rows))
    return dataset.design, rows, resolved
