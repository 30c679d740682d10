"""The old place of some names, until the last of their importers has moved."""

from bayesreg.specification.design.structure import is_restrained as is_restrained
