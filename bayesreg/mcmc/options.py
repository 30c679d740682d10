"""What the user may ask of the sampler. Checking it loads nothing heavy."""

import secrets
from dataclasses import dataclass
from numbers import Integral
from typing import Self

from bayesreg.common.validation import whole
from bayesreg.errors import BayesregError, listing, suggestion

SAMPLERS = ("nutpie", "pymc")
MAX_DRAWS = 1_000_000
FEWEST_DRAWS = 600  # By default, however many the coefficients are.
MAX_CHAINS = 64
MAX_NUMBERS = 400_000_000  # Chains × draws × unknowns.


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `Model.sample`. `None` leaves a length to the sampler."""

    seed: int
    draws: int | None = None
    tune: int | None = None
    chains: int = 4
    sampler: str = "nutpie"
    progress: bool = False
    identity: bool = True  # Whether to compare the density sampled with the declared model's.

    @classmethod
    def checked(
        cls, draws: object, tune: object, chains: object, seed: object, sampler: str, progress: bool
    ) -> Self:
        if sampler not in SAMPLERS:
            raise BayesregError(
                f"There is no sampler {sampler!r}.{suggestion(str(sampler), SAMPLERS)} "
                f"The samplers are {listing(SAMPLERS)}."
            )
        return cls(
            seed=settled_seed(seed),
            draws=None if draws is None else whole(draws, "draws", 1, MAX_DRAWS),
            tune=None if tune is None else whole(tune, "tune", 1, MAX_DRAWS),
            chains=whole(chains, "chains", 1, MAX_CHAINS),
            sampler=sampler,
            progress=bool(progress),
        )


def settled_seed(seed: object) -> int:
    """The user's seed, or a fresh one that is short enough to type."""
    if seed is None:
        return secrets.randbits(31)
    if isinstance(seed, bool) or not isinstance(seed, Integral) or int(seed) < 0:
        raise BayesregError(f"seed must be a whole number of at least 0, not {seed!r}.")
    return int(seed)
