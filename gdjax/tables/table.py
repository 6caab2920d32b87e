"""A table's named columns. Each is converted when it is asked for."""

import os
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd

from gdjax.errors import Error, suggest
from gdjax.tables import dates, sources
from gdjax.tables.blocks import Block, Header, default_names, find_blocks
from gdjax.tables.cells import to_numbers
from gdjax.tables.lines import TIME, Lines
from gdjax.tables.sources import Columns
from gdjax.tables.totals import summary_rows

_TRAILING_UNIT = re.compile(r"\s*(\([^()]*\)|\[[^\[\]]*\])$")
_USUAL_NAMES = {"x", "y", "t"}
_MOST_BLOCKS = 50  # of a file, that are tried for the wanted columns


def fold(name: str) -> str:
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", str(name)).casefold()).strip("_")


def _matches(name: str, names: list[str], loosely: bool = True) -> list[str]:
    exact = [known for known in names if known == name]
    if exact or not loosely or not (key := fold(name)):
        return exact
    return [known for known in names if fold(known) == key] or [
        known for known in names if fold(_TRAILING_UNIT.sub("", known)) == key
    ]


@dataclass(frozen=True)
class Table:
    """`rows` is each row's line in the file (from 1) or its position in a frame (from 0)."""

    label: str
    names: list[str]
    columns: list[np.ndarray]
    rows: np.ndarray
    marks: set[str] = field(default_factory=set)
    semicolons: bool = False
    hint: str = ""  # where the names came from, for when one is not found
    unread: str = ""  # other lines that look like rows of it

    def find(self, name: str, loosely: bool = True) -> str | None:
        """The column called `name`. Loosely, case, punctuation and a unit may differ."""
        if len(matches := _matches(name, self.names, loosely)) > 1:
            mend = "Rename one" if len(set(matches)) == 1 else "Give the exact name"
            raise Error(
                f"{name!r} matches more than one column of {self.label}: "
                f"{', '.join(map(repr, matches))}. {mend}.",
                "data",
            )
        return matches[0] if matches else None

    def _cells(self, name: str) -> tuple[np.ndarray, Any]:
        """The column, and the words for the place of each of its cells."""
        if (found := self.find(name)) is None:
            hint = suggest(name, self.names) + self.hint
            raise Error(f"{self.label} has no column {name!r}. {hint}", "data")
        cells = self.columns[self.names.index(found)]
        return cells, lambda at: f"{self.label}, row {self.rows[at]}, column {found!r}"

    def column(self, name: str) -> np.ndarray:
        """The column as float64 or complex128, with NaN for an empty cell."""
        cells, where = self._cells(name)
        if cells.dtype.kind in "biufc":
            for at in np.flatnonzero(np.isinf(cells))[:1]:
                cause = "is not a finite number, or is too large for a float64"
                raise Error(f"{where(at)}: it {cause}. Correct it, or empty the cell.", "data")
            return cells.astype(complex if cells.dtype.kind == "c" else float)
        return to_numbers(_as_text(cells), where, self.marks, self.semicolons)

    def days(self, name: str) -> tuple[np.ndarray, str] | None:
        """For a column of dates or times: the days since the first, and that one."""
        cells, where = self._cells(name)
        return dates.to_days(cells, where) if dates.holds_times(cells) else None

    def is_percent(self, name: str) -> bool:
        cells = self._cells(name)[0]
        return cells.dtype.kind == "O" and any(str(cell).endswith("%") for cell in cells[:100])

    def summary_rows(self, values: np.ndarray) -> int:
        """How many of the last rows hold totals or means of these columns' (row, column) values."""
        texts = (_as_text(cells[-100:]) for cells in self.columns if cells.dtype.kind == "O")
        labels = next((t for t in texts if any(text[:1].isalpha() for text in t[-8:])), [])
        with np.errstate(all="ignore"):
            return summary_rows(values, labels)


def _as_text(cells: np.ndarray) -> list[str]:
    return ["" if gap else sources.spell(v) for v, gap in zip(cells, pd.isna(cells), strict=True)]


def _names(block: Block, header: Header) -> list[str]:
    if header.row is None:
        return default_names(sum(map(bool, block.typical.cells)))
    return header.row.cells


def _is_counter(cells: np.ndarray) -> bool:
    texts = [str(cell).removesuffix(".0") for cell in cells[:500]]
    return any(texts == [str(at + first) for at in range(len(texts))] for first in (0, 1))


def _check_widths(block: Block, header: Header, data: np.ndarray) -> int:
    """The most cells in a row, once no row has more than the table or, between spaces, fewer."""
    lines, named = block.lines, header.row
    most = max(len(block.typical.cells), named.span if named else block.typical.span)
    widths = lines.flags(len(row.cells) for row in lines.forms)[data]
    # Between spaces an empty cell leaves no trace, and the later ones would shift.
    for at in np.flatnonzero((widths != most) if lines.separator == " " else (widths > most))[:1]:
        raise Error(
            f"row {data[at] + 1} has {widths[at]} cells, but the table has {most} columns. Write "
            "NA for an empty cell, quote a cell that holds the separator, and start a note with #."
        )
    return max(most, int(lines.flags(row.span for row in lines.forms)[data].max()))


def _named_columns(block: Block, header: Header, data: np.ndarray, marks: set[str]) -> Columns:
    """The header's names on the columns, without margins, an unnamed index or what lies beside."""
    lines, typical, named = block.lines, block.typical, header.row
    columns = lines.parse(data, _check_widths(block, header, data), marks)
    names = list(named.cells) if named else []
    index = block.labelled or _is_counter(columns[0])
    if named and named.span < typical.span and len(names) < len(typical.cells):
        # R leaves out the name of its row labels. But "1,2,5" may as well be 1 and 2.5.
        last = columns[len(typical.cells) - 1]
        split = lines.separator == "," and last.dtype.kind == "i" and (last >= 0).all()
        text = lines.texts[data[0]].strip()
        quoted = text.startswith(b'"') and not text.endswith(b'"')
        shifted = 1 < len(names) == len(typical.cells) - 1 and typical.kinds[0] != TIME
        if not (shifted and (quoted or block.labelled or (index and not split))):
            raise Error(
                f"the header in row {header.line + 1} has {len(names)} names, but row {data[0] + 1}"
                f" has {len(typical.cells)} cells. Name every column, and save numbers with decimal"
                " points and no thousands separators."
            )
        names, index = ["", *names], True
    kept, beside = [], False
    for at, (name, cells) in enumerate(zip_longest(names, columns, fillvalue="")):
        filled = np.count_nonzero(~pd.isna(cells))
        beside = beside or (bool(kept) and not name and not filled)
        sparse = at >= len(typical.cells) and 2 * filled < len(data)
        if not (sparse and beside) and (
            name or not (sparse or not filled or named and index and not at)
        ):
            kept.append((name, cells))
    if named is None and len(kept) == 2:
        return [("x", kept[0][1]), ("y", kept[1][1])]
    return [(name or f"column{at}", cells) for at, (name, cells) in enumerate(kept, 1)]


@dataclass(frozen=True)
class Source:
    """A file or a frame that has been read, and from which a table can be taken."""

    label: str
    name: str | None  # of the file, if its rows are lines
    content: Lines | Columns

    @classmethod
    def of(cls, data: Any) -> "Source":
        """Read a path, an http(s) URL, a data frame or a dict of columns."""
        if isinstance(data, Source):
            return data
        is_file = isinstance(data, str | os.PathLike)
        label = os.fspath(data) if is_file else "data"
        try:
            content = sources.from_file(data) if is_file else sources.from_memory(data)
        except Error as error:
            raise Error(f"Cannot read {label}: {error}", "data") from None
        return cls(label, sources.file_name(data) if isinstance(content, Lines) else None, content)

    def table(self, wanted: Collection[str] = (), likely: Collection[str] = ()) -> Table:
        """The longest block of like rows that has the `wanted` columns, or else `likely` ones."""
        if not isinstance(self.content, Lines):
            names, columns = map(list, zip(*self.content, strict=True))
            return Table(self.label, names, columns, np.arange(len(columns[0])))
        try:
            return self._from_lines(self.content, wanted, likely)
        except Error as error:
            raise Error(f"Cannot read {self.label}: {error}", "data") from None

    def _from_lines(self, lines: Lines, wanted: Collection[str], likely: Collection[str]) -> Table:
        def length(block: Block) -> int:
            return len(block.solid) * min(len(block.typical.values), 2)

        def hits(block: Block, header: Header, names: Collection[str], loosely: bool = True) -> int:
            return sum(bool(_matches(name, _names(block, header), loosely)) for name in names)

        def best_header(block: Block) -> Header:
            headers = block.headers()
            if block is not blocks[0] or any(header.plausible > 2 for header in headers):
                headers = [h for h in headers if h.row or h.plausible > 2] or headers
            return max(
                headers,
                key=lambda h: (
                    hits(block, h, wanted) * (h.plausible > 0 or not h.row.comment),  # type: ignore[union-attr]
                    hits(block, h, usual, False) * bool(h.row and h.plausible),
                    h.plausible,
                ),
            )

        def merit(choice: tuple[Block, Header]) -> tuple[int, bool, int]:
            named = choice[1].row is not None or choice[0] is blocks[0]
            has_usual = choice[1].row is not None and hits(*choice, usual) > 0
            return named * hits(*choice, wanted), has_usual, length(choice[0])

        usual = _USUAL_NAMES.intersection(likely)
        blocks = sorted(find_blocks(lines), key=length, reverse=True)[:_MOST_BLOCKS]
        choices = sorted(((b, best_header(b)) for b in blocks), key=merit, reverse=True)
        (block, header), *others = choices
        rivals = [
            b for b, h in others if len(b.solid) > 1 and _names(b, h) == _names(block, header)
        ]
        if rivals and length(rivals[0]) == length(block):
            raise Error(
                f"rows {block.solid[0] + 1} and {rivals[0].solid[0] + 1} begin two tables with the"
                " same columns. Keep one, or remove what stands between them."
            )
        if not (data := block.data(header)).size:
            raise Error(f"there are no rows under the header in row {header.line + 1}.")
        marks = lines.marks(data)
        names, columns = map(list, zip(*_named_columns(block, header, data, marks), strict=True))
        hint = f" The header was read from row {header.line + 1}." * (header.line > 0)
        if header.row is None:
            hint = f" No header was found: row {data[0] + 1} holds values, so it is data."
        like = [
            b for b, _ in others if len(b.solid) > 1 and b.typical.values == block.typical.values
        ]
        unread = ", ".join(f"{b.solid[0] + 1} to {b.solid[-1] + 1}" for b in like[:3])
        semicolons = lines.separator == ";"
        return Table(self.label, names, columns, data + 1, marks, semicolons, hint, unread)
