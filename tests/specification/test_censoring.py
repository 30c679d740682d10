"""The bounds of censored rows, the ranks of ratings, and the columns of extra zeros."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesreg as br
from bayesreg.model import prepare
from bayesreg.specification.censoring import Censored
from bayesreg.specification.likelihoods import Ordinal, Weibull
from bayesreg.tables.dataset import added_data, new_rows

INF, NAN = np.inf, np.nan
TABLE = pd.DataFrame(
    {
        "y": [0.0, 1, 2, 4],
        "x": [1.0, 3, 2, 5],
        "g": list("abab"),
        "status": [1, 2, 2, 1],
        "start": [NAN, 1, 2, 3],
        "end": [1, 1, 4, NAN],
    }
)


def prepared(formula, data=TABLE, **arguments):
    return prepare(br.Model(formula, **arguments), data)


@pytest.mark.parametrize(
    ("left_side", "censoring", "lower", "upper"),
    [
        ("y", Censored(), [0, 1, 2, 4], [0, 1, 2, 4]),
        ("y", Censored(left=1, right=3), [-INF, -INF, 2, 3], [1, 1, 2, INF]),
        ("y", Censored(right="status == 1"), [0, 1, 2, 4], [INF, 1, 2, INF]),
        ("y", Censored(left="g == 'b'"), [0, -INF, 2, -INF], [0, 1, 2, 4]),
        ("log2(y)", Censored(left=0.5), [-INF, 0, 1, 2], [-1, 0, 1, 2]),
        ("I(1 / y)", Censored(left=0.5), [2, 1, 0.5, 0.25], [INF, 1, 0.5, 0.25]),
        ("I(y / x)", Censored(left="y < 1"), [-INF, 1 / 3, 1, 0.8], [0, 1 / 3, 1, 0.8]),
        ("start", Censored(upper="end"), [-INF, 1, 2, 3], [1, 1, 4, INF]),
        ("start", Censored(upper="end", right="x == 2"), [-INF, 1, 2, 3], [1, 1, INF, INF]),
        ("log2(y)", Censored(upper="2 * end"), [-INF, 0, 1, 2], [1, 1, 3, INF]),
    ],
)
def test_bounds(left_side, censoring, lower, upper):
    design, rows, resolved = prepared(f"{left_side} ~ x", censoring=censoring)
    assert_allclose(rows.response.bounds, [lower, upper])
    values = rows.response.values
    assert (np.isfinite(values) & (lower <= values) & (values <= upper)).all()
    assert not resolved.is_gaussian
    assert len(next(new_rows(design, {"x": [1]}))[0]) == 1


def test_an_interval_with_neither_end_is_a_gap():
    table = TABLE.assign(end=[NAN, 1, 4, NAN]).drop(columns=["y", "g", "status"])
    design, rows, _ = prepared("start ~ .", table, censoring=Censored(upper="end"))
    assert (len(rows), rows.dropped, design.layout.names) == (3, 1, ("Intercept", "x"))


def test_a_smooth_is_sized_on_rows_that_are_all_half_open():
    x = np.linspace(1, 2, 60)
    table = {"x": x, "start": np.where(x < 1.5, x, NAN), "end": np.where(x < 1.5, NAN, x)}
    arguments = {"likelihood": Weibull(), "censoring": Censored(upper="end")}
    assert prepared("start ~ smooth(x)", table, **arguments)[1].response.censored.all()


@pytest.mark.parametrize(
    ("formula", "censoring", "message"),
    [
        ("y ~ x", {"right": "status"}, "true or false.*row 1.*status == "),
        ("y ~ x", {"left": "x < 3", "right": "g == 'a'"}, "row 0 is marked .* left and on the"),
        ("y ~ x", {"right": "g"}, "true or false.*row 0, g is a.*g == "),
        ("y ~ x", {"right": "status == 0"}, "looks for '0' in 'status', which holds only '1', '2'"),
        ("y ~ x", {"right": "g != 'A'"}, "looks for 'A' in 'g'"),
        ("x ~ 1", {"upper": "y"}, "row 0 has y below"),
        ("y ~ x", {"left": "0.5"}, "without quotes"),
        ("y ~ x", {"left": 2, "right": 1}, "below the limit"),
        ("y ~ x", {"left": True}, "column or a condition"),
        ("I(y + x) ~ 1", {"left": 2}, "several columns"),
        ("I((y - 2)**2) ~ 1", {"left": 0.5}, "rises and falls"),
        ("log(y) ~ 1", {"right": 3}, "infinite at row 0"),
    ],
)
def test_unclear_censoring_is_refused(formula, censoring, message):
    with pytest.raises(br.BayesregError, match=message):
        prepared(formula, censoring=Censored(**censoring))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"likelihood": br.Poisson()}, "Ordinal"), ({"correlation": br.ARMA(1)}, "censoring=")],
)
def test_what_cannot_be_censored(arguments, message):
    with pytest.raises(br.BayesregError, match=message):
        br.Model("y ~ x", censoring=Censored(), **arguments)


RATINGS = ["low", "high", "mid", "low"]
IN_ORDER = ("low", "mid", "high")


@pytest.mark.parametrize(
    ("y", "stated", "levels", "ranks"),
    [
        (RATINGS, IN_ORDER, IN_ORDER, [1, 3, 2, 1]),
        (pd.Categorical(RATINGS, IN_ORDER, ordered=True), None, IN_ORDER, [1, 3, 2, 1]),
        ([2, 10, 5, 2], None, ("2", "5", "10"), [1, 3, 2, 1]),
        ([1, 4, 2, 5], [1, 2, 3, 4, 5], tuple("12345"), [1, 4, 2, 5]),
    ],
)
@pytest.mark.parametrize("terms", ["g", "0 + g"])
def test_ratings_become_ranks_and_have_no_intercept(y, stated, levels, ranks, terms):
    design, rows, resolved = prepared(f"y ~ {terms}", TABLE.assign(y=y), likelihood=Ordinal(stated))
    assert_array_equal(rows.response.values, ranks)
    assert (resolved.likelihood.levels, design.layout.names) == (levels, ("g[T.b]",))


@pytest.mark.parametrize("y", [RATINGS, pd.Categorical(RATINGS)])
@pytest.mark.parametrize("likelihood", [Ordinal(), None])
def test_labels_with_no_stated_order_are_refused(y, likelihood):
    with pytest.raises(br.BayesregError, match=r"from the lowest.*Ordinal\(\["):
        prepared("y ~ x", TABLE.assign(y=y), likelihood=likelihood)


def test_later_ratings_keep_their_ranks_and_bring_no_level():
    design = prepared("y ~ x", likelihood=Ordinal())[0]
    later = added_data(design, {"x": [1], "y": [4]}, None, None, False)
    assert_array_equal(later.rows().response.values, [4])
    with pytest.raises(br.BayesregError, match=r"'3' at row 0.*Ordinal"):
        added_data(design, {"x": [1], "y": [3]}, None, None, False).rows()


def test_the_formula_of_extra_zeros_has_columns_of_its_own():
    design, rows, _ = prepared("y ~ x", likelihood=br.Poisson(zeros="g"))
    assert design.noise_names == ("g[T.b]",)
    assert_array_equal(rows.noise_phi[:, 0], [0, 1, 0, 1])
    with pytest.raises(br.BayesregError, match="zeros= has no terms with a bar"):
        br.Model("y ~ x", likelihood=br.Poisson(zeros="(1 | g)"))
