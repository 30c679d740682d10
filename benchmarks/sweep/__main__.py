"""Default fits beside R's lm, lmer, gam and emmeans, on models drawn at random over real tables.

    python benchmarks/sweep --seed 1 --models 300
    python benchmarks/sweep --seed 1 --only 17 42     # These cases again, with both sides in full.

cases.py draws the models, and agreement.py says what counts as a difference. `check` runs on each
fit, and must not crash. A new likelihood is an entry in RESPONSES, in cases.py. It needs R with
lme4, mgcv, emmeans and jsonlite, whose answers are kept under ~/.cache/bayesreg/sweep.
"""

import argparse
import signal
import time
import traceback
import warnings
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from agreement import differences
from cases import draw
from peer import Peer, r_call, second_opinions

import bayesreg as br

STATUSES = ["agrees", "differs", "refused", "crashed", "too slow", "no reference"]


class TooSlow(BaseException):
    """Not an Exception, so that nothing in the package can catch it."""


@dataclass
class Outcome:
    status: str
    lines: list[str] = field(default_factory=list)
    fit: object = None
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
    weights = case.rows[case.weights].mean() if case.weights else 1
    if theirs["scales"]["sigma"] / np.sqrt(weights) <= 1e-7 * np.abs(theirs["fitted"]).max():
        return "The fit is perfect, so R's errors are those of rounding."
    return None


def run(case, theirs, options):
    if reason := why_no_reference(case, theirs):
        return Outcome("no reference", [reason])
    outcome = Outcome("agrees")
    model = br.Model(case.formula, weights=case.weights, likelihood=case.response.likelihood)
    try:
        with time_limit(options.seconds), warnings.catch_warnings():
            warnings.simplefilter("default" if options.only else "ignore", br.BayesregWarning)
            start = time.process_time()
            outcome.fit = model.fit(case.rows)
            outcome.fit.summary()
            outcome.seconds = time.process_time() - start
            outcome.lines.extend(differences(case, outcome.fit, theirs))
            if options.check:
                br.check(outcome.fit, case.rows)
        if outcome.lines:
            outcome.status = "differs"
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
    notes = [f"R warns: {warning}" for warning in theirs["warnings"]]
    if theirs.get("singular"):
        notes.append("R's fit is singular.")
    for line in outcome.lines + notes:
        print(f"    {line}", flush=True)
    if in_full:
        print(case.rows.describe(include="all"), outcome.fit, r_call(case), theirs, sep="\n\n")


def totals(records):
    table = pd.DataFrame(records)
    counts = pd.crosstab(table["kind"], table["status"], margins=True)
    counts = counts.reindex(columns=["All", *STATUSES], fill_value=0)
    seconds = table.groupby("kind")[["seconds", "R's seconds"]].median().add_prefix("median ")
    asked, unanswered = table[["questions", "unanswered"]].sum()
    return (
        f"{counts.join(seconds.round(3)).to_string(na_rep='', index_names=False)}\n"
        f"{table['source'].nunique()} tables. emmeans fails {unanswered} of {asked} questions.\n"
        f"Of those that differ, R's second opinion agrees with {table['explained'].sum()}."
    )


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--models", type=int, default=300)
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of the cases to run")
    parser.add_argument("--seconds", type=float, default=20, help="processor time for one model")
    parser.add_argument("--no-check", dest="check", action="store_false", help="leave out check")
    parser.add_argument("--timing", action="store_true", help="time R now, in the same run")
    options, records = parser.parse_args(), []
    with closing(Peer(options.seed, cached=not options.timing)) as peer:
        for number in options.only or range(options.models):
            case = draw(options.seed, number)
            theirs = peer.answer(case)
            outcome = run(case, theirs, options)
            explained = outcome.status == "differs" and ask_again(case, theirs, outcome, peer)
            if options.only or outcome.status != "agrees":
                show(case, theirs, outcome, in_full=bool(options.only))
            answers = theirs.get("questions", [])
            records.append(
                {"source": case.source, "kind": case.kind, "status": outcome.status}
                | {"explained": explained}
                | {"seconds": outcome.seconds, "R's seconds": theirs.get("seconds")}
                | {"questions": len(answers), "unanswered": sum("error" in x for x in answers)}
            )
    print(totals(records))


if __name__ == "__main__":
    main()
