"""Bayesian linear regression with basis functions, solved exactly and checked by MCMC."""

import lazy_loader

from bayesreg.common.version import __version__ as __version__

# The public names are listed in __init__.pyi. Importing them all would take a second.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
