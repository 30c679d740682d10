import io
import json
import shlex
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import exit_code, run
from pandas.testing import assert_frame_equal
from saved_examples import FOLDER, table

import bayesreg as br
from bayesreg.cli import answering
from bayesreg.cli.app import app
from bayesreg.cli.options import READING

DRAWS = FOLDER / "version_1" / "draws.fit"
FORMULA = "y ~ x + site"
FLAT = f'formula = "{FORMULA}"\ndata = "rows.csv"\nprior.kind = "flat"\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table().to_csv("rows.csv", index=False)
    Path("flat.toml").write_text(FLAT)
    br.Model(FORMULA).fit("rows.csv").save("a.fit")
    return tmp_path


def contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


def test_fit_prints_what_the_library_finds():
    fit = br.Model(FORMULA, weights="n").fit("rows.csv")
    outcome = run("fit", FORMULA, "rows.csv", "--weights", "n", "--prob", 0.8, "--json")
    assert_frame_equal(outcome.summary, fit.summary(0.8), rtol=1e-10)
    assert (outcome.code, outcome.err) == (0, "")
    assert outcome.json["log_evidence"] == pytest.approx(fit.log_evidence, rel=1e-10)
    text = run("fit", FORMULA, "rows.csv", "--weights", "n").out
    assert text == f"{fit!r}\n\nLog evidence {fit.log_evidence:.2f}.\n"


def test_evidence_and_its_optimum_show_only_where_they_exist():
    assert "evidence" not in run("fit", "flat.toml").out
    assert run("fit", FORMULA, "rows.csv", "--forget", 0.9, "--json").json["log_evidence"] is None
    optimum = br.Model("y ~ group(site)").fit("rows.csv").evidence_optimum()
    assert f"alpha {optimum['alpha']:.4g}, beta" in run("fit", "y ~ group(site)", "rows.csv").out


def test_json_has_null_for_what_is_not_finite():
    Path("few.csv").write_text("y\n1\n2\n")
    Path("few.toml").write_text('formula = "y ~ 1"\nprior.kind = "flat"\nnoise.kind = "jeffreys"')
    intercept = run("fit", "few.toml", "few.csv", "--json").json["summary"]["Intercept"]
    assert intercept["sd"] is None
    assert intercept["upper"] == pytest.approx(1.5 + 12.7062 / 2, rel=1e-5)  # Student's t, 1 df.


def test_every_table_option_is_a_flag_and_overrides_the_model_file():
    assert [field.name for field in fields(br.Table)] == ["path", *(x.name for x in READING)]
    text = (
        "day!y!g\nunits!kg!\n01/02/2024!1,000!Ž\n01/03/2024!x!ž\n01/04/2024!2,000!ž\nTotal!3,000!\n"
    )
    Path("odd.txt").write_bytes(text.encode("cp1250"))
    Path("odd.toml").write_text(
        'formula = "y ~ day + g"\nnoise = { kind = "known", sd = 1 }\n'
        'data = { path = "odd.txt", delimiter = "!", day_first = true }'
    )
    flags = "--encoding cp1250 --decimal , --header 1 --skip 2 --missing x --missing z "
    flags += "--no-day-first --totals drop --label-case lower --json"
    clean = {"day": pd.to_datetime(["2024-01-02", "2024-01-04"]), "y": [1, 2], "g": "ž"}
    expected = br.read_model("odd.toml")[0].fit(clean).summary()
    assert_frame_equal(run("fit", "odd.toml", *flags.split()).summary, expected)


def test_standard_input_is_read_once_for_several_models(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("rows.csv").read_bytes())))
    found = run("compare", "y ~ x", FORMULA, "-", "--json").json
    assert found["best"] == FORMULA
    elpd = br.load("a.fit").loo("rows.csv").elpd
    assert found["models"][FORMULA]["elpd"] == pytest.approx(elpd)


def test_compare_takes_the_data_of_model_files_and_draws_a_plot():
    Path("small.toml").write_text('formula = "y ~ x"\ndata = "./rows.csv"')
    outcome = run("compare", "small.toml", "flat.toml", "--out", "ranks.png")
    assert outcome.out.index("flat.toml") < outcome.out.index("small.toml")
    assert Path("ranks.png").read_bytes().startswith(b"\x89PNG")
    by_evidence = run("compare", "small.toml", FORMULA, "--by", "evidence", "--json").json
    evidence = by_evidence["models"][FORMULA]["log_evidence"]
    assert evidence == pytest.approx(br.load("a.fit").log_evidence, rel=1e-10)


def test_update_and_merge_equal_one_fit():
    rows = table().sort_values("site")
    rows[:20].to_csv("early.csv")
    rows[20:].iloc[:10].to_csv("middle.csv")
    pd.concat([rows[30:], rows[:1]]).to_csv("late.csv")
    whole = run("fit", FORMULA, "early.csv", "middle.csv", "late.csv", "--json").summary
    run("fit", FORMULA, "early.csv", "--save", "first.fit")
    assert "Nothing was saved" in run("update", "first.fit", "middle.csv").err
    assert run("update", "first.fit", "middle.csv", "--save", "first.fit").code == 0
    run("fit", FORMULA, "late.csv", "--save", "second.fit")
    run("merge", "first.fit", "second.fit", "--save", "all.fit")
    assert_frame_equal(br.load("all.fit").summary(), whole, rtol=1e-9)


def test_an_update_that_leaves_no_posterior_saves_nothing():
    Path("crossed.toml").write_text(FLAT.replace("x + site", "x * site"))
    run("fit", "crossed.toml", "--save", "flat.fit")
    Path("one.csv").write_text("y,x,site\n1,1,new\n")
    before = contents()
    outcome = run("update", "flat.fit", "one.csv", "--save", "flat.fit")
    assert (outcome.code, outcome.out, contents()) == (2, "", before)
    assert "improper" in outcome.err


def test_predict_keeps_rows_in_step_and_text_as_text():
    Path("new.csv").write_text("id,mean,x,site\n007,=1+1,0.5,a\n008,,,b\n009,c,9,b\n")
    outcome = run("predict", "a.fit", "new.csv", "--keep", "id", "--keep", "mean", "--prob", 0.5)
    expected = br.load("a.fit").predict("new.csv", 0.5)
    assert_frame_equal(outcome.table.iloc[:, 2:], expected, rtol=1e-10)
    assert outcome.out.startswith("id,mean_input,mean,sd,")
    assert "\n007,'=1+1," in outcome.out
    assert "1 row(s) miss an input" in outcome.err
    assert "1 row(s) lie outside" in outcome.err
    assert run("predict", "a.fit", "new.csv", "--prob", 0.5, "--out", "new.parquet").out == ""
    assert_frame_equal(pd.read_parquet("new.parquet"), expected)


def test_predict_from_draws_from_no_rows_and_in_the_units_of_y():
    assert_frame_equal(run("predict", DRAWS, "rows.csv").table, br.load(DRAWS).predict("rows.csv"))
    Path("none.csv").write_text("x,site\n")
    assert run("predict", "a.fit", "none.csv", "--keep", "x").table.shape == (0, 9)
    run("fit", "log(y) ~ x", "rows.csv", "--save", "log.fit")
    found = run("predict", "log.fit", "rows.csv").table
    np.testing.assert_allclose(found["original_upper"], np.exp(found["upper"]))


@pytest.mark.parametrize(("kept", "predicted"), [([3], [1, 2, 7]), ([1, 2, 7], [3]), ([4], [4])])
def test_carried_columns_line_up_however_the_streams_are_cut(kept, predicted):
    def cut(name, places):
        return (pd.DataFrame({name: part}, part * 0) for part in np.split(np.arange(9), places))

    joined = pd.concat(answering._beside(cut("id", kept), cut("mean", predicted)))
    assert joined["id"].tolist() == joined["mean"].tolist() == list(range(9))


def test_point_estimates_match_their_normal_equations():
    rows = table()
    phi = np.c_[np.ones(40), rows["x"]]
    for words, penalty in (
        (["least-squares"], [0, 0]),
        (["penalized", "--strength", 3], [0, 3]),
        (["penalized", "--strength", 3, "--penalize-intercept"], [3, 3]),
    ):
        found = run(*words, "y ~ x", "rows.csv", "--json").json["coef"]
        expected = np.linalg.solve(phi.T @ phi + np.diag(penalty), phi.T @ rows["y"])
        np.testing.assert_allclose(list(found.values()), expected)
    lasso = run("penalized", "flat.toml", "--q", 1, "--strength", 1e3, "--strength", 0.01)
    assert "Strength 0.01, chosen by cross-validation" in lasso.out
    assert "takes no account of the model file's prior" in lasso.err


def test_the_wild_files_give_their_coefficients(reference):
    cases = json.loads((reference / "wild" / "cases.json").read_text())
    assert len(cases) == 5
    for name, case in cases.items():
        found = run("least-squares", case["formula"], reference / "wild" / name, "--json").json
        assert found["rows_used"] == case["rows_used"]
        assert found["coef"] == pytest.approx(case["ols"], rel=1e-9)
        Path("wild.toml").write_text(f'formula = "{case["formula"]}"\nprior.kind = "flat"')
        mean = run("fit", "wild.toml", reference / "wild" / name, "--json").summary["mean"]
        assert mean.drop("sigma").to_dict() == pytest.approx(case["ols"], rel=1e-8)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit 'y ~ xx' rows.csv", "Did you mean 'x'"),
        ("fit 'y ~ open(x)' rows.csv", "may not call 'open'"),
        ("fit 'site ~ x' rows.csv", "--likelihood ordinal"),
        ("fit 'y ~ polynomial(x, 10**9)' rows.csv", "degree"),
        ("fit 'y ~ x'", "There are no data"),
        ("fit rows.csv 'y ~ x'", "The model comes first"),
        ("fit absent.toml", "Cannot read absent.toml"),
        ("fit flat.toml row.csv", "Did you mean 'rows.csv'"),
        ("fit flat.toml --prob 95", "--prob must lie between 0 and 1"),
        ("fit flat.toml --forget 2", "at most 1"),
        ("fit flat.toml --totals skip", "'drop', 'keep'"),
        ("fit flat.toml --save ./rows.csv", "one of the inputs"),
        ("fit flat.toml 'r*.csv' --save rows.csv", "one of the inputs"),
        ("fit flat.toml --save flat.toml", "one of the inputs"),
        ("fit flat.toml --save -", "standard output"),
        ("sample 'y ~ absent' rows.csv --save absent/a.fit", "there is no folder"),
        ("sample flat.toml --draws 0", "draws must be"),
        ("report flat.toml --out .", "not a plain file"),
        ("verify sparse.toml", "has no exact posterior. Use sample"),
        ("predict rows.csv rows.csv", "not a saved fit"),
        ("means flat.toml site", "First run: bayesreg fit"),
        ("predict a.fit rows.csv --out a.fit", "one of the inputs"),
        ("predict a.fit rows.csv --keep sites --out out.csv", "Did you mean 'site'"),
        ("predict a.fit rows.csv --out out.xlsx", ".csv or .parquet"),
        ("predict matrix.fit rows.csv", "design matrix"),
        ("update a.fit rows.csv --save rows.csv", "one of the inputs"),
        (f"update '{DRAWS}' rows.csv", "holds draws"),
        ("merge a.fit ./a.fit", "count twice"),
        ("merge a.fit matrix.fit", "Only fits of one model"),
        ("compare 'y ~ x' rows.csv", "two different models"),
        ("compare 'y ~ x' 'z ~ x' rows.csv", "responses differ"),
        ("compare flat.toml sparse.toml --by evidence", "that is --by loo"),
        ("compare flat.toml sparse.toml --out a.doc", ".png, .svg or .pdf"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_input_gets_one_line_and_changes_nothing(command, message):
    Path("sparse.toml").write_text(FLAT.replace('"flat"', '"laplace"') + "prior.scale = 1")
    br.Model().fit([[1], [2]], [1, 3]).save("matrix.fit")
    before = contents()
    code, out, err = run(*shlex.split(command))
    assert (code, out, err.count("\n"), contents()) == (2, "", 1, before)
    assert message in err


def test_usage():
    assert run("--version") == (0, f"bayesreg {br.__version__}\n", "")
    assert "least-squares" in run("--help").out
    for words in ([], ["fot"], ["fit"], ["fit", "flat.toml", "--prob", "x"], ["report", "y ~ x"]):
        assert run(*words)[:2] == (2, "")


def test_the_example_in_each_commands_help_is_well_formed():
    for name, command in app.commands.items():
        words = shlex.split(run(name, "--help").out.split("Example:")[1])
        assert words[:2] == ["bayesreg", name]
        command.make_context(name, words[2:])


def test_labels_reach_the_terminal_as_text(monkeypatch, capsys):
    label = "[bold]:smile:\x1b[2J"
    table().replace({"site": {"b": label}}).assign(twin=lambda t: t.x).to_csv("rows.csv")
    out, err = run("fit", "y ~ 0 + site + x + twin", "rows.csv", "--save", "b.fit")[1:]
    assert "site[[bold]:smile:\\x1b[2J]" in out
    assert err.startswith("Warning: The rows cannot tell apart")
    assert err.count("Warning") == 1
    assert "\x1b" not in run("predict", "a.fit", "rows.csv").err
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert exit_code(["predict", "b.fit", "rows.csv", "--keep", "site"]) == 0
    assert exit_code(["means", "b.fit", "site", "--out", "-"]) == 0
    shown = capsys.readouterr().out
    assert ("\x1b" in shown, shown.count("\\x1b")) == (False, 1 + (table().site == "b").sum())


@pytest.mark.parametrize(
    ("fault", "code", "traceback"),
    [(KeyboardInterrupt, 130, False), (MemoryError, 70, False), (ZeroDivisionError, 70, True)],
)
def test_a_fault_midway_never_looks_like_a_verdict(monkeypatch, fault, code, traceback):
    def faulty(*_, **__):
        yield pd.DataFrame({"curve_lower": [1.0], "extrapolated": False})
        raise fault

    monkeypatch.setattr("bayesreg.cli.answering.prediction_chunks", faulty)
    before = contents()
    outcome = run("predict", "a.fit", "rows.csv", "--out", "out.csv")
    assert (outcome.code, "Traceback" in outcome.err, contents()) == (code, traceback, before)


def test_a_level_spelled_anew_does_not_silently_become_another():
    Path("first.csv").write_text("site,y\nEast,1\nEast,2\nNorth,4\nNorth,6\n")
    Path("later.csv").write_text("site,y\nEast,2\nnorth,5\nnorth,7\n")
    for name in ("first", "later"):
        run("fit", "y ~ site", f"{name}.csv", "--save", f"{name}.fit")
    refused = run("update", "first.fit", "later.csv", "--save", "first.fit")
    assert (refused.code, br.load("first.fit").rows_used) == (2, 4)
    assert refused.err.count("'north' beside the fit's 'North'") == 1
    kept = run("update", "first.fit", "later.csv", "--label-case", "keep", "--json")
    assert "site[T.north]" in kept.summary.index
    assert "beside" not in kept.err
    assert "'north' beside the fit's 'North'" in run("merge", "first.fit", "later.fit").err

    run("fit", "y ~ site", "first.csv", "--label-case", "keep", "--save", "settled.fit")
    for command, more in (("update", "later.csv"), ("merge", "later.fit")):
        settled = run(command, "settled.fit", more, "--json")
        assert "beside" not in settled.err
        assert_frame_equal(settled.summary, kept.summary)


def test_a_saved_fit_reads_later_files_as_it_read_its_own():
    Path("first.csv").write_text(
        "site,x,y\nNorth,1,2\nnorth,2,3\nEast,-999,1\nEast,3,7\nEast,4,8\n"
    )
    Path("later.csv").write_text("site,x,y\nNORTH,5,7\nEast,-999,4\nEast,6,-999\nNA,1,1\n")
    options = ("--missing", "-999", "--label-case", "lower")
    run("fit", "y ~ x + site", "first.csv", *options, "--save", "first.fit")
    run("update", "first.fit", "later.csv", "--save", "both.fit")
    updated = br.load("both.fit")
    batch = run("fit", "y ~ x + site", "first.csv", "later.csv", *options, "--json")
    assert (updated.rows_used, updated.rows_dropped) == (5, 4)
    assert updated.summary().to_numpy() == pytest.approx(batch.summary.to_numpy())
    assert updated.predict("later.csv")["mean"].isna().tolist() == [False, True, False, True]
    assert (
        updated.update(br.Table("later.csv", missing="not -999", allow_repeats=True)).rows_used == 8
    )


def test_a_slip_in_an_outputs_name_destroys_no_table_or_fit():
    assert run("predict", "a.fit", "rows.csv", "--out", "other.fit").code == 2
    Path("east.csv").write_text("x,y\n1,2\n")
    assert run("fit", FORMULA, "--save", "east.csv", "rows.csv").code == 2
    assert Path("east.csv").read_text() == "x,y\n1,2\n"


def test_slips_that_change_the_numbers_are_pointed_out():
    Path("coded.toml").write_text('formula = "y ~ x"\ndata = { path = "a.csv", missing = ["-9"] }')
    assert "Give --missing" in run("fit", "coded.toml", "rows.csv").err
