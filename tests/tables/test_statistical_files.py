"""The files of SPSS, Stata, SAS and R."""

import sys
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import rdata
from reading import read

import bayesreg as br

ROWS = pd.DataFrame(
    {
        "arm": [2.0, 1, 2, 1],
        "age": [30.0, 41, 0, 52],
        "score": [1.5, 8, 2.5, 3.5],
        "day": [date(2024, 1, day) for day in range(1, 5)],
    }
)
LABELS = {"arm": {1: "placebo", 2: "drug"}, "age": {0: "newborn"}}


@pytest.mark.parametrize("write", [pyreadstat.write_sav, pyreadstat.write_dta])
def test_value_labels_are_categories_in_the_order_of_their_codes(tmp_path, write):
    write(ROWS, path := tmp_path / "data", variable_value_labels=LABELS)
    assert read(path, "arm", "age", "day") == {
        "arm": ["drug", "placebo", "drug", "placebo"],
        "age": [30, 41, 0, 52],
        "day": [datetime(2024, 1, day) for day in range(1, 5)],
    }
    assert list(br.least_squares("score ~ arm", path).coef.index) == ["Intercept", "arm[T.drug]"]
    assert read(path, arm="number", age="label") == {
        "arm": [2, 1, 2, 1],
        "age": ["30", "41", "newborn", "52"],
    }
    assert read(br.Table(path, missing=2), "arm") == {"arm": [None, "placebo", None, "placebo"]}


def test_declared_missing_codes_are_gaps(tmp_path):
    pyreadstat.write_sav(ROWS, tmp_path / "a", missing_ranges={"score": [8]})
    assert read(tmp_path / "a", "score") == {"score": [1.5, None, 2.5, 3.5]}


@pytest.mark.parametrize(
    "options", [{"lines": "1-2"}, {"skip": 2}, {"header": 2}, {"header": 0}, {"totals": "drop"}]
)
def test_lines_cannot_be_chosen_in_a_table_that_has_none(tmp_path, options):
    rows = ROWS[["score"]]
    rows.to_parquet(tmp_path / "parquet")
    pyreadstat.write_sav(rows, tmp_path / "spss")
    pyreadstat.write_dta(rows, tmp_path / "stata")
    pyreadstat.write_xport(rows, tmp_path / "sas")
    rdata.write_rds(tmp_path / "r", rows)
    for data in (*tmp_path.iterdir(), rows, [rows, rows], iter([rows])):
        with pytest.raises(br.BayesregError, match=f"has no lines.*{next(iter(options))}"):
            br.least_squares("score ~ 1", br.Table(data, **options))


@pytest.mark.parametrize("write", [pyreadstat.write_xport, pyreadstat.write_por])
def test_transport_files(tmp_path, write):
    write(ROWS[["score"]], tmp_path / "a")
    assert read(tmp_path / "a", "score") == {"score": [1.5, 8, 2.5, 3.5]}


@pytest.mark.parametrize("compression", ["gzip", "bzip2", "xz", None])
def test_r_files(tmp_path, compression):
    rows = pd.DataFrame({"x": [1.5, np.nan], "g": pd.Categorical(["b", "a"])})
    rdata.write_rds(tmp_path / "a.rds", rows, compression=compression)
    rdata.write_rda(tmp_path / "a.rda", {"one": rows[["g"]], "two": rows}, compression=compression)
    with pytest.raises(br.BayesregError, match="'one', 'two'"):
        read(tmp_path / "a.rda", "x")
    for data in (tmp_path / "a.rds", br.Table(tmp_path / "a.rda", sheet="two")):
        assert read(data, "x", "g") == {"x": [1.5, None], "g": ["b", "a"]}


@pytest.mark.parametrize("name", ["small.sav", "small.dta", "small.rds"])
def test_the_reference_files(reference, name, tmp_path, monkeypatch):
    path = reference / "faults" / name
    assert br.least_squares("y ~ x", path).coef["x"] == pytest.approx(1.99)
    (tmp_path / name).write_bytes(path.read_bytes()[:150])
    with pytest.raises(br.BayesregError, match="Cannot read"):
        read(tmp_path / name, "x")
    for library in ("pyreadstat", "rdata"):
        monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(br.BayesregError, match=r"saved by .* bayesreg\[formats\]"):
        read(path, "x")


def test_the_dates_of_r_and_the_labels_of_haven():
    """R saved this frame of a Date, a POSIXct, and labelled codes with na_values and na_range."""
    times = pd.to_datetime(["2024-01-02 09:00", "2024-07-02 09:00"]).tz_localize("Asia/Tokyo")
    assert read(Path(__file__).parent / "classes.rds", "day", "time", "arm", "age") == {
        "day": [datetime(2024, 1, 2), None, datetime(2024, 1, 4)],
        "time": [times[0], None, times[1]],
        "arm": ["drug", None, "placebo"],
        "age": [0, 41, None],
    }
