"""Find the separator, the header and the data rows of a file."""

import io
import re
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice, zip_longest
from typing import Any, NamedTuple

import numpy as np

from gdjax.errors import Error
from gdjax.fitting.table_cells import (
    COMMENT,
    Row,
    decimal_marks,
    is_label,
    is_number,
    is_units,
    is_worded,
    make_row,
    split_rows,
    uncomment,
)

HEAD = 500  # the layout is judged on this many lines
Cells = np.ndarray | Sequence[str]


class Layout(NamedTuple):
    header: Row | None
    start: int  # the line of the first data row
    width: int
    fits: bool  # whether the header has a name for each column of numbers
    labels: bool  # whether the first column is text


@dataclass
class Sheet:
    """Named columns, each either numbers or still text."""

    names: list[str]
    columns: list[Cells]
    rows: np.ndarray
    marks: set[str]
    semicolons: bool = False
    note: str = ""  # where the names came from, for when one is not found


def from_text(text: str) -> Sheet:
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    text = text.rstrip("\n\x1a")
    first_lines = islice(re.finditer(".+\n?|\n", text), HEAD)
    head = [line[0].removesuffix("\n") for line in first_lines] or [""]
    separators = "\t;,| "
    if declared := re.match(r'"?sep=(.)', head[0], re.I):
        separators, head[0] = declared[1], ""
    separator, sample = max(
        ((sep, list(split_rows(head, 1, sep, strict=False))) for sep in separators), key=_merit
    )
    layout = _layout(sample, separator)
    data = [row for row in sample if row.line >= layout.start and not row.comment]
    marks = decimal_marks(cell for row in data for cell in row.cells)
    body = text.split("\n", layout.start - 1)[-1]
    found = _read_regular(body, separator, layout, marks) if len(head) >= HEAD else None
    if found is None:
        found = _collect(split_rows(body.split("\n"), layout.start, separator), layout, separator)
    first = head[layout.start - 1].strip()
    quoted = first.startswith('"') and not first.endswith('"')
    return _name(Sheet([], *found, marks, separator == ";"), layout, separator, quoted)


def from_cells(grid: Iterable[list[str]]) -> Sheet:
    # A sheet has no ragged rows, so its header is never shifted as R's is.
    every = (make_row(line, cells)._replace(span=0) for line, cells in enumerate(grid, 1))
    rows = [row for row in every if row.cells]
    layout = _layout(rows[:HEAD], "\t")
    found = _collect((row for row in rows if row.line >= layout.start), layout, "\t")
    return _name(Sheet([], *found, set()), layout, "\t", False)


def _merit(split: tuple[str, list[Row]]) -> tuple[bool, bool, int]:
    """The right separator frees numbers in most rows, fits the header, and frees most digits."""
    separator, rows = split
    numbers = [[c for c in row.cells if is_number(c)] for row in rows if not row.comment]
    wide = [len(row.cells) > 1 for row in rows if not row.comment]
    digits = [sum(map(str.isdigit, "".join(n))) for n, w in zip(numbers, wide, strict=True) if w]
    if 2 * sum(map(bool, digits)) <= sum(map(bool, numbers)):
        return False, False, -(separator != "\t")  # one column
    return 10 * sum(map(bool, digits)) > len(numbers), _layout(rows, separator).fits, sum(digits)


def _layout(rows: list[Row], separator: str) -> Layout:
    plain = [row for row in rows if not row.comment]
    shapes = [frozenset(i for i, c in enumerate(row.cells) if is_number(c)) for row in plain]
    counted = [(row, shape) for row, shape in zip(plain, shapes, strict=True) if shape]
    if not counted:
        if not rows:
            raise Error("it is empty.")
        raise Error(
            f"no row of numbers was found; row {(plain or rows)[-1].line} has "
            f"{(plain or rows)[-1].cells[0][:60]!r}. Cells should be bare numbers, without units."
        )
    # Metadata can hold numbers too, so the typical row is taken from the end.
    late = counted[len(counted) // 2 :]
    typical = statistics.mode(shape for _, shape in late)
    width = statistics.mode(len(row.cells) for row, shape in late if shape == typical)
    solid = next(row for row, shape in counted if shape >= typical)
    above = [row for row in rows if row.line < solid.line]
    margin = min(next(i for i, c in enumerate(row.cells) if c) for row, _ in late)

    def fits(row: Row) -> bool:
        if separator == " " or row.comment:
            return len(row.cells) == width
        return all(i == margin or any(row.cells[i : i + 1]) for i in typical) and (
            len(row.cells) > margin + 1 or width == margin + 1
        )

    worded = [row for row in above if not row.comment and is_worded(row)]
    comments = [uncomment(row, separator, width) for row in above if row.comment]
    comments = [row for row in comments if is_worded(row)]
    header = _choose([row for row in worded if fits(row)], len(typical) < width - margin)
    if worded and 1 < len(worded[-1].cells) == width - 1 and not (header and is_units(worded[-1])):
        header = header if header and header.line == worded[-1].line - 1 else worded[-1]
    if header is None and comments and fits(comments[-1]):
        header = _choose([row for row in comments[-2:] if fits(row)], False)
    if header is None and worded:
        # One word over "1,5" may name a column with decimal commas, so it is not taken for a title.
        pairs = separator == "," and all("".join(r.cells).lstrip("-").isdigit() for r, _ in counted)
        header = worded[-1] if len(worded[-1].cells) > 1 or (pairs and width == 2) else None

    below = [row for row in plain if header is None or row.line > header.line]
    if header is None:
        below = list(dropwhile(lambda row: len(row.cells) == 1 and is_worded(row), below))
    else:
        below = list(dropwhile(lambda row: row.line < solid.line and is_units(row), below))
    labels = 0 not in typical and margin == 0
    hashed = [r for r in above if labels and header and r.line > header.line and is_label(r, width)]
    start = min(row.line for row in [below[0], *hashed])
    named = header is not None and fits(header)
    if header and header.span >= solid.span:  # in "x,y," it is the last column that has no name
        header = header._replace(cells=header.cells + [""] * (width - len(header.cells)))
    return Layout(header, start, width, named, labels)


def _choose(candidates: list[Row], has_text: bool) -> Row | None:
    """The last candidate, unless it reads as units or as a damaged first row of data."""
    while len(candidates) > 1:
        upper, lower = candidates[-2:]
        damaged = has_text or len(set(lower.cells)) == 1 < len(lower.cells)
        adjacent = lower.line == upper.line + 1 and len(upper.cells) >= len(lower.cells)
        if not (is_units(lower) or (adjacent and damaged)) or upper.cells[0].endswith((":", "=")):
            break
        candidates = candidates[:-1]
    return candidates[-1] if candidates else None


def _collect(rows: Iterable[Row], layout: Layout, separator: str) -> tuple[list[Cells], np.ndarray]:
    data = [r for r in rows if not r.comment or (layout.labels and is_label(r, layout.width))]
    most = max(layout.width, len(layout.header.cells) if layout.header else 0)
    for line, cells, *_ in data:
        # Between spaces an empty cell leaves no trace, and the later ones would shift.
        if len(cells) > most or (separator == " " and len(cells) != most):
            raise Error(
                f"row {line} has {len(cells)} cells, but the table has {most} columns. Write NA "
                "for an empty cell, quote a cell that holds the separator, and start a note with #."
            )
    columns: list[Cells] = list(zip_longest(*(row.cells for row in data), fillvalue=""))
    return columns, np.array([row.line for row in data])


def _read_regular(
    body: str, separator: str, layout: Layout, marks: set[str]
) -> tuple[list[Cells], np.ndarray] | None:
    """The fast path, for a long file with one row a line. None where it might read otherwise."""
    import pandas as pd

    comma = marks == {","} and separator != "," and "." not in body
    if not (comma or marks == {"."} or (not marks and separator != ";")):
        return None
    # From 3.1 pandas rounds correctly by default, and warns about the option.
    old = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
    exact: dict[str, Any] = {"float_precision": "round_trip"} if old else {}
    try:
        frame = pd.read_csv(
            io.BytesIO(body.encode()),
            sep=r"\s+" if separator == " " else separator,
            decimal="," if comma else ".",
            header=None,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
            **exact,
        )
    except (ValueError, OverflowError):
        return None
    columns: list[Cells] = []
    for _, series in frame.items():
        if series.dtype.kind in "iuf" and np.isfinite(series).all():
            columns.append(series.to_numpy(float))
        elif pd.api.types.infer_dtype(series, skipna=False) == "string" and separator != " ":
            columns.append(series.tolist())
        else:
            return None
    while len(columns) > layout.width and isinstance(columns[-1], list) and not any(columns[-1]):
        columns.pop()
    # A column that is all numbers proves that no row is empty.
    if len(frame) != body.count("\n") + 1 or not any(isinstance(c, np.ndarray) for c in columns):
        return None
    if len(columns) > layout.width or (separator == " " and layout.header and not layout.fits):
        return None
    if isinstance(columns[0], list) and any(map(COMMENT.match, columns[0])):
        return None
    return columns, np.arange(len(frame)) + layout.start


def _name(sheet: Sheet, layout: Layout, separator: str, quoted: bool) -> Sheet:
    """Put the header's names on the columns, and drop margins and an unnamed index."""
    columns, header = sheet.columns, layout.header
    names = [" ".join(name.split("\n")) for name in header.cells] if header else []
    index = layout.labels or _is_counter(columns[0])
    if header and len(names) < len(columns):
        # R leaves out the name of its row labels. But "1,2,5" may as well be 1 and 2.5.
        split = separator == "," and all(str(c).removesuffix(".0").isdigit() for c in columns[-1])
        if not (
            1 < len(names) == len(columns) - 1
            and (quoted or layout.labels or (index and not split))
        ):
            raise Error(
                f"the header in row {header.line} has {len(names)} names, but row {sheet.rows[0]} "
                f"has {len(columns)} cells. Name every column, and save numbers with decimal "
                "points and no thousands separators."
            )
        names, index = ["", *names], True
    blank = [""] * len(sheet.rows)
    columns = columns + [blank] * (len(names) - len(columns))
    kept = [
        (name, cells)
        for i, (name, cells) in enumerate(zip_longest(names, columns, fillvalue=""))
        if name or not ((header and i == 0 and index) or all(cell == "" for cell in cells))
    ]
    sheet.names = [name or f"column{i}" for i, (name, _) in enumerate(kept, 1)]
    sheet.columns = [cells for _, cells in kept]
    if header:
        sheet.note = f" The header was read from row {header.line}." if header.line > 1 else ""
    else:
        sheet.names = ["x", "y"] if len(kept) == 2 else sheet.names
        sheet.note = f" No header was found: row {layout.start} holds values, so it is data."
    return sheet


def _is_counter(cells: Cells) -> bool:
    texts = [str(cell).removesuffix(".0") for cell in islice(cells, HEAD)]
    return any(texts == [str(i + first) for i in range(len(texts))] for first in (0, 1))
