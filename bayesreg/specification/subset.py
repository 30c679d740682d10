"""Which coefficients to test, in a model with too many levels to test them all."""

import numpy as np

from bayesreg.common.arrays import Integers
from bayesreg.specification.rows import Layout

_GROUP_COLUMNS = 120
_FEWEST_LEVELS = 5


def tested_columns(layout: Layout) -> Integers:
    """Every fixed column, and those of some levels of each group term, always the same ones."""
    rng, chosen = np.random.default_rng(0), [layout.fixed_columns]
    for term in layout.groups:
        count = max(_GROUP_COLUMNS // (len(layout.groups) * len(term.effects)), _FEWEST_LEVELS)
        chosen.append(rng.permutation(term.columns)[:count].ravel())
    return np.sort(np.concatenate(chosen))
