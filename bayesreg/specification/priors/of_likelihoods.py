"""The parts of a likelihood whose priors the rows place: cutpoints, and extra zeros."""

import numpy as np

from bayesreg.specification.design import AnyDesign
from bayesreg.specification.likelihoods import Ordinal
from bayesreg.specification.likelihoods.discrete import Count
from bayesreg.specification.moments import Moments, mean_and_sd
from bayesreg.specification.noise.default_gamma import lower_root, modest_root
from bayesreg.specification.priors.defaults import BREADTH, Defaults
from bayesreg.specification.priors.hyperparameters import Cutpoints, NoiseCoefficients
from bayesreg.specification.priors.steep_slopes import widening


def cutpoints_prior(defaults: Defaults) -> Cutpoints | None:
    """About where the levels' shares would put them, if no column mattered.

    Columns that matter push all the cutpoints apart, so the gaps have a factor in common beside
    each one's own.
    """
    if not isinstance(likelihood := defaults.likelihood, Ordinal):
        return None
    rows, breadth = defaults.rows, BREADTH * defaults.response.spread
    counts, size = rows.response.n_rows, len(likelihood.cutpoint_names)
    totals = np.bincount(rows.response.values.astype(int) - 1, counts, size + 1)
    totals = np.maximum(totals, 0.5)
    typical = likelihood.link_function.of(np.cumsum(totals)[:-1] / totals.sum())
    anchor = int(np.argmin(np.abs(typical)))
    offset = 0.0 if rows.offset is None else mean_and_sd(rows.offset, counts)[0]
    mean = np.append(typical[anchor] + offset, np.log(np.diff(typical)))
    covariance = np.eye(size)
    covariance[0, 0], covariance[1:, 1:] = breadth**2, covariance[1:, 1:] + 1
    root = np.linalg.cholesky(covariance)
    return Cutpoints(likelihood.cutpoint_names, anchor, mean, root, defaults.column_means)


def zeros_prior(design: AnyDesign, defaults: Defaults) -> NoiseCoefficients | None:
    """At the centre of the data the logit of the share is N(0, 2.5²), as for a binary response."""
    if not (isinstance(likelihood := defaults.likelihood, Count) and likelihood.zeros):
        return None
    rows, names = defaults.rows, design.noise_names if design.formula else ()
    root = BREADTH * np.eye(1 + len(names))
    if names:
        assert design.formula and rows.noise_phi is not None
        moments = Moments.of_columns(np.pad(rows.noise_phi, ((0, 0), (0, 1))), rows.response.counts)
        root[1:, 1:] = BREADTH * modest_root(design, moments)
        root[0, 1:] = -moments.mean[:-1] @ root[1:, 1:]
        counts, columns = rows.response.n_rows, np.c_[np.ones(len(rows)), rows.noise_phi]
        zeros = counts * (rows.response.values == 0)
        root *= widening(zeros, counts, columns, np.zeros(len(rows)), BREADTH, mixed=True)
    description = f"Normal(mean=0, sd={root[0, 0]:g}) at the centre of the data, by default"
    label, terms = f"logit zeros ~ {likelihood.zeros}", ("Intercept", *names)
    mean = np.zeros(len(root))
    return NoiseCoefficients(label, description, terms, mean, lower_root(root), "zeros")
