"""Paths, URLs and frames, up to the point where they are lines of text or arrays."""

import bz2
import csv
import datetime
import gzip
import io
import lzma
import os
import re
import warnings
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import numpy as np
import pandas as pd

from gdjax.errors import Error, refuse_units
from gdjax.tables.cells import is_number
from gdjax.tables.lines import Lines

MAX_BYTES = 2 * 10**9
TIMEOUT_SECONDS = 30
_PACKED: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh9": bz2, b"\xfd7zXZ": lzma}

Columns = list[tuple[str, np.ndarray]]


def _is_url(source: str | os.PathLike[str]) -> bool:
    return isinstance(source, str) and bool(re.match("https?://", source, re.I))


def file_name(source: str | os.PathLike[str]) -> str:
    """Without folders, passwords or a query, since results and reports are passed on."""
    return Path(unquote(urlsplit(str(source)).path) if _is_url(source) else source).name


def from_memory(source: Any) -> Columns:
    """The columns of a dict, or of a frame of pandas, polars or Arrow."""
    if hasattr(type(source), "collect"):
        raise Error("it is a lazy frame. Pass frame.collect().")
    if isinstance(source, Mapping | pd.DataFrame):
        given = list(source.items())
    elif hasattr(source, "columns") and hasattr(source, "schema"):
        given = [(n, source[n]) for n in getattr(source, "column_names", source.columns)]
    else:
        kind = type(source).__name__
        raise Error(f"it should be a path, a URL, a DataFrame or a dict of columns, not {kind}.")
    columns: Columns = []
    for name, values in given:
        refuse_units(values, f"column {name!r}", "data")
        try:
            # pandas takes a JAX array element by element; NumPy would lose a mask or a None.
            keep = isinstance(values, pd.Series | np.ndarray | list | tuple)
            if np.ndim(values := values if keep else np.asarray(values)) != 1:
                raise ValueError
            series = pd.Series(values).infer_objects()
        except (ValueError, TypeError):
            raise Error(f"column {name!r} should be a flat sequence, one value a row.") from None
        if columns and len(series) != len(columns[0][1]):
            first, known = columns[0]
            raise Error(f"column {name!r} has {len(series)} rows, but {first!r} has {len(known)}.")
        nullable = series.dtype.kind in "biuf" and not isinstance(series.dtype, np.dtype)
        array = series.to_numpy(float, na_value=np.nan) if nullable else series.to_numpy()
        columns.append((str(name).strip(), array.copy()))
    if not columns or not len(columns[0][1]):
        raise Error("it is empty.")
    return columns


def spell(value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return str(int(value))
    if isinstance(value, datetime.timedelta):
        return str(pd.Timedelta(value))
    return "" if value is None else str(value)


def from_file(source: str | os.PathLike[str]) -> dict[str, Lines] | Columns:
    """The lines of each sheet by its name, which a text file lacks; or typed columns."""
    raw = _download(str(source)) if _is_url(source) else _load(Path(os.path.expanduser(source)))
    for start, library in _PACKED.items():
        if raw.startswith(start):
            raw = _unpack(raw, library)
    if raw.startswith(b"PAR1"):
        return from_memory(_read_parquet(raw))
    if raw.startswith(b"PK\x03\x04"):
        return {name: _as_lines(grid) for name, grid in _read_workbook(raw).items()}
    if raw.startswith(b"\xd0\xcf\x11\xe0"):
        raise Error("it is an old .xls workbook, or has a password. Save it as .xlsx or CSV.")

    from bs4 import UnicodeDammit

    # A fixed order, after any byte order mark: statistical detectors misjudge columns of digits.
    decoded = UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if decoded is None or "\0" in decoded:
        cause = "it is a binary file, or in an unknown encoding."
        raise Error(f"{cause} Save it as UTF-8 CSV or .xlsx.")
    if re.match(r"\s*<(!doctype|html|\?xml)", decoded, re.I):
        raise Error("it is a web page or XML, not a table. Use the raw CSV or .xlsx file.")
    return {"": Lines.of(decoded)}


def _as_lines(grid: list[list[str]]) -> Lines:
    text, width = io.StringIO(), max(map(len, grid))
    rows = ([" ".join(cell.split()) for cell in row] + [""] * (width - len(row)) for row in grid)
    csv.writer(text, "excel-tab").writerows(rows)
    return Lines.of(text.getvalue(), from_cells=True)


def _unpack(raw: bytes, library: Any) -> bytes:
    try:
        with library.open(io.BytesIO(raw)) as stream:
            return _read_limited(stream, 0)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise Error(f"it is a damaged {library.__name__} file ({error}).") from None


def _read_parquet(raw: bytes) -> pd.DataFrame:
    from pyarrow import ArrowException, parquet

    try:
        stored = parquet.ParquetFile(io.BytesIO(raw))
        _check_size(8 * stored.metadata.num_rows * stored.metadata.num_columns)
        frame = stored.read().to_pandas()
    except (ArrowException, OSError) as error:
        raise Error(f"it is not a readable Parquet file ({error}).") from None
    return frame.reset_index(allow_duplicates=True) if any(frame.index.names) else frame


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
        parts = urlsplit(url)  # the host has an encoding of its own, which urlopen applies
        path, query = (quote(part, "%/:=&?+,;@!$'()*[]") for part in (parts.path, parts.query))
        address = parts._replace(path=path, query=query).geturl()
        with urlopen(address, timeout=TIMEOUT_SECONDS) as response:
            return _read_limited(response, response.length or 0)
    except Error:
        raise
    except (OSError, HTTPException, ValueError) as error:
        if isinstance(error, HTTPError):
            error.close()
        raise Error(f"the download failed ({error}). Check the address.") from None


def _read_workbook(raw: bytes) -> dict[str, list[list[str]]]:
    """The cells of each visible sheet that holds a number."""
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(raw)) as archive:
            _check_size(sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
            values, formulas = (
                openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=data_only)
                for data_only in (True, False)
            )
            visible = (sheet for sheet in formulas.worksheets if sheet.sheet_state == "visible")
            grids = {sheet.title: _read_sheet(sheet, values[sheet.title]) for sheet in visible}
    except Error:
        raise
    except Exception as error:  # openpyxl has no exception type for a damaged file
        raise Error(f"it is not a readable .xlsx workbook ({error}). Save it as CSV.") from None
    if found := {n: g for n, g in grids.items() if any(is_number(c) for row in g for c in row)}:
        return found
    raise Error("no sheet holds any numbers.")


def _read_sheet(formulas: Any, values: Any) -> list[list[str]]:
    formulas.reset_dimensions()  # some writers state a wrong size
    values.reset_dimensions()
    rows = list(formulas.iter_rows())
    grid = [[spell(cell.value) for cell in row] for row in rows]
    if any(cell.data_type == "f" for row in rows for cell in row):
        for texts, row in zip(grid, values.iter_rows(), strict=True):
            for i, cell in enumerate(row):
                # A formula that was never calculated stays as text, so it cannot pass for empty.
                if cell.value is not None or cell.data_type != "n":
                    texts[i] = spell(cell.value)
    return grid
