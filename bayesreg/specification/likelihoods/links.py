"""Links, which take an expected response to the scale of η."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesreg.common.arrays import Floats


class Link(NamedTuple):
    name: str
    of: Callable[[Floats], Floats]  # η, from the expected response.
    inverse: Callable[[Floats], Floats]  # It is increasing.


IDENTITY = Link("identity", np.asarray, np.asarray)
