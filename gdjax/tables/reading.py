"""A file or a frame becomes a table."""

import functools
import os
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd

from gdjax.errors import Error
from gdjax.tables import sources
from gdjax.tables.blocks import Block, Header, default_names
from gdjax.tables.cells import matching_names
from gdjax.tables.choice import choose
from gdjax.tables.lines import TIME, Lines
from gdjax.tables.sources import Columns
from gdjax.tables.table import Table

_FACTOR = re.compile(rb"\s*1\.0+e[-+]\d+ \*\s*")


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


def _named_columns(
    block: Block, header: Header, data: np.ndarray, columns: list[np.ndarray]
) -> Columns:
    """The header's names on the columns, without margins, an unnamed index or what lies beside."""
    lines, typical, named = block.lines, block.typical, header.row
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
    kept: Columns = []
    beside = False  # an empty column has parted the table from what follows
    for at, (name, cells) in enumerate(zip_longest(names[: len(columns)], columns)):
        filled = np.count_nonzero(~pd.isna(cells))
        beside = beside or (bool(kept) and not name and not filled)
        sparse = at >= len(typical.cells) and 2 * filled < len(data)
        stray = sparse or not filled or (named and index and at == 0)
        if not (sparse and beside) and (name or not stray):
            kept.append((name, cells))
    if named is None and len(kept) == 2:
        return list(zip(default_names(2), (cells for _, cells in kept), strict=True))
    return [(name or f"column{at}", cells) for at, (name, cells) in enumerate(kept, 1)]


@dataclass(frozen=True)
class Source:
    """A file or a frame that has been read, and from which a table can be taken."""

    label: str
    name: str | None  # of the file, if its rows are lines
    content: dict[str, Lines] | Columns
    index: Columns  # a frame's, if it has a name

    @classmethod
    def of(cls, data: Any) -> "Source":
        """Read a path, an http(s) URL, a data frame or a dict of columns."""
        if isinstance(data, Source):
            return data
        is_file = isinstance(data, str | os.PathLike)
        label = os.fspath(data) if is_file else "data"
        try:
            content = sources.from_file(data) if is_file else sources.from_memory(data)
            named = isinstance(data, pd.DataFrame) and all(data.index.names)
            index = sources.from_memory(data.index.to_frame()) if named else []
        except Error as error:
            raise Error(f"Cannot read {label}: {error}", "data") from None
        name = sources.file_name(data) if isinstance(content, dict) else None
        return cls(label, name, content, index)

    def table(
        self,
        wanted: Collection[str] = (),
        likely: Collection[str] = (),
        labels: Collection[str] = (),
    ) -> Table:
        """The longest block of like rows that has the `wanted` columns, or else `likely` ones."""
        if isinstance(self.content, dict):
            return self._from_sheets(self.content, wanted, likely, labels)
        own = [name for name, _ in self.content]
        has_x = any(matching_names(name, own) for name in {*likely} - {*wanted, "y"})
        lacking = [n for n in [*wanted, *(() if has_x else likely)] if not matching_names(n, own)]
        index = [(name, cells) for name, cells in self.index if name not in own]
        asked = {name for name, _ in index if any(matching_names(n, [name]) for n in lacking)}
        index = [(name, cells) for name, cells in index if len(own) == 1 or name in asked]
        names, columns = map(list, zip(*index, *self.content, strict=True))
        return Table(self.label, names, columns, np.arange(len(columns[0])))

    def _from_sheets(
        self,
        sheets: dict[str, Lines],
        wanted: Collection[str],
        likely: Collection[str],
        labels: Collection[str],
    ) -> Table:
        """That of the first sheet with the most of the columns."""
        tables, failures = {}, []
        for sheet, lines in sheets.items():
            try:
                tables[sheet] = self._from_lines(lines, wanted, likely, labels)
            except Error as error:
                failures.append(f"in the sheet {sheet!r}, " * (len(sheets) > 1) + str(error))
        if not tables:
            raise Error(f"Cannot read {self.label}: {failures[0]}", "data")

        def hits(sheet: str) -> list[int]:
            table = tables[sheet]
            own = table.names if table.headed else []
            return [sum(bool(matching_names(n, own)) for n in some) for some in (wanted, likely)]

        best = max(tables, key=hits)
        rivals = [sheet for sheet in tables if sheet != best and hits(sheet) == hits(best)]
        doubts = [f"The sheet {n!r} holds another table, which was not read." for n in rivals[:1]]
        doubts += [f"A sheet could not be read: {failure}" for failure in failures[:1]]
        table = replace(tables[best], doubts=(*tables[best].doubts, *doubts))
        return replace(table, sheet=best) if len(sheets) > 1 else table

    def _from_lines(
        self,
        lines: Lines,
        wanted: Collection[str],
        likely: Collection[str],
        labels: Collection[str],
    ) -> Table:
        choice, others = choose(lines, wanted, likely)
        named = {match for name in labels for match in matching_names(name, choice.names)}
        if named and len(choice.names) == len(choice.block.typical.cells):
            lines = lines.with_labels([at for at, name in enumerate(choice.names) if name in named])
            choice, others = choose(lines, wanted, likely)
        block, header = choice
        if not (data := block.data(header, choice.places([*wanted, *likely]))).size:
            raise Error(f"there are no rows under the header in row {header.line + 1}.")
        for line in range(max(0, data[0] - 3), data[0]):
            if _FACTOR.fullmatch(lines.texts[line]):
                raise Error(
                    f"row {line + 1} is a factor for the rows below, which are rounded for display."
                    " Save the numbers themselves, as MATLAB's writematrix does."
                )
        marks = lines.marks(data)
        parse = functools.partial(lines.parse, data, _check_widths(block, header, data), marks)
        parsed = parse()
        names, columns = map(list, zip(*_named_columns(block, header, data, parsed), strict=True))

        def as_typed(cells: np.ndarray) -> np.ndarray:
            return parse(True)[list(map(id, parsed)).index(id(cells))]

        hint = f" The header was read from row {header.line + 1}." if header.line > 0 else ""
        if header.row is None:
            hint = f" No header was found: row {data[0] + 1} holds values, so it is data."
        unread = ", ".join(f"{b.solid[0] + 1} to {b.solid[-1] + 1}" for b in others[:3])
        doubts: tuple[str, ...] = (f"Lines {unread} hold another table, which was not read.",)
        doubts *= bool(others)
        if header.row and header.row.kinds[:2] == "nn" and lines.row(header.line).cells[0] == "0":
            doubts += (f"Line {header.line + 1} was taken for the header that pandas writes.",)
        semicolons, headed = lines.separator == ";", header.row is not None
        about = marks, semicolons, hint, headed, doubts
        return Table(self.label, names, columns, data + 1, *about, as_typed=as_typed)
