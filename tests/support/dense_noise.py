"""Correlation matrices written out in full, as a slow reference for correlated noise."""

import numpy as np
from scipy.spatial.distance import cdist
from statsmodels.tsa.arima_process import arma_acf

import bayesreg as br

SHAPES = {
    "exponential": lambda d: np.exp(-d),
    "gaussian": lambda d: np.exp(-(d**2)),
    "matern32": lambda d: (1 + 3**0.5 * d) * np.exp(-(3**0.5) * d),
    "spherical": lambda d: np.where(d < 1, 1 - 1.5 * d + 0.5 * d**3, 0),
}


def correlation_matrix(stated, values, table):
    """C for a table's rows. `values` are the hyperparameters, by their names in a summary."""
    if isinstance(stated, br.Unstructured):
        visits = [str(x).removesuffix(".0") for x in table[stated.time]]
        named = {**values, **{f"cor({a}, {a})": 1 for a in visits}}
        matrix = np.array(
            [
                [named.get(f"cor({a}, {b})", named.get(f"cor({b}, {a})")) for a in visits]
                for b in visits
            ],
            float,
        )
        return matrix * (table[stated.by].to_numpy()[:, None] == table[stated.by].to_numpy())
    places = table[list(stated.columns)].to_numpy(float)
    distances = cdist(places, places)
    if isinstance(stated, br.ARMA):
        ar = [-values[f"ar[{j + 1}]"] for j in range(stated.p)]
        ma = [values[f"ma[{j + 1}]"] for j in range(stated.q)]
        lags = distances.astype(int)
        matrix = arma_acf([1, *ar], [1, *ma], lags.max() + 1)[lags]
    else:
        shape = SHAPES[stated.kind](distances / values["noise[range]"])
        matrix = (1 - values.get("noise[nugget]", 0)) * shape
    np.fill_diagonal(matrix, 1)
    labels = table[stated.by].to_numpy() if stated.by else np.zeros(len(table))
    return matrix * (labels[:, None] == labels)
