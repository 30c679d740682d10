"""How often the 95% intervals of `invert` and `optimum` hold the truth, and the limits hold.

    python benchmarks/answer_coverage.py [--simulations N] [NAME ...]

Each simulation makes new rows from a fixed curve and fits them with the default priors. It exits
with 1 if a rate is more than three standard errors worse than stated.
"""

import argparse
import sys
import warnings
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy.stats import norm

import bayesreg as br

STANDARDS = np.repeat([0.0, 2, 4, 6, 8, 10], 3)
UNKNOWNS = 4  # In each simulation.


def holds(table, truth):
    return ((table["lower"] <= truth) & (truth <= table["upper"])).to_numpy()


def calibration(model, curve, sd, rng, replicates=1):
    def read(x, count=1):
        return curve(x) + rng.normal(size=np.shape(x)) * sd(x) / np.sqrt(count)

    fit, truth = model.fit({"x": STANDARDS, "y": read(STANDARDS)}), rng.uniform(1, 9, UNKNOWNS)
    table = fit.invert("x", read(truth, replicates), replicates=replicates)
    return {"x": holds(table, truth).mean()}


def new_run(rng):
    """Six runs, each with its own baseline, and unknowns from further runs."""
    x, run = np.tile(STANDARDS[::3], 6), np.repeat(range(6), 6)
    y = 2 * x + rng.normal(0, 0.4, 6)[run] + rng.normal(0, 0.2, 36)
    fit = br.Model("y ~ x + (1 | run)").fit({"x": x, "run": run, "y": y})
    truth = rng.uniform(1, 9, UNKNOWNS)
    readings = 2 * truth + rng.normal(0, np.hypot(0.4, 0.2), UNKNOWNS)
    return {"x": holds(fit.invert("x", readings), truth).mean()}


def limits(rng):
    """The chance that a blank is not reported, and that a sample at the detection limit is."""
    y = 1 + 2 * STANDARDS + rng.normal(0, 0.4, len(STANDARDS))
    fit = br.Model("y ~ x").fit({"x": STANDARDS, "y": y})
    row = fit.invert("x", 10).iloc[0]
    critical = fit.predict({"x": [row["decision_limit"]]}, None)["mean"].item()
    detected = norm.sf(critical, 1 + 2 * row["detection_limit"], 0.4)
    return {"blank not detected": norm.cdf(critical, 1, 0.4), "limit detected": detected}


def surface(sd, rng):
    """A three-level factorial in natural units, run twice."""
    runs = pd.DataFrame([*product([80, 85, 90], [170, 175, 180])] * 2, columns=["time", "heat"])
    u, v = (runs["time"] - 86.5) / 5, (runs["heat"] - 173.5) / 5
    runs["y"] = 80 - 2 * u**2 - 1.5 * v**2 + u * v + rng.normal(0, sd, len(runs))
    fit = br.Model("y ~ time * heat + I(time**2) + I(heat**2)").fit(runs)
    table = fit.optimum(["time", "heat"])
    return dict(zip(table.index, holds(table, [86.5, 173.5, 80]), strict=True))


def peak(rng):
    """A skewed peak at x = 2, which a smooth has to find."""
    x = np.linspace(0, 10, 80)
    fit = br.Model("y ~ smooth(x)").fit({"x": x, "y": x * np.exp(-x / 2) + rng.normal(0, 0.05, 80)})
    table = fit.optimum("x")
    return dict(zip(table.index, holds(table, [2, 2 / np.e]), strict=True))


def line(x):
    return 1 + 2 * x


LINE, BENT = br.Model("y ~ x"), br.Model("y ~ x + I(x**2)")
GROWING = br.Model("y ~ x", noise=br.ConstantPlusProportional("x"))
STUDIES = {
    "line": partial(calibration, LINE, line, lambda x: 0.4),
    "replicates": partial(calibration, LINE, line, lambda x: 0.4, replicates=5),
    "curved": partial(calibration, BENT, lambda x: 3 * x - 0.1 * x**2, lambda x: 0.2),
    "growing noise": partial(calibration, GROWING, line, lambda x: np.hypot(0.1, 0.1 * x)),
    "new run": new_run,
    "limits": limits,
    "surface": partial(surface, 0.3),
    "noisy surface": partial(surface, 1.0),
    "smooth peak": peak,
}
SIMULATIONS = dict.fromkeys(STUDIES, 200) | {"growing noise": 60, "new run": 60, "smooth peak": 100}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", choices=list(STUDIES))
    parser.add_argument("--simulations", type=int, help="by default 200, or fewer if fits are slow")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", br.BayesregWarning)
    failed = False
    for name in arguments.names or STUDIES:
        rngs = map(np.random.default_rng, range(arguments.simulations or SIMULATIONS[name]))
        for what, rates in pd.DataFrame([STUDIES[name](rng) for rng in rngs]).astype(float).items():
            short = rates.mean() < 0.95 - 3 * rates.sem()
            failed |= short
            verdict = "  TOO LOW" if short else ""
            print(
                f"{name:14} {what:19} {rates.mean():.1%} ± {rates.sem():.1%}{verdict}", flush=True
            )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
