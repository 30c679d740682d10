"""The old place of some names, until the last of their importers has moved."""

from bayesreg.specification.design.sizing import Subsample as Subsample
