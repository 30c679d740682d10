"""Files as people save them give the clean file's values, or a message that settles the doubt."""

import gzip
import json
from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest
from reading import read, save

from bayesreg.errors import BayesregError, BayesregWarning
from bayesreg.tables import blocks
from bayesreg.tables.sources import open_source
from bayesreg.tables.table import Table

CLEAN = "site,dose,y\nNorth,1.5,1200\nZürich,-2.25,7\nNorth,4,\n"
VALUES = {"site": ["North", "Zürich", "North"], "dose": [1.5, -2.25, 4], "y": [1200, 7, None]}


@pytest.fixture(autouse=True, params=[2, blocks.CHUNK_ROWS], ids=["late", "early"])
def chunk_rows(request, monkeypatch):
    """Every test runs twice, so that each quirk also turns up after the first chunk."""
    monkeypatch.setattr(blocks, "CHUNK_ROWS", request.param)


SAME = {
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200", '"1,200"'),
    "thousands spaces": CLEAN.replace("1200", "1\u202f200"),
    "typographic minus": CLEAN.replace("-", "−"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "excel unicode": CLEAN.replace(",", "\t").encode("utf-16"),
    "separate accents": CLEAN.replace("ü", "u\u0308"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "title": "Trial, second year\nExported,2024-01-31\n\n" + CLEAN,
    "padded title": "Trial,,\n,,\n,Inputs,Output\n" + CLEAN,
    "stated separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": CLEAN.replace("7\n", "7\n\n  \n,,\n\n") + ",,\n\n",
    "comments": "# typed, not, checked\n" + CLEAN.replace("7\n", "7\n# South is lost\n"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "stray spaces": CLEAN.replace(",", " , ").replace("North", ' "North"'),
    "trailing commas": CLEAN.replace("\n", ",\n").replace("y,", "y"),
    "aligned": "Some prose here\n site dose  y\nNorth 1.5\t1200 \n Zürich -2.25 7\nNorth 4 NA\n",
    "numpy header": "# site dose y\nNorth 1.5 1200\nZürich -2.25 7\nNorth 4 nan\n",
    "write.csv": '"","site","dose","y"\n"1","North",1.5,1200\n"2",Zürich,-2.25,7\n"3",North,4,NA\n',
    "write.table": 'site dose y\n"1" "North" 1.5 1200\n"2" Zürich -2.25 7\n"3" North 4 NA\n',
    "print in R": "  site dose y\n1 North 1.5 1200\n2 Zürich -2.25 7\n3 North 4 NA\n",
    "messy unused columns": (
        'site,dose,y,z,z\nNorth,1.5,1200,"1,234",a\nZürich,-2.25,7,"two\nlines",A\n'
        'North,4,,5" nail,01/02/2024\n'
    ),
    **{f"missing {c}": CLEAN.replace("4,", f"4,{c}") for c in ("n/a", ".", "-", "None", "#DIV/0!")},
}


@pytest.mark.parametrize("quirk", SAME)
def test_quirks_give_the_clean_values(tmp_path, quirk):
    assert read(save(tmp_path, SAME[quirk]), *VALUES) == VALUES


JANUARY, FEBRUARY = datetime(2024, 1, 2), datetime(2024, 2, 1)
# The file, what the message says, the option that it names, and x under that option.
DOUBTS = [
    ('x,y\n5,1\n6,1\n"1,234",2\n', "'x' at line 4.*--decimal", {"decimal": "."}, [5, 6, 1234]),
    ("x;y\n5;1\n6;1\n1,234;2\n", "'x' at line 4.*--decimal", {"decimal": ","}, [5, 6, 1.234]),
    ("x;y\n5;1\n6;1\n1.234;2\n", "'x' at line 4.*--decimal", {"decimal": ","}, [5, 6, 1234]),
    ('x,ids\n1.250,"1,2"\n', "'x' at line 2.*--decimal", {"decimal": "."}, [1.25]),
    ('x,ids\n"1,250","1,2"\n', "'x' at line 2.*--decimal", {"decimal": "."}, [1250]),
    ("x,y\n01/02/2024,1\n", "'x' at line 2.*--day-first", {"day_first": True}, [FEBRUARY]),
    ("x,y\n01/02/2024,1\n", "'x' at line 2.*--no-day-first", {"day_first": False}, [JANUARY]),
    ("g,x\na,1\nb,2\nTotal,3\n", "Line 4.*'Total'.*--totals drop", {"totals": "drop"}, [1, 2]),
    ("g,x\na,1\nTotal,1\nb,2\n", "Line 3.*--totals keep", {"totals": "keep"}, [1, 1, 2]),
    ("g,x\na,1\nb,3\nAverage,2\n", "Line 4.*--totals", {"totals": "drop"}, [1, 3]),
    ("g,x\na,1\nb,3\nAll,4\n", "Line 4.*'All'.*--totals", {"totals": "drop"}, [1, 3]),
    ("g,x\na,1\na Total,1\nb,3\nGrand Total,4\n", "Line 3", {"totals": "drop"}, [1, 3]),
    ("i,g,x\n1,a,1\n,a Total,1\n2,b,3\n", "Line 3.*column 2", {"totals": "drop"}, [1, 3]),
    ("g,x\nAnn,1\nMax,3\nMean,2\nSD,1.4\n", "Line 4.*'Mean'", {"totals": "drop"}, [1, 3]),
    ("x\n" + "2\n" * 9 + "18\n", "Line 11.*'x'.*--skip 11", {"skip": 11}, [2] * 9),
    ("x,y\nmg,kg\n1,2\n3,4\n5,6\n", "'x' at line 2.*--skip 2", {"skip": [2]}, [1, 3, 5]),
    (
        "x,y\n1,1\n2,1\n\nlost,1\n",
        "'x' at line 5.*--missing lost",
        {"missing": "lost"},
        [1, 2, None],
    ),
    ("x,y\n1,1\n2,1\n3,1,5\n", "Line 4.*not 3.*--skip 4", {"skip": 4}, [1, 2]),
    ("x y\n1 1\n2 1\n3 1\n4\n", "Line 5.*not 1.*--skip 5", {"skip": 5}, [1, 2, 3]),
    ("x:y\n1:2\n", "no column 'x'.*--delimiter", {"delimiter": ":"}, [1]),
    ("x,y\nEU,1\nUS,1\nNA,2\n", "'x' at line 4.*--missing", {"missing": ""}, ["EU", "US", "NA"]),
    ("x,y\nNA,1\nNA,1\nEU,2\n", "'x' at line 2.*--missing", {"missing": "NA"}, [None, None, "EU"]),
    (
        "x,y\nNorth,1\nEast,1\nnorth ,2\n",
        "'x' .*'north' beside 'North'.*--label-case lower",
        {"label_case": "lower"},
        ["north", "east", "north"],
    ),
    ("x,y\nNo,1\nNo.,2\n", "--label-case lower", {"label_case": "lower"}, ["no", "no"]),
    ("x,y\nAA,1\nAa,2\n", "--label-case keep", {"label_case": "keep"}, ["AA", "Aa"]),
]


@pytest.mark.parametrize(("text", "message", "options", "expected"), DOUBTS)
def test_a_doubt_names_the_option_that_settles_it(tmp_path, text, message, options, expected):
    path = save(tmp_path, text)
    with pytest.raises(BayesregError, match=message):
        read(path, "x")
    assert read(Table(path, **options), "x") == {"x": expected}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234", "2,345", "3,456", "4,5"], [1.234, 2.345, 3.456, 4.5]),
        (["1,234", "2,345", "3", "4,000.5"], [1234, 2345, 3, 4000.5]),
        (["1.234", "2.345", "3", "4.000,5"], [1234, 2345, 3, 4000.5]),
        (["1", "2", "3", "1.5"], [1, 2, 3, 1.5]),
        (["NA", "NA", "NA", "inf", "-1e3"], [None, None, None, np.inf, -1000]),
        (["None", "None", "Mild", "NA", "-"], ["None", "None", "Mild", None, "-"]),
        (["TRUE", "false", "NA", "True"], [1, 0, None, 1]),
        (["1/2/24", "1/2/24", "13/2/24"], [FEBRUARY, FEBRUARY, datetime(2024, 2, 13)]),
        (["1/2/2024", "", "2/13/1950"], [JANUARY, None, datetime(1950, 2, 13)]),
        (["2 Jan 2024", "Feb 1, 2024", "02-Jan-24", "2024/02/01"], [JANUARY, FEBRUARY] * 2),
        (["2024-01-02T00:00", "2024-02-01 12:00 AM", "2024-2-1"], [JANUARY] + [FEBRUARY] * 2),
    ],
)
def test_the_whole_column_decides_how_its_cells_are_read(tmp_path, cells, expected):
    path = save(tmp_path, "id;x\n" + "".join(f"1;{cell}\n" for cell in cells))
    assert read(path, "x") == {"x": expected}


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "3", "about 4"], r"line 5.*'about 4'.*C\(x\)"),
        (["a", "b", "c", "4"], r"line 5.*'4'.*C\(x\)"),
        (["oops", "oops", "1", "2", "3"], r"C\(x\).*--missing oops|--missing oops.*C\(x\)"),
        (["$1", "$2", "$3"], r"line 2.*'\$1', which is not a number"),
        (["5%", "6%"], "line 2.*not a number"),
        (["1.5", "2.5", "3,5"], "line 4.*decimal mark"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], "line 4.*not a date with the day first"),
        (["2024-01-01", "2024-01-02", "2024-02-30"], "line 4.*not a date"),
        (["2024-01-01", "2024-01-02", "2024-13-01"], "line 4.*not a date"),
        (["2024-01-01", "2024-01-02", "soon"], "line 4.*not a date"),
        (["true", "false", "maybe"], "line 4.*not a number"),
        (["a", "b", '"c', "d", "e"], "Line 4.*quote"),
        (["a", '"b', "c", '"d', "e"], "Line 3.*quote"),
    ],
)
def test_a_bad_cell_is_refused_by_its_line(tmp_path, cells, message):
    path = save(tmp_path, "id;x\n" + "".join(f"1;{cell}\n" for cell in cells))
    with pytest.raises(BayesregError, match=message):
        read(path, "x")


def test_lines_are_counted_as_an_editor_counts_them(tmp_path):
    path = save(tmp_path, 'Title\n\nx,note\n1,a\n2,"b\n\nc"\n\n3,d\n4,e\n')
    index = pd.concat(open_source(path).chunks({"x": "any"})).index
    assert (index.name, index.tolist()) == ("line", [4, 5, 9, 10])


def test_one_column_is_not_split(tmp_path):
    assert read(save(tmp_path, "price\n1,5\n2,25\n"), "price") == {"price": [1.5, 2.25]}
    assert read(save(tmp_path, "city\nNew York\nSan Jose\n"), "city")["city"][0] == "New York"


def test_one_column_keeps_its_missing_values(tmp_path):
    assert read(save(tmp_path, 'x\n1\n""\n\n3\n'), "x") == {"x": [1, None, 3]}


def test_fractions_as_labels_are_never_merged_silently(tmp_path):
    path = save(tmp_path, "v,y\n1.1,1\n2.0,1\n1.10,1\n")
    with pytest.raises(BayesregError, match=r"'1\.10' beside '1\.1'"):
        read(path, v="label")
    assert read(Table(path, label_case="keep"), v="label") == {"v": ["1.1", "2", "1.10"]}
    assert read(Table(path, label_case="lower"), v="label") == {"v": ["1.1", "2", "1.1"]}


def test_headers_may_be_numbers_or_absent(tmp_path):
    assert read(save(tmp_path, "id,2019,2020\na,1,2\nb,3,4\n"), "2020") == {"2020": [2, 4]}
    path = save(tmp_path, "1 2\n3 4\n")
    assert read(Table(path, header=0), "column_2") == {"column_2": [2, 4]}


def test_short_rows_are_padded_on_request(tmp_path):
    path = save(tmp_path, "x,y,z\n1,2,3\n4,5\n7,8\n6,6\n")
    with pytest.raises(BayesregError, match=r"Line 3.*3 cells, not 2"):
        read(path, "x", "z")
    columns = read(Table(path, short_rows="pad"), "x", "z")
    assert columns == {"x": [1, 4, 7, 6], "z": [3, None, None, None]}


def test_a_comment_that_could_be_a_row_draws_a_warning(tmp_path):
    with pytest.warns(BayesregWarning, match="Line 3.*quote its first cell"):
        assert read(save(tmp_path, 'id,x\na,1\n# 2,2\n"# 3",3\n'), "x") == {"x": [1, 3]}


def test_a_declared_code_is_missing_in_any_spelling(tmp_path):
    path = save(tmp_path, "x,y\n-999,1\n-999.0,1\nNA,1\n3,1\n")
    assert read(Table(path, missing=[-999]), "x") == {"x": [None, None, None, 3]}


def test_a_declared_code_leaves_the_usual_spellings_missing_among_labels(tmp_path):
    path = save(tmp_path, "x,y\nnorth,1\nNA,1\nlost,1\n")
    assert read(Table(path, missing="lost"), "x") == {"x": ["north", None, None]}
    assert read(Table(path, missing=["lost", ""]), "x") == {"x": ["north", "NA", None]}


def test_an_accent_far_down_decides_the_encoding(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "CHUNK_ROWS", 5000)
    for encoding in ("utf-8", "cp1252"):
        path = save(tmp_path, "g,y\n" + "Bern,1\n" * 20_000 + "Genève,2\n", encoding=encoding)
        assert read(path, "g")["g"][-1] == "Genève"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("word", ["°C", "±", "µg", "€5", "“x”", "Ærø ß"])
def test_a_lone_sign_is_decoded(tmp_path, word, encoding):
    path = save(tmp_path, f"{word}\ty\r\n1.5\t2\r\n", encoding=encoding)
    assert read(path, word) == {word: [1.5]}


def test_a_sign_that_several_code_pages_share_names_the_option(tmp_path):
    path = save(tmp_path, "½,y\n1.5,2\n", encoding="cp1252")
    with pytest.raises(BayesregError, match="--encoding cp1252"):
        read(path, "½")
    assert read(Table(path, encoding="cp1252"), "½") == {"½": [1.5]}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_past_the_examined_bytes_is_never_garbled(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr("bayesreg.tables.saved.text.ENCODING_BYTES", 100)
    path = save(tmp_path, "g,y\n" + "Bern,1\n" * 50 + "Genève,2\n", encoding=encoding)
    with pytest.raises(BayesregError, match=f"name its encoding.*{encoding}"):
        read(path, "g")
    assert read(Table(path, encoding=encoding), "g")["g"][-1] == "Genève"


def test_the_encoding_can_be_named(tmp_path):
    path = save(tmp_path, "g,y\nŁódź,1\n", encoding="cp1250")
    assert read(Table(path, encoding="cp1250"), "g") == {"g": ["Łódź"]}
    with pytest.raises(BayesregError, match="--encoding"):
        read(Table(path, encoding="utf-8"), "g")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "no table"),
        (b"\n \n", "no table"),
        (bytes(range(256)) * 4, "as text"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "Cannot read"),
        (b"PAR1\x15\x04 cut short", "damaged or cut short"),
        (b"PK\x03\x04 cut short", "as a workbook"),
        (b"y,x,y\n1,2,3\n", "2 columns named 'y'"),
        (b"x,y1\n1,2\n", "Did you mean 'y1'"),
    ],
)
def test_files_that_cannot_serve(tmp_path, contents, message):
    with pytest.raises(BayesregError, match=message):
        read(save(tmp_path, contents), "y")


@pytest.mark.parametrize(
    "options",
    [
        *({"decimal": ";"}, {"header": -1}, {"header": 10**20}, {"skip": "2"}),
        *({"delimiter": ";;"}, {"encoding": "x"}, {"encoding": "hex"}),
        *({"doubled": 0}, {"zone": "Mars"}, {"units": ""}, {"merged": "last"}, {"zero": 1}),
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(BayesregError, match=next(iter(options))):
        Table("a.csv", **options)


def workbook(folder, **sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(folder / "book.xlsx")
    return folder / "book.xlsx"


def test_a_sheet_with_a_title_and_mixed_cells(tmp_path):
    rows = [
        ["Trial"],
        [],
        [None, "x ", "day", "g"],
        [None, 1.234, date(2024, 1, 2), 2],
        [None, "12,5", datetime(2024, 2, 1, 6), "b "],
        [],
        [None, "n/a", "2024-02-01", None],
    ]
    path = workbook(tmp_path, Notes=[["Read me"], ["first"]], Data=rows)
    assert read(path, "day", g="label") == {
        "day": [JANUARY, datetime(2024, 2, 1, 6), FEBRUARY],
        "g": ["2", "b", None],
    }
    assert read(path, "x") == {"x": [1.234, 12.5, None]}
    assert pd.concat(open_source(path).verbatim(["g"])).g.tolist() == ["2", "b ", ""]
    with pytest.raises(BayesregError, match="'g' at row 5"):
        read(path, "g")


def test_a_truth_among_a_sheets_numbers_is_a_stray_word(tmp_path):
    rows = [["x", "done"], [1.5, True], [True, False], [2.5, True], [4, "n/a"]]
    path = workbook(tmp_path, A=rows)
    assert read(path, "done") == {"done": [1, 0, 1, None]}
    with pytest.raises(BayesregError, match=r"'x' at row 3.*'True', which is not a number"):
        read(path, "x")


def test_sheets_and_their_totals_need_a_choice(tmp_path):
    path = workbook(tmp_path, A=[["x", "y"], [1, 2]], B=[["x", "y"], [3, 4], ["Total", 4]])
    with pytest.raises(BayesregError, match=r"'A', 'B'.*--sheet A"):
        read(path, "y")
    with pytest.raises(BayesregError, match="no sheet 'C'"):
        read(Table(path, sheet="C"), "y")
    with pytest.raises(BayesregError, match=r"Row 3.*--totals"):
        read(Table(path, sheet="B"), "y")
    assert read(Table(path, sheet="B", totals="drop"), "y") == {"y": [4]}


@pytest.mark.parametrize(
    "name", ["hibbs.dat", "student-mat.csv", "cows.dat", "minidata.csv", "unemployment.dat"]
)
def test_wild_files_give_their_coefficients(reference, name):
    case = json.loads((reference / "wild/cases.json").read_text())[name]
    names = [term.strip(" `") for term in case["formula"].replace("~", "+").split("+")]
    frame = pd.DataFrame(read(reference / "wild" / name, *names)).dropna()
    design = pd.get_dummies(frame[names[1:]], drop_first=True).astype(float)
    design.insert(0, "Intercept", 1.0)
    coefficients = np.linalg.lstsq(design, frame[names[0]])[0]
    assert len(frame) == case["rows_used"]
    np.testing.assert_allclose(coefficients, list(case["ols"].values()), rtol=1e-9)


def test_a_column_of_words_alone_is_not_advised_to_be_all_gaps(tmp_path):
    with pytest.raises(BayesregError, match="not a number") as refusal:
        read(save(tmp_path, "x,y\n1,yes\n2,no\n"), y="number")
    assert "missing" not in str(refusal.value)
