"""The old place of some names, until the last of their importers has moved."""

from bayesreg.specification.formula.smooths import CyclicMargin as CyclicMargin
