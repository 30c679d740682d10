"""Time whole commands against the last release, on a model with correlated slopes.

    python benchmarks/against_release.py [REPEATS]

The release is taken from git. Both sides use its model file and this Python's libraries. Each has
a new cache of compiled code, so its first report is that of a new machine, and warms the rest.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from measure import HEADER, ROOT, Ratio, process, race

RELEASE = "48a36e7"


def command(source, cache, *arguments):
    environment = {**os.environ, "PYTHONPATH": str(source), "PYTHONDONTWRITEBYTECODE": ""}
    environment |= {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": str(cache)}
    process(sys.executable, "-m", "bayesreg", *arguments, cwd=source, env=environment)


def main(repeats=3):
    print(HEADER)
    with tempfile.TemporaryDirectory() as folder:
        process("git", "archive", "--output", f"{folder}/release.tar", RELEASE, cwd=ROOT)
        process("tar", "-xf", "release.tar", cwd=folder)
        model = Path(folder, "models", "sleepstudy_slopes.toml")
        report = "report", model, "--out", model.with_suffix(".html")  # It fails unless they agree.
        sides = {ROOT: Path(folder, "our_cache"), folder: Path(folder, "its_cache")}
        for work, arguments, count, target in [
            ("The first `bayesreg report` on a new machine", report, 1, 3),
            ("The same report, warm", report, repeats, 1 / 0.6),
            ("`bayesreg fit` of that model", ("fit", model), repeats, 1 / 0.7),
        ]:
            times, _ = race(count, *(partial(command, *side, *arguments) for side in sides.items()))
            print(Ratio(work, "The last release", *times, target=target), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
