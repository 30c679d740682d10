"""Time `bayesreg report` on small tables, as a whole process, against the first release.

    python benchmarks/against_release.py [REPEATS]

The release is taken from git. Both sides use its model files and this Python's libraries, and each
runs once untimed, so that Python's and the sampler's caches are warm.
"""

import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from measure import HEADER, ROOT, Ratio, process, race

RELEASE = "4a6e1bf"
MODELS = {"penguins": "no check warns", "mcycle": "a check warns, and its fixes are tried"}


def report(source, model):
    environment = {**os.environ, "PYTHONPATH": str(source), "PYTHONDONTWRITEBYTECODE": ""}
    command = ["-m", "bayesreg", "report", model, "--out", model.with_suffix(".html"), "--json"]
    return json.loads(process(sys.executable, *command, cwd=source, env=environment))["status"]


def main(repeats=3):
    print(HEADER)
    with tempfile.TemporaryDirectory() as folder:
        process("git", "archive", "--output", f"{folder}/release.tar", RELEASE, cwd=ROOT)
        process("tar", "-xf", "release.tar", cwd=folder)
        for name, case in MODELS.items():
            model = Path(folder, "models", f"{name}.toml")
            sides = [partial(report, source, model) for source in (ROOT, folder)]
            race(1, *sides)
            times, statuses = race(repeats, *sides)
            if set(statuses) != {"agree"}:
                raise SystemExit(f"The reports of {name} say {statuses}.")
            work = f"`bayesreg report` of {name}.toml ({case})"
            print(Ratio(work, "The first release", *times, target=2), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
