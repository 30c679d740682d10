"""Groups, smooths, noise and row weights together: saved, updated, verified and reported."""

import random

import numpy as np
import pandas as pd
import pytest

import bayesreg as br

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")

GROUPS = ["1", "(1 | herd)", "(x | herd)", "(1 | farm/herd)", "(x || herd)", "(1 | herd) + (1 | t)"]
SMOOTHS = [
    "1",
    "smooth(z, 5, span=(0, 1))",
    "smooth(z, 4, by=site, span=(0, 1))",
    "smooth(z, 4, period=1)",
    "smooth(z, 4, by=farm, shared=True, span=(0, 1))",
    "offset(z)",
]
NOISES = [
    {},
    {"noise": br.Varying("site")},
    {"noise": br.ConstantPlusProportional("x")},
    {"correlation": br.ARMA(1, time="t", by="herd")},
    {"correlation": br.Decay("t", by="herd", nugget=True), "noise": br.Varying("x")},
    {"correlation": br.ARMA(0, 1)},
]


def models(count, seed):
    """Each choice occurs equally often, in seeded company."""
    rng = random.Random(seed)
    choices = GROUPS, SMOOTHS, NOISES, [None, "n"]
    columns = [rng.sample((each * count)[:count], count) for each in choices]
    return [
        br.Model(f"y ~ x + site + {group} + {smooth}", weights=weights, **noise)
        for group, smooth, noise, weights in zip(*columns, strict=True)
    ]


@pytest.fixture(scope="module")
def rows():
    return herds()


def herds():
    """Twelve herds on four farms, each seen ten times."""
    rng = np.random.default_rng(0)
    herd, t = np.divmod(np.arange(120), 10)
    x, z, n = rng.uniform(0.2, 2, 120), rng.uniform(size=120), rng.integers(1, 4, 120)
    site = np.tile(["a", "b"], 60)
    effects = rng.normal(size=12)[herd] + 0.5 * rng.normal(size=12)[herd] * x
    y = x + (site == "b") + np.sin(2 * np.pi * z) + effects + rng.normal(0, 0.5 / np.sqrt(n))
    columns = {"y": y, "x": x, "z": z, "n": n, "t": t, "site": site}
    return pd.DataFrame(columns | {"herd": herd, "farm": herd // 3})


def assert_close(found, expected, tolerance):
    gaps = (found[["mean", "sd"]] - expected[["mean", "sd"]]).abs().div(expected["sd"], axis=0)
    assert (gaps < tolerance).all(axis=None), gaps.max()


@pytest.mark.parametrize("model", models(6, seed=1), ids=repr)
def test_a_saved_and_updated_fit_is_the_fit_to_all_the_rows(model, rows, tmp_path):
    """The later rows continue one herd's series, and bring new herds and a new farm."""
    model.fit(rows[:85]).save(tmp_path / "early.fit")
    br.load(tmp_path / "early.fit").update(rows[85:]).save(tmp_path / "all.fit")
    updated, whole = br.load(tmp_path / "all.fit"), model.fit(rows)
    tolerance = 1e-3 + 4 * (updated.integration_error + whole.integration_error)
    new = rows[-12:].assign(t=lambda later: later["t"] + 10)
    assert_close(updated.predict(new, None), whole.predict(new, None), tolerance)
    # A smooth's columns are centred on the first rows, which moves the other coefficients.
    shared = [name for name in whole.summary().index if name.startswith(("sigma", "cor", "ar["))]
    assert_close(updated.summary().loc[shared], whole.summary().loc[shared], tolerance)


@pytest.mark.parametrize("model", models(6, seed=2)[1::3], ids=repr)
def test_the_report_is_written_and_the_sampler_agrees(model, rows, tmp_path):
    report = br.report(model, rows, tmp_path / "report.html", progress=False)
    assert report.status == "agree", report.message
    assert "What did we learn?" in (tmp_path / "report.html").read_text()
