"""The results behind tests/saved/.

`python tests/support/saved_examples.py [FOLDER]` writes them in the current format, with their
answers.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bayesreg as br
from bayesreg.storage.archive import VERSION

FOLDER = Path(__file__).parents[1] / "saved"
FILES = {f"{file.parent.name}/{file.stem}": file for file in sorted(FOLDER.glob("*/*.fit"))}


def table(count=40):
    """Rows made without a random generator, whose stream could change."""
    k = np.arange(count)
    x, z = k * 0.618034 % 1, k * 0.414214 % 1
    rows = {
        "x": x,
        "z": z,
        "site": np.array(["b", "a", "ç/d"])[k % 3],
        "herd": k % 4,
        "n": 1 + k % 5,
    }
    rows["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(k * k % 37, "D")
    return pd.DataFrame({"y": 3 + 2 * x + (k % 3) + 0.3 * np.sin(k * k), **rows})


MODELS = {
    "line": br.Model("y ~ x", prior=br.Normal(sd=10), noise=br.Known(sd=0.5), weights="n"),
    "bases": br.Model(
        "log(y) ~ polynomial(x, 2) + gaussian(x, z, n=4) + sigmoid(z, 2) + fourier(x, 1) "
        "+ spline(day, 3) + wavelet(z, 1) + center(x):scale(z) + poly(n, 2) + bs(x * z, df=4) "
        "+ C(site, contr.sum)"
    ),
    "pooled": br.Model(
        "y ~ smooth(x, 5) + group(herd) + site",
        prior={"group(herd)": br.Normal(sd=0.5)},
        noise=br.HalfStudentT(3, 1),
    ),
    "dot": br.Model(
        "y ~ exp(z) + . - day - herd",
        prior=br.ScaledNormal(precision=0.1),
        noise=br.GammaPrecision(2, 1),
    ),
    "draws": br.Model(
        "y ~ x + z + polynomial(n, 2) + group(site)",
        prior={"x": br.Flat(), "z": br.Laplace(), "polynomial(n, 2)": br.Horseshoe(1)},
        noise=br.Varying("x"),
        likelihood=br.StudentT(),
        weights="n",
    ),
    # These begin with version 2.
    "mixed": br.Model("y ~ x * z + (x | herd) + (1 | site)", noise=br.Varying("site"), weights="n"),
    "additive": br.Model(
        "y ~ site + smooth(x, 4, by=site) + smooth(z, 4, period=1) + offset(n / 10)",
        noise=br.ConstantPlusProportional("x"),
    ),
    "series": br.Model("y ~ x + site", correlation=br.ARMA(1, 1, by="herd")),
    "field_draws": br.Model(
        "y ~ smooth(x, z, n=3) + (1 | site)", correlation=br.Decay("x", "z", nugget=True)
    ),
    # These begin with version 3.
    "binary": br.Model("I(y > 5) ~ x + (1 | herd)", likelihood=br.Binomial(), counts="n"),
    "trials": br.Model("herd ~ x + site", likelihood=br.Binomial("n + 3", link="cloglog")),
    "zeros": br.Model("herd ~ z + offset(log(n))", likelihood=br.Poisson(zeros="x")),
    "ratings": br.Model("site ~ z", likelihood=br.Ordinal(["b", "a", "ç/d"])),
    "lifetimes": br.Model(
        "y ~ x", likelihood=br.Weibull(), censoring=br.Censored(left=3.5, right="herd == 3")
    ),
    "related": br.Model(
        "y ~ x + (1 | herd)",
        prior={"(1 | herd)": br.Related(pd.DataFrame(0.5 + np.eye(5)))},
        noise=br.Known(sd="n"),
    ),
    "visits": br.Model("y ~ x", correlation=br.Unstructured("site", by="subject", eta=2)),
    "count_draws": br.Model("herd ~ x + (1 | site)", likelihood=br.NegativeBinomial()),
}


def rows_for(model, count=40):
    """A dot in a formula would take in the column of subjects."""
    return (
        table(count)
        if " . " in (model.formula or "")
        else table(count).assign(subject=np.arange(count) // 3)
    )


def made(name):
    model = MODELS[name]
    if name.endswith("draws"):
        return model.sample(rows_for(model), draws=30, chains=2, seed=1)
    return model.fit(rows_for(model))


def answers(result):
    return {
        "summary": result.summary().to_dict("split"),
        "predict": result.predict(
            rows_for(result.model, 42)[39:].drop(columns="subject", errors="ignore")
        )
        .astype(float)
        .to_dict("split"),
        "elpd": result.loo(rows_for(result.model)).elpd,
        "priors": result.priors,
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else FOLDER / f"version_{VERSION}"
    if folder.exists():
        sys.exit(f"{folder} exists, and released files must never change.")
    folder.mkdir(parents=True)
    for name in MODELS:
        result = made(name)
        result.save(folder / f"{name}.fit")
        (folder / f"{name}.json").write_text(json.dumps(answers(result)) + "\n")
