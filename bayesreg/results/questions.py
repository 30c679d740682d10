"""The questions that a user asks of a posterior, in the data's own terms."""

from abc import ABC, abstractmethod

import numpy as np

from bayesreg.common.arrays import Floats, Integers
from bayesreg.specification.design import AnyDesign

_SAMPLE_SIZE = 4_000
_CELLS = 2**24  # The most draws × coefficients that are held at one time.


class Questions(ABC):
    """The public methods. `bayesreg.answers` works them out."""

    design: AnyDesign

    @property
    @abstractmethod
    def plain_factor(self) -> Floats:
        """A few rows (any, P) that span the same space as the plain columns' training rows."""

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        """Draws (count, ...) of every unknown, by name. A sampler gives at most all that it has."""

    def sample_of(self, columns: Integers, seed: int) -> dict[str, Floats]:
        """Draws of every unknown, with w in some columns alone. Any chains lie end to end."""
        rng, step = np.random.default_rng(seed), max(_CELLS // len(self.design.layout.names), 1)
        batches = []
        for start in range(0, _SAMPLE_SIZE, step):
            drawn = self.draw(min(step, _SAMPLE_SIZE - start), rng)
            batches.append(drawn | {"w": drawn["w"][:, columns]})
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
