"""Asking mgcv. It needs R with mgcv and jsonlite: Debian's r-cran-mgcv and r-cran-jsonlite."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from measure import process


def mgcv(task, rows, **job):
    """The answer of one of the functions in mgcv.R."""
    with TemporaryDirectory() as folder:
        table, asked, answer = (Path(folder, name) for name in ("rows.csv", "job", "answer"))
        rows.to_csv(table, index=False)
        asked.write_text(json.dumps(job | {"task": task, "rows": str(table)}))
        process("Rscript", Path(__file__).with_name("mgcv.R"), asked, answer)
        return json.loads(answer.read_text())
