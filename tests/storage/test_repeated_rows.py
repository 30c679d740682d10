import shutil
from pathlib import Path

import pytest
from commands import run
from saved_examples import table

import bayesreg as br
from bayesreg.results import updating

pytestmark = pytest.mark.filterwarnings("error::bayesreg.BayesregWarning")
MODEL = br.Model("y ~ x + site")
ROWS = table(60)
FIRST, SECOND, THIRD = ROWS[:20], ROWS[20:40], ROWS[40:]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows in {"a1.csv": FIRST, "a2.csv": SECOND, "b.csv": THIRD}.items():
        rows.to_csv(name, index=False)
    shutil.copy("b.csv", "copy of b.csv")


def saved(fit):
    fit.save("y.fit")
    return br.load("y.fit")


# Each has an earlier fit, and rows that it holds already.
UPDATES = {
    "the first batch": lambda: (MODEL.fit(FIRST), FIRST),
    "a later batch": lambda: (MODEL.fit(FIRST).update(SECOND).update(THIRD), SECOND),
    "in another order": lambda: (MODEL.fit(FIRST), FIRST[::-1]),
    "in other chunks": lambda: (MODEL.fit(FIRST), [FIRST[:7], FIRST[7:]]),
    "after a new level": lambda: (MODEL.fit(FIRST).update(THIRD.assign(site="aa")), FIRST),
    "after single rows": lambda: (MODEL.fit(FIRST).update(THIRD[:1]), FIRST),
    "while forgetting": lambda: (MODEL.fit(FIRST, forget=0.9), FIRST),
    "after a merge": lambda: (br.merge(MODEL.fit(FIRST), MODEL.fit(SECOND)), FIRST),
    "one of its files": lambda: (saved(MODEL.fit("a*.csv")), "a2.csv"),
    "old files among new": lambda: (saved(MODEL.fit("a1.csv").update("b.csv")), "a*.csv"),
    "a new file twice": lambda: (MODEL.fit(FIRST), ["b.csv", "b.csv"]),
}


@pytest.mark.parametrize("case", UPDATES.values(), ids=UPDATES)
def test_a_repeated_batch_is_refused_unless_it_is_meant(case):
    fit, rows = case()
    with pytest.raises(br.BayesregError, match=r"count twice.*allow_repeats=True"):
        fit.update(rows)
    assert fit.update(rows, allow_repeats=True).rows_used >= fit.rows_used + 20


@pytest.mark.parametrize(
    "parts", [[FIRST, FIRST], [FIRST, THIRD, FIRST[::-1]], ["a*.csv", ["a2.csv", "b.csv"]]]
)
def test_fits_that_share_rows_merge_only_if_it_is_meant(parts):
    fits = [MODEL.fit(part) for part in parts]
    with pytest.raises(br.BayesregError, match=r"count twice.*allow_repeats=True"):
        br.merge(*fits)
    assert br.merge(*fits, allow_repeats=True).rows_used == sum(fit.rows_used for fit in fits)


@pytest.mark.parametrize(
    "names", [["b.csv", "./b.csv"], ["a*.csv", "*1.csv"], ["b.csv", "copy of b.csv"]]
)
def test_a_file_counts_twice_only_if_it_is_meant(names):
    for solve in (MODEL.fit, MODEL.sample, lambda data: br.least_squares(MODEL.formula, data)):
        with pytest.raises(br.BayesregError, match=r"count twice.*allow_repeats=True"):
            solve(names)
    meant = MODEL.fit([names[0], br.Table(names[1], allow_repeats=True)])
    assert meant.rows_used == MODEL.fit(names[0]).rows_used + 20


def test_the_commands_refuse_a_repeat_and_leave_the_fit_and_no_lock():
    MODEL.fit("a1.csv").save("y.fit")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for words in (
        ("fit", MODEL.formula, "a1.csv", "*1.csv"),
        ("merge", "y.fit", "y.fit"),
        ("update", "y.fit", "a1.csv", "--save", "y.fit"),
    ):
        refused = run(*words)
        assert (refused.code, "--allow-repeats" in refused.err) == (2, True)
        assert {path: path.read_bytes() for path in Path().iterdir()} == before
        assert run(*words, "--allow-repeats", "--json").json["rows_used"] == 40
    assert set(Path().iterdir()) == set(before)


def test_other_batches_and_equal_single_rows_pass():
    fit = MODEL.fit(FIRST).update(FIRST.assign(y=FIRST["y"] + 1e-5))
    fit = fit.update(FIRST.assign(y=FIRST["y"].to_numpy()[::-1]))
    fit = fit.update(SECOND.assign(site="p")).update(SECOND.assign(site="q"))
    fit = fit.update(THIRD[:1]).update(THIRD[:1]).update(THIRD[:0]).update(THIRD[:0])
    assert br.merge(fit, MODEL.fit(THIRD)).rows_used == 122


def test_parts_of_one_file_and_equal_files_of_one_row_pass():
    for name in ("c1.csv", "c2.csv"):
        THIRD[:1].to_csv(name, index=False)
    parts = [br.Table("a1.csv", lines="1-11"), br.Table("a1.csv", lines="1-21", skip=range(2, 12))]
    assert MODEL.fit([*parts, "c?.csv"]).update("c1.csv").rows_used == 23


def test_the_levels_of_groups_tell_batches_apart():
    fit = br.Model("y ~ (1 | herd)", noise=br.Known(sd=1)).fit(FIRST)
    fit = fit.update(FIRST.assign(herd=FIRST["herd"] - 4))
    fit = fit.update(FIRST.assign(herd=3 - FIRST["herd"]))
    with pytest.raises(br.BayesregError, match="count twice"):
        fit.update(FIRST[::-1])


def test_only_the_latest_batches_are_remembered(monkeypatch):
    monkeypatch.setattr(updating, "MAX_BATCHES", 2)
    assert MODEL.fit(FIRST).update(SECOND).update(THIRD).update(FIRST).rows_used == 80
