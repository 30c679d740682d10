"""However the rows arrive, the fit is that of the same rows in memory."""

import numpy as np
import pandas as pd
import pytest
from commands import run
from pandas.testing import assert_frame_equal

import bayesreg as br
from bayesreg.tables.sources import open_source

FORMULA = "y ~ gaussian(x, 4) + scale(z) * site"


@pytest.fixture(scope="module")
def rows():
    """The widest x, and the level that sorts first and so is the baseline, come last."""
    rng = np.random.default_rng(1)
    x, z = np.sort(rng.uniform(size=600)), rng.normal(np.arange(600) / 100)
    site = np.r_[rng.choice(["m", "n"], 590), ["a"] * 10]
    y = np.sin(6 * x) + z + (site == "a") + rng.normal(size=600)
    return pd.DataFrame(
        {"y": np.where(np.arange(600) == 7, np.nan, y), "x": x, "z": z, "site": site}
    )


@pytest.fixture(scope="module")
def folder(rows, tmp_path_factory):
    folder = tmp_path_factory.mktemp("streams")
    rows.to_csv(folder / "all.csv")
    rows.to_parquet(folder / "all.parquet")
    rows[:250].to_csv(folder / "part1.csv.gz")
    rows[250:].to_parquet(folder / "part2.parquet")
    return folder


@pytest.fixture(scope="module")
def expected(rows):
    return br.Model(FORMULA).fit(rows).summary()


def assert_equal(summary, expected):
    assert summary.index.equals(expected.index)
    assert (summary - expected).div(expected["sd"], axis=0).abs().to_numpy().max() < 1e-9


@pytest.mark.parametrize("name", ["all.csv", "all.parquet", "part*", "iterator"])
def test_streams(name, rows, folder, expected, monkeypatch):
    monkeypatch.setattr("bayesreg.tables.blocks.CHUNK_ROWS", 64)
    data = (rows[i : i + 70] for i in range(0, 600, 70)) if name == "iterator" else folder / name
    source = open_source(data)
    assert len(list(source.chunks({"x": "any"}))) > 1
    fit = br.Model(FORMULA).fit(source)
    assert (fit.rows_used, fit.rows_dropped) == (599, 1)
    assert_equal(fit.summary(), expected)


def test_predictions_stream_beside_their_inputs(rows, folder, monkeypatch):
    fit = br.Model(FORMULA).fit(rows)
    fit.save(folder / "all.fit")
    monkeypatch.setattr("bayesreg.specification.design.table._CELLS", 1_000)
    found = run("predict", folder / "all.fit", folder / "part*", "--keep", "site").table
    assert_frame_equal(found, pd.concat([rows["site"], fit.predict(rows)], axis=1), rtol=1e-7)


def test_a_cluster(rows, folder, expected):
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, dashboard_address=None, silence_logs=50, **loopback) as cluster:
        address = cluster.scheduler_address
        outcome = run("fit", FORMULA, folder / "part*", "--scheduler", address, "--json")
        assert_equal(outcome.summary, expected)
        assert cluster.scheduler.n_tasks
        with Client(cluster):
            frame = dd.from_pandas(rows, npartitions=5)
            assert_equal(br.Model(FORMULA).fit(frame).summary(), expected)
