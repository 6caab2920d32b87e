"""A result in a few lines: the one structure that the terminal, notebooks and pages all show."""

import operator
import textwrap
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

_WIDTH = 100
DIGITS = 7


@dataclass(frozen=True)
class TextTable:
    header: list[str]
    rows: list[list[str]]
    words: frozenset[int] = frozenset()  # columns that hold words, not numbers
    omitted: str = ""

    def lines(self) -> list[str]:
        table = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        sides = [str.ljust if at in self.words else str.rjust for at in range(len(widths))]
        lines = ["  ".join(map(operator.call, sides, row, widths)) for row in table]
        return [f"  {line}".rstrip() for line in lines + [self.omitted] * bool(self.omitted)]


@dataclass(frozen=True)
class Summary:
    title: str
    verdict: str
    tables: list[TextTable] = field(default_factory=list)
    facts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def text(self) -> str:
        def wrapped(sentence: str, lead: str = "") -> str:
            indent = " " * len(lead)
            return textwrap.fill(sentence, _WIDTH, initial_indent=lead, subsequent_indent=indent)

        last = [*map(wrapped, self.facts), *(wrapped(note, "Note: ") for note in self.notes)]
        blocks = [[wrapped(self.verdict)], *(table.lines() for table in self.tables), last]
        return "\n\n".join("\n".join(block) for block in blocks if block)


def number(value: float, digits: int = DIGITS) -> str:
    return f"{value + 0.0:.{digits}g}"


def digits_to_show(value: float, step: float) -> int:
    """The usual digits, or as many more as show a change by `step`, as in a Unix time."""
    if not 0 < step < abs(value) < np.inf:
        return DIGITS
    return int(np.clip(np.ceil(np.log10(abs(value)) - np.log10(step)), DIGITS, 15))


def with_error(value: float, error: float) -> tuple[str, str]:
    """The error to two digits, and the value to the same place."""
    if not (0 < error < np.inf and abs(value) < np.inf):
        return number(value, 3 if error == np.inf else DIGITS), "" if np.isnan(error) else number(
            error
        )
    spread = f"{error:.1e}"
    place = int(spread.partition("e")[2]) - 1
    if value:  # no more digits than a float has
        size = int(np.floor(np.log10(abs(value))))
        place = max(place, size - 15)
    if -7 <= place <= 3 and max(abs(value), error) >= 1e-4:
        texts = [f"{round(float(v), -place) + 0.0:.{max(0, -place)}f}" for v in (value, error)]
        return texts[0], texts[1] if float(texts[1]) else spread
    return (f"{value:.{max(0, size - place)}e}" if value else "0"), spread


def percent(share: float) -> str:
    return f"{share:.1%}" if share == 0 or share >= 0.001 else f"{100 * share:.2g}%"


def cell_text(value: object) -> str:
    if value is None or isinstance(value, float | np.floating):
        return "" if value is None or np.isnan(value) else number(float(value), 6)
    return str(value)


def frame_table(frame: "pd.DataFrame", shares: tuple[str, ...] = ()) -> TextTable:
    """A DataFrame as text; the columns named in `shares` as percentages."""

    def text(name: str, value: float) -> str:
        return percent(value) if name in shares and not np.isnan(value) else cell_text(value)

    words = frozenset(at for at, kind in enumerate(frame.dtypes) if kind.kind not in "iuf")
    rows = [list(map(text, frame.columns, row)) for row in frame.itertuples(index=False)]
    return TextTable(list(map(str, frame.columns)), rows, words)
