"""Every call, argument and term that the page of translations offers can be used as it stands."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import bayesreg as br

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.errors.BayesregWarning")

PAGE = (Path(__file__).parents[1] / "docs/translation.md").read_text()
OURS = re.findall(r"^\| .*? \| (.*) \|$", PAGE.partition("## What bayesreg does not")[0], re.M)
SPANS = {span.replace("\\|", "|") for cell in OURS for span in re.findall(r"`(.*?)`", cell)}
CODE = sorted(span for span in SPANS if re.search(r"[(=]|\w\.\w", span))
RESPONSES = {"Binomial": "status", "Poisson": "k", "NegativeBinomial": "k", "Ordinal": "rating"}
RESPONSES |= {"Gamma": "time", "Weibull": "time", "Proportion": "share"}


@pytest.fixture(scope="module")
def names():
    rng, size = np.random.default_rng(0), 48
    x, row = rng.uniform(1, 11, size), np.arange(size)
    y = 0.3 * x - 1 + rng.normal(size=4)[row // 12] / 2 + rng.normal(size=size)
    share = 1 / (1 + np.exp(-y))
    d = pd.DataFrame({"x": x, "y": y, "z": rng.normal(size=size), "share": share, "n": 6})
    d = d.assign(g=np.repeat(list("pqrs"), 12), a=np.tile(list("uv"), 24), t=row % 12)
    d = d.assign(b=np.tile(list("cde"), 16), study=row, w=1 + row % 3, se=0.5, time=np.exp(y))
    d = d.assign(k=rng.binomial(6, share), status=rng.binomial(1, share), rating=(3 * share) // 1)
    model = br.Model("y ~ x * a + b + (1 | g)")
    return {
        "br": br,
        "d": d.assign(id=row // 3, visit=row % 3),
        "new": d[:2],
        "K": pd.DataFrame((1 + np.eye(4)) / 2, list("pqrs"), list("pqrs")),
        "model": model,
        "fit": model.fit(d),
        "other": br.Model("y ~ x").fit(d),
        "additive": br.Model("y ~ smooth(x)").fit(d),
        "meta": br.Model("y ~ 1 + (1 | study)", noise=br.Known(sd="se")).fit(d),
    }


@pytest.mark.parametrize("code", CODE)
def test_it_runs(code, names):
    if re.match(r"\w+\.", code):
        made = eval(code, names)
    elif re.match(r"\w+=", code):
        response = next(
            (RESPONSES[x] for x in re.findall(r"br\.(\w+)", code) if x in RESPONSES), "y"
        )
        made = eval(
            f"br.Model('{response} ~ x{' + (1 | g)' * ('Related' in code)}', {code})", names
        )
    else:
        made = br.Model(f"y ~ {code}")
    plt.close("all")
    if isinstance(made, br.Model):
        made = made.fit(names["d"]).summary()[["lower", "upper"]]
        assert np.isfinite(made.to_numpy()).all()
    assert made is not None


def test_an_ar_coefficient_is_for_the_spacing_of_the_times(names):
    model = br.Model("y ~ x", correlation=br.ARMA(1, time="t", by="g"))
    by_ones, by_twos = (model.fit(names["d"].assign(t=names["d"].t * step)) for step in (1, 2))
    pd.testing.assert_frame_equal(by_ones.summary(), by_twos.summary())
