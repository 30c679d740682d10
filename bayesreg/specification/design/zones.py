"""The old place of some names, until the last of their importers has moved."""

from bayesreg.specification.formula.parsing import in_zone as in_zone
