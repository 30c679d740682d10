"""Sampling, and the answers that draws give, against the exact engine."""

import os
import pickle
import signal
import sys
import time
import tracemalloc
from dataclasses import FrozenInstanceError
from threading import Timer
from types import SimpleNamespace

import numpy as np
import nutpie
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy import stats

import bayesreg as br
from bayesreg.common import progress
from bayesreg.errors import MixingWarning
from bayesreg.mcmc.coordinates import search
from bayesreg.results.result import posterior_of

LINE = {"x": [100, 101, 102, 103, 104], "y": [1, 2.2, 2.9, 4.1, 5]}
BRIEF = {"draws": 20, "tune": 20}
# A seed's draws differ between processors, and a few short chains may agree by chance.
UNMIXED = {"draws": 4, "tune": 2, "chains": 64}


def assert_matches(draws, fit):
    """No divergences, and the exact quartiles cut the draws as they should."""
    assert not posterior_of(draws).sampler_stats["diverging"].any()
    exact = fit.summary(0.5)
    w = posterior_of(draws).unknowns["w"]
    values = np.dstack(
        [w, *(posterior_of(draws).unknowns[name] for name in exact.index[w.shape[2] :])]
    )
    for end, level in (("lower", 0.25), ("upper", 0.75)):
        below = np.moveaxis(values < exact[end].to_numpy(), 2, 0).astype(float)
        error = np.sqrt(level * (1 - level) / array_stats.ess(below, method="mean"))
        assert error.max() < 0.02
        assert (np.abs(below.mean(axis=(1, 2)) - level) < 4.5 * error).all()


def hard_cases():
    rng = np.random.default_rng(0)
    x, g = rng.uniform(size=200), np.repeat(np.arange(8), 500)
    wave = {"x": x, "y": np.sin(6 * x) + rng.normal(0, 0.2, 200)}
    wide = rng.normal(size=(8, 15)), rng.normal(size=8)
    return {
        "raw polynomial": (br.Model("y ~ polynomial(x, 9)", prior=br.Flat()), wave),
        "overlapping": (br.Model("y ~ gaussian(x, 30, width=0.2)"), wave),
        "more columns than rows": (br.Model(prior=br.Normal(sd=1)), *wide),
        "heavy tails": (br.Model("y ~ x", prior=br.Flat(), noise=br.Flat()), LINE),
        "perfect fit": (br.Model("y ~ x"), {"x": x, "y": 2 * x + 1}),
        "no rows": (br.Model("y ~ x", prior=br.Normal(sd=2), noise=br.HalfNormal(1)), None),
        "large groups": (br.Model("y ~ group(g)"), {"g": g, "y": g + rng.normal(size=4000)}),
        "small groups": (br.Model("y ~ group(g)"), {"g": g[::250], "y": rng.normal(size=16)}),
    }


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
@pytest.mark.parametrize("case", hard_cases())
def test_hard_cases_need_no_tuning(case):
    model, *data = hard_cases()[case]
    assert_matches(model.sample(*data, seed=1, draws=1000, chains=2), model.fit(*data))


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
def test_filip(reference):
    model = br.Model("y ~ polynomial(x, 10)", prior=br.Flat(), noise=br.Jeffreys())
    data = reference / "nist/filip.csv"
    assert_matches(model.sample(data, seed=1, chains=2), model.fit(data))


def test_chains_start_at_both_modes():
    model = br.Model("y ~ 1", prior=br.Normal(sd=1), noise=br.HalfCauchy(1))
    y = 10 + 0.2 * np.linspace(-1, 1, 12)
    sigma = posterior_of(model.sample({"y": y}, seed=1, draws=50, tune=50)).unknowns["sigma"]
    assert (np.median(sigma, axis=1) > 1).sum() == 2


@pytest.fixture(scope="module")
def sleep(models):
    table = pd.read_csv(models / "data/sleepstudy.csv").assign(k=np.resize([1, 2, 4], 180))
    model = br.Model("Reaction ~ Days + group(Subject)", weights="k")
    return table, model.sample(table, seed=1), model.fit(table)


def test_the_defaults_give_two_thousand_effective_draws(sleep):
    _, draws, fit = sleep
    assert_matches(draws, fit)
    values = np.moveaxis(np.dstack(list(posterior_of(draws).unknowns.values())), 2, 0)
    assert array_stats.ess(values).min() > 2000
    assert array_stats.ess(values, method="tail", prob=(0.05, 0.95)).min() > 2000


def test_draws_answer_as_the_fit_does(sleep):
    table, draws, fit = sleep
    new = {
        "Days": [0, np.nan, 20, 3, 4, 5],
        "Subject": [308, 308, 309, 1, 1, 2],
        "k": [1, 2, 3] * 2,
    }
    ours, exact = draws.predict(new), fit.predict(new)
    assert ours["extrapolated"].equals(exact.pop("extrapolated"))
    for name in exact:
        sd = exact["curve_sd" if "curve" in name else "sd"]
        # A 2.5% quantile of 2,000 effective draws has a standard error of 0.06 sd.
        np.testing.assert_allclose(ours[name] / sd, exact[name] / sd, atol=0.24)
    for noise, sd in ((True, exact["sd"]), (False, exact["curve_sd"])):
        joint, expected = (r.predict_cov(new, noise=noise) / np.outer(sd, sd) for r in (draws, fit))
        np.testing.assert_allclose(joint, expected, atol=0.12)
    np.testing.assert_allclose(draws.r2(), fit.r2(), atol=0.3 * fit.r2()["sd"])
    psis, loo = draws.loo(), fit.loo(table)
    reliable = psis.pareto_k < 0.5
    (log_likelihood,) = draws.to_arviz()["log_likelihood"].data_vars.values()
    ratios = np.exp(-log_likelihood.to_numpy()).reshape(-1, len(reliable))
    errors = ratios.std(axis=0) / ratios.mean(axis=0) / np.sqrt(2_000)
    errors = np.hypot(errors, fit.integration_error / 10)
    np.testing.assert_array_less((abs(psis.pointwise - loo.pointwise) / errors)[reliable], 5)
    np.testing.assert_allclose(psis.pit, loo.pit, atol=0.02)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_reads_the_draws(sleep, tmp_path):
    import arviz

    table, draws, _ = sleep
    tree = draws.to_arviz(table)
    assert tree["posterior"]["w"].dims == ("chain", "draw", "term")
    np.testing.assert_allclose(tree["posterior"]["beta"], tree["posterior"]["sigma"] ** -2)
    assert {"prior", "prior_predictive", "log_prior", "sample_stats"} <= set(tree.children)
    # Ours differs for the few influential rows, whose level it integrates out.
    apart = arviz.loo(tree, reff=1.0, pointwise=True).elpd_i.to_numpy() - draws.loo().pointwise
    assert np.median(np.abs(apart)) < 1e-6
    tree.to_netcdf(tmp_path / "tree.nc")
    for other in (table[1:], table.assign(Reaction=table["Reaction"] + 1e-3)):
        with pytest.raises(br.BayesregError, match="not the rows that were fitted"):
            draws.loo(other)


def test_a_constant_log_likelihood_contributes_its_value():
    model = br.Model("y ~ 0 + x", prior=br.Normal(sd=1), noise=br.Known(sd=2))
    loo = model.sample({"x": [0, 1, 2], "y": [1, 2, 3]}, seed=1, draws=100).loo()
    assert loo.pointwise.iloc[0] == pytest.approx(stats.norm.logpdf(1, scale=2))
    assert np.isfinite(loo.elpd)


def test_a_long_seed_is_kept_whole():
    assert br.Model("y ~ x").sample(LINE, seed=2**63 + 1, **BRIEF).seed == 2**63 + 1


def test_a_recorded_seed_repeats_the_draws():
    model = br.Model("y ~ x")
    first = model.sample(LINE, **BRIEF)
    again, other = (model.sample(LINE, seed=first.seed + k, **BRIEF) for k in (0, 1))
    assert first.summary().equals(again.summary())
    assert not first.summary().equals(other.summary())
    assert len(np.unique(posterior_of(first).unknowns["sigma"][:, -1])) == 4


def test_draws_cannot_change():
    phi, t = np.vander(np.arange(6.0), 2), np.array([1.0, 3, 2, 5, 4, 7])
    draws = br.Model().sample(phi, t, seed=1, **BRIEF)
    before = draws.loo().elpd
    phi[:], t[:] = 0, 0
    assert draws.loo().elpd == before == pickle.loads(pickle.dumps(draws)).loo().elpd
    with pytest.raises(FrozenInstanceError):
        draws.model = None


def test_the_bar_is_for_terminals_alone(capfd, monkeypatch):
    model = br.Model("y ~ x")
    monkeypatch.setattr(progress, "PATIENCE", 0)
    model.sample(LINE, **BRIEF)
    assert capfd.readouterr() == ("", "")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    model.sample(LINE, progress=False, **BRIEF)
    assert "Sampling" not in capfd.readouterr().err
    model.sample(LINE, **BRIEF)
    out, err = capfd.readouterr()
    assert not out and "Sampling" in err and "Compiling" in err


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send itself Ctrl-C")
def test_ctrl_c_raises_and_stops_every_chain(monkeypatch, capfd):
    start, numbers = nutpie.sample, []

    def interrupt_once_all_run(model, **settings):
        numbers.append(model.logp_func[1].number)
        if len(numbers) == 4:
            Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        return start(model, **settings)

    monkeypatch.setattr(nutpie, "sample", interrupt_once_all_run)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            br.Model("y ~ x").sample(LINE, draws=1_000_000)
    finally:
        signal.signal(signal.SIGINT, before)
    done = np.ravel(numbers).tolist()
    time.sleep(0.1)
    assert done == np.ravel(numbers).tolist() and max(done) < 1_000_000
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 0}, "draws must be a whole number"),
        ({"tune": 1.5}, "tune must be a whole number"),
        ({"chains": "4"}, "chains must be a finite number"),
        ({"seed": -1}, "seed must be a whole number"),
        ({"sampler": "nutpy"}, "Did you mean 'nutpie'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(br.BayesregError, match=message):
        br.Model("y ~ x").sample(LINE, **options)


@pytest.mark.parametrize("overflow", [(-np.inf, np.zeros(2)), (0.0, np.array([0, np.nan]))])
def test_a_start_that_overflows_is_moved_towards_the_mode(overflow, monkeypatch):
    def density(x):
        return overflow if np.abs(x).max() > 0.5 else (0.0, -x)

    monkeypatch.setattr(search.Plan, "density", lambda _: density)
    plan = search.Plan(SimpleNamespace(origin=[0]), warp=None, modes=[np.zeros(1)])
    rng = np.random.default_rng(0)
    distances = [np.abs(plan.start(chain, rng)).max() for chain in range(20)]
    assert 0 < min(distances) < max(distances) <= 0.5


def test_chains_start_where_the_density_is_finite():
    """The groups fit these rows exactly, so σ is near zero. Rounding decides if starts overflow."""
    model = br.Model("y ~ x + (1 | g) + (1 | h)")
    rows = LINE | {"g": [0, 0, 1, 1, 2], "h": [0, 1, 0, 1, 0]}
    with pytest.warns(MixingWarning, match="different answers .* or use fit"):
        draws = model.sample(rows, seed=1, **UNMIXED)
    assert np.isfinite(draws.summary()["mean"]).all()


@pytest.mark.filterwarnings("error::bayesreg.errors.MixingWarning")
def test_the_advice_for_unmixed_chains_works():
    model = br.Model("y ~ x")
    with pytest.raises(MixingWarning, match="tune=2000 and draws=2000"):
        model.sample(LINE, seed=1, **UNMIXED)
    assert_matches(model.sample(LINE, draws=2000, tune=2000, seed=1), model.fit(LINE))


def test_a_groups_indicators_are_never_dense():
    rng, levels = np.random.default_rng(0), 4_000
    data = {"g": np.arange(3 * levels) % levels, "h": rng.integers(50, size=3 * levels)}
    data |= {name: rng.normal(size=3 * levels) for name in "xy"}
    model = br.Model("y ~ x + (1 | g) + (1 | h)")
    model.sample(LINE | {"g": [0, 0, 1, 1, 2], "h": [0, 1, 0, 1, 0]}, **BRIEF)  # Loads the code.
    tracemalloc.start()
    try:
        draws = model.sample(data, seed=1, draws=2, tune=2, chains=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * levels**2 / 2  # Half of one matrix of levels by levels.
    assert abs(posterior_of(draws).sampler_settings["identity_gap"]) < 1e-6


def test_more_draws_than_memory_holds_are_refused():
    with pytest.raises(br.BayesregError, match="fewer draws"):
        br.Model("y ~ polynomial(x, 9)").sample(LINE, draws=1_000_000, chains=64)


def test_an_improper_posterior_is_refused():
    with pytest.raises(br.BayesregError, match="improper"):
        br.Model("y ~ x + I(2 * x)", prior=br.Flat()).sample(LINE)
