"""Related levels: time at scale, agreement with metafor, and calibration.

python benchmarks/related.py scale [LEVELS] [LIKELIHOOD] [fit | sample]
python benchmarks/related.py metafor
python benchmarks/related.py calibration [SIMULATIONS]
"""

import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd

import bayesreg as br

LIKELIHOODS = {"gaussian": br.Gaussian(), "poisson": br.Poisson(), "binomial": br.Binomial()}
METAFOR = """
d <- read.csv("rows.csv"); K <- as.matrix(read.csv("K.csv", row.names = 1))
d$row <- seq_len(nrow(d))
start <- proc.time()
m <- metafor::rma.mv(gaussian, 0, mods = ~x, random = list(~1 | id, ~1 | row), R = list(id = K),
                     Rscale = "none", data = d)
print(cbind(estimate = m$b, se = m$se)); cat("sd, sigma:", sqrt(m$sigma2), "\\n")
cat("CPU seconds:", sum((proc.time() - start)[1:2]), "\\n")
"""


def herd(count, rng):
    """A random pedigree, and a row for each animal. The genetic sd is 0.7."""
    matrix, founders = np.eye(count), max(count // 20, 4)
    for child in range(founders, count):
        parents = rng.choice(np.arange(max(child - 4 * founders, 0), child), 2, replace=False)
        matrix[child, :child] = matrix[:child, child] = matrix[parents, :child].mean(axis=0)
        matrix[child, child] += matrix[tuple(parents)] / 2
    names, x = [f"a{number}" for number in range(count)], rng.normal(size=count)
    eta = x / 2 + 0.7 * np.linalg.cholesky(matrix) @ rng.normal(size=count)
    rows = {"id": names, "x": x, "gaussian": rng.normal(eta), "poisson": rng.poisson(np.exp(eta))}
    rows["binomial"] = 1 * (rng.logistic(size=count) < eta)
    return pd.DataFrame(matrix, names, names), pd.DataFrame(rows)


def timed(matrix, rows, name="gaussian", engine="fit"):
    start, prior = time.process_time(), {"(1 | id)": br.Related(matrix)}
    model = br.Model(f"{name} ~ x + (1 | id)", prior=prior, likelihood=LIKELIHOODS[name])
    result = getattr(model, engine)(rows)
    print(result, f"\nCPU seconds, up to the printed result: {time.process_time() - start:.1f}")
    return result


def scale(count=3_000, name="gaussian", engine="fit"):
    matrix, rows = herd(int(count), np.random.default_rng(0))
    result = timed(matrix, rows[: -len(rows) // 10], name, engine)
    start = time.process_time()
    result.predict(rows)
    print(f"CPU seconds to predict every animal: {time.process_time() - start:.1f}")


def metafor():
    matrix, rows = herd(400, np.random.default_rng(0))
    timed(matrix, rows)
    with tempfile.TemporaryDirectory() as folder:
        matrix.to_csv(f"{folder}/K.csv")
        rows.to_csv(f"{folder}/rows.csv", index=False)
        subprocess.run(["Rscript", "-e", METAFOR], cwd=folder, check=True)


def calibration(simulations=200):
    matrix, rows = herd(40, np.random.default_rng(0))
    prior = {"Intercept": br.Normal(sd=1), "x": br.Normal(sd=0.5)}
    prior["(1 | id)"] = br.Related(matrix, sd=br.HalfNormal(0.7))
    for name, noise in [("gaussian", br.HalfNormal(1)), ("poisson", None)]:
        stated = {"prior": prior, "noise": noise, "likelihood": LIKELIHOODS[name]}
        model = br.Model(f"{name} ~ x + (1 | id)", **stated)
        for engine in ("exact", "mcmc"):
            found = br.calibrate(model, rows, engine=engine, simulations=int(simulations), seed=1)
            print(name, engine, found, sep="\n", flush=True)


if __name__ == "__main__":
    {"scale": scale, "metafor": metafor, "calibration": calibration}[sys.argv[1]](*sys.argv[2:])
