"""Running the chains, with nutpie or with PyMC's own NUTS."""

from contextlib import suppress
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from threadpoolctl import threadpool_limits

from bayesreg.common.arrays import Floats
from bayesreg.common.progress import Advance, bar
from bayesreg.errors import BayesregError
from bayesreg.mcmc import density
from bayesreg.mcmc.frame import shape_of
from bayesreg.mcmc.options import MAX_NUMBERS, Options
from bayesreg.mcmc.search import Plan, plan
from bayesreg.mcmc.system import restate
from bayesreg.specification.priors.resolved import Priors
from bayesreg.specification.rows import Rows

type Statistics = dict[str, Any]

_CAUTIOUS_ACCEPT = 0.99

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
    function: density.Compiled
    draws: int
    tune: int
    target_accept: float


def sample(priors: Priors, rows: Rows, options: Options) -> Chains:
    """Draws of shape (chain, draw, ...). A harder posterior gets more draws and smaller steps."""
    system = restate(priors, rows)
    _check_size(options, system.unknowns.size + len(priors.names))
    function = density.compiled(shape := shape_of(system))
    # Threads only slow the small factorisations down.
    with threadpool_limits(1 if shape.dense else None, user_api="blas"):
        started = perf_counter()
        chosen = plan(system, function)
        draws, tune, target_accept = chosen.effort
        run = _Run(chosen, function, options.draws or draws, options.tune or tune, target_accept)
        results = _chains(run, options)
        if options.tune is None and any(stats["diverging"].any() for _, stats in results):
            # The usual remedy, so that the user need not know it. The first run is discarded.
            run = replace(run, target_accept=_CAUTIOUS_ACCEPT)
            results = _chains(run, options)
        inputs = chosen.frame.inputs
        points = np.array([[function(x, *inputs)[2] for x in xs] for xs, _ in results])
    stats = {name: np.array([each[name] for _, each in results]) for name in _STATISTICS}
    settings = {
        "sampler": options.sampler,
        "seed": options.seed,
        "tune": run.tune,
        "target_accept": run.target_accept,
        "seconds": perf_counter() - started,
    }
    return Chains(chosen.frame.named(points), stats, settings)


def _chains(run: _Run, options: Options) -> list[tuple[Floats, Statistics]]:
    one_chain = _with_nutpie if options.sampler == "nutpie" else _with_pymc
    generators = np.random.default_rng(options.seed).spawn(options.chains)
    with bar("Sampling", options.chains * (run.tune + run.draws), options.progress) as advance:
        return [
            one_chain(run, run.plan.start(chain, rng), rng, advance)
            for chain, rng in enumerate(generators)
        ]


def _check_size(options: Options, unknowns: int) -> None:
    if (numbers := options.chains * (options.draws or 0) * unknowns) > MAX_NUMBERS:
        raise BayesregError(
            f"These chains would hold {numbers:,} numbers, past the limit of {MAX_NUMBERS:,}. "
            "Ask for fewer draws or fewer chains."
        )


def _with_nutpie(
    run: _Run, start: Floats, rng: np.random.Generator, advance: Advance
) -> tuple[Floats, Statistics]:
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    function, inputs, visited = run.function, tuple(run.plan.frame.inputs), []

    def log_density(x: Floats) -> tuple[Floats, Floats]:
        return function(x, *inputs)[:2]

    def record(x: Floats) -> dict[str, Floats]:
        visited.append(x.copy())
        advance()
        return {}

    model = from_pyfunc(
        len(start),
        lambda: log_density,
        lambda *_: record,
        [],
        [],
        [],
        make_initial_point_fn=lambda _: start.copy(),
    )
    # The chains run in turn: the density holds Python's lock, so threads would only contend.
    # In the foreground, nutpie would answer Ctrl-C with a partial trace.
    running = nutpie.sample(
        model,
        draws=run.draws,
        tune=run.tune,
        chains=1,
        seed=int(rng.integers(2**63)),
        target_accept=run.target_accept,
        progress_bar=False,
        return_raw_trace=True,
        blocking=False,
    )
    try:
        table = running.wait().get_arrow_trace()[1][0].slice(run.tune)
    except KeyboardInterrupt:
        with suppress(RuntimeError):
            running.cancel()
        raise
    stats = {ours: np.array(table[name]) for ours, (name, _) in _STATISTICS.items()}
    return np.array(visited[run.tune :]), stats


def _with_pymc(
    run: _Run, start: Floats, rng: np.random.Generator, advance: Advance
) -> tuple[Floats, Statistics]:
    with pm.Model() as model:
        pm.Potential("density", _Density(run)(pm.Flat("x", shape=len(start)))[0])
    # Stepping by hand, unlike `pm.sample`, prints nothing and lets Ctrl-C through.
    step = pm.NUTS(
        model=model,
        target_accept=run.target_accept,
        rng=rng,
        initial_point=(point := {"x": start}),
        compile_kwargs={"mode": "FAST_COMPILE"},
    )
    visited, reports = [], []
    for count in range(run.tune + run.draws):
        if count == run.tune:
            step.stop_tuning()
        point, (report,) = step.step(point)
        visited.append(point["x"])
        reports.append(report)
        advance()
    kept = reports[run.tune :]
    stats = {
        ours: np.array([each[name] for each in kept]) for ours, (_, name) in _STATISTICS.items()
    }
    return np.array(visited[run.tune :]), stats


class _Density(pt.Op):  # type: ignore[misc]
    """The compiled density and its gradient, as one node of a PyMC model."""

    def __init__(self, run: _Run) -> None:
        self.itypes, self.otypes, self.run = [pt.dvector], [pt.dscalar, pt.dvector], run

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        value, gradient, _ = self.run.function(inputs[0].copy(), *self.run.plan.frame.inputs)
        outputs[0][0], outputs[1][0] = np.asarray(value), gradient

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [cotangents[0] * outputs[1]]
