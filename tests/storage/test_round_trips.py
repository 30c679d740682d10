"""Every kind of model comes back from its file as it was."""

import json
import random
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass, replace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from saved_examples import table
from scipy.sparse import issparse

import bayesreg as br
from bayesreg.model import prepare
from bayesreg.posterior.draws import McmcPosterior
from bayesreg.posterior.fitted import ExactPosterior
from bayesreg.results.result import posterior_of
from bayesreg.tables.dataset import known_data

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")

PLAIN = [
    "x * site",
    "polynomial(x, 2) + z",
    "poly(x, 3) + C(herd, contr.poly)",
    "x + offset(2 * z)",
    "I(hour > '2024-03-02 09:00') + gaussian(hour, 2)",
    "spline(hour, 4, span=('2024-03-01', '2024-03-05'))",
    ". - day - hour - step - herd - n",
]
GROUPS = ["(1 | herd)", "(z | herd)", "(z || herd)", "(1 | site/herd)", "group(herd)", "1"]
SMOOTHS = [
    "smooth(z)",
    "smooth(exp(8 * z))",
    "smooth(z, 5) + smooth(z, 4, by=site)",
    "smooth(z, 4, by=herd, shared=True)",
    "smooth(z, 4, by=x)",
    "smooth(step, 5, period=12)",
    "smooth(x, z, n=3)",
    "1",
]
NOISES = [
    None,
    br.Known(sd=0.3),
    br.Varying("site"),
    br.Varying("spline(x, 3)", baseline=br.HalfCauchy(1)),
    br.ConstantPlusProportional("x", prior={"noise[proportion]": br.HalfNormal(1)}),
]
CORRELATIONS = [
    None,
    br.ARMA(1),
    br.ARMA(2, 1, time="hour", prior={"ma[1]": br.Beta(2, 3)}),
    br.ARMA(0, 1, by="site"),
    br.Decay("step", by="herd"),
    br.Decay("x", "z", kind="spherical", nugget=True),
    None,
]


def rows(start, stop):
    made = table(stop).assign(step=np.arange(stop), herd=np.arange(stop) // 9)
    made["hour"] = pd.date_range("2024-03-01", periods=stop, freq="h", tz="Asia/Tokyo")
    return made[start:]


def models(count):
    """Every choice occurs, in seeded company."""
    rng = random.Random(2)
    lists = PLAIN, GROUPS, SMOOTHS, NOISES, CORRELATIONS, [None, "n"]
    columns = [rng.sample((each * count)[:count], count) for each in lists]
    return [
        br.Model(f"y ~ {' + '.join(terms)}", noise=noise, correlation=correlation, weights=weights)
        for *terms, noise, correlation, weights in zip(*columns, strict=True)
    ]


def assert_equal(first, second):
    """Compare field by field, with none of storage's own knowledge of the records."""
    if is_dataclass(first):
        assert type(first) is type(second)
        for field in fields(first):
            assert_equal(getattr(first, field.name), getattr(second, field.name))
    elif isinstance(first, Mapping):
        assert first.keys() == second.keys()
        for key in first:
            assert_equal(first[key], second[key])
    elif isinstance(first, np.ndarray | pd.Index):
        np.testing.assert_array_equal(first, second)
    elif issparse(first):
        np.testing.assert_array_equal(first.toarray(), second.toarray())
    elif isinstance(first, Sequence) and not isinstance(first, str):
        for pair in zip(first, second, strict=True):
            assert_equal(*pair)
    else:
        assert first == second


def assert_same_fit(first, second, new):
    assert first.model == second.model
    assert posterior_of(first).batches == posterior_of(second).batches
    assert_equal(posterior_of(first).resolved, posterior_of(second).resolved)
    # Saving rotates the cells, which keeps their sums of products.
    assert posterior_of(first).row_summary.matches(posterior_of(second).row_summary)
    assert_equal(
        *(
            replace(posterior_of(fit).row_summary, cells=None, offsets=None)
            for fit in (first, second)
        )
    )
    assert_equal(posterior_of(first).design.layout, posterior_of(second).design.layout)
    assert_equal(
        *(known_data(posterior_of(fit).design, new, None, None).rows() for fit in (first, second))
    )


@pytest.fixture
def again(tmp_path):
    def again(result):
        result.save(tmp_path / "saved.fit")
        return br.load(tmp_path / "saved.fit")

    return again


@pytest.mark.parametrize("model", models(24), ids=lambda model: model.formula)
def test_a_fit_of_any_kind_comes_back_and_takes_in_new_levels(model, again, monkeypatch):
    # Equal records give equal posteriors, so the costly solving is left to the next test.
    monkeypatch.setattr(ExactPosterior, "solve", lambda _: None)
    monkeypatch.setattr("bayesreg.model.warn_of", lambda *_: None)
    first, later = rows(0, 45), rows(45, 60)
    later = later.assign(herd=4) if "C(herd" in model.formula else later
    plain_times = first.assign(hour=first["hour"].dt.tz_localize(None))
    fit = model.fit(first)
    loaded = again(fit)
    assert_same_fit(fit, loaded, plain_times)
    updated = loaded.update(later)
    assert posterior_of(updated).row_summary.matches(posterior_of(fit.update(later)).row_summary)
    assert_same_fit(updated, again(updated), later)


SOLVED = [
    br.Model("y ~ x + (x | herd)", prior={"(x | herd)": br.Correlated(sd=br.HalfNormal(1), eta=2)}),
    br.Model("y ~ smooth(x, 5) + offset(z)", noise=br.ConstantPlusProportional("x")),
    br.Model("y ~ x + site", correlation=br.ARMA(1, time="hour")),
]


@pytest.mark.parametrize("model", SOLVED, ids=lambda model: model.formula)
def test_fits_and_draws_of_the_new_kinds_give_the_same_answers(model, again):
    data, new = rows(0, 45), rows(43, 48)
    fit = model.fit(data)
    drawn = posterior_of(fit).sample(40, seed=0)
    unknowns = {name: x.reshape(2, 20, *x.shape[1:]) for name, x in drawn.items()}
    design, encoded, resolved = prepare(model, data)
    stats = {"diverging": np.zeros((2, 20), bool)}
    settings = {"seed": 1, "sampler": "nutpie", "identity_gap": 1e-12}
    draws = br.Draws(
        model, McmcPosterior(model, design, resolved, encoded, unknowns, stats, settings)
    )
    assert posterior_of(again(draws)).sampler_settings == settings
    for result in (fit, draws):
        loaded = again(result)
        assert_frame_equal(loaded.summary(), result.summary(), rtol=1e-10)
        assert_frame_equal(loaded.predict(new), result.predict(new), rtol=1e-10)


def test_many_levels_go_into_arrays(tmp_path, again):
    labels = [f"ç\n{k}" for k in range(3_000)]
    data = {"g": 2 * labels, "y": np.random.default_rng(0).normal(size=6_000)}
    fit = br.Model("y ~ (1 | g)", noise=br.Known(sd=1)).fit(data)
    assert posterior_of(again(fit)).design.layout.names == posterior_of(fit).design.layout.names
    text = zipfile.Path(tmp_path / "saved.fit", "bayesreg.json").read_text()
    assert len(json.dumps(json.loads(text))) < 5_000
