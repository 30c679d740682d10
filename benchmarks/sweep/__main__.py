"""Default fits beside R's, on models drawn at random over real tables.

    python benchmarks/sweep --seed 1 --models 300     # lm, lmer, gam and emmeans
    python benchmarks/sweep --family discrete         # glm, glmer, glm.nb and gam
    python benchmarks/sweep --family other            # polr, clmm, glmmTMB and survreg
    python benchmarks/sweep --seed 1 --only 17 42     # These cases again, with both sides in full.

cases.py draws the models, and agreement.py says what counts as a difference. `check` runs on each
fit, and must not crash. A model drawn at random is seldom right, so its warnings are not false
alarms. With --false-alarms, each response is first replaced by one drawn from its own fit.
A new likelihood is an entry in responses.py. R's answers are kept under ~/.cache/bayesreg/sweep.
"""

import argparse
import json
import signal
import time
import traceback
import warnings
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from agreement import differences
from cases import draw
from peer import Peer, r_call, second_opinions
from responses import FAMILIES

import bayesreg as br

STATUSES = ["agrees", "differs", "refused", "crashed", "too slow", "no reference"]


class TooSlow(BaseException):
    """Not an Exception, so that nothing in the package can catch it."""


@dataclass
class Outcome:
    status: str
    lines: list[str] = field(default_factory=list)
    fit: object = None
    alarms: list[str] | None = None  # The kinds of the checks that warned.
    seconds: float = np.nan  # Of processor time, for the fit and its summary.


@contextmanager
def time_limit(seconds):
    """Of processor time, so that a busy machine changes no outcome."""

    def stop(*_):
        raise TooSlow

    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def why_no_reference(case, theirs):
    if "error" in theirs:
        return f"R fails: {theirs['error']}"
    if None in theirs["fitted"]:
        return "R's fit is not a number."
    if not case.is_gaussian:
        errors = (theirs["coefficients"] or {}).get("se", [])
        low, high = theirs["extremes"] or (0.5, 0.5)
        bounded = isinstance(case.response.likelihood, br.Binomial | br.Ordinal)
        if None in errors or 0 in errors:
            return "R has no standard errors."
        if low < 1e-6 or (bounded and high > 1 - 1e-6):
            return "R fits a probability or a count of 0, so its estimates may be infinite."
        return None
    weights = case.rows[case.weights].mean() if case.weights else 1
    if theirs["scales"]["sigma"] / np.sqrt(weights) <= 1e-7 * np.abs(theirs["fitted"]).max():
        return "The fit is perfect, so R's errors are those of rounding."
    return None


def simulated(case):
    """The rows, with a response for which the model is right."""
    tree = case.model.fit(case.rows).to_arviz(case.rows, draws=1, chains=1, seed=case.number)
    t = tree["posterior_predictive"]["t"].to_numpy().ravel()
    inverse = {np.log: np.exp, np.log1p: np.expm1}.get(case.response.transform, np.asarray)
    return case.rows.assign(**{case.columns["y"]: inverse(t)})


def run(case, theirs, options):
    """Where R gives no reference, a fit under a link must still be made and checked."""
    reason = theirs and why_no_reference(case, theirs)
    if reason and case.is_gaussian:
        return Outcome("no reference", [reason])
    outcome = Outcome("agrees")
    try:
        with time_limit(options.seconds), warnings.catch_warnings():
            warnings.simplefilter("default" if options.only else "ignore", br.BayesregWarning)
            rows = simulated(case) if options.false_alarms else case.rows
            start = time.process_time()
            outcome.fit = case.model.fit(rows)
            outcome.fit.summary()
            outcome.seconds = time.process_time() - start
            if theirs:
                outcome.lines.extend([reason] if reason else differences(case, outcome.fit, theirs))
            if options.check:
                outcome.alarms = [x.kind for x in br.check(outcome.fit, rows) if x.warns]
        if outcome.lines:
            outcome.status = "no reference" if reason else "differs"
    except TooSlow:
        outcome.status = "too slow"
        outcome.lines.append(traceback.format_exc(limit=3).splitlines()[-4].strip())
    except br.BayesregError as refusal:
        outcome.status = "refused"
        outcome.lines.append(str(refusal))
    except Exception:
        outcome.status = "crashed"
        outcome.lines.append(traceback.format_exc(limit=None if options.only else -2))
    return outcome


def ask_again(case, theirs, outcome, peer):
    """Whether R agrees with us under another optimiser or basis. It never changes the status."""
    for call in second_opinions(case, outcome.fit):
        again = peer.answer(case, call)
        if reason := why_no_reference(case, again):
            outcome.lines.append(f"{call}: {reason}")
            continue
        with warnings.catch_warnings(action="ignore"):
            found = list(differences(case, outcome.fit, again))
        gain = theirs["criterion"] - again["criterion"]
        verdict = f"differs too: {found[0]}" if found else "agrees"
        outcome.lines.append(f"{call} lowers R's criterion by {gain:.1f}, and {verdict}")
        if not found:
            return True
    return False


def show(case, theirs, outcome, in_full):
    print(f"{outcome.status.upper()} {case}")
    notes = [f"R warns: {warning}" for warning in theirs.get("warnings", [])]
    if theirs.get("singular"):
        notes.append("R's fit is singular.")
    for line in outcome.lines + notes:
        print(f"    {line}", flush=True)
    if in_full:
        print(case.rows.describe(include="all"), outcome.fit, r_call(case), theirs, sep="\n\n")


def totals(records):
    table = pd.DataFrame(records).astype({"seconds": float, "R's seconds": float})
    parts = []
    for by in ("kind", "response"):
        counts = pd.crosstab(table[by], table["status"], margins=True)
        counts = counts.reindex(columns=["All", *STATUSES], fill_value=0)
        seconds = table.groupby(by)[["seconds", "R's seconds"]].median().add_prefix("median ")
        parts.append(counts.join(seconds.round(3)).to_string(na_rep="", index_names=False))
    asked, unanswered = table[["questions", "unanswered"]].sum()
    alarms = table["alarms"].dropna()
    slowest = table.nlargest(len(table) // 10, "seconds")[["seconds", "R's seconds", "case"]]
    return "\n".join(
        [
            *parts,
            f"{table['source'].nunique()} tables. emmeans fails {unanswered} of {asked} questions.",
            f"Of those that differ, R's second opinion agrees with {table['explained'].sum()}.",
            f"A check warns in {alarms.map(bool).sum()} of {len(alarms)} models: "
            f"{alarms.explode().value_counts().to_dict()}",
            "The slowest tenth, in processor seconds:",
            *(f"{ours:6.2f} (R {r:5.2f})  {case}" for ours, r, case in slowest.to_numpy()),
        ]
    )


def record_of(case, peer, options):
    theirs = {} if options.false_alarms else peer.answer(case)
    outcome = run(case, theirs, options)
    explained = outcome.status == "differs" and ask_again(case, theirs, outcome, peer)
    if options.only or outcome.status != "agrees":
        show(case, theirs, outcome, in_full=bool(options.only))
    answers = theirs.get("questions", [])
    return (
        {"case": str(case), "source": case.source, "kind": case.kind}
        | {"response": case.response.name, "status": outcome.status, "explained": explained}
        | {"seconds": outcome.seconds, "R's seconds": theirs.get("seconds")}
        | {"questions": len(answers), "unanswered": sum("error" in x for x in answers)}
        | {"alarms": outcome.alarms}
    )


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--family", choices=FAMILIES, default="gaussian")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--models", type=int, default=300)
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of the cases to run")
    parser.add_argument("--seconds", type=float, default=20, help="processor time for one model")
    parser.add_argument("--no-check", dest="check", action="store_false", help="leave out check")
    parser.add_argument("--false-alarms", action="store_true", help="check simulated responses")
    parser.add_argument("--timing", action="store_true", help="time R now, in the same run")
    parser.add_argument("--resume", type=Path, help="a file in which to keep the cases done so far")
    options = parser.parse_args()
    resumed = options.resume and options.resume.exists()
    records = json.loads(options.resume.read_text()) if resumed else []
    with closing(Peer(options.seed, cached=not options.timing)) as peer:
        for number in options.only or range(len(records), options.models):
            records.append(record_of(draw(options.seed, number, options.family), peer, options))
            if options.resume:
                options.resume.write_text(json.dumps(records))
    print(totals(records))


if __name__ == "__main__":
    main()
