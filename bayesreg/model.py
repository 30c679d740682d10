"""The model: what the user states, and the doors to both engines."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, field, fields
from numbers import Number
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from bayesreg.errors import BayesregError
from bayesreg.exact.posterior import check_proper
from bayesreg.exact.summary import summarise
from bayesreg.results.fit import Fit
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.functions import Functions
from bayesreg.specification.formula.parsing import Formula
from bayesreg.specification.moments import Moments
from bayesreg.specification.priors.coefficients import Horseshoe, Laplace, StatedPrior, check_stated
from bayesreg.specification.priors.noise import StudentT, Varying
from bayesreg.specification.priors.resolve import resolve, resolve_noise_curve
from bayesreg.specification.priors.resolved import Priors
from bayesreg.specification.priors.scales import ScalePrior
from bayesreg.specification.rows import Rows
from bayesreg.tables.dataset import AnyDesign, training_data

if TYPE_CHECKING:
    from bayesreg.results.draws import Draws


@dataclass(frozen=True, repr=False)
class Model:
    """t = wᵀφ(x) + noise of standard deviation σ, with priors on w and σ.

    Args:
        formula: The response and the terms of φ. Without one, pass the design matrix Φ (N, M)
            and the response t (N,) in place of a table; Φ is used as it is.
        prior: One prior for all of w, or a dict of priors by term or column name.
        noise: A prior on σ, its known value, or `Varying`.
        weights: A column that gives row i the noise variance σ²/weightᵢ.
        likelihood: `StudentT()` in place of Gaussian noise.
        functions: Your own row-by-row functions, for the formula to call.

    Priors that are left out are weakly informative, and take their scale from the rows.

    >>> import bayesreg as br
    >>> model = br.Model("y ~ x", prior=br.Flat(), noise=br.Known(sd=1))
    >>> model.fit({"x": [0, 1, 2], "y": [1, 3, 5]}).mean.round(6).to_dict()
    {'Intercept': 1.0, 'x': 2.0}
    """

    formula: str | None = None
    _: KW_ONLY
    prior: StatedPrior = field(default=None, hash=False)
    noise: ScalePrior | Varying | None = None
    weights: str | None = None
    likelihood: StudentT | None = None
    functions: Functions | None = field(default=None, hash=False)
    _formula: Formula | None = field(default=None, init=False, compare=False)

    def __post_init__(self) -> None:
        self._check_kinds()
        for name in ("prior", "functions"):
            if isinstance(given := getattr(self, name), Mapping):
                object.__setattr__(self, name, MappingProxyType(dict(given)))
        varying = self.noise.formula if isinstance(self.noise, Varying) else None
        if self.formula is not None:
            parsed = Formula.parse(
                self.formula, noise=varying, weights=self.weights, functions=self.functions
            )
            object.__setattr__(self, "_formula", parsed)
        elif varying or self.weights:
            raise BayesregError(
                "Varying noise and a weights column need a formula and a table. "
                "With a design matrix, pass weights as an array: fit(Phi, t, weights=…)."
            )

    def _check_kinds(self) -> None:
        check_stated(self.prior)
        expected = {
            "noise": (ScalePrior | Varying, "a prior such as HalfNormal(5) or Known(sd=1)"),
            "weights": (str, "the name of a column"),
            "likelihood": (StudentT, "StudentT(), or left out for Gaussian noise"),
            "functions": (Mapping, "a dict of functions by name"),
        }
        for name, (kind, description) in expected.items():
            if (given := getattr(self, name)) is not None and not isinstance(given, kind):
                raise BayesregError(f"{name}= must be {description}, not {type(given).__name__}.")

    def fit(
        self,
        data: Any = None,
        target: Any = None,
        *,
        weights: Any = None,
        forget: float | None = None,
    ) -> Fit:
        """The exact posterior.

        `data` is a table, a path, a glob or an iterator of tables; with none, the result is the
        prior. A model without a formula takes Φ (N, M), `target` (N,) and `weights` (N,).
        For `forget`, see `Fit.update`.
        """
        if obstacle := self._obstacle():
            raise BayesregError(f"{obstacle} has no exact posterior. Use sample in place of fit.")
        return Fit._of(self, training_data(self._formula, data, target, weights), forget)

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
    ) -> "Draws":
        """Draws from the posterior, by NUTS. The data are given as to `fit`.

        Args:
            draws: How many each chain keeps: by default 1,500, and more if the posterior is hard.
            tune: How many each chain spends on adapting first: by default 300, or 500.
            chains: How many independent chains to run.
            seed: Makes the draws repeatable. Without one, the result's `seed` is a fresh one.
            sampler: "nutpie", or "pymc" for PyMC's own NUTS, which is slower.
            progress: Whether to show a bar on standard error, if that is a terminal.
        """
        from bayesreg.mcmc.options import Options
        from bayesreg.results.draws import Draws

        options = Options.checked(draws, tune, chains, seed, sampler, progress)
        design, rows, priors = self._pose(data, target, weights)
        self._refuse_improper(design, rows, priors)
        from bayesreg.mcmc.nuts import sample  # It is slow to load, so refusals come first.

        if self.formula is None:  # The rows are the user's own arrays, which may change later.
            rows = deepcopy(rows)
        return Draws(self, design, priors, rows, *sample(priors, rows, options))

    def to_pymc(self, data: Any = None, target: Any = None, *, weights: Any = None) -> Any:
        """The plain `pymc.Model`, to inspect or extend. The data are given as to `fit`.

        It has `w` along `term`, `sigma` and `beta` if they are unknown, each learned scale under
        its name in the summary, and the observed `t` along `row`.

        >>> import bayesreg as br
        >>> model = br.Model("y ~ x", prior=br.Normal(sd=10), noise=br.HalfNormal(1))
        >>> model.to_pymc({"x": [0, 1, 2], "y": [1, 3, 4]}).free_RVs
        [sigma, w]
        """
        from bayesreg.mcmc.plain import declare

        _, rows, priors = self._pose(data, target, weights)
        return declare(priors, rows)

    def _obstacle(self) -> str | None:
        """What keeps this model from the exact engine, as far as can be told without rows."""
        priors = self.prior.values() if isinstance(self.prior, Mapping) else [self.prior]
        for part in (*priors, self.noise, self.likelihood):
            if isinstance(part, Laplace | Horseshoe | Varying | StudentT):
                return f"A model with {part!r}"
        return None

    def _pose(self, data: Any, target: Any, weights: Any) -> tuple[AnyDesign, Rows, Priors]:
        """All the rows, with the design and the priors that they settle."""
        dataset = training_data(self._formula, data, target, weights)
        rows = dataset.rows()
        return dataset.design, rows, self._resolve(dataset.design, Moments.of(rows), rows)

    def _resolve(self, design: AnyDesign, moments: Moments, rows: Rows | None = None) -> Priors:
        noise, curve = self.noise, None
        if isinstance(noise, Varying):
            if isinstance(design, Design) and rows is not None and rows.noise_phi is not None:
                curve = resolve_noise_curve(noise, design.noise_names, rows.noise_phi)
            noise = noise.baseline
        return resolve(
            design.layout, moments, self.prior, noise, noise_curve=curve, likelihood=self.likelihood
        )

    def _refuse_improper(self, design: AnyDesign, rows: Rows, priors: Priors) -> None:
        """A sampler would wander off such a posterior, and might not show it."""
        check_proper(summarise(rows), priors)

    def _difference(self, other: "Model") -> str | None:
        """The first argument in which two models differ, in words. Spacing does not count."""
        mine, theirs = self._stated(), other._stated()
        for model, stated in ((self, mine), (other, theirs)):
            stated["formula"] = model._formula and model._formula.canonical
            stated["functions"] = {k: _signature(f) for k, f in (model.functions or {}).items()}
        if mine["functions"] != theirs["functions"]:
            return "their functions are not the same"
        for name in mine | theirs:
            if mine.get(name) != theirs.get(name):
                return f"{name} is {mine.get(name)!r} in one and {theirs.get(name)!r} in the other"
        return None

    def _stated(self) -> dict[str, Any]:
        """The arguments that were given."""
        given = {f.name: getattr(self, f.name) for f in fields(self) if f.init}
        plain = {k: dict(v) if isinstance(v, Mapping) else v for k, v in given.items()}
        return {name: value for name, value in plain.items() if value is not None}

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self._stated(),)

    def __repr__(self) -> str:
        shown = (f"{k}={v!r}".removeprefix("formula=") for k, v in self._stated().items())
        return f"Model({', '.join(shown)})"


def _signature(function: Any) -> Any:
    """What a function does, as far as can be seen: its code and constants, or else its name."""
    if code := getattr(function, "__code__", None):
        return code.co_code, code.co_names, [c for c in code.co_consts if isinstance(c, Number)]
    return getattr(function, "__name__", type(function).__name__)


def _rebuilt(arguments: dict[str, Any]) -> Model:
    return Model(**arguments)
