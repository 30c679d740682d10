from decimal import Decimal
from itertools import pairwise

import formulaic
import numpy as np
import pandas as pd
import pytest
from designs import matrix, mixed_table
from numpy.testing import assert_allclose

import bayesreg as br
from bayesreg.specification.formula.expressions import spelled
from bayesreg.specification.formula.guard import parse_expression

TABLE = mixed_table()

SHARED_WITH_FORMULAIC = """
    1; x + z; x - 1; 0 + g; g + h; g * h; g:h; 0 + g:h; g:x; x * g; g / x; g * h * x
    (x + z + g)**2; x * z - z; g:h + h:x; flag; C(k); C(k):x; C(flag); C(x > 1.5); C(g == 'a')
    C(g, contr.treatment('c')); C(k, contr.treatment(base=10)); C(g, levels=['c', 'a', 'b'])
    C(flag, contr.treatment(True)); C(flag, levels=[True, False])
    C(g, contr.sum) * h; C(g, contr.helmert); C(g, contr.diff); C(g, contr.SAS); 0 + C(g, contr.sum)
    center(x) + scale(z); scale(x, ddof=0); scale(x, center=False); center(log(x)):g
    poly(x, 3); poly(x, 2):g; poly(x, 2):poly(z, 2); bs(x, df=6); bs(x, df=4, degree=1):h
    bs(x, knots=[1.2, 1.5], lower_bound=0, upper_bound=3); bs(x, df=5, include_intercept=True)
    0 + bs(x, df=5, include_intercept=True); I(x**2) + I(x / (1 + z * z)); {x * z}; I(-x % 0.3)
    np.log(x) + exp(z) + log10(x); np.maximum(z, 0); np.where(z > 0, x, 0); np.sin(2 * np.pi * x)
    C(g, contr.poly); C(k, contr.poly)
"""


@pytest.mark.parametrize("terms", SHARED_WITH_FORMULAIC.strip().replace("\n", ";").split(";"))
def test_names_and_values_are_formulaics(terms):
    theirs = formulaic.model_matrix(terms, TABLE, context={})
    ours, new = matrix(terms, TABLE), TABLE[[False, True] * 24][:2]
    assert list(ours) == list(theirs)
    assert_allclose(ours, theirs.astype(float), atol=1e-12)
    assert_allclose(matrix(terms, TABLE, new), ours.iloc[new.index], atol=1e-12)


def test_in_adds_no_main_effect_as_in_r():
    assert list(matrix("x %in% g", TABLE)) == ["Intercept", "x:g[a]", "x:g[b]", "x:g[c]"]
    with pytest.raises(br.BayesregError, match="x:a:b"):
        matrix("x %in% (g + h)", TABLE)


def test_a_dot_is_every_other_column():
    names = list(matrix(". - day - flag", TABLE, weights="k"))
    assert names == ["Intercept", "x", "z", "g[T.b]", "g[T.c]", "h[T.v]"]
    with pytest.raises(br.BayesregError, match=r"no column 'Day'. Did you mean 'day'"):
        matrix(". - Day", TABLE)


@pytest.mark.parametrize("formula", ["y ~ y", "y ~ x:y", "y ~ spline(y, 3)", "log(y) ~ log(y)"])
def test_the_response_cannot_be_among_the_terms(formula):
    with pytest.raises(br.BayesregError, match="cannot predict itself"):
        br.Model(formula)


def test_a_column_of_the_response_can_be_a_term():
    fit = br.least_squares("I(a - b) ~ b", {"a": [1, 4, 7], "b": [0, 1, 2]})
    assert_allclose(fit.coef, [1, 2])


@pytest.mark.parametrize("terms", ["x - typo", "x * z - x:typo", "x - log(typo)"])
def test_taking_away_what_is_not_there_is_refused(terms):
    with pytest.raises(br.BayesregError, match=r"takes away .*typo"):
        br.Model(f"y ~ {terms}")


def test_a_long_sum_is_refused_with_a_remedy_that_works():
    half = " + ".join(["x"] * 30)
    with pytest.raises(br.BayesregError, match="Split it with brackets"):
        matrix(f"0 + I({half} + {half})", TABLE)
    assert_allclose(matrix(f"0 + I(({half}) + ({half}))", TABLE).iloc[:, 0], 60 * TABLE["x"])


def test_an_unseen_level_is_refused_and_a_missing_one_is_not():
    with pytest.raises(br.BayesregError, match=r"'g' is 'z' at row 1.*'a', 'b', 'c'"):
        matrix("g", TABLE, {"g": ["a", "z"]})
    assert matrix("g", TABLE, {"g": ["c"]}).to_numpy().tolist() == [[1, 0, 1]]
    assert not matrix("0 + group(g)", TABLE, {"g": ["z"]}).to_numpy().any()


def test_integers_do_not_fill_the_dummies_of_text_levels():
    with pytest.raises(br.BayesregError, match="known levels"):
        matrix("g", TABLE, {"g": [0, 1]})
    assert matrix("C(g)", {"g": ["1", "2", "x"]}, {"g": [2]}).to_numpy().tolist() == [[1, 1, 0]]


def test_a_missing_input_keeps_its_place_under_a_repeated_index():
    fit = br.least_squares("y ~ x", {"x": [0, 1, 2], "y": [0, 2, 4]})
    predicted = fit.predict(pd.DataFrame({"x": [1, np.nan, 3]}, index=[7, 7, 7]))
    assert_allclose(predicted, [2, np.nan, 6])


def test_one_missing_value_does_not_spoil_a_transform():
    phi = matrix("0 + center(x) + scale(x)", {"x": [1, np.nan, 4, 7, 99], "y": [0] * 4 + [None]})
    assert_allclose(phi.T, [[-3, 0, 3], [-1, 0, 1]])


def test_like_names_do_not_share_a_mean():
    table = {"a b": [0, 2], "a.b": [10, 30], "a_b": [100, 300]}
    phi = matrix("0 + center(`a b`) + center(`a.b`) + center(a_b)", table)
    assert_allclose(phi.iloc[1], [1, 10, 100])


def test_powers_mean_what_they_say():
    assert_allclose(matrix("0 + exp10(x)", {"x": [2, 3]}).T, [[100, 1000]])
    for terms in ("x^2", "x**2", "I(x^2)", "log(x)^2"):
        with pytest.raises(br.BayesregError, match=r"x\*\*2"):
            matrix(terms, TABLE)


def test_integers_do_not_overflow():
    big = np.array([100_000], dtype=np.int32)
    assert_allclose(
        matrix("0 + I(a * b) + a:b + I(a**5)", {"a": big, "b": big}), [[1e10, 1e25, 1e10]]
    )


def test_decimals_are_numbers_and_the_string_dtype_is_labels():
    table = {"d": [Decimal("1.5"), Decimal(2)], "s": pd.array(["a", "b"], dtype="string")}
    assert matrix("d + s", table).to_dict("list") == {
        "Intercept": [1, 1],
        "d": [1.5, 2],
        "s[T.b]": [0, 1],
    }


def test_a_declared_order_sets_the_baseline():
    sizes = pd.Categorical(["large", "small"], ["small", "unused", "large"], ordered=True)
    assert list(matrix("size", {"size": sizes})) == ["Intercept", "size[T.large]"]


def test_quantile_splines_carry_on_beyond_the_training_range():
    beyond = matrix("0 + bs(x)", {"x": [0, 0.5, 1]}, {"x": [2]})
    assert_allclose(beyond, [[3 * 2 * (1 - 2) ** 2, 3 * 2**2 * (1 - 2), 2**3]])


@pytest.mark.parametrize(
    "name", ["µg", "class", "C", "log", "a.b", "größe", "_0_", "pi", "f0", "`a b`", "`2 (m/s)`"]
)
def test_any_name_works_inside_a_call(name):
    phi = matrix(f"0 + log({name}) + {name}:C(g)", {name.strip("`"): [1, np.e], "g": ["a", "a"]})
    assert list(phi) == [f"log({name})", f"{name.strip('`')}:C(g)[a]"]
    assert_allclose(phi, [[0, 1], [1, np.e]])


def test_arithmetic_on_a_basis_acts_on_each_column():
    assert_allclose(matrix("0 + I(z * polynomial(x, 2))", {"x": [3], "z": [2]}), [[6, 18]])


def test_conditions():
    table = {"x": [0, 2, 3], "g": ["it's", 'a "b"', "it's"]}
    terms = r"""0 + I(g == 'it\'s') + I((g != "it's") | (x < 1)) + where(x > 0, log(x), -1)"""
    assert_allclose(matrix(terms, table).T, [[1, 0, 1], [1, 1, 0], [-1, np.log(2), np.log(3)]])


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("log(0 * x)", "infinite at row 0"),
        ("I(log(z) > 0)", "undefined at row"),
        ("I(x - x.mean())", "may not call 'x.mean'"),
        ("I(flag & x > 1)", "brackets of its own"),
        ("I(1 < x < 2)", "brackets of its own"),
        ("I(x > '1')", "without quotes"),
        ("I('a' == g)", "column first"),
        ("log(g)", "not a number"),
        ("x z", "between `x` and `z`"),
        ("(x] + [", "Cannot read"),
        ("flga", "Did you mean 'flag'"),
        ("C(g, Treatment('b'))", "contr.treatment"),
        ("C(g, contr.treatment(ref='b'))", "baseline alone"),
        ("C(g, contr.treatment('q'))", "no level 'q' to be the baseline"),
        ("C(g, ['sum'])", "second argument"),
        ("C(g, levels='abc')", "must list"),
        ("C(g, levels=['a', 'b'])", "'g' is 'c'"),
        ("group(g, levels=['a', 'b'])", "need no listing"),
        ("x * (day + group(g))", "term of its own"),
        ("smooth(x):g", "interaction"),
        ("0", "no terms"),
        ("1/x", r"Write I\(1/x\)"),
        ("C(g, levels=['a', 'a'])", "a level twice"),
        ("I(poly(x, 2) * poly(z, 3))", "differ in number of columns"),
        ("(gaussian(x, 60) | g)", "effects per level.*: 61"),
    ],
)
def test_refusals(terms, message):
    with pytest.raises(br.BayesregError, match=message):
        matrix(terms, TABLE)


@pytest.mark.parametrize("seed", range(3))
def test_chunks_settle_the_same_design_as_the_whole(seed):
    terms = """scale(x) * g + gaussian(center(z), 3) + poly(z, 2) + bs(x, df=5) + C(k, contr.sum)
        + spline(day, 4) + wavelet(scale(log(x)), 2) + group(h) + C(center(flag) > 0)"""
    table = TABLE.sort_values("g").assign(x=lambda rows: rows.x.mask(np.arange(48) < 4))
    cuts = [0, 0, 3, *np.sort(np.random.default_rng(seed).integers(3, 48, 6)), 48]
    chunks = [table[start:end] for start, end in pairwise(cuts)]
    pd.testing.assert_frame_equal(matrix(terms, iter(chunks)), matrix(terms, table), atol=1e-12)


def test_user_functions_take_columns_labels_and_options():
    def hinges(x, *, at):
        x -= 1  # Changes only its own copy.
        return np.maximum(x[:, None] + 1 - at, 0)

    functions = {"hinges": hinges, "late": lambda g: g > "a"}
    table = {"x": [0, 2, 5], "g": ["a", "b", "c"]}
    phi = matrix("0 + hinges(x, at=[1, 3]) + late(g) + x", table, functions=functions)
    assert list(phi)[:2] == ["hinges(x, at=[1, 3])[1]", "hinges(x, at=[1, 3])[2]"]
    assert_allclose(phi.T, [[0, 1, 4], [0, 0, 2], [0, 1, 1], [0, 2, 5]])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x - x.mean(), "depending on the other rows"),
        (np.cumsum, "depending on the other rows"),
        (lambda x: x[:, None] ** np.arange(len(x)), "depending on the other rows"),
        (np.sum, "must give an array"),
        (lambda x: x.missing, "failed to give numbers"),
        (lambda x: x * 1j, "failed to give numbers"),
        (lambda x: x * np.nan, "undefined"),
    ],
)
def test_a_user_function_must_give_numbers_row_by_row(function, message):
    with pytest.raises(br.BayesregError, match=message):
        matrix("f(x)", TABLE, functions={"f": function})


@pytest.mark.parametrize("text", ["x * z", "log(x) * exp(z)", "-x", "g == 'a'", "I(x + 1)"])
def test_a_spelled_factor_is_the_same_factor_as_a_term_and_as_an_argument(text):
    typed = spelled(parse_expression(text, {}, ()))
    found, meant = (matrix(f"0 + {x} + I({x}**2):z", TABLE) for x in (typed, f"I({text})"))
    assert found.columns[0] == text
    assert_allclose(found, meant)
