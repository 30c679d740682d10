"""What the posteriors of `fit` share: they rest on a summary, and know their own error."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from bayesreg.exact.propagation.passes import Streamed
from bayesreg.exact.summary.summary import Summary
from bayesreg.posterior.accuracy import TOLERANCE
from bayesreg.posterior.interface import Posterior
from bayesreg.specification.description import Description
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.resolved import ResolvedModel


@dataclass(frozen=True, eq=False, repr=False)
class FittedPosterior(Posterior):
    """A model and a summary of its rows. It is solved when first asked, so updates stay cheap."""

    description: Description
    design: AnyDesign
    row_summary: Summary
    stored_model: ResolvedModel | None = None  # Without it, the rows settle the default priors.
    _: KW_ONLY
    forget: float | None = None
    batches: tuple[int, ...] = ()  # A digest of each. It is empty until an update or a merge.
    files: tuple[int, ...] = ()  # A digest of each.
    streamed: Streamed | None = None  # What passes over the rows left, in place of the rows.
    tolerance: float | None = TOLERANCE  # None for a saved fit, which always opens.

    @cached_property
    def resolved(self) -> ResolvedModel:  # type: ignore[override]
        return self.stored_model or self.description.resolve_priors(
            self.design, self.row_summary.moments
        )

    @property
    @abstractmethod
    def integration_error(self) -> float:
        """The largest estimated error of a mean or an sd, in posterior sds."""

    @property
    @abstractmethod
    def _log_integral(self) -> float: ...

    @property
    def log_evidence(self) -> float:
        return self._log_integral if self.resolved.proper and not self.forget else np.nan

    def resolve(self) -> ResolvedModel:
        """Settle the priors now, so that any refusal comes now."""
        return self.resolved

    def solve(self) -> float:
        """Integrate now, so that any refusal comes now."""
        return self.integration_error

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}
