"""Is `fit.integration_error` honest? Fits of fresh data, against posteriors known without it.

Each fit has its own data and its own scrambling of the integrator's points. Its error is the
largest over the means and sds that the reference knows, in posterior sds.
"""

import argparse
import sys
import warnings
from functools import partial

import numpy as np
from measure import ROOT

from bayesreg.errors import PriorWarning
from bayesreg.exact.integration import sampling
from bayesreg.results.result import posterior_of

sys.path.append(str(ROOT / "tests/support"))
import known_posteriors as known

# Each has its share of the fits.
FAMILIES = {
    "A prior in conflict with the rows": (known.conflict, 1),
    "Two nested groups": (known.two_nested, 0.4),
    "Correlated slopes, 4 levels": (known.correlated_slopes, 1),
    "5 scales, 3 levels": (partial(known.separate_scales, size=5, levels=3), 1),
    "12 scales, 6 levels": (partial(known.separate_scales, size=12), 0.4),
    "40 scales, 6 levels": (partial(known.separate_scales, size=40), 0.04),
}
HEADER = (
    "| Model | Fits | Median estimate | Median error | Largest error | Largest error ÷ estimate "
    "| Numbers within 2 estimates | Largest error in a coefficient's mean |\n" + "|---" * 8 + "|"
)


def trial(make, seed):
    case, sampling.SEED = make(seed), seed
    fit = case.model.fit(case.data)
    errors, estimate = case.errors(fit), fit.integration_error
    of_means = errors[0, : -len(posterior_of(fit).other_unknowns())]
    in_coefficients = of_means.max() if of_means.size else np.nan
    return estimate, errors.max(), np.mean(errors <= 2 * estimate), in_coefficients


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=50, help="of the quickest models")
    fits = parser.parse_args().fits
    warnings.simplefilter("ignore", PriorWarning)
    print(HEADER)
    for name, (make, share) in FAMILIES.items():
        count = max(round(share * fits), 1)
        estimates, errors, within, means = np.transpose([trial(make, s) for s in range(count)])
        cells = np.median(estimates), np.median(errors), errors.max(), (errors / estimates).max()
        print(
            f"| {name} | {count} | {' | '.join(f'{cell:.2g}' for cell in cells)} "
            f"| {within.mean():.1%} | {'' if np.isnan(means[0]) else f'{means.max():.2g}'} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
