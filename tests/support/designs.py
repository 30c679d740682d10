"""The design matrix that a formula makes of a table."""

import numpy as np
import pandas as pd

from bayesreg.specification.formula.parsing import Formula
from bayesreg.tables.dataset import new_rows, training_data


def matrix(terms, data, new=None, **options):
    """Φ with its column names, at the training rows or at `new` ones. The response is y."""
    if isinstance(data, dict):
        data = {"y": np.zeros(len(next(iter(data.values())))), **data}
    dataset = training_data(Formula.parse(f"y ~ {terms}", **options), data)
    if new is None:
        phi = dataset.rows().dense().phi
    else:
        phi = np.vstack([rows.dense().phi for rows, _, _ in new_rows(dataset.design, new)])
    return pd.DataFrame(phi, columns=dataset.design.layout.names)


def mixed_table(count=48):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.normal(size=count),
            "x": rng.uniform(1, 2, count),
            "z": rng.normal(size=count),
            "g": np.resize(["b", "a", "c"], count),
            "h": np.resize(["u", "v"], count),
            "k": np.resize([2, 10, 1, 2], count),
            "flag": rng.random(count) < 0.5,
            "day": pd.date_range("2024-01-01", periods=count),
        }
    )
