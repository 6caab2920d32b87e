import contextlib
import datetime
import functools
import gzip
import http.server
import re
import threading

import numpy as np
import openpyxl
import pandas as pd
import polars
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gdjax
from gdjax.errors import Error
from gdjax.fitting.reading import read_dataset
from gdjax.tables import sources as tables
from gdjax.tables.reading import Source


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
    (tmp_path / "données 1.csv").write_text("x,y\n1,2\n")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            assert read_table(f"{url}/données 1.csv").column("y").tolist() == [2]
            with pytest.raises(Error, match="download failed.*404"):
                read_table(f"{url}/absent.csv")
        finally:
            server.shutdown()


X = [1.5 * k for k in range(1, 13)]


def rows(separator=",", label=False):
    return "".join(
        f"s{k}{separator}" * label + f"{x}{separator}{3 + 2 * x}\n" for k, x in enumerate(X)
    )


LINES = {
    "a total": "sample,x,y\n" + rows(label=True) + "Total,117,270\n",
    "a mean and a spread": "Probe;x;y\n"
    + rows(";", True)
    + "\nMittel;9.75;22.5\nStreuung;5.41;10.8\n",
    "a sum with no label": "x,y\n" + rows() + "117,270\n",
    "a label among numbers": "x,y\n" + rows() + "Summe,270\n",
    "the header of pandas": "0,1\n" + rows(),
    "that with its index": ",0,1\n" + "".join(f"{k},{x},{3 + 2 * x}\n" for k, x in enumerate(X)),
    "a count under the title": "Counter export\n12,500\nx,y,z\n" + rows().replace("\n", ",1\n"),
    "settings": "Lamp scan\nExposure (ms): 250\nPixels: 12\n" + rows("\t"),
    "settings, between spaces": "Lamp scan\nExposure (ms): 250\nPixels: 12\n" + rows(" "),
    "settings in columns": "Lamp scan\nGain\t4\nPixels\t12\n" + rows("\t"),
    "markers": "x,y\nStart of data\n" + rows() + "END\n",
    "markers, between spaces": "x y\nStart of data\n" + rows(" ") + "End of data\n",
    "settings below": "x,y\n" + rows() + "\nGain,4\nOperator,Ann\nRange,0,100\nDate,2024-01-31\n",
    "a second table": "x,y\n" + rows() + "\nx,y\n1,0\n2,0\n3,0\n",
    "a longer table of other columns": "time,temp\n" + "1,20.5\n" * 30 + "\nx,y\n" + rows(),
    "a number as a name": "x,y,2020\n" + rows().replace("\n", ",7\n"),
    "any units": "x,y\nnm,Abs\n" + rows(),
    "percent": "x,y\n" + rows().replace("\n", "%\n"),
    "gaps": "x,y\n" + rows() + "19,NaN\nnan,4\n",
    "a sample with no values": "n,x,y\n" + rows(label=True).replace("\ns3", "\nlost,NA,NA\ns3"),
    "statistics of all sorts": "n,x,y\n"
    + rows(label=True)
    + "Mean,9.75,22.5\nSD,5.41,10.8\nRSD %,55.5,48.1\n",
    "a total on top": "n,x,y\nGesamt,117,270\n" + rows(label=True),
    "a subtotal": "n,x,y\n" + rows(label=True).replace("\ns3", "\nSubtotal,9,27\ns3"),
    "names after numbered samples": "n,x,y\n" + rows(label=True).replace("s", "", 9),
    "a row commented out": "n,x,y\n" + rows(label=True) + "#s13,20,999\n",
    "samples named #1": "n,x,y\n" + rows(label=True).replace("s", "#"),
    "a last column that begins late": "x,y,n\n"
    + rows().replace("\n", ",1\n").replace(",1\n", "\n", 3).replace("\n6.0,", "\n\n6.0,"),
    "gnuplot's blocks": "# x y\n" + rows(" ") + "\n\n# u v\n1 100\n2 300\n",
    "comments after semicolons": "; made today\n; x y\n" + rows(" "),
    "a section below": "x,y\n" + rows() + "\n[Calibration]\n100,0.5\n200,0.7\n",
    "packed": gzip.compress(("x,y\n" + rows()).encode()),
}


@pytest.mark.parametrize("name", LINES)
@pytest.mark.parametrize("named", [{}, {"x": "x", "y": "y"}])
def test_a_line_is_read_whatever_stands_around_it(name, named, tmp_path):
    content = LINES[name]
    (tmp_path / "d.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    found = gdjax.fit("a + b*x", data=tmp_path / "d.csv", **named)
    assert found.params == pytest.approx({"a": 3, "b": 2}) and found.dof == 10
    first = re.search(r"Read lines (\d+) to \d+ of d.csv", str(found))[1]
    assert name == "packed" or "1.5" in content.splitlines()[int(first) - 1]


def test_what_is_left_out_is_said_and_what_is_data_stays(tmp_path):
    def fitted(text):
        (tmp_path / "d.csv").write_text(text)
        return gdjax.fit("a + b*x", data=tmp_path / "d.csv")

    assert "totals or means of other rows: row 14" in fitted(LINES["a total"]).notes[0]
    assert "Lines 16 to 18 hold another table" in fitted(LINES["a second table"]).notes[0]
    assert (
        fitted("0,1\n1,3\n2,5\n3,7\n").dof
        == fitted("n,x,y\na,1,2\nb,2,4\nc,3,6\nd,6,12\n").dof
        == 2
    )
    with pytest.raises(Error, match="row 8, column 'y': 'offline'"):
        fitted("x,y\n" + rows().replace("10.5,", "sensor,offline\n10.5,"))
    with pytest.raises(Error, match="row 14, column 'x': '2O'"):
        fitted("x,y\n" + rows() + "2O,43\n")
    with pytest.raises(Error, match="row 2 has a cell with a space"):
        fitted("n x y\n" + "".join(f"well (A) {x} {3 + 2 * x}\n" for x in X))
    with pytest.raises(Error, match="row 1 is a factor"):
        fitted("   1.0e+03 *\n\n" + rows(" "))
    assert fitted("n,x,y\nND,1,5\nNE,2,7\nOH,4,11\nRI,5,13\nSD,8,19\n").dof == 3
    for mark in "%;":
        (tmp_path / "d.txt").write_text(f"{mark} made today\n{mark} u v\n" + rows(" "))
        assert Source.of(tmp_path / "d.txt").table().names == ["u", "v"]
    assert fitted('"1","2"\n' + rows()).dof == 10
    assert "pandas" in fitted("0;1\n" + rows(";").replace(".", ",")).notes[0]
    assert "groups thousands" in fitted("x;y\n1.000;2.003\n2.000;4.003\n4.000;8.003\n").notes[0]
    with pytest.raises(Error, match="two tables"):
        fitted(("x,y\n" + rows() + "\n") * 2)


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n0,0\n1,.11\n2,.20\n3,.31\n4,.40\n10,1.02\n",
        "n,x,y\ns1,0,.01\ns2,10,.21\ns3,20,.40\ns4,30,.61\ns5,40,.80\nQC,20,.41\n",
        "n,x,y\npoor,1,2\naverage,5,10\ngood,7,14\nbest,9,18\ngood,6,12\naverage,4,8\n",
        "n,x,y\nBP,1,2\nShell,5,11\nEni,7,14\nExxon,9,19\nOMV,6,12\nTotal,4,8\n",
        "0,1\n0.5,0.61\n1.0,0.37\n1.5,0.22\n2.0,0.14\n2.5,0.08\n",
    ],
)
def test_a_row_of_data_that_looks_like_a_total_or_a_header_stays(text, tmp_path):
    (tmp_path / "d.csv").write_text(text)
    assert gdjax.fit("a + b*x", data=tmp_path / "d.csv").dof == 4


def test_a_value_beside_a_workbooks_table(tmp_path):
    book = openpyxl.Workbook()
    for row in [["u", "v"], *([x, 3 + 2 * x] for x in X)]:
        book.active.append(row)
    book.active["D1"], book.active["E1"], book.active["E5"] = "slope", 2, 0.99
    book.save(tmp_path / "d.xlsx")
    assert gdjax.fit("a + b*x", data=tmp_path / "d.xlsx").params == pytest.approx({"a": 3, "b": 2})


def test_the_sheet_with_the_columns_is_read_and_named(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Gain", 4])
    hours = [[datetime.timedelta(hours=12 * k), 3 + k] for k in range(1, 6)]
    for title, lines in ("Data", hours), ("Old", hours[:3]):
        sheet = book.create_sheet(title)
        for row in [["x", "y"], *lines]:
            sheet.append(row)
    book.save(tmp_path / "d.xlsx")
    found = gdjax.fit("a + b*x", data=tmp_path / "d.xlsx")
    assert found.params == pytest.approx({"a": 3, "b": 2}) and found.dof == 3
    assert "of the sheet 'Data' in d.xlsx" in str(found) and "'Old'" in found.notes[0]


def test_a_sweep_says_how_it_read_its_data(tmp_path):
    (tmp_path / "d.csv").write_text(LINES["gaps"])
    over = {"model": ["a + b*x", "b*x"]}
    swept = gdjax.sweep(data=tmp_path / "d.csv", over=over, out=tmp_path / "out")
    for told in swept, gdjax.load(tmp_path / "out"):
        assert told.notes == ["2 rows were left out for an empty cell."]
        assert "Read lines 2 to 15 of d.csv" in str(told)


def test_signs_in_names_count_and_a_loose_match_never_replaces_a_parameter():
    x, other = np.array(X), np.array(X) ** 2
    data = {"x": x, "Time (s)": other, "±y": other, "y (V)": 2 * x + other, "B": x, "CD4-": x}
    with pytest.raises(Error, match="'time' could be a parameter or the column 'Time"):
        gdjax.fit("b*x + c*time", y="y", data=data)
    found = gdjax.fit("b*x + time*x**2", y="y", data=data, guess={"time": 3})
    assert found.params == pytest.approx({"b": 2, "time": 1})
    with pytest.raises(Error, match="no column 'CD4\\+'"):
        gdjax.fit("b*x", y="CD4+", data=data)


def test_an_index_can_be_x_and_series_must_be_in_one_order():
    frame = pd.DataFrame({"x": X, "y": 3 + 2 * np.array(X)})
    found = gdjax.fit("a + b*x", data=frame.set_index("x"))
    assert found.params == pytest.approx({"a": 3, "b": 2})
    assert gdjax.fit("a + b*x", data=frame.rename_axis("b")).params == pytest.approx(found.params)
    with pytest.raises(Error, match="different orders"):
        gdjax.fit("a + b*x", frame["x"], frame["y"][::-1])


def test_dates_share_an_origin_and_durations_keep_their_zero():
    start, took = pd.date_range("1970", periods=4), pd.to_timedelta([5, 6, 8, 9], unit="D")
    data = {"start": start, "end": start + took, "took": took, "y": 3 + 2 * took.days}
    for model in "a + b*took", "a + b*(end - start)":
        assert gdjax.fit(model, y="y", data=data).params == pytest.approx({"a": 3, "b": 2})
    with pytest.raises(Error, match="fitted as dates, and is now times of day"):
        gdjax.fit("a + b*start", y="y", data=data).predict(["12:00"])


def test_parquet_and_other_frames(tmp_path):
    frame = pd.DataFrame({"x": X, "y": 3 + 2 * np.array(X)})
    frame.set_index("x").to_parquet(tmp_path / "d.parquet")
    for data in (
        tmp_path / "d.parquet",
        polars.DataFrame(frame.to_dict("list")),
        pyarrow.table(frame),
    ):
        assert gdjax.fit("a + b*x", data=data).params == pytest.approx({"a": 3, "b": 2})


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y %H:%M",
        "%d-%b-%Y",
        '"%B %d, %Y"',
        "%Y-%m-%dT%H:%M:%SZ",
    ],
)
def test_dates_are_days_since_the_first_row(spelling, tmp_path):
    days = pd.date_range("2024-02-01", periods=12, freq="5D")
    lines = (f"{day:{spelling}},{3 + 10 * k}\n" for k, day in enumerate(days))
    (tmp_path / "d.csv").write_text("when,y\n" + "".join(lines))
    found = gdjax.fit("a + b*x", data=tmp_path / "d.csv")
    assert found.params == pytest.approx({"a": 3, "b": 2}) and "days since 2024-02-01" in " ".join(
        str(found).split()
    )
    assert found.predict(["2024-02-11"]) == pytest.approx([23])


def test_times_and_ambiguous_dates():
    line = pytest.approx({"a": 3, "b": 2})
    assert (
        gdjax.fit(
            "a + b*x", data={"x": ["6:00 AM", "12:00 PM", "6:00 PM"], "y": [3, 3.5, 4]}
        ).params
        == line
    )
    assert (
        gdjax.fit("a + b*x", pd.date_range("2024", periods=3, tz="CET"), [3, 5, 7]).params == line
    )
    for x, message in (
        (["01/02/2024", "02/02/2024", "03/02/2024"], "ambiguous"),
        (["24-01-20", "24-01-21", "24-01-23"], "year is ambiguous"),
        (["31/12/60", "31/12/75", "31/12/85"], "year is ambiguous"),
        (["11:00", "12:00", "1:00"], "past noon"),
        (["23:00", "23:30", "00:00"], "next day"),
    ):
        with pytest.raises(Error, match=message):
            gdjax.fit("a + b*x", data={"x": x, "y": [3, 5, 7]})


def test_a_comment_at_the_end_keeps_a_long_file_in_pandas(read):
    table = read("x,y\n" + rows() * 100 + "# end\n")
    assert [column.dtype for column in table.columns] == [float, float]


PIECES = [
    "x",
    "y",
    "1",
    "2.5",
    "0",
    "1,5",
    "-",
    "NA",
    "%",
    "#",
    '"',
    "2024-01-31",
    "10:30",
    "Total",
    "é",
    "\x0c",
]
BREAKS = [",", ",", ";", "\t", " ", "\n", "\n", "\n\n", "\r", ""]


@settings(max_examples=300)
@given(st.lists(st.tuples(st.sampled_from(PIECES), st.sampled_from(BREAKS)), max_size=16))
def test_any_file_is_a_table_or_an_error(tmp_path_factory, cells):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes("".join(map("".join, cells)).encode())
    with contextlib.suppress(Error):
        seen = read_dataset(None, None, {"data": path}, None)
        assert np.isfinite(seen.y).all() and len(seen.y) == len(seen.rows)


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


@settings(max_examples=200)
@given(
    st.sets(st.tuples(st.integers(0, 7), st.integers(0, 3)), max_size=4),
    st.permutations(["x", "y", "lag", "who"]),
    st.sampled_from(",;\t"),
    st.sampled_from(["", "A title\n"]),
)
def test_a_gap_costs_no_row(read, gaps, names, separator, title):
    def cell(row, column):
        filled = "abcdefgh"[row] if names[column] == "who" else f"{row * 7 % 8}.{column}"
        return "" if (row, column) in gaps else filled

    rows = [[cell(row, column) for column in range(4)] for row in range(8)]
    table = read(title + "\n".join(separator.join(row) for row in [names, *rows]))
    cells = (row[names.index("y")] for row in rows)
    assert table.names == names
    assert [y for y in table.column("y") if y == y] == [float(y) for y in cells if y]
