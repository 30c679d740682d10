"""Simulation-based calibration of both engines, on each family of model.

    python benchmarks/calibration.py [NAME ...] [--engines exact mcmc] [--simulations 100]

It exits with 1 if any family fails.
"""

import argparse
import sys
from itertools import product
from pathlib import Path
from time import process_time

import numpy as np
from families import GAUSSIAN, SAMPLED_ONLY, grouped_table
from likelihood_families import LIKELIHOODS, with_responses

import bayesreg as br
from bayesreg.specification.description import obstacle_to_exact

LINE, SPARSE = "y ~ x", "y ~ x + z + C(h)"
FAMILIES = {
    "line": br.Model(LINE),
    **GAUSSIAN,
    **LIKELIHOODS,
    "laplace": br.Model(SPARSE, prior=br.Laplace()),
    "horseshoe": br.Model(SPARSE, prior=br.Horseshoe(1)),
    "combined": br.Model(
        SPARSE, prior=br.Horseshoe(1), noise=br.Varying("x"), likelihood=br.StudentT(4)
    ),
    **SAMPLED_ONLY,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", choices=list(FAMILIES))
    parser.add_argument("--engines", nargs="+", default=["exact", "mcmc"])
    parser.add_argument("--simulations", type=int, default=100)
    parser.add_argument("--plots", type=Path, help="a folder for the ECDF plots")
    arguments = parser.parse_args()

    rng = np.random.default_rng(0)
    data = with_responses(rng, grouped_table(rng, 30, 5))
    print("| Family | Engine | Passed | Least p | 90% intervals cover | Divergent refits | CPU s |")
    print("|---|---|---|---|---|---|---|")
    passed = True
    for name, engine in product(arguments.names or FAMILIES, arguments.engines):
        model, started = FAMILIES[name], process_time()
        if engine == "exact" and obstacle_to_exact(model):
            continue
        result = br.calibrate(model, data, engine=engine, simulations=arguments.simulations, seed=1)
        coverage = result.table["coverage_90"]
        print(
            f"| {name} | {engine} | {result.passed} | {result.table['p_value'].min():.3f} | "
            f"{coverage.min():.0%} to {coverage.max():.0%} | {result.divergent} | "
            f"{process_time() - started:.0f} |",
            flush=True,
        )
        passed &= result.passed
        if arguments.plots:
            arguments.plots.mkdir(parents=True, exist_ok=True)
            result.plot().savefig(arguments.plots / f"{name}, {engine}.png")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
