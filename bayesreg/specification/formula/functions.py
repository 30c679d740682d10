"""The old place of some names, until the last of their importers has moved."""

from bayesreg.specification.formula.expressions import Functions as Functions
from bayesreg.specification.formula.guard import ELEMENTARY as ELEMENTARY
from bayesreg.specification.formula.guard import TRANSFORMS as TRANSFORMS
