"""Trying to read rows, labels and folders back from each kind of file, as docs/formats.md tells."""

import re
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from saved_examples import FOLDER, table
from scipy.linalg import null_space

import bayesreg as br
from bayesreg.errors import KeptRowsWarning
from bayesreg.model import prepare
from bayesreg.posterior.draws import McmcPosterior
from bayesreg.posterior.fitted import ExactPosterior
from bayesreg.results.result import posterior_of

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")


def scores(pupils=12, tests=5):
    rng, count = np.random.default_rng(0), pupils * tests
    pupil, test = np.divmod(np.arange(count), tests)
    rows = {"pupil": pupil, "test": test, "lab": pupil % 2, "hours": rng.uniform(1, 9, count)}
    score = 50 + 5 * rng.normal(size=pupils)[pupil] + 2 * test + rng.normal(size=count)
    names = [f"Patient {k}" for k in range(count)]
    return pd.DataFrame({"score": score, **rows, "step": np.arange(count)}, names)


def undrawn(model, data):
    """Draws as `sample` returns them, without its wait."""
    design, rows, resolved = prepare(model, data)
    drawn = posterior_of(model.fit(data)).solution.draw(20, np.random.default_rng(0))
    unknowns = {name: x.reshape(2, 10, *x.shape[1:]) for name, x in drawn.items()}
    stats = {"diverging": np.zeros((2, 10), bool)}
    return br.Draws(
        model, McmcPosterior(model, design, resolved, rows, unknowns, stats, {"seed": 1})
    )


def numbers_in(path):
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        arrays = [np.load(archive.open(name)) for name in names]
    return np.concatenate([x.ravel() for x in arrays if x.dtype.kind == "f"])


def share_found(values, path):
    return np.isclose(np.abs(numbers_in(path))[:, None], values, 1e-9, 0).any(axis=0).mean()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.fit"


def with_the_same_sums(rows, columns, strata):
    """Other scores, with the same sum of squares and the same products with the columns."""
    changed = rows.copy()
    for _, part in rows.groupby(strata):
        free = null_space(columns.loc[part.index].to_numpy(float).T)
        residuals = free.T @ part["score"].to_numpy()
        changed.loc[part.index, "score"] += free @ (np.roll(residuals, 1) - residuals)
    assert (abs(changed["score"] - rows["score"]) > 1e-3).mean() > 0.9
    return changed


@pytest.mark.parametrize(
    ("formula", "noise"),
    [
        ("score ~ hours", None),
        ("score ~ hours + (1 | pupil)", None),
        ("score ~ (1 | pupil) + (1 | test)", None),
        ("score ~ hours + (hours | test) + (1 | pupil) + offset(test)", None),
        ("score ~ hours + (1 | pupil) + (1 | test)", br.Varying("C(lab)")),
    ],
)
def test_other_rows_with_the_same_sums_give_the_same_file(formula, noise, path, monkeypatch):
    monkeypatch.setattr(ExactPosterior, "solve", lambda _: None)
    monkeypatch.setattr("bayesreg.model.warn_of", lambda *_: None)
    rows = scores()
    by_test = pd.get_dummies(rows["test"])
    columns = [pd.get_dummies(rows["pupil"]), by_test, by_test.mul(rows["hours"], axis=0)]
    found = []
    for each in (rows, with_the_same_sums(rows, pd.concat(columns, axis=1), "lab")):
        br.Model(formula, noise=noise).fit(each).save(path)
        found.append(numbers_in(path))
    np.testing.assert_allclose(*found, rtol=0, atol=1e-8, equal_nan=False)


@pytest.mark.parametrize("origin", [0, 1e7])
def test_a_fit_with_crossed_groups_comes_back_and_takes_more_rows(origin, path):
    rows = scores(30).sample(frac=0.8, random_state=1)
    rows["score"] += origin
    model = br.Model("score ~ hours + (1 | pupil) + (1 | test)", weights="hours")
    fit = model.fit(rows[:100])
    fit.save(path)
    loaded = br.load(path)
    assert loaded.log_evidence == pytest.approx(fit.log_evidence, abs=1e-5)
    assert loaded.loo(rows[:100]).elpd == pytest.approx(fit.loo(rows[:100]).elpd, abs=1e-4)
    updated = (each.update(rows[100:]).predict(rows) - origin for each in (loaded, fit))
    assert_frame_equal(*(each[["mean"]] for each in updated), atol=1e-4, rtol=0)


# The rows of the manual's table, each with a result of that kind.
KINDS = {
    "constant, independent noise": br.Model("score ~ hours + (1 | pupil) + (1 | test)").fit,
    "noise varies by a category": br.Model("score ~ hours", noise=br.Varying("C(lab)")).fit,
    "noise varies with a number": br.Model("score ~ hours", noise=br.Varying("hours")).fit,
    "correlated noise": br.Model("score ~ hours", correlation=br.ARMA(1, time="step")).fit,
    "any other likelihood": br.Model("score ~ hours", likelihood=br.StudentT(4)).fit,
    "censoring": br.Model("score ~ hours", censoring=br.Censored(right="hours > 9")).fit,
    "as many columns as rows": br.Model("score ~ (1 | step)", noise=br.Known(sd=1)).fit,
    "Draws": lambda data: undrawn(br.Model("score ~ hours"), data),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_file_tells_what_the_manual_says(kind, path, tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "formats.md").read_text()
    (line,) = re.findall(rf"^\|[^|]*{kind}[^|]*\|(.*)\|$", manual, re.MULTILINE)
    rows, folder = scores(), tmp_path / "secret ward"
    folder.mkdir()
    rows[:30].to_csv(folder / "a.csv"), rows[30:].to_csv(folder / "b.csv")
    for data in (rows, rows.set_axis(7_654_321 + rows["step"]), folder / "*.csv"):
        result = KINDS[kind](data)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            result.save(path)
        holds_rows = "**The rows**" in line
        assert share_found(rows["score"].to_numpy(), path) == holds_rows
        warned = any(each.category is KeptRowsWarning for each in caught)
        assert warned == (holds_rows and kind != "Draws")
        for secret in ("Patient", "secret ward"):
            assert not any(secret.encode(x) in path.read_bytes() for x in ("utf-8", "utf-32-le"))
        assert np.int64(7_654_321).tobytes() not in path.read_bytes()


def test_saved_draws_locate_rows_by_position_and_by_the_files_base_name(path, tmp_path):
    rows, model = scores(), br.Model("score ~ hours")
    rows.loc["Patient 1", "hours"] = np.nan
    rows[:30].to_csv(tmp_path / "a.csv"), rows[30:].to_csv(tmp_path / "b.csv")
    for data, expected in [(rows, [0, 2]), (tmp_path / "*.csv", ["2 in a.csv", "4 in a.csv"])]:
        undrawn(model, data).save(path)
        br.load(path).save(path)
        assert br.load(path).residuals().index[:2].tolist() == expected
    assert undrawn(model, rows).residuals().index[1] == "Patient 2"


def test_an_older_file_saved_again_tells_no_more_than_a_new_one(path):
    """The release wrote these from scores(), in which each pupil takes each test once."""
    values = scores()["score"].to_numpy()
    older = FOLDER / "crossed_version_2.fit"
    br.load(older).save(path)
    assert (share_found(values, older), share_found(values, path)) == (1, 0)
    assert br.load(path).log_evidence == pytest.approx(br.load(older).log_evidence, abs=1e-6)
    older = FOLDER / "named_draws_version_2.fit"
    br.load(older).save(path)
    assert (b"Patient" in older.read_bytes(), b"Patient" in path.read_bytes()) == (True, False)


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_fit_that_took_more_rows_keeps_none_of_them(version, path):
    later = table(43)[40:]
    br.load(FOLDER / f"version_{version}" / "pooled.fit").update(later).save(path)
    assert share_found(later["y"].to_numpy(), path) == 0
