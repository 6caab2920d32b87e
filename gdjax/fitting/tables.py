"""Tables from files, URLs, DataFrames and dicts. A column is converted when it is asked for."""

import io
import os
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gdjax.errors import Error, suggest
from gdjax.fitting.table_cells import is_number, to_numbers
from gdjax.fitting.table_layout import Sheet, from_cells, from_text

MAX_BYTES = 2 * 10**9
TIMEOUT_SECONDS = 30
_TRAILING_UNIT = re.compile(r"\s*(\([^()]*\)|\[[^\[\]]*\])$")


class Table:
    """Named columns. `rows` is each row's line in the file (from 1) or its position (from 0)."""

    def __init__(self, sheet: Sheet, label: str) -> None:
        self.names: list[str] = sheet.names
        self.rows: np.ndarray = sheet.rows
        self._sheet = sheet
        self._label = label

    def find(self, name: str, fold: bool = True) -> str | None:
        """The column called `name`; with `fold`, case, punctuation and a unit may differ."""
        matches = [known for known in self.names if known == name]
        if fold and (key := _fold(name)):
            matches = (
                matches
                or [known for known in self.names if _fold(known) == key]
                or [known for known in self.names if _fold(_TRAILING_UNIT.sub("", known)) == key]
            )
        if len(matches) > 1:
            mend = "Rename one" if len(set(matches)) == 1 else "Give the exact name"
            raise Error(
                f"{name!r} matches more than one column of {self._label}: "
                f"{', '.join(map(repr, matches))}. {mend}.",
                "data",
            )
        return matches[0] if matches else None

    def column(self, name: str) -> np.ndarray:
        """The column as float64 or complex128, with NaN for an empty cell."""
        found = self.find(name)
        if found is None:
            hint = suggest(name, self.names) + self._sheet.note
            raise Error(f"{self._label} has no column {name!r}. {hint}", "data")
        cells = self._sheet.columns[self.names.index(found)]
        if isinstance(cells, np.ndarray):
            if cells.dtype.kind in "biufc":
                return cells.astype(complex if cells.dtype.kind == "c" else float)
            cells = _as_text(cells)
        return to_numbers(
            cells,
            lambda i: f"{self._label}, row {self.rows[i]}, column {found!r}",
            self._sheet.marks,
            self._sheet.semicolons,
        )


def read_table(source: Any) -> Table:
    """Read a path, an http(s) URL, a pandas DataFrame or a dict of columns."""
    if isinstance(source, Table):
        return source
    is_file = isinstance(source, str | os.PathLike)
    label = os.fspath(source) if is_file else "data"
    try:
        return Table(_from_file(source) if is_file else _from_memory(source), label)
    except Error as error:
        raise Error(f"Cannot read {label}: {error}", "data") from None


def _fold(name: str) -> str:
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", str(name)).casefold()).strip("_")


def _from_memory(source: Any) -> Sheet:
    import pandas as pd

    if not isinstance(source, Mapping | pd.DataFrame):
        kind = type(source).__name__
        raise Error(f"it should be a path, a URL, a DataFrame or a dict of columns, not {kind}.")
    names: list[str] = []
    columns: list[Any] = []
    for name, values in source.items():
        try:
            if np.ndim(values) != 1:
                raise ValueError
            # pandas takes a JAX array element by element; NumPy would lose a mask or a None.
            keep = isinstance(values, pd.Series | np.ndarray | list | tuple)
            series = pd.Series(values if keep else np.asarray(values)).infer_objects()
        except (ValueError, TypeError):
            raise Error(f"column {name!r} should be a flat sequence, one value a row.") from None
        if columns and len(series) != len(columns[0]):
            raise Error(
                f"column {name!r} has {len(series)} rows, but {names[0]!r} has {len(columns[0])}."
            )
        names.append(str(name).strip())
        nullable = series.dtype.kind in "biuf"
        columns.append(series.to_numpy(float, na_value=np.nan) if nullable else series.to_numpy())
    if not columns or not len(columns[0]):
        raise Error("it is empty.")
    return Sheet(names, columns, np.arange(len(columns[0])), set())


def _as_text(values: np.ndarray) -> list[str]:
    import pandas as pd

    return ["" if gap else _spell(v) for v, gap in zip(values, pd.isna(values), strict=True)]


def _spell(value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return str(int(value))
    return "" if value is None else str(value)


def _from_file(source: str | os.PathLike[str]) -> Sheet:
    is_url = isinstance(source, str) and re.match("https?://", source, re.I)
    raw = _download(str(source)) if is_url else _load(Path(os.path.expanduser(source)))
    if raw.startswith(b"PK\x03\x04"):
        return from_cells(_read_workbook(raw))
    if raw.startswith(b"\xd0\xcf\x11\xe0"):
        raise Error("it is an old .xls workbook, or has a password. Save it as .xlsx or CSV.")

    from bs4 import UnicodeDammit

    # A fixed order, after any byte order mark: statistical detectors misjudge columns of digits.
    text = UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if text is None or "\0" in text:
        raise Error(
            "it is a binary file, or in an unknown encoding. Save it as UTF-8 CSV or .xlsx."
        )
    if re.match(r"\s*<(!doctype|html|\?xml)", text, re.I):
        raise Error("it is a web page or XML, not a table. Use the raw CSV or .xlsx file.")
    return from_text(text)


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise Error(f"it is over the limit of {MAX_BYTES / 1e9:g} GB. Pass a DataFrame instead.")


def _read_limited(stream: Any, declared: int) -> bytes:
    _check_size(declared)
    data = io.BytesIO()
    while chunk := stream.read(1 << 22):  # a pipe or a server need not tell its size
        data.write(chunk)
        _check_size(data.tell())
    if data.tell() < declared:
        raise Error(f"only {data.tell()} of its {declared} bytes arrived. Try again.")
    return data.getvalue()


def _load(path: Path) -> bytes:
    try:
        if path.is_dir():
            raise Error("it is a directory. Name a file in it.")
        with path.open("rb") as stream:
            return _read_limited(stream, path.stat().st_size)
    except FileNotFoundError:
        raise Error(f"there is no such file (looked for {path.absolute()}).") from None
    except OSError as error:
        raise Error(f"{error.strerror}.") from None


def _download(url: str) -> bytes:
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import urlopen

    try:
        with urlopen(url.replace(" ", "%20"), timeout=TIMEOUT_SECONDS) as response:
            return _read_limited(response, response.length or 0)
    except Error:
        raise
    except (OSError, HTTPException, ValueError) as error:
        if isinstance(error, HTTPError):
            error.close()
        raise Error(f"the download failed ({error}). Check the address.") from None


def _read_workbook(raw: bytes) -> list[list[str]]:
    """The cells of the first visible sheet that holds a number."""
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(raw)) as archive:
            _check_size(sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
            values, formulas = (
                openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=data_only)
                for data_only in (True, False)
            )
            for sheet in formulas.worksheets:
                if sheet.sheet_state == "visible":
                    grid = _read_sheet(sheet, values[sheet.title])
                    if any(is_number(cell) for row in grid for cell in row):
                        return grid
    except Error:
        raise
    except Exception as error:  # openpyxl has no exception type for a damaged file
        raise Error(f"it is not a readable .xlsx workbook ({error}). Save it as CSV.") from None
    raise Error("no sheet holds any numbers.")


def _read_sheet(formulas: Any, values: Any) -> list[list[str]]:
    formulas.reset_dimensions()  # some writers state a wrong size
    values.reset_dimensions()
    rows = list(formulas.iter_rows())
    grid = [[_spell(cell.value) for cell in row] for row in rows]
    if any(cell.data_type == "f" for row in rows for cell in row):
        for texts, row in zip(grid, values.iter_rows(), strict=True):
            for i, cell in enumerate(row):
                # A formula that was never calculated stays as text, so it cannot pass for empty.
                if cell.value is not None or cell.data_type != "n":
                    texts[i] = _spell(cell.value)
    return grid
