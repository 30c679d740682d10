"""Pictures of bases and fits. Each function draws on `ax`, or on new axes, and returns them.

`fit` and `curves` draw along one input, `along`, which by default is the first numeric one. The
others are held as `at` says, or else at their median or commonest level in `data`.
"""

from bayesreg.plots.fits import basis, curves, fit, path, posterior

__all__ = ["basis", "curves", "fit", "path", "posterior"]
