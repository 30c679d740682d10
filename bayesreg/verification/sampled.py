"""The identity that every run of the sampler records: it ran the plain PyMC model's density.

It needs no exact posterior, so it also checks the models that have none.
"""

from typing import NamedTuple

from bayesreg.posterior.draws import McmcPosterior


class SampledIdentity(NamedTuple):
    """The worst gap between the two log densities, and how far rounding could take it."""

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
    """None if the run has no record of it; `why_not_recorded` then says why."""
    settings = draws.sampler_settings
    if "identity_gap" not in settings:
        return None
    return SampledIdentity(settings["identity_gap"], settings["identity_tolerance"])


def why_not_recorded(draws: McmcPosterior) -> str:
    earlier = "These draws were saved before the sampler kept this record; sample again to get it."
    return str(draws.sampler_settings.get("identity_skipped", earlier))
