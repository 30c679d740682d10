"""Time a report on a new machine, and again once it is warm, against version 0.2.0.

    python benchmarks/first_report.py [LIKELIHOOD ...]

Each is a whole process. A new machine has no machine code in its cache, but has the bytecode.
The release is taken from git, and spends about three minutes compiling.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from families import grouped_table
from likelihood_families import LIKELIHOODS, with_responses
from measure import HEADER, ROOT, Ratio, process, timed

RELEASE = "48a36e7"
SLOPES = (
    "br.Model('Reaction ~ Days + (Days | Subject)')",
    str(ROOT / "models/data/sleepstudy.csv"),
)
PROGRAM = "import bayesreg as br; print(br.report({}, {!r}, 'report.html', seed=1).status)"


def seconds(source, cache, model, data):
    cache.mkdir(exist_ok=True)
    paths = os.pathsep.join([str(source), str(ROOT / "benchmarks")])
    settings = os.environ | {"PYTHONPATH": paths, "PYTENSOR_FLAGS": f"base_compiledir={cache}"}
    command = sys.executable, "-c", PROGRAM.format(model, data)
    took, status = timed(lambda: process(*command, cwd=cache, env=settings))
    if status.strip() != "agree":
        raise SystemExit(f"The report of {model} says {status}")
    return [took]


def main(folder):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="LIKELIHOOD", choices=list(LIKELIHOODS))
    names = parser.parse_args().names or ["poisson", "ordinal", "weibull"]
    process("git", "archive", "--output", folder / "release.tar", RELEASE, cwd=ROOT)
    process("tar", "-xf", "release.tar", cwd=folder)
    process(sys.executable, "-m", "compileall", folder / "bayesreg", ROOT / "bayesreg")

    print(HEADER)
    sides = (ROOT, folder / "ours"), (folder, folder / "theirs")
    first, again = ([seconds(*side, *SLOPES) for side in sides] for _ in range(2))
    print(Ratio("The first report with correlated slopes", "0.2.0", *first, target=3))
    print(Ratio("The same report, warm", "0.2.0", *again, target=1 / 0.6), flush=True)

    rng, data = np.random.default_rng(0), str(folder / "table.csv")
    with_responses(rng, grouped_table(rng, 180, 18)).to_csv(data, index=False)
    for name in names:
        model = f"__import__('likelihood_families').LIKELIHOODS[{name!r}]"
        ours = seconds(ROOT, folder / name.replace(" ", "_"), model, data)
        print(Ratio(f"The first report, {name}", "0.2.0, slopes", ours, first[1], 3), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
