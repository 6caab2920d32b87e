"""What a cell holds, which names it answers to, and how a column of text becomes numbers."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from gdjax.errors import Error

MISSING = frozenset({"", "na", "n/a", "#n/a", "#na", "<na>", "n.a.", "null", "#nv", "nan", "-nan"})
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = rf"\d{{1,4}}([-/. ])(?:\d\d?(?! )|{_MONTH})\1\d{{1,4}}|{_MONTH}(?: \d\d?,)? \d{{4}}"
CLOCK = r"\d+:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?"
DURATION = r"-?\d+ days?(?:,? \+?\d+:\d\d:\d\d(?:\.\d+)?)?"  # as pandas and Python write one
DATE = re.compile(
    rf"(?:{_DAY})(?:(?:T|,? +){CLOCK} ?(?:Z|UTC|[-+]\d\d:?\d\d)?)?|{CLOCK}|\d{{4}}-\d\d|{DURATION}",
    re.I,
)
_GAPS = " '\u2019\u00a0\u2009\u202f"  # these can only group thousands
_SIGNS = str.maketrans("\u2212\u2013dD", "--ee", _GAPS + "%")
_NUMBER = {
    mark: re.compile(
        rf"[-+\u2212\u2013]?(?=[{mark}]?[0-9])"
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}([{group}{_GAPS}])[0-9]{{3}}(?:\1[0-9]{{3}})*)"
        rf"(?:{fraction})?(?:[eEdD][-+\u2212]?[0-9]+)?(?:[{_GAPS}]?%)?"
    )
    for mark, group, fraction in [(".", ",", r"\.[0-9]*"), (",", ".", ",[0-9]+")]
}
# Punctuation with a meaning, as in CD4+, G'' and ±y.
_SIGN = re.compile(r"""[+±%*'"\u2032\u2033]|^[-\u2212]|(?<=\S)[-\u2212](?!\w)""")
_TRAILING_UNIT = re.compile(r"\s*(\([^()]*\)|\[[^\[\]]*\])$")


def fold(name: str) -> str:
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", str(name)).casefold()).strip("_")


def matching_names(name: str, names: list[str], loosely: bool = True) -> list[str]:
    exact = [known for known in names if known == name]
    if exact or not loosely or not (key := fold(name)):
        return exact
    signs = _SIGN.findall(name)
    whole, bare = ({n: n for n in names}, {n: _TRAILING_UNIT.sub("", n) for n in names})
    for forms, strict in (whole, True), (bare, True), (whole, bool(signs)), (bare, bool(signs)):
        alike = (known for known in names if fold(forms[known]) == key)
        if found := [n for n in alike if not strict or _SIGN.findall(forms[n]) == signs]:
            return found
    return []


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
    if len(kinds := {text[-1] == "%": i for i, text in filled.items()}) == 2:
        cause = f"{where(kinds[False])}: {filled[kinds[False]]!r} has no % sign, and others have."
        raise Error(f"{cause} Write all in one way.", "data")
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
    for i in np.flatnonzero(np.isinf(values))[:1].tolist():
        raise Error(f"{where(i)}: {filled[i][:60]!r} is too large for a float64.", "data")
    return values


def _unreadable(filled: dict[int, str], where: Callable[[int], str]) -> Error:
    for i, text in filled.items():
        if is_number(text):
            continue
        if DATE.fullmatch(text):
            cause = "is a date or a time. Those can be x, in a column that holds nothing else"
        else:
            finite = "finite " if text.lower().lstrip("+-") in {"inf", "infinity"} else ""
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
