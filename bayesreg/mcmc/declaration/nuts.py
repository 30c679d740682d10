"""`pm.sample` on the declared model, with PyMC's own NUTS."""

from time import perf_counter
from typing import Any

import numpy as np
import pymc as pm

from bayesreg.common.progress import Advance
from bayesreg.errors import BayesregError
from bayesreg.mcmc.chains import STATISTICS, Chains, Effort, Statistics, run_chains
from bayesreg.mcmc.declaration.model import declare
from bayesreg.mcmc.options import Options
from bayesreg.mcmc.settings import double_precision, repeatable_rounding
from bayesreg.specification.priors.blocks import HorseshoeBlock
from bayesreg.specification.resolved import ResolvedModel
from bayesreg.specification.rows import Rows

_USUAL = Effort(draws=2000, tune=1000, target_accept=0.9)


def sample_with_pymc(resolved: ResolvedModel, rows: Rows, options: Options) -> Chains:
    started, model = perf_counter(), declare(resolved, rows)
    names = ["w", *resolved.theta.named(np.zeros(resolved.theta.size))]
    for block in resolved.blocks:
        if isinstance(block, HorseshoeBlock):
            names += block.names

    def run(effort: Effort, advance: Advance) -> tuple[Any, Statistics]:
        tree = _sample(model, names, effort, options, advance)
        return tree, {name: tree["sample_stats"][name].to_numpy() for name in STATISTICS}

    tree, stats, settings = run_chains(run, _USUAL, options, len(resolved.names))
    settings["seconds"] = perf_counter() - started
    settings["identity_skipped"] = "PyMC sampled the declared model itself, so none is needed."
    posterior = {name: tree["posterior"][name].to_numpy() for name in names}
    if resolved.cutpoints:  # Draws hold those of the centred columns.
        posterior["cutpoints"] -= (posterior["w"] @ resolved.cutpoints.centre)[..., None]
    return Chains(posterior, stats, settings)


def _sample(
    model: Any, names: list[str], effort: Effort, options: Options, advance: Advance
) -> Any:
    """PyMC answers Ctrl-C by going on to the next chain. Counting the draws shows that it has."""
    length, done = effort.tune + effort.draws, 0

    def count(trace: Any, draw: Any) -> None:
        nonlocal done
        if done < draw.chain * length:
            raise KeyboardInterrupt
        done += 1
        advance()

    try:
        with double_precision(), repeatable_rounding(), np.errstate(all="ignore"):
            tree = pm.sample(
                **effort._asdict(),
                model=model,
                var_names=names,
                nuts_sampler="pymc",
                chains=options.chains,
                cores=1,  # More would start processes, which a script must be written to allow.
                random_seed=options.seed,
                callback=count,
                quiet=True,
                compute_convergence_checks=False,
            )
    except (ValueError, pm.exceptions.SamplingError) as error:
        if str(error).startswith("Not enough samples"):
            raise KeyboardInterrupt from None
        raise BayesregError(
            f"PyMC could not sample this model: {str(error).splitlines()[0].strip()} "
            "Use the default sampler, which finds its own scales and starting points."
        ) from error
    if done < options.chains * length:
        raise KeyboardInterrupt
    return tree
