"""The reader's two promises, over generated files."""

import csv
import gzip
import io
from contextlib import suppress
from datetime import date, datetime
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import read, save

from bayesreg.errors import BayesregError
from bayesreg.tables import blocks
from bayesreg.tables.table import Table

NUMBERS = st.one_of(
    st.none(),
    st.floats(allow_nan=False, allow_infinity=False),
    st.integers(-(10**7), 10**7).map(lambda n: n / 1000),
    st.integers(-(10**7), 10**7).map(float),
)
LABELS = st.sampled_from(["North", "None", "São Paulo", "a, b", "c; d", 'the "x"', "two\nlines"])
DAYS = st.dates(date(1900, 1, 1), date(2100, 1, 1))
STYLES = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t| "),
        "decimal": st.sampled_from(".,"),
        "grouping": st.sampled_from(["", ","]),
        "dates": st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y"]),
        "missing": st.sampled_from(["NA", "n/a", "#N/A", "."]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "ending": st.sampled_from(["\n", "\r\n", "\r"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "title": st.sampled_from(["", "Results\n", "Field trial, 2024\nDraft\n\n"]),
        "blanks": st.booleans(),
        "zipped": st.booleans(),
        "chunk": st.sampled_from([1, 3, 1000]),
    }
)


def written(rows, style):
    def number(value):
        if value is None:
            return style["missing"]
        text = format(value, style["grouping"]).removesuffix(".0")
        return text.translate(str.maketrans(".,", ",.")) if style["decimal"] == "," else text

    out = io.StringIO(style["title"], newline="")
    out.seek(0, io.SEEK_END)
    writer = csv.writer(out, delimiter=style["delimiter"], quoting=style["quoting"])
    writer.writerow(["x", "g", "day", "y"])
    for x, label, day, y in rows:
        writer.writerow([number(x), label, day.strftime(style["dates"]), number(y)])
        out.write("\r\n" * style["blanks"])
    data = out.getvalue().replace("\r\n", style["ending"]).encode(style["encoding"])
    return gzip.compress(data) if style["zipped"] else data


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("generated")


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.lists(st.tuples(NUMBERS, LABELS, DAYS, NUMBERS), min_size=1, max_size=8), STYLES)
def test_a_saved_table_is_read_exactly_or_the_named_option_makes_it_so(folder, rows, style):
    path = save(folder, written(rows, style))
    x, labels, days, y = map(list, zip(*rows, strict=True))
    days = [datetime(day.year, day.month, day.day) for day in days]
    expected = {"x": x, "day": days, "y": y, "g": labels}
    truths = {"decimal": style["decimal"], "day_first": style["dates"].startswith("%d")}
    # With nothing to show otherwise, and no semicolons, 1.234 is what it is to any program.
    misleading = style["decimal"] == "," and style["grouping"] and style["delimiter"] != ";"
    options = {"decimal": ","} if misleading else {}
    with patch.object(blocks, "CHUNK_ROWS", style["chunk"]):
        while True:
            try:
                assert read(Table(path, **options), "x", "day", "y", g="label") == expected
                return
            except BayesregError as error:
                named = {name for name in truths if f"{name}=" in str(error)} - set(options)
                assert named, str(error)
                options |= {name: truths[name] for name in named}


@pytest.mark.filterwarnings("ignore::bayesreg.errors.BayesregWarning")
@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(
    st.sampled_from([b"", b"x,y\n", b"x y\n", b"x;y\n1;2\n"]),
    st.one_of(st.binary(), st.text('xy1203,;.\t \n\r"-/e#é\0', max_size=60).map(str.encode)),
    st.sampled_from(["any", "number", "label"]),
)
def test_any_bytes_give_columns_or_a_refusal(folder, start, rest, kind):
    with suppress(BayesregError):
        columns = read(save(folder, start + rest), x=kind, y=kind)
        assert len(columns["x"]) == len(columns["y"]) <= len((start + rest).splitlines())
