"""R's answers to the cases. One process serves a whole run, and each answer is kept on disk."""

import hashlib
import json
import re
import subprocess
from pathlib import Path

from bayesreg.results.result import posterior_of

SCRIPT = Path(__file__).with_name("peer.R")
CACHE = Path.home() / ".cache" / "bayesreg" / "sweep"


def r_call(case, basis="k = 20", control=None):
    terms = case.terms.format(**case.columns).replace("**", "^")
    if case.kind == "additive":
        terms = re.sub(r"smooth\((.*?)\)", rf"s(\1, {basis})", terms)
        terms = re.sub(r"\(1 \| (\w+)\)", r"s(\1, bs = 're')", terms)
    y = case.response.formula.format(**case.columns)
    call = case.response.calls[case.kind].format(f=f"{y} ~ {terms}", y=y, x=terms, limit=case.limit)
    options = {"data": "rows", "control": control, "weights": case.weights}
    return call[:-1] + "".join(f", {name} = {x}" for name, x in options.items() if x) + ")"


def second_opinions(case, fit):
    """Other calls for the same model. If one agrees with us, R's first was one of several."""
    if r_call(case).startswith("glmer") and case.terms.count("|") == 1 and "(1 |" in case.terms:
        return [r_call(case).replace(", data", ", nAGQ = 25, data")]
    if r_call(case).startswith("lmer"):
        return [r_call(case, control="lmerControl(optimizer = from_many_starts)")]
    if case.kind != "additive":
        return []
    curves = posterior_of(fit).design.layout.curves.values()
    size = max(len(curve.columns) for each in curves for curve in each) + 1
    values = case.rows[case.named("su")].nunique().min()
    return [
        r_call(case, f"bs = '{bs}', k = {k}") for bs, k in (("ps", size), ("cr", min(size, values)))
    ]


def job_of(case, call):
    """What R is told. A label becomes its level's place, so that both sides order them alike."""
    rows = case.rows.copy()
    for name, levels in case.levels.items():
        rows[name] = rows[name].map({level: place for place, level in enumerate(levels)})
    if (y := rows[case.columns["y"]]).nunique() == 2:  # The later value is the success.
        rows[y.name] = y == max(y.unique(), key=lambda label: str(label).casefold())
    offset = re.search(r"offset\((.*)\)$", case.formula)
    return {
        "offset": offset and offset[1],
        "call": call,
        "linked": case.response.likelihood is not None,
        "rows": rows.astype(float).to_dict("list"),
        "factors": list(case.levels),
        "predicted_rows": case.predicted_rows,
        "questions": [{"method": m, "input": x, **options} for m, x, options in case.questions],
    }


class Peer:
    """R starts when the first answer is missing, and ends when its input is closed."""

    def __init__(self, seed, *, cached=True):
        self.folder, self.cached, self.process = CACHE / f"seed-{seed}", cached, None

    def answer(self, case, call=None):
        job = json.dumps(job_of(case, call or r_call(case)))
        digest = hashlib.sha256(SCRIPT.read_bytes() + job.encode()).hexdigest()[:16]
        path = self.folder / f"{case.number}-{digest}.json"
        if not (self.cached and path.exists()):
            answer = self.ask(job)
            self.folder.mkdir(parents=True, exist_ok=True)
            path.write_text(answer)
        return json.loads(path.read_text())

    def ask(self, job):
        self.process = self.process or subprocess.Popen(
            ["Rscript", SCRIPT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        print(job, file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            raise SystemExit("R stopped. See the packages at the top of peer.R.")
        return answer

    def close(self):
        if self.process:
            self.process.communicate()
