"""Updating, merging, forgetting and the per-row loop."""

import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import bayesreg as br

RNG = np.random.default_rng(11)
DATA = pd.DataFrame(
    {"x": RNG.random(40), "g": RNG.choice(list("abc"), 40), "n": RNG.uniform(1, 3, 40)}
)
DATA["y"] = 100 + np.sin(5 * DATA.x) + (DATA.g == "b") + RNG.normal(0, 0.2, 40)
FORMULA = "y ~ gaussian(x, 3, span=(0, 1)) + C(g, levels=['a', 'b', 'c'])"
MODELS = [
    br.Model(FORMULA),
    br.Model(FORMULA, prior=br.Normal(sd=100), noise=br.Known(sd=0.2), weights="n"),
    br.Model(FORMULA, prior=br.ScaledNormal(sd=500), noise=br.GammaPrecision(2, 1)),
]
pytestmark = pytest.mark.filterwarnings("ignore:.*collinear")


def assert_same(fit, expected):
    first, second = fit.summary(), expected.summary()
    assert first.index.equals(second.index)
    assert_allclose((first - second).div(second["sd"], axis=0), 0, atol=1e-9)
    assert fit.log_evidence == pytest.approx(expected.log_evidence, rel=0, abs=1e-8)
    assert (fit.rows_used, fit.rows_dropped) == (expected.rows_used, expected.rows_dropped)


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.sampled_from(MODELS), st.permutations(range(40)), st.sets(st.integers(1, 39), max_size=6))
def test_any_split_and_order_equals_the_batch(model, order, cuts):
    parts = [DATA.iloc[order[a:b]] for a, b in pairwise([0, *sorted(cuts), 40])]
    fit = model.fit(parts[0])
    for part in parts[1:]:
        fit = fit.update(part)
    batch = model.fit(DATA)
    assert_same(fit, batch)
    assert_same(br.merge(*map(model.fit, parts)), batch)


def test_row_by_row_from_the_prior():
    model = br.Model("y ~ x * g", prior=br.Normal(sd=100), noise=br.HalfCauchy(1))
    fit, data = model.fit(), DATA.sort_values("g")
    for row in data.to_dict("records"):
        fit = fit.update(row)
    assert_same(fit, model.fit(data))
    assert not fit.predict(data)["extrapolated"].any()


def test_a_late_level_gains_its_column_and_the_baseline_stays():
    early, late = DATA[DATA.g != "a"], DATA[DATA.g == "a"]
    model = br.Model("y ~ x * g")
    updated = model.fit(early).update(late)
    expected = br.Model("y ~ x * C(g, contr.treatment('b'))").fit(DATA)
    assert list(updated.mean.index[2:4]) == ["g[T.a]", "g[T.c]"]
    assert_allclose(updated.summary(), expected.summary(), rtol=1e-9)
    halves = [DATA[DATA.g != "c"], DATA[DATA.g != "b"]]
    assert_same(br.merge(*map(model.fit, halves)), model.fit(pd.concat(halves)))


@pytest.mark.parametrize(
    ("formulas", "remedy"),
    [
        (["y ~ gaussian(x, 3)"] * 2, r"span=\(low, high\)"),
        (["y ~ center(x)"] * 2, "center="),
        (["y ~ g"] * 2, r"'a' and 'b'.*C\(g, levels="),
        (["y ~ x", "y ~ n"], "formula is"),
    ],
)
def test_fits_that_mean_different_things_do_not_merge(formulas, remedy):
    first, second = br.Model(formulas[0]).fit(DATA), br.Model(formulas[1]).fit(DATA[DATA.g != "a"])
    with pytest.raises(br.BayesregError, match=remedy):
        br.merge(first, second)


def test_a_bad_row_leaves_the_fit_unharmed():
    fit = MODELS[0].fit(DATA)
    updated = fit.update({"x": 0.5, "g": "a", "y": np.nan})
    assert (updated.rows_used, updated.rows_dropped) == (40, 1)
    assert_allclose(updated.summary(), fit.summary(), rtol=1e-14)
    with pytest.raises(br.BayesregError, match="infinite"):
        fit.update({"x": 0.5, "g": "a", "y": np.inf})
    assert_same(pickle.loads(pickle.dumps(fit)), MODELS[0].fit(DATA))


def test_forgetting_discounts_the_likelihood_and_never_the_prior():
    phi, t = np.column_stack([np.ones(40), DATA.x]), DATA.y.to_numpy() - 100
    model = br.Model(prior=br.ScaledNormal(sd=2), noise=br.GammaPrecision(3, 2))
    shares = 0.9 ** np.arange(39, -1, -1)
    precision = np.eye(2) / 4 + phi.T * shares @ phi
    mean = np.linalg.solve(precision, phi.T @ (shares * t))
    shape, rate = 3 + shares.sum() / 2, 2 + (shares @ t**2 - mean @ precision @ mean) / 2
    stepwise = model.fit(phi[:7], t[:7], forget=0.9)
    for row, target in zip(phi[7:], t[7:], strict=True):
        stepwise = stepwise.update(row, target)
    for fit in (model.fit(phi, t, forget=0.9), stepwise):
        assert_allclose(fit.mean, mean)
        assert_allclose(fit.cov, np.linalg.inv(precision) * rate / (shape - 1))
    for refused in (lambda: fit.log_evidence, lambda: fit.loo(phi, t), lambda: br.merge(fit, fit)):
        with pytest.raises(br.BayesregError, match="forget="):
            refused()


@pytest.mark.parametrize(
    ("prior", "noise"),
    [
        (br.Normal([1, 2], cov=[[4, 1], [1, 3]]), br.Known(sd=0.3)),
        (br.ScaledNormal(sd=3), br.Known(precision=9)),
        (br.ScaledNormal(1, precision=[0.1, 0.5]), br.GammaPrecision(2, 0.5)),
    ],
)
def test_the_live_loop_equals_the_batch(prior, noise):
    phi, t = np.column_stack([np.ones(40), DATA.x]), DATA.y.to_numpy() - 100
    online, fit = (
        br.Online(2, prior=prior, noise=noise),
        br.Model(prior=prior, noise=noise).fit(phi, t),
    )
    for row, target in zip(phi, t, strict=True):
        online.predict(row)
        online.learn(row, target)
    assert np.isnan([online.learn([1, np.nan], 1), online.learn([1, 1], np.nan)]).all()
    with pytest.raises(br.BayesregError, match="infinite"):
        online.learn([1, np.inf], 1)
    assert (online.rows_used, online.rows_dropped) == (40, 2)
    assert online.log_score == pytest.approx(fit.log_evidence)
    assert_allclose(online.coef, fit.mean)
    assert_allclose(online.cov, fit.cov)
    assert_allclose(online.predict([1, 2]), fit.predict([[1, 2]]).loc[0, ["mean", "sd"]].tolist())


def test_the_live_loop_needs_conjugate_priors():
    with pytest.raises(br.BayesregError, match=r"conjugate.*Fit\.update"):
        br.Online(2, prior=br.Normal(sd=1), noise=br.GammaPrecision(1, 1))


@pytest.mark.parametrize("columns", [["y", "n"], ["y", "x"], ["y", "n", "x"]])
def test_a_dot_must_stand_for_the_same_columns_in_merged_fits(columns):
    model = br.Model("y ~ .")
    with pytest.raises(br.BayesregError, match="different terms"):
        br.merge(model.fit(DATA[["y", "x", "n"]]), model.fit(DATA[columns]))


def test_a_prior_alone_cannot_predict_labels_that_it_was_not_told_of():
    prior = br.Model("y ~ g", prior=br.Normal(sd=1), noise=br.Known(sd=1)).fit()
    with pytest.raises(br.BayesregError, match=r"C\(g, levels="):
        prior.predict(DATA)


def test_one_labelled_row_of_a_matrix_is_read_by_its_names():
    table = DATA[["x", "n"]]
    fit, row = br.Model().fit(table[1:], DATA.y[1:]), table.iloc[0][["n", "x"]]
    assert_allclose(fit.predict(row)["mean"], table.iloc[0] @ fit.mean)
    assert_allclose(fit.update(row, DATA.y[0]).mean, br.Model().fit(table, DATA.y).mean)


def test_weights_out_of_step_with_the_response_are_refused():
    with pytest.raises(br.BayesregError, match="different orders"):
        br.Model().fit(DATA[["x"]].to_numpy(), DATA.y, weights=DATA.n[::-1])


@pytest.mark.parametrize("target", ["a", [1, 2]])
def test_online_refuses_a_target_that_is_no_number(target):
    online = br.Online(1, prior=br.Normal(sd=1), noise=br.Known(sd=1))
    with pytest.raises(br.BayesregError, match="one number"):
        online.learn([1], target)


def test_functions_of_one_name_must_also_do_the_same():
    def fit(function):
        return br.Model("y ~ f(x)", functions={"f": function}).fit(DATA)

    assert br.merge(fit(lambda x: x**2), fit(lambda x: x**2), allow_repeats=True).rows_used == 80
    for first, second in ((np.sin, np.cos), (lambda x: x**2, lambda x: x**3)):
        with pytest.raises(br.BayesregError, match="functions are not the same"):
            br.merge(fit(first), fit(second))


def test_numbered_columns_are_read_by_their_numbers():
    phi = pd.DataFrame(DATA[["x", "n"]].to_numpy())
    fit = br.Model().fit(phi, DATA.y)
    assert_allclose(fit.predict(phi[[1, 0]])["mean"], phi @ fit.mean.to_numpy())


def test_a_respelled_level_is_refused():
    with pytest.raises(br.BayesregError, match="new level 'A' beside the fit's 'a'"):
        br.Model("y ~ g").fit(DATA).update({"g": "A", "y": 100})
