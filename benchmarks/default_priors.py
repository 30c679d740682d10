"""Whether a meta-analysis keeps its coverage as one of its 16 trials grows ever larger.

python benchmarks/default_priors.py [RUNS]
"""

import sys

import numpy as np

import bayesreg as br

MODEL = br.Model("y ~ 1 + (1 | study)", noise=br.Known(sd=1), weights="precision")
MEAN, SD = -0.7, 0.5  # Of the trials' true effects.


def covers(largest, rng):
    se = np.append(rng.uniform(0.3, 1, 15), largest**-0.5)
    trials = {"study": range(16), "y": rng.normal(MEAN, np.hypot(SD, se)), "precision": se**-2}
    found = MODEL.fit(trials).summary().loc["Intercept"]
    return found.lower < MEAN < found.upper


if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 200
    for largest in (1e1, 1e2, 1e4, 1e6, 1e8):
        rng = np.random.default_rng(1)
        covered = sum(covers(largest, rng) for _ in range(runs))
        print(f"Largest precision {largest:.0e}: {covered} of {runs} 95% intervals cover")
