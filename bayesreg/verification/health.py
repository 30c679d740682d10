"""Whether chains can be believed: R̂, effective sample sizes, divergences, and their density.

The limits are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.checks.mixing import UNMIXED, labelled_series, r_hat
from bayesreg.common.arrays import Floats, Integers
from bayesreg.posterior.draws import McmcPosterior
from bayesreg.specification.subset import tested_columns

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
    divergences: int | None
    _table: pd.DataFrame

    @property
    def table(self) -> pd.DataFrame:
        """`r_hat`, `ess_bulk`, `ess_tail` and `mcse_mean` of each variable."""
        return self._table.copy()

    @property
    def max_rhat(self) -> float:
        return float(self._table["r_hat"].max(skipna=False))

    @property
    def min_ess_bulk(self) -> float:
        return float(self._table["ess_bulk"].min(skipna=False))

    @property
    def min_ess_tail(self) -> float:
        return float(self._table["ess_tail"].min(skipna=False))

    def to_dict(self) -> dict[str, Any]:
        """Plain values, fit for JSON. A figure that could not be estimated is None."""
        figures = ("max_rhat", "min_ess_bulk", "min_ess_tail")
        return {
            "healthy": self.healthy,
            "message": self.message,
            **{name: json_value(getattr(self, name)) for name in figures},
            "divergences": self.divergences,
        }

    def __repr__(self) -> str:
        return self.message


def json_value(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    return None if isinstance(value, float) and not np.isfinite(value) else value


class SampledIdentity(NamedTuple):
    """The worst gap between the sampler's log density and PyMC's, and what rounding allows."""

    gap: float
    tolerance: float

    @property
    def holds(self) -> bool:
        return abs(self.gap) <= self.tolerance

    @property
    def clause(self) -> str:
        if self.holds:
            within = f"to within {self.tolerance:.2g}"
            return f"the log density that the sampler ran is the PyMC model's, {within}"
        return (
            f"the log density that the sampler ran differs from the PyMC model's by "
            f"{abs(self.gap):.2g} where rounding allows {self.tolerance:.2g}, which is a fault in "
            "bayesreg and makes these draws unfit to use"
        )

    @property
    def message(self) -> str:
        return f"{self.clause[0].upper()}{self.clause[1:]}."


def sampled_identity(draws: McmcPosterior) -> SampledIdentity | None:
    """Every run records it, unless it says why not. It needs no exact posterior."""
    settings = draws.sampler_settings
    if "identity_gap" not in settings:
        return None
    return SampledIdentity(settings["identity_gap"], settings["identity_tolerance"])


def health_of(draws: McmcPosterior) -> Health:
    """Diagnose our own draws. Of a group with many levels, only some are looked at.

    Chains that ran the wrong density are unhealthy, however well they mixed.
    """
    columns = tested_columns(draws.design.layout)
    found = health(draws.unknowns, draws.sampler_stats, draws.resolved.names, columns)
    if (ran := sampled_identity(draws)) and not ran.holds:
        return replace(found, healthy=False, message=ran.message)
    return found


def health(
    posterior: Mapping[str, Floats],
    stats: Mapping[str, Any],
    names: Sequence[str],
    columns: Integers | None = None,
) -> Health:
    """Diagnose draws (chain, draw, ...). `names` label w's entries, and `columns` choose some."""
    labels, series = labelled_series(posterior, names, columns)
    table = pd.DataFrame(np.nan, pd.Index(labels, name="term"), _COLUMNS)
    finite = np.isfinite(series).all(axis=(1, 2))
    moving = (series != series[..., :1]).any(axis=2).all(axis=1)
    _, chains, draws = series.shape
    if draws >= _LEAST_DRAWS and (usable := finite & moving).any():
        table.loc[usable] = _diagnostics(series[usable])
    divergences = int(np.sum(stats["diverging"])) if "diverging" in stats else None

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
    else:
        fault = _poor_mixing(table, chains, draws)
    return Health(not fault, fault or _reassurance(table, divergences), divergences, table)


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


def _poor_mixing(table: pd.DataFrame, chains: int, draws: int) -> str:
    rhat = table["r_hat"].fillna(np.inf)
    ess = table[["ess_bulk", "ess_tail"]].fillna(0).min(axis=1)
    if ess.min() < MIN_ESS and (rhat.max() < UNMIXED or chains * draws < MIN_ESS):
        enough = np.ceil(draws * max(2, 5 * MIN_ESS / max(ess.min(), 1)) / 1000)
        return (
            f"The chains are too short: for {ess.idxmin()} they are worth {int(ess.min())} "
            f"independent draws (the effective sample size), and {MIN_ESS} are needed; sample "
            f"again with draws={1000 * enough:.0f}."
        )
    if rhat.max() > MAX_RHAT:
        worst = np.ceil(1000 * rhat.max()) / 1000  # Rounded up, or it might print as the limit.
        return (
            f"The chains have not mixed: they give different answers for {rhat.idxmax()} (R-hat is "
            f"{worst:.3f}, and should be at most {MAX_RHAT}); sample again with longer chains, "
            f"such as tune=2000 and draws={4 * draws}."
        )
    return ""


def _reassurance(table: pd.DataFrame, divergences: int | None) -> str:
    ess = table[["ess_bulk", "ess_tail"]].min(axis=None)
    return (
        f"The chains are healthy: they agree with each other (R-hat is at most "
        f"{table['r_hat'].max():.3f}), and are worth at least {ess:,.0f} independent draws (the "
        f"effective sample size).{'' if divergences is None else ' No draw diverged.'}"
    )
