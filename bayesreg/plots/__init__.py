"""Pictures of bases, fits and answers. Each draws on `ax`, or on new axes, and returns them.

`fit` and `curves` draw along one input, `along`, which by default is the first numeric one. The
others are held as `at` says, or else as in `means`: a number at its mean, a category averaged over
its levels, and a group at its average.
"""

from bayesreg.plots.coefficients import groups, path, posterior
from bayesreg.plots.fits import basis, curves, fit, probabilities
from bayesreg.plots.forecasts import forecast
from bayesreg.plots.intervals import differences, means
from bayesreg.plots.inversions import calibration
from bayesreg.plots.lifetimes import survival
from bayesreg.plots.meta_analyses import forest
from bayesreg.plots.smooth_terms import smooths
from bayesreg.plots.surfaces import surface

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
