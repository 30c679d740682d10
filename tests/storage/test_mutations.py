"""A saved fit whose record was edited is refused or works. It never raises a bare exception."""

import copy
import json
import random
import zipfile

import pytest
from saved_examples import FILES, FOLDER, MODELS, rows_for
from test_saved import rewritten

import bayesreg as br
from bayesreg.model import prepare
from bayesreg.results.result import posterior_of
from bayesreg.storage.model_file import as_table, model_from
from bayesreg.tables.dataset import known_data

pytestmark = pytest.mark.filterwarnings("ignore")

EDITS = 25
DELETED = object()
VALUES = [DELETED, None, True, -1, 0, 3, 2.5, 10**30, 1e308, "", "x", "0.npy", "1.npy", [], [0], {}]


def places(node, path=()):
    """The way to every value in a JSON record."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(min(len(node), 3)):
            yield (*path, key)
            yield from places(node[key], (*path, key))


def edited(record, place, value):
    parent = record = copy.deepcopy(record)
    for key in place[:-1]:
        parent = parent[key]
    if value is DELETED:
        del parent[place[-1]]
    else:
        parent[place[-1]] = value
    return record


def outcomes(file, path, count, use):
    """Load edited copies of a file, and `use` each. Yield the edit and any exception."""
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    record, rng = json.loads(members.pop("bayesreg.json")), random.Random(file.stem)
    for place in rng.choices(list(places(record)), k=count):
        value = rng.choice(VALUES)
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("bayesreg.json", json.dumps(edited(record, place, value)))
            for name, contents in members.items():
                archive.writestr(name, contents)
        try:
            use(br.load(path))
        except Exception as error:
            yield place, value, error
        else:
            yield place, value, None


def use(result):
    posterior, rows = posterior_of(result), rows_for(result.model, 5)
    known_data(posterior.design, rows, None, None).rows()
    assert result.priors
    if posterior.resolved.theta.size <= 1 or isinstance(result, br.Draws):  # Quick to solve.
        result.predict(rows[:2], prob=None)


@pytest.mark.parametrize("file", FILES.values(), ids=FILES)
def test_an_edited_record_is_refused_or_works(file, tmp_path):
    found = list(outcomes(file, tmp_path / "edited.fit", EDITS, use))
    assert [edit for edit in found if not isinstance(edit[2], br.BayesregError | None)] == []
    assert sum(error is not None for *_, error in found) > EDITS / 2


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"related"}))
def test_an_edited_model_file_is_refused_or_works(name):
    stated, rng, failures = as_table(MODELS[name]), random.Random(name), []
    for place in places(stated):
        for value in rng.sample([*VALUES, "n", "1 +", "log(-n)", float("nan"), [[]]], 5):
            try:
                model = model_from(edited(stated, place, value), br.Model)
                assert prepare(model, rows_for(MODELS[name]))[2].described()
            except br.BayesregError:
                pass
            except Exception as error:
                failures.append((place, value, error))
    assert failures == []


@pytest.mark.parametrize("prior", [{"shape": 1e308, "rate": 1}, {"shape": 1, "rate": 1e308}])
def test_a_prior_past_the_limit_is_refused(prior, tmp_path):
    def change(record):
        record["result"]["resolved_priors"]["noise"]["baseline"] |= prior

    with pytest.raises(br.BayesregError, match="GammaPrecision is past the limit"):
        br.load(rewritten(tmp_path / "edited.fit", change, source=FILES["version_2/dot"]))


@pytest.mark.parametrize(
    ("name", "way", "value"),
    [
        ("visits", ("baseline", "floor"), 1e30),
        ("visits", ("baseline", "scale"), 1e-30),
        ("visits", ("correlation", "eta"), 1e30),
        ("visits", ("correlation", "eta"), -1),
        ("series", ("correlation", "ar", "shapes"), [[1e30, 1e30]]),
        ("series", ("correlation", "ma", "shapes"), [[0, 1]]),
    ],
)
def test_a_saved_prior_that_cannot_be_integrated_is_refused(name, way, value, tmp_path):
    def change(record):
        record |= edited(record, ("result", "resolved_priors", "noise", *way), value)

    with pytest.raises(br.BayesregError, match=r"far above its scale|State a wider prior"):
        br.load(rewritten(tmp_path / "edited.fit", change, source=FILES[f"version_3/{name}"]))


@pytest.mark.parametrize(
    ("name", "way", "value"),
    [
        ("visits", ("correlation", "eta"), 1e30),
        ("mixed", ("prior",), {"(x | herd)": {"kind": "correlated", "eta": 1e30}}),
        ("series", ("correlation", "prior"), {"ar[1]": {"kind": "beta", "a": 1e30, "b": 1e30}}),
    ],
)
def test_a_stated_prior_that_cannot_be_integrated_is_refused(name, way, value):
    model = model_from(edited(as_table(MODELS[name]), way, value), br.Model)
    with pytest.raises(br.BayesregError, match="State a wider prior"):
        model.fit(rows_for(model))


def test_a_fault_in_the_code_is_not_called_damage(monkeypatch):
    monkeypatch.setattr("bayesreg.storage.saved.design_from", lambda *_: {}["key"])
    with pytest.raises(KeyError):
        br.load(FOLDER / "version_1" / "line.fit")
