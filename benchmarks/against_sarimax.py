"""The time to fit correlated and unequal noise.

Run `python benchmarks/against_sarimax.py [rows]`.
"""

import sys

import numpy as np
import pandas as pd
from measure import HEADER, ROOT, Ratio, race, regression, require_close
from scipy.signal import lfilter
from statsmodels.tsa.statespace.sarimax import SARIMAX

import bayesreg as br


def autoregression(rows, columns, repeats=3):
    x, _ = regression(rows, columns)
    shocks = np.random.default_rng(1).normal(size=rows)
    y = 1 + x.sum(axis=1) + lfilter([1], [1, -0.7], shocks)
    table = pd.DataFrame(x).add_prefix("x").assign(y=y)
    model, regressors = br.Model("y ~ .", correlation=br.ARMA(1)), np.c_[np.ones(rows), x]
    times, (ours, theirs) = race(
        repeats,
        lambda: model.fit(table).summary().drop("sigma"),
        lambda: SARIMAX(y, regressors, order=(1, 0, 0)).fit(disp=False).params[:-1],
    )
    require_close(ours["mean"], theirs, 0.25 * ours.sd, "the coefficients and ar[1]")
    work = f"AR(1) noise, {rows:,} rows, {columns + 1} coefficients"
    return Ratio(work, "statsmodels' SARIMAX", *times, target=1)


def motorcycle(repeats=5):
    model, data = br.read_model(ROOT / "models/mcycle_varying.toml")
    (times,), _ = race(repeats, lambda: model.fit(data).summary())
    return Ratio("Motorcycle, varying noise", "The limit", times, [2.0] * repeats, target=1)


def ratios(rows=100_000):
    yield from (autoregression(rows, columns) for columns in (1, 5))
    yield motorcycle()


if __name__ == "__main__":
    print(HEADER)
    for ratio in ratios(*map(int, sys.argv[1:])):
        print(ratio, flush=True)
