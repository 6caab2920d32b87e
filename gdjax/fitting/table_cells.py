"""Lines become rows of cells, a row is told for what it is, and a column becomes numbers."""

import csv
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gdjax.errors import Error

MISSING = frozenset({"", "na", "n/a", "#n/a", "#na", "<na>", "n.a.", "null", "#nv"})
DATE = re.compile(r"\d{1,4}([-/.])\w{1,3}\1\d{1,4}|\d{1,2}:\d\d")
_GAPS = " '\u2019\u00a0\u2009\u202f"  # these can only group thousands
_SIGNS = str.maketrans("\u2212\u2013dD", "--ee", _GAPS)
_NUMBER = {
    mark: re.compile(
        rf"[-+\u2212\u2013]?(?=[{mark}]?[0-9])"
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}([{group}{_GAPS}])[0-9]{{3}}(?:\1[0-9]{{3}})*)"
        rf"(?:{fraction})?(?:[eEdD][-+\u2212]?[0-9]+)?"
    )
    for mark, group, fraction in [(".", ",", r"\.[0-9]*"), (",", ".", ",[0-9]+")]
}
# #N/A and #DIV/0! are a spreadsheet's cells, so they start a row of data.
COMMENT = re.compile(r'\s*"?(#(?!N/?[AV]\b|[A-Z/0]+[!?])|%+\s|//|```)')
_WORD = re.compile(r'"[^"]*"|\S+(?:\s+[(\[][^)\]]*[)\]])?')  # "Time (s)" is one name
_VALUE_LIKE = re.compile(r"[<>~$€£]?\s*[-+\u2212]?[.,]?\d.*|[-+]?(nan|inf)|#.*[!?]|\W*", re.I)
_UNIT = re.compile(
    r"[(\[].*[)\]]|[-=]*|%|°.?|(1|\w+)/\S+|a\.?u\.?|arb.*|(?i:units?|counts?|deg\w*|(sec|second"
    r"|min|minute|hr|hour|day|year|volt|amp|ohm|meter|metre)s?)|[pnuµμmckMG]?(s|m|g|l|L|M|V|A|W|J"
    r"|N|K|C|F|Hz|Pa|eV|mol|bar|rad|Ω|Ohm)(\^?-?[\d²³])?|h|dBm?|ppm|rpm|cps|psi|USD|EUR|[$€£]"
)


class Row(NamedTuple):
    line: int
    cells: list[str]
    comment: bool
    span: int  # the count of cells, with the empty ones at the end


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that these cells prove: 1,5 proves the comma, and 1,234 nothing."""
    fits = ([mark for mark in ".," if _NUMBER[mark].fullmatch(cell)] for cell in cells)
    return {marks[0] for marks in fits if len(marks) == 1}


def to_numbers(
    cells: Sequence[str], where: Callable[[int], str], marks: set[str], semicolons: bool
) -> np.ndarray:
    """Read a column with one decimal mark. `marks` are those proved elsewhere in the file."""
    filled = {
        i: text for i, cell in enumerate(cells) if (text := cell.strip()).lower() not in MISSING
    }
    fitting = [mark for mark in ".," if all(map(_NUMBER[mark].fullmatch, filled.values()))]
    if not fitting:
        raise _unreadable(filled, where)
    mark = fitting[0]
    if len(fitting) == 2:
        marked = [i for i, text in filled.items() if "," in text or "." in text]
        if marked:
            text = filled[marked[0]]
            if len(marks) == 1:
                (mark,) = marks
            elif "," in text and semicolons:
                mark = ","
            elif "," in text or (semicolons and len(marked) < len(filled)):
                raise Error(
                    f"{where(marked[0])}: {text!r} is ambiguous: its mark may be a decimal mark or "
                    "separate thousands. Save with decimal points and no thousands separators.",
                    "data",
                )
    plain = _SIGNS | str.maketrans(mark, ".", "," if mark == "." else ".")
    values = np.full(len(cells), math.nan)
    if filled:
        texts = "\n".join(filled.values()).translate(plain).split("\n")
        values[list(filled)] = list(map(float, texts))
    for i in np.flatnonzero(np.isinf(values))[:1]:
        raise Error(f"{where(i)}: {filled[i][:60]!r} is too large for a float64.", "data")
    return values


def _unreadable(filled: dict[int, str], where: Callable[[int], str]) -> Error:
    for i, text in filled.items():
        if is_number(text):
            continue
        if DATE.match(text):
            cause = "is a date or a time. Add a column of numbers, such as seconds since the start"
        else:
            finite = "finite " if text.lower().lstrip("+-") in {"nan", "inf", "infinity"} else ""
            cause = f"is not a {finite}number. Correct it, or empty the cell to leave the row out"
        return Error(f"{where(i)}: {text[:60]!r} {cause}.", "data")
    first, later = sorted(
        next(i for i, text in filled.items() if not pattern.fullmatch(text))
        for pattern in _NUMBER.values()
    )
    return Error(
        f"{where(later)}: {filled[later]!r} has another decimal mark than {filled[first]!r} above "
        "it. Use one mark throughout.",
        "data",
    )


def make_row(line: int, cells: list[str]) -> Row:
    cells = [cell.strip() for cell in cells]
    span = len(cells)
    while cells and not cells[-1]:
        cells.pop()
    return Row(line, cells, bool(cells and COMMENT.match(cells[0])), span)


def split_rows(lines: list[str], start: int, separator: str, strict: bool = True) -> Iterator[Row]:
    """The rows that are not empty. A quoted cell may span lines."""
    numbered = enumerate(lines, start)
    padding = re.compile(rf'" +(?={re.escape(separator)}|$)')
    for line, text in numbered:
        if separator == " ":
            cells = [word.strip('"') for word in _WORD.findall(text)]
        elif '"' not in text:
            cells = text.split(separator)
        else:
            reader = csv.reader(
                (padding.sub('"', part) + "\n" for part in _continued(text, numbered)),
                delimiter=separator,
                skipinitialspace=True,
                strict=True,
            )
            try:
                cells = next(reader)
            except csv.Error:
                if strict:
                    raise Error(f"row {line} has a stray quote. Close or remove it.") from None
                cells = text.split(separator)
        if (row := make_row(line, cells)).cells:
            yield row


def _continued(text: str, rest: Iterator[tuple[int, str]]) -> Iterator[str]:
    yield text.replace('"', "") if COMMENT.match(text) else text
    for _, more in rest:
        yield more


def is_worded(row: Row) -> bool:
    """Whether a row could be a header. One with a number in it is data, however damaged."""
    return not any(map(is_number, row.cells)) and not all(
        cell.lower() in MISSING or _VALUE_LIKE.fullmatch(cell) for cell in row.cells
    )


def is_units(row: Row) -> bool:
    return all(map(_UNIT.fullmatch, row.cells))


def is_label(row: Row, width: int) -> bool:
    """Whether a seeming comment is the row of a sample named like "#3"."""
    return len(row.cells) == width and bool(re.match(r"#\w", row.cells[0]))


def uncomment(row: Row, separator: str, width: int) -> Row:
    cells = [COMMENT.sub("", row.cells[0], 1).lstrip("# "), *row.cells[1:]]
    if separator == " " or len(cells) == 1 < width:
        cells = _WORD.findall(" ".join(cells))
    return row._replace(cells=cells)
