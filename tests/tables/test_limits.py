"""Cells such as <0.5 in a response, and the order of an ordinal one."""

import pandas as pd
import pytest
from reading import save

import bayesreg as br
from bayesreg.specification.source import marks_of
from bayesreg.tables.sources import open_source


def limits(data):
    [chunk] = open_source(data).chunks({"y": "limit"})
    return list(zip(chunk.y, chunk[marks_of("y")], strict=True))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("site,y\na,<0.5\nb,1.25\nc,>200\nDam: east,<0.5\n", {}),
        ("Lead\n\nsite;y\na;< 0,5\nb;1,25\nc;≥200\nd;<=0,5\n", {}),
        ("y\n＜0.5\n1.25\n>= 200\n≤.5\n", {}),
        ("y,n\n<0.5 mg,1\n1.25 mg,1\n>200 mg,1\n<0.5,1\n", {"units": "mg"}),
    ],
)
def test_cells_mark_themselves(tmp_path, text, options):
    found = limits(br.Table(save(tmp_path, text), **options))
    assert found == [(0.5, -1), (1.25, 0), (200, 1), (0.5, -1)]


def test_in_a_frame_too_and_a_limit_is_no_code_for_a_gap():
    found = limits({"y": ["<0.5", 1.25, 2, 3, ">999", ">999"]})
    assert found == [(0.5, -1), (1.25, 0), (2, 0), (3, 0), (999, 1), (999, 1)]
    assert limits({"y": [1.5, 2]}) == [(1.5, 0), (2, 0)]


@pytest.mark.parametrize("count", [1, 9])
@pytest.mark.parametrize(("cell", "says"), [("<0.5", "such, use"), ("ND", "write its limit")])
def test_without_censoring_the_refusal_gives_the_remedy(tmp_path, count, cell, says):
    path = save(tmp_path, "x,y\n" + f"1,{cell}\n" * count + "2,0.7\n3,0.9\n4,1.3\n")
    with pytest.raises(br.BayesregError, match=rf"'y' at line 2 .*{says}.*Censored\(\)"):
        br.Model("y ~ x").fit(path)
    with pytest.raises(br.BayesregError) as refusal:
        br.Model("x ~ y").fit(path)
    assert "Censored" not in str(refusal.value)


@pytest.mark.parametrize("ordered", [True, False])
def test_only_an_ordered_category_gives_ratings_their_order(tmp_path, ordered):
    rows = pd.DataFrame({"y": pd.Categorical(["low", "high"], ["low", "high"], ordered)})
    rows.to_parquet(tmp_path / "a")
    for data in (rows, tmp_path / "a"):
        [chunk] = open_source(data).chunks({"y": "ordered"})
        assert chunk.y.cat.ordered == ordered


@pytest.mark.parametrize("right", [999, "y == 999"])
def test_a_number_that_the_censoring_names_is_no_code_for_a_gap(right):
    rows = {"y": [3, 5, 4, 7, 6, 999, 999]}
    model = br.Model("log(y) ~ 1", censoring=br.Censored(right=right))
    assert model.fit(rows).update({"y": [999, 2, 3, 4]}).rows_used == 11
    with pytest.raises(br.BayesregError, match="holds 9999"):
        model.fit({"y": [*rows["y"], 9999]})
