import importlib
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import bayesreg as br
from bayesreg.sklearn import BayesianRegressor

RNG = np.random.default_rng(1)
X = RNG.normal(loc=5, size=(40, 3))
Y = 2 + X @ [1, -2, 0] + RNG.normal(size=40)
REPEATS = RNG.integers(0, 4, size=40)


def predicted(regressor):
    return np.array(regressor.predict(X[:5] + 1, return_std=True))


@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_accepts_it():
    results = check_estimator(BayesianRegressor())
    assert sum(result["status"] == "passed" for result in results) > 50
    check_dataframe_column_names_consistency("BayesianRegressor", BayesianRegressor())


def test_known_noise_gives_ridge_and_the_textbook_variance():
    prior, noise = br.Normal(precision=3), br.Known(precision=2)
    regressor = BayesianRegressor(prior=prior, noise=noise, fit_intercept=False).fit(X, Y)
    assert_allclose(regressor.coef_, Ridge(3 / 2, fit_intercept=False).fit(X, Y).coef_)
    assert regressor.intercept_ == 0
    variance = 1 / 2 + np.diag(X @ np.linalg.inv(3 * np.eye(3) + 2 * X.T @ X) @ X.T)
    assert_allclose(regressor.predict(X, return_std=True), [regressor.predict(X), variance**0.5])


@pytest.mark.parametrize(
    "prior", [None, {"b": br.Normal(sd=0.1)}, br.Normal(precision=br.GammaPrecision(1, 1))]
)
def test_it_is_the_model_of_the_same_formula(prior):
    frame = pd.DataFrame(X, columns=list("abc"))
    regressor = BayesianRegressor(prior=prior).fit(frame, Y)
    fit = br.Model("y ~ a + b + c", prior=prior).fit(frame.assign(y=Y))
    assert_allclose([regressor.intercept_, *regressor.coef_], fit.mean)
    assert_allclose(regressor.predict(frame, return_std=True), fit.predict(frame)[["mean", "sd"]].T)


def test_weights_count_repeats_and_batches_add_up():
    repeated = BayesianRegressor().fit(X.repeat(REPEATS, axis=0), Y.repeat(REPEATS))
    weighted, streamed = BayesianRegressor().fit(X, Y, REPEATS), BayesianRegressor()
    streamed.partial_fit(X[:2], Y[:2], [0, 0])
    for rows in np.split(np.arange(40), [1, 2, 17]):
        streamed.partial_fit(X[rows], Y[rows], REPEATS[rows])
    for regressor in (weighted, streamed):
        assert_allclose(predicted(regressor), predicted(repeated), rtol=1e-9)
        assert_allclose(regressor.posterior_.log_evidence, repeated.posterior_.log_evidence)


def test_a_bad_batch_loses_nothing_and_a_flat_prior_waits_for_rows():
    regressor = BayesianRegressor(prior=br.Flat()).partial_fit(X[:1], Y[:1])
    with pytest.raises(ValueError, match="negative"):
        regressor.partial_fit(X[:2], Y[:2], [1, -1])
    regressor.partial_fit(X[1:], Y[1:])
    assert_allclose(regressor.coef_, np.linalg.lstsq(np.c_[np.ones(40), X], Y)[0][1:])
    with pytest.raises(br.BayesregError, match="improper"):
        regressor.fit(X[:1], Y[:1])
    with pytest.raises(br.BayesregError, match="no exact posterior"):
        BayesianRegressor(prior=br.Laplace()).fit(X, Y)


def test_any_feature_name_will_do():
    frame = pd.DataFrame(X, columns=["sigma", "Intercept", "c"])
    assert_allclose(BayesianRegressor().fit(frame, Y).coef_, BayesianRegressor().fit(X, Y).coef_)


def test_a_grid_search_over_a_pipeline_finds_the_degree_and_the_prior():
    x = np.linspace(-2, 2, 30)[:, None]
    y = 3 * x[:, 0] ** 2 + np.random.default_rng(2).normal(scale=0.1, size=30)
    pipeline = make_pipeline(PolynomialFeatures(include_bias=False), BayesianRegressor())
    priors = [br.Normal(sd=1e-3), br.Normal(sd=10)]
    grid = {"polynomialfeatures__degree": [1, 2], "bayesianregressor__prior": priors}
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(x, y)
    assert list(search.best_params_.values()) == [priors[1], 2]
    assert_allclose(search.best_estimator_.predict([[1]], return_std=True), [[3], [0.1]], atol=0.06)


def test_without_scikit_learn_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    monkeypatch.delitem(sys.modules, "bayesreg.sklearn")
    with pytest.raises(ImportError, match=r"bayesreg\[sklearn\]"):
        importlib.import_module("bayesreg.sklearn")
