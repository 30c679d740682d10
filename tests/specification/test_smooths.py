"""Smooths and offsets as columns and priors: sizes, knots, overlaps and refusals."""

import numpy as np
import pandas as pd
import pytest
from designs import matrix
from numpy.testing import assert_allclose

import bayesreg as br
from bayesreg.model import prepare
from bayesreg.specification.design import sizing
from bayesreg.tables.dataset import new_rows

RNG = np.random.default_rng(14)
TABLE = pd.DataFrame(
    {
        "x": RNG.uniform(0, 10, 150),
        "z": RNG.uniform(1, 3, 150),
        "g": np.tile(list("abc"), 50),
        "code": np.tile([1, 2, 3], 50),
        "y": RNG.normal(size=150),
    }
)


def prepared(terms, table=TABLE, **arguments):
    return prepare(br.Model(f"y ~ {terms}", **arguments), table)


def placed(term, table):
    return prepared(term, table)[0].placements[term]


@pytest.mark.parametrize(
    ("terms", "scales"),
    [
        ("g + smooth(x, by=g)", [f"smooth(x, by=g)[{level}]" for level in "abc"]),
        ("C(code) + smooth(x, by=code)", [f"smooth(x, by=code)[{level}]" for level in "123"]),
        ("C(code) + smooth(x, by=code, shared=True)", ["smooth(x, by=code, shared=True)"]),
        ("smooth(x, by=z)", ["smooth(x, by=z)"]),
        ("smooth(x, period=10)", ["smooth(x, period=10)"]),
        ("smooth(x, z)", [f"smooth(x, z)[{along}]" for along in ("x", "z", "x:z")]),
    ],
)
def test_each_term_has_its_scales(terms, scales):
    assert prepared(terms)[2].theta.names == ("sigma", *(f"sd({name})" for name in scales))
    term = terms.split(" + ")[-1]
    stated = prepared(terms, prior={term: br.Normal(sd=br.HalfNormal(3))})[2].described()
    assert [stated[f"sd({name})"] for name in scales] == ["HalfNormal(scale=3)"] * len(scales)


def test_by_multiplies_one_curve():
    curve = matrix("0 + smooth(x, 6)", TABLE).to_numpy()
    levels = np.hstack(
        [(curve - curve.mean(axis=0)) * (TABLE.g == level).to_numpy()[:, None] for level in "abc"]
    )
    assert_allclose(matrix("0 + smooth(x, 6, by=g)", TABLE).iloc[:, 3:], levels, atol=1e-9)
    z = TABLE[["z"]].to_numpy()
    assert_allclose(matrix("0 + smooth(x, 6, by=z)", TABLE), np.hstack([z, z * curve]))


def test_with_a_span_the_curves_are_centred_over_it():
    even = {"x": np.linspace(0, 20, 4001), "g": ["a"] * 4001}
    columns = matrix("0 + smooth(x, 6, by=g, span=(0, 20))", TABLE, even).iloc[:, 3:]
    assert_allclose(np.trapezoid(columns, dx=1 / 4000, axis=0), 0, atol=1e-6)


def test_a_shared_smooth_is_a_group_term():
    design, rows, _ = prepared("smooth(x) + smooth(x, by=code, shared=True)")
    assert rows.groups[0].values.shape == (150, 10) and rows.fixed_phi.shape == (150, 21)
    assert design.layout.names[-4] == "smooth(x, by=code, shared=True)[3, 10]"
    ((new, _, _),) = new_rows(design, {"x": [1.0], "code": [9]})
    assert new.unseen["smooth(x, by=code, shared=True)"].tolist() == ["9"]
    ((average, _, _),) = new_rows(design, {"x": [1.0]}, groups=False)
    assert average.phi[:, 21:].nnz == 0


def test_a_cyclic_smooth_has_a_stationary_prior_that_penalises_curvature():
    x = np.arange(0, 12, 0.01)
    columns = matrix("0 + smooth(x, period=12)", {"x": x}).to_numpy()
    assert_allclose(matrix("0 + smooth(x, period=12)", {"x": x - 36}), columns, atol=1e-12)
    assert_allclose(np.sum(columns**2, axis=1), 1)
    bends = np.roll(columns, 1, 0) - 2 * columns + np.roll(columns, -1, 0)
    penalty = bends.T @ bends
    assert_allclose(penalty / penalty[0, 0], np.eye(20), atol=1e-3)


@pytest.mark.parametrize(
    "terms",
    [
        "x + smooth(x)",
        "I(x / 10) + smooth(1 - x)",
        "z + smooth(x, by=I(z - 2))",
        "poly(x, 2) + smooth(x, 8) + smooth(x, 30)",
        "g + smooth(x) + smooth(x, by=g)",
        "g * x + smooth(x, by=g)",
        "g + x + smooth(x, by=g)",
        "z + smooth(x) + smooth(x, by=z)",
        "smooth(x, z) + smooth(x) + smooth(z)",
        "x * z + smooth(z, x)",
        "g + smooth(x, z, 3) + smooth(x, z, 3, by=g)",
    ],
)
def test_overlapping_terms_share_no_unpenalised_column(terms):
    design, rows, _ = prepared(terms)
    pooled = [j for columns in design.layout.pooled.values() for j in columns]
    free = np.delete(rows.fixed_phi, pooled, axis=1)
    assert np.linalg.matrix_rank(free) == free.shape[1]
    # Nothing is lost: each term alone lies within the columns of all.
    for term in terms.split(" + "):
        alone = matrix(term, TABLE).to_numpy()[:, :2]
        assert_allclose(
            rows.fixed_phi @ np.linalg.lstsq(rows.fixed_phi, alone)[0], alone, atol=1e-6
        )


@pytest.mark.parametrize("terms", ["smooth(x, 7)", "x + smooth(x, 7)", "smooth(x, 7, period=3)"])
def test_a_stated_size_is_the_number_of_columns(terms):
    skewed = TABLE.assign(x=np.exp(TABLE.x), y=TABLE.x)
    for table in (TABLE, skewed):
        assert len(prepared(terms, table)[0].layout.terms[terms.split(" + ")[-1]]) == 7


def test_knots_and_size_follow_the_rows_only_where_needed():
    rng = np.random.default_rng(1)
    x, noise = rng.uniform(0, 1, 2000), rng.normal(0, 0.1, 2000)
    plain = placed("smooth(x)", {"x": x, "y": np.sin(6 * x) + noise})
    assert (plain.n, plain.warps) == (20, None)
    wiggly = {"x": x, "y": np.sin(120 * x) + noise}
    assert placed("smooth(x)", wiggly).n >= 80
    assert placed("smooth(x, span=(0, 1))", wiggly).n >= 80


@pytest.mark.parametrize("season", ["C(month)", "fourier(time, 2, period=1)"])
def test_the_size_is_chosen_with_the_other_terms_taken_out(season):
    rng, step = np.random.default_rng(3), np.arange(480)
    table = {"time": step / 12, "month": step % 12}
    table["y"] = np.sin(2 * np.pi * step / 12) + np.sin(step / 100) + rng.normal(0, 0.1, 480)
    assert placed("smooth(time)", table).n > 80
    assert prepared(f"{season} + smooth(time)", table)[0].placements["smooth(time)"].n == 20


def test_a_curve_that_just_fits_the_usual_size_gets_room():
    rng = np.random.default_rng(6)
    x = rng.uniform(0, 1, 400)
    table = {"x": x, "y": np.sin(12 * np.pi * x) + rng.normal(0, 0.5, 400)}
    assert placed("smooth(x)", table).n in (40, 80)


def test_curves_that_cancel_between_levels_still_get_their_size():
    rng = np.random.default_rng(4)
    x, sign = rng.uniform(0, 1, 1000), np.resize([1, -1], 1000)
    table = {
        "x": x,
        "g": np.where(sign > 0, "a", "b"),
        "y": sign * np.sin(90 * x) + rng.normal(0, 0.2, 1000),
    }
    assert prepared("g + smooth(x, by=g)", table)[0].placements["smooth(x, by=g)"].n >= 40


@pytest.mark.parametrize(("frequency", "sizes"), [(3, {20}), (100, {40, 80, 160})])
def test_rows_that_repeat_neither_hide_nor_invent_detail(frequency, sizes, monkeypatch):
    rng = np.random.default_rng(5)
    x = rng.integers(0, 300, 30_000) / 300
    table = {"x": x, "y": np.round(0.3 * np.sin(frequency * x) + rng.normal(size=len(x)))}
    monkeypatch.setattr(sizing, "MOST_ROWS", 5_000)
    assert placed("smooth(x)", table).n in sizes
    monkeypatch.setattr(sizing, "MOST_ROWS", 1_000)
    assert placed("smooth(x)", table).n <= max(sizes)


def test_a_skewed_input_is_fitted_at_its_crowded_end():
    rng = np.random.default_rng(2)
    x = rng.lognormal(0, 2, 500)
    fit = br.Model("y ~ smooth(x)").fit({"x": x, "y": np.log(x) + rng.normal(0, 0.1, 500)})
    at = np.array([0.05, 1, 20])
    predicted = fit.predict({"x": at})
    assert (np.abs(predicted["mean"] - np.log(at)) < 3 * predicted["curve_sd"]).all()
    assert (predicted["curve_sd"] < 0.04).all()


@pytest.mark.parametrize("term", ["smooth(x)", "smooth(x, z)"])
def test_the_basis_depends_on_neither_units_nor_chunks(term, monkeypatch):
    table = TABLE.assign(x=np.exp(TABLE.x), y=np.sin(3 * TABLE.x) + 0.1 * TABLE.y)
    design, rows, _ = prepared(term, table)
    assert design.placements[term].warps[0]
    moved = table.assign(x=1e3 + table.x / 7, z=1e-6 * table.z, y=1e9 * table.y)
    assert_allclose(prepared(term, moved)[1].fixed_phi, rows.fixed_phi, atol=1e-8)
    monkeypatch.setattr(sizing, "MOST_ROWS", 100)
    assert placed(term, [table[100:], table[:30], table[30:100]]) == placed(term, table)


def test_an_offset_is_taken_from_the_target():
    design, rows, _ = prepared("x + offset(log(z)) + offset(x)")
    assert design.layout.names == ("Intercept", "x")
    assert_allclose(rows.less_offset, TABLE.y - np.log(TABLE.z) - TABLE.x)
    assert_allclose(rows.take(slice(5)).with_offset(rows.less_offset[:5]), TABLE.y[:5])


def test_your_own_functions_come_first():
    functions = {"offset": np.square, "s": np.sqrt}
    names = prepared("offset(z) + s(z)", functions=functions)[0].layout.names
    assert names == ("Intercept", "offset(z)", "s(z)")


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("smooth(x, z, code)", "one or two inputs"),
        ("smooth(x, x)", "must differ"),
        ("smooth(x, by='g')", "without quotes"),
        ("smooth(x, shared=True)", "Add by=g"),
        ("smooth(x, z, period=3)", "each of the two inputs"),
        ("smooth(x, period=3, span=(0, 1))", "not both"),
        ("smooth(x, period=0)", "greater than 0"),
        ("smooth(x, by=poly(z, 2))", "several columns"),
        ("smooth(x, 1001)", "1,?000"),
        ("x:offset(z)", "term of its own"),
        ("I(2 * offset(z))", "term of its own"),
        ("0 + offset(z)", "no terms"),
        ("offset(y)", "predict itself"),
    ],
)
def test_refusals(terms, message):
    with pytest.raises(br.BayesregError, match=message):
        prepared(terms)


@pytest.mark.parametrize("term", ["smooth(x, by=C(g))", "smooth(x) + (0 + C(g % 11) | g)"])
def test_too_many_hyperparameters_are_refused_before_a_smooth_is_sized(term, monkeypatch):
    monkeypatch.delattr("bayesreg.specification.design.survey.fitted_smooths")
    x = np.linspace(0, 1, 700)
    with pytest.raises(br.BayesregError, match="60 hyperparameters at most"):
        br.Model(f"y ~ {term}").fit({"x": x, "g": np.arange(700) % 70, "y": np.sin(x)})
