"""From a table to the response that the engines get: labels, trials and counts."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesreg as br
from bayesreg.exact.summary.summary import summarise
from bayesreg.model import prepare
from bayesreg.specification.description import parsed_formula
from bayesreg.specification.moments import Moments
from bayesreg.tables.dataset import added_data, new_rows, training_data

X = [1.0, 2.0, 3.0, 4.0]
OUTCOMES = [0, 1, 1, 0]


def prepared(y, likelihood, formula="y ~ x", counts=None, **columns):
    model = br.Model(formula, likelihood=likelihood, counts=counts)
    return prepare(model, pd.DataFrame({"x": X, "y": y, **columns}))


@pytest.mark.parametrize(
    ("y", "stated", "success"),
    [
        (OUTCOMES, None, None),
        ([False, True, True, False], None, None),
        (["no", "yes", "yes", "no"], None, "yes"),
        (["no", "Yes", "Yes", "no"], None, "Yes"),
        (["dead", "alive", "alive", "dead"], "alive", "alive"),
        (pd.Categorical(["well", "ill", "ill", "well"], ["well", "ill"]), None, "ill"),
        (pd.Categorical(OUTCOMES, [1, 0]), None, "1"),
        ([1, 2, 2, 1], "2", "2"),
        ([1, 0, 0, 1], "0", "0"),
    ],
)
def test_a_binary_response_has_many_spellings(y, stated, success):
    _, rows, resolved = prepared(y, br.Binomial(success=stated))
    assert_array_equal(rows.response.values, OUTCOMES)
    assert resolved.likelihood.success == success


@pytest.mark.parametrize("cells", ["no yes yes no", "FALSE TRUE TRUE FALSE", "0 1.0 1 0"])
def test_a_file_gives_the_same_outcomes(tmp_path, cells):
    lines = [f"{x},{y}" for x, y in zip(X, cells.split(), strict=True)]
    (path := tmp_path / "a.csv").write_text("\n".join(["x,y", *lines, "5,NA\n"]))
    rows = prepare(br.Model("y ~ x", likelihood=br.Binomial()), path)[1]
    assert_array_equal(rows.response.values, OUTCOMES)
    with pytest.raises(br.BayesregError, match=r"Binomial\(\).*Gaussian\(\)"):
        br.Model("y ~ x").fit(path)


@pytest.mark.parametrize("y", [OUTCOMES, [False, True, True, False], ["a", "b", "b", "a"]])
def test_a_binary_response_needs_its_likelihood_stated(y):
    with pytest.raises(br.BayesregError, match=r"Binomial\(\).*Gaussian\(\)"):
        br.Model("y ~ x").fit({"x": X, "y": y})


def test_a_linear_model_of_a_binary_response_can_be_asked_for():
    data = {"x": X, "y": [0, 0, 1, 1], "label": ["a", "a", "b", "b"]}
    flat, line = {"prior": br.Flat(), "noise": br.Known(sd=1)}, [-0.5, 0.4]
    for formula in ("y ~ x", "I(label == 'b') ~ x"):
        assert_allclose(br.Model(formula, likelihood=br.Gaussian(), **flat).fit(data).mean, line)
    assert_allclose(br.Model(**flat).fit(np.c_[np.ones(4), X], data["y"]).mean, line)
    assert_allclose(br.least_squares("y ~ x", data).coef, line)


@pytest.mark.parametrize(
    ("y", "likelihood", "message"),
    [
        ([0.25, 1, 1, 0], br.Binomial("n"), "a count, but at row 0.*not their share"),
        ([1, 1, 7, 0], br.Binomial("n"), "at most n.*row 2"),
        ([1, 2, 2, 1], br.Binomial(), "0 or 1, but at row 1"),
        ([1, 2.5, 2, 1], br.Poisson(), "a count, but at row 1"),
        ([1, 2, 2, -1], br.NegativeBinomial(), "a count, but at row 3"),
        (["a", "b", "c", "a"], br.Binomial(), "two labels, but 'y' has 'a', 'b', 'c'"),
        (["a"] * 4, br.Binomial(), "success="),
        (["no", "yes"] * 2, br.Binomial(success="Yes"), "Did you mean 'yes'"),
    ],
)
def test_an_impossible_response_is_refused(y, likelihood, message):
    with pytest.raises(br.BayesregError, match=message):
        prepared(y, likelihood, n=[4, 4, 4, 4])


def test_shares_become_counts_as_advised():
    shares, likelihood = [0.1, 0.7, 1, 0], br.Binomial("n")
    with pytest.raises(br.BayesregError, match=r"I\(round\(share \* n\)\)"):
        prepared(shares, likelihood, n=10)
    rows = prepared(shares, likelihood, "I(round(y * n)) ~ x", n=10)[1]
    assert_array_equal(rows.response.values, [1, 7, 10, 0])


def test_a_design_matrix_is_checked_too():
    with pytest.raises(br.BayesregError, match="a count, but at row 1"):
        prepare(br.Model(likelihood=br.Poisson()), np.ones((2, 1)), [1, 0.5])


def test_no_exposure_is_refused():
    with pytest.raises(br.BayesregError, match="infinite at row 2"):
        prepared([1, 2, 0, 1], br.Poisson(), "y ~ x + offset(log(years))", years=[1, 2, 0, 1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"likelihood": br.Poisson(), "noise": br.Known(sd=1)}, "NegativeBinomial"),
        ({"likelihood": br.Binomial(), "weights": "n"}, r"counts='n'.*trials='n'"),
        ({"likelihood": br.Poisson(), "weights": "n"}, "offset"),
        ({"likelihood": br.Poisson(), "correlation": br.ARMA(1)}, r"smooth\(time\)"),
        ({"counts": "n", "correlation": br.ARMA(1)}, "one by one"),
        ({"likelihood": br.Binomial("scale(n)")}, "arithmetic on columns"),
    ],
)
def test_what_cannot_work_names_the_nearest_model(arguments, message):
    with pytest.raises(br.BayesregError, match=message):
        br.Model("y ~ x", **arguments)


@pytest.mark.parametrize("trials", ["y + alive", "group size", "`group size`"])
def test_trials_are_a_column_or_an_expression(trials):
    columns = {"alive": [5, 5, 6, 8]} if "+" in trials else {"group size": [5, 6, 7, 8]}
    design, rows, _ = prepared(OUTCOMES, br.Binomial(trials), "y ~ .", **columns)
    assert design.layout.names == ("Intercept", "x")
    assert_array_equal(rows.response.trials, [5, 6, 7, 8])
    assert next(new_rows(design, {"x": X}))[0].response.trials is None
    new = {"x": [1, 2], "y": [1, None], "alive": [3, 3], "group size": [4, None]}
    assert_array_equal(next(new_rows(design, new))[0].response.trials, [4, 1])


def test_later_rows_keep_the_meaning_of_the_labels():
    design = prepared(["no"] * 4, br.Binomial(success="yes"))[0]
    later = added_data(design, {"x": [1, 2], "y": ["yes", "no"]}, None, None, False)
    assert_array_equal(later.rows().response.values, [1, 0])
    with pytest.raises(br.BayesregError, match="two labels"):
        added_data(design, {"x": [1], "y": ["Yes"]}, None, None, False)
    reversed_order = pd.Categorical(["no", "yes"] * 2, ["yes", "no"])
    with pytest.raises(br.BayesregError, match="read the response differently"):
        design.joined(prepared(reversed_order, br.Binomial())[0])


@pytest.fixture(scope="module")
def counted():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=40), "g": rng.choice(list("abcde"), 40)})
    table = table.assign(w=rng.uniform(1, 2, 40), n=rng.integers(0, 5, 40))
    return table.assign(y=table.x + (table.g == "a") + rng.normal(size=40))


@pytest.mark.parametrize(
    ("formula", "arguments"),
    [
        ("y ~ x + g", {}),
        ("y ~ x + (1 | g) + offset(w)", {"weights": "w"}),
        ("y ~ x", {"noise": br.Varying("x")}),
    ],
)
def test_a_counted_row_is_so_many_rows(counted, formula, arguments):
    model = br.Model(formula, counts="n", **arguments)
    repeated = counted.loc[counted.index.repeat(counted.n)]
    expected = br.Model(formula, **arguments).fit(repeated)
    for fit in (model.fit(counted), model.fit(counted[:20]).update(counted[20:])):
        assert (fit.rows_used, fit.rows_dropped) == (counted.n.sum(), 0)
        assert_allclose(fit.summary(), expected.summary(), rtol=1e-5, atol=1e-6)
        assert_allclose(fit.log_evidence, expected.log_evidence)


@pytest.mark.parametrize("n", [2.5, -1, np.inf])
def test_counts_are_whole_numbers(n):
    with pytest.raises(br.BayesregError, match="row 1"):
        prepared(X[::-1], None, counts="n", n=[1, n, 1, 1])


def test_a_summary_can_keep_its_rows(counted):
    table = counted.assign(y=counted.n % 2, size=3).sort_values("g", ascending=False)
    model = br.Model("y ~ x + (1 | g) + offset(w)", likelihood=br.Binomial("size"), counts="n")
    first = training_data(parsed_formula(model), table[:20])
    later = added_data(first.design, table[20:], None, None, False)
    summary = summarise(first.rows(), keep_rows=True)
    summary = summary.widened(first.design.layout, later.design.layout)
    summary = summary.merged(summarise(later.rows(), keep_rows=True))
    kept, whole = summary.as_cells().rows, prepare(model, table)[1]
    assert_array_equal(kept.phi.toarray(), whole.phi.toarray())
    assert_array_equal(kept.offset, whole.offset)
    for name in ("values", "trials", "counts"):
        assert_array_equal(getattr(kept.response, name), getattr(whole.response, name))
    assert summary.count == Moments.of(whole).count == 3 * table.n.sum()
    assert_allclose(summary.moments.sd, Moments.of(whole).sd, atol=1e-12)
