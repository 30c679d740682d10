"""Pictures of bases, fits and answers. Each draws on `ax`, or on new axes, and returns them.

`fit` and `curves` draw along one input, `along`, which by default is the first numeric one. The
others are held as `at` says, or else as in `means`: a number at its mean, a category averaged over
its levels, and a group at its average.
"""

from bayesreg.plots.estimates import differences, forest, groups, means, path, posterior
from bayesreg.plots.fits import basis, calibration, curves, fit, probabilities, surface
from bayesreg.plots.smooth_terms import smooths
from bayesreg.plots.times import forecast, survival

__all__ = [
    "basis",
    "calibration",
    "curves",
    "differences",
    "fit",
    "forecast",
    "forest",
    "groups",
    "means",
    "path",
    "posterior",
    "probabilities",
    "smooths",
    "surface",
    "survival",
]
