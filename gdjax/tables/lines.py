"""A file's lines: their separator, and what kind of cells each one has."""

import collections
import csv
import io
import re
import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gdjax.errors import Error
from gdjax.tables.cells import DATE, MISSING, decimal_marks, is_number

NUMBER, TIME, TEXT, EMPTY = "ndt."
_SAMPLE = 500  # lines on which the separator and the decimal mark are judged
# #N/A and #DIV/0! are a spreadsheet's cells, so they start a row of data.
_COMMENT = re.compile(r'\s*"?(#(?!N/?[AV]\b|[A-Z/0]+[!?])|%+\s|;+\s|//|```)')
_WORD = re.compile(r'"[^"]*"|[^ \t]+(?:[ \t]+[(\[][^)\]]*[)\]])?')  # "Time (s)" is one name
_ZEROED = bytes.maketrans(b"123456789", b"0" * 9)
_GAPS = [spelling for gap in MISSING for spelling in (gap, gap.upper())] + ["NaN"]


class Row(NamedTuple):
    cells: list[str]  # without the empty ones at the end
    kinds: str  # a letter a cell
    span: int  # the count of cells, with those
    comment: bool

    @classmethod
    def of(cls, text: str, separator: str) -> "Row":
        empty_first = text.lstrip().startswith(separator.strip() or "\n")
        comment = bool(_COMMENT.match(text)) and not empty_first
        if separator == " ":
            cells = [word.strip('"') for word in _WORD.findall(text)]
        elif '"' in text and len(text) < csv.field_size_limit():
            cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
        else:
            cells = text.split(separator)
        cells, span = [cell.strip() for cell in cells], len(cells)
        while cells and not cells[-1]:
            cells.pop()
        return cls(cells, "".join(map(_kind, cells)), span, comment)

    @property
    def values(self) -> frozenset[int]:
        """The columns in which it has a number or a date."""
        return frozenset(at for at, kind in enumerate(self.kinds) if kind in (NUMBER, TIME))

    @property
    def is_numbered(self) -> bool:
        """Whether a seeming comment may be the row of a sample named like "#3"."""
        return bool(self.values) and bool(re.match(r"#\d", self.cells[0]))

    def uncommented(self, separator: str) -> "Row":
        cells = [_COMMENT.sub("", self.cells[0] + " ", 1).lstrip("#").strip(), *self.cells[1:]]
        if separator == " " or len(cells) == 1:
            cells = _WORD.findall(" ".join(cells))
        return Row(cells, "".join(map(_kind, cells)), len(cells), True)


def _kind(cell: str) -> str:
    if cell.lower() in MISSING:
        return EMPTY
    return NUMBER if is_number(cell) else TIME if DATE.fullmatch(cell) else TEXT


def _merit(sample: list[str], separator: str) -> tuple[bool, bool, int]:
    """The right separator frees values in most rows, fits a header, and frees most digits."""
    rows = [Row.of(text, separator) for text in sample]
    rows = [row for row in rows if not row.comment or row.is_numbered]
    valued = [row for row in rows if row.values]
    wide = [row for row in valued if len(row.cells) > 1]
    if 2 * len(wide) <= len(valued):
        return False, False, -(separator != "\t")  # one column
    [(width, _)] = collections.Counter(len(row.cells) for row in wide).most_common(1)
    headed = any(len(row.cells) == width and not row.values for row in rows)
    [(span, _)] = collections.Counter(row.span for row in wide).most_common(1)
    like = [row for row in wide if row.span <= span]  # a label such as "KO 1" has no value to free
    digits = sum(sum(map(str.isdigit, row.cells[at])) for row in like for at in row.values)
    most = 2 * len(wide) > sum(bool(re.search("[0-9]", "".join(row.cells))) for row in rows)
    return most, headed, digits


def _one_row_a_line(text: str, separator: str) -> str:
    """Join the lines of a quoted cell. Empty lines after the row keep the others' numbers."""
    mark = re.escape(separator)
    if separator != " ":
        text = re.sub(rf'" +(?={mark}|$)', '"', text, flags=re.M)
    quoted = re.compile(rf'(?:^|(?<={mark})) *"(?:[^"]|"")*+"(?={mark}|$)|\n', re.M)
    owed = 0

    def joined(match: re.Match[str]) -> str:
        nonlocal owed
        if match[0] == "\n":
            ends, owed = "\n" * (1 + owed), 0
            return ends
        owed += match[0].count("\n")
        return match[0].replace("\n", " ")

    odd = any(line.count('"') % 2 for line in text.split("\n"))
    return quoted.sub(joined, text) if odd else text


def _outlines(raw: bytes) -> list[bytes]:
    """Each line with its runs of digits cut to one, so that like lines are equal."""
    letters = np.frombuffer(raw.translate(_ZEROED), np.uint8)
    digit = letters == ord("0")
    digit[1:] &= digit[:-1].copy()
    digit[:1] = False
    return letters[~digit].tobytes().split(b"\n")


@dataclass(frozen=True)
class Lines:
    texts: list[bytes]
    separator: str
    form: np.ndarray  # of each line: its place in `forms`
    forms: list[Row]  # the first of each set of like lines
    from_cells: bool  # it was a workbook, whose numbers have no marks to doubt

    @classmethod
    def of(cls, text: str, from_cells: bool = False) -> "Lines":
        if "\r" in text:
            text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
        text, separators = text.rstrip("\n\x1a"), "\t" if from_cells else "\t;,| "
        if declared := re.match(r'"?sep=([ -/:-@|\t]).*', text, re.I):
            separators, text = declared[1], text[declared.end() :]
        head, middle = (text[at : at + 400 * _SAMPLE].split("\n") for at in (0, len(text) // 2))
        sample = head[:_SAMPLE] + middle[1:_SAMPLE] * (len(head) > _SAMPLE)
        separator = max(separators, key=lambda separator: _merit(sample, separator))
        raw = (_one_row_a_line(text, separator) if '"' in text else text).encode(errors="replace")
        texts, form = raw.split(b"\n"), pd.factorize(np.array(_outlines(raw), object))[0]
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(form), prepend=-1))
        forms = [Row.of(texts[at].decode(), separator) for at in firsts]
        if not any(row.values and not row.comment for row in forms):  # samples named #1, #2, ...
            forms = [row._replace(comment=False) if row.is_numbered else row for row in forms]
        return cls(texts, separator, form, forms, from_cells)

    def row(self, line: int) -> Row:
        return Row.of(self.texts[line].decode(), self.separator)

    def with_labels(self, columns: Collection[int]) -> "Lines":
        """With text in these columns, so that the groups 1, 2 and "control" have like rows."""

        def labelled(row: Row) -> Row:
            kinds = (
                TEXT if at in columns and row.cells[at] else k for at, k in enumerate(row.kinds)
            )
            return row._replace(kinds="".join(kinds)) if row.values.difference(columns) else row

        return replace(self, forms=list(map(labelled, self.forms)))

    def flags(self, of_forms: Iterable[Any]) -> np.ndarray:
        """For each line, the value given for its form."""
        return np.array(list(of_forms))[self.form]

    def marks(self, lines: np.ndarray) -> set[str]:
        """The decimal marks that these lines prove."""
        sample = lines[: 0 if self.from_cells else _SAMPLE]
        return decimal_marks(cell for line in sample for cell in self.row(line).cells)

    def parse(
        self, lines: np.ndarray, span: int, marks: set[str], as_text: bool = False
    ) -> list[np.ndarray]:
        """The columns of these lines: numbers where pandas can be sure of them, and else text."""
        separator = self.separator
        whole = lines[-1] - lines[0] == len(lines) - 1
        chosen = self.texts[lines[0] : lines[-1] + 1] if whole else [self.texts[i] for i in lines]
        body = b"\n".join(chosen)
        if b'"' in body:
            opened = re.compile(rf'(?:^|{re.escape(separator)}) *"(?:[^"]|"")*+$'.encode())
            for line, text in zip(lines, chosen, strict=True):
                if text.count(b'"') % 2 and opened.search(text):
                    raise Error(f"row {line + 1} has a stray quote. Close or remove it.")
        comma = marks == {","} and separator != "," and b"." not in body
        sure = comma or marks == {"."} or (not marks and separator != ";")
        # From 3.1 pandas rounds correctly by default, and warns about the option.
        old = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
        try:
            with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
                frame = pd.read_csv(
                    io.BytesIO(body),
                    sep=r"\s+" if separator == " " else separator,
                    decimal="," if comma else ".",
                    names=range(span),
                    index_col=False,
                    dtype=None if sure and not as_text else object,
                    keep_default_na=False,
                    na_values=[""] if as_text else _GAPS,
                    skipinitialspace=True,
                    low_memory=False,
                    **({"float_precision": "round_trip"} if old else {}),
                )
        except pd.errors.ParserWarning:  # it would drop the last columns
            cause = f"row {lines[0] + 1} has a cell with a space in it, as in 2.5 (1)."
            raise Error(f"{cause} Quote the cell.") from None
        except (ValueError, OverflowError) as failure:
            raise Error(f"its rows cannot be told apart ({str(failure).strip()}).") from None
        if len(frame) != len(lines):
            raise Error(f"a quote in rows {lines[0] + 1} to {lines[-1] + 1} is not closed.")
        return [column.to_numpy() for _, column in frame.items()]
