"""How often the 95% bands of `smooth_curve` hold a simulated curve, beside mgcv's on the same rows.

python benchmarks/smooth_bands.py [--replicates N] [curve ...]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from against_mgcv import mgcv

import bayesreg as br

GRID = np.linspace(0.01, 0.99, 50)
# The true curve on (0, 1), the number of rows, the noise's sd, and a k that serves mgcv.
CURVES = {
    "line": (lambda x: 2 * x, 100, 1.0, 10),
    "faint": (lambda x: 0.5 * np.sin(np.pi * x), 100, 1.0, 10),
    "sine": (lambda x: np.sin(2 * np.pi * x), 100, 0.5, 10),
    # The third of Gu and Wahba's test functions, as in mgcv's gamSim.
    "peaks": (lambda x: 2e5 * x**11 * (1 - x) ** 6 + 1e4 * x**3 * (1 - x) ** 10, 200, 2.0, 20),
    "waves": (lambda x: np.sin(12 * np.pi * x), 400, 0.5, 40),
}


def simulated(name, replicates):
    (curve, count, noise, _), rng = CURVES[name], np.random.default_rng(0)
    x = rng.uniform(size=replicates * count)
    rows = pd.DataFrame({"x": x, "truth": curve(x), "replicate": np.arange(len(x)) // count})
    return rows.assign(y=rows["truth"] + rng.normal(0, noise, len(x)))


def our_bands(rows, truth):
    """As `cover` in mgcv.R."""
    bands = br.Model("y ~ smooth(x)").fit(rows).smooth_curve(at={"x": GRID})
    centred = truth - rows["truth"].mean()
    pointwise = (bands["lower"] <= centred) & (centred <= bands["upper"])
    jointly = (bands["simultaneous_lower"] <= centred) & (centred <= bands["simultaneous_upper"])
    return pointwise.mean(), jointly.all(), (bands["upper"] - bands["lower"]).mean()


def lines(name, replicates):
    curve, *_, k = CURVES[name]
    rows, truth = simulated(name, replicates), curve(GRID)
    found = {"bayesreg": [our_bands(own, truth) for _, own in rows.groupby("replicate")]}
    job = {"formula": f"y ~ s(x, k = {k})", "grid": list(GRID), "truth": list(truth)}
    found[f"mgcv, k = {k}"] = mgcv("cover", rows, **job)
    for tool, each in found.items():
        means, errors = np.mean(each, axis=0), np.std(each, axis=0) / np.sqrt(replicates)
        shares = (f"{100 * means[j]:.1f} ± {100 * errors[j]:.1f}" for j in range(2))
        yield f"| {name} | {tool} | {' | '.join(shares)} | {means[2]:.2f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("curves", nargs="*", choices=CURVES)
    parser.add_argument("--replicates", type=int, default=200)
    options = parser.parse_args()
    warnings.simplefilter("ignore", br.BayesregWarning)
    print("| Curve | Bands | Pointwise, % | Simultaneous, % | Pointwise width |")
    print("|---|---|---|---|---|")
    for name in options.curves or CURVES:
        print(*lines(name, options.replicates), sep="\n", flush=True)
