import datetime
import functools
import http.server
import threading

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gdjax.errors import Error
from gdjax.tables import sources as tables
from gdjax.tables.table import Source


def read_table(data):
    return Source.of(data).table(likely=["x", "y"])


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "data.csv"

    def read(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1,-2.5\n2,1500\n",
        "1,-2.5\n2,1500",
        "x;y\r\n1;-2,5\r\n;;;\r\n2;1.500,0\r\n",
        "x\ty\r1\t\u22122.5\r2\t1.5D+03\r",
        "  x    y\n  1  -2,5\n  2  1500,0\n",
        "Time (s)  x  y\n0 1 -2.5\n0 2 1500\n",
        "sep=;\nX;Y [V]\n1;-2.5\n2;1 500\n",
        "# made today\n# x y\n1 -2.5\n2 1500\n# end\n",
        "Run 7\nOperator,Ann\nPoints,2\n\nx,y\n1,-2.5\n2,1500\n",
        "Run seven\n1,-2.5\n2,1500\n",
        "x,y\ns,mV\n1,-2.5\n2,1500\n",
        "x,y\n(s),[furlong]\n1,-2.5\n2,1500\n",
        ",x,y\n0,1,-2.5\n1,2,1500\n",
        '"x" "y"\n"1" 1 -2.5\n"2" 2 1500\n',
        "x,y\n1,1,-2.5\n2,2,1500\n",
        "x,y,s\n1,-2.5,0.1,\n2,1500,0.2,\n",
        '"x" , "y"\n"1" , "-2.5"\n"2" , "1,500.0"\n',
        'day,x,y,note\n2024-01-01,1,-2.5,"a,\nb"\n2024-01-02,2,1500,c; d\n',
        "x,y,\n1,-2.5,0.1\n2,1500,0.2\n",
        "id,x,y\n#1,1,-2.5\nb,2,1500\n",
    ],
)
def test_spellings_of_one_table(read, text):
    table = read(text)
    assert table.column("x").tolist() == [1, 2]
    assert table.column("y").tolist() == [-2.5, 1500]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["t (µs)", "T (°C)", "µ", "Größe", "m²", "é"])
def test_encodings(read, encoding, name):
    assert read(f"{name};y\n1;2\n3;4\n".encode(encoding)).names == [name, "y"]


def test_missing_cells_and_line_numbers(read):
    table = read("# note\nx,y\nNA,NA\n\n#N/A,2\n3,\n4,5\n")
    assert table.rows.tolist() == [3, 5, 6, 7]
    np.testing.assert_array_equal(table.column("y"), [np.nan, 2, np.nan, 5])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1,oops\n2,3\n4,5\n", "row 2, column 'y': 'oops' is not a number"),
        ("1,oops\n2,3\n4,5\n", "row 1, column 'y'"),
        ("x,y\noops,oops\n2,3\n", "row 2, column 'y'"),
        ("name,y\nfirst,oops\nsecond,3\n", "row 2, column 'y'"),
        ("x,y\n1,2\n2,inf\n", "row 3.*not a finite number"),
        ("x,y\n1,2\n2,1e999\n", "row 3.*too large"),
        ("x,y\n1,2024-01-01\n", "date"),
        ('x,y\n1,"1,234"\n', "ambiguous"),
        ("x;y\n1;1,5\n2;2.5\n", "another decimal mark"),
        ("x,y\n1,2,5\n2,3,5\n", "2 names"),
        ("y\n1,5\n2,5\n", "1 names"),
        ("x y z\n1 2 3\n4 6\n7 8 9\n", "row 3 has 2 cells"),
        ('x,y,n\n1,2,"a\n3,4,b\n', "row 2 has a stray quote"),
        ("x,y,y\n1,2,3\n", "more than one column"),
        ("x,yy\n1,2\n", "Did you mean 'yy'"),
        ("x,y\n", "no row of numbers"),
        ("", "empty"),
        (b"\x89PNG\0\0\x01", "binary"),
        (b"\xd0\xcf\x11\xe0\0", r"old \.xls"),
        (b"PK\x03\x04\0", "not a readable"),
    ],
)
def test_refusals(read, content, message):
    with pytest.raises(Error, match=message):
        read(content).column("y")


def test_paths_and_size_limit(read, tmp_path, monkeypatch):
    with pytest.raises(Error, match="no such file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(Error, match="directory"):
        read_table(tmp_path)
    monkeypatch.setattr(tables, "MAX_BYTES", 5)
    with pytest.raises(Error, match="limit"):
        read("x,y\n1,2\n")


def test_find(read):
    table = read("Time (s),C,c,a (m),a (s)\n1,2,3,4,5\n")
    assert table.find("time_s") == table.find("time") == "Time (s)"
    assert table.find("c") == "c"
    assert table.find("time", loosely=False) is None
    with pytest.raises(Error, match="more than one"):
        table.find("a")


@pytest.mark.parametrize("extra", ["", "\n", "# 1,2\n", ",\n"])
def test_long_file(read, extra):
    y = np.random.default_rng(0).normal(size=700).tolist()
    lines = [f"{i},{value!r}\n" for i, value in enumerate(y)]
    table = read("x,y\n" + "".join(lines[:600]) + extra + "".join(lines[600:]))
    assert table.column("y").tolist() == y
    assert table.rows[-1] == 701 + bool(extra)
    with pytest.raises(Error, match="row 702.*finite"):
        read("x,y\n" + "".join(lines) + "1,inf\n").column("y")


def test_workbook(tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    day = datetime.date(2024, 1, 1)
    for row in [["Run"], [], [None, "x", "y", "day", "f"], [None, 1, 1.234, day, "=B4"]]:
        book.active.append(row)
    book.save(path := tmp_path / "data.xlsx")
    table = read_table(path)
    assert (table.names, table.rows.tolist()) == (["x", "y", "day", "f"], [4])
    assert table.column("y").tolist() == [1.234]
    for name, message in [("day", "date"), ("f", "'=B4' is not a number")]:
        with pytest.raises(Error, match=message):
            table.column(name)
    monkeypatch.setattr(tables, "MAX_BYTES", path.stat().st_size + 1)
    with pytest.raises(Error, match="limit"):
        read_table(path)


def test_frames_and_dicts():
    columns = {"n": pd.array([1, None]), "z": [1j, 2], "b": [True, False], "s": ["1.5", None]}
    table = read_table(pd.DataFrame(columns | {"day": pd.date_range("2024", periods=2)}))
    for name, values in {"n": [1, np.nan], "z": [1j, 2], "b": [1, 0], "s": [1.5, np.nan]}.items():
        np.testing.assert_array_equal(table.column(name), values)
    with pytest.raises(Error, match="row 0.*date"):
        table.column("day")
    with pytest.raises(Error, match="'y' has 1 rows"):
        read_table({"x": [1, 2], "y": [1]})


def test_url(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "data.csv").write_text("x,y\n1,2\n")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            assert read_table(f"{url}/data.csv").column("y").tolist() == [2]
            with pytest.raises(Error, match="download failed.*404"):
                read_table(f"{url}/absent.csv")
        finally:
            server.shutdown()


finite = st.floats(allow_nan=False, allow_infinity=False)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(
    st.lists(st.tuples(finite, finite), min_size=1, max_size=6),
    st.sampled_from([",.", "\t.", " .", ";.", ";,"]),
    st.sampled_from(["", "A title\n\n", "# note\n"]),
)
def test_floats_round_trip(read, rows, dialect, title):
    separator, mark = dialect
    body = "".join(f"{x!r}{separator}{y!r}\n" for x, y in rows).replace(".", mark)
    table = read(f"{title}x{separator}y\n{body}")
    assert list(zip(table.column("x"), table.column("y"), strict=True)) == rows
