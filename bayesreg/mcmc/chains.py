"""What both samplers share: how long the chains are, and running them again if they diverge."""

from collections.abc import Callable
from typing import Any, NamedTuple

from bayesreg.common.arrays import Floats
from bayesreg.common.progress import Advance, bar
from bayesreg.mcmc.options import FEWEST_DRAWS, Options

type Statistics = dict[str, Any]  # Arrays (chain, draw).

STATISTICS = (
    *("diverging", "energy", "lp", "n_steps", "step_size"),
    *("tree_depth", "reached_max_treedepth", "acceptance_rate"),
)
"""Those that are kept, under ArviZ's names."""

_CAUTIOUS_ACCEPT = 0.99
_DEFAULT_NUMBERS = 100_000_000  # The default chains are cut short to hold no more than this.


class Effort(NamedTuple):
    draws: int
    tune: int
    target_accept: float


class Chains(NamedTuple):
    posterior: dict[str, Floats]  # (chain, draw, ...)
    stats: Statistics
    settings: dict[str, Any]


def run_chains[T](
    run: Callable[[Effort, Advance], tuple[T, Statistics]],
    usual: Effort,
    options: Options,
    coefficients: int,
) -> tuple[T, Statistics, dict[str, Any]]:
    """The draws, their statistics and the settings. The user's lengths outrank the usual ones."""
    affordable = _DEFAULT_NUMBERS // (options.chains * max(coefficients, 1))
    draws = options.draws or max(min(usual.draws, affordable), FEWEST_DRAWS)
    tune = options.tune or usual.tune
    for accept in (usual.target_accept, _CAUTIOUS_ACCEPT):
        with bar("Sampling", options.chains * (tune + draws), options.progress) as advance:
            drawn, stats = run(Effort(draws, tune, accept), advance)
        # Shorter steps are the usual remedy, unless the user asked for a hasty run.
        if tune < usual.tune or not stats["diverging"].any():
            break
    settings = {"sampler": options.sampler, "seed": options.seed, "tune": tune}
    return drawn, stats, settings | {"target_accept": accept}
