"""Published files: where the table starts and ends, and advice that works when it is followed."""

import json
import re
import warnings
from datetime import date

import pytest
from commands import run
from openpyxl import Workbook
from openpyxl.chart import BarChart, Reference
from reading import advice, read, save

import bayesreg as br
from bayesreg.tables.saved import body


def lines(pattern, count=6):
    """Rows in which y is 2x + 1."""
    rows = ({"x": x, "y": 2 * x + 1, "z": x % 3, "g": "abcdef"[x % 6]} for x in range(1, count + 1))
    return "".join(pattern.format(**row) + "\n" for row in rows)


XY, GXY, XYZ = lines("{x},{y}"), lines("{g},{x},{y}"), lines("{x:4} {y:4} {z:4}")
OTHER = lines("{x},{x}")

# Each file, and how many rows it holds.
READ = {
    "long preamble": ("".join(f"key{i}: value {i}\n" for i in range(300)) + "x,y\n" + XY, 6),
    "settings that mention the names": ("x,metres\ny,seconds\nrate,5\nx,y\n" + XY, 6),
    "a title with a word for each column": ("y versus x\n   x    y    z\n" + XYZ, 6),
    "a comment with the names swapped": ("# y,x\nx,y\n" + XY, 6),
    "names above other comments": ("# x y z\n# m s kg\n" + XYZ, 6),
    **{f"mark {mark}": (f"{mark} A, b\n{mark}x y z\n{XYZ}", 6) for mark in (*"#%!;@", "//", "--")},
    "a comment among the rows": (f"x,y\n{XY}!paused\n{XY}", 12),
    "labels that start with a mark": ("g,x,y\n" + lines("#{g},{x},{y}"), 6),
    "capitals": ("X,Y\n" + XY, 6),
    "the exact name first": ("X,Y,y\n" + lines("{x},{z},{y}"), 6),
    "pages": (f"Report, page 1\nx,y\n{XY}\n\fReport, page 2\nx,y\n{XY}", 12),
    "a column at both margins": ("x y x\n" + lines("{x} {y} {x}"), 6),
    "footnotes": (f"g,x,y\n{GXY}\n* provisional\nSource: Office, 2020, p. 3\n", 6),
    "padded footnotes": (f"g,x,y\n{GXY}1) revised in 2020,,\n(c) 2021 Office,,\n", 6),
    "footnotes under aligned rows": (
        f"x y z\n{XYZ}\nData for 2020 only\n1 an estimated value\n",
        6,
    ),
    "another table first": ("a,b,c\n" + lines("{x},{x},{x}") + "\nOther\nx,y\n" + XY, 6),
    "units behind a mark": (f"#x y z\n#m s kg\n{XYZ}", 6),
    "a remark after a flagged value": (f"x y z\n{XYZ}7 15 1* Provisional\n", 7),
    "a remark": (f"x y z\n{XYZ}7 15 1 see note 3\n", 7),
    "commas in an unused column": ("x,y,note\n" + lines("{x},{y},ok") + "7,15,a, b, 3\n", 7),
    "an open quote in an unused column": ('x,y,note\n7,15,"a\n' + lines("{x},{y},ok"), 7),
    "a vast unused cell": (f'x,y,note\n7,15,"{"a" * 200_000}"\n\n' + lines("{x},{y},ok"), 7),
    "stars": (f"x,y\n{XY}7,*******\n", 6),
    "rules": ("| x | y |\n|---|---|\n" + lines("| {x} | {y} |"), 6),
}


@pytest.fixture(autouse=True)
def warnings_are_errors():
    with warnings.catch_warnings():
        warnings.simplefilter("error", br.BayesregWarning)
        yield


def assert_line(data, rows):
    fit = br.least_squares("y ~ x", data)
    assert (fit.rows_used, *fit.coef) == pytest.approx((rows, 1, 2))


@pytest.mark.parametrize("layout", READ)
def test_layouts_that_need_no_option(tmp_path, layout):
    text, rows = READ[layout]
    assert_line(save(tmp_path, text), rows)


# Each file, what its message says, the option to take from the message, and the rows then read.
ADVISED = {
    "a second table": (f"x,y\n{XY}\nYearly\nx,y\n{OTHER}", "second table", "lines='1-", 6),
    "the second wanted": (f"x,y\n{OTHER}\nYearly\nx,y\n{XY}", "second table", "lines='9-", 6),
    "a title and no header": (f"x,y\n{XY}\nShares\n{OTHER}", "second table", "lines='1-", 6),
    "swapped names": (f"x,y\n{XY}y,x\n{XY}", "second table", "lines='1-", 6),
    "a wider, longer table": (
        f"x,y\n{XY}\na,b,c\n" + lines("{x},{x},{x}", 50),
        "second table starts at line 9",
        "lines='1-",
        6,
    ),
    "a subheading": (f"x,y\n{XY}\nLater\nx,y\n{XY}", "second table", "skip", 12),
    "a total above a note": (f"g,x,y\n{GXY}Total,21,48\n\nNote: none\n", "totals", "totals='d", 6),
    "an unmarked total": (f"g,x,y\n{GXY}City,21,48\nQuelle: Amt,,\n", "sum of", "skip", 6),
    "row names": ("x,y\n" + GXY, "one name too few", "row_names=True", 6),
    "an unnamed last column": ("x,y\n" + lines("{x},{y},{z}"), "too few", "row_names=False", 6),
    "units on every page": (f"x,y\nm,s\n{XY}x,y\nm,s\n{XY}", "not a number", "skip", 12),
    "units under aligned names": (f"x y z\n  m s\n{XYZ}", "3 cells, not 2", "skip", 6),
    "several ragged lines": (f"x,y\n1,5,3\n{XY}2,5,6\n", "2 cells, not 3", "skip", 6),
    "an open quote": (f'x,y\n{XY}7,"15\n{XY}', "opens a quote", "skip", 12),
    "several words for a gap": (f"x,y\n{XY}7,lost\n8,broken\n", "'lost'", "missing", 6),
    "words in two columns": (f"x,y\n{XY}lost,lost\n{XY}", "'lost'", "missing", 12),
    "flagged values": (f"x,y\n{XY}7,0*\n8,0*\n", "not a number", "skip", 6),
    "a gap code": (f"x,y\n{XY}7,-200\n8,-200\n", "holds -200", "missing", 6),
    "two gap codes": (f"x,y\n{XY}" + "7,-999\n8,9999\n" * 2, "-999 and 9999", "missing", 6),
    "a code with a comma": ("x;y\n1,5;4\n" + lines("{x};{y}") + "7;-99,9\n" * 2, "99", "miss", 7),
    "a colon": ("x:y\n" + lines("{x}:{y}"), "no column", "delimiter", 6),
    "thousands": ("x;y\n" + lines("{x};{y}") + "500;1.001\n", "1001 or 1.001", "decimal=','", 7),
}


@pytest.mark.parametrize("layout", ADVISED)
def test_advice_works_the_first_time(tmp_path, layout):
    text, says, choice, rows = ADVISED[layout]
    path = save(tmp_path, text)
    with pytest.raises(br.BayesregError, match=says) as refusal:
        br.least_squares("y ~ x", path)
    options, flags = advice(str(refusal.value), choice)
    assert_line(br.Table(path, **options), rows)
    answer = run("least-squares", "y ~ x", path, "--json", *flags).json
    assert answer["rows_used"] == rows


def test_a_comment_names_no_columns_that_it_does_not_stand_over(tmp_path):
    path = save(tmp_path, "#         x     y   of days\n" + lines("{z}  {z}      {x}    {y:2}"))
    with pytest.raises(br.BayesregError, match="nor does any comment") as refusal:
        read(path, "x", "y")
    options, _ = advice(str(refusal.value), "header")
    assert read(br.Table(path, **options), "column_3") == {"column_3": [1, 2, 3, 4, 5, 6]}


def test_a_name_stands_for_one_column_alone():
    with pytest.raises(br.BayesregError, match="no column 'age'"):
        read({"Age": [1], "AGE": [2]}, "age")
    with pytest.raises(br.BayesregError, match="no column 'X'"):
        read({"x": [1]}, "x", "X")


def test_a_repeated_header_among_labels_alone(tmp_path):
    assert read(save(tmp_path, "g,h\na,u\ng,h\n\nb,v\n"), "g", "h")["g"] == ["a", "b"]


def test_skipped_lines_have_no_say(tmp_path):
    text = 'x;y\n"[nm];[counts]\n1.250;3.500\n2.25;5.5\nTotal;1,5;7\n3.125;7.250\n'
    assert_line(br.Table(save(tmp_path, text), skip=[2, 5]), 3)


def test_a_last_row_with_a_long_label_and_no_number_is_a_row(tmp_path):
    path = save(tmp_path, "g,y\na,1\nb,2\nThe New South Wales coast,\n")
    assert read(path, "y") == {"y": [1, 2, None]}


def test_the_end_is_found_in_a_file_of_several_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("bayesreg.tables.blocks.CHUNK_ROWS", body.FOOT_ROWS)
    for count in (body.FOOT_ROWS - 1, 2 * body.FOOT_ROWS, 2 * body.FOOT_ROWS + 1):
        rows = lines("{x},{y}", count)
        assert_line(save(tmp_path, f"x,y\n{rows}x,y\n{rows}\nSource: us\n* Draft\n"), 2 * count)
        with pytest.raises(br.BayesregError, match=f"second table starts at line {count + 3}"):
            read(save(tmp_path, f"x,y\n{rows}\nOther\na,b\n{rows}"), "x", "y")


def test_a_power_is_not_a_longer_number(tmp_path):
    with pytest.raises(br.BayesregError, match="'10³', which is not a number"):
        read(save(tmp_path, "x,y\n5,1\n6,1\n10³,2\n"), "x")


def test_the_awkward_files(reference):
    for name, case in json.loads((reference / "awkward/cases.json").read_text()).items():
        table = br.Table(reference / "awkward" / name, **case.get("options", {}))
        with warnings.catch_warnings():
            if "or_says" not in case:
                warnings.simplefilter("ignore")
            try:
                outcome = br.least_squares(case["formula"], table).coef.iloc[-1]
            except (br.BayesregError, br.BayesregWarning) as said:
                outcome = str(said).replace(name, "")
        if isinstance(outcome, str):
            assert re.search(case["or_says"], outcome), name
        else:
            assert outcome == pytest.approx(case["slope"]), name


@pytest.fixture
def book():
    book = Workbook()
    for row in [["x", "y", "other"], *([x, 2 * x + 1, 0] for x in (1, 1, 1, 2, 3, 4))]:
        book.active.append(row)
    return book


def saved(book, folder):
    book.save(folder / "book.xlsx")
    return folder / "book.xlsx"


def test_a_merged_cell_belongs_to_every_row_that_it_covers(book, tmp_path):
    book.active.merge_cells("A2:A4")
    assert_line(saved(book, tmp_path), 6)


def test_chart_sheets_are_left_out(book, tmp_path):
    chart = BarChart()
    chart.add_data(Reference(book.active, 1, 1, 2, 7))
    book.create_chartsheet("Chart").add_chart(chart)
    assert_line(path := saved(book, tmp_path), 6)
    with pytest.raises(br.BayesregError, match="no sheet 'Chart' with cells"):
        read(br.Table(path, sheet="Chart"), "x")


def test_a_formula_that_was_never_computed_is_named_if_it_is_used(book, tmp_path):
    book.active["C5"] = "=A5*2"
    assert_line(path := saved(book, tmp_path), 6)
    with pytest.raises(br.BayesregError, match=r"Cell C5 .* never computed"):
        read(path, "other")


@pytest.mark.parametrize("style", ["yyyy-mm-dd", "[h]:mm:ss"])
@pytest.mark.parametrize("value", [1e20, -1e15, 2e9, 5e6, -1e9])
def test_an_impossible_date_in_an_unused_column(book, tmp_path, value, style):
    book.active["C2"], book.active["C3"] = date(2024, 1, 1), value
    book.active["C3"].number_format = style
    assert_line(saved(book, tmp_path), 6)


def test_a_panic_in_calamine_is_a_refusal(tmp_path, monkeypatch):
    class Panic(BaseException):
        pass

    def panic(*_):
        raise Panic("out of bounds")

    monkeypatch.setattr("bayesreg.tables.saved.workbooks._chosen_sheet", panic)
    outcome = run("fit", "y ~ x", saved(Workbook(), tmp_path))
    assert outcome.code == 2
    assert "as a workbook: out of bounds" in outcome.err
