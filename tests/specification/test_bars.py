"""Terms with a bar: their meaning, their columns and their priors."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg.model import prepare
from bayesreg.specification.formula.parsing import Formula
from bayesreg.specification.priors.blocks import CorrelatedBlock
from bayesreg.tables.dataset import added_data, new_rows, training_data

TABLE = pd.DataFrame(
    {
        "y": [1.0, 3, 2, 5, 4, 7],
        "x": [1.0, 2, 3, 4, 5, 7],
        "g": [10, 2, 10, 2, 3, 3],
        "f": list("uvvuuv"),
    }
)


def prepared(formula, table=TABLE, **arguments):
    return prepare(br.Model(formula, **arguments), table)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("(1|g)", "Intercept + (1 | g)"),
        ("(1 + x | g) + x", "Intercept + x + (x | g)"),
        ("(x - 1 | g) - 1 + x", "x + (0 + x | g)"),
        ("(1 | g/f) + (1 || g)", "Intercept + (1 | g) + (1 | g:f)"),
        ("x + (x*f || C(g)) + f", "Intercept + x + f + (x + f + x:f || g)"),
    ],
)
def test_spellings(typed, meant):
    assert Formula.parse(f"y ~ {typed}").canonical == f"y ~ {meant}"


def test_columns_are_indicators_times_effects():
    design, rows, _ = prepared("y ~ x + (x + f | g) + (1 | g:f)")
    columns = dict(zip(design.layout.names, rows.phi.toarray().T, strict=True))
    assert rows.fixed_phi.shape == (6, 2) and len(columns) == 2 + 9 + 6
    assert design.layout.groups[0].levels == ("2", "3", "10")
    for level in (2, 3, 10):
        among = TABLE.g.to_numpy() == level
        assert (columns[f"(x + f | g)[{level}, Intercept]"] == among).all()
        assert (columns[f"(x + f | g)[{level}, x]"] == among * TABLE.x).all()
        assert (columns[f"(x + f | g)[{level}, f[T.v]]"] == among & (TABLE.f == "v")).all()
        assert (columns[f"(1 | g:f)[{level}:u]"] == among & (TABLE.f == "u")).all()


def test_colons_in_labels_do_not_join_groups():
    table = {"y": [1.0, 2], "a": ["p:q", "p"], "b": ["r", "q:r"]}
    assert len(prepared("y ~ (1 | a:b)", table)[0].layout.groups[0].levels) == 2


def test_a_dot_leaves_out_the_groups():
    assert list(prepared("y ~ . + (1 | g)")[0].layout.terms) == ["Intercept", "x", "f", "(1 | g)"]


def test_new_levels_and_the_average_group():
    design = prepared("y ~ f + (x | g)")[0]
    ((rows, _, _),) = new_rows(design, {"x": [2.0, 9], "g": [3, 4], "f": ["u", "v"]})
    assert rows.groups[0].codes.tolist() == [1, -1]
    assert rows.groups[0].values.tolist() == [[1, 2], [1, 9]]
    assert rows.unseen["(x | g)"].tolist() == ["", "4"]
    ((rows, _, _),) = new_rows(design, {"f": ["u", "v"]}, groups=False)
    assert not rows.unseen and rows.phi.toarray().tolist() == [[1] + [0] * 7, [1, 1] + [0] * 6]


def test_growing_and_joining_give_the_design_of_all_rows():
    formula = Formula.parse("y ~ x + (x | g/f)")
    first, second, whole = (training_data(formula, t).design for t in (TABLE[:3], TABLE[3:], TABLE))
    assert added_data(first, TABLE[3:], None, None, False).design.layout.names == whole.layout.names
    assert first.joined(second).layout.names == whole.layout.names


def test_default_prior_on_slopes_depends_on_neither_origin_nor_units():
    def implied(table):
        """The prior covariance of the rows' group effects, at sds equal to their prior means."""
        _, rows, resolved = prepared("y ~ x + (x | g)", table)
        (block,) = (each for each in resolved.blocks if isinstance(each, CorrelatedBlock))
        scales = [prior.scale for prior in block.covariance.sd_priors]
        effects = rows.groups[0].values @ block.covariance.root(np.append(np.log(scales), 0.3))
        return effects @ effects.T

    moved = TABLE.assign(x=2000 + 12 * TABLE.x, y=1000 * TABLE.y)
    np.testing.assert_allclose(implied(moved), 1e6 * implied(TABLE), rtol=1e-9)


def test_a_category_has_one_default_prior_in_both_codings():
    def implied(formula):
        _, rows, resolved = prepared(formula, TABLE.assign(c=np.resize(list("abc"), len(TABLE))))
        (block,) = (each for each in resolved.blocks if isinstance(each, CorrelatedBlock))
        logs = np.log([prior.scale for prior in block.covariance.sd_priors])
        effects = rows.groups[0].values @ block.covariance.root(np.r_[logs, 0.3, -0.2, 0.5])
        return effects @ effects.T

    np.testing.assert_allclose(implied("y ~ c + (0 + c | g)"), implied("y ~ c + (c | g)"))


def test_hyperparameters_and_stated_priors():
    stated = {"(1+x|g)": br.Correlated(sd=[br.HalfNormal(1), br.HalfNormal(2)], eta=3)}
    resolved = prepared("y ~ (x | g) + (x || f)", prior=stated)[2]
    assert resolved.theta.names == (
        *("sigma", "sd(Intercept | g)", "sd(x | g)", "cor(Intercept, x | g)"),
        *("sd(Intercept | f)", "sd(x | f)"),
    )
    described = resolved.described()
    assert described["sd(x | g)"] == "HalfNormal(scale=2)"
    assert described["cor(Intercept, x | g)"] == "LKJ(eta=3)"
    covered = np.concatenate([block.columns for block in resolved.blocks])
    assert sorted(covered) == list(range(11))


def test_one_prior_for_all_leaves_bar_terms_their_scales():
    resolved = prepared("y ~ x + (1 | g)", prior=br.Normal(sd=[1, 2]))[2]
    assert resolved.theta.names == ("sigma", "sd(Intercept | g)")


@pytest.mark.parametrize(
    ("formula", "prior", "message"),
    [
        ("y ~ x | g", None, "brackets of its own"),
        ("y ~ x:(1 | g)", None, "part of no interaction"),
        ("y ~ x - (1 | g)", None, "plus sign"),
        ("y ~ (1 | g | f)", None, "one bar"),
        ("y ~ (0 | g)", None, "Nothing is left"),
        ("y ~ (x | 1)", None, "holds the groups"),
        ("y ~ (y | g)", None, "predict itself"),
        ("y ~ (smooth(x) | g)", None, "shared=True"),
        ("y ~ (1 | g) + (x | g)", None, "its own Intercept"),
        ("y ~ (1 | g:f) + (1 | f:g)", None, "its own Intercept"),
        ("y ~ (x | g)", {"(x | g)": br.Normal(sd=1)}, r"write \(x \|\| g\)"),
        ("y ~ (x | g)", {"(1 | g)": br.Normal(sd=1)}, r"they are '\(x \| g\)'"),
        ("y ~ (1 | g)", {"(1 | g)": br.Flat()}, "about zero"),
        ("y ~ (x | g)", {"(x | g)": br.Correlated(sd=[br.HalfNormal(1)])}, "one for each"),
        ("y ~ x", {"x": br.Correlated()}, "has none"),
    ],
)
def test_refusals(formula, prior, message):
    with pytest.raises(br.BayesregError, match=message):
        prepared(formula, prior=prior)


def test_point_estimates_refuse_bars():
    with pytest.raises(br.BayesregError, match="point estimate"):
        br.least_squares("y ~ x + (1 | g)", TABLE)


def test_many_levels_stay_sparse():
    count = 30_000
    table = {"y": np.arange(2.0 * count), "g": np.tile(np.arange(count), 2)}
    design, rows, _ = prepared("y ~ (1 | g)", table)
    assert len(design.layout.names) == count + 1 and rows.phi.nnz == 4 * count


def test_group_is_a_spelling_of_a_bar():
    fits = [
        br.Model(formula, prior={name: br.Normal(sd=br.HalfNormal(2))}).fit(TABLE)
        for formula, name in [("y ~ group( g ) + x", "group(g)"), ("y ~ x + (1 | g)", "(1 | g)")]
    ]
    pd.testing.assert_frame_equal(*(fit.summary() for fit in fits))
    own = br.Model("y ~ group(x)", functions={"group": np.floor}).fit(TABLE)
    assert own.mean.index.tolist() == ["Intercept", "group(x)"]
