import errno
import io
import json
import os
import pickle
import re
import struct
import zipfile
from dataclasses import fields, is_dataclass
from typing import get_args, get_type_hints

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal, assert_series_equal
from saved_examples import FILES, FOLDER, MODELS, answers, table

import bayesreg as br
from bayesreg.exact.summary.summary import summarise
from bayesreg.model import prepare
from bayesreg.posterior.fitted import FittedPosterior
from bayesreg.results.result import posterior_of
from bayesreg.specification.design.table import Design
from bayesreg.specification.formula.categories import Coding
from bayesreg.specification.formula.guard import TRANSFORMS
from bayesreg.specification.rows import GroupTerm
from bayesreg.storage.contents import SavedDraws, SavedFit
from bayesreg.storage.design import SavedDesign
from bayesreg.storage.records import alternatives, kind_name
from bayesreg.storage.version_2 import summary_apart

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
SEEDED = settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
LINE = FOLDER / "version_1" / "line.fit"
DRAWS = FOLDER / "version_1" / "draws.fit"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.fit"


def again(result, path, **options):
    result.save(path)
    return br.load(path, **options)


def assert_same(first, second, new, rtol=0):
    assert (first.model, first.priors) == (second.model, second.priors)
    assert (first.rows_used, first.rows_dropped) == (second.rows_used, second.rows_dropped)
    assert_frame_equal(first.summary(), second.summary(), rtol=rtol, atol=0)
    assert_frame_equal(first.predict(new), second.predict(new), rtol=rtol, atol=0)


def rewritten(path, change=None, members=None, source=LINE, compression=zipfile.ZIP_STORED):
    """A well-formed archive, with other contents."""
    with zipfile.ZipFile(source) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()} | (members or {})
    record = json.loads(contents["bayesreg.json"])
    if change:
        change(record)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in (contents | {"bayesreg.json": json.dumps(record)}).items():
            archive.writestr(name, data)
    return path


@pytest.mark.parametrize("file", FILES.values(), ids=FILES)
def test_files_of_every_released_version_give_their_answers(file):
    text = re.sub(
        r"sd\(group\((\w+)\)\)", r"sd(Intercept | \1)", file.with_suffix(".json").read_text()
    )
    known = json.loads(re.sub(r"group\((\w+)\)", r"(1 | \1)", text))
    found = answers(result := br.load(file))
    # A later integrator may place its points otherwise, within the error that each states.
    error = result.integration_error if isinstance(result, br.Fit) else 0
    tolerance = 1e-3 + 4 * error
    assert result.model == MODELS[file.stem]
    assert found["priors"] == known["priors"]
    if isinstance(result, br.Fit):  # From so few draws, each estimator has its own error.
        assert found["elpd"] == pytest.approx(known["elpd"], abs=5 * tolerance)
    for key in ("summary", "predict"):
        now, then = pd.DataFrame(**found[key]), pd.DataFrame(**known[key])
        gaps = (now[then.columns] - then).div(then["sd"], axis=0).abs()
        assert gaps[["mean", "sd"]].to_numpy().max() < tolerance
        # The stated error is that of moments. A skewed scale's tail rests on far fewer points.
        assert gaps.to_numpy().max() < 1e-3 + 20 * error


def test_the_stored_line_is_the_textbook_posterior_and_reads_as_documented():
    rows = table()
    phi = np.c_[np.ones(40), rows["x"]]
    precision = np.eye(2) / 100 + 4 * phi.T @ (phi * rows[["n"]].to_numpy())
    mean = np.linalg.solve(precision, 4 * phi.T @ (rows["n"] * rows["y"]))
    np.testing.assert_allclose(br.load(LINE).mean, mean, rtol=1e-10)
    with np.load(LINE) as members:
        exact = json.loads(members["bayesreg.json"])["exact"]
        factor, origin = members[exact["factor"]], members[exact["origin"]]
    whole = np.sqrt(rows[["n"]].to_numpy()) * np.c_[np.ones(40), np.c_[phi, rows["y"]] - origin]
    np.testing.assert_allclose(factor.T @ factor, whole.T @ whole, atol=1e-10)


def test_every_record_and_field_of_the_format_is_documented():
    def names(annotation):
        for each in alternatives(annotation):
            if is_dataclass(each) and each is not GroupTerm:  # A file holds only its label.
                yield kind_name(each)
                for field in fields(each):
                    yield field.name
                    yield from names(get_type_hints(each)[field.name])
            yield from (name for inner in get_args(each) for name in names(inner))

    docs = FOLDER.parent.parent / "docs"
    text = (docs / "formats.md").read_text() + (docs / "saved_format.md").read_text()
    arguments = {field.name for name in ("smooth", "poly") for field in fields(TRANSFORMS[name])}
    stored = {*names(SavedFit | SavedDraws | SavedDesign), *arguments}
    written_by_users = {"degree", "raw", "n", "span", "period", "shared"}
    assert {name for name in stored if f"`{name}`" not in text} <= written_by_users


def test_no_state_has_been_added_that_the_format_would_lose():
    """Most records are saved field by field, unasked. These have a record of their own."""

    def names(record):
        return {field.name for field in fields(record)}

    unsaved = {"description", "design", "stored_model", "tolerance"}
    assert names(FittedPosterior) - unsaved == names(SavedFit) - {"resolved_priors"}
    # A new field of these needs a place in bayesreg/storage/design.py and docs/saved_format.md.
    settled = {"kinds", "placements", "codings", "shapes", "conventions", "response_levels"}
    assert names(Design) == {"formula", *settled}
    assert names(Coding) == {"contrasts", "levels", "baseline", "seen", "declared"}


@pytest.mark.parametrize("file", sorted(LINE.parent.glob("*.fit")), ids=lambda file: file.stem)
def test_an_earlier_file_is_saved_again_with_the_same_answers(file, path):
    earlier = br.load(file)
    assert_same(earlier, again(earlier, path), table(42)[39:], rtol=1e-9)


def test_an_earlier_file_loses_the_rounding_errors_in_its_levels(path):
    def with_unrounded_level(record):
        record.update(json.loads(json.dumps(record).replace('"a"', f'"{3 * 0.1}"')))

    earlier = br.load(rewritten(path, with_unrounded_level, source=LINE.with_stem("pooled")))
    later = table().replace({"site": {"a": "b"}})
    assert posterior_of(earlier).design.codings["site"].seen[0] == "0.3"
    assert earlier.update(later[:9]).mean.index.equals(earlier.mean.index)


@pytest.mark.parametrize("sizes", [(7,), (6, 5), (30, 20, 4), (5, 4, 3, 3)])
def test_the_dense_groups_of_version_1_keep_their_likelihood(sizes):
    rng = np.random.default_rng(0)
    groups = {f"g{j}": rng.integers(size, size=150) for j, size in enumerate(sizes)}
    data = {"y": 1e3 + rng.normal(size=150), "x": rng.normal(size=150), **groups}
    model = br.Model("y ~ x" + "".join(f" + (1 | {g})" for g in groups), weights="w")
    design, rows, _ = prepare(model, data | {"w": 10 ** rng.uniform(-2, 2, 150)})
    found, expected = summary_apart(summarise(rows.dense()), design.layout), summarise(rows)
    assert found.matches(expected)
    assert found.dense().matches(expected.dense())
    assert found.cells.counts.sum() == 150


@pytest.mark.parametrize("name", ["line", "bases", "pooled", "dot"])
def test_a_version_1_fit_updates_and_merges_as_a_new_fit_does(name):
    earlier, rows, later = br.load(FOLDER / "version_1" / f"{name}.fit"), table(), table(60)[40:]
    fresh = MODELS[name].fit(rows)
    for step in (lambda fit: fit.update(later), lambda fit: br.merge(fit, fit, allow_repeats=True)):
        found, expected = step(earlier).predict(later), step(fresh).predict(later)
        for column in ("mean", "sd"):
            assert (abs(found[column] - expected[column]) < 1e-3 * expected["sd"]).all()


def test_a_version_1_fit_takes_plain_times_as_utc_in_new_rows_and_in_its_formula():
    """The file has y = hours since midnight in Tokyo + 100 × I(hour > '2024-03-01 09:00')."""
    fit = br.load(FOLDER / "zoned_version_1.fit")
    plain = pd.DataFrame({"hour": pd.to_datetime(["2024-03-01 08:00", "2024-03-01 10:00"])})
    np.testing.assert_allclose(fit.predict(plain)["mean"], [8 + 9, 10 + 9 + 100])


def test_a_version_1_fit_keeps_the_rounded_contrasts_that_it_was_fitted_with(path):
    """The file has y ~ C(g, contr.poly), fitted closely to y = sin(g) at 60 levels."""
    fit, g = br.load(FOLDER / "poly_version_1.fit"), np.arange(60)
    for each in (fit, again(fit, path)):
        np.testing.assert_allclose(each.predict({"g": g})["mean"], np.sin(g), atol=1e-4)


def test_a_repeated_batch_is_noticed_after_loading(path):
    first, second = table()[:20], table()[20:]
    loaded = again(MODELS["line"].fit(first).update(second), path)
    for fit, rows in [(loaded, first), (loaded, second), (br.load(LINE), table())]:
        with pytest.raises(br.BayesregError, match="count twice"):
            fit.update(rows)


@pytest.mark.parametrize("name", ["line", "bases", "dot"])
def test_a_loaded_fit_carries_on_as_the_original_does(name, path):
    rows, later = table(), table(60)[40:]
    fit = MODELS[name].fit(rows)
    loaded = again(fit, path)
    assert_same(fit, loaded, later)
    assert loaded.log_evidence == fit.log_evidence
    assert_series_equal(loaded.loo(rows).pointwise, fit.loo(rows).pointwise, check_exact=True)
    assert_same(fit.update(later), again(loaded.update(later), path), later)
    assert_same(
        br.merge(fit, fit, allow_repeats=True), br.merge(loaded, fit, allow_repeats=True), later
    )


def test_forgetting_no_rows_and_a_design_matrix_survive(path):
    rows, line = table(), MODELS["line"]
    forgetful = line.fit(rows, forget=0.9)
    assert_same(forgetful.update(rows[5:]), again(forgetful, path).update(rows[5:]), rows)
    assert_same(line.fit().update(rows), again(line.fit(), path).update(rows), rows)
    matrix = br.Model(prior=br.Normal(cov=[[2, 1], [1, 2]])).fit(rows[["x", "z"]], rows["y"])
    assert_same(matrix, again(matrix, path), rows[["z", "x"]])


TERMS = ["x", "site", "x:site", "C(herd)", "group(herd)", "gaussian(x, 3)", "scale(day)", "."]
TERMS += ["sin(pi * z)", "spline(z, 4, span=(0, 1))", "C(site, contr.helmert)", "I(site == 'q')"]


@settings(SEEDED, max_examples=15)
@given(
    terms=st.lists(st.sampled_from(TERMS), min_size=1, max_size=3, unique=True),
    labels=st.lists(st.text(min_size=1, max_size=4), min_size=3, max_size=3),
    name=st.sampled_from(["n", "pi", "kind", "a b", "0.npy"]),
    unit=st.sampled_from([1e-9, 1, 1e12]),
    noise=st.sampled_from([None, br.Jeffreys(), br.Known(precision=2), br.Exponential(scale=1)]),
    ordered=st.booleans(),
)
def test_any_fit_comes_back_identical(path, terms, labels, name, unit, noise, ordered):
    rows = table(24).rename(columns={"n": name})
    sites = [f"{letter}{label}{letter}" for letter, label in zip("cab", labels, strict=True)]
    rows["site"] = pd.Categorical(sites * 8, sites, ordered=ordered)
    rows["y"] *= unit
    rows.loc[3, "y"] = np.nan
    noise = noise if unit == 1 else None
    fit = br.Model("y ~ " + " + ".join(terms), noise=noise).fit(rows)
    assert_same(fit, again(fit, path), rows[:4])


@settings(SEEDED, max_examples=200)
@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255), st.booleans())
def test_damage_is_refused_or_harmless(path, place, flipped, cut):
    contents = bytearray(LINE.read_bytes())
    place = int(place * len(contents))
    contents[place] ^= flipped
    path.write_bytes(contents[:place] if cut else contents)
    try:
        loaded = br.load(path)
    except br.BayesregError:
        return
    assert not cut
    assert loaded.summary().equals(br.load(LINE).summary())


def test_an_exact_fit_holds_no_rows_and_does_not_grow(path):
    rows = pd.DataFrame(np.random.default_rng(1).normal(size=(5_000, 2)), columns=["x", "y"])
    br.Model("y ~ x").fit(rows).save(path)
    contents = path.read_bytes()
    assert len(contents) < 10_000
    assert not any(struct.pack("d", y) in contents for y in rows["y"])


def test_a_file_keeps_its_default_priors_if_the_defaults_change(path, monkeypatch):
    fit = br.Model("y ~ x").fit(table(5))
    fit.save(path)
    monkeypatch.setattr("bayesreg.specification.priors.defaults.BREADTH", 0.1)
    assert not br.Model("y ~ x").fit(table(5)).summary().equals(fit.summary())
    assert_same(fit, br.load(path), table(5))


def test_functions_must_be_given_again_and_others_are_ignored(path):
    fit = br.Model("y ~ half(x) + exp(z)", functions={"half": lambda x: x / 2}).fit(table())
    loaded = again(fit, path, functions={**fit.model.functions, "exp": np.sin})
    assert_same(fit, loaded, table())
    with pytest.raises(br.BayesregError, match=r"'half'.*functions="):
        br.load(path)


def test_draws_come_back_identical_and_open_in_arviz(path):
    import arviz as az

    draws = br.load(DRAWS)
    loaded = again(draws, path)
    assert_same(draws, loaded, table().assign(site="new"), rtol=1e-9)
    assert loaded.seed == 1
    assert_series_equal(loaded.loo().pointwise, draws.loo(table()).pointwise)
    for file in (path, DRAWS):
        with az.from_netcdf(file) as tree:
            np.testing.assert_allclose(tree.posterior["w"].mean(["chain", "draw"]), draws.mean)
            assert list(tree.posterior["term"][:5]) == list(draws.mean.index[:5])
            assert tree.log_likelihood["t"].shape == (2, 30, 40)


def test_many_rows_leave_arviz_the_posterior_and_load_everything(path, monkeypatch):
    import arviz as az

    monkeypatch.setattr("bayesreg.results.draws.MAX_POINTWISE_CELLS", 100)
    assert again(br.load(DRAWS), path).to_arviz().log_likelihood["t"].shape == (2, 30, 40)
    with az.from_netcdf(path) as tree:
        assert set(tree.children) == {"posterior", "sample_stats"}


def test_a_full_disk_leaves_the_earlier_fit(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    earlier = again(br.load(LINE), path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(br.BayesregError, match="No space left"):
        earlier.update(table()[5:]).save(path)
    assert br.load(path).rows_used == 40
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "it is empty"),
        (b"x,y\n1,2\n", "not a saved fit"),
        (pickle.dumps({"w": 1}), "not a saved fit"),
        (b"PK\x05\x06" + bytes(18), "not a saved fit"),
        (LINE.read_bytes()[:-1], "cut short"),
        (DRAWS.read_bytes()[:-3_000], "cut short"),
        (LINE.read_bytes().replace(b'"y ~ x"', b'"y ~ z"'), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are(path, contents, message):
    path.write_bytes(contents)
    with pytest.raises(br.BayesregError, match=rf"saved\.fit: .*{message}"):
        br.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record: record.update(version=4, model=None), "version 4.*Upgrade"),
        (lambda record: record["model"].update(formula="y ~ print(x)"), "may not call 'print'"),
        (lambda record: record["design"]["columns"].reverse(), "its formula now gives"),
        (lambda record: record["exact"].update(factor=record["exact"]["origin"]), "damaged"),
        (lambda record: record["priors"]["blocks"].clear(), "damaged"),
        (lambda record: record.pop("exact"), "damaged"),
    ],
)
def test_contents_are_checked(path, change, message):
    with pytest.raises(br.BayesregError, match=message):
        br.load(rewritten(path, change))


def test_objects_and_absurd_sizes_are_refused_unread(path):
    objects, vast = io.BytesIO(), io.BytesIO()
    np.save(objects, np.array([None] * 3), allow_pickle=True)
    header = {"descr": "<f8", "fortran_order": False, "shape": (3, 10**15)}
    np.lib.format.write_array_header_1_0(vast, header)
    for contents in (objects, vast):
        rewritten(path, lambda r: r["exact"].update(origin="odd"), {"odd": contents.getvalue()})
        with pytest.raises(br.BayesregError, match="damaged"):
            br.load(path)
    with pytest.raises(br.BayesregError, match="larger than the whole"):
        br.load(rewritten(path, members={"vast": bytes(10**6)}, compression=zipfile.ZIP_DEFLATED))
    for absent in (path.parent, path.parent / "absent.fit"):
        with pytest.raises(br.BayesregError, match="Cannot load"):
            br.load(absent)


def test_a_fit_saved_when_in_added_a_main_effect_keeps_it():
    """The release wrote it, from y ~ log(x) %in% g."""
    fit = br.load(FOLDER / "nested_version_2.fit")
    assert fit.model.formula == "y ~ g / log(x)"
    assert fit.mean["g[T.b]"] == pytest.approx(3.8745, abs=1e-3)


@pytest.mark.parametrize(
    ("term", "edit"),
    [
        ("smooth(x, 4)", {"warps": [None, None]}),
        ("smooth(x, 4)", {"parts": []}),
        ("smooth(x, 4)", {"parts": [["line", "line"]]}),
        ("smooth(x, 4)", {"means": [0, 0]}),
        ("smooth(x, 4)", {"span": None}),
        ("poly(x, 2)", {"alpha": [0.5]}),
        ("poly(x, 2)", {"norms2": None}),
    ],
)
def test_a_basis_whose_fields_do_not_suit_each_other_is_damage(term, edit, path):
    x, edited = np.arange(12.0), path.with_stem("edited")
    br.Model(f"y ~ {term}").fit({"x": x, "y": x + x % 2}).save(path)
    rewritten(edited, lambda r: r["design"]["bases"][term]["arguments"].update(edit), source=path)
    with pytest.raises(br.BayesregError, match="damaged"):
        br.load(edited)


def test_a_fit_saved_when_one_over_x_meant_x_opens(path):
    fit = br.load(rewritten(path, lambda record: record["model"].update(formula="y ~ 1 / x")))
    assert fit.model.formula == "y ~ 1 + x"
    assert fit.mean.equals(br.load(LINE).mean)


def test_a_fit_saved_when_a_dot_covered_a_group_keeps_both_terms():
    """The release wrote it, from y ~ . + group(g), and predicted this."""
    fit = br.load(FOLDER / "dot_and_group_version_2.fit")
    predicted = fit.predict({"x": 0.12573, "g": "c", "h": "r"})
    assert predicted["mean"].item() == pytest.approx(0.0974, abs=1e-3)


def test_a_fit_whose_prior_pins_a_correlation_opens():
    """The release wrote it, with Beta(3e14, 1e14) on ar[1]."""
    row = br.load(FOLDER / "pinned_version_2.fit").summary().loc["ar[1]"]
    assert row["mean"] == pytest.approx(0.5, abs=1e-9)
    assert row["sd"] == pytest.approx(2 * np.sqrt(0.75 * 0.25 / 4e14), rel=1e-4)


def test_rows_saved_less_their_offset_get_their_response_back():
    """The release wrote it, from y ~ 1 + offset(o) with ARMA(1)."""
    fit = br.load(FOLDER / "offset_version_2.fit")
    assert fit.mean.item() == pytest.approx(1.4089, abs=1e-3)
    response = posterior_of(fit).kept_rows.response.values
    np.testing.assert_allclose(response, [2.5, 6, 4, 9.5, 3.5, 6])
