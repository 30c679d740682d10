"""What a Bambi user would write: `python bambi_script.py table.csv` prints the posterior means."""

import json
import sys

import arviz as az
import bambi as bmb
import pandas as pd


def declare(data, sd=10):
    terms = " + ".join(data.columns.drop("y"))
    normal = bmb.Prior("Normal", mu=0, sigma=sd)
    priors = {"Intercept": normal, "common": normal, "sigma": bmb.Prior("HalfNormal", sigma=5)}
    return bmb.Model(f"y ~ {terms}", data, priors=priors, center_predictors=False)


def sample(model, seed=1):
    return model.fit(inference_method="nutpie", chains=4, random_seed=seed, progressbar=False)


def summarise(tree):
    return az.summary(tree, round_to="none")


if __name__ == "__main__":
    print(json.dumps(summarise(sample(declare(pd.read_csv(sys.argv[1]))))["mean"].to_dict()))
