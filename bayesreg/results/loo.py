"""The result of leaving rows out."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bayesreg.common import display


@dataclass(frozen=True, eq=False)
class Loo:
    """Leave-one-out cross-validation: elpd = Σ log p(tᵢ | the other rows).

    `pointwise` holds each row's term, and `pit` each P(new tᵢ ≤ tᵢ | the other rows), both (N,)
    and labelled by row. `pareto_k` is there for PSIS alone. The priors and the basis are held
    fixed; `from_data` says whether they were taken from all the rows. Where whole groups were
    left out, `leave_out` names them, there is a term for each level, and `pit` is NaN.
    """

    pointwise: pd.Series
    pit: pd.Series
    from_data: bool
    pareto_k: pd.Series | None = field(default=None, kw_only=True)
    leave_out: str | None = field(default=None, kw_only=True)
    correlated: bool = field(default=False, kw_only=True)  # Whether the noise is.

    @property
    def elpd(self) -> float:
        return float(self.pointwise.sum(skipna=False))

    @property
    def se(self) -> float:
        """√(N var(pointwise)), the standard error of `elpd`."""
        if not np.isfinite(self.elpd):
            return np.nan
        return float(np.sqrt(len(self.pointwise) * self.pointwise.var(ddof=0)))

    def __repr__(self) -> str:
        method = "Exact" if self.pareto_k is None else "PSIS"
        elpd, se = (display.to_spread(value, self.se) for value in (self.elpd, self.se))
        unit = f"levels of {self.leave_out}" if self.leave_out else "rows"
        text = f"{method} leave-one-out over {len(self.pointwise):,} {unit}: elpd {elpd} ± {se}."
        if self.pareto_k is not None and (unsure := int((self.pareto_k > 0.7).sum())):
            text += f" It is unreliable in {unsure} of them, where Pareto k is above 0.7."
        if self.correlated and not self.leave_out:
            text += (
                " Each row was predicted from its neighbours on both sides, which flatters a "
                'forecast. To judge forecasts, use compare(by="forecast").'
            )
        if self.from_data:
            text += " The default priors or the basis came from all the rows, and were held fixed."
        return text
