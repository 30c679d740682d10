"""The warning that chains plainly disagree. `verification` holds the full diagnosis."""

import numpy as np

from bayesreg.errors import MixingWarning, warn
from bayesreg.results.draws import Draws
from bayesreg.results.result import posterior_of
from bayesreg.specification.simulate import scalars
from bayesreg.specification.subset import tested_columns

_UNMIXED = 1.1  # An R̂ that no healthy run of the default length reaches by chance.


def warn_of_unmixed_chains(result: Draws) -> None:
    from arviz_stats.base import array_stats

    draws = posterior_of(result)
    resolved, w = draws.resolved, draws.unknowns["w"]
    chains, length, _ = w.shape
    if chains < 2 or length < 4:  # R̂ is not defined.
        return
    series = {resolved.names[j]: w[..., j] for j in tested_columns(draws.design.layout)}
    series |= scalars(resolved, draws.unknowns)
    with np.errstate(all="ignore"):
        rhats = {name: float(array_stats.rhat(values)) for name, values in series.items()}
    if unmixed := [name for name, rhat in rhats.items() if rhat > _UNMIXED]:
        worst = max(unmixed, key=rhats.__getitem__)
        exact = "" if draws.description.obstacle_to_exact() else ", or use fit in place of sample"
        warn(
            f"Do not rely on these draws: the chains give different answers for {worst} (R-hat is "
            f"{rhats[worst]:.3g}, and should be close to 1). Sample again with longer chains, such "
            f"as tune=2000 and draws={max(4 * length, 2000)}{exact}.",
            MixingWarning,
        )
