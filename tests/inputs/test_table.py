from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tonnage.inputs import table
from tonnage.inputs.table import Table
from tonnage.model.errors import InputError


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "sizes.csv"

    def read(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return [
            (row.text("name"), row.whole("memory_mib", at_most=10**7), row.dollars("usd", at_most=999))
            for row in Table(str(path), required=("name", "memory_mib", "usd")).rows
        ]

    return read


HEADER = "name,memory_mib,usd\n"
CLEAN = HEADER + "a,8192,0.096\nb,1843200,3.673\n"
DIALECTS = {
    "clean": CLEAN,
    "byte order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR alone": CLEAN.replace("\n", "\r"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "semicolons and decimal points": CLEAN.replace(",", ";"),
    "a sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "titles and blank rows": 'Prices, "June\n,,\n\n' + CLEAN.replace("\nb", "\n,,\n\nb") + ",,\n",
    "empty columns on both sides": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "a header as typed": CLEAN.replace(HEADER, " Name , Memory (MiB),USD\n"),
    "other columns, in another order": 'id,usd,name,memory_mib\n#1,0.096,a,8192\n"#2\n",3.673,b,1843200',
    "quotes and spaces": HEADER + '"a", "8192", "0.096"\n b , 1843200 , 3.673 \n',
    "thousands commas": HEADER + 'a,"8,192",0.096\nb,"1,843,200",3.673\n',
    "thousands points": "name;memory_mib;usd\na;8.192;0,096\nb;1.843.200;3,673\n",
    "thousands spaces and apostrophes": HEADER + "a,8\u202f192,0.096\nb,1'843'200,3.673\n",
    "quoted decimal commas": HEADER + 'a,8192,"0,096"\nb,1843200,"3,673"\n',
    "whole numbers as floats": HEADER + "a,8192.0,.096\nb,1.8432E+06,3.6730\n",
    "dollar signs": HEADER + "a,8192,$0.096\nb,1843200,3.673 USD\n",
    "comments and a total": CLEAN + "#c,1,1\n# so, then, that is, all\nTotal,1851392,3.769\n",
    "a Markdown fence": f"```csv\n{CLEAN}```\n",
    "two files joined": CLEAN.replace("\nb", f"\n{HEADER}b"),
}


@pytest.mark.parametrize("content", DIALECTS.values(), ids=list(DIALECTS))
def test_every_dialect_reads_the_same(read, content):
    assert read(content) == [("a", 8192, 0.096), ("b", 1843200, 3.673)]


def test_a_number_with_two_readings_takes_the_only_valid_one(read):
    assert read("name;memory_mib;usd\na;8.192;3.673") == [("a", 8192, 3.673)]


@pytest.mark.parametrize(
    ("content", "want"),
    [
        ("a,b\n1.500,1", "1.5"),
        ('a,b\n"1,500",1', "1500"),
        ("a;b\n1.500;0,5", "1500"),
        ("a;b\n1.500;0.5", "1.5"),
    ],
)
def test_the_rest_of_the_file_settles_the_decimal_mark(tmp_path, content, want):
    (path := tmp_path / "t.csv").write_text(content)
    (row,) = Table(str(path), required=("a", "b")).rows
    assert row.number("a", at_most=10_000) == Decimal(want)


BAD = {
    "empty": ("", "", "", "the file is empty"),
    "not a table": ("kind: Pod\n", "", "", "no CSV header"),
    "a column missing": ("Title\nname,usd\n", "row 2", "memory_mib", "lacks this column"),
    "a column twice": ("name,memory_mib,usd,USD\n", "row 1", "usd", "twice"),
    "ambiguous": ("name;memory_mib;usd\na;8.000;1", "row 2", "memory_mib", "could mean 8 or 8000"),
    "both marks in use": (HEADER + 'a,1,0.5\nb,8.000,"0,5"', "row 3", "memory_mib", "could mean"),
    "an unquoted comma": (HEADER + "a,8192,0,096", "row 2", "", "has 4 cells"),
    "an unclosed quote": (HEADER + 'a,1,1\n"b,1,1\nc,1,1\n', "row 3", "", "not valid CSV"),
    "a short row": (HEADER + "\n\na,1", "row 4", "usd", "no number"),
    "no name": (HEADER + ",1,1", "row 2", "name", "empty"),
    "an escape code": (HEADER + "\x1b[1ma,1,1", "row 2", "name", "invisible"),
    "a failed formula": (HEADER + "#REF!,#REF!,1", "row 2", "memory_mib", "not a number"),
    "NaN": (HEADER + "a,1,NaN", "row 2", "usd", "not a number"),
    "infinity": (HEADER + "a,1,inf", "row 2", "usd", "not a number"),
    "another currency": (HEADER + "a,1,€2", "row 2", "usd", "not a number"),
    "a unit": (HEADER + "a,8Gi,1", "row 2", "memory_mib", "not a number"),
    "odd grouping": (HEADER + 'a,"81,92,1",1', "row 2", "memory_mib", "not a number"),
    "negative": (HEADER + "a,1,-0.5", "row 2", "usd", "from 0 to 999"),
    "a fraction": (HEADER + "a,1.5,1", "row 2", "memory_mib", "not a whole number"),
    "a huge exponent": (HEADER + "a,1e999,1", "row 2", "memory_mib", "from 0 to"),
    "endless digits": (HEADER + f"a,{'9' * 9000},1", "row 2", "memory_mib", "99...' is not"),
    "an endless cell": (HEADER + "a" * 200_000, "row 2", "", "not valid CSV"),
}


@pytest.mark.parametrize(("content", "obj", "field", "problem"), BAD.values(), ids=list(BAD))
def test_bad_input_is_refused_with_its_place(read, content, obj, field, problem):
    with pytest.raises(InputError) as caught:
        read(content)
    error = caught.value
    assert error.file.endswith("sizes.csv")
    assert (error.obj, error.field) == (obj, field)
    assert problem in error.problem


def test_too_many_rows_are_refused(read, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 1)
    with pytest.raises(InputError, match="more than 1 rows"):
        read(CLEAN)


CELLS = st.text("0123456789.,eE-+$ '\";#\n\u0663\u00b2", max_size=8)


@given(delimiter=st.sampled_from(",;\t"), memory=CELLS, usd=CELLS)
def test_any_cell_is_either_valid_or_refused(read, delimiter, memory, usd):
    try:
        rows = read(HEADER.replace(",", delimiter) + delimiter.join(["a", memory, usd]))
    except InputError:
        rows = []
    assert all(0 <= mib <= 10**7 and 0 <= price <= 999 for _, mib, price in rows)
