"""Chains that plainly disagree. `verification` builds its full diagnosis on the same R̂."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from bayesreg.checks.findings import Finding, Fix
from bayesreg.common.arrays import Floats, Integers
from bayesreg.posterior.draws import McmcPosterior
from bayesreg.posterior.interface import Posterior

UNMIXED = 1.1  # An R̂ that no healthy run of the default length reaches by chance.


def unmixed_chains(draws: Posterior) -> Iterator[Finding]:
    if not isinstance(draws, McmcPosterior):
        return
    columns = draws.design.layout.tested_columns
    labels, series = labelled_series(draws.unknowns, draws.resolved.names, columns)
    if (rhats := np.nan_to_num(r_hat(series))).max() > UNMIXED:
        worst, length = labels[rhats.argmax()], max(4 * series.shape[2], 2000)
        message = (
            f"Do not rely on these draws: the chains give different answers for {worst} (R-hat is "
            f"{rhats.max():.3g}, and should be close to 1)."
        )
        exact = "" if draws.description.obstacle_to_exact() else ", or use fit in place of sample"
        fix = Fix(f"Sample again with longer chains, such as tune=2000 and draws={length}{exact}.")
        yield Finding("mixing", True, message, {"r_hat": float(rhats.max())}, (worst,), fix=fix)


def labelled_series(
    posterior: Mapping[str, Floats], names: Sequence[str], columns: Integers | None
) -> tuple[list[str], Floats]:
    """A label for each scalar, and their draws (K, chain, draw). `columns` choose among w's."""
    chosen = np.arange(len(names)) if columns is None else columns
    labels, parts = [names[j] for j in chosen.tolist()], [posterior["w"][..., chosen]]
    for name, values in ((name, x) for name, x in posterior.items() if name != "w"):
        size = int(np.prod(values.shape[2:]))
        labels += [f"{name}[{j + 1}]" for j in range(size)] if values.ndim > 2 else [name]
        parts.append(values.reshape(*values.shape[:2], size))
    return labels, np.moveaxis(np.concatenate(parts, axis=-1), -1, 0)


def r_hat(series: Floats) -> Floats:
    """Of each of K series (K, chain, draw). It is NaN for one chain, or for very short ones."""
    from arviz_stats.base import array_stats

    if series.shape[1] < 2 or series.shape[2] < 4:
        return np.full(len(series), np.nan)
    with np.errstate(all="ignore"):
        return np.asarray(array_stats.rhat(series))
