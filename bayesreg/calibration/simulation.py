"""Simulation-based calibration of either engine."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesreg.calibration.ranks import Calibration, simulated_ranks
from bayesreg.common.progress import bar
from bayesreg.common.validation import whole
from bayesreg.errors import BayesregError
from bayesreg.exact.posterior import solve
from bayesreg.exact.summary.summary import summarise
from bayesreg.mcmc.options import Options, settled_seed
from bayesreg.model import Model
from bayesreg.specification.priors.hyperparameters import Unknowns
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows
from bayesreg.specification.subset import tested_columns

_DRAWS = 99  # The truth is ranked among these.
# Ranks are uniform only among draws that are close to independent. Gaussian models mix faster.
_THINNING, _GAUSSIAN_THINNING = 10, 5
_TUNE = 200


def calibrate(
    model: Model,
    data: Any,
    target: Any = None,
    *,
    weights: Any = None,
    engine: str | None = None,
    simulations: int = 200,
    seed: int | None = None,
    progress: bool = True,
) -> Calibration:
    """Test an engine on responses simulated from the model's own prior, at the data's inputs.

    Each simulation draws the unknowns from the prior, simulates t, refits, and ranks the truth
    among 99 posterior draws. The priors and the basis stay as `data` settled them. This tests
    the computation, and says nothing of whether the model suits the real responses.

    Args:
        engine: "exact" or "mcmc". By default it is exact if the model has an exact posterior.
        simulations: With 200, a posterior that is off by half an sd or 30% too narrow fails.
        seed: Makes the result repeatable. Without one, the result's `seed` is a fresh one.
        progress: Whether to show a bar on standard error, if that is a terminal.

    >>> import bayesreg as br
    >>> model = br.Model("y ~ x", prior=br.Normal(sd=1), noise=br.Known(sd=1))
    >>> br.calibrate(model, {"x": [0, 1, 2], "y": [1, 3, 4]}, simulations=50, seed=1).passed
    True
    """
    if not isinstance(model, Model):
        raise BayesregError(f"calibrate takes a Model and its data, not a {type(model).__name__}.")
    if engine not in (None, "exact", "mcmc"):
        raise BayesregError(f"engine must be 'exact' or 'mcmc', not {engine!r}.")
    simulations, seed = whole(simulations, "simulations", 10, 1_000_000), settled_seed(seed)
    if (obstacle := model.obstacle_to_exact()) and engine == "exact":
        raise BayesregError(f"{obstacle} has no exact posterior. Calibrate the mcmc engine.")
    design, rows, resolved = model.prepare(data, target, weights)
    engine = engine or ("mcmc" if obstacle else "exact")

    thinning = _THINNING if obstacle else _GAUSSIAN_THINNING
    refit = _Exact(resolved) if engine == "exact" else _Sampled(resolved, thinning)
    with bar("Calibrating", simulations, progress) as advance:

        def advancing(rows: Rows, rng: np.random.Generator) -> Unknowns:
            advance()
            return refit(rows, rng)

        streams = np.random.default_rng(seed).spawn(simulations)
        ranks = simulated_ranks(resolved, rows, tested_columns(design.layout), advancing, streams)
    from_data = resolved.from_data or bool(getattr(design, "placements", None))
    return Calibration(ranks, engine, seed, from_data, divergent=refit.divergent)


@dataclass
class _Exact:
    resolved: ResolvedModel
    divergent: int = 0

    def __call__(self, rows: Rows, rng: np.random.Generator) -> Unknowns:
        return solve(summarise(rows), self.resolved).draw(_DRAWS, rng)


@dataclass
class _Sampled:
    resolved: ResolvedModel
    thinning: int
    divergent: int = 0
    runs: int = 0

    def __call__(self, rows: Rows, rng: np.random.Generator) -> Unknowns:
        from bayesreg.mcmc.sampling import sample

        seed = int(rng.integers(2**63))
        # The identity with the plain PyMC model costs more than a refit, and once is enough.
        options = Options(
            seed=seed, draws=_DRAWS * self.thinning, tune=_TUNE, chains=1, identity=self.runs == 0
        )
        self.runs += 1
        posterior, stats, _ = sample(self.resolved, rows, options)
        self.divergent += bool(stats["diverging"].any())
        return {name: values[0, :: self.thinning] for name, values in posterior.items()}
