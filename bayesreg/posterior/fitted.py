"""What the posteriors of `fit` share: they rest on a summary, and know their own error."""

import math
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, fields
from functools import cached_property
from textwrap import wrap
from typing import Any, NamedTuple

from bayesreg.common.validation import positive
from bayesreg.errors import IntegrationWarning, UnsettledIntegral, warn
from bayesreg.exact.propagation.passes import Streamed
from bayesreg.exact.summary.summary import Summary
from bayesreg.posterior.interface import Posterior
from bayesreg.specification.description import Description, resolve_priors
from bayesreg.specification.design import AnyDesign
from bayesreg.specification.resolved import ResolvedModel

TOLERANCE = 0.05
"""The largest `integration_error` that a fit accepts by default, in posterior sds."""

_REMEDY = (
    "This happens when the rows say little about many unknowns, when a prior has a very heavy "
    "tail, or when two quite different curves fit. Use sample in place of fit, state HalfNormal "
    "priors on the sds, or simplify the model: leave out a term, or write || for a group's |."
)


def checked_tolerance(tolerance: object) -> float:
    return math.inf if tolerance == math.inf else positive(tolerance, "tolerance")


class Integral(NamedTuple):
    """That of the joint density over the unknowns."""

    log_value: float
    error: float  # The largest estimated error of a mean or an sd, in posterior sds.
    converged: bool
    how: str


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
        moments = self.row_summary.moments
        return self.stored_model or resolve_priors(self.description, self.design, moments)

    @property
    @abstractmethod
    def integral(self) -> Integral: ...

    def accept(self, error: float, converged: bool) -> None:
        """Refuse an integral whose error is past the tolerance, and warn of one that fell short."""
        size = f"an estimated error of {error:.2g} posterior sds"
        unsettled = "The numerical integration did not settle: the means and sds have " + (
            size if error < math.inf else "an error that is too uncertain to estimate"
        )
        if self.tolerance is not None and not error <= self.tolerance:
            how = "state it with tolerance=" if error < math.inf else "write tolerance=math.inf"
            raise UnsettledIntegral(
                f"{unsettled}, and the limit is {self.tolerance:g}. {_REMEDY} To accept a larger "
                f"error, {how}."
            )
        if not converged:
            warn(f"{unsettled}. {_REMEDY}", IntegrationWarning)

    @property
    def method(self) -> list[str]:
        _, error, converged, how = self.integral
        size = "below 0.0001" if error < 1e-4 else f"{error:.1g}"
        doubt = "" if converged else ", and it did not settle"
        return wrap(f"{how} (estimated error {size} posterior sd{doubt}).", 96)

    @property
    def integration_error(self) -> float:
        return float(self.integral.error)

    @property
    def log_evidence(self) -> float:
        return self.integral.log_value if self.resolved.proper and not self.forget else math.nan

    def resolve(self) -> ResolvedModel:
        """Settle the priors now, so that any refusal comes now."""
        return self.resolved

    def solve(self) -> float:
        """Integrate now, so that any refusal comes now."""
        return self.integration_error

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}
