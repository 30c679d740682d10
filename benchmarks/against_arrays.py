"""Races against scikit-learn, NumPy and River, and how the cost grows."""

import tracemalloc

import numpy as np
from measure import Ratio, race, regression, require_close, timed
from river.linear_model import BayesianLinearRegression
from sklearn.linear_model import BayesianRidge

import bayesreg as br


def peak_bytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def fitting(repeats):
    for rows, columns, target in ((1_000_000, 50, 25), (100_000, 500, 8)):
        x, y = regression(rows, columns)
        (ours, ridge, products), (mean, peer, _) = race(
            repeats,
            lambda x=x, y=y: br.Model().fit(x, y).mean,
            lambda x=x, y=y: BayesianRidge(fit_intercept=False).fit(x, y),
            lambda x=x, y=y: (x.T @ x, x.T @ y),
        )
        require_close(mean, peer.coef_, 0.1 / np.sqrt(rows), "BayesianRidge's weights")
        work = f"Exact fit, {rows:,} × {columns}"
        yield Ratio(work, "`BayesianRidge`", ours, ridge, target)
        if columns == 50:
            yield Ratio(work, "`X.T @ X` and `X.T @ y`", ours, products, 1 / 0.9)
            extra = peak_bytes(lambda x=x, y=y: br.Model().fit(x, y).mean)
            yield Ratio("Its extra memory", "X itself", [extra / 1e6], [x.nbytes / 1e6], 10, "MB")


def off_centre(repeats):
    """Columns far from zero must be shifted block by block, which centred ones are spared."""
    x, y = regression(1_000_000, 50)
    x += 5
    (ours, products), _ = race(
        repeats, lambda: br.Model().fit(x, y).mean, lambda: (x.T @ x, x.T @ y)
    )
    yield Ratio("1,000,000 × 50, not centred", "`X.T @ X` and `X.T @ y`", ours, products, 1 / 0.9)


def ill_conditioned(repeats):
    x, _ = regression(1_000_000, 50)
    rng = np.random.default_rng(1)
    x = x * np.logspace(0, -7, 50) @ np.linalg.qr(rng.normal(size=(50, 50)))[0]
    y = x.sum(axis=1) + rng.normal(0, 1e-3, len(x))
    model = br.Model(prior=br.Flat())
    (ours, theirs), (summary, peer) = race(
        repeats, lambda: model.fit(x, y).summary()[:-1], lambda: np.linalg.lstsq(x, y, rcond=0)[0]
    )
    require_close(summary["mean"], peer, 1e-6 * summary["sd"], "least squares")
    yield Ratio("The same at condition 10⁷", "`numpy.linalg.lstsq`", ours, theirs, 3)


def predicting(repeats):
    new, y = regression(1_000_000, 50)
    for rows in (1_000, 1_000_000):
        fit = br.Model().fit(new[:rows], y[:rows])
        peer = BayesianRidge(fit_intercept=False).fit(new[:rows], y[:rows])
        (moments, intervals, theirs), (ours, _, (mean, sd)) = race(
            repeats,
            lambda fit=fit: fit.predict(new, prob=None),
            lambda fit=fit: fit.predict(new),
            lambda peer=peer: peer.predict(new, return_std=True),
        )
        require_close([ours["mean"], ours["sd"]], [mean, sd], 0.1 * sd, "predictions")
        work = f"Predict 1,000,000 × 50 from {rows:,} rows"
        yield Ratio(f"{work}: mean, sd", "`BayesianRidge`", moments, theirs, 1)
        yield Ratio("With both true intervals", "the same, no intervals", intervals, theirs, 1 / 3)


def streaming(repeats):
    x, y = regression(20_000, 20)
    rows, records, targets = list(x), [dict(enumerate(row)) for row in x.tolist()], y.tolist()

    def with_bayesreg():
        online = br.Online(20, prior=br.Normal(precision=1), noise=br.Known(precision=1))
        for row, target in zip(rows, targets, strict=True):
            mean, _ = online.predict(row)
            online.learn(row, target)
        return mean

    def with_river():
        peer = BayesianLinearRegression(alpha=1, beta=1)
        for record, target in zip(records, targets, strict=True):
            mean = peer.predict_one(record)
            peer.learn_one(record, target)
        return mean

    times, answers = race(repeats, with_bayesreg, with_river)
    require_close(*answers, 1e-6, "River's last prediction")
    ours, theirs = np.multiply(times, 1e6 / len(x))
    yield Ratio("Predict and learn a row of 20", "River", ours, theirs, 1.5, "µs")


def growth(repeats):
    yield "\n| Exact fit | Time | Extra memory |\n|---|---|---|"
    for rows, columns in ((100_000, 50), (1_000_000, 50), (10_000_000, 50), (100_000, 500)):
        x, y = regression(rows, columns)

        def work(x=x, y=y):
            return br.Model().fit(x, y).mean

        seconds = np.median([timed(work)[0] for _ in range(repeats)])
        yield f"| {rows:,} × {columns} | {seconds:.3g} s | {peak_bytes(work) / 1e6:.3g} MB |"


def drift(repeats):
    """Not a race: a million updates of one row each must end where one batch does."""
    x, y = regression(1_000_000, 3)
    model = br.Model(prior=br.ScaledNormal(sd=10), noise=br.GammaPrecision(1, 1))
    fit, online = model.fit(x[:1], y[:1]), br.Online(3, prior=model.prior, noise=model.noise)
    online.learn(x[0], y[0])
    for row, target in zip(x[1:], y[1:], strict=True):
        fit = fit.update(row, target)
        online.learn(row, target)
    batch = model.fit(x, y).summary()
    by_update = (fit.summary() - batch).abs().div(batch["sd"], axis=0).to_numpy().max()
    by_online = (np.abs(online.coef - batch["mean"][:3]) / batch["sd"][:3]).to_numpy().max()
    yield f"Drift in posterior sds: `update` {by_update:.1e}, `Online` {by_online:.1e}"
