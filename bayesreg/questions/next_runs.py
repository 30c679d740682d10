"""Which measurements to make next: a greedy I-optimal design, given the rows fitted so far."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg.blas import dger

from bayesreg.common.arrays import Floats
from bayesreg.common.validation import whole
from bayesreg.errors import BayesregError, listing
from bayesreg.posterior.interface import Posterior
from bayesreg.posterior.predictions import joined
from bayesreg.tables.dataset import new_rows
from bayesreg.tables.sources import open_following

MAX_CANDIDATES = 10_000


def suggest(posterior: Posterior, candidates: Any, n: int) -> pd.DataFrame:
    design, n = posterior.inputs.design, whole(n, "n", 1, 1_000)
    source, formula = open_following(design.conventions, candidates), design.formula
    # Without any of the groups' columns, the candidates are runs in the average group.
    groups = not (formula.inputs.keys() - formula.population_inputs.keys()).isdisjoint(source.names)
    inputs = formula.inputs if groups else formula.population_inputs
    if not inputs:
        raise BayesregError("The model has no inputs to choose. Give candidates with its groups.")
    table = pd.concat(source.chunks(design.wanted(inputs)))
    table.index = candidates.index if isinstance(candidates, pd.DataFrame) else range(len(table))
    if not 0 < len(table := table.dropna()) <= MAX_CANDIDATES:
        raise BayesregError(
            f"Give 1 to {MAX_CANDIDATES:,} complete rows as candidates, not {len(table):,}."
        )
    # Runs that have no place each start a series of their own, and so are independent.
    if (correlation := formula.correlation) and set(correlation.wanted) <= set(source.names):
        unplaced = f"leave {listing(correlation.wanted)} out of the candidates, or "
        raise BayesregError(
            f"Under {correlation!r}, runs tell less when they are close together, and suggest "
            "cannot allow for that. For runs that are far from all others, "
            f"{unplaced if correlation.wanted else ''}ask a fit without correlation=."
        )
    if len(rows := joined(new_rows(design, source, groups=groups))[0]) != len(table):
        raise BayesregError("Some candidates lack a row weight or trials. Fill or remove them.")
    if posterior.lacks_weights(rows):
        raise BayesregError(
            f"What a run would tell depends on its row weight. Give the candidates a column "
            f"{formula.weights!r}, with the weight that each would have."
        )
    curve, observation = posterior.predictive(rows)
    if not np.isfinite(observation.sd).all():
        raise BayesregError(
            "The curve has no finite variance to reduce. Fit more rows, or use the default priors."
        )
    noise = (observation.sd / rows.response.n_trials) ** 2 - curve.sd**2
    chosen, left = _choose(posterior.joint_covariance(rows, False), noise, n)
    return table.iloc[chosen].assign(curve_sd=curve.sd[chosen], variance_left=left)


def _choose(covariance: Floats, noise: Floats, count: int) -> tuple[list[int], list[float]]:
    """Rows in turn, each with the share of the total variance that is left after it.

    Measuring row j takes cⱼcⱼᵀ / (Cⱼⱼ + noiseⱼ) from the covariance C, whose column j is cⱼ.
    """
    if not (total := covariance.trace()) > 0:
        raise BayesregError("The curve is known exactly at every candidate. Give others.")
    covariance /= total
    covariance, noise = covariance.T, noise / total  # In Fortran's order, dger works in place.
    chosen, left = [], []
    for _ in range(count):
        variances = covariance.diagonal() + noise
        best = int(np.argmax(np.einsum("ij,ij->j", covariance, covariance) / variances))
        column = covariance[:, best].copy()
        covariance = dger(-1 / variances[best], column, column, a=covariance, overwrite_a=True)
        chosen.append(best)
        left.append(float(covariance.trace()))
    return chosen, left
