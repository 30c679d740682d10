"""Typed tables are read as they are typed."""

from datetime import datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import run
from reading import read

import bayesreg as br
from bayesreg.tables import blocks

IDS = [UUID(int=1), UUID(int=2)]
HUGE = [2**63 + 1, 2**63 + 2]
MONTHS = [datetime(2024, 1, 1), datetime(2024, 2, 1)]


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        (pl.Series([1, -2], dtype=pl.Int128), "any", [1, -2]),
        (pl.Series([2**100, 2**100 + 1], dtype=pl.Int128), "label", [2**100, 2**100 + 1]),
        (pl.Series([1.5, None], dtype=pl.Object), "any", [1.5, None]),
        (pl.Series(IDS, dtype=pl.Object), "any", list(map(str, IDS))),
        (pa.array([Decimal("0.1"), None], pa.decimal32(3, 1)), "any", [0.1, None]),
        (pa.array([Decimal("2.0")], pa.decimal64(3, 1)), "label", [2]),
        (pa.array([each.bytes for each in IDS], pa.uuid()), "any", list(map(str, IDS))),
        (pa.array(["a", None], pa.string_view()), "any", ["a", None]),
        (np.array(HUGE, dtype="uint64"), "label", HUGE),
        (HUGE, "label", HUGE),
        ([-1, *HUGE], "label", [-1, *HUGE]),
        ([2**70, 1], "any", [2.0**70, 1]),
        (np.array(["2024-01", "2024-02"], dtype="datetime64[M]"), "any", MONTHS),
        (["2024-01", "2024-02"], "number", MONTHS),
        (["2024-01", "2024-02"], "any", ["2024-01", "2024-02"]),
    ],
)
def test_unusual_types(cells, kind, expected):
    expected = list(map(str, expected)) if kind == "label" else expected
    assert read({"x": cells}, x=kind) == {"x": expected}
    assert read(iter([{"x": cells}]), x=kind) == {"x": expected}


def test_a_column_that_is_not_used_may_hold_anything():
    odd = {"a": pl.Series([object()], dtype=pl.Object), "b": [[1]], "c": [b"\xff"]}
    frame = pl.DataFrame({"x": [1], **odd})
    doubled = pd.DataFrame([[1, lambda: 0, 2j]], columns=["x", "a", "a"])
    for data in (frame, iter([frame]), doubled, iter([doubled])):
        assert read(data, "x") == {"x": [1]}


def test_an_integer_categorical_in_parquet_stays_labels(tmp_path, monkeypatch):
    rows = pd.DataFrame({"g": pd.Categorical([10, 2, 2, 7, 10, 7]), "y": [1, 2, 4, 3, 7, 5]})
    rows.to_parquet(tmp_path / "a.parquet")
    expected = br.least_squares("y ~ g", rows).coef
    monkeypatch.setattr(blocks, "CHUNK_ROWS", 2)
    found = br.least_squares("y ~ g", tmp_path / "a.parquet").coef
    assert list(found.index) == ["Intercept", "g[T.7]", "g[T.10]"]
    pd.testing.assert_series_equal(found, expected)


def test_int96_dates_do_not_wrap_around(tmp_path):
    days = [datetime(1500, 1, 1), datetime(9999, 12, 31)]
    pq.write_table(pa.table({"day": days}), tmp_path / "a", use_deprecated_int96_timestamps=True)
    assert read(tmp_path / "a", "day") == {"day": days}


@pytest.mark.parametrize("out", ["out.csv", "out.parquet"])
def test_predict_keeps_columns_of_unusual_types(tmp_path, out):
    br.Model("y ~ x").fit({"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]}).save(tmp_path / "a.fit")
    kept = {
        "id": pa.array([each.bytes for each in IDS], pa.uuid()),
        "view": pa.array(["a", "b"], pa.string_view()),
        "price": pa.array([Decimal("0.5"), Decimal("1.5")], pa.decimal32(3, 1)),
        "huge": pa.array(HUGE, pa.uint64()),
    }
    pq.write_table(pa.table({"x": [1, 2], **kept}), tmp_path / "new")
    flags = [word for name in kept for word in ("--keep", name)]
    run("predict", tmp_path / "a.fit", tmp_path / "new", *flags, "--out", tmp_path / out)
    assert read(tmp_path / out, "id", "view", "price", huge="label") == {
        "id": list(map(str, IDS)),
        "view": ["a", "b"],
        "price": [0.5, 1.5],
        "huge": list(map(str, HUGE)),
    }


@pytest.mark.parametrize("odd", [" a ", "TRUE", "2.0", "é", "a  b", "x.", "", None, "0.50"])
def test_many_labels_are_spelled_as_a_few_are(odd):
    many = [f"id {number}" for number in range(200)]
    alone = read({"g": [odd, "z"]}, g="label")["g"]
    assert read({"g": [*many, odd, "z"]}, g="label")["g"] == many + alone


def test_twins_are_noticed_among_many_labels(monkeypatch):
    monkeypatch.setattr(blocks, "CHUNK_ROWS", 100)
    with pytest.warns(br.BayesregWarning, match="holds 'ID7' beside 'id7'"):
        read({"g": [*(f"id{number}" for number in range(250)), "ID7"]}, "g")
