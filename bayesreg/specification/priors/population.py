"""Goes once its last callers have moved."""

from bayesreg.specification.simulate import Population as Population
from bayesreg.specification.simulate import population as population
