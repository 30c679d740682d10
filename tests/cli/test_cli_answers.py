"""Each question on the command line gives what the method of its name gives."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import run
from pandas.testing import assert_frame_equal
from saved_examples import FOLDER, table

import bayesreg as br

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
HELD = {"site": "a", "z": 0.5}


@pytest.fixture(scope="module")
def fit():
    rows = table().assign(y=lambda t: t["y"] - 5 - 4 * (t["z"] - 0.4) ** 2)
    return br.Model("y ~ x * site + polynomial(z, 2)").fit(rows)


@pytest.fixture(autouse=True)
def folder(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table().to_csv("rows.csv", index=False)
    fit.save("a.fit")


def ask(command):
    verb, *words = shlex.split(command)
    return run(verb, "a.fit", *words)


QUESTIONS = {
    "means site --prob 0.8": lambda fit: fit.means("site", prob=0.8),
    "means site x --at x=0 --at x=1": lambda fit: fit.means(["site", "x"], at={"x": [0, 1]}),
    "differences site --at x=0.2": lambda fit: fit.differences("site", at={"x": 0.2}),
    "differences site --slope x": lambda fit: fit.differences("site", slope="x"),
    "slopes x --by site": lambda fit: fit.slopes("x", by="site"),
    "invert x -0.5 0.2 --at site=a --at z=0.5 --replicates 3 --within x=-1..2": lambda fit: (
        fit.invert("x", [-0.5, 0.2], at=HELD, replicates=3, within=(-1, 2))
    ),
    "optimum z --seed 2": lambda fit: fit.optimum("z", seed=2),
    "optimum z x --goal min --within z=0..0.6": lambda fit: fit.optimum(
        ["z", "x"], goal="min", within={"z": (0, 0.6)}
    ),
    "derive '-`site[T.b]` / x'": lambda fit: fit.derive(lambda d: -d["site[T.b]"] / d["x"]),
    "suggest rows.csv --n 3": lambda fit: fit.suggest("rows.csv", 3),
    "residuals rows.csv": lambda fit: fit.residuals("rows.csv").to_frame(),
    "residuals rows.csv --whitened": lambda fit: fit.residuals(
        "rows.csv", whitened=True
    ).to_frame(),
}


@pytest.mark.parametrize(("command", "method"), QUESTIONS.items(), ids=QUESTIONS)
def test_a_command_gives_the_methods_numbers(fit, command, method):
    expected = method(fit).select_dtypes(float).reset_index(drop=True)
    found = pd.DataFrame(ask(f"{command} --json").json["rows"])
    assert_frame_equal(found[expected.columns].astype(float), expected, rtol=1e-9)
    text = ask(command)
    assert (text.code, text.out.split("\n")[0].split()) == (0, list(found))
    assert text.out.count("\n") == len(expected) + 1


def test_an_answer_can_be_a_file_and_names_its_rows(fit):
    assert ask("differences site --out pairs.csv")[:2] == (0, "")
    written = pd.read_csv("pairs.csv", index_col=0)
    assert list(written.index) == ["b - a", "ç/d - a", "ç/d - b"]
    np.testing.assert_allclose(written["mean"], fit.differences("site")["mean"])
    assert ask("differences site --out -").out == Path("pairs.csv").read_text()


def test_dates_and_an_input_called_mean_are_kept_apart_from_the_answer():
    br.Model("y ~ day + mean").fit(table().rename(columns={"site": "mean"})).save("a.fit")
    first = ask("means day mean --at day=2024-01-20 --json").json["rows"][0]
    assert (first["day"], first["mean_input"]) == ("2024-01-20T00:00:00", "a")


def test_a_mixed_model_gives_its_groups_its_error_and_the_average_group():
    formula = "y ~ x + (1 | herd)"
    outcome = run("fit", formula, "rows.csv", "--save", "a.fit", "--json")
    fit = br.load("a.fit")
    assert outcome.json["integration_error"] == pytest.approx(fit.integration_error, abs=1e-9)
    assert "(1 | herd)  4 levels" in run("merge", "a.fit").out
    found = pd.DataFrame(ask("group-effects herd --json").json["rows"]).set_index("herd")
    np.testing.assert_allclose(found, fit.group_effects("herd"))
    Path("new.csv").write_text("x\n0.5\n")
    average = ask("predict new.csv --no-groups").table
    assert_frame_equal(average, fit.predict("new.csv", groups=False))


def test_a_smooths_curve_comes_from_a_saved_fit():
    pooled = FOLDER / "version_1" / "pooled.fit"
    expected = br.load(pooled).smooth_curve(at={"x": [0.2, 0.7]}, seed=3).reset_index()
    for term in ([], ["smooth(x, 5)"]):
        outcome = run(
            "smooth-curve", pooled, *term, "--at=x=0.2", "--at=x=0.7", "--seed=3", "--json"
        )
        assert_frame_equal(pd.DataFrame(outcome.json["rows"]), expected, rtol=1e-9)


@pytest.mark.parametrize(("name", "leave_out"), [("line", None), ("line", "herd"), ("draws", None)])
def test_loo_leaves_out_rows_or_groups(name, leave_out):
    file = FOLDER / "version_1" / f"{name}.fit"
    words = "loo", file, "rows.csv", *(["--leave-out", leave_out] if leave_out else [])
    expected = br.load(file).loo("rows.csv", leave_out=leave_out)
    found = run(*words, "--json").json
    assert (found["elpd"], found["se"]) == pytest.approx((expected.elpd, expected.se))
    assert [row["elpd"] for row in found["rows"]] == pytest.approx(list(expected.pointwise))
    assert run(*words).out == f"{expected!r}\n"


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--by forecast", {"by": "forecast"}),
        ("--leave-out herd", {"leave_out": "herd"}),
        ("--by evidence", {"by": "evidence"}),
    ],
)
def test_compare_ranks_saved_fits_beside_formulas_and_logs(flags, options):
    models = {name: br.Model(name) for name in ("y ~ x + site", "log(y) ~ x", "y ~ z")}
    expected = br.compare(models, "rows.csv", **options).table.rename({"y ~ z": "saved"})
    models["y ~ z"].fit("rows.csv").save("saved")
    found = run("compare", *[*models][:2], "saved", "rows.csv", *flags.split(), "--json").json
    ranking = pd.DataFrame.from_dict(found["models"], "index").rename_axis("model")
    assert_frame_equal(ranking, expected, rtol=1e-9)


def test_saved_fits_are_ranked_by_evidence_without_their_rows():
    for name in "xz":
        br.Model(f"y ~ site + {name}").fit("rows.csv").save(f"{name}.fit")
    assert run("compare", "z.fit", "x.fit", "--by", "evidence", "--json").json["best"] == "x.fit"
    assert "There are no data" in run("compare", "z.fit", "x.fit").err


def test_a_version_1_file_asks_for_the_values_that_it_lacks():
    line = FOLDER / "version_1" / "line.fit"
    assert run("slopes", line, "x").code == 2
    slope = run("slopes", line, "x", "--at", "x=1", "--json").json["rows"][0]["mean"]
    assert slope == pytest.approx(br.load(line).mean["x"])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("means Site", "'site'"),
        ("means site --at x", "as in x=1.5"),
        ("means x --at site=q", "'a', 'b'"),
        ("means site --out a.fit", "one of the inputs"),
        ("means site --out - --json", "Give only one"),
        ("residuals rows.csv --out rows.csv", "one of the inputs"),
        ("invert x 1 --within z=0..1", "x=LOW..HIGH"),
        ("smooth-curve", "no smooth"),
        ("loo rows.csv", "not the rows that were fitted"),
        ("compare y~x rows.csv --by forecast --leave-out site", "goes with --by loo"),
        ("compare y~x rows.csv --weights n", "Leave out --weights"),
        ("differences x", "Here, at= is --at INPUT=VALUE"),
        ("derive -height", "'height'"),
        ("optimum z --within z=0,1", "x=0..0.5"),
        ("optimum z --within z=0...5", "x=0..0.5"),
        ("derive 'X / 2'", "'x'"),
        ("derive 'center(x)'", "must be arithmetic"),
        ("derive 'open(x)'", "may not call 'open'"),
    ],
)
def test_a_bad_question_gets_one_line(command, message):
    code, out, err = ask(command)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_a_mistyped_flag_is_no_reading():
    code, out, err = ask("invert x 1 --prb 0.5")
    assert (code, out) == (2, "")
    assert "'--prb' is not a valid float" in err
