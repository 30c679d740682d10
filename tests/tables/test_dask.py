"""Dask partitions are summarised on real worker processes, on loopback."""

import operator
import os
import socket

import numpy as np
import pandas as pd
import pytest
from reading import read

import bayesreg as br
from bayesreg.errors import BayesregError, BayesregWarning
from bayesreg.tables.cluster import on_cluster
from bayesreg.tables.sources import open_source

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

FRAME = pd.DataFrame({"x": np.arange(70.0), "g": ["b", "a"] * 34 + ["late", None]})


@pytest.fixture(scope="module")
def address():
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=50,
    ) as cluster:
        yield cluster.scheduler_address


def test_partitions_are_read_in_order():
    frame = dd.from_pandas(FRAME, npartitions=7)
    source = open_source(frame[(frame.x < 10) | (frame.x >= 20)])
    assert source.names == ["x", "g"]
    assert read(source, "x", "g") == read(FRAME.drop(range(10, 20)), "x", "g")
    assert source.reduce({}, len, operator.add) == 60


def test_the_merge_is_a_tree():
    source = open_source(dd.from_pandas(FRAME[:8], npartitions=4))
    assert source.reduce({"x": "any"}, lambda c: c.x.min(), lambda *two: two) == ((0, 2), (4, 6))


def test_only_known_categories_have_an_order():
    unknown = dd.from_pandas(FRAME, npartitions=2).astype({"g": "category"})
    for frame, ordered in ((unknown, False), (unknown.categorize(), True)):
        orders = open_source(frame).reduce({"g": "any"}, lambda c: {c.g.cat.ordered}, operator.or_)
        assert orders == {ordered}


def test_partitions_must_agree_on_what_a_column_holds():
    frame = dd.from_pandas(pd.DataFrame({"x": ["2024-01-01", "soon"], "y": [1, 2]}), npartitions=2)
    with pytest.raises(BayesregError, match="'x' held dates in earlier rows, but holds labels"):
        br.Model("y ~ x").fit(frame)


def test_a_random_split_gives_its_own_rows():
    rows = FRAME.assign(y=np.sin(FRAME.x))
    train, test = dd.from_pandas(rows, npartitions=4).random_split([0.7, 0.3], random_state=1)
    fit = br.Model("y ~ x").fit(train)
    expected = br.Model("y ~ x").fit(train.compute()).predict(test.compute())
    np.testing.assert_allclose(fit.predict(test)["mean"], expected["mean"])


def test_an_ordered_category_keeps_its_order(tmp_path):
    doses = pd.Categorical(["low", "mid", "high"] * 4, ["low", "mid", "high"], ordered=True)
    rows = pd.DataFrame({"dose": doses, "y": doses.codes + np.arange(12) % 2}).sort_values("dose")
    rows.to_parquet(tmp_path / "rows.parquet")
    in_memory = dd.from_pandas(rows, npartitions=3, sort=False)
    for frame in (in_memory, dd.read_parquet(tmp_path / "rows.parquet")):
        coef = br.least_squares("y ~ C(dose, contr.poly)", frame).coef
        assert coef.iloc[1] == pytest.approx(np.sqrt(2))


def test_a_frame_from_categorize():
    rows = FRAME.assign(y=np.sin(FRAME.x), unused="a")
    frame = dd.from_pandas(rows, npartitions=3).categorize(["g", "unused"])
    found = br.Model("y ~ g + x").fit(frame).predict(frame)
    expected = br.Model("y ~ g + x").fit(frame.compute()).predict(rows)
    np.testing.assert_allclose(found["mean"], expected["mean"])


def test_one_partition_shows_the_order_of_dates_for_all():
    days = ["01/02/2024", "02/03/2024", "03/04/2024", "25/04/2024"]
    frame = dd.from_pandas(pd.DataFrame({"day": days}), npartitions=2)
    months = open_source(frame).reduce({"day": "any"}, lambda c: [*c.day.dt.month], operator.add)
    assert months == [day.month for day in read(frame, "day")["day"]] == [2, 3, 4, 4]


def test_labels_that_differ_by_case_are_noticed_across_partitions():
    frame = dd.from_pandas(pd.DataFrame({"g": ["North", "north"]}), npartitions=2)
    with pytest.warns(BayesregWarning, match="'north' beside 'North'"):
        open_source(frame).reduce({"g": "any"}, len, operator.add)


def test_files_are_shared_out_and_refusals_come_back(address, tmp_path):
    FRAME[:30].to_csv(tmp_path / "1.csv")
    FRAME[30:].to_parquet(tmp_path / "2.parquet")
    with on_cluster(address, open_source(tmp_path / "*")) as source:
        found = source.reduce({"x": "any"}, lambda c: [(os.getpid(), c.x.sum())], operator.add)
        with pytest.raises(BayesregError, match=r"'g' at .* not a number"):
            source.reduce({"g": "number"}, len, operator.add)
    assert [total for _, total in found] == [FRAME.x[:30].sum(), FRAME.x[30:].sum()]
    assert os.getpid() not in dict(found)


def test_a_worker_killed_midway_changes_nothing(address, tmp_path):
    victim = tmp_path / "victim"

    def summarise(chunk):
        if chunk.x.iloc[0] == 30 and not victim.exists():
            victim.write_text(str(os.getpid()))
            os._exit(1)
        return chunk.x.tolist()

    source = open_source(dd.from_pandas(FRAME, npartitions=7))
    with distributed.Client(address):
        assert source.reduce({"x": "number"}, summarise, operator.add) == FRAME.x.tolist()
    assert int(victim.read_text()) != os.getpid()


def test_an_absent_scheduler_is_reported():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with (
            pytest.raises(BayesregError, match="Cannot reach a Dask scheduler"),
            on_cluster(address, open_source(FRAME), timeout=0.2),
        ):
            pass
