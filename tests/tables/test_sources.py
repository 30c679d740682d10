"""Every kind of data keeps the contract of a source."""

import gc
import io
import operator
import os
import subprocess
import sys
import tempfile
import threading
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reading import read, save

from bayesreg.common import progress
from bayesreg.errors import BayesregError, BayesregWarning
from bayesreg.tables import blocks
from bayesreg.tables.saved.text import TextFile
from bayesreg.tables.sources import open_source

COLUMNS = {
    "x": [1.5, None, -2.0, 4.0, 0.1],
    "n": [2, 10, None, 2, 3],
    "g": ["b", "a", None, "b", "c"],
    "ok": [True, False, True, None, True],
    "day": [datetime(2024, 1, day) for day in range(1, 6)],
}
FRAME = pd.DataFrame(COLUMNS)


def saved(path, write):
    write(path)
    return path


def two_files(folder):
    FRAME[:3].to_csv(folder / "part1.csv", index=False)
    FRAME[3:].iloc[:, ::-1].to_parquet(folder / "part2.parquet")
    return [folder / "part1.csv", folder / "part2.parquet"]


FORMS = {
    "pandas": lambda _: FRAME,
    "nullable": lambda _: FRAME.convert_dtypes(),
    "arrow-backed": lambda _: FRAME.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda _: FRAME.astype(object),
    "polars": lambda _: pl.DataFrame(COLUMNS),
    "lazy": lambda _: pl.LazyFrame(COLUMNS),
    "arrow": lambda _: pa.table(COLUMNS),
    "arrow stream": lambda _: pa.table(COLUMNS).to_reader(3),
    "dict": lambda _: COLUMNS,
    "dict of series": lambda _: dict(FRAME.items()),
    "rows": lambda _: FRAME.to_dict("records"),
    "list": lambda _: [FRAME[:0], FRAME[:3], pl.DataFrame(COLUMNS)[3:]],
    "iterator": lambda _: iter([FRAME[:3], FRAME[:0], FRAME[3:]]),
    "csv": lambda folder: saved(folder / "a [1].csv", FRAME.to_csv),
    "excel": lambda folder: saved(folder / "a.xlsx", FRAME.to_excel),
    "parquet": lambda folder: saved(folder / "a", lambda p: FRAME.to_parquet(p, row_group_size=3)),
    "paths": two_files,
    "glob": lambda folder: two_files(folder) and str(folder / "part*"),
}


@pytest.fixture(params=FORMS)
def source(request, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "CHUNK_ROWS", 2)
    return open_source(FORMS[request.param](tmp_path))


def test_every_form_gives_the_same_values_on_every_pass(source):
    assert open_source(source) is source
    assert set(COLUMNS) <= set(source.names)
    assert read(source, *COLUMNS) == COLUMNS
    assert read(source, n="label", x="label", ok="label", day="label") == {
        "n": ["2", "10", None, "2", "3"],
        "x": ["1.5", None, "-2", "4", "0.1"],
        "ok": ["True", "False", "True", None, "True"],
        "day": [f"2024-01-0{day}" for day in range(1, 6)],
    }
    assert source.reduce({"x": "number"}, lambda c: c.x.dropna().tolist(), operator.add) == [
        x for x in COLUMNS["x"] if x
    ]


def test_verbatim_chunks_match_the_others_row_for_row(source):
    rows = [chunk.index.tolist() for chunk in source.chunks({"x": "any"})]
    assert sum(map(len, rows)) == 5
    assert max(map(len, rows)) == 2
    for chunks in (source.verbatim(["g", "n"]), source.verbatim([]), source.chunks({})):
        assert [row for chunk in chunks for row in chunk.index] == sum(rows, [])  # noqa: RUF017


def test_verbatim_changes_nothing(tmp_path):
    [chunk] = open_source(save(tmp_path, "id;x\n007;1,50\nNA;2\n")).verbatim(["x", "id"])
    assert chunk.to_dict("list") == {"x": ["1,50", "2"], "id": ["007", "NA"]}
    [chunk] = open_source(pa.table({"id": [2**60 + 1, None]})).verbatim(["id"])
    assert chunk["id"][0] == 2**60 + 1


@pytest.mark.parametrize("form", [dict, pd.Series])
def test_one_row(form):
    row = form({"x": 2, "g": "a", "day": date(2024, 1, 2), "z": None})
    expected = {"x": [2], "g": ["a"], "day": [datetime(2024, 1, 2)], "z": [None]}
    assert read(row, *expected) == expected


def test_a_lone_value_stands_for_every_row():
    assert read({"x": range(2), "g": "a"}, "x", "g") == {"x": [0, 1], "g": ["a", "a"]}


def test_no_rows_are_one_empty_chunk(tmp_path):
    parquet = saved(tmp_path / "a.parquet", FRAME[:0].to_parquet)
    for data in (FRAME[:0], [FRAME[:0]] * 2, save(tmp_path, "x,g\n"), parquet):
        assert [c.shape for c in open_source(data).chunks({"x": "any", "g": "label"})] == [(0, 2)]


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        ([Decimal("0.1"), None, 2.5], "any", [0.1, None, 2.5]),
        (pa.array([Decimal("0.1"), Decimal("2.30")]), "any", [0.1, 2.3]),
        (pa.array([Decimal("2.00"), Decimal("2.30")]), "label", ["2", "2.3"]),
        (np.array([0.1, 2], dtype="float32"), "label", ["0.1", "2"]),
        (np.ma.array([1, 2], mask=[0, 1]), "any", [1, None]),
        ([2**60 + 1], "label", [str(2**60 + 1)]),
        ([np.inf, -np.inf], "any", [np.inf, -np.inf]),
        (["NA", "None", "", "a "], "any", ["NA", "None", None, "a"]),
        (["007", "7"], "label", ["007", "7"]),
        (["1.5", "2"], "number", [1.5, 2]),
        (pd.Categorical([3, 1]), "number", [3, 1]),
        (pd.Categorical([3.0, 1.0]), "any", ["3", "1"]),
        (pd.cut([1], [0, 2]), "any", ["(0, 2]"]),
        (["2024-01-02"], "any", [datetime(2024, 1, 2)]),
        (pd.PeriodIndex(["2024-02"], freq="M"), "any", [datetime(2024, 2, 1)]),
        (
            pd.DatetimeIndex(["2024-01-02"], tz="Asia/Tokyo"),
            "any",
            [pd.Timestamp("2024-01-01 15:00Z")],
        ),
    ],
)
def test_column_types(cells, kind, expected):
    assert read({"x": cells}, x=kind) == {"x": expected}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": ["1", "2"]}, r"'x' at row 0 holds '1' as text.*C\(x\)"),
        (pd.DataFrame({"x": [1, 2, "two"]}, index=list("abc")), r"row c holds 'two'.*C\(x\)"),
        (
            [{"x": [1, 2]}, {"x": pd.Categorical(["a"])}],
            "holds labels, but earlier rows hold numbers",
        ),
        ({"x": pd.to_timedelta([1], "D")}, "duration"),
        ({"x": [[1], [2]]}, "one value in each row"),
        ({"x": np.ones((2, 2))}, "one value in each row"),
        ({"x": [1j]}, "complex"),
        ({"x": [1, 2], "y": [1]}, "'x' has 2, 'y' has 1"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), "2 columns named 'x'"),
        ({"x1": [1]}, "Did you mean 'x1'"),
        (np.ones((2, 2)), "type ndarray"),
        (None, "type NoneType"),
        ([[1, 2]], "type list"),
        (io.StringIO("x\n1\n"), "type StringIO"),
        (iter([]), "no tables"),
        ("file:///table.csv", "is an address"),
        ("x,y\n1,2\n", "not a path"),
        ("no such *.csv", "no file"),
        (".", "is a folder"),
    ],
)
def test_refusals(data, message):
    with pytest.raises(BayesregError, match=message):
        read(data, "x")


def test_only_a_declared_order_is_kept(tmp_path):
    levels = ["low", "high"]
    frame = pd.DataFrame({"g": pd.Categorical(levels, levels)})
    declared = [
        frame,
        saved(tmp_path / "g.parquet", frame.to_parquet),
        pl.DataFrame({"g": levels}, schema={"g": pl.Enum(levels)}),
    ]
    for data in declared:
        [chunk] = open_source(data).chunks({"g": "any"})
        assert (chunk.g.cat.ordered, list(chunk.g.cat.categories)) == (True, levels)
    for data in ({"g": levels}, pl.DataFrame({"g": levels}, schema={"g": pl.Categorical})):
        [chunk] = open_source(data).chunks({"g": "any"})
        assert (chunk.g.cat.ordered, list(chunk.g.cat.categories)) == (False, sorted(levels))


def test_near_twins_in_memory_only_warn():
    with pytest.warns(BayesregWarning, match="'north' beside 'North'"):
        assert read({"g": ["North", "north"]}, "g") == {"g": ["North", "north"]}


def test_rows_of_several_files_name_their_file(tmp_path):
    index = pd.concat(open_source(two_files(tmp_path)).chunks({})).index
    assert index[0] == f"2 in {tmp_path / 'part1.csv'}"


def test_a_small_file_is_parsed_once(tmp_path, monkeypatch):
    passes, original = [], TextFile._read
    monkeypatch.setattr(TextFile, "_read", lambda self: passes.append(1) or original(self))
    source = open_source(save(tmp_path, "x,y\n1,2\n"))
    assert read(source, "x") | read(source, "y") == {"x": [1], "y": [2]}
    assert len(passes) == 1


def test_standard_input_and_iterators_leave_no_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FRAME.to_parquet())))
    sources = [open_source("-"), open_source(iter([FRAME]))]
    assert [read(source, *COLUMNS) for source in sources * 2] == [COLUMNS] * 4
    assert len(list(tmp_path.iterdir())) == 2
    del sources
    gc.collect()
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_a_named_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["x,y\n1,2\n"], daemon=True).start()
    assert read(pipe, "y") == {"y": [2]}


def test_parquet_memory_does_not_follow_the_row_group(tmp_path):
    values = np.random.default_rng(0).normal(size=4_000_000)
    pq.write_table(pa.table({"x": values}), tmp_path / "a", row_group_size=len(values))
    before = pa.total_allocated_bytes()
    held = open_source(tmp_path / "a").reduce(
        {"x": "any"}, lambda _: pa.total_allocated_bytes(), max
    )
    assert held - before < values.nbytes / 4


@pytest.mark.parametrize(
    ("terminal", "patience", "shown"), [(True, 0, True), (False, 0, False), (True, 1e9, False)]
)
def test_progress_is_for_long_reads_on_a_terminal(monkeypatch, capsys, terminal, patience, shown):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "PATIENCE", patience)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    read(FRAME, "x")
    out, err = capsys.readouterr()
    assert (out, "Reading" in err) == ("", shown)


def test_a_plain_file_loads_nothing_optional(tmp_path):
    script = (
        "import sys; from bayesreg.tables.sources import open_source\n"
        "list(open_source(sys.argv[1]).chunks({'x': 'any'})); print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, save(tmp_path, "x,y\n1,2\n")]
    loaded = set(subprocess.check_output(command, text=True).split())
    assert not loaded & {"dask", "polars", "rich", "python_calamine"}
