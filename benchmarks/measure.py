"""Timing two things side by side, so that their ratio means something on any machine."""

import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent
BAYESREG = Path(sys.executable).with_name("bayesreg")


def short(value):
    return f"{float(f'{value:.3g}'):,g}"


@dataclass
class Ratio:
    """Costs, one for each repeat. The target is the least acceptable peer ÷ ours."""

    work: str
    peer: str
    ours: list[float]
    theirs: list[float]
    target: float
    unit: str = "s"

    def __str__(self):
        ratios = np.divide(self.theirs, self.ours)
        middle = np.median(ratios)
        costs = (f"{short(np.median(each))} {self.unit}" for each in (self.ours, self.theirs))
        spread = f"**{short(middle)}** ({short(ratios.min())} to {short(ratios.max())})"
        target = (f"{self.target:.3g}" if self.target else "") + (
            "" if middle >= self.target else ", **missed**"
        )
        return (
            f"| {self.work} | {next(costs)} | {self.peer} | {next(costs)} | {spread} | {target} |"
        )


HEADER = (
    "| Work | bayesreg | Peer | Its cost | Peer ÷ bayesreg | Target |\n|---|---|---|---|---|---|"
)


def timed(work):
    time.sleep(0.2)  # Let the threads of whatever ran before stop spinning.
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def race(repeats, *contestants):
    """Run each in turn, again and again. Gives each one's times, and each one's last result."""
    laps = [[timed(work) for work in contestants] for _ in range(repeats)]
    times = [[lap[k][0] for lap in laps] for k in range(len(contestants))]
    return times, [result for _, result in laps[-1]]


def process(*command, **options):
    arguments = list(map(str, command))
    return subprocess.run(arguments, check=True, capture_output=True, text=True, **options).stdout


def require_close(ours, theirs, allowed, what):
    """A race counts only if both sides gave the same answer."""
    if not (np.abs(np.subtract(ours, theirs)) <= allowed).all():
        raise SystemExit(f"The answers differ: {what}.")


def regression(rows, columns, correlation=0.0):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns))
    if correlation:
        x = np.sqrt(1 - correlation) * x + np.sqrt(correlation) * rng.normal(size=(rows, 1))
    return x, x @ rng.normal(size=columns) + rng.normal(size=rows)
