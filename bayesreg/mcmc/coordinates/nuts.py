"""Running the chains with nutpie, and checking the density that they ran."""

from contextlib import ExitStack, nullcontext
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from bayesreg.common.arrays import Floats
from bayesreg.common.progress import Advance, bar
from bayesreg.common.threads import one_blas_thread
from bayesreg.errors import warn
from bayesreg.mcmc.chains import STATISTICS, Chains, Effort, Statistics, run_chains
from bayesreg.mcmc.coordinates.search import Plan, plan
from bayesreg.mcmc.coordinates.system import restate
from bayesreg.mcmc.declaration import BeyondPymc
from bayesreg.mcmc.declaration.density import log_joint
from bayesreg.mcmc.internals import NutpieChain
from bayesreg.mcmc.options import Options
from bayesreg.specification.priors.hyperparameters import Unknowns
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows

_LARGE = 1_000_000  # Entries in a matrix.
_IDENTITY_POINTS = 8


def sample_with_nutpie(resolved: ResolvedModel, rows: Rows, options: Options) -> Chains:
    system = restate(resolved, rows)
    started = perf_counter()
    # Threads only slow small matrices down.
    threads = one_blas_thread() if system.fixed_phi.size < _LARGE else nullcontext()
    with threads, bar("Compiling and preparing the sampler", wanted=options.progress):
        chosen = plan(system)
    with one_blas_thread():  # The chains share the cores.
        run = partial(_chains, chosen, options)
        points, stats, settings = run_chains(run, chosen.effort, options, len(resolved.names))
    points, log_jacobians = points[..., :-1], points[..., -1]
    posterior = chosen.frame.named(points)
    settings["seconds"] = perf_counter() - started
    if options.identity:
        x = points[..., : resolved.theta.size]
        with bar("Checking the density", wanted=options.progress):
            settings |= _identity(resolved, rows, posterior, x, stats["lp"] - log_jacobians)
    return Chains(posterior, stats, settings)


def _chains(
    chosen: Plan, options: Options, effort: Effort, advance: Advance
) -> tuple[Floats, Statistics]:
    """Each draw's point (θ, δ) and log Jacobian, (chain, draw, ...), and the statistics."""
    generators = np.random.default_rng(options.seed).spawn(options.chains)
    starts = [chosen.start(chain, rng) for chain, rng in enumerate(generators)]
    points = np.empty((options.chains, effort.draws, len(starts[0]) + 1))
    chains: list[NutpieChain] = []
    counted = 0

    def show_progress() -> None:
        nonlocal counted
        done = sum(chain.draws_done for chain in chains)
        advance(done - counted)
        counted = done

    with ExitStack() as cleanup:
        for start, kept, rng in zip(starts, points, generators, strict=True):
            chain = NutpieChain(
                chosen.density(),
                start,
                kept,
                effort.tune,
                seed=int(rng.integers(2**63)),
                target_accept=effort.target_accept,
                adaptation="low_rank" if chosen.drops_links else "diag",
            )
            cleanup.callback(chain.cancel)
            chains.append(chain)
        stats = [chain.statistics(STATISTICS, show_progress) for chain in chains]
    return points, {name: np.array([each[name] for each in stats]) for name in STATISTICS}


def _identity(
    resolved: ResolvedModel, rows: Rows, posterior: Unknowns, x: Floats, sampled: Floats
) -> dict[str, Any]:
    """Compare the density that NUTS recorded, less the Jacobian, with the declared model's."""
    spread = np.unique(np.linspace(0, sampled.size - 1, _IDENTITY_POINTS).astype(int))
    some = np.unravel_index(spread, sampled.shape)
    try:
        declared, tolerances = log_joint(
            resolved, rows, {k: v[some] for k, v in posterior.items()}, x[some]
        )
    except BeyondPymc as reason:
        return {"identity_skipped": str(reason)}
    # A density that is not finite fails, in numbers that a file can hold.
    gaps = np.nan_to_num(sampled[some] - declared, nan=1e100, posinf=1e100, neginf=-1e100)
    tolerances = np.where(np.isfinite(tolerances), tolerances, 1.0)
    worst = np.argmax(np.abs(gaps) / tolerances)
    if abs(gaps[worst]) > tolerances[worst]:
        warn(
            "Do not use these draws: the log density that the sampler ran differs from the PyMC "
            f"model's by {abs(gaps[worst]):.2g}. This is a fault in bayesreg; please report it."
        )
    return {"identity_gap": float(gaps[worst]), "identity_tolerance": float(tolerances[worst])}
