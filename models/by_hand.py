"""A model written by hand in PyMC, and checked against bayesreg's exact posterior.

    python models/by_hand.py

It is a straight line, with a Gamma prior on the noise precision. The declaration shares
nothing with bayesreg: it has its own design matrix, its own names, and non-centred weights.
The data are those of line.toml.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import bayesreg as br

DATA = pd.read_csv(Path(__file__).parent / "data" / "line.csv")
MODEL = br.Model("t ~ x", prior=br.Normal(sd=5), noise=br.GammaPrecision(3, 0.3))
NAMES = {"w": "coefficients", "beta": "precision"}  # For each of bayesreg's names, the one below.


def declare(data):
    design = np.column_stack([np.ones(len(data)), data["x"]])
    with pm.Model() as model:
        precision = pm.Gamma("precision", alpha=3, beta=0.3)
        coefficients = pm.Deterministic("coefficients", 5 * pm.Normal("z", shape=2))
        pm.Normal("t", mu=pm.math.dot(design, coefficients), tau=precision, observed=data["t"])
    return model


def check(chains=4, tune=1000):
    model = declare(DATA)
    tree = pm.sample(
        model=model, nuts_sampler="pymc", chains=chains, tune=tune, cores=1, random_seed=1
    )
    return br.verify(MODEL.fit(DATA), tree, pymc_model=model, names=NAMES)


if __name__ == "__main__":
    print(check())
