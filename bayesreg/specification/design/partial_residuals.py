"""The old place of some names, until the last of their importers has moved."""

from bayesreg.specification.design.sizing import PartialResiduals as PartialResiduals
from bayesreg.specification.design.sizing import partial_residuals as partial_residuals
