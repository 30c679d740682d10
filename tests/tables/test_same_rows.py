"""The same rows give the same fit and the same predictions through every source."""

from itertools import pairwise

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import bayesreg as br
from bayesreg.tables import blocks

TERMS = ["x", "scale(z)", "site", "C(batch)", "done", "day", "x:site", "spline(z, 4)"]
SITES = ["Zürich", "São Paulo", 'the "Hill"', "a, b", "None", "7th"]


def random_rows(rng):
    count = rng.integers(60, 120)
    rows = pd.DataFrame(
        {
            "note": rng.choice(["ok", "1,5", "two\nlines", "01/02/2024"], count),
            "x": rng.normal(size=count).round(6) * 10.0 ** rng.integers(-3, 6),
            "z": np.sort(rng.integers(-500, 500, count)),
            "site": np.sort(rng.choice(rng.permutation(SITES)[:3], count))[::-1],
            "batch": rng.choice([2, 10, 33], count),
            "done": rng.random(count) < 0.5,
            "day": pd.Timestamp("2023-12-01") + pd.to_timedelta(rng.integers(0, 90, count), "D"),
            "plot": rng.choice(list("abcdefgh"), count),
            "n": rng.integers(1, 5, count),
            "y": rng.normal(size=count).round(6),
        }
    )
    for name in ("x", "site", "batch", "day", "y"):
        rows[name] = rows[name].mask(rng.random(count) < 0.03)
    return rows


def random_model(rng, seed):
    formula = "y ~ " + " + ".join(rng.choice(TERMS[: 6 + seed % 2], 4, replace=False))
    return [
        br.Model(formula),
        br.Model(formula, weights="n"),
        br.Model(f"{formula} + (1 | plot)"),
        br.Model(formula, noise=br.Varying("done")),
        br.Model(formula, correlation=br.ARMA(1, by="plot")),
        br.Model(f"y ~ site + {TERMS[-1]}"),
    ][seed % 6]


def sources(rows, rng, folder):
    """By name, a function that gives the rows afresh."""
    cuts = [0, *np.sort(rng.integers(0, len(rows), 3)), len(rows)]
    rows.to_csv(folder / "points.csv", index=False)
    rows.to_csv(folder / "commas.csv", sep=";", decimal=",", date_format="%d.%m.%Y")
    rows.to_parquet(folder / "rows.parquet", row_group_size=25)
    rows.to_excel(folder / "rows.xlsx", startrow=2, index=False)
    return {
        "Polars": lambda: pl.from_pandas(rows),
        "Arrow": lambda: pa.Table.from_pandas(rows),
        "iterator": lambda: (rows[a:b] for a, b in pairwise(cuts)),
        "Dask": lambda: dd.from_pandas(rows, npartitions=3),
        **{path.name: lambda path=path: path for path in folder.iterdir()},
    }


@pytest.mark.filterwarnings("ignore::bayesreg.errors.BayesregWarning")
@pytest.mark.parametrize("seed", range(6))
def test_every_source_gives_the_fit_and_the_predictions_of_pandas(seed, tmp_path, monkeypatch):
    rng = np.random.default_rng(seed)
    rows, model = random_rows(rng), random_model(rng, seed)
    expected = model.fit(rows)
    predictions = expected.predict(rows, prob=None)[["mean", "sd"]]
    monkeypatch.setattr(blocks, "CHUNK_ROWS", int(rng.integers(20, 50)))
    with dask.config.set(scheduler="synchronous"):
        for name, source in sources(rows, rng, tmp_path).items():
            fit = model.fit(source())
            assert (fit.rows_used, fit.rows_dropped) == (expected.rows_used, expected.rows_dropped)
            assert fit.mean.index.equals(expected.mean.index), name
            sds = np.sqrt(np.diag(expected.cov))
            assert_allclose(fit.mean / sds, expected.mean / sds, atol=1e-6, err_msg=name)
            found = fit.predict(source(), prob=None)[["mean", "sd"]]
            assert_allclose(found, predictions, atol=1e-6, err_msg=name)
