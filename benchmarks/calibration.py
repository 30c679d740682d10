"""Simulation-based calibration of both engines, on each family of model.

    python benchmarks/calibration.py [--simulations 100] [--plots FOLDER] [NAME ...]

It exits with 1 if any family fails.
"""

import argparse
import sys
from pathlib import Path
from time import process_time

import numpy as np

import bayesreg as br

LINE, SPARSE = "y ~ x", "y ~ x + a + b + c"
FAMILIES = {
    "exact": (br.Model(LINE), "exact"),
    "exact, groups": (br.Model("y ~ x + group(g)"), "exact"),
    "gaussian": (br.Model(LINE), "mcmc"),
    "groups": (br.Model("y ~ x + group(g)"), "mcmc"),
    "student": (br.Model(LINE, likelihood=br.StudentT()), "mcmc"),
    "varying": (br.Model(LINE, noise=br.Varying("x")), "mcmc"),
    "laplace": (br.Model(SPARSE, prior=br.Laplace()), "mcmc"),
    "horseshoe": (br.Model(SPARSE, prior=br.Horseshoe(1)), "mcmc"),
    "combined": (
        br.Model(SPARSE, prior=br.Horseshoe(1), noise=br.Varying("x"), likelihood=br.StudentT(4)),
        "mcmc",
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", choices=list(FAMILIES))
    parser.add_argument("--simulations", type=int, default=100)
    parser.add_argument("--plots", type=Path, help="a folder for the ECDF plots")
    arguments = parser.parse_args()

    rng = np.random.default_rng(0)
    data = {name: rng.normal(size=30) for name in "xabcy"} | {"g": np.arange(30) % 5}
    print("| Family | Passed | Least p | 90% intervals cover | Refits that diverged | CPU s |")
    print("|---|---|---|---|---|---|")
    passed = True
    for name in arguments.names or FAMILIES:
        (model, engine), started = FAMILIES[name], process_time()
        result = br.calibrate(model, data, engine=engine, simulations=arguments.simulations, seed=1)
        coverage = result.table["coverage_90"]
        print(
            f"| {name} | {result.passed} | {result.table['p_value'].min():.3f} | "
            f"{coverage.min():.0%} to {coverage.max():.0%} | {result.divergent} | "
            f"{process_time() - started:.0f} |",
            flush=True,
        )
        passed &= result.passed
        if arguments.plots:
            arguments.plots.mkdir(parents=True, exist_ok=True)
            result.plot().savefig(arguments.plots / f"{name}.png")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
