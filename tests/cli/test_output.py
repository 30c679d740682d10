"""Output is exact, safe to open in a spreadsheet, and either whole or absent."""

import csv
import errno
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from bayesreg.cli.output import write_table
from bayesreg.common.atomic import replacing
from bayesreg.errors import BayesregError


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.csv.gz", "a.parquet"])
def test_chunks_read_back_exactly(tmp_path, name):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "mean": [np.nan, -np.inf, *rng.normal(size=4) * 10.0 ** rng.integers(-30, 30, 4)],
            "note, too": [None, None, 'a "b"', "c,\nd", "é\te", "f;g"],
            "extrapolated": [True, False] * 3,
        }
    )
    write_table([frame[:2], frame[:0], frame[2:]], path := tmp_path / name)
    if name.endswith("parquet"):
        back = pd.read_parquet(path)
    else:
        back = pd.read_csv(path, sep="\t" if "tsv" in name else ",")
    pd.testing.assert_frame_equal(back, frame, check_exact=True)


@pytest.mark.parametrize("dtype", ["str", object, "category"])
def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path, dtype):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =A1", "\t=A1", "\r=A1", "=A1,\nB"]
    harmless = ["-2", "-1,5", "+3e-4", "-.5", "-", "007", "a=b"]
    frame = pd.DataFrame({"=name": pd.Series(formulas + harmless, dtype=dtype), "y": -1.5})
    write_table([frame], tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "y"]
    assert rows == [[cell, "-1.5"] for cell in [f"'{text}" for text in formulas] + harmless]


def test_standard_output_gets_each_chunk_before_the_next_is_made(capsys):
    def chunks():
        yield pd.DataFrame({"x": [1.5, None]})
        assert capsys.readouterr().out == 'x\n1.5\n""\n'
        yield pd.DataFrame({"x": [2]})

    write_table(chunks(), None)
    assert capsys.readouterr().out == "2\n"


def test_parquet_takes_chunks_whose_categories_or_blanks_differ(tmp_path):
    chunks = [
        pd.DataFrame({"g": pd.Categorical(["a"]), "note": [None]}),
        pd.DataFrame({"g": pd.Categorical(["b"]), "note": ["=1"]}),
    ]
    write_table(chunks, tmp_path / "a.parquet")
    back = pd.read_parquet(tmp_path / "a.parquet").fillna("")
    assert back.to_dict("list") == {"g": ["a", "b"], "note": ["", "=1"]}


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space"), BayesregError)],
)
def test_a_failure_midway_leaves_the_earlier_file_alone(tmp_path, name, failure, raised):
    def chunks():
        yield pd.DataFrame({"x": [1]})
        raise failure

    (path := tmp_path / name).write_text("earlier")
    with pytest.raises(raised):
        write_table(chunks(), path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")


def test_a_kill_leaves_the_earlier_file_whole(tmp_path):
    (path := tmp_path / "a").write_text("earlier")
    script = (
        "import os, sys; from bayesreg.common.atomic import replacing\n"
        "with replacing(sys.argv[1]) as new: new.write_text('half'); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == 9
    assert path.read_text() == "earlier"


@pytest.mark.skipif(os.name != "posix", reason="links and modes")
def test_replacing_keeps_links_and_permissions(tmp_path):
    (target := tmp_path / "target").touch(0o600)
    (link := tmp_path / "link").symlink_to(target)
    with replacing(link) as new:
        new.write_text("new")
    assert (link.is_symlink(), target.read_text()) == (True, "new")
    assert target.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("name", "message"), [("", "not a plain file"), ("no/a.csv", "no folder"), ("a.xlsx", "format")]
)
def test_bad_targets(tmp_path, name, message):
    with pytest.raises(BayesregError, match=message):
        write_table([pd.DataFrame({"x": [1]})], tmp_path / name)
