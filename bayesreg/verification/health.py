"""Whether chains can be believed: R̂, effective sample sizes, divergences, and their density.

The limits are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.checks.at_fit import UNMIXED, labelled_series, r_hat
from bayesreg.common.arrays import Floats
from bayesreg.common.display import json_value
from bayesreg.mcmc.identity import of_the_sampler
from bayesreg.posterior.draws import McmcPosterior
from bayesreg.specification.rows import Layout
from bayesreg.verification.identity import sampled_identity

MAX_RHAT = 1.01
MIN_ESS = 400
_LEAST_DRAWS = 8  # In each chain. With fewer there is nothing to estimate from.
_COLUMNS = ["r_hat", "ess_bulk", "ess_tail", "mcse_mean"]


@dataclass(frozen=True, eq=False, repr=False)
class Health:
    """The diagnostics of some chains. `message` names what is wrong, and the remedy.

    `divergences` is None where the sampler reported none either way.
    """

    healthy: bool
    message: str
    max_rhat: float
    min_ess_bulk: float
    min_ess_tail: float
    divergences: int | None
    _table: pd.DataFrame

    @property
    def table(self) -> pd.DataFrame:
        """`r_hat`, `ess_bulk`, `ess_tail` and `mcse_mean` of each variable."""
        return self._table.copy()

    def to_dict(self) -> dict[str, Any]:
        """Plain values, fit for JSON. A figure that could not be estimated is None."""
        return {name: json_value(x) for name, x in vars(self).items() if name != "_table"}

    def __repr__(self) -> str:
        return self.message


def health_of(draws: McmcPosterior) -> Health:
    """Diagnose our own draws. Of a group with many levels, only some are looked at.

    Chains that ran the wrong density are unhealthy, however well they mixed.
    """
    found = health(draws.unknowns, draws.sampler_stats["diverging"], draws.design.layout)
    if (ran := sampled_identity(draws)) and not ran.holds:
        return replace(found, healthy=False, message=of_the_sampler(ran))
    return found


def health(posterior: Mapping[str, Floats], diverging: Any, layout: Layout) -> Health:
    """Diagnose draws (chain, draw, ...), given which of them diverged if that is known."""
    labels, series = labelled_series(posterior, layout.names, layout.tested_columns)
    table = pd.DataFrame(np.nan, pd.Index(labels, name="term"), _COLUMNS)
    finite = np.isfinite(series).all(axis=(1, 2))
    moving = (series != series[..., :1]).any(axis=2).all(axis=1)
    _, chains, draws = series.shape
    if draws >= _LEAST_DRAWS and (usable := finite & moving).any():
        table.loc[usable] = _diagnostics(series[usable])
    divergences = None if diverging is None else int(np.sum(diverging))
    rhat = table["r_hat"].fillna(np.inf)
    ess = table[["ess_bulk", "ess_tail"]].fillna(0).min(axis=1)
    least = table[["ess_bulk", "ess_tail"]].min(skipna=False).tolist()
    figures = float(table["r_hat"].max(skipna=False)), least[0], least[1], divergences, table

    if not finite.all():
        fault = (
            f"Some draws of {labels[np.argmin(finite)]} are not finite numbers; "
            "check the model's priors and starting values, and sample again."
        )
    elif draws < _LEAST_DRAWS or not chains:
        fault = f"The chains are too short, at {draws} draws; sample again with draws=1000."
    elif not moving.all():
        fault = (
            f"A chain is stuck at one value of {labels[np.argmin(moving)]}; "
            "sample again with more tuning steps, such as tune=2000."
        )
    elif divergences:
        fault = (
            f"{divergences:,} of {chains * draws:,} draws diverged: the sampler lost accuracy "
            "there, and may have missed part of the posterior; sample again with more tuning "
            "steps, such as tune=2000, or with narrower priors on the standard deviations."
        )
    elif chains == 1:
        fault = "One chain cannot show that it has converged; sample again with chains=4."
    elif ess.min() < MIN_ESS and (rhat.max() < UNMIXED or chains * draws < MIN_ESS):
        enough = np.ceil(draws * max(2, 5 * MIN_ESS / max(ess.min(), 1)) / 1000)
        fault = (
            f"The chains are too short: for {ess.idxmin()} they are worth {int(ess.min())} "
            f"independent draws (the effective sample size), and {MIN_ESS} are needed; sample "
            f"again with draws={1000 * enough:.0f}."
        )
    elif rhat.max() > MAX_RHAT:
        worst = np.ceil(1000 * rhat.max()) / 1000  # Rounded up, or it might print as the limit.
        fault = (
            f"The chains have not mixed: they give different answers for {rhat.idxmax()} (R-hat is "
            f"{worst:.3f}, and should be at most {MAX_RHAT}); sample again with longer chains, "
            f"such as tune=2000 and draws={4 * draws}."
        )
    else:
        message = (
            f"The chains are healthy: they agree with each other (R-hat is at most "
            f"{rhat.max():.3f}), and are worth at least {ess.min():,.0f} independent draws (the "
            f"effective sample size).{'' if divergences is None else ' No draw diverged.'}"
        )
        return Health(True, message, *figures)
    return Health(False, fault, *figures)


def _diagnostics(series: Floats) -> Floats:
    from arviz_stats.base import array_stats

    # ArviZ takes a range below 10⁻¹⁵ for a constant, whatever the units.
    series = series - np.median(series, axis=(1, 2), keepdims=True)
    unit = np.abs(series).max(axis=(1, 2))
    series /= unit[:, None, None]
    with np.errstate(all="ignore"):
        bulk = array_stats.ess(series, method="bulk")
        tail = array_stats.ess(series, method="tail", prob=(0.05, 0.95))
        return np.column_stack([r_hat(series), bulk, tail, unit * array_stats.mcse(series)])
