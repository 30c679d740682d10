"""The integrator, against closed forms and brute force."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from balanced import LEVELS, Nested, Reference, conflict, half_cauchy, half_normal, side_by_side
from scipy import special, stats

from bayesreg.common.quantiles import mixture_quantiles
from bayesreg.errors import ImproperPosterior
from bayesreg.exact.integration import integrate
from bayesreg.exact.integration.integrand import Evaluation, Integrand
from bayesreg.exact.integration.sampling import evenly

WIDE = half_normal(3)
DESIGNS = {
    "six levels": Nested.simulated((5, 6), (1, 0.8), (WIDE, WIDE)),
    "no groups at all": Nested.simulated((5, 6), (1, 0), (WIDE, WIDE)),
    "three levels": Nested.simulated((5, 3), (1, 1), (WIDE, WIDE)),
    "many levels": Nested.simulated((10, 20_000), (1, 1), (WIDE, WIDE)),
    "nearly perfect": Nested.simulated((10, 20), (1e-7, 1), (WIDE, WIDE)),
    "one row a level": Nested.simulated((1, 200), (1, 1), (WIDE, WIDE)),
    "heavy tails": Nested.simulated((4, 4), (1, 1), (half_cauchy(1),) * 2, tail_indices=(16, 4)),
    "many nested": Nested.simulated((5, 10, 100), (1, 1, 1), (WIDE,) * 3),
    "nested": Nested.simulated((2, 3, 10), (0.3, 1, 0.4), (WIDE,) * 3),
}


@cache
def brute_force(name):
    return DESIGNS[name].reference()


def plain(log_density, size, tail_index=np.inf, **changes):
    """A density of log scales, with no probes."""

    def evaluate(x, _):
        return Evaluation(log_density(x), *np.empty((2, len(x), 0)))

    ones = np.ones(size)
    box = 0 * ones, -15 * ones, 5 * ones
    return replace(
        Integrand(evaluate, np.exp, True, *box, ones > 0, tail_index * ones, 2e-5), **changes
    )


def counted(integrand):
    sizes = []

    def evaluate(x, with_probes):
        sizes.append(len(x))
        return integrand.evaluate(x, with_probes)

    return replace(integrand, evaluate=evaluate), sizes


@pytest.mark.parametrize("name", DESIGNS)
def test_the_lattice_matches_brute_force(name):
    rule = integrate(DESIGNS[name].integrand())
    assert rule.deterministic and rule.converged and rule.error < 1e-4
    assert np.max([*brute_force(name).errors(rule).values()]) < 1e-4
    assert rule.weights.min() > 0 and rule.weights.sum() == pytest.approx(1)
    assert 0 < rule.weights[rule.edge].sum() < 2e-4


def test_conflicts_between_prior_and_rows_lose_no_mode():
    counts = []
    for seed in range(16):
        design = conflict(seed)
        rule = integrate(design.integrand())
        assert np.max([*design.reference().errors(rule).values()]) < 1e-4, seed
        counts.append(len(rule.modes))
    assert counts.count(2) >= 2


@pytest.mark.parametrize("index", [0.05, 0.6, 1.002, 1.3, 2.002, 2.3, 4])
@pytest.mark.parametrize("size", [1, 2])
def test_power_tails(index, size):
    """1/s² is Gamma(index/2), so that s has no moment of order `index`."""
    shape = index / 2
    rule = integrate(plain(lambda x: np.sum(-index * x - np.exp(-2 * x), axis=1), size, index))
    mean, square = (
        special.gamma(shape - order / 2) / special.gamma(shape) if order < index else np.inf
        for order in (1, 2)
    )
    marginal = rule.marginal(size - 1)
    assert rule.log_integral == pytest.approx(size * np.log(special.gamma(shape) / 2), abs=1e-4)
    assert marginal.mean[0] == pytest.approx(mean, rel=1e-4)
    sd = np.sqrt(square - mean**2) if index > 2 else np.inf
    assert marginal.sd[0] == pytest.approx(sd, rel=1e-4)
    quantiles = marginal.quantiles(LEVELS)[:, 0]
    np.testing.assert_allclose(stats.gamma(shape).sf(quantiles**-2), LEVELS, atol=3e-5)
    np.testing.assert_allclose(marginal.cdf(quantiles), LEVELS, atol=1e-9)


@pytest.mark.parametrize("size", [2, 5])
@pytest.mark.parametrize("slope", [-3.0, 0.0, 2.0])
def test_mass_that_runs_off_is_refused(size, slope):
    with pytest.raises(ImproperPosterior):
        integrate(plain(lambda x: slope * x[:, 0] - np.sum(x[:, 1:] ** 2, axis=1), size, cost=0.01))


@pytest.mark.parametrize("size", [2, 4])
def test_a_density_too_rough_to_integrate_ends_unconverged(size):
    def rough(x):
        return -np.sum(x**2, axis=1) + 12 * np.sin(1e6 * x.sum(axis=1)) ** 99

    integrand, sizes = counted(plain(rough, size, cost=0.05))
    assert not integrate(integrand).converged
    assert sum(sizes) < 10_000


@pytest.mark.parametrize("size", [2, 4])
def test_points_where_the_density_cannot_be_computed(size):
    def partial(x):
        return np.where(x[:, 0] > -0.5, np.nan, -np.sum((x + 2) ** 2, axis=1) / (2 * 0.2**2))

    rule = integrate(plain(partial, size))
    np.testing.assert_allclose(rule.weights @ rule.points, -2, atol=0.2 * 4 * rule.error)


@pytest.mark.parametrize(
    "names",
    [
        ("six levels", "three levels"),
        ("one row a level", "many levels"),
        ("nested", "nested", "no groups at all", "nearly perfect"),
        ("many levels", "nearly perfect") * 10,
    ],
)
def test_sampling_is_within_its_estimated_error(names):
    rule = integrate(side_by_side([DESIGNS[name] for name in names]))
    errors = Reference.side_by_side([brute_force(name) for name in names]).errors(rule)
    assert rule.converged and not rule.deterministic
    assert rule.error <= 0.02 and rule.sample.mean_error <= 0.01
    assert errors["moments"] < 4 * rule.error and errors["means"] < 4 * rule.sample.mean_error
    assert errors["log_integral"] < 0.05 and errors["quantiles"] < 0.15


def test_sampling_weighs_two_distant_modes():
    design, other = conflict(90), DESIGNS["six levels"]
    rule = integrate(side_by_side([design, other]))
    errors = Reference.side_by_side([design.reference(), other.reference()]).errors(rule)
    assert 0.05 < rule.marginal(0).cdf(np.array([3.0]))[0] < 0.95
    assert len(rule.modes) == 2 and errors["moments"] < 4 * rule.error <= 0.08


def test_a_costly_density_takes_few_points_and_repeats():
    integrand, sizes = counted(side_by_side([DESIGNS["many levels"]] * 2, cost=0.05))
    rule = integrate(integrand)
    assert rule.converged and sum(sizes) < 520
    np.testing.assert_array_equal(integrate(integrand).weights, rule.weights)


def test_a_narrow_ridge_in_mixed_units():
    sds, correlation = np.array([1e-2, 1e-5, 1.0, 0.3]), np.eye(4)
    correlation[0, 1] = correlation[1, 0] = -0.99999
    normal = stats.multivariate_normal(cov=correlation)
    integrand = plain(
        lambda x: np.atleast_1d(normal.logpdf(x / sds - 30 * np.array([1, -1, 0, 0]))),
        4,
        values=lambda x: x,
        is_scale=np.array([True, False, False, False]),
        low=np.array([-15, -5e-3, -5, -5]),
        high=np.array([5, 5e-3, 5, 5]),
    )
    rule = integrate(integrand)
    assert rule.log_integral == pytest.approx(np.log(sds).sum(), abs=0.02)
    np.testing.assert_allclose([rule.marginal(j).sd[0] for j in range(4)], sds, rtol=0.02)


@pytest.mark.parametrize("names", [["six levels"], ["nested"], ["nested", "many levels"]])
def test_draws_follow_the_marginals(names):
    rule = integrate(side_by_side([DESIGNS[name] for name in names]))
    draws = np.exp(rule.draw(20_000, np.random.default_rng(0)))
    assert len(np.unique(draws[:, 0])) == len(draws)
    for j, column in enumerate(draws.T):
        distance = stats.kstest(column, rule.marginal(j).cdf).statistic
        assert distance < 2 / np.sqrt(len(column)) + rule.error


@pytest.mark.parametrize(
    "names", [["many levels"], ["many nested"], ["many nested", "many levels"]]
)
def test_a_condensed_rule_serves_coefficients_that_it_never_saw(names):
    design, rule = DESIGNS[names[0]], integrate(side_by_side([DESIGNS[name] for name in names]))

    def summary(points, weights):
        means, variances = np.transpose(design.probes(*points.T[: len(design.rows)]), (0, 2, 1))
        means = 0.7 * means + 0.2 * means[:, ::-1]
        quantiles = mixture_quantiles(weights, means, variances, [0.05, 0.975])
        sd = np.sqrt(weights @ ((means - weights @ means) ** 2 + variances))
        return np.vstack([weights @ means, quantiles, sd])

    whole, short = summary(rule.points, rule.weights), summary(*rule.condensed())
    assert len(rule.condensed()[1]) < len(rule.weights) / 2 and rule.condensed()[1].min() > 0
    assert np.abs((short - whole) / whole[-1]).max() < max(rule.error, 1e-4)


def test_a_sample_of_many_scales_is_shortened_within_its_stated_error():
    rule = integrate(side_by_side([DESIGNS["many levels"]] * 10))
    (points, weights), found = rule.condensed(), []
    for x, shares in ((rule.points, rule.weights), (points, weights)):
        means, variances = np.transpose(DESIGNS["many levels"].probes(*x.T[-2:]), (0, 2, 1))
        mean = shares @ means
        found.append([mean, np.sqrt(shares @ ((means - mean) ** 2 + variances))])
    assert len(weights) < len(rule.weights) and weights.min() > 0
    added = np.abs(np.subtract(*found) / found[0][1]).max()
    assert np.hypot(added, rule.sample.probe_error) <= rule.error


def test_a_rule_with_no_error_to_spare_keeps_every_point():
    rule = integrate(side_by_side([DESIGNS["six levels"]] * 2))
    assert np.array_equal(replace(rule, spare_error=0.0).condensed()[1], rule.weights)


@pytest.mark.parametrize("size", [2, 6, 20])
def test_shifted_lattices_are_unbiased_and_beat_random_points(size):
    points = evenly(size, 128, 200, np.random.default_rng(0))
    values = np.exp(points.sum(axis=1) / np.sqrt(size))
    means = values.reshape(-1, 200).mean(axis=0)
    expected = (np.sqrt(size) * np.expm1(size**-0.5)) ** size
    assert means.mean() == pytest.approx(expected, abs=4 * means.std() / np.sqrt(200))
    assert means.std() < values.std() / np.sqrt(128) / 3
