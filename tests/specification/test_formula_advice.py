"""The advice in a formula's refusals, followed to the letter, leads to the model that was meant."""

import re

import numpy as np
import pandas as pd
import pytest
from designs import matrix, mixed_table
from numpy.testing import assert_allclose

import bayesreg as br
from bayesreg.model import prepare

TABLE = mixed_table().assign(**{"the site": lambda table: table.g})


def refusal_of(work, *arguments, **options):
    with pytest.raises(br.BayesregError) as refusal:
        work(*arguments, **options)
    return str(refusal.value)


@pytest.mark.parametrize(
    ("typed", "advised"),
    [
        ("s(x)", "smooth(x)"),
        ("s(x, k=10, by=g)", "smooth(x, 9, by=g)"),
        ("te(x, z)", "smooth(x, z)"),
        ("te(x, z, bs=c('cc', 'cr'))", "smooth(x, z, period=(…, None))"),
        ("smooth(x, bs='cc')", "smooth(x, period=…)"),
        ('s(g, bs="re")', "(1 | g)"),
        ('s(x, g, bs="re")', "(0 + x | g)"),
        ('s(g, x, bs="re")', "(0 + x | g)"),
        ('s(x, g, bs="fs")', "smooth(x, by=g, shared=True)"),
        ("s(x, k=5, fx=TRUE)", "spline(x, 4)"),
        ("factor(k)", "C(k)"),
        ("as.factor(`the site`)", "C(`the site`)"),
        ("factor(g, levels=c('c', 'b', 'a'))", "C(g, levels=['c', 'b', 'a'])"),
        ("relevel(factor(k), ref='2')", "C(k, contr.treatment('2'))"),
        ("ordered(k)", "C(k, contr.poly)"),
        ("interaction(g, h)", "C(g) * C(h)"),
        ("ns(x, df=5)", "spline(x, 5)"),
        ("pmax(z, 0)", "maximum(z, 0)"),
        ("atan(z)", "arctan(z)"),
        ("ifelse(z > 0, x, 0)", "where(z > 0, x, 0)"),
        ("smooth(x):g", "g + smooth(x, by=g)"),
        ("smooth(x, period=1):`the site`", "`the site` + smooth(x, period=1, by=`the site`)"),
        ("smooth(x):g:h", "g + smooth(x, by=g)"),
        ("smooth(x):smooth(z)", "smooth(x, z)"),
        ("x:group(g)", "y ~ x + (x | g)"),
        ("x:(1 | g)", "y ~ x + (x | g)"),
        ("(smooth(x) | g)", "smooth(x) + smooth(x, by=g, shared=True) + (1 | g)"),
        ("I(x < 0) | I(x > 1)", "I((x < 0) | (x > 1))"),
    ],
)
def test_another_spelling_is_told_ours(typed, advised):
    assert f"rite {advised}." in refusal_of(matrix, typed, TABLE)
    assert matrix(advised.replace("…", "1").removeprefix("y ~ "), TABLE).shape[1] > 1


@pytest.mark.parametrize(
    ("typed", "part", "advised"),
    [
        ("poly(x, 2, raw=TRUE)", "TRUE", "True"),
        ("bs(x, knots=c(1.3, 1.6))", "c(1.3, 1.6)", "[1.3, 1.6]"),
    ],
)
def test_a_part_in_rs_spelling_is_told_ours(typed, part, advised):
    assert refusal_of(matrix, typed, TABLE) == f"{part} is R's spelling. Write {advised}."
    assert matrix(typed.replace(part, advised), TABLE).shape[1] > 2


def test_a_new_level_is_predicted_by_the_advised_term():
    new = {"the site": ["elsewhere"]}
    message = refusal_of(br.Model("y ~ `the site`").fit(TABLE).predict, new)
    advised = re.search(r"use (\(.*\)), which", message)[1]
    assert np.isfinite(br.Model(f"y ~ {advised}").fit(TABLE).predict(new)["sd"]).all()


def test_an_id_gets_its_columns_as_advised():
    table = {"the name": [f"person {number}" for number in range(60)]}
    advised = re.search(r"write (C\(.*\)) if", refusal_of(matrix, "`the name`", table))[1]
    assert matrix(advised, table).shape == (60, 60)


def test_numbers_and_then_labels_are_read_as_advised():
    chunks = [pd.DataFrame({"y": [1.0, 2], "lot no": lots}) for lots in ([1, 2], ["2a", "3a"])]
    advised = re.search(r"write (C\(.*?\))", refusal_of(matrix, "`lot no`", chunks))[1]
    assert matrix(advised, chunks).shape == (4, 4)


def test_a_noise_formula_takes_the_advised_terms():
    message = refusal_of(br.Model, "y ~ x", noise=br.Varying("smooth(x)"))
    advised = " + ".join(re.findall(r"(\w+\([^)]*\)) in place of", message))
    design = prepare(br.Model("y ~ x", noise=br.Varying(advised)), TABLE)[0]
    assert len(design.noise_names) == 5


@pytest.mark.parametrize(
    ("typed", "remedy", "mended"),
    [
        ("spline(x, 4)", "span=(low, high)", "spline(x, 4, span=(1, 2))"),
        ("gaussian(x, 4)", "span=(low, high)", "gaussian(x, 4, span=(1, 2))"),
        ("smooth(x)", "span=(low, high)", "smooth(x, span=(1, 2))"),
        (
            "smooth(x, z, 3)",
            "(low, high), (low, high)",
            "smooth(x, z, 3, span=((1, 2), (-3, 3)))",
        ),
        ("center(x)", "center=, a number", "center(x, center=1.5)"),
        ("scale(x)", "center= and scale=", "scale(x, center=1.5, scale=0.3)"),
        ("poly(x, 2)", "polynomial(x, degree)", "polynomial(x, 2)"),
        ("bs(x, 4)", "knots=, lower_bound=", "bs(x, knots=[1.5], lower_bound=1, upper_bound=2)"),
        ("`the site`", "C(`the site`, levels=[…])", "C(`the site`, levels=['a', 'b', 'c'])"),
    ],
)
@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
def test_fits_merge_once_they_are_placed_as_advised(typed, remedy, mended):
    def fits(terms):
        model = br.Model(f"y ~ {terms}", prior=br.Normal(sd=1), noise=br.Known(sd=1))
        return [model.fit(rows) for rows in (TABLE[TABLE.g == "a"], TABLE[TABLE.g != "a"], TABLE)]

    assert remedy in refusal_of(br.merge, *fits(typed)[:2])
    *parts, whole = fits(mended)
    assert_allclose(br.merge(*parts).mean, whole.mean, atol=1e-10)


@pytest.mark.parametrize(
    ("response", "says"),
    [
        ("cbind(dead, alive)", "dead ~ …, with likelihood=Binomial(trials='dead + alive')"),
        ("Surv(days, died)", "Censored(right='died == 0')"),
        ("Surv(days, status == 2)", "Censored(right='(status == 2) == 0')"),
    ],
)
def test_rs_responses_are_respelled(response, says):
    with pytest.raises(br.BayesregError, match=re.escape(says)):
        br.Model(f"{response} ~ x")
