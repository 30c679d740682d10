from itertools import product

import mpmath
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso, Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import bayesreg as br


def problem(count=40, size=6, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, size)) + rng.normal(size=(count, 1))
    t = 5 + 2 * x[:, 0] - x[:, 1] + rng.normal(size=count)
    return np.column_stack([np.ones(count), x]), t


def powers(models):
    curve = pd.read_csv(models / "data/curve.csv")
    return curve["x"].to_numpy()[:, None] ** np.arange(10.0), curve["t"].to_numpy()


def assert_stationary(phi, t, fit):
    coef, half, q = fit.coef.to_numpy(), fit.strength / 2, fit.q
    gradient = phi.T @ (t - phi @ coef)
    slack = 1e-10 * np.abs(phi).T @ np.abs(t) + 1e-13 * np.abs(phi).T @ np.abs(phi) @ np.abs(coef)
    assert abs(gradient[0]) <= slack[0]
    for w, g, tolerance in zip(coef[1:], gradient[1:], slack[1:], strict=True):
        if abs(w) > 1e-250:
            assert abs(g - half * q * np.sign(w) * abs(w) ** (q - 1)) <= tolerance
        elif q >= 1:
            assert abs(g) <= half * q * 1e-250 ** (q - 1) + tolerance


@pytest.mark.parametrize("shape", [(40, 6), (8, 20)])
@pytest.mark.parametrize("strength", [0.5, 30])
def test_ridge_and_lasso_against_scikit_learn(shape, strength):
    phi, t = problem(*shape)
    weights = np.linspace(0.5, 2, len(t))
    lasso = Lasso(strength / 2 / weights.sum(), tol=1e-14, max_iter=10**6)
    for q, peer in ((2, Ridge(strength)), (1, lasso)):
        peer.fit(phi[:, 1:], t, sample_weight=weights)
        coef = br.penalized(phi, t, strength=strength, q=q, weights=weights).coef
        np.testing.assert_allclose(coef, [peer.intercept_, *peer.coef_], rtol=1e-7)


@pytest.mark.parametrize("q", [0.1, 0.5, 0.9, 1, 1.01, 1.5, 2, 3, 20])
def test_every_q_meets_its_optimality_conditions(models, q):
    phi, t = problem()
    repeated = np.column_stack([phi, phi[:, 1], phi[:, 1] - phi[:, 2], 0 * t, 0 * t + 3])
    cases = [(phi, t), (repeated, t), problem(8, 20), powers(models)]
    cases.append((phi * np.logspace(0, 12, 7) ** np.resize([1, -1], 7), t))
    for (phi, t), strength in product(cases, [1e-7, 0.01, 3, 1e4]):
        assert_stationary(phi, t, br.penalized(phi, t, strength=strength, q=q))


@pytest.mark.parametrize("strength", [1e-2, 1e-5, 1e-8, 1e-11])
def test_lasso_on_raw_powers_in_high_precision(models, strength):
    phi, t = powers(models)
    coef = br.penalized(phi, t, strength=strength, q=1, penalize_intercept=True).coef.to_numpy()
    with mpmath.workdps(60):
        active, target = mpmath.matrix(phi[:, coef != 0].tolist()), mpmath.matrix(t.tolist())
        pull = mpmath.matrix(np.sign(coef[coef != 0]).tolist()) * strength / 2
        exact = mpmath.lu_solve(active.T * active, active.T * target - pull)
        gradient = mpmath.matrix(phi.tolist()).T * (target - active * exact)
        assert all(abs(each) <= strength / 2 * (1 + 1e-12) for each in gradient)
    np.testing.assert_allclose(coef[coef != 0], np.array(list(exact), dtype=float), rtol=1e-7)


@pytest.mark.parametrize("q", [0.3, 0.7])
def test_below_one_the_minimum_is_local_and_said_to_be(q):
    phi, t = problem()
    fit = br.penalized(phi, t, strength=8, q=q)
    coef, nudges = fit.coef.to_numpy(), np.random.default_rng(0).normal(0, 1e-4, (500, 7))
    nudges[::2, coef == 0] = 0

    def objective(w):
        return np.sum((t - phi @ w) ** 2) + 8 * np.sum(np.abs(w[1:]) ** q)

    assert all(objective(coef + nudge) > objective(coef) for nudge in nudges)
    assert coef[:3].all()
    assert not coef[3:].all()
    assert fit.local
    assert "local minimum" in repr(fit)


@pytest.mark.parametrize("value", [0.5, 1.4, 1.6, -3])
def test_one_weight_gets_the_global_minimum(value):
    grid = np.linspace(-4, 4, 80_001)
    best = grid[np.argmin((grid - value) ** 2 + 2 * np.abs(grid) ** 0.5)]
    fit = br.penalized([[1.0]], [value], strength=2, q=0.5, penalize_intercept=True)
    assert fit.coef.iloc[0] == pytest.approx(best, abs=1e-4)


def test_ridge_is_the_posterior_mean_and_a_broad_prior_gives_least_squares(models):
    formula, data, noise = "t ~ polynomial(x, 9)", models / "data/curve.csv", br.Known(precision=11)
    ridge = br.penalized(formula, data, strength=5e-3 / 11, penalize_intercept=True)
    narrow, broad = (br.Normal(precision=alpha) for alpha in (5e-3, 1e-22))
    mean = br.Model(formula, prior=narrow, noise=noise).fit(data).mean
    np.testing.assert_allclose(ridge.coef, mean, rtol=1e-9)
    mean = br.Model(formula, prior=broad, noise=noise).fit(data).mean
    np.testing.assert_allclose(br.least_squares(formula, data).coef, mean, rtol=1e-6)


def test_the_intercept_is_free_unless_asked_for():
    table = {"x": 1e12 + np.array([-1, 0, 1]), "y": [1, 3, 5]}
    assert br.penalized("y ~ x", table, strength=2).coef["x"] == pytest.approx(1, rel=1e-13)
    assert br.penalized("y ~ 1", table, q=1).coef.tolist() == pytest.approx([3])
    shrunk = br.penalized("y ~ 1", table, strength=3, penalize_intercept=True)
    assert shrunk.coef.tolist() == pytest.approx([1.5])
    ones_last = br.penalized([[-1, 1], [0, 1], [1, 1]], table["y"], strength=2)
    assert ones_last.coef.tolist() == pytest.approx([1, 3])


@pytest.mark.parametrize("q", [0.5, 1, 1.5, 2])
def test_a_path_runs_from_nothing_to_least_squares(q):
    phi, t = problem()
    path = br.penalized(phi, t, strength=1, q=q).path()
    np.testing.assert_allclose(path.iloc[0, 1:], 0, atol=0.05 if q > 1 else 0)
    np.testing.assert_allclose(path.iloc[-1], br.least_squares(phi, t).coef, atol=0.01)
    for strength in path.index[::12]:
        alone = br.penalized(phi, t, strength=strength, q=q).coef
        np.testing.assert_allclose(path.loc[strength], alone, atol=1e-9)


def test_cross_validation_against_scikit_learn():
    phi, t = problem(43, 20)
    strengths = [0.01, 3, 1000]
    fit = br.penalized(phi, t, strength=strengths, folds=5, seed=7)
    split = PredefinedSplit(np.random.default_rng(7).permutation(43) % 5)
    held_out = [cross_val_predict(Ridge(s), phi[:, 1:], t, cv=split) for s in strengths]
    errors = np.mean((np.array(held_out) - t) ** 2, axis=1)
    np.testing.assert_allclose(fit.cross_validation["error"], errors, rtol=1e-10)
    assert fit.strength == strengths[np.argmin(errors)] == 3
    assert fit.coef.equals(br.penalized(phi, t, strength=3).coef)


def test_cross_validation_is_seeded_and_free_of_the_responses_units():
    phi, t = problem()
    first, again, other = (br.penalized(phi, t, q=1, folds=4, seed=seed) for seed in (1, 1, 2))
    assert first.cross_validation.equals(again.cross_validation)
    assert not first.cross_validation.equals(other.cross_validation)
    scaled = br.penalized(phi, 1e6 * t, q=1, folds=4, seed=1)
    np.testing.assert_allclose(scaled.coef, 1e6 * first.coef, rtol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strength": 0}, "use least_squares"),
        ({"strength": -1}, "greater than 0"),
        ({"strength": [1, np.nan]}, "finite number"),
        ({"strength": "large"}, "finite number"),
        ({"strength": []}, "list of numbers"),
        ({"q": 0}, "q must be greater"),
        ({"folds": 1}, "folds must be"),
        ({}, "two rows"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(br.BayesregError, match=message):
        br.penalized("y ~ x", {"x": [1], "y": [2]}, **options)
