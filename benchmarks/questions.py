"""Time some questions beside the fit that they are asked of.

python benchmarks/questions.py [CASE ...]
"""

import argparse

import numpy as np
import pandas as pd
from measure import HEADER, Ratio, timed

import bayesreg as br


def crossed(rng):
    subject, item = np.divmod(np.arange(768), 24)
    a, b = (subject + item) % 2 - 0.5, (subject + item) // 2 % 2 - 0.5
    effects = 1 + rng.normal(0, 0.5, (32, 4))[subject] + rng.normal(0, 0.5, (24, 4))[item]
    y = np.vecdot(np.c_[np.ones(768), a, b, a * b], effects) + rng.normal(size=768)
    data = pd.DataFrame({"subject": subject, "item": item, "a": a, "b": b, "y": y})
    questions = {
        "Printing, after 21 hyperparameters": (repr, 10),
        "`summary()` of the same, with 224 effects": (br.Fit.summary, 10),
    }
    return br.Model("y ~ a * b + (a * b | subject) + (a * b | item)"), data, questions


def levels(rng):
    g, x = np.repeat(np.arange(20_000), 5), rng.normal(size=100_000)
    y = x + rng.normal(size=20_000)[g] + x * rng.normal(0, 0.5, 20_000)[g] + rng.normal(size=len(g))
    data = pd.DataFrame({"g": g, "x": x, "y": y})
    name = "`loo(leave_out=)`, 20,000 levels"
    return br.Model("y ~ x + (x | g)"), data, {name: (lambda f: f.loo(data, leave_out="g"), 0.5)}


CASES = {"crossed": crossed, "levels": levels}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(HEADER)
    for case in options.cases or CASES:
        model, data, questions = CASES[case](np.random.default_rng(0))
        fits = [timed(lambda m=model, d=data: m.fit(d)) for _ in range(options.repeats)]
        for work, (ask, target) in questions.items():
            times = [timed(lambda f=fit, ask=ask: ask(f))[0] for _, fit in fits]
            print(Ratio(work, "Its own fit", times, [cost for cost, _ in fits], target), flush=True)


if __name__ == "__main__":
    main()
