"""Where one table of a file ends and the next begins."""

import re
from collections.abc import Iterator

import numpy as np

from gdjax.tables.lines import TEXT, Lines, Row

VALUE_LIKE = re.compile(r"[<>~$€£]?\s*[-+\u2212]?[.,]?\d[\d.,\s]*[$€£*]?|[-+]?inf|#.*[!?]", re.I)


def _goes_on(lines: Lines, before: np.ndarray, after: int) -> bool:
    """Whether the first column keeps rising across the lines between."""
    try:
        first, second, third = (
            float(row.cells[min(row.values)].replace(",", "."))
            for row in map(lines.row, [*before[-2:], after])
        )
    except ValueError:
        return False
    return first < second < third and third - second < 5 * (second - first)


def _names(row: Row, below: Row, separator: str) -> bool:
    """Whether a row without values names the columns of the one `below`. A sample may have none."""
    if row.comment:
        row = row.uncommented(separator)
        if len(row.cells) != len(below.cells) or row.values:
            return False
    elif len(row.cells) == 1:
        return bool(re.fullmatch(r"\[.*\]", row.cells[0]))  # a section
    texts = {row.cells[at] for at in below.values if row.kinds[at : at + 1] == TEXT}
    return sum(not VALUE_LIKE.fullmatch(text) for text in texts) >= min(2, len(below.values))


def _heads(lines: Lines, valued: np.ndarray) -> np.ndarray:
    """For each line, whether it could be the header of the next of the `valued` ones."""
    heads = lines.flags(
        TEXT in row.kinds and (row.comment or not row.values) for row in lines.forms
    )
    heads[valued[-1] :] = False
    places = np.flatnonzero(heads)
    pairs = np.stack([lines.form[places], lines.form[valued[np.searchsorted(valued, places)]]], 1)
    pairs, pair = np.unique(pairs, axis=0, return_inverse=True)
    names = [_names(lines.forms[own], lines.forms[below], lines.separator) for own, below in pairs]
    heads[places] = np.array(names, bool)[pair.ravel()]
    return heads


def find_stretches(lines: Lines) -> Iterator[np.ndarray]:
    """The lines that hold values, cut where a header or a change of width begins another table."""
    valued = np.flatnonzero(lines.flags(bool(r.values) and not r.comment for r in lines.forms))
    if not valued.size:
        return
    span = lines.flags(len(row.cells) if lines.from_cells else row.span for row in lines.forms)
    heads, comments = _heads(lines, valued), lines.flags(row.comment for row in lines.forms)
    blanks = lines.flags(not row.cells for row in lines.forms)
    headed, remarked, parted = (
        np.diff(np.cumsum(flags)[valued]) > 0
        for flags in (heads & ~comments, heads & comments, blanks)
    )

    def own_span(first: int) -> set[int]:
        """Rows may leave out a last, empty cell that their header names."""
        above = valued[first] - 1
        return {int(span[above])} if above >= 0 and heads[above] and not comments[above] else set()

    cuts = 1 + np.flatnonzero(headed | (parted & (remarked | (np.diff(span[valued]) != 0))))
    start, spans = 0, own_span(0) | set(span[valued[: cuts[0] if cuts.size else 0]].tolist())
    for cut, following in zip(cuts, [*cuts[1:], len(valued)], strict=False):
        later = set(span[valued[cut:following]].tolist())
        surely = headed[cut - 1] and parted[cut - 1]
        maybe = headed[cut - 1] or remarked[cut - 1]
        if (
            surely
            or not spans & later
            or (maybe and not _goes_on(lines, valued[start:cut], int(valued[cut])))
        ):
            yield valued[start:cut]
            start, spans = int(cut), own_span(int(cut))
        spans |= later
    yield valued[start:]
