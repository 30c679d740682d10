"""Running the chains: nutpie on our own density, or PyMC's NUTS on the declared model."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
import pymc as pm
import pytensor

from bayesreg.common.arrays import Floats
from bayesreg.common.progress import Advance, bar
from bayesreg.common.threads import one_blas_thread
from bayesreg.common.validation import check_count
from bayesreg.errors import BayesregError, warn
from bayesreg.mcmc.coordinates.search import Effort, plan
from bayesreg.mcmc.coordinates.system import restate
from bayesreg.mcmc.coordinates.theta import ThetaLayout
from bayesreg.mcmc.declaration.density import log_joint
from bayesreg.mcmc.declaration.model import declare, double_precision
from bayesreg.mcmc.identity import BeyondPymc, Identity, of_the_sampler
from bayesreg.mcmc.internals import despite_damaged_cache, run_nutpie
from bayesreg.mcmc.options import Options
from bayesreg.specification.priors.hyperparameters import Unknowns
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows

type Statistics = dict[str, Any]  # Arrays (chain, draw).
type Chains = tuple[dict[str, Floats], Statistics, dict[str, Any]]  # The last are the settings.

# Those that are kept, by ArviZ's names, and nutpie's for each.
_STATISTICS = {name: name for name in ("diverging", "energy", "n_steps", "step_size")} | {
    "lp": "logp",
    "tree_depth": "depth",
    "reached_max_treedepth": "maxdepth_reached",
    "acceptance_rate": "mean_tree_accept",
}
_MAX_NUMBERS = 400_000_000  # Chains × draws × unknowns.
_DEFAULT_NUMBERS = 100_000_000  # The default chains are cut short to hold no more than this,
_FEWEST_DRAWS = 600  # but never to fewer draws than this.
_PYMC_EFFORT = Effort(draws=2000, tune=1000, target_accept=0.9)
_CAUTIOUS_ACCEPT = 0.99
_IDENTITY_POINTS = 8


def sample(resolved: ResolvedModel, rows: Rows, options: Options) -> Chains:
    unknowns = len(resolved.names) + resolved.theta.size
    numbers = options.chains * (options.draws or _FEWEST_DRAWS) * unknowns
    check_count(numbers, _MAX_NUMBERS, "numbers in the chains", "Ask for fewer draws or chains.")
    if ThetaLayout(resolved).prior_rounding > 0.01:
        raise BayesregError(
            "A prior is so narrow that rounding error would steer the sampler. Use fit, or keep "
            "the shapes of Beta and GammaPrecision, and eta, to 1e8 or less."
        )
    sampler = _with_pymc if options.sampler == "pymc" else _with_nutpie
    return despite_damaged_cache(lambda: sampler(resolved, rows, options))


def _run_chains[T](
    run: Callable[[Effort, Advance], tuple[T, Statistics]],
    usual: Effort,
    options: Options,
    coefficients: int,
) -> tuple[T, Statistics, dict[str, Any]]:
    """The draws, their statistics and the settings. The user's lengths outrank the usual ones."""
    affordable = _DEFAULT_NUMBERS // (options.chains * max(coefficients, 1))
    draws = options.draws or max(min(usual.draws, affordable), _FEWEST_DRAWS)
    tune = options.tune or usual.tune
    for accept in (usual.target_accept, _CAUTIOUS_ACCEPT):
        with bar("Sampling", options.chains * (tune + draws), options.progress) as advance:
            drawn, stats = run(Effort(draws, tune, accept), advance)
        # Shorter steps are the usual remedy, unless the user asked for a hasty run.
        if tune < usual.tune or not stats["diverging"].any():
            break
    settings = {"sampler": options.sampler, "seed": options.seed, "tune": tune}
    return drawn, stats, settings | {"target_accept": accept}


def _with_nutpie(resolved: ResolvedModel, rows: Rows, options: Options) -> Chains:
    system, started = restate(resolved, rows), perf_counter()

    def run(effort: Effort, advance: Advance) -> tuple[Floats, Statistics]:
        """Each draw's point (θ, δ) and log Jacobian, (chain, draw, ...)."""
        chains = [
            (chosen.density(), chosen.start(chain, rng), int(rng.integers(2**63)))
            for chain, rng in enumerate(np.random.default_rng(options.seed).spawn(options.chains))
        ]
        kept = np.empty((options.chains, effort.draws, len(chains[0][1]) + 1))
        adaptation = "low_rank" if chosen.drops_links else "diag"
        tables = run_nutpie(chains, kept, advance, **effort._asdict(), adaptation=adaptation)
        return kept, {ours: np.array([x[own] for x in tables]) for ours, own in _STATISTICS.items()}

    with one_blas_thread():  # The chains share the cores.
        with bar("Compiling and preparing the sampler", wanted=options.progress):
            chosen = plan(system)
        points, stats, settings = _run_chains(run, chosen.effort, options, len(resolved.names))
    posterior = chosen.frame.named(points[..., :-1])
    settings["seconds"] = perf_counter() - started
    if options.identity:
        x, sampled = points[..., : resolved.theta.size], stats["lp"] - points[..., -1]
        with bar("Checking the density", wanted=options.progress):
            settings |= _identity(resolved, rows, posterior, x, sampled)
    return posterior, stats, settings


def _identity(
    resolved: ResolvedModel, rows: Rows, posterior: Unknowns, x: Floats, sampled: Floats
) -> dict[str, Any]:
    """Compare the density that NUTS recorded, less the Jacobian, with the declared model's."""
    spread = np.unique(np.linspace(0, sampled.size - 1, _IDENTITY_POINTS).astype(int))
    some = np.unravel_index(spread, sampled.shape)
    points = {name: values[some] for name, values in posterior.items()}
    try:
        declared, tolerances = log_joint(resolved, rows, points, x[some])
    except BeyondPymc as reason:
        return {"identity_skipped": str(reason)}
    if not (ran := Identity.of(sampled[some] - declared, tolerances)).holds:
        warn(f"Do not use these draws. {of_the_sampler(ran)} Please report it.")
    return {"identity_gap": ran.gap, "identity_tolerance": ran.tolerance}


def _with_pymc(resolved: ResolvedModel, rows: Rows, options: Options) -> Chains:
    started, model = perf_counter(), declare(resolved, rows)
    layout = ThetaLayout(resolved)
    names = ["w", *layout.named(np.zeros(layout.size))]

    def run(effort: Effort, advance: Advance) -> tuple[Any, Statistics]:
        length, done = effort.tune + effort.draws, 0

        def count(trace: Any, draw: Any) -> None:
            """PyMC answers Ctrl-C by going on to the next chain. The count shows that it has."""
            nonlocal done
            if done < draw.chain * length:
                raise KeyboardInterrupt
            done += 1
            advance()

        tree = pm.sample(
            **effort._asdict(),
            var_names=names,
            nuts_sampler="pymc",
            chains=options.chains,
            cores=1,  # More would start processes, which a script must be written to allow.
            random_seed=options.seed,
            callback=count,
            quiet=True,
            compute_convergence_checks=False,
        )
        if done < options.chains * length:
            raise KeyboardInterrupt
        return tree, {name: tree["sample_stats"][name].to_numpy() for name in _STATISTICS}

    # With fast maths, fresh and cached code round differently, and a seed would not repeat.
    repeatable = pytensor.config.change_flags(numba__fastmath=False)
    try:
        with model, double_precision(), repeatable, np.errstate(all="ignore"):
            tree, stats, settings = _run_chains(run, _PYMC_EFFORT, options, len(resolved.names))
    except (ValueError, pm.exceptions.SamplingError) as error:
        if str(error).startswith("Not enough samples"):
            raise KeyboardInterrupt from None
        raise BayesregError(
            f"PyMC could not sample this model: {str(error).splitlines()[0].strip()} "
            "Use the default sampler, which finds its own scales and starting points."
        ) from error
    settings["seconds"] = perf_counter() - started
    settings["identity_skipped"] = "PyMC sampled the declared model itself, so none is needed."
    posterior = {name: tree["posterior"][name].to_numpy() for name in names}
    if resolved.cutpoints:  # Draws hold those of the centred columns.
        posterior["cutpoints"] -= (posterior["w"] @ resolved.cutpoints.centre)[..., None]
    return posterior, stats, settings
