from itertools import product

import mpmath
import numpy as np
import pandas as pd
import pytest
from designs import matrix, mixed_table
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesreg as br

X = np.array([2.0, 2.3, 3.1, 4.0, 4.9, 5.5, 6.0])
Z = np.array([0.0, 10.0, 3.0, 7.0, 1.0, 5.0, 9.0])


def columns(term, new=None):
    return matrix(f"0 + {term}", {"x": X, "z": Z}, new and {"x": new}).to_numpy()


def bump(x, centres, width):
    return stats.norm.pdf(x[:, None], centres, width) * width * np.sqrt(2 * np.pi)


def cox_de_boor(x, knots, j, degree):
    if degree == 0:
        return float(knots[j] <= x < knots[j + 1])
    rise, fall = knots[j + degree] - knots[j], knots[j + degree + 1] - knots[j + 1]
    left = rise and (x - knots[j]) / rise * cox_de_boor(x, knots, j, degree - 1)
    right = fall and (knots[j + degree + 1] - x) / fall * cox_de_boor(x, knots, j + 1, degree - 1)
    return left + right


def b_splines(xs, knots):
    return np.array([[cox_de_boor(x, knots, j, 3) for j in range(len(knots) - 4)] for x in xs])


def test_polynomial_gives_raw_powers_to_the_last_bit():
    with mpmath.workdps(40):
        exact = [[float(mpmath.mpf(x) ** k) for k in range(1, 11)] for x in X]
    assert_allclose(columns("polynomial(x, 10)"), exact, rtol=2.3e-16)
    assert list(matrix("polynomial(x, 0)", {"x": X})) == ["Intercept"]


@pytest.mark.parametrize(
    ("options", "centres", "width"),
    [
        ("3", [2, 4, 6], 2),
        ("1", [4], 4),
        ("3, width=0.5", [2, 4, 6], 0.5),
        ("n=3, span=(0, 10)", [0, 5, 10], 5),
        ("centers=[1, 2, 7]", [1, 2, 7], 3),
    ],
)
def test_gaussians_and_sigmoids(options, centres, width):
    assert_allclose(columns(f"gaussian(x, {options})"), bump(X, centres, width))
    assert_allclose(
        columns(f"sigmoid(x, {options})"), special.expit((X[:, None] - centres) / width)
    )


def test_far_tails_neither_overflow_nor_lose_digits():
    far = columns("sigmoid(x, centers=[0], width=1)", [-1e6, -700, 1e6])
    assert_allclose(far.ravel(), [0, special.expit(-700), 1], rtol=1e-13)
    assert columns("gaussian(x, 2)", [1e99]).tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("options", "centres", "widths"),
    [
        ("n=4", list(product([2, 6], [0, 10])), (4, 10)),
        ("n=(2, 3)", list(product([2, 6], [0, 5, 10])), (4, 5)),
        ("n=4, span=[(0, 1), (0, 8)], width=3", list(product([0, 1], [0, 8])), (3, 3)),
        ("centers=[(3, 1), (5, 2)], width=(1, 4)", [(3, 1), (5, 2)], (1, 4)),
        ("n=3, width=2", [(2, 0), (4, 10), (6, 5)], (2, 2)),
    ],
)
def test_gaussians_over_two_inputs(options, centres, widths):
    shapes = [stats.multivariate_normal(centre, np.square(widths)) for centre in centres]
    expected = [shape.pdf(np.column_stack([X, Z])) / shape.pdf(shape.mean) for shape in shapes]
    assert_allclose(columns(f"gaussian(x, z, {options})").T, expected)


@pytest.mark.parametrize(
    ("options", "start", "period"), [("", 2, 4), ("period=3", 0, 3), ("span=(1, 8)", 1, 7)]
)
def test_fourier(options, start, period):
    angles = 2 * np.pi * (X - start) / period
    expected = [wave(k * angles) for k in (1, 2, 3) for wave in (np.sin, np.cos)]
    assert_allclose(columns(f"fourier(x, 3, {options})").T, expected, atol=1e-13)


def test_fourier_keeps_its_phase_far_out_and_is_exactly_zero_at_nyquist():
    assert_allclose(columns("fourier(x, 1, period=12)", [12e12 + 1]), [[0.5, 0.75**0.5]])
    assert not columns("fourier(x, 6, period=12)", list(range(100)))[:, 10].any()


def test_splines_follow_the_recursion_and_go_on_as_lines():
    knots = [2, 2, 2, 2, 3, 4, 5, 6, 6, 6, 6]
    assert_allclose(columns("spline(x, 6)")[:-1], b_splines(X[:-1], knots)[:, 1:], atol=1e-14)
    edge, near, far = columns("spline(x, 6)", [6, 7, 8])
    assert_allclose(edge, [0, 0, 0, 0, 0, 1], atol=1e-14)
    assert_allclose([near - edge, far - near], [[0, 0, 0, 0, -3, 3]] * 2, atol=1e-13)


def test_wavelets_are_the_haar_matrix():
    r = np.sqrt(2)
    haar = [
        [1, 1, 1, 1, -1, -1, -1, -1],
        [r, r, -r, -r, 0, 0, 0, 0],
        [0, 0, 0, 0, r, r, -r, -r],
        [2, -2, 0, 0, 0, 0, 0, 0],
        [0, 0, 2, -2, 0, 0, 0, 0],
        [0, 0, 0, 0, 2, -2, 0, 0],
        [0, 0, 0, 0, 0, 0, 2, -2],
    ]
    assert_allclose(matrix("0 + wavelet(x, 3)", {"x": np.arange(8)}).T, haar)
    assert not columns("wavelet(x, 3)", [1.9, 6.1]).any()


def test_smooth_is_a_line_and_a_penalty_on_second_differences():
    x = np.linspace(0, 1, 501)
    smooth = matrix("0 + smooth(x, 8)", {"x": x}).to_numpy()
    assert_allclose(smooth[:, 0], 2 * x - 1, atol=1e-14)
    splines = b_splines(x, np.arange(-3, 10) / 6)
    coefficients = np.linalg.lstsq(splines, smooth[:, 1:])[0]
    assert_allclose(splines @ coefficients, smooth[:, 1:], atol=1e-12)
    differences = np.diff(coefficients, 2, axis=0)
    penalty = differences.T @ differences
    assert_allclose(penalty / penalty[0, 0], np.eye(7), atol=1e-10)
    assert np.mean(np.sum(smooth[:, 1:] ** 2, axis=1)) == pytest.approx(1)


@pytest.mark.parametrize("term", ["bs(x, df=6)", "bs(x, df=6, degree=1)"])
def test_quantile_splines_sum_to_one_where_ties_pile_knots_on_a_bound(term):
    term = term.replace(")", ", include_intercept=True)")
    for x in ([0, 1, 2, 3, 9, 9, 9, 9, 9], [0, 0, 0, 0, 0, 6, 7, 8, 9]):
        assert_allclose(matrix(f"0 + {term}", {"x": x}).sum(axis=1), 1)


EVERY_BASIS = {
    "polynomial(x, 3)": 3,
    "gaussian(x, 4)": 4,
    "gaussian(x, z, n=5)": 5,
    "sigmoid(x, 3)": 3,
    "fourier(x, 2)": 4,
    "spline(x, 5)": 5,
    "wavelet(x, 2)": 3,
    "smooth(x, 5)": 5,
    "poly(x, 3)": 3,
    "bs(x, df=5)": 5,
}


@pytest.mark.filterwarnings("ignore:Flat.. covers all of w")
@pytest.mark.parametrize(("term", "size"), EVERY_BASIS.items())
def test_every_basis_is_named_frozen_and_fitted_alike_by_two_engines(term, size):
    table = mixed_table()
    phi = matrix(term, table)
    assert list(phi) == ["Intercept", *(f"{term}[{j + 1}]" for j in range(size))]
    assert_allclose(matrix(term, table, table[5:6]), phi[5:6], rtol=1e-13)
    expected = np.linalg.lstsq(phi, table.y)[0]
    assert_allclose(br.least_squares(f"y ~ {term}", table).coef, expected, rtol=1e-8)
    flat = br.Model(f"y ~ {term}", prior=br.Flat(), noise=br.Known(sd=1))
    assert_allclose(flat.fit(table).mean, expected, rtol=1e-8)
    assert np.isfinite(br.Model(f"y ~ {term}").fit(table).predict(table)["sd"]).all()


@pytest.mark.parametrize("term", [term for term in EVERY_BASIS if "polynomial" not in term])
def test_a_placed_basis_is_free_of_units_and_origin(term):
    table = mixed_table()
    assert_allclose(
        matrix(term, table.assign(x=1e6 * table.x - 5e7)), matrix(term, table), atol=1e-9
    )


def test_dates_count_days_since_1970():
    days = pd.to_datetime(["1970-01-02 12:00", "2024-01-01 00:00", "2024-01-11 00:00"])
    for unit in ("s", "ns"):
        assert matrix("day", {"day": days.as_unit(unit)})["day"].tolist() == [1.5, 19723, 19733]
    term = "0 + gaussian(day, 2, span=('2024-01-01', '2024-01-11'))"
    assert_allclose(matrix(term, {"day": days[1:]}), bump(np.array([0, 10]), [0, 10], 10))
    tests = matrix("0 + I(day > '2024-01-01') + I(day == '2024-01-01')", {"day": days})
    assert tests.to_numpy().T.tolist() == [[0, 0, 1], [0, 1, 0]]


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("gaussian(x)", "number of centres"),
        ("gaussian(x, 3, widht=1)", "Did you mean 'width'"),
        ("gaussian(x, 3, width=1, width=2)", "given twice"),
        ("gaussian(x, 3, width=0)", "greater than 0"),
        ("gaussian(x, 3, span=[])", "must be a pair"),
        ("gaussian(x, 3, span=[(0, 1), None])", "finite number"),
        ("gaussian(x, 3, span=('1', '2'))", "without quotes"),
        ("gaussian(x, 3, span=('2024-01-01', 'today'))", "date like"),
        ("gaussian(x, z, centers=[0, 1])", "2 inputs"),
        ("gaussian(0 * x, 3)", "0 in every row"),
        ("spline(x, 4, span=(2, 1))", "low < high"),
        ("polynomial(x)", "is missing"),
        ("polynomial(x, 2, 3)", "too many options"),
        ("polynomial(x, 2.5)", "whole number"),
        ("polynomial(x, degree)", "cannot read your variables"),
        ("fourier(x, 2, period=1, span=(0, 1))", "not both"),
        ("poly(x, 7)", "distinct values"),
        ("poly(x, 2, raw='no')", "True or False"),
        ("bs(x, df=5, include_intercept=2)", "True or False"),
        ("bs(x, df=5, lower_bound=9)", "between the bounds"),
        ("bs(x, df=5, knots=[3])", "not both"),
        ("bs(x, knots=3)", "must be a list"),
        ("gaussian(x, 3, centers=[1, 2])", "2 centres are given"),
        ("gaussian(x, centers=[1])", "give width="),
        ("bs(x, lower_bound=2, upper_bound=1)", "less than"),
    ],
)
def test_refusals(term, message):
    with pytest.raises(br.BayesregError, match=message):
        columns(term)
