import tomllib

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg.specification.description import parsed_formula
from bayesreg.tables.dataset import training_data


def example(models, name):
    stated = tomllib.loads((models / f"{name}.toml").read_text(encoding="utf-8"))
    rows = training_data(
        parsed_formula(br.Model(stated["formula"])), models / stated["data"]
    ).rows()
    return rows.phi, rows.less_offset


def trained(phi, t, steps, **options):
    rng, learner = np.random.default_rng(0), br.RobbinsMonro(phi.shape[1], **options)
    order = np.concatenate([rng.permutation(len(t)) for _ in range(steps // len(t))])
    learner.learn(phi[order], t[order])
    return learner


def test_steps_by_hand():
    plain, averaged = (br.RobbinsMonro(2, a=0.5, b=1, kappa=1, average=a) for a in (False, True))
    for learner in (plain, averaged):
        learner.learn([1, 2], 4)  # η = 1/4 and the error is 4, so w = (1, 2).
        learner.learn([1, 0], 7)  # η = 1/6 and the error is 6, so w = (2, 2).
    assert plain.coef.tolist() == pytest.approx([2, 2])
    assert averaged.coef.tolist() == pytest.approx([5 / 3, 2])
    assert plain.predict([1, 3]) == pytest.approx(8)


def test_steps_of_one_over_n_give_the_running_mean():
    t = np.random.default_rng(0).normal(size=100)
    learner = br.RobbinsMonro(1, a=1, b=0, kappa=1, average=False)
    learner.learn(np.ones((100, 1)), t)
    assert learner.coef.iloc[0] == pytest.approx(t.mean())


@pytest.mark.parametrize("name", ["line", "penguins"])
def test_the_default_schedule_reaches_the_weights_of_least_squares(models, name):
    phi, t = example(models, name)
    best = br.least_squares(phi, t)
    assert (abs(trained(phi, t, 30_000).coef - best.coef) < 0.1 * best.std_errors).all()


@pytest.mark.parametrize("name", ["nine_gaussians", "mcycle"])
def test_the_default_schedule_reaches_the_curve_on_overlapping_bases(models, name):
    phi, t = example(models, name)
    best = br.least_squares(phi, t)
    gap = trained(phi, t, 30_000).predict(phi) - best.predict(phi)
    curve_error = best.residual_sd * np.sqrt(best.rank / len(t))
    assert np.sqrt(np.mean(gap**2)) < 0.5 * curve_error


def test_the_default_is_free_of_units_and_origins(models):
    phi, t = example(models, "line")
    moved = phi * [3, 1e-6] + [0, 1]
    first, second = trained(phi, t, 200), trained(moved, 1e4 * t, 200)
    np.testing.assert_allclose(second.predict(moved), 1e4 * first.predict(phi), rtol=1e-6)


@pytest.mark.parametrize("intercept", [0, 1])
def test_sorted_rows_that_climb_the_tails_of_a_basis_stay_bounded(intercept):
    x = np.linspace(0, 1, 1000)
    phi = np.exp(-((x[:, None] - np.linspace(0, 1, 40)) ** 2) * 39**2 / 2)
    phi = np.column_stack([np.full(len(x), intercept), phi])
    learner = br.RobbinsMonro(41)
    for row, t in zip(phi, np.sin(6 * x), strict=True):
        assert abs(learner.predict(row)) < 3
        learner.learn(row, t)


def test_divergence_is_reported_and_the_estimate_stays_finite():
    learner = br.RobbinsMonro(2, a=1, b=0)
    with pytest.raises(br.BayesregError, match=r"diverge.*smaller a"):
        learner.learn(np.tile([1, 10], (500, 1)), np.ones(500))
    assert learner.rows_used == 1
    assert np.isfinite(learner.coef).all()


def test_a_missing_value_is_dropped_and_an_infinity_refused():
    learner = br.RobbinsMonro(["a", "b"])
    learner.learn([1, 2], 3)
    before = learner.coef
    learner.learn([1, np.nan], 3)
    learner.learn([1, 2], None)
    with pytest.raises(br.BayesregError, match="infinite"):
        learner.learn([[1, 5], [1, np.inf]], [1, 1])
    assert (learner.rows_used, learner.rows_dropped) == (1, 2)
    assert learner.coef.equals(before)
    predicted = learner.predict(pd.DataFrame({"b": [2, np.nan], "a": [1, 1]}))
    np.testing.assert_allclose(predicted, [3, np.nan])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kappa": 0}, "do not tend to zero"),
        ({"kappa": 0.5}, "squares"),
        ({"kappa": 1.01}, "stop short"),
        ({"a": 0}, "greater than 0"),
        ({"b": -1}, "at least 0"),
    ],
)
def test_a_schedule_that_breaks_the_conditions_is_refused(options, message):
    with pytest.raises(br.BayesregError, match=message):
        br.RobbinsMonro(2, **options)
