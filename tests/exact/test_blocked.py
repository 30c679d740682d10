"""The blocked solver at single values of θ, against the dense N × N covariance."""

from dataclasses import replace

import dense_reference as dense
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.sparse import csr_array

import bayesreg as br
from bayesreg.exact.solution import solve
from bayesreg.exact.solvers import levels, tiers
from bayesreg.exact.solvers.blocked import BlockedSolver, StandIns
from bayesreg.exact.summary.cells import Cells
from bayesreg.exact.summary.summary import summarise
from bayesreg.model import prepare
from bayesreg.results.result import posterior_of
from bayesreg.specification.priors.hyperparameters import Theta


def table(count=70, seed=0):
    rng = np.random.default_rng(seed)
    pupil = rng.integers(0, 16, count)
    data = pd.DataFrame({"pupil": pupil, "room": pupil // 2, "school": pupil // 6})
    data["judge"], data["kind"] = rng.integers(0, 5, count), rng.choice(list("abc"), count)
    data["x"], data["z"], data["k"] = (
        rng.normal(3, 1, count),
        rng.normal(size=count),
        rng.uniform(0.5, 2, count),
    )
    data["y"] = 10 + data.x + rng.normal(size=16)[pupil] + rng.normal(size=count)
    return data


FULL = br.Normal([1, 2], cov=[[4, 1], [1, 2]])
MODELS = {
    "intercepts": br.Model("y ~ x + (1 | pupil)"),
    "no fixed columns": br.Model("y ~ 0 + group(pupil)"),
    "slopes": br.Model("y ~ x + (x + z | pupil)", weights="k"),
    "six effects": br.Model("y ~ x + (x * z + kind | room)"),
    "uncorrelated": br.Model("y ~ x + (x || pupil)"),
    "two terms of one group": br.Model("y ~ x + (1 | pupil) + (0 + x | pupil)"),
    "a factor's slopes": br.Model("y ~ kind + (0 + kind | room)"),
    "nested": br.Model("y ~ x + (1 | pupil) + (x | room) + (z | school)", weights="k"),
    "crossed": br.Model("y ~ x * z + (x | pupil) + (z | judge) + (1 | school)"),
    "smooths": br.Model("y ~ smooth(x, 6) + smooth(z, 5) + group(pupil)"),
    "stated": br.Model(
        "y ~ polynomial(x, 2) + C(room) + (1 | judge)",
        prior={"polynomial(x, 2)": FULL, "C(room)": br.Normal(0.5, sd=br.HalfNormal(1))},
        noise=br.Known(sd=0.7),
    ),
    "levels unalike": br.Model(
        "y ~ 0 + C(school) + (1 | judge)", prior={"C(school)": br.Normal(sd=[1, 2, 3])}
    ),
    "scaled": br.Model("y ~ 0 + x + C(room)", prior=br.ScaledNormal(sd=br.HalfNormal(2))),
    "noise by category": br.Model(
        "y ~ x + (x | pupil) + (1 | judge)", noise=br.Varying("kind"), weights="k"
    ),
    "noise curve": br.Model("y ~ x + (1 | pupil) + (1 | room)", noise=br.Varying("z")),
    "proportional": br.Model("y ~ x", noise=br.ConstantPlusProportional("x"), weights="k"),
}


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_every_answer_at_one_theta_matches_the_dense_covariance(name, sparse, monkeypatch):
    if sparse:
        monkeypatch.setattr(tiers, "_MOST_DENSE_CROSSED", -1)
    _, rows, resolved = prepare(MODELS[name], table())
    summary = summarise(rows.take(slice(30))).merged(summarise(rows.take(slice(30, None))))
    solver, rng = BlockedSolver(summary, resolved), np.random.default_rng(1)
    x = rng.normal(0, 0.5, (min(solver.batch, 3), resolved.theta.size))
    found, size = solver.given(x), len(resolved.names)
    matrix = np.vstack([np.eye(size), rng.normal(size=(3, size))])
    means, variances = found.moments(csr_array(resolved.projected(matrix)))
    roots, drawn = found.roots(resolved.projected(matrix))[1], found.draw(4_000, rng)
    densities = found.log_density(drawn[:, 0])
    in_pairs = found.roots(csr_array(resolved.projected(matrix[-4:])), 2)[1]
    in_pairs = in_pairs.reshape(len(x), 2, 2, -1)
    pairs = roots[:, -4:].reshape(len(x), 2, 2, -1)
    np.testing.assert_allclose(in_pairs @ in_pairs.mT, pairs @ pairs.mT, atol=1e-9)
    for k, point in enumerate(x):
        log_marginal, mean, cov = dense.given(resolved, rows, resolved.theta.named(point))
        assert found.log_marginal[k] == pytest.approx(log_marginal, abs=1e-8)
        np.testing.assert_allclose(means[k], matrix @ mean, atol=1e-8)
        np.testing.assert_allclose(variances[k], np.diag(matrix @ cov @ matrix.T), rtol=1e-7)
        np.testing.assert_allclose(roots[k] @ roots[k].T, matrix @ cov @ matrix.T, atol=1e-7)
        w = resolved.w_from(drawn[k])
        assert densities[k] == pytest.approx(
            stats.multivariate_normal(mean, cov).logpdf(w[0]), abs=1e-6
        )
        scores = np.linalg.solve(np.linalg.cholesky(cov), (w - mean).T)
        assert np.abs(scores.mean(axis=1)).max() < 5 / np.sqrt(4_000)
        assert np.abs(np.cov(scores) - np.eye(size)).max() < 5 * np.sqrt(2 / 4_000)


@pytest.mark.parametrize("ratio", [1e4, 1e8])
def test_groups_far_larger_than_the_noise_cost_no_digits(ratio):
    """A balanced one-way model's likelihood has a closed form in two sums of squares."""
    rng, (count, each) = np.random.default_rng(2), (12, 5)
    within = rng.normal(size=(count, each))
    y = np.round(ratio * rng.normal(size=(count, 1))) + np.round(within * 64) / 64  # Exact sums.
    data = {"g": np.repeat(np.arange(count), each), "y": y.ravel()}
    _, rows, resolved = prepare(br.Model("y ~ 0 + (1 | g)"), data)
    found = BlockedSolver(summarise(rows), resolved).given(np.log([[1.0, ratio]]))
    away = y - y[:, :1]
    squares, between = np.sum((away - away.mean(1, keepdims=True)) ** 2), 1 + each * ratio**2
    expected = y.size * np.log(2 * np.pi) + squares + count * np.log(between)
    expected += each * np.sum(y.mean(axis=1) ** 2) / between
    assert found.log_marginal[0] == pytest.approx(-expected / 2, abs=1e-14 * ratio * y.size)


@pytest.mark.parametrize("size", [1e-9, 1, 1e9])
def test_levels_are_eliminated_as_by_qr(size):
    loadings = size * np.random.default_rng(3).normal(size=(2, 6, 6, 5))
    factor, gain, shrink = (np.moveaxis(each, -1, 1) for each in levels.eliminate(loadings))
    rows = np.tile(np.roll(np.eye(12), 6, axis=0), (2, 5, 1, 1))
    rows[..., :6, :6] = np.moveaxis(loadings, -1, 1)
    triangle = np.linalg.qr(rows, mode="r")
    triangle *= np.copysign(1, np.diagonal(triangle, axis1=2, axis2=3))[..., None]
    np.testing.assert_allclose(factor, triangle[..., :6, :6], atol=1e-12 * max(size, 1))
    np.testing.assert_allclose(gain, triangle[..., :6, 6:], atol=1e-12)
    expected = triangle[..., 6:, 6:].mT @ triangle[..., 6:, 6:]
    np.testing.assert_allclose(shrink.mT @ shrink, expected, atol=1e-10 * np.abs(expected).max())


def test_a_summary_of_groups_grows_with_the_levels_and_not_the_rows():
    _, rows, _ = prepare(br.Model("y ~ x + (x | pupil)", noise=br.Varying("kind")), table(20_000))
    assert len(summarise(rows).cells.rows) <= 3 * (2 * 16 + 4)


@pytest.mark.parametrize("sparse", [False, True])
def test_stand_ins_give_the_posterior_of_rows_with_those_weights_and_targets(sparse, monkeypatch):
    monkeypatch.setattr(tiers, "_MOST_DENSE_CROSSED", -1 if sparse else 300)
    model = br.Model("y ~ x + offset(x**2) + (x | pupil) + (1 | judge)")
    _, rows, resolved = prepare(model, table())
    ones, rng = np.ones(len(rows)), np.random.default_rng(4)
    summary = replace(summarise(rows), cells=Cells(rows, ones, ones))
    solver = BlockedSolver(summary, resolved, stand_ins=True)
    x = rng.normal(0, 0.5, (min(solver.batch, 3), resolved.theta.size))
    weights, targets = rng.lognormal(size=(2, len(x), len(rows)))
    found = solver.given(x, StandIns(weights, targets))
    means = found.moments(resolved.projected(np.eye(rows.width)))[0]
    for k, point in enumerate(x):
        theta = resolved.theta.named(point)
        same = replace(rows, offset=None, weights=weights[k] * theta["sigma"] ** 2)
        log_marginal, mean, _ = dense.given(resolved, same.responding(targets[k]), theta)
        assert found.log_marginal[k] == pytest.approx(log_marginal, abs=1e-8)
        np.testing.assert_allclose(means[k], mean, atol=1e-8)


@pytest.mark.parametrize("stated", [{}, {"correlation": br.ARMA(1, by="room")}])
def test_no_entry_of_theta_has_a_special_place(stated):
    _, rows, resolved = prepare(br.Model("y ~ x + (1 | room)", **stated), table())
    backwards = replace(resolved)
    vars(backwards)["theta"] = Theta(resolved.theta.parts[::-1])
    usual, other = (solve(summarise(rows), each) for each in (resolved, backwards))
    assert list(other.hyperparameters)[-1] == "sigma"
    for name, expected in usual.hyperparameters.items():
        allowed = 4 * np.hypot(usual.rule.error, other.rule.error) * expected.sd
        assert other.hyperparameters[name].mean == pytest.approx(expected.mean, abs=allowed.item())


@pytest.mark.parametrize("name", ["noise by category", "proportional"])
def test_points_that_share_their_whitened_rows_get_their_own_answers(name):
    _, rows, resolved = prepare(MODELS[name], table())
    shared, size = BlockedSolver(summarise(rows), resolved), resolved.theta.size
    x = np.vstack([np.zeros(size), 0.4 * np.eye(size)])  # Each differs from the first in one entry.
    shared.given(x[:1])
    expected = [dense.given(resolved, rows, resolved.theta.named(point))[0] for point in x]
    np.testing.assert_allclose(shared.given(x).log_marginal, expected, rtol=1e-10)


KINSHIP = pd.DataFrame(0.5 + 0.5 * np.eye(5), list("01234"), list("01234"))


@pytest.mark.parametrize("prior", [None, {"(1 | judge)": br.Related(KINSHIP)}])
@pytest.mark.parametrize("columns", [slice(2), slice(None)])
def test_coefficients_that_the_integration_watched_match_a_second_pass(prior, columns):
    posterior = posterior_of(br.Model("y ~ x + (1 | judge)", prior=prior).fit(table()))
    watched, again = posterior.coefficients(columns), posterior.linear(np.eye(7)[columns])
    np.testing.assert_allclose(watched.quantiles([0.1, 0.9]), again.quantiles([0.1, 0.9]))
