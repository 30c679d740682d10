"""Calibration passes correct engines, and fails planted errors."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesreg as br
from bayesreg import calibration
from bayesreg.specification.simulate import prior_draws

DATA = {"x": np.linspace(1, 3, 8), "y": np.sin(np.arange(8))}
MODEL = br.Model("y ~ x", prior=br.Normal(sd=2), noise=br.Known(sd=0.5))


def test_the_exact_engine_passes():
    result = br.calibrate(br.Model("y ~ x"), DATA, simulations=100, seed=1)
    assert result.passed and result.engine == "exact"
    assert list(result.table.index) == ["Intercept", "x", "sigma", "(log-likelihood)"]
    np.testing.assert_allclose(result.table["coverage_90"], 0.9, atol=4 * np.sqrt(0.09 / 100))
    assert "came from the data" in repr(result)


def test_the_sampler_passes():
    result = br.calibrate(br.Model("y ~ x", prior=br.Laplace()), DATA, simulations=12, seed=1)
    assert result.passed and result.engine == "mcmc"


@pytest.mark.parametrize("engine", ["exact", "mcmc"])
def test_a_row_with_counts_gets_that_many_responses(engine):
    """With one response for all of them, the posterior would be far too narrow."""
    model = br.Model("y ~ x", likelihood=br.Binomial(), counts="n")
    data = DATA | {"y": DATA["y"] > 0, "n": [20] * 8}
    assert br.calibrate(model, data, engine=engine, simulations=20, seed=1).passed


def test_censored_rows_are_censored_again_only_where_the_new_value_is_hidden():
    model = replace(MODEL, censoring=br.Censored(left=0))
    data = DATA | {"y": np.maximum(DATA["y"], 0)}
    assert br.calibrate(model, data, simulations=100, seed=1).passed


def test_a_recorded_seed_repeats_the_ranks():
    first = br.calibrate(MODEL, DATA, simulations=10)
    assert first.ranks.equals(br.calibrate(MODEL, DATA, simulations=10, seed=first.seed).ranks)
    assert "came from the data" not in repr(first)


def shifted(w, resolved, rng):
    return w + 0.5 * w.std(axis=0)


def narrowed(w, resolved, rng):
    return w.mean(axis=0) + 0.7 * (w - w.mean(axis=0))


def untied(w, resolved, rng):
    return rng.permuted(w, axis=0)


def blind(w, resolved, rng):
    return prior_draws(resolved, len(w), rng)["w"]


@pytest.mark.parametrize(
    ("error", "quantity", "fault"),
    [
        (shifted, "x", "too high"),
        (narrowed, "x", "too narrow"),
        (untied, "(log-likelihood)", "too low"),
        (blind, "(log-likelihood)", "too low"),
    ],
)
def test_planted_errors_fail(error, quantity, fault, monkeypatch):
    correct = calibration._fitted

    def planted(resolved, rows, rng):
        return {"w": error(correct(resolved, rows, rng)["w"], resolved, rng)}

    monkeypatch.setattr(calibration, "_fitted", planted)
    result = br.calibrate(MODEL, DATA, seed=1)
    assert not result.passed and "failed" in result.message
    assert result.table.loc[quantity, "fault"] == fault


def test_ranks_with_the_right_centre_and_spread_but_two_clumps_are_misshapen():
    scores = np.resize([-1.0, 1.0], 200) + np.random.default_rng(0).normal(0, 0.05, 200)
    table = br.Calibration(pd.DataFrame({"x": stats.norm.cdf(scores)}), "exact", 0, False).table
    assert table.loc["x", "fault"] == "misshapen"


def test_uniform_ranks_fail_no_more_often_than_stated():
    ranks = pd.DataFrame(np.random.default_rng(0).random((20, 4000)))
    p_values = br.Calibration(ranks, "exact", 0, False).table["p_value"]
    assert 0.02 < (p_values < 0.05).mean() < 0.05 + 3 * np.sqrt(0.05 / 4000)


def test_the_plot_shows_the_worst_and_keeps_names_as_text():
    from matplotlib import pyplot

    ranks = pd.DataFrame(np.random.default_rng(0).random((200, 30))).add_prefix("w")
    result = br.Calibration(ranks, "exact", 0, False)
    result = replace(result, ranks=ranks.assign(**{r"$\x<b>$": ranks["w0"] ** 3}))
    figure = result.plot()
    figure.canvas.draw()
    assert len(figure.axes) == 12 and figure.axes[-1].get_title().startswith(r"$\x<b>$: ")
    assert "<b>" not in result._repr_html_()
    pyplot.close(figure)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (br.Model("y ~ x", prior=br.Flat()), {}, "improper"),
        (br.Model("y ~ x", noise=br.GammaPrecision(0.001, 0.001)), {}, "so vague"),
        (br.Model("y ~ x", prior=br.Laplace()), {"engine": "exact"}, "no exact posterior"),
        (MODEL, {"engine": "nuts"}, "'exact' or 'mcmc'"),
        (MODEL, {"simulations": 3}, "simulations must be"),
        ("y ~ x", {}, "must be a Model"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(br.BayesregError, match=message):
        br.calibrate(model, DATA, seed=1, **options)
