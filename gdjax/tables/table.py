"""A table's named columns. Each is converted when it is asked for."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from gdjax.errors import Error, suggest
from gdjax.tables import dates, sources
from gdjax.tables.cells import is_number, matching_names, to_numbers
from gdjax.tables.totals import MOST_SEARCHED, summary_rows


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
    headed: bool = True  # or the names are the default ones
    doubts: tuple[str, ...] = ()  # about what else the file holds
    sheet: str = ""  # its name, in a workbook that has several
    as_typed: Callable[[np.ndarray], np.ndarray] | None = None  # a file's column, as its text

    def find(self, name: str, loosely: bool = True) -> str | None:
        """The column called `name`. Loosely, case, punctuation and a unit may differ."""
        if len(matches := matching_names(name, self.names, loosely)) > 1:
            mend = "Rename one" if len(set(matches)) == 1 else "Give the exact name"
            cause = f"{name!r} matches more than one column of {self.label}"
            raise Error(f"{cause}: {', '.join(map(repr, matches))}. {mend}.", "data")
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

    def labels(self, name: str) -> np.ndarray:
        """The column as names of things, where 1.1 and 1.10 differ, and NA may be a country."""
        cells = self._cells(name)[0]
        if self.as_typed is None:
            return cells
        codes, texts = pd.factorize(self.as_typed(cells))
        whole = all(re.fullmatch(r"(0|-?[1-9][0-9]{0,17})\s*", text) for text in texts)
        return np.array([*(map(int, texts) if whole else texts), None], object)[codes]

    def days(self, name: str) -> tuple[np.ndarray, str] | None:
        """For a column of dates or times: the days since the first, and that one."""
        cells, where = self._cells(name)
        return dates.to_days(cells, where) if dates.holds_times(cells) else None

    def is_percent(self, name: str) -> bool:
        cells = self._cells(name)[0]
        return cells.dtype.kind == "O" and any(str(cell).endswith("%") for cell in cells[:100])

    def doubt_about_marks(self, name: str) -> str | None:
        """Between semicolons, a point often groups thousands."""
        cells = self._cells(name)[0]
        if not self.semicolons or self.marks or cells.dtype.kind != "O":
            return None
        pointed = next((cell for cell in _as_text(cells[:500]) if "." in cell), "")
        if not is_number(pointed):
            return None
        return f"In {pointed!r} the point was read as decimal. If it groups thousands, remove it."

    def summary_rows(self, values: np.ndarray) -> np.ndarray:
        """Which rows hold totals or means of the others, in these (row, column) values."""
        tail = slice(-100 if len(values) > MOST_SEARCHED else 0, None)
        texts = (_as_text(cells[tail]) for cells in self.columns if cells.dtype.kind == "O")
        labels = next((t for t in texts if any(text[:1].isalpha() for text in t[-8:])), [])
        with np.errstate(all="ignore"):
            return summary_rows(values, labels)


def _as_text(cells: np.ndarray) -> list[str]:
    return ["" if gap else sources.spell(v) for v, gap in zip(cells, pd.isna(cells), strict=True)]
