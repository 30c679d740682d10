"""Races against Bambi with nutpie, in one process and as whole processes."""

import compileall
import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import arviz as az
import bambi as bmb
import bambi_script
import numpy as np
import pandas as pd
from measure import BAYESREG, ROOT, Ratio, process, race, regression, require_close, timed

import bayesreg as br
from bayesreg.results.result import posterior_of

PRIORS = {"prior": br.Normal(sd=10), "noise": br.HalfNormal(5)}
MCYCLE = ROOT / "models/mcycle.toml"
SLEEPSTUDY = ROOT / "models/data/sleepstudy.csv"


def correlated(rows=20_000):
    x, y = regression(rows, 20, correlation=0.8)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def require_bambi_agrees(summary, peer):
    ours = summary["mean"].reindex(peer.index)
    require_close(ours, peer["mean"], 5 * peer["mcse_mean"], "Bambi's means")


def least_ess(draws):
    tree = az.from_dict({"posterior": posterior_of(draws).unknowns})  # `to_arviz` would thin.
    return min(float(ess.min()) for ess in az.ess(tree).data_vars.values())


def many_rows(repeats):
    yield from sampling("20,000 × 20", correlated(), repeats, target=20, exact_target=400)


def polynomial(repeats):
    """The broader the prior, the more the powers' correlation slows a sampler."""
    rng = np.random.default_rng(2)
    x = rng.random(200)
    powers = pd.DataFrame({f"x{k}": x**k for k in range(1, 10)})
    curve = powers.assign(y=np.sin(2 * np.pi * x) + rng.normal(0, 0.3, 200))
    for sd in (10, 100):
        yield from sampling(f"degree 9 on 200 rows, prior sd {sd}", curve, repeats, 300, sd=sd)


def sampling(name, data, repeats, target, exact_target=None, sd=10):
    formula = f"y ~ {' + '.join(data.columns.drop('y'))}"
    priors = PRIORS | {"prior": br.Normal(sd=sd)}
    model, peer = br.Model(formula, **priors), bambi_script.declare(data, sd)
    fit = model.fit(data)
    bambi_script.sample(peer), model.sample(data, seed=0)  # The first of each is not counted.
    exact, ours, theirs, bambi = [], [], [], []
    for seed in range(repeats):
        exact.append(timed(lambda: br.Model(formula, **priors).fit(data).summary())[0])
        seconds, draws = timed(partial(model.sample, data, seed=seed))
        ours.append(1e3 * seconds / least_ess(draws))
        seconds, tree = timed(partial(bambi_script.sample, peer, seed))
        table = bambi_script.summarise(tree)
        bambi.append(seconds)
        theirs.append(1e3 * seconds / table["ess_bulk"].min())
        require_bambi_agrees(fit.summary(), table)
        if br.verify(fit, draws).status != "agree":
            raise SystemExit("The draws do not agree with the exact posterior.")
    if exact_target:
        yield Ratio(
            f"Exact fit and summary by formula, {name}", "Bambi", exact, bambi, exact_target
        )
    yield Ratio(f"1,000 effective draws, {name}", "Bambi, fitted again", ours, theirs, target)


def random_slopes(repeats):
    """Each side has its default priors, and the slowest of its unknowns sets its cost."""
    data, formula = pd.read_csv(SLEEPSTUDY), "Reaction ~ Days + (Days | Subject)"
    model, peer = br.Model(formula), bmb.Model(formula, data, categorical="Subject")
    fit = model.fit(data)
    bambi_script.sample(peer), model.sample(data, seed=0)  # The first of each is not counted.
    ours, theirs = [], []
    for seed in range(repeats):
        seconds, draws = timed(partial(model.sample, data, seed=seed))
        ours.append(1e3 * seconds / least_ess(draws))
        seconds, tree = timed(partial(bambi_script.sample, peer, seed))
        table = bambi_script.summarise(tree)
        theirs.append(1e3 * seconds / table["ess_bulk"].min())
        # Bambi leaves a subject's intercept and slope uncorrelated, so its answer differs a little.
        shared = fit.summary().loc[["Intercept", "Days", "sigma"]]
        require_close(shared["mean"], table["mean"][shared.index], shared["sd"] / 2, "the means")
        if br.verify(fit, draws).status != "agree":
            raise SystemExit("The draws do not agree with the exact posterior.")
    yield Ratio("1,000 effective draws, sleepstudy slopes", "Bambi, fitted again", ours, theirs, 3)


def sampling_at_scale(repeats):
    model = br.Model("y ~ .", **PRIORS)
    model.sample(correlated(1_000), seed=0)
    many, few = (
        [
            posterior_of(model.sample(data, seed=seed)).sampler_settings["seconds"]
            for seed in range(2 * repeats)
        ]
        for data in (correlated(1_000_000), correlated(1_000))
    )
    yield Ratio("Sampling 1,000,000 summarised rows", "itself at 1,000", many, few, 1 / 1.5)


def learned_scales(repeats):
    data = pd.read_csv(ROOT / "models/data/mcycle.csv")

    def with_bambi():
        term = "hsgp(times, m=20, c=1.5)"
        size = bmb.Prior("Exponential", lam=1 / (2.5 * data["accel"].std()))
        priors = {term: {"sigma": size, "ell": bmb.Prior("LogNormal", mu=2, sigma=0.5)}}
        model = bmb.Model(f"accel ~ {term}", data, priors=priors)
        model.set_alias({term: "curve"})  # nutpie reads the commas in a name as dimensions.
        return bambi_script.sample(model)

    with_bambi()
    (smooth, search, theirs), (summary, ranking, tree) = race(
        repeats,
        lambda: br.Model("accel ~ smooth(times)").fit(data).summary(),
        lambda: br.select("accel ~ times", data),
        with_bambi,
    )
    sigma = summary.loc["sigma"]
    require_close(sigma["mean"], float(tree.posterior["sigma"].mean()), sigma["sd"] / 2, "σ")
    yield Ratio("`smooth` on mcycle", "Bambi, `hsgp` of 20", smooth, theirs, 50)
    yield Ratio(f"`select` among {len(ranking.table)} bases", "that one fit", search, theirs, 1)


def whole_processes(repeats):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        correlated().to_csv(folder / "table.csv", index=False)
        (folder / "model.toml").write_text(
            'formula = "y ~ ."\ndata = "table.csv"\n'
            'prior = { kind = "normal", sd = 10 }\nnoise = { kind = "half_normal", scale = 5 }\n'
        )
        verify = BAYESREG, "verify", folder / "model.toml", "--seed", 1
        report = BAYESREG, "report", MCYCLE, "--out", folder / "report.html"
        script = sys.executable, bambi_script.__file__, folder / "table.csv"
        contestants = [
            lambda command=command: process(*command) for command in (verify, report, script)
        ]
        race(1, *contestants)  # Warms the caches on disk.
        (verifying, reporting, theirs), (*_, printed) = race(repeats, *contestants)
        means = pd.Series(json.loads(printed.splitlines()[-1]))
        summary = br.Model("y ~ .", **PRIORS).fit(folder / "table.csv").summary()
        require_close(summary["mean"], means[summary.index], 0.2 * summary["sd"], "Bambi's means")
        yield Ratio("`bayesreg verify`, 20,000 × 20", "a Bambi script", verifying, theirs, 6)
        yield Ratio("`bayesreg report` on mcycle", "that script", reporting, theirs, 1)

        cold = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={folder / 'cache'}"}
        seconds = timed(lambda: process(*report, env=cold))[0]
        yield Ratio("The same with nothing compiled yet", "that script", [seconds], theirs[:1], 0)


def starting_up(repeats):
    compileall.compile_dir(ROOT / "bayesreg", quiet=1)  # As installing it does.
    (ours, imports), _ = race(
        3 * repeats,
        lambda: process(BAYESREG, "fit", MCYCLE),
        lambda: process(sys.executable, "-c", "import pandas, scipy.linalg, formulaic"),
    )
    yield Ratio("`bayesreg fit` on mcycle", "importing its libraries", ours, imports, 1 / 1.5)
