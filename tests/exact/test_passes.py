"""Fits of very many rows, which are made in passes that hold none of them."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesreg as br
from bayesreg.errors import UnsettledIntegral
from bayesreg.results import fitting
from bayesreg.results.result import posterior_of
from bayesreg.specification.description import arguments_of

ROWS = 30_000
MODELS = {
    "binary": br.Model("hit ~ x + kind", likelihood=br.Binomial()),
    "counts": br.Model("events ~ smooth(x, 6) + offset(log(years))", likelihood=br.Poisson()),
}


def table(rows=ROWS):
    rng = np.random.default_rng(0)
    x, years = rng.uniform(-2, 2, rows), rng.integers(1, 4, rows)
    return pd.DataFrame(
        {
            "x": x + 2000,
            "years": years,
            "kind": rng.choice(list("abc"), rows),
            "hit": rng.random(rows) < special.expit(x - 1),
            "events": rng.poisson(years * np.exp(np.sin(x))),
        }
    )


@pytest.fixture
def small_memory(monkeypatch):
    monkeypatch.setattr(fitting, "MANY_ROWS", 5_000)
    monkeypatch.setattr(fitting, "MAX_HELD_ROWS", 20_000)


@pytest.mark.parametrize("name", MODELS)
def test_passes_give_the_posterior_of_the_rows_held(name, request, tmp_path):
    """Rounding x leaves few distinct rows, which counts= makes cheap to hold."""
    model, data = MODELS[name], table().round({"x": 1})
    held = br.Model(**arguments_of(model), counts="count").fit(data.value_counts().reset_index())
    request.getfixturevalue("small_memory")
    fit = model.fit(data.iloc[start : start + 4_400] for start in range(0, ROWS, 4_400))
    assert posterior_of(fit).kept_rows is None
    ours, theirs = (each.predict(data[:9]).filter(like="curve_") for each in (fit, held))
    errors = (ours - theirs).abs().div(theirs["curve_sd"], axis=0)
    error = np.hypot(fit.integration_error, held.integration_error)
    np.testing.assert_array_less(errors / [1, 2.7, 2.7], 4 * error)
    assert fit.log_evidence == pytest.approx(held.log_evidence, abs=0.05)

    fit.save(tmp_path / "many.fit")
    assert (tmp_path / "many.fit").stat().st_size < 30_000
    assert str(br.load(tmp_path / "many.fit")) == str(fit)


@pytest.mark.usefixtures("small_memory")
def test_a_level_with_few_events_makes_the_fit_hold_its_rows_or_refuse():
    data = table().assign(kind=lambda rows: rows["kind"].mask(rows.index < 4, "rare"))
    assert posterior_of(MODELS["binary"].fit(data[:6_000])).kept_rows
    with pytest.raises(UnsettledIntegral):
        MODELS["binary"].fit(data)


@pytest.mark.usefixtures("small_memory")
def test_what_needs_the_rows_is_refused():
    data = table()
    fit = MODELS["binary"].fit(data)
    for more in (lambda: fit.update(data[:5]), lambda: br.merge(fit, fit)):
        with pytest.raises(br.BayesregError, match="old and the new rows together"):
            more()
    with pytest.raises(br.BayesregError, match="may hold 20,000"):
        br.Model("hit ~ x + (1 | kind)", likelihood=br.Binomial()).fit(data)
