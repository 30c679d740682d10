"""What the user may ask of the sampler. Checking it loads nothing heavy."""

import secrets
from dataclasses import dataclass

from bayesreg.common.validation import whole
from bayesreg.errors import no_such

SAMPLERS = ("nutpie", "pymc")
MAX_DRAWS = 1_000_000
MAX_CHAINS = 64


@dataclass
class Options:
    """The arguments of `Model.sample`, once checked. `None` leaves a length to the sampler."""

    draws: int | None
    tune: int | None
    chains: int
    seed: int | None
    sampler: str = "nutpie"
    progress: bool = False
    identity: bool = True  # Whether to compare the density sampled with the declared model's.

    def __post_init__(self) -> None:
        if self.sampler not in SAMPLERS:
            raise no_such("sampler", self.sampler, SAMPLERS)
        self.draws = None if self.draws is None else whole(self.draws, "draws", 1, MAX_DRAWS)
        self.tune = None if self.tune is None else whole(self.tune, "tune", 1, MAX_DRAWS)
        self.chains = whole(self.chains, "chains", 1, MAX_CHAINS)
        self.seed = settled_seed(self.seed)


def settled_seed(seed: object) -> int:
    """The user's seed, or a fresh one that is short enough to type."""
    return secrets.randbits(31) if seed is None else whole(seed, "seed", 0)
