"""The verdict on each published model of lme4, mgcv and nlme, at default settings.

    python benchmarks/verify_published.py [NAME ...]

It needs BAYESREG_REFERENCE_DATA, and exits with 1 unless every verdict is "agree".
"""

import os
import sys
import warnings
from itertools import pairwise
from time import process_time

from measure import ROOT

import bayesreg as br
from bayesreg.results.result import posterior_of

sys.path.append(str(ROOT / "tests/support"))
from published import published_cases


def main(names):
    cases = published_cases(os.environ["BAYESREG_REFERENCE_DATA"])
    warnings.simplefilter("ignore", br.BayesregWarning)
    print("| Case | Verdict | Least ESS | Gradients a draw | CPU s: fit, sample, verify |")
    print("|---|---|---|---|---|")
    statuses = set()
    for name in names or cases:
        model, data, clock = cases[name].model(), cases[name].data(), [process_time()]
        fit = model.fit(data)
        clock.append(process_time())
        draws = model.sample(data, seed=1)
        clock.append(process_time())
        verdict = br.verify(fit, draws)
        clock.append(process_time())

        ess = min(verdict.health.min_ess_bulk, verdict.health.min_ess_tail)
        steps = posterior_of(draws).sampler_stats["n_steps"].mean()
        seconds = ", ".join(f"{end - start:.1f}" for start, end in pairwise(clock))
        print(f"| {name} | {verdict.status} | {ess:,.0f} | {steps:.0f} | {seconds} |", flush=True)
        if verdict.status != "agree" or verdict.skipped:
            print(verdict, file=sys.stderr)
        statuses.add(verdict.status)
    return 0 if statuses == {"agree"} else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
