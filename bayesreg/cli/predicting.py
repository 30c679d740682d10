"""The predict command, which holds only a chunk of rows at a time."""

import sys
from collections import Counter
from collections.abc import Iterator

import pandas as pd

from bayesreg.cli import inputs
from bayesreg.cli import options as o
from bayesreg.cli.terminal import harmless, note
from bayesreg.posterior.predictions import prediction_chunks
from bayesreg.results.result import posterior_of
from bayesreg.tables.output import write_table

type Chunks = Iterator[pd.DataFrame]


@o.command(
    o.FIT,
    o.DATA,
    o.TABLE_OUT,
    o.repeated("--keep", "COLUMN", "Copy this column too."),
    asked=(
        o.switch("--groups/--no-groups", "Use each row's group, or the average.", default=True),
        o.numbers("--above", "VALUE", "Add the chance of exceeding it."),
        o.PROB,
    ),
    reading=o.READING,
)
def predict(
    saved: str, data: list[str], out: str | None, keep: list[str], asked: o.Given, reading: o.Given
) -> None:
    """Predict new rows from a saved fit, as a table."""
    result, source = inputs.load_for_tables(saved), inputs.open_data(data, reading)
    out = None if out == "-" else out
    inputs.check_output(out, source, saved)
    tally = Counter[str]()
    chunks = _tallied(prediction_chunks(posterior_of(result), source, weights=None, **asked), tally)
    if keep:
        chunks = _beside(source.verbatim(list(dict.fromkeys(keep))), chunks)
        if out is None and sys.stdout.isatty():
            chunks = map(_for_terminal, chunks)
    write_table(chunks, out)
    if out is not None:
        note(f"Wrote {tally['rows']:,} row(s) to {out}.")
    if tally["incomplete"]:
        note(f"{tally['incomplete']:,} row(s) miss an input, and have no prediction.")
    if tally["extrapolated"]:
        note(f"{tally['extrapolated']:,} row(s) lie outside the fitted rows: see extrapolated.")


def _tallied(predictions: Chunks, tally: Counter[str]) -> Chunks:
    for piece in predictions:
        tally["rows"] += len(piece)
        tally["incomplete"] += int(piece["curve_lower"].isna().sum())
        tally["extrapolated"] += int(piece["extrapolated"].sum())
        yield piece


def _beside(kept: Chunks, predictions: Chunks) -> Chunks:
    """Join two streams of the same rows, which may be cut in different places."""
    waiting = next(kept)
    for piece in predictions:
        while len(waiting) < len(piece):
            waiting = pd.concat([waiting, next(kept)]) if len(waiting) else next(kept)
        carried, waiting = waiting.iloc[: len(piece)], waiting.iloc[len(piece) :]
        taken = {*carried.columns, *piece.columns}
        names = [inputs.spare_name(name, taken) if name in piece else name for name in carried]
        yield pd.concat([carried.set_axis(piece.index).set_axis(names, axis=1), piece], axis=1)


def _for_terminal(chunk: pd.DataFrame) -> pd.DataFrame:
    shown = chunk.astype(object).map(lambda x: harmless(x) if isinstance(x, str) else x)
    return shown.rename(columns=harmless)
