"""bayesreg beside its peers, on the same data in the same run. Leave the machine idle.

python benchmarks/peers.py [--repeats N] [case ...]
"""

import argparse
import logging
import warnings

import against_arrays as arrays
import against_bambi as bambi
from measure import HEADER

USUAL = [
    arrays.fitting,
    arrays.off_centre,
    arrays.ill_conditioned,
    arrays.predicting,
    arrays.streaming,
    bambi.many_rows,
    bambi.polynomial,
    bambi.random_slopes,
    bambi.sampling_at_scale,
    bambi.learned_scales,
    bambi.whole_processes,
    bambi.starting_up,
    arrays.growth,
]
CASES = {case.__name__: case for case in [*USUAL, arrays.drift]}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore", FutureWarning)
    print(HEADER)
    for case in [CASES[name] for name in options.cases] or USUAL:
        for line in case(options.repeats):
            print(line, flush=True)
