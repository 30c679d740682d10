"""Running the chains, with nutpie or with PyMC's own NUTS."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesreg.common.arrays import Floats
from bayesreg.common.progress import Advance, bar, waiting
from bayesreg.common.threads import in_parallel, one_blas_thread
from bayesreg.errors import BayesregError, warn
from bayesreg.mcmc.native import NativeDensity
from bayesreg.mcmc.options import MAX_NUMBERS, Options
from bayesreg.mcmc.plain_density import log_joint
from bayesreg.mcmc.plain_noise import TooLongForPymc
from bayesreg.mcmc.search import Plan, plan
from bayesreg.mcmc.settings import double_precision
from bayesreg.mcmc.system import restate
from bayesreg.specification.priors.hyperparameters import Unknowns
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows

type Statistics = dict[str, Any]

_CAUTIOUS_ACCEPT = 0.99
_DEFAULT_NUMBERS = 100_000_000  # The default chains are cut short to hold no more than this,
_FEWEST = 600  # but each keeps this many draws.
_LARGE = 1_000_000  # Entries in a matrix.
_IDENTITY_POINTS = 8
_POLL = 0.1  # Seconds between looks at the chains' progress.

# ArviZ's name for each statistic that is kept, with nutpie's and PyMC's.
_STATISTICS = {
    "diverging": ("diverging", "diverging"),
    "energy": ("energy", "energy"),
    "lp": ("logp", "model_logp"),
    "n_steps": ("n_steps", "tree_size"),
    "step_size": ("step_size", "step_size"),
    "tree_depth": ("depth", "depth"),
    "reached_max_treedepth": ("maxdepth_reached", "reached_max_treedepth"),
    "acceptance_rate": ("mean_tree_accept", "mean_tree_accept"),
}


class Chains(NamedTuple):
    posterior: dict[str, Floats]
    stats: Statistics
    settings: dict[str, Any]


@dataclass(frozen=True)
class _Run:
    plan: Plan
    draws: int
    tune: int
    target_accept: float


class _Chain(NamedTuple):
    start: Floats
    rng: np.random.Generator
    kept: Floats  # Where its draws go.


def sample(resolved: ResolvedModel, rows: Rows, options: Options) -> Chains:
    """Draws of shape (chain, draw, ...). A harder posterior gets more draws and smaller steps."""
    _check_size(options, len(resolved.names) + resolved.theta.size)
    system = restate(resolved, rows)
    started = perf_counter()
    # Threads only slow small matrices down.
    threads = one_blas_thread() if system.plain.size < _LARGE else nullcontext()
    with threads, waiting("Preparing the sampler", options.progress):
        chosen = plan(system)
    draws, tune, target_accept = chosen.effort
    draws = max(min(draws, _DEFAULT_NUMBERS // (options.chains * len(resolved.names))), _FEWEST)
    run = _Run(chosen, options.draws or draws, options.tune or tune, target_accept)
    with one_blas_thread():  # The chains share the cores.
        points, stats = _chains(run, options)
        if run.tune >= tune and stats["diverging"].any():
            # The usual remedy, unless the user asked for a hasty run. The first run is discarded.
            run = replace(run, target_accept=_CAUTIOUS_ACCEPT)
            points, stats = _chains(run, options)
        log_jacobians = np.array(in_parallel(partial(_to_model_coordinates, chosen), list(points)))
    posterior = chosen.frame.named(points)
    settings = {
        "sampler": options.sampler,
        "seed": options.seed,
        "tune": run.tune,
        "target_accept": run.target_accept,
        "seconds": perf_counter() - started,
    }
    if options.identity:
        x = system.unknowns.x(points[..., : system.unknowns.size])
        settings |= _identity(resolved, rows, posterior, x, stats["lp"] - log_jacobians)
    return Chains(posterior, stats, settings)


def _to_model_coordinates(chosen: Plan, chain: Floats) -> Floats:
    """Replace each draw x by its point (θ, δ), and return the log Jacobians."""
    density, log_jacobians = chosen.density(), np.empty(len(chain))
    for draw, x in enumerate(chain):
        chain[draw], log_jacobians[draw] = density(x)[2:]
    return log_jacobians


def _identity(
    resolved: ResolvedModel, rows: Rows, posterior: Unknowns, x: Floats, sampled: Floats
) -> dict[str, Any]:
    """Compare the density that NUTS recorded, less the Jacobian, with the plain PyMC model's."""
    spread = np.unique(np.linspace(0, sampled.size - 1, _IDENTITY_POINTS).astype(int))
    some = np.unravel_index(spread, sampled.shape)
    try:
        plain, tolerances = log_joint(
            resolved, rows, {k: v[some] for k, v in posterior.items()}, x[some]
        )
    except TooLongForPymc as reason:
        return {"identity_skipped": str(reason)}
    # A density that is not finite fails, in numbers that a file can hold.
    gaps = np.nan_to_num(sampled[some] - plain, nan=1e100, posinf=1e100, neginf=-1e100)
    tolerances = np.where(np.isfinite(tolerances), tolerances, 1.0)
    worst = np.argmax(np.abs(gaps) / tolerances)
    if abs(gaps[worst]) > tolerances[worst]:
        warn(
            "Do not use these draws: the log density that the sampler ran differs from the PyMC "
            f"model's by {abs(gaps[worst]):.2g}. This is a fault in bayesreg; please report it."
        )
    return {"identity_gap": float(gaps[worst]), "identity_tolerance": float(tolerances[worst])}


def _chains(run: _Run, options: Options) -> tuple[Floats, Statistics]:
    """The points x (chain, draw, ...) that the chains kept, and their statistics."""
    generators = np.random.default_rng(options.seed).spawn(options.chains)
    starts = [run.plan.start(chain, rng) for chain, rng in enumerate(generators)]
    points = np.empty((options.chains, run.draws, len(starts[0])))
    with bar("Sampling", options.chains * (run.tune + run.draws), options.progress) as advance:
        chains = list(map(_Chain, starts, generators, points))
        if options.sampler == "nutpie":
            stats = _with_nutpie(run, chains, advance)
        else:
            stats = [_with_pymc(run, chain, advance) for chain in chains]
    return points, {name: np.array([each[name] for each in stats]) for name in _STATISTICS}


def _check_size(options: Options, unknowns: int) -> None:
    if (numbers := options.chains * (options.draws or _FEWEST) * unknowns) > MAX_NUMBERS:
        raise BayesregError(
            f"These chains would hold {numbers:,} numbers, past the limit of {MAX_NUMBERS:,}. "
            "Ask for fewer draws or fewer chains."
        )


def _with_nutpie(run: _Run, chains: list[_Chain], advance: Advance) -> list[Statistics]:
    """All the chains at once, each in a thread of nutpie's."""
    densities = [run.plan.density(chain.kept, run.tune) for chain in chains]
    running: list[Any] = []
    stats, counted = [], 0
    try:
        for chain, density in zip(chains, densities, strict=True):
            running.append(_start_nutpie(run, chain, density))
        while running:
            with suppress(TimeoutError):
                table = running[0].wait(timeout=_POLL).get_arrow_trace()[1][0].slice(run.tune)
                stats.append({ours: np.array(table[its]) for ours, (its, _) in _STATISTICS.items()})
                del running[0]
            done = sum(density.draws_done for density in densities)
            advance(done - counted)
            counted = done
    finally:
        for density in densities:
            density.stop()
        for unfinished in running:
            with suppress(RuntimeError, ValueError):
                unfinished.cancel()
    return stats


def _start_nutpie(run: _Run, chain: _Chain, density: NativeDensity) -> Any:
    import nutpie
    from nutpie.compile_pymc import CompiledPyMCModel

    model = CompiledPyMCModel(
        compiled_logp_func=density.log_density,
        compiled_expand_func=density.keep,
        user_data=density.table,
        initial_point_func=lambda _: chain.start.copy(),
        _n_dim=len(chain.start),
        logp_func=density,  # This keeps its arrays alive while the thread runs.
        # `keep` stores the draws, so nutpie has no variables to describe.
        n_expanded=0,
        shape_info=([], [], []),
        **dict.fromkeys(["dims", "_coords", "_shapes", "shared_data", "shared_var_keys"]),
        expand_func=None,
    )
    # In the foreground, nutpie would answer Ctrl-C with a partial trace.
    return nutpie.sample(
        model,
        draws=run.draws,
        tune=run.tune,
        chains=1,
        seed=int(chain.rng.integers(2**63)),
        target_accept=run.target_accept,
        adaptation="low_rank" if run.plan.drops_links else "diag",
        progress_bar=False,
        return_raw_trace=True,
        blocking=False,
    )


def _with_pymc(run: _Run, chain: _Chain, advance: Advance) -> Statistics:
    start, rng, kept = chain
    with double_precision(), pm.Model() as model:
        x = pm.Flat("x", shape=len(start))
        pm.Potential("density", _DensityOp(run.plan.density())(x)[0])
        # Stepping by hand, unlike `pm.sample`, prints nothing and lets Ctrl-C through.
        step = pm.NUTS(
            model=model,
            target_accept=run.target_accept,
            rng=rng,
            initial_point=(point := {"x": start}),
            compile_kwargs={"mode": "FAST_COMPILE"},
        )
        reports = []
        for number in range(-run.tune, run.draws):
            if number == 0:
                step.stop_tuning()
            point, (report,) = step.step(point)
            kept[max(number, 0)] = point["x"]
            reports.append(report)
            advance()
    return {
        ours: np.array([each[name] for each in reports[run.tune :]])
        for ours, (_, name) in _STATISTICS.items()
    }


class _DensityOp(pt.Op):  # type: ignore[misc]
    """The compiled density and its gradient, as one node of a PyMC model."""

    def __init__(self, density: NativeDensity) -> None:
        self.itypes, self.otypes, self.density = [pt.dvector], [pt.dscalar, pt.dvector], density

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        value, gradient, *_ = self.density(inputs[0])
        outputs[0][0], outputs[1][0] = np.asarray(value), gradient

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [cotangents[0] * outputs[1]]
